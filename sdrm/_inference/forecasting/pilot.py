"""What one decomposition of a pilot sample measures of the population behind it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sdrm._inference.risk_derivatives import over_ridges
from sdrm._numerics.ridge_path import RidgePath

_TRIAL_RIDGES = 72
# A row counts towards κ - λ as at most this many times the row at the 90th percentile.
_CAP = 20
# The least eigenvalue that is modelled, over the trace. Float32 must be able to hold it.
DEPTH = 1e-22


class Pilot(NamedTuple):
    """Leave-one-out measurements at descending trial ridges.

    Attributes:
        samples: the rows in each leave-one-out fit.
        ridge: λ.
        kappa: κ. It averages λ/(1 - leverage) over rows, where Gaussian theory would allow any
            mean: on real data only the arithmetic one stays put as the sample grows.
        amplification: dκ/dλ = 1/(1 - γ), the test error over the bias and noise.
        unevenness: the log of κ over the harmonic mean, which is zero for even leverages.
        losses: each row's squared error.
    """

    samples: int
    ridge: Float[np.ndarray, " ridges"]
    kappa: Float[np.ndarray, " ridges"]
    amplification: Float[np.ndarray, " ridges"]
    unevenness: Float[np.ndarray, " ridges"]
    losses: Float[np.ndarray, "ridges rows"]

    @property
    def fill(self) -> Float[np.ndarray, " ridges"]:
        """Modes learned per sample, n/P: 1 at interpolation."""
        return 1 - self.ridge / self.kappa

    @property
    def error(self) -> Float[np.ndarray, " ridges"]:
        return self.losses.mean(axis=1)

    @property
    def influence(self) -> Float[np.ndarray, "ridges rows"]:
        """Each row's part in the sampling noise of the log of `error`: their squares add up."""
        return (self.losses / self.error[:, None] - 1) / self.losses.shape[1]


def measure_pilot(path: RidgePath) -> Pilot:
    """The measurements, from a ridge that learns nothing down to the least that matters."""
    trace = float(np.sum(path.eigenvalues))
    least = max(float(path.smallest) / 1e5, float(path.resolution), 100 * DEPTH * trace)
    ridges = np.geomspace(100 * trace, least, _TRIAL_RIDGES)
    kappas, slopes, losses = map(np.asarray, _leave_one_out(path, jnp.asarray(ridges)))
    rows = path.samples
    # An intercept is one more learned mode.
    with_intercept = rows / (rows - path.intercept)
    return pool_rows(ridges, kappas * with_intercept, slopes * with_intercept, losses)


def pool_rows(
    ridges: np.ndarray, kappas: np.ndarray, slopes: np.ndarray, losses: np.ndarray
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

    # A fit that leaves a row out keeps the penalty Pλ.
    per_fit = rows / (rows - 1)
    return Pilot(
        samples=rows - 1,
        ridge=ridges * per_fit,
        kappa=kappa * per_fit,
        amplification=slope,
        unevenness=np.log(kappa / harmonic[:, 0]),
        # An exact fit leaves round-off, whose logarithm must not steer the forecast.
        losses=losses + 1e-20 * losses[0].mean(),
    )


@jax.jit
def _leave_one_out(path: RidgePath, ridges: Array) -> tuple[Array, Array, Array]:
    def kappas(ridges: Array) -> Array:
        return path.kappa(ridges)[:, None] / path.resolvent_diagonal(ridges)

    def losses(ridge: Array) -> Array:
        return jnp.sum(path.loo_residuals(ridge) ** 2, axis=-1)

    values, slopes = jax.jvp(kappas, (ridges,), (jnp.ones_like(ridges),))
    return values, slopes, over_ridges(losses, ridges, path.remainder.size)
