"""What bounds `simulate`, and how does it compare with plain JAX and scikit-learn?

python benchmarks/simulation.py
"""

import itertools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import Ridge
from timing import machine, once, warm

import sdrm

DIM, WIDTH, SAMPLES, TRIALS = 2000, 1500, 1000, 4
RIDGES = np.geomspace(1e-6, 1, 50)

# The first call of a process, at the last `count` of 20 sizes, with imports left out.
FIRST_CURVE = """
import sys, time, jax, numpy as np, sdrm
from sdrm import GaussianLayer, Task, simulate
from sdrm._simulation import grid
jax.config.update("jax_enable_x64", True)
along, count, route = sys.argv[1], int(sys.argv[2]), sys.argv[3]
if route == "compiled":
    grid._MANY_FITS, grid._SMALL_FIT_BYTES = 0, np.inf
sizes = np.arange(5.0, 101, 5)[-count:]
samples, width = (sizes, 72) if along == "samples" else (48, sizes)
k = np.arange(1.0, 97)
start = time.perf_counter()
task = Task.from_spectrum(k**-1.2, k**-1.6, noise=0.1)
jax.block_until_ready(simulate(task, samples, 1e-3, [GaussianLayer(width)], key=0))
print(time.perf_counter() - start)
"""


@jax.jit
def linear_algebra(x, features, columns):
    """A fit's products and its factorization alone, with nothing sampled."""
    h = x @ features
    _, basis = jnp.linalg.eigh(h @ h.T)
    return features @ (h.T @ (basis @ columns))


def large_fits() -> None:
    k = np.arange(1.0, DIM + 1)
    task, layers = sdrm.Task.from_spectrum(k**-1.2, k**-1.6, noise=0.1), [sdrm.GaussianLayer(WIDTH)]
    rng = np.random.default_rng(0)

    def simulate():
        return sdrm.simulate(task, SAMPLES, RIDGES, layers, key=0, trials=TRIALS, decompose=False)

    def looped():
        errors = []
        for _ in range(TRIALS):
            white, features = (
                rng.normal(size=(SAMPLES, DIM)),
                rng.normal(size=(DIM, WIDTH)) / WIDTH**0.5,
            )
            h, y = white * k**-0.6 @ features, white @ k**-0.8 + 0.1**0.5 * rng.normal(size=SAMPLES)
            fits = [Ridge(SAMPLES * ridge, fit_intercept=False).fit(h, y).coef_ for ridge in RIDGES]
            errors.append(np.sum((fits @ features.T * k**-0.6 - k**-0.8) ** 2, 1))
        return np.mean(errors, 0)

    ours, theory = warm(simulate, 3), sdrm.predict(task, SAMPLES, RIDGES, layers).excess_error
    theirs = []
    seconds = once(lambda: theirs.append(looped()))
    gaps = [
        np.mean(abs(errors / theory - 1)) for errors in (simulate().mean.excess_error, theirs[0])
    ]
    print(
        f"{TRIALS} trials at {len(RIDGES)} ridges: {ours:.2f} s, {seconds / ours:.1f} times as "
        f"fast as scikit-learn's Ridge; they are {gaps[0]:.1%} and {gaps[1]:.1%} from theory"
    )
    shapes = (SAMPLES, DIM), (DIM, WIDTH), (SAMPLES, 2 * len(RIDGES))
    matrices = [jnp.asarray(rng.normal(size=shape)) for shape in shapes]
    share = TRIALS * warm(lambda: linear_algebra(*matrices)) / ours
    print(f"its products and factorizations, timed alone, are {share:.0%} of its time")


def first_curves() -> None:
    for route, along in itertools.product(("chosen", "compiled"), ("samples", "width")):
        one, twenty = (
            float(subprocess.check_output([sys.executable, "-c", FIRST_CURVE, along, count, route]))
            for count in ("1", "20")
        )
        print(
            f"a first curve of 20 values of {along}, by the {route} route: {twenty:.2f} s, "
            f"{twenty / one:.1f} times as long as its largest alone"
        )


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    print(machine())
    large_fits()
    first_curves()


if __name__ == "__main__":
    main()
