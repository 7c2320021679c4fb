"""From a model's fits to parts of the pilot, to its learning curve past the pilot.

The squared error is the steadiest loss, so its fall is forecast first, from five signs that are
weighted for the model's family. Each other loss takes its share of that fall.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sdrm._forecast.calibration import MULTIPLE, Calibration
from sdrm._forecast.crowds import Crowd, rows_per_pair
from sdrm._forecast.curves import ModelCurve
from sdrm._forecast.held_out import Groups, group_sums
from sdrm._forecast.metrics import (
    OF_CLASSES,
    SHARES,
    beaten,
    concentration,
    guessed,
    has_signal,
    read,
)
from sdrm._forecast.subsamples import Subsamples
from sdrm._forecast.surface import NORMAL_95

_LOG_MULTIPLES = np.linspace(0, np.log(1e5), 116)
# A loss that falls as one over the rows has this slope, and hardly any is steeper for long.
_STEEPEST, _MOST_SKILL = 1.2, 4
# A model that ranks no better than chance has these at chance, however it overfits.
_OF_RANKS = ("auc", "average_precision", "balanced_accuracy")


class Signs(NamedTuple):
    """What says that the squared error will go on falling.

    Attributes:
        variance: What the disagreement between fits to two halves adds to its log.
        gap: One minus the root of the training error over the held-out one. In the theory of linear
            fits that is the modes learned per row, whose cost falls as one over the rows.
        slope: Its slope against the rows, in logs.
        room: The recent slope, more if much is explained, and less if few rows hold the rest.
        surplus: The recent slope that the variance does not explain.
    """

    variance: float
    gap: float
    slope: float
    room: float
    surplus: float


class Trend(NamedTuple):
    """The log of one loss at descending sizes, with the noise of its level and of each change.

    `slopes` are the means over those changes, from the largest size to each smaller one.
    """

    logs: Float[np.ndarray, " sizes"]
    chance: float
    influence: np.ndarray
    noises: Float[np.ndarray, " sizes"]
    slopes: Float[np.ndarray, " sizes-1"]

    @property
    def slope(self) -> float:
        """A curve that has flattened is not steep again for having been so."""
        longer = np.average(self.slopes, weights=[1, 2, 2][: len(self.slopes)])
        recent = max(self.slopes[0], 0) + self.noises[1] / np.log(2)
        return float(np.clip(longer, 0, min(recent, _STEEPEST)))

    @property
    def noise(self) -> float:
        return float(self.noises[1])

    def signs(self, fall: float) -> tuple[float, float, float]:
        """The squared error's fall; its root, as far as this loss beats guessing; and its slope."""
        return fall, np.sqrt(fall) * beaten(self.logs[0], self.chance), self.slope

    def causes(self, fall: float, weight: float) -> np.ndarray:
        """Of doubt: the fall, the noise of its own slope at that `weight`, and its level's."""
        return np.array([fall, weight * self.noise, min(np.linalg.norm(self.influence), 1)])


class Trends(NamedTuple):
    """All that the fits measured. `signal` is whether they clearly beat guessing."""

    rows: int
    sizes: Float[np.ndarray, " sizes"]
    signs: Signs
    losses: dict[str, Trend]
    signal: bool
    rows_per_pair: float

    def crowd(self, name: str, fitted: Calibration) -> Crowd:
        constants = fitted.model_crowds.get("squared_error" if name == "r2" else name)
        return Crowd.of(self.rows_per_pair, fitted.crowded, constants)


def measure_trends(fits: Subsamples, y: np.ndarray, groups: Groups) -> Trends:
    """For classes, `y` is true where a row belongs."""

    def trend(name: str) -> Trend:
        readings = [
            [read(name, each, y, held_out=True) for each in draws] for draws in fits.outputs
        ]
        logs = np.log([np.mean([each.loss for each in draws]) for draws in readings])
        parts = [np.mean([each.influence for each in draws], axis=0) for draws in readings]
        parts = group_sums(np.array(parts), groups)
        slopes = (logs[1:] - logs[0]) / np.log(fits.sizes[0] / fits.sizes[1:])
        noises = np.linalg.norm(parts - parts[0], axis=1)
        return Trend(logs, np.log(guessed(name, y).loss), parts[0], noises, slopes)

    classes, (whole,), (first, second) = y.dtype == bool, *fits.outputs[:2]
    names = "squared_error", "r2", *(OF_CLASSES if classes else ["absolute_error"])
    losses = {name: trend(name) for name in names}
    squared, seen = losses["squared_error"], read("squared_error", fits.seen, y).loss
    apart = np.sum((first.values - second.values) ** 2, axis=1).mean() / 2
    variance = -np.log1p(-min(apart / np.exp(squared.logs[1]), 0.9))
    recent = squared._replace(slopes=squared.slopes[:2]).slope
    skill = np.clip(squared.chance - squared.logs[0], 0, _MOST_SKILL)
    room = recent * np.sqrt(skill) / max(concentration(np.sum((whole.values - y) ** 2, axis=1)), 1)
    gap = max(1 - np.sqrt(seen / np.exp(squared.logs[0])), 0)
    signs = Signs(variance, gap, squared.slope, room, max(recent - variance, 0))
    signal = has_signal(read("auc", whole, y, held_out=True), groups) if classes else skill > 0
    return Trends(len(y), fits.sizes, signs, losses, bool(signal), rows_per_pair(y))


def falls(trends: Trends, family: str, fitted: Calibration) -> dict[str, tuple[float, ...]]:
    """For each loss, the fall and how much further and less far the 90% band goes."""
    most, found = _STEEPEST * np.log(MULTIPLE), {}
    squared = min(float(np.dot(fitted.families[family], trends.signs)), most)
    *sides, per_noise = fitted.family_doubts[family]
    shared = per_noise * trends.losses["squared_error"].noise
    for name, trend in trends.losses.items():
        fall, own = squared, 0
        if name in fitted.transfers:
            fall = min(np.dot(fitted.transfers[name], trend.signs(squared)), most)
            causes = trend.causes(fall, fitted.transfers[name][-1])
            own = np.linalg.norm(causes * fitted.transfer_doubts)
        band = np.sqrt((np.array(sides) * fall) ** 2 + shared**2 + own**2)
        crowd = trends.crowd(name, fitted)
        fall = crowd.fall(fall, trend.slope)
        found[name] = fall, *crowd.sides(band, fall)
    return found


def share_of_fall(log_multiples: np.ndarray, decay: float) -> np.ndarray:
    """The fall at these logs of the rows over the pilot's, over that at `MULTIPLE`."""
    return np.expm1(-decay * log_multiples) / np.expm1(-decay * np.log(MULTIPLE))


def model_curves(trends: Trends, family: str, fitted: Calibration) -> dict[str, ModelCurve]:
    """The curve of each loss: as it was measured inside the pilot, and ever flatter outside."""
    inside, decay = np.log(np.append(trends.sizes, 1) / trends.rows), fitted.decays[family]
    knots, curves = np.append(inside[::-1], _LOG_MULTIPLES), {}
    shape, first = share_of_fall(_LOG_MULTIPLES, decay), share_of_fall(inside[0], decay)
    # The hopeful end never flattens, so nothing is called out of reach for the shape's sake.
    hope = np.maximum(shape, _LOG_MULTIPLES / np.log(MULTIPLE))
    for name, (fall, further, less) in falls(trends, family, fitted).items():
        trend = trends.losses[name]
        logs = np.maximum.accumulate(np.append(trend.logs, trend.chance))
        if not trends.signal and name in _OF_RANKS:
            logs, fall, further = np.full(len(logs), trend.chance), 0, fall + further
        within = NORMAL_95 * np.maximum.accumulate(np.append(trend.noises, trend.noises[-1]))
        within = np.hypot(within, first * less)[::-1]
        value = np.append(logs[::-1], logs[0] - fall * (shape - first))
        table = (
            knots,
            value,
            np.append(within, further * hope) ** 2,
            np.append(within, less * shape) ** 2,
        )
        influence = trends.crowd(name, fitted).widened(trend.influence)
        numbers = trends.rows, trend.chance, 0 if name in SHARES else np.inf, influence, table
        curves[name] = ModelCurve(*(np.asarray(each, float) for each in numbers))
    return curves
