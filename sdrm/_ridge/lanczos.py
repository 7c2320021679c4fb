"""Block Lanczos quadrature: quadratic forms of a matrix known only by its products.

One block for all the vectors, unlike one Lanczos run for each, shares what every product learns.
That matters when a product means evaluating a whole kernel matrix.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

_ROUND_OFF = 1e-13
_GROWTH_BETWEEN_RULES = 1.25


class Quadrature(NamedTuple):
    """For each starting vector v, vᵀf(A)v ≈ Σ f(nodes) weights; weights are (nodes, vectors)."""

    nodes: np.ndarray
    weights: np.ndarray


def bracketing_rules(
    multiply: Callable[[np.ndarray], np.ndarray], start: np.ndarray, max_rank: int
) -> Iterator[tuple[Quadrature, Quadrature]]:
    """Ever better Gauss and Gauss-Radau rules for a positive semi-definite A.

    For f = 1/(μ + λ) and its square, the first lies below the truth and the second above. They
    end when the basis has `max_rank` columns, or spans all that A can reach and they are exact.
    """
    lengths = np.linalg.norm(start, axis=0)
    block = _orthonormal(start / np.where(lengths > 0, lengths, 1), _ROUND_OFF)
    coordinates = block.T @ start
    blocks, projected, reported = [], np.zeros((0, 0)), 0
    while True:
        blocks.append(block)
        image = multiply(block)
        column = np.concatenate([earlier.T @ image for earlier in blocks])
        projected = np.pad(projected, (0, block.shape[1]))
        projected[:, -block.shape[1] :], projected[-block.shape[1] :] = column, column.T
        block = _orthonormal(_beyond(blocks, image), _ROUND_OFF * np.linalg.norm(projected))
        # Normalizing a short direction magnifies what round-off left of the basis in it.
        block = _orthonormal(_beyond(blocks, block), 0.5)
        last = not block.size or len(projected) >= max_rank
        if last or len(projected) >= _GROWTH_BETWEEN_RULES * reported:
            reported = len(projected)
            yield _rules(projected, block.T @ image, coordinates)
        if last:
            return


def _beyond(blocks: list[np.ndarray], vectors: np.ndarray) -> np.ndarray:
    for block in blocks:
        vectors = vectors - block @ (block.T @ vectors)
    return vectors


def _orthonormal(vectors: np.ndarray, negligible: float | np.floating) -> np.ndarray:
    basis, lengths, _ = np.linalg.svd(vectors, full_matrices=False)
    return basis[:, lengths > negligible]


def _rules(
    projected: np.ndarray, coupling: np.ndarray, start: np.ndarray
) -> tuple[Quadrature, Quadrature]:
    nodes, vectors = _eigh(projected)
    gauss = Quadrature(nodes, (vectors[: len(start)].T @ start) ** 2)
    # Radau's rule borders the matrix with the least block that keeps it semi-definite.
    border = np.pad(coupling, ((0, 0), (len(projected) - coupling.shape[1], 0)))
    half = border @ vectors[:, nodes > 0] / np.sqrt(nodes[nodes > 0])
    nodes, vectors = _eigh(np.block([[projected, border.T], [border, half @ half.T]]))
    return gauss, Quadrature(nodes, (vectors[: len(start)].T @ start) ** 2)


def _eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    nodes, vectors = np.linalg.eigh(matrix)
    return np.where(abs(nodes) > _ROUND_OFF * nodes[-1], nodes, 0), vectors
