"""The population's spectrum: measured as far as the pilot resolves it, and continued from there.

The spectrum is read through n(κ), the number of modes learned, and its local capacity
α = -dlog κ/dlog n. A power law has constant α; a finite rank N adds n/(N - n) to it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import nnls

from sdrm._forecast.calibration import Priors
from sdrm._forecast.pilot import DEPTH, Pilot

# A fixed number of eigenvalues, so that every forecast shares one compiled program.
_EIGENVALUES = 192
# How far the tail goes past the pilot, in log n.
REACH = 16.0
# Nearer to interpolation than this df, a pilot is not read.
LAST_DF = 0.9
# The span of log n in which a rank is sought.
_WINDOW = 2.0
# Above this α, the pilot has learned every mode there is.
_SATURATED = 100


class Curve(NamedTuple):
    """n and α at descending κ."""

    kappa: Float[np.ndarray, " points"]
    modes: Float[np.ndarray, " points"]
    capacity: Float[np.ndarray, " points"]


class Modes(NamedTuple):
    """The estimated spectrum. `rank` is the most modes that there can be, and may be infinite."""

    eigenvalues: Float[np.ndarray, " modes"]
    multiplicities: Float[np.ndarray, " modes"]
    rank: float

    def learned(self, kappa: np.ndarray) -> np.ndarray:
        """η/(η + κ), with a row for each κ."""
        return self.eigenvalues / (self.eigenvalues + kappa[:, None])

    def at_ridges(self, samples: float, ridges: np.ndarray) -> tuple[np.ndarray, ...]:
        """κ, n and γ, read from a table: nothing needs compiling."""
        table = np.geomspace(10 * ridges[0], min(self.eigenvalues[-1], ridges[-1] / 10), 2048)
        learned = self.learned(table)
        count, squares = learned @ self.multiplicities, learned**2 @ self.multiplicities
        # Past interpolation the ridge is negative and turns back, which no trial ridge reaches.
        falling = np.maximum.accumulate(-table * (1 - count / samples))
        return tuple(np.interp(-ridges, falling, v) for v in (table, count, squares / samples))


def estimate_modes(pilot: Pilot, rank: float | None, priors: Priors) -> Modes:
    """A spectrum that explains the pilot, given the most modes there can be, or None if unknown."""
    head = _trusted(pilot, priors)
    rank = _apparent_rank(head) if rank is None else rank
    curve, top = _continued(head, rank), head.kappa[0]
    eigenvalues = np.geomspace(top, max(curve.kappa[-1], DEPTH * top), _EIGENVALUES)
    multiplicities = _mixture(eigenvalues, curve)
    # The interpolation peak belongs at the rank exactly.
    if abs(multiplicities.sum() / rank - 1) < 0.03:
        multiplicities *= rank / multiplicities.sum()
    return Modes(eigenvalues, multiplicities, rank)


def fit_positive(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Weights, none negative, whose product with `design` is relatively nearest to `values`."""
    design = design / values[:, None]
    scale = np.linalg.norm(design, axis=0)
    # Neighbouring columns are nearly equal: a light penalty shares the weight between them.
    penalized = np.vstack([design / scale, 1e-3 * np.eye(len(scale))])
    wanted = np.concatenate([np.ones(len(values)), np.zeros(len(scale))])
    return nnls(penalized, wanted, maxiter=50 * len(scale))[0] / scale


def _trusted(pilot: Pilot, priors: Priors) -> Curve:
    """Uneven leverages inflate α as a fit nears interpolation, so such a pilot is read less far."""
    df = pilot.df
    sound = (pilot.unevenness < priors.even) | (df[-1] <= LAST_DF)
    kept = np.logical_and.accumulate(df <= LAST_DF / np.where(sound, 1, 1 + priors.caution))
    partial = 1 - (1 - 1 / pilot.amplification) / df
    curve = Curve(pilot.kappa, df * pilot.samples, 1 / np.clip(partial, 1e-9, 1))
    return Curve(*(values[kept] for values in curve))


def _apparent_rank(head: Curve) -> float:
    """The rank, if one that is near explains almost all of a clear rise in α; else infinity."""
    count = np.geomspace(head.modes[-1] / np.exp(_WINDOW), head.modes[-1], 16)
    capacity = np.interp(np.log(count), np.log(head.modes), head.capacity)
    ranks = count[-1] * (1 + np.geomspace(0.02, 4, 200))
    pole = count / (ranks[:, None] - count)
    smooth = np.maximum(np.mean(capacity - pole, axis=1, keepdims=True), 1)
    misfit = np.sqrt(np.mean(np.log((smooth + pole) / capacity) ** 2, axis=1))
    clear = misfit.min() < 0.1 * np.log(capacity).std() and 0 < misfit.argmin() < len(ranks) - 1
    return ranks[misfit.argmin()] if clear else np.inf


def _continued(head: Curve, rank: float) -> Curve:
    """The curve with a tail, which keeps its last α but for the approach to a rank."""
    last, final = head.modes[-1], head.capacity[-1]
    if final > _SATURATED:
        end = last * (1 + 1 / final)
    else:
        # Sparse features carry n towards the rank, or past it, with no rise in α.
        end = rank if last < (rank - last) * (1.5 * (final - 1) + 0.05) else np.inf

    # Even steps in the log of n/(N - n) follow the tail all the way to a finite rank.
    steps = np.linspace(0, REACH, 321)[1:]
    distance = steps - np.log1p(last / end * np.expm1(steps))
    count = last * np.exp(distance)
    # Rare features carry n past the rank, but n₂ = n (1 - 1/α) cannot follow.
    ceiling = max(rank, last * (1 - 1 / final))
    capacity = 1 / np.maximum(1 / max(final - last / (end - last), 1), 1 - ceiling / count)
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
