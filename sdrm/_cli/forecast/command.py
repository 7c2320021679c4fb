"""`sdrm forecast`: from a pilot data set to the error with more data, and the best ridge."""

from pathlib import Path
from typing import Annotated

import typer

from sdrm._cli.forecast.options import ForecastOptions
from sdrm._cli.options import AsCsv, AsJson, Classes, Drop, NoPlot, Plot, Target, with_option_groups
from sdrm._cli.output import Output

_SHOWN_PILOT = 300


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
) -> None:
    """Forecast the error with more data, and the best ridge, from a pilot data set.

    The table may have text, dates and gaps. The pilot may have 20 to 10,000 rows; with the linear
    kernel, more, up to 100 million numbers. With no data and no options, it forecasts from 300
    digits and checks itself on the others.
    A RANGE is a number, a list such as `4000,16000`, or `START:STOP[:COUNT]`. For example:

    `sdrm forecast houses.csv --target price --kernel auto --samples 50000`
    """
    output = Output("forecast", as_json, as_csv, plot, no_plot)
    sizes, for_people = options.checked_sizes(), not (as_json or as_csv)
    if data is None and for_people and options == ForecastOptions(seed=options.seed):
        options = ForecastOptions(pilot=_SHOWN_PILOT, check=True, seed=options.seed)
    from sdrm._cli.forecast.data import read_rows
    from sdrm._cli.forecast.plot import draw_answers
    from sdrm._cli.forecast.report import show_answers
    from sdrm._cli.forecast.results import compute_answers

    rows = read_rows(data, target or (), drop or (), classes, options.groups)
    answers = compute_answers(rows, options, sizes, for_people=for_people, drawn=bool(output.plot))
    show_answers(output, answers)
    output.draw(
        lambda figure: draw_answers(figure, answers), (10, 4.4) if rows.classes else (7, 4.6)
    )
