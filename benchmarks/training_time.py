"""What does a training curve cost, and does it hold on real images?

    python benchmarks/training_time.py
    python benchmarks/training_time.py --data /usr/share/datasets/fashion-mnist

The second trains linear probes on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), and draws the
picture in the guide.
"""

import argparse
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from first_call import run
from timing import machine, once, warm

import sdrm

SIZE, REAL_STEPS = 1000, 10_000
FIRST_CURVE = """
import numpy as np, sdrm
k, steps = np.arange(1.0, 1001), np.geomspace(1, 1e6, 100)
task = sdrm.Task.from_spectrum(k**-1.4, k**-1.7, noise=0.01)
sdrm.predict_training(task, 1000, 0, [sdrm.GaussianLayer(1000)], optimizer=sdrm.SGD(steps, 0.5, 8))
"""
BATCH, RUNS = 32, 4
STOPS = np.unique(np.geomspace(1, 50_000, 18).round()).astype(int)


@functools.partial(jax.jit, static_argnames=["optimizer", "batch"])
def trained(x, y, optimizer, stops, key, batch=None):
    """The weights of a linear probe at each of `stops`, on batches or on all the rows."""

    def step(index, state):
        weights, memory = state
        rows = ...
        if batch is not None:
            rows = jax.random.randint(jax.random.fold_in(key, index), (batch,), 0, len(x))
        misfit = x[rows] @ weights - y[rows]
        updates, memory = optimizer.update((misfit.T @ x[rows]).T / len(misfit), memory)
        return optax.apply_updates(weights, updates), memory

    def stretch(state, ends):
        state = jax.lax.fori_loop(*ends, step, state)
        return state, state[0]

    start = jnp.zeros((x.shape[1], *y.shape[1:]), x.dtype)
    ends = jnp.pad(stops[:-1], (1, 0)), stops
    return jax.lax.scan(stretch, (start, optimizer.init(start)), ends)[1]


def cost() -> None:
    imports, first = (
        min(run("-c", x)[0] for _ in range(2)) for x in ("import jax.numpy", FIRST_CURVE)
    )
    print(f"a first curve of SGD: {first:.2f} s from launch, {first / imports:.2f} imports of JAX")

    k, steps = np.arange(1.0, SIZE + 1), np.geomspace(1, 1e6, 100)
    task, layers = sdrm.Task.from_spectrum(k**-1.4, k**-1.7, noise=0.01), [sdrm.GaussianLayer(SIZE)]
    rng = np.random.default_rng(0)
    white = rng.normal(size=(SIZE, SIZE))
    x, y = white * k**-0.7 @ rng.normal(size=(SIZE, SIZE)) / SIZE**0.5, white @ k**-0.85
    real = functools.partial(trained, jnp.asarray(x), jnp.asarray(y), optax.sgd(0.5), key=None)
    once(lambda: real(np.array([1])))
    training = once(lambda: real(np.array([REAL_STEPS])))
    print(f"one real run of {REAL_STEPS:,} steps of gradient descent, compiled: {training:.2f} s")

    def converged(samples):
        return sdrm.predict(task, samples, 1e-4, layers)

    def curve(steps, batch=None):
        optimizer = sdrm.SGD(steps, 0.5, batch) if batch else sdrm.GradientDescent(steps, 0.5)
        return sdrm.predict_training(task, SIZE, 0, layers, optimizer=optimizer)

    for route, wrap in ("bare", lambda call: call), ("under jit", jax.jit):
        yardstick = warm(functools.partial(wrap(converged), steps), 15)
        for name, batch in ("gradient descent", None), ("SGD", 8):
            call = wrap(functools.partial(curve, batch=batch))
            ours, later, wider = (
                warm(functools.partial(call, x), 9) for x in (steps, 1e6 * steps, steps**2)
            )
            print(
                f"100 points to 1e6 steps of {name}, {route}: {1e3 * ours:.1f} ms, "
                f"{training / ours:.0f} times as fast as the real run, {ours / yardstick:.1f} "
                f"times predict; from 1e6 to 1e12 steps {later / ours:.2f} times as long, and "
                f"from 1 to 1e12 {wider / ours:.2f}"
            )


def fashion(folder: Path, picture: Path) -> None:
    from forecast_data import fashion_mnist

    x, y = fashion_mnist(folder)
    x, y = x.astype(float), y.astype(float)
    task, rng = sdrm.Task.from_data(x, y), np.random.default_rng(0)
    second, crossed = x.T @ x / len(x), x.T @ y / len(x)
    rate = float(sdrm.largest_learning_rate(task, np.inf, batch_size=BATCH)) / 4
    rule = optax.sgd(rate)
    sizes, steps = np.array([1000, 4000, np.inf]), np.geomspace(1, STOPS[-1], 100)
    line, theory = (
        sdrm.predict_training(
            task, sizes[:, None], 0, optimizer=sdrm.SGD(at, rate, BATCH)
        ).test_error
        for at in (steps, STOPS)
    )

    def test_errors(size: float, seed: int) -> np.ndarray:
        rows = rng.integers(len(x), size=int(size)) if size < np.inf else ...
        data = (jnp.asarray(each[rows], np.float32) for each in (x, y))
        weights = np.asarray(trained(*data, rule, STOPS, jax.random.key(seed), BATCH), float)
        return np.sum(weights * (second @ weights - 2 * crossed), (1, 2)) + np.sum(y**2) / len(y)

    real = np.array([[test_errors(size, seed) for seed in range(RUNS)] for size in sizes])
    for size, runs, predicted in zip(sizes, real, np.asarray(theory), strict=True):
        mean, single = (abs(predicted / x - 1).max() for x in (runs.mean(0), runs))
        print(
            f"{size:g} images, rate {rate:.3g}: at worst {mean:.1%} from the mean of {RUNS} runs, "
            f"and {single:.1%} from any one"
        )
    ax = sdrm.plot.learning_curve(
        steps,
        line,
        measured=real.mean(1),
        stderr=real.std(1, ddof=1) / RUNS**0.5,
        measured_at=STOPS,
        label=["1,000 images", "4,000 images", "fresh images at every step"],
        xlabel="steps of SGD",
        title="A linear probe on Fashion-MNIST: theory (lines) and real runs (points)",
    )
    ax.figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of Fashion-MNIST's files")
    folder = parser.parse_args().data
    jax.config.update("jax_enable_x64", True)
    print(machine())
    if folder is None:
        cost()
    else:
        fashion(folder, Path(__file__).parents[1] / "docs" / "assets" / "training-fashion.png")
