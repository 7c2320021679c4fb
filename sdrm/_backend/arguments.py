"""Turning what users pass into float arrays of one dtype."""

from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from sdrm._backend import namespace as xp
from sdrm._backend.devices import stays_on_device
from sdrm._backend.rules import Numbers, Rule, is_traced, require

Tree = TypeVar("Tree")

# Those that `_weak` holds a program for.
_WEAK_SHAPES: set[tuple[int, ...]] = set()


def as_float(name: str, value: Numbers, rule: Rule | None = None) -> Array:
    """The value as a float array, checked against `rule` if it is concrete.

    Float32 and float64 arrays keep their dtype and half precision becomes float32. Python numbers,
    lists and integer arrays state no precision: they are weakly typed, and adopt that of the rest.
    """
    if xp.uses_numpy():
        array = xp.asarray(value) * 1.0 if xp.is_stepping() else xp.asarray(value, float)
    elif is_traced(value):
        array = jnp.asarray(value)
        if jnp.iscomplexobj(array):
            raise ValueError(f"{name} must be real, got {array.dtype}")
        if not jnp.issubdtype(array.dtype, jnp.floating):
            return weakly_typed(array.astype(float))
        return array.astype(jnp.float32) if array.dtype.itemsize < 4 else array
    else:
        # Concrete values stay concrete inside a caller's jit, where they can still be checked.
        with jax.ensure_compile_time_eval():
            array = _concrete_float(name, value)
    if rule is not None and not xp.is_stepping():
        require(name, array, rule)
    return array


def _concrete_float(name: str, value: Numbers) -> Array:
    if isinstance(value, int | float) and not isinstance(value, np.generic):
        return jnp.asarray(float(value))
    try:
        source = value if isinstance(value, jax.Array) else np.asarray(value)
        if value is None or source.dtype.kind in "cUSMm":
            raise TypeError
        floating = jnp.issubdtype(source.dtype, jnp.floating)
        if floating and not isinstance(value, list | tuple):
            if isinstance(source, jax.Array) and source.itemsize >= 4:
                return source
            # A copy, since a CPU would share the caller's memory. `jnp.asarray` compiles per shape.
            copy = np.array(source, np.float32 if source.itemsize <= 4 else float)
            return jax.device_put(copy, committed_device(source))
        return weakly_typed(jax.device_put(np.array(source, float), committed_device(source)))
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be real numbers, got {value!r:.60}") from None


def weakly_typed(array: Array) -> Array:
    """The array with no stated precision, so that it adopts that of the other arguments."""
    if not is_traced(array) and not array.ndim:
        return jax.device_put(float(array), committed_device(array))
    # With float32 alone there is nothing to adopt, and no need to compile the cast.
    if not is_traced(array) and common_dtype() == np.float32:
        return array
    if len(_WEAK_SHAPES) > 16:
        _WEAK_SHAPES.clear()
        _weak.clear_cache()
    _WEAK_SHAPES.add(array.shape)
    return _weak(array)


def _weaken(array: Array) -> Array:
    # JAX has no public cast to a weak type, but full_like inherits one from a Python float.
    weak = jax.vmap(lambda entry: jax.lax.full_like(0.0, entry))(array.ravel())
    return weak.reshape(array.shape)


_weak: Any = jax.jit(_weaken)


def as_scalar(name: str, value: Numbers, rule: Rule | None = None) -> Array:
    """As `as_float`, for an argument that is one number."""
    array = as_float(name, value, rule)
    if array.ndim:
        raise ValueError(
            f"{name} must be one number, got shape {array.shape}; use jax.vmap or sdrm.sweep"
        )
    return array


def as_count(name: str, value: Numbers | None, least: int = 1) -> int:
    """A concrete whole number, for an argument that fixes the shape of an array."""
    if is_traced(value):
        raise ValueError(f"{name} fixes an array's shape, so it must be concrete, not traced")
    number = np.asarray(value)
    if number.ndim or number.dtype.kind not in "iuf" or not least <= number < np.inf or number % 1:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value}")
    return int(number)


def common_dtype(*trees: PyTree) -> np.dtype:
    """The real dtype that a computation on these arrays runs in: the widest that any states."""
    stated = [
        np.finfo(leaf.dtype).bits
        for leaf in jax.tree.leaves(trees)
        if _is_inexact(leaf) and not getattr(leaf, "weak_type", False)
    ]
    dtype = np.dtype(np.float32 if stated and max(stated) <= 32 else np.float64)
    return dtype if xp.uses_numpy() else jax.dtypes.canonicalize_dtype(dtype)


def cast(tree: Tree, dtype: np.dtype | type) -> Tree:
    """The tree with every float array in `dtype`, and every complex one in its counterpart."""

    def convert(leaf: Any) -> Any:
        if not _is_inexact(leaf):
            return leaf
        wanted = np.result_type(dtype, np.complex64) if leaf.dtype.kind == "c" else dtype
        if leaf.dtype == wanted and not getattr(leaf, "weak_type", False):
            return leaf
        if is_traced(leaf):
            return jax.lax.convert_element_type(leaf, wanted)
        with jax.ensure_compile_time_eval(), np.errstate(over="ignore"):
            if stays_on_device(leaf) and not xp.uses_numpy():
                return jax.lax.convert_element_type(leaf, wanted)
            # On the host, since a device would compile the cast for each shape.
            values = np.asarray(leaf, wanted)
            return values if xp.uses_numpy() else jax.device_put(values, _sharding(leaf))

    return jax.tree.map(convert, tree)


def _is_inexact(leaf: Any) -> bool:
    arrays = jax.Array | np.ndarray | np.generic
    return isinstance(leaf, arrays) and getattr(getattr(leaf, "dtype", None), "kind", "") in (
        "f",
        "c",
    )


def committed_device(tree: PyTree) -> jax.sharding.Sharding | None:
    """Where a caller put any of the arrays, which is where `jnp` would put a result."""
    return next((x for x in map(_sharding, jax.tree.leaves(tree)) if x is not None), None)


def _sharding(leaf: object) -> jax.sharding.Sharding | None:
    placed = isinstance(leaf, jax.Array) and not is_traced(leaf) and leaf.committed
    return getattr(leaf, "sharding", None) if placed else None


def as_key(key: Array | np.ndarray | int | None) -> Array:
    """A JAX random key from a key, an integer seed, or None for the fixed default."""
    if key is None or isinstance(key, int | np.integer):
        return jax.random.key(key or 0)
    if not isinstance(key, jax.Array):
        raise ValueError(f"key must be a JAX random key or a whole number, got {key!r:.60}")
    return key


class LeanModule(eqx.Module):
    """A module that does not wrap each method it is asked for, a third of a small call's time."""

    __getattribute__ = object.__getattribute__


class PublicModule(eqx.Module):
    """As `LeanModule` for private methods. Users may pass the others around as pytrees."""

    def __getattribute__(self, name: str) -> Any:
        return (object if name[0] == "_" else eqx.Module).__getattribute__(self, name)


def replaced(module: Tree, **fields: object) -> Tree:
    """An Equinox module with some fields changed, unchecked. `eqx.tree_at` takes far longer."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), **fields)
    return copy


def broadcast_shape(**arrays: Array | np.ndarray) -> tuple[int, ...]:
    """The shape that the named arrays broadcast to, or a `ValueError` that lists theirs."""
    try:
        return np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {a.shape}" for name, a in arrays.items() if a.ndim)
        raise ValueError(
            f"these shapes do not broadcast together: {shapes}; "
            "for a grid, give each its own axis, as in ridge[:, None]"
        ) from None


def shape_of(*trees: PyTree) -> tuple[int, ...]:
    """The shape that all the leaves broadcast to."""
    return np.broadcast_shapes(*map(np.shape, jax.tree.leaves(trees)))
