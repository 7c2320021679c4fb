"""What do schedules, momentum and the logistic loss cost, and do they hold on real images?

    python benchmarks/practice.py
    python benchmarks/practice.py --data /usr/share/datasets/fashion-mnist

The second trains linear probes on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017).
"""

import argparse
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from first_call import run
from sklearn.linear_model import LogisticRegression, Ridge
from timing import machine, once, warm
from training_time import trained

import sdrm

SIZE, STEPS, RIDGE = 1000, 10_000, 1e-3
BATCH, RUNS = 32, 8
SET_UP = """
import jax, numpy as np, optax, sdrm
task = sdrm.Task.power_law(1.5, 0.5, 200, noise=0.1)
def curve(rate):
    rule = optax.sgd(optax.cosine_decay_schedule(rate, 1000), momentum=0.9)
    optimizer = sdrm.Optax(rule, [10, 100, 1000], 8)
    return sdrm.predict_training(task, 400, 0, optimizer=optimizer).test_error.sum()
def logistic(ridge):
    samples = np.geomspace(10, 1e4, 100)
    return sdrm.predict_classification(task, samples, ridge, loss="logistic").log_loss.sum()
"""
FIRST_CALLS = [
    *(f"{f}(0.05)" for f in ("curve", "jax.jit(curve)", "jax.jit(jax.grad(curve))")),
    *(f"{f}(1e-3)" for f in ("logistic", "jax.jit(logistic)", "jax.jit(jax.grad(logistic))")),
    "sdrm.best_schedule(task, 1000, batch_size=4)",
]


def rule_of(rate: float, steps: int) -> optax.GradientTransformation:
    return optax.sgd(optax.cosine_decay_schedule(rate, steps), momentum=0.9)


def cost() -> None:
    k, rng = np.arange(1.0, SIZE + 1), np.random.default_rng(0)
    task, layers = sdrm.Task.from_spectrum(k**-1.4, k**-1.7, noise=0.01), [sdrm.GaussianLayer(SIZE)]
    white = rng.normal(size=(SIZE, SIZE))
    x, y = white * k**-0.7 @ rng.normal(size=(SIZE, SIZE)) / SIZE**0.5, white @ k**-0.85
    steps = np.unique(np.geomspace(1, STEPS, 125).round()).astype(int)
    real = functools.partial(trained, jnp.asarray(x), jnp.asarray(y), rule_of(0.5, STEPS), key=None)
    once(lambda: real(0 * steps))
    training = once(lambda: real(steps))
    print(f"one real run of {STEPS:,} full-batch steps, compiled: {training:.2f} s")

    def curve(rate):
        optimizer = sdrm.Optax(rule_of(rate, STEPS), steps)
        return sdrm.predict_training(task, SIZE, 0, layers, optimizer=optimizer)

    def report(name: str, call, argument: float, baseline: float) -> None:
        call(argument).raise_if_failed()
        for route, own in ("bare", call), ("under jit", jax.jit(call)):
            ours = warm(functools.partial(own, argument))
            print(f"{name}, {route}: {1e3 * ours:.0f} ms, {baseline / ours:.0f} times as fast")

    report(f"{len(steps)} places of its curve", curve, 0.5, training)

    sizes = np.geomspace(100, 10_000, 100).round().astype(int)
    white, fresh = rng.normal(size=(2, sizes[-1], SIZE))
    (x, y), (tests, truth) = (
        (z * k**-0.7, np.sign(z @ k**-0.85 + 0.1 * rng.normal(size=len(z)))) for z in (white, fresh)
    )
    # Newer releases take alpha in place of its inverse, C.
    name, power = ("alpha", 1) if "alpha" in LogisticRegression().get_params() else ("C", -1)
    strengths = [{name: (size * RIDGE) ** power} for size in sizes]
    models = [LogisticRegression(**each, fit_intercept=False) for each in strengths]
    fits = once(lambda: [m.fit(x[:n], y[:n]) and None for m, n in zip(models, sizes, strict=True)])
    print(f"a logistic fit by scikit-learn at 100 sizes up to {sizes[-1]:,}: {fits:.1f} s")
    logistic = functools.partial(sdrm.predict_classification, task, sizes, loss="logistic")
    report("their curve", logistic, RIDGE, fits)
    losses = [np.logaddexp(0, -truth * m.decision_function(tests)).mean() for m in models]
    gap = np.median(abs(logistic(RIDGE).log_loss / np.array(losses) - 1))
    print(f"its median gap in log loss: {gap:.1%}")


def first_calls() -> None:
    imports = min(run("-c", SET_UP)[0] for _ in range(2))
    print(f"imports and the task: {imports:.1f} s; then, in a fresh process and in float32:")
    for call in FIRST_CALLS:
        print(f"  {call}: {run('-c', f'{SET_UP}jax.block_until_ready({call})')[0] - imports:.1f} s")


def digits() -> None:
    (x, y), rng = sdrm.load_digits(), np.random.default_rng(0)
    x, y = np.c_[x, np.ones(len(x))], y.argmax(1)
    for name, rows, positive in (
        ("3 and 8", (y == 3) | (y == 8), y == 3),
        ("8 and the rest", y >= 0, y == 8),
        ("even and odd", y >= 0, y % 2 == 0),
    ):
        inputs, labels = x[rows], 2.0 * positive[rows] - 1
        task = sdrm.Task.from_data(inputs, labels)
        for size in (40, 150):
            draws = rng.integers(len(inputs), size=(200, size))
            model = Ridge(size * 0.03, fit_intercept=False)
            outputs = [model.fit(inputs[i], labels[i]).predict(inputs) for i in draws]
            clusters, signs = (
                sdrm.predict_classification(task, size, 0.03, labels=each).error_rate
                for each in ("clusters", "sign")
            )
            real = np.mean(np.sign(outputs) != labels)
            print(
                f"{name}, {size} rows: real {real:.1%}, clusters {clusters:.1%}, signs {signs:.1%}"
            )


def fashion(folder: Path) -> None:
    from forecast_data import fashion_mnist

    x, y = (each.astype(float) for each in fashion_mnist(folder))
    task, rng = sdrm.Task.from_data(x, y), np.random.default_rng(0)
    second, crossed = x.T @ x / len(x), x.T @ y / len(x)
    rate = float(sdrm.largest_learning_rate(task, np.inf, batch_size=BATCH)) / 20
    rule = optax.sgd(optax.warmup_cosine_decay_schedule(0, rate, STEPS // 20, STEPS), momentum=0.9)
    stops = np.unique(np.geomspace(1, STEPS, 18).round()).astype(int)

    def test_errors(size: float, seed: int) -> np.ndarray:
        rows = rng.integers(len(x), size=int(size)) if size < np.inf else ...
        data = (jnp.asarray(each[rows], np.float32) for each in (x, y))
        weights = np.asarray(trained(*data, rule, stops, jax.random.key(seed), BATCH), float)
        return np.sum(weights * (second @ weights - 2 * crossed), (1, 2)) + np.sum(y**2) / len(y)

    for size in (1000, 4000, np.inf):
        theory = sdrm.predict_training(task, size, 0, optimizer=sdrm.Optax(rule, stops, BATCH))
        runs = np.array([test_errors(size, seed) for seed in range(RUNS)])
        predicted = np.asarray(theory.raise_if_failed().test_error)
        mean, single = (abs(predicted / each - 1) for each in (runs.mean(0), runs))
        print(
            f"{size:g} images, peak rate {rate:.3g}: at worst {mean.max():.1%} from the mean of "
            f"{RUNS} runs, {mean[-1]:.1%} at the end, and {single.max():.1%} from any one"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of Fashion-MNIST's files")
    folder = parser.parse_args().data
    jax.config.update("jax_enable_x64", True)
    print(machine())
    if folder is None:
        cost()
        first_calls()
        digits()
    else:
        fashion(folder)
