"""The numbers behind `sdrm curve`: the theory, and the real fits that check it."""

import functools
import math
import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from sdrm._cli.model.options import ModelOptions
from sdrm._cli.model.problem import Problem
from sdrm._cli.output import progress
from sdrm._ridge.measure import measure_curve
from sdrm._sweep.training import is_training

if TYPE_CHECKING:
    from sdrm._cli.curve.rule import Rule

MAX_POINTS = 10**6
MAX_CURVES = 12
SMOOTH_POINTS = 200
_TIMES = ("steps", "time")


class Curves(NamedTuple):
    """The theory at the points asked for, and on a finer grid along the plot's horizontal axis.

    `fits` has the real fits' `test_error` and `test_error_stderr`; `fit_kind` is "measured" or
    "simulated".
    """

    problem: Problem
    theory: xr.Dataset
    smooth: xr.Dataset
    along: str
    fits: xr.Dataset | None
    fit_kind: str
    trials: int


def compute_curves(
    problem: Problem, options: ModelOptions, measure: bool, smooth: bool, rule: "Rule | None"
) -> Curves:
    """Run the theory, and then any real fits."""
    sizes = {name: values.size for name, values in problem.values.items()}
    points = math.prod(sizes.values())
    if points > MAX_POINTS:
        raise ValueError(
            f"these ranges make {points:,} points, and the limit is {MAX_POINTS:,}; use sdrm sweep"
        )
    along = max(sizes, key=lambda name: (sizes[name], name in _TIMES, name == "samples"))
    asked = np.atleast_1d(problem.values[along])
    problem = problem._replace(values=problem.values | {along: asked})
    finer = _refined(asked) if smooth and points <= MAX_CURVES * len(asked) else asked
    sweep = problem.sweep if rule is None else functools.partial(rule.sweep, problem)
    # A rule takes whole steps, and a run of its own for each value of any other axis.
    if rule is not None:
        finer = np.union1d(asked, finer.round()) if along == "steps" else asked
    with progress("Solving") as advance:
        fine = sweep(progress=advance, **{along: finer})
    theory = fine.sel({along: asked})

    fits = None
    if options.simulate:
        with progress("Simulating") as advance:
            draws = {"trials": options.trials, "key": options.seed}
            fits = sweep(fields=["test_error"], progress=advance, **draws)
    elif problem.data is not None and measure and not is_training(sizes):
        fits = _measured(problem, theory, options)
    if problem.data is not None and 2 * problem.values["samples"].max() > len(problem.data.x):
        warnings.warn(
            f"the theory takes the {len(problem.data.x):,} rows as the whole population, so beyond "
            "about half as many samples it is too hopeful; use sdrm forecast there",
            stacklevel=1,
        )
    kind = "simulated" if options.simulate else "measured"
    return Curves(problem, theory, fine, along, fits, kind, options.trials)


def _refined(values: np.ndarray) -> np.ndarray:
    usable = values[np.isfinite(values) & (values > 0)]
    if not 1 < len(usable) < SMOOTH_POINTS:
        return values
    return np.union1d(values, np.geomspace(usable.min(), usable.max(), SMOOTH_POINTS))


def _measured(problem: Problem, theory: xr.Dataset, options: ModelOptions) -> xr.Dataset | None:
    """Fits to subsets of the data set, wherever some rows are left to test on."""
    assert problem.data is not None
    plain = problem.values.keys() <= {"samples", "ridge", "sklearn_alpha", "width"}
    layers = [spec.lower().split()[0] for spec in options.layer or () if "spectrum=" not in spec]
    if not plain or options.correlation or (options.layer and layers != ["gaussian"]):
        warnings.warn(
            "fits to subsets of the data cover ridge and one white Gaussian layer only; "
            "--simulate checks this model on Gaussian data with the same spectrum",
            stacklevel=1,
        )
        return None
    grid = theory["test_error"]
    names = [name for name in ("samples", "ridge", "width") if name in theory.variables]
    at = {name: theory[name].broadcast_like(grid).transpose(*grid.dims).values for name in names}
    possible = (at["samples"] >= 1) & (at["samples"] <= 0.95 * len(problem.data.x) - 0.5)
    possible &= np.isfinite(at["ridge"])
    if not possible.any():
        return None
    with progress("Fitting subsets") as advance:
        measured = measure_curve(
            problem.data.x,
            problem.data.y,
            at["samples"][possible],
            at["ridge"][possible],
            width=at["width"][possible] if "width" in at else None,
            trials=options.trials,
            key=options.seed,
            progress=advance,
        )
    mean, stderr = np.full((2, *grid.shape), np.nan)
    mean[possible], stderr[possible] = measured.mean.test_error, measured.stderr.test_error
    columns = {"test_error": mean, "test_error_stderr": stderr}
    return xr.Dataset({name: grid.copy(data=values) for name, values in columns.items()})
