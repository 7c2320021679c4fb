"""Fits the priors by which a kernel's spectrum and target are continued, and ablates each one.

They are scored on the design tasks and on generated ones: by the change in the log squared error
from the pilot at its best ridge, to 8 times the rows and to other ridges.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from forecast_pilots import RIDGES, KernelPilot, kernel_pilot, kernel_pilots, kernel_truth
from forecast_tasks import Task
from scipy.special import zeta

import sdrm
from sdrm._backend.dispatch import eager
from sdrm._forecast import tempering
from sdrm._forecast.calibration import CALIBRATION, MULTIPLE, Priors
from sdrm._forecast.surface import change_at, search_ridges
from sdrm._ridge.dataset import prepare

GAUSSIAN_ROWS, GAUSSIAN_MODES = 600, 6000
# A prior is halved or doubled if that takes this share from the loss.
WORTHWHILE = 0.01


class Case(NamedTuple):
    """`truth` has the log error at the best ridge and each of `ridges`, for both sizes."""

    kind: str
    pilot: KernelPilot
    slope: float
    ridges: np.ndarray
    truth: np.ndarray

    @classmethod
    @eager
    def of(cls, kind: str, pilot: KernelPilot, ridges: np.ndarray, truth: np.ndarray) -> "Case":
        return cls(kind, pilot, tempering.measure_slopes(pilot.found).measured, ridges, truth)


def real_cases(folder: Path) -> Iterator[Case]:
    for task, _, pilot, truths in kernel_pilots(folder):
        if task.kind not in ("rare", "many"):
            kind, ridges = ("tables", []) if task.kind == "table" else ("named", RIDGES)
            yield Case.of(kind, pilot, np.array(ridges), log_errors(truths))


def smooth_cases() -> Iterator[Case]:
    """Waves in a few inputs, of which an RBF kernel learns few modes, and those quickly."""
    rng = np.random.default_rng(0)
    for dim, pace, noise in itertools.product([1, 2, 3], [3, 12], [0.03, 0.3]):
        x = rng.uniform(-1, 1, (3000, dim))
        y = np.sin(pace / dim * x.sum(axis=1)) + noise * rng.normal(size=len(x))
        task = Task("", "", "kernel", x, y, False, "rbf", 200)
        pilot = kernel_pilot(task, 0)
        truths = [kernel_truth(task, pilot, each) for each in (None, *RIDGES)]
        yield Case.of("smooth", pilot, RIDGES, log_errors(truths))


def log_errors(truths: list[tuple]) -> np.ndarray:
    errors = np.array([np.sum((np.array(fits) - y) ** 2, axis=2).mean(1) for y, fits in truths])
    return np.log([errors[:, :-1].mean(axis=1), errors[:, -1]]).T


def gaussian_cases() -> Iterator[Case]:
    """Power laws; and finite ranks, known or not, of a flat spectrum and a falling one."""
    rng, sizes = np.random.default_rng(0), GAUSSIAN_ROWS * np.array([1.0, MULTIPLE])
    endless = itertools.product([(1.2, 1.4), (1.2, 2.2), (2, 1.6), (2, 3)], [0, 0.1], [np.inf], [0])
    finite = itertools.product([(0, 0), (0.7, 1.4)], [0.02, 0.5], [150, 900, 1500], [0, 1])
    for exponents, share, dim, known in itertools.chain(endless, finite):
        spectrum, power = np.arange(1.0, min(dim, GAUSSIAN_MODES) + 1) ** -np.c_[[*exponents]]
        noise, (capacity, decay) = share * power.sum(), exponents
        task, trace, rest = sdrm.Task.from_spectrum(spectrum, power, noise=noise), 0, 0
        if dim == np.inf:
            task = sdrm.Task.power_law(capacity, (decay - 1) / capacity / 2, noise=noise)
            trace, rest = zeta(exponents, GAUSSIAN_MODES + 1)
        z = rng.normal(size=(GAUSSIAN_ROWS, len(power)))
        y = z @ (rng.choice([-1, 1], (len(power), 3)) * np.sqrt(power[:, None]))
        y += np.sqrt(noise + rest) * rng.normal(size=y.shape)
        gram = (z * spectrum) @ z.T + trace * np.eye(len(z))
        data = eager(prepare)(gram, y, "precomputed", dtype=float)
        pilot = eager(KernelPilot.of)(data, y, dim if known else None, (), (None, None))
        surface, fixed = pilot.found.surface, np.append(0, RIDGES)
        ridges = np.vstack([eager(search_ridges)(surface, sizes, None)[0], np.c_[fixed, fixed]])
        truth = sdrm.predict(task, sizes, ridges * surface.length**2).test_error
        yield Case.of("Gaussian", pilot, fixed, np.log(truth))


@eager
def scored(case: Case, priors: Priors, corrected: bool) -> dict:
    """The miss and the 90% band's interval score. Large changes are less sure, and count less."""
    found = case.pilot.under(priors)
    table = found.surface.correction * [corrected, 1]
    found = found._replace(surface=found.surface._replace(correction=table))
    surface = tempering.tempered(found.surface, tempering.slopes_of(found, case.slope), CALIBRATION)
    sizes = surface.pilot_rows * np.array([1.0, MULTIPLE])
    ridges = np.append(search_ridges(surface, sizes, None)[0], case.ridges.repeat(2))
    change = change_at(surface, np.resize(sizes, len(ridges)), ridges, None)
    real, value, down, up = (v[1:] - v[0] for v in (case.truth.ravel(), *change[:3]))
    errors, down, up, weights = (
        real - value,
        abs(down) ** 0.5,
        abs(up) ** 0.5,
        1 / (1 + 2 * abs(real)),
    )
    outside = np.maximum(errors - up, 0) + np.maximum(-errors - down, 0)
    band = weights * (down + up + 20 * outside)
    return {"kind": case.kind, "miss": np.mean(weights * abs(errors)), "band": band.mean()}


def fit_priors(folder: Path) -> tuple[Priors, pd.DataFrame]:
    """One round over the priors, and what turning each off adds to the scores, in percent."""
    cases, priors = [*real_cases(folder), *smooth_cases(), *gaussian_cases()], CALIBRATION.priors

    def scores(priors: Priors, corrected: bool = True) -> pd.Series:
        found = pd.DataFrame(scored(case, priors, corrected) for case in cases)
        return found.groupby("kind").mean().unstack()

    best = scores(priors)
    ablations = {"correction": 100 * (scores(priors, corrected=False) / best - 1)}
    for name, value in priors._asdict().items():
        # Some divide, and cannot be zero.
        ablations[name] = 100 * (scores(priors._replace(**{name: value / 100})) / best - 1)
        for factor in 0.5, 2:
            tried = scores(moved := priors._replace(**{name: factor * value}))
            if np.mean(tried / best) < 1 - WORTHWHILE:
                priors, best = moved, tried
                break
    return priors, pd.DataFrame(ablations).T
