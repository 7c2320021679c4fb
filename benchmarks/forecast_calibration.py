"""Refits the constants in sdrm/_forecast/calibration.json, and ablates each adjustment.

    python benchmarks/forecast_calibration.py --data DIR --lcdb FILE [--write]

forecast_tasks.py says how to get the tasks. DIR keeps every fit, which take 25 minutes on one core
the first time. FILE has the mean error rates of LCDB 1.1 (arXiv:2505.15657, CC BY 4.0): a row for
each data set and `learner`, and a column for each size. They fix how the curves flatten.

Every figure is cross-validated: a table is scored by constants that were fitted to the others.
"""

import argparse
import itertools
import json
import pickle
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import forecast_tasks as tasks
import jax
import numpy as np
import pandas as pd
from forecast_tasks import PILOT, Task, real_losses
from scipy.optimize import minimize

from sdrm._backend.dispatch import eager
from sdrm._forecast import links, tempering, trends
from sdrm._forecast.calibration import CALIBRATION, MULTIPLE, PATH, Calibration
from sdrm._forecast.choice import choose
from sdrm._forecast.curves import sampling_variance
from sdrm._forecast.measurement import measure
from sdrm._forecast.metrics import OF_CLASSES, Outputs, read
from sdrm._forecast.subsamples import Labelled, fit_subsamples
from sdrm._forecast.surface import NORMAL_95, change_at, search_ridges
from sdrm._forecast.tables.intake import take_in
from sdrm._forecast.tables.preparation import take_rows
from sdrm._ridge.dataset import prepare
from sdrm._ridge.predictor import fit_ridge

jax.config.update("jax_enable_x64", True)

PILOTS = {"table": 1, "rare": 1, "embedding": 3, "kernel": 2, "small": 3}
LINKED = ["absolute_error", *OF_CLASSES]
SIGNS = {
    "boosting": ["variance", "slope"],
    "forest": ["variance", "room"],
    "linear": ["gap", "room", "surplus"],
    "other": ["variance", "slope", "room"],
}
LEARNERS = {
    "boosting": "Boost",
    "forest": "Forest|ExtraTrees",
    "linear": "Logistic|Ridge|LDA|SVM_Linear",
    "other": "",
}


def kept(path: Path, compute: Callable, *arguments):
    if not path.exists():
        path.write_bytes(pickle.dumps(compute(*arguments)))
    return pickle.loads(path.read_bytes())


def coded(y: np.ndarray, classes: bool) -> np.ndarray:
    return y[:, None] == np.unique(y) if classes else y[:, None]


@eager
def kernel_pilot(task: Task, pilot: int) -> dict:
    """The steps of `sdrm.forecast`, up to the first that is calibrated here."""
    rows, auto = slice(pilot * task.pilot, (pilot + 1) * task.pilot), task.kernel == "auto"
    x, y = task.x[rows], task.y[rows]
    intake = take_in(x, y, None, classes=task.classes, log_target=False, auto=auto)
    intake = intake._replace(y=intake.y / abs(intake.y).max())
    plain = intake.preparation, task.kernel, 0, 0
    preparation, kernel, optimism, luck = choose(intake, None)[:4] if auto else plain
    x = preparation.fit(intake.x)[1]
    data = prepare(x, intake.y, kernel, dtype=float)
    found = measure(data, data.ridge_path(intercept=True), None, x.shape[1])
    decided, model = (optimism - luck) / CALIBRATION.flattery, (preparation, data.kernel)
    return {
        "y": coded(y, task.classes),
        "found": found,
        "luck": luck,
        "decided": decided,
        "model": model,
    }


@eager
def kernel_truth(task: Task, pilot: dict) -> tuple:
    """The test rows' targets, and the outputs of four fits of the pilot's size and a large one."""
    (preparation, kernel), surface = pilot["model"], pilot["found"].surface
    y, outputs, large = coded(task.y, task.classes), [], MULTIPLE * task.pilot
    for rows in *np.arange(4 * task.pilot).reshape(4, -1), np.arange(large):
        ridge = search_ridges(surface, np.array([len(rows)], float), None)[0] * surface.length**2
        encoder, x = preparation.fit(take_rows(task.x, rows))
        fit = fit_ridge(kernel, x, 1.0 * y[rows], ridge.item(), True)
        outputs.append(fit(encoder(task.x[large:])))
    return y[large:], outputs


@eager
def kernel_rows(pilot: dict, truth: tuple) -> list[dict]:
    """For each loss, what the pilot measured and what real fits did."""
    found, y, (wanted, outputs) = pilot["found"], pilot["y"], truth
    unit, link, slopes = abs(1.0 * y).max(), None, tempering.measure_slopes(found)
    lines = links.number_lines(found, y / unit, unit)
    if y.dtype == bool:
        more, link = links.class_lines(found, slopes, 1.0 * y)
        lines = {"squared_error": lines["squared_error"]} | more
    sizes = len(y) * np.array([1.0, MULTIPLE])
    surface = tempering.tempered(found.surface, slopes, 0, CALIBRATION)._replace(doubts=np.zeros(2))
    change = change_at(surface, sizes, search_ridges(surface, sizes, None)[0], None)
    bare = found.surface._replace(correction=0 * found.surface.correction)
    shared = {
        "slopes": slopes,
        "uncorrected": tempering.measure_slopes(found._replace(surface=bare)),
        "tail": min(slopes.tail, 1),
        "further": abs(np.diff(change.down)[0]),
        "less": abs(np.diff(change.up)[0]),
        "scarcity": np.sum(lines["error_rate"].influence ** 2) if link else 0,
        "luck": pilot["luck"],
        "decided": pilot["decided"],
    }
    rows = []
    for name, line in lines.items():
        if name != "r2":
            *small, large = (read(name, Outputs.of(each, link), wanted).loss for each in outputs)
            row = {"metric": name, "now": np.log(np.mean(small)), "later": np.log(large)}
            row |= {"own": line.slopes[0], "smooth": line.slopes[1], "noise": line.noise}
            row |= {"level": line.level, "signal": line.signal, "spread": spread(line.influence)}
            rows.append(shared | row | {"blur": min(np.sum(line.influence**2), 1)})
    return rows


def spread(influence: np.ndarray) -> float:
    """Half the width of the level's 90% band, if rows were independent."""
    return NORMAL_95 * np.sqrt(sampling_variance(influence)) / CALIBRATION.dependence


def model_pilot(task: Task, model, x: np.ndarray) -> tuple:
    rows = Labelled.of(x[:PILOT], task.y[:PILOT], task.classes)
    fits = fit_subsamples(model, rows, None, None, lambda done, total: None)
    return task.source, task.kind, coded(rows.y, task.classes), fits


def model_rows(pilot: tuple, truth: dict) -> Iterator[dict]:
    found = trends.measure_trends(pilot[3], pilot[2], None)
    for name, (now, later) in truth.items():
        trend = found.losses[name]
        row = {"metric": name, "now": np.log(now), "later": np.log(later), "trends": found}
        row |= {"noise": trend.noise}
        yield (
            row
            | found.signs._asdict()
            | {"trend": trend, "blur": min(np.linalg.norm(trend.influence), 1)}
        )


def measure_all(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each pilot and loss: of the kernels, and of the models."""
    kernels, models = [], []
    design = itertools.chain(tasks.tables(tasks.DESIGN), tasks.embeddings(False, folder))
    further = ((task, False) for task in tasks.tables(tasks.FURTHER))
    for task, whole in itertools.chain(((task, True) for task in design), further):
        about = {"task": task.name, "source": task.source, "kind": task.kind}
        about |= {"leading": "error_rate" if task.classes else "squared_error"}
        for at in range(PILOTS[task.kind] * whole):
            pilot = kept(folder / f"ridge|{task.name}|{at}.pkl", kernel_pilot, task, at)
            truth = kept(folder / f"rtruth|{task.name}.pkl", kernel_truth, task, pilot)
            kernels += [about | row for row in kernel_rows(pilot, truth)]
        for name, (model, x) in tasks.models(task).items():
            family = name.partition(",")[0]
            if whole or family != "other":
                truth = kept(folder / f"truth|{task.name}|{name}.pkl", real_losses, task, model, x)
                pilot = kept(folder / f"fits|{task.name}|{name}|0.pkl", model_pilot, task, model, x)
                about |= {"family": family, "kind": task.kind if whole else "further table"}
                models += [about | row for row in model_rows(pilot, truth)]
    frames = pd.DataFrame(kernels), pd.DataFrame(models)
    return tuple(frame.assign(real=frame.now - frame.later) for frame in frames)


def solve(loss: Callable, start: list[float]) -> list[float]:
    """The constants, none negative, with the least loss."""
    bounds, options = [(0, None)] * len(start), {"xatol": 2e-3, "fatol": 1e-6}
    found = minimize(loss, start, method="Nelder-Mead", bounds=bounds, options=options)
    return found.x.round(2).tolist()


def miss(errors) -> float:
    """The mean absolute error, rounded at its tip so that no single task decides a constant."""
    return np.hypot(errors, 0.02).mean()


def weights(signs: np.ndarray, real: np.ndarray) -> list[float]:
    return solve(lambda w: miss(signs @ w - real), [0.5] * signs.shape[1])


def band_loss(errors: np.ndarray, further: np.ndarray, less: np.ndarray) -> float:
    """The interval score of a 92% band: fitted to so few tables, it holds about 90% of others."""
    outside = np.maximum(errors - further, 0) + np.maximum(-errors - less, 0)
    return np.mean(further + less + 2 / 0.08 * outside)


def columns(rows: pd.DataFrame, *names: str) -> np.ndarray:
    return rows[list(names)].to_numpy(float).T


def tempered_falls(slopes, constants: list[float] | None) -> np.ndarray:
    factors = [tempering.gain_factor(each, *constants) if constants else 1 for each in slopes]
    return np.array([each.fall for each in slopes]) * factors


def trusted(rows: pd.DataFrame, bend: float, mistakes: float) -> np.ndarray:
    return 1 + (columns(rows, "own", "smooth") ** bend - 1) / (
        1 + (mistakes * rows.scarcity.to_numpy()) ** 2
    )


def kernel_forecasts(rows: pd.DataFrame, fitted: Calibration) -> pd.DataFrame:
    """The fall and its band as `RidgeCurve` gives them, and the log of the later loss."""
    squared = tempered_falls(rows.slopes, fitted.tempering)
    blend = np.array([fitted.links.get(name, (0, 1)) for name in rows.metric])
    doubts = np.array([fitted.link_doubts.get(name, (0, 0, 0)) for name in rows.metric])
    line = np.sum(blend * trusted(rows, fitted.bend, fitted.mistakes).T, axis=1)
    slope, (*sides, per_tail) = line * rows.signal, fitted.ridge_doubts
    doubted = np.sum(blend * trusted(rows, fitted.bend, 0).T, axis=1) - slope
    doubt = np.hypot(doubts[:, 0] * line, doubts[:, 1] * rows.noise)
    bands = {
        side: np.sqrt(
            slope**2 * (rows[side] + ((share + per_tail * rows["tail"]) * squared) ** 2)
            + (doubt**2 + np.maximum(sign * doubted, 0) ** 2) * squared**2
            + (doubts[:, 2] * rows.blur) ** 2
        )
        for side, sign, share in zip(("further", "less"), (1, -1), sides, strict=True)
    }
    level = rows.level + slope * (rows.luck + fitted.flattery * rows.decided)
    return rows.assign(fall=slope * squared, level=level, **bands)


def fit_kernels(rows: pd.DataFrame, fitted: Calibration, fixed: tuple = ()) -> Calibration:
    """The constants of kernels, but for those that are `fixed`."""
    if "mistakes" not in fixed:
        rates = rows[rows.metric == "error_rate"]
        tried = {m: kernel_forecasts(rates, fitted._replace(mistakes=m)) for m in range(0, 81, 5)}
        fitted = fitted._replace(
            mistakes=min(
                tried, key=lambda m: miss((tried[m].fall - rates.real) / (1 + 5 * rates.real))
            )
        )
    # Pilots with a handful of mistakes would swamp the other constants.
    rows = rows[rows.kind != "small"]
    squared = rows[rows.metric == "squared_error"]
    slopes, (real, tail, further, less) = (
        [*squared.slopes],
        columns(squared, "real", "tail", "further", "less"),
    )
    if "tempering" not in fixed:
        found = solve(lambda c: miss(tempered_falls(slopes, [*c]) - real), [1.5, 1.2])
        fitted = fitted._replace(tempering=found)
    fall = tempered_falls(slopes, fitted.tempering)

    def own_band(c: np.ndarray) -> float:
        sides = (
            np.sqrt(v + ((s + c[2] * tail) * fall) ** 2) for v, s in ((further, c[0]), (less, c[1]))
        )
        return band_loss(real - fall, *sides)

    fitted = fitted._replace(ridge_doubts=solve(own_band, [0.3, 0.2, 0.2]), link_doubts={})
    if "flattery" not in fixed:
        short = (squared.now - squared.level - squared.luck) / squared.spread
        decided = squared.decided / squared.spread
        fitted = fitted._replace(flattery=solve(lambda c: miss(short - c[0] * decided), [2])[0])
    for name in LINKED:
        own = rows[rows.metric == name]
        fall, real = tempered_falls(own.slopes, fitted.tempering), own.real.to_numpy()
        # Large falls are less sure, and would otherwise decide the weights alone.
        scale, seen = 1 / (1 + 5 * fall), fall * own.signal.to_numpy()
        if name == "error_rate" and "bend" not in fixed:

            def loss(c: np.ndarray, own=own, scale=scale, seen=seen, real=real) -> float:
                return miss(scale * (seen * (c[1:] @ trusted(own, c[0], 0)) - real))

            fitted = fitted._replace(bend=max(solve(loss, [0.7, 0.3, 0.7])[0], 0.1))
        if "links" not in fixed:
            signs = (scale * seen * trusted(own, fitted.bend, fitted.mistakes)).T
            blend = np.multiply(weights(signs, scale * real), signs.any(axis=0)).tolist()
            fitted = fitted._replace(links=fitted.links | {name: blend})
        found = kernel_forecasts(own, fitted)
        fitted.link_doubts[name] = added_doubts(found, found.noise.to_numpy() * fall)
    found = kernel_forecasts(rows[rows.metric == rows.leading], fitted)
    dependence = np.quantile(abs(found.level - found.now) / found.spread, 0.9)
    return fitted._replace(dependence=round(max(float(dependence), 1), 2))


def added_doubts(found: pd.DataFrame, noise: np.ndarray) -> list[float]:
    """The weights of the fall and of the two noises in what a metric adds to its band."""
    real, fall, further, less, blur = columns(found, "real", "fall", "further", "less", "blur")

    def loss(c: np.ndarray) -> float:
        own = np.sqrt(c**2 @ np.array([fall, noise, blur]) ** 2)
        return band_loss(real - fall, np.hypot(further, own), np.hypot(less, own))

    return np.multiply(solve(loss, [0.2, 0.5, 0.3]), [1, noise.any(), 1]).tolist()


def model_forecasts(rows: pd.DataFrame, fitted: Calibration) -> pd.DataFrame:
    found = [
        trends.falls(
            each._replace(losses={k: each.losses[k] for k in ("squared_error", name)}),
            family,
            fitted,
        )[name]
        for each, family, name in zip(rows.trends, rows.family, rows.metric, strict=True)
    ]
    return rows.assign(**dict(zip(("fall", "further", "less"), np.transpose(found), strict=True)))


def fit_models(rows: pd.DataFrame, fitted: Calibration, signs: dict = SIGNS) -> Calibration:
    fitted = fitted._replace(families={}, family_doubts={}, transfers={}, transfer_doubts={})
    for family, names in signs.items():
        # A model of no known family may be like any of them.
        own = rows[
            (rows.metric == "squared_error") & ((rows.family == family) | (family == "other"))
        ]
        real, noise = columns(own, "real", "noise")
        found = dict(zip(names, weights(columns(own, *names).T, real), strict=True))
        fitted.families[family] = [found.get(name, 0) for name in trends.Signs._fields]
        fall = fitted.families[family] @ columns(own, *trends.Signs._fields)

        def band(c: np.ndarray, real=real, fall=fall, noise=noise) -> float:
            return band_loss(real - fall, *(np.hypot(side * fall, c[2] * noise) for side in c[:2]))

        fitted.family_doubts[family] = solve(band, [0.5, 0.5, 1])
    for name in LINKED:
        own = rows[rows.metric == name]
        squared = model_forecasts(own.assign(metric="squared_error"), fitted).fall
        own_signs = np.array([t.signs(fall) for t, fall in zip(own.trend, squared, strict=True)])
        fitted.transfers[name] = weights(own_signs, own.real.to_numpy())
        fitted.transfer_doubts[name] = added_doubts(
            model_forecasts(own, fitted), own.noise.to_numpy()
        )
    return fitted


def fit_decays(path: Path) -> dict[str, float]:
    """From 512 rows: the falls at other multiples, given that at `MULTIPLE`."""
    table, multiples, decays = pd.read_csv(path), np.array([2, 4, 16, 32]), {}
    sizes = [str(512 * each) for each in (1, MULTIPLE, *multiples)]
    for family, pattern in LEARNERS.items():
        rates = table[table.learner.str.contains(pattern)][sizes].dropna().to_numpy()
        logs = np.log(rates[rates.min(axis=1) > 0.01])
        known, others = np.split(logs[:, :1] - logs[:, 1:], [1], axis=1)

        def loss(c: np.ndarray, known=known, others=others) -> float:
            shape = np.expm1(-(c[0] + 1e-6) * np.log([MULTIPLE, *multiples]))
            return miss(known * shape[1:] / shape[0] - others)

        decays[family] = max(solve(loss, [0.3])[0], 0.01)
    return decays


def cross_validated(rows: pd.DataFrame, fit: Callable, forecasts: Callable) -> pd.DataFrame:
    """In seven folds of whole tables."""
    folds = pd.factorize(rows.source)[0] % 7
    found = pd.concat(forecasts(rows[folds == k], fit(rows[folds != k])) for k in range(7))
    errors = found.real - found.fall
    held = (errors <= found.further) & (-errors <= found.less)
    found = found.assign(
        miss=abs(errors), bias=-errors, held=held, width=found.further + found.less
    )
    return (
        found.assign(score=abs(found.level - found.fall - found.later))
        if "level" in found
        else found
    )


def show(title: str, found: pd.DataFrame, *by: str) -> None:
    shown = found.columns.intersection(["miss", "bias", "held", "width", "score"])
    table = found.groupby(list(by))[shown].mean().assign(count=found.groupby(list(by)).size())
    print(f"\n{title}\n{table.round(3).to_string()}")


def report(kernels: pd.DataFrame, models: pd.DataFrame) -> None:
    def of_kernels(rows: pd.DataFrame = kernels, **changes) -> pd.DataFrame:
        start = CALIBRATION._replace(**changes)
        return cross_validated(rows, lambda r: fit_kernels(r, start, (*changes,)), kernel_forecasts)

    def of_models(signs: dict) -> pd.DataFrame:
        return cross_validated(models, lambda r: fit_models(r, CALIBRATION, signs), model_forecasts)

    def leading(variants: dict[str, pd.DataFrame]) -> pd.DataFrame:
        found = pd.concat(variants, names=["variant", "row"]).reset_index()
        return found[found.metric == found.leading]

    variants = {
        "whole": of_kernels(),
        "no tempering": of_kernels(tempering=None),
        "no correction": of_kernels(kernels.assign(slopes=kernels.uncorrected)),
        "own line only": of_kernels(links=dict.fromkeys(LINKED, (1, 0)), bend=1, mistakes=0),
        "no line": of_kernels(links=dict.fromkeys(LINKED, (0, 1)), rows=kernels.assign(smooth=1)),
        "lines trusted": of_kernels(mistakes=0),
        "no bend": of_kernels(bend=1),
        "no flattery": of_kernels(flattery=0),
        "no luck": of_kernels(kernels.assign(luck=0)),
    }
    show("Kernels, by metric", variants["whole"], "metric", "kind")
    show("Kernels, in the error rate or the squared error", leading(variants), "kind", "variant")
    variants = {
        "whole": of_models(SIGNS),
        "slope only": of_models(dict.fromkeys(SIGNS, ("slope",))),
    }
    show("Models, by metric", variants["whole"], "metric", "kind")
    show(
        "Models, in the error rate or the squared error",
        leading(variants),
        "kind",
        "family",
        "variant",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, metavar="DIR", required=True)
    parser.add_argument("--lcdb", type=Path, metavar="FILE", required=True)
    parser.add_argument("--write", action="store_true", help="replace the package's constants")
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    of_kernels, of_models = kept(options.data / "measured.pkl", measure_all, options.data)
    calibration = fit_models(of_models, fit_kernels(of_kernels, CALIBRATION))
    calibration = calibration._replace(decays=fit_decays(options.lcdb))
    entries = (f'  "{name}": {json.dumps(value)}' for name, value in calibration._asdict().items())
    print(text := "{\n" + ",\n".join(entries) + "\n}\n")
    if options.write:
        PATH.write_text(text, encoding="utf-8")
    report(of_kernels, of_models)
