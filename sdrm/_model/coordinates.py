"""The coordinates that a task was given in, and test distributions stated in them."""

from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float
from sdrm._backend.arithmetic import divide_or, safe_sqrt
from sdrm._backend.dispatch import dispatched
from sdrm._backend.operations import matmul
from sdrm._backend.rules import FINITE, NON_NEGATIVE, Numbers, is_traced, require
from sdrm._model.leading_modes import drawn_dim, leading_modes
from sdrm._model.spectrum import LARGEST_MATRIX, MOST_LISTED, Spectrum
from sdrm._model.target import Target
from sdrm._numerics.eigen import round_off
from sdrm._ridge.dataset import require_gram


class Shift(NamedTuple):
    """Test inputs and their teacher. `hidden` is target power that no coordinate carries."""

    covariance: Array
    teacher: Float[Array, "dim outputs"]
    hidden: Array


class Coordinates(eqx.Module):
    """How weights on a task's modes become weights on its inputs."""

    eigenvalues: Float[Array, " modes"]
    best: Float[Array, "modes outputs"]  # the weights that endless data would give
    basis: Float[Array, "dim modes"] | None  # None if the modes are the coordinates
    teacher: Float[Array, "dim *outputs"]
    hidden: Array  # as in `Shift`
    noise: Array | None = None  # the covariance of a feature map's noise, between modes
    # Whether the basis, then orthonormal, leaves out the directions of zero variance.
    partial: bool = eqx.field(static=True, default=False)

    def shift(self, covariance: Numbers, teacher: Numbers | None) -> Shift:
        """A checked test distribution."""
        covariance = as_covariance("covariance", covariance, len(self.teacher))
        require_semidefinite("covariance", covariance)
        if teacher is not None:
            teacher = as_float("teacher", teacher, FINITE)
            if teacher.shape != self.teacher.shape:
                raise ValueError(
                    f"teacher must have the task's shape {self.teacher.shape}, got {teacher.shape}"
                )
        return _shift(self, covariance, teacher)

    def placed(self, weights: Float[Array, "... modes outputs"]) -> Float[Array, "... dim outputs"]:
        return weights if self.basis is None else _times(self.basis, weights)

    def as_given(self, weights: Float[Array, "... dim outputs"]) -> Array:
        """Without the axis of outputs, if the teacher had none."""
        return weights[..., 0] if self.teacher.ndim == 1 else weights

    def variances(self, covariance: Array) -> tuple[Float[Array, " modes"], Array]:
        """The variance of such inputs along each mode, and in all that the basis leaves out."""
        own = diagonal(covariance, len(self.teacher))
        if self.basis is None:
            return own, xp.zeros_like(own[0])
        along = xp.sum(self.basis * applied(covariance, self.basis), 0)
        return along, xp.maximum(xp.sum(own) - xp.sum(along), 0) * self.partial


def eigenbasis(spectrum: Spectrum, target: Target) -> Coordinates:
    """Those of a task that was given by its modes, as `Task.sample` draws it."""
    dim = np.inf if spectrum._infinite else drawn_dim(spectrum, None)
    if dim > MOST_LISTED:
        raise ValueError(
            f"the weights of a task of dimension {dim:g} are too many to list "
            f"(the limit is {MOST_LISTED:,}); give it a smaller dim"
        )
    return _eigenbasis(spectrum, target, int(dim))


@dispatched(static=["dim"], work=lambda spectrum, target, dim: dim)
def _eigenbasis(spectrum: Spectrum, target: Target, dim: int) -> Coordinates:
    values, power, _, hidden = leading_modes(spectrum, target, dim)
    carried = (values > 0) & (power > 0)
    teacher = safe_sqrt(xp.where(carried, divide_or(power, values, 1.0), 0))
    hidden = hidden + xp.sum(xp.where(values > 0, 0, power))
    return Coordinates(values, teacher[:, None], None, teacher, hidden)


@dispatched(work=lambda *_: 0)
def _shift(coordinates: Coordinates, covariance: Array, teacher: Array | None) -> Shift:
    hidden = coordinates.hidden * (teacher is None)
    teacher = coordinates.teacher if teacher is None else teacher
    return Shift(covariance, teacher.reshape(len(teacher), -1), hidden)


def applied(covariance: Array, columns: Float[Array, "... dim outputs"]) -> Array:
    """Σ times the columns, for a matrix, a diagonal or one variance."""
    return _times(covariance, columns) if covariance.ndim == 2 else covariance[..., None] * columns


def mean_square(covariance: Array, weights: Float[Array, "... dim outputs"]) -> Array:
    """wᵀΣw, summed over outputs."""
    return xp.sum(weights * applied(covariance, weights), (-2, -1))


def diagonal(covariance: Array, dim: int) -> Float[Array, " dim"]:
    return xp.diagonal(covariance) if covariance.ndim == 2 else xp.broadcast_to(covariance, (dim,))


def _times(matrix: Array, columns: Array) -> Array:
    # As one product, which NumPy would otherwise repeat for every point of a grid.
    columns = xp.moveaxis(columns, -2, 0)
    product = matmul(matrix, columns.reshape(len(columns), -1))
    return xp.moveaxis(product.reshape(len(matrix), *columns.shape[1:]), 0, -2)


def as_covariance(name: str, value: Numbers, size: int | None = None) -> Array:
    """A symmetric matrix or, where `size` is known, also its diagonal or one variance."""
    array = as_float(name, value, FINITE)
    if size is not None and array.shape in ((), (size,)):
        require(name, array, NON_NEGATIVE)
        return array
    if array.ndim != 2 or array.shape != (size or len(array),) * 2:
        wanted = "a square matrix" if size is None else f"of shape ({size}, {size}) or ({size},)"
        raise ValueError(f"{name} must be {wanted}, got shape {array.shape}")
    require_decomposable(f"the side of {name}", len(array))
    require_gram(array)
    return array


def require_semidefinite(name: str, covariance: Array) -> None:
    """Refuse a concrete matrix with a negative eigenvalue beyond round-off."""
    if covariance.ndim == 2 and not is_traced(covariance):
        require(f"the eigenvalues of {name}", _lowest_eigenvalue(covariance), NON_NEGATIVE)


@dispatched(work=lambda covariance: 0)
def _lowest_eigenvalue(covariance: Array) -> Array:
    """Or zero, unless it is negative beyond round-off."""
    values = xp.linalg.eigvalsh(covariance)
    return xp.where(values[0] < -round_off(values), values[0], 0)


def require_decomposable(name: str, size: int) -> None:
    if size > LARGEST_MATRIX:
        raise ValueError(f"{name} must be at most {LARGEST_MATRIX:,}, got {size:,}")
