"""Random matrices."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.rules import AnyArray

Sampler = Callable[[keys.Key, tuple[int, ...], DTypeLike], Array]


def gaussian(key: keys.Key, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Standard normal entries, drawn in float32: no statistic sees more, and it is far faster."""
    return xp.asarray(keys.normal(key, shape)).astype(dtype)


def sharing_programs(sampler: Sampler) -> Sampler:
    """The same draws. From a plain key they are cut from a longer row, of one of a few lengths."""

    def sample(key: keys.Key, shape: tuple[int, ...], dtype: DTypeLike) -> AnyArray:
        if not isinstance(key, np.ndarray):
            return sampler(key, shape, dtype)
        size = math.prod(shape)
        row = sampler(key, (max(2**12, 1 << (size - 1).bit_length()),), dtype)
        return np.asarray(row)[:size].reshape(shape)

    return sample


def _uniform(key: PRNGKeyArray, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return jax.random.uniform(key, shape, dtype, -(3**0.5), 3**0.5)


def _laplace(key: PRNGKeyArray, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return jax.random.laplace(key, shape, dtype) * 0.5**0.5


rademacher = sharing_programs(jax.random.rademacher)

NAMED_SAMPLERS: dict[str, Sampler] = {
    "gaussian": gaussian,
    "rademacher": rademacher,
    "uniform": sharing_programs(_uniform),
    "laplace": sharing_programs(_laplace),
}


def entry_sampler(entries: str | Sampler) -> Sampler:
    """The sampler of independent entries, of mean 0 and variance 1, with that name."""
    if callable(entries):
        return entries
    if entries not in NAMED_SAMPLERS:
        raise ValueError(
            f"entries must be one of {', '.join(NAMED_SAMPLERS)} or a function "
            f"(key, shape, dtype), got {entries!r}"
        )
    return NAMED_SAMPLERS[entries]


def haar_columns(
    key: keys.Key, rows: int, columns: int, dtype: DTypeLike
) -> Float[Array, "rows columns"]:
    """Orthonormal columns, uniformly distributed."""
    q, r = xp.linalg.qr(gaussian(key, (rows, columns), dtype))
    return q * xp.sign(xp.diag(r))
