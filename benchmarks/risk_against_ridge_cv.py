"""Is `estimate_risk` as exact and as fast as scikit-learn's `RidgeCV` on 100 ridges?"""

import jax
import numpy as np
from sklearn.linear_model import RidgeCV
from timing import machine, once, warm

import sdrm

jax.config.update("jax_enable_x64", True)

RIDGES = np.logspace(-6, 1, 100)
SHAPES = [(200, 20, 1), (1797, 64, 10), (20_000, 100, 1), (2000, 784, 10), (1000, 3000, 1)]


def compare(samples: int, dim: int, outputs: int) -> str:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(samples, dim)) / np.arange(1, dim + 1) ** 0.6
    y = x @ rng.normal(size=(dim, outputs)) + rng.normal(size=(samples, outputs))

    def ours():
        return sdrm.estimate_risk(x, y, RIDGES, intercept=True)

    def theirs(store: bool = False):
        return RidgeCV(samples * RIDGES, store_cv_results=store).fit(x, y)

    first = once(ours)
    expected = theirs(store=True).cv_results_.reshape(samples, outputs, -1).sum(axis=1).mean(axis=0)
    difference = np.max(abs(np.asarray(ours().loo) / expected - 1))
    seconds, baseline = warm(ours, repeats=3), warm(theirs, repeats=3)
    return (
        f"{samples:>7} {dim:>5} {outputs:>7} {difference:>10.1e} {first:>10.2f} "
        f"{seconds:>8.4f} {baseline:>9.4f} {baseline / seconds:>7.1f}x"
    )


if __name__ == "__main__":
    print(machine())
    print("samples   dim outputs difference first call  sdrm, s RidgeCV, s speed-up")
    for shape in SHAPES:
        print(compare(*shape), flush=True)
