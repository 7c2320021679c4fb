"""A table with named columns, whose faults name their row and column."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sdrm._files.reading import reading
from sdrm._forecast.tables.cells import GAPS, MISSING, plain, readings, to_number
from sdrm._forecast.tables.columns import TIME_NAME, as_text

_INDEX = re.compile(r"unnamed\d+|(index)?level\d|(row)?(id|idx|index)|row(names?|number)?")
_NO_HEADER = "the first row was read as data: if it names the columns, give --header"


def key(name: str) -> str:
    """The name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", plain(name))


def match(names: Iterable[str], *aliases: str) -> str | None:
    """The name that spells the earliest alias, apart from letter case, spaces and punctuation."""
    keys = {name: key(name) for name in names}
    for alias, wanted in zip(aliases, map(key, aliases), strict=True):
        alike = [alias] if alias in keys else [n for n in keys if keys[n] == wanted != ""]
        if len(alike) > 1:
            raise ValueError(f"{alias!r} could mean any of {listing(alike)}; rename all but one")
        if alike:
            return alike[0]
    return None


def listing(names: Sequence[str], most: int = 12) -> str:
    """Names for a message, with the middle of a long list left out."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted if len(quoted) <= most else [*quoted[: most - 4], "...", *quoted[-3:]])


def _floats(cells: pd.Series) -> np.ndarray:
    return np.asarray(pd.to_numeric(as_text(cells), errors="coerce"), float)


@dataclasses.dataclass(frozen=True)
class Table:
    """A file's columns, indexed by its rows from 1. Unless `named`, they are "1", "2" and so on.

    `target` is the array of targets, if the file holds whole arrays.
    """

    path: Path
    frame: pd.DataFrame
    named: bool
    decimal: str | None = "."
    target: str = ""

    def __post_init__(self) -> None:
        if self.frame.empty:
            raise ValueError(f"{self.path} is empty: it has no rows of numbers")
        if repeated := list(self.frame.columns[self.frame.columns.duplicated()]):
            raise ValueError(f"{self.path} has more than one column named {repeated[0]!r}")

    @property
    def names(self) -> list[str]:
        """The column names as the file spells them."""
        return list(self.frame.columns)

    def column(self, *aliases: str, hint: str = "") -> str:
        """The column that the earliest alias, or a position from 1, means."""
        if name := match(self.names, *aliases):
            return name
        if aliases[0].isdecimal() and 1 <= int(aliases[0]) <= len(self.names):
            return self.names[int(aliases[0]) - 1]
        found = f"its columns are {listing(self.names)}" if self.named else _NO_HEADER
        raise ValueError(f"{self.path} has no column {aliases[0]!r}: {found}{hint}")

    def rows(self, kept: np.ndarray | pd.Series) -> "Table":
        """The table with the rows that are marked."""
        return dataclasses.replace(self, frame=self.frame.loc[np.asarray(kept)])

    def row_numbers(self) -> list[str]:
        """The columns that only tell rows apart: by a name such as `id`, or by counting them."""
        rows, found = len(self.frame), []
        ends = np.isin(_floats(self.frame.iloc[-1]), [rows - 1, rows]) & (rows >= 10)
        for name, counts in zip(self.names, ends, strict=True):
            leads = not self.named and name == "1" and rows > 2
            indexed = _INDEX.fullmatch(key(name))
            if not self.target and (indexed or counts or leads) and not TIME_NAME.fullmatch(name):
                values = np.sort(_floats(self.text(name))) if leads else _floats(self.text(name))
                counts = values[0] in (0, 1) and np.all(values == values[0] + np.arange(rows))
                if indexed and not np.any(np.nan_to_num(values) % 1):
                    counts = self.text(name).is_unique or key(name).startswith("unnamed")
                found += [name] * bool(counts)
        return found

    def text(self, name: str) -> pd.Series:
        """The column's cells as strings, with "" for the empty ones."""
        return as_text(self.frame.loc[:, name])

    def share_of_words(self, name: str) -> float:
        """The fraction of the column's values that are not numbers."""
        if self.frame[name].dtype.kind in "biuf":
            return 0.0
        cells = self.frame[name].dropna().tolist()
        sample = [c for c in map(str, cells[:: len(cells) // 1000 + 1]) if plain(c) not in MISSING]
        return sum(not readings(cell) for cell in sample) / max(len(sample), 1)

    def values(self, name: str, *, strict: bool = True) -> np.ndarray:
        """The column in float64, with NaN for gaps and, unless `strict`, for words."""
        cells = self.frame[name]
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(float, na_value=np.nan)
        codes, texts = pd.factorize(self.text(name))
        values = np.empty(len(texts))
        for code, text in enumerate(texts):
            try:
                if (value := to_number(text, self.decimal)) is None and strict:
                    raise ValueError(f"{text!r:.40} is not a number")
            except ValueError as error:
                raise self.fault(name, codes == code, str(error)) from None
            values[code] = np.nan if value is None else value
        return values[codes]

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """The columns side by side, as finite float64 numbers."""
        part = self.frame[list(names)]
        floats = np.all(part.dtypes == np.float64)
        values = part.to_numpy() if floats else np.column_stack([*map(self.values, names)])
        bad = ~np.isfinite(values)
        if bad.any():
            column = int(bad.any(axis=0).argmax())
            value = values[bad[:, column], column][0]
            why = "the value is missing" if np.isnan(value) else f"{value} is not a finite number"
            raise self.fault(names[column], bad[:, column], why)
        return np.array(values, order="C")

    def labels(self, name: str) -> pd.Series:
        """The column as text, with NaN for gaps. What differs only in case or spacing is merged."""
        cells = self.text(name)
        keys = {cell: plain(cell) for cell in cells.unique()}
        gaps = {""} if reading().keep_na else GAPS
        keys = {cell: text for cell, text in keys.items() if text not in gaps}
        if all(readings(text) and text[-1] not in "kmbnt%" for text in keys.values()):
            numbers = [np.nan if np.isnan(n) else f"{n:.15g}" for n in self.values(name)]
            return pd.Series(numbers, cells.index)
        spellings = {text: cell.strip() for cell, text in reversed(keys.items())}
        return cells.map({cell: spellings[text] for cell, text in keys.items()})

    def complete_labels(self, name: str) -> np.ndarray:
        """As `labels`, but a gap is refused."""
        if (gaps := (labels := self.labels(name)).isna().to_numpy()).any():
            cell = self.text(name).iloc[gaps.argmax()]
            hint = f"; if {cell!r} is a label, give --keep-na" * bool(cell)
            raise self.fault(name, gaps, f"the value is missing{hint}")
        return labels.to_numpy(str)

    def fault(self, name: str, bad: np.ndarray, problem: str) -> ValueError:
        """The error for the first of a column's cells where `bad` is true."""
        row, column = self.frame.index[bad.argmax()], repr(name) if self.named else name
        hint = f"; {_NO_HEADER}" * bool(bad[0] and not self.named)
        return ValueError(f"{self.path}, row {row}, column {column}: {problem}{hint}")

    def report(self, roles: Mapping[str, Sequence[str]], *notes: str) -> None:
        """Tell the user which columns were used in which role, and which were ignored."""
        used, numbering = {name for names in roles.values() for name in names}, self.row_numbers()
        ignored = [name for name in self.names if name not in used]
        parts = [f"{role} from {listing(names, 8)}" for role, names in roles.items() if names]
        line = f"Read {self.path.name}{', with no header' * (not self.named)}: {'; '.join(parts)}."
        if numbering := [name for name in ignored if name in numbering]:
            line += f" Ignored as row numbers: {listing(numbering)}."
        if ignored := [name for name in ignored if name not in numbering]:
            line += f" Ignored: {listing(ignored, 40)}."
        reading().report.extend([line, *notes])
