"""Which of several forecasts from the same rows is best, and from what size."""

from collections.abc import Mapping

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from sdrm._backend.arguments import as_scalar
from sdrm._backend.rules import POSITIVE
from sdrm._forecast.calibration import CALIBRATION
from sdrm._forecast.curves import sampling_variance
from sdrm._forecast.metrics import METRICS, Metric
from sdrm._forecast.result import Forecast
from sdrm._forecast.summary import in_percent, round_rows
from sdrm._forecast.surface import FAR, NORMAL_95
from sdrm._results import AbstractResult

_POINTS = 33


class Comparison(AbstractResult):
    """Models at one sample size, from the best to the worst.

    Attributes:
        names: the models.
        value: each one's score.
        low: the lower end of its 90% interval.
        high: the upper end.
        excess: its errors over the best model's, less 1: at 0.1, it makes a tenth more.
        excess_low: the lower end of that paired 90% interval. Above 0, the model is clearly worse.
        excess_high: the upper end.
        crossing: the size nearest to `samples` at which it and the best model change places; NaN
            if they do not, from an eighth of the pilot to 16 times it, or to `samples`.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    samples: float = eqx.field(static=True)
    metric: str = eqx.field(static=True)
    value: Float[np.ndarray, " models"]
    low: Float[np.ndarray, " models"]
    high: Float[np.ndarray, " models"]
    excess: Float[np.ndarray, " models"]
    excess_low: Float[np.ndarray, " models"]
    excess_high: Float[np.ndarray, " models"]
    crossing: Float[np.ndarray, " models"]

    def _columns(self) -> dict[str, Array | np.ndarray]:
        return {"name": np.array(self.names), **super()._columns()}

    def _sentences(self, kind: str) -> list[str]:
        """The ranking in words, of things of that `kind`."""
        best, *others = self.to_pandas().to_dict("records")
        losses = {"squared_error": "error", "error_rate": "errors", "accuracy": "errors"}
        lines = [f"With {self.samples:,.0f} rows, {best['name']} is the best of the {kind}."]
        for other in others:
            excess = in_percent(other["excess"], other["excess_low"], other["excess_high"])
            line = f"  {other['name']} has {excess} more {losses.get(self.metric, 'loss')}"
            if np.isfinite(crossing := other["crossing"]):
                side = "below" if crossing < self.samples else "above"
                line += f", but is ahead {side} {round_rows(crossing)} rows"
            lines.append(f"{line}.")
        return lines

    def __repr__(self) -> str:
        table = self.to_pandas().to_string(index=False, float_format="{:.4g}".format, na_rep="-")
        return f"Comparison of {self.metric} at {self.samples:,.0f} rows\n{table}"


def compare(
    forecasts: Mapping[str, Forecast],
    samples: ArrayLike,
    metric: Metric | None = None,
    ridge: ArrayLike | None = None,
    width: ArrayLike | None = None,
) -> Comparison:
    """Rank models, kernels or feature sets by their forecasts from the same rows. Eager.

    The rows' luck is the same for every model, so differences are far surer than the scores.

    Args:
        forecasts: A name for each forecast. All must have the same targets, in the same order.
        samples: The number of training rows at which to rank them.
        metric: As in `Forecast.score`. By default the error rate for classes, or the squared error.
        ridge: λ for all the kernels; by default, each one's best.
        width: As in `Forecast.predict`.
    """
    if not isinstance(forecasts, Mapping) or len(forecasts) < 2:
        raise ValueError("compare takes a dict of at least two forecasts, each under its name")
    size, models = float(as_scalar("samples", samples, POSITIVE)), list(forecasts.values())
    if len({int(each._checksum) for each in models}) > 1:
        raise ValueError(
            "compare needs forecasts from the same rows, targets and groups, in one order"
        )
    metric = metric or ("error_rate" if "error_rate" in models[0]._curves else "squared_error")
    options = [v if v is None else as_scalar(k, v) for k, v in (("ridge", ridge), ("width", width))]
    kernels = any(each.kernel is not None for each in models)
    asked = [(each, [] if kernels and each.kernel is None else options) for each in models]
    pilot = models[0].samples
    sizes = np.append(np.geomspace(min(pilot / 8, size), max(FAR * pilot, size), _POINTS), size)
    scores = [each.score(sizes, metric, *given) for each, given in asked]
    values, lows, highs = np.array(
        [[each.value, each.low, each.high] for each in scores], float
    ).swapaxes(0, 1)
    logs = np.log(1 - values if METRICS[metric][1] else values)
    order = np.argsort(logs[:, -1], kind="stable")
    gaps, best = logs - logs[order[0]], order[0]

    influence = np.array([each._curve(metric)[0].influence for each in models])
    paired = NORMAL_95**2 * sampling_variance(influence - influence[best])
    gains = [each.gain(size, metric, *given) for each, given in asked]
    own = np.array([np.log((1 - float(each.low)) / (1 - float(each.high))) / 2 for each in gains])
    reach = np.sqrt(paired + own**2 + own[best] ** 2 - 2 * CALIBRATION.shared * own * own[best])
    reach[best] = 0
    columns = (
        *(each[:, -1] for each in (values, lows, highs)),
        *(np.expm1(gaps[:, -1] + side * reach) for side in (0, -1, 1)),
        np.array([_crossing(sizes[:-1], gap[:-1], size) for gap in gaps]),
    )
    names = tuple(str(list(forecasts)[at]) for at in order)
    return Comparison(names, size, metric, *(column[order] for column in columns))


def _crossing(sizes: np.ndarray, gap: np.ndarray, near: float) -> float:
    at = np.flatnonzero(gap[:-1] * gap[1:] < 0)
    found = sizes[at] * (sizes[at + 1] / sizes[at]) ** (gap[at] / (gap[at] - gap[at + 1]))
    return min(found, key=lambda size: abs(np.log(size / near)), default=np.nan)
