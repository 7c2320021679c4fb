"""From matrices to modes: the eigenvalues of a covariance and the target's power on each."""

from typing import NamedTuple

from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float
from sdrm._backend.arithmetic import divide_or
from sdrm._backend.dispatch import dispatched
from sdrm._backend.operations import matmul
from sdrm._backend.rules import FINITE, NON_NEGATIVE, Numbers, require
from sdrm._model.coordinates import (
    Coordinates,
    applied,
    as_covariance,
    mean_square,
    require_decomposable,
)
from sdrm._numerics.eigen import eigh_for_targets
from sdrm._ridge.dataset import prepare


class Population(NamedTuple):
    eigenvalues: Array
    power: Array
    multiplicities: Array | None
    coordinates: Coordinates


def of_data(x: Numbers, y: Numbers) -> tuple[Population, Array]:
    """The modes of a data set's second moments, and the noise that its best linear fit leaves."""
    data = prepare(x, y)
    require_decomposable("the shorter side of x", min(data.x.shape))
    return _second_moments(data.x, data.y)


@dispatched()
def _second_moments(x: Array, y: Array) -> tuple[Population, Array]:
    rows, columns = x.shape
    if rows >= columns:
        values, overlaps, basis = _decompose(matmul(x.T, x) / rows, matmul(x.T, y) / rows)
        best = divide_or(overlaps, values[:, None], 0.0)
        power, fitted = xp.sum(best * overlaps, -1), matmul(x, matmul(basis, best))
    else:
        values, overlaps, vectors = _decompose(matmul(x, x.T) / rows, y)
        overlaps = xp.where(values[:, None] > 0, overlaps, 0)
        power, fitted = xp.sum(overlaps**2, -1) / rows, matmul(vectors, overlaps)
        scales = xp.where(values > 0, xp.where(values > 0, rows * values, 1) ** -0.5, 0)
        basis, best = matmul(x.T, vectors * scales), overlaps * scales[:, None]
    noise = xp.sum((y - fitted) ** 2) / rows
    noise = xp.where(xp.sum(values > 0) < rows, noise, 0)
    teacher = matmul(basis, best[:, 0] if y.shape[1] == 1 else best)
    given = Coordinates(values, best, basis, teacher, xp.zeros_like(noise), partial=rows < columns)
    if rows >= columns:
        return Population(values, power, None, given), noise
    multiplicities = xp.asarray([1] * rows + [columns - rows], x.dtype)
    return Population(xp.pad(values, (0, 1)), xp.pad(power, (0, 1)), multiplicities, given), noise


def of_covariance(covariance: Numbers, teacher: Numbers) -> Population:
    """The modes of a covariance matrix and a teacher."""
    covariance = as_covariance("covariance", covariance)
    modes = _covariance_modes(covariance, _as_teacher(teacher, len(covariance)))
    require("the eigenvalues of covariance", modes.eigenvalues, NON_NEGATIVE)
    return modes


@dispatched()
def _covariance_modes(covariance: Array, teacher: Array) -> Population:
    values, best, basis = _decompose(covariance, teacher.reshape(len(teacher), -1))
    given = Coordinates(values, best, basis, teacher, xp.zeros_like(values[0]))
    return Population(values, values * xp.sum(best**2, -1), None, given)


def of_feature_map(
    covariance: Numbers, teacher: Numbers, feature_map: Numbers, feature_noise: Numbers
) -> Population:
    """The modes that fixed, noisy features see."""
    features = as_float("feature_map", feature_map, FINITE)
    if features.ndim != 2:
        raise ValueError(f"feature_map must have shape (dim, width), got {features.shape}")
    dim, width = features.shape
    require_decomposable("the width of feature_map", width)
    modes = _feature_modes(
        features,
        as_covariance("covariance", covariance, dim),
        _as_teacher(teacher, dim),
        as_covariance("feature_noise", feature_noise, width),
    )
    require("the eigenvalues of the features' covariance", modes.eigenvalues, NON_NEGATIVE)
    return modes._replace(multiplicities=as_float("multiplicities", [1] * width + [0]))


@dispatched()
def _feature_modes(features: Array, covariance: Array, teacher: Array, noise: Array) -> Population:
    width, columns = features.shape[1], teacher.reshape(len(teacher), -1)
    seen = matmul(features.T, applied(covariance, features))
    seen = seen + applied(noise, xp.eye(width, dtype=seen.dtype))
    values, overlaps, vectors = _decompose(seen, matmul(features.T, applied(covariance, columns)))

    best, basis = divide_or(overlaps, values[:, None], 0.0), matmul(features, vectors)
    noise = matmul(vectors.T, applied(noise, vectors)) if noise.ndim else noise
    lost = mean_square(covariance, columns - matmul(basis, best)) + mean_square(noise, best)
    power = xp.sum(best * overlaps, -1)
    # Round-off left on a zero eigenvalue would act as noise, and diverge on the peak.
    lost = xp.where(abs(lost) > xp.precision(lost).eps * xp.sum(power), lost, 0)
    given = Coordinates(values, best, basis, teacher, xp.zeros_like(lost), noise)
    return Population(xp.pad(values, (0, 1)), xp.append(power, lost), None, given)


def _decompose(matrix: Array, targets: Array) -> tuple[Array, Array, Array]:
    """Descending eigenvalues with round-off set to zero, the targets in their basis, and that."""
    values, vectors = eigh_for_targets(matrix, targets)
    values, vectors = values[::-1], vectors[:, ::-1]
    return values, matmul(vectors.T, targets), vectors


def _as_teacher(value: Numbers, dim: int) -> Array:
    teacher = as_float("teacher", value, FINITE)
    if teacher.ndim not in (1, 2) or len(teacher) != dim:
        raise ValueError(
            f"teacher must have shape ({dim},) or ({dim}, outputs), got {teacher.shape}"
        )
    return teacher
