"""What a user passes as a pilot, sorted into inputs, targets and groups, with a report of it."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sdrm._backend.rules import Numbers
from sdrm._forecast.held_out import Groups
from sdrm._forecast.labels import (
    NA_ADVICE,
    SEVERAL_LABELS,
    as_target,
    has_target,
    logarithm,
    target_notes,
)
from sdrm._forecast.tables.preparation import Inputs, Preparation, as_inputs, is_table, take_rows
from sdrm._ridge.dataset import as_targets, is_categorical, is_sparse

LEAST_ROWS = 20
_LARGEST_GROUP, _MOST_NAMED, _SURVEYED = 1000, 6, 3000


class Intake(NamedTuple):
    """The rows that have a target. `y` is one-hot for classes, and `x` is still raw.

    `given` has both as they were passed, before vectors were spread or labels coded.
    """

    x: Inputs
    y: np.ndarray
    classes: bool
    groups: Groups
    preparation: Preparation
    report: list[str]
    notes: list[str]
    given: tuple[Inputs, np.ndarray]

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
    classes, y = bool(classes) or is_categorical(y), as_target(y)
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
        report += [NA_ADVICE] * (y.dtype.kind == "U")
        groups = None if groups is None else np.asarray(groups)[rows]
    targets, classes = as_targets(y, classes or (auto and y.dtype == bool and y.ndim == 1))
    targets, notes = np.asarray(targets, float), target_notes(targets, classes)
    classes &= SEVERAL_LABELS not in notes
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
        preparation = Preparation(fills=auto and not is_sparse(x))
        return Intake(x, targets, classes, codes, preparation, report, notes, (x, y))
    frame, preparation, lines, warned = _survey(x, targets, classes, auto, codes is not None)
    report, notes = report + lines, notes + warned
    return Intake(frame, targets, classes, codes, preparation, report, notes, (x, y))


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
) -> tuple[Inputs, Preparation, list[str], list[str]]:
    """A table, its preparation, the lines that report it, and warnings about its columns."""
    from sdrm._forecast.tables import columns, nested

    frame = nested.spread(columns.as_frame(x))
    roles = columns.classify(frame, codes=auto)
    used = [column for column in roles if column.role not in columns.IGNORED]

    def having(*wanted: str) -> list[Hashable]:
        return [column.name for column in roles if column.role in wanted]

    left_out = [
        f"Left out as {reason}: {listed(having(role), len(roles))}."
        for role, reason in columns.IGNORED.items()
        if having(role)
    ]
    if not used:
        raise ValueError(" ".join(["x has no input to learn from.", *left_out]))
    kinds = {"numbers": having("number"), "categories": having("category"), "dates": having("date")}
    kinds["free text"] = having("words", "letters")
    lines = [f"Inputs: {'; '.join(f'{k} from {listed(v)}' for k, v in kinds.items() if v)}."]
    numeric = [column for column in used if column.role == "number"]
    if gaps := [c.name for c in numeric if np.isnan(c.numbers(frame.loc[:, c.name])).any()]:
        lines.append(f"Gaps in {listed(gaps)} are marked, and filled with the median.")
    lines += left_out

    # Ranks keep a few huge targets from hiding the others.
    every = slice(None, None, len(y) // _SURVEYED + 1)
    ranks = np.column_stack([np.sort(each).searchsorted(each) for each in y[every].T])
    ranks = y[every] if classes else ranks
    notes = [
        f"The column {column.name!r:.40} alone all but gives the target away. If it will not be "
        "known when predicting, leave it out."
        for column in used
        if len(used) > 1 and column.role not in ("words", "letters")
        if columns.gives_away(frame[column.name].iloc[every], column, ranks)
    ]
    notes += unread(frame, roles)
    doubts = "In {0.name!r:.40} it read {0.doubt}. If another reading is meant, convert the column."
    notes += [doubts.format(column) for column in used if column.doubt]
    if not grouped and (subjects := columns.subjects(frame, roles)):
        notes.append(
            f"Rows share values of {listed(subjects)}. If new rows will come from new subjects, "
            "the forecast is too low: give that column as the groups."
        )
    encoded = bool(gaps) or len(numeric) < len(used)
    return frame, Preparation(roles, encoded=encoded, fills=auto), lines, notes


def unread(frame: Inputs, columns: Sequence[Any]) -> list[str]:
    """A sentence for each column with cells that are no gaps, and will be taken for gaps."""
    return [
        f"The column {column.name!r:.40} has no {column.role} in {bad.sum():,} of its cells, such "
        f"as {str(frame[column.name][bad].iloc[0])!r:.40}. They count as gaps."
        for column in columns
        if column.role in ("number", "date")
        if (bad := np.isinf(column.numbers(frame[column.name], np.inf))).any()
    ]


def listed(names: Sequence[Hashable], most: int = _MOST_NAMED) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name!r:.40}" for name in names[:most]) + more
