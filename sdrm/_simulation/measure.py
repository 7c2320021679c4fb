"""Learning curves measured by real fits on random subsets of a data set."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from sdrm._model.dataset import Dataset, KernelLike, prepare, require_eager
from sdrm._model.kernels import AbstractKernel
from sdrm._model.result import AbstractResult
from sdrm._numerics.arguments import (
    NON_NEGATIVE,
    Rule,
    as_count,
    as_float,
    broadcast_shape,
)
from sdrm._numerics.arithmetic import matmul
from sdrm._numerics.bootstrap import as_key
from sdrm._numerics.ridge_path import RidgePath

_MOST_ENTRIES = 2**29
_PREDICTIONS_AT_ONCE = 2**22
# Small fits take less time than compiling them, so they are padded to share a few shapes.
_SHARED_SIZES = (64, 256, 512)
_WIDTH = Rule("at least 1", lambda width: width >= 1)


class MeasuredErrors(AbstractResult):
    """Mean squared errors, summed over outputs, on the rows left out of a fit and on its own."""

    test_error: Float[np.ndarray, "..."]
    train_error: Float[np.ndarray, "..."]


class MeasuredCurve(AbstractResult):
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

    mean: MeasuredErrors
    stderr: MeasuredErrors
    samples: Int[np.ndarray, "..."]
    ridge: Float[np.ndarray, "..."]
    width: Float[np.ndarray, "..."] | None
    kernel: AbstractKernel
    trials: int = eqx.field(static=True)

    def _columns(self) -> dict[str, Any]:
        stderr = {f"{name}_stderr": values for name, values in self.stderr._columns().items()}
        return super()._columns() | self.mean._columns() | stderr


def measure_curve(
    x: Float[ArrayLike, "rows D"],
    y: Any,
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
    One decomposition serves every ridge. Eager, and always in float64.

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
    with jax.enable_x64(True):
        data = prepare(x, y, kernel, classes=classes, dtype=jnp.float64)
        sizes, ridges, widths = _grid(data, samples, ridge, width)
        pool = min(data.samples, int(sizes.max()) + test_samples)
        _require_fits_in_memory(data, pool, sizes, widths)
        fits = sorted(set(zip(widths.flat, sizes.flat, strict=True)))
        errors = np.empty((2, trials, *sizes.shape))
        for trial in range(trials):
            draw = jax.random.fold_in(as_key(key), trial)
            inputs, targets = _draw(data, draw, pool, int(sizes.max()), widths)
            for done, (count, size) in enumerate(fits, start=trial * len(fits) + 1):
                here = (widths == count) & (sizes == size)
                fit = _fit(data, inputs(count), targets, size, ridges[here], intercept)
                errors[:, trial, here] = fit
                if progress is not None:
                    progress(done, trials * len(fits))
    spread = errors.std(axis=1, ddof=1) if trials > 1 else np.full_like(errors[:, 0], np.nan)
    return MeasuredCurve(
        mean=MeasuredErrors(*map(np.asarray, errors.mean(axis=1))),
        stderr=MeasuredErrors(*map(np.asarray, spread / np.sqrt(trials))),
        samples=sizes,
        ridge=ridges,
        width=None if width is None else widths,
        kernel=data.kernel,
        trials=trials,
    )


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
        "width": as_float("width", np.inf if width is None else width, _WIDTH),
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
    data: Dataset, key: Array, pool: int, largest: int, widths: np.ndarray
) -> tuple[Callable[[float], np.ndarray], np.ndarray]:
    """One trial's shuffled inputs at any width, and targets. NumPy slices need no compiling."""
    shuffle_key, feature_key = jax.random.split(key)
    rows = np.asarray(jax.random.permutation(shuffle_key, data.samples))[:pool]
    plain = data.inputs(rows, rows[:largest])
    features = np.empty((pool, 0))
    if _widest(widths):
        weights = jax.random.normal(feature_key, (plain.shape[1], _widest(widths)), plain.dtype)
        features = np.asarray(matmul(plain, weights))

    def inputs(width: float) -> np.ndarray:
        return np.asarray(plain) if np.isinf(width) else features[:, : int(width)] / np.sqrt(width)

    return inputs, np.asarray(data.y)[rows]


def _fit(
    data: Dataset,
    inputs: np.ndarray,
    targets: np.ndarray,
    size: int,
    ridges: np.ndarray,
    intercept: bool,
) -> np.ndarray:
    """The test and training errors at each ridge of a fit to the first `size` rows."""
    # Rows of zeros leave a fit unchanged at the same penalty Pλ, unless it has an intercept.
    rows = size if intercept else _shared_size(size)
    if data.linear:
        inputs = _padded(inputs, len(inputs), _shared_size(inputs.shape[1]))
    else:
        inputs = _padded(inputs[:, :size], len(inputs), rows)
    train = (_padded(matrix[:size], rows, matrix.shape[1]) for matrix in (inputs, targets))
    path = data.decompose(*map(jnp.asarray, train), intercept=intercept)
    test_error, train_error = _errors(path, inputs, targets, size, ridges * size / rows)
    return np.stack([test_error, np.asarray(train_error) * rows / size])


def _shared_size(size: int) -> int:
    return next((shared for shared in _SHARED_SIZES if shared >= size), size)


def _padded(matrix: np.ndarray, rows: int, columns: int) -> np.ndarray:
    if matrix.shape == (rows, columns):
        return matrix
    return np.pad(matrix, ((0, rows - matrix.shape[0]), (0, columns - matrix.shape[1])))


@jax.jit
def _errors(
    path: RidgePath, inputs: Array, targets: Array, fitted: Array, ridges: Array
) -> tuple[Array, Array]:
    def test_error(ridge: Array) -> Array:
        squares = jnp.sum((path.predict(inputs, ridge) - targets) ** 2, axis=1)
        return squares.mean(where=jnp.arange(len(targets)) >= fitted)

    at_once = max(1, _PREDICTIONS_AT_ONCE // (targets.shape[1] * max(inputs.shape)))
    return jax.lax.map(test_error, ridges, batch_size=at_once), path.train_error(ridges)
