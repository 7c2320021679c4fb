"""Drawing the real symmetric matrices of the ensembles, and combining them freely."""

import math

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, PRNGKeyArray

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.dispatch import compiled
from sdrm._backend.operations import matmul
from sdrm._backend.rules import is_traced
from sdrm._numerics.samplers import gaussian, haar_columns

MOST_ENTRIES = 2**27


def scaled_size(size: int, ratio: Array | float, power: int = 1) -> int:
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


@compiled(static=["size", "dtype"])
def wigner(key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
    z = gaussian(key, (size, size), dtype)
    return (z + z.T) * (2 * size) ** -0.5


@compiled(static=["size", "samples", "dtype"])
def white_wishart(key: PRNGKeyArray, size: int, samples: int, dtype: DTypeLike) -> Array:
    """ZᵀZ / samples, from Bartlett's triangular factor of Z: any sample count costs the same."""
    rows = min(size, samples)
    normal_key, diagonal_key = keys.split(key)
    # A draw does not depend on those after it, so one length's program serves many sizes.
    count = max(2**8, 4 ** math.ceil(math.log(rows, 4)))
    degrees = np.maximum(float(samples) - np.arange(count, dtype=dtype), 1)
    diagonal = xp.sqrt(xp.asarray(jax.random.chisquare(diagonal_key, degrees, dtype=dtype))[:rows])
    above = xp.triu(gaussian(normal_key, (rows, size), dtype), 1)
    factor = xp.where(xp.eye(rows, size, dtype=bool), diagonal[:, None], above)
    return matmul(factor.T, factor) / float(samples)


@compiled(static=["size"])
def weighted_wishart(key: PRNGKeyArray, size: int, weights: Array) -> Array:
    """Zᵀ diag(weights) Z / samples, drawing Z a block of rows at a time."""
    rows = min(len(weights), max(size, 256))
    blocks = xp.pad(weights, (0, -len(weights) % rows)).reshape(-1, rows)

    block_keys = keys.split(key, len(blocks))

    def add(index: Array, total: Array) -> Array:
        z = gaussian(block_keys[index], (rows, size), weights.dtype)
        return total + matmul(z.T * blocks[index], z)

    return xp.fori_loop(0, len(blocks), add, xp.zeros((size, size), weights.dtype)) / len(weights)


def coloured(matrix: Array, eigenvalues: Array) -> Array:
    """Σ^½ M Σ^½ for a diagonal Σ."""
    root = safe_sqrt(eigenvalues)
    return root[:, None] * matrix * root


@compiled(static=["size"])
def compressed(key: PRNGKeyArray, matrix: Array, size: int) -> Array:
    """ΠᵀMΠ for `size` random orthonormal columns. At full size, that frees M from all else."""
    columns = haar_columns(key, len(matrix), size, matrix.dtype)
    return matmul(columns.T, matmul(matrix, columns))


@compiled()
def symmetric_product(left: Array, right: Array, left_positive: ArrayLike) -> Array:
    """A^½ B A^½, where A is the one of the two that is positive."""
    positive, other = xp.where(left_positive, left, right), xp.where(left_positive, right, left)
    values, vectors = xp.linalg.eigh(positive)
    root = matmul(vectors * safe_sqrt(values), vectors.T)
    return matmul(root, matmul(other, root))
