"""Opening a file of any supported format as a table."""

import csv
import glob
import json
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sdrm._files.arrays import read_arrays
from sdrm._files.delimited import read_delimited
from sdrm._files.table import Table, listing, match

MAX_BYTES = 500 * 10**6
INPUT_NAMES = ("x", "inputs", "features", "embeddings", "data", "images", "x_train", "arr_0")
TARGET_NAMES = ("target", "targets", "label", "labels", "class", "y", "y_train", "arr_1")
_JSON_VALUE = re.compile(r"[^\s,]")


def read_table(path: Path, mentioned: Sequence[str] = ()) -> Table:
    """The file's table. `mentioned` holds the columns that flags name, which reveal a header."""
    suffix, size = path.suffix.lower(), path.stat().st_size
    if size == 0 and path.is_file():
        raise ValueError(f"{path} is empty")
    if suffix in (".npy", ".npz"):
        return _of_arrays(path, read_arrays(path), mentioned)
    if size > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB; save it as .npz")
    if ".tfevents." in path.name:
        raise ValueError(f"{path} is TensorBoard's own log; download the curve from it as CSV")
    if suffix in (".parquet", ".pq"):
        return _of_frame(path, _parquet(path))
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        return Table(path, *read_delimited(path, _sheet(path), mentioned, ","))
    try:
        if suffix in (".json", ".jsonl", ".ndjson"):
            return _json(path)
        return Table(path, *read_delimited(path, path.read_bytes(), mentioned))
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"{path} is cut short or has an unclosed quote: {error}") from None


def _parquet(path: Path) -> pd.DataFrame:
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with duckdb.connect(config={**offline}) as database:
            name = glob.escape(str(path.resolve()))  # DuckDB takes every name for a pattern.
            return database.read_parquet(name, hive_partitioning=False).df()
    except duckdb.Error as error:
        raise ValueError(f"{path} is cut short, damaged or not Parquet: {error}") from None


def _sheet(path: Path) -> bytes:
    """A workbook's first table as CSV, since it may have the same titles and totals."""
    from python_calamine import CalamineError

    try:
        book = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="calamine")
    except CalamineError as error:
        raise ValueError(f"{path} is cut short, damaged or not a workbook: {error}") from None
    first = max(book, key=lambda name: min(len(book[name]), 10))  # Cover sheets are short.
    if others := [name for name in book if name != first and not book[name].empty]:
        warnings.warn(f"{path}: read the sheet {first!r}, and not {listing(others)}", stacklevel=1)
    return book[first].to_csv(header=False, index=False).encode()


def _json(path: Path) -> Table:
    text = path.read_text(encoding="utf-8-sig", errors="backslashreplace")
    values, decoder, at = [], json.JSONDecoder(), 0
    try:
        while start := _JSON_VALUE.search(text, at):
            value, at = decoder.raw_decode(text, start.start())
            values += value if isinstance(value, list) else [value]
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: bad JSON: {error.msg}") from None
    if len(values) == 1 and isinstance(values[0], dict):  # As Trainer's `log_history` is.
        lists = (v for v in values[0].values() if v and isinstance(v, list))
        values = max((v for v in lists if isinstance(v[0], dict)), key=len, default=values)
    if values and all(isinstance(value, list) for value in values):
        return _of_frame(path, pd.DataFrame(values).rename(columns=lambda n: str(n + 1)), False)
    if not all(isinstance(value, dict) for value in values):
        raise ValueError(f"{path} must hold one JSON object for each row")
    return _of_frame(path, pd.json_normalize(values))


def _of_frame(path: Path, frame: pd.DataFrame, named: bool = True, target: str = "") -> Table:
    return Table(path, frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), named, ".", target)


def _of_arrays(path: Path, arrays: dict[str, np.ndarray], mentioned: Sequence[str]) -> Table:
    """The table of one matrix, of named vectors, or of an array of inputs and one of targets."""
    (name, first), *others = arrays.items()
    if not others and first.dtype.names:
        arrays = {field: first[field] for field in first.dtype.names}
    elif not others and first.ndim in (1, 2) and (first.ndim == 2 or name in ("", "arr_0")):
        return _of_frame(path, _columns("", first).rename(columns=lambda n: n.strip("[]")), False)
    y = None
    if others and any(array.ndim != 1 for array in arrays.values()):
        y = match(arrays, *mentioned, *TARGET_NAMES)
        rest = [name for name in arrays if name != y]
        x = rest[0] if len(rest) == 1 else match(rest, *INPUT_NAMES)
        if x is None or y is None:
            raise ValueError(
                f"{path} holds {listing(list(arrays))}: name the inputs x, "
                "and the targets y or as --target says"
            )
        arrays = {x: arrays[x], y: arrays[y]}
    shapes = {array.shape[: 1 if y else None] for array in arrays.values()}
    if len(shapes) > 1 or len(shapes.pop()) != 1:
        found = ", ".join(f"{name} {array.shape}".strip() for name, array in arrays.items())
        needed = "one row per sample" if y else "one matrix, or columns of one length"
        raise ValueError(f"{path} must hold {needed}, got {found}")
    frame = pd.concat([_columns(*item) for item in arrays.items()], axis="columns")
    return _of_frame(path, frame, target=y or "")


def _columns(name: str, array: np.ndarray) -> pd.DataFrame:
    matrix = array.reshape(len(array), np.prod(array.shape[1:], dtype=int))
    names = [f"{name}[{i + 1}]" for i in range(matrix.shape[1])]
    kind = str if array.dtype.kind in "US" else float
    return pd.DataFrame(matrix.astype(kind), columns=[name] if name and len(names) == 1 else names)
