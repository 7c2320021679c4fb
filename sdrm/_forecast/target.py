"""The target: how S, the bias plus the noise, falls as modes are learned, and how it may go on.

Beyond the pilot, S follows a power law in n, perhaps onto a floor, and strays from that law by a
smooth random drift. The laws are averaged by their posterior weight, so a floor that the pilot
barely hints at widens the interval but does not capture the forecast.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit, ndtri, softmax

from sdrm._forecast.pilot import Pilot
from sdrm._forecast.spectrum import REACH, Spectra, fit_positive

_QUANTILES = (0.5, 0.05, 0.95)
# The pilot's evidence: S at even steps of log n, back from this df.
_LAST_DF, _WINDOW, _STEP = 0.9, 2.5, 0.25
# Log n, from the last piece of evidence.
_GRID = np.concatenate([np.arange(-3, 3, 0.125), np.arange(3, REACH + 0.25, 0.5)])
_MIDDLES, _ORIGIN = (_GRID[1:] + _GRID[:-1]) / 2, int(np.argmin(abs(_GRID)))

# Priors. A floor is met at a log n that is normal about the pilot's end; on real data it often
# sinks slowly itself, since what looks like noise at one scale is signal at the next.
_NO_FLOOR, _FLOOR_SPREAD = 0.4, 5.0
_FLOOR_EXPONENTS = {0.0: 0.6, 0.1: 0.2, 0.25: 0.2}
_ENDS_AT_RANK = 0.5
# The drift of the local exponent, relative to its size, and the span of log n that it remembers.
_DRIFTS, _MEMORY = {0.03: 0.2, 0.1: 0.35, 0.3: 0.35, 1.0: 0.1}, 2.0


class Targets(NamedTuple):
    """The median target, then those at the 5% and 95% quantiles of S."""

    power: Float[np.ndarray, "3 modes"]
    noise: Float[np.ndarray, " 3"]

    def unlearned(self, learned: np.ndarray) -> np.ndarray:
        """The median S, from η/(η + κ)."""
        return (1 - learned) ** 2 @ self.power[0] + self.noise[0]


def estimate_targets(pilot: Pilot, spectra: Spectra) -> Targets:
    """Target powers on the spectrum's eigenvalues that explain the pilot's errors."""
    kappa, count, gamma = spectra.at_ridges(pilot.samples, pilot.ridge)
    steady = pilot.steady
    last = min(min(count[steady][-1], spectra.rank) / 1.02, _LAST_DF * pilot.samples)
    position, df = np.log(count / last), count / pilot.samples
    measured = np.log(pilot.error * (1 - gamma))
    curves = _posterior(pilot, position, df, gamma, measured, last / spectra.rank)

    # Far from interpolation the pilot is read as it is. Nearer, the posterior takes over.
    inside = (df <= _LAST_DF) & steady
    trust = np.where(position > -_WINDOW, (df / _LAST_DF) ** 2, 0)[inside][1:]
    median = np.interp(position[inside], _GRID, curves[0])
    steps = trust * np.diff(median) + (1 - trust) * np.diff(measured[inside])
    head = measured[0] + np.concatenate([[0], np.cumsum(steps)])

    learned = spectra.learned(spectra.eigenvalues)
    at = np.log(learned @ spectra.multiplicities[0] / last)
    at_edge = np.maximum(at, position[inside][-1])
    unlearned = np.interp(-np.log(spectra.eigenvalues), -np.log(kappa[inside]), head)
    unlearned += np.interp(at_edge, _GRID, curves[0]) - median[-1]
    # Power below the last mode would only fit the pilot's noise.
    modes = int(np.sum(np.cumsum(spectra.multiplicities[0, ::-1]) > 0.1))
    design = np.column_stack([(1 - learned[:, :modes]) ** 2, np.ones(len(learned))])
    fits = np.stack(
        [
            fit_positive(design, np.exp(np.minimum.accumulate(np.maximum(curve, head[0] - 50))))
            for curve in unlearned + _interpolate(at, curves - curves[0])
        ]
    )
    return Targets(np.pad(fits[:, :-1], ((0, 0), (0, len(learned) - modes))), fits[:, -1])


def _interpolate(at: np.ndarray, curves: np.ndarray) -> np.ndarray:
    return curves @ _interpolation(at, _GRID).T


def _interpolation(at: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The matrix that interpolates linearly from ascending `known` positions."""
    indices = np.arange(len(known))
    return np.maximum(1 - abs(np.interp(at, known, indices)[:, None] - indices), 0)


def _posterior(
    pilot: Pilot,
    position: np.ndarray,
    df: np.ndarray,
    gamma: np.ndarray,
    measured: np.ndarray,
    used: float,
) -> Float[np.ndarray, "3 grid"]:
    """Quantiles of log S, of which a share `used` of all modes is learned at the origin.

    They are relative to S at the pilot's best ridge, and meet above it: that much was measured.
    """
    nodes = np.arange(-_WINDOW, _STEP / 2, _STEP)
    sample = _interpolation(nodes, position)
    # Uneven leverages make the pilot's own amplification exceed the spectrum's. About half of
    # that excess reaches the error.
    excess = sample @ np.log(pilot.amplification * (1 - gamma))
    values = sample @ measured - excess / 2
    noise = _evidence_noise(sample @ pilot.influence, sample @ df, sample @ gamma, excess)

    # No error is left to remove once every mode is learned.
    pace = np.maximum(1 - used * np.exp(_MIDDLES), 0)
    laws, prior = _laws(pace, ends=used > 0)
    drift = _drift(pace) * (abs(np.polyfit(nodes, values, 1)[0]) + 0.02) ** 2
    observe = _interpolation(nodes, _GRID)
    residuals = values - values.mean() - laws @ observe.T

    anchor = np.argmin(abs(_GRID - min(position[pilot.best], 0)))
    weights, gains, spreads = [], [], []
    for size, probability in _DRIFTS.items():
        covariance = size**2 * drift + 100  # The constant leaves the level free.
        total = observe @ covariance @ observe.T + noise
        precision = np.linalg.inv(total)
        misfit = np.sum(residuals @ precision * residuals, axis=1)
        weights.append(np.log(prior * probability) - (misfit + np.linalg.slogdet(total)[1]) / 2)
        gains.append(covariance @ observe.T @ precision)
        left = covariance - gains[-1] @ observe @ covariance
        spreads.append(np.sqrt((np.diag(left) - 2 * left[anchor] + left[anchor, anchor]).clip(0)))

    # Evenly spaced draws from the mixture of normal distributions, with no randomness.
    drawn = np.searchsorted(np.cumsum(softmax(np.ravel(weights))), (np.arange(256) + 0.5) / 256)
    level, law = np.divmod(drawn, len(laws))
    means = laws[law] + np.einsum("dgn,dn->dg", np.array(gains)[level], residuals[law])
    deviations = ndtri((np.arange(31) + 0.5) / 31)[:, None, None] * np.array(spreads)[level]
    curves = np.quantile(means - means[:, [anchor]] + deviations, _QUANTILES, axis=(0, 1))
    curves[:, :anchor] = curves[0, :anchor]
    return curves


def _evidence_noise(
    influence: np.ndarray, df: np.ndarray, gamma: np.ndarray, excess: np.ndarray
) -> np.ndarray:
    """The covariance of log S at the nodes, but for its level.

    Steps are taken as independent: the rows' full covariance is so nearly singular that a fit
    weighted by it runs far from the data.
    """
    variance = np.cumsum(1.5 * np.sum(np.diff(influence, axis=0) ** 2, axis=1))
    variance = np.concatenate([[0], variance])
    sampling = np.minimum.outer(variance, variance) + 0.003**2 * np.eye(len(df))

    # What dividing by the amplification may get wrong grows towards interpolation.
    strength = np.sqrt(np.minimum(-np.log1p(-gamma), 1)) * df
    shapes = (0.05 * df * strength, 0.5 * np.linalg.norm(influence[-1]) * strength, 0.1 * excess)
    smoothness = np.exp(-2 * np.subtract.outer(df, df) ** 2)
    systematic = sum(np.outer(shape, shape) for shape in shapes) * smoothness
    return sampling + systematic + 0.3**2 * np.outer(excess, excess)


def _laws(pace: np.ndarray, *, ends: bool) -> tuple[Float[np.ndarray, "laws grid"], np.ndarray]:
    """Candidates for log S, each zero at the origin, and their prior weights."""
    steps = pace * np.diff(_GRID)
    progress = np.concatenate([[0], np.cumsum(steps)])
    progress -= progress[_ORIGIN]

    exponents = np.geomspace(0.01, 6, 160)
    families = [(-exponents[:, None] * progress, np.full(160, _NO_FLOOR / 160))]

    exponent, odds = map(np.ravel, np.meshgrid(np.geomspace(0.05, 6, 32), np.arange(-6, 5.1, 0.5)))
    floor = expit(odds)[:, None]
    floored = np.log(floor + (1 - floor) * np.exp(-exponent[:, None] * progress))
    scale = exponent * _FLOOR_SPREAD
    density = np.exp(-((odds / scale) ** 2) / 2) / (scale * np.sqrt(2 * np.pi)) + 1e-12
    for sinking, share in _FLOOR_EXPONENTS.items():
        families.append((floored - sinking * progress, share * (1 - _NO_FLOOR) * density / 2 / 32))

    if ends:
        # The power in the modes up to the rank, which need not decay: -1 is an isotropic target.
        power = np.exp(-np.linspace(-1, 3, 33)[:, None] * _MIDDLES) * steps
        left = np.pad(np.cumsum(power[:, ::-1], axis=1)[:, ::-1], ((0, 0), (0, 1))) + 1e-9
        floor = (np.arange(20)[:, None, None] + 0.5) / 20
        ending = np.log(floor + (1 - floor) * left / left[:, [_ORIGIN]]).reshape(-1, len(_GRID))
        families.append((ending, np.full(len(ending), _ENDS_AT_RANK / len(ending))))
    laws, priors = zip(*families, strict=True)
    return np.concatenate(laws), np.concatenate(priors)


def _drift(pace: np.ndarray) -> Float[np.ndarray, "grid grid"]:
    """The covariance of log S when its slope is an Ornstein-Uhlenbeck process of unit variance."""
    slopes = np.exp(-abs(np.subtract.outer(_MIDDLES, _MIDDLES)) / _MEMORY)
    # The first modes follow a law less closely than the later ones.
    steps = pace * np.diff(_GRID) * np.exp(-0.3 * np.minimum(_MIDDLES, 0))
    integral = np.tri(len(_GRID), len(_MIDDLES), -1) * steps
    return integral @ slopes @ integral.T
