"""From a forecast of the squared error to the error rate and the AUC.

The pilot's held-out outputs are calibrated into chances for each class. More data is then taken to
add evidence: each log chance moves by s² towards the label, and by normal noise of spread s, which
keeps it calibrated. So rows in doubt are settled first, and confident mistakes stay. That gives
the error rate as a function of the squared error, and the pilot's own value sets its level.

The AUC depends on the tails, which such a calibration gets wrong. So there, each class's evidence
is taken to be normal, with the strength that gives the pilot's own AUC.

Where classes are well apart, much of a fit's squared error is timidity, which calibration removes.
What is left then falls faster than the whole.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit, ndtr, ndtri, softmax

from sdrm._forecast.held_out import group_sums, hold_out
from sdrm._forecast.pilot import Pilot
from sdrm._forecast.scales import Scale
from sdrm._ridge.path import RidgePath

# The pilot's fits that are read: their log squared error over the best, negative at less ridge.
_EXCESSES = np.array([-0.8, -0.3, -0.15, -0.05, 0, 0.05, 0.15, 0.3, 0.8])
_EVIDENCE = (0, 0.3, 0.6, 1, 1.5, 2, 3, 4)
_LEAST_DRAWS, _SHARPEST, _FAR = 20_000, 30, 100.0
# The share of a metric's change that the model may get wrong.
_DOUBTS = {"error_rate": 0.15, "auc": 0.2}
# How much faster it falls is about the whole over what is left, less an allowance, up to a limit.
_TIMIDITY_ALLOWED, _MOST_SPEEDUP, _DOUBT_PER_SPEEDUP = 0.1, 1.6, 0.2


class Reading(NamedTuple):
    """A fit's error rate or 1 - AUC, and each row's part in the sampling noise of its log."""

    loss: float
    influence: Float[np.ndarray, " rows"]


def is_one_hot(y: np.ndarray) -> bool:
    """Whether each row marks one class, with any two values."""
    marked, tolerance = y == y.max(axis=1, keepdims=True), 1e-6 * np.ptp(y)
    if y.shape[1] < 2 or np.any(marked.sum(axis=1) != 1):
        return False
    return max(np.ptp(y[marked]), np.ptp(y[~marked])) <= tolerance


def class_scales(path: RidgePath, pilot: Pilot, y: np.ndarray) -> dict[str, Scale]:
    """The scales of "error_rate" and "auc", for one-hot targets."""
    side = np.sign(pilot.best - np.arange(len(pilot.ridge)))
    excess = np.minimum.accumulate(side * np.log(pilot.error / pilot.error[pilot.best]))
    fits = np.where(_EXCESSES == 0, pilot.best, abs(excess - _EXCESSES[:, None]).argmin(axis=1))
    truth = y == y.max(axis=1, keepdims=True)
    seen, middle = truth.any(axis=0), len(fits) // 2
    outputs = y - hold_out(path, pilot.trial_ridge[fits], pilot.groups).residuals
    # A held-out intercept leans away from the row's own label, which would decide a weak fit's AUC.
    outputs += path.intercept * (y - y.mean(axis=0)) / (len(y) - 1)
    outputs, truth = outputs[..., seen] / np.ptp(y), truth[:, seen]
    logits = [_calibrated(each, truth) for each in outputs]
    readings = {
        "error_rate": [_error_rate(each, truth) for each in logits],
        "auc": [_missed_area(each, truth) for each in outputs],
    }
    curves = _with_evidence(logits[middle]), _with_normal_evidence(outputs[middle], truth)
    speedup = _speedup(outputs[middle], logits[middle], truth)
    chance = {"error_rate": 1 - truth.mean(axis=0).max(), "auc": 0.5}
    scales = {}
    for (metric, read), (changes, curve) in zip(readings.items(), curves, strict=True):
        logs = np.log([each.loss for each in read])
        level, ratios = logs[middle], logs - logs[middle]
        # Past the pilot's fits, a metric follows the squared error.
        scales[metric] = Scale(
            _continued(changes / speedup, level + curve, max(np.log(chance[metric]), level)),
            np.array(
                [[-_FAR, *excess[fits], _FAR], [ratios[0] + _FAR, *ratios, ratios[-1] + _FAR]]
            ),
            np.float64(_DOUBTS[metric] + _DOUBT_PER_SPEEDUP * (speedup - 1)),
            group_sums(read[middle].influence, pilot.groups),
        )
    return scales


def _calibrated(outputs: np.ndarray, truth: Bool[np.ndarray, "rows classes"]) -> np.ndarray:
    """The multiple of the outputs whose softmax is nearest to the labels."""

    def misfit(sharpness: float) -> float:
        return np.mean((softmax(sharpness * outputs, axis=1) - truth) ** 2)

    found = minimize_scalar(misfit, bounds=(0.1, _SHARPEST), options={"xatol": 0.02})
    return found.x * outputs  # pyright: ignore[reportAttributeAccessIssue]


def _speedup(outputs: np.ndarray, logits: np.ndarray, truth: np.ndarray) -> float:
    """The fall in the log squared error of the chances, for each unit of that of the outputs."""
    # Targets may be coded with any offset.
    whole = np.sum((outputs - truth).var(axis=0))
    left = np.sum((softmax(logits, axis=1) - truth) ** 2) / len(truth)
    return float(np.clip(whole / (left + 1e-12) - _TIMIDITY_ALLOWED, 1, _MOST_SPEEDUP))


def _error_rate(logits: np.ndarray, truth: np.ndarray) -> Reading:
    """The calibrated chance of a mistake, which is steadier than their count, if the two agree."""
    wrong = logits.argmax(axis=1) != truth.argmax(axis=1)
    # A pilot with no mistake does not show that there are none.
    count = max(wrong.sum(), 0.5)
    expected = np.sum(1 - softmax(logits, axis=1).max(axis=1))
    loss = np.clip(expected, max(count - np.sqrt(count), 0.5), count + np.sqrt(count))
    parts = (
        (wrong - wrong.mean()) / count if wrong.any() else np.full(len(wrong), len(wrong) ** -0.5)
    )
    return Reading(loss / len(wrong), parts)


def _missed_area(outputs: np.ndarray, truth: np.ndarray) -> Reading:
    """1 - AUC of each class against the rest, averaged over the classes."""
    swapped, sizes = np.empty(outputs.shape), np.where(truth, truth.sum(0), (~truth).sum(0))
    for column, (output, member) in enumerate(zip(outputs.T, truth.T, strict=True)):
        swapped[member, column] = 1 - _share_below(output[~member], output[member])
        swapped[~member, column] = _share_below(output[member], output[~member])
    losses = np.sum(swapped * truth / sizes, axis=0)
    if not losses.any():
        return Reading(0.1 / len(truth), np.full(len(truth), len(truth) ** -0.5))
    return Reading(losses.mean(), np.mean((swapped - losses) / sizes, axis=1) / losses.mean())


def _share_below(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    values = np.sort(values)
    return (values.searchsorted(levels) + values.searchsorted(levels, "right")) / (2 * len(values))


def _with_evidence(logits: np.ndarray) -> Float[np.ndarray, "2 strengths"]:
    """The change in the log squared error and the log error rate at each strength."""
    # Sorted, so that the draws do not depend on the order of the rows.
    logits = np.tile(logits[np.argsort(logits[:, 0])], (-(-_LEAST_DRAWS // logits.size), 1))
    rng = np.random.default_rng(0)
    label = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    label, noise = label[:, None] == np.arange(logits.shape[1]), rng.normal(size=logits.shape)
    losses = []
    for strength in _EVIDENCE:
        moved = logits + strength**2 * label
        chance = softmax(np.vstack([moved + strength * noise, moved - strength * noise]), axis=1)
        losses.append([1 - np.sum(chance**2, axis=1).mean(), 1 - chance.max(axis=1).mean()])
    return _falls(losses)


def _with_normal_evidence(
    outputs: np.ndarray, truth: np.ndarray
) -> Float[np.ndarray, "2 strengths"]:
    """The change in the log squared error and the log of 1 - AUC at each strength."""
    missed = [_missed_area(outputs[:, [at]], truth[:, [at]]).loss for at in range(truth.shape[1])]
    known, shares = -np.sqrt(2) * ndtri(np.minimum(missed, 0.49)), truth.mean(axis=0)
    noise, weights = np.polynomial.hermite_e.hermegauss(64)
    losses = []
    for strength in _EVIDENCE:
        # A class that the pilot barely tells apart gains less than the others.
        apart = np.sqrt(known**2 + strength**2 * known / known.mean())
        odds = logit(shares) + apart**2 / 2 + apart * noise[:, None]
        losses.append([weights @ expit(-odds) @ shares, ndtr(-apart / np.sqrt(2)).mean()])
    return _falls(losses)


def _falls(losses: list[list[float]]) -> np.ndarray:
    """The logs of the losses over those with no evidence, strictly falling."""
    logs = np.minimum.accumulate(np.log(np.maximum(losses, 1e-30)))
    return (logs - logs[0] - 1e-6 * np.array(_EVIDENCE)[:, None]).T


def _continued(changes: np.ndarray, logs: np.ndarray, chance: float) -> np.ndarray:
    """The curve at ascending changes, continued down at its mean slope and up to chance."""
    first, mean = (logs[[2, -1]] - logs[0]) / changes[[2, -1]]
    at = [changes[-1] - _FAR, *changes[::-1], (chance - logs[0]) / first + 1e-6, 10 * _FAR]
    return np.array([at, [logs[-1] - mean * _FAR, *logs[::-1], chance, chance]])
