"""What one decomposition of a pilot sample measures of the population behind it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sdrm._inference.risk_derivatives import over_ridges
from sdrm._numerics.ridge_path import RidgePath

_TRIAL_RIDGES = 72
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
    kappa, slope, harmonic, losses = map(np.asarray, _leave_one_out(path, jnp.asarray(ridges)))
    rows = path.samples
    # A fit that leaves a row out keeps the penalty Pλ, and an intercept is one more learned mode.
    per_fit, with_intercept = rows / (rows - 1), rows / (rows - path.intercept)
    return Pilot(
        samples=rows - 1,
        ridge=ridges * per_fit,
        kappa=kappa * per_fit * with_intercept,
        amplification=slope * with_intercept,
        unevenness=np.log(kappa / harmonic),
        # An exact fit leaves round-off, whose logarithm must not steer the forecast.
        losses=losses + 1e-20 * losses[0].mean(),
    )


@jax.jit
def _leave_one_out(path: RidgePath, ridges: Array) -> tuple[Array, Array, Array, Array]:
    def arithmetic_kappa(ridges: Array) -> Array:
        return path.kappa(ridges) * jnp.mean(1 / path.resolvent_diagonal(ridges), axis=-1)

    def losses(ridge: Array) -> Array:
        return jnp.sum(path.loo_residuals(ridge) ** 2, axis=-1)

    kappa, slope = jax.jvp(arithmetic_kappa, (ridges,), (jnp.ones_like(ridges),))
    return kappa, slope, path.kappa(ridges), over_ridges(losses, ridges, path.remainder.size)
