"""The rows that `sdrm forecast` works on, as raw as the file has them."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sdrm._cli.examples import read_examples

if TYPE_CHECKING:
    import pandas as pd


class Rows(NamedTuple):
    """The rows that have a target. For classes, `y` is the one-hot code minus 1/classes.

    `raw` says that the file has text among its inputs, or gaps.
    """

    name: str
    x: "np.ndarray | pd.DataFrame"
    y: np.ndarray
    classes: tuple[str, ...]
    target: str
    groups: np.ndarray | None = None
    raw: bool = False
    unlabelled: int = 0

    def describe(self) -> str:
        """One line that tells the user what there is."""
        kind = f" ({len(self.classes)} classes)" if self.classes else ""
        rows, dim = self.x.shape
        line = f"{self.name}: {rows:,} rows, {dim:,} inputs, target {self.target}{kind}."
        return line + f" Left out {self.unlabelled:,} more, with no target." * bool(self.unlabelled)

    def shuffled(self, rng: np.random.Generator) -> np.ndarray:
        """Every row's index in a random order, with each group's rows together."""
        if self.groups is None:
            return rng.permutation(len(self.y))
        return np.argsort(rng.permutation(self.groups.max() + 1)[self.groups], kind="stable")


def read_rows(
    path: Path | None, target: Sequence[str], drop: Sequence[str], classes: bool, groups: str | None
) -> Rows:
    """Those of a file, or the digits if there is none. `groups` names a column."""
    if path is None:
        if groups is not None:
            raise ValueError("--groups names a column of a file, but none was given")
        return Rows(*read_examples(None, target, drop))
    from sdrm._files.examples import read_columns
    from sdrm._files.table import listing

    columns = read_columns(path, target, drop, groups)
    x, targets = columns.frames()
    known = targets.notna().all(axis=1).to_numpy()
    if not known.any():
        raise ValueError(f"{path}: the target {columns.title} is missing in every row")
    for name in columns.targets:
        spelled = {*columns.table.text(name)[targets[name].isna()]} - {""}
        if spelled and targets[name].dtype.kind != "f":
            warnings.warn(
                f"{path}: rows whose {name!r:.40} is {listing(sorted(spelled))} are left out as "
                "having no target; if that is a class, give --keep-na",
                stacklevel=1,
            )
    table = columns.table.rows(known)
    y, names = columns._replace(table=table).y(classes)
    numeric = all(dtype.kind == "f" for dtype in x.dtypes) and np.isfinite(x.to_numpy()).all()
    codes = None
    if groups is not None:
        codes = np.unique(table.complete_labels(table.column(groups)), return_inverse=True)[1]
    # The columns of an array are all inputs, whatever they hold.
    x = x.to_numpy()[known] if numeric and table.target else x.loc[known]
    raw = not (numeric and known.all())
    return Rows(path.name, x, y, names, columns.title, codes, raw, int(np.sum(~known)))
