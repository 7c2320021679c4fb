"""Inverse questions: the best ridge, and the samples or width that reach an error.

The error may have several minima and peaks, so each search scans its whole range first.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Array, PyTree

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, replaced, shape_of
from sdrm._backend.arithmetic import shares
from sdrm._backend.derivatives import Unknowns, jvp
from sdrm._backend.dispatch import compiled
from sdrm._backend.operations import stored
from sdrm._backend.rules import NON_NEGATIVE, NON_NEGATIVE_OR_INFINITE, Numbers, is_traced, screen
from sdrm._model.coordinates import Coordinates, Shift
from sdrm._model.layers import AbstractLayer, GaussianLayer
from sdrm._model.model import Model, checked_model
from sdrm._model.prediction import Status
from sdrm._model.spectrum import Spectrum
from sdrm._model.task import Task
from sdrm._numerics.newton import implicit_root
from sdrm._numerics.search import Found, locate_crossing
from sdrm._theory.equations import errors
from sdrm._theory.equivalence import warn_of_higher_degrees, warn_of_low_dimension
from sdrm._theory.problem import (
    Method,
    Problem,
    choose_tables,
    is_recut,
    prepare,
    solving_work,
    staged,
)
from sdrm._theory.solve import solve
from sdrm._theory.weights import Scatter, read_scatter, shifted_error

# The task's coordinates and a test distribution in them, if it is not the training one.
Aim = tuple[Coordinates, Shift] | None

_CELLS = 128  # of the ridge's scan
# At the best ridge the error has no peaks, so a coarse scan finds its crossing.
_SIZE_CELLS, _TUNED_SIZE_CELLS = 256, 16
_LOG_LARGEST_SIZE = 69.0
# How far in log λ the scan's first cell reaches below the rest.
_BELOW_SCAN = 30.0
# A search is some 200 solves, but it also takes many times as long to compile.
_SEARCH_SOLVES = 16


def optimal_ridge(
    task: Task,
    samples: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    sample_correlation: Spectrum | None = None,
    method: Method = "auto",
    negative: bool = False,
    covariance: Numbers | None = None,
    teacher: Numbers | None = None,
) -> Array:
    """The ridge of least test error, among all from 0 to infinity. Traceable.

    An optimum on the boundary is exactly `0` or `inf`, both of which `predict` accepts, and has no
    derivative. A failed solve gives NaN.

    Args:
        task: What is to be learned.
        samples: As in `predict`.
        features: As in `predict`.
        sample_correlation: As in `predict`.
        method: As in `predict`.
        negative: Whether to search below zero too, while the status stays `Status.OK`.
        covariance: Of the test inputs, if they differ from the training inputs; see
            `WeightPrediction.excess_error_on`.
        teacher: Of those test inputs, by default the task's.
    """
    model = checked_model(task, samples, features, sample_correlation)
    tables = choose_tables(model, "direct" if negative and method == "auto" else method, _CELLS)
    warn_of_low_dimension(model, 2)
    aim = None
    if covariance is not None:
        coordinates = task._coordinates()
        aim = (coordinates, coordinates.shift(covariance, teacher))
    elif teacher is not None:
        raise ValueError("teacher needs covariance, that of the test inputs")
    problem, backend = prepare(model, tables, _SEARCH_SOLVES * solving_work(model, tables), aim)
    best = backend.run(_optimal_ridge, problem, aim, signed=bool(negative))
    warn_of_higher_degrees(model, best, 2)
    return best


def samples_needed(
    task: Task,
    test_error: Numbers,
    ridge: Numbers | None = None,
    features: Sequence[AbstractLayer] = (),
    *,
    sample_correlation: Spectrum | None = None,
    method: Method = "auto",
) -> Array:
    """The fewest samples, at least 1, at which the test error falls to `test_error`. Traceable.

    It is `inf` if the error is not reached by 1e30 samples, or by the most that the dtype can
    solve. With double descent, the error can rise past the target again at larger sizes.
    `ridge=None` takes the best ridge at every size. The other arguments are those of `predict`.
    """
    model = checked_model(task, 1.0, features, sample_correlation)
    return _checked_search(model, test_error, ridge, (len(model.layers) - 1,), method)


def width_needed(
    task: Task,
    test_error: Numbers,
    samples: Numbers,
    ridge: Numbers | None = None,
    features: Sequence[AbstractLayer] | None = None,
    *,
    layers: Sequence[int] | None = None,
    sample_correlation: Spectrum | None = None,
    method: Method = "auto",
) -> Array:
    """The least width, at least 1, at which the test error falls to `test_error`. Traceable.

    It is `inf` if no width reaches the error; see `samples_needed`.

    Args:
        task: What is to be learned.
        test_error: The target, label noise included.
        samples: The number of training examples.
        ridge: The ridge, or `None` for the best at every width.
        features: The layers, by default one `GaussianLayer`.
        layers: The indices of the layers whose widths are replaced by the unknown, by default all.
        sample_correlation: As in `predict`.
        method: As in `predict`.
    """
    features = [GaussianLayer(1.0)] if features is None else features
    model = checked_model(task, samples, features, sample_correlation)
    count = len(model.layers) - 1
    chosen = range(count) if layers is None else layers
    if not chosen or not all(isinstance(i, int) and -count <= i < count for i in chosen):
        raise ValueError(f"layers must index some of the {count} features, got {layers}")
    return _checked_search(model, test_error, ridge, tuple({i % count for i in chosen}), method)


def _checked_search(
    model: Model, target: Numbers, ridge: Numbers | None, varied: tuple[int, ...], method: Method
) -> Array:
    arrays = {"test_error": as_float("test_error", target, NON_NEGATIVE)}
    if ridge is not None:
        arrays["ridge"] = as_float("ridge", ridge, NON_NEGATIVE_OR_INFINITE)
    model = model._replace(layers=_resized(model.layers, varied, as_float("size", 1e6)))
    tables = choose_tables(model, method, _SIZE_CELLS * (_CELLS if ridge is None else 1), **arrays)
    warn_of_low_dimension(model, 3)
    recut = tuple(index for index in varied if is_recut(model.layers[index]))
    tables = tuple(table and index not in recut for index, table in enumerate(tables, -1))
    arguments = (arrays["test_error"], arrays.get("ridge"))
    solves = _SEARCH_SOLVES * (_SEARCH_SOLVES if ridge is None else 1)
    work = solves * solving_work(model, tables, arguments)
    problem, backend = prepare(model, tables, work, arguments)
    size = backend.run(_least_size, problem, model.layers, *arguments, varied=varied, recut=recut)
    found = model._replace(layers=_resized(model.layers, varied, size))
    warn_of_higher_degrees(found, arrays.get("ridge", 0.0), 3)
    return size


def _resized(
    layers: Sequence[AbstractLayer], varied: tuple[int, ...], size: Array
) -> tuple[AbstractLayer, ...]:
    return tuple(replaced(x, width=size) if i in varied else x for i, x in enumerate(layers))


def _excess_error(problem: Problem, ridge: Array, aim: Aim = None, signed: bool = False) -> Array:
    fields, read = (("excess_error",), errors) if aim is None else (Scatter._fields, read_scatter)
    values = solve(*problem, ridge, fields, read, signed)
    status, found = values["status"], [values[name] for name in fields]
    error = found[0] if aim is None else shifted_error(Scatter(*found), *aim)
    # Real fits do far worse there than the typical one.
    return xp.where(status == Status.NEAR_DIVERGENCE, np.nan, error) if signed else error


def _crossing(function: Callable[[Array], tuple[Array, Array]], zero: Array, cells: int) -> Found:
    """A scan of [0, cells], refined some 2¹⁵ times."""
    block, rounds = (32, 3) if cells > 16 else (16, 4)
    return locate_crossing(
        function, zero, zero + cells, rounds=rounds, points=block + 1, blocks=cells // block
    )


def with_derivatives(
    found: Array, inside: Array, stand_in: Array, equation: Callable, parameters: PyTree
) -> Array:
    """`found`, differentiable as the root of equation(found, parameters) where it is `inside`."""

    def residual(unknowns: Unknowns, parameters: tuple) -> list[Array]:
        return [xp.where(parameters[1] > 0, equation(unknowns[0], parameters[0]), unknowns[0])]

    if not is_traced(parameters):
        return found
    root = (xp.where(inside, found, stand_in),)
    return xp.where(
        inside, implicit_root(root, residual, (parameters, inside.astype(found.dtype)))[0], found
    )


@compiled(static=["signed"])
def _optimal_ridge(problem: Problem, aim: Aim = None, signed: bool = False) -> Array:
    def response(ridge: Array, parameters: tuple[Problem, Aim]) -> tuple[Array, Array]:
        """The error, and its slope in log |λ|."""
        problem, aim = parameters
        return jvp(lambda ridge: _excess_error(problem, ridge, aim, signed), ridge, ridge)

    fixed = xp.stop_gradient((problem, aim))
    found, level = _search_ridge(fixed[0], lambda ridge: response(ridge, fixed), signed)
    inside, stand_in = (found != 0) & (found < np.inf) & level, fixed[0].points.trace
    return with_derivatives(found, inside, stand_in, lambda *x: response(*x)[1], (problem, aim))


def _search_ridge(
    problem: Problem, response: Callable[[Array], tuple[Array, Array]], signed: bool
) -> tuple[Array, Array]:
    """The best ridge, and whether the error is level there, as it is not beside the limit.

    Places from 0 to `_CELLS` stand for ridges from 0 to ∞, and lower ones for negatives.
    """
    scale, source = problem.points.trace, problem.source
    info = xp.precision(scale)
    least = float(info.tiny / info.eps) * xp.maximum(scale, 1)
    # A ridge far below the finest scale that the ridgeless fit resolves changes nothing.
    kappa = solve(*problem, xp.zeros_like(scale), ("kappa",))["kappa"]
    finest = xp.maximum(xp.nan_to_num(kappa), source.floor) * (scale / source.inputs.trace)
    # With no finite size at all, that scale is 0.
    finest = xp.where(kappa + source.floor == 0, scale * float(info.eps), finest)
    lowest = xp.log(xp.maximum(finest * 1e-6, least))
    below = xp.maximum(lowest - _BELOW_SCAN, xp.log(least / 100))
    step = (xp.log(scale) - 0.75 * math.log(info.eps) - lowest) / (_CELLS - 3)

    # The first and last cells stand for 0 and ∞, and the second reaches far below the others.
    def log_ridge(place: Array) -> Array:
        return (
            below
            + xp.clip(place - 1, 0, 1) * (lowest - below)
            + xp.clip(place - 2, 0, _CELLS - 3) * step
        )

    def slopes(place: Array) -> tuple[Array, Array]:
        side = xp.where(place < 0, -1, 1).astype(place.dtype)
        x = log_ridge(abs(place))
        # Far beyond the stability limit, the solver would only waste its steps.
        beyond = (place < 0) & (xp.exp(x) > scale)
        error, slope = map(stored, response(xp.where(beyond, 1, side) * xp.exp(x)))
        error = xp.where(beyond | ((place < 0) & xp.isnan(error)), np.inf, error)
        slope = xp.where(place == 0, -1, xp.where(place == _CELLS, 1, side * slope))
        # So steep a wall leaves an optimum beside it on its safe side.
        slope = xp.where(xp.isinf(error), -1e30, slope)
        # The least value, between two points, of a parabola with their slopes.
        dip = error[1:] - slope[1:] * shares(slope[1:], -slope[:-1])[0] * abs(x[1:] - x[:-1]) / 2
        dip = xp.where(abs(place[1:] - 0.5) <= 1.5, xp.minimum(error[:-1], error[1:]), dip)
        return slope, xp.where(xp.isnan(error[1:] + error[:-1]), -np.inf, dip)

    found = _crossing(slopes, xp.zeros_like(kappa) - signed * _CELLS, (1 + signed) * _CELLS)
    ridge = xp.sign(found.x) * xp.exp(log_ridge(abs(found.x)))
    zero = (found.left >= -1) & (found.right <= 1)
    ridge = xp.where(zero, 0, xp.where(found.left >= _CELLS - 1, np.inf, ridge))
    level = (ridge > 0) | (found.value < 1e-2 * found.score)
    return xp.where(xp.isfinite(found.score), ridge, np.nan), level


@compiled(static=["varied", "recut"])
def _least_size(
    problem: Problem,
    layers: tuple[AbstractLayer, ...],
    target: Array,
    ridge: Array | None,
    varied: tuple[int, ...],
    recut: tuple[int, ...],
) -> Array:
    def surplus(size: Array, parameters: tuple) -> Array:
        (source, spectra, points), layers, target, ridge = parameters
        fresh, resized = staged(
            source.inputs, points.noise, _resized(layers, varied, size), (False,) * len(layers)
        )
        spectra = tuple(fresh[i] if i in recut else own for i, own in enumerate(spectra))
        problem = Problem(source, spectra, resized)
        error = _excess_error(problem, _optimal_ridge(problem) if ridge is None else ridge)
        return error - (target - points.noise)

    target, fault = screen(target, NON_NEGATIVE)
    parameters = (problem, layers, target, ridge)
    fixed, cells = xp.stop_gradient(parameters), _TUNED_SIZE_CELLS if ridge is None else _SIZE_CELLS

    # The first cell stands for a size of 1, and the scan is finest at the sizes that people use.
    def size_at(place: Array) -> Array:
        along = xp.maximum(place - 1, 0) / (cells - 1)
        return xp.exp(_LOG_LARGEST_SIZE * along * (1 + 3 * along**2) / 4)

    def shortfall(place: Array) -> tuple[Array, Array]:
        # Past the last size that can be solved, the search looks just before it.
        value = xp.nan_to_num(-surplus(size_at(place), fixed), nan=np.inf, neginf=-np.inf)
        return xp.where(place == 0, -1, value), place[1:]

    shape = shape_of(problem.points, target, ridge)
    found = _crossing(shortfall, xp.zeros(shape, target.dtype), cells)
    unsolved = xp.where(found.right <= 1, np.nan, np.inf)
    size = xp.where(
        found.score == np.inf, np.inf, xp.where(found.value == np.inf, unsolved, size_at(found.x))
    )
    fault = fault + problem.points.faults[-1]  # the label noise's; the search met the others
    inside = (size > 1) & (size < np.inf)
    return with_derivatives(size, inside, xp.ones_like(size), surplus, parameters) + fault
