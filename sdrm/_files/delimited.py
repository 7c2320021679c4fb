"""Finding the table in a CSV-like file: its separator, its header and its rows."""

import csv
import io
import itertools
import re
import statistics
import warnings
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sdrm._files.cells import MISSING, decimal_mark, plain, readings

MAX_TEXT_BYTES = 500 * 10**6
# Commas and spaces come last, since they also occur inside numbers.
SEPARATORS = "\t;|, "
HEAD_ROWS = 100
HEAD_COLUMNS = 200
TOTALS = frozenset({"total", "totals", "grand total", "sum"})
# A spreadsheet's error, or a number with words around it.
_SPOILED = re.compile(r"^#.*[!?]$|(?<![\w.])\d+[.,]\d")

Rows = list[list[str]]


class Delimited(NamedTuple):
    """A file's cells, indexed by their rows as a spreadsheet numbers them."""

    frame: pd.DataFrame
    named: bool
    decimal: str | None


def read_delimited(path: Path) -> Delimited:
    """The table in a UTF-8 text file, without the titles, empty rows and totals around it."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(
            f"{path} is over the limit of {MAX_TEXT_BYTES // 10**6} MB for text; save it as .npz"
        )
    content = path.read_bytes()
    if b"\0" in content:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8, .npy or .npz")
    stream = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="backslashreplace")
    try:
        return _parse(path, stream)
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"{path} is cut short or has an unclosed quote: {error}") from None


def _parse(path: Path, stream: io.TextIOWrapper) -> Delimited:
    separator, head = _split_head(stream)
    header, start = _locate(path, head)
    body = [row for row in head[start:] if any(row)]
    if header is None and separator == ",":
        _refuse_lone_decimal_commas(path, body)
    decimal = decimal_mark(cell for row in body for cell in row[:HEAD_COLUMNS])
    names = [] if header is None else head[header]
    width = max(map(len, [names, *body]))

    _rows(stream, separator, start)
    try:
        frame = pd.read_csv(
            stream,
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            decimal="," if decimal == "," and separator != "," else ".",
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        if found := re.search(r"in line (\d+), saw (\d+)", str(error)):
            raise _too_long(path, int(found[1]) + start) from None
        raise
    frame.index += start + 1
    frame = _without_asides(path, frame)
    expected = len(names) or statistics.mode(map(len, body))
    beyond = frame.iloc[:, expected:].notna().to_numpy().any(axis=1)
    if beyond.any():
        raise _too_long(path, frame.index.to_numpy()[beyond][0])
    return Delimited(_named(path, frame, names), header is not None, decimal)


def _too_long(path: Path, row: int) -> ValueError:
    return ValueError(f"{path}, row {row}: there are more cells than the table has columns")


def _rows(stream: io.TextIOWrapper, separator: str, count: int) -> Rows:
    """The first rows of the file, which is left at the next one."""
    stream.seek(0)
    # NumPy writes its header after a "# ".
    lines = (line.removeprefix("# ") for line in stream)
    if separator == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in itertools.islice(reader, count)]


def _split_head(stream: io.TextIOWrapper) -> tuple[str, Rows]:
    for separator in SEPARATORS:
        try:
            head = _rows(stream, separator, HEAD_ROWS)
        except csv.Error:  # With the wrong separator, a wide row is one overlong cell.
            continue
        rows = [row for row in head if any(row)]
        # The later half is past any titles.
        if rows and statistics.median_high(map(len, rows[len(rows) // 2 :])) > 1:
            return separator, head
    return ",", _rows(stream, ",", HEAD_ROWS)


def _locate(path: Path, head: Rows) -> tuple[int | None, int]:
    """The positions of the header, if there is one, and of the first row of data."""
    head = [row[:HEAD_COLUMNS] for row in head]
    numbers = [{i for i, cell in enumerate(row) if readings(cell)} for row in head]
    filled = [sum(map(bool, row)) for row in head]
    with_numbers = [i for i, found in enumerate(numbers) if found]
    if not with_numbers:
        raise ValueError(f"{path} " + ("has no rows of numbers" if any(filled) else "is empty"))
    typical = with_numbers[len(with_numbers) // 2]
    wide = [i for i, count in enumerate(filled) if 2 * count > filled[typical]]
    first = next(i for i in wide if 2 * len(numbers[i] & numbers[typical]) > len(numbers[typical]))

    counted = [cell for cell in head[first] if readings(cell)]
    titles = [i for i in wide if i < first and not numbers[i] and not _is_spoiled(head[i])]
    if not titles:
        if len(counted) > 2 and counted == [str(i) for i in range(len(counted))]:
            warnings.warn(f"{path}, row {first + 1}: took 0, 1, 2... as column names", stacklevel=1)
            return first, first + 1
        shaped = (i for i in range(first) if len(head[i]) == len(head[typical]))
        return None, next((i for i in shaped if numbers[i] or _is_spoiled(head[i])), first)

    # Of the last block of text rows, the fullest is the header: groups repeat, and so do units.
    blank = max((i for i in range(titles[-1]) if not filled[i]), default=-1)
    block = [i for i in titles if i > blank]
    header = max(block, key=lambda i: len({*head[i]} - {""}))
    for skipped in block[block.index(header) + 1 :]:
        warnings.warn(f"{path}, row {skipped + 1}: skipped, as it holds no numbers", stacklevel=1)
    return header, titles[-1] + 1


def _is_spoiled(row: list[str]) -> bool:
    """Whether a row with no number in it is still data, rather than a header or units."""
    cells = [plain(cell) for cell in row if cell]
    if len(cells) > 1 and set(cells) == {"-"}:
        return False
    return bool(cells) and all(cell in MISSING or _SPOILED.search(cell) for cell in cells)


def _refuse_lone_decimal_commas(path: Path, body: Rows) -> None:
    lines = [",".join(row) for row in body]
    split = [line for line in lines if "," in line]
    if split and all("," in readings(line) and "." not in line for line in lines):
        raise ValueError(
            f"{path}: {split[0]!r} could be two columns or one number with a decimal comma; "
            "name both columns in a header, or use decimal points"
        )


def _without_asides(path: Path, frame: pd.DataFrame) -> pd.DataFrame:
    """The frame without its empty rows, comment rows and final row of totals."""
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        text = frame[column].map(lambda cell: str(cell).strip(), na_action="ignore")
        frame[column] = text.mask(text == "")
    comments = frame[0].map(lambda cell: isinstance(cell, str) and cell.split()[0] == "#")
    frame = frame.loc[~comments.astype(bool)].dropna(how="all")
    if len(frame) > 1 and plain(str(frame.iloc[-1].dropna().iloc[0])).rstrip(":") in TOTALS:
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
