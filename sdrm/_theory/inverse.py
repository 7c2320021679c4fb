"""Inverse questions: the best ridge, and the samples or width that reach an error.

The error may have several minima and peaks, so each search scans the whole range before it bisects.
One loop does both, which keeps memory flat and compiles the solver once.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from sdrm._model.layers import AbstractLayer, GaussianLayer
from sdrm._model.model import Model, checked_model, grid_shape, stages_of
from sdrm._model.spectrum import Spectrum
from sdrm._model.task import Task
from sdrm._numerics.arguments import (
    NON_NEGATIVE,
    NON_NEGATIVE_OR_INFINITE,
    as_float,
    cast,
    common_dtype,
    screen,
)
from sdrm._numerics.newton import implicit_root
from sdrm._numerics.sums import AbstractSums
from sdrm._theory.equivalence import warn_of_low_dimension
from sdrm._theory.solve import Method, choose_tables, prepare_sums, solve

_Sums = tuple[AbstractSums | None, ...]

_RIDGE_SCAN = 128
_SIZE_SCAN = 256
# At the best ridge the error has no peaks, so a coarse scan finds its crossing.
_TUNED_SIZE_SCAN = 12
_BISECTIONS = 26
_LOG_LARGEST_SIZE = 69.0
# How far in log λ a bracket that starts at zero reaches below the scan.
_BELOW_SCAN = 30.0


class _Point(NamedTuple):
    """A place in a search, the function whose root is sought, and the error there."""

    x: Array
    value: Array
    error: Array


def optimal_ridge(
    task: Task,
    samples: Any,
    features: Sequence[AbstractLayer] = (),
    *,
    sample_correlation: Spectrum | None = None,
    method: Method = "auto",
) -> Array:
    """The ridge of least test error, among all from 0 to infinity. Traceable.

    An optimum on the boundary is exactly `0` or `inf`, both of which `predict` accepts, and has no
    derivative. A failed solve gives NaN. The arguments are those of `predict`.
    """
    model = checked_model(task, samples, features, sample_correlation)
    tables = choose_tables(model, method, _RIDGE_SCAN)
    warn_of_low_dimension(model, 2)
    return _optimal_ridge(model, tables)


def samples_needed(
    task: Task,
    test_error: Any,
    ridge: Any = None,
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
    test_error: Any,
    samples: Any,
    ridge: Any = None,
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
    model: Model, target: Any, ridge: Any, varied: tuple[int, ...], method: Method
) -> Array:
    arrays = {"test_error": as_float("test_error", target, NON_NEGATIVE)}
    if ridge is not None:
        arrays["ridge"] = as_float("ridge", ridge, NON_NEGATIVE_OR_INFINITE)
    model = _resized(model, varied, as_float("size", 1e6))
    tables = list(choose_tables(model, method, _SIZE_SCAN, **arrays))
    warn_of_low_dimension(model, 3)
    for index in _recut(model, varied):
        tables[index + 1] = False
    return _least_size(model, arrays["test_error"], arrays.get("ridge"), varied, tuple(tables))


def _resized(model: Model, varied: tuple[int, ...], size: Array) -> Model:
    return eqx.tree_at(lambda m: [m.layers[i].width for i in varied], model, [size] * len(varied))


def _recut(model: Model, varied: tuple[int, ...]) -> list[int]:
    """The layers whose spectrum changes with the unknown size."""
    return [i for i in varied if getattr(model.layers[i], "_cut", False)]


def _excess_error(model: Model, sums: _Sums, ridge: Array) -> Array:
    return solve(model, sums, ridge, ("excess_error",))["excess_error"]


def _choose(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


def _crossing(left: _Point, right: _Point) -> Array:
    """Where the line through two points' values is zero, or their middle if that is undefined."""
    share = left.value / (left.value - right.value)
    return left.x + jnp.where((share >= 0) & (share <= 1), share, 0.5) * (right.x - left.x)


@jax.jit(static_argnums=1)
def _optimal_ridge(model: Model, tables: tuple[bool, ...]) -> Array:
    model = cast(model, common_dtype(model))
    return _best_ridge(model, prepare_sums(model, tables))


def _best_ridge(model: Model, sums: _Sums) -> Array:
    found = _search_ridge(*jax.lax.stop_gradient((model, sums)))
    inside = (found > 0) & (found < jnp.inf)

    def slope(unknowns: tuple[Array, ...], parameters: tuple) -> list[Array]:
        model, sums, inside = parameters
        ridge = unknowns[0]
        _, change = jax.jvp(lambda r: _excess_error(model, sums, r), (ridge,), (ridge,))
        return [jnp.where(inside > 0, change, ridge)]

    stand_in = jnp.broadcast_to(jax.lax.stop_gradient(stages_of(model)[1][-1].trace), found.shape)
    parameters = (model, sums, inside.astype(found.dtype))
    (ridge,) = implicit_root((jnp.where(inside, found, stand_in),), slope, parameters)
    return jnp.where(inside, ridge, found)


def _search_ridge(model: Model, sums: _Sums) -> Array:
    stages, inputs, _ = stages_of(model)
    spectrum = model.task._screened()[0].spectrum
    zero = jnp.zeros_like(spectrum.trace, shape=grid_shape(model))
    info = jnp.finfo(zero.dtype)
    scale = inputs[-1].trace * stages[-1].gain
    highest = jnp.log(scale) - 0.75 * jnp.log(info.eps)
    gain = scale / spectrum.trace

    def step(index: Array, state: tuple) -> tuple:
        lowest, previous, left, right, best, at_zero = state
        first, scanning = index == 0, index <= _RIDGE_SCAN
        along = (index - 1).astype(zero.dtype) / (_RIDGE_SCAN - 1)
        x = jnp.where(scanning, lowest + along * (highest - lowest), (left.x + right.x) / 2)
        ridge = jnp.where(first, 0, jnp.exp(x))

        def error_at(ridge: Array) -> tuple[Array, Array]:
            values = solve(model, sums, ridge, ("excess_error", "kappa"))
            return values["excess_error"], values["kappa"]

        tangent = jnp.where(first, scale, ridge)
        error, slope, kappa = jax.jvp(error_at, (ridge,), (tangent,), has_aux=True)
        # A ridge far below the finest scale that the ridgeless fit resolves changes nothing.
        finest = jnp.maximum(kappa, spectrum._range()[0]) * gain
        start = jnp.log(jnp.maximum(finest * 1e-6, info.tiny / info.eps))
        lowest = jnp.where(first, start, lowest)
        below = jnp.maximum(lowest - _BELOW_SCAN, jnp.log(info.tiny / info.eps**0.5))
        here = _Point(jnp.where(first, below, x), jnp.where(jnp.isinf(error), -1, slope), error)

        # The least value between two points of a parabola with their slopes.
        middle = _crossing(previous, here)
        dip = here.error - here.value * (here.x - middle) / 2
        dip = jnp.where(index == 1, jnp.minimum(previous.error, here.error), dip)
        better = scanning & ~first & (previous.value < 0) & (here.value >= 0) & (dip < best)
        left = _choose(better, previous, _choose(~scanning & (here.value < 0), here, left))
        right = _choose(better | (~scanning & (here.value >= 0)), here, right)
        rises = first & (here.value >= 0)
        best = jnp.where(better, dip, jnp.where(rises, error, best))
        best = jnp.where(scanning & jnp.isnan(error), jnp.nan, best)
        at_zero = (at_zero | rises) & ~better
        return lowest, _choose(scanning, here, previous), left, right, best, at_zero

    nowhere = _Point(zero, zero, zero)
    state = (zero, nowhere, nowhere, nowhere, zero + jnp.inf, zero > 0)
    _, last, left, right, best, at_zero = jax.lax.fori_loop(
        0, _RIDGE_SCAN + _BISECTIONS + 1, step, state
    )
    ridge = jnp.where(at_zero, 0, jnp.exp(_crossing(left, right)))
    ridge = jnp.where((last.value < 0) & (last.error < best), jnp.inf, ridge)
    return jnp.where(jnp.isnan(best), jnp.nan, ridge)


@jax.jit(static_argnums=(3, 4))
def _least_size(
    model: Model,
    target: Array,
    ridge: Array | None,
    varied: tuple[int, ...],
    tables: tuple[bool, ...],
) -> Array:
    model, target, ridge = cast((model, target, ridge), common_dtype(model, target, ridge))
    target, fault = screen(target, NON_NEGATIVE)
    shape = grid_shape(model, test_error=target, **({} if ridge is None else {"ridge": ridge}))

    def surplus(size: Array, parameters: tuple) -> Array:
        model, sums, target, ridge = parameters
        model, sums = _resized(model, varied, size), list(sums)
        for index in _recut(model, varied):
            sums[index + 1] = model.layers[index]._sums()
        if ridge is None:
            ridge = _best_ridge(model, tuple(sums))
        return _excess_error(model, tuple(sums), ridge) - (target - model.task.noise)

    parameters = (model, prepare_sums(model, tables), target, ridge)
    fixed = jax.lax.stop_gradient(parameters)
    steps = _TUNED_SIZE_SCAN if ridge is None else _SIZE_SCAN
    zero = jnp.zeros_like(target, shape=shape)
    found = _search_size(lambda size: surplus(size, fixed), zero, steps)
    inside = (found > 1) & (found < jnp.inf)

    def residual(unknowns: tuple[Array, ...], parameters: tuple) -> list[Array]:
        return [jnp.where(parameters[1] > 0, surplus(unknowns[0], parameters[0]), unknowns[0])]

    root = (jnp.where(inside, found, 1),)
    (size,) = implicit_root(root, residual, (parameters, inside.astype(found.dtype)))
    return jnp.where(inside, size, found) + fault


def _search_size(surplus: Callable[[Array], Array], zero: Array, steps: int) -> Array:
    """The first size from 1 upward at which `surplus` is not positive."""

    def step(state: tuple) -> tuple:
        index, left, right, halvings, lost = state
        along = index / (steps - 1)
        bracketed = right.value <= 0
        # The scan is finest at the sizes that people use.
        scanned = _LOG_LARGEST_SIZE * along * (1 + 3 * along**2) / 4
        x = jnp.where(bracketed, (left.x + right.x) / 2, scanned)
        value = surplus(jnp.exp(x))
        here, active = _Point(x, value, zero), unfinished(state)
        # Past the last size that can be solved, the scan steps back to look just before it.
        failed = jnp.isnan(value)
        left = _choose(active & (value > 0), here, left)
        right = _choose(active & (value <= 0), here, right)
        right = _choose(active & failed, _Point(x, zero - jnp.inf, zero), right)
        return index + 1, left, right, halvings + bracketed, lost | (failed & (index == 0))

    def unfinished(state: tuple) -> Array:
        index, _, right, halvings, _ = state
        return jnp.where(right.value <= 0, halvings < _BISECTIONS, index < steps)

    start = _Point(zero, zero + 1, zero)
    state = (jnp.zeros_like(zero, shape=()), start, start, zero.astype(jnp.int32), zero > 0)
    _, left, right, _, lost = jax.lax.while_loop(lambda s: unfinished(s).any(), step, state)
    reached = (right.value <= 0) & (right.value > -jnp.inf)
    return jnp.where(lost, jnp.nan, jnp.where(reached, jnp.exp(_crossing(left, right)), jnp.inf))
