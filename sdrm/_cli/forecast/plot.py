"""What `sdrm forecast` draws: the curve past the pilot with its band, and any real fits."""

from typing import TYPE_CHECKING

import numpy as np

from sdrm._cli.forecast.results import Answers
from sdrm._forecast.scales import Metric

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def draw_answers(figure: "Figure", answers: Answers) -> None:
    """Fill the figure: the error rate if there are classes, and the squared error."""
    from sdrm.plot._style import legend, literal

    axes = figure.subplots(1, len(answers.curves), squeeze=False)[0]
    for ax, metric in zip(axes, answers.curves, strict=True):
        _draw_metric(ax, answers, metric)
        if (own := ax.get_legend()) is not None:
            own.remove()
    legend(axes[-1])
    title = f"{answers.data.name}: a forecast from {answers.forecast.samples:,} rows"
    figure.suptitle(literal(title))


def _draw_metric(ax: "Axes", answers: Answers, metric: Metric) -> None:
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    from sdrm.plot import learning_curve
    from sdrm.plot._style import GREY

    curves, rates = answers.curves[metric], metric == "error_rate"
    bounded = [[curve.value, curve.low, curve.high] for curve in curves.values()]
    values, lows, highs = np.swapaxes(bounded, 0, 1)
    # A band shows its own width, so only the squared error's doubts are marked.
    best, table = answers.curves["squared_error"][answers.kernel], answers.table
    learning_curve(
        best.samples,
        values,
        band=(lows, highs),
        label=list(curves) if len(curves) > 1 else ["forecast, with its 90% band"],
        xlabel="training rows",
        ylabel="error rate on new rows" if rates else "squared error on new rows",
        ax=ax,
    )
    ends = float(best.samples[0]), answers.forecast.samples
    ax.axvspan(*ends, color="#F0F0F0", zorder=0, label="sizes within the pilot")
    if (measured := "measured_error_rate" if rates else "measured") in table:
        ax.plot(table.samples, table[measured], "ok", label="real fits, made afterwards")
    if not (supported := np.asarray(best.supported)).all():
        doubtful = np.where(supported, np.nan, values[0])
        ax.plot(best.samples, doubtful, color="white", linewidth=2.5)
        ax.plot(best.samples, doubtful, ":", color=GREY, label="not supported by the pilot")
    if rates:
        if ax.get_yscale() == "log" and highs.max() > 4 * lows.min():
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.yaxis.set_minor_formatter(NullFormatter())
        else:
            ax.set_yscale("linear")
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.3g}%"))
    ax.margins(x=0)
