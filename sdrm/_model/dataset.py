"""A user's `x`, `y` and `kernel`, checked once and put in the form that every estimator reads."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sdrm._model.kernels import NNGP, NTK, RBF, AbstractKernel, Laplace, Linear, Polynomial
from sdrm._model.kernels_custom import Custom, Precomputed
from sdrm._numerics.arguments import as_count, as_float, cast, common_dtype, is_traced
from sdrm._numerics.distances import median_distance
from sdrm._numerics.ridge_path import RidgePath

KernelLike = str | AbstractKernel | Callable[[Array, Array], Any]

NAMED_KERNELS: dict[str, Callable[[Array], AbstractKernel]] = {
    "linear": lambda x: Linear(),
    "rbf": lambda x: RBF(median_distance(x)),
    "laplace": lambda x: Laplace(median_distance(x)),
    "polynomial": lambda x: Polynomial(lengthscale=median_distance(x)),
    "nngp": lambda x: NNGP(),
    "ntk": lambda x: NTK(),
    "precomputed": lambda x: Precomputed(),
}

_ASYMMETRY_TOLERANCE = 1e-3
_LARGEST_GRAM = 30_000


class Dataset(eqx.Module):
    """Rows `x` and targets `y` in one float dtype; `y` is one-hot if `classes` is set.

    Where a method takes row indices, `None` means every row.
    """

    x: Float[Array, "P ..."]
    y: Float[Array, "P C"]
    kernel: AbstractKernel
    classes: bool = eqx.field(static=True)

    @property
    def samples(self) -> int:
        return len(self.x)

    @property
    def linear(self) -> bool:
        """Whether fits use the rows as features, so that they need no Gram matrix."""
        return isinstance(self.kernel, Linear)

    def gram(self, rows: Any = None, columns: Any = None) -> Float[Array, "rows columns"]:
        """A block of the kernel between the rows."""
        if isinstance(self.kernel, Precomputed):
            return _take(_take(self.x, rows), columns, axis=1)
        a, b = _take(self.x, rows), _take(self.x, columns)
        if len(a) * len(b) > _LARGEST_GRAM**2:
            raise ValueError(
                f"a kernel matrix of {len(a):,} by {len(b):,} is past the limit of "
                f"{_LARGEST_GRAM:,} squared; use fewer rows, or stochastic_gcv"
            )
        return self.kernel(a, b)

    def precomputed(self) -> "Dataset":
        """The same data with the kernel evaluated once, for fits to many subsets."""
        return self if self.linear else Dataset(self.gram(), self.y, Precomputed(), self.classes)

    def inputs(self, rows: Any = None, fitted: Any = None) -> Array:
        """What a fit to the rows `fitted` reads of `rows`: their features, or their kernel."""
        return _take(self.x, rows) if self.linear else self.gram(rows, fitted)

    def ridge_path(self, rows: Any = None, *, intercept: bool = False) -> RidgePath:
        """The fits to some of the rows."""
        return self.decompose(self.inputs(rows, rows), _take(self.y, rows), intercept=intercept)

    def decompose(self, inputs: Array, y: Array, *, intercept: bool = False) -> RidgePath:
        """The ridge path of `inputs(rows, rows)`, refusing a concrete matrix that is no kernel."""
        if self.linear:
            return RidgePath.from_features(inputs, y, intercept=intercept, svd=True)
        require_gram(inputs)
        path = RidgePath.from_gram(inputs, y, intercept=intercept)
        if not is_traced(path.lowest) and float(path.lowest) < -float(path.resolution):
            ends = np.array([path.lowest, np.asarray(path.eigenvalues)[-1]])
            raise indefinite_kernel(*(ends * len(y)))
        return path


def prepare(
    x: Any, y: Any, kernel: KernelLike = "linear", *, classes: bool | int = False, dtype: Any = None
) -> Dataset:
    """Check a data set and resolve its kernel. Traceable; only concrete values are checked.

    Args:
        x: One row per sample. A vector is one feature. Images are flattened, except for a user's
            own function or model.
        y: Targets (P,) or (P, C), or class labels. Text is always taken as labels.
        kernel: A name, a kernel object or a function of two arrays of rows.
        classes: Whether numeric `y` holds labels; or their number, for labels 0, 1, ... that may
            be traced. Labels become one-hot rows, in sorted order.
        dtype: The float type to work in; by default, that of the data.
    """
    features = as_rows("x", x)
    targets, is_classes = as_targets(y, classes)
    if len(features) != len(targets):
        raise ValueError(
            f"x and y must have one row per sample, got {len(features)} and {len(targets)} rows"
        )
    features, targets = cast((features, targets), dtype or common_dtype(features, targets))
    flat = features.reshape(len(features), -1)
    resolved = resolve_kernel(kernel, flat)
    if isinstance(resolved, Precomputed) and features.shape != (len(features),) * 2:
        raise ValueError(
            f'with kernel="precomputed", x must be the square Gram matrix, got {features.shape}'
        )
    return Dataset(
        flat if isinstance(resolved, Linear) else features, targets, resolved, is_classes
    )


def resolve_kernel(kernel: KernelLike, x: Float[Array, "P D"]) -> AbstractKernel:
    """The kernel object for a name, a function or an object. Names take their scale from `x`."""
    if isinstance(kernel, AbstractKernel):
        return kernel
    if isinstance(kernel, type):
        raise ValueError(f"kernel is the class {kernel.__name__}; pass {kernel.__name__}(...)")
    if callable(kernel):
        return Custom(kernel)
    if isinstance(kernel, str) and kernel.lower() in NAMED_KERNELS:
        return NAMED_KERNELS[kernel.lower()](x)
    raise ValueError(
        f"kernel must be one of {', '.join(NAMED_KERNELS)}, an object from sdrm.kernels or a "
        f"function of two arrays of rows, got {kernel!r:.60}"
    )


def as_rows(name: str, value: Any) -> Array:
    """A float array of at least two rows and one column, naming any entry that is not finite."""
    columns = getattr(value, "columns", None)
    if not is_traced(value) and not isinstance(value, jax.Array):
        cells = np.asarray(value)
        if cells.ndim and _is_text(cells):
            is_number = np.vectorize(lambda cell: not isinstance(cell, str | bytes))(cells)
            _require_cells(name, "numbers", cells, is_number, columns)
    rows = as_float(name, value)
    if rows.ndim == 0 or len(rows) < 2 or rows.size == 0:
        raise ValueError(f"{name} must have at least 2 rows and 1 column, got shape {rows.shape}")
    _require_finite(name, rows, columns)
    return rows[:, None] if rows.ndim == 1 else rows


def as_targets(y: Any, classes: bool | int = False) -> tuple[Float[Array, "P C"], bool]:
    """Targets as a float matrix, one-hot for labels, and whether they stand for classes."""
    if not is_traced(y) and _is_text(labels := np.asarray(y)):
        return _one_hot(labels), True
    targets = as_rows("y", y)
    if targets.ndim > 2:
        raise ValueError(f"y must have shape (samples,) or (samples, outputs), got {targets.shape}")
    if not classes or targets.shape[1] > 1:
        return targets, bool(classes)
    if isinstance(classes, bool | np.bool_):
        if is_traced(y):
            raise ValueError("traced labels do not tell how many classes there are: use classes=10")
        return _one_hot(np.asarray(y)), True
    count = as_count("classes", classes, least=2)
    if not is_traced(y) and not (known := np.isin(np.ravel(y), np.arange(count))).all():
        row = np.argmin(known)
        raise ValueError(f"y must be labels 0 to {count - 1}, got {np.ravel(y)[row]} at row {row}")
    matches = targets == jnp.arange(count, dtype=targets.dtype)[None]
    return jnp.where(matches.any(axis=1, keepdims=True), as_float("y", matches), jnp.nan), True


def require_gram(gram: Array) -> None:
    """Refuse a concrete Gram matrix that is not finite and symmetric."""
    if is_traced(gram):
        return
    with jax.ensure_compile_time_eval():
        symmetric = _is_symmetric(gram)
    if not symmetric:
        _require_finite("the kernel", gram)
        values = np.asarray(gram)
        row, column = np.unravel_index(np.argmax(abs(values - values.T)), values.shape)
        raise ValueError(
            f"the kernel must be symmetric, but it is {values[row, column]:g} at row {row}, "
            f"column {column} and {values[column, row]:g} at row {column}, column {row}"
        )


def indefinite_kernel(lowest: float, highest: float) -> ValueError:
    """The refusal of a kernel whose Gram matrix has these extreme eigenvalues."""
    return ValueError(
        "the kernel must be positive semi-definite, but its Gram matrix has eigenvalues from "
        f"{lowest:.3g} to {highest:.3g}; is it a distance, not a similarity?"
    )


def require_eager(function: str, *arguments: Any) -> None:
    """Refuse traced arguments to a function that needs their values."""
    if is_traced(arguments):
        raise ValueError(f"{function} is eager: call it outside jit, vmap and grad")


@jax.jit
def _is_symmetric(gram: Array) -> Array:
    return jnp.all(abs(gram - gram.T) <= _ASYMMETRY_TOLERANCE * abs(gram).max())


def _take(array: Array, indices: Any, axis: int = 0) -> Array:
    return array if indices is None else jnp.take(array, indices, axis=axis)


def _require_finite(name: str, rows: Array, column_names: Any = None) -> None:
    if not is_traced(rows):
        _require_cells(name, "finite", np.asarray(rows), np.isfinite(rows), column_names)


def _require_cells(
    name: str, wording: str, cells: np.ndarray, good: Any, column_names: Any
) -> None:
    if good.all():
        return
    row, column = divmod(int(np.argmin(good)), cells.size // len(cells))
    label = column if column_names is None else repr(list(column_names)[column])
    where = f"row {row}, column {label}" if cells.ndim > 1 else f"row {row}"
    raise ValueError(
        f"{name} must be {wording}, got {cells.item(np.argmin(good))!r:.40} at {where} "
        f"(counting from 0; {good.size - good.sum()} such values in all)"
    )


def _is_text(labels: np.ndarray) -> bool:
    kind = labels.dtype.kind
    return kind in "US" or (kind == "O" and any(isinstance(item, str) for item in labels.flat))


def _one_hot(labels: np.ndarray) -> Array:
    if labels.ndim == 0 or labels.size != len(labels):
        raise ValueError(f"class labels y must be one column, got shape {labels.shape}")
    if labels.dtype.kind == "O" and _is_text(labels):
        for row, label in enumerate(labels.flat):
            if not isinstance(label, str):
                raise ValueError(f"y must be a label in every row, got {label!r} at row {row}")
    names, codes = np.unique(labels.ravel(), return_inverse=True)
    if len(names) < 2 or len(names) > max(len(labels) // 2, 10):
        raise ValueError(
            f"y has {len(names)} distinct labels in {len(labels)} rows, which are not classes; "
            "for regression, give y as numbers and leave classes unset"
        )
    return as_float("y", codes[:, None] == np.arange(len(names)))
