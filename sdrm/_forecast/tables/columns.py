"""What each column of a raw table is for: a number, a category, a date, words, or nothing."""

import re
import warnings
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

Role = Literal["number", "category", "date", "words", "id", "empty"]
IGNORED = {"id": "ids", "empty": "empty"}

_ROW_NAME = re.compile(r"(?i)|unnamed: ?\d+(\.\d+)?|index|level_0|row[ _.]?(names?|num(ber)?|no)?")
_ID_NAME = re.compile(r"(?i:(.*[ _.])?(uu?)?id)|.*[a-z]I[Dd]")
# The share of a text column's cells that must read as numbers or dates for it to hold those.
_READABLE = 0.9
# Without a repeat, so many pairs of consecutive numbers are no chance: the odds are exp(-pairs/2).
_CONSECUTIVE_PAIRS = 18
_GIVEN_AWAY = 0.02


class Column(NamedTuple):
    """`format` is that of a date written as text."""

    name: Hashable
    role: Role
    format: str | None = None


def as_frame(x: Any) -> pd.DataFrame:
    """A pandas or Polars table, or an array, as a pandas one."""
    if isinstance(x, pd.DataFrame):
        if x.columns.has_duplicates:
            raise ValueError(f"x has two columns named {x.columns[x.columns.duplicated()][0]!r}")
        return x
    if hasattr(x, "get_columns"):
        return pd.DataFrame({each.name: each.to_numpy() for each in x.get_columns()})
    cells = np.asarray(x)
    return pd.DataFrame(cells.reshape(len(cells), -1)).infer_objects()


def classify(frame: pd.DataFrame, *, codes: bool = True) -> tuple[Column, ...]:
    """Every column's role. A table's only column is never taken for its row numbers.

    Recurring numbers named like `shop_id` are categories if `codes` is set, or the table has text.
    """
    alone, codes = frame.shape[1] == 1, codes or any(t.kind not in "biuf" for t in frame.dtypes)
    return tuple(_classify(name, cells, alone, codes) for name, cells in frame.items())


def numbers(cells: pd.Series) -> np.ndarray:
    """The cells as floats, with NaN for whatever is no finite number."""
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    elif cells.dtype.kind not in "biuf":
        cells = pd.Series(pd.to_numeric(cells.astype(object), errors="coerce"))
    values = cells.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)


def days(cells: pd.Series, format: str | None) -> np.ndarray:
    """Dates as days since 1970, with NaN for whatever is no date."""
    moments = pd.to_datetime(cells, format=format, errors="coerce", utc=True)
    return numbers(moments - pd.Timestamp(0, tz="UTC")) / 86_400


def labels(cells: pd.Series) -> np.ndarray:
    """The cells as text, and empty where they are missing. 3 and 3.0 are the same label."""
    text = cells.astype(object).where(cells.notna(), "").map(str)
    return text.str.strip().str.removesuffix(".0").to_numpy(object)


def subjects(frame: pd.DataFrame, columns: tuple[Column, ...]) -> list[Hashable]:
    """The columns named as ids whose values recur, a few rows to each."""
    named = (each.name for each in columns if _ID_NAME.fullmatch(str(each.name)))
    return [name for name in named if 0.02 < frame.loc[:, name].nunique() / len(frame) < 0.8]


def gives_away(cells: pd.Series, column: Column, y: np.ndarray) -> bool:
    """Whether rows that are neighbours in this one column have almost the same target."""
    if column.role == "category":
        values = pd.factorize(labels(cells))[0]
    else:
        values = numbers(cells) if column.role == "number" else days(cells, column.format)
    # Ties are shuffled, since a file may be sorted by its target.
    order = np.lexsort([np.random.default_rng(0).random(len(y)), values])
    steps = np.sum(np.diff(y[order], axis=0) ** 2, axis=1)
    tied = np.diff(np.nan_to_num(values[order], nan=np.finfo(float).max)) == 0
    # The step from one category to the next, or one of a few values, says nothing.
    if column.role == "category" or tied.mean() > 0.9:
        steps = steps[tied]
    return len(steps) > len(y) / 2 and steps.mean() < 2 * _GIVEN_AWAY * y.var(axis=0).sum()


def _classify(name: Hashable, cells: pd.Series, alone: bool, codes: bool) -> Column:
    if cells.dtype.kind == "f" and np.nansum(numbers(cells) % 1):
        return Column(name, "number")
    cells = cells.dropna()
    if types.is_object_dtype(cells):
        cells = cells.map(lambda cell: cell if isinstance(cell, Hashable) else str(cell))
    distinct = cells.nunique()
    if distinct == 0:
        return Column(name, "empty")
    if types.infer_dtype(cells) in ("datetime64", "datetime", "date"):
        return Column(name, "date")
    coded, rare = isinstance(cells.dtype, pd.CategoricalDtype), distinct > len(cells) / 2
    named_id = not alone and _ID_NAME.fullmatch(str(name)) is not None
    if not coded and np.isfinite(values := numbers(cells)).mean() >= _READABLE:
        whole = not alone and not np.nansum(values % 1)
        named_rows = _ROW_NAME.fullmatch(str(name)) is not None
        unique = distinct == len(cells)
        counted = unique and np.sum(np.diff(np.sort(values)) == 1) >= _CONSECUTIVE_PAIRS
        if whole and (counted or (named_rows and unique) or (named_id and rare)):
            return Column(name, "id")
        return Column(name, "category" if whole and named_id and codes else "number")
    if format := _date_format(cells):
        return Column(name, "date", format)
    if rare and cells.map(lambda cell: len(str(cell).split())).mean() >= 3:
        return Column(name, "words")
    return Column(name, "id" if distinct > max(0.9 * len(cells), 10) else "category")


def _date_format(cells: pd.Series) -> str | None:
    """The format with a year and a month that reads most of the cells, if it reads enough."""
    text = pd.Series(cells.astype(str).unique()[:1000])
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(t, dayfirst=d) for d in (False, True) for t in text[:5]]
    formats = [g for g in dict.fromkeys(guesses) if g and "%Y" in g and re.search("%[mbB]", g)]
    formats = ["ISO8601", *formats] if formats else []
    read = [np.isfinite(days(text, format)).mean() for format in formats]
    return formats[np.argmax(read)] if max(read, default=0) >= _READABLE else None
