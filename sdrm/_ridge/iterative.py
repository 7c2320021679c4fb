"""A kernel ridge fit by preconditioned conjugate gradients, which never holds the kernel matrix."""

import warnings
from collections.abc import Callable
from typing import Literal

import jax
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float

from sdrm._backend import devices
from sdrm._backend.arguments import cast
from sdrm._backend.dispatch import compiled, eager, outside
from sdrm._backend.operations import matmul
from sdrm._backend.rules import AnyArray
from sdrm._ridge.blocks import BLOCK, JITTER, blocks, gram_block, lower_blocks
from sdrm._ridge.dataset import Matrix, is_sparse
from sdrm._ridge.kernels import RBF, AbstractFormula, AbstractKernel, Laplace

Operator = Callable[[np.ndarray], np.ndarray]

_LANDMARKS, _LANDMARK_ENTRIES = 1000, 2**27
# What may be left unsolved: of the targets, or of the fit's own misfit, whose square it raises.
_OF_TARGETS, _OF_MISFIT, _MOST_PASSES = 2e-3, 0.07, 200
_ACCELERATOR_BLOCK = 4096


def solve_iteratively(
    kernel: AbstractKernel, x: Matrix, y: np.ndarray, penalty: np.ndarray, intercept: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' weights and the constant, for all outputs at once. Each row has its own penalty."""
    precondition, penalty = _preconditioner(kernel, x, penalty)
    multiply, level = _multiplier(kernel, x, penalty.min()), precondition(np.ones((len(y), 1)))
    weights, residual, constant = np.zeros_like(y), y.copy(), np.zeros(y.shape[1])
    direction, previous = np.zeros_like(y), np.ones(y.shape[1])
    for _ in range(_MOST_PASSES):
        # The constant takes the part that would move the sum of the weights from zero.
        shift = intercept * (level.T @ residual)[0] / level.sum()
        residual, constant = residual - shift, constant + shift
        left, whole, misfit = np.linalg.norm([residual, y, penalty * weights], axis=1)
        if np.all(left <= np.maximum(_OF_TARGETS * whole, _OF_MISFIT * misfit)):
            return weights, constant
        guess = precondition(residual)
        progress = np.sum(residual * guess, axis=0) + np.finfo(float).tiny
        direction, previous = guess + progress / previous * direction, progress
        product = penalty * direction + multiply(direction)
        step = progress / (np.sum(direction * product, axis=0) + np.finfo(float).tiny)
        weights += step * direction
        residual -= step * product
    warnings.warn(
        f"the fit did not converge in {_MOST_PASSES} passes: use a larger ridge", stacklevel=2
    )
    return weights, constant


def _multiplier(kernel: AbstractKernel, x: Matrix, penalty: float) -> Operator:
    """The kernel matrix times vectors, with each block used for its mirror image too."""

    def on_host(vectors: np.ndarray) -> np.ndarray:
        product = np.zeros_like(vectors)
        for rows, columns in lower_blocks(len(vectors)):
            block = gram_block(kernel, x[rows], x[columns])
            product[rows] += block @ vectors[columns]
            product[columns] += block.T @ vectors[rows] * (rows != columns)
        return product

    # Sparse blocks each have another width, and a user's own kernel need not be traceable.
    if is_sparse(x) or not isinstance(kernel, AbstractFormula):
        return on_host
    x = x - x.mean(axis=0) if isinstance(kernel, RBF | Laplace) else x
    dtype = np.float32 if _round_off_in_float32(kernel, x) < penalty / 4 else np.float64
    count = -(-len(x) // (BLOCK if devices.platform() == "cpu" else _ACCELERATOR_BLOCK))

    def placed(rows: np.ndarray, mode: Literal["edge", "constant"]) -> Array:
        padded = np.pad(rows.astype(dtype), ((0, -len(x) % count), (0, 0)), mode)
        return jax.device_put(padded.reshape(count, -1, rows.shape[1]))

    with jax.enable_x64(True):
        rows = placed(x, "edge")

    @outside
    def on_device(vectors: np.ndarray) -> np.ndarray:
        unit = abs(vectors).max(axis=0) + np.finfo(float).tiny
        with jax.enable_x64(True):
            product = _product(cast(kernel, dtype), rows, placed(vectors / unit, "constant"))
        return unit * np.asarray(product).reshape(-1, len(unit))[: len(x)]

    return on_device


@eager
def _round_off_in_float32(kernel: AbstractFormula, x: np.ndarray) -> float:
    """The Frobenius norm of the whole matrix's error, from a block of it."""
    rows: AnyArray = x[np.random.default_rng(0).permutation(len(x))[: 2 * BLOCK]]
    single, double = (
        cast(kernel, dtype).evaluate(*cast((rows[::2], rows[1::2]), dtype))
        for dtype in (np.float32, np.float64)
    )
    return len(x) * float(np.sqrt(np.mean(np.square(np.subtract(single, double)))))


@compiled()
def _product(
    kernel: AbstractFormula,
    x: Float[Array, "blocks rows D"],
    vectors: Float[Array, "blocks rows C"],
) -> Array:
    def add(product: Array, pair: Array) -> tuple[Array, None]:
        row, column = pair
        block = kernel.evaluate(x[row], x[column])
        down, across = matmul(block, vectors[column]), matmul(vectors[row].T, block).T
        return product.at[row].add(down).at[column].add(across * (row != column)), None

    pairs = jax.numpy.asarray(np.transpose(np.tril_indices(len(x))))
    return jax.lax.scan(add, 0 * vectors, pairs)[0]


def _preconditioner(
    kernel: AbstractKernel, x: Matrix, penalty: np.ndarray
) -> tuple[Operator, np.ndarray]:
    """The inverse of Nyström's approximation with the diagonal made exact, and a safe penalty."""
    count = x.shape[0]
    rank = max(1, min(_LANDMARKS, _LANDMARK_ENTRIES // count, count // 2))
    landmarks = x[np.random.default_rng(0).choice(count, rank, replace=False)]
    values, vectors = np.linalg.eigh(gram_block(kernel, landmarks, landmarks))
    kept = values > JITTER * rank * values[-1]
    whiten = vectors[:, kept] / np.sqrt(values[kept])
    low_rank, diagonal = np.empty((count, kept.sum())), np.empty(count)
    for rows in blocks(count):
        low_rank[rows] = gram_block(kernel, x[rows], landmarks) @ whiten
        diagonal[rows] = gram_block(kernel, x[rows], x[rows]).diagonal()
    penalty = np.maximum(penalty, JITTER * diagonal.sum())[:, None]
    left = np.maximum(diagonal - np.einsum("ij,ij->i", low_rank, low_rank), 0)
    # A landmark has nothing left, and would outweigh the other rows.
    scale = (np.maximum(left, np.median(left))[:, None] + penalty) ** -0.5
    low_rank *= scale
    core = scipy.linalg.cho_factor(low_rank.T @ low_rank + np.eye(kept.sum()))

    def precondition(residual: np.ndarray) -> np.ndarray:
        residual = scale * residual
        return scale * (residual - low_rank @ scipy.linalg.cho_solve(core, low_rank.T @ residual))

    return precondition, penalty
