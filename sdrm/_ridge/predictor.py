"""One exact kernel ridge fit, in memory that does not grow as the square of the rows."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg
from jaxtyping import Array

from sdrm._backend.dispatch import eager
from sdrm._ridge.dataset import Matrix, dense, is_sparse
from sdrm._ridge.kernels import AbstractFormula, AbstractKernel, Linear

# A Cholesky factor of this size takes 2 GiB. Larger fits iterate, and never hold the kernel.
_MOST_FACTORED = 2**14
_LANDMARKS, _LANDMARK_ENTRIES = 2500, 2**27
_TOLERANCE, _MOST_PASSES = 2e-3, 200
_BLOCK = 512
# The least penalty that keeps a factor real, relative to the diagonal and for each row.
_JITTER = 4 * np.finfo(float).eps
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
        for new in _blocks(x.shape[0]):
            for old in _blocks(self.rows.shape[0]):
                outputs[new] += _gram(self.kernel, x[new], self.rows[old]) @ self.weights[old]
        return outputs


def fit_ridge(
    kernel: AbstractKernel, x: Matrix, y: np.ndarray, ridge: float, intercept: bool
) -> RidgeFit:
    """The fit of targets (P, C) with the penalty Pλ."""
    x = _as_matrix(kernel, x)
    count, penalty = len(y), len(y) * ridge
    if isinstance(kernel, Linear) and x.shape[1] <= min(count, _MOST_FACTORED):
        return RidgeFit(kernel, None, *_linear(x, y, penalty, intercept))
    mean = y.mean(axis=0) * intercept
    solve = _factor if count <= _MOST_FACTORED else _iterate
    if not intercept:
        return RidgeFit(kernel, x, solve(kernel, x, y, penalty), mean)
    # The constant is the one that makes the weights sum to zero.
    solved = solve(kernel, x, np.column_stack([y - mean, np.ones(count)]), penalty)
    constant = solved[:, :-1].sum(axis=0) / solved[:, -1].sum()
    return RidgeFit(kernel, x, solved[:, :-1] - solved[:, -1:] * constant, mean + constant)


def _as_matrix(kernel: AbstractKernel, x: Matrix) -> Matrix:
    x = x.astype(float, copy=False)
    if not np.isfinite(x.data if is_sparse(x) else x).all():
        raise ValueError('x must be finite, as the pilot was; kernel="auto" fills gaps')
    flat = x.ndim == 1 or (x.ndim > 2 and isinstance(kernel, AbstractFormula))
    return x.reshape(x.shape[0], -1) if flat else x


def _linear(x: Matrix, y: np.ndarray, penalty: float, intercept: bool) -> tuple[np.ndarray, ...]:
    x_mean, y_mean = (np.ravel(rows.mean(axis=0)) * intercept for rows in (x, y))
    if is_sparse(x):
        moments = (x.T @ x).toarray() - len(y) * np.outer(x_mean, x_mean)
    else:
        x = x - x_mean
        moments = x.T @ x
    weights = _solve(moments.copy, x.T @ (y - y_mean), penalty)
    return weights, y_mean - x_mean @ weights


def _factor(kernel: AbstractKernel, x: Matrix, y: np.ndarray, penalty: float) -> np.ndarray:
    def triangle() -> np.ndarray:
        gram = np.zeros((len(y), len(y)))
        for rows, columns in _lower_blocks(len(y)):
            gram[rows, columns] = _gram(kernel, x[rows], x[columns])
        return gram

    return _solve(triangle, y, penalty)


def _solve(triangle: Callable[[], np.ndarray], y: np.ndarray, penalty: float) -> np.ndarray:
    """(A + penalty)⁻¹ y from A's lower triangle, which each attempt makes and overwrites."""
    for jitter in _JITTER * len(y), *_LARGER_JITTERS:
        diagonal = np.einsum("ii->i", lower := triangle())
        diagonal += np.maximum(penalty, jitter * np.where(diagonal > 0, diagonal, 1))
        with contextlib.suppress(np.linalg.LinAlgError):
            factor = scipy.linalg.cho_factor(lower.T, overwrite_a=True, check_finite=False)
            return scipy.linalg.cho_solve(factor, y, check_finite=False)
        del lower, diagonal  # Two such matrices may not fit in memory.
    raise ValueError("the kernel is not positive semi-definite on these rows; use a larger ridge")


def _iterate(kernel: AbstractKernel, x: Matrix, y: np.ndarray, penalty: float) -> np.ndarray:
    """Conjugate gradients for all outputs at once, with one pass over the kernel in each step."""
    precondition, penalty = _preconditioner(kernel, x, penalty)
    weights, residual = np.zeros_like(y), y.copy()
    direction, previous = np.zeros_like(y), np.ones(y.shape[1])
    for _ in range(_MOST_PASSES):
        if np.all(np.linalg.norm(residual, axis=0) <= _TOLERANCE * np.linalg.norm(y, axis=0)):
            return weights
        guess = precondition(residual)
        progress = np.sum(residual * guess, axis=0) + np.finfo(float).tiny
        direction, previous = guess + progress / previous * direction, progress
        product = penalty * direction + _product(kernel, x, direction)
        step = progress / (np.sum(direction * product, axis=0) + np.finfo(float).tiny)
        weights += step * direction
        residual -= step * product
    warnings.warn(
        f"the fit did not converge in {_MOST_PASSES} passes: use a larger ridge", stacklevel=2
    )
    return weights


def _product(kernel: AbstractKernel, x: Matrix, vectors: np.ndarray) -> np.ndarray:
    """The kernel matrix times vectors, with each block used for its mirror image too."""
    product = np.zeros_like(vectors)
    # Sparse blocks each have another width, and a user's own kernel need not be traceable.
    compiled = isinstance(kernel, AbstractFormula) and not is_sparse(x)
    with jax.enable_x64(True):
        for rows, columns in _lower_blocks(len(vectors)):
            a, b, left, right = x[rows], x[columns], vectors[rows], vectors[columns]
            if compiled:
                down, across = _fused_products(kernel, a, b, left, right)
            else:
                down, across = (block := _gram(kernel, a, b)) @ right, block.T @ left
            product[rows] += np.asarray(down)
            product[columns] += np.asarray(across) * (rows != columns)
    return product


@jax.jit
def _fused_products(
    kernel: AbstractFormula, a: Array, b: Array, left: Array, right: Array
) -> tuple[Array, Array]:
    block = kernel(a, b)
    return block @ right, (left.T @ block).T


def _preconditioner(
    kernel: AbstractKernel, x: Matrix, penalty: float
) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """The inverse of Nyström's approximation with the diagonal made exact, and a safe penalty."""
    count = x.shape[0]
    rank = max(1, min(_LANDMARKS, _LANDMARK_ENTRIES // count, count // 2))
    landmarks = x[np.random.default_rng(0).choice(count, rank, replace=False)]
    values, vectors = np.linalg.eigh(_gram(kernel, landmarks, landmarks))
    kept = values > _JITTER * rank * values[-1]
    whiten = vectors[:, kept] / np.sqrt(values[kept])
    low_rank, diagonal = np.empty((count, kept.sum())), np.empty(count)
    for rows in _blocks(count):
        low_rank[rows] = _gram(kernel, x[rows], landmarks) @ whiten
        diagonal[rows] = _gram(kernel, x[rows], x[rows]).diagonal()
    penalty = max(penalty, _JITTER * diagonal.sum())
    left = np.maximum(diagonal - np.einsum("ij,ij->i", low_rank, low_rank), 0)
    # A landmark has nothing left, and would outweigh the other rows.
    scale = (np.maximum(left, np.median(left)) + penalty)[:, None] ** -0.5
    low_rank *= scale
    core = scipy.linalg.cho_factor(low_rank.T @ low_rank + np.eye(kept.sum()))

    def precondition(residual: np.ndarray) -> np.ndarray:
        residual = scale * residual
        return scale * (residual - low_rank @ scipy.linalg.cho_solve(core, low_rank.T @ residual))

    return precondition, penalty


def _blocks(count: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, count, _BLOCK)]


def _lower_blocks(count: int) -> Iterator[tuple[slice, slice]]:
    blocks = _blocks(count)
    return ((rows, columns) for at, rows in enumerate(blocks) for columns in blocks[: at + 1])


def _gram(kernel: AbstractKernel, a: Matrix, b: Matrix) -> np.ndarray:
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
