"""`sdrm curve`: the theory's learning curves as a table and a plot, beside real fits."""

from typing import Annotated, Literal

from sdrm._cli.model.options import ModelOptions
from sdrm._cli.options import AsCsv, AsJson, NoPlot, Plot, option, with_option_groups
from sdrm._cli.output import Output


@with_option_groups
def curve(
    model: ModelOptions,
    schedule: Annotated[
        Literal["constant", "cosine", "linear", "warmup-cosine"] | None,
        option(
            "--schedule",
            help="How the rate moves from its peak, --learning-rate, to the last of --steps.",
            panel="Training",
        ),
    ] = None,
    momentum: Annotated[
        float | None,
        option("--momentum", help="From 0 up to 1, as in 0.9.", panel="Training", metavar="NUMBER"),
    ] = None,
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
    if (schedule or momentum is not None) and not model.steps:
        raise ValueError("--schedule and --momentum need --steps")
    if not 0 <= (momentum or 0) < 1:
        raise ValueError(f"--momentum must be at least 0 and below 1, got {momentum}")
    from sdrm._cli.curve.report import draw_curves, show_curves
    from sdrm._cli.curve.results import compute_curves
    from sdrm._cli.model.problem import problem_of

    problem, rule = problem_of(model), None
    if schedule or momentum:
        from sdrm._cli.curve.rule import Rule

        rule = Rule(schedule or "constant", momentum or 0.0)
        problem = rule.applied(problem, model.learning_rate is not None)
    curves = compute_curves(problem, model, measure, output.plot is not None, rule)
    show_curves(output, curves, decompose)
    draw_curves(output, curves, decompose)
