"""Reading a spectrum: eigenvalues, and perhaps the target's power and their multiplicities."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdrm._files.table import Table, read_table

COLUMNS = (
    ("eigenvalue", "eigenvalues", "eigvals", "eigs", "eta", "spectrum"),
    ("target_power", "target_powers", "power", "powers"),
    ("multiplicity", "multiplicities", "degeneracy", "degeneracies"),
)
# Eigenvalues this far below zero, relative to the largest, are the round-off of a decomposition.
ROUND_OFF = 1e-6


class SpectrumFile(NamedTuple):
    """The columns of a spectrum file, in the order that `Task.from_spectrum` takes them."""

    eigenvalues: np.ndarray
    target_power: np.ndarray | None
    multiplicities: np.ndarray | None


def read_spectrum(path: Path) -> SpectrumFile:
    """The spectrum in a table. Without a header, its columns are in `SpectrumFile`'s order."""
    return spectrum_of(read_table(path))


def holds_spectrum(table: Table) -> bool:
    """Whether the table can only be a spectrum, and not a data set."""
    return len(table.names) == 1 or table.find(*COLUMNS[0][:3]) is not None


def spectrum_of(table: Table) -> SpectrumFile:
    """As `read_spectrum`, for a table that has been read."""
    if len(table.frame) == 1 and not table.named and len(table.names) > len(COLUMNS):
        return SpectrumFile(table.matrix(table.names)[0], None, None)
    if table.named and len(table.names) > 1:
        names = [table.column(*COLUMNS[0]), *(table.find(*aliases) for aliases in COLUMNS[1:])]
    elif len(table.names) <= len(COLUMNS):
        names = [*table.names, None, None][: len(COLUMNS)]
    else:
        raise ValueError(
            f"{table.path} has {len(table.names):,} columns and no header, but a spectrum has "
            "at most three: eigenvalue, target_power and multiplicity"
        )

    def values(name: str) -> np.ndarray:
        column = table.numbers(name, positive=name == names[2])
        negative = column < -ROUND_OFF * column.max()
        if negative.any():
            raise table.fault(name, int(negative.argmax()), f"{column[negative][0]:g} is negative")
        return np.maximum(column, 0)

    first, *others = names
    return SpectrumFile(values(str(first)), *(values(name) if name else None for name in others))
