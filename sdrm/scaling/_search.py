"""The least value of a function of one variable, found without derivatives."""

from collections.abc import Callable

import numpy as np


def locate_minimum(
    objective: Callable[[np.ndarray], np.ndarray],
    low: np.ndarray,
    high: np.ndarray,
    *,
    points: int,
    tolerance: float,
) -> np.ndarray:
    """Where `objective` is least in [low, high], for each element of the bounds.

    Each round scans `points` values, on a new last axis, and keeps the two cells beside the lowest.
    Unlike Newton's method this steps over poles, and lands exactly on an end that is the optimum.
    """
    while True:
        grid = np.linspace(low, high, points, axis=-1)
        values = objective(grid)
        lowest = np.argmin(np.where(np.isnan(values), np.inf, values), axis=-1, keepdims=True)
        kept = np.take_along_axis(grid, np.clip(lowest + np.arange(-1, 2), 0, points - 1), axis=-1)
        low, found, high = np.moveaxis(kept, -1, 0)
        if not np.any(high - low > tolerance):
            return found
