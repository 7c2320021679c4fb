"""How near does large work come to what the device allows?

    python benchmarks/large_work.py [grid] [sweep] [simulate] [data]

A CPU gets smaller sizes than an accelerator.
"""

import functools
import sys
import warnings

import baselines
import jax
import jax.numpy as jnp
import numpy as np
from timing import machine, once, warm

import sdrm

NOISE = 0.01
ON_CPU = jax.default_backend() == "cpu"


def axes(side: int, most: float) -> list[jax.Array]:
    sizes = np.geomspace(10, most, side)
    each = sizes[:, None, None], 1.1 * sizes[:, None], np.geomspace(1e-10, 1, side)
    return [jnp.asarray(x) for x in each]


def predict(task, samples, width, ridge):
    return sdrm.predict(task, samples, ridge, [sdrm.GaussianLayer(width)])


def grid() -> None:
    k = np.arange(1.0, 10**5 + 1)
    task = sdrm.Task.from_spectrum(k**-1.5, k**-2.2, noise=NOISE)
    million = axes(100, 1e6)
    flat = [x.ravel() for x in jnp.broadcast_arrays(*million)]
    for name, points in {"on three axes": million, "in a row": flat}.items():
        bare, compiled = (
            warm(functools.partial(call, task, *points), 15) for call in (predict, jax.jit(predict))
        )
        print(
            f"a plain predict of 10⁶ points {name}: {1e3 * bare:.1f} ms, "
            f"{bare / compiled:.1f} times as long as under jit"
        )
    side = 100 if ON_CPU else 400
    points, kernel = axes(side, 1.5e4), baselines.lean_kernel(k**-1.5, k**-2.2, NOISE)
    ours, bare = warm(lambda: predict(task, *points)), warm(lambda: kernel(*points))
    gap = jnp.max(abs(kernel(*points)["test_error"] / predict(task, *points).test_error - 1))
    print(
        f"{side**3:.1e} points, all fields: {1e3 * ours:.1f} ms, {ours / bare:.2f} times as long "
        f"as a bare kernel for this one model, and within {gap:.0e} of it"
    )


def sweep() -> None:
    task, side = sdrm.Task.power_law(1.5, 0.4, noise=NOISE), 200 if ON_CPU else 1000
    samples, width, ridge = (np.ravel(x) for x in axes(side, 1e6))

    def reduced():
        options = {"fields": ["test_error"], "reduce": {"ridge": "best"}}
        return sdrm.sweep(task, samples, ridge, [sdrm.GaussianLayer(width)], **options).test_error

    alone, points = jax.jit(lambda *points: predict(task, *points).test_error), axes(side // 2, 1e6)
    ours, plain = warm(lambda: reduced().values, 3), 8 * warm(lambda: alone(*points))
    best = sdrm.predict(task, samples[7], ridge, [sdrm.GaussianLayer(width[-7])]).test_error.min()
    gap = abs(reduced().sel(samples=samples[7], width=width[-7]).item() / best - 1)
    print(
        f"a sweep of {side**3:.0e} points, reduced to the best ridge: {ours:.2f} s, "
        f"{ours / plain:.1f} times the time per point of a jitted test_error; within {gap:.0e}"
    )


def simulate() -> None:
    sizes = (128, 96, 64, 2048), (512, 384, 256, 256), (4096, 3072, 2048, 8)
    for x64 in True, False:
        with jax.enable_x64(x64):
            for dim, width, samples, trials in sizes[: 1 if ON_CPU else None]:
                fits(dim, width, samples, trials)


def fits(dim: int, width: int, samples: int, trials: int) -> None:
    k, ridges = np.arange(1.0, dim + 1), np.geomspace(1e-4, 1, 8)
    task, layers = sdrm.Task.from_spectrum(k**-1.2, k**-1.6, noise=0.1), [sdrm.GaussianLayer(width)]
    spread, teacher = jnp.asarray(k**-0.6), jnp.asarray(k**-0.8)

    def trial(key):
        """The excess errors alone."""
        shapes = (samples, dim), (dim, width), (samples,)
        white, weights, noise = map(jax.random.normal, jax.random.split(key, 3), shapes)
        features = weights * spread[:, None] / width**0.5
        h, y = white @ features, white @ teacher + 0.1**0.5 * noise
        shifted = h @ h.T + jnp.asarray(samples * ridges)[:, None, None] * jnp.eye(samples)
        duals = jax.vmap(lambda x: jax.scipy.linalg.solve(x, y, assume_a="pos"))(shifted)
        return jnp.sum((features @ (h.T @ duals.T) - teacher[:, None]) ** 2, 0)

    @jax.jit
    def plain(key):
        with jax.default_matmul_precision("highest"):
            return jax.vmap(trial)(jax.random.split(key, trials)).mean(0)

    def ours():
        return sdrm.simulate(task, samples, ridges, layers, key=0, trials=trials, decompose=False)

    key = jax.random.key(0)
    seconds, gap = warm(ours, 5), np.mean(abs(ours().mean.excess_error / plain(key) - 1))
    print(
        f"simulate, {trials:,} trials at D, N, P = {dim}, {width}, {samples} in {spread.dtype}: "
        f"{1e3 * seconds:.1f} ms, {seconds / warm(lambda: plain(key), 5):.1f} times as long as a "
        f"plain vmap with Cholesky; their means differ by {gap:.1%}"
    )


def data() -> None:
    rng, rows = np.random.default_rng(0), 2500 if ON_CPU else 10_000
    x = rng.normal(size=(rows, 512)) * np.arange(1.0, 513) ** -0.6
    y = np.tanh(x @ rng.normal(size=(512, 10))) + 0.1 * rng.normal(size=(rows, 10))
    warnings.filterwarnings("ignore", "a power law does not fit")
    jobs = {
        "an RBF forecast": lambda: sdrm.forecast(x, y, kernel="rbf").predict(8 * rows).test_error,
        "fit_exponents": lambda: sdrm.fit_exponents(x, y[:, 0], kernel="rbf").capacity,
    }
    for name, job in jobs.items():
        first, again = once(job), once(job)
        print(f"{name} from {rows:,} rows: {first:.1f} s at first, then {again:.1f} s")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print(machine())
    parts = {part.__name__: part for part in (grid, sweep, simulate, data)}
    for name in sys.argv[1:] or parts:
        parts[name]()
