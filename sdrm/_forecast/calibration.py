"""The constants that were fitted to real learning curves, by benchmarks/forecast_calibration.py."""

import json
from pathlib import Path
from typing import NamedTuple

PATH = Path(__file__).with_name("calibration.json")
# They are fitted to the fall: what this multiple of the pilot's rows takes from the log of a loss.
MULTIPLE = 8


class Calibration(NamedTuple):
    """Weights multiply measurements on the pilot, and doubts set the 90% bands.

    Attributes:
        dependence: Rows share their fits, so the noise of their mean is this times their scatter's.
        flattery: What a fitted weight of a column takes from the sum of the rows' log errors.
        tempering: The power and the cap of `tempering.gain_factor`.
        ridge_doubts: The shares by which a kernel's real fall may be larger and smaller, and what
            heavy tails add to both.
        links: For each metric of a kernel, the weights of its own line and of the log loss's.
        bend: The power of those lines. They are noisy, and a steep one does not stay so.
        mistakes: With so many in the pilot, the lines count half, and a slope of 1 the rest.
        link_doubts: For each, the weights of its fall, its line's noise and its level's variance.
        families: For each family of models, the weights of `trends.Signs`.
        family_doubts: The shares by which its real fall may be larger and smaller, and the weight
            of the slope's noise.
        transfers: For each metric of a model, the weights of `trends.Trend.signs`.
        transfer_doubts: Likewise, but of its level's noise.
        decays: For each family, how fast the curve's slope dies away, in log rows.
    """

    dependence: float
    flattery: float
    tempering: list[float]
    ridge_doubts: list[float]
    links: dict[str, list[float]]
    bend: float
    mistakes: float
    link_doubts: dict[str, list[float]]
    families: dict[str, list[float]]
    family_doubts: dict[str, list[float]]
    transfers: dict[str, list[float]]
    transfer_doubts: dict[str, list[float]]
    decays: dict[str, float]


CALIBRATION = Calibration(**json.loads(PATH.read_text(encoding="utf-8")))
