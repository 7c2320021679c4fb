"""The work behind `sdrm forecast`: choosing the pilot, and asking the questions."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from sdrm._cli.forecast.check import LARGEST_CHECK, real_errors
from sdrm._cli.forecast.data import Rows
from sdrm._cli.forecast.options import ForecastOptions
from sdrm._cli.output import progress
from sdrm._forecast.answers import SamplesNeeded, Score
from sdrm._forecast.comparison import Comparison, compare
from sdrm._forecast.fit import forecast, most_rows
from sdrm._forecast.result import Forecast
from sdrm._forecast.scales import Metric
from sdrm._forecast.tables.intake import LEAST_ROWS
from sdrm._forecast.tables.preparation import take_rows

_MULTIPLES = np.array([1, 2, 4, 8])
_CHECK_PILOT, _LARGE_PILOT, _CURVE_POINTS = 1000, 4000, 32


class Answers(NamedTuple):
    """What the best of the kernels, `kernel`, is forecast to do.

    Attributes:
        now: The leading metric at the pilot's size, where the squared error is `pilot_error`.
        table: A row for each size asked for, whose doubts are in `notes`.
        gain: At the last of those sizes.
        curves: For the plot: the leading metric and the squared error, each for every kernel.
        goal: The metric in which `needed` is.
    """

    data: Rows
    options: ForecastOptions
    kernel: str
    forecast: Forecast
    now: Score
    pilot_error: float
    table: pd.DataFrame
    notes: tuple[str, ...]
    gain: Score
    goal: Metric
    needed: SamplesNeeded
    comparison: Comparison | None
    curves: dict[Metric, dict[str, Score]]

    @property
    def constant_error(self) -> float:
        return _constant_error(self.data, self.options)


def compute_answers(
    data: Rows, options: ForecastOptions, sizes: np.ndarray | None, *, for_people: bool, drawn: bool
) -> Answers:
    """Everything that the command reports."""
    if options.accuracy is not None and not data.classes:
        raise ValueError("--accuracy needs a target of class labels; for numbers, see --classes")
    if options.log_target and (data.classes or data.y.min() <= 0):
        raise ValueError(f"--log-target needs positive numbers, but {data.target} holds others")
    kernels = options.kernels or ["auto" if data.raw else "rbf"]
    rows = _pilot_rows(data, options, kernels)
    sizes = len(rows) * _MULTIPLES if sizes is None else sizes
    checked = sizes <= min(0.9 * len(data.y), LARGEST_CHECK)
    if options.check and not checked.any():
        raise ValueError(
            f"--check needs a size of at most {LARGEST_CHECK:,} that leaves a tenth of the "
            f"{len(data.y):,} rows for testing; lower --samples or --pilot"
        )
    forecasts = {kernel: _forecast(data, rows, kernel, options) for kernel in kernels}
    metric, model = (
        "error_rate" if data.classes else "squared_error",
        (options.ridge, options.width),
    )
    comparison = compare(forecasts, sizes[-1], metric, *model) if len(kernels) > 1 else None
    ranked = comparison.names if comparison else kernels
    fitted = forecasts[ranked[0]]

    outlook = fitted.predict(sizes, *model)
    table, notes = outlook.to_pandas(), outlook.notes
    for each in ("error_rate", "auc") if data.classes else ("r2",):
        score = fitted.score(sizes, each, *model).to_pandas()
        table[[each, f"{each}_low", f"{each}_high"]] = score[["value", "low", "high"]]
    if options.check:
        ridges, names = table.ridge.to_numpy()[checked], ["measured", "measured_error_rate"]
        errors = real_errors(data, fitted, sizes[checked], ridges, options.width, options.seed)
        for name, values in zip(names[: 1 + bool(data.classes)], errors, strict=False):
            table.loc[checked, name] = values

    now = jax.device_get(fitted.score(len(rows), metric, *model))
    pilot_error = float(fitted.predict(len(rows), *model).test_error)
    if options.accuracy is not None:
        goal, value = "accuracy", options.accuracy
    elif options.error is None and data.classes and for_people:
        goal, value = "error_rate", now.value / 2
    else:
        goal = "squared_error"
        value = options.error or min(pilot_error, _constant_error(data, options)) / 2
    needed = jax.device_get(fitted.samples_needed(value, *model, metric=goal))
    gain = jax.device_get(fitted.gain(sizes[-1], metric, *model))
    smooth = np.geomspace(
        min(len(rows) / 4, sizes[0]), max(1.5 * sizes[-1], len(rows)), _CURVE_POINTS
    )
    shown: list[Metric] = [metric, "squared_error"] if drawn else []
    curves: dict[Metric, dict[str, Any]] = {
        each: {name: jax.device_get(forecasts[name].score(smooth, each, *model)) for name in ranked}
        for each in dict.fromkeys(shown)
    }
    return Answers(
        data,
        options,
        ranked[0],
        fitted,
        now,
        pilot_error,
        table,
        notes,
        gain,
        goal,
        needed,
        comparison,
        curves,
    )


def _forecast(data: Rows, rows: np.ndarray, kernel: str, options: ForecastOptions) -> Forecast:
    with progress(f"Forecasting from {len(rows):,} rows") as advance:
        return forecast(
            take_rows(data.x, rows),
            data.y[rows],
            kernel=kernel,
            classes=bool(data.classes),
            intercept=options.intercept,
            standardize=options.standardize or None,
            log_target=options.log_target,
            groups=None if data.groups is None else data.groups[rows],
            progress=advance,
        )


def _constant_error(data: Rows, options: ForecastOptions) -> float:
    return float((np.log(data.y) if options.log_target else data.y).var(axis=0).sum())


def _pilot_rows(data: Rows, options: ForecastOptions, kernels: list[str]) -> np.ndarray:
    total, dim = data.x.shape
    most = most_rows(dim, linear=kernels == ["linear"])
    whole = _LARGE_PILOT if total > most and "auto" in kernels else total
    wanted = options.pilot or (min(total // 5, _CHECK_PILOT) if options.check else whole)
    if wanted > total:
        raise ValueError(f"--pilot is {wanted:,}, but {data.name} has only {total:,} rows")
    if wanted < LEAST_ROWS:
        raise ValueError(f"the pilot has {wanted} rows, and a forecast needs at least {LEAST_ROWS}")
    if wanted > most:
        raise ValueError(
            f"the pilot has {wanted:,} rows, and the limit with this kernel is {most:,}; "
            f"forecast from a random subset, as with --pilot {_LARGE_PILOT}"
        )
    return np.sort(data.shuffled(np.random.default_rng(options.seed))[:wanted])
