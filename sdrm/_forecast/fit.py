"""Making a forecast from a pilot sample."""

import dataclasses
import math
import zlib
from collections.abc import Callable

import numpy as np

from sdrm._backend.arguments import as_count, as_float
from sdrm._backend.dispatch import as_jax, eager, outside
from sdrm._backend.rules import Numbers, require_eager
from sdrm._forecast.choice import choose
from sdrm._forecast.margins import class_scales, is_one_hot
from sdrm._forecast.measurement import Measurement, measure
from sdrm._forecast.result import Forecast, Recipe
from sdrm._forecast.scales import squared_scales
from sdrm._forecast.tables.intake import LEAST_ROWS, Intake, take_in
from sdrm._forecast.tables.preparation import Inputs
from sdrm._forecast.tempering import tempered
from sdrm._ridge.dataset import KernelLike, prepare
from sdrm._ridge.kernels import Laplace, Linear
from sdrm._ridge.risk import CENTRED_NOTE

_MOST_DECOMPOSED, _MOST_ENTRIES = 10_000, 10**8
_FEW_ROWS = 200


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
) -> Forecast:
    r"""From a pilot sample, forecast the test error of ridge or kernel regression at any size.

    One decomposition gives the pilot's leave-one-out error at every ridge, and with it the
    population's modes learned, $n(\kappa)$, and bias plus noise, $S(\kappa)$, as far as the pilot
    resolves them. Both are continued from there, and the theory gives $S / (1 - \gamma)$ at any
    samples, ridge and width. Eager, and always fitted in float64.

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
    """
    require_eager("forecast", x, y, kernel)
    rank = None if rank is None else as_count("rank", rank)
    advance = outside(progress or (lambda done, total: None))
    name = kernel.lower() if isinstance(kernel, str) else None
    if name == "precomputed":
        if standardize:
            raise ValueError("a precomputed Gram matrix cannot be standardized")
        x = np.asarray(x)
    intake = take_in(x, y, groups, classes=classes, log_target=log_target, auto=name == "auto")
    _require_size(intake, linear=name == "linear" or isinstance(kernel, Linear))
    if not np.ptp(intake.y, axis=0).any():
        raise ValueError("y is the same in every row, so there is no error to forecast")
    unit = float(abs(intake.y).max())
    intake = intake._replace(y=intake.y / unit)
    advance(0, 3)
    scaled = intake.preparation.encoded if standardize is None else standardize
    preparation = dataclasses.replace(intake.preparation, scaling="standard" if scaled else "none")
    optimism, lines = 0.0, ["Numbers are standardized."] * bool(scaled)
    if name == "auto":
        (preparation, kernel, optimism, lines), intercept = choose(intake, standardize), True
    report = intake.report + lines
    rows = preparation.fit(intake.x)[1]
    data = prepare(rows, intake.y, kernel, dtype=float)
    path = data.ridge_path(intercept=bool(intercept))
    if scaled and path.leaks:
        path, intercept = data.ridge_path(intercept=True), True
        report.append("An intercept is fitted, or centring would leak each row's target.")
    advance(1, 3)
    found = measure(data, path, intake.groups, math.prod(rows.shape[1:]), rank)
    surface = found.surface
    if name == "auto":
        surface = tempered(found, optimism, rough=isinstance(kernel, Laplace))
    advance(2, 3)
    scales = squared_scales(found.pilot, intake.y, unit)
    if is_one_hot(intake.y):
        scales |= class_scales(found.path, found.pilot, intake.y)
    notes = (*intake.notes, *_notes(found, intake))
    advance(3, 3)
    checksum = zlib.crc32(intake.y.round(6).tobytes() + np.asarray(intake.groups, float).tobytes())
    return Forecast(
        as_jax(data.kernel),
        data.samples,
        outside(as_float)("loo", float(found.pilot.error.min()) * unit**2),
        notes,
        tuple(report),
        Recipe(preparation, bool(intercept), bool(log_target), intake.classes),
        surface,
        scales,
        np.asarray(checksum, np.uint32),
    )


def most_rows(dim: int, *, linear: bool) -> int:
    """The largest pilot that is decomposed."""
    return max(_MOST_ENTRIES // dim, _MOST_DECOMPOSED) if linear else _MOST_DECOMPOSED


def _require_size(intake: Intake, *, linear: bool) -> None:
    rows, most = len(intake.y), most_rows(intake.dim or 1, linear=linear)
    if not LEAST_ROWS <= rows <= most:
        advice = "; forecast from a random subset" if rows > most else ""
        raise ValueError(
            f"a pilot must have {LEAST_ROWS} to {most:,} rows with this kernel, "
            f"got {rows:,}{advice}"
        )


def _notes(found: Measurement, intake: Intake) -> tuple[str, ...]:
    pilot, distinct, y, intercept = found.pilot, found.distinct, intake.y, found.path.intercept
    rows = len(y)
    losses = np.sort(pilot.losses[pilot.best])
    worst = max(rows // 100, 1)
    share = losses[-worst:].sum() / losses.sum()
    constant_error, offset = y.var(axis=0).sum(), np.sum(y.mean(axis=0) ** 2)
    no_gain = pilot.error.min() > 0.98 * constant_error
    off_centre = not intercept and offset > 0.1 * constant_error
    notes = {
        CENTRED_NOTE: found.path.leaks,
        f"The pilot has only {rows} rows, and intervals from fewer than {_FEW_ROWS} are rough.": (
            rows < _FEW_ROWS
        ),
        f"{1 - distinct / rows:.0%} of the rows repeat another row's inputs. If new data will "
        "not repeat them, the forecast is too low.": distinct < 0.95 * rows
        and intake.groups is None,
        f"The worst {worst} of the {rows:,} rows hold {share:.0%} of the error. Rarer and worse "
        "rows may be missing from the pilot, and the interval cannot allow for them.": share > 0.4,
        "No ridge does clearly better on the pilot than a constant: it shows no signal to "
        "extrapolate.": no_gain and not off_centre,
        "No ridge does clearly better on the pilot than a constant, and the target's mean is not "
        "zero: fit an intercept.": no_gain and off_centre,
    }
    return tuple(note for note, applies in notes.items() if applies)
