"""Refits the constants in sdrm/_forecast/calibration.json, and ablates each adjustment.

    python benchmarks/forecast_calibration.py --data DIR --lcdb FILE [--write]

forecast_data.py says how to get the tasks. DIR keeps every fit, which take 80 minutes on one core
the first time; the rest takes 25. FILE has the mean error rates of LCDB 1.1 (arXiv:2505.15657,
CC BY 4.0): a row for each data set and `learner`, and a column for each size. They fix how the
curves flatten.

But for the priors', every figure is cross-validated: a table is scored by constants that were
fitted to the others.
"""

import argparse
import functools
import json
import warnings
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from forecast_pilots import FLATTERIES, kernel_table, model_table
from forecast_priors import fit_priors
from scipy.optimize import minimize

from sdrm._forecast import links, tempering, trends
from sdrm._forecast.calibration import CALIBRATION, MULTIPLE, PATH, Calibration
from sdrm._forecast.metrics import OF_CLASSES
from sdrm._forecast.surface import NORMAL_95

jax.config.update("jax_enable_x64", True)

# The share of falls that a band is fitted to miss. The fewer its pilots, the less well it holds on
# other tables.
MISSED_OF_MODELS, MISSED_OF_KERNELS, MISSED_OF_CROWDS = 0.1, 0.08, 0.04
LINKED = ["absolute_error", *OF_CLASSES]
SIGNS = {
    "boosting": ["variance", "slope"],
    "forest": ["variance", "room"],
    "linear": ["variance", "gap", "surplus"],
    "other": ["variance", "slope", "room"],
}
LEARNERS = {
    "boosting": "Boost",
    "forest": "Forest|ExtraTrees",
    "linear": "Logistic|Ridge|LDA|SVM_Linear",
    "other": "",
}


def solve(loss: Callable, start: list[float]) -> list[float]:
    """The constants, none negative, with the least loss."""
    bounds, options = [(0, None)] * len(start), {"ftol": 1e-7, "eps": 1e-3}
    found = minimize(loss, start, method="L-BFGS-B", bounds=bounds, options=options)
    return found.x.round(2).tolist()


def miss(errors: np.ndarray, size: np.ndarray) -> float:
    """The mean absolute error, rounded at its tip. Large falls are less sure, and count less."""
    return np.mean(np.hypot(errors, 0.02) / (1 + 5 * abs(size)))


def weights(signs: np.ndarray, real: np.ndarray) -> list[float]:
    size = signs.mean(axis=1)
    return solve(lambda w: miss(signs @ w - real, size), [0.5] * signs.shape[1])


def band_loss(real: np.ndarray, fall: np.ndarray, sides: np.ndarray, missed: float) -> float:
    """The interval score of a band that goes so much further, and so much less far."""
    outside = np.maximum([real - fall, fall - real] - sides, 0)
    return np.mean(np.sum(sides + 2 / missed * outside, axis=0) / (1 + 5 * fall))


def added_doubts(found: pd.DataFrame, missed: float) -> list[float]:
    """The weights of the fall and of the two noises in what a metric adds to its band."""
    real, fall, *sides = columns(found, "real", "fall", "further", "less")
    causes = np.array([*found.causes])

    def loss(c: np.ndarray) -> float:
        own = np.linalg.norm(c * causes, axis=1)
        return band_loss(real, fall, np.hypot(sides, own), missed)

    return solve(loss, [0.2, 0.5, 0.3])


def columns(rows: pd.DataFrame, *names: str) -> np.ndarray:
    return rows[list(names)].to_numpy(float).T


def tempered_falls(slopes, constants: list[float] | None) -> np.ndarray:
    factors = [tempering.gain_factor(each, *constants) if constants else 1 for each in slopes]
    return np.array([each.fall for each in slopes]) * factors


def lines_of(rows: pd.DataFrame, fitted: Calibration) -> list[tuple[dict, str]]:
    at = FLATTERIES.tolist().index(fitted.flattery)
    return [(each[at], name) for each, name in zip(rows.flattered, rows.metric, strict=True)]


def kernel_forecasts(rows: pd.DataFrame, fitted: Calibration) -> pd.DataFrame:
    """The fall and its band as `RidgeCurve` gives them, and the log of the pilot's loss."""
    found, squared = [], tempered_falls(rows.slopes, fitted.tempering)
    tail, *variances = columns(rows, "tail", "further", "less")
    variances = np.add(variances, (fitted.tail_doubt * tail * squared) ** 2)
    measured = zip(lines_of(rows, fitted), squared, variances.T, strict=True)
    for (lines, name), fall, variance in measured:
        slope, _, theory, doubt, blur = links.slope_of(lines, name, fall, fitted)
        band = np.sqrt((theory * slope) ** 2 * variance + (np.array(doubt) * fall) ** 2 + blur**2)
        line = lines[name]
        causes = line.causes(slope, fitted.links.get(name, [0])[0], links.scarcity_of(lines))
        causes = causes * [fall, fall, 1]
        found.append((slope * fall, *band, line.level if line.signal else line.chance, causes))
    names = ["fall", "further", "less", "level", "causes"]
    return rows.assign(**pd.DataFrame(found, rows.index, names))


def fit_kernels(rows: pd.DataFrame, fitted: Calibration, fixed: tuple = ()) -> Calibration:
    """The constants of kernels, but for those that are `fixed`."""
    leading, squared = rows[rows.metric == rows.leading], rows[rows.metric == "squared_error"]
    if "flattery" not in fixed:

        def off(flattery: float) -> float:
            lines = lines_of(leading, fitted._replace(flattery=flattery))
            levels = np.array([each[name].level for each, name in lines])
            return np.mean(abs(levels - leading.now) / leading.spread)

        fitted = fitted._replace(flattery=min(FLATTERIES.tolist(), key=off))
    slopes = [*squared.slopes]
    real, tail, *variances = columns(squared, "real", "tail", "further", "less")
    if "tempering" not in fixed:
        size = tempered_falls(slopes, None)
        found = solve(lambda c: miss(tempered_falls(slopes, [*c]) - real, size), [1.5, 1.2])
        fitted = fitted._replace(tempering=found)
    fall = tempered_falls(slopes, fitted.tempering)

    def own_band(c: np.ndarray) -> float:
        sides = np.sqrt(np.add(variances, (c[0] * tail * fall) ** 2))
        return band_loss(real, fall, sides, MISSED_OF_KERNELS)

    fitted = fitted._replace(tail_doubt=solve(own_band, [1])[0], link_doubts=[0, 0, 0])
    usual = rows[rows.metric.isin(LINKED) & (rows.kind != "many")]
    fitted = fit_links(usual, fitted._replace(kernel_crowds={}), fixed)
    doubts = added_doubts(kernel_forecasts(usual, fitted), MISSED_OF_KERNELS)
    fitted = fitted._replace(link_doubts=doubts)
    if "crowded" not in fixed:
        fitted = fit_crowding(rows[rows.metric == "error_rate"], fitted)
    return fit_crowds(rows[rows.metric.isin(OF_CLASSES)], fitted, "kernel_crowds", kernel_forecasts)


def fit_crowding(rows: pd.DataFrame, fitted: Calibration) -> Calibration:
    """Where classes begin to count as crowded, by how well kernels are then forecast."""

    def loss(start: Calibration) -> float:
        tried = fit_crowds(rows, start, "kernel_crowds", kernel_forecasts)
        real, fall = columns(kernel_forecasts(rows, tried), "real", "fall")
        return miss(real - fall, real)

    return min((fitted._replace(crowded=each) for each in (0.1, 0.2, 0.4, 0.8)), key=loss)


def fit_crowds(
    rows: pd.DataFrame, fitted: Calibration, field: str, forecasts: Callable
) -> Calibration:
    """The constants of `Crowd` for each metric, from the tasks with many classes."""
    found = {}
    for name, own in rows[rows.kind == "many"].groupby("metric", sort=False):

        def given(*constants: float, name=name, own=own) -> np.ndarray:
            tried = forecasts(own, fitted._replace(**{field: {name: [*constants, 0]}}))
            return columns(tried, "real", "fall", "further", "less", "level")

        def band(c: np.ndarray, weight: float) -> float:
            real, fall, *sides, _ = given(weight, *c)
            return band_loss(real, fall, np.array(sides), MISSED_OF_CROWDS)

        # The fall is linear in the weight.
        (real, usual, *_), whole = given(0, 0, 0), given(1, 0, 0)[1]
        (weight,) = weights((whole - usual)[:, None], real - usual)
        sides = solve(functools.partial(band, weight=weight), [1, 0.5])
        # Holding a row out of a small class biases the pilot's own loss.
        excess = (given(weight, *sides)[-1] - own.now) ** 2 - (fitted.dependence * own.spread) ** 2
        doubt = np.sqrt(max(np.quantile(excess, 0.9), 0)) / NORMAL_95 / fitted.dependence
        found[name] = [weight, *sides, round(float(doubt), 2)]
    return fitted._replace(**{field: found})


def fit_links(rows: pd.DataFrame, fitted: Calibration, fixed: tuple) -> Calibration:
    def problem(name: str, fitted: Calibration) -> tuple[np.ndarray, np.ndarray]:
        own, signs = rows[rows.metric == name], []
        for lines, _ in lines_of(own, fitted):
            trust = links.trust_at(links.scarcity_of(lines), fitted.mistakes)
            signs.append(lines[name].signs(trust) * lines[name].signal)
        return signs * tempered_falls(own.slopes, fitted.tempering)[:, None], own.real.to_numpy()

    def loss(fitted: Calibration) -> float:
        signs, real = problem("error_rate", fitted)
        return miss(signs @ weights(signs, real) - real, size)

    size = tempered_falls(rows.slopes[rows.metric == "error_rate"], fitted.tempering)
    if "mistakes" not in fixed:
        fitted = min((fitted._replace(mistakes=each) for each in range(0, 61, 10)), key=loss)
    if "links" in fixed:
        return fitted
    # The absolute error measures no line, and takes one share of the fall.
    signs, real = problem("absolute_error", fitted)
    found = {"absolute_error": [0, *weights(signs[:, [1]], real), 0]}
    return fitted._replace(links=found | {k: weights(*problem(k, fitted)) for k in OF_CLASSES})


def model_forecasts(rows: pd.DataFrame, fitted: Calibration) -> pd.DataFrame:
    found = []
    for each, family, name in zip(rows.trends, rows.family, rows.metric, strict=True):
        losses = {k: each.losses[k] for k in ("squared_error", name)}
        fall, *band = trends.falls(each._replace(losses=losses), family, fitted)[name]
        causes = losses[name].causes(fall, fitted.transfers.get(name, [0])[-1])
        # The largest fits have four fifths of the pilot.
        first = trends.share_of_fall(np.log(each.sizes[0] / each.rows), fitted.decays[family])
        found.append((fall, *band, losses[name].logs[0] + fall * first, causes))
    names = ["fall", "further", "less", "level", "causes"]
    return rows.assign(**pd.DataFrame(found, rows.index, names))


def fit_models(rows: pd.DataFrame, fitted: Calibration, signs: dict = SIGNS) -> Calibration:
    fitted = fitted._replace(families={}, family_doubts={}, transfers={}, transfer_doubts=[0, 0, 0])
    fitted, usual = fitted._replace(model_crowds={}), rows[rows.kind != "many"]
    squared = usual[usual.metric == "squared_error"]
    for family, names in signs.items():
        # A model of no known family may be like any of them.
        own = squared[(squared.family == family) | (family == "other")]
        real, noise = own.real.to_numpy(), np.array([each.noise for each in own.trend])
        found = dict(zip(names, weights(columns(own, *names).T, real), strict=True))
        fitted.families[family] = [found.get(name, 0) for name in trends.Signs._fields]
        fall = fitted.families[family] @ columns(own, *trends.Signs._fields)

        def band(c: np.ndarray, real=real, fall=fall, noise=noise) -> float:
            sides = np.hypot(c[:2, None] * fall, c[2] * noise)
            return band_loss(real, fall, sides, MISSED_OF_MODELS)

        fitted.family_doubts[family] = solve(band, [0.5, 0.5, 1])
    for name in LINKED:
        own = usual[usual.metric == name]
        falls = model_forecasts(own.assign(metric="squared_error"), fitted).fall
        own_signs = np.array([t.signs(fall) for t, fall in zip(own.trend, falls, strict=True)])
        fitted.transfers[name] = weights(own_signs, own.real.to_numpy())
    found = model_forecasts(usual[usual.metric.isin(LINKED)], fitted)
    fitted = fitted._replace(transfer_doubts=added_doubts(found, MISSED_OF_MODELS))
    return fit_crowds(rows, fitted, "model_crowds", model_forecasts)


def fit_shared(kernels: pd.DataFrame, models: pd.DataFrame, fitted: Calibration) -> Calibration:
    """What kernels and models have in common."""
    found = pd.concat([kernel_forecasts(kernels, fitted), model_forecasts(models, fitted)])
    found = found[(found.metric == found.leading) & (found.kind != "many")]
    dependence = np.quantile(abs(found.level - found.now) / found.spread, 0.9)
    found = found.assign(error=(found.real - found.fall) / (found.further + found.less))
    pairs = found.pivot_table("error", ["task", "pilot"], "family").corr("spearman").to_numpy()
    shared = np.nanmean(pairs[np.triu_indices_from(pairs, 1)])
    return fitted._replace(dependence=round(float(dependence), 2), shared=round(float(shared), 2))


def fit_decays(path: Path) -> dict[str, float]:
    """From 512 rows: the falls at other multiples, given that at `MULTIPLE`."""
    table, multiples, decays = pd.read_csv(path), np.array([2, 4, 16, 32]), {}
    sizes = [str(512 * each) for each in (1, MULTIPLE, *multiples)]
    for family, pattern in LEARNERS.items():
        rates = table[table.learner.str.contains(pattern)][sizes].dropna().to_numpy()
        logs = np.log(rates[rates.min(axis=1) > 0.01])
        known, others = np.split(logs[:, :1] - logs[:, 1:], [1], axis=1)

        def loss(c: np.ndarray, known=known, others=others) -> float:
            shares = trends.share_of_fall(np.log(multiples), c[0] + 1e-6)
            return miss(known * shares - others, 0 * known)

        decays[family] = max(solve(loss, [0.3])[0], 0.01)
    return decays


def cross_validated(rows: pd.DataFrame, fit: Callable, forecasts: Callable) -> pd.DataFrame:
    """In seven folds of whole tables."""
    folds = pd.factorize(rows.source)[0] % 7
    found = pd.concat(forecasts(rows[folds == k], fit(rows[folds != k])) for k in range(7))
    errors = found.real - found.fall
    return found.assign(
        miss=abs(errors),
        median=abs(errors),
        held=(errors <= found.further) & (-errors <= found.less),
        width=np.exp(found.less - found.fall) - np.exp(-found.further - found.fall),
        score=abs(found.level - found.fall - found.later),
    )


def show(title: str, found: pd.DataFrame, *by: str) -> None:
    summary = {"miss": "mean", "median": "median", "held": "mean", "width": "median"}
    table = found.groupby(list(by)).agg(summary | {"score": "mean", "task": "count"})
    print(f"\n{title}\n{table.round(3).to_string()}")


def report(kernels: pd.DataFrame, models: pd.DataFrame, fitted: Calibration) -> None:
    def of_kernels(rows: pd.DataFrame = kernels, **changes) -> pd.DataFrame:
        start = fitted._replace(**changes)
        return cross_validated(rows, lambda r: fit_kernels(r, start, (*changes,)), kernel_forecasts)

    def of_models(signs: dict = SIGNS, **changes) -> pd.DataFrame:
        start = fitted._replace(**changes)
        return cross_validated(models, lambda r: fit_models(r, start, signs), model_forecasts)

    def leading(variants: dict[str, pd.DataFrame]) -> pd.DataFrame:
        found = pd.concat(variants, names=["variant", "row"]).reset_index()
        return found[found.metric == found.leading]

    variants = {
        "whole": of_kernels(),
        "no tempering": of_kernels(tempering=None),
        "own line only": of_kernels(links=dict.fromkeys(LINKED, (1, 0, 0)), mistakes=0, crowded=0),
        "no line": of_kernels(mistakes=1e9, crowded=0),
        "lines trusted": of_kernels(mistakes=0),
        "no crowds": of_kernels(crowded=0),
        "no flattery": of_kernels(flattery=0),
    }
    show("Kernels, by metric", variants["whole"], "metric", "kind")
    show("Kernels, in the leading metric", leading(variants), "kind", "variant")
    variants = {
        "whole": of_models(),
        "slope": of_models(dict.fromkeys(SIGNS, ("slope",))),
        "no crowds": of_models(crowded=0),
    }
    show("Models, by metric", variants["whole"], "metric", "kind")
    show("Models, in the leading metric", leading(variants), "kind", "family", "variant")


def refit(
    kernels: pd.DataFrame, models: pd.DataFrame, start: Calibration, lcdb: Path
) -> Calibration:
    start = start._replace(decays=fit_decays(lcdb))
    return fit_shared(kernels, models, fit_models(models, fit_kernels(kernels, start)))


def as_json(fitted: Calibration) -> str:
    """With a line for each entry."""
    record = fitted._asdict() | {"priors": fitted.priors._asdict()}
    return "{\n" + ",\n".join(f'  "{k}": {json.dumps(v)}' for k, v in record.items()) + "\n}\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, metavar="DIR", required=True)
    parser.add_argument("--lcdb", type=Path, metavar="FILE", required=True)
    parser.add_argument("--write", action="store_true", help="replace the package's constants")
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    priors, ablations = fit_priors(options.data)
    print(f"Without each part, the change in percent\n{ablations.round(1).to_string()}\n")
    tables = kernel_table(options.data, priors), model_table(options.data)
    calibration = refit(*tables, CALIBRATION._replace(priors=priors), options.lcdb)
    print(as_json(calibration))
    if options.write:
        PATH.write_text(as_json(calibration), encoding="utf-8")
    report(*tables, calibration)
