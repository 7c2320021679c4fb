"""Ridge fits to one training set: by a `RidgePath` for many ridges, or a Cholesky factor for each.

Only the factors have derivatives in the data at any spectrum, and accelerators batch them well.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import replaced
from sdrm._backend.arithmetic import divide, divide_or
from sdrm._backend.operations import matmul, triangular_inverse
from sdrm._ridge.path import RidgePath

# How many Cholesky factors, with their inverses, take as long as one eigendecomposition.
_FACTORS_ON_CPU, _FACTORS_ON_ACCELERATOR = 2, 16


class Design(NamedTuple):
    """A training set.

    Rows that are not `present` are padding, and zero. The others are scaled so that a mean over all
    rows is the mean over the real ones. For an intercept, both sides are already centred.
    """

    matrix: Float[Array, "rows columns"]  # the features, or the kernel between the rows
    labels: Float[Array, "rows outputs"]
    is_gram: bool = False
    present: Bool[Array, " rows"] | None = None
    intercept: bool = False

    @staticmethod
    def of(
        matrix: Array, labels: Array, is_gram: bool, intercept: bool, present: Array | None = None
    ) -> "Design":
        """From rows as they were given."""
        present = xp.ones(len(matrix), bool) if present is None else present
        share = xp.maximum(present.mean(dtype=matrix.dtype), 1 / len(present))

        def tidied(rows: Array) -> Array:
            rows = xp.where(present[:, None], rows, 0)
            if intercept:
                rows = xp.where(present[:, None], rows - rows.mean(0, keepdims=True) / share, 0)
            return rows / xp.sqrt(share)

        matrix = tidied(tidied(matrix).T) if is_gram else tidied(matrix)
        return Design(matrix, tidied(labels), is_gram, present, intercept)

    @property
    def mask(self) -> Bool[Array, " rows"]:
        return xp.ones(len(self.matrix), bool) if self.present is None else self.present

    @property
    def samples(self) -> Float[Array, ""]:
        return xp.maximum(self.mask.sum(), 1).astype(self.matrix.dtype)

    @property
    def is_dual(self) -> bool:
        """Whether the smaller square matrix is the one between rows."""
        return self.is_gram or len(self.matrix) <= self.matrix.shape[1]

    def square(self) -> Array:
        """That matrix, over the number of rows."""
        x = self.matrix
        return (x if self.is_gram else matmul(*((x, x.T) if self.is_dual else (x.T, x)))) / len(x)


class Fits(NamedTuple):
    """Along the first axis, one for each ridge; `RidgePath` defines each."""

    coefficients: Float[Array, "ridges columns outputs"]
    train_error: Float[Array, "ridges outputs"]
    gcv: Float[Array, "ridges outputs"]
    kappa: Float[Array, " ridges"]
    degrees_of_freedom: Float[Array, " ridges"]
    loo: Float[Array, "ridges outputs"] | None = None


def prefers_cholesky(ridges: ArrayLike, trace: ArrayLike, platform: str = "cpu") -> bool:
    """Whether factors are faster, and as good, for features of that mean squared norm."""
    ridges, trace = np.asarray(ridges), np.asarray(trace)
    few = ridges.size <= (_FACTORS_ON_CPU if platform == "cpu" else _FACTORS_ON_ACCELERATOR)
    # A factor cannot tell a zero eigenvalue from round-off, and at a huge ridge it loses the few
    # degrees of freedom that are left.
    resolved = (ridges > np.finfo(ridges.dtype).eps ** 0.5 * trace) & (ridges <= 10 * trace)
    return few and bool(resolved.all())


def by_eigenvalues(design: Design, ridges: Float[Array, " ridges"]) -> Fits:
    """The fits with no intercept, at any ridges that leave the loss a minimum."""
    build = RidgePath.from_gram if design.is_gram else RidgePath.from_features
    path = build(design.matrix, design.labels)
    ridges = xp.where(ridges > -path.smallest, ridges, np.nan)
    # Padding adds dimensions that no fit reaches.
    share = design.samples / path.samples
    nullity = xp.maximum(path.nullity - (path.samples - design.samples), 0)
    remainder = xp.where(nullity > 0, path.remainder, 0)
    parts = [
        replaced(path, projections=along[:, None], remainder=rest[:, None], nullity=nullity)
        for along, rest in zip(path.projections.T, remainder.T, strict=True)
    ]
    return Fits(
        path.coefficients(ridges),
        xp.stack([part.train_error(ridges) for part in parts], -1),
        xp.stack([part.gcv(ridges) for part in parts], -1) * share**2,
        parts[0].kappa(ridges) * share,
        path.degrees_of_freedom(ridges),
    )


def by_cholesky(design: Design, ridges: Float[Array, " ridges"], loo: bool = False) -> Fits:
    """The fits at ridges that keep a factor real."""
    x, y, is_gram, _, intercept = design
    (rows, columns), present, samples = x.shape, design.mask, design.samples
    square, eps = design.square(), xp.finfo(x.dtype).eps
    unit = xp.stop_gradient(xp.trace(square) + ridges[:, None, None])
    unit = xp.where(unit > 0, unit, 1)
    shift, identity = divide(ridges[:, None, None], unit), xp.eye(len(square), dtype=x.dtype)
    added = shift * identity
    if design.is_dual:
        added = xp.where(present, shift, 1) * identity
        if intercept:  # Centring leaves the constant vector in the null space, so it is lifted.
            added = added + xp.outer(present, present).astype(x.dtype) / samples
    root = triangular_inverse(xp.linalg.cholesky(square / unit + added))
    solved = matmul(root.mT, matmul(root, y if design.is_dual else matmul(x.T, y)))
    coefficients, shift, diagonal = solved / unit / rows, shift[:, 0], xp.sum(root**2, 1)

    # Residuals and one minus each leverage, both over `factor`, so that they have limits at zero.
    if design.is_dual:
        residuals, slack, factor = solved, diagonal - intercept / samples / (1 + shift), shift[:, 0]
        coefficients = coefficients if is_gram else matmul(x.T, coefficients)
    else:
        residuals, factor = y - matmul(x, coefficients), xp.ones_like(ridges)
        if loo:
            learned = xp.sum(matmul(root, x.T / xp.sqrt(unit * rows)) ** 2, 1)
        else:  # Their mean is all that is needed, and far cheaper.
            learned = (columns - xp.sum(shift * diagonal, -1, keepdims=True)) / samples
        slack = 1 - intercept / samples - learned
    slack = xp.maximum(slack, eps)
    total, squares = xp.sum(xp.where(present, slack, 0), -1), xp.mean(residuals**2, 1)
    boost = divide_or(samples + 0 * total, total, 0.0)
    return Fits(
        coefficients,
        squares * factor[:, None] ** 2,
        squares * boost[:, None] ** 2,
        (unit[:, 0, 0] if design.is_dual else ridges) * boost * (1 - intercept / samples),
        samples - intercept - factor * total,
        xp.mean(divide(residuals, slack[..., None]) ** 2, 1) if loo else None,
    )


def at_least(ridge: Array, floor: Array) -> Array:
    """The larger of the two, keeping its slope in `ridge` so that an optimizer can climb back."""
    return xp.stop_gradient(xp.maximum(ridge, floor)) + (ridge - xp.stop_gradient(ridge))
