"""Running a computation over many rows or points, a bounded piece at a time."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, PyTree

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import shape_of
from sdrm._backend.rules import is_traced

Result = TypeVar("Result")
State = TypeVar("State")

_checkpoint: Any = jax.checkpoint


def in_chunks(function: Callable[[Any], Result], rows: PyTree, most: int) -> Result:
    """function(rows), on at most `most` at once. Its arrays in and out share their first axis.

    The backward pass recomputes each chunk, but for what is `kept`.
    """
    size, most = len(jax.tree.leaves(rows)[0]), max(most, 1)
    if size <= most:
        return function(rows)
    if xp.uses_numpy():
        found = None
        for start in range(0, size, most):
            part = slice(start, start + most)
            chunk = function(jax.tree.map(operator.itemgetter(part), rows))
            if found is None:
                found = jax.tree.map(lambda x: np.empty((size, *x.shape[1:]), x.dtype), chunk)
            jax.tree.map(lambda whole, x, part=part: whole.__setitem__(part, x), found, chunk)
        assert found is not None
        return found
    # A count that divides the size if one is near, since padding costs a copy of every output.
    least = -(-size // most)
    count = next((count for count in range(least, 2 * least) if size % count == 0), least)

    def split(leaf: Array) -> Array:
        # A short last chunk would be compiled apart, so it repeats some rows.
        whole = xp.concatenate([leaf, leaf[: -size % count]]) if size % count else leaf
        return whole.reshape(count, -1, *leaf.shape[1:])

    policy = jax.checkpoint_policies.save_only_these_names("kept")
    found = xp.map(_checkpoint(function, policy=policy), jax.tree.map(split, rows))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:size], found)


def kept(tree: Result) -> Result:
    """Marks what is dearer to recompute than to store."""
    return jax.tree.map(lambda x: checkpoint_name(x, "kept"), tree) if is_traced(tree) else tree


def map_rows(function: Callable[[Any], Result], rows: PyTree, most: int) -> Result:
    """`function` of each row, in batches of at most `most`."""
    if most > 1:
        return in_chunks(xp.vmap(function), rows, most)

    def alone(row: PyTree) -> Result:
        # Under `vmap`, even of one row, both sides of a condition would run.
        return jax.tree.map(lambda x: xp.asarray(x)[None], function(jax.tree.map(_first, row)))

    return xp.map(function, rows) if xp.uses_numpy() else in_chunks(alone, rows, 1)


_first = operator.itemgetter(0)


def map_points(function: Callable[[Any], Result], points: PyTree, most: int) -> Result:
    """function(points), where the leaves of `points` broadcast, on at most `most` points at once.

    `function` returns arrays of its points' broadcast shape. Leaves are not expanded along the
    axes that a chunk holds whole, so work on few of those axes stays cheap.
    """
    leaves, structure = jax.tree.flatten(points)
    shape = shape_of(leaves)
    if math.prod(shape) <= most:
        return function(points)
    split = next(axis for axis in range(len(shape) + 1) if math.prod(shape[axis:]) <= most)
    fixed, rows = {}, {}
    for index, leaf in enumerate(leaves):
        sides = (1,) * (len(shape) - leaf.ndim) + leaf.shape
        inner = sides[split:]
        if math.prod(sides[:split]) == 1:
            fixed[index] = leaf.reshape(() if leaf.size == 1 else (1, *inner))
        else:
            rows[index] = xp.broadcast_to(leaf, shape[:split] + inner).reshape(-1, *inner)

    def run(chunk: dict[int, Array]) -> Result:
        return function(structure.unflatten([x for _, x in sorted((fixed | chunk).items())]))

    found = in_chunks(run, rows, most // math.prod(shape[split:]))
    return jax.tree.map(lambda x: x.reshape(shape), found)


def until_done(
    advance: Callable[[State], State], done: Callable[[State], Array], state: State, steps: int
) -> State:
    """Advances points, which lie along each array's last axis. NumPy sets finished ones aside."""
    if not xp.uses_numpy():
        return jax.lax.while_loop(
            lambda both: ~done(both[0]).all() & (both[1] < steps),
            lambda both: (advance(both[0]), both[1] + 1),
            (state, 0),
        )[0]
    found, active = jax.tree.map(np.copy, state), np.arange(done(state).size)
    for count in range(steps):
        finished = done(state := advance(state))
        if finished.sum() >= active.size / 4 or count == steps - 1:
            for whole, part in zip(*map(jax.tree.leaves, (found, state)), strict=True):
                if whole.ndim:
                    whole[..., active] = part
            if finished.all():
                break
            going = np.flatnonzero(~finished)
            state = jax.tree.map(lambda x, at=going: x.take(at, -1) if np.ndim(x) else x, state)
            active = active[going]
    return found
