"""Several sources of data, each with its own inputs, teacher and label noise."""

from collections.abc import Sequence

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, replaced
from sdrm._backend.arithmetic import divide_or
from sdrm._backend.derivatives import custom_jvp
from sdrm._backend.dispatch import dispatched
from sdrm._backend.operations import matmul
from sdrm._backend.rules import (
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    Numbers,
    Rule,
    is_traced,
    require,
    screen,
)
from sdrm._model.coordinates import as_covariance, require_semidefinite
from sdrm._model.task import Task
from sdrm._numerics.eigen import round_off
from sdrm._ridge.dataset import prepare


class Mixture(eqx.Module):
    """Sources whose samples are pooled for one ridge fit. Traceable.

    Args:
        spectra: Each source's input variances in a basis that they share, of shape (sources, D);
            or any covariance matrices, (sources, D, D).
        teachers: Of shape (sources, D) or (sources, D, outputs); or (D,) if they share one.
        noises: The variance of each source's label noise, or one for all.
    """

    spectra: Float[Array, "sources dim ..."]
    teachers: Float[Array, "sources dim *outputs"]
    noises: Float[Array, " sources"]

    def __init__(self, spectra: Numbers, teachers: Numbers, noises: Numbers = 0.0):
        spectra = as_float("spectra", spectra, FINITE)
        if spectra.ndim not in (2, 3) or not spectra.size:
            raise ValueError(
                f"spectra must have shape (sources, D) or (sources, D, D), got {spectra.shape}"
            )
        count, dim = spectra.shape[:2]
        if spectra.ndim == 2:
            require("spectra", spectra, NON_NEGATIVE)
        else:
            for index, matrix in enumerate(spectra if is_traced(spectra) else np.asarray(spectra)):
                name = f"spectra[{index}]"
                require_semidefinite(name, as_covariance(name, matrix))
        if not is_traced(spectra):
            require("the largest entry of spectra", np.max(np.asarray(spectra)), POSITIVE)
        teachers = as_float("teachers", teachers, FINITE)
        if teachers.shape != (dim,) and (teachers.shape[:2] != (count, dim) or teachers.ndim > 3):
            raise ValueError(
                f"teachers must have shape ({count}, {dim}), ({count}, {dim}, outputs) or "
                f"({dim},), got {teachers.shape}"
            )
        noises = as_float("noises", noises, NON_NEGATIVE)
        if noises.shape not in ((), (count,)):
            raise ValueError(f"noises must be one number or {count}, got shape {noises.shape}")
        self.spectra, self.teachers, self.noises = spectra, teachers, noises

    @staticmethod
    def from_data(sources: Sequence[tuple[Numbers, Numbers]]) -> "Mixture":
        """Large data sets `(x, y)`, each taken as a population, as `Task.from_data` takes one."""
        sets = [prepare(x, y) for x, y in sources]
        shapes = [(data.x.shape[1], data.y.shape[1]) for data in sets]
        if len(set(shapes)) != 1:
            raise ValueError(f"sources must agree in their (inputs, outputs), got {shapes}")
        tasks = [Task.from_data(data.x, data.y) for data in sets]
        parts = [
            (data.x, t._coordinates().teacher, t.noise) for data, t in zip(sets, tasks, strict=True)
        ]
        return Mixture(*_stacked(parts))

    def _screened(self) -> tuple["Mixture", Array, Array]:
        """A valid mixture with every axis spelled out, its covariances' roots, and its fault."""
        count, dim = self.spectra.shape[:2]
        spectra, faults = screen(self.spectra, NON_NEGATIVE if self.spectra.ndim == 2 else FINITE)
        (teachers, teacher_faults), (noises, noise_faults) = (
            screen(self.teachers, FINITE),
            screen(self.noises, NON_NEGATIVE),
        )
        fault = xp.sum(faults) + xp.sum(teacher_faults) + xp.sum(noise_faults)
        teachers = teachers.reshape(1 if teachers.ndim == 1 else count, dim, -1)
        teachers = xp.broadcast_to(teachers, (count, *teachers.shape[1:]))
        roots = xp.map(_root, spectra) if spectra.ndim == 3 else _lengths(spectra)
        fields = {"teachers": teachers, "noises": xp.broadcast_to(noises, (count,))}
        return replaced(self, spectra=spectra, **fields), roots, fault + 0 * xp.sum(roots)

    def __repr__(self) -> str:
        count, dim = self.spectra.shape[:2]
        return f"Mixture({count} sources of dimension {dim})"


def per_source(mixture: Mixture, name: str, value: Numbers, rule: Rule) -> Array:
    """An argument with one entry for each source along its last axis."""
    if not isinstance(mixture, Mixture):
        raise ValueError(f"mixture must be a Mixture, got {type(mixture).__name__}")
    array = as_float(name, value, rule)
    if array.shape[-1:] != mixture.spectra.shape[:1]:
        raise ValueError(
            f"{name} must have one entry for each of the {len(mixture.spectra)} sources along its "
            f"last axis, got shape {array.shape}"
        )
    return array


def checked_samples(mixture: Mixture, samples: Numbers) -> Array:
    """The count from each source, with every concrete argument checked."""
    samples = per_source(mixture, "samples", samples, NON_NEGATIVE)
    if not is_traced(samples):
        require("the sum of samples over the sources", np.asarray(samples).sum(-1), POSITIVE)
    return samples


@dispatched()
def _stacked(parts: list[tuple[Array, Array, Array]]) -> list[Array]:
    moments = [(matmul(x.T, x) / len(x), *rest) for x, *rest in parts]
    return [xp.stack(each) for each in zip(*moments, strict=True)]


def _lengths(variances: Array) -> Array:
    return xp.where(variances == 0, 0, xp.sqrt(xp.where(variances == 0, 1, variances)))


def _root_modes(matrix: Array) -> tuple[Array, Array]:
    values, vectors = xp.linalg.eigh(matrix)
    return _lengths(xp.where(abs(values) <= round_off(values), 0, values)), vectors


@custom_jvp
def _root(matrix: Array) -> Array:
    """The symmetric square root, with round-off set to zero; NaN if there is none."""
    lengths, vectors = _root_modes(matrix)
    return matmul(vectors * lengths, vectors.T)


@_root.defjvp
def _root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Unlike the eigenvectors, the root has a derivative where eigenvalues repeat.
    lengths, vectors = _root_modes(*primals)
    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, vectors))
    change = change * divide_or(xp.ones_like(change), lengths[:, None] + lengths, 0.0)
    return _root(*primals), matmul(vectors, matmul(change, vectors.T))
