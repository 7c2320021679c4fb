"""`sdrm curve`: the theory's learning curves as a table and a plot, beside real fits."""

from typing import Annotated

from sdrm._cli.model.options import ModelOptions
from sdrm._cli.options import AsCsv, AsJson, NoPlot, Plot, option, with_option_groups
from sdrm._cli.output import Output


@with_option_groups
def curve(
    model: ModelOptions,
    measure: Annotated[
        bool,
        option(
            "--measure/--no-measure",
            help="Check the theory by fits to random subsets of a data set.",
            panel="Real fits",
        ),
    ] = True,
    decompose: Annotated[
        bool,
        option("--decompose", help="Show the bias and each variance.", panel="Output"),
    ] = False,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    plot: Plot = None,
    no_plot: NoPlot = False,
) -> None:
    """Predict learning curves from exponents, a spectrum, a kernel or a data set.

    With no arguments it runs on the handwritten digits. A RANGE is a number, a list such as
    `16,32,64`, `START:STOP[:COUNT]` for log-spaced values, or `START:STOP:COUNT:lin`. For example:

    `sdrm curve --capacity 1.5 --source 0.5 --noise 0.01 --width 64,256 --ridge 1e-6`

    `sdrm curve --capacity 1.5 --source 0.5 --noise 0.1 --samples 200 --steps 1:1e5`
    """
    output = Output("curve", as_json, as_csv, plot, no_plot)
    if decompose and model.batch_size:
        raise ValueError("--decompose is not known for SGD; leave out --batch-size")
    from sdrm._cli.curve.report import draw_curves, show_curves
    from sdrm._cli.curve.results import compute_curves
    from sdrm._cli.model.problem import problem_of

    curves = compute_curves(problem_of(model), model, measure, smooth=output.plot is not None)
    show_curves(output, curves, decompose)
    draw_curves(output, curves, decompose)
