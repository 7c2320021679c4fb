"""What each column of a raw table is for: a number, a category, a date, words, or nothing."""

import contextlib
import re
import statistics
import warnings
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from sdrm._forecast.tables.cells import MISSING, decimal_mark, plain, to_number
from sdrm._forecast.tables.nested import unpacked
from sdrm._forecast.tables.times import days, seconds

Role = Literal["number", "category", "date", "words", "letters", "id", "empty", "ragged"]
IGNORED = {"id": "ids", "empty": "empty", "ragged": "lists that are cut short or differ in length"}

# A column with such a name may count the rows, and still be an input.
_WHOLE = re.compile(r"-?\d+\.0")
TIME_NAME = re.compile(r"(?i)(.*[ _.])?(year|quarter|month|week|day|date|hour|time|age)s?")
_ROW_NAME = re.compile(r"(?i)|unnamed: ?\d+(\.\d+)?|index|level_0|row[ _.]?(names?|num(ber)?|no)?")
_ID_NAME = re.compile(r"(?i:(.*[ _.])?(uu?)?id)|.*[a-z]I[Dd]")
# The share of a column's distinct cells that must read as numbers or dates for it to hold those.
_READABLE, _SAMPLED = 0.9, 300
# Without a repeat, so many pairs of consecutive numbers are no chance: the odds are exp(-pairs/2).
_CONSECUTIVE_PAIRS = 18
_GIVEN_AWAY = 0.02
_EXCEL_DAYS = 29_221, 51_136  # From 1980 to 2040.


class Column(NamedTuple):
    """`form` says how text is read: a date's order and earliest year, or a decimal mark and unit.

    `doubt` describes that reading, if the cells allow another.
    """

    name: Hashable
    role: Role
    form: tuple[Any, ...] = (".", "")
    doubt: str = ""

    def numbers(self, cells: Any, unread: float = np.nan) -> np.ndarray:
        """The cells as floats, with NaN for gaps and `unread` for what is no finite number."""
        if cells.dtype.kind in "biuf" and isinstance(self.form[1], str):
            values = cells.to_numpy(float, na_value=np.nan)
        else:
            codes, texts = pd.factorize(labels(cells))
            with warnings.catch_warnings(action="ignore"):  # Of spellings that pandas deprecates.
                values = np.array([self._number(plain(text)) for text in texts])[codes]
        return np.where(np.isinf(values), unread, values)

    def _number(self, text: str) -> float:
        (mark, unit), value = self.form, np.nan if text in MISSING else None
        with contextlib.suppress(ValueError, OverflowError):
            if isinstance(unit, int) or unit == "seconds":
                return seconds(text) if unit == "seconds" else days(text, *self.form)
            bare = re.sub(rf"(?<=\d) ?{re.escape(unit)}s?$", "", text) if unit else text
            value = to_number(bare, mark)
        return np.inf if value is None else value


def as_frame(x: Any) -> pd.DataFrame:
    """A pandas, Polars, Arrow or cuDF table, or an array, as a pandas one."""
    if hasattr(x, "get_columns"):  # Polars' own conversion needs Arrow.
        coded = [name for name, kind in x.schema.items() if str(kind).startswith(("Enum", "Cat"))]
        cells = {c.name: c.to_list() if c.dtype.is_nested() else c.to_numpy() for c in x}
        return pd.DataFrame(cells).astype(dict.fromkeys(coded, "category"))
    if not hasattr(x, "columns"):
        return pd.DataFrame(np.reshape(x, (len(x), -1))).infer_objects()
    x = x if isinstance(x, pd.DataFrame) else x.to_pandas()
    if x.columns.has_duplicates:
        raise ValueError(f"x has two columns named {x.columns[x.columns.duplicated()][0]!r}")
    return x


def classify(frame: pd.DataFrame, *, codes: bool = True) -> tuple[Column, ...]:
    """Every column's role. A table's only column is never taken for its row numbers.

    Recurring numbers named like `shop_id` are categories if `codes` is set, or the table has text.
    """
    alone, codes = frame.shape[1] == 1, codes or any(t.kind not in "biuf" for t in frame.dtypes)
    return tuple(_classify(name, cells.dropna(), alone, codes) for name, cells in frame.items())


def as_text(cells: pd.Series) -> pd.Series:
    """The cells as text, and empty where they are missing, in any version of pandas."""
    return cells.astype(object).map(str).astype(object).where(cells.notna(), "")


def labels(cells: pd.Series) -> np.ndarray:
    """The cells as trimmed text, in which 3 and 3.0 are the same label."""
    texts = (str(cell).strip() for cell in np.where(cells.isna(), "", cells.to_numpy(object)))
    return np.array(
        [t[:-2] if t[-2:] == ".0" and _WHOLE.fullmatch(t) else t for t in texts], object
    )


def subjects(frame: pd.DataFrame, columns: tuple[Column, ...]) -> list[Hashable]:
    """The columns named as ids whose values recur, a few rows to each."""
    named = (each.name for each in columns if _ID_NAME.fullmatch(str(each.name)))
    return [name for name in named if 0.02 < frame.loc[:, name].nunique() / len(frame) < 0.8]


def gives_away(cells: pd.Series, column: Column, y: np.ndarray) -> bool:
    """Whether rows that are neighbours in this one column have almost the same target."""
    values = pd.factorize(labels(cells))[0] if column.role == "category" else column.numbers(cells)
    # Ties are shuffled, since a file may be sorted by its target.
    order = np.lexsort([np.random.default_rng(0).random(len(y)), values])
    steps = np.sum(np.diff(y[order], axis=0) ** 2, axis=1)
    tied = np.diff(np.nan_to_num(values[order], nan=np.finfo(float).max)) == 0
    # The step from one category to the next, or one of a few values, says nothing.
    if column.role == "category" or tied.mean() > 0.9:
        steps = steps[tied]
    return bool(len(steps) > len(y) / 2 and steps.mean() < 2 * _GIVEN_AWAY * y.var(axis=0).sum())


def _classify(name: Hashable, cells: pd.Series, alone: bool, codes: bool) -> Column:
    numeric = cells.dtype.kind in "biuf"
    cells = cells if numeric else cells.loc[~np.isin(labels(cells), ["", "[]"])]
    distinct = cells.unique() if numeric else pd.unique(labels(cells))
    sample = pd.Series(distinct[:: len(distinct) // _SAMPLED + 1])
    if cells.empty or (len(distinct) == 1 and plain(str(distinct[0])) in MISSING):
        return Column(name, "empty")
    rare, unique = len(distinct) > len(cells) / 2, len(distinct) == len(cells)
    named_id = not alone and _ID_NAME.fullmatch(str(name)) is not None
    # Whole numbers such as 20210314 may be dates.
    plainly = numeric and (named_id or not sample.between(19e6, 21e6).any())
    column = Column(name, "number") if plainly else _readable(name, sample)
    if column and column.role == "date":
        return column
    if column and not isinstance(cells.dtype, pd.CategoricalDtype):
        values = column.numbers(cells)
        whole = not alone and not column.form[1] and not np.nansum(values % 1)
        runs = np.sum(np.diff(np.sort(values)) == 1) >= _CONSECUTIVE_PAIRS
        counts = _ROW_NAME.fullmatch(str(name)) or (runs and not TIME_NAME.fullmatch(str(name)))
        if whole and ((counts and unique) or (named_id and rare)):
            return Column(name, "id")
        if numeric and len(distinct) > 10 and not named_id and sample.between(*_EXCEL_DAYS).all():
            unsure = column._replace(doubt="what may be Excel's dates as plain numbers" * whole)
            return Column(name, "date") if re.search("(?i)date", str(name)) else unsure
        return Column(name, "category") if whole and named_id and codes else column
    if np.mean([unpacked(text.replace("...", "")) is not None for text in sample]) >= _READABLE:
        return Column(name, "ragged")
    return Column(name, _role_of_text(sample, len(distinct), cells, named_id))


def _readable(name: Hashable, sample: pd.Series) -> Column | None:
    """The column as dates or numbers, by the first reader that reads the most of it, if enough."""
    texts = [text for text in map(plain, labels(sample)) if text not in MISSING]
    if not texts or statistics.median(map(len, texts)) > 50:
        return None
    mark = decimal_mark(texts, "") or "."
    unit = statistics.mode(re.sub(r"^[-+\d., ]*|s$", "", text) for text in texts)
    forms: list[Any] = [("date", (o, year)) for o in ("mdy", "dmy", "ymd") for year in (1969, 1930)]
    forms += [("number", (mark, each)) for each in ("", "seconds", unit)]
    found = {form: Column(name, *form).numbers(pd.Series(texts), np.inf) for form in forms}
    role, form = min(found, key=lambda each: np.isinf(found[each]).sum())
    if np.mean(~np.isinf(values := found[role, form])) < _READABLE:
        return None
    if role == "number":
        return Column(name, role, form, "1,234 as 1234" * (not decimal_mark(texts, ",")))
    # Of two centuries, the one that keeps the dates together is meant.
    dates = {f: v[np.isfinite(values)] for (r, f), v in found.items() if r == "date"}
    spans = {f: np.ptp(v) if len(v) and np.isfinite(v).all() else np.inf for f, v in dates.items()}
    form = min((each for each in spans if each[0] == form[0]), key=spans.__getitem__)
    most = {"dmy": np.inf, "ymd": spans[form], form[0]: 0}  # Few people put a short year first.
    rivals = (dates[each] for each in spans if spans[each] < most.get(each[0], 0))
    unclear = any(np.any(rival != dates[form]) for rival in rivals)
    return Column(name, role, form, f"dates as {'/'.join(form[0])}" * unclear)


def _role_of_text(sample: pd.Series, distinct: int, cells: pd.Series, named_id: bool) -> Role:
    # From Hebrew on, Unicode's scripts join their words, or write marks that split them.
    other_script = sample.map(lambda text: max(text, default="") >= "\u0590").mean() > 0.5
    long = sample.map(lambda text: len(text.split()) + other_script * len(text) / 3).mean() >= 3
    if np.ndim(cells.iloc[0]) or (long and distinct > len(cells) / 2):
        return "letters" if other_script else "words"
    if distinct <= max(0.9 * len(cells), 10):
        return "category"
    stems = sample.map(lambda text: re.sub(r"\d+", "", text)).nunique()
    coded = np.mean([bool(re.fullmatch(r"(?a)[-\w#{}+=]+", text)) for text in sample]) > _READABLE
    return "id" if named_id or stems == 1 or (coded and stems > len(sample) / 4) else "letters"
