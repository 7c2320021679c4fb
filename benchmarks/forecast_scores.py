"""Do forecasts of error rates, AUCs and gains hold, and how good is the model that they describe?

    python benchmarks/forecast_scores.py rates --data DIR
    python benchmarks/forecast_scores.py tables --data DIR
    python benchmarks/forecast_scores.py design --data DIR
    python benchmarks/forecast_scores.py summary --data DIR

forecast_data.py says how to get the data. DIR keeps the results, so a run resumes, and `summary`
joins the suites. Each takes five to ten minutes on one core. `design` scores the tasks and
tables that guided the method.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import scipy.linalg
from forecast_data import (
    DESIGN_TABLES,
    TABLES,
    design_tasks,
    fashion_mnist,
    further_tasks,
    raw_tables,
)
from scipy.spatial.distance import pdist
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import sdrm

jax.config.update("jax_enable_x64", True)

RATE_PILOT, RATE_TARGET, RATE_PILOTS = 2000, 16_000, 8
TABLE_PILOT, TABLE_TARGET, MOST_TESTED = 1500, 12_000, 10_000
DROPPED_BY_HAND = ["rownames", "id", "uid", "idNum", "subject_id", "movieId", "title", "remarks"]
DROPPED_BY_HAND += ["fake_first_name", "fake_last_name"]
CODES_BY_HAND = ["userId", "sch"]
# Error rates on the last 10,000 training images of Fashion-MNIST, after a fit to the first 16,000.
FASHION_RIDGES = np.array([1e-7, 1e-6, 1e-5, 1e-4])
FASHION_RATES = {
    "RBF": (sdrm.kernels.RBF(68**0.5), 1, [0.1167, 0.1116, 0.1173, 0.1407]),
    "Laplace": (sdrm.kernels.Laplace(11.7), 1, [0.1124, 0.1128, 0.1173, 0.1368]),
    "linear": (sdrm.kernels.Linear(), 28, [0.1858, 0.1833, 0.1848, 0.2010]),
}


def losses(outputs: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """The squared error of numbers; the error rate and 1 - AUC of one-hot classes."""
    if y.shape[1] == 1:
        return {"squared_error": np.mean((outputs - y) ** 2)}
    rate = np.mean(outputs.argmax(axis=1) != y.argmax(axis=1))
    seen = y.any(axis=0)
    return {"error_rate": rate, "auc": 1 - roc_auc_score(y[:, seen], outputs[:, seen])}


def plain_fit(kernel, x, y, ridge: float, new) -> np.ndarray:
    """A Cholesky fit in float32 with none of sdrm's code, after removing the targets' mean."""

    def gram(a, b):
        values = euclidean_distances(a, b, squared=isinstance(kernel, sdrm.kernels.RBF))
        scale = float(kernel.lengthscale)
        values /= -2 * scale**2 if isinstance(kernel, sdrm.kernels.RBF) else -scale
        return np.exp(values, out=values)

    x, new, mean = np.float32(x), np.float32(new), y.mean(axis=0)
    shifted = gram(x, x)
    shifted[np.diag_indices(len(x))] += len(x) * ridge
    factor = scipy.linalg.cho_factor(shifted.T, overwrite_a=True, check_finite=False)
    weights = scipy.linalg.cho_solve(factor, np.float32(y - mean), check_finite=False)
    return np.vstack([gram(part, x) @ weights for part in np.array_split(new, 8)]) + mean


def scored(forecast, size: int, metric: str, truth: float, before: float, ridge=None) -> dict:
    """One forecast beside the real loss, and its gain beside the real one."""
    score, gain = forecast.score(size, metric, ridge), forecast.gain(size, metric, ridge)
    bounds = np.array([score.value, score.low, score.high])
    value, low, high = 1 - bounds[[0, 2, 1]] if metric == "auc" else bounds
    gains = {"gain": gain.value, "gain_low": gain.low, "gain_high": gain.high}
    row = {"metric": metric, "truth": truth, "value": value, "low": low, "high": high}
    return row | {"true_gain": 1 - truth / before} | {k: float(v) for k, v in gains.items()}


def blocks(size: int, count: int) -> np.ndarray:
    return np.arange(size * count).reshape(count, size)


def fashion_rates(folder: Path, name: str) -> Iterator[dict]:
    (x, y), (kernel, unit, rates) = fashion_mnist(folder), FASHION_RATES[name]
    for rows in np.random.default_rng(1).permutation(50_000)[blocks(RATE_PILOT, RATE_PILOTS)]:
        forecast = sdrm.forecast(x[rows] / unit, y[rows], kernel=kernel)
        for ridge, rate in zip(FASHION_RIDGES, rates, strict=True):
            yield scored(forecast, RATE_TARGET, "error_rate", rate, np.nan, ridge)


def further_rates(x, y, kernel) -> Iterator[dict]:
    """At the best ridges that the first pilot names."""
    pilots, new, wanted = blocks(RATE_PILOT, RATE_PILOTS), x[RATE_TARGET:], y[RATE_TARGET:]
    forecasts = [sdrm.forecast(x[rows], y[rows], kernel=kernel, intercept=True) for rows in pilots]
    small, large = map(float, forecasts[0].predict([RATE_PILOT, RATE_TARGET]).ridge)
    truth = losses(plain_fit(kernel, x[:RATE_TARGET], y[:RATE_TARGET], large, new), wanted)
    before = [losses(plain_fit(kernel, x[rows], y[rows], small, new), wanted) for rows in pilots]
    rate = pd.DataFrame(before).error_rate.mean()
    for forecast in forecasts:
        yield scored(forecast, RATE_TARGET, "error_rate", truth["error_rate"], rate)


def table_scores(x: pd.DataFrame, target: pd.Series, classes: bool, pilot: int) -> Iterator[dict]:
    """The table goes to `forecast` and its estimator untouched."""
    y = pd.get_dummies(target).to_numpy(float) if classes else target.to_numpy(float)[:, None]
    train, test = np.split(np.arange(min(len(y), TABLE_TARGET + MOST_TESTED)), [TABLE_TARGET])
    pilots = blocks(TABLE_PILOT, TABLE_TARGET // TABLE_PILOT)
    fits = {} if pilot else BASELINES
    others = {name: losses(fit(x, y, train, test), y[test]) for name, fit in fits.items()}
    rows = pilots[pilot]
    forecast = sdrm.forecast(x.iloc[rows], target.iloc[rows], kernel="auto", classes=classes)

    def real(rows: np.ndarray) -> dict[str, float]:
        model = forecast.estimator(len(rows)).fit(x.iloc[rows], target.iloc[rows])
        outputs = (model.decision_function if classes else model.predict)(x.iloc[test])
        outputs = outputs.reshape(len(test), -1)
        return losses(np.hstack([-outputs, outputs]) if y.shape[1] == 2 else outputs, y[test])

    before = pd.DataFrame([real(rows) for rows in pilots[:4]]).mean()
    for metric, truth in real(train).items():
        row = scored(forecast, TABLE_TARGET, metric, truth, before[metric])
        yield (
            row
            | {name: each[metric] for name, each in others.items()}
            | {"model": repr(forecast.kernel)}
        )


def by_hand(x: pd.DataFrame) -> pd.DataFrame:
    """What a careful person does first: drop ids and free text, and convert codes and dates."""
    x = x.drop(columns=x.columns.intersection(DROPPED_BY_HAND))
    x = x.astype(dict.fromkeys(x.columns.intersection(CODES_BY_HAND), str))
    for name in x.columns.intersection(["date", "arrival_date"]):
        moments = pd.to_datetime(x[name], format="mixed", utc=True)
        x = x.assign(
            **{name: moments.astype("int64"), "month": moments.dt.month, "hour": moments.dt.hour}
        )
    return x.apply(lambda cells: cells.astype(float if cells.dtype.kind in "biuf" else str))


def hand_rbf(x, y, train, test) -> np.ndarray:
    """Medians, standardizing and one-hot codes; the median distance; and a tuned ridge."""
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=False), StandardScaler())
    x, encoder = (
        by_hand(x),
        make_column_transformer(
            (numbers, make_column_selector(dtype_include=float)),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        ),
    )
    x = encoder.fit(x.iloc[train]).transform(x.iloc[: test[-1] + 1])
    kernel = sdrm.kernels.RBF(np.median(pdist(x[:1000])))
    best = sdrm.estimate_risk(x[:2000], y[:2000], kernel=kernel, intercept=True).best_ridge
    # Six times the rows at the same penalty Pλ, as scikit-learn's `alpha` would be carried over.
    return plain_fit(kernel, x[train], y[train], max(float(best) / 6, 1e-7), x[test])


def boosting(x, y, train, test) -> np.ndarray:
    """scikit-learn's histogram gradient boosting, with early stopping."""
    x = by_hand(x)
    text = x.columns[x.dtypes != "float64"]
    x[text] = OrdinalEncoder(max_categories=250).fit_transform(x[text])
    options = {"categorical_features": list(text), "max_iter": 500, "random_state": 0}
    if y.shape[1] == 1:
        model = HistGradientBoostingRegressor(**options).fit(x.iloc[train], y[train, 0])
        return model.predict(x.iloc[test])[:, None]
    model = HistGradientBoostingClassifier(**options).fit(x.iloc[train], y[train].argmax(axis=1))
    return model.predict_proba(x.iloc[test])


BASELINES = {"hand RBF": hand_rbf, "boosting": boosting}


def run(options) -> None:
    def keep(suite: str, task: str, rows: Iterator[dict], pilot: int = 0) -> None:
        if not (path := options.data / f"{suite} {task} {pilot}.csv").exists():
            pd.DataFrame(list(rows)).assign(suite=suite, task=task).to_csv(path, index=False)

    if options.suite == "rates":
        for name in FASHION_RATES:
            keep("fashion", name, fashion_rates(options.fashion, name))
        for name, *task in further_tasks(options.fashion, options.wordnet):
            keep("further", name, further_rates(*task))
    if options.suite == "design":
        for name, *task in design_tasks(options.fashion):
            keep("design rates", name, further_rates(*task))
    if tables := {"tables": TABLES, "design": DESIGN_TABLES}.get(options.suite):
        for pilot in range(options.pilots):
            for name, *table in raw_tables(tables):
                keep(options.suite, name, table_scores(*table, pilot), pilot)


def report(rows: pd.DataFrame) -> None:
    gained = rows.true_gain.between(rows.gain_low, rows.gain_high).where(rows.true_gain.notna())
    rows = rows.assign(
        error=100 * abs(rows.value / rows.truth - 1),
        covered=100 * rows.truth.between(rows.low, rows.high),
        gain_covered=100 * gained.astype(float),
        narrowing=(rows.gain_high - rows.gain_low) / ((rows.high - rows.low) / rows.value),
    )
    summary = ["error", "covered", "gain_covered", "narrowing"]
    shown = ["truth", "value", *summary, "true_gain", "gain", *rows.columns.intersection(BASELINES)]
    print(
        "Mean error and coverage in %. narrowing is the gain's band over the score's relative one."
    )
    print("The AUC is shown as 1 - AUC.\n")
    print(
        rows.groupby(["suite", "task", "metric"])[shown]
        .mean()
        .to_string(float_format="{:.4g}".format)
    )
    totals = rows.groupby("suite")[summary].mean()
    totals.loc["all but design"] = rows[~rows.suite.str.startswith("design")][summary].mean()
    print("", totals.round(2).to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", choices=["rates", "tables", "design", "summary"])
    parser.add_argument("--data", type=Path, metavar="DIR", required=True)
    parser.add_argument(
        "--fashion", type=Path, metavar="DIR", default="/usr/share/datasets/fashion-mnist"
    )
    parser.add_argument("--wordnet", type=Path, metavar="DIR", default="/usr/share/wordnet")
    parser.add_argument("--pilots", type=int, choices=range(1, 9), default=3, help="for each table")
    arguments = parser.parse_args()
    arguments.data.mkdir(parents=True, exist_ok=True)
    run(arguments)
    report(pd.concat(map(pd.read_csv, sorted(arguments.data.glob("*.csv"))), ignore_index=True))
