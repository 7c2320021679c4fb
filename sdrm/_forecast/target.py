"""The target: how S, the bias plus the noise, falls as modes are learned, and how it may go on.

Beyond the pilot, S follows a power law in n, perhaps onto a floor, and strays from that law by a
smooth random drift. The laws are averaged by their posterior weight, so a floor that the pilot
barely hints at widens the interval but does not capture the forecast.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit, ndtri, softmax

from sdrm._forecast.calibration import Priors
from sdrm._forecast.pilot import Pilot
from sdrm._forecast.spectrum import LAST_DF, REACH, Modes, fit_positive

_QUANTILES = (0.5, 0.05, 0.95)
# The pilot's evidence: S at even steps of log n, back from `LAST_DF`.
_WINDOW, _STEP = 2.5, 0.25
# Log n, from the last piece of evidence.
_GRID = np.concatenate([np.arange(-3, 3, 0.125), np.arange(3, REACH + 0.25, 0.5)])
_MIDDLES, _ORIGIN = (_GRID[1:] + _GRID[:-1]) / 2, int(np.argmin(abs(_GRID)))
# The drifts that are tried, over the largest.
_DRIFTS = np.geomspace(0.03, 1, 4)


class Targets(NamedTuple):
    """The median target, then those at the 5% and 95% quantiles of S."""

    power: Float[np.ndarray, "3 modes"]
    noise: Float[np.ndarray, " 3"]

    def unlearned(self, learned: np.ndarray) -> np.ndarray:
        """The median S, from η/(η + κ)."""
        return (1 - learned) ** 2 @ self.power[0] + self.noise[0]


def estimate_targets(pilot: Pilot, modes: Modes, priors: Priors) -> Targets:
    """Target powers on the spectrum's eigenvalues that explain the pilot's errors."""
    kappa, count, gamma = modes.at_ridges(pilot.samples, pilot.ridge)
    steady = pilot.steady
    last = min(min(count[steady][-1], modes.rank) / 1.02, LAST_DF * pilot.samples)
    position, df = np.log(count / last), count / pilot.samples
    measured = np.log(pilot.error * (1 - gamma))
    curves = _posterior(pilot, position, df, gamma, last / modes.rank, priors)

    # Far from interpolation the pilot is read as it is. Nearer, the posterior takes over.
    inside = (df <= LAST_DF) & steady
    trust = np.where(position > -_WINDOW, (df / LAST_DF) ** priors.trust, 0)[inside][1:]
    median = np.interp(position[inside], _GRID, curves[0])
    steps = trust * np.diff(median) + (1 - trust) * np.diff(measured[inside])
    head = measured[0] + np.concatenate([[0], np.cumsum(steps)])

    learned = modes.learned(modes.eigenvalues)
    at = np.log(learned @ modes.multiplicities / last)
    at_edge = np.maximum(at, position[inside][-1])
    unlearned = np.interp(-np.log(modes.eigenvalues), -np.log(kappa[inside]), head)
    unlearned += np.interp(at_edge, _GRID, curves[0]) - median[-1]
    # Power below the last mode would only fit the pilot's noise.
    kept = int(np.sum(np.cumsum(modes.multiplicities[::-1]) > 0.1))
    design = np.column_stack([(1 - learned[:, :kept]) ** 2, np.ones(len(learned))])
    fits = np.stack(
        [
            fit_positive(design, np.exp(np.minimum.accumulate(np.maximum(curve, head[0] - 50))))
            for curve in unlearned + _interpolate(at, curves - curves[0])
        ]
    )
    return Targets(np.pad(fits[:, :-1], ((0, 0), (0, len(learned) - kept))), fits[:, -1])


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
    used: float,
    priors: Priors,
) -> Float[np.ndarray, "3 grid"]:
    """Quantiles of log S, of which a share `used` of all modes is learned at the origin.

    They are relative to S at the pilot's best ridge, and meet above it: that much was measured.
    """
    nodes = np.arange(-_WINDOW, _STEP / 2, _STEP)
    sample = _interpolation(nodes, position)
    # Uneven leverages make the pilot's own amplification exceed the spectrum's.
    values = sample @ np.log(pilot.error / pilot.amplification)
    noise = _evidence_noise(sample @ pilot.influence, sample @ df, sample @ gamma, priors)

    # No error is left to remove once every mode is learned.
    pace = np.maximum(1 - used * np.exp(_MIDDLES), 0)
    laws, prior = _laws(pace, priors.sinking, ends=used > 0)
    drift = _drift(pace, priors.memory) * np.polyfit(nodes, values, 1)[0] ** 2
    observe = _interpolation(nodes, _GRID)
    residuals = values - values.mean() - laws @ observe.T

    anchor = np.argmin(abs(_GRID - min(position[pilot.best], 0)))
    weights, gains, spreads = [], [], []
    for size in priors.drift * _DRIFTS:
        covariance = size**2 * drift + 100  # The constant leaves the level free.
        total = observe @ covariance @ observe.T + noise
        precision = np.linalg.inv(total)
        misfit = np.sum(residuals @ precision * residuals, axis=1)
        weights.append(np.log(prior) - (misfit + np.linalg.slogdet(total)[1]) / 2)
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
    influence: np.ndarray, df: np.ndarray, gamma: np.ndarray, priors: Priors
) -> np.ndarray:
    """The covariance of log S at the nodes, but for its level.

    Steps are taken as independent: the rows' full covariance is so nearly singular that a fit
    weighted by it runs far from the data.
    """
    variance = np.append(0, np.cumsum(np.sum(np.diff(influence, axis=0) ** 2, axis=1)))
    # The diagonal allows for the grid.
    sampling = np.minimum.outer(variance, variance) + 0.003**2 * np.eye(len(df))
    # What dividing by the amplification may get wrong grows towards interpolation.
    shape = np.linalg.norm(influence[-1]) * np.sqrt(np.minimum(-np.log1p(-gamma), 1)) * df
    return sampling + priors.systematic**2 * np.outer(shape, shape)


def _laws(
    pace: np.ndarray, sinking: float, *, ends: bool
) -> tuple[Float[np.ndarray, "laws grid"], np.ndarray]:
    """Candidates for log S, each zero at the origin, and weights that are equal for each family."""
    steps = pace * np.diff(_GRID)
    progress = np.concatenate([[0], np.cumsum(steps)])
    progress -= progress[_ORIGIN]

    exponent, odds = map(np.ravel, np.meshgrid(np.geomspace(0.05, 6, 32), np.arange(-6, 5.1, 0.5)))
    floor = expit(odds)[:, None]
    floored = np.log(floor + (1 - floor) * np.exp(-exponent[:, None] * progress))
    # A floor may sink itself, since what looks like noise at one scale is signal at the next.
    families = [
        -np.geomspace(0.01, 6, 160)[:, None] * progress,
        floored,
        floored - sinking * progress,
    ]

    if ends:
        # The power in the modes up to the rank, which need not decay: -1 is an isotropic target.
        power = np.exp(-np.linspace(-1, 3, 33)[:, None] * _MIDDLES) * steps
        left = np.pad(np.cumsum(power[:, ::-1], axis=1)[:, ::-1], ((0, 0), (0, 1))) + 1e-9
        floor = (np.arange(20)[:, None, None] + 0.5) / 20
        ending = np.log(floor + (1 - floor) * left / left[:, [_ORIGIN]]).reshape(-1, len(_GRID))
        families.append(ending)
    counts = np.array([*map(len, families)])
    return np.concatenate(families), np.repeat(1 / counts, counts)


def _drift(pace: np.ndarray, memory: float) -> Float[np.ndarray, "grid grid"]:
    """The covariance of log S when its slope is an Ornstein-Uhlenbeck process of unit variance."""
    slopes = np.exp(-abs(np.subtract.outer(_MIDDLES, _MIDDLES)) / memory)
    integral = np.tri(len(_GRID), len(_MIDDLES), -1) * pace * np.diff(_GRID)
    return integral @ slopes @ integral.T
