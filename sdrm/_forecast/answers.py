"""A forecast's answers, each of which says where the pilot cannot support it."""

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from sdrm._backend.dispatch import dispatched
from sdrm._forecast.surface import FAR, FEW, OPEN, WIDE, Concern
from sdrm._results import AbstractResult

_NOTES = {
    Concern.FAR: (
        f"The fit would learn over {FAR} times as many modes as the pilot has rows. That is "
        "further than the forecast has been checked: use a larger pilot."
    ),
    Concern.WIDE: (
        f"The interval spans more than a factor of {WIDE}: the pilot does not fix the answer. "
        "Use a larger pilot."
    ),
    Concern.PEAK: (
        "The fit is close to an interpolation peak, where single fits differ widely: "
        "use a larger ridge."
    ),
    Concern.UNRESOLVED: (
        "The ridge is so small that round-off, or features that only a few rows have, would decide "
        "the error: use a larger ridge."
    ),
    Concern.OPEN: (
        f"The sizes that may be needed span more than a factor of {OPEN}: the curve is too flat "
        "there for the pilot to tell. Ask what more data would gain."
    ),
    Concern.MET: (
        f"Fewer than {FEW} rows reach the value, which is then hardly better than guessing. It is "
        'read as a squared error unless a metric is named, as in metric="accuracy".'
    ),
    Concern.BEYOND: (
        f"A model's curve has not been checked past {FAR} times the pilot: use a larger pilot."
    ),
}


class _AbstractAnswer(AbstractResult):
    _concerns: Int[Array, "..."]

    @property
    def supported(self) -> Bool[Array, "..."]:
        """Where the pilot can support the answer. Elsewhere, `notes` says why not."""
        return _is_zero(self._concerns)

    @property
    def notes(self) -> tuple[str, ...]:
        """Why some answers are not supported, in sentences. Eager."""
        concerns = np.asarray(self._concerns)
        return tuple(note for flag, note in _NOTES.items() if np.any(concerns & int(flag)))

    def _columns(self) -> dict[str, Array | np.ndarray]:
        return {**super()._columns(), "supported": self.supported}

    def _remarks(self) -> list[str]:
        return [f"Note: {note}" for note in self.notes]


@dispatched()
def _is_zero(values: Array) -> Array:
    return values == 0


class Outlook(_AbstractAnswer):
    """The forecast at each point of a grid.

    Attributes:
        samples: P.
        ridge: λ, as it was asked for, or else the best one; None for a scikit-learn model.
        width: N, or None without random features.
        test_error: the squared error on new rows, summed over outputs, averaged over training sets.
        low: the lower end of its 90% interval.
        high: the upper end.
    """

    samples: Float[Array, "..."]
    ridge: Float[Array, "..."] | None
    width: Float[Array, "..."] | None
    test_error: Float[Array, "..."]
    low: Float[Array, "..."]
    high: Float[Array, "..."]


class SamplesNeeded(_AbstractAnswer):
    """The sample sizes from which the forecast stays at or below each error.

    Attributes:
        test_error: the value to reach, in the metric that was asked for.
        samples: the size that reaches it; infinite if none within 10,000 times the pilot does.
        low: the size at which the better end of the 90% interval reaches it.
        high: the size at which the worse end does.
        metric: what `test_error` is.
    """

    test_error: Float[Array, "..."]
    samples: Float[Array, "..."]
    low: Float[Array, "..."]
    high: Float[Array, "..."]
    metric: str = eqx.field(static=True, default="squared_error")

    def _remarks(self) -> list[str]:
        return [f"Metric: {self.metric}", *super()._remarks()]


class Score(_AbstractAnswer):
    """A metric on new rows, or the gain in it, at each point of a grid.

    Attributes:
        samples: P.
        ridge: λ, as it was asked for, or else the best one; None for a scikit-learn model.
        width: N, or None without random features.
        value: the score, averaged over training sets; or the gain.
        low: the lower end of its 90% interval.
        high: the upper end.
        metric: what `value` is, such as "auc" or "gain in auc".
    """

    samples: Float[Array, "..."]
    ridge: Float[Array, "..."] | None
    width: Float[Array, "..."] | None
    value: Float[Array, "..."]
    low: Float[Array, "..."]
    high: Float[Array, "..."]
    metric: str = eqx.field(static=True)

    def _remarks(self) -> list[str]:
        return [f"Metric: {self.metric}", *super()._remarks()]
