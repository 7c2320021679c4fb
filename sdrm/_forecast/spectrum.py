"""The population's spectrum: measured as far as the pilot resolves it, and continued from there.

The spectrum is read through n(κ), the number of modes learned, and its local capacity
α = -dlog κ/dlog n. A power law has constant α; a finite rank N adds n/(N - n) to it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import nnls

from sdrm._forecast.pilot import DEPTH, Pilot

# A fixed number of eigenvalues, so that every forecast shares one compiled program.
_EIGENVALUES = 192
# How far the tail goes past the pilot, in log n.
REACH = 16.0
# Uneven leverages inflate α as a fit nears interpolation, so α is read below these values of df.
_DF_IF_UNEVEN, _DF_IF_EVEN, _EVEN = 0.5, 0.9, 0.03
# The span of log n over which α's trend is measured, and that over which it then dies out.
_WINDOW, _PERSISTENCE = 2.0, 1.0
_STEEPEST_TREND, _LEAST_DRIFT = 0.5, 0.02
# Above this α, the pilot has learned every mode there is.
_SATURATED = 100


class Curve(NamedTuple):
    """n and α at descending κ."""

    kappa: Float[np.ndarray, " points"]
    modes: Float[np.ndarray, " points"]
    capacity: Float[np.ndarray, " points"]


class Spectra(NamedTuple):
    """The likeliest spectrum, then those whose tails are a standard error shallower and steeper.

    `rank` is the most modes that there can be, which may be infinite.
    """

    eigenvalues: Float[np.ndarray, " modes"]
    multiplicities: Float[np.ndarray, "3 modes"]
    rank: float

    def learned(self, kappa: np.ndarray) -> np.ndarray:
        """η/(η + κ), with a row for each κ."""
        return self.eigenvalues / (self.eigenvalues + kappa[:, None])

    def at_ridges(self, samples: float, ridges: np.ndarray) -> tuple[np.ndarray, ...]:
        """κ, n and γ of the likeliest spectrum, read from a table: nothing needs compiling."""
        table = np.geomspace(10 * ridges[0], min(self.eigenvalues[-1], ridges[-1] / 10), 2048)
        learned = self.learned(table)
        count, squares = learned @ self.multiplicities[0], learned**2 @ self.multiplicities[0]
        # Past interpolation the ridge is negative and turns back, which no trial ridge reaches.
        falling = np.maximum.accumulate(-table * (1 - count / samples))
        return tuple(np.interp(-ridges, falling, v) for v in (table, count, squares / samples))


def estimate_spectra(pilot: Pilot, rank: float | None) -> Spectra:
    """Spectra that explain the pilot, given the most modes there can be, or None if unknown."""
    head = _trusted(pilot)
    rank = _apparent_rank(head) if rank is None else rank
    curves = [_continued(head, rank, deviation) for deviation in (0, -1, 1)]
    top = head.kappa[0]
    eigenvalues = np.geomspace(top, max(curves[0].kappa[-1], DEPTH * top), _EIGENVALUES)
    multiplicities = np.stack([_mixture(eigenvalues, curve) for curve in curves])
    # The interpolation peak belongs at the rank exactly.
    totals = multiplicities.sum(axis=1, keepdims=True)
    multiplicities *= np.where(abs(totals / rank - 1) < 0.03, rank / totals, 1)
    return Spectra(eigenvalues, multiplicities, rank)


def fit_positive(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Weights, none negative, whose product with `design` is relatively nearest to `values`."""
    design = design / values[:, None]
    scale = np.linalg.norm(design, axis=0)
    # Neighbouring columns are nearly equal: a light penalty shares the weight between them.
    penalized = np.vstack([design / scale, 1e-3 * np.eye(len(scale))])
    wanted = np.concatenate([np.ones(len(values)), np.zeros(len(scale))])
    return nnls(penalized, wanted, maxiter=50 * len(scale))[0] / scale


def _trusted(pilot: Pilot) -> Curve:
    df = pilot.df
    sound = (pilot.unevenness < _EVEN) | (df[-1] <= _DF_IF_EVEN)
    limit = np.where(sound, _DF_IF_EVEN, _DF_IF_UNEVEN)
    kept = np.logical_and.accumulate(df <= limit)
    partial = 1 - (1 - 1 / pilot.amplification) / df
    curve = Curve(pilot.kappa, df * pilot.samples, 1 / np.clip(partial, 1e-9, 1))
    return Curve(*(values[kept] for values in curve))


def _window(head: Curve) -> tuple[np.ndarray, np.ndarray]:
    """n and α at the end of the curve, evenly spaced in log n."""
    count = np.geomspace(head.modes[-1] / np.exp(_WINDOW), head.modes[-1], 16)
    return count, np.interp(np.log(count), np.log(head.modes), head.capacity)


def _apparent_rank(head: Curve) -> float:
    """The rank, if one that is near explains almost all of a clear rise in α; else infinity."""
    count, capacity = _window(head)
    ranks = count[-1] * (1 + np.geomspace(0.02, 4, 200))
    pole = count / (ranks[:, None] - count)
    smooth = np.maximum(np.mean(capacity - pole, axis=1, keepdims=True), 1)
    misfit = np.sqrt(np.mean(np.log((smooth + pole) / capacity) ** 2, axis=1))
    clear = misfit.min() < 0.1 * np.log(capacity).std() and 0 < misfit.argmin() < len(ranks) - 1
    return ranks[misfit.argmin()] if clear else np.inf


def _continued(head: Curve, rank: float, deviation: float) -> Curve:
    """The curve with a tail, whose α strays from its trend by `deviation` standard errors."""
    count, capacity = _window(head)
    last = count[-1]
    if capacity[-1] > _SATURATED:
        end = last * (1 + 1 / capacity[-1])
    else:
        # Sparse features carry n towards the rank, or past it, with no rise in α.
        end = rank if last < (rank - last) * (1.5 * (capacity[-1] - 1) + 0.05) else np.inf
    position, smooth = np.log(count / last), np.log(np.maximum(capacity - count / (end - count), 1))
    trend = np.clip(np.polyfit(position, smooth, 1)[0], -_STEEPEST_TREND, _STEEPEST_TREND)
    drift = _LEAST_DRIFT + min(np.std(smooth - trend * position), 0.5) + 0.3 * abs(trend)

    # Even steps in the log of n/(N - n) follow the tail all the way to a finite rank.
    steps = np.linspace(0, REACH, 321)[1:]
    distance = steps - np.log1p(last / end * np.expm1(steps))
    count = last * np.exp(distance)
    bend = trend * _PERSISTENCE * -np.expm1(-distance / _PERSISTENCE)
    capacity = np.maximum(np.exp(smooth[-1] + bend + deviation * drift * np.sqrt(distance)), 1)
    # Rare features carry n past the rank, but n₂ = n (1 - 1/α) cannot follow.
    ceiling = max(rank, last * (1 - 1 / head.capacity[-1]))
    capacity = 1 / np.maximum(1 / capacity, 1 - ceiling / count)
    fall = np.cumsum(capacity * np.diff(distance, prepend=0)) + steps - distance
    kappa = head.kappa[-1] * np.exp(-np.minimum(fall, 100))
    tail = Curve(kappa, count, capacity + last / (end - last) * np.exp(steps))
    return Curve(*map(np.concatenate, zip(head, tail, strict=True)))


def _mixture(eigenvalues: np.ndarray, curve: Curve) -> np.ndarray:
    """The multiplicities with the curve's n and n - n₂, at a κ on each eigenvalue."""
    # Where a curve stops short of the grid, it keeps its last n and 1/α.
    at, known = -np.log(eigenvalues), -np.log(curve.kappa)
    count, capacity = (np.exp(np.interp(at, known, np.log(v))) for v in curve[1:])
    learned = eigenvalues / (eigenvalues + eigenvalues[:, None])
    # n - n₂ is held relative to itself only while it matters, which is below α of about 20.
    design = np.vstack([learned, learned * (1 - learned + 0.05)])
    return fit_positive(design, np.concatenate([count, count * (1 / capacity + 0.05)]))
