"""What limits the error at each point of a grid, decided from the exact terms."""

import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import replaced
from sdrm._backend.arithmetic import divide_or, shares
from sdrm._backend.derivatives import jvp
from sdrm._backend.dispatch import dispatched
from sdrm._backend.rules import AnyArray
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import Model, grid_shape
from sdrm._model.prediction import Prediction
from sdrm._model.task import Task
from sdrm._theory.predict import FIELDS, averaged_terms
from sdrm._theory.problem import POINT_WORK, Tables, choose_tables, prepare
from sdrm._theory.solve import solve
from sdrm.scaling._asymptotics import Branch, Resolution, Term, asymptotic_slopes

# The first four are the bias under each `Resolution`. A failed solve has index -1.
LIMITS = (
    "signal",
    "width",
    "ridge",
    "feature noise",
    "feature variance",
    "label noise",
    "time",
    "gradient noise",
    "learning rate",
    "unsolved",
)
RESOLUTIONS = ("samples", "width", "ridge", "feature noise", "time", "unsolved")


class Survey(NamedTuple):
    """Arrays over the grid. `terms` and both slopes have one more axis first."""

    limit: Array
    resolution: Array
    terms: Array
    dof: Array
    kappa: Array
    slopes: Array
    asymptotic_slopes: Array


class Subject(NamedTuple):
    """A model, averaged over so many draws of its features and so many data sets."""

    model: Model
    members: Array
    bags: Array


# Of a run of training: its own terms, and where stopping shrinks the fit more than the ridge does.
Trained = tuple[AnyArray, AnyArray]


def survey(
    subject: Subject,
    ridge: AnyArray,
    shifts: AnyArray,
    sloped: bool = True,
    trained: Trained | None = None,
) -> Survey:
    """The model with its samples, all its widths and its ridge multiplied by exp(shifts).

    Unless `sloped`, the only exact slope is that in the ridge, which the resolution needs.
    """
    tables = choose_tables(subject.model, "auto", ridge=ridge, shift=shifts[0])
    return _survey(subject, ridge, shifts, np.eye(3)[0 if sloped else 2 :], tables, trained)


def _work(subject: Subject, ridge: Array, shifts: Array, *_: object) -> float:
    return POINT_WORK * math.prod(grid_shape(subject.model, ridge=ridge, shift=shifts[0]))


@dispatched(static=["tables"], work=_work)
def _survey(
    subject: Subject,
    ridge: Array,
    shifts: Array,
    directions: ArrayLike,
    tables: Tables,
    trained: Trained | None,
) -> Survey:
    model, members, bags = subject

    def layers_at(shift: Array) -> tuple[AbstractLayer, ...]:
        return tuple(replaced(x, width=x.width * xp.exp(shift)) for x in model.layers[:-1])

    def solved(shifts: Array) -> dict[str, Array]:
        sampling = replaced(model.layers[-1], width=model.layers[-1].width * xp.exp(shifts[0]))
        problem = prepare(Model(model.task, (*layers_at(shifts[1]), sampling)), tables, 0)[0]
        fields = solve(*problem, ridge * xp.exp(shifts[2]), FIELDS)
        terms = averaged_terms(Prediction(**fields), members, bags)
        return fields | terms | {"excess_error": sum(terms.values(), xp.zeros(()))}

    def slopes(direction: Array) -> tuple[Array, Array]:
        along = xp.broadcast_to(direction.reshape(3, *(1,) * (shifts.ndim - 1)), shifts.shape)
        changes = jvp(solved, shifts, along)[1]
        return changes["excess_error"], changes["kappa"]

    exact, (d_error, d_kappa) = Prediction(**solved(shifts)), xp.map(slopes, directions)
    layers = layers_at(shifts[1])
    narrowest = functools.reduce(xp.minimum, [layer.width for layer in layers], xp.inf)
    narrow = narrowest < model.layers[-1].width * xp.exp(shifts[0])
    terms = xp.stack(
        [
            exact.bias + exact.var_data,
            exact.var_features + exact.var_data_features,
            exact.var_data_noise + exact.var_data_features_noise,
        ]
    )
    terms, stopped = trained or (terms, xp.asarray(False))
    resolution = _resolution(exact, divide_or(d_kappa[-1], exact.kappa, 0.0), narrow)
    limit, term = _limit(model.task, exact, terms, resolution, narrow)
    exact_slopes = divide_or(d_error, exact.excess_error, 0.0)
    term = xp.where(xp.isinf(members) & (term == Term.FEATURE_VARIANCE), Term.BIAS, term)
    branch = Branch(term, resolution, narrow, stopped & (resolution == Resolution.RIDGE))
    asymptotic = asymptotic_slopes(model.task, layers, exact, branch)
    # A correlation that lengthens with the samples changes the exponents.
    if getattr(getattr(model.layers[-1], "spectrum", None), "_infinite", False):
        asymptotic = xp.full_like(asymptotic, xp.nan)
    # Neither a vanishing nor an infinite error has a slope.
    sloped = (exact.excess_error > 0) & (exact.excess_error < xp.inf)
    return Survey(
        xp.where(exact.ok, limit, -1),
        xp.where(exact.ok, resolution, -1),
        terms,
        exact.dof1,
        exact.kappa,
        xp.where(sloped, exact_slopes, xp.nan),
        xp.where(sloped, asymptotic, xp.nan),
    )


def _resolution(exact: Prediction, ridge_share: Array, narrow: Array) -> Array:
    """The largest share of κ. The ridge's is d log κ / d log λ.

    The rest divides as the units of the bottleneck that a change of κ frees: those of partly
    learned modes, and those that feature noise takes.
    """
    partial = xp.maximum(exact.dof1 - exact.dof2, 0)
    size, noise = shares(partial, xp.maximum(exact.dof_fit - exact.dof1, 0))
    return xp.select(
        [ridge_share > (1 - ridge_share) * xp.maximum(size, noise), noise > size, narrow],
        [Resolution.RIDGE, Resolution.FEATURE_NOISE, Resolution.WIDTH],
        Resolution.SAMPLES,
    )


def _limit(
    task: Task, exact: Prediction, terms: Array, resolution: Array, narrow: Array
) -> tuple[Array, Array]:
    """The index into `LIMITS`, and the term whose exponents hold deep in that regime."""
    # Behind a full layer, the bias and the variance over features have one cause: its width.
    full = narrow & (resolution != Resolution.RIDGE)
    missed = xp.where(full, terms[0] + terms[1], xp.maximum(terms[0], terms[1]))
    noisy, varied = (terms[2] > missed) | xp.isinf(terms[2]), terms[1] > terms[0]
    # No ridge or width is to blame for power outside the inputs' span.
    unlearnable = task._power()[1] > (exact.bias + exact.var_features) / 2
    limit = xp.select(
        [noisy, unlearnable, varied & ~full],
        [LIMITS.index(name) for name in ("label noise", "signal", "feature variance")],
        resolution,
    )
    term = xp.select([noisy, varied | full], [Term.LABEL_NOISE, Term.FEATURE_VARIANCE], Term.BIAS)
    return limit, term
