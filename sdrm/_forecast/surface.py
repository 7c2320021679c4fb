"""The squared error as a function of samples, ridge and width: three tasks, solved by the theory.

Errors and ridges are in the pilot's own units, so that float32 holds them.
"""

import enum
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import shares
from sdrm._backend.derivatives import Unknowns
from sdrm._backend.operations import matmul
from sdrm._backend.rules import AnyArray
from sdrm._forecast.calibration import Priors
from sdrm._forecast.correction import PEAK, correction_at, estimate_correction
from sdrm._forecast.pilot import Pilot
from sdrm._forecast.spectrum import estimate_modes
from sdrm._forecast.target import estimate_targets
from sdrm._model.layers import GaussianLayer
from sdrm._model.prediction import Prediction
from sdrm._model.stages import GaussianStage
from sdrm._model.task import Task
from sdrm._numerics.newton import implicit_root
from sdrm._numerics.search import locate_minimum
from sdrm._theory.equations import enter, plain_test_error
from sdrm._theory.predict import predict

NORMAL_95 = 1.645
FAR, WIDE, OPEN, FEW = 16, 2.5, 30, 10
_NUDGE = 1.03


class Concern(enum.IntFlag):
    """Why the pilot cannot support an answer."""

    FAR = enum.auto()
    WIDE = enum.auto()
    PEAK = enum.auto()
    UNRESOLVED = enum.auto()
    OPEN = enum.auto()
    MET = enum.auto()
    BEYOND = enum.auto()


class Surface(NamedTuple):
    """Everything that a prediction reads.

    The tasks share a spectrum. Their targets are the median, and the 5% and 95% quantiles.

    Attributes:
        least_error: The pilot's.
        gain_factor: The factor on any gain in the log of the error.
        doubt: The share of a gain by which the real one may differ.
        paired: The sampling variance of a change in that log, over the change.
        amplified: If the rank was inferred, the relative doubt about the log of 1 - γ, for each
            factor of e in the rows.
        length: The unit of the features: ridges are in multiples of its square.
    """

    eigenvalues: Float[Array, " modes"]
    multiplicities: Float[Array, " modes"]
    power: Float[Array, "3 modes"]
    noise: Float[Array, " 3"]
    correction: Float[Array, "knots 2"]
    pilot_rows: Float[Array, ""]
    rows_per_sample: Float[Array, ""]
    least_kappa: Float[Array, ""]
    least_error: Float[Array, ""]
    gain_factor: Float[Array, ""]
    doubt: Float[Array, ""]
    paired: Float[Array, ""]
    amplified: Float[Array, ""]
    length: Float[Array, ""]

    def solve(
        self, member: int | Array, rows: Array, ridge: Array, width: Array | None
    ) -> Prediction:
        power, noise = self.power[member], self.noise[member]
        task = Task.from_spectrum(self.eigenvalues, power, self.multiplicities, noise)
        features = () if width is None else (GaussianLayer(width),)
        return predict(task, rows / self.rows_per_sample, ridge, features, method="direct")

    def corrected(self, error: Array, modes: Array, rows: Array) -> tuple[Array, Array]:
        """The log of the error over the pilot's least, and the variance of its correction."""
        shift, variance = correction_at(self.correction, modes * self.rows_per_sample / rows)
        change = xp.log(error / self.least_error) + shift
        return change + (self.gain_factor - 1) * xp.minimum(change, 0), variance


class Change(NamedTuple):
    """The log of an error over the pilot's least, and the squared distances to its 90% bounds.

    `further` and `less` add to those, and are no part of the doubt at the pilot's size.
    """

    value: Float[Array, "..."]
    down: Float[Array, "..."]
    up: Float[Array, "..."]
    concerns: Int[Array, "..."]
    further: AnyArray = 0.0
    less: AnyArray = 0.0


def estimate_surface(
    pilot: Pilot, rank: float | None, round_off: float, length: float, priors: Priors
) -> Surface:
    """The surface through a pilot's measurements, with NumPy's arrays."""
    modes = estimate_modes(pilot, rank, priors)
    targets = estimate_targets(pilot, modes, priors)
    correction = estimate_correction(pilot, modes, targets)
    parts = (
        modes.eigenvalues,
        modes.multiplicities,
        *targets,
        correction.table,
        pilot.losses.shape[1],
        pilot.rows_per_sample,
        max(correction.least_kappa, round_off),
        pilot.error.min(),
        1,
        0,
        priors.paired / pilot.samples,
        priors.amplified * (rank is None and modes.rank < np.inf),
        length,
    )
    return Surface._make(np.asarray(part, float) for part in parts)


def change_at(surface: Surface, rows: Array, ridge: Array, width: Array | None) -> Change:
    """The change from the pilot, for arguments of one shape."""
    members = xp.vmap(lambda k: surface.solve(k, rows, ridge, width))(xp.arange(3))
    theory = jax.tree.map(lambda values: values[0], members)
    value, variance = surface.corrected(theory.test_error, theory.dof_fit, rows)

    errors = members.test_error
    centre, easy, hard = xp.log(xp.where(xp.isinf(errors), 1, errors))
    finite = xp.where(xp.isinf(value), 0, value)
    samples = surface.pilot_rows / surface.rows_per_sample
    folds = xp.log(rows / surface.pilot_rows) * xp.log(1 - xp.minimum(theory.gamma1, PEAK))
    variance = variance + (surface.amplified * folds) ** 2
    variance = variance + surface.paired * xp.tanh(xp.hypot(finite, 1e-3))
    shared = NORMAL_95**2 * variance + (surface.doubt * xp.minimum(finite, 0)) ** 2
    down, up = (shared + (end - centre) ** 2 for end in (easy, hard))

    # With much ridge, or a finite rank, any number of samples learns only modes that were measured.
    concerns = (
        flag(Concern.FAR, theory.dof1 > FAR * samples)
        | flag(Concern.PEAK, theory.gamma1 > PEAK)
        | flag(Concern.UNRESOLVED, theory.kappa < surface.least_kappa)
    )
    return Change(value, down, up, concerns)


def flag(concern: Concern, raised: Array) -> Int[Array, "..."]:
    return xp.where(raised, np.int8(concern), np.int8(0))


def best_ridge(surface: Surface, rows: Array, width: Array | None) -> Array:
    """The ridge with the least corrected error, for arguments of one shape."""
    ridge, interior, _ = search_ridges(*xp.stop_gradient((surface, rows, width)))
    return implicit_root((ridge,), _stationary, (interior, (surface, rows, width)))[0]


def search_ridges(
    surface: Surface, rows: AnyArray, width: Array | None
) -> tuple[Array, Array, Array]:
    """The best ridge, whether it is inside the range, and its `log_error`; with no derivatives.

    The correction can give the curve several dips, so the whole range is scanned. The scan is over
    κ, from which the chain runs forwards to the ridge and the error, with nothing to solve.
    """
    least = xp.maximum(surface.least_kappa, surface.eigenvalues[-1])
    sizes = [*([] if width is None else [width]), rows / surface.rows_per_sample]
    stages = [GaussianStage(size, xp.ones_like(size)) for size in sizes]

    def forwards(log_kappa: Array) -> tuple[Array, Array]:
        kappa = xp.exp(log_kappa)
        eigenvalues = xp.expand_dims(surface.eigenvalues, tuple(range(kappa.ndim)))
        learned, left = shares(eigenvalues, kappa[..., None])
        modes, power, partly = surface.multiplicities, surface.power[0], learned * left
        n, u = matmul(learned, modes), matmul(partly, modes)
        ridge, steps = kappa, []
        for stage in stages:
            steps.append(enter(stage, xp.maximum(ridge, 0), n)[0])
            ridge = steps[-1].next_kappa
        missed = matmul(left**2, power) + surface.noise[0]
        error = plain_test_error(steps, u, missed, matmul(partly, power))
        value = surface.corrected(error, n, rows)[0] - _tilt(ridge)
        return ridge, xp.where(ridge >= least, value, np.inf)

    low, high = (xp.full_like(rows, xp.log(end)) for end in (least, 10 * surface.eigenvalues[0]))
    found = locate_minimum(lambda x: forwards(x)[1], low, high, rounds=12, points=9, blocks=4)
    ridge = xp.maximum(forwards(found.x)[0], least)
    return ridge, (ridge > _NUDGE * least) & (found.x < high), found.score


def log_error(ridge: Array, question: tuple[Surface, Array, Array | None]) -> Array:
    """`Change.value` alone, but for a tilt too slight to matter."""
    surface, rows, width = question
    theory = surface.solve(0, rows, ridge, width)
    return surface.corrected(theory.test_error, theory.dof_fit, rows)[0] - _tilt(ridge)


def _tilt(ridge: Array) -> Array:
    """Of ridges that are equally good, this picks the largest, which is the safest to fit with."""
    return max(1e-7, 100 * float(xp.finfo(ridge.dtype).eps)) * xp.log(ridge)


def _stationary(unknowns: Unknowns, parameters: tuple) -> list[Array]:
    (ridge,), (interior, question) = unknowns, parameters
    # A central difference stands for the slope: second derivatives of the solver compile slowly.
    below, above = log_error(xp.stack([ridge / _NUDGE, ridge * _NUDGE]), question)
    # A ridge at the end of the search stays there.
    return [xp.where(interior, above - below, xp.log(ridge))]
