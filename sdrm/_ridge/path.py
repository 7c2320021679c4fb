"""One decomposition that serves the ridge fit (HᵀH + Pλ)⁻¹Hᵀy at every ridge λ, zero included.

Methods take ridges of any shape, which leads the shape of what they return. They are traceable,
and differentiable in the ridge. Eigenvectors have no derivative where eigenvalues repeat, so
derivatives in the data are taken by other means.
"""

from typing import NamedTuple

import equinox as eqx
from jaxtyping import Array, Bool, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import LeanModule
from sdrm._backend.arithmetic import divide, divide_or
from sdrm._backend.dispatch import compiled
from sdrm._backend.operations import matmul, thin_svd
from sdrm._backend.rules import AnyArray
from sdrm._numerics.eigen import round_off

# Multiples of eps below which one minus a leverage is round-off.
LEVERAGE_ROUND_OFF = 64


class _Modes(NamedTuple):
    """Eigenvalues, the columns that go with them, and how to turn those into coefficients."""

    eigenvalues: Array
    basis: Array
    readout: tuple[Array, ...]
    resolution: Array


def _decomposing(x: Array, y: Array, **options: bool) -> float:
    return x.size * min(x.shape) / 500


class RidgePath(LeanModule):
    """The fits of targets (P, C) by features (P, D) or by a Gram matrix, in its eigenbasis.

    Attributes:
        eigenvalues: The min(P, D) leading ones of K/P, ascending; zero below `resolution`.
        basis: Their eigenvectors, with a zero column for each zero eigenvalue.
        projections: The targets in that basis.
        remainder: The part of the targets that no fit reaches.
        slack: One minus each row's leverage at zero ridge.
        nullity: The dimensions that no fit reaches, which is the sum of `slack`.
        resolution: The least eigenvalue that round-off leaves distinct from zero.
        lowest: The least eigenvalue as computed, before any was set to zero.
    """

    eigenvalues: Float[Array, " R"]
    basis: Float[Array, "P R"]
    projections: Float[Array, "R C"]
    remainder: Float[Array, "P C"]
    slack: Float[Array, " P"]
    nullity: Float[Array, ""]
    resolution: Float[Array, ""]
    lowest: Float[Array, ""]
    intercept: bool = eqx.field(static=True)
    _readout: tuple[Array, ...]
    _input_mean: Array
    _target_mean: Array

    @staticmethod
    @compiled(static=["intercept", "svd"], work=_decomposing)
    def from_features(
        x: Float[Array, "P D"],
        y: Float[Array, "P C"],
        *,
        intercept: bool = False,
        svd: bool = False,
    ) -> "RidgePath":
        """By the smaller of the covariance and the Gram matrix; coefficients are (D, C) weights.

        With `svd`, a tall `x` is decomposed without squaring it. That costs a few times more, and
        resolves eigenvalues down to eps² of the largest, as columns in unlike units need.
        """
        mean = _mean(x, intercept)
        x = x - mean
        # A second pass keeps the mean's round-off from turning a constant column into a mode.
        x = x - _mean(x, intercept)
        if x.shape[1] < len(x):
            modes = _singular_modes(x) if svd else _covariance_modes(x)
        else:
            modes = _gram_modes(matmul(x, x.T))
            modes = modes._replace(readout=(*modes.readout, x.T))
        return _assemble(modes, y, mean, intercept)

    @staticmethod
    @compiled(static=["intercept"], work=_decomposing)
    def from_gram(
        gram: Float[Array, "P P"], y: Float[Array, "P C"], *, intercept: bool = False
    ) -> "RidgePath":
        """From the kernel between the rows, not divided by P; coefficients are (P, C) duals."""
        mean = _mean(gram, intercept)
        removed = mean.mean()
        modes = _gram_modes(gram - mean - mean.T + removed if intercept else gram, removed)
        return _assemble(modes, y, mean, intercept)

    @property
    def samples(self) -> int:
        return len(self.basis)

    @property
    def smallest(self) -> Float[Array, ""]:
        """The least eigenvalue above zero, or 1 if there is none."""
        least = xp.min(xp.where(self.eigenvalues > 0, self.eigenvalues, xp.inf))
        return xp.where(least < xp.inf, least, 1)

    @property
    def indefinite(self) -> Bool[Array, ""]:
        """Whether the matrix had a negative eigenvalue beyond round-off."""
        return self.lowest < -self.resolution

    @property
    def leaks(self) -> Bool[Array, ""]:
        """Whether a fit with no intercept nearly interpolates rows that were centred together.

        Each row is then minus the sum of the others, so leaving it out does not hide it.
        """
        centred = xp.sum(self.basis.sum(axis=0) ** 2) < 1e-3 * self.samples
        return centred & (self.nullity < self.samples / 10) & (not self.intercept)

    def coefficients(self, ridge: Array) -> Float[Array, "... M C"]:
        """The weights of the features, or of the rows' kernels; of least norm at zero ridge."""
        unit, shrinkage = self._shrinkage(ridge)
        values = divide(shrinkage, unit[..., None])[..., None] * self.projections
        # Side by side, all the ridges take one product, where NumPy would make one for each.
        values = xp.moveaxis(values, -2, 0)
        columns = values.reshape(len(values), -1)
        for matrix in self._readout:
            columns = matmul(matrix, columns)
        return xp.moveaxis(columns.reshape(len(columns), *values.shape[1:]), 0, -2)

    def predict(self, inputs: Float[Array, "Q M"], ridge: Array) -> Float[Array, "... Q C"]:
        """Predictions from new features, or from the kernel between new rows and the P rows."""
        return matmul(inputs - self._input_mean, self.coefficients(ridge)) + self._target_mean

    def degrees_of_freedom(self, ridge: AnyArray) -> AnyArray:
        """Σ μ/(μ + λ): the trace of the hat matrix, without the intercept's one."""
        return divide_or(self.eigenvalues, self.eigenvalues + ridge[..., None], 0.0).sum(axis=-1)

    def kappa(self, ridge: AnyArray) -> AnyArray:
        """1 / mean(1/(μ + λ)) over all P eigenvalues (P − 1 with an intercept)."""
        unit, shrinkage = self._shrinkage(ridge)
        weight = _weight(ridge, unit, self.nullity)
        dimensions = self.samples - self.intercept
        return unit * weight * dimensions / (self.nullity + weight * shrinkage.sum(axis=-1))

    def train_error(self, ridge: AnyArray) -> AnyArray:
        """The mean over rows of the squared residual, summed over outputs."""
        unit, shrinkage = self._shrinkage(ridge)
        return self._squared_residual(divide(ridge, unit)[..., None] * shrinkage) / self.samples

    def gcv(self, ridge: AnyArray) -> AnyArray:
        """The training error over (1 − mean leverage)², or its limit where both vanish."""
        unit, shrinkage = self._shrinkage(ridge)
        left = _weight(ridge, unit, self.nullity)[..., None] * shrinkage
        return self.samples * self._squared_residual(left) / (self.nullity + left.sum(axis=-1)) ** 2

    def loo_residuals(self, ridge: AnyArray) -> Float[Array, "... P C"]:
        """Each target minus its prediction from the other rows, at the same penalty Pλ."""
        unit, shrinkage = self._shrinkage(ridge)
        weight = _weight(ridge[..., None], unit[..., None], self.slack)
        diagonal = self.slack + weight * matmul(shrinkage, self.basis.T**2)
        shrunk = xp.moveaxis(shrinkage[..., None] * self.projections, -2, 0)
        reached = matmul(self.basis, shrunk.reshape(len(shrunk), -1))
        reached = xp.moveaxis(reached.reshape(-1, *shrunk.shape[1:]), 0, -2)
        return divide(self.remainder + weight[..., None] * reached, diagonal[..., None])

    def _shrinkage(self, ridge: Array) -> tuple[Array, Array]:
        """A unit, and unit/(μ + λ) for each mode: at most 1 at any scale, and 0 if μ is."""
        unit = xp.stop_gradient(self.smallest + ridge)
        kept = self.eigenvalues != 0
        shifted = xp.where(kept, self.eigenvalues, self.smallest) + ridge[..., None]
        return unit, xp.where(kept, divide(unit[..., None], shifted), 0)

    def _squared_residual(self, left: Array) -> Array:
        return xp.sum(self.remainder**2) + matmul(left**2, xp.sum(self.projections**2, axis=1))


def _weight(ridge: Array, unit: Array, unreached: Array) -> Array:
    # With nothing out of the fit's reach, the ridge cancels from a ratio that is 0/0 at zero.
    return xp.where(unreached > 0, divide(ridge, unit), 1)


def _mean(rows: Array, intercept: bool) -> Array:
    return rows.mean(axis=0, keepdims=True) if intercept else xp.zeros_like(rows[:1])


def _gram_modes(gram: Array, removed: Array | float = 0.0) -> _Modes:
    eigenvalues, basis = xp.linalg.eigh(gram / len(gram))
    return _Modes(eigenvalues, basis, (basis / len(gram),), round_off(eigenvalues, removed))


def _covariance_modes(x: Array) -> _Modes:
    eigenvalues, directions = xp.linalg.eigh(matmul(x.T, x) / len(x))
    lengths = xp.sqrt(xp.maximum(eigenvalues, 0) * len(x))[None]
    basis = divide_or(matmul(x, directions), lengths, 0.0)
    return _Modes(eigenvalues, basis, (directions * lengths / len(x),), round_off(eigenvalues))


def _singular_modes(x: Array) -> _Modes:
    basis, lengths, directions = thin_svd(x)
    basis, lengths, directions = basis[:, ::-1], lengths[::-1], directions[::-1].T
    readout = (directions * lengths[None] / len(x),)
    return _Modes(lengths**2 / len(x), basis, readout, round_off(lengths) ** 2 / len(x))


def _assemble(modes: _Modes, y: Array, input_mean: Array, intercept: bool) -> RidgePath:
    # Negated, so that a failed decomposition's NaN is kept and reaches every result.
    kept = ~(modes.eigenvalues <= modes.resolution)
    basis = xp.where(kept[None], modes.basis, 0)
    target_mean = _mean(y, intercept)
    y = y - target_mean
    projections = matmul(basis.T, y)
    nullity = xp.maximum(len(y) - intercept - kept.sum(), 0).astype(y.dtype)
    slack = 1 - intercept / len(y) - xp.sum(basis**2, axis=1)
    interpolated = (nullity == 0) | (slack < LEVERAGE_ROUND_OFF * xp.finfo(y.dtype).eps)
    return RidgePath(
        eigenvalues=xp.where(kept, modes.eigenvalues, 0),
        basis=basis,
        projections=projections,
        remainder=xp.where(interpolated[:, None], 0, y - matmul(basis, projections)),
        slack=xp.where(interpolated, 0, slack),
        nullity=nullity,
        resolution=modes.resolution,
        lowest=modes.eigenvalues[0],
        intercept=intercept,
        _readout=modes.readout,
        _input_mean=input_mean,
        _target_mean=target_mean,
    )
