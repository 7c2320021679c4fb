"""`sdrm spectrum FILE`: a data set's sample spectrum beside its recovered population."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sdrm import free
from sdrm._cli.output import Output, number
from sdrm._files.dataset import TARGET_NAMES, dataset_of, read_contents
from sdrm._files.table import Table, listing
from sdrm._model.spectrum import LARGEST_MATRIX, Spectrum

_SHOWN_RANKS = 12


def report(path: Path, drop: Sequence[str], centre: bool, output: Output) -> None:
    x, left_out = _inputs(path, drop)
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
            + (f" Left out: {listing(left_out)}." if left_out else "")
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


def _inputs(path: Path, drop: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """The data matrix, and the names of what was left out: `drop`, and a target by a usual name."""
    contents = read_contents(path)
    if not isinstance(contents, Table):
        dataset = dataset_of(path, contents, None, drop, classes=False)
        return dataset.x, [dataset.target]
    unwanted = {contents.column(name) for name in drop} | {contents.find(*TARGET_NAMES)}
    kept = [name for name in contents.names if name not in unwanted]
    if not kept:
        raise ValueError(f"{path} has no column of inputs left")
    if text := next(filter(contents.is_text, kept), None):
        raise contents.fault(text, 0, "this column is text; leave it out with --drop")
    return contents.matrix(kept), [name for name in contents.names if name in unwanted]
