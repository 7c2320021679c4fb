"""Is `simulate` bound by its linear algebra, and how does it compare with looping scikit-learn?

python benchmarks/simulation.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import Ridge
from timing import machine, once, warm

import sdrm

DIM, WIDTH, SAMPLES, TRIALS = 2000, 1500, 1000, 4
RIDGES = np.geomspace(1e-6, 1, 50)


@jax.jit
def linear_algebra(x, features, columns):
    """A fit's products and its factorization alone, with nothing sampled."""
    h = x @ features
    _, basis = jnp.linalg.eigh(h @ h.T)
    return features @ (h.T @ (basis @ columns))


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    print(machine())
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


if __name__ == "__main__":
    main()
