"""The one search along a line: scan the whole range, then refine the best place that it found.

Unlike Newton's method it steps over poles and local minima. Every element of the bounds is its own
problem, and the function gets a block of trial points at a time, along a new first axis. One loop
does the scan and the refinement, so the function is compiled once. Searches have no derivative.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike

from sdrm._backend import namespace as xp
from sdrm._backend.dispatch import eager, outside
from sdrm._backend.operations import stored
from sdrm._backend.rules import AnyArray


class Found(NamedTuple):
    """The best place, the bracket around it, and its score: `inf` if there was none.

    `value` is the objective at `x`, or for a crossing the value at `right`.
    """

    x: AnyArray
    left: AnyArray
    right: AnyArray
    score: AnyArray
    value: AnyArray


def locate_minimum(
    objective: Callable[[Array], Array],
    low: ArrayLike,
    high: ArrayLike,
    *,
    rounds: int,
    points: int = 17,
    blocks: int = 1,
) -> Found:
    """Where `objective` is least in [low, high], exactly on an end if that is best. NaN never wins.

    The scan has `blocks` × `points` trials. Each of `rounds` narrows it (points - 1) / 2 times.
    """

    def examine(x: Array) -> Found:
        step, value = x[1] - x[0], objective(x)
        return Found(x, xp.maximum(x - step, low), xp.minimum(x + step, high), value, value)

    return _scan_and_refine(examine, low, high, rounds, points, blocks)


def locate_crossing(
    function: Callable[[Array], tuple[Array, Array]],
    low: ArrayLike,
    high: ArrayLike,
    *,
    rounds: int,
    points: int = 17,
    blocks: int = 1,
) -> Found:
    """Of the places where a value rises through zero, the one with the least score.

    `function` gives the value at each trial, and the score of each cell between two. Each of
    `rounds` narrows the bracket `points` - 1 times, and a secant then doubles the digits. A score
    of `-inf` reports a failure, which is final.
    """

    def examine(x: Array) -> Found:
        value, score = function(x)
        value = stored(value)  # Recomputed for each side of a cell, it might round to another sign.
        share = value[:-1] / (value[:-1] - value[1:])
        root = x[:-1] + xp.where((share >= 0) & (share <= 1), share, 0.5) * (x[1:] - x[:-1])
        rises = (value[:-1] < 0) & (value[1:] >= 0) | (score == -xp.inf)
        return Found(root, x[:-1], x[1:], xp.where(rises, score, xp.inf), value[1:])

    return _scan_and_refine(examine, low, high, rounds, points, blocks)


def _scan_and_refine(
    examine: Callable[[Array], Found],
    low: ArrayLike,
    high: ArrayLike,
    rounds: int,
    points: int,
    blocks: int,
) -> Found:
    low, high = xp.broadcast_arrays(low, high)
    along = xp.linspace(0, 1, points, dtype=low.dtype).reshape(-1, *(1,) * low.ndim)

    def step(index: Array, best: Found) -> Found:
        scanning = index < blocks
        share = (index.astype(low.dtype) + along) / blocks
        x = xp.where(scanning, _between(low, high, share), _between(best.left, best.right, along))
        trials = examine(x)
        trials = trials._replace(score=xp.where(xp.isnan(trials.score), xp.inf, trials.score))
        least = xp.argmin(trials.score, 0, keepdims=True)
        new = Found._make(xp.take_along_axis(each, least, 0)[0] for each in trials)
        better = xp.where(
            scanning, new.score < best.score, xp.isfinite(best.score) & (new.score < xp.inf)
        )
        return jax.tree.map(lambda a, b: xp.where(better, a, b), new, best)

    none = xp.full_like(low, xp.inf)
    return xp.fori_loop(0, blocks + rounds, step, Found(low, low, high, none, none))


def _between(left: Array, right: Array, share: Array) -> Array:
    return xp.where(share == 1, right, left + share * (right - left))


def least_place(
    objective: Callable[[np.ndarray], np.ndarray], low: ArrayLike, high: ArrayLike, **sizes: int
) -> Found:
    """`locate_minimum` for eager code, whose objective may make calls of any size."""
    search: Callable[..., Found] = eager(locate_minimum)
    return search(outside(objective), low, high, **sizes)
