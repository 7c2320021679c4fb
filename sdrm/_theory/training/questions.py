"""Inverse questions of training: when to stop, how long it takes, how fast, on what batches."""

import math
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Array, PyTree

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, replaced
from sdrm._backend.derivatives import jvp
from sdrm._backend.dispatch import compiled
from sdrm._backend.rules import AT_LEAST_ONE_OR_INFINITE, NON_NEGATIVE, Numbers, screen
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import Model, checked_model, grid_shape
from sdrm._model.optimizers import AbstractOptimizer, Dynamics, LinearDynamics
from sdrm._model.task import Task
from sdrm._numerics.search import locate_crossing, locate_minimum
from sdrm._theory.equivalence import warn_of_low_dimension
from sdrm._theory.inverse import with_derivatives
from sdrm._theory.problem import Problem
from sdrm._theory.training.curves import prepare_training, training_errors
from sdrm._theory.training.edge import Edge, spectrum_edge
from sdrm._theory.training.equations import fits_at, sgd_feedback, sgd_ridges
from sdrm._theory.training.predict import prepare_run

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
    stopping early gains nothing. A constant rate that diverges gives NaN. Steps are whole; at a
    constant rate their derivative is that of the smooth curve. The arguments are those of
    `predict_training`.
    """
    problem, backend, *run = prepare_run(task, samples, ridge, features, optimizer)
    return backend.run(_optimal_stopping, problem, *run)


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
    eigenvalue in time (1e10 in float32). Steps are whole, with the derivative of the curve that
    joins them. The other arguments are those of `predict_training`.
    """
    target = as_float("test_error", test_error, NON_NEGATIVE)
    problem, backend, *run = prepare_run(
        task, samples, ridge, features, optimizer, test_error=target
    )
    return backend.run(_steps_needed, problem, *run, target)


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


def _test_error(length: Array, run: tuple[Problem, Array, Dynamics, Edge]) -> Array:
    problem, ridge, dynamics, edge = run
    dynamics = replaced(dynamics, length=length)
    return training_errors(problem, ridge, dynamics, edge, ("excess_error",))["test_error"]


def _scan(run: tuple, *others: Array) -> tuple[Callable[[Array], Array], Array, int]:
    """The length at each place of a scan from 0, which turns logarithmic; its end; its points."""
    problem, ridge, dynamics, edge = xp.stop_gradient(run)
    dynamics = dynamics._screened()[0]
    unit, points = 0.01 / (edge.top + ridge) / dynamics.rate, 97
    if isinstance(dynamics, LinearDynamics):
        # Momentum rings, so each early step is tried. More places add little to a run's cost.
        unit, points = 64 + 0 * unit, 513
    horizon = 1e20 if xp.precision(unit).bits == 64 else 1e12
    end = xp.log1p(xp.minimum(dynamics.length / unit, horizon))
    end = end + _zeros(problem.points, ridge, dynamics.numbers, others)
    return lambda x: xp.minimum(unit * xp.expm1(x), dynamics.length), end, points


def _whole(length: Array, dynamics: Dynamics, rounding: Callable[[Array], Array]) -> Array:
    """The steps that a run can take, with the derivative of the curve that passes through them."""
    if not dynamics.discrete:
        return length
    fixed, most = xp.stop_gradient((length, dynamics.length))
    whole = xp.minimum(rounding(fixed), xp.floor(most))
    return xp.where(xp.isinf(fixed), length, whole + (length - fixed))


def _zeros(*trees: PyTree) -> Array:
    leaves = jax.tree.leaves(trees)
    return xp.zeros(np.broadcast_shapes(*map(np.shape, leaves)), leaves[0].dtype)


@compiled()
def _optimal_stopping(problem: Problem, ridge: Array, dynamics: Dynamics) -> Array:
    def slope(length: Array, run: tuple) -> Array:
        return jvp(lambda x: _test_error(x, run), length, length)[1]

    def error(place: Array) -> Array:
        return _test_error(_whole(length_at(place), fixed[2], xp.round), fixed)

    run = (problem, ridge, dynamics, spectrum_edge(xp.stop_gradient(problem)))
    fixed, (length_at, end, points) = xp.stop_gradient(run), _scan(run)
    stepwise = isinstance(dynamics, LinearDynamics)
    found = locate_minimum(error, 0 * end, end, rounds=2, points=points)
    best, apart = length_at(found.x), 2 * float(xp.precision(end).eps) ** 0.25
    most = _whole(fixed[2].length, fixed[2], xp.floor) + 0 * end
    around = [xp.minimum(best * math.exp(x), most) for x in (-apart, 0, apart)]
    first, last, before, at, after = _test_error(xp.stack([0 * end, most, *around]), fixed)
    # Round-off hides the bottom of a flat minimum, which a parabola through three points finds.
    move = (before - after) / (before - 2 * at + after) / 2
    smooth = (abs(move) < 1) & (around[2] < most) & ((best * apart > 1) | (not dynamics.discrete))
    best = xp.where(smooth & (not stepwise), best * xp.exp(apart * move), best)
    # A dip no deeper than round-off is none.
    noise = float(xp.precision(end).eps) ** 0.6 * found.score + 64 * xp.precision(end).eps * first
    to_the_end, best = last <= found.score + noise, _whole(best, fixed[2], xp.round)
    if not stepwise:
        best = with_derivatives(best, ~to_the_end & (best > 0), length_at(1 + 0 * end), slope, run)
    failed = xp.isnan(last) | ~(found.score < np.inf)
    best = xp.where(to_the_end, _whole(dynamics.length, dynamics, xp.floor), best)
    return xp.where(failed, np.nan, best)


@compiled()
def _steps_needed(problem: Problem, ridge: Array, dynamics: Dynamics, target: Array) -> Array:
    def surplus(length: Array, given: tuple) -> Array:
        if not dynamics.discrete:
            return _test_error(length, given[0]) - given[1]
        # Straight between whole steps, where the theory's own curve may dip.
        below = xp.maximum(xp.ceil(xp.stop_gradient(length)) - 1, 0)
        before, after = _test_error(xp.stack([below, below + 1]), given[0]) - given[1]
        return xp.where(after < np.inf, before + (length - below) * (after - before), after)

    target, fault = screen(target, NON_NEGATIVE)
    given = ((problem, ridge, dynamics, spectrum_edge(xp.stop_gradient(problem))), target)
    fixed, (length_at, end, points) = xp.stop_gradient(given), _scan(given[0], target)

    def shortfall(x: Array) -> tuple[Array, Array]:
        # Past the last whole step that is allowed, the error is that step's.
        most = _whole(fixed[0][2].length, fixed[0][2], xp.floor)
        return -surplus(xp.minimum(length_at(x), most), fixed), x[1:]

    found = locate_crossing(shortfall, 0 * end, end, rounds=2, points=points)
    start = surplus(0 * end, fixed)
    length = xp.where(start <= 0, 0, xp.where(found.score < np.inf, length_at(found.x), np.inf))
    inside = (length > 0) & (length < np.inf)
    length = with_derivatives(length, inside, length_at(1 + 0 * end), surplus, given)
    # An error that a step reaches but for round-off is reached there.
    length = _whole(length, dynamics, lambda x: xp.ceil(x - 1e-3))
    return xp.where(xp.isnan(start), np.nan, length) + fault + dynamics._screened()[1]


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
    descent = Dynamics(zero + np.inf, rates, zero + np.inf, stochastic=False)
    fewest = _steps_needed(problem, ridge, descent, target).min(0)
    reached = fewest < np.inf
    steps = xp.where(reached, 2 * fewest, 1)

    # The scan's first cell stands for a batch of 1.
    def margin(x: Array) -> tuple[Array, Array]:
        dynamics = Dynamics(steps, rates, xp.exp(xp.maximum(x, 0)))
        errors = _test_error(steps, (problem, ridge, dynamics, edge))
        return xp.where(x < 0, -1, target / errors - 1), x[1:]

    high = xp.full((len(_RATES), *zero.shape), math.log(_LARGEST_BATCH), zero.dtype)
    found = locate_crossing(margin, -high / 7, high, rounds=1, points=9)
    batch = xp.where(found.score < np.inf, xp.exp(xp.maximum(found.x, 0)), np.inf).min(0)
    return xp.where(reached, xp.where(fewest == 0, 1, batch), np.nan)
