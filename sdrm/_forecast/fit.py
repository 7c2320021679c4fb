"""Making a forecast from a pilot sample."""

import dataclasses
import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from sdrm._backend.arguments import as_count, as_float
from sdrm._backend.dispatch import as_jax, eager, outside
from sdrm._backend.rules import Numbers, require_eager
from sdrm._forecast.calibration import CALIBRATION
from sdrm._forecast.choice import choose, inflation
from sdrm._forecast.curves import Recipe
from sdrm._forecast.links import class_lines, number_lines, ridge_curves
from sdrm._forecast.measurement import measure
from sdrm._forecast.metrics import is_one_hot, leading_metric, positives
from sdrm._forecast.notes import kernel_notes, pilot_notes
from sdrm._forecast.result import Forecast
from sdrm._forecast.tables.intake import LEAST_ROWS, Intake, take_in
from sdrm._forecast.tables.preparation import Inputs
from sdrm._forecast.tempering import measure_slopes, tempered
from sdrm._ridge.custom_kernels import Precomputed
from sdrm._ridge.dataset import KernelLike, prepare
from sdrm._ridge.kernels import AbstractKernel, Linear

_MOST_DECOMPOSED, _MOST_ENTRIES = 10_000, 10**8


@eager
def forecast(
    x: Inputs,
    y: Numbers | str,
    *,
    kernel: KernelLike = "linear",
    classes: bool = False,
    intercept: bool = False,
    rank: int | None = None,
    progress: Callable[[int, int], None] | None = None,
    standardize: bool | None = None,
    log_target: bool = False,
    groups: Numbers | str | None = None,
    model: Any = None,
    n_jobs: int | None = None,
) -> Forecast:
    r"""From a pilot sample, forecast how well a kernel fit, or any model, does at any size.

    One decomposition gives the pilot's leave-one-out error at every ridge, and with it the
    population's modes learned, $n(\kappa)$, and bias plus noise, $S(\kappa)$, as far as the pilot
    resolves them. Both are continued from there, and the theory gives $S / (1 - \gamma)$ at any
    samples, ridge and width. A `model` is instead fitted 36 times to parts of the pilot, and its
    curve is continued as such curves went on real data. Eager, and always fitted in float64.

    Args:
        x: one row per sample: an array, a sparse matrix, or a pandas or Polars table, whose text,
            dates and gaps are encoded and whose id columns are left out. With the kernel
            "precomputed", the Gram matrix. A kernel takes 20 to 10,000 rows; the linear one takes
            more, up to 10⁸ entries in all.
        y: targets of shape (P,) or (P, outputs), class labels, or the name of a column of `x`.
            Text and categoricals are always labels. A table's rows with no target are left out.
        kernel: a name, a function or an object from `sdrm.kernels`. "auto" adds an intercept, and
            chooses the inputs' scaling and weights, the kernel and its length scale.
        classes: whether numeric `y` holds class labels, to be fitted one-hot.
        intercept: whether the fits have an unpenalized constant.
        rank: the number of features behind a kernel that is a function, a model or precomputed,
            if it is finite. By default it is inferred, which works up to about 3P.
        progress: called with the number of steps done and their total.
        standardize: whether to give each numeric input mean 0 and variance 1. By default, only in
            a table that has to be encoded.
        log_target: whether to fit the target's natural logarithm, and forecast its errors.
        groups: the subject of each row, or the name of that column, where rows of one subject are
            alike. Errors are then for new subjects. Without it, rows must be independent.
        model: in place of a kernel, any scikit-learn classifier, regressor or pipeline, which gets
            the rows as they are; or "boosting", "forest" or "linear", which get them encoded.
        n_jobs: how many of a model's fits run at once, as in joblib.
    """
    require_eager("forecast", x, y, kernel)
    rank = None if rank is None else as_count("rank", rank)
    advance = outside(progress or (lambda done, total: None))
    name = kernel.lower() if isinstance(kernel, str) else None
    if model is not None:
        from sdrm._forecast.models import takes_classes

        if name != "linear" or intercept or (rank, standardize) != (None, None):
            raise ValueError("a model takes no kernel, intercept, rank or standardize")
        classes = takes_classes(model, classes)
    if name == "precomputed":
        if standardize:
            raise ValueError("a precomputed Gram matrix cannot be standardized")
        x = np.asarray(x)
    auto = name == "auto" or isinstance(model, str)
    intake = take_in(x, y, groups, classes=classes, log_target=log_target, auto=auto)
    linear = name == "linear" or isinstance(kernel, Linear)
    _require_size(intake, most_rows(intake.dim or 1, linear=linear) if model is None else math.inf)
    if not np.ptp(intake.y, axis=0).any():
        raise ValueError("y is the same in every row, so there is no error to forecast")
    recipe = _recipe(intake, bool(intercept), bool(log_target))
    if model is not None:
        return _of_model(intake, recipe, model, n_jobs, advance)
    return _of_kernel(intake, recipe, "auto" if auto else kernel, rank, standardize, advance)


def _of_kernel(
    intake: Intake,
    recipe: Recipe,
    kernel: KernelLike,
    rank: int | None,
    standardize: bool | None,
    advance: Callable[[int, int], None],
) -> Forecast:
    unit = float(abs(intake.y).max())
    intake, intercept = intake._replace(y=intake.y / unit), recipe.intercept
    advance(0, 3)
    scaled = intake.preparation.encoded if standardize is None else standardize
    preparation = dataclasses.replace(intake.preparation, scaling="standard" if scaled else "none")
    grown, said = np.ones(len(intake.y)), ["Numbers are standardized."] * bool(scaled)
    if auto := isinstance(kernel, str) and kernel == "auto":
        preparation, kernel, leverages, said = choose(intake, standardize)
        grown, intercept = inflation(leverages, CALIBRATION.flattery), True
    rows = preparation.fit(intake.x)[1]
    data = prepare(rows, intake.y, kernel, dtype=float)
    path = data.ridge_path(intercept=intercept)
    if scaled and path.leaks:
        path, intercept = data.ridge_path(intercept=True), True
        said.append("An intercept is fitted, or centring would leak each row's target.")
    advance(1, 3)
    found = measure(data, path, intake.groups, math.prod(rows.shape[1:]), rank)
    surface = tempered(found.surface, slopes := measure_slopes(found), CALIBRATION)
    advance(2, 3)
    lines, link = number_lines(found, intake.y, unit, grown), None
    if is_one_hot(intake.y):
        more, link = class_lines(found, slopes, intake.y, grown)
        lines |= more
        del lines["absolute_error"]
    settled = auto or scaled or standardize is False or isinstance(data.kernel, Precomputed)
    notes = kernel_notes(intake, found, None if settled else rows)
    advance(3, 3)
    name = f"the {type(data.kernel).__name__} kernel"
    recipe = recipe._replace(preparation=preparation, intercept=intercept, name=name, link=link)
    loo = found.pilot.error.min() * unit**2
    curves = ridge_curves(surface, slopes, lines, CALIBRATION)
    return _assembled(intake, as_jax(data.kernel), loo, notes, intake.report + said, recipe, curves)


def _of_model(
    intake: Intake, recipe: Recipe, model: Any, n_jobs: int | None, advance: Callable
) -> Forecast:
    from sdrm._forecast.models import family_of, final_step, try_model
    from sdrm._forecast.trends import measure_trends, model_curves

    model, fits, report = outside(try_model)(model, intake, n_jobs, advance)
    y = intake.y == intake.y.max(axis=1, keepdims=True) if intake.classes else intake.y
    trends = measure_trends(fits, y, intake.groups)
    if intake.classes and not hasattr(model, "predict_proba"):
        del trends.losses["log_loss"]
    losses = np.sum((fits.outputs[0][0].values - y) ** 2, axis=1)
    later = fits.later and np.sum((fits.later.values - y[-len(fits.later.values) :]) ** 2, axis=1)
    notes = pilot_notes(intake, losses, later)
    if not trends.signal:
        notes.append("The model does no better on the pilot than guessing: it shows no signal yet.")
    notes += [f"The model warned: {complaint:.200}" for complaint in fits.complaints[:1]]
    recipe = recipe._replace(name=type(final_step(model)).__name__, model=model)
    curves = model_curves(trends, family_of(model), CALIBRATION)
    return _assembled(intake, None, losses.mean(), notes, report, recipe, curves)


def _recipe(intake: Intake, intercept: bool, log_target: bool) -> Recipe:
    leading, sought, y, given = "squared_error", None, intake.y, intake.given[1]
    if is_one_hot(y):
        shares = np.bincount(y.argmax(axis=1), minlength=y.shape[1]) / len(y)
        leading = leading_metric(shares) if intake.classes else leading
        if len(at := positives(shares)) == 1:
            sought = str(at[0] if given.size > len(y) else given.ravel()[y[:, at[0]].argmax()])
    return Recipe(intake.preparation, intercept, log_target, intake.classes, "", leading, sought)


def _assembled(
    intake: Intake,
    kernel: AbstractKernel | None,
    error: float,
    notes: list[str],
    report: list[str],
    recipe: Recipe,
    curves: dict[str, Any],
) -> Forecast:
    targets = (intake.y / abs(intake.y).max()).round(6)
    checksum = zlib.crc32(targets.tobytes() + np.asarray(intake.groups, float).tobytes())
    loo, said = outside(as_float)("loo", float(error)), ((*intake.notes, *notes), tuple(report))
    return Forecast(kernel, len(targets), loo, *said, recipe, curves, np.array(checksum, "uint32"))


def most_rows(dim: int, *, linear: bool) -> int:
    """The largest pilot that is decomposed."""
    return max(_MOST_ENTRIES // dim, _MOST_DECOMPOSED) if linear else _MOST_DECOMPOSED


def _require_size(intake: Intake, most: float) -> None:
    if not LEAST_ROWS <= (rows := len(intake.y)) <= most:
        advice = "; forecast from a random subset" if rows > most else ""
        limit = "or more rows" if most == math.inf else f"to {most:,} rows with this kernel"
        raise ValueError(f"a pilot must have {LEAST_ROWS} {limit}, got {rows:,}{advice}")
