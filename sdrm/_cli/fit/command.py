"""`sdrm fit`: a scaling law from a table of training runs."""

import math
import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer.models import OptionInfo

from sdrm._cli.options import AsCsv, AsJson, NoPlot, Plot, Seed, option, parse_range
from sdrm._cli.output import Output, progress

Law = Literal[
    "chinchilla", "kaplan", "random-features", "repeated", "isoflop", "power", "broken", "best"
]
_MOST_QUESTIONS = 1000


def _column(flag: str, help: str) -> OptionInfo:
    return option(flag, help=help, panel="Columns", metavar="COLUMN")


def _question(flag: str, help: str) -> OptionInfo:
    return option(flag, help=help, panel="Questions", metavar="RANGE")


def fit(
    runs: Annotated[Path, typer.Argument(help="A table with one row per run.", metavar="RUNS")],
    loss: Annotated[str | None, _column("--loss", "Each run's loss.")] = None,
    params: Annotated[str | None, _column("--params", "Its model size.")] = None,
    tokens: Annotated[str | None, _column("--tokens", "Its amount of data.")] = None,
    flop: Annotated[str | None, _column("--flop", "Its compute: 6 × params × tokens.")] = None,
    unique_tokens: Annotated[
        str | None, _column("--unique-tokens", "Its amount of data, not counting repeats.")
    ] = None,
    size: Annotated[str | None, _column("--size", "Fit against this one column instead.")] = None,
    group: Annotated[
        list[str] | None, _column("--group", "Fit its values apart and compare them; repeatable.")
    ] = None,
    law: Annotated[
        Law | None,
        option(
            "--law",
            help="chinchilla (the default), kaplan, random-features, isoflop, or repeated (the "
            "default with unique tokens); for one size, power (the default) or broken; or best, "
            "the one that best predicts the largest runs.",
            metavar="NAME",
        ),
    ] = None,
    tie_exponents: Annotated[
        bool, option("--tie-exponents", help="Hold alpha = beta, which steadies a fit to few runs.")
    ] = False,
    fix: Annotated[
        list[str] | None,
        option("--fix", help="Hold a constant, as in E=1.69; repeatable.", metavar="NAME=VALUE"),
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
    at_unique_tokens: Annotated[
        str | None,
        _question("--at-unique-tokens", "The data that exist; by default, the table's most."),
    ] = None,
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

    from sdrm._cli.fit.curves import pooling
    from sdrm._cli.fit.groups import Method, Questions, fit_group
    from sdrm._cli.fit.report import draw_fits, show_fits
    from sdrm._files.runs import read_runs

    output = Output("fit", as_json, as_csv, plot, no_plot)
    method = Method(law, tie_exponents, _parse_fixed(fix or []), huber, resamples, seed)
    asked = {"params": at_params, "tokens": at_tokens, "size": at_size}
    at = {role: parse_range(f"--at-{role}", text) for role, text in asked.items() if text}
    budgets = None if budget is None else parse_range("--budget", budget)
    data = None if at_unique_tokens is None else parse_range("--at-unique-tokens", at_unique_tokens)
    most = max(math.prod(map(len, at.values())), 0 if budgets is None else budgets.size)
    if most * (1 if data is None else data.size) > _MOST_QUESTIONS:
        raise ValueError(f"at most {_MOST_QUESTIONS:,} predictions or budgets can be asked for")
    chosen = {"loss": loss, "size": size, "params": params, "tokens": tokens, "flop": flop}
    chosen["unique_tokens"] = unique_tokens
    table = read_runs(runs, chosen, group or [], max_loss, by_compute=law == "isoflop")
    roles = list(table.groups[0].sizes)
    if at and list(at) != roles:
        raise ValueError(f"to predict from these runs, give --at-{' and --at-'.join(roles)}")
    if budgets is not None and len(roles) == 1:
        raise ValueError("--budget needs runs with two of --params, --tokens and --flop")
    if "unique_tokens" not in table.columns:
        if data is not None or law == "repeated":
            raise ValueError("the repeated law needs a column of --unique-tokens")
    elif data is None:
        data = np.array([max(np.max(np.asarray(each.unique_tokens)) for each in table.groups)])

    for warning in dict.fromkeys(filter(None, map(pooling, table.groups))):
        warnings.warn(warning, stacklevel=1)
    fitted, refusals = [], {}
    with progress("Fitting") as advance:
        for done, each in enumerate(table.groups, 1):
            try:
                fitted.append(fit_group(each, method, Questions(at, budgets, data)))
            except ValueError as error:
                refusals[each.name] = error
            advance(done, len(table.groups))
    if not fitted:
        raise next(iter(refusals.values()))
    for name, error in refusals.items():
        warnings.warn(f"the group {name!r} is left out: {error}", stacklevel=1)
    show_fits(output, table, fitted)
    output.draw(lambda figure: draw_fits(figure, table, fitted), size=(11, 4.4))


def _parse_fixed(settings: list[str]) -> dict[str, float]:
    pairs = [each.partition("=") for setting in settings for each in setting.split(",")]
    try:
        return {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        raise ValueError(f"--fix takes NAME=NUMBER, as in E=1.69, got {settings}") from None
