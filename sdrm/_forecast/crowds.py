"""Many classes of a few rows each, among which the squared error says little of the mistakes.

A loss then keeps roughly the slope that it has on the pilot, and its band is wider.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import entr


class Crowd(NamedTuple):
    """How one loss is forecast among crowded classes.

    Attributes:
        share: From 0 to 1, as the classes become many and their rows few.
        weight: The fall, over what the pilot measured of it.
        further: The share by which the real fall may be larger.
        less: And smaller.
        doubt: What is added to the noise of the pilot's own loss.
    """

    share: float = 0
    weight: float = 0
    further: float = 0
    less: float = 0
    doubt: float = 0

    @classmethod
    def of(cls, rows_per_pair: float, half: float, constants: list[float] | None) -> "Crowd":
        """With no `constants`, crowding does not touch this loss."""
        return cls(half**2 / (half**2 + rows_per_pair**2), *constants) if constants else cls()

    def fall(self, usual: float, measured: float) -> float:
        return (1 - self.share) * usual + self.share * self.weight * measured

    def sides(self, usual: float | np.ndarray, fall: float) -> np.ndarray:
        """How much further and less far the band goes."""
        own = fall * np.array([self.further, self.less])
        return (1 - self.share) * usual + self.share * own

    def widened(self, influence: np.ndarray) -> np.ndarray:
        noise = np.linalg.norm(influence) + 1e-12
        return influence * np.hypot(1, self.share * self.doubt / noise)


def rows_per_pair(y: np.ndarray) -> float:
    """The rows over the square of the classes, counted by their entropy. Numbers have none."""
    return float(len(y) * np.exp(-2 * entr(y.mean(axis=0)).sum())) if y.dtype == bool else np.inf
