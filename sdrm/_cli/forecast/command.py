"""`sdrm forecast`: from a pilot data set to the error with more data, and the best ridge."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

import typer

from sdrm._cli.forecast.options import ForecastOptions
from sdrm._cli.options import (
    AsCsv,
    AsJson,
    Classes,
    Drop,
    NoPlot,
    Plot,
    Target,
    option,
    with_option_groups,
)
from sdrm._cli.output import Output

_SHOWN_PILOT, _EXAMPLE_PILOT = 300, 1000
_EXAMPLE = Path(__file__).parents[2] / "_datasets" / "census.parquet"
# Of the first seven seeds, this pilot is nearest to the median forecast of the score and the gain.
_TYPICAL_SEED = 6


@with_option_groups
def forecast(
    options: ForecastOptions,
    data: Annotated[
        Path | None,
        typer.Argument(
            help="A table with one row per example, or an .npz file with arrays x and y. "
            "By default, the handwritten digits.",
            metavar="[DATA]",
            show_default=False,
        ),
    ] = None,
    target: Target = None,
    drop: Drop = None,
    classes: Classes = False,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    plot: Plot = None,
    no_plot: NoPlot = False,
    example: Annotated[
        Literal["census"] | None,
        option(
            "--example",
            help="A bundled raw table in place of DATA, with a pilot of 1,000 and --check.",
            panel="Data set",
        ),
    ] = None,
) -> None:
    """Forecast the error with more data, and the best ridge, from a pilot data set.

    The table may have text, dates and gaps. The pilot may have 20 to 10,000 rows; with the linear
    kernel, more, up to 100 million numbers. With no data and no options, it forecasts from 300
    digits and checks itself on the others.
    A RANGE is a number, a list such as `4000,16000`, or `START:STOP[:COUNT]`. For example:

    `sdrm forecast houses.csv --target price --model boosting --samples 50000`
    """
    output = Output("forecast", as_json, as_csv, plot, no_plot)
    if example is not None:
        if data is not None:
            raise ValueError("give a file or --example, not both")
        data, target, pilot = _EXAMPLE, target or ["income"], options.pilot or _EXAMPLE_PILOT
        check, seed = options.check or options.samples is None, options.seed + _TYPICAL_SEED
        options = dataclasses.replace(options, pilot=pilot, check=check, seed=seed)
    sizes, for_people = options.checked_sizes(), not (as_json or as_csv)
    if data is None and for_people and options == ForecastOptions(seed=options.seed):
        options = ForecastOptions(pilot=_SHOWN_PILOT, check=True, seed=options.seed)
    from sdrm._cli.forecast.data import read_rows
    from sdrm._cli.forecast.report import draw_answers, show_answers
    from sdrm._cli.forecast.results import compute_answers

    rows = read_rows(data, target or (), drop or (), classes, options.groups)
    answers = compute_answers(rows, options, sizes, for_people=for_people)
    show_answers(output, answers)
    output.draw(lambda figure: draw_answers(figure, answers))
