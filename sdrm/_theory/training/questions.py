"""Inverse questions of training: when to stop, how long it takes, how fast, on what batches."""

import math
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Array, PyTree

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float
from sdrm._backend.derivatives import jvp
from sdrm._backend.dispatch import compiled
from sdrm._backend.rules import AT_LEAST_ONE_OR_INFINITE, NON_NEGATIVE, Numbers, screen
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import Model, checked_model, grid_shape
from sdrm._model.optimizers import AbstractOptimizer, Schedule, checked_optimizer
from sdrm._model.task import Task
from sdrm._numerics.search import locate_crossing, locate_minimum
from sdrm._theory.equivalence import warn_of_low_dimension
from sdrm._theory.inverse import with_derivatives
from sdrm._theory.problem import Problem
from sdrm._theory.training.curves import fits_at, prepare_training, training_errors
from sdrm._theory.training.edge import Edge, spectrum_edge
from sdrm._theory.training.equations import sgd_feedback, sgd_ridges

_LARGEST_BATCH = 1e9
# The rates that are tried for each batch size, as shares of the largest for full batches.
_RATES = np.linspace(0.27, 0.99, 10)


def optimal_stopping(
    task: Task,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    optimizer: AbstractOptimizer,
) -> Array:
    """The steps, or the time of a flow, at which the test error is least. Traceable.

    The optimizer's own length is the most that is allowed, and may be `inf`. It comes back where
    stopping early gains nothing. Steps need not be whole, and a rate that diverges gives NaN. The
    arguments are those of `predict_training`.
    """
    schedule = checked_optimizer(optimizer)._schedule()
    model, ridge = _checked(task, samples, ridge, features, **vars(optimizer))
    problem, backend = prepare_training(model, (ridge, *schedule[1:]), schedule)
    return backend.run(_optimal_stopping, problem, ridge, schedule)


def steps_needed(
    task: Task,
    test_error: Numbers,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    optimizer: AbstractOptimizer,
) -> Array:
    """The steps, or the time of a flow, at which the error first falls to `test_error`. Traceable.

    It is `inf` if that takes longer than the optimizer's own length, or than 1e18 over the top
    eigenvalue in time (1e10 in float32). Steps need not be whole. The other arguments are those of
    `predict_training`.
    """
    target = as_float("test_error", test_error, NON_NEGATIVE)
    schedule = checked_optimizer(optimizer)._schedule()
    model, ridge = _checked(task, samples, ridge, features, test_error=target, **vars(optimizer))
    problem, backend = prepare_training(model, (ridge, *schedule[1:]), (schedule, target))
    return backend.run(_steps_needed, problem, ridge, schedule, target)


def largest_learning_rate(
    task: Task,
    samples: Numbers,
    ridge: Numbers = 0.0,
    features: Sequence[AbstractLayer] = (),
    *,
    batch_size: Numbers | None = None,
) -> Array:
    """The rate above which `GradientDescent`, or `SGD` with that `batch_size`, diverges. Traceable.

    With few samples or features the limit varies from draw to draw, so stay well below it. The
    other arguments are those of `predict_training`.
    """
    given = (
        {}
        if batch_size is None
        else {"batch_size": as_float("batch_size", batch_size, AT_LEAST_ONE_OR_INFINITE)}
    )
    model, ridge = _checked(task, samples, ridge, features, **given)
    arrays = (ridge, given.get("batch_size"))
    problem, backend = prepare_training(model, arrays)
    return backend.run(_largest_rate, problem, *arrays)


def critical_batch_size(
    task: Task,
    test_error: Numbers,
    samples: Numbers,
    ridge: Numbers = 0.0,
    features: Sequence[AbstractLayer] = (),
) -> Array:
    """The batch size beyond which more stops helping to reach `test_error`.

    With it, SGD needs twice the steps of full batches, each at the best of ten rates. Below it,
    doubling the batch nearly halves the steps. It is NaN if full batches never reach the error.
    Traceable, without derivatives. The other arguments are those of `predict_training`.
    """
    target = as_float("test_error", test_error, NON_NEGATIVE)
    model, ridge = _checked(task, samples, ridge, features, test_error=target)
    problem, backend = prepare_training(model, (ridge, target))
    return backend.run(_critical_batch, problem, ridge, target)


def _checked(
    task: Task, samples: Numbers, ridge: Numbers, features: Sequence[AbstractLayer], **others: Array
) -> tuple[Model, Array]:
    model = checked_model(task, samples, features, None)
    ridge = as_float("ridge", ridge, NON_NEGATIVE)
    grid_shape(model, ridge=ridge, **others)
    warn_of_low_dimension(model, 3)
    return model, ridge


def _test_error(length: Array, run: tuple[Problem, Array, Schedule, Edge]) -> Array:
    problem, ridge, schedule, edge = run
    schedule = schedule._replace(length=length)
    return training_errors(problem, ridge, schedule, ("excess_error",), edge)["test_error"]


def _scan(run: tuple, *others: Array) -> tuple[Callable[[Array], Array], Array]:
    """The length at each place of a scan from 0, which soon turns logarithmic, and its end."""
    problem, ridge, schedule, edge = xp.stop_gradient(run)
    schedule = schedule.screened()[0]
    unit = 0.01 / (edge.top + ridge) / (1 if schedule.rate is None else schedule.rate)
    horizon = 1e20 if xp.precision(unit).bits == 64 else 1e12
    end = xp.log1p(xp.minimum(schedule.length / unit, horizon))
    return lambda x: unit * xp.expm1(x), end + _zeros(problem.points, ridge, schedule, others)


def _zeros(*trees: PyTree) -> Array:
    leaves = jax.tree.leaves(trees)
    return xp.zeros(np.broadcast_shapes(*map(np.shape, leaves)), leaves[0].dtype)


@compiled()
def _optimal_stopping(problem: Problem, ridge: Array, schedule: Schedule) -> Array:
    def slope(length: Array, run: tuple) -> Array:
        return jvp(lambda x: _test_error(x, run), length, length)[1]

    run = (problem, ridge, schedule, spectrum_edge(xp.stop_gradient(problem)))
    fixed, (length_at, end) = xp.stop_gradient(run), _scan(run)
    found = locate_minimum(
        lambda x: _test_error(length_at(x), fixed), 0 * end, end, rounds=3, points=97
    )
    first, last = _test_error(xp.stack([0 * end, fixed[2].length + 0 * end]), fixed)
    # A dip no deeper than round-off is none.
    noise = float(xp.precision(end).eps) ** 0.6 * found.score + 64 * xp.precision(end).eps * first
    to_the_end, best = last <= found.score + noise, length_at(found.x)
    best = with_derivatives(best, ~to_the_end & (best > 0), length_at(1 + 0 * end), slope, run)
    failed = xp.isnan(last) | ~(found.score < np.inf)
    return xp.where(failed, np.nan, xp.where(to_the_end, schedule.length, best))


@compiled()
def _steps_needed(problem: Problem, ridge: Array, schedule: Schedule, target: Array) -> Array:
    def surplus(length: Array, given: tuple) -> Array:
        return _test_error(length, given[0]) - given[1]

    target, fault = screen(target, NON_NEGATIVE)
    given = ((problem, ridge, schedule, spectrum_edge(xp.stop_gradient(problem))), target)
    fixed, (length_at, end) = xp.stop_gradient(given), _scan(given[0], target)
    found = locate_crossing(
        lambda x: (-surplus(length_at(x), fixed), x[1:]), 0 * end, end, rounds=2, points=97
    )
    start = surplus(0 * end, fixed)
    length = xp.where(start <= 0, 0, xp.where(found.score < np.inf, length_at(found.x), np.inf))
    inside = (length > 0) & (length < np.inf)
    length = with_derivatives(length, inside, length_at(1 + 0 * end), surplus, given)
    return xp.where(xp.isnan(start), np.nan, length) + fault + schedule.screened()[1]


@compiled()
def _largest_rate(problem: Problem, ridge: Array, batch: Array | None) -> Array:
    def surplus(rate: Array, given: tuple[Problem, Array, Array]) -> Array:
        """K - 1, which is positive where the noise feeds itself faster than it decays."""
        ridge, rate, batch = xp.broadcast_arrays(given[1], rate, given[2])
        ridges = sgd_ridges(0j * rate, ridge, rate, batch)
        # The nearer one's fit is multiplied by its ridge, so none is needed at 0.
        asked = xp.stack([ridges[0], xp.where(ridge == 0, 1 / rate, ridges[1])], -1)
        both, status = fits_at(given[0], asked)
        fits = [{name: x[..., i] for name, x in both.items()} for i in (0, 1)]
        return xp.where(status == 0, sgd_feedback(fits, ridges, batch)[0].real - 1, 1)

    ridge, fault = screen(ridge, NON_NEGATIVE)
    fault = sum(problem.points.faults, fault + problem.source.fault)
    top = spectrum_edge(problem).top
    if batch is None:
        return 2 / (top + ridge) + fault
    batch, batch_fault = screen(batch, AT_LEAST_ONE_OR_INFINITE)
    # The top mode's own second moment grows from here on, and the noise is safe up to `least`.
    most = 2 / (top + ridge + top * (top / (top + ridge)) / batch) + fault + batch_fault
    given = (problem, ridge, batch)
    fixed, high = xp.stop_gradient((given, xp.nan_to_num(most, nan=1)))
    least = 0.5 / (1 / high + fixed[0].points.trace / (2 * fixed[2]))
    high = high * (1 - float(xp.finfo(high.dtype).eps) ** 0.5)
    found = locate_crossing(
        lambda x: (surplus(xp.exp(x), fixed), x[1:]), xp.log(least), xp.log(high), rounds=3
    )
    inside = found.score < np.inf
    rate = with_derivatives(xp.exp(found.x), inside, least, surplus, given)
    return xp.where(inside, rate + fault + batch_fault, most)


@compiled()
def _critical_batch(problem: Problem, ridge: Array, target: Array) -> Array:
    problem, ridge, target = xp.stop_gradient((problem, ridge, target))
    edge, zero = spectrum_edge(problem), _zeros(problem.points, ridge, target)
    shares = xp.asarray(_RATES, zero.dtype).reshape(-1, *(1,) * zero.ndim)
    rates = shares * 2 / (edge.top + ridge)
    fewest = _steps_needed(problem, ridge, Schedule(zero + np.inf, rates), target).min(0)
    reached = fewest < np.inf
    steps = xp.where(reached, 2 * fewest, 1)

    # The scan's first cell stands for a batch of 1.
    def margin(x: Array) -> tuple[Array, Array]:
        schedule = Schedule(steps, rates, xp.exp(xp.maximum(x, 0)))
        errors = _test_error(steps, (problem, ridge, schedule, edge))
        return xp.where(x < 0, -1, target / errors - 1), x[1:]

    high = xp.full((len(_RATES), *zero.shape), math.log(_LARGEST_BATCH), zero.dtype)
    found = locate_crossing(margin, -high / 7, high, rounds=1, points=9)
    batch = xp.where(found.score < np.inf, xp.exp(xp.maximum(found.x, 0)), np.inf).min(0)
    return xp.where(reached, xp.where(fewest == 0, 1, batch), np.nan)
