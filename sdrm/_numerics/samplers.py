"""Random matrices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Sampler = Callable[[PRNGKeyArray, tuple[int, ...], Any], Array]


def _uniform(key: PRNGKeyArray, shape: tuple[int, ...], dtype: Any) -> Array:
    return jax.random.uniform(key, shape, dtype, -(3**0.5), 3**0.5)


def _laplace(key: PRNGKeyArray, shape: tuple[int, ...], dtype: Any) -> Array:
    return jax.random.laplace(key, shape, dtype) * 0.5**0.5


def gaussian(key: PRNGKeyArray, shape: tuple[int, ...], dtype: Any) -> Array:
    """Standard normal entries, drawn in float32: no statistic sees more, and it is far faster."""
    return jax.random.normal(key, shape, jnp.float32).astype(dtype)


_NAMED: dict[str, Sampler] = {
    "gaussian": gaussian,
    "rademacher": jax.random.rademacher,
    "uniform": _uniform,
    "laplace": _laplace,
}


def entry_sampler(entries: str | Sampler) -> Sampler:
    """The sampler of independent entries, of mean 0 and variance 1, with that name."""
    if callable(entries):
        return entries
    if entries not in _NAMED:
        raise ValueError(
            f"entries must be one of {', '.join(_NAMED)} or a function (key, shape, dtype), "
            f"got {entries!r}"
        )
    return _NAMED[entries]


def haar_columns(
    key: PRNGKeyArray, rows: int, columns: int, dtype: Any
) -> Float[Array, "rows columns"]:
    """Orthonormal columns, uniformly distributed."""
    q, r = jnp.linalg.qr(gaussian(key, (rows, columns), dtype))
    return q * jnp.sign(jnp.diag(r))
