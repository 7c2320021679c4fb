"""One ridge fit to the pooled samples of several sources.

Source s gives the share π_s of the P samples, and has its own x_s, which for a lone source is λ/κ:

    A = λ + Σ π_s x_s Σ_s        x_s + n_s/P = 1        n_s = x_s tr Σ_s A⁻¹
    mean weights = A⁻¹ Σ π_s x_s Σ_s w_s
    E_s = σ_s² + (mean - w_s)ᵀ Σ_s (mean - w_s) + Σ_t π_t x_t² tr(Σ_s A⁻¹ Σ_t A⁻¹) E_t / P

The last line is a linear system for the test errors E. A source with no samples is only tested on.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, broadcast_shape
from sdrm._backend.arithmetic import divide
from sdrm._backend.chunks import map_points
from sdrm._backend.derivatives import Unknowns
from sdrm._backend.dispatch import dispatched
from sdrm._backend.operations import matmul
from sdrm._backend.rules import (
    NON_NEGATIVE,
    NON_NEGATIVE_OR_INFINITE,
    POSITIVE,
    Numbers,
    is_traced,
    screen,
)
from sdrm._model.mixture import Mixture, checked_samples
from sdrm._model.prediction import AbstractSolved, Status
from sdrm._numerics.newton import Sides, implicit_root, newton

# Elements in one intermediate array.
_BUDGET = 2**21
PerSource = Float[Array, "... sources"]


class MixturePrediction(AbstractSolved):
    """The errors of one fit on each source, which runs along the last axis.

    Attributes:
        excess_error: The mean squared distance from that source's teacher, on its inputs.
        test_error: `excess_error` plus its label noise.
        status: A `Status` for each entry.
    """

    excess_error: Array
    test_error: Array


class Sources(NamedTuple):
    """A valid mixture, in units of its largest trace."""

    spectra: Array  # diagonals, or the square roots of matrices
    teachers: Array
    noises: Array
    unit: Array
    fault: Array


class _Pool(NamedTuple):
    """The equations' numbers. Where x vanishes with the ridge, they are rescaled for x/λ."""

    spectra: Array
    shares: PerSource
    samples: Array
    ridge: Array
    scale: Array


def predict_mixture(mixture: Mixture, samples: Numbers, ridge: Numbers) -> MixturePrediction:
    """The error on each source of one ridge fit to samples from all of them. Traceable.

    Args:
        mixture: The sources.
        samples: How many each gives, along the last axis. One that gives none is a test set.
        ridge: As in `predict`, for the pooled samples; not negative. It broadcasts with the other
            axes of `samples`.
    """
    samples = checked_samples(mixture, samples)
    ridge = as_float("ridge", ridge, NON_NEGATIVE_OR_INFINITE)
    broadcast_shape(samples=np.empty(samples.shape[:-1], bool), ridge=ridge)
    return _predict(mixture, samples, ridge)


def work_of(mixture: Mixture, points: int) -> float:
    # Products of matrices are no faster for being compiled.
    return points * (512 + mixture.spectra.size) * (mixture.spectra.ndim == 2)


@dispatched(work=lambda mixture, samples, ridge: work_of(mixture, samples.size * ridge.size))
def _predict(mixture: Mixture, samples: Array, ridge: Array) -> MixturePrediction:
    return solve_mixture(sources_of(mixture), samples, ridge)


def sources_of(mixture: Mixture) -> Sources:
    mixture, roots, fault = mixture._screened()
    spectra = mixture.spectra if roots.ndim == 2 else xp.where(xp.isnan(roots), 0, roots)
    unit, unit_fault = screen(xp.max(_traces(xp.stop_gradient(spectra))), POSITIVE)
    spectra, teachers = spectra / unit ** (1 / (roots.ndim - 1)), mixture.teachers * xp.sqrt(unit)
    return Sources(spectra, teachers, mixture.noises, unit, fault + unit_fault)


def solve_mixture(sources: Sources, samples: PerSource, ridge: Array) -> MixturePrediction:
    def solve_points(points: tuple[list[Array], Array]) -> list[list[Array]]:
        *counts, ridge = xp.broadcast_arrays(*points[0], points[1])
        return [list(xp.moveaxis(x, -1, 0)) for x in _solve(sources, xp.stack(counts, -1), ridge)]

    points = (list(xp.moveaxis(samples, -1, 0)), ridge)
    found = map_points(solve_points, points, -(-_BUDGET // sources.spectra.size))
    status, excess = (xp.stack(each, -1) for each in found)
    return MixturePrediction(status, excess, excess + sources.noises)


def _solve(sources: Sources, samples: PerSource, ridge: Array) -> tuple[Array, PerSource]:
    spectra, eps = sources.spectra, float(xp.finfo(ridge.dtype).eps)
    samples, faults = screen(samples, NON_NEGATIVE)
    total, total_fault = screen(xp.sum(samples, -1), POSITIVE)
    given, ridge_fault = screen(ridge, NON_NEGATIVE_OR_INFINITE)
    fault = sources.fault + xp.sum(faults, -1) + total_fault + ridge_fault

    # Zero is reached as a limit: below every eigenvalue, but above a matrix's round-off.
    fixed = xp.stop_gradient(spectra)
    least = eps**0.8 if fixed.ndim == 3 else eps**2 * xp.min(xp.where(fixed > 0, fixed, 1))
    ridge = xp.where(xp.isinf(given), 16 / eps, given) / xp.where(xp.isinf(given), 1, sources.unit)
    ridge = ridge + xp.stop_gradient(xp.maximum(least - ridge, 0))
    pool = _Pool(spectra, samples / total[..., None], total, ridge, xp.ones_like(ridge))
    x, converged = _find_root(xp.stop_gradient(pool))

    vanishes = xp.stop_gradient(xp.sum(pool.shares * x, -1) ** 2 < ridge)
    pool = pool._replace(ridge=xp.where(vanishes, 1, ridge), scale=xp.where(vanishes, ridge, 1))
    x = xp.stack(
        implicit_root(_split(x / xp.stop_gradient(pool.scale)[..., None]), _residuals, pool), -1
    )
    bias, overlaps = _second_order(pool, x, sources.teachers)
    passed = overlaps * (pool.shares * x / total[..., None])[..., None, :] / x[..., None]
    driven = xp.stack([bias + xp.sum(passed * sources.noises, -1), xp.ones_like(bias)], -1)
    # The diagonal is a hair above 1 so that the system has a solution even on a peak.
    system = (1 + 4 * eps) * xp.eye(x.shape[-1], dtype=x.dtype) - passed
    excess, gain = xp.moveaxis(xp.linalg.solve(system, driven), -1, 0)
    peak = (given == 0)[..., None] & (abs(gain) > xp.minimum(least**-0.5 / 64, 1e-4 / eps))
    # With no noise and one teacher, the limit on a peak is zero.
    exact = abs(excess) < eps**0.25 * xp.sum(sources.teachers**2)
    excess = xp.where(peak, xp.where(exact, 0, np.inf), excess)

    status = xp.where(converged[..., None] & (peak | (gain > 0)), Status.OK, Status.NOT_CONVERGED)
    status = xp.where(xp.isnan(fault)[..., None], Status.INVALID_INPUT, status).astype(np.int8)
    return status, xp.where(status == Status.OK, excess, fault[..., None] + np.nan)


def _find_root(pool: _Pool) -> tuple[PerSource, Array]:
    samples, ridge = pool.samples[..., None], pool.ridge[..., None]
    # On a plateau of n, round-off must not turn the slope negative.
    damping = 1 - 64 * float(xp.finfo(samples.dtype).eps)

    def sides_near(centre: Unknowns) -> Sides:
        at = xp.stack(centre, -1)
        learned, overlaps = _first_order(pool, at, False)
        pull = damping * overlaps * pool.shares[..., None, :]

        def sides(unknowns: Unknowns) -> list[tuple[Array, Array]]:
            x = xp.stack(xp.broadcast_arrays(*unknowns), -1)
            n = x / at * (learned - xp.sum(pull * (x / at - 1)[..., None, :], -1))
            return [(left, xp.ones_like(left)) for left in _split(x + n / samples)]

        return sides

    spare = xp.maximum(1 - pool.spectra.shape[1] / samples, 0)
    start = xp.maximum(spare, ridge / (ridge + _traces(pool.spectra) / samples))
    root, converged = newton(sides_near, _split(start))
    return xp.where(converged[..., None], xp.stack(root, -1), start), converged


def _residuals(unknowns: Unknowns, pool: _Pool) -> Unknowns:
    x = xp.stack(unknowns, -1)
    return _split(
        pool.scale[..., None] * x + _first_order(pool, x)[0] / pool.samples[..., None] - 1
    )


def _whitened(pool: _Pool, x: PerSource, moving: bool) -> tuple[Array, Array]:
    """Each source's root, then the identity, times a root of A⁻¹; and their weights in A.

    A is never formed, since one source's round-off would swamp the directions that only a tiny
    ridge fills. There are derivatives only if the pool is `moving`.
    """
    dim = pool.spectra.shape[1]
    roots = xp.concatenate([pool.spectra, xp.eye(dim, dtype=x.dtype)[None]])
    weights = xp.concatenate([pool.shares * x, pool.ridge[..., None]], -1)[..., None, None]
    stacked = xp.stop_gradient(xp.sqrt(xp.stop_gradient(weights)) * roots)
    inverse = xp.linalg.inv(xp.linalg.qr(stacked.reshape(*x.shape[:-1], -1, dim), mode="r"))
    inverse = inverse[..., None, :, :]
    white = xp.concatenate([matmul(pool.spectra, inverse), inverse], -3)
    if moving and is_traced(weights):
        identity = xp.sum(weights * matmul(white.mT, white), -3, keepdims=True)
        white = matmul(white, xp.linalg.inv(xp.linalg.cholesky(identity)).mT)
    return white, weights


def _first_order(pool: _Pool, x: PerSource, moving: bool = True) -> tuple[PerSource, Array]:
    """n_s, and the overlaps x_s x_t tr(Σ_s A⁻¹ Σ_t A⁻¹)."""
    if pool.spectra.ndim == 2:
        learned = divide(x[..., None] * pool.spectra, _diagonal(pool, x)[..., None, :])
        return xp.sum(learned, -1), matmul(learned, learned.mT)
    white = _whitened(pool, x, moving)[0][..., :-1, :, :]
    learned = x[..., None] * matmul(white.mT, white).reshape(*x.shape, -1)
    return x * xp.sum(white**2, (-2, -1)), matmul(learned, learned.mT)


def _second_order(pool: _Pool, x: PerSource, teachers: Array) -> tuple[PerSource, Array]:
    """Each source's bias, and the overlaps again."""
    if pool.spectra.ndim == 2:
        spectra, weights = pool.spectra[..., None], (pool.shares * x)[..., None, None]
        mean = divide(xp.sum(weights * spectra * teachers, -3), _diagonal(pool, x)[..., None])
        misses = mean[..., None, :, :] - teachers
        return xp.sum(spectra * misses**2, (-2, -1)), _first_order(pool, x)[1]
    white, weights = _whitened(pool, x, True)
    misses = xp.pad(matmul(pool.spectra, teachers), ((0, 1), (0, 0), (0, 0)))
    for _ in range(2):  # Least squares, and then again for its round-off.
        misses = misses - matmul(
            white, xp.sum(weights * matmul(white.mT, misses), -3, keepdims=True)
        )
    bias, white = xp.sum(misses**2, (-2, -1))[..., :-1], white[..., :-1, :, :]
    # As sums of squares, since an overlap that should vanish is later divided by a tiny x.
    white = xp.sqrt(x)[..., None, None] * white
    columns = [matmul(white, each.mT[..., None, :, :]) for each in xp.moveaxis(white, -3, 0)]
    return bias, xp.stack([xp.sum(column**2, (-2, -1)) for column in columns], -1)


def _diagonal(pool: _Pool, x: PerSource) -> Array:
    """Of A."""
    return pool.ridge[..., None] + matmul(pool.shares * x, pool.spectra)


def _traces(spectra: Array) -> Array:
    return xp.sum(spectra, -1) if spectra.ndim == 2 else xp.sum(spectra**2, (1, 2))


def _split(values: PerSource) -> Unknowns:
    return tuple(xp.moveaxis(values, -1, 0))
