"""From matrices to modes: the eigenvalues of a covariance and the target's power on each."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float
from sdrm._backend.arithmetic import divide_or, safe_sqrt
from sdrm._backend.dispatch import dispatched
from sdrm._backend.operations import matmul
from sdrm._backend.rules import FINITE, NON_NEGATIVE, AnyArray, Numbers, is_traced, require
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


class Clusters(NamedTuple):
    """Two classes, labelled ±1, as Gaussian clusters with one covariance."""

    share: Array  # of the label 1
    centre: Array | None  # the inputs' mean along each mode, whitened and signed like the teacher
    chosen: Array  # false only where traced labels turn out not to be two classes


class Classes(NamedTuple):
    """A data set's two classes, with the target power and the noise of their labels of ±1."""

    clusters: Clusters
    power: Array
    noise: Array


def of_data(x: Numbers, y: Numbers) -> tuple[Population, Array, Classes | None]:
    """The modes of the second moments, the noise that the best linear fit leaves, any classes."""
    data = prepare(x, y)
    require_decomposable("the shorter side of x", min(data.x.shape))
    modes, noise = _second_moments(data.x, data.y)
    possible = data.y.shape[1] <= 2 and (is_traced(data.y) or _signs(np.asarray(data.y))[1])
    return modes, noise, _classes(data.x, data.y, modes, noise) if possible else None


def _signs(y: AnyArray) -> tuple[Array, Array]:
    """Labels of ±1, and whether they say all: the rows take two values."""
    high, low = (y == y[y[:, -1].argmax()]).all(1), (y == y[y[:, -1].argmin()]).all(1)
    return 2 * high.astype(y.dtype) - 1, (high ^ low).all()


@dispatched(work=lambda x, *_: x.size / 16)
def _classes(x: Array, y: Array, modes: Population, noise: Array) -> Classes:
    (signs, chosen), values, basis = (
        _signs(y),
        modes.coordinates.eigenvalues,
        modes.coordinates.basis,
    )
    assert basis is not None
    means = matmul(matmul(xp.stack([signs, xp.ones_like(signs)]), x), basis) / len(x)
    means = divide_or(means, safe_sqrt(values), 0.0)
    teacher, centre = xp.pad(means, ((0, 0), (0, len(modes.power) - len(values))))
    left = xp.where(xp.sum(values > 0) < len(x), xp.maximum(1 - xp.sum(teacher**2), 0), 0)
    share, centre = (1 + chosen * signs.mean()) / 2, chosen * xp.where(teacher < 0, -centre, centre)
    power, noise = xp.where(chosen, teacher**2, modes.power), xp.where(chosen, left, noise)
    return Classes(Clusters(share, centre, chosen), power, noise)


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
