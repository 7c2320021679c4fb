"""How much of a chosen model's forecast gain to believe.

The theory reads how the learning curve will bend from the pilot's smallest ridges, and a choice by
forecasts favours the readings that flatter. The curve's slope at the pilot's size can be measured
exactly, so the gain is drawn towards what that slope has led to on real tables.
"""

import numpy as np

from sdrm._inference.forecasting.held_out import learning_slope
from sdrm._inference.forecasting.measurement import Measurement
from sdrm._inference.forecasting.surface import Surface, search_ridges

_STEP, _MULTIPLE = 1.05, 8
# With even leverages, the theory's slope and the measured one agree to about this factor.
_AGREEMENT = 1.05
# The fall in log error over that multiple: these times the theory's own, the measured slope, and
# the part of that slope which the theory lacks, as where rows have near neighbours.
_FROM_THEORY, _FROM_SLOPE, _FROM_UNEXPLAINED = 0.4, 0.75, 2.5
# The theory's fall counts up to this multiple of the slope: past it, a few rare rows are the cause.
_MOST_PER_SLOPE = 3.0
_LEAST_BELIEF, _MOST_BELIEF = 0.05, 2.0
# The 90% bounds of real falls on tables, as shares of the forecast one: further, and less far.
_DOUBTS = (0.7, 0.45)


def tempered(found: Measurement, optimism: float, *, rough: bool) -> Surface:
    """The surface of a chosen model. Only a `rough` kernel may gain more than the theory says."""
    path, pilot, surface, _ = found
    sizes = surface.pilot_rows * np.array([1 / _STEP, _STEP, 1, _MULTIPLE])
    before, after, now, later = search_ridges(surface, sizes, None)[2]  # pyright: ignore[reportArgumentType]
    slope = expected = (before - after) / (2 * np.log(_STEP))
    if pilot.groups is None:
        slope = learning_slope(path, pilot.trial_ridge[pilot.best])
    unexplained = max(slope - _AGREEMENT * expected, 0)
    fall = _FROM_THEORY * min(now - later, _MOST_PER_SLOPE * slope)
    fall += _FROM_SLOPE * slope + _FROM_UNEXPLAINED * unexplained
    belief = fall / max(now - later, 1e-6)
    belief = np.clip(np.nan_to_num(belief, nan=1), _LEAST_BELIEF, _MOST_BELIEF if rough else 1)
    parts = {"optimism": optimism, "belief": belief, "doubts": _DOUBTS}
    return surface._replace(**{name: np.asarray(part, float) for name, part in parts.items()})
