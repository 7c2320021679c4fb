"""One default way to continue a learning curve whose form is unknown."""

import numpy as np
from jaxtyping import ArrayLike
from scipy.special import ndtri

from sdrm._backend.rules import require
from sdrm._numerics.bootstrap import PROBABILITY
from sdrm.scaling._law_fit import LossPrediction
from sdrm.scaling._laws import BrokenPowerLaw, PowerLaw
from sdrm.scaling._runs import Runs, as_float64
from sdrm.scaling._solving import fit_and_predict

# Each law is fitted once for each power of size that weights its rows.
_MEMBERS = ((PowerLaw(), (0, 0.5, 1, 2, 4)), (BrokenPowerLaw(), (0, 1)))
_HUBER = 0.03
# The backtest hides the last doubling; a little less, so that sizes in powers of two lose one.
_BACKTEST_SPAN = np.log(1.9)
LEAST_SIZES = PowerLaw.unknowns + 2


def extrapolate(
    size: ArrayLike, loss: ArrayLike, to: ArrayLike, *, level: float = 0.9
) -> LossPrediction:
    """Continue one curve to larger sizes without choosing a law. Eager.

    Real curves follow no one law over their whole range. This averages power laws and broken
    power laws that weight the largest sizes more or less heavily. It then hides the last doubling
    of size, predicts it both that way and by repeating the last loss, and blends the two forecasts
    in inverse proportion to those errors.

    Args:
        size: The samples, steps or compute of each point; five or more different values.
        loss: The loss at each. Repeats of a size are averaged.
        to: The sizes to predict at.
        level: The nominal probability of the interval, which holds the disagreement between the
            members and the error on the hidden points, and widens with distance.
    """
    runs, targets = Runs.checked({"size": size}, loss), np.log(as_float64("to", to))
    require("level", level, PROBABILITY)
    x, repeat = np.unique(runs.log_sizes[0], return_inverse=True)
    y = np.bincount(repeat, np.log(runs.loss)) / np.bincount(repeat)
    if x.size < LEAST_SIZES:
        raise ValueError(f"size needs {LEAST_SIZES} or more different values, got {x.size}")

    seen = max(np.sum(x <= x[-1] - _BACKTEST_SPAN), LEAST_SIZES - 1)
    rehearsal = _consensus(_members(x[:seen], y[:seen], x[seen:]))
    miss, flat_miss = (np.sqrt(np.mean((f - y[seen:]) ** 2)) for f in (rehearsal, y[seen - 1]))
    trust = flat_miss / (flat_miss + miss) if flat_miss else 0.0

    at = targets.ravel()
    members = _members(x, y, at)
    blend = trust * _consensus(members) + (1 - trust) * np.interp(at, x, y)
    reach = np.maximum(1, np.maximum(at - x[-1], x[0] - at) / np.mean(x[seen:] - x[seen - 1]))
    spread = np.sqrt(np.mean((members - blend) ** 2, axis=0) + (reach * miss) ** 2)
    margins = ndtri((1 + level) / 2) * np.outer([0, -1, 1], spread)
    return LossPrediction(*(row.reshape(targets.shape) for row in np.exp(blend + margins)))


def _consensus(members: np.ndarray) -> np.ndarray:
    """The mean without the highest and lowest: a knee on the last point can send a law anywhere."""
    return np.sort(members, axis=0)[1:-1].mean(axis=0)


def _members(x: np.ndarray, y: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Each member's log loss at `at`. Densely sampled stretches count no more than sparse ones."""
    runs, forecasts = Runs({"size": np.exp(x)}, np.exp(y), np.gradient(x)), []
    for law, recencies in _MEMBERS:
        if x.size > law.unknowns:
            weights = runs.weights * np.exp(np.outer(recencies, x - x[-1]))
            forecasts.append(fit_and_predict(law, runs, _HUBER, at[None], weights, starts=8))
    return np.concatenate(forecasts)
