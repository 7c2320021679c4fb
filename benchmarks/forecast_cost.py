"""Does a forecast from 2,000 rows cost less than the one fit at 16,000 that it stands for?

    python benchmarks/forecast_cost.py

The fit is the cheapest exact one: a Gram matrix from one product, then LAPACK's Cholesky in place.
Neither time depends on the values, so the rows are random, with Fashion-MNIST's shape.
"""

import jax
import numpy as np
import scipy.linalg
from timing import machine, once, warm

import sdrm

jax.config.update("jax_enable_x64", True)

PILOT, TARGET, DIM, OUTPUTS, RIDGE = 2000, 16_000, 784, 10, 1e-6


def fit(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x = x / np.sqrt(2 * DIM)
    gram, halves = x @ x.T, np.sum(x**2, axis=1) / 2
    gram -= halves
    gram -= halves[:, None]
    np.exp(gram, out=gram)
    gram[np.diag_indices(len(x))] += len(x) * RIDGE
    factor = scipy.linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, y, check_finite=False)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x = rng.standard_normal((TARGET, DIM))
    y = np.tanh(x[:, :OUTPUTS])

    def forecast():
        return sdrm.forecast(x[:PILOT], y[:PILOT], kernel="rbf").predict(TARGET)

    cold, warmed, fitted = once(forecast), warm(forecast, repeats=3), once(lambda: fit(x, y))
    print(machine())
    print(f"forecast from {PILOT:,} rows, best ridge: {warmed:.2f} s (first call {cold:.1f} s)")
    print(f"one RBF fit to {TARGET:,} rows: {fitted:.1f} s, or {fitted / warmed:.1f} times as long")
