"""Capacity, source and noise from a data set."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from sdrm._backend import keys
from sdrm._backend.arguments import as_count
from sdrm._backend.dispatch import as_jax, eager, outside
from sdrm._backend.rules import Numbers, require_eager
from sdrm._exponents.bands import BANDS, Bands, Match, match_spectrum, match_target, measure_bands
from sdrm._exponents.result import ExponentFit, Law, exponent_fit, held_law, vague_source
from sdrm._numerics.bootstrap import as_seed
from sdrm._ridge.custom_kernels import Precomputed
from sdrm._ridge.dataset import Dataset, KernelLike, prepare
from sdrm._ridge.path import RidgePath

_LEAST_SAMPLES = 32
_LEAST_MODES = 4
_CLEAR_GAP = 1000
# Relative misses in the number of modes learned; chance alone gives a few over P.
_EXACT_FIT, _SPECTRUM_MISFIT, _CHANCE_MISFIT = 0.003, 0.03, 3
# Deviances, in units of what chance gives.
_TARGET_MISFIT, _LEAST_SIGNAL = 10, 2
# Neighbouring bands share modes, so they are reweighted together.
_BANDS_PER_BLOCK = 4
_DRAWS = 4000
# Eigenvalues within this factor of the largest survive the squaring of the features.
_WELL_RESOLVED = 1e-9


@eager
def fit_exponents(
    x: Float[ArrayLike, "P D"],
    y: Numbers,
    *,
    kernel: KernelLike = "linear",
    classes: bool = False,
    intercept: bool = False,
    capacity: float | None = None,
    source: float | None = None,
    noise: float | None = None,
    dim: float | Literal["auto"] | None = "auto",
    resamples: int = 20,
    key: Array | int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> ExponentFit:
    """Fit a power-law task to a data set, with no window to choose.

    The sample's own degrees of freedom and training error at every ridge are matched to the
    task's sums. Warns if a power law does not fit. Eager, and always in float64.

    Args:
        x: One row per sample, or the Gram matrix if the kernel is "precomputed".
        y: Targets of shape (P,) or (P, outputs), or class labels.
        kernel: A name, a function or an object from `sdrm.kernels`.
        classes: Whether numeric `y` holds class labels, to be fitted one-hot.
        intercept: Whether to remove the means of the features and targets.
        capacity: A value to hold it at; by default it is fitted.
        source: Likewise.
        noise: Likewise.
        dim: The number of modes, or None for infinite. "auto" takes the number of features, or
            infinity for a kernel, unless only a fitted number makes the spectrum an exact law.
        resamples: The number of refits to random halves of the rows behind the intervals; 0 skips
            them.
        key: A JAX random key or a seed; by default a fixed one.
        progress: Called with the number of halves done and their total, after each.
    """
    require_eager("fit_exponents", x, y, capacity, source, noise, dim, key)
    resamples = as_count("resamples", resamples, least=0)
    if 0 < resamples < 4:
        raise ValueError(f"resamples must be 0 or at least 4, got {resamples}")
    automatic = isinstance(dim, str) and dim == "auto"
    held = held_law(1 if dim == "auto" else dim, capacity=capacity, source=source, noise=noise)
    data = prepare(x, y, kernel, classes=classes, intercept=intercept, dtype=np.float64)
    if data.samples < _LEAST_SAMPLES:
        raise ValueError(f"exponents need at least {_LEAST_SAMPLES} rows, got {data.samples}")
    kernel, features = data.kernel, data.x.shape[1] if data.linear else np.inf
    data = data.precomputed()
    refit_key, draw_key = keys.split(np.array(as_seed(key)[-2:], np.uint32))
    if data.linear and features >= data.samples:
        # One Gram matrix then serves every half of the rows.
        rows = data.x - data.x.mean(axis=0) if intercept else data.x
        data = Dataset(rows @ rows.T, data.y, Precomputed(), data.classes)
    path = data.ridge_path(intercept=intercept)
    if obstacle := _obstacle(path):
        raise ValueError(obstacle)
    bands = measure_bands(path)
    if automatic:
        held = held._replace(dim=_automatic_dim(features, path, bands, held))
    spectrum = match_spectrum(bands, held)
    target = match_target(bands, spectrum.law)
    law = Law(*(float(np.squeeze(value)) for value in target.law))

    halves, refits = [], Law(*np.empty((6, 0)))
    svd = path.smallest < _WELL_RESOLVED * path.eigenvalues[-1]
    for done in range(resamples):
        halves += _half_bands(data, keys.fold_in(refit_key, done), intercept, bool(svd))
        if progress is not None:
            outside(progress)(done + 1, resamples)
    if halves:
        halves = Bands(*map(np.concatenate, zip(*halves, strict=True)))
        spectra = match_spectrum(halves, held, spectrum.coordinates).law
        refits = match_target(halves, spectra, target.coordinates).law
    draws = _draws(law, refits, np.random.default_rng(draw_key))
    cautions = _cautions(bands, spectrum, target, draws, data.samples)
    return exponent_fit(law, draws, cautions, as_jax(kernel))


def _obstacle(path: RidgePath) -> str | None:
    """Why no exponents can be had from these rows, if so."""
    rank = np.count_nonzero(path.eigenvalues)
    if rank < _LEAST_MODES:
        return f"exponents need at least {_LEAST_MODES} nonzero eigenvalues, but x has {rank}"
    if not (path.projections.any() or path.remainder.any()):
        return "y has no power to fit: it is zero, or constant with an intercept"
    return None


def _automatic_dim(apparent: float, path: RidgePath, bands: Bands, held: Law) -> float:
    """The dimension to hold, or NaN to fit it."""
    rank = np.count_nonzero(path.eigenvalues)
    ends_abruptly = rank < path.samples / 2 and path.smallest > _CLEAR_GAP * path.resolution
    if apparent < path.samples or ends_abruptly:
        return float(rank)
    if apparent == np.inf and (held.capacity <= 1 or held.source <= 0):
        return np.nan
    stated, fitted = (
        match_spectrum(bands, held._replace(dim=dim)).loss[0] ** 0.5 for dim in (apparent, np.nan)
    )
    # Any bend in a spectrum can pass for an end to it, but only a real end fits to within chance.
    exact = fitted < _EXACT_FIT + _CHANCE_MISFIT / path.samples
    return np.nan if exact and stated > 3 * fitted + 1 / path.samples else apparent


def _half_bands(data: Dataset, key: keys.Key, intercept: bool, svd: bool) -> list[Bands]:
    """Half the rows vary about the whole as the whole does about the population. Random weights
    on the bands add what is uncertain because the data stray from the law."""
    row_key, band_key = keys.split(key)
    rows = np.sort(keys.permutation(row_key, data.samples)[: data.samples // 2])
    inputs, y = data.inputs(rows, rows), data.y[rows]
    if data.linear:
        path = RidgePath.from_features(inputs, y, intercept=intercept, svd=svd)
    else:
        path = RidgePath.from_gram(inputs, y, intercept=intercept)
    uniform = keys.split(band_key, BANDS // _BANDS_PER_BLOCK)[:, 0] / 2**32
    weights = np.log1p(-uniform).repeat(_BANDS_PER_BLOCK)
    weights /= weights.mean()  # The Bayesian bootstrap's.
    return [] if _obstacle(path) else [measure_bands(path).reweighted(weights)]


def _draws(law: Law, refits: Law, rng: np.random.Generator) -> Law:
    """Draws about the law with the refits' covariance, and Student's tails since they are few."""

    def additive(law: Law) -> np.ndarray:
        return np.array(
            [law.capacity, law.source, law.noise, np.log(law.scale), np.log(law.signal)]
        )

    points = additive(refits).reshape(5, -1).T
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) < 2:
        return Law(*np.full((6, 1), np.nan))
    mixes = rng.normal(size=(_DRAWS, len(points))) / np.sqrt(
        rng.chisquare(len(points) - 1, (_DRAWS, 1))
    )
    draws = additive(law) + mixes @ (points - points.mean(axis=0))
    capacity, source, noise, log_scale, log_signal = draws.T
    if law.dim == np.inf:
        capacity, source = np.maximum(capacity, 1), np.maximum(source, 0)
    scale, signal = np.exp(log_scale), np.exp(log_signal)
    return Law(np.maximum(capacity, 0), source, np.maximum(noise, 0), scale, signal, law.dim)


def _cautions(bands: Bands, spectrum: Match, target: Match, draws: Law, samples: int) -> list[str]:
    cautions = []
    misfit, deviance, chance = spectrum.loss[0] ** 0.5, target.loss[0], bands.chance_deviance[0, 0]
    if misfit > _SPECTRUM_MISFIT + _CHANCE_MISFIT / samples:
        cautions.append(
            f"a power law does not fit the spectrum: it misses the number of modes learned by "
            f"{misfit:.0%}, so the capacity is an average over a changing slope"
        )
    if deviance > _TARGET_MISFIT * chance:
        cautions.append(
            f"a power law does not fit the target: its power strays "
            f"{np.sqrt(deviance / chance):.1f} times as far as chance allows"
        )
    if bands.deviance_from_noise < deviance + _LEAST_SIGNAL * chance:
        cautions.append("the data do not determine the source: y looks like pure noise")
    else:
        cautions += vague_source(draws)
    if not (spectrum.converged and target.converged):
        cautions.append("the search was still improving when it stopped")
    return cautions
