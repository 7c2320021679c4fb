"""One group of runs for `sdrm fit`: the law that it gets, and the answers that were asked for."""

import dataclasses
import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sdrm import scaling
from sdrm._files.runs import FLOP_PER_PARAM_TOKEN, Group
from sdrm.scaling import IsoflopFit, LawComparison, LawFit
from sdrm.scaling._extrapolation import LEAST_SIZES
from sdrm.scaling._repeated import RepeatedData
from sdrm.scaling._runs import Runs

_OF_ONE_SIZE = {"power": scaling.fit_power_law, "broken": scaling.fit_broken_power_law}
_OF_TWO_SIZES = {
    "chinchilla": scaling.fit_chinchilla,
    "kaplan": scaling.fit_kaplan,
    "random-features": scaling.fit_random_features,
    "repeated": scaling.fit_repeated_data,
}

Records = list[dict[Hashable, float]]


@dataclasses.dataclass(frozen=True)
class Method:
    """How the flags ask for every group to be fitted."""

    law: str | None
    tie_exponents: bool
    fixed: dict[str, float]
    huber: float
    resamples: int
    seed: int

    def __post_init__(self) -> None:
        if self.fixed and self.law in ("best", "isoflop"):
            raise ValueError(f"--fix names the constants of one law, not of --law {self.law}")


class Questions(NamedTuple):
    """The sizes to predict at, the budgets to split, and the unique tokens that exist."""

    at: dict[str, np.ndarray]
    budgets: np.ndarray | None
    unique_tokens: np.ndarray | None


class FittedGroup(NamedTuple):
    """One group's fit, with a record for each prediction and budget that was asked for."""

    runs: Group
    fit: LawFit | IsoflopFit
    comparison: LawComparison | None
    notes: list[str]
    predictions: Records
    allocations: Records


def fit_group(runs: Group, method: Method, questions: Questions) -> FittedGroup:
    with warnings.catch_warnings():
        # The report prints this with the fit's other warnings.
        warnings.filterwarnings("ignore", ".*cannot be told apart")
        found = _fit(runs, method)
    fit, comparison = (found.best, found) if isinstance(found, LawComparison) else (found, None)
    notes, data = [], {}
    if fit.law == "repeated" and questions.unique_tokens is not None:
        data = {"unique_tokens": questions.unique_tokens}
    elif runs.unique_tokens is not None:
        cause = _against_repeated(runs, method)
        notes.append(f"The {fit.law} law takes no account of the unique tokens{cause}.")

    predictions, allocations = [], []
    if questions.at:
        if isinstance(fit, IsoflopFit):
            raise ValueError("--law isoflop predicts no loss at other sizes; ask it for a --budget")
        points = _grid(questions.at | data)
        table = points.join(fit.predict(*points.to_numpy().T).to_pandas())
        if "size" in points and np.unique(runs.sizes["size"]).size >= LEAST_SIZES:
            blend = scaling.extrapolate(runs.sizes["size"], runs.loss, questions.at["size"])
            table = table.join(blend.to_pandas().add_prefix("extrapolated_"))
        predictions = table.to_dict("records")
    if questions.budgets is not None:
        points = _grid({"compute": questions.budgets} | data)
        sizes: dict[str, Any] = dict(points)
        split = fit.allocate(**sizes, flop_per_param_token=FLOP_PER_PARAM_TOKEN)
        allocations = split.to_pandas().join(points[list(data)]).to_dict("records")
    return FittedGroup(runs, fit, comparison, notes, predictions, allocations)


def _fit(runs: Group, method: Method) -> LawFit | IsoflopFit | LawComparison:
    sizes = list(runs.sizes.values())
    fits: Mapping[str, Callable[..., LawFit]] = _OF_ONE_SIZE if len(sizes) == 1 else _OF_TWO_SIZES
    law = method.law or (next(iter(fits)) if _against_repeated(runs, method) else "repeated")
    if len(sizes) == 1 and law not in ("best", *fits):
        raise ValueError(f"--law {law} needs two of --params, --tokens and --flop")
    if len(sizes) == 2 and law in _OF_ONE_SIZE:
        raise ValueError(f"--law {law} needs one column, chosen with --size")
    if method.tie_exponents and law not in ("chinchilla", "repeated"):
        raise ValueError(f"--tie-exponents is for the chinchilla and repeated laws, not {law}")

    options: dict[str, Any] = {"resamples": method.resamples, "key": method.seed}
    if law == "isoflop":
        compute = FLOP_PER_PARAM_TOKEN * sizes[0] * sizes[1]
        return scaling.fit_isoflop(sizes[0], compute, runs.loss, **options)
    if runs.unique_tokens is not None and law in ("repeated", "best"):
        sizes.append(runs.unique_tokens)
    if law == "best":
        return scaling.compare_laws(*sizes, runs.loss, huber=method.huber, **options)
    tied = {"tie_exponents": True} if method.tie_exponents else {}
    fit: Callable[..., Any] = fits[law]
    return fit(*sizes, runs.loss, huber=method.huber, fixed=method.fixed, **options, **tied)


def _against_repeated(runs: Group, method: Method) -> str:
    """Why the repeated law is not the default for these runs, if it is not."""
    if runs.unique_tokens is None:
        return ", since there are none"
    table = Runs.checked(runs.sizes | {"unique_tokens": runs.unique_tokens}, runs.loss)
    if table.distinct <= RepeatedData.unknowns - method.tie_exponents - len(method.fixed):
        return ", since the runs are too few for the repeated law"
    return "" if table.repeats else ", since no run repeats its data"


def _grid(axes: dict[str, np.ndarray]) -> pd.DataFrame:
    return pd.MultiIndex.from_product([*axes.values()], names=[*axes]).to_frame(index=False)
