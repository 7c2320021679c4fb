"""Where the regime changes as one of samples, width, ridge and time moves."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from sdrm._backend.dispatch import eager
from sdrm.scaling._survey import LIMITS, RESOLUTIONS, Subject, Survey, survey

_DECADES = 12
_POINTS = 193
_REFINEMENTS = 2


class Crossover(NamedTuple):
    """A change of regime along one variable, with the others held.

    Attributes:
        variable: "samples", "width" (of the narrowest layer; all move together), "ridge", or
            for a run "time", which is the steps times the learning rate.
        at: Its value at the change.
        below: The limit and the resolution just below that value.
        above: The same just above it.
    """

    variable: str
    at: float
    below: tuple[str, str]
    above: tuple[str, str]


def survey_point(subject: Subject, ridge: float) -> Survey:
    """The survey of a model whose numbers are all scalars."""
    return jax.tree.map(lambda leaf: leaf[..., 0], _look(subject, ridge, np.zeros((3, 1)), True))


def crossovers_around(
    subject: Subject, point: tuple[float, float, float], decay: float
) -> list[Crossover]:
    """The changes in samples, width and ridge from the point. The ridge falls as samples^-decay."""
    samples, width, ridge = point
    # A zero ridge has no multiples, so its scan is centred on the ridge that would matter.
    least = float(eager(jax.device_get(subject.model.task.spectrum)._range)()[0])
    centre = ridge or float(survey_point(subject, 0.0).kappa) or least

    def along(name: str, start: float, ridge: float, *direction: float) -> list[Crossover]:
        return crossovers_along(
            name, start, lambda x: _look(subject, ridge, np.outer(direction, x))
        )

    return [
        *along("samples", samples, ridge, 1, 0, -decay),
        *(along("width", width, ridge, 0, 1, 0) if width < np.inf else ()),
        *along("ridge", centre, centre, 0, 0, 1),
    ]


def _look(subject: Subject, ridge: float, shifts: np.ndarray, sloped: bool = False) -> Survey:
    with jax.enable_x64(True):
        return jax.device_get(survey(subject, np.float64(ridge), shifts, sloped))


def crossovers_along(
    variable: str, start: float, look: Callable[[np.ndarray], Survey]
) -> list[Crossover]:
    """The changes in `look`, which surveys the variable at `start` × exp(its argument)."""

    def phases(steps: np.ndarray) -> np.ndarray:
        found = look(steps)
        return np.stack([found.limit, found.resolution], axis=-1)

    reach = _DECADES * np.log(10)
    lowest = -reach if variable in ("ridge", "time") else np.clip(-np.log(start), -reach, 0)
    scan = np.linspace(lowest, reach, _POINTS)
    coarse = phases(scan)
    solved = coarse[:, 0] >= 0
    found = []
    for cell in np.flatnonzero(np.diff(coarse, axis=0).any(axis=1) & solved[1:] & solved[:-1]):
        low, high = scan[cell : cell + 2]
        for _ in range(_REFINEMENTS):
            fine = np.linspace(low, high, _POINTS)
            first = max(np.argmax((phases(fine) != coarse[cell]).any(axis=1)), 1)
            low, high = fine[first - 1 : first + 1]
        below, above = ((LIMITS[a], RESOLUTIONS[b]) for a, b in coarse[cell : cell + 2])
        found.append(Crossover(variable, float(start * np.exp((low + high) / 2)), below, above))
    return found
