"""Running an elementwise computation over a broadcast grid, a bounded piece at a time."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from sdrm._numerics.arguments import is_traced


def map_points(function: Callable[[Any], Any], points: Any, most: int) -> Any:
    """function(points), where the leaves of `points` broadcast, on at most `most` points at once.

    `function` sees vectors, or scalars for leaves that hold one value, and returns vectors.
    """
    leaves, structure = jax.tree.flatten(points)
    shape = jnp.broadcast_shapes(*(leaf.shape for leaf in leaves))
    size = math.prod(shape)
    varying = {
        index: jnp.broadcast_to(leaf, shape).ravel()
        for index, leaf in enumerate(leaves)
        if leaf.size != 1
    }

    def run(vectors: dict[int, jax.Array]) -> Any:
        merged = [vectors[i] if i in vectors else x.reshape(()) for i, x in enumerate(leaves)]
        return function(jax.tree.unflatten(structure, merged))

    if size <= most:
        return jax.tree.map(lambda out: out.reshape(shape), run(varying))
    count = _chunk_count(size, most)
    padding = (0, -size % count)
    chunks = {i: jnp.pad(v, padding, mode="edge").reshape(count, -1) for i, v in varying.items()}
    return jax.tree.map(lambda out: out.ravel()[:size].reshape(shape), jax.lax.map(run, chunks))


def _chunk_count(size: int, most: int) -> int:
    """A count that divides the size if one is near, since padding costs a copy of every output."""
    least = -(-size // most)
    return next((count for count in range(least, 2 * least) if size % count == 0), least)


def vmapped_copies(shared: Any, points: Any) -> int:
    """How many sets of `points` the enclosing `vmap` calls pair with each value of `shared`."""
    copies = 1

    @custom_vmap
    def probe(shared: Any, points: Any) -> None:
        return None

    @probe.def_vmap
    def count(axis_size: int, batched: list, shared: Any, points: Any) -> tuple[None, None]:
        nonlocal copies
        if not any(jax.tree.leaves(batched[0])):
            copies *= axis_size
        return probe(shared, points), None

    if is_traced(points):
        probe(*jax.lax.stop_gradient((shared, points)))
    return copies
