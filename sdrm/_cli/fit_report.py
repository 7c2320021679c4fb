"""What `sdrm fit` prints and draws."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from sdrm._cli.output import Output, number
from sdrm._files.runs import FLOP_PER_PARAM_TOKEN, Group, RunTable
from sdrm.scaling import LawComparison, LawFit, extrapolate
from sdrm.scaling._extrapolation import LEAST_SIZES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_DRAWN = 8


class FittedGroup(NamedTuple):
    """One group's fit, with a record for each prediction and budget that was asked for."""

    runs: Group
    fit: LawFit
    comparison: LawComparison | None
    predictions: list[dict[Any, float]]
    allocations: list[dict[Any, float]]

    @classmethod
    def answering(
        cls,
        runs: Group,
        fit: LawFit,
        comparison: LawComparison | None,
        points: dict[str, np.ndarray],
        budgets: np.ndarray | None,
    ) -> "FittedGroup":
        predictions, allocations = [], []
        if points:
            predicted = fit.predict(*points.values()).to_pandas()
            if "size" in points and np.unique(runs.sizes["size"]).size >= LEAST_SIZES:
                blend = extrapolate(runs.sizes["size"], runs.loss, points["size"])
                predicted = predicted.join(blend.to_pandas().add_prefix("extrapolated_"))
            predictions = pd.DataFrame(points).join(predicted).to_dict("records")
        if budgets is not None:
            split = fit.allocate(budgets, flop_per_param_token=FLOP_PER_PARAM_TOKEN)
            allocations = split.to_pandas().to_dict("records")
        return cls(runs, fit, comparison, predictions, allocations)


def show_fits(output: Output, table: RunTable, fitted: list[FittedGroup]) -> None:
    """Print every fitted value in one table, with the sentences or JSON that go with it."""
    values = pd.concat(
        each.fit.to_pandas().reset_index(names="name").assign(group=each.runs.name)
        for each in fitted
    )
    grouped = fitted[0].runs.name is not None
    values = values.reindex(columns=["group"] * grouped + list(values.columns[:-1]))
    sources = ", ".join(f"{role} from {name!r}" for role, name in table.columns.items())
    count = sum(each.runs.loss.size for each in fitted)
    above = [f"Fitted {count:,} runs, with {sources}."]
    if table.left_out:
        above.append(f"--max-loss left out {table.left_out:,} more.")
    above += dict.fromkeys(f"The {each.fit.law} law: loss = {each.fit.formula}" for each in fitted)
    below = [
        f"{each.runs.name!r}: {line}" if grouped else line
        for each in fitted
        for line in _sentences(each)
    ]
    fits = [
        {
            "group": each.runs.name,
            **each.fit.to_dict(),
            "file_rows": each.runs.rows,
            "extrapolation_errors": each.comparison and each.comparison.errors,
            "predictions": each.predictions,
            "allocations": each.allocations,
        }
        for each in fitted
    ]
    output.show(
        values,
        above=above,
        below=["Bounds are 90% bootstrap intervals.", *below],
        details={"columns": table.columns, "left_out": table.left_out, "fits": fits},
    )


def _sentences(fitted: FittedGroup) -> list[str]:
    typical = np.median(np.abs(fitted.fit.residuals))
    lines = [f"Half the runs lie within {typical:.2%} of the law."]
    if comparison := fitted.comparison:
        misses = ", ".join(f"{name} by {error:.2%}" for name, error in comparison.errors.items())
        lines.append(
            f"Fitted without the {comparison.held_out.sum()} largest runs, the laws miss them: "
            f"{misses}."
        )
    for row in fitted.predictions:
        place = " and ".join(f"{role} {number(row[role])}" for role in fitted.runs.sizes)
        lines.append(
            f"At {place}, expect a loss of {_bounded(row['loss'], row['low'], row['high'])}."
        )
        if "extrapolated_loss" in row:
            blend = _bounded(*(row[f"extrapolated_{name}"] for name in ("loss", "low", "high")))
            lines.append(f"Without assuming that law, and trusting the largest runs most: {blend}.")
    for row in fitted.allocations:
        params, tokens, loss = (
            _bounded(row[name], row[f"{name}_low"], row[f"{name}_high"])
            for name in ("params", "tokens", "loss")
        )
        lines.append(
            f"With {number(row['compute'])} FLOP, train {params} params on {tokens} tokens, "
            f"for a loss of {loss}."
        )
    return lines + [f"Warning: {warning}." for warning in fitted.fit.warnings]


def _bounded(value: float, low: float, high: float) -> str:
    return number(value) + ("" if math.isnan(low) else f" ({number(low)} to {number(high)})")


def draw_fits(figure: "Figure", table: RunTable, fitted: list[FittedGroup]) -> None:
    """The laws over their runs, beside the residuals."""
    from sdrm import plot

    left, right = figure.subplots(1, 2)
    laws = " and ".join(dict.fromkeys(each.fit.law for each in fitted))
    title = f"The {laws} law" + f", first {_MOST_DRAWN} groups" * (len(fitted) > _MOST_DRAWN)
    size, loss = table.columns.get("size"), table.columns["loss"]
    for each in fitted[:_MOST_DRAWN]:
        plot.law_fit(each.fit, label=each.runs.name, xlabel=size, ylabel=loss, title=title, ax=left)
        plot.law_residuals(each.fit, xlabel=size, title="Residuals", ax=right)
