"""Making a forecast from a pilot sample."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from sdrm._inference.forecasting.correction import estimate_correction
from sdrm._inference.forecasting.pilot import Pilot, measure_pilot
from sdrm._inference.forecasting.result import Forecast
from sdrm._inference.forecasting.spectrum import estimate_spectra
from sdrm._inference.forecasting.surface import Surface
from sdrm._inference.forecasting.target import estimate_targets
from sdrm._model.dataset import Dataset, KernelLike, prepare, require_eager
from sdrm._model.kernels import NNGP, NTK, RBF, Laplace, Polynomial
from sdrm._numerics.arguments import as_count, as_float
from sdrm._numerics.ridge_path import RidgePath

LEAST_ROWS, _MOST_DECOMPOSED, _MOST_ENTRIES = 20, 10_000, 10**8
_FEW_ROWS = 200
# Which spectrum and which target make each of the surface's five tasks.
_SPECTRA, _TARGETS = [0, 0, 0, 1, 2], [0, 1, 2, 0, 0]


def forecast(
    x: Float[ArrayLike, "P D"],
    y: Any,
    *,
    kernel: KernelLike = "linear",
    classes: bool = False,
    intercept: bool = False,
    rank: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Forecast:
    r"""From a pilot sample, forecast the test error of ridge or kernel regression at any size.

    One decomposition gives the pilot's leave-one-out error at every ridge, and with it the
    population's modes learned, $n(\kappa)$, and bias plus noise, $S(\kappa)$, as far as the pilot
    resolves them. Both are continued from there, and the theory gives $S / (1 - \gamma)$ at any
    samples, ridge and width. Eager, and always fitted in float64.

    Args:
        x: one row per sample, or the Gram matrix if the kernel is "precomputed". Rows must be
            independent draws from the population. A kernel takes 20 to 10,000 of them; the linear
            one takes more, up to 10⁸ entries in all.
        y: targets of shape (P,) or (P, outputs), or class labels. Text is always labels.
        kernel: a name, a function or an object from `sdrm.kernels`.
        classes: whether numeric `y` holds class labels, to be fitted one-hot.
        intercept: whether the fits have an unpenalized constant.
        rank: the number of features behind a kernel that is a function, a model or precomputed,
            if it is finite. By default it is inferred, which works up to about 3P.
        progress: called with the number of steps done and their total.
    """
    require_eager("forecast", x, y, kernel)
    rank = None if rank is None else as_count("rank", rank)
    report = progress or (lambda done, total: None)
    with jax.enable_x64(True):
        data = prepare(x, y, kernel, classes=classes, dtype=jnp.float64)
        _require_size(data)
        report(0, 3)
        path = data.ridge_path(intercept=bool(intercept))
        _require_variation(data, path)
        report(1, 3)
        pilot = measure_pilot(path)
        report(2, 3)
        distinct = len({row.tobytes() for row in np.asarray(data.x)})
        most_modes = _most_modes(data, path, distinct, rank)
        # Features are decomposed without squaring, so their round-off is far below any ridge.
        round_off = 0.0 if data.linear else 10 * float(path.resolution)

    spectra = estimate_spectra(pilot, most_modes)
    targets = estimate_targets(pilot, spectra)
    correction = estimate_correction(pilot, spectra, targets)
    surface = Surface(
        *map(
            _weakly_typed,
            (
                spectra.eigenvalues,
                spectra.multiplicities[_SPECTRA],
                targets.power[_TARGETS],
                targets.noise[_TARGETS],
                correction.table,
                data.samples,
                max(correction.least_kappa, round_off),
            ),
        )
    )
    report(3, 3)
    loo = _weakly_typed(pilot.error.min())
    notes = _notes(pilot, distinct, np.asarray(data.y), bool(intercept))
    return Forecast(data.kernel, data.samples, loo, notes, surface)


def most_rows(dim: int, *, linear: bool) -> int:
    """The largest pilot that is decomposed."""
    return max(_MOST_ENTRIES // dim, _MOST_DECOMPOSED) if linear else _MOST_DECOMPOSED


def _require_size(data: Dataset) -> None:
    most = most_rows(data.x[0].size, linear=data.linear)
    if not LEAST_ROWS <= data.samples <= most:
        advice = "; forecast from a random subset" if data.samples > most else ""
        raise ValueError(
            f"a pilot must have {LEAST_ROWS} to {most:,} rows with this kernel, "
            f"got {data.samples:,}{advice}"
        )


def _weakly_typed(values: Any) -> jax.Array:
    """An array that adopts the precision of the question asked."""
    return as_float("forecast", np.asarray(values).tolist())


def _require_variation(data: Dataset, path: RidgePath) -> None:
    if not np.any(path.eigenvalues):
        raise ValueError("x gives a kernel of zeros, so no fit can learn anything")
    if not np.ptp(np.asarray(data.y), axis=0).any():
        raise ValueError("y is the same in every row, so there is no error to forecast")


def _most_modes(data: Dataset, path: RidgePath, distinct: int, rank: int | None) -> float | None:
    """The population's rank, with the intercept's mode, or None if nothing tells it."""
    seen, dim = int(np.count_nonzero(path.eigenvalues)), data.x[0].size
    if rank is not None and rank < seen:
        raise ValueError(f"rank must be at least the pilot's own, which is {seen:,}, got {rank:,}")
    if rank is None:
        if isinstance(data.kernel, RBF | Laplace | NNGP | NTK):
            return np.inf
        if isinstance(data.kernel, Polynomial):
            degree, constant = data.kernel.degree, bool(data.kernel.offset > 0)
            rank = math.comb(dim + constant + degree - 1, degree)
        elif data.linear:
            rank = dim
        # With rows to spare, the pilot has seen every feature that is not dead or redundant.
        if seen < distinct / 2 or (rank is not None and rank < distinct):
            rank = seen
    return None if rank is None else float(rank + path.intercept)


def _notes(pilot: Pilot, distinct: int, y: np.ndarray, intercept: bool) -> tuple[str, ...]:
    rows = pilot.samples + 1
    losses = np.sort(pilot.losses[np.argmin(pilot.error)])
    worst = max(rows // 100, 1)
    share = losses[-worst:].sum() / losses.sum()
    constant_error, offset = y.var(axis=0).sum(), np.sum(y.mean(axis=0) ** 2)
    no_gain = pilot.error.min() > 0.98 * constant_error
    off_centre = not intercept and offset > 0.1 * constant_error
    notes = {
        f"The pilot has only {rows} rows, and intervals from fewer than {_FEW_ROWS} are rough.": (
            rows < _FEW_ROWS
        ),
        f"{1 - distinct / rows:.0%} of the rows repeat another row's inputs. If new data will "
        "not repeat them, the forecast is too low.": distinct < 0.95 * rows,
        f"The worst {worst} of the {rows:,} rows hold {share:.0%} of the error. Rarer and worse "
        "rows may be missing from the pilot, and the interval cannot allow for them.": share > 0.4,
        "No ridge does clearly better on the pilot than a constant: it shows no signal to "
        "extrapolate.": no_gain and not off_centre,
        "No ridge does clearly better on the pilot than a constant, and the target's mean is not "
        "zero: fit an intercept.": no_gain and off_centre,
    }
    return tuple(note for note, applies in notes.items() if applies)
