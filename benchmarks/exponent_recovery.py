"""How well are capacity and source recovered, from samples and from published learning curves?

`--data DIR` names a folder with `kernel_curves_simon2023.npz`, the Myrtle-10 learning curves of
Simon et al. (2023), "More is better in modern machine learning".
"""

import argparse
import itertools
import warnings
from pathlib import Path

import jax
import numpy as np

import sdrm

CAPACITIES, SOURCES, NOISES = (1.1, 1.5, 2.0, 2.5), (0.1, 0.45, 0.8), (0.0, 0.01, 0.25)
PUBLISHED = {"cifar10": 0.14, "svhn": 0.20, "mnist": 0.36}


def synthetic(samples: int, resamples: int, random_teacher: bool) -> None:
    """The fit sees only the Gram matrix, so it must find the dimension too."""
    rng, errors, covered, widths, warned = np.random.default_rng(1), [], [], [], 0
    k = np.arange(1.0, 4 * samples + 1)
    for capacity, source, noise in itertools.product(CAPACITIES, SOURCES, NOISES):
        white = rng.normal(size=(samples, k.size))
        teacher = k ** (-0.5 - capacity * source)
        teacher *= rng.normal(size=k.size) if random_teacher else 1
        x, y = white * k ** (-capacity / 2), white @ teacher + rng.normal(0, noise**0.5, samples)
        fit = sdrm.fit_exponents(x @ x.T, y, kernel="precomputed", resamples=resamples)
        truth = np.array([capacity, source])
        low, high = np.transpose([fit.interval("capacity"), fit.interval("source")])
        errors.append(abs([fit.capacity, fit.source] - truth))
        covered.append((low <= truth) & (truth <= high))
        widths.append((high - low) / 2)
        warned += any("does not fit" in warning for warning in fit.warnings)
    print(f"{len(errors)} tasks of {samples} samples; {warned} drew a warning of misfit")
    for column, name in enumerate(("capacity", "source")):
        error, inside, width = (np.array(values)[:, column] for values in (errors, covered, widths))
        print(f"  {name}: median error {np.median(error):.4f}, worst {error.max():.4f}", end="")
        intervals = f"; 90% intervals cover {inside.mean():.0%}, half-width {np.median(width):.4f}"
        print(intervals if resamples else "")


def published(folder: Path) -> None:
    curves = np.load(folder / "kernel_curves_simon2023.npz")
    for name, exponent in PUBLISHED.items():
        samples, trials = (curves[f"{name}_myrtle10__{field}"] for field in ("sizes", "test_mses"))
        fit = sdrm.fit_curve_exponents(samples, trials.mean(axis=0), noise=0)
        low, high = fit.interval("error_exponent")
        print(f"{name}: {fit.error_exponent:.3f} ({low:.3f} to {high:.3f}), published {exponent}")
        print(*(f"  {warning}" for warning in fit.warnings), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="fit the published curves instead")
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--resamples", type=int, default=0, help="20 also checks the intervals")
    parser.add_argument("--random-teacher", action="store_true", help="Gaussian target weights")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", UserWarning)
    if options.data:
        published(options.data)
    else:
        synthetic(options.samples, options.resamples, options.random_teacher)
