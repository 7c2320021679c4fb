"""A forecast's picture: the curve past the pilot with its band, any real fits, and the verdict."""

import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter
from numpy.typing import ArrayLike

from sdrm._forecast.answers import Score
from sdrm._forecast.metrics import METRICS
from sdrm._forecast.summary import Findings, shown
from sdrm.plot._curves import learning_curve
from sdrm.plot._style import GREY, label_plainly, legend

_POINTS, _TITLE_WIDTH = 32, 72


def drawn_sizes(found: Findings, *others: float) -> np.ndarray:
    """From within the pilot to a little past the sizes that were asked about."""
    pilot, asked = float(found.now.samples), [float(found.later.samples), *others]
    return np.geomspace(min(pilot / 4, *asked), max(1.5 * max(asked), pilot), _POINTS)


def forecast_curves(
    found: Findings,
    curves: Mapping[str, Score],
    ax: Axes | None,
    measured: tuple[ArrayLike, ArrayLike] | None = None,
) -> Axes:
    """The first of `curves` is the one that `found` is about. `measured` is sizes and scores."""
    best, (_, complement, name) = next(iter(curves.values())), METRICS[found.metric]
    values, lows, highs = np.swapaxes([[c.value, c.low, c.high] for c in curves.values()], 0, 1)
    ax = learning_curve(
        best.samples,
        values,
        band=(lows, highs),
        label=list(curves) if len(curves) > 1 else ["forecast, with its 90% band"],
        xlabel="training rows",
        ylabel=f"{name.replace('test', 'squared')} on new rows",
        title=textwrap.fill(found.verdict(), _TITLE_WIDTH),
        ax=ax,
    )
    ends = float(best.samples[0]), float(found.now.samples)
    ax.axvspan(*ends, color="#F0F0F0", zorder=0, label="sizes within the pilot")
    if measured is not None:
        ax.plot(*measured, "ok", label="real fits, made afterwards")
    if not (supported := np.asarray(best.supported)).all():
        doubtful = np.where(supported, np.nan, values[0])
        ax.plot(best.samples, doubtful, color="white", linewidth=2.5)
        ax.plot(best.samples, doubtful, ":", color=GREY, label="not supported by the pilot")
    if complement or highs.max() <= 4 * lows.min():
        ax.set_yscale("linear")
    # Far from the curve, the line would flatten it.
    if abs(found.guess - np.clip(found.guess, lows.min(), highs.max())) < np.ptp([lows, highs]) / 2:
        ax.axhline(found.guess, color=GREY, linestyle="--", linewidth=1, label="guessing")
    label_plainly(ax.yaxis)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: shown(value, found.metric)))
    ax.margins(x=0)
    legend(ax)
    return ax
