"""`sdrm spectrum FILE`: a data set's sample spectrum beside its recovered population."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sdrm import free
from sdrm._cli.output import Output, number
from sdrm._model.spectrum import LARGEST_MATRIX, Spectrum

_SHOWN_RANKS = 12


def report(path: Path, drop: Sequence[str], centre: bool, output: Output) -> None:
    from sdrm._files.examples import columns_of
    from sdrm._files.formats import read_table

    x = columns_of(read_table(path, drop), None, drop).x()
    rows, dim = x.shape
    if not 2 <= min(rows, dim) <= LARGEST_MATRIX:
        raise ValueError(
            f"{path} has {rows:,} rows and {dim:,} columns of data, but the lesser must be from 2 "
            f"to {LARGEST_MATRIX:,}; a list of eigenvalues goes after --spectrum"
        )
    samples = rows - centre
    x = x - x.mean(0) if centre else x
    sample = np.linalg.eigvalsh(x.T @ x if dim <= rows else x @ x.T)[::-1] / samples
    population = free.recover_spectrum(sample, samples, dim=dim)
    sample = np.pad(np.where(sample > 1e-14 * sample[0], sample, 0), (0, dim - len(sample)))
    recovered = np.asarray(population.eigenvalues)

    table = pd.DataFrame({"rank": np.arange(1, dim + 1), "sample": sample, "eigenvalue": recovered})
    shown = np.unique(np.geomspace(1, dim, _SHOWN_RANKS).round().astype(int)) - 1
    effective = float(population.effective_dimension)
    apparent = float(Spectrum.from_eigenvalues(sample).effective_dimension)
    output.show(
        table,
        brief=table.iloc[shown].rename(columns={"eigenvalue": "population"}),
        above=[
            f"{path.name}: {rows:,} rows, {dim:,} columns, D/P = {number(dim / samples)}, "
            + ("centred." if centre else "not centred (see --centre).")
        ],
        below=[
            f"The population's effective dimension is {number(effective)}; "
            f"the sample's is {number(apparent)}."
        ],
        details={"samples": samples, "dim": dim, "effective_dimension": effective},
    )

    def draw(figure) -> None:
        from sdrm import plot

        plot.recovered_spectrum(sample, recovered, title=path.name, ax=figure.add_subplot())

    output.draw(draw)
