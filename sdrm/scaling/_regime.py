"""Naming the regime that a model is in, with its exponents and the crossovers around it."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from sdrm._backend.arguments import as_float, as_scalar, cast
from sdrm._backend.rules import FINITE, NON_NEGATIVE, POSITIVE, Rule, is_traced, require
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import checked_model, grid_shape
from sdrm._model.optimizers import AbstractOptimizer, RuleDynamics, dynamics_of
from sdrm._model.spectrum import Spectrum
from sdrm._model.task import Task
from sdrm._results import AbstractResult
from sdrm._theory.equivalence import warn_of_low_dimension
from sdrm.scaling._crossovers import Crossover, crossovers_along, crossovers_around, survey_point
from sdrm.scaling._sentences import sentences
from sdrm.scaling._stopped import Run, slopes_of, survey_run
from sdrm.scaling._survey import LIMITS, RESOLUTIONS, Subject, survey

Grid = Float[np.ndarray, "*grid"]
_COUNT = Rule("at least 1", lambda x: x >= 1)


class Regime(AbstractResult):
    """What limits the error, and how fast it changes. One point gives plain strings and floats.

    A slope is the derivative of the log excess error by the log of a variable, so an error that
    falls has a negative one.

    Attributes:
        limit: "signal", "ridge", "width", "feature noise", "feature variance" or "label noise";
            "unsolved" where `predict` fails.
        resolution: What stops more modes being learned: "samples", "width", "ridge" or
            "feature noise".
        samples: The number of samples.
        width: That of the narrowest layer; infinite with none.
        ridge: The ridge.
        excess_error: As in `predict`.
        bias_share: Its share that is bias, with the variance over data that this drives.
        feature_share: The share that is variance over features, likewise.
        noise_share: The share that comes from label noise.
        dof1: The number of modes learned.
        slope_samples: The exact slope in the samples, along the ridge's schedule.
        slope_width: The exact slope as all widths grow together.
        slope_ridge: The exact slope in the ridge.
        asymptotic_samples: What `slope_samples` tends to deep in this regime. It is NaN unless the
            task is a power law.
        asymptotic_width: The same for `slope_width`.
        asymptotic_ridge: The same for `slope_ridge`.
        ridge_decay: The exponent of the ridge's schedule.
    """

    limit: np.ndarray
    resolution: np.ndarray
    samples: Grid
    width: Grid
    ridge: Grid
    excess_error: Grid
    bias_share: Grid
    feature_share: Grid
    noise_share: Grid
    dof1: Grid
    slope_samples: Grid
    slope_width: Grid
    slope_ridge: Grid
    asymptotic_samples: Grid
    asymptotic_width: Grid
    asymptotic_ridge: Grid
    ridge_decay: float
    _subject: Subject

    def crossovers(self) -> list[Crossover]:
        """Every change of regime within 12 decades of one point, along each variable in turn."""
        if np.ndim(self.limit):
            raise ValueError(f"this is for one point, not a grid of shape {self.limit.shape}")
        return self._crossovers()

    def _crossovers(self) -> list[Crossover]:
        point = (float(self.samples), float(self.width), float(self.ridge))
        return crossovers_around(self._subject, point, self.ridge_decay)

    def explain(self) -> list[str]:
        """The regime of one point and its nearest crossovers, in plain sentences."""
        point = {name: getattr(self, name) for name in self._columns()}
        return sentences(point, self.ridge_decay, self.crossovers())

    def _columns(self) -> dict[str, Array | np.ndarray]:
        names = [field.name for field in dataclasses.fields(self)]
        return {x: getattr(self, x) for x in names if x != "ridge_decay" and not x.startswith("_")}

    def __repr__(self) -> str:
        if not np.ndim(self.limit):
            return "\n".join(self.explain())
        counts = zip(*np.unique(self.limit, return_counts=True), strict=True)
        lines = [f"limited by {name} at {count} points" for name, count in counts]
        return "\n  ".join([f"Regime of shape {self.limit.shape}", *lines])


class TrainingRegime(Regime):
    """The regime of a run. Its crossovers are those in time.

    The `limit` may also be "time", "gradient noise" or, where the run diverges, "learning rate";
    and the `resolution` may be "time". `dof1` is that of the ridge fit that the run resembles.

    Attributes:
        time: That of a flow, or the steps times the learning rate.
        gradient_noise_share: The share of the excess error that SGD adds to gradient descent's.
        slope_time: The slope in the time, at a fixed learning rate.
        asymptotic_time: What that tends to deep in this regime.
    """

    time: Grid
    gradient_noise_share: Grid
    slope_time: Grid
    asymptotic_time: Grid
    _run: Run

    def _crossovers(self) -> list[Crossover]:
        if not 0 < self.time < np.inf:
            return []
        with jax.enable_x64(True):
            return crossovers_along(
                "time", float(self.time), lambda x: survey_run(self._run, np.exp(x))
            )


def regime(
    task: Task,
    samples: ArrayLike,
    ridge: ArrayLike,
    features: Sequence[AbstractLayer] = (),
    *,
    ridge_decay: float = 0.0,
    sample_correlation: Spectrum | None = None,
    members: float = 1,
    bags: float = 1,
    optimizer: AbstractOptimizer | None = None,
) -> Regime:
    r"""What limits the error of a model, its scaling exponents, and where they change. Eager.

    The regime is the largest of the exact terms of `predict`, since asymptotic prefactors can be
    far off. It is computed in float64. The arguments broadcast as in `predict`; a grid gives a
    phase diagram.

    Args:
        task: What is to be learned.
        samples: The number of training examples, $P$.
        ridge: $\lambda$ at that number of samples.
        features: Random layers, from the input onward.
        ridge_decay: $l$ in a schedule $\lambda \propto P^{-l}$ through this point, which the slopes
            and crossovers in samples then follow. A fixed scikit-learn `alpha` is $l = 1$.
        sample_correlation: As in `predict`.
        members: As in `predict_ensemble`, but one number.
        bags: Likewise.
        optimizer: As in `predict_training`, for a `TrainingRegime`: that of one run on independent
            samples, of which there may be `inf`.
    """
    if is_traced((task, samples, ridge, features, sample_correlation, members, bags, optimizer)):
        raise ValueError("regime is eager; inside jit, vmap or grad, differentiate predict instead")
    with jax.enable_x64(True):
        decay = float(as_scalar("ridge_decay", ridge_decay, FINITE))
        model = checked_model(task, samples, features, sample_correlation)
        model, ridges = cast((model, as_float("ridge", ridge, NON_NEGATIVE)), np.float64)
        for layer in model.layers[: -1 if optimizer else None]:
            require("a regime's samples and widths", layer.width, POSITIVE)
        dynamics = None if optimizer is None else cast(dynamics_of(optimizer), np.float64)
        if isinstance(dynamics, RuleDynamics):
            raise ValueError("a regime's slopes in time need a constant rate, not an optax rule")
        shape = grid_shape(model, ridge=ridges, **(dynamics.numbers if dynamics else {}))
        warn_of_low_dimension(model, 2)
        *widths, sample_count = (np.asarray(layer.width) for layer in model.layers)
        point = (sample_count, functools.reduce(np.minimum, widths, np.inf), np.asarray(ridges))
        counts = as_scalar("members", members, _COUNT), as_scalar("bags", bags, _COUNT)
        subject = Subject(model, *cast(counts, np.float64))
        run = None
        if dynamics is not None:
            if sample_correlation is not None or max(counts) > 1:
                raise ValueError("an optimizer goes with no sample_correlation, members or bags")
            run = Run(*jax.device_get((subject, ridges, dynamics)))
            found = survey_run(run)._replace(slopes=slopes_of(run, shape))
        elif shape:
            found = jax.device_get(survey(subject, ridges, np.zeros(3)))
        else:
            found = survey_point(subject, float(ridges))

    excess = found.terms.sum(axis=0)
    # On an interpolation peak the infinite terms share the error equally.
    terms = np.where(np.isinf(excess), np.isinf(found.terms), found.terms)
    shares = terms / np.maximum(terms.sum(axis=0), np.finfo(float).tiny)
    slopes = [
        slope + 0.0  # Not -0.
        for by_samples, by_width, by_ridge, *_ in (found.slopes, found.asymptotic_slopes)
        for slope in (by_samples - decay * by_ridge, by_width, by_ridge)
    ]
    names = np.array(LIMITS)[found.limit], np.array(RESOLUTIONS)[found.resolution]
    columns = [*names, *point, excess, *shares[:3], found.dof, *slopes]
    count = len(columns)
    if run is not None:
        columns += [run.dynamics.time, shares[3], found.slopes[3], found.asymptotic_slopes[3] + 0.0]
    columns = [c if shape else c.item() for c in np.broadcast_arrays(*columns)]
    if run is None:
        return Regime(*columns, decay, subject)  # pyright: ignore[reportCallIssue]
    return TrainingRegime(*columns[:count], decay, subject, *columns[count:], run)  # pyright: ignore[reportCallIssue]
