"""How does `stochastic_gcv` compare with a full decomposition, in time and in its answer?"""

import argparse
import time

import jax
import numpy as np
from timing import machine

import sdrm

RIDGES = np.logspace(-5, -1, 5)


def compare(samples: int) -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(samples, 64)) / np.arange(1, 65) ** 0.6
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + rng.normal(0, 0.3, samples)
    start = time.perf_counter()
    stochastic = sdrm.stochastic_gcv(x, y, RIDGES, kernel="rbf")
    middle = time.perf_counter()
    exact = np.asarray(sdrm.estimate_risk(x, y, RIDGES, kernel="rbf").gcv)
    seconds, baseline = middle - start, time.perf_counter() - middle
    print(f"{samples} samples, compilation included: {seconds:.1f} s ({stochastic.passes} passes)")
    print(f"against {baseline:.1f} s for the decomposition, a ratio of {baseline / seconds:.1f}")
    print("   ridge  exact GCV  relative error  relative stderr")
    for ridge, truth, gcv, stderr in zip(
        RIDGES, exact, stochastic.gcv, stochastic.stderr, strict=True
    ):
        print(f"{ridge:8.0e} {truth:10.5f} {gcv / truth - 1:15.1e} {stderr / truth:16.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=6000)
    jax.config.update("jax_enable_x64", True)
    print(machine())
    compare(parser.parse_args().samples)
