"""Truncated power series that turn moments into free cumulants and back, and multiply laws.

A law's cumulants κ₁, κ₂, ... are the coefficients of R(g) from order zero.
"""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular, toeplitz
from jaxtyping import Array

from sdrm._numerics.arithmetic import matmul


def moments_from_cumulants(cumulants: Array) -> Array:
    """m₁, m₂, ...: in w = 1/z, t = Σ mₙ wⁿ solves t = g R(g) with g = w (1 + t)."""

    def refine(_: Array, moments: Array) -> Array:
        return matmul(cumulants, _powers_of_g(moments))

    return jax.lax.fori_loop(0, len(cumulants), refine, jnp.zeros_like(cumulants))


def cumulants_from_moments(moments: Array) -> Array:
    """The inverse of `moments_from_cumulants`."""
    return solve_triangular(_powers_of_g(moments).T, moments, lower=True, unit_diagonal=True)


def product_cumulants(left: Array, right: Array) -> Array:
    """R of a free product is a b, where a = R_left(g b) and b = R_right(g a). Means may be zero."""

    def composed(outer: Array, inner: Array) -> Array:
        powers = _powers(inner)
        return jnp.concatenate([outer[:1], matmul(outer[1:], powers[:-1, :-1])])

    def refine(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return composed(left, pair[1]), composed(right, pair[0])

    a, b = jax.lax.fori_loop(0, len(left), refine, (left, right))
    return matmul(_multiplier(a), b)


def _powers_of_g(moments: Array) -> Array:
    return _powers(jnp.concatenate([jnp.ones_like(moments[:1]), moments[:-1]]))


def _powers(series: Array) -> Array:
    """Row k - 1 holds the k-th power of a series. Coefficients start at order one in both."""
    times_series = _multiplier(jnp.pad(series[:-1], (1, 0)))
    step = lambda power, _: (matmul(times_series, power), power)  # noqa: E731
    return jax.lax.scan(step, series, length=len(series))[1]


def _multiplier(series: Array) -> Array:
    return jnp.tril(toeplitz(series))
