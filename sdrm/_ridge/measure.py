"""Learning curves measured by real fits on random subsets of a data set."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from sdrm._backend import keys
from sdrm._backend.arguments import as_count, as_float, broadcast_shape
from sdrm._backend.chunks import in_chunks
from sdrm._backend.dispatch import as_jax, eager, outside
from sdrm._backend.rules import AT_LEAST_ONE_OR_INFINITE, NON_NEGATIVE, Numbers, Rule, require_eager
from sdrm._results import AbstractResult, AbstractTrials, mean_and_stderr
from sdrm._ridge.dataset import Dataset, KernelLike, prepare
from sdrm._ridge.kernels import AbstractKernel
from sdrm._ridge.solve import Design, by_cholesky, prefers_cholesky

_MOST_ENTRIES = 2**29
_PREDICTIONS_AT_ONCE = 2**22


class MeasuredErrors(AbstractResult):
    """Mean squared errors, summed over outputs, on the rows left out of a fit and on its own."""

    test_error: Float[np.ndarray, "..."]
    train_error: Float[np.ndarray, "..."]


class MeasuredCurve(AbstractTrials[MeasuredErrors]):
    """The errors of real fits at each point of a grid.

    Attributes:
        mean: `test_error` and `train_error`, averaged over the trials.
        stderr: Their standard errors; NaN after a single trial.
        samples: The number of rows in each fit.
        ridge: Its ridge.
        width: Its number of random features, or None if there were none.
        kernel: The kernel that was used.
        trials: The number of random subsets.
    """

    samples: Int[np.ndarray, "..."]
    ridge: Float[np.ndarray, "..."]
    width: Float[np.ndarray, "..."] | None
    kernel: AbstractKernel


@eager
def measure_curve(
    x: Float[ArrayLike, "rows D"],
    y: Numbers,
    samples: ArrayLike,
    ridge: ArrayLike,
    *,
    kernel: KernelLike = "linear",
    width: ArrayLike | None = None,
    classes: bool = False,
    intercept: bool = False,
    trials: int = 20,
    test_samples: int = 4000,
    key: Array | int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> MeasuredCurve:
    """Measure held-out errors of ridge fits to random subsets of a data set.

    Each trial shuffles the rows, fits the first `samples` of them and tests on those that follow.
    Eager, and always in float64.

    Args:
        x: One row per sample, or the Gram matrix if the kernel is "precomputed".
        y: Targets of shape (rows,) or (rows, outputs), or class labels.
        samples: Rows in each fit, rounded to whole numbers. Broadcasts with `ridge` and `width`.
        ridge: λ; scikit-learn's `alpha` is `samples * ridge`.
        kernel: A name, a function or an object from `sdrm.kernels`.
        width: Fit this many white Gaussian random features of `x`, with entry variance 1/width
            and drawn anew in each trial. Infinity means `x` itself. Needs the linear kernel.
        classes: Whether numeric `y` holds class labels, to be fitted one-hot.
        intercept: Whether to fit an unpenalized constant.
        trials: How many random subsets to average.
        test_samples: The most rows on which to test the largest fit.
        key: A JAX random key or a seed; by default a fixed one.
        progress: Called with the number of fits done and their total, after each.
    """
    require_eager("measure_curve", x, y, samples, ridge, width, key)
    trials, test_samples = as_count("trials", trials), as_count("test_samples", test_samples)
    data = prepare(x, y, kernel, classes=classes, intercept=intercept, dtype=np.float64)
    sizes, ridges, widths = _grid(data, samples, ridge, width)
    pool = min(data.samples, int(sizes.max()) + test_samples)
    _require_fits_in_memory(data, pool, sizes, widths)
    fits = sorted(set(zip(widths.flat, sizes.flat, strict=True)))
    errors, first_key = np.empty((trials, 2, *sizes.shape)), keys.plain(0 if key is None else key)
    for trial in range(trials):
        inputs, targets = _draw(data, keys.fold_in(first_key, trial), pool, sizes, widths)
        for done, (count, size) in enumerate(fits, start=trial * len(fits) + 1):
            here = (widths == count) & (sizes == size)
            subset = (inputs(count), targets, int(size), ridges[here])
            errors[trial][:, here] = _errors(data, *subset, intercept, checked=trial > 0)
            if progress is not None:
                outside(progress)(done, trials * len(fits))
    mean, stderr = (MeasuredErrors(*map(np.asarray, each)) for each in mean_and_stderr(errors))
    widths = None if width is None else widths
    return MeasuredCurve(mean, stderr, trials, sizes, ridges, widths, as_jax(data.kernel))


def _grid(
    data: Dataset, samples: ArrayLike, ridge: ArrayLike, width: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if width is not None and not data.linear:
        raise ValueError('width draws random features of x, so it needs kernel="linear"')
    leaves_a_row = Rule(
        f"from 1 to {data.samples - 1}, to leave some of the {data.samples} rows for testing",
        lambda size: (size >= 1) & (size < data.samples - 0.5),
    )
    axes = {
        "samples": as_float("samples", samples, leaves_a_row),
        "ridge": as_float("ridge", ridge, NON_NEGATIVE),
        "width": as_float("width", np.inf if width is None else width, AT_LEAST_ONE_OR_INFINITE),
    }
    shape = broadcast_shape(**axes)
    if 0 in shape:
        raise ValueError(f"samples, ridge and width must not be empty, got shape {shape}")
    sizes, ridges, widths = (np.broadcast_to(np.asarray(v, float), shape) for v in axes.values())
    return np.asarray(np.rint(sizes), int), ridges.copy(), np.asarray(np.rint(widths))


def _widest(widths: np.ndarray) -> int:
    return int(widths[np.isfinite(widths)].max(initial=0))


def _require_fits_in_memory(
    data: Dataset, pool: int, sizes: np.ndarray, widths: np.ndarray
) -> None:
    rows = max(pool, data.x.shape[1]) if data.linear else pool
    columns = _widest(widths) if data.linear else int(sizes.max())
    if rows * columns > _MOST_ENTRIES:
        raise ValueError(
            f"these fits need a {rows:,} by {columns:,} matrix, and the limit is "
            f"{_MOST_ENTRIES:,} entries; lower {'width' if data.linear else 'samples'}"
        )


def _draw(
    data: Dataset, key: keys.Key, pool: int, sizes: np.ndarray, widths: np.ndarray
) -> tuple[Callable[[float], np.ndarray], np.ndarray]:
    """One trial's shuffled inputs at any width, and targets."""
    shuffle_key, feature_key = keys.split(key)
    rows = keys.permutation(shuffle_key, data.samples)[:pool]
    plain = np.asarray(data.inputs(rows, rows[: sizes.max()]))
    features = np.empty((pool, 0))
    if _widest(widths):
        with jax.enable_x64(True):
            weights = jax.random.normal(feature_key, (plain.shape[1], _widest(widths)), float)
        features = plain @ np.asarray(weights)

    def inputs(width: float) -> np.ndarray:
        return plain if np.isinf(width) else features[:, : int(width)] / np.sqrt(width)

    return inputs, np.asarray(data.y)[rows]


def _errors(
    data: Dataset, inputs: Any, targets: Any, size: int, ridges: Any, intercept: bool, checked: bool
) -> tuple[Array, Array]:
    """The test and training errors of fits to the first `size` rows, tested on the others.

    Only a decomposition can refuse a kernel that is not one, so it serves until that is `checked`.
    """
    inputs = inputs if data.linear else inputs[:, :size]
    own = inputs[:size]
    trace = (np.vdot(own, own) if data.linear else np.trace(own)) / size

    def held_out(predictions: Array) -> Array:
        return ((predictions - targets[size:]) ** 2).sum(-1).mean(-1)

    if not (checked and prefers_cholesky(ridges, trace)):
        path = data.decompose(own, targets[:size], intercept=intercept)
        at_once = _PREDICTIONS_AT_ONCE // (targets.shape[1] * max(inputs.shape))
        tests = in_chunks(lambda x: held_out(path.predict(inputs[size:], x)), ridges, at_once)
        return tests, path.train_error(ridges)
    if intercept:
        inputs, targets = (x - x[:size].mean(axis=0) for x in (inputs, targets))
        inputs = inputs if data.linear else inputs - inputs.mean(axis=1, keepdims=True)
    fits = by_cholesky(Design(inputs[:size], targets[:size], not data.linear), ridges)
    return held_out(inputs[size:] @ fits.coefficients), fits.train_error.sum(-1)
