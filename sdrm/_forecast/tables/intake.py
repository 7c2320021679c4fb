"""What a user passes as a pilot, sorted into inputs, targets and groups, with a report of it."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sdrm._backend.rules import POSITIVE, Numbers, require
from sdrm._forecast.held_out import Groups
from sdrm._forecast.tables.preparation import Inputs, Preparation, as_inputs, is_table, take_rows
from sdrm._ridge.dataset import as_targets, is_categorical, is_sparse

LEAST_ROWS = 20
_LARGEST_GROUP, _MOST_NAMED, _SURVEYED = 1000, 6, 3000


class Intake(NamedTuple):
    """The rows that have a target. `y` is one-hot for classes, and `x` is still raw."""

    x: Inputs
    y: np.ndarray
    classes: bool
    groups: Groups
    preparation: Preparation
    report: list[str]
    notes: list[str]

    @property
    def dim(self) -> int:
        return math.prod(self.x.shape[1:])


def take_in(
    x: Inputs,
    y: Numbers | str,
    groups: Numbers | str | None,
    *,
    classes: bool,
    log_target: bool,
    auto: bool,
) -> Intake:
    """A table, and anything that is `auto`, may have text and gaps. Other arrays are as given."""
    x = as_inputs(x)
    raw = is_table(x) or auto
    (x, y), report = _split(x, "y", y), []
    x, groups = _split(x, "groups", groups)
    classes, y = bool(classes) or is_categorical(y), np.asarray(y)
    for name, values in ("y", y), ("groups", groups):
        if values is not None and np.shape(values)[:1] != np.shape(x)[:1]:
            sizes = " and ".join(str((*np.shape(each), 0)[0]) for each in (x, values))
            raise ValueError(f"x and {name} must have one row per sample, got {sizes} rows")
    if raw and not (known := has_target(y)).all():
        rows = np.flatnonzero(known)
        if not len(rows):
            raise ValueError("y is missing in every row")
        report.append(f"Left out {len(y) - len(rows):,} of {len(y):,} rows, which have no target.")
        x, y = take_rows(x, rows), np.array(y[rows].tolist())
        groups = None if groups is None else np.asarray(groups)[rows]
    targets, classes = as_targets(y, classes or (auto and y.dtype == bool and y.ndim == 1))
    targets = np.asarray(targets, float)
    if log_target:
        if classes:
            raise ValueError("a log target must hold numbers, but y holds class labels")
        targets = logarithm(targets)
        report.append("Errors are those of the target's natural logarithm.")
    codes = None if groups is None else _codes(groups)
    if codes is not None:
        report.append(
            f"Each of {codes.max() + 1:,} groups is held out whole: errors are for new ones."
        )
    if not is_table(x) and not (auto and _is_untidy(x)):
        return Intake(
            x, targets, classes, codes, Preparation(fills=auto and not is_sparse(x)), report, []
        )
    preparation, lines, notes = _survey(x, targets, classes, auto, codes is not None)
    return Intake(x, targets, classes, codes, preparation, report + lines, notes)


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


def _split(x: Inputs, name: str, given: Numbers | str | None) -> tuple[Inputs, Any]:
    """The inputs without the column that `given` names, if it does, and the values meant."""
    if not isinstance(given, str):
        return x, given
    if given not in getattr(x, "columns", ()):
        raise ValueError(f"{name} names the column {given!r:.40}, but x has no such column")
    return x.drop(columns=given), x[given]


def _codes(groups: Numbers) -> np.ndarray:
    import pandas as pd

    if np.ndim(groups) != 1:
        raise ValueError(f"groups must be one label for each row, got shape {np.shape(groups)}")
    codes = pd.factorize(np.asarray(groups), sort=True)[0]
    if (codes < 0).any():
        raise ValueError(
            f"groups must have a label in every row, but row {codes.argmin()} has none"
        )
    sizes = np.bincount(codes)
    if len(sizes) < LEAST_ROWS or sizes.max() > _LARGEST_GROUP:
        raise ValueError(
            f"a pilot needs at least {LEAST_ROWS} groups, of at most {_LARGEST_GROUP:,} rows each, "
            f"got {len(sizes):,} groups of up to {sizes.max():,} rows"
        )
    return codes


def _is_untidy(x: Inputs) -> bool:
    return not is_sparse(x) and (np.asarray(x).dtype.kind not in "biuf" or not np.isfinite(x).all())


def _survey(
    x: Inputs, y: np.ndarray, classes: bool, auto: bool, grouped: bool
) -> tuple[Preparation, list[str], list[str]]:
    """A table's preparation, the lines that report it, and warnings about its columns."""
    from sdrm._forecast.tables import columns

    frame = columns.as_frame(x)
    roles = columns.classify(frame, codes=auto)
    used = [column for column in roles if column.role not in columns.IGNORED]
    if not used:
        raise ValueError("x has no input to learn from: each column is empty or identifies rows")

    def having(role: str) -> list[Hashable]:
        return [column.name for column in roles if column.role == role]

    kinds = {"number": "numbers", "category": "categories", "date": "dates", "words": "free text"}
    parts = [f"{word} from {listed(having(role))}" for role, word in kinds.items() if having(role)]
    lines = [f"Inputs: {'; '.join(parts)}."]
    gaps = [
        name for name in having("number") if np.isnan(columns.numbers(frame.loc[:, name])).any()
    ]
    if gaps:
        lines.append(f"Gaps in {listed(gaps)} are marked, and filled with the median.")
    for role, reason in columns.IGNORED.items():
        if having(role):
            lines.append(f"Left out as {reason}: {listed(having(role), len(roles))}.")

    # Ranks keep a few huge targets from hiding the others.
    every = slice(None, None, len(y) // _SURVEYED + 1)
    ranks = np.column_stack([np.sort(each).searchsorted(each) for each in y[every].T])
    ranks = y[every] if classes else ranks
    notes = [
        f"The column {column.name!r:.40} alone all but gives the target away. If it will not be "
        "known when predicting, leave it out."
        for column in used
        if len(used) > 1 and column.role != "words"
        if columns.gives_away(frame[column.name].iloc[every], column, ranks)
    ]
    if not grouped and (subjects := columns.subjects(frame, roles)):
        notes.append(
            f"Rows share values of {listed(subjects)}. If new rows will come from new subjects, "
            "the forecast is too low: give that column as the groups."
        )
    encoded = bool(gaps) or len(having("number")) < len(used)
    return Preparation(roles, encoded=encoded, fills=auto), lines, notes


def listed(names: Sequence[Hashable], most: int = _MOST_NAMED) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name!r:.40}" for name in names[:most]) + more
