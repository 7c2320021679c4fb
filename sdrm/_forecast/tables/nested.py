"""Columns of vectors or records, spread into a column for each of their parts."""

import ast
import re
import statistics
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd

# As JSON, NumPy, R and PostgreSQL write a vector. (1,234) is an accountant's negative.
_WRITTEN = re.compile(r"(?s)[\[{].*[]}]|c?\(.*, .*\)|-?\d*\.[-+\de]+[,; ]+-?\d*\..*|NA|nan|null|")


def spread(frame: pd.DataFrame, kept: Collection[Hashable] = ()) -> pd.DataFrame:
    """The frame with `v[1 of 3]`... for a column of vectors, and `r.key` for one of records."""
    parts = [cells if name in kept else _parts(cells) for name, cells in frame.items()]
    return pd.concat(parts, axis=1) if any(each.ndim == 2 for each in parts) else frame


def unpacked(cell: Any) -> Any:
    """The record or the vector of numbers that the cell is or spells, or else None."""
    try:
        if isinstance(cell, str) and re.match(r"""\{(['"]).*?\1:""", cell):
            cell = ast.literal_eval(cell)
        elif isinstance(cell, str) and _WRITTEN.fullmatch(cell):
            cell = re.findall(r"[^][(){},;\s]+", re.sub("^c|^(NA|nan|null)$", "", cell))
        vector = np.ma.filled(np.asanyarray(cell, float), np.nan).ravel() if np.ndim(cell) else None
    except (ValueError, TypeError, SyntaxError):
        return None
    return cell if isinstance(cell, dict) else vector


def _parts(cells: pd.Series) -> pd.Series | pd.DataFrame:
    if cells.dtype.kind not in "OU" or sum(unpacked(c) is None for c in cells.dropna().head(9)) > 4:
        return cells
    rows = {at: unpacked(cell) for at, cell in cells.reset_index(drop=True).dropna().items()}
    sizes = {at: sum(np.shape(row)) for at, row in rows.items() if np.size(row)}
    size = statistics.mode(sizes.values() or [0])
    if sizes and all(isinstance(rows[at], dict) for at in sizes):
        table = pd.DataFrame([rows[at] for at in sizes], [*sizes]).add_prefix(f"{cells.name}.")
    elif size and sum(each == size for each in sizes.values()) >= 0.9 * len(sizes):
        spoiled = np.r_[np.inf, np.full(size - 1, np.nan)]  # What is infinite gets reported.
        vectors = np.array([rows[at] if sizes[at] == size else spoiled for at in sizes])
        names = [f"{cells.name}[{part + 1} of {size}]" for part in range(size)]
        table = pd.DataFrame(vectors, [*sizes], names)
    else:
        return cells
    return spread(table.reindex(range(len(cells))).set_axis(cells.index))
