"""A table with named columns from any supported file, whose faults name their row and column."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sdrm._files.arrays import is_array_file, read_arrays
from sdrm._files.cells import MISSING, plain, readings, to_number
from sdrm._files.delimited import read_delimited


def match(names: Iterable[str], *aliases: str) -> str | None:
    """The name that spells the earliest alias, apart from letter case, spaces and punctuation."""
    names = list(names)
    for alias in aliases:
        if alias in names:
            return alias
        alike = [name for name in names if _key(name) == _key(alias) != ""]
        if len(alike) > 1:
            raise ValueError(f"{alias!r} could mean any of {listing(alike)}; rename all but one")
        if alike:
            return alike[0]
    return None


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", plain(name))


def listing(names: Sequence[str]) -> str:
    """Names for a message, with the middle of a long list left out."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted if len(quoted) <= 12 else [*quoted[:8], "...", *quoted[-3:]])


@dataclasses.dataclass(frozen=True)
class Table:
    """A file's columns. Without a header (`named` is false) they are called "1", "2" and so on."""

    path: Path
    frame: pd.DataFrame
    named: bool
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.frame.empty:
            raise ValueError(f"{self.path} has no rows of numbers")
        if repeated := list(self.frame.columns[self.frame.columns.duplicated()]):
            raise ValueError(f"{self.path} has more than one column named {repeated[0]!r}")

    @property
    def names(self) -> list[str]:
        """The column names as the file spells them."""
        return list(self.frame.columns)

    @property
    def rows(self) -> np.ndarray:
        """Each row's number in the file, from 1."""
        return self.frame.index.to_numpy()

    def find(self, *aliases: str) -> str | None:
        """The name of the column that the earliest alias means, if any does."""
        return match(self.names, *aliases)

    def column(self, *aliases: str, hint: str = "") -> str:
        """As `find`, but a position from 1 also works, and a miss is refused with the `hint`."""
        if name := self.find(*aliases):
            return name
        if aliases[0].isdecimal() and 1 <= int(aliases[0]) <= len(self.names):
            return self.names[int(aliases[0]) - 1]
        found = f"its columns are {listing(self.names)}" if self.named else "it has no header"
        raise ValueError(
            f"{self.path} has no column {aliases[0]!r}: {found}" + (f"; {hint}" if hint else "")
        )

    def is_text(self, name: str) -> bool:
        """Whether most of the column's values are words."""
        if self.frame[name].dtype.kind in "biuf":
            return False
        cells = [str(cell) for cell in self.frame[name].dropna().iloc[:1000]]
        words = [not readings(cell) for cell in cells if plain(cell) not in MISSING]
        return 2 * sum(words) > len(words)

    def first_word(self, name: str) -> tuple[int, str]:
        """The position and the text of a text column's first cell that is not a number."""
        cells = enumerate(map(str, self.frame[name].fillna("")))
        return next((position, cell) for position, cell in cells if cell and not readings(cell))

    def numbers(self, name: str, *, positive: bool = False) -> np.ndarray:
        """The column as finite float64 numbers."""
        cells = self.frame[name]
        if cells.dtype.kind in "biuf":
            values = cells.to_numpy(float)
        else:
            values = np.empty(len(cells))
            for position, cell in enumerate(cells.fillna("")):
                try:
                    values[position] = to_number(str(cell), self.decimal)
                except ValueError as error:
                    raise self.fault(name, position, str(error)) from None
        good = np.isfinite(values) & ((values > 0) | (not positive))
        if not good.all():
            value = values[good.argmin()]
            problem = f"{value:g} is not a {'positive ' * positive}finite number"
            problem = "the value is missing" if np.isnan(value) else problem
            raise self.fault(name, int(good.argmin()), problem)
        return values

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """The columns side by side, as finite float64 numbers."""
        return np.column_stack([self.numbers(name) for name in names])

    def labels(self, name: str) -> np.ndarray:
        """The column as text. Labels that differ only in case or spacing get one spelling."""
        cells = [str(cell) for cell in self.frame[name].astype(object).fillna("")]
        if all(map(readings, set(cells))):
            return np.array([f"{value:.15g}" for value in self.numbers(name)])
        keys = [" ".join(plain(cell).split()) for cell in cells]
        spellings = {}
        for position, (key, cell) in enumerate(zip(keys, cells, strict=True)):
            if key in MISSING - {"none", "-"}:  # These two also name real classes.
                raise self.fault(name, position, "the value is missing")
            spellings.setdefault(key, cell)
        return np.array([spellings[key] for key in keys])

    def fault(self, name: str, position: int, problem: str) -> ValueError:
        """The error for the cell at a position, from 0, in a column."""
        column = repr(name) if self.named else name
        return ValueError(f"{self.path}, row {self.rows[position]}, column {column}: {problem}")


def read_table(path: Path) -> Table:
    """The table in a text file, a 1-D, 2-D or structured .npy file, or an .npz file of columns."""
    if is_array_file(path):
        return table_of_arrays(path, read_arrays(path))
    return Table(path, *read_delimited(path))


def table_of_arrays(path: Path, arrays: dict[str, np.ndarray]) -> Table:
    """The table whose columns are these arrays, or the columns of the only one."""
    (name, first), *others = arrays.items()
    named = True
    if not others and first.dtype.names:
        arrays = {field: first[field] for field in first.dtype.names}
    elif not others and first.ndim in (1, 2) and (first.ndim == 2 or name in ("", "arr_0")):
        named = False
        arrays = {str(i): column for i, column in enumerate(np.atleast_2d(first.T), 1)}
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) > 1 or any(len(shape) != 1 for shape in shapes):
        found = ", ".join(f"{name} {array.shape}".strip() for name, array in arrays.items())
        raise ValueError(f"{path} must hold one matrix, or columns of one length, got {found}")
    if odd := [array.dtype for array in arrays.values() if array.dtype.kind not in "biufUS"]:
        raise ValueError(f"{path} must hold real numbers or text, got {odd[0]}")
    frame = pd.DataFrame(
        {name: a.astype(str if a.dtype.kind in "US" else float) for name, a in arrays.items()}
    )
    frame.index += 1
    return Table(path, frame, named)
