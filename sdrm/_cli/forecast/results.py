"""The work behind `sdrm forecast`: choosing the pilot, and asking the questions."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sdrm._cli.forecast.check import LARGEST_CHECK, real_scores
from sdrm._cli.forecast.data import Rows
from sdrm._cli.forecast.options import ForecastOptions
from sdrm._cli.output import progress
from sdrm._forecast.comparison import Comparison, compare
from sdrm._forecast.fit import forecast, most_rows
from sdrm._forecast.metrics import METRICS, OF_CLASSES
from sdrm._forecast.result import Forecast
from sdrm._forecast.summary import Findings
from sdrm._forecast.tables.intake import LEAST_ROWS
from sdrm._forecast.tables.preparation import take_rows

_MULTIPLES = np.array([1, 2, 4, 8])
_CHECK_PILOT, _LARGE_PILOT = 1000, 4000


class Answers(NamedTuple):
    """`forecasts` go from the best to the worst. The rest is about the best one.

    Attributes:
        pilot_error: The squared error at the pilot's size.
        table: A row for each size asked for.
        found: In the leading metric, at the last of those sizes.
    """

    data: Rows
    options: ForecastOptions
    forecasts: dict[str, Forecast]
    pilot_error: float
    table: pd.DataFrame
    found: Findings
    comparison: Comparison | None

    @property
    def forecast(self) -> Forecast:
        return next(iter(self.forecasts.values()))

    @property
    def constant_error(self) -> float:
        return _constant_error(self.data, self.options)


def compute_answers(
    data: Rows, options: ForecastOptions, sizes: np.ndarray | None, *, for_people: bool
) -> Answers:
    """Everything that the command reports."""
    if options.accuracy is not None and not data.classes:
        raise ValueError("--accuracy needs a target of class labels; for numbers, see --classes")
    if options.metric and METRICS[options.metric][0] in OF_CLASSES and not data.classes:
        raise ValueError(
            f"--metric {options.metric} needs class labels; for numbers, see --classes"
        )
    if options.log_target and (data.classes or data.y.min() <= 0):
        raise ValueError(f"--log-target needs positive numbers, but {data.target} holds others")
    kernels = options.kernels or ([] if options.models else ["auto" if data.raw else "rbf"])
    rows = _pilot_rows(data, options, kernels)
    sizes = len(rows) * _MULTIPLES if sizes is None else sizes
    checked = sizes <= min(0.9 * len(data.y), LARGEST_CHECK)
    if options.check and not checked.any():
        raise ValueError(
            f"--check needs a size of at most {LARGEST_CHECK:,} that leaves a tenth of the "
            f"{len(data.y):,} rows for testing; lower --samples or --pilot"
        )
    shaped = {"intercept": options.intercept, "standardize": options.standardize or None}
    forecasts = {name: _forecast(data, rows, options, kernel=name, **shaped) for name in kernels}
    for name in options.models:
        forecasts[name + " model" * (name in kernels)] = _forecast(data, rows, options, model=name)
    metric: Any = options.metric or next(iter(forecasts.values()))._recipe.leading
    comparison = None
    if len(forecasts) > 1:
        comparison = compare(forecasts, sizes[-1], metric, options.ridge, options.width)
        forecasts = {name: forecasts[name] for name in comparison.names}
    fitted = next(iter(forecasts.values()))
    model = tuning(fitted, options)

    outlook = fitted.predict(sizes, *model)
    table = outlook.to_pandas()
    table["ridge"] = table.get("ridge", np.nan)
    usual: list[Any] = ["error_rate", "auc"] if data.classes else ["r2"]
    for each in usual + [metric] * (metric not in [*usual, "squared_error"]):
        score = fitted.score(sizes, each, *model).to_pandas()
        table[[each, f"{each}_low", f"{each}_high"]] = score[["value", "low", "high"]]
    if options.check:
        metrics = [*dict.fromkeys(["squared_error", *["error_rate"] * bool(data.classes), metric])]
        asked = sizes[checked], table.ridge.to_numpy()[checked], metrics, options.width
        for each, values in zip(
            metrics, real_scores(data, fitted, *asked, options.seed), strict=True
        ):
            table.loc[checked, columns(each)[-1]] = values

    pilot_error = float(fitted.predict(len(rows), *model).test_error)
    goal: Any = options.goal, None
    if options.accuracy is not None:
        goal = options.accuracy, "accuracy"
    elif options.error is not None or not (for_people or options.metric or options.goal):
        goal = (
            options.error or min(pilot_error, _constant_error(data, options)) / 2,
            "squared_error",
        )
    found = fitted._findings(sizes[-1], metric, *model, *goal)
    found = found._replace(
        notes=(*outlook.notes, *found.notes),
        more="rows" if len(rows) == len(data.y) else "pilot's rows",
    )
    return Answers(data, options, forecasts, pilot_error, table, found, comparison)


def columns(metric: str) -> list[str]:
    """The table's columns of a metric: its value, its bounds, and what real fits measured."""
    if metric == "squared_error":
        return ["test_error", "low", "high", "measured"]
    return [metric, f"{metric}_low", f"{metric}_high", f"measured_{metric}"]


def tuning(fitted: Forecast, options: ForecastOptions) -> tuple[float | None, float | None]:
    """The ridge and the width, which only a kernel has."""
    return (None, None) if fitted.kernel is None else (options.ridge, options.width)


def _forecast(data: Rows, rows: np.ndarray, options: ForecastOptions, **model: Any) -> Forecast:
    with progress(f"Forecasting from {len(rows):,} rows") as advance:
        fitted = forecast(
            take_rows(data.x, rows),
            data.y[rows],
            classes=bool(data.classes),
            log_target=options.log_target,
            groups=None if data.groups is None else data.groups[rows],
            progress=advance,
            **model,
        )
    # The library saw only the one-hot code, so it knows a class by its column.
    sought = None if (at := fitted._recipe.sought) is None else data.classes[int(at)]
    return dataclasses.replace(fitted, _recipe=fitted._recipe._replace(sought=sought))


def _constant_error(data: Rows, options: ForecastOptions) -> float:
    return float((np.log(data.y) if options.log_target else data.y).var(axis=0).sum())


def _pilot_rows(data: Rows, options: ForecastOptions, kernels: list[str]) -> np.ndarray:
    total, dim = data.x.shape
    most = most_rows(dim, linear=kernels == ["linear"]) if kernels else total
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
