"""A target as users pass it: with gaps, with text among its numbers, or with several labels."""

from typing import Any

import numpy as np

from sdrm._backend.rules import POSITIVE, AnyArray, require
from sdrm._ridge.dataset import dense

SEVERAL_LABELS = (
    "y marks several labels, or none, in some rows, so it has only a squared error. For a score of "
    "classes, forecast each label apart, with its column of 0 and 1 as the labels."
)
NA_ADVICE = "If a class is named NA or None, read it with pandas' keep_default_na=False."
_FEW_VALUES, _LARGEST_CODE = 20, 1000


def as_target(y: Any) -> np.ndarray:
    """The target as an array, in which '0' and 0 are one label, and lists of numbers are rows."""
    mixed = isinstance(y, list | tuple) and any(isinstance(cell, str | set) for cell in y)
    y = np.asarray(dense(y), object if mixed else None)
    if y.dtype.kind != "O" or y.size != len(y):
        return y
    import pandas as pd

    from sdrm._forecast.tables.columns import labels
    from sdrm._forecast.tables.nested import spread

    cells = pd.Series(y.ravel())
    kinds = {type(cell) for cell in cells.dropna()}
    if kinds & {list, tuple, set, np.ndarray}:
        rows = spread(cells.to_frame())
        if rows.dtypes.iloc[0].kind != "f":
            raise ValueError(
                "y holds lists of labels, but a forecast takes one to a row; forecast each label "
                "apart, as with y.map(lambda labels: label in labels)"
            )
        return rows.to_numpy()
    if len({issubclass(kind, str) for kind in kinds}) < 2:
        return y
    text = pd.Series(labels(cells)).replace({"True": "1", "False": "0"})
    return np.where(cells.isna(), y.ravel(), text).reshape(y.shape)


def has_target(y: np.ndarray) -> np.ndarray:
    """False for the rows in which a target is missing."""
    if y.dtype.kind != "O":
        missing = y != y
    else:
        import pandas as pd

        missing = pd.isna(y)
    return ~np.asarray(missing.reshape(len(y), -1).any(axis=1))


def logarithm(y: np.ndarray) -> np.ndarray:
    """The log of targets, which must be positive."""
    require("a log target", np.squeeze(y), POSITIVE)
    return np.log(y)


def has_several_labels(y: np.ndarray) -> bool:
    """Whether a matrix of 0 and 1 marks other than one class in some row."""
    return y.shape[1] > 1 and bool(np.isin(y, (0, 1)).all() and np.any(y.sum(axis=1) != 1))


def target_notes(targets: AnyArray, classes: bool) -> list[str]:
    """Warnings of a matrix of targets that may be meant otherwise."""
    if has_several_labels(y := np.asarray(targets, float)):
        return [SEVERAL_LABELS]
    if classes or y.shape[1] > 1 or np.any(y % 1):
        return []
    count = len(np.unique(y))
    # Codes are small, recur, and leave few values out.
    coded = abs(y).max() <= _LARGEST_CODE and np.ptp(y) / 2 < count <= len(y) / 2
    note = f"The target takes {count} whole values: if they are labels, add classes=True."
    return [note] if count > 2 and (coded or count <= _FEW_VALUES) else []
