"""Seeing a caller's `vmap`, so that its points are solved as the grid that they are."""

import operator
from collections.abc import Callable
from typing import TypeVar

import jax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, PyTree

from sdrm._backend.rules import is_traced

Result = TypeVar("Result")


def vmapped_copies(shared: PyTree, points: PyTree) -> int:
    """How many sets of `points` the enclosing `vmap` calls pair with each value of `shared`."""
    copies = 1

    @custom_vmap
    def probe(shared: PyTree, points: PyTree) -> None:
        return None

    @probe.def_vmap
    def count(axis_size: int, batched: list, shared: PyTree, points: PyTree) -> tuple[None, None]:
        nonlocal copies
        if not any(jax.tree.leaves(batched[0])):
            copies *= axis_size
        return probe(shared, points), None

    if is_traced(points):
        probe(*jax.lax.stop_gradient((shared, points)))
    return copies


def as_one_grid(
    function: Callable[[PyTree, PyTree], Result], shared: PyTree, points: PyTree
) -> Result:
    """function(shared, points), which is pointwise. A `vmap` of the points adds an axis to them."""
    whole = custom_vmap(function)

    @whole.def_vmap
    def widened(size: int, batched: list, shared: PyTree, points: PyTree) -> tuple[Result, PyTree]:
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda mapped: 0 if mapped else None, batched)
            found = jax.vmap(function, axes)(shared, points)
        else:
            ranks = [leaf.ndim for leaf in jax.tree.leaves(points)]
            rank = 1 + max(map(operator.sub, ranks, jax.tree.leaves(batched[1])))

            def aligned(x: Array, mapped: bool) -> Array:
                return x.reshape(size, *(1,) * (rank - x.ndim), *x.shape[1:]) if mapped else x

            found = whole(shared, jax.tree.map(aligned, points, batched[1]))
        return found, jax.tree.map(lambda _: True, found)

    # JAX cannot take reverse derivatives through a rule for `vmap`.
    differentiable = jax.custom_jvp(lambda *arguments: whole(*arguments))
    differentiable.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))
    return differentiable(shared, points)
