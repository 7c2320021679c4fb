"""Reading a spectrum: eigenvalues, and perhaps the target's power and their multiplicities."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdrm._files.table import read_table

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
    table = read_table(path)
    if len(table.frame) == 1 and not table.named and len(table.names) > len(COLUMNS):
        return SpectrumFile(table.matrix(table.names)[0], None, None)
    if table.named and len(table.names) > 1:
        names = [table.column(*COLUMNS[0]), *(table.find(*aliases) for aliases in COLUMNS[1:])]
    elif len(table.names) <= len(COLUMNS):
        names = [*table.names, None, None][: len(COLUMNS)]
    else:
        raise ValueError(
            f"{path} has {len(table.names):,} columns and no header, but a spectrum has at most "
            "three: eigenvalue, target_power and multiplicity"
        )

    def values(name: str) -> np.ndarray:
        column = table.numbers(name, positive=name == names[2])
        negative = column < -ROUND_OFF * column.max()
        if negative.any():
            raise table.fault(name, int(negative.argmax()), f"{column[negative][0]:g} is negative")
        return np.maximum(column, 0)

    eigenvalues, power, multiplicities = (name and values(name) for name in names)
    return SpectrumFile(eigenvalues, power, multiplicities)
