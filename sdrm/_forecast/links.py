"""From the theory's squared error to every metric, by lines that are measured on the pilot.

Each quarter and each half of the pilot gives exact held-out outputs, and so a point of the metric's
log against the theory's log squared error. A count of mistakes is noisy, so a metric's own line is
blended with that of the log loss, which is smooth.
"""

from typing import Any, NamedTuple

import numpy as np

from sdrm._forecast.calibration import Calibration
from sdrm._forecast.crowds import Crowd, rows_per_pair
from sdrm._forecast.curves import RidgeCurve
from sdrm._forecast.held_out import Groups, deal, group_sums, hold_out
from sdrm._forecast.measurement import Measurement
from sdrm._forecast.metrics import (
    OF_CLASSES,
    SHARES,
    Outputs,
    beaten,
    fit_link,
    guessed,
    has_signal,
    read,
)
from sdrm._forecast.surface import Surface, search_ridges
from sdrm._forecast.tempering import Slopes
from sdrm._ridge.path import RidgePath

# The pilot's fits that are read: their log squared error over the best, negative at less ridge.
_EXCESSES = np.array([-0.8, -0.3, -0.15, -0.05, 0, 0.05, 0.15, 0.3, 0.8])
_PARTS, _STEEPEST, _FAR = np.array([1, 2, 4]), 5, 100.0
# A smaller fall of the squared error is too unsure to divide by.
_LEAST_FALL = 0.01


class Line(NamedTuple):
    """The log of a loss on the pilot, as `RidgeCurve` has it.

    Attributes:
        slopes: Its own, and that of the smooth loss.
        noise: The standard error of its own.
        signal: Whether the fit clearly tells the classes apart.
        recent: The fall of the smooth loss from half the pilot to the whole, for `Crowd`.
    """

    level: float
    chance: float
    influence: np.ndarray
    slopes: tuple[float, float] = (1, 1)
    noise: float = 0
    signal: bool = True
    detuned: np.ndarray | None = None
    recent: float = 0
    rows_per_pair: float = np.inf

    def signs(self, trust: float) -> np.ndarray:
        """Both slopes; and the smooth one again, as far as this loss beats guessing."""
        own, smooth = 1 + trust * (np.minimum(self.slopes, _STEEPEST) - 1)
        return np.array([own, smooth, smooth * beaten(self.level, self.chance)])

    def causes(self, slope: float, weight: float, scarcity: float) -> np.ndarray:
        """Of doubt: the slope, its own line's noise at that `weight`, and the few mistakes."""
        return np.array([slope, weight * self.noise, min(np.sum(self.influence**2) + scarcity, 1)])

    def crowd(self, name: str, fitted: Calibration) -> Crowd:
        return Crowd.of(self.rows_per_pair, fitted.crowded, fitted.kernel_crowds.get(name))


class Slope(NamedTuple):
    """As in `RidgeCurve`."""

    slope: float = 1
    rise: float = 1
    theory: float = 1
    doubt: tuple[float, float] = (0, 0)
    blur: float = 0


def number_lines(
    found: Measurement, y: np.ndarray, unit: float, inflation: np.ndarray
) -> dict[str, Line]:
    """The losses that need no classes, for targets `y` in multiples of `unit`."""
    pilot, lines = found.pilot, {}
    residuals = hold_out(found.path, pilot.trial_ridge[[pilot.best]], pilot.groups).residuals[0]
    outputs = Outputs.of(y - inflation[:, None] * residuals)
    # R² is against the variance of the population, which the pilot's understates.
    units = {"squared_error": unit**2, "r2": 1 - 1 / len(y), "absolute_error": unit}
    for name, scale in units.items():
        loss, influence = read(name, outputs, y)
        level, chance = np.log(loss * scale), np.log(guessed(name, y).loss * scale)
        lines[name] = Line(level, chance, group_sums(influence, pilot.groups))
    return lines | {"r2": lines["r2"]._replace(chance=0)}


def class_lines(
    found: Measurement, slopes: Slopes, y: np.ndarray, inflation: np.ndarray
) -> tuple[dict[str, Line], tuple[float, float]]:
    """The losses of one-hot targets, and the link from outputs to chances."""
    path, pilot, surface, _ = found
    side = np.sign(pilot.best - np.arange(len(pilot.ridge)))
    excess = np.minimum.accumulate(side * np.log(pilot.error / pilot.error[pilot.best]))
    fits = np.where(_EXCESSES == 0, pilot.best, abs(excess - _EXCESSES[:, None]).argmin(axis=1))
    truth, middle = y == y.max(axis=1, keepdims=True), len(fits) // 2
    values = [*_held_out(path, y, pilot.trial_ridge[fits], pilot.groups)]
    ridges, _, changes = search_ridges(surface, len(y) / _PARTS, None)
    cards = deal(truth.argmax(axis=1), pilot.groups, values[middle][:, 0])
    for parts, ridge in zip(_PARTS[1:], ridges[1:], strict=True):
        values.append(_in_parts(path, y, cards % parts, float(ridge), pilot.groups))
    values = [(y + inflation[:, None] * (each - y) - y.min()) / np.ptp(y) for each in values]
    link = fit_link(values[middle], truth, pilot.rows_per_sample)
    readings = {name: [] for name in OF_CLASSES}
    for outputs in (Outputs.of(each, link) for each in values):
        for name, found_so_far in readings.items():
            found_so_far.append(read(name, outputs, truth, held_out=True))

    # What the theory's slope lacks is already in its tempered fall, and must not count twice.
    centred = (changes - changes.mean()) * max(slopes.measured / max(slopes.expected, 1e-6), 1)
    weights = centred / (centred @ centred + 1e-8)
    lines, signal = {}, has_signal(readings["auc"][middle], pilot.groups)
    for name, each in readings.items():
        logs, influences = np.log([r.loss for r in each]), np.array([r.influence for r in each])
        influences, points = group_sums(influences, pilot.groups), [middle, -2, -1]
        added = logs[: len(fits)] - logs[middle]
        lines[name] = Line(
            logs[middle],
            np.log(guessed(name, truth).loss),
            influences[middle],
            (max(float(weights @ logs[points]), 0), 0),
            min(float(np.linalg.norm(weights @ influences[points])), _STEEPEST),
            signal,
            # Past the pilot's fits, a metric follows the squared error.
            np.array([[-_FAR, *excess[fits], _FAR], [added[0] + _FAR, *added, added[-1] + _FAR]]),
        )
    smooth, losses = lines["log_loss"].slopes[0], [each.loss for each in readings["log_loss"]]
    shared = {
        "recent": max(np.log(losses[-2] / losses[middle]), 0),
        "rows_per_pair": rows_per_pair(truth),
    }
    return {k: v._replace(slopes=(v.slopes[0], smooth), **shared) for k, v in lines.items()}, link


def slope_of(lines: dict[str, Line], name: str, fall: float, fitted: Calibration) -> Slope:
    """Given the squared error's tempered `fall`. With no signal, the slope is zero."""
    if name not in fitted.links:
        return Slope()
    line, weights, scarcity = lines[name], fitted.links[name], scarcity_of(lines)
    crowd, trust = line.crowd(name, fitted), trust_at(scarcity, fitted.mistakes)
    slope, measured = (
        crowd.fall(float(line.signs(each) @ weights), line.recent / max(fall, _LEAST_FALL))
        for each in (trust, 1)
    )
    share, noise, blur = line.causes(slope, weights[0], scarcity) * fitted.link_doubts
    sides = crowd.sides(np.hypot(share, noise), slope)
    slope *= line.signal
    rise = 1 + crowd.share * (line.slopes[0] / slope - 1) if slope else 1
    # The band still reaches to the line that was measured.
    reach = np.maximum([measured - slope, slope - measured], 0)
    return Slope(slope, rise, 1 - crowd.share, tuple(np.hypot(sides, reach)), blur)


def scarcity_of(lines: dict[str, Line]) -> float:
    """About one over the pilot's mistakes."""
    return np.sum(lines["error_rate"].influence ** 2) if "error_rate" in lines else 0


def trust_at(scarcity: float, mistakes: float) -> float:
    """A pilot that is lucky in its few mistakes would also seem to be learning fast."""
    return 1 / (1 + (mistakes * scarcity) ** 2)


def ridge_curves(
    surface: Surface, slopes: Slopes, lines: dict[str, Line], fitted: Calibration
) -> dict[str, RidgeCurve]:
    """The curve of each loss, on the tempered surface."""
    curves, skill = {}, max(-lines["r2"].level, 1e-3)
    for name, line in lines.items():
        slope = slope_of(lines, name, slopes.fall * float(surface.gain_factor), fitted)
        level = line.level if line.signal else line.chance
        influence = line.crowd(name, fitted).widened(line.influence)
        shared = surface.pilot_rows, line.chance, 0 if name in SHARES else np.inf, influence
        numbers = (np.asarray(each, float) for each in (*shared, level, *slope, skill))
        curves[name] = RidgeCurve(*numbers, surface=surface, detuned=line.detuned)
    return curves


def features_of(path: RidgePath) -> np.ndarray:
    """Rows whose dot products are the pilot's kernel."""
    kept = np.asarray(path.eigenvalues) > 0
    return np.asarray(path.basis)[:, kept] * np.sqrt(path.samples * path.eigenvalues[kept])


def _held_out(path: RidgePath, y: np.ndarray, ridges: np.ndarray, groups: Groups) -> np.ndarray:
    # A held-out intercept leans away from the row's own label, which would decide a weak fit's AUC.
    codes = np.arange(len(y)) if groups is None else groups
    lean = group_sums((y - y.mean(axis=0)).T, groups).T / (len(y) - np.bincount(codes))[:, None]
    return y - hold_out(path, ridges, groups).residuals + path.intercept * lean[codes]


def _in_parts(
    path: RidgePath, y: np.ndarray, parts: np.ndarray, ridge: float, groups: Groups
) -> np.ndarray:
    """Each row's output from the other rows of its part."""
    features, outputs = features_of(path), np.empty(y.shape)
    for rows in parts == np.unique(parts)[:, None]:
        own = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
        given: list[Any] = [features[rows], y[rows]]
        part = RidgePath.from_features(given[0], given[1], intercept=path.intercept)
        outputs[rows] = _held_out(part, y[rows], np.array([ridge]), own)[0]
    return outputs
