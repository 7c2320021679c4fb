"""The metrics as losses of held-out outputs, with each row's part in their sampling noise."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize
from scipy.special import log_softmax

from sdrm._forecast.held_out import Groups, group_sums

Metric = Literal[
    "squared_error",
    "r2",
    "absolute_error",
    "error_rate",
    "accuracy",
    "balanced_accuracy",
    "auc",
    "average_precision",
    "f1",
    "log_loss",
]
# Each metric's loss, whether the metric is one minus that, and its name in a sentence.
METRICS: dict[str, tuple[str, bool, str]] = {
    "squared_error": ("squared_error", False, "test error"),
    "r2": ("r2", True, "R²"),
    "absolute_error": ("absolute_error", False, "absolute error"),
    "error_rate": ("error_rate", False, "error rate"),
    "accuracy": ("error_rate", True, "accuracy"),
    "balanced_accuracy": ("balanced_accuracy", True, "balanced accuracy"),
    "auc": ("auc", True, "AUC"),
    "average_precision": ("average_precision", True, "average precision"),
    "f1": ("f1", True, "F1 score"),
    "log_loss": ("log_loss", False, "log loss"),
}
OF_CLASSES = ("error_rate", "balanced_accuracy", "auc", "average_precision", "f1", "log_loss")
# The losses that are shares, and so at most 1.
SHARES = OF_CLASSES[:-1]
# A class is rare if it has less than this share of what equal classes would have.
_RARE, _FEW_CLASSES = 0.2, 4
_CLEAR = 2.58  # standard errors, which chance passes once in 200 times
USUAL_LINK, _MOST_CALIBRATED = (1.5, 0.05), 50_000


class Outputs(NamedTuple):
    """What a model says of some rows. For classes, `values` rank the rows within each column."""

    values: Float[np.ndarray, "rows outputs"]
    chances: Float[np.ndarray, "rows outputs"]
    predicted: Int[np.ndarray, " rows"]

    @classmethod
    def of(cls, values: np.ndarray, link: tuple[float, float] | None = None) -> "Outputs":
        chances = values if link is None else np.exp(log_chances(values, link))
        return cls(values, chances, values.argmax(axis=1))


class Reading(NamedTuple):
    """A loss, and each row's part in the sampling noise of its log; their squares add."""

    loss: float
    influence: Float[np.ndarray, " rows"]


def is_one_hot(y: np.ndarray) -> bool:
    """Whether each row marks one class, with any two values."""
    marked, tolerance = y == y.max(axis=1, keepdims=True), 1e-6 * np.ptp(y)
    if y.shape[1] < 2 or np.any(marked.sum(axis=1) != 1):
        return False
    return max(np.ptp(y[marked]), np.ptp(y[~marked])) <= tolerance


def is_rare(shares: np.ndarray) -> np.ndarray:
    return (shares > 0) & (shares < _RARE / np.count_nonzero(shares))


def positives(shares: np.ndarray) -> np.ndarray:
    """The classes that are sought: all that occur; of two, the second, unless the first is rare."""
    seen = np.flatnonzero(shares)
    return seen if len(seen) > 2 else seen[[0 if is_rare(shares)[seen[0]] else -1]]


def log_chances(outputs: np.ndarray, link: tuple[float, float]) -> np.ndarray:
    """From a fit to one-hot codes: each output, made softly positive and raised to a power."""
    power, softness = link
    outputs = outputs - outputs.mean(axis=1, keepdims=True) + 1 / outputs.shape[1]
    return log_softmax(power * np.arcsinh(outputs / softness), axis=1)


def fit_link(outputs: np.ndarray, truth: np.ndarray, repeats: float = 1) -> tuple[float, float]:
    """The power and softness with the least log loss. A weak prior keeps both finite."""
    every = slice(None, None, outputs.size // _MOST_CALIBRATED + 1)
    outputs, truth, usual = outputs[every], truth[every], np.log(USUAL_LINK)

    def loss(logs: np.ndarray) -> float:
        misfit = -log_chances(outputs, tuple(np.exp(logs)))[truth].sum() / repeats
        return misfit + np.sum((logs - usual) ** 2) / 2

    power, softness = np.exp(minimize(loss, usual, method="L-BFGS-B", tol=1e-6).x)
    return float(power), float(softness)


def read(
    name: str,
    outputs: Outputs,
    y: np.ndarray,
    sought: np.ndarray | None = None,
    *,
    held_out: bool = False,
) -> Reading:
    """The loss of that name. For classes, `y` is true where a row belongs.

    With `held_out`, these are the pilot's rows, whose fits lacked them.
    """
    if name in _SCORES:
        counts = y.sum(axis=0)
        if name == "balanced_accuracy":
            sought = np.flatnonzero(counts)
        elif sought is None:
            sought = positives(counts / len(y))
        found = [
            _SCORES[name](outputs.values[:, at], outputs.predicted == at, y[:, at]) for at in sought
        ]
        weights = _class_weights(counts[sought]) if held_out else None
        score, rises = (np.average(each, 0, weights) for each in zip(*found, strict=True))
        loss, parts = 1 - float(score), -rises
    else:
        loss, parts = _LOSSES[name](outputs, y)
    # A pilot with no mistake does not show that there are none.
    least = (0.1 if name == "auc" else 0.5) / len(y) if name in SHARES else 1e-300
    if loss <= least:
        return Reading(least, np.full(len(y), len(y) ** -0.5))
    return Reading(loss, parts / loss)


def guessed(name: str, y: np.ndarray) -> Reading:
    """The loss of giving every row the mean target."""
    return read(name, Outputs.of(np.tile(y.mean(axis=0), (len(y), 1))), y)


def beaten(level: float, chance: float) -> float:
    """The share of a guess's loss that is removed, from the logs of both."""
    return -np.expm1(min(level - chance, 0))


def has_signal(auc: Reading, groups: Groups) -> bool:
    """Whether labels that had nothing to do with the inputs would hardly give this 1 − AUC."""
    noise = auc.loss * np.linalg.norm(group_sums(auc.influence, groups))
    return bool(0.5 - auc.loss > _CLEAR * noise)


def concentration(losses: np.ndarray) -> float:
    """The log of the rows over the effective number that hold the loss; log 3 for normal errors."""
    return float(np.log(np.mean(((losses + 1e-300) / (losses.mean() + 1e-300)) ** 2)))


def leading_metric(shares: np.ndarray) -> Metric:
    """Accuracy says little of a rare class, unless that is one of many."""
    few = np.count_nonzero(shares) <= _FEW_CLASSES or shares.max() > 1 - _RARE / 2
    return "average_precision" if few and is_rare(shares).any() else "error_rate"


def _class_weights(counts: np.ndarray) -> np.ndarray:
    """A held-out row's class is a row short. Counting the larger classes more undoes that bias.

    It does so exactly if the classes' shares follow a gamma law, whose shape is estimated.
    """
    shape = counts.mean() ** 2 / max(counts.var() - counts.mean(), 1e-9)
    return counts / (counts + max(min(shape - 1, len(counts) - 2), 0))


def _mean(losses: np.ndarray) -> tuple[float, np.ndarray]:
    return float(losses.mean()), (losses - losses.mean()) / len(losses)


def _squared(outputs: Outputs, y: np.ndarray) -> tuple[float, np.ndarray]:
    return _mean(np.sum((outputs.values - y) ** 2, axis=1))


def _unexplained(outputs: Outputs, y: np.ndarray) -> tuple[float, np.ndarray]:
    (error, parts), (spread, total) = _squared(outputs, y), _mean(np.sum((y - y.mean(0)) ** 2, 1))
    return error / spread, (parts - error * total / spread) / spread


def _recall(_: np.ndarray, called: np.ndarray, member: np.ndarray) -> tuple[float, np.ndarray]:
    score = called[member].mean()
    return float(score), member * (called - score) / member.sum()


def _area(values: np.ndarray, _: np.ndarray, member: np.ndarray) -> tuple[float, np.ndarray]:
    def share_below(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        values = np.sort(values)
        return (
            (values.searchsorted(levels) + values.searchsorted(levels, "right")) / 2 / len(values)
        )

    ordered = np.empty(len(values))
    ordered[member] = share_below(values[~member], values[member])
    ordered[~member] = 1 - share_below(values[member], values[~member])
    area = ordered[member].mean()
    return area, (ordered - area) / np.where(member, member.sum(), (~member).sum())


def _precision(values: np.ndarray, _: np.ndarray, member: np.ndarray) -> tuple[float, np.ndarray]:
    levels = np.sort(values[member])
    called = len(values) - np.sort(values).searchsorted(levels)
    precisions = (len(levels) - levels.searchsorted(levels)) / called
    # A row moves the precision at every member that it ranks with or above.
    passed = levels.searchsorted(values, "right")
    gained, lost = (np.append(0, np.cumsum(v / called))[passed] for v in (1, precisions))
    own = precisions[passed - 1] - precisions.mean()
    return precisions.mean(), (member * (own + gained) - lost) / len(levels)


def _f1(_: np.ndarray, called: np.ndarray, member: np.ndarray) -> tuple[float, np.ndarray]:
    hits, counted = 2.0 * (called & member), 1.0 * called + member
    score = hits.sum() / counted.sum()
    return float(score), (hits - score * counted) / counted.sum()


_LOSSES: dict[str, Callable[[Outputs, np.ndarray], tuple[float, np.ndarray]]] = {
    "squared_error": _squared,
    "r2": _unexplained,
    "absolute_error": lambda out, y: _mean(abs(out.values - y).sum(axis=1)),
    "error_rate": lambda out, y: _mean(1.0 * (out.predicted != y.argmax(axis=1))),
    "log_loss": lambda out, y: _mean(-np.log(out.chances[y].clip(np.finfo(float).eps))),
}
# Of one class against the rest.
_SCORES = {"auc": _area, "average_precision": _precision, "f1": _f1, "balanced_accuracy": _recall}
