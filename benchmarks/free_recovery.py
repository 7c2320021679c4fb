"""How well `recover_spectrum` undoes sampling, at D = 500.

It prints the recovered spectrum's Wasserstein distance to the truth as a fraction of the sample
spectrum's, and the mean absolute error of the recovered log eigenvalues.
"""

import argparse

import jax
import numpy as np

from sdrm import free

jax.config.update("jax_enable_x64", True)
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--draws", type=int, default=3)
draws = parser.parse_args().draws

DIM = 500
RANKS = np.arange(1.0, DIM + 1)
POPULATIONS = {
    "levels 10, 3, 1": np.repeat([10.0, 3.0, 1.0], [200, 200, 100]),
    "levels 10, 5.5, 1": np.repeat([10.0, 5.5, 1.0], [166, 167, 167]),
    "uniform on [1, 10]": np.linspace(10, 1, DIM),
    "k^-1": 1 / RANKS,
    "k^-2": RANKS**-2,
}


def errors(truth, samples, seed):
    x = np.random.default_rng(seed).normal(size=(samples, DIM)) * np.sqrt(truth)
    sample = np.linalg.eigvalsh(x.T @ x / samples)[::-1]
    recovered = np.asarray(free.recover_spectrum(sample, samples).eigenvalues)
    fraction = abs(recovered - truth).sum() / abs(sample - truth).sum()
    return fraction, abs(np.log(recovered / truth)).mean()


for name, truth in POPULATIONS.items():
    for ratio in (0.5, 2):
        fraction, log_error = np.transpose(
            [errors(truth, int(DIM / ratio), s) for s in range(draws)]
        )
        print(
            f"{name:<19} D/P {ratio:<4} distance {fraction.mean():.2f} (worst {fraction.max():.2f})"
            f"  log error {log_error.mean():.3f}",
            flush=True,
        )
