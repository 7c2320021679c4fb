"""The options with which `curve`, `sweep` and `regime` describe a task and a model."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from sdrm._cli.options import Centre, Classes, Drop, Seed, Target, option

SPHERE_POWER = "0,1,1,1"
ACTIVATIONS = ("relu", "tanh", "erf", "gelu", "silu", "sigmoid", "softplus", "sin", "abs", "sign")


def _range(flag: str, help: str, panel: str):
    return option(flag, help=help, panel=panel, metavar="RANGE")


@dataclasses.dataclass
class TheoryOptions:
    """The options as they were typed; `sdrm._cli.model` gives them meaning."""

    data: Annotated[
        Path | None,
        typer.Argument(
            help="A data set or a spectrum: text, .xlsx, Parquet, JSON lines, .npy or .npz. "
            "With no file and no other task, the handwritten digits.",
            metavar="FILE",
            show_default=False,
        ),
    ] = None
    samples: Annotated[str | None, _range("--samples", "Training set sizes, P.", "Fit")] = None
    ridge: Annotated[
        str | None,
        _range("--ridge", "Ridges λ, or `optimal` (the default; for the digits, 0.01).", "Fit"),
    ] = None
    sklearn_alpha: Annotated[
        str | None,
        _range("--sklearn-alpha", "Hold scikit-learn's `alpha` = Pλ fixed instead.", "Fit"),
    ] = None
    members: Annotated[
        str | None, _range("--members", "Average this many draws of the features, or inf.", "Fit")
    ] = None
    bags: Annotated[
        str | None, _range("--bags", "Average fits to this many data sets, or inf.", "Fit")
    ] = None

    capacity: Annotated[
        str | None, _range("--capacity", "α of a power law: eigenvalues k^-α.", "Task")
    ] = None
    source: Annotated[
        str | None, _range("--source", "r of a power law: target power k^-(1+2αr).", "Task")
    ] = None
    dim: Annotated[
        str | None,
        _range("--dim", "A power law's dimension (by default infinite), or the sphere's.", "Task"),
    ] = None
    spectrum: Annotated[
        Path | None,
        option(
            "--spectrum",
            help="A file with the columns eigenvalue and, optionally, target_power and "
            "multiplicity. Without target power, the target is isotropic.",
            panel="Task",
            metavar="FILE",
        ),
    ] = None
    kernel: Annotated[
        str | None,
        option(
            "--kernel",
            help='A kernel on the sphere in --dim dimensions, as in "ntk depth=3". `rbf` and '
            "`laplace` take lengthscale; `polynomial` also degree and offset; `nngp` and `ntk` "
            "take depth.",
            panel="Task",
            metavar="SPEC",
        ),
    ] = None
    target_power: Annotated[
        str | None,
        option(
            "--target-power",
            help=f"On the sphere, the target's power in degrees 0, 1, 2... ({SPHERE_POWER}).",
            panel="Task",
            metavar="LIST",
        ),
    ] = None
    noise: Annotated[str | None, _range("--noise", "The label noise's variance.", "Task")] = None
    correlation: Annotated[
        str | None,
        option(
            "--correlation",
            help='Correlated samples: "exponential length=L", "power-law exponent=E" or "file '
            'spectrum=FILE".',
            panel="Task",
            metavar="SPEC",
        ),
    ] = None

    target: Target = None
    drop: Drop = None
    classes: Classes = False
    centre: Centre = False

    width: Annotated[
        str | None,
        _range(
            "--width",
            "The width N of each layer that states none. Alone, it means one Gaussian layer.",
            "Random features",
        ),
    ] = None
    layer: Annotated[
        list[str] | None,
        option(
            "--layer",
            help='Add a layer, as in "gaussian width=64:1024 noise=0.01"; repeat it for depth. '
            "`gaussian` takes width, variance, noise, and exponent or spectrum=FILE; `orthogonal` "
            f"takes width; {', '.join(ACTIVATIONS)} take width and gain.",
            panel="Random features",
            metavar="SPEC",
        ),
    ] = None


@dataclasses.dataclass
class ModelOptions(TheoryOptions):
    """With the options of training and of real fits."""

    steps: Annotated[
        str | None,
        _range("--steps", "Steps of gradient descent; --ridge is then weight decay.", "Training"),
    ] = None
    learning_rate: Annotated[
        str | None,
        _range("--learning-rate", "By default, about half the largest stable one.", "Training"),
    ] = None
    batch_size: Annotated[
        str | None,
        _range("--batch-size", "Use SGD. With --samples inf, every batch is fresh.", "Training"),
    ] = None
    time: Annotated[
        str | None, _range("--time", "Times of gradient flow, in place of --steps.", "Training")
    ] = None

    simulate: Annotated[
        bool,
        option("--simulate", help="Run real fits on data drawn from the task.", panel="Real fits"),
    ] = False
    trials: Annotated[
        int, typer.Option(help="Fits at each point.", min=2, rich_help_panel="Real fits")
    ] = 20
    seed: Seed = 0
