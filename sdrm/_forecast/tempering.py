"""How much of a chosen model's forecast gain to believe.

The theory reads how the learning curve will bend from the pilot's smallest ridges, and a choice by
forecasts favours the readings that flatter. The curve's slope at the pilot's size can be measured
exactly, so the gain is drawn towards what that slope has led to on real tables.
"""

import numpy as np

from sdrm._forecast.held_out import learning_slope
from sdrm._forecast.measurement import Measurement
from sdrm._forecast.surface import Surface, search_ridges

_STEP, _MULTIPLE = 1.05, 8
# With even leverages, the theory's slope and the measured one agree to about this factor.
_AGREEMENT = 1.05
# The fall in log error over that multiple: these times the theory's own, the measured slope, and
# the part of that slope which the theory lacks, as where rows have near neighbours.
_FROM_THEORY, _FROM_SLOPE, _FROM_UNEXPLAINED = 0.4, 0.75, 2.5
# The theory's fall counts up to this multiple of the slope: past it, a few rare rows are the cause.
_MOST_PER_SLOPE = 3.0
_LEAST_FACTOR, _MOST_FACTOR = 0.05, 2.0
# The 90% bounds of real falls on tables, as shares of the forecast one: further, and less far.
_DOUBTS = (0.7, 0.45)


def tempered(found: Measurement, optimism: float, *, rough: bool) -> Surface:
    """The surface of a chosen model. Only a `rough` kernel may gain more than the theory says."""
    path, pilot, surface, _ = found
    sizes = surface.pilot_rows * np.array([1 / _STEP, _STEP, 1, _MULTIPLE])
    before, after, now, later = search_ridges(surface, sizes, None)[2]
    slope = expected = (before - after) / (2 * np.log(_STEP))
    if pilot.groups is None:
        slope = learning_slope(path, pilot.trial_ridge[pilot.best])
    unexplained = max(slope - _AGREEMENT * expected, 0)
    fall = _FROM_THEORY * min(now - later, _MOST_PER_SLOPE * slope)
    fall += _FROM_SLOPE * slope + _FROM_UNEXPLAINED * unexplained
    gain_factor = fall / max(now - later, 1e-6)
    gain_factor = np.clip(
        np.nan_to_num(gain_factor, nan=1), _LEAST_FACTOR, _MOST_FACTOR if rough else 1
    )
    parts = {"optimism": optimism, "gain_factor": gain_factor, "doubts": _DOUBTS}
    return surface._replace(**{name: np.asarray(part, float) for name, part in parts.items()})
