"""What Gaussian theory misses on the pilot, carried to other sample sizes.

Uneven leverages and uneven noise move the error mostly through df = n/P, the modes learned per
sample, whatever P is. So the pilot's residual is tabulated against df, as is the doubt about it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.operations import matmul
from sdrm._forecast.pilot import Pilot
from sdrm._forecast.spectrum import Modes
from sdrm._forecast.target import Targets

# Knots in the log-odds of df, which two offsets keep finite at both ends.
_LEAST_DF, _LEAST_GAP = 0.02, 1e-4
_KNOTS = np.linspace(np.log(_LEAST_DF), -np.log(_LEAST_GAP), 64)
_WIDTH = float(_KNOTS[1] - _KNOTS[0])
# An error this far above the model's is unexplained, if rare features or wild rows cause it.
_TOLERATED, _SPARSE_DF = 1.25, 0.2
# The γ above which single fits differ widely.
PEAK = 0.9


class Correction(NamedTuple):
    """What to add to the log of the modelled error, and where that is not enough.

    Attributes:
        table: at each knot, the amount, and the variance beyond that of the pilot's least error.
        least_kappa: the κ below which the pilot's own errors go unexplained, or zero.
    """

    table: Float[np.ndarray, "knots 2"]
    least_kappa: float


def estimate_correction(pilot: Pilot, modes: Modes, targets: Targets) -> Correction:
    """The correction that brings the model onto the pilot's leave-one-out errors."""
    kappa, count, gamma = modes.at_ridges(pilot.samples, pilot.ridge)
    df = count / pilot.samples
    residual = np.log(pilot.error * (1 - gamma) / targets.unlearned(modes.learned(kappa)))
    odds = np.log((df + _LEAST_DF) / (pilot.ridge / kappa + _LEAST_GAP))
    # Past the rank, df only counts features that few rows have, and that does not carry over.
    # Nor do a few wild rows, in a fit with far more rows than modes.
    shared = (count <= 1.02 * modes.rank) & (pilot.steady | (df > _SPARSE_DF))
    unexplained = ~shared & (residual > np.log(_TOLERATED))
    # Nor does the luck of one sample on an interpolation peak.
    shared &= gamma < PEAK

    # A pilot that interpolates speaks for every higher df; one that does not, for none.
    knots = np.minimum(_KNOTS, odds[-1]) if shared[-1] and df[-1] > 0.95 else _KNOTS
    weights = np.exp(-(((knots[:, None] - odds) / (1.5 * _WIDTH)) ** 2))
    weights *= shared * abs(np.gradient(odds))
    weights /= weights.sum(axis=1, keepdims=True) + 0.003
    shift = weights @ residual

    sampling = np.sum(pilot.influence**2, axis=1)
    level = sampling[pilot.best]
    seen = weights @ (np.maximum(sampling * df - level, 0) + residual**2)
    variance = np.maximum(seen - shift**2, 0)
    return Correction(np.column_stack([shift, variance]), kappa[unexplained].max(initial=0))


def correction_at(table: Float[Array, "knots 2"], df: Array) -> tuple[Array, Array]:
    """The table's two columns at any df, smoothly."""
    odds = xp.log((df + _LEAST_DF) / (xp.maximum(1 - df, 0) + _LEAST_GAP))
    distance = (odds[..., None] - xp.asarray(_KNOTS, odds.dtype)) / _WIDTH
    weights = xp.exp(-(distance**2) / 2)
    values = matmul(weights / weights.sum(axis=-1, keepdims=True), table)
    return values[..., 0], values[..., 1]
