"""Distances between rows: exactly zero for equal rows, with a finite gradient there."""

import functools

import numpy as np
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.dispatch import dispatched
from sdrm._backend.operations import matmul
from sdrm._backend.rules import AnyArray

# In few dimensions neighbours are close, and differences cost little more than a product.
_MOST_DIM_FOR_DIFFERENCES = 8
_MOST_ROWS_FOR_MEDIAN = 2048


def squared_distances(a: Float[Array, "P D"], b: Float[Array, "Q D"]) -> Float[Array, "P Q"]:
    """The squared Euclidean distance from each row of `a` to each row of `b`."""
    if a.shape[1] <= _MOST_DIM_FOR_DIFFERENCES:
        return functools.reduce(
            xp.add, ((u[:, None] - v[None]) ** 2 for u, v in zip(a.T, b.T, strict=True))
        )
    centre = xp.stop_gradient(b.mean(axis=0, keepdims=True))
    a, b = a - centre, b - centre
    norms = xp.sum(a**2, axis=1)[:, None] + xp.sum(b**2, axis=1)[None]
    squared = norms - 2 * matmul(a, b.T)
    # A root would turn round-off of eps into a distance of √eps. Removing only the value keeps
    # the curvature at equal rows.
    round_off = squared < 16 * xp.finfo(squared.dtype).eps * norms
    return squared - xp.stop_gradient(xp.where(round_off, squared, 0))


def median_distance(x: Float[Array | np.ndarray, "P D"]) -> Float[Array, ""]:
    """The median distance between rows (of a fixed draw of 2,048, if there are more).

    Where most rows are equal it is the mean distance, and 1 where all are.
    """
    if len(x) > _MOST_ROWS_FOR_MEDIAN:
        x = x[np.random.default_rng(0).choice(len(x), _MOST_ROWS_FOR_MEDIAN, replace=False)]
    return _median_distance(x)


@dispatched(work=lambda x: 0)  # NumPy selects a median in linear time, where XLA sorts.
def _median_distance(x: AnyArray) -> Array:
    pairs = safe_sqrt(squared_distances(x, x)[xp.triu_indices(len(x), 1)])
    median, mean = xp.median(pairs), xp.mean(pairs)
    return xp.where(median > 0, median, xp.where(mean > 0, mean, 1))
