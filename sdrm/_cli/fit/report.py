"""What `sdrm fit` prints and draws."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sdrm._cli.fit.groups import FittedGroup
from sdrm._cli.output import Output, number
from sdrm._files.runs import FLOP_PER_PARAM_TOKEN, RunTable
from sdrm.scaling import IsoflopFit, compare_groups

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_DRAWN = 8


def show_fits(output: Output, table: RunTable, fitted: list[FittedGroup]) -> None:
    """Print every fitted value in one table, with the sentences or JSON that go with it."""
    values = pd.concat(
        each.fit.to_pandas().reset_index(names="name").assign(group=each.runs.name)
        for each in fitted
    )
    grouped = fitted[0].runs.name is not None
    values = values.reindex(columns=["group"] * grouped + list(values.columns[:-1]))
    above = [f"Fitted {sum(each.runs.loss.size for each in fitted):,} runs."]
    if table.left_out:
        above.append(f"--max-loss left out {table.left_out:,} more.")
    above += dict.fromkeys(
        f"The {fit.law} law: {'best params' if fit.law == 'isoflop' else 'loss'} = {fit.formula}"
        for fit in (each.fit for each in fitted)
    )
    below = [
        f"{each.runs.name!r}: {line}" if grouped else line
        for each in fitted
        for line in _sentences(each)
    ]
    details = {"columns": table.columns, "left_out": table.left_out}
    if len(fitted) > 1:
        compared = compare_groups({str(each.runs.name): each.fit for each in fitted})
        below.append(repr(compared))
        differences = [each._asdict() for each in compared.differences]
        details["comparison"] = vars(compared) | {"differences": differences}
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
        below=["Bounds are 90% intervals.", *below],
        details=details | {"fits": fits},
    )


def _sentences(fitted: FittedGroup) -> list[str]:
    lines = list(fitted.notes)
    if not isinstance(fitted.fit, IsoflopFit):
        typical = np.median(np.abs(fitted.fit.residuals))
        lines.append(f"Half the runs lie within {typical:.2%} of the law.")
    if comparison := fitted.comparison:
        misses = ", ".join(f"{name} by {error:.2%}" for name, error in comparison.errors.items())
        lines.append(
            f"Fitted without the {comparison.held_out.sum()} largest runs, the laws miss them: "
            f"{misses}."
        )
    for row in fitted.predictions:
        place = " and ".join(
            f"{role} {number(row[role])}"
            for role in fitted.fit.rows
            if role in row and role != "loss"
        )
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
        means = f"{number(row['compute'])} FLOP"
        if "epochs" in row:
            means += f" and {number(row['unique_tokens'])} unique tokens"
            tokens += f" tokens, or {row['epochs']:.3g} epochs"
        else:
            tokens += " tokens"
        outcome = "" if math.isnan(row["loss"]) else f", for a loss of {loss}"
        lines.append(f"With {means}, train {params} params on {tokens}{outcome}.")
        if (spent := FLOP_PER_PARAM_TOKEN * row["params"] * row["tokens"]) < 0.99 * row["compute"]:
            lines.append(f"That spends only {number(spent)} FLOP: more would overfit these data.")
    return lines + [f"Warning: {warning}." for warning in fitted.fit.warnings]


def _bounded(value: float, low: float, high: float) -> str:
    return number(value) + ("" if math.isnan(low) else f" ({number(low)} to {number(high)})")


def draw_fits(figure: "Figure", table: RunTable, fitted: list[FittedGroup]) -> None:
    """The laws over their runs, beside the residuals or the best sizes."""
    from sdrm import plot

    left, right = figure.subplots(1, 2)
    laws = " and ".join(dict.fromkeys(each.fit.law for each in fitted))
    title = f"The {laws} law" + f", first {_MOST_DRAWN} groups" * (len(fitted) > _MOST_DRAWN)
    size, loss = table.columns.get("size"), table.columns["loss"]
    for each in fitted[:_MOST_DRAWN]:
        label = each.runs.name
        if isinstance(each.fit, IsoflopFit):
            plot.isoflop_curves(each.fit, label=label, ylabel=loss, title=title, ax=left)
            plot.isoflop_optima(each.fit, label=label, title="The best sizes", ax=right)
        else:
            plot.law_fit(each.fit, label=label, xlabel=size, ylabel=loss, title=title, ax=left)
            plot.law_residuals(each.fit, xlabel=size, title="Residuals", ax=right)
