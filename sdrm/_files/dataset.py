"""Reading a data set: a matrix of inputs, and targets that are numbers or class labels."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdrm._datasets import load_digits
from sdrm._files.arrays import finite_numbers, is_array_file, read_arrays
from sdrm._files.table import Table, listing, match, read_table, table_of_arrays

INPUT_NAMES = ("x", "inputs", "features", "embeddings", "data", "images", "x_train", "arr_0")
TARGET_NAMES = ("target", "targets", "label", "labels", "class", "y", "y_train", "arr_1")
MAX_CLASSES = 1000


class Dataset(NamedTuple):
    """Inputs `x` (rows, dim) and targets `y` (rows, outputs), in float64.

    For class labels, `y` is the one-hot code minus 1/classes, with a column for each of `classes`.
    """

    name: str
    x: np.ndarray
    y: np.ndarray
    target: str
    classes: tuple[str, ...] = ()

    def describe(self) -> str:
        """One line that tells the user what was read."""
        kind = f" ({len(self.classes)} classes)" if self.classes else ""
        rows, dim = self.x.shape
        return f"{self.name}: {rows:,} rows, {dim:,} inputs, target {self.target}{kind}."


def read_dataset(
    path: Path | None,
    target: Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
    classes: bool = False,
) -> Dataset:
    """The data set in a file, or the shipped digits if there is no file.

    Args:
        path: A table, or an .npz file with a matrix of inputs and an array of targets.
        target: The columns (or the array) to predict. By default a usual name, or the last column.
        drop: Columns that are neither inputs nor targets.
        classes: Whether numeric targets are class labels. Text always is.
    """
    if path is None:
        if target or drop:
            raise ValueError("--target and --drop choose columns of a file, but none was given")
        return Dataset("Handwritten digits", *load_digits(), "digit", tuple("0123456789"))
    return dataset_of(path, read_contents(path), target, drop, classes)


def read_contents(path: Path) -> Table | dict[str, np.ndarray]:
    """The file's table, or its arrays if they are not the columns of one."""
    if not is_array_file(path):
        return read_table(path)
    arrays = read_arrays(path)
    tabular = len(arrays) == 1 or all(array.ndim == 1 for array in arrays.values())
    return table_of_arrays(path, arrays) if tabular else arrays


def dataset_of(
    path: Path,
    contents: Table | dict[str, np.ndarray],
    target: Sequence[str] | None,
    drop: Sequence[str] | None,
    classes: bool,
) -> Dataset:
    """As `read_dataset`, for a file that `read_contents` has read."""
    if isinstance(contents, Table):
        return _from_table(contents, target or (), drop or (), classes)
    if drop or len(target or ()) > 1:
        raise ValueError(
            f"{path} holds whole arrays: --target names one, and --drop does not apply"
        )
    return _from_arrays(path, contents, target or TARGET_NAMES, classes)


def _from_table(table: Table, target: Sequence[str], drop: Sequence[str], classes: bool) -> Dataset:
    dropped = {table.column(name) for name in drop}
    targets = list(dict.fromkeys(table.column(name) for name in target))
    kept = [name for name in table.names if name not in dropped]
    usual = match(kept, *TARGET_NAMES)
    targets = targets or ([usual] if usual else kept[-1:])
    inputs = [name for name in kept if name not in targets]
    if not inputs:
        raise ValueError(f"{table.path} needs at least two columns: the inputs, then the target")
    for name in inputs:
        if table.is_text(name):
            position, word = table.first_word(name)
            problem = f"{word!r:.40} is text, but inputs must be numbers; see --drop and --target"
            raise table.fault(name, position, problem)
    title = ", ".join(targets) if table.named else f"column {', '.join(targets)}"
    data = _with_targets(table.matrix(inputs), table, targets, title, classes)
    if table.named and not target and not usual:
        warnings.warn(
            f"{table.path}: took the last column, {title!r:.40}, as the target; see --target",
            stacklevel=2,
        )
    return data


def _from_arrays(
    path: Path, arrays: dict[str, np.ndarray], target: Sequence[str], classes: bool
) -> Dataset:
    y_name = match(arrays, *target)
    rest = [name for name in arrays if name != y_name]
    x_name = rest[0] if len(rest) == 1 else match(rest, *INPUT_NAMES)
    if x_name is None or y_name is None:
        raise ValueError(
            f"{path} holds {listing(list(arrays))}: name the inputs x, "
            "and the targets y or as --target says"
        )
    x, y = arrays[x_name], arrays[y_name]
    if not x.ndim or y.ndim not in (1, 2) or len(x) != len(y):
        raise ValueError(
            f"{path}: {x_name} and {y_name} need one row per sample, got {x.shape} and {y.shape}"
        )
    x = finite_numbers(f"{path}, array {x_name!r}", x).reshape(len(x), -1)
    columns = np.atleast_2d(y.T)
    names = [y_name] if len(columns) == 1 else [f"{y_name}[{i}]" for i in range(len(columns))]
    table = table_of_arrays(path, dict(zip(names, columns, strict=True)) or {y_name: y.ravel()})
    return _with_targets(x, table, table.names, y_name, classes)


def _with_targets(
    x: np.ndarray, table: Table, targets: list[str], title: str, classes: bool
) -> Dataset:
    if len(x) < 2:
        raise ValueError(f"{table.path} has only one row of data")
    if not classes and not table.is_text(targets[0]):
        return Dataset(table.path.name, x, table.matrix(targets), title)
    if len(targets) > 1:
        raise ValueError(f"class labels must be one column, got {listing(targets)}")
    names, codes = np.unique(table.labels(targets[0]), return_inverse=True)
    if not 2 <= len(names) <= min(MAX_CLASSES, len(x) - 1):
        raise ValueError(
            f"{table.path}: the target {title} has {len(names):,} distinct labels in {len(x):,} "
            f"rows, such as {str(names[0])!r:.40}, but it must hold plain numbers, or from 2 to "
            f"{MAX_CLASSES:,} classes that recur; see --target"
        )
    y = np.eye(len(names))[codes] - 1 / len(names)
    return Dataset(table.path.name, x, y, title, tuple(names.tolist()))
