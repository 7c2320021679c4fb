"""Reading examples: inputs, and targets that are numbers or class labels."""

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sdrm._files.formats import TARGET_NAMES, read_table
from sdrm._files.table import Table, listing, match
from sdrm._forecast.tables.nested import spread

MAX_CLASSES = 1000
# Up to this share, words among an input's numbers are slips; beyond it, the column holds codes.
_STRAY_WORDS = 0.05


class Columns(NamedTuple):
    """A table, with the names of its inputs and of its targets."""

    table: Table
    inputs: list[str]
    targets: list[str]

    @property
    def title(self) -> str:
        """The targets' name, for people."""
        return self.table.target or "column " * (not self.table.named) + ", ".join(self.targets)

    def frames(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The inputs and the targets as they stand: floats or text, with NaN for gaps."""
        table, columns = self.table, {}
        for name in (*self.inputs, *self.targets):
            words, target = table.share_of_words(name), name in self.targets
            if words > (0.5 if target else _STRAY_WORDS):
                columns[name] = table.labels(name)
                continue
            columns[name] = table.values(name, strict=target)
            try:
                table.values(name)
            except ValueError as error:
                warnings.warn(f"{error}, so it and its like count as gaps", stacklevel=1)
        frame = pd.DataFrame(columns, table.frame.index)
        return frame.loc[:, self.inputs], frame.loc[:, self.targets]

    def x(self) -> np.ndarray:
        """The inputs as a matrix, refusing text and gaps."""
        for name in self.table.frame[self.inputs].select_dtypes(exclude=["number", "bool"]):
            if self.table.share_of_words(name) > 0.5:
                cells = self.table.text(name).to_numpy()
                words = np.isnan(self.table.values(name, strict=False)) & (cells != "")
                problem = f"{cells[words][0]!r:.40} is text, but inputs must be numbers"
                raise self.table.fault(name, words, f"{problem}; see --drop")
        return self.table.matrix(self.inputs)

    def y(self, classes: bool) -> tuple[np.ndarray, tuple[str, ...]]:
        """The targets as a matrix, and the classes if it is their one-hot code minus 1/classes."""
        if not classes and self.table.share_of_words(self.targets[0]) <= 0.5:
            return self.table.matrix(self.targets), ()
        if len(self.targets) > 1:
            raise ValueError(f"give class labels as one --target, not {listing(self.targets)}")
        names, codes = np.unique(self.table.complete_labels(self.targets[0]), return_inverse=True)
        if not 2 <= len(names) <= min(MAX_CLASSES, len(codes) - 1):
            raise ValueError(
                f"{self.table.path}: the target {self.title} has {len(names):,} distinct labels in "
                f"{len(codes):,} rows, such as {str(names[0])!r:.40}, but it must hold plain "
                f"numbers, or from 2 to {MAX_CLASSES:,} classes that recur; see --target"
            )
        return np.eye(len(names))[codes] - 1 / len(names), tuple(names.tolist())


def read_columns(
    path: Path, target: Sequence[str] = (), drop: Sequence[str] = (), groups: str | None = None
) -> Columns:
    """The examples in a file. The target is by default a usual name, or else the last column."""
    subjects = [] if groups is None else [groups]
    return columns_of(read_table(path, [*target, *drop, *subjects]), target, drop, subjects)


def columns_of(
    table: Table, target: Sequence[str] | None, drop: Sequence[str], groups: Sequence[str] = ()
) -> Columns:
    """As `read_columns`. If `target` is `None`, a table with no usual name has no target."""
    groups = [*map(table.column, groups)]
    unused = {*map(table.column, drop), *groups}
    kept = [name for name in table.names if name not in unused]
    if table.target and not set(target or ()) & set(kept):
        targets = [name for name in kept if name.partition("[")[0] == table.target]
        if len(target or ()) > 1 or not match([table.target], *(target or [table.target])):
            raise ValueError(f"{table.path} holds whole arrays, and --target must name one of them")
    else:
        targets = list(dict.fromkeys(map(table.column, target or ())))
    numbering = table.row_numbers()
    data = [name for name in kept if name not in numbering]
    usual = match(data, *TARGET_NAMES)
    guessed = not targets and not usual and target is not None
    targets = targets or ([usual] if usual else data[-1:] * guessed)
    # A lone input that counts the rows is a time or a size.
    inputs = [n for n in data if n not in targets] or [n for n in kept if n not in targets][:1]
    if not inputs:
        raise ValueError(f"{table.path} needs at least two columns: the inputs, then the target")
    if len(table.frame) < 2:
        raise ValueError(f"{table.path} has only one row of data")
    if guessed and table.named:
        last = f"took the last column, {targets[0]!r:.40}, as the target"
        warnings.warn(f"{table.path}: {last}; see --target", stacklevel=2)
    table.report({"inputs": inputs, "target": targets, "groups": groups})
    x, y = (spread(table.frame.loc[:, names]) for names in (inputs, targets))
    if [*x, *y] != inputs + targets:
        table = dataclasses.replace(table, frame=pd.concat([x, y, table.frame[groups]], axis=1))
    return Columns(table, [*x], [*y])
