"""The metrics, each as a loss whose logarithm follows that of the squared error."""

from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from sdrm._backend.rules import AnyArray
from sdrm._forecast.correction import DEPENDENCE
from sdrm._forecast.held_out import group_sums
from sdrm._forecast.pilot import Pilot

Metric = Literal["squared_error", "r2", "error_rate", "accuracy", "auc"]
# Each metric's scale, and whether the metric is one minus that scale's loss.
METRICS: dict[str, tuple[str, bool]] = {
    "squared_error": ("squared_error", False),
    "r2": ("r2", True),
    "error_rate": ("error_rate", False),
    "accuracy": ("error_rate", True),
    "auc": ("auc", True),
}


class Scale(NamedTuple):
    """How a loss is read from the log of the squared error over the pilot's least, the change.

    Attributes:
        curve: Changes, and the log of the loss at the best ridge; or that log at no change, if the
            loss is proportional to the squared error.
        detuned: The log of a fit's squared error over that at the best ridge, negative at less
            ridge, and what it adds to the log of the loss.
        doubt: The share of the loss's own change that may be wrong.
        influence: Each group's part in the sampling noise of the log of the pilot's loss.
    """

    curve: AnyArray
    detuned: Float[Array | np.ndarray, "2 fits"] | None
    doubt: Float[Array, ""] | np.floating
    influence: AnyArray


def sampling_variance(influence: Float[np.ndarray, "... groups"]) -> np.ndarray:
    """The variance that gives a 90% interval its width, from each group's part in the noise.

    A few rows may hold most of it. Then it is itself in doubt, which Student's t allows for: here
    to first order in one over the effective number of rows.
    """
    variance = (influence**2).sum(axis=-1)
    concentration = ((influence**2 / (variance[..., None] + 1e-30)) ** 2).sum(axis=-1)
    return variance * (DEPENDENCE * (1 + 0.93 * concentration)) ** 2


def squared_scales(pilot: Pilot, y: np.ndarray, unit: float) -> dict[str, Scale]:
    """The scales of "squared_error" and "r2", for targets `y` in multiples of `unit`."""
    error, influence = np.log(pilot.error[pilot.best]), pilot.influence[pilot.best]
    spread = np.sum((y - y.mean(axis=0)) ** 2, axis=1)
    total = group_sums(spread / spread.sum() - 1 / len(y), pilot.groups)
    variance, certain = spread.sum() / (len(y) - 1), np.float64(0)
    return {
        "squared_error": Scale(error + 2 * np.log(unit), None, certain, influence),
        "r2": Scale(error - np.log(variance), None, certain, influence - total),
    }
