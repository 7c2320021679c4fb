"""What `sdrm forecast` says and draws."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sdrm._cli.forecast_results import Answers
from sdrm._cli.output import Output, number
from sdrm._inference.forecasting.result import HORIZON

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Beyond this ratio of their ranges, the largest inputs drown out the typical one.
_UNLIKE_SCALES = 10


def show_answers(output: Output, answers: Answers) -> None:
    """Print the sentences and the table, or their JSON or CSV."""
    table = answers.table.to_pandas()
    if answers.measured is not None:
        table["measured"] = answers.measured
    errors = table.columns.intersection(["test_error", "low", "high", "measured"])
    brief = table.drop(columns=["supported", "width"], errors="ignore").assign(
        ridge=table.ridge.map("{:.2g}".format), **table[errors].map(_rounded)
    )
    if not table.supported.all():
        brief["note"] = np.where(table.supported, "", "unsupported")
    notes, data, fitted = _notes(answers), answers.data, answers.forecast
    legend = "Errors are mean squared errors on new rows"
    legend += ", summed over outputs." if data.y.shape[1] > 1 else "."
    output.show(
        table,
        brief=brief,
        above=[data.describe(), f"Model: {_model(answers)}.", "", *_findings(answers)],
        below=[
            legend,
            "low and high bound a 90% interval. scikit-learn's alpha is samples × ridge.",
            *(f"Note: {note}" for note in notes),
        ],
        details={
            "data": data.name,
            "target": data.target,
            "pilot": fitted.samples,
            "kernel": answers.options.kernel.lower(),
            "lengthscale": getattr(fitted.kernel, "lengthscale", None),
            "pilot_error": answers.now.test_error,
            "constant_error": _constant_error(answers),
            "samples_needed": answers.needed.to_pandas().to_dict("records")[0],
            "notes": notes,
        },
    )


def draw_answers(output: Output, answers: Answers) -> None:
    """Save the curve with its band, if a plot is wanted."""

    def draw(figure: "Figure") -> None:
        from sdrm.plot import learning_curve
        from sdrm.plot._style import GREY, legend

        curve, now = answers.curve, answers.now
        ax = learning_curve(
            curve.samples,
            curve.test_error,
            band=(curve.low, curve.high),
            label="forecast, with its 90% interval",
            title=f"{answers.data.name}: {_model(answers)}",
            ax=figure.add_subplot(),
        )
        ax.axvspan(float(curve.samples[0]), float(now.samples), color="#F0F0F0", zorder=0)
        ax.plot(
            now.samples, now.test_error, "o", color=GREY, label=f"pilot: {now.samples:,.0f} rows"
        )
        if answers.measured is not None:
            ax.plot(answers.table.samples, answers.measured, "xk", label="real fits")
        if not curve.supported.all():
            doubtful = np.where(curve.supported, np.nan, curve.test_error)
            ax.plot(curve.samples, doubtful, color="white", linewidth=2.5)
            ax.plot(curve.samples, doubtful, ":", color=GREY, label="not supported by the pilot")
        ax.margins(x=0)
        legend(ax)

    output.draw(draw)


def _model(answers: Answers) -> str:
    options, kernel = answers.options, answers.forecast.kernel
    scale = getattr(kernel, "lengthscale", None)
    model = f"{type(kernel).__name__} kernel"
    model += "" if scale is None else f" of length scale {_shown(scale)}"
    model += "" if options.width is None else f", {number(options.width)} random features"
    model += ", standardized inputs" * options.standardize + ", an intercept" * options.intercept
    return model + (", best ridge" if options.ridge is None else f", ridge {options.ridge:g}")


def _findings(answers: Answers) -> list[str]:
    now, table = answers.now, answers.table
    size, error, low, high = (
        v[-1] for v in (table.samples, table.test_error, table.low, table.high)
    )
    ridge = f", at ridge {table.ridge[-1]:.2g}" if answers.options.ridge is None else ""
    return [
        f"With {now.samples:,.0f} rows the test error is {_shown(now.test_error)}; "
        f"guessing the mean gives {_shown(_constant_error(answers))}.",
        f"With {size:,.0f} rows, expect {_shown(error)} ({_shown(low)} to {_shown(high)}){ridge}"
        + ("." if table.supported[-1] else ", but see the note."),
        _goal(answers),
    ]


def _goal(answers: Answers) -> str:
    needed = answers.needed
    goal = f"An error of {_shown(needed.test_error)}"
    if np.isinf(needed.low):
        return f"{goal} is out of this model's reach, even with {HORIZON:,} times the data."
    if np.isinf(needed.samples):
        return f"{goal} is probably out of reach; at best it takes {_rows(needed.low)} rows."
    upper = "or more" if np.isinf(needed.high) else f"to {_rows(needed.high)}"
    doubt = "" if needed.supported else ", but that is more than the pilot can vouch for"
    return f"{goal} takes about {_rows(needed.samples)} rows ({_rows(needed.low)} {upper}){doubt}."


def _notes(answers: Answers) -> list[str]:
    data, options = answers.data, answers.options
    notes = [*answers.table.notes, *answers.forecast.notes]
    ranges = np.ptp(data.x, axis=0)
    typical = np.median(ranges[ranges > 0]) if ranges.any() else 0
    if not options.standardize and ranges.max() > _UNLIKE_SCALES * typical:
        notes.append("The inputs have very unlike scales: --standardize may lower the error.")
    off_centre = np.sum(data.y.mean(axis=0) ** 2) > _constant_error(answers)
    if off_centre and not options.intercept and not data.classes:
        notes.append("The target is far from zero on average: --intercept may lower the error.")
    whole = data.y.shape[1] == 1 and not np.any(data.y % 1)
    if whole and 2 < (count := len(np.unique(data.y))) <= 20:
        notes.append(f"The target takes {count} whole values: if they are labels, add --classes.")
    return notes


def _constant_error(answers: Answers) -> float:
    return answers.data.y.var(axis=0).sum()


def _rounded(value: Any) -> float:
    return float(f"{value:.3g}")


def _shown(value: Any) -> str:
    return number(_rounded(value))


def _rows(value: Any) -> str:
    return f"{float(f'{value:.2g}'):,.0f}"
