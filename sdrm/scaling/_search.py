"""The least value of a function of one variable, found without derivatives."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

_POINTS = 17


def locate_minimum(objective: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Where `objective` is least in [low, high], elementwise, to 1e-8 of the interval.

    Each round scans a grid, on a new last axis, and keeps the two cells beside its lowest point.
    Unlike Newton's method this steps over poles, and lands exactly on an end that is the optimum.
    """

    def narrow(_: int, bracket: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        grid = jnp.linspace(bracket[0], bracket[2], _POINTS, axis=-1)
        values = objective(grid)
        lowest = jnp.argmin(jnp.where(jnp.isnan(values), jnp.inf, values), axis=-1, keepdims=True)
        kept = jnp.take_along_axis(grid, jnp.clip(lowest + jnp.arange(-1, 2), 0, _POINTS - 1), -1)
        return kept[..., 0], kept[..., 1], kept[..., 2]

    return jax.lax.fori_loop(0, 9, narrow, (low, low, high))[1]
