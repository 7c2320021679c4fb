"""`sdrm fit`: a scaling law from a table of training runs."""

import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sdrm._cli.options import AsCsv, AsJson, NoPlot, Plot, Seed, option, parse_range
from sdrm._cli.output import Output, progress

if TYPE_CHECKING:
    from sdrm._files.runs import Group
    from sdrm.scaling import LawComparison, LawFit

Law = Literal["chinchilla", "kaplan", "random-features", "power", "broken", "best"]
_MOST_QUESTIONS = 1000


def _column(flag: str, help: str):
    return option(flag, help=help, panel="Columns", metavar="COLUMN")


def _question(flag: str, help: str):
    return option(flag, help=help, panel="Questions", metavar="RANGE")


def fit(
    runs: Annotated[Path, typer.Argument(help="A table with one row per run.", metavar="RUNS")],
    loss: Annotated[str | None, _column("--loss", "Each run's loss.")] = None,
    params: Annotated[str | None, _column("--params", "Its model size.")] = None,
    tokens: Annotated[str | None, _column("--tokens", "Its amount of data.")] = None,
    flop: Annotated[str | None, _column("--flop", "Its compute: 6 × params × tokens.")] = None,
    size: Annotated[str | None, _column("--size", "Fit against this one column instead.")] = None,
    group: Annotated[
        list[str] | None, _column("--group", "Fit each of its values apart; may be repeated.")
    ] = None,
    law: Annotated[
        Law | None,
        option(
            "--law",
            help="chinchilla (the default), kaplan or random-features; for one size, power (the "
            "default) or broken; or best, the one that best predicts the largest runs.",
            metavar="NAME",
        ),
    ] = None,
    max_loss: Annotated[
        float, option("--max-loss", help="Keep only runs with a loss below this.")
    ] = math.inf,
    huber: Annotated[
        float, option("--huber", help="The log residual past which a run's pull stops growing.")
    ] = 1e-3,
    resamples: Annotated[
        int, option("--resamples", help="Bootstrap refits behind the intervals.")
    ] = 1000,
    seed: Seed = 0,
    budget: Annotated[
        str | None, _question("--budget", "Split these FLOP between params and tokens.")
    ] = None,
    at_params: Annotated[str | None, _question("--at-params", "Predict these model sizes.")] = None,
    at_tokens: Annotated[str | None, _question("--at-tokens", "...on these tokens.")] = None,
    at_size: Annotated[str | None, _question("--at-size", "Predict a law of one size.")] = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    plot: Plot = None,
    no_plot: NoPlot = False,
) -> None:
    """Fit a scaling law to a table of training runs.

    Columns with usual names (loss, params, tokens, FLOP) are found without flags; others are chosen
    by name or position. A RANGE is a number, a list such as `1e21,1e22`, or `START:STOP[:COUNT]`.
    """
    import numpy as np

    from sdrm._cli.fit_report import FittedGroup, draw_fits, show_fits
    from sdrm._files.runs import read_runs

    output = Output("fit", as_json, as_csv, plot, no_plot)
    budgets = None if budget is None else parse_range("--budget", budget)
    asked = {"params": at_params, "tokens": at_tokens, "size": at_size}
    at = {role: parse_range(f"--at-{role}", text) for role, text in asked.items() if text}
    if (
        max(math.prod(map(len, at.values())), 0 if budgets is None else budgets.size)
        > _MOST_QUESTIONS
    ):
        raise ValueError(f"at most {_MOST_QUESTIONS:,} predictions or budgets can be asked for")
    chosen = {"loss": loss, "size": size, "params": params, "tokens": tokens, "flop": flop}
    table = read_runs(runs, chosen, group or [], max_loss)
    roles = list(table.groups[0].sizes)
    if at and list(at) != roles:
        raise ValueError(f"to predict from these runs, give --at-{' and --at-'.join(roles)}")
    if budgets is not None and len(roles) == 1:
        raise ValueError("--budget needs runs with two of --params, --tokens and --flop")
    points = dict(
        zip(at, (a.ravel() for a in np.meshgrid(*at.values(), indexing="ij")), strict=True)
    )

    fitted, refusals = [], {}
    with progress("Fitting") as advance:
        for done, each in enumerate(table.groups, 1):
            try:
                result, comparison = _fit_group(
                    each, law, huber=huber, resamples=resamples, key=seed
                )
                fitted.append(FittedGroup.answering(each, result, comparison, points, budgets))
            except ValueError as error:
                refusals[each.name] = error
            advance(done, len(table.groups))
    if not fitted:
        raise next(iter(refusals.values()))
    for name, error in refusals.items():
        warnings.warn(f"the group {name!r} is left out: {error}", stacklevel=1)
    show_fits(output, table, fitted)
    output.draw(lambda figure: draw_fits(figure, table, fitted), size=(11, 4.4))


def _fit_group(
    runs: "Group", law: Law | None, **options
) -> tuple["LawFit", "LawComparison | None"]:
    from sdrm import scaling

    if len(runs.sizes) == 1:
        fits = {"power": scaling.fit_power_law, "broken": scaling.fit_broken_power_law}
        other = "two of --params, --tokens and --flop"
    else:
        fits = {
            "chinchilla": scaling.fit_chinchilla,
            "kaplan": scaling.fit_kaplan,
            "random-features": scaling.fit_random_features,
        }
        other = "one column, chosen with --size"
    if law not in (None, "best", *fits):
        raise ValueError(f"--law {law} needs {other}")
    columns = [*runs.sizes.values(), runs.loss]
    with warnings.catch_warnings():
        # The report prints this with the fit's other warnings.
        warnings.filterwarnings("ignore", ".*cannot be told apart")
        if law == "best":
            comparison = scaling.compare_laws(*columns, **options)
            return comparison.best, comparison
        return fits[law or next(iter(fits))](*columns, **options), None
