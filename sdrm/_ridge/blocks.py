"""A kernel matrix between dense or sparse rows, a block at a time."""

from collections.abc import Iterator

import numpy as np

from sdrm._backend.dispatch import eager
from sdrm._ridge.dataset import Matrix, dense, is_sparse
from sdrm._ridge.kernels import AbstractFormula, AbstractKernel

BLOCK = 512
# The least penalty that keeps a factor real, relative to the diagonal and for each row.
JITTER = 4 * np.finfo(float).eps


def blocks(count: int) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, count, BLOCK)]


def lower_blocks(count: int) -> Iterator[tuple[slice, slice]]:
    each = blocks(count)
    return ((rows, columns) for at, rows in enumerate(each) for columns in each[: at + 1])


def gram_block(kernel: AbstractKernel, a: Matrix, b: Matrix) -> np.ndarray:
    if is_sparse(a) or is_sparse(b):
        a, b = _dense_pair(a, b, isinstance(kernel, AbstractFormula))
    return np.asarray(eager(kernel)(a, b))


def _dense_pair(a: Matrix, b: Matrix, compress: bool) -> tuple[np.ndarray, np.ndarray]:
    """Dense rows. Compressed, they keep their lengths and each pair's dot product, no more."""
    from scipy.sparse import csr_array

    if not compress:
        return dense(a), dense(b)
    pair: list[Matrix] = [csr_array(a), csr_array(b)]
    shared = np.intersect1d(pair[0].indices, pair[1].indices)
    kept = []
    for side, rows in enumerate(pair):
        rest = np.zeros((rows.shape[0], 2))
        rest[:, side] = np.sqrt(rows.power(2) @ ~np.isin(np.arange(rows.shape[1]), shared))
        kept.append(np.hstack([rows[:, shared].toarray(), rest]))
    return kept[0], kept[1]
