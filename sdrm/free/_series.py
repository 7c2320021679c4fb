"""Truncated power series that turn moments into free cumulants and back, and multiply laws.

A law's cumulants κ₁, κ₂, ... are the coefficients of R(g) from order zero.
"""

import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.operations import matmul


def moments_from_cumulants(cumulants: Array) -> Array:
    """m₁, m₂, ...: in w = 1/z, t = Σ mₙ wⁿ solves t = g R(g) with g = w (1 + t)."""

    def refine(_: Array, moments: Array) -> Array:
        return matmul(cumulants, _powers_of_g(moments))

    return xp.fori_loop(0, len(cumulants), refine, xp.zeros_like(cumulants))


def cumulants_from_moments(moments: Array) -> Array:
    """The inverse of `moments_from_cumulants`."""
    powers = _powers_of_g(moments)

    def settle(order: Array, rest: Array) -> Array:
        return xp.where(xp.arange(len(rest)) > order, rest - rest[order] * powers[order], rest)

    return xp.fori_loop(0, len(moments), settle, moments)


def shifted(cumulants: Array, shift: Array) -> Array:
    """Those of the law moved by `shift`."""
    return xp.concatenate([cumulants[:1] + shift, cumulants[1:]])


def product_cumulants(left: Array, right: Array) -> Array:
    """R of a free product is a b, where a = R_left(g b) and b = R_right(g a). Means may be zero."""

    def composed(outer: Array, inner: Array) -> Array:
        powers = _powers(inner)
        return xp.concatenate([outer[:1], matmul(outer[1:], powers[:-1, :-1])])

    def refine(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return composed(left, pair[1]), composed(right, pair[0])

    a, b = xp.fori_loop(0, len(left), refine, (left, right))
    return matmul(_multiplier(a), b)


def _powers_of_g(moments: Array) -> Array:
    return _powers(xp.concatenate([xp.ones_like(moments[:1]), moments[:-1]]))


def _powers(series: Array) -> Array:
    """Row k - 1 holds the k-th power of a series. Coefficients start at order one in both."""
    powers = series[None]
    while len(powers) < len(series):  # The last power takes each row to one that many later.
        powers = xp.concatenate([powers, matmul(powers, _multiplier(powers[-1], raised=1).T)])
    return powers[: len(series)]


def _multiplier(series: Array, raised: int = 0) -> Array:
    """The matrix that multiplies by a series, and raises each order by `raised`."""
    lags = np.subtract.outer(*[np.arange(len(series))] * 2) - raised
    return xp.where(lags >= 0, series[lags], 0)
