"""Each row's error and leverage when it is left out of the fit, alone or with its group.

With A = (K/P + λ)⁻¹ on the rows left out, their residuals are A⁻¹(K/P + λ)⁻¹y, and the diagonal of
A⁻¹ is each row's own κ. Everything here runs on NumPy, at positive ridges.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sdrm._ridge.path import LEVERAGE_ROUND_OFF, RidgePath

Groups = Int[np.ndarray, " rows"] | None

_ROWS_AT_ONCE, _LEAST_STRATUM = 256, 16


class HeldOut(NamedTuple):
    """Each row's κ, its derivative in λ, and the row's residuals."""

    kappas: Float[np.ndarray, "ridges rows"]
    slopes: Float[np.ndarray, "ridges rows"]
    residuals: Float[np.ndarray, "ridges rows outputs"]


def hold_out(path: RidgePath, ridges: Float[np.ndarray, " ridges"], groups: Groups) -> HeldOut:
    """Leave out one row at a time, or the rows that share a number in `groups`."""
    basis, slack, ridge = np.asarray(path.basis), np.asarray(path.slack), ridges[:, None]
    inverse = 1 / (np.asarray(path.eigenvalues) + ridge)
    if groups is None:
        squares = basis.T**2
        kappas = 1 / (slack / ridge + inverse @ squares)
        slopes = kappas**2 * (slack / ridge**2 + inverse**2 @ squares)
        return HeldOut(kappas, slopes, np.asarray(path.loo_residuals(ridges)))

    kappas, slopes = np.empty((2, len(ridges), path.samples))
    residuals = np.moveaxis(
        np.tensordot(basis, inverse[..., None] * path.projections, (1, 1)), 1, 0
    )
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    for size in np.unique(sizes):
        rows = order[sizes[groups[order]] == size].reshape(-1, size)
        block = basis[rows]
        null, remainder = _out_of_reach(path, block, np.asarray(path.remainder)[rows])
        for at, (each, weights) in enumerate(zip(ridges, inverse, strict=True)):
            weighted = block * weights
            covariance = np.linalg.inv(null / each + weighted @ block.mT)
            slope = covariance @ (null / each**2 + weighted @ weighted.mT) @ covariance
            kappas[at, rows] = np.einsum("gii->gi", covariance)
            slopes[at, rows] = np.einsum("gii->gi", slope)
            residuals[at, rows] = covariance @ (remainder / each + residuals[at, rows])
    return HeldOut(kappas, slopes, residuals)


def learning_slope(path: RidgePath, ridge: float) -> float:
    """-dlog(error)/dlog(rows) at a fixed penalty: exactly, from leaving out every pair of rows."""
    basis, count = np.asarray(path.basis), path.samples
    kappas, _, residuals = (each[0] for each in hold_out(path, np.array([ridge]), None))
    losses, rise = np.sum(residuals**2, axis=1), 0.0
    scaled = basis * (1 / (np.asarray(path.eigenvalues) + ridge) - 1 / ridge)
    for rows in np.array_split(np.arange(count), count // _ROWS_AT_ONCE + 1):
        resolvent = scaled[rows] @ basis.T - path.intercept / (count * ridge)
        resolvent[np.arange(len(rows)), rows] = 0
        # Without row j too, row i's residual loses this multiple of j's, and is then magnified.
        pull = resolvent * kappas[rows, None]
        moved = losses[rows, None] - 2 * pull * (residuals[rows] @ residuals.T) + pull**2 * losses
        rise += np.sum(moved / (1 - pull * resolvent * kappas) ** 2 - losses[rows, None])
    return float(rise / losses.sum())


def group_sums(values: Float[np.ndarray, "... rows"], groups: Groups) -> np.ndarray:
    """The sum over each group's rows, which are independent where single rows are not."""
    if groups is None:
        return values
    order = np.argsort(groups, kind="stable")
    return np.add.reduceat(values[..., order], np.unique(groups[order], return_index=True)[1], -1)


def deal(strata: np.ndarray, groups: Groups, keys: np.ndarray | None = None) -> np.ndarray:
    """A card for each row, shared within a group: those with one remainder are a fair sample.

    With `keys` that tell the rows apart, the cards do not depend on the rows' order.
    """
    groups = np.arange(len(strata)) if groups is None else groups
    # Dealt evenly, the rows of a small class would meet less often than new rows do.
    strata = np.where(np.bincount(strata)[strata] < _LEAST_STRATUM, -1, strata)
    order = np.arange(groups.max() + 1) if keys is None else np.argsort(np.bincount(groups, keys))
    order = np.random.default_rng(0).permutation(order)
    kinds = np.bincount(groups, strata) / np.bincount(groups)
    return np.argsort(order[np.argsort(kinds[order], kind="stable")])[groups]


def _out_of_reach(
    path: RidgePath, block: np.ndarray, remainder: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's block of the projector on what no fit reaches, and the targets' part there."""
    null = np.eye(block.shape[1]) - path.intercept / path.samples - block @ block.mT
    values, vectors = np.linalg.eigh(null)
    # A tiny ridge would magnify the round-off.
    kept = (values > LEVERAGE_ROUND_OFF * np.finfo(float).eps) & (path.nullity > 0)
    vectors = vectors * kept[:, None]
    return vectors * values[:, None] @ vectors.mT, vectors @ (vectors.mT @ remainder)
