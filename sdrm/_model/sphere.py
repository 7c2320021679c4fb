"""Dot-product kernels on the unit sphere, whose eigenspaces are the harmonics of each degree."""

import functools
import math
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_count, as_float
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.dispatch import dispatched
from sdrm._backend.operations import matmul
from sdrm._backend.rules import FINITE, NON_NEGATIVE, Numbers, require
from sdrm._numerics.quadrature import gauss_legendre
from sdrm._ridge.custom_kernels import _Function
from sdrm._ridge.dataset import resolve_kernel
from sdrm._ridge.kernels import AbstractKernel

_DEGREES = 512
_MOST_DEGREES = 4096


class DotProduct(AbstractKernel):
    """A function of the inner product of unit vectors."""

    function: _Function

    def __init__(self, function: Callable[[Array], Array]):
        self.function = _Function(function)

    def evaluate(self, a: Array, b: Array) -> Array:
        cosines = jnp.clip(matmul(a, b.T), -1, 1)
        return jnp.broadcast_to(jnp.asarray(self.function(cosines), a.dtype), cosines.shape)


class Sphere(eqx.Module):
    """A kernel and a target on the unit sphere in `dim` dimensions."""

    kernel: AbstractKernel
    power: Float[Array, " degrees"]
    dim: int = eqx.field(static=True)

    def __init__(
        self,
        kernel: str | AbstractKernel | Callable[[Array], Array],
        dim: int,
        target_power: Numbers,
    ):
        self.dim = as_count("dim", dim, 2)
        self.power = jnp.atleast_1d(as_float("target_power", target_power, NON_NEGATIVE))
        if self.power.ndim != 1 or not self.power.size:
            raise ValueError(f"target_power must have one entry per degree, got {self.power.shape}")
        if callable(kernel) and not isinstance(kernel, AbstractKernel | type):
            self.kernel = DotProduct(kernel)
        else:
            # Named kernels take the median distance, which is that of orthogonal points.
            self.kernel = resolve_kernel(kernel, as_float("points", [[1, 0], [0, 1]]))

    def modes(self, degrees: int | None) -> tuple[Array, Array, Array]:
        """The eigenvalue, target power and multiplicity of each degree, then of the rest."""
        most = _DEGREES if degrees is None else as_count("degrees", degrees)
        if most > _MOST_DEGREES:
            raise ValueError(f"degrees must be at most {_MOST_DEGREES}, got {most}")
        profile, traces, modes = self._modes(most)
        require("the kernel", profile, FINITE)
        require(
            "the kernel's trace in each degree (is it positive definite?)", traces, NON_NEGATIVE
        )
        return modes

    @dispatched(static=["most"])
    def _modes(self, most: int) -> tuple[Array, Array, tuple[Array, Array, Array]]:
        dtype, eps = self.power.dtype, float(xp.precision(self.power).eps)
        # Round-off in a degree's trace grows as the root of its multiplicity.
        counts = _multiplicities(self.dim, most, 1 / eps)
        angles, projector = _projector(self.dim, len(counts))

        circle = np.stack([np.cos(angles), np.sin(angles)], -1)
        points = xp.asarray(np.concatenate([[[1, 0]], circle]), dtype)
        profile = self.kernel._between(points[:1], points)[0]
        traces = matmul(xp.asarray(projector * np.sqrt(counts)[:, None], dtype), profile[1:])
        size = matmul(xp.asarray(projector[0], dtype), profile[1:] ** 2) ** 0.5
        error = xp.asarray(eps * np.sqrt(counts) * (16 + np.arange(len(counts))), dtype) * size
        traces = xp.where(abs(traces) > error, traces, 0)
        rest = profile[0] - xp.sum(traces)
        floor = xp.sum(xp.where(traces != 0, error, 0)) + 16 * eps * profile[0]
        traces = xp.append(traces, xp.where(abs(rest) > floor, rest, 0))

        # The rest is spread so thinly that it acts as a ridge.
        multiplicities = xp.asarray(np.append(counts, 1e6 * max(counts.sum(), 1e6)), dtype)
        power = xp.pad(self.power, (0, max(len(counts) - len(self.power), 0)))
        power = xp.append(power[: len(counts)], xp.sum(power[len(counts) :]))
        return profile, traces, (traces / multiplicities, power, multiplicities)

    def harmonics(self, cosines: Array) -> Array:
        """Σ √p times the zonal harmonic of unit variance, over the target's degrees."""
        amplitudes = safe_sqrt(self.power).astype(cosines.dtype)
        couplings = xp.asarray(_couplings(self.dim, len(self.power)), cosines.dtype)

        def climb(degree: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            previous, current, total = state
            following = (cosines * current - couplings[degree] * previous) / couplings[degree + 1]
            return current, following, total + amplitudes[degree] * current

        state = (xp.zeros_like(cosines), xp.ones_like(cosines), xp.zeros_like(cosines))
        return xp.fori_loop(0, len(amplitudes), climb, state)[2]


def _multiplicities(dim: int, degrees: int, largest: float) -> np.ndarray:
    counts = [1]
    for degree in range(1, degrees):
        count = math.comb(dim + degree - 1, degree) - math.comb(dim + degree - 3, dim - 1)
        if count > largest and degree > 1:
            break
        counts.append(count)
    return np.array(counts, float)


def _couplings(dim: int, degrees: int) -> np.ndarray:
    """The c with t q_l = c_{l+1} q_{l+1} + c_l q_{l-1}, for orthonormal Gegenbauer polynomials."""
    k = np.arange(2, degrees + 1)
    later = k * (k + dim - 3) / ((2 * k + dim - 2) * (2 * k + dim - 4))
    return np.sqrt(np.concatenate([[0, 1 / dim], later]))


@functools.lru_cache(maxsize=4)
def _projector(dim: int, degrees: int) -> tuple[np.ndarray, np.ndarray]:
    """Angles, and the weights on them that give the mean of a function times each polynomial.

    Kernels with a cusp at zero distance are smooth in the angle, unlike in its cosine.
    """
    reach = min(np.pi / 2, (12 + 2 * degrees**0.5) / dim**0.5)
    edges = np.linspace(-reach, reach, 33 + degrees // 2)
    latitudes, weights = gauss_legendre(edges, 16)
    cosines = np.sin(latitudes)
    weights = weights * np.exp((dim - 2) / 2 * np.log1p(-(cosines**2)))
    couplings = _couplings(dim, degrees)
    rows = [np.zeros_like(weights), weights / weights.sum()]
    for degree in range(1, degrees):
        rows.append((cosines * rows[-1] - couplings[degree - 1] * rows[-2]) / couplings[degree])
    return np.pi / 2 - latitudes, np.stack(rows[1:])
