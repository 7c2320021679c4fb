"""Where the regime changes as one of samples, width and ridge moves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sdrm.scaling._survey import LIMITS, RESOLUTIONS, Survey

VARIABLES = ("samples", "width", "ridge")
DECADES = 12
# Every call has this many points, so that all of them share one compilation.
POINTS = 193
_REFINEMENTS = 3


class Crossover(NamedTuple):
    """A change of regime along one variable, with the others held.

    Attributes:
        variable: "samples", "width" (of the narrowest layer; all move together) or "ridge".
        at: Its value at the change.
        below: The limit and the resolution just below that value.
        above: The same just above it.
    """

    variable: str
    at: float
    below: tuple[str, str]
    above: tuple[str, str]


def crossovers_along(
    variable: str, start: float, look: Callable[[np.ndarray], Survey]
) -> list[Crossover]:
    """The changes within `DECADES` of the start. `look` surveys at logs of multiples of it."""

    def phases(shifts: np.ndarray) -> np.ndarray:
        found = look(shifts)
        return np.stack([found.limit, found.resolution], axis=-1)

    reach = DECADES * np.log(10)
    lowest = -reach if variable == "ridge" else np.clip(-np.log(start), -reach, 0)
    scan = np.linspace(lowest, reach, POINTS)
    coarse = phases(scan)
    solved = coarse[:, 0] >= 0
    found = []
    for cell in np.flatnonzero(np.diff(coarse, axis=0).any(axis=1) & solved[1:] & solved[:-1]):
        low, high = scan[cell : cell + 2]
        for _ in range(_REFINEMENTS):
            fine = np.linspace(low, high, POINTS)
            first = max(np.argmax((phases(fine) != coarse[cell]).any(axis=1)), 1)
            low, high = fine[first - 1 : first + 1]
        below, above = ((LIMITS[a], RESOLUTIONS[b]) for a, b in coarse[cell : cell + 2])
        found.append(Crossover(variable, float(start * np.exp((low + high) / 2)), below, above))
    return found
