"""Drawing the real symmetric matrices of the ensembles, and combining them freely."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from sdrm._numerics.arguments import is_traced
from sdrm._numerics.arithmetic import matmul
from sdrm._numerics.samplers import gaussian, haar_columns

MOST_ENTRIES = 2**27


def scaled_size(size: int, ratio: Array, power: int = 1) -> int:
    """size · ratio^power to the nearest whole number, and at least one."""
    if is_traced(ratio):
        raise ValueError(
            "a ratio or width fixes the shape of a sampled matrix, so it must be concrete: "
            "build the law inside the traced function from Python numbers, or close over it"
        )
    return max(1, round(size * float(ratio) ** power))


def require_room(*shape: int) -> None:
    if math.prod(shape) > MOST_ENTRIES:
        raise ValueError(
            f"this sample needs an array of {' × '.join(f'{n:,}' for n in shape)} entries, "
            f"and the limit is {MOST_ENTRIES:,}; ask for a smaller size"
        )


@functools.partial(jax.jit, static_argnums=(1, 2))
def wigner(key: PRNGKeyArray, size: int, dtype: Any) -> Array:
    z = gaussian(key, (size, size), dtype)
    return (z + z.T) * (2 * size) ** -0.5


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def white_wishart(key: PRNGKeyArray, size: int, samples: int, dtype: Any) -> Array:
    """ZᵀZ / samples, from Bartlett's triangular factor of Z: any sample count costs the same."""
    rows = min(size, samples)
    normal_key, diagonal_key = jax.random.split(key)
    degrees = float(samples) - jnp.arange(rows, dtype=dtype)
    diagonal = jnp.sqrt(jax.random.chisquare(diagonal_key, degrees, dtype=dtype))
    factor = jnp.triu(gaussian(normal_key, (rows, size), dtype), 1)
    factor = jnp.fill_diagonal(factor, diagonal, inplace=False)
    return matmul(factor.T, factor) / float(samples)


@functools.partial(jax.jit, static_argnums=1)
def weighted_wishart(key: PRNGKeyArray, size: int, weights: Array) -> Array:
    """Zᵀ diag(weights) Z / samples, drawing Z a block of rows at a time."""
    rows = min(len(weights), max(size, 256))
    blocks = jnp.pad(weights, (0, -len(weights) % rows)).reshape(-1, rows)

    def add(total: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        z = gaussian(block[0], (rows, size), weights.dtype)
        return total + matmul(z.T * block[1], z), None

    empty = jnp.zeros((size, size), weights.dtype)
    return jax.lax.scan(add, empty, (jax.random.split(key, len(blocks)), blocks))[0] / len(weights)


def coloured(matrix: Array, eigenvalues: Array) -> Array:
    """Σ^½ M Σ^½ for a diagonal Σ."""
    root = jnp.sqrt(eigenvalues)
    return root[:, None] * matrix * root


@functools.partial(jax.jit, static_argnums=2)
def compressed(key: PRNGKeyArray, matrix: Array, size: int) -> Array:
    """ΠᵀMΠ for `size` random orthonormal columns. At full size, that frees M from all else."""
    columns = haar_columns(key, len(matrix), size, matrix.dtype)
    return matmul(columns.T, matmul(matrix, columns))


@jax.jit
def symmetric_product(left: Array, right: Array, left_positive: ArrayLike) -> Array:
    """A^½ B A^½, where A is the one of the two that is positive."""
    positive, other = jnp.where(left_positive, left, right), jnp.where(left_positive, right, left)
    values, vectors = jnp.linalg.eigh(positive)
    root = matmul(vectors * jnp.sqrt(jnp.maximum(values, 0)), vectors.T)
    return matmul(root, matmul(other, root))
