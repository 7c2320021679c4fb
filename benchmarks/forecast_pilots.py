"""What the pilots of the design tasks measure, beside what real fits did. Every fit is kept."""

import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import forecast_tasks as tasks
import numpy as np
import pandas as pd
from forecast_tasks import PILOT, Task, real_losses

from sdrm._backend.dispatch import eager
from sdrm._forecast import links, tempering, trends
from sdrm._forecast.calibration import CALIBRATION, MULTIPLE, Priors
from sdrm._forecast.choice import choose, inflation
from sdrm._forecast.curves import sampling_variance
from sdrm._forecast.measurement import Measurement, _most_modes, measure
from sdrm._forecast.metrics import Outputs, read
from sdrm._forecast.subsamples import Labelled, fit_subsamples
from sdrm._forecast.surface import NORMAL_95, change_at, estimate_surface, search_ridges
from sdrm._forecast.tables.intake import take_in
from sdrm._forecast.tables.preparation import take_rows
from sdrm._ridge.dataset import Dataset, prepare
from sdrm._ridge.kernels import Linear
from sdrm._ridge.predictor import fit_ridge

PILOTS = {"table": 1, "rare": 2, "embedding": 3, "kernel": 2, "small": 3, "many": 2}
# Named kernels are also fitted at these multiples of their trace.
RIDGES = np.array([1e-6, 1e-4])
FLATTERIES = np.array([0, 1, 1.5, 2, 2.5, 3, 4])
# A pilot or a large fit with less than this share of a guess's loss has too few mistakes to count.
COUNTABLE = 0.002


class KernelPilot(NamedTuple):
    """`leverages` are as in `Choice`, and `model` is the preparation and the kernel."""

    y: np.ndarray
    found: Measurement
    rank: float | None
    leverages: np.ndarray
    model: tuple

    @classmethod
    def of(cls, data: Dataset, y: np.ndarray, rank: int | None, *rest) -> "KernelPilot":
        dim = np.shape(data.x)[1]
        found = measure(data, data.ridge_path(intercept=True), None, dim, rank)
        return cls(y, found, _most_modes(data, found.path, found.distinct, dim, rank), *rest)

    def under(self, priors: Priors) -> Measurement:
        (path, pilot, surface, _), linear = self.found, isinstance(self.model[1], Linear)
        round_off = 0 if linear else 10 * float(path.resolution)
        surface = estimate_surface(pilot, self.rank, round_off, surface.length, priors)
        return self.found._replace(surface=surface)


def kept(path: Path, compute: Callable, *arguments):
    if not path.exists():
        path.write_bytes(pickle.dumps(compute(*arguments)))
    return pickle.loads(path.read_bytes())


def design(folder: Path) -> Iterator[Task]:
    yield from tasks.tables(tasks.DESIGN)
    yield from tasks.embeddings(False, folder)
    yield from tasks.many_classes(False, folder)


def coded(y: np.ndarray, classes: bool) -> np.ndarray:
    return y[:, None] == np.unique(y) if classes else y[:, None]


@eager
def kernel_pilot(task: Task, at: int) -> KernelPilot:
    """The steps of `sdrm.forecast`, up to the first that is calibrated here."""
    rows, auto = slice(at * task.pilot, (at + 1) * task.pilot), task.kernel == "auto"
    x, y = task.x[rows], task.y[rows]
    intake = take_in(x, y, None, classes=task.classes, log_target=False, auto=auto)
    intake = intake._replace(y=intake.y / abs(intake.y).max())
    plain = intake.preparation, task.kernel, np.zeros(len(y))
    preparation, kernel, leverages = choose(intake, None)[:3] if auto else plain
    data = prepare(preparation.fit(intake.x)[1], intake.y, kernel, dtype=float)
    model = preparation, data.kernel
    return KernelPilot.of(data, coded(y, task.classes), None, leverages, model)


@eager
def kernel_truth(task: Task, pilot: KernelPilot, ridge: float | None) -> tuple:
    """The test rows' targets, and the outputs of four fits of the pilot's size and a large one."""
    (preparation, kernel), surface = pilot.model, pilot.found.surface
    y, outputs, large = coded(task.y, task.classes), [], MULTIPLE * task.pilot
    for rows in *np.arange(4 * task.pilot).reshape(4, -1), np.arange(large):
        best = search_ridges(surface, np.array([len(rows)], float), None)[0].item()
        encoder, x = preparation.fit(take_rows(task.x, rows))
        fit = fit_ridge(kernel, x, 1.0 * y[rows], (ridge or best) * surface.length**2, True)
        outputs.append(fit(encoder(task.x[large:])).astype(np.float32))
    return y[large:], outputs


def kernel_pilots(folder: Path) -> Iterator[tuple[Task, int, KernelPilot, list[tuple]]]:
    """With the real fits at the best ridge, and for a named kernel at each of `RIDGES`."""
    for task in design(folder):
        auto = task.kernel == "auto"
        for at in range(PILOTS[task.kind]):
            pilot = kept(folder / f"pilot|{task.name}|{at}.pkl", kernel_pilot, task, at)
            fixed = [] if auto or task.kind == "many" else RIDGES
            ridges = {at * auto: None} | {each: each for each in fixed}
            paths = {folder / f"outputs|{task.name}|{key}.pkl": v for key, v in ridges.items()}
            truths = [kept(k, kernel_truth, task, pilot, v) for k, v in paths.items()]
            yield task, at, pilot, truths


@eager
def kernel_rows(pilot: KernelPilot, truth: tuple, priors: Priors) -> list[dict]:
    """For each loss, what the pilot measured and what real fits did."""
    found, y, (wanted, outputs) = pilot.under(priors), pilot.y, truth
    unit, slopes = abs(1.0 * y).max(), tempering.measure_slopes(found)

    def lines_at(flattery: float) -> tuple[dict, tuple | None]:
        grown = inflation(pilot.leverages, flattery)
        lines = links.number_lines(found, y / unit, unit, grown)
        if y.dtype != bool:
            return lines, None
        more, link = links.class_lines(found, slopes, 1.0 * y, grown)
        return {"squared_error": lines["squared_error"]} | more, link

    lines, link = lines_at(CALIBRATION.flattery)
    flattered = [lines_at(each)[0] if pilot.leverages.any() else lines for each in FLATTERIES]
    sizes = len(y) * np.array([1.0, MULTIPLE])
    surface = tempering.tempered(found.surface, slopes, CALIBRATION)._replace(doubt=np.zeros(()))
    change = change_at(surface, sizes, search_ridges(surface, sizes, None)[0], None)
    shared = {
        "slopes": slopes,
        "tail": min(slopes.tail, 1),
        "further": abs(np.diff(change.down)[0]),
        "less": abs(np.diff(change.up)[0]),
        "flattered": flattered,
    }
    rows = []
    for name, line in lines.items():
        if name != "r2":
            *small, large = (read(name, Outputs.of(each, link), wanted).loss for each in outputs)
            row = {"metric": name, "now": np.log(np.mean(small)), "later": np.log(large)}
            row |= {"level": line.level, "chance": line.chance, "spread": spread(line.influence)}
            rows.append(shared | row)
    return rows


def spread(influence: np.ndarray) -> float:
    """Half the width of the level's 90% band, if rows were independent."""
    return NORMAL_95 * np.sqrt(sampling_variance(influence)) / CALIBRATION.dependence


def model_pilot(task: Task, model, x: np.ndarray, at: int) -> tuple:
    rows = Labelled.of(*(v[at * PILOT : (at + 1) * PILOT] for v in (x, task.y)), task.classes)
    fits = fit_subsamples(model, rows, None, None, lambda done, total: None)
    return coded(rows.y, task.classes), fits


def model_rows(pilot: tuple, truth: dict) -> Iterator[dict]:
    found = trends.measure_trends(pilot[1], pilot[0], None)
    for name, (now, later) in truth.items():
        trend = found.losses[name]
        row = {"metric": name, "now": np.log(now), "later": np.log(later), "chance": trend.chance}
        row |= {"level": trend.logs[0], "spread": spread(trend.influence)}
        yield row | found.signs._asdict() | {"trend": trend, "trends": found}


def kernel_table(folder: Path, priors: Priors) -> pd.DataFrame:
    """A row for each pilot and loss."""
    return _table(
        _about(task) | row | {"family": "kernel", "pilot": at}
        for task, at, pilot, (truth, *_) in kernel_pilots(folder)
        for row in kernel_rows(pilot, truth, priors)
    )


def model_table(folder: Path) -> pd.DataFrame:
    """A row for each model, pilot and loss."""
    rows = []
    for task in design(folder):
        for name, (model, x) in tasks.models(task).items():
            family, stem = name.partition(",")[0], f"{task.name}|{name}"
            truth = kept(folder / f"truth|{stem}.pkl", real_losses, task, model, x)
            for at in range(1 if family == "other" or task.kind in ("embedding", "many") else 2):
                pilot = kept(folder / f"fits|{stem}|{at}.pkl", model_pilot, task, model, x, at)
                about = _about(task) | {"family": family, "pilot": at}
                rows += [about | row for row in model_rows(pilot, truth)]
    return _table(rows)


def _about(task: Task) -> dict[str, str]:
    leading = "error_rate" if task.classes else "squared_error"
    leading = "average_precision" if task.kind == "rare" else leading
    return {"task": task.name, "source": task.source, "kind": task.kind, "leading": leading}


def _table(rows) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    countable = np.minimum(table.level, table.later) > table.chance + np.log(COUNTABLE)
    # Where the squared error is not, no loss of that pilot is.
    pilots = [table.task, table.family, table.pilot]
    countable &= (countable | (table.metric != "squared_error")).groupby(pilots).transform("all")
    return table.assign(real=table.now - table.later)[countable]
