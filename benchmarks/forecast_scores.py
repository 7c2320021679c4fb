"""Do forecasts of gains and scores hold, on tasks that guided nothing?

    python benchmarks/forecast_scores.py --data DIR

forecast_data.py says how to get the data. DIR keeps the results, so a run resumes; a whole one
takes about 35 minutes on one core. Forecasts are from 1,000 rows to 8,000, by the public calls.
"""

import argparse
import itertools
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import forecast_tasks as tasks
import numpy as np
import pandas as pd
from forecast_pilots import kept
from forecast_tasks import LARGE, PILOT, Task
from sklearn import metrics
from sklearn.base import clone

import sdrm
from sdrm._forecast.subsamples import seeded


def loss(task: Task, model, x, rows: np.ndarray) -> float:
    """That of a real fit on the last rows, by scikit-learn's own metrics."""
    model = seeded(model, 0).fit(getattr(x, "iloc", x)[rows], task.y[rows])
    x, y = x[LARGE:], task.y[LARGE:]
    if task.kind == "rare":
        return 1 - metrics.average_precision_score(y, model.predict_proba(x)[:, 1])
    return (metrics.zero_one_loss if task.classes else metrics.mean_squared_error)(
        y, model.predict(x)
    )


def scored(task: Task, name: str, x, options: dict, folder: Path, pilots: int) -> Iterator[dict]:
    """The real losses are those of the pilot's `estimator`; but for "auto", the first pilot's."""
    leading = "error_rate" if task.classes else "squared_error"
    metric = "average_precision" if task.kind == "rare" else leading

    def ask(at: int) -> tuple:
        rows, start = slice(at * PILOT, (at + 1) * PILOT), time.process_time()
        forecast = sdrm.forecast(x[rows], task.y[rows], classes=task.classes, **options)
        seconds, small = time.process_time() - start, forecast.estimator(PILOT)
        small.fit(x[rows], task.y[rows])
        cost = seconds / (time.process_time() - start - seconds)
        answers = (each(LARGE, metric) for each in (forecast.score, forecast.gain))
        numbers = [np.array([each.value, each.low, each.high]) for each in answers]
        return *numbers, cost, clone(small), forecast.estimator(LARGE)

    def real(small, large) -> tuple[float, float]:
        blocks = np.arange(LARGE).reshape(-1, PILOT)[: 6 if task.kind == "rare" else 4]
        now = np.mean([loss(task, small, x, rows) for rows in blocks])
        return now, loss(task, large, x, np.arange(LARGE))

    for at in range(pilots):
        score, gain, cost, *models = kept(folder / f"asked|{task.name}|{name}|{at}.pkl", ask, at)
        own = at * (options.get("kernel") == "auto")
        now, later = kept(folder / f"real|{task.name}|{name}|{own}.pkl", real, *models)
        if later < 1e-9:
            print(f"{task.name}: {name} really makes no mistake, so its losses have no ratio.")
            return
        score = 1 - score[[0, 2, 1]] if task.kind == "rare" else score
        error = np.log((1 - gain[0]) / (later / now))
        yield {
            "kind": task.kind,
            "model": name,
            "task": task.name,
            "real gain": 1 - later / now,
            "miss": abs(error),
            "bias": -error,
            "held": gain[1] <= 1 - later / now <= gain[2],
            "width": gain[2] - gain[1],
            "log width": np.log((1 - gain[1]) / (1 - gain[2])),
            "score miss": abs(np.log(score[0] / later)),
            "score off": abs(score[0] - later) if task.classes else np.nan,
            "score held": score[1] <= later <= score[2],
            "fits": cost if "model" in options else np.nan,
        }


def run(folder: Path, pilots: int) -> Iterator[dict]:
    others = tasks.embeddings(True, folder), tasks.many_classes(True, folder)
    for task in itertools.chain(tasks.tables(tasks.UNSEEN), *others):
        own, more = {"kernel": task.kernel, "intercept": True}, task.kind == "embedding"
        yield from scored(task, f"kernel {task.kernel}", task.x, own, folder, pilots + more)
        for name, (model, x) in tasks.models(task).items():
            if "," not in name:
                yield from scored(task, name, x, {"model": model}, folder, pilots)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, metavar="DIR", required=True)
    parser.add_argument("--pilots", type=int, choices=range(1, 7), default=2, help="for each task")
    arguments = parser.parse_args()
    arguments.data.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    rows = pd.DataFrame(run(arguments.data, arguments.pilots))
    print("A miss is in the log of a loss, and `fits` is the time in fits to the pilot.\n")
    print(rows.groupby(["kind", "model", "task"]).mean().round(3).to_string(), end="\n\n")
    groups = rows.drop(columns="task").groupby(["kind", "model"])
    means = groups.mean().assign(median=groups.miss.median(), count=groups.size())
    print(means.round(3).to_string())
