"""What `sdrm forecast` says."""

import warnings
from typing import SupportsFloat

import numpy as np
import pandas as pd

from sdrm._cli.forecast.results import Answers
from sdrm._cli.output import Output, number
from sdrm._forecast.questions import HORIZON

# Beyond this ratio of their ranges, the largest inputs drown out the typical one.
_UNLIKE_SCALES = 10
_FEW_MISTAKES = 20


def show_answers(output: Output, answers: Answers) -> None:
    """Print the sentences and the table, or their JSON or CSV."""
    data, fitted, gain, notes = answers.data, answers.forecast, answers.gain, _notes(answers)
    # The reader has already named the inputs, which is enough if all are numbers.
    report = [line for line in fitted.report if data.raw or not line.startswith("Inputs")]
    legend = "Errors are mean squared errors on new rows"
    legend += ", summed over outputs." if data.y.shape[1] > 1 else "."
    needed = answers.needed.to_pandas().to_dict("records")[0]
    details = {
        "data": data.name,
        "target": data.target,
        "pilot": fitted.samples,
        "kernel": type(fitted.kernel).__name__.lower(),
        "lengthscale": getattr(fitted.kernel, "lengthscale", None),
        "pilot_error": answers.pilot_error,
        "constant_error": answers.constant_error,
        "samples_needed": needed | {"metric": answers.goal},
        "gain": gain.to_pandas().to_dict("records")[0] | {"metric": answers.now.metric},
        "verdict": _verdict(answers),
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
        above=[data.describe(), *report, f"Model: {_model(answers)}.", "", *_findings(answers)],
        below=[
            *[legend] * (not data.classes),
            "low and high bound a 90% interval. scikit-learn's alpha is samples × ridge.",
            *(f"Note: {note}" for note in notes),
            "",
            *_ranking(answers),
            _verdict(answers),
        ],
        details=details,
    )


def _brief(answers: Answers) -> pd.DataFrame:
    table = answers.table
    brief = pd.DataFrame({"samples": table.samples, "ridge": table.ridge.map("{:.2g}".format)})
    if answers.data.classes:
        rates = ("error_rate", "error_rate_low", "error_rate_high", "measured_error_rate")
        for name, column in zip(("error %", "low", "high", "measured"), rates, strict=True):
            if column in table:
                brief[name] = (100 * table[column]).map(_rounded)
        brief["AUC"], brief["squared error"] = table.auc.round(4), table.test_error.map(_rounded)
    else:
        for name in table.columns.intersection(["test_error", "low", "high", "measured"]):
            brief[name] = table[name].map(_rounded)
        brief["R²"] = table.r2.round(3)
    if not table.supported.all():
        brief["note"] = np.where(table.supported, "", "unsupported")
    return brief


def _model(answers: Answers) -> str:
    options, kernel = answers.options, answers.forecast.kernel
    scale = getattr(kernel, "lengthscale", None)
    model = f"{type(kernel).__name__} kernel"
    model += "" if scale is None else f" of length scale {_shown(scale)}"
    model += "" if options.width is None else f", {number(options.width)} random features"
    model += ", an intercept" * answers.forecast._recipe.intercept
    return model + (", best ridge" if options.ridge is None else f", ridge {options.ridge:g}")


def _findings(answers: Answers) -> list[str]:
    now, last, y = answers.now, answers.table.iloc[-1], answers.data.y
    if answers.data.classes:
        guess = _percent(1 - np.bincount(y.argmax(axis=1)).max() / len(y))
        first = f"error rate is {_percent(now.value)}; guessing the commonest class gives {guess}"
        value, low, high = (_percent(last[f"error_rate{end}"]) for end in ("", "_low", "_high"))
    else:
        guess = _shown(answers.constant_error)
        first = f"test error is {_shown(now.value)}; guessing the mean gives {guess}"
        value, low, high = (_shown(last[name]) for name in ("test_error", "low", "high"))
    ridge = f", at ridge {last.ridge:.2g}" if answers.options.ridge is None else ""
    return [
        f"With {now.samples:,.0f} rows the {first}.",
        f"With {last.samples:,.0f} rows, expect {value} ({low} to {high}){ridge}"
        + ("." if last.supported else ", but see the note."),
        _goal(answers),
    ]


def _goal(answers: Answers) -> str:
    needed, pilot = answers.needed, answers.forecast.samples
    goal = {
        "squared_error": f"An error of {_shown(needed.test_error)}",
        "error_rate": f"An error rate of {_percent(needed.test_error)}",
        "accuracy": f"An accuracy of {_percent(needed.test_error)}",
    }[answers.goal]
    if np.isinf(needed.low):
        return f"{goal} is out of this model's reach, even with {HORIZON:,} times the data."
    if np.isinf(needed.high) and needed.low <= pilot:
        return f"{goal} is within the pilot's own doubt, and more rows may never reach it."
    if np.isinf(needed.samples):
        return f"{goal} is probably out of reach; at best it takes {_rows(needed.low)} rows."
    upper = "or more" if np.isinf(needed.high) else f"to {_rows(needed.high)}"
    doubt = "" if needed.supported else ", but that is more than the pilot can vouch for"
    return f"{goal} takes about {_rows(needed.samples)} rows ({_rows(needed.low)} {upper}){doubt}."


def _ranking(answers: Answers) -> list[str]:
    if answers.comparison is None:
        return []
    best, *others = answers.comparison.to_pandas().to_dict("records")
    size, errors = answers.comparison.samples, "errors" if answers.data.classes else "error"
    lines = [f"With {size:,.0f} rows, {best['name']} is the best of the kernels."]
    for other in others:
        excess = _range(other["excess"], other["excess_low"], other["excess_high"])
        line = f"  {other['name']} has {excess} more {errors}"
        if np.isfinite(crossing := other["crossing"]):
            line += (
                f", but is ahead {'below' if crossing < size else 'above'} {_rows(crossing)} rows"
            )
        lines.append(f"{line}.")
    return lines


def _verdict(answers: Answers) -> str:
    gain, errors = answers.gain, "errors" if answers.data.classes else "the squared error"
    times = float(gain.samples / answers.now.samples)
    whole = answers.forecast.samples == len(answers.data.y)
    more = f"{_shown(times)} times the " + ("rows" if whole else "pilot's rows")
    if gain.value < 0:
        return f"{more} would raise {errors} by {_range(-gain.value, -gain.high, -gain.low)}."
    doubt = "." if gain.supported else ", but that is more than the pilot can vouch for."
    return f"{more} would cut {errors} by {_range(gain.value, gain.low, gain.high)}{doubt}"


def _notes(answers: Answers) -> list[str]:
    data, (preparation, intercept, log_target, _) = answers.data, answers.forecast._recipe
    notes = [*answers.notes, *answers.forecast.notes]
    if preparation.scaling == "none" and answers.kernel != "auto":
        ranges = np.ptp(np.asarray(preparation.cells(data.x)), axis=0)
        if ranges.any() and ranges.max() > _UNLIKE_SCALES * np.median(ranges[ranges > 0]):
            notes.append("The inputs have very unlike scales: --standardize may lower the error.")
    if data.classes and (mistakes := answers.now.value * answers.now.samples) < _FEW_MISTAKES:
        count = f"about {max(mistakes, 1):.0f} of its rows wrong"
        notes.append(f"The pilot gets only {count}, so its error rate is rough; the gain less so.")
    y = np.log(data.y) if log_target else data.y
    if np.sum(y.mean(axis=0) ** 2) > answers.constant_error and not intercept and not data.classes:
        notes.append("The target is far from zero on average: --intercept may lower the error.")
    if y.shape[1] == 1 and not np.any(y % 1) and len(np.unique(y)) == 2:
        notes.append("The target takes 2 whole values: if they are labels, add --classes.")
    return [note.replace("classes=True", "--classes") for note in notes]


def _rounded(value: SupportsFloat) -> float:
    return float(f"{float(value):.3g}")


def _shown(value: SupportsFloat) -> str:
    return number(_rounded(value))


def _percent(value: SupportsFloat) -> str:
    return f"{_shown(100 * float(value))}%"


def _range(*shares: SupportsFloat) -> str:
    """A share with its bounds, in percent: 3% (1 to 5)."""
    digits = int(abs(float(shares[0])) < 0.02)
    value, low, high = (f"{100 * float(share):z,.{digits}f}" for share in shares)
    return f"{value}% ({low} to {high})"


def _rows(value: SupportsFloat) -> str:
    return f"{float(f'{float(value):.2g}'):,.0f}"
