"""One exact kernel ridge fit, in memory that does not grow as the square of the rows."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from sdrm._ridge.blocks import JITTER, blocks, gram_block, lower_blocks
from sdrm._ridge.dataset import Matrix, is_sparse
from sdrm._ridge.iterative import solve_iteratively
from sdrm._ridge.kernels import AbstractFormula, AbstractKernel, Linear

# A Cholesky factor of this size takes 2 GiB. Larger fits iterate, and never hold the kernel.
_MOST_FACTORED = 2**14
# Those to try next. A kernel with a root in it errs by √eps between rows that repeat.
_LARGER_JITTERS = (1e-7, 1e-5, 1e-3)


class RidgeFit(NamedTuple):
    """`weights` multiply the kernel with `rows`, or the features themselves if that is None."""

    kernel: AbstractKernel
    rows: Matrix | None
    weights: np.ndarray
    constant: np.ndarray

    def __call__(self, x: Matrix) -> np.ndarray:
        x = _as_matrix(self.kernel, x)
        if self.rows is None:
            return x @ self.weights + self.constant
        outputs = np.tile(self.constant, (x.shape[0], 1))
        for new in blocks(x.shape[0]):
            for old in blocks(self.rows.shape[0]):
                outputs[new] += gram_block(self.kernel, x[new], self.rows[old]) @ self.weights[old]
        return outputs


def fit_ridge(
    kernel: AbstractKernel,
    x: Matrix,
    y: np.ndarray,
    ridge: float,
    intercept: bool,
    emphasis: np.ndarray | None = None,
) -> RidgeFit:
    """The fit of targets (P, C) with the penalty Pλ. Rows count by their positive `emphasis`."""
    x = _as_matrix(kernel, x)
    count, penalty = len(y), len(y) * ridge
    counts = np.ones(count) if emphasis is None else np.asarray(emphasis / emphasis.mean())
    if isinstance(kernel, Linear) and x.shape[1] <= min(count, _MOST_FACTORED):
        return RidgeFit(kernel, None, *_linear(x, y, penalty, intercept, counts))
    mean, penalty = y.mean(axis=0) * intercept, penalty / counts
    if count > _MOST_FACTORED:
        weights, constant = solve_iteratively(kernel, x, y - mean, penalty, intercept)
        return RidgeFit(kernel, x, weights, mean + constant)
    if not intercept:
        return RidgeFit(kernel, x, _factor(kernel, x, y, penalty), mean)
    # The constant is the one that makes the weights sum to zero.
    solved = _factor(kernel, x, np.column_stack([y - mean, np.ones(count)]), penalty)
    constant = solved[:, :-1].sum(axis=0) / solved[:, -1].sum()
    return RidgeFit(kernel, x, solved[:, :-1] - solved[:, -1:] * constant, mean + constant)


def _as_matrix(kernel: AbstractKernel, x: Matrix) -> Matrix:
    x = x.astype(float, copy=False)
    if not np.isfinite(x.data if is_sparse(x) else x).all():
        raise ValueError('x must be finite, as the pilot was; kernel="auto" fills gaps')
    flat = x.ndim == 1 or (x.ndim > 2 and isinstance(kernel, AbstractFormula))
    return x.reshape(x.shape[0], -1) if flat else x


def _linear(
    x: Matrix, y: np.ndarray, penalty: float, intercept: bool, emphasis: np.ndarray
) -> tuple[np.ndarray, ...]:
    x_mean, y_mean = (emphasis @ rows / len(y) * intercept for rows in (x, y))
    root = np.sqrt(emphasis)[:, None]
    if is_sparse(x):
        x = x.multiply(root).tocsr()
        moments = (x.T @ x).toarray() - len(y) * np.outer(x_mean, x_mean)
    else:
        x = (x - x_mean) * root
        moments = x.T @ x
    weights = _solve(moments.copy, x.T @ (root * (y - y_mean)), penalty)
    return weights, y_mean - x_mean @ weights


def _factor(kernel: AbstractKernel, x: Matrix, y: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    def triangle() -> np.ndarray:
        gram = np.zeros((len(y), len(y)))
        for rows, columns in lower_blocks(len(y)):
            gram[rows, columns] = gram_block(kernel, x[rows], x[columns])
        return gram

    return _solve(triangle, y, penalty)


def _solve(
    triangle: Callable[[], np.ndarray], y: np.ndarray, penalty: float | np.ndarray
) -> np.ndarray:
    """(A + penalty)⁻¹ y from A's lower triangle, which each attempt makes and overwrites."""
    for jitter in JITTER * len(y), *_LARGER_JITTERS:
        diagonal = np.einsum("ii->i", lower := triangle())
        diagonal += np.maximum(penalty, jitter * np.where(diagonal > 0, diagonal, 1))
        with contextlib.suppress(np.linalg.LinAlgError):
            factor = scipy.linalg.cho_factor(lower.T, overwrite_a=True, check_finite=False)
            return scipy.linalg.cho_solve(factor, y, check_finite=False)
        del lower, diagonal  # Two such matrices may not fit in memory.
    raise ValueError("the kernel is not positive semi-definite on these rows; use a larger ridge")
