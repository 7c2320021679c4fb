"""What `sdrm forecast` prints and draws. The sentences are the library's."""

import re
import warnings
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sdrm._cli.forecast.results import Answers, columns, tuning
from sdrm._cli.output import Output, number
from sdrm._forecast.metrics import METRICS
from sdrm._forecast.summary import IN_PERCENT, shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def show_answers(output: Output, answers: Answers) -> None:
    """Print the sentences and the table, or their JSON or CSV."""
    data, fitted, found = answers.data, answers.forecast, answers.found
    notes = [_with_flags(note) for note in found.remarks()]
    *sentences, verdict = map(_with_flags, found.sentences())
    kind = "models" if answers.options.models else "kernels"
    # The reader has already named the inputs, which is enough if all are numbers.
    report = [line for line in fitted.report if data.raw or not line.startswith("Inputs")]
    legend = "Errors are mean squared errors on new rows"
    legend += ", summed over outputs." if data.y.shape[1] > 1 else "."
    needed = found.needed.to_pandas().to_dict("records")[0]
    details = {
        "data": data.name,
        "target": data.target,
        "pilot": fitted.samples,
        "kernel": None if fitted.kernel is None else type(fitted.kernel).__name__.lower(),
        "model": next(iter(answers.forecasts)),
        "lengthscale": getattr(fitted.kernel, "lengthscale", None),
        "pilot_error": answers.pilot_error,
        "constant_error": answers.constant_error,
        "samples_needed": needed | {"metric": found.needed.metric},
        "gain": found.gain.to_pandas().to_dict("records")[0] | {"metric": found.metric},
        "verdict": verdict,
        "guess": found.guess,
        "preparation": fitted.report,
        "notes": notes,
    }
    if answers.comparison:
        details["comparison"] = answers.comparison.to_pandas().to_dict("records")
    for note in notes if output.as_csv else ():  # The rows have no place for them.
        warnings.warn(note, stacklevel=1)
    output.show(
        answers.table,
        brief=_brief(answers),
        above=[data.describe(), *report, f"Model: {_model(answers)}."],
        below=[
            *[legend] * (not data.classes),
            "low and high bound a 90% interval."
            + " scikit-learn's alpha is samples × ridge." * (fitted.kernel is not None),
            "",
            *(answers.comparison._sentences(kind) if answers.comparison else []),
            *sentences,
            verdict,
        ],
        details=details,
    )


def draw_answers(figure: "Figure", answers: Answers) -> None:
    """Fill the figure with every model's curve, and the real fits of the best."""
    from sdrm.plot._forecast import drawn_sizes, forecast_curves

    found, table = answers.found, answers.table
    sizes, real = drawn_sizes(found, table.samples[0]), columns(found.metric)[-1]
    curves = {
        name: each.score(sizes, found.metric, *tuning(each, answers.options))
        for name, each in answers.forecasts.items()
    }
    measured = (table.samples.to_numpy(), table[real].to_numpy()) if real in table else None
    forecast_curves(found, curves, figure.add_subplot(), measured)


def _brief(answers: Answers) -> pd.DataFrame:
    table, metric = answers.table, answers.found.metric
    brief = pd.DataFrame({"samples": table.samples})
    if answers.forecast.kernel is not None:
        brief["ridge"] = table.ridge.map("{:.2g}".format)
    percent, title = metric in IN_PERCENT, METRICS[metric][2].removesuffix(" rate")
    title = "test_error" if metric == "squared_error" else title + " %" * percent
    for name, column in zip((title, "low", "high", "measured"), columns(metric), strict=True):
        if column in table:
            brief[name] = (100**percent * table[column]).map(_rounded)
    others = {"R²": table.r2.round(3)} if "r2" in table else {"AUC": table.auc.round(4)}
    if metric != "squared_error":
        others["squared error"] = table.test_error.map(_rounded)
    brief = brief.assign(**{name: cells for name, cells in others.items() if name != title})
    if not table.supported.all():
        brief["note"] = np.where(table.supported, "", "unsupported")
    return brief


def _model(answers: Answers) -> str:
    options, kernel = answers.options, answers.forecast.kernel
    if kernel is None:
        return f"scikit-learn's {answers.forecast._recipe.name}"
    scale = getattr(kernel, "lengthscale", None)
    model = f"{type(kernel).__name__} kernel"
    model += "" if scale is None else f" of length scale {shown(scale)}"
    model += "" if options.width is None else f", {number(options.width)} random features"
    model += ", an intercept" * answers.forecast._recipe.intercept
    return model + (", best ridge" if options.ridge is None else f", ridge {options.ridge:g}")


def _with_flags(sentence: str) -> str:
    return re.sub(r"\b(classes|intercept|standardize)=True", r"--\1", sentence)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
