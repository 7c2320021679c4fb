"""`sdrm spectrum`: the density of an ensemble, or the population behind a data file."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from sdrm._cli.options import AsCsv, AsJson, Centre, Drop, NoPlot, Plot, Seed, option
from sdrm._cli.output import Output


class Ensemble(enum.StrEnum):
    WISHART = "wishart"
    GRAM = "gram"
    WIGNER = "wigner"
    DEEP = "deep"
    DEEP_GRAM = "deep-gram"


def _setting(flag: str, help: str, metavar: str = "NUMBER"):
    return option(flag, help=help, panel="Ensemble", metavar=metavar)


def spectrum(
    file: Annotated[
        Path | None, typer.Argument(help="A table or array with one sample in each row.")
    ] = None,
    ensemble: Annotated[
        Ensemble | None,
        typer.Option(
            "--ensemble",
            help="By default wishart, or deep if --widths is given.",
            case_sensitive=False,
            rich_help_panel="Ensemble",
        ),
    ] = None,
    ratio: Annotated[float | None, _setting("--ratio", "D/P; by default 0.5.")] = None,
    capacity: Annotated[
        float | None, _setting("--capacity", "α, for a population with eigenvalues k^-α.")
    ] = None,
    spectrum: Annotated[
        Path | None, _setting("--spectrum", "The population's eigenvalues.", "FILE")
    ] = None,
    widths: Annotated[
        str | None, _setting("--widths", "Those of a deep product, as in `200,1000,600`.", "LIST")
    ] = None,
    shift: Annotated[float | None, _setting("--shift", "Added to every eigenvalue.")] = None,
    size: Annotated[
        int | None, _setting("--size", "Rows of the sampled matrix; by default 1,000.")
    ] = None,
    seed: Seed = 0,
    drop: Drop = None,
    centre: Centre = False,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    plot: Plot = None,
    no_plot: NoPlot = False,
) -> None:
    """Plot a random matrix's eigenvalue density, or recover a data file's population spectrum.

    Without a file, it draws the ensemble's exact density over the histogram of one sampled matrix.
    With one, it undoes the distortion that a finite sample gives the covariance's eigenvalues.
    """
    from sdrm._cli.spectrum import from_ensemble, from_file

    output = Output("spectrum", as_json, as_csv, plot, no_plot)
    settings = from_ensemble.Settings(ensemble, ratio, capacity, spectrum, widths, shift, size)
    if file is None:
        if drop or centre:
            raise ValueError("--drop and --centre act on a data file, but none was given")
        from_ensemble.report(settings, seed, output)
    elif given := settings.given():
        raise ValueError(f"--{given[0]} describes an ensemble, so it does not go with a data file")
    else:
        from_file.report(file, drop or [], centre, output)
