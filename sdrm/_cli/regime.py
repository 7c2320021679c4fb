"""`sdrm regime`: what limits a model's error, in plain sentences."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from sdrm._cli.model.options import ModelOptions, TheoryOptions
from sdrm._cli.options import AsJson, NoPlot, Plot, option, with_option_groups
from sdrm._cli.output import Output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sdrm._cli.model.problem import Problem
    from sdrm.scaling import Crossover, Regime

# The phase diagram reaches this factor to each side of the setting, in so many steps.
_REACH = 1e3
_STEPS = 150


def _number(flag: str, help: str):
    return option(flag, help=help, panel="Fit", metavar="NUMBER")


@dataclasses.dataclass(kw_only=True)
class RegimeOptions(TheoryOptions):
    """The model options of `sdrm curve`, at one size and by default with no ridge."""

    samples: Annotated[str, _number("--samples", "The training set's size, P.")] = (  # pyright: ignore[reportIncompatibleVariableOverride]
        dataclasses.field()
    )
    ridge: Annotated[str | None, _number("--ridge", "The ridge λ, or `optimal`; by default 0.")] = (
        None
    )


@with_option_groups
def regime(
    model: RegimeOptions,
    ridge_decay: Annotated[
        float | None,
        _number(
            "--ridge-decay",
            "l, if the ridge is to follow P^-l from here; by default 0, or 1 with --sklearn-alpha.",
        ),
    ] = None,
    as_json: AsJson = False,
    plot: Plot = None,
    no_plot: NoPlot = False,
) -> None:
    """Explain what limits the error in one setting, and where that changes.

    It takes the model options of `sdrm curve`, with one number for each RANGE, and also draws the
    phase diagram around the setting. For example:

    `sdrm regime --capacity 1.5 --source 0.8 --noise 1e-4 --samples 100 --width 1000`
    """
    output = Output("regime", as_json, False, plot, no_plot)
    if not (model.capacity or model.source or model.spectrum or model.kernel or model.data):
        raise ValueError(
            "describe the task with --capacity and --source, or with --spectrum, --kernel or a file"
        )
    if model.ridge is None and model.sklearn_alpha is None:
        model.ridge = "0"
    if ridge_decay is None:
        ridge_decay = float(model.sklearn_alpha is not None)
    import pandas as pd

    from sdrm._cli.model.problem import problem_of
    from sdrm._sweep.setup import Setup
    from sdrm._theory.inverse import optimal_ridge
    from sdrm.scaling import regime as regime_of
    from sdrm.scaling._sentences import sentences as in_words

    problem = problem_of(ModelOptions(**vars(model)))
    values = problem.values
    if several := [name for name, value in values.items() if value.ndim]:
        raise ValueError(f"{several[0]} must be one number; for a range, use sdrm curve")
    setup = Setup(problem.task, tuple(problem.features), problem.correlation)
    task, layers, correlation = setup.at(values).rebuilt()
    problem = problem._replace(task=task, features=list(layers))
    samples, tuned = values["samples"], not values.keys() & {"ridge", "sklearn_alpha"}
    ensemble = {name: float(values[name]) for name in ("members", "bags") if name in values}
    if tuned and ensemble:
        raise ValueError("an ensemble needs a ridge: the optimal one is that of a single fit")
    if tuned:
        ridge = optimal_ridge(task, samples, layers, sample_correlation=correlation)
    else:
        ridge = values["ridge"] if "ridge" in values else values["sklearn_alpha"] / samples
    classify = functools.partial(regime_of, task, sample_correlation=correlation, **ensemble)
    found = classify(samples, ridge, layers, ridge_decay=ridge_decay)

    setting = f"{found.samples:g} samples, and a ridge of {found.ridge:.4g}{', the best' * tuned}."
    crossovers = found.crossovers()
    sentences = in_words(found._columns(), ridge_decay, crossovers)  # pyright: ignore[reportArgumentType]
    output.show(
        found.to_pandas(),
        above=[*problem.summary, setting],
        below=sentences,
        brief=pd.DataFrame(),
        details={
            "ridge_decay": ridge_decay,
            "sentences": sentences,
            "crossovers": [crossover._asdict() for crossover in crossovers],
        },
    )
    output.draw(lambda figure: _draw_phases(figure, problem, found, crossovers, classify))


def _draw_phases(
    figure: "Figure",
    problem: "Problem",
    here: "Regime",
    crossovers: list["Crossover"],
    classify: Callable[..., "Regime"],
) -> None:
    """Samples against width, or with no layers against the ridge, with the setting marked."""
    import numpy as np

    from sdrm import plot
    from sdrm._backend.arguments import as_float, replaced
    from sdrm._model.layers import as_layers

    task, layers = problem.task, problem.features
    samples = np.geomspace(max(1, here.samples / _REACH), here.samples * _REACH, _STEPS)
    if layers:
        widest = _REACH * here.width
        try:
            as_layers([replaced(x, width=x.width * _REACH) for x in layers], task.spectrum)
        except ValueError:  # A projection cannot outgrow its inputs.
            widest = min(widest, 0.999 * here.width * float(task.spectrum.dim / layers[0].width))
        name, mark = "width", here.width
        y = np.geomspace(max(1, here.width / _REACH), widest, _STEPS)
        growth = y[:, None] / here.width
        layers = [replaced(x, width=as_float("width", float(x.width) * growth)) for x in layers]
        ridges = here.ridge * (samples / here.samples) ** -here.ridge_decay
    else:
        marks = [c.at for c in crossovers if c.variable == "ridge"] + [here.ridge]
        marks = [at for at in marks if at > 0] or [float(task.spectrum.trace)]
        name, y = "ridge", np.geomspace(min(marks) / _REACH, max(marks) * _REACH, _STEPS)
        mark, ridges = here.ridge or y[0], y[:, None]
    phases = classify(samples, ridges, layers)
    title = "What limits the error; white lines are contours of it"
    ax = plot.regime_diagram(samples, y, phases, ylabel=name, title=title, ax=figure.subplots())
    ax.plot(here.samples, mark, "o", color="black", markerfacecolor="white", clip_on=False)
