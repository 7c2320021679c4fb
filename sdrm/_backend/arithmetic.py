"""Ratios and roots that keep their precision, and their derivatives, in float32."""

from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.derivatives import custom_jvp


@custom_jvp
def divide(a: Array, b: Array) -> Array:
    """a / b. JAX's own derivative squares b, which overflows float32 for b near 1e±20."""
    return a / b


@divide.defjvp
def _divide_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    ratio = divide(a, b)
    return ratio, (da - ratio * db) * divide(xp.ones_like(b), b)


def divide_or(a: Array, b: Array, otherwise: Array | float) -> Array:
    """a / b, or `otherwise` where b is zero, with no NaN in the gradient."""
    zero = b == 0
    return xp.where(zero, otherwise, divide(a, xp.where(zero, 1, b)))


@custom_jvp
def shares(a: Array, b: Array) -> tuple[Array, Array]:
    """a / (a + b) and b / (a + b), with derivatives that never cancel; (1, 0) where both vanish."""
    empty = a + b == 0
    scale = 1 / xp.where(empty, 1, a + b)
    return xp.where(empty, 1, a * scale), b * scale


@shares.defjvp
def _shares_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (a, b), (da, db) = primals, tangents
    first, second = shares(a, b)
    change = (second * da - first * db) * divide_or(xp.ones_like(first), a + b, 0.0)
    return (first, second), (change, -change)


def safe_sqrt(squared: Array) -> Array:
    """The root of what round-off may take below zero, with the slope zero there and at zero."""
    tip = squared <= 0
    return xp.where(tip, 0, xp.sqrt(xp.where(tip, 1, squared)))
