"""The one place that decides how a call runs, from its size and whether it is traced.

A small concrete call runs on NumPy, in float64 whatever its dtype, and compiles nothing. A traced
or large one is compiled, with weak types removed and its grid padded so that programs are shared.
Either way the result is JAX arrays of the arguments' dtype, on their device. Whatever the call
reaches follows its choice, and nothing is remembered from one choice to the next.

    @dispatched(static=["fields"], work=lambda model, ridge, fields: ridge.size * model.cost)
    def solve(model, ridge, fields): ...  # written on `xp`
"""

import functools
import inspect
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import numpy as np
from jaxtyping import Array, PyTree

from sdrm._backend import devices
from sdrm._backend import namespace as xp
from sdrm._backend.arguments import cast, committed_device, common_dtype, shape_of
from sdrm._backend.rules import is_traced

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Decorator = Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]

# Work is counted in terms of a sum over eigenvalues, each some 30 ns of NumPy in a whole solve.
# Past this much, a repeated call soon earns back the seconds that it takes to compile.
SMALL_WORK = 2**24
# Larger grids with several axes keep their shape: padding would copy every output.
_LARGEST_FLATTENED = 2**19
# Each program holds megabytes and hundreds of memory maps, of which a process has a fixed number.
_MOST_PROGRAMS = 48
_MOST_REMEMBERED = 8


class Backend(NamedTuple):
    """How one call runs. `device` is None unless the caller placed an argument."""

    small: bool
    dtype: np.dtype
    device: jax.sharding.Sharding | None = None

    def run(self, function: Callable[..., Result], /, *arrays: PyTree, **static: Any) -> Result:
        """The answer to the call. Unless it is small, `function` must be `compiled`."""
        if xp.uses_numpy():
            return function(*arrays, **static)
        if self.small:
            return self.put(self.on_host(function, *arrays, **static))
        arrays = cast(arrays, self.dtype)
        return function(*(jax.device_put(arrays, self.device) if self.device else arrays), **static)

    def on_host(
        self, function: Callable[..., Result], /, *arrays: PyTree, widen: bool = True, **static: Any
    ) -> Result:
        """A step of the call, on concrete arrays, left as NumPy's, by default in float64."""

        def read(leaf: Array) -> np.ndarray | Array:
            kind = getattr(getattr(leaf, "dtype", None), "kind", None)  # Random keys have none.
            wide = {"f": float, "c": complex}.get(kind or "") if widen else None
            return np.asarray(leaf, wide) if kind else leaf

        with xp.numpy_route(result=self.dtype):
            return function(*jax.tree.map(read, arrays), **static)

    def put(self, tree: Result) -> Result:
        """NumPy's arrays as the call's own. Inside a caller's `jit` they stay concrete."""
        dtypes = {"f": self.dtype, "c": np.result_type(self.dtype, np.complex64)}
        with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
            tree = jax.tree.map(lambda x: np.array(x, dtypes.get(np.asarray(x).dtype.kind)), tree)
            return jax.device_put(tree, self.device)


def choose(arguments: PyTree, work: float) -> Backend:
    """The backend for a call with these arguments, and this much work; see `SMALL_WORK`."""
    leaves = jax.tree.leaves(arguments)
    device, dtype = committed_device(leaves), common_dtype(leaves)
    if is_traced(leaves) or _is_spread(leaves):
        return Backend(False, dtype)
    return Backend(work <= SMALL_WORK or xp.uses_numpy(), dtype, device)


def _is_spread(leaves: list[Any]) -> bool:
    """Whether any of these concrete arrays lies on several devices, where it should stay."""
    return any(isinstance(x, jax.Array) and x.sharding.num_devices > 1 for x in leaves)


def dispatched(
    *,
    static: Sequence[str] = (),
    work: Callable[..., float] | None = None,
    grid: Sequence[str] = (),
) -> Decorator[Arguments, Result]:
    """Use in place of `jax.jit`, on the function that does a public call's work.

    Args:
        static: The names of the hashable arguments. The rest are pytrees of arrays.
        work: From the arguments, the call's work. By default, their size.
        grid: Arguments whose leaves broadcast to the shape of every output, point by point.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(function)
        inner: Callable[..., Result] = compiled(static=static, work=work, grid=grid)(function)

        @functools.wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            if xp.uses_numpy():
                return inner(*args, **kwargs) if work else function(*args, **kwargs)
            arrays = dict(signature.bind(*args, **kwargs).arguments)
            fixed = {name: arrays.pop(name) for name in static if name in arrays}
            cost = work(*args, **kwargs) if work else sum(map(np.size, jax.tree.leaves(arrays)))
            return choose(arrays, cost).run(lambda arrays: inner(**arrays, **fixed), arrays)

        return call

    return decorate


def compiled(
    *,
    static: Sequence[str] = (),
    work: Callable[..., float] | None = None,
    grid: Sequence[str] = (),
) -> Decorator[Arguments, Result]:
    """As `dispatched`, for a step that follows its caller: `jax.jit`, unless that chose NumPy.

    Even then a GPU takes a step whose `work` is not small, in float64, and hands back the result.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature, programs = inspect.signature(function), set[Hashable]()
        jitted: Any = jax.jit(function, static_argnames=static)

        @functools.wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            if xp.uses_numpy() and not (work and devices.platform() == "gpu"):
                return function(*args, **kwargs)
            bound = signature.bind(*args, **kwargs)
            arrays = dict(bound.arguments)
            fixed = {name: arrays.pop(name) for name in static if name in arrays}
            if xp.uses_numpy():
                if work and work(*bound.args, **bound.kwargs) > SMALL_WORK:
                    return call_jax(lambda arrays: jitted(**arrays, **fixed), arrays)
                return function(*args, **kwargs)
            leaves, restore = jax.tree.leaves(arrays), lambda result: result
            if grid and not is_traced(leaves) and not _is_spread(leaves):
                points, restore = _padded({name: arrays[name] for name in grid})
                arrays |= points
            programs.add((*fixed.values(), *map(np.shape, jax.tree.leaves(arrays))))
            if len(programs) > _MOST_PROGRAMS:
                programs.clear()
                jitted.clear_cache()
            return restore(jitted(**arrays, **fixed))

        return call

    return decorate


def eager(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For plain NumPy code, or a few operations not worth a program: what it calls is NumPy too.

    Arrays keep their dtypes, and come back as NumPy's. Traced arguments are left to JAX.
    """

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if xp.uses_numpy() or is_traced((args, kwargs)):
            return function(*args, **kwargs)
        with xp.numpy_route():
            return function(*args, **kwargs)

    return call


def outside(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A callback, whose own calls are dispatched as they would be anywhere else."""
    return xp.numpy_route(False)(function)


def call_jax(function: Callable[..., Result], *arguments: PyTree) -> Result:
    """A function written for JAX's arrays, such as a user's, from either backend."""
    if not xp.uses_numpy():
        return function(*arguments)
    with jax.ensure_compile_time_eval(), xp.numpy_route(False), jax.enable_x64(True):
        found = function(*as_jax(arguments))
    return found if is_traced(found) else jax.device_get(found)


def as_jax(tree: Result) -> Result:
    """The tree with NumPy's arrays made JAX's, at their own precision."""
    with jax.enable_x64(True):
        numpy = np.ndarray | np.generic
        return jax.tree.map(lambda x: jax.device_put(x) if isinstance(x, numpy) else x, tree)


def remembered(function: Callable[..., Result]) -> Callable[..., Result]:
    """Keeps the last few results, each for as long as the JAX arrays that it came from live."""
    kept: dict[Hashable, tuple[Result, list[weakref.ref]]] = {}

    def call(arrays: PyTree, *static: Hashable) -> Result:
        leaves, structure = jax.tree.flatten(arrays)
        if not all(isinstance(leaf, jax.Array) for leaf in leaves):
            return function(arrays, *static)
        key = (structure, *map(id, leaves), *static)
        if (entry := kept.get(key)) is None:
            if len(kept) >= _MOST_REMEMBERED:
                kept.clear()
            watchers = [weakref.ref(x, lambda _: kept.pop(key, None)) for x in leaves]
            entry = kept[key] = function(arrays, *static), watchers
        return entry[0]

    return call


def bucket(size: int) -> int:
    """The least of 2ᵏ and 3 × 2ᵏ⁻¹ that holds `size`."""
    power = 1 << max(size - 1, 1).bit_length()
    return 3 * power // 4 if 4 * size <= 3 * power else power


def _padded(points: PyTree) -> tuple[PyTree, Callable[[PyTree], PyTree]]:
    """The points as one row of a bucket's length, and the way back for the results."""
    shape, device = shape_of(points), committed_device(points)
    size = math.prod(shape)
    if size <= 1 or shape == (bucket(size),) or (len(shape) > 1 and size > _LARGEST_FLATTENED):
        return points, lambda result: result

    def run(step: Callable[..., PyTree], tree: PyTree) -> PyTree:
        if devices.platform() != "cpu" or is_traced(tree):
            return step(tree, shape)
        # A CPU shares its memory with NumPy, which need not compile for each size.
        return jax.device_put(eager(step)(jax.tree.map(np.asarray, tree), shape), device)

    return run(_in_a_row, points), functools.partial(run, _in_shape)


@compiled(static=["shape"])
def _in_a_row(points: PyTree, shape: tuple[int, ...]) -> PyTree:
    extra = (0, bucket(size := math.prod(shape)) - size)

    def pad(x: Array) -> Array:
        return xp.pad(xp.broadcast_to(x, shape).ravel(), extra, "edge")

    return jax.tree.map(lambda x: x.reshape(()) if x.size == 1 else pad(x), points)


@compiled(static=["shape"])
def _in_shape(rows: PyTree, shape: tuple[int, ...]) -> PyTree:
    return jax.tree.map(lambda x: x[: math.prod(shape)].reshape(shape), rows)
