"""The table in CSV-like text: CleverCSV finds the separator, and pandas reads the cells."""

import csv
import io
import itertools
import re
import statistics
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import clevercsv
import numpy as np
import pandas as pd

from sdrm._files.reading import reading
from sdrm._forecast.tables.cells import MISSING, decimal_mark, plain, readings
from sdrm._forecast.tables.columns import as_text

HEAD_ROWS = 100
HEAD_COLUMNS = 200
_SNIFFED_CHARACTERS = 20_000
_TOTALS = re.compile(r"((grand )?totals?|sum):?")
# A spreadsheet's error, or a number with words around it.
_SPOILED = re.compile(r"^#.*[!?]$|(?<![\w.])\d+[.,]\d")
# Before 3.1, which deprecates the option, pandas reads 0.00000000000000000123 as 0.
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}

Rows = list[list[str]]


def read_delimited(
    path: Path, content: bytes, mentioned: Sequence[str], separator: str | None = None
) -> tuple[pd.DataFrame, bool, str | None]:
    """The cells by their rows in the file, whether a header names them, and their decimal mark."""
    if b"\0" in content:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8 or .xlsx")
    stream = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="backslashreplace")
    separator = separator or _separator(stream)
    head = _rows(stream, separator, HEAD_ROWS)
    header, start = _locate(path, [row[:HEAD_COLUMNS] for row in head], mentioned)
    body = [row for row in head[start:] if any(row)]
    if not body:
        raise ValueError(f"{path} has no rows of numbers")
    names = [] if header is None else head[header]
    lines = [",".join(row) for row in body]
    lone = all("," in readings(line) and "." not in line for line in lines)
    if separator == "," and len(names) < 2 and lone and "," in "".join(lines):
        if reading().decimal is None:
            raise ValueError(
                f"{path}: {max(lines, key=len)!r} could be two columns or one number with a "
                "decimal comma; give --decimal point or --decimal comma"
            )
        if reading().decimal == ",":
            return read_delimited(path, content, mentioned, ";")
    if names and {len(row) for row in body} == {len(names) + 1} and any(row[-1] for row in body):
        names = ["", *names]  # R writes no name above its row names.
    cells = (cell for row in body for cell in row[:HEAD_COLUMNS])
    decimal = reading().decimal or decimal_mark(cells, ",." if separator == ";" else ",")

    _rows(stream, separator, start)
    try:
        frame = pd.read_csv(
            stream,
            sep=r"\s+" if separator == " " else separator,
            names=range(max(map(len, [names, *body]))),
            # A mark that no number has keeps unclear cells as text.
            decimal=decimal if decimal and decimal != separator else "\a",
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            **_EXACT,
        )
    except pd.errors.ParserError as error:
        if found := re.search(r"in line (\d+), saw", str(error)):
            raise _too_long(path, int(found[1]) + start) from None
        raise
    frame.index += start + 1
    frame = _without_asides(path, frame)
    beyond = frame.iloc[:, len(names) or statistics.mode(map(len, body)) :].dropna(how="all").index
    if len(beyond):
        raise _too_long(path, beyond[0])
    return _named(path, frame, names), header is not None, decimal


def _too_long(path: Path, row: object) -> ValueError:
    return ValueError(f"{path}, row {row}: there are more cells than the table has columns")


def _separator(stream: io.TextIOWrapper) -> str:
    sample = stream.read(_SNIFFED_CHARACTERS) + "".join(itertools.islice(stream, 3))
    lines = [re.sub(" +", " ", line).strip(" ") for line in sample[:200_000].split("\n") if line]
    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=list("\t;|, "))
    found = (dialect and dialect.delimiter) or ","
    # A title's words are not columns.
    return found if lines and found in lines[len(lines) * 2 // 3] else ","


def _rows(stream: io.TextIOWrapper, separator: str, count: int) -> Rows:
    """The first rows of the file, which is left at the next one."""
    stream.seek(0)
    lines = (line.removeprefix("# ") for line in stream)  # NumPy's header follows a "# ".
    lines = map(str.strip, lines) if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in itertools.islice(reader, count)]


def _locate(path: Path, head: Rows, mentioned: Sequence[str]) -> tuple[int | None, int]:
    """The positions of the header, if there is one, and of the first row of data."""
    numbers = [{i for i, cell in enumerate(row) if readings(cell)} for row in head]
    filled = [sum(map(bool, row)) + (len(row) == 2 and row[0] == "" != row[1]) for row in head]
    if not any(filled):
        raise ValueError(f"{path} is empty")
    full = [i for i, found in enumerate(numbers) if found] or np.flatnonzero(filled).tolist()
    typical = full[len(full) // 2]
    words = [_words(*pair) for pair in zip(head, numbers, strict=True)]
    later = [Counter(itertools.chain(*cells[typical:])) for cells in (numbers, words)]
    numeric = {column for column in numbers[typical] if later[0][column] >= later[1][column]}
    wide = [i for i, count in enumerate(filled) if 2 * count > filled[typical]]
    first = next((i for i in wide if 2 * len(numbers[i] & numeric) > len(numeric)), typical + 1)
    titles = [i for i in wide if i < first and len(words[i] & numeric) > len(numbers[i])]
    titles = titles or [i for i in wide if i < first and words[i] and not numbers[i]][:1]
    if titles and reading().header is not False:
        # Of the last block of text rows, the fullest is the header: groups and units repeat.
        blank = max((i for i in range(titles[-1]) if not filled[i]), default=-1)
        block = [i for i in titles if i > blank]
        header = max(block, key=lambda i: len({*head[i]} - {""}))
        for row in block[block.index(header) + 1 :]:
            warnings.warn(f"{path}, row {row + 1}: skipped, as it holds no numbers", stacklevel=1)
        return header, titles[-1] + 1
    shaped = (i for i in range(first) if filled[i] and len(head[i]) == len(head[typical]))
    start = next((i for i in shaped if numbers[i] or not words[i]), min(first, typical))
    named = reading().header
    if named is None:
        named = _names_columns(f"{path}, row {start + 1}", head[start:], mentioned)
    return (start, start + 1) if named else (None, start)


def _words(row: list[str], numbers: set[int]) -> set[int]:
    """The positions of the cells that could name a column or its unit."""
    dash = {"-"} if len(row) > 1 and not numbers else set()  # It stands for "no unit".
    cells = ((i, plain(cell)) for i, cell in enumerate(row) if i not in numbers)
    return {i for i, cell in cells if cell not in MISSING - dash and not _SPOILED.search(cell)}


def _names_columns(where: str, rows: Rows, mentioned: Sequence[str]) -> bool:
    """Whether a first row of numbers, such as years or wavelengths, is a header."""
    top, *rest = [row for row in rows if any(row)]
    positions = {str(i + 1) for i in range(len(top))}
    if ({*map(plain, mentioned)} - positions) & {*map(plain, top)}:
        return True
    grid = pd.DataFrame([top, *rest]).map(lambda cell: readings(str(cell)).get(".", np.nan))
    grid = grid.mask(np.isinf(grid)).dropna(axis="columns", subset=[0])
    first, below = grid.iloc[0], grid.iloc[1:]
    steps = pd.DataFrame(np.diff(grid).round(6))
    # Labels keep a spacing, or an order, that most rows lack.
    even, ordered = (
        bool(len(first) > least and np.all(steps.iloc[0]) and alike.iloc[0] > np.median(alike))
        for least, alike in ((2, steps.nunique(axis=1) == 1), (4, (steps > 0).nunique(axis=1) == 1))
    )
    apart = len(below) > 9 and ((first < below.min()) | (first > below.max())).mean() > 0.5
    numbered = [cell for cell in top if readings(cell)] == [*map(str, range(len(first)))]
    numbered &= bool(rest) and (len(first) > 2 or not top[0] or all("." in c for c in rest[0]))
    named = bool(numbered or ((even or ordered) and apart and len(first) > 3))
    if named or even:
        took, flag = ("column names", "--no-header") if named else ("data", "--header")
        warnings.warn(f"{where}: took {', '.join(top[:3])}... as {took}; see {flag}", stacklevel=1)
    return named


def _without_asides(path: Path, frame: pd.DataFrame) -> pd.DataFrame:
    """The frame without its empty rows, comment rows and final row of totals."""
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        text = as_text(frame.loc[:, column]).str.strip()
        frame[column] = text.mask(text == "")
    if frame[0].dtype.kind not in "biuf":
        frame = frame.loc[~frame[0].str.match(r"#(\s|$)|```", na=False)]
    frame = frame.dropna(how="all")
    if len(frame) > 1 and _TOTALS.fullmatch(plain(str(frame.iloc[-1].dropna().iloc[0]))):
        warnings.warn(f"{path}, row {frame.index[-1]}: skipped, as it holds totals", stacklevel=1)
        return frame.iloc[:-1]
    return frame


def _named(path: Path, frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The frame with its column names, and without the columns that are empty and unnamed."""
    given = {position: name for position, name in enumerate(names) if name}
    used = frame.count().to_numpy() > 0
    if names and 0 not in given and used[0]:
        warnings.warn(f"{path}: skipped the first column, an index with no name", stacklevel=1)
        used[0] = False
    kept = [position for position in range(len(used)) if used[position] or position in given]
    labels = [given.get(position, str(count)) for count, position in enumerate(kept, 1)]
    return frame.iloc[:, kept].set_axis(labels, axis="columns")
