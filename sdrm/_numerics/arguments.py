"""Turning what users pass into float arrays, and refusing concrete bad values by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


class Rule(NamedTuple):
    """A condition on every entry of an argument. `holds` takes NumPy and JAX arrays alike."""

    wording: str
    holds: Callable[[Any], Any]


FINITE = Rule("finite", lambda x: abs(x) < np.inf)
POSITIVE = Rule("positive and finite", lambda x: (x > 0) & (x < np.inf))
NON_NEGATIVE = Rule("finite and not negative", lambda x: (x >= 0) & (x < np.inf))
POSITIVE_OR_INFINITE = Rule("positive", lambda x: x > 0)
NON_NEGATIVE_OR_INFINITE = Rule("zero or positive", lambda x: x >= 0)


def is_traced(tree: Any) -> bool:
    """Whether any leaf is being traced by `jit`, `vmap` or `grad`, so has no value to inspect."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))  # pyright: ignore[reportAttributeAccessIssue]


def require(name: str, value: Any, rule: Rule) -> None:
    """Raise a `ValueError` naming the first entry that breaks the rule. Traced values pass."""
    if is_traced(value):
        return
    values = np.asarray(value)
    good = np.asarray(rule.holds(values))
    if not good.all():
        index = np.unravel_index(np.argmin(good), good.shape)
        entry = np.broadcast_to(values, good.shape)[index]
        where = f" at index {', '.join(map(str, index))}" if index else ""
        raise ValueError(f"{name} must be {rule.wording}, got {entry:g}{where}")


def screen(value: Array, rule: Rule, stand_in: Array | float = 1.0) -> tuple[Array, Array]:
    """The traced counterpart of `require`: a safe value to compute with, and its fault.

    The fault is 0 for a good entry and NaN for a bad one, and so is its derivative. Added to a
    result, it marks that point without spoiling the gradient of a parameter that others share.
    """
    good = rule.holds(value)
    mark = jnp.where(good, 0, jnp.full_like(value, jnp.nan))
    return jnp.where(good, value, stand_in), jnp.where(good, 0, value) * mark


def as_float(name: str, value: Any, rule: Rule | None = None) -> Array:
    """The value as a float array, checked against `rule` if it is concrete.

    Float32 and float64 arrays keep their dtype and half precision becomes float32. Python numbers,
    lists and integer arrays state no precision: they are weakly typed, and adopt that of the rest.
    """
    if is_traced(value):
        array = jnp.asarray(value)
        if jnp.iscomplexobj(array):
            raise ValueError(f"{name} must be real, got {array.dtype}")
        if not jnp.issubdtype(array.dtype, jnp.floating):
            return _weak(array.astype(float))
        return array.astype(jnp.float32) if array.dtype.itemsize < 4 else array
    # Concrete values stay concrete inside a caller's jit, where they can still be checked.
    with jax.ensure_compile_time_eval():
        array = _concrete_float(name, value)
    if rule is not None:
        require(name, array, rule)
    return array


def _concrete_float(name: str, value: Any) -> Array:
    if type(value) in (int, float):
        return jnp.asarray(float(value))
    try:
        source = value if isinstance(value, jax.Array) else np.asarray(value)
        if value is None or source.dtype.kind in "cUSMm":
            raise TypeError
        floating = jnp.issubdtype(source.dtype, jnp.floating)
        if floating and not isinstance(value, list | tuple):
            return jnp.asarray(source, jnp.float32 if source.dtype.itemsize < 4 else None)
        return _weak(jnp.asarray(np.asarray(source, float)))
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be real numbers, got {value!r:.60}") from None


@jax.jit
def _weak(array: Array) -> Array:
    # JAX has no public cast to a weak type, but full_like inherits one from a Python float.
    weak = jax.vmap(lambda entry: jax.lax.full_like(0.0, entry))(array.ravel())
    return weak.reshape(array.shape)


def as_scalar(name: str, value: Any, rule: Rule | None = None) -> Array:
    """As `as_float`, for an argument that is one number."""
    array = as_float(name, value, rule)
    if array.ndim:
        raise ValueError(
            f"{name} must be one number, got shape {array.shape}; use jax.vmap or sdrm.sweep"
        )
    return array


def as_count(name: str, value: Any, least: int = 1) -> int:
    """A concrete whole number, for an argument that fixes the shape of an array."""
    if is_traced(value):
        raise ValueError(f"{name} fixes an array's shape, so it must be concrete, not traced")
    number = np.asarray(value)
    if number.ndim or number.dtype.kind not in "iuf" or not least <= number < np.inf or number % 1:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value}")
    return int(number)


def common_dtype(*trees: Any) -> np.dtype:
    """The float dtype that a computation on these arrays runs in."""
    leaves = [leaf for leaf in jax.tree.leaves(trees) if isinstance(leaf, jax.Array)]
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(*leaves, 0.0)


def cast(tree: Any, dtype: Any) -> Any:
    """The tree with every float array in `dtype`."""

    def convert(leaf: Any) -> Any:
        floating = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.floating)
        return jax.lax.convert_element_type(leaf, dtype) if floating else leaf

    return jax.tree.map(convert, tree)


def broadcast_shape(**arrays: Array) -> tuple[int, ...]:
    """The shape that the named arrays broadcast to, or a `ValueError` that lists theirs."""
    try:
        return np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {a.shape}" for name, a in arrays.items() if a.ndim)
        raise ValueError(
            f"these shapes do not broadcast together: {shapes}; "
            "for a grid, give each its own axis, as in ridge[:, None]"
        ) from None
