"""How much each column matters: weights that make the targets likeliest under a Laplace kernel.

A kernel weighs every input alike, so a table's idle columns hide its useful ones. The weights
maximize the marginal likelihood of a Gaussian process, under a normal prior on their logarithms.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import blas, lapack
from scipy.optimize import minimize
from scipy.spatial.distance import pdist

from sdrm._forecast.held_out import Groups

_MOST_EVALUATIONS, _MOST_OUTPUTS, _MOST_DIRECTIONS, _FARTHEST_LOG = 12, 8, 12, 5.0
# The priors' standard deviations, for the logs of the noise, a group's noise and the common scale.
_SHARED_PRIORS = (3.0, 3.0, 1.0)
# Labels are nearly certain in places, which a likelihood with even noise would chase.
_WEIGHT_PRIOR, _WEIGHT_PRIOR_FOR_CLASSES = 1.0, 0.5
# Noise is relative to the kernel's diagonal. Its floor and the rounded tip allow for repeated rows.
_USUAL_NOISE, _LEAST_NOISE, _TIP = 0.1, 1e-3, 1e-3


class Relevance(NamedTuple):
    """A weight for each slot, and each row's leverage on its own output through those weights."""

    weights: Float[np.ndarray, " slots"]
    lengthscale: float
    leverages: Float[np.ndarray, " rows"]


class _Process(NamedTuple):
    """A Gaussian process on weighted rows. `slope` is -dK/d(r²/2), for the distance r."""

    x: Float[np.ndarray, "rows features"]
    slope: Float[np.ndarray, "rows rows"]
    precision: Float[np.ndarray, "rows rows"]
    dual: Float[np.ndarray, "rows outputs"]
    noises: Float[np.ndarray, " 2"]
    misfit: float
    log_determinant: float


def learn_relevance(
    x: Float[np.ndarray, "rows features"],
    y: Float[np.ndarray, "rows outputs"],
    slots: Int[np.ndarray, " features"],
    groups: Groups,
    *,
    classes: bool,
) -> Relevance:
    """Features with the same number in `slots`, counted from 0, share a weight."""
    x = x - np.median(x, axis=0)
    distances = pdist(x[:: len(x) // 300 + 1])
    unit = 2 * float(np.median(distances[distances > 0])) if distances.any() else 1.0
    x, (y, outputs) = x / unit, _components(y)
    members = (slots[:, None] == np.arange(slots.max() + 1)).astype(float)
    prior = _WEIGHT_PRIOR_FOR_CLASSES if classes else _WEIGHT_PRIOR
    priors = np.array([*_SHARED_PRIORS, *[prior] * members.shape[1]])
    together = None
    if groups is not None:
        together = (groups[:, None] == groups) + _LEAST_NOISE * np.eye(len(y))

    def process(logs: np.ndarray) -> _Process:
        noises = _USUAL_NOISE * np.exp(logs[:2])
        return _condition(x * np.exp(logs[2] + logs[3:])[slots], y, noises, together)

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        at = process(logs)
        value = outputs * (len(y) * np.log(at.misfit) + at.log_determinant) / 2
        # Twice the derivative of that value in the kernel matrix, for each output.
        pull = at.precision - _product(len(y) / at.misfit * at.dual, at.dual.T)
        shared = 0 if together is None else np.einsum("ij,ij", pull, together)
        noise = at.noises * [np.trace(pull), shared]
        pull *= at.slope
        spread = np.sum(at.x * (pull.sum(axis=0)[:, None] * at.x - _product(pull, at.x)), axis=0)
        weights = -2 * spread @ members
        slope = outputs / 2 * np.array([*noise, weights.sum(), *weights])
        # The first step is the gradient itself, which this brings to about unit length.
        size = outputs * len(y) / 10
        return (value + np.sum((logs / priors) ** 2) / 2) / size, (slope + logs / priors**2) / size

    bounds = [(-_FARTHEST_LOG, _FARTHEST_LOG)] * len(priors)
    start, options = np.zeros(len(priors)), {"maxfun": _MOST_EVALUATIONS, "maxls": 6}
    logs = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    at, leverages = process(logs), np.zeros(len(y))
    values, vectors = np.linalg.eigh(_information(at, members, y))
    # Each direction costs a product of two kernel matrices, so only the best determined count.
    for value, vector in [*zip(values.clip(0), vectors.T, strict=True)][-_MOST_DIRECTIONS:]:
        leverages += _sensitivities(at, members @ vector) / (outputs * value + prior**-2)
    return Relevance(np.exp(logs[3:]), unit * np.exp(-logs[2]), leverages)


def _components(y: np.ndarray) -> tuple[np.ndarray, float]:
    """The leading principal components of the targets, and how many independent ones they equal."""
    basis, lengths, _ = np.linalg.svd(y - y.mean(axis=0), full_matrices=False)
    lengths = lengths[:_MOST_OUTPUTS] / np.linalg.norm(lengths[:_MOST_OUTPUTS])
    lengths = lengths[lengths > 1e-3]
    return basis[:, : len(lengths)] * lengths, 1 / np.sum(lengths**4)


def _condition(
    x: np.ndarray, y: np.ndarray, noises: np.ndarray, together: np.ndarray | None
) -> _Process:
    norms, ones = np.sum(x**2, axis=1) + _TIP**2 / 2, np.ones(len(x))
    squared = _product(np.c_[x, norms, ones], np.c_[-2 * x, ones, norms].T)
    # In float32 the search would magnify round-off, and the answer depend on the threads.
    distance = np.sqrt(squared.clip(_TIP**2, out=squared), out=squared)
    kernel = np.exp(-distance)
    slope = np.divide(kernel, distance, out=distance)
    np.fill_diagonal(slope, 0)
    if together is not None:
        kernel += noises[1] * together
    kernel[np.diag_indices(len(x))] += noises[0] + _LEAST_NOISE
    factor = lapack.dpotrf(kernel.T, overwrite_a=True)[0]  # pyright: ignore[reportAttributeAccessIssue]
    log_determinant = 2 * np.log(factor.diagonal()).sum()
    upper = lapack.dpotri(factor, overwrite_c=True)[0]  # pyright: ignore[reportAttributeAccessIssue]
    precision = upper + upper.T
    precision[np.diag_indices(len(x))] /= 2
    dual = _product(precision, y)
    misfit = float(np.vdot(y, dual))
    return _Process(x, slope, precision, dual, noises, misfit, log_determinant)


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """In SciPy's threads, as the factorization is: NumPy's would spin beside them."""
    return blas.dgemm(1, right.T, left.T).T  # pyright: ignore[reportAttributeAccessIssue]


def _information(at: _Process, members: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The average information of one output about the log weights, with the noise and size free."""
    information = 0
    for dual, target in zip(at.dual.T[..., None], y.T[..., None], strict=True):
        near = [at.slope @ (dual * power) for power in (1, at.x, at.x**2)]
        spread = at.x**2 * near[0] - 2 * at.x * near[1] + near[2]
        moves = np.hstack([target, dual, spread @ members])
        information = information + moves.T @ at.precision @ moves
    information = np.asarray(information) * len(y) / (2 * at.misfit)
    free, mixed = information[:2, :2], information[:2, 2:]
    return information[2:, 2:] - mixed.T @ np.linalg.lstsq(free, mixed)[0]


def _sensitivities(at: _Process, direction: Float[np.ndarray, " features"]) -> np.ndarray:
    """The squared slope of each row's held-out output in the log weights, over its variance."""
    norms, diagonal = at.x**2 @ direction, at.precision.diagonal()[:, None]
    change = at.slope * (norms[:, None] + norms - 2 * (at.x * direction) @ at.x.T)
    pulled = at.precision.astype(np.float32) @ change.astype(np.float32)
    own = np.einsum("ij,ij->i", pulled, at.precision)[:, None] / diagonal
    moved = at.precision @ (change @ at.dual) - own * at.dual
    return np.sum(moved**2 / diagonal, axis=1) * len(norms) / at.misfit
