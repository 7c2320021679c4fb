"""What one decomposition of a pilot sample measures of the population behind it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from sdrm._forecast.held_out import Groups, group_sums, hold_out
from sdrm._ridge.path import RidgePath
from sdrm._ridge.risk_derivatives import over_ridges

_TRIAL_RIDGES = 72
# A row counts towards κ - λ as at most this many times the row at the 90th percentile.
_CAP = 20
# How far the rows' shares of the error may move from those at the best ridge, over their noise.
_WANDER = 1.0
# The least eigenvalue that is modelled, over the trace. Float32 must be able to hold it.
DEPTH = 1e-22


class Pilot(NamedTuple):
    """Leave-one-out measurements at descending trial ridges.

    Attributes:
        samples: the independent samples that each leave-one-out fit is worth.
        rows_per_sample: 1, or more if the rows of a group share their errors.
        trial_ridge: λ for all the rows.
        ridge: λ for a fit that leaves some out, and keeps the penalty Pλ.
        kappa: κ. It averages λ/(1 - leverage) over rows, where Gaussian theory would allow any
            mean: on real data only the arithmetic one stays put as the sample grows.
        amplification: dκ/dλ = 1/(1 - γ), the test error over the bias and noise.
        unevenness: the log of κ over the harmonic mean, which is zero for even leverages.
        losses: each row's squared error.
    """

    samples: float
    rows_per_sample: float
    groups: Groups
    trial_ridge: Float[np.ndarray, " ridges"]
    ridge: Float[np.ndarray, " ridges"]
    kappa: Float[np.ndarray, " ridges"]
    amplification: Float[np.ndarray, " ridges"]
    unevenness: Float[np.ndarray, " ridges"]
    losses: Float[np.ndarray, "ridges rows"]

    @property
    def df(self) -> Float[np.ndarray, " ridges"]:
        """Modes learned per sample, n/P: 1 at interpolation."""
        return 1 - self.ridge / self.kappa

    @property
    def error(self) -> Float[np.ndarray, " ridges"]:
        return self.losses.mean(axis=1)

    @property
    def best(self) -> int:
        """The index of the ridge with the least error."""
        return int(np.argmin(self.error))

    @property
    def steady(self) -> Bool[np.ndarray, " ridges"]:
        """False past the best ridge from where a few wild rows decide the error."""
        influence = self.influence
        wander = np.linalg.norm(influence - influence[self.best], axis=1)
        calm = wander <= _WANDER * np.linalg.norm(influence[self.best])
        return np.logical_and.accumulate(calm | (np.arange(len(calm)) <= self.best))

    @property
    def influence(self) -> Float[np.ndarray, "ridges groups"]:
        """Each group's part in the sampling noise of the log of `error`; their squares add."""
        parts = (self.losses / self.error[:, None] - 1) / self.losses.shape[1]
        return group_sums(parts, self.groups)


def measure_pilot(path: RidgePath, groups: Groups) -> Pilot:
    """The measurements, from a ridge that learns nothing down to the least that matters."""
    trace = float(np.sum(path.eigenvalues))
    least = max(float(path.smallest) / 1e5, float(path.resolution), 100 * DEPTH * trace)
    ridges = np.geomspace(100 * trace, least, _TRIAL_RIDGES)

    def measure(ridges: np.ndarray) -> tuple[np.ndarray, ...]:
        kappas, slopes, residuals = hold_out(path, ridges, groups)
        shared = np.sum(group_sums(residuals.mT, groups) ** 2, axis=(1, 2))
        return kappas, slopes, np.sum(residuals**2, axis=-1), shared

    kappas, slopes, losses, shared = over_ridges(measure, ridges, path.remainder.size)
    best = np.argmin(losses.sum(axis=1))
    # The design effect: it is the size of the groups if their rows are copies.
    effect = 1.0 if groups is None else max(shared[best] / (losses[best].sum() + 1e-300), 1.0)
    kappas, slopes = (
        effect * kappas - (effect - 1) * ridges[:, None],
        effect * slopes - (effect - 1),
    )
    return _pool_rows(ridges, kappas, slopes, losses, groups, effect)


def _pool_rows(
    ridges: np.ndarray,
    kappas: np.ndarray,
    slopes: np.ndarray,
    losses: np.ndarray,
    groups: Groups,
    effect: float,
) -> Pilot:
    """The pilot, from each row's λ/(1 - leverage), its derivative in λ, and its squared error."""
    rows, ridge = losses.shape[1], ridges[:, None]
    harmonic = 1 / np.mean(1 / kappas, axis=1, keepdims=True)
    # One wild row, or a feature that only a few rows have, must not decide κ for all of them.
    excess, rate = kappas - ridge, slopes - 1
    typical = np.argsort(excess, axis=1)[:, [int(0.9 * rows)]]
    cap = _CAP * np.maximum(np.take_along_axis(excess, typical, axis=1), harmonic - ridge)
    cap_rate = _CAP * np.take_along_axis(rate, typical, axis=1)
    share = 1 / np.hypot(1, excess / cap)
    kappa = ridges + np.mean(share * excess, axis=1)
    slope = 1 + np.mean(share**3 * (rate + (excess / cap) ** 3 * cap_rate), axis=1)

    fitted = rows - (1 if groups is None else np.bincount(groups)[groups].mean())
    per_fit = rows / fitted
    return Pilot(
        samples=fitted / effect,
        rows_per_sample=effect,
        groups=groups,
        trial_ridge=ridges,
        ridge=ridges * per_fit,
        kappa=kappa * per_fit,
        amplification=slope,
        unevenness=np.log(kappa / harmonic[:, 0]),
        # An exact fit leaves round-off, whose logarithm must not steer the forecast.
        losses=losses + 1e-20 * losses[0].mean(),
    )
