"""Operations that NumPy and JAX spell differently, or that are fast in different forms."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from numpy.linalg import LinAlgError

from sdrm._backend import devices
from sdrm._backend import namespace as xp
from sdrm._backend.derivatives import custom_jvp

_MANY_LOOKUPS = 2**14


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """a @ b at full precision: accelerators otherwise round float32 to TF32 or bfloat16."""
    return xp.matmul(a, b) if xp.uses_numpy() else jnp.matmul(a, b, precision="highest")


def chained_product(factors: Sequence[Array]) -> Array:
    """The matrices' product, in the cheapest order."""
    options = {} if xp.uses_numpy() else {"precision": "highest"}
    return xp.linalg.multi_dot(factors, **options) if factors[1:] else factors[0]


def weighted_sum(terms: Array, weights: Array) -> Array:
    """Along the last axis."""
    return xp.einsum("...k,...k", terms, weights) if xp.uses_numpy() else (terms * weights).sum(-1)


def segment_sums(columns: Sequence[Array], index: Array, count: int) -> Float[Array, "count _"]:
    """The total of each column's entries that have each index."""
    if xp.uses_numpy():
        return xp.stack([xp.bincount(index, each, count) for each in columns], -1)
    return jax.ops.segment_sum(xp.stack(columns, -1), index, count)


def with_row(rows: Array, index: Array, row: Array) -> Array:
    """The array with one row replaced. NumPy's is changed in place."""
    if not xp.uses_numpy():
        return jax.lax.dynamic_update_index_in_dim(rows, row, index, 0)
    np.asarray(rows)[index] = row
    return rows


def normal_cdf(x: Array) -> Array:
    if not xp.uses_numpy():
        return jax.lax.erfc(x * -(0.5**0.5)) / 2
    from scipy.special import ndtr

    if not xp.is_stepping():
        return ndtr(x)
    return ndtr(x.real) + 1j * x.imag * xp.exp(x.real**2 / -2) / (2 * np.pi) ** 0.5


def table_columns(table: Float[Array, "rows columns"], row: Array) -> tuple[Array, ...]:
    """Each column's entries in these rows."""
    if xp.uses_numpy():
        return tuple(table.take(row, 0, mode="clip").transpose(-1, *range(row.ndim)))
    return (_by_column if row.size >= _MANY_LOOKUPS else _by_row)(table, row)


def _by_row(table: Array, row: Array) -> tuple[Array, ...]:
    return xp.unstack(table.at[row].get(mode="clip", wrap_negative_indices=False), axis=-1)


@custom_jvp
def _by_column(table: Array, row: Array) -> tuple[Array, ...]:
    """These gathers take longer to compile, but fuse with their use, so no row is stored."""
    options = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
    return tuple(column.at[row].get(**options) for column in xp.unstack(table.T))


@_by_column.defjvp
def _by_column_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    return _by_column(*primals), _by_row(tangents[0], primals[1])


@custom_jvp
def stored(x: Array) -> Array:
    """x, computed once.

    On a CPU, XLA repeats cheap operations inside every loop that uses their result, and one table
    look-up in a loop stops all of it from being vectorized. It never repeats a division.
    """
    return _divided(x, x)


@stored.defjvp
def _stored_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    # Transposed, this division stores the cotangent as well.
    return stored(x), _divided(dx, xp.stop_gradient(x))


def _divided(values: Array, x: Array) -> Array:
    """By a 1 that XLA cannot foresee."""
    needed = not xp.uses_numpy() and devices.platform() == "cpu"
    return values / xp.where(xp.isnan(x), x, 1) if needed else values


def rough_log(x: Array, exact_near_one: bool = False) -> Array:
    """log x to float32's precision and range, for steering: on CPUs it is three times as fast."""
    if xp.uses_numpy() or xp.iscomplexobj(x):
        tiny = float(xp.finfo(x.dtype).tiny)
        return xp.log(xp.where(xp.isinf(x), 1 / tiny, x + tiny))
    log, excess = jnp.log(jnp.clip(x, 1e-37, 1e37).astype(jnp.float32)).astype(x.dtype), x - 1
    if not exact_near_one:
        return log
    return xp.where(abs(excess) < 1e-2, excess * (1 - excess * (1 / 2 - excess / 3)), log)


def rough(value: Array) -> Array:
    """In single precision where that is faster; if finite, small enough to multiply by another."""
    if xp.uses_numpy():
        return value
    single = np.complex64 if xp.iscomplexobj(value) else np.float32
    return stored(xp.where(abs(value) < np.inf, clip_size(value, 1e30), np.nan).astype(single))


def clip_size(value: Array, limit: Array | float) -> Array:
    if xp.iscomplexobj(value):
        return xp.where(abs(value) > limit, value * (limit / abs(value)), value)
    return xp.where(value > limit, limit, xp.where(value < -limit, -limit, value))


def as_complex(real: Array, imag: Array) -> Array:
    """real + i imag, without the NaN that multiplying an infinity would give."""
    if not xp.uses_numpy():
        return jax.lax.complex(real, imag)
    return xp.stack([real, imag], -1).view(complex)[..., 0]


def nan_if_singular(matrices: Array) -> Array:
    """Matrices whose inverse has no finite number if they are singular, where NumPy would raise."""
    if not xp.uses_numpy():
        return matrices
    return xp.where((xp.linalg.slogdet(matrices).sign == 0)[..., None, None], np.nan, matrices)


def thin_svd(x: Array) -> tuple[Array, ...]:
    try:
        return tuple(xp.linalg.svd(x, full_matrices=False))
    except LinAlgError:
        from scipy.linalg import svd

        # The fast driver can fail on the repeated singular values of one-hot columns.
        return tuple(map(xp.asarray, svd(x, full_matrices=False, lapack_driver="gesvd")))


def triangular_inverse(lower: Float[Array, "... n n"]) -> Float[Array, "... n n"]:
    size = lower.shape[-1]
    if not xp.uses_numpy():
        identity = xp.broadcast_to(xp.eye(size, dtype=lower.dtype), lower.shape)
        return jax.lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)
    # NumPy has no triangular solver, and SciPy's threads would compete with NumPy's.
    if size <= 32:
        return xp.linalg.inv(lower)
    half, inverse = size // 2, xp.zeros_like(lower)
    inverse[..., :half, :half] = first = triangular_inverse(lower[..., :half, :half])
    inverse[..., half:, half:] = second = triangular_inverse(lower[..., half:, half:])
    inverse[..., half:, :half] = -second @ lower[..., half:, :half] @ first
    return inverse
