"""How far are forecasts from real fits, beside two common ways to extrapolate?

    python benchmarks/forecast_accuracy.py fashion --data /usr/share/datasets/fashion-mnist
    python benchmarks/forecast_accuracy.py held-out --data DIR

forecast_data.py says how to get the data. Fashion-MNIST guided the method, and the held-out tasks
guided nothing. Their DIR keeps embeddings and measured curves. Each command takes a few minutes.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import forecast_tasks as tasks
import jax
import numpy as np
import pandas as pd
import scipy.linalg
from forecast_data import embedded, fashion_mnist
from forecast_pilots import coded
from scipy.spatial.distance import pdist

import sdrm

jax.config.update("jax_enable_x64", True)

RIDGES = np.array([1e-6, 1e-4])
METHODS = ["forecast", "pilot as population", "subset power law"]

# Errors on the last 10,000 training images of fits to random subsets of the others, at each of
# RIDGES, averaged over 8, 8, 4, 3, 2, 1 and 1 subsets. --measure fits them anew.
FASHION_SAMPLES = np.array([250, 500, 1000, 2000, 4000, 8000, 16000])
FASHION_CURVES = {
    "RBF": [
        [0.4092, 0.3758, 0.3504, 0.3257, 0.2826, 0.2478, 0.2063],
        [0.3918, 0.3456, 0.3045, 0.2768, 0.2565, 0.2480, 0.2409],
    ],
    "Laplace": [
        [0.3759, 0.3258, 0.2911, 0.2602, 0.2332, 0.2100, 0.1893],
        [0.3784, 0.3296, 0.2970, 0.2702, 0.2503, 0.2370, 0.2298],
    ],
    "linear": [
        [0.8421, 0.8956, 0.6678, 0.4883, 0.4173, 0.3815, 0.3674],
        [0.4554, 0.4244, 0.4056, 0.3949, 0.3897, 0.3860, 0.3846],
    ],
}


def measure(x, y, kernel, samples, ridges) -> np.ndarray:
    """Errors of fits to disjoint blocks of the first rows, on the rows that no fit uses."""
    pool, errors = samples.max(), np.zeros((len(ridges), len(samples)))
    for column, size in enumerate(samples):
        blocks = np.arange(pool).reshape(-1, size)[:8]
        for rows in blocks:
            gram = np.asarray(kernel(x[rows], x[rows]))
            duals = []
            for ridge in ridges:
                shifted = gram.copy()
                shifted[np.diag_indices(size)] += size * ridge
                factor = scipy.linalg.cho_factor(shifted.T, overwrite_a=True)
                duals.append(scipy.linalg.cho_solve(factor, y[rows]))
            for start in range(pool, len(x), 2000):
                test = slice(start, start + 2000)
                residuals = np.asarray(kernel(x[test], x[rows])) @ np.stack(duals) - y[test]
                errors[:, column] += np.sum(residuals**2, axis=(1, 2)) / len(blocks)
    return errors / (len(x) - pool)


def baselines(gram, y, samples, ridges) -> tuple[np.ndarray, np.ndarray]:
    """The pilot's spectrum taken as the population's, and a power law through subsets' errors."""
    sizes, errors = len(y) // np.array([8, 4, 2, 1]), []
    for size in sizes:
        eigenvalues, basis = scipy.linalg.eigh(gram[:size, :size] / size, driver="evd")
        eigenvalues, projections = eigenvalues.clip(0), basis.T @ y[:size]
        inverse = 1 / (eigenvalues + ridges[:, None])
        residuals = basis @ (inverse[..., None] * projections) / (inverse @ basis.T**2)[..., None]
        errors.append(np.sum(residuals**2, axis=2).mean(axis=1))
    slope, level = np.polyfit(np.log(sizes), np.log(errors), 1)
    task = sdrm.Task.from_spectrum(eigenvalues, np.sum(projections**2, axis=1) / len(y))
    plug_in = sdrm.predict(task, samples, ridges[:, None]).test_error
    return np.asarray(plug_in), np.exp(level[:, None] + slope[:, None] * np.log(samples))


def score(task, pilots, kernel, samples, ridges, truth) -> pd.DataFrame:
    """One row for each pilot, ridge and sample size, with errors and half-widths in percent."""
    tables = []
    for x, y in pilots:
        outlook = sdrm.forecast(x, y, kernel=kernel).predict(samples, ridges[:, None])
        gram = np.asarray(kernel(x, x))
        guesses = [outlook.test_error, *baselines(gram, y, samples, ridges)]
        columns = {
            "ridge": np.array([f"{label:g}" for label in RIDGES])[:, None],
            "ratio": samples / len(y),
            **{name: 100 * abs(g / truth - 1) for name, g in zip(METHODS, guesses, strict=True)},
            "covered": 100.0 * ((outlook.low <= truth) & (truth <= outlook.high)),
            "half-width": 50 * (outlook.high - outlook.low) / outlook.test_error,
        }
        table = {name: np.broadcast_to(v, truth.shape).ravel() for name, v in columns.items()}
        tables.append(pd.DataFrame(table).assign(task=task))
    return pd.concat(tables)


def blocks(x, y, size: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(x[rows].astype(float), y[rows]) for rows in np.arange(size * count).reshape(-1, size)]


def fashion(options):
    x, y = fashion_mnist(options.data)
    rows = np.random.default_rng(1).permutation(50_000)
    kernels = {
        "RBF": (sdrm.kernels.RBF(68**0.5), 1),
        "Laplace": (sdrm.kernels.Laplace(11.7), 1),
        "linear": (sdrm.kernels.Linear(), 28),
    }
    for name, (kernel, unit) in kernels.items():
        truth = np.array(FASHION_CURVES[name])
        if options.measure:
            used = np.concatenate([rows[:16_000], np.arange(50_000, 60_000)])
            truth = measure(x[used].astype(float) / unit, y[used], kernel, FASHION_SAMPLES, RIDGES)
        pilots = blocks(x[rows[:20_000]] / unit, y[rows], 2000, 10)
        yield score(name, pilots, kernel, FASHION_SAMPLES, RIDGES, truth)


def held_out_tasks(cache: Path) -> Iterator[tuple]:
    """The name, centred x and y, and kernel of each: a table's first target, and the texts."""
    families = itertools.cycle([sdrm.kernels.RBF, sdrm.kernels.Laplace])
    for task in tasks.tables({k: v[:2] for k, v in tasks.UNSEEN.items()}):
        if task.kind == "table":
            x, y = tasks.models(task)["linear"][1], coded(task.y, task.classes)
            kernel = next(families)(float(np.median(pdist(x[:1000]))))
            yield f"{task.name}, {type(kernel).__name__}", x, y - y.mean(axis=0), kernel
    for source in "packages", "verses", "fortunes":
        x, labels = embedded(source, cache)
        y = coded(labels, True)
        yield f"{source}, Linear", x.astype(float), y - y.mean(axis=0), sdrm.kernels.Linear()


def held_out(options):
    samples = np.array([1000, 2000, 4000, 8000])
    options.data.mkdir(parents=True, exist_ok=True)
    for name, x, y, kernel in held_out_tasks(options.data):
        ridges = RIDGES * np.diag(kernel(x[:1000], x[:1000])).mean()
        saved = options.data / f"{name}.npy"
        if options.measure or not saved.exists():
            np.save(saved, measure(x, y, kernel, samples, ridges))
        yield score(name, blocks(x, y, 1000, 5), kernel, samples, ridges, np.load(saved))


def report(scores: pd.DataFrame) -> None:
    summary = dict.fromkeys([*METHODS, "covered"], "mean") | {"half-width": "median"}
    far = scores[scores.ratio == 8]
    print("In %: mean error, coverage and median half-width of the 90% intervals.")
    print("\nAt 8 times the pilot:")
    print(far.groupby(["task", "ridge"], sort=False).agg(summary).round(1).to_string())
    ranges = {
        "up to the pilot": scores[scores.ratio <= 1],
        "2 to 8 times": scores[scores.ratio > 1],
        "8 times": far,
        "all sizes": scores,
    }
    print("\nOver all curves:")
    print(pd.DataFrame({k: v.agg(summary) for k, v in ranges.items()}).T.round(1).to_string())


if __name__ == "__main__":
    suites = {"fashion": fashion, "held-out": held_out}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--data", type=Path, metavar="DIR", required=True)
    parser.add_argument("--measure", action="store_true", help="fit the true curves anew")
    arguments = parser.parse_args()
    report(pd.concat(suites[arguments.suite](arguments)))
