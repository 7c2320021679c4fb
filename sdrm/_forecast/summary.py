"""A forecast in sentences, which Python and the command share."""

from typing import NamedTuple, SupportsFloat

import numpy as np

from sdrm._forecast.answers import SamplesNeeded, Score
from sdrm._forecast.metrics import METRICS, Metric
from sdrm._forecast.questions import HORIZON

IN_PERCENT = ("error_rate", "accuracy", "balanced_accuracy")
_FEW_MISTAKES = 20
_DOUBT = ", but that is more than the pilot can vouch for"


class Findings(NamedTuple):
    """The answers in one metric, at the pilot's size and at a `later` one.

    Attributes:
        guess: The metric of guessing.
        sought: Of two classes, the label of the one that precision is for.
        tuned: Whether the ridge is the best one.
        more: What to call the rows that are multiplied.
    """

    metric: Metric
    now: Score
    later: Score
    gain: Score
    needed: SamplesNeeded
    guess: float
    sought: str | None
    notes: tuple[str, ...]
    tuned: bool
    more: str = "rows"

    def sentences(self) -> list[str]:
        """The score now and later, the goal, the notes, and last the verdict."""
        now, later, name = self.now, self.later, METRICS[self.metric][2]
        first, guess, value, low, high = (
            shown(each, self.metric)
            for each in (now.value, self.guess, later.value, later.low, later.high)
        )
        if self.sought is not None and self.metric in ("average_precision", "f1"):
            name += f" for {self.sought!r:.40}"
        what = " the mean" if self.metric in ("squared_error", "r2", "absolute_error") else ""
        what = " the commonest class" if self.metric in (*IN_PERCENT, "f1") else what
        ridge = f", at ridge {later.ridge:.2g}" if self.tuned and later.ridge is not None else ""
        return [
            f"With {now.samples:,.0f} rows the {name} is {first}; guessing{what} gives {guess}.",
            f"With {later.samples:,.0f} rows, expect {value} ({low} to {high}){ridge}"
            + ("." if later.supported else ", but see the note."),
            self._goal(),
            *(f"Note: {note}" for note in self.remarks()),
            self.verdict(),
        ]

    def remarks(self) -> list[str]:
        """The notes of the answers and of the pilot."""
        (loss, complement, _), notes = METRICS[self.metric], [*self.later.notes, *self.notes]
        mistakes = float(self.now.samples * (1 - self.now.value if complement else self.now.value))
        if loss == "error_rate" and mistakes < _FEW_MISTAKES:
            count = f"about {max(mistakes, 1):.0f} of its rows wrong"
            notes.append(
                f"The pilot gets only {count}, so its error rate is rough; the gain less so."
            )
        return list(dict.fromkeys(notes))

    def verdict(self) -> str:
        """What the rows would gain, in one sentence."""
        gain, (loss, complement, name) = self.gain, METRICS[self.metric]
        more = f"{shown(gain.samples / self.now.samples)} times the {self.more} would"
        worse, end = gain.value < 0, "." if gain.supported else f"{_DOUBT}."
        bounds = (
            (-gain.value, -gain.high, -gain.low) if worse else (gain.value, gain.low, gain.high)
        )
        if complement and loss != "error_rate":
            now, later = (shown(each.value, self.metric) for each in (self.now, self.later))
            gap = f"{'widening' if worse else 'closing'} its gap to {shown(1, self.metric)}"
            return (
                f"{more} take the {name} from {now} to {later}, {gap} by {in_percent(*bounds)}{end}"
            )
        losses = "errors" if loss == "error_rate" else f"the {loss.replace('_', ' ')}"
        return f"{more} {'raise' if worse else 'cut'} {losses} by {in_percent(*bounds)}{end}"

    def _goal(self) -> str:
        needed, name = self.needed, METRICS[self.needed.metric][2].removeprefix("test ")
        article = "A" if name.startswith(("balanced", "log")) else "An"
        goal = f"{article} {name} of {shown(needed.test_error, needed.metric)}"
        rows, low, high = map(round_rows, (needed.samples, needed.low, needed.high))
        if np.isinf(needed.low):
            return f"{goal} is out of this model's reach, even with {HORIZON:,} times the data."
        if np.isinf(needed.high) and needed.low <= self.now.samples:
            return f"{goal} is within the pilot's own doubt, and more rows may never reach it."
        if np.isinf(needed.samples):
            return f"{goal} takes at least {low} rows, and no number of them may be enough."
        if np.isinf(needed.high):
            return f"{goal} takes about {rows} rows ({low} or more), if the curve goes on falling."
        return f"{goal} takes about {rows} rows ({low} to {high}){_DOUBT * (not needed.supported)}."


def shown(value: SupportsFloat, metric: str = "") -> str:
    """To three digits, and in percent if the metric is a share of the rows."""
    value, unit = (100 * float(value), "%") if metric in IN_PERCENT else (float(value), "")
    rounded = float(f"{value:.3g}")
    return (f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e7 else f"{rounded:z.3g}") + unit


def in_percent(*shares: SupportsFloat) -> str:
    """A share with its bounds: 3% (1 to 5)."""
    digits = int(abs(float(shares[0])) < 0.02)
    value, low, high = (f"{100 * float(share):z,.{digits}f}" for share in shares)
    return f"{value}% ({low} to {high})"


def round_rows(value: SupportsFloat) -> str:
    return f"{float(f'{float(value):.2g}'):,.0f}"
