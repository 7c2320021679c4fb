"""How much of the theory's gain to believe, for any kernel.

The theory reads how the learning curve will bend from the pilot's smallest ridges. Its slope at the
pilot's size can also be measured exactly. On Gaussian data the two agree, and nothing changes.
"""

from typing import NamedTuple

import numpy as np

from sdrm._forecast.calibration import MULTIPLE, Calibration
from sdrm._forecast.held_out import learning_slope
from sdrm._forecast.measurement import Measurement
from sdrm._forecast.metrics import concentration
from sdrm._forecast.surface import Surface, search_ridges

_STEP, _MOST_PAIRED = 1.05, 10_000
_LEAST_FACTOR, _MOST_FACTOR = 0.05, 2.0


class Slopes(NamedTuple):
    """The theory's fall and slope, the measured slope, and the losses' tail beyond a normal's."""

    fall: float
    expected: float
    measured: float
    tail: float


def measure_slopes(found: Measurement) -> Slopes:
    (path, pilot, *_), measured = found, None
    if pilot.groups is None and path.samples <= _MOST_PAIRED:
        step = (path.samples - 1) * np.log1p(1 / (path.samples - 2))  # One row is a finite step.
        measured = learning_slope(path, pilot.trial_ridge[pilot.best]) / step
    return slopes_of(found, measured)


def slopes_of(found: Measurement, measured: float | None) -> Slopes:
    """With no `measured` slope, the theory's is believed."""
    _, pilot, surface, _ = found
    sizes = surface.pilot_rows * np.array([1 / _STEP, _STEP, 1, MULTIPLE])
    before, after, now, later = search_ridges(surface, sizes, None)[2]
    expected = float(before - after) / (2 * np.log(_STEP))
    tail = max(concentration(pilot.losses[pilot.best]) - np.log(3), 0)
    return Slopes(float(now - later), expected, expected if measured is None else measured, tail)


def gain_factor(slopes: Slopes, power: float, cap: float) -> float:
    """The factor on the theory's fall. Errors that a few rows hold soon stop falling."""
    fall, expected, measured = np.maximum(slopes[:3], 1e-6)
    factor = min(
        (measured / expected) ** power, cap * measured / fall / (slopes.tail + 1e-12) ** 0.5
    )
    return float(np.clip(np.nan_to_num(factor, nan=1), _LEAST_FACTOR, _MOST_FACTOR))


def tempered(surface: Surface, slopes: Slopes, fitted: Calibration) -> Surface:
    return surface._replace(
        gain_factor=np.asarray(gain_factor(slopes, *fitted.tempering)),
        doubt=np.asarray(fitted.tail_doubt * min(slopes.tail, 1), float),
    )
