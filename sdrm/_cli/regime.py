"""`sdrm regime`: what limits a model's error, in plain sentences."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from sdrm._cli.model_options import ModelOptions
from sdrm._cli.options import AsJson, NoPlot, Plot, option
from sdrm._cli.output import Output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sdrm._cli.model import Problem
    from sdrm.scaling import Regime

# The phase diagram reaches this factor to each side of the setting, in so many steps.
_REACH = 1e3
_STEPS = 150


def _number(flag: str, help: str, panel: str):
    return option(flag, help=help, panel=panel, metavar="NUMBER")


def regime(
    samples: Annotated[str, _number("--samples", "The training set's size, P.", "Fit")],
    ridge: Annotated[str, _number("--ridge", "The ridge λ, or `optimal`.", "Fit")] = "0",
    ridge_decay: Annotated[
        float, _number("--ridge-decay", "l, if the ridge is to follow P^-l from here.", "Fit")
    ] = 0.0,
    capacity: Annotated[str | None, _number("--capacity", "α: eigenvalues k^-α.", "Task")] = None,
    source: Annotated[str | None, _number("--source", "r: power k^-(1+2αr).", "Task")] = None,
    dim: Annotated[str | None, _number("--dim", "By default, infinite.", "Task")] = None,
    spectrum: Annotated[
        Path | None,
        option("--spectrum", help="In place of a power law.", panel="Task", metavar="FILE"),
    ] = None,
    noise: Annotated[str | None, _number("--noise", "The label noise's variance.", "Task")] = None,
    width: Annotated[
        str | None, _number("--width", "Of each layer; alone, one Gaussian layer.", "Features")
    ] = None,
    layer: Annotated[
        list[str] | None,
        option(
            "--layer", help="Add a layer, as in `sdrm curve`.", panel="Features", metavar="SPEC"
        ),
    ] = None,
    as_json: AsJson = False,
    plot: Plot = None,
    no_plot: NoPlot = False,
) -> None:
    """Explain what limits the error in one setting, and where that changes.

    It also draws the phase diagram around the setting. For example:

    `sdrm regime --capacity 1.5 --source 0.8 --noise 1e-4 --samples 100 --width 1000`
    """
    output = Output("regime", as_json, False, plot, no_plot)
    if not (capacity or source or spectrum):
        raise ValueError("describe the task with --capacity and --source, or with --spectrum")
    import pandas as pd

    from sdrm._cli.model import problem_of
    from sdrm._sweep.setup import Setup
    from sdrm._theory.inverse import optimal_ridge
    from sdrm.scaling import regime as classify

    task = {
        "capacity": capacity,
        "source": source,
        "dim": dim,
        "spectrum": spectrum,
        "noise": noise,
    }
    problem = problem_of(
        ModelOptions(samples=samples, ridge=ridge, width=width, layer=layer, **task)
    )
    values = problem.values
    if several := [name for name, value in values.items() if value.ndim]:
        raise ValueError(f"{several[0]} must be one number; for a range, use sdrm curve")
    setup = Setup(problem.task, tuple(problem.features), None).at(values).rebuilt()
    problem = problem._replace(task=setup.task, features=list(setup.features))
    tuned = "ridge" not in values
    at = optimal_ridge(setup.task, values["samples"], setup.features) if tuned else values["ridge"]
    found = classify(setup.task, values["samples"], at, setup.features, ridge_decay=ridge_decay)

    setting = f"{found.samples:g} samples, and a ridge of {found.ridge:.4g}{', the best' * tuned}."
    sentences, crossovers = found.explain(), found.crossovers()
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
    output.draw(lambda figure: _draw_phases(figure, problem, found))


def _draw_phases(figure: "Figure", problem: "Problem", here: "Regime") -> None:
    """Samples against width, or with no layers against the ridge, with the setting marked."""
    import equinox as eqx
    import numpy as np

    from sdrm import OrthogonalLayer, plot
    from sdrm.scaling import regime as classify

    task, layers = problem.task, problem.features
    samples = np.geomspace(max(1, here.samples / _REACH), here.samples * _REACH, _STEPS)
    if layers:
        widest = _REACH * here.width
        if isinstance(layers[0], OrthogonalLayer):
            widest = min(widest, 0.999 * here.width * float(task.spectrum.dim / layers[0].width))
        name, mark = "width", here.width
        y = np.geomspace(max(1, here.width / _REACH), widest, _STEPS)
        growth = y[:, None] / here.width
        layers = [eqx.tree_at(lambda each: each.width, x, x.width * growth) for x in layers]
        ridges = here.ridge * (samples / here.samples) ** -here.ridge_decay
    else:
        marks = [c.at for c in here.crossovers() if c.variable == "ridge"] + [here.ridge]
        marks = [at for at in marks if at > 0] or [float(task.spectrum.trace)]
        name, y = "ridge", np.geomspace(min(marks) / _REACH, max(marks) * _REACH, _STEPS)
        mark, ridges = here.ridge or y[0], y[:, None]
    phases = classify(task, samples, ridges, layers)
    title = "What limits the error; white lines are contours of it"
    ax = plot.regime_diagram(samples, y, phases, ylabel=name, title=title, ax=figure.subplots())
    ax.plot(here.samples, mark, "o", color="black", markerfacecolor="white", clip_on=False)
