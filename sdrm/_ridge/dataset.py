"""A user's `x`, `y` and `kernel`, checked once and put in the form that every estimator reads."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from numpy.typing import DTypeLike

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_count, as_float, cast, common_dtype
from sdrm._backend.dispatch import outside
from sdrm._backend.rules import AnyArray, Numbers, is_traced
from sdrm._ridge.custom_kernels import Custom, Precomputed
from sdrm._ridge.distances import median_distance
from sdrm._ridge.kernels import (
    NNGP,
    NTK,
    RBF,
    AbstractFormula,
    AbstractKernel,
    Laplace,
    Linear,
    Polynomial,
    without_offset,
)
from sdrm._ridge.path import RidgePath

KernelLike = str | AbstractKernel | Callable[[Array, Array], ArrayLike]
# Rows of numbers, dense or as SciPy's CSR, for which SciPy ships no types.
Matrix: TypeAlias = Any
# Indices of rows, or None for every row.
Rows: TypeAlias = Int[ArrayLike, " rows"] | None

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
_MOST_DENSE_ENTRIES = 2**28


class Dataset(eqx.Module):
    """Rows `x` and targets `y` (P, C) in one float dtype; `y` is one-hot if `classes` is set."""

    x: AnyArray
    y: AnyArray
    kernel: AbstractKernel
    classes: bool = eqx.field(static=True)

    @property
    def samples(self) -> int:
        return len(self.x)

    @property
    def linear(self) -> bool:
        """Whether fits use the rows as features, so that they need no Gram matrix."""
        return isinstance(self.kernel, Linear)

    def gram(self, rows: Rows = None, columns: Rows = None) -> Float[Array, "rows columns"]:
        """A block of the kernel between the rows."""
        if isinstance(self.kernel, Precomputed):
            return _take(_take(self.x, rows), columns, axis=1)
        a, b = _take(self.x, rows), _take(self.x, columns)
        if len(a) * len(b) > _LARGEST_GRAM**2:
            raise ValueError(
                f"a kernel matrix of {len(a):,} by {len(b):,} is past the limit of "
                f"{_LARGEST_GRAM:,} squared; use fewer rows, or stochastic_gcv"
            )
        return cast(self.kernel(a, b), a.dtype)

    def precomputed(self) -> "Dataset":
        """The same data with the kernel evaluated once, for fits to many subsets."""
        return self if self.linear else Dataset(self.gram(), self.y, Precomputed(), self.classes)

    def inputs(self, rows: Rows = None, fitted: Rows = None) -> Array:
        """What a fit to the rows `fitted` reads of `rows`: their features, or their kernel."""
        return _take(self.x, rows) if self.linear else self.gram(rows, fitted)

    def ridge_path(self, rows: Rows = None, *, intercept: bool = False) -> RidgePath:
        """The fits to some of the rows."""
        return self.decompose(self.inputs(rows, rows), _take(self.y, rows), intercept=intercept)

    def decompose(self, inputs: Array, y: Array, *, intercept: bool = False) -> RidgePath:
        """The ridge path of `inputs(rows, rows)`, refusing a concrete matrix that is no kernel."""
        if self.linear:
            return RidgePath.from_features(inputs, y, intercept=intercept, svd=True)
        require_gram(inputs, symmetric=isinstance(self.kernel, AbstractFormula))
        path = RidgePath.from_gram(inputs, y, intercept=intercept)
        if not is_traced(path.lowest) and float(path.lowest) < -float(path.resolution):
            ends = np.array([path.lowest, np.asarray(path.eigenvalues)[-1]])
            raise indefinite_kernel(*(ends * len(y)))
        return path


def prepare(
    x: Matrix,
    y: Numbers,
    kernel: KernelLike = "linear",
    *,
    classes: bool | int = False,
    intercept: bool = False,
    dtype: DTypeLike | None = None,
) -> Dataset:
    """Check a data set and resolve its kernel. Traceable; only concrete values are checked.

    Args:
        x: One row per sample, dense or sparse. A vector is one feature. Images are flattened,
            except for a user's own function or model.
        y: Targets (P,) or (P, C), or class labels. Text is always taken as labels.
        kernel: A name, a kernel object or a function of two arrays of rows.
        classes: Whether numeric `y` holds labels; or their number, for labels 0, 1, ... that may
            be traced. Labels become one-hot rows, in sorted order.
        intercept: Whether fits will have one, so that linear ones ignore the rows' mean.
        dtype: The float type to work in; by default, that of the data.
    """
    named = kernel.lower() if isinstance(kernel, str) else type(kernel).__name__.lower()
    formula = isinstance(kernel, AbstractFormula) or named in NAMED_KERNELS.keys() - {"precomputed"}
    features = as_rows("x", _densified(x, drop_empty=formula) if is_sparse(x) else x)
    targets, is_classes = as_targets(y, classes)
    if len(features) != len(targets):
        raise ValueError(
            f"x and y must have one row per sample, got {len(features)} and {len(targets)} rows"
        )
    pairs = (x, features), (y, targets)
    dtype = dtype or common_dtype([rows for given, rows in pairs if not _is_weak(given)])
    if formula and (named in ("rbf", "laplace") or (named == "linear" and intercept)):
        (features,) = without_offset(features)
    flat = features.reshape(len(features), -1)
    features, targets = (_in(dtype, rows) for rows in (flat if formula else features, targets))
    resolved = resolve_kernel(kernel, features)
    if isinstance(resolved, Precomputed) and features.shape != (len(features),) * 2:
        raise ValueError(
            f'with kernel="precomputed", x must be the square Gram matrix, got {features.shape}'
        )
    return Dataset(features, targets, resolved, is_classes)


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


def as_rows(name: str, value: Numbers) -> Array | np.ndarray:
    """Numbers in at least two rows and one column, naming any entry that is not finite.

    Concrete ones stay on the host, in their own dtype, where reshaping them compiles nothing.
    """
    columns = getattr(value, "columns", None)
    rows = as_float(name, value) if is_traced(value) else np.asarray(value)
    if isinstance(rows, np.ndarray) and rows.dtype.kind not in "biu":
        if rows.ndim and _is_text(rows):
            is_number = np.vectorize(lambda cell: not isinstance(cell, str | bytes))(rows)
            _require_cells(name, "numbers", rows, is_number, columns)
        if rows.dtype not in (np.float32, np.float64):
            with jax.enable_x64(True):
                rows = np.asarray(outside(as_float)(name, value if value is None else rows))
    if rows.ndim == 0 or len(rows) < 2 or rows.size == 0:
        raise ValueError(f"{name} must have at least 2 rows and 1 column, got shape {rows.shape}")
    _require_finite(name, rows, columns)
    return rows[:, None] if rows.ndim == 1 else rows


def as_targets(y: Numbers, classes: bool | int = False) -> tuple[Array | np.ndarray, bool]:
    """Targets as a matrix, one-hot for labels, and whether they stand for classes."""
    counted = not isinstance(classes, bool | np.bool_) and classes != 0
    if not is_traced(y) and (_is_text(np.asarray(y)) or (is_categorical(y) and not counted)):
        return _one_hot(np.asarray(y)), True
    targets = as_rows("y", y)
    if targets.ndim > 2:
        raise ValueError(f"y must have shape (samples,) or (samples, outputs), got {targets.shape}")
    if counted and targets.shape[1] not in (1, classes):
        raise ValueError(
            f"with classes={classes}, y must hold one label or one one-hot code for each row, "
            f"got shape {targets.shape}"
        )
    if not classes or targets.shape[1] > 1:
        return targets, bool(classes)
    if not counted:
        if is_traced(y):
            raise ValueError("traced labels do not tell how many classes there are: use classes=10")
        return _one_hot(np.asarray(y)), True
    count = as_count("classes", classes, least=2)
    if is_traced(y):
        matches = targets == xp.arange(count, dtype=targets.dtype)[None]
        return xp.where(matches.any(axis=1, keepdims=True), as_float("y", matches), np.nan), True
    if not (known := np.isin(np.ravel(y), np.arange(count))).all():
        row = np.argmin(known)
        raise ValueError(f"y must be labels 0 to {count - 1}, got {np.ravel(y)[row]} at row {row}")
    return targets == np.arange(count), True


def is_sparse(x: object) -> bool:
    """Whether `x` is one of SciPy's sparse matrices, without importing SciPy."""
    return hasattr(x, "tocsr")


def dense(x: Matrix) -> np.ndarray:
    return x.toarray() if is_sparse(x) else x


def is_categorical(y: object) -> bool:
    """Whether `y` is a pandas categorical, whose values are labels even if they are numbers."""
    return getattr(getattr(y, "dtype", None), "name", None) == "category"


def require_gram(gram: Array, symmetric: bool = False) -> None:
    """Refuse a concrete Gram matrix that is not finite and, unless that is known, `symmetric`."""
    if is_traced(gram):
        return
    values = np.asarray(gram)
    _require_finite("the kernel", values)
    if symmetric:
        return
    asymmetry = values - values.T
    if asymmetry.max() > _ASYMMETRY_TOLERANCE * max(values.max(), -values.min()):
        row, column = sorted(np.unravel_index(np.argmax(asymmetry), values.shape))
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


def _is_weak(given: object) -> bool:
    return isinstance(given, list | tuple) or getattr(given, "weak_type", False)


def _in(dtype: DTypeLike, rows: ArrayLike) -> Array:
    dtype = np.dtype(dtype)
    return cast(as_float("rows", rows if is_traced(rows) else np.asarray(rows, dtype)), dtype)


def _densified(x: Matrix, *, drop_empty: bool) -> np.ndarray:
    x = x.tocsr()
    if drop_empty and x.nnz:
        x = x[:, np.unique(x.indices)]
    if x.shape[0] * x.shape[1] > _MOST_DENSE_ENTRIES:
        raise ValueError(
            f"x has {x.shape[0]:,} rows and {x.shape[1]:,} columns in use, and the limit for a "
            f"sparse matrix is {_MOST_DENSE_ENTRIES:,} entries with its zeros; use fewer rows"
        )
    return x.toarray()


def _take(array: Array, indices: Rows, axis: int = 0) -> Array:
    return array if indices is None else xp.take(array, indices, axis=axis)


def _require_finite(name: str, rows: ArrayLike, column_names: Iterable[str] | None = None) -> None:
    if not is_traced(rows):
        _require_cells(name, "finite", np.asarray(rows), np.isfinite(rows), column_names)


def _require_cells(
    name: str, wording: str, cells: np.ndarray, good: np.ndarray, column_names: Iterable[str] | None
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


def _one_hot(labels: np.ndarray) -> np.ndarray:
    if labels.ndim == 0 or labels.size != len(labels):
        raise ValueError(f"class labels y must be one column, got shape {labels.shape}")
    if labels.dtype.kind == "O" and _is_text(labels):
        for row, label in enumerate(labels.flat):
            if not isinstance(label, str):
                raise ValueError(
                    f"y must be a label in every row, got {label!r} at row {row}, among text; "
                    "drop the rows that have none, and make the others text, as with y.astype(str)"
                )
    if labels.dtype.kind == "f":
        _require_finite("y", labels)
    names, codes = np.unique(labels.ravel(), return_inverse=True)
    if len(names) < 2 or len(names) > max(len(labels) // 2, 10):
        raise ValueError(
            f"y has {len(names)} distinct labels in {len(labels)} rows, which are not classes; "
            "for regression, give y as numbers and leave classes unset"
        )
    return codes[:, None] == np.arange(len(names))
