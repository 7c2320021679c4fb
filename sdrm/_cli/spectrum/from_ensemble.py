"""`sdrm spectrum` without a file: an ensemble's density beside one sampled matrix."""

from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from sdrm import free
from sdrm._backend.rules import NON_NEGATIVE, POSITIVE, require
from sdrm._cli.output import Output, number
from sdrm._model.spectrum import Spectrum

_SIZES = range(10, 5001)
_POINTS = 768
_SETTINGS_OF = {
    "wigner": (),
    **dict.fromkeys(("wishart", "gram"), ("ratio", "capacity", "spectrum")),
    **dict.fromkeys(("deep", "deep-gram"), ("widths",)),
}


class Settings(NamedTuple):
    """The options that describe an ensemble; None where one was not given."""

    ensemble: str | None
    ratio: float | None
    capacity: float | None
    spectrum: Path | None
    widths: str | None
    shift: float | None
    size: int | None

    def given(self) -> list[str]:
        return [name for name, value in self._asdict().items() if value is not None]


def report(settings: Settings, seed: int, output: Output) -> None:
    size = 1000 if settings.size is None else settings.size
    if size not in _SIZES:
        raise ValueError(f"--size must be from {_SIZES[0]} to {_SIZES[-1]:,}, got {size:,}")
    law, title = _law(settings, size)
    sample = np.linalg.eigvalsh(law.sample(jax.random.key(seed), size))
    support = law.support()
    low, high = support.edges[0, 0], support.edges[-1, 1]
    # A hard edge at zero has no scale of its own: begin at the least sampled eigenvalue.
    least = max(low, sample[sample > 1e-12 * high].min(initial=high) / 2)
    log = bool(low >= 0 and np.median(sample[sample >= least]) < high / 25)
    low = least if log else low
    x = np.geomspace(low / 1.2, high * 1.2, _POINTS) if log else _around(low, high)
    table = pd.DataFrame({"eigenvalue": x, "density": law.density(x), "cdf": law.cdf(x)})
    distance = float(np.max(abs(table.cdf - np.searchsorted(sample, x, side="right") / size)))

    parts = [
        ("bulk", *edges, mass) for edges, mass in zip(support.edges, support.masses, strict=True)
    ]
    parts += [("atom", at, at, mass) for at, mass in zip(*support.atoms, strict=True)]
    parts = pd.DataFrame(parts, columns=["part", "from", "to", "mass"]).sort_values("from")
    parts[["from", "to"]] = parts[["from", "to"]].mask(abs(parts[["from", "to"]]) < 1e-15 * high, 0)
    output.show(
        table,
        brief=parts,
        above=[f"{title}: total mass {support.mass:.6f}."],
        below=[
            f"The cdf of one sampled matrix of size {size:,} is within {number(distance)} of it."
        ],
        details={"support": parts.to_dict("records"), "mass": support.mass, "distance": distance},
    )

    def draw(figure) -> None:
        from sdrm import plot

        atoms = parts[parts.part == "atom"]
        notes = [f"; atom of {number(row.mass)} at {number(row.to)}" for _, row in atoms.iterrows()]
        in_bulk = np.where(_on_atom(sample, support.atoms, high), np.nan, sample)
        ax = figure.add_subplot()
        heading = title + "".join(notes)
        plot.density(x, table.density, eigenvalues=in_bulk, log=log, title=heading, ax=ax)

    output.draw(draw)


def _around(low: float, high: float) -> np.ndarray:
    margin = (high - low) / 25
    return np.linspace(low - margin, high + margin, _POINTS)


def _on_atom(sample: np.ndarray, atoms: free.Atoms, scale: float) -> np.ndarray:
    return np.asarray((abs(sample[:, None] - atoms.locations) < 1e-12 * abs(scale)).any(1))


def _law(settings: Settings, size: int) -> tuple[free.AbstractLaw, str]:
    """The ensemble, and its name in words."""
    kind = settings.ensemble or ("wishart" if settings.widths is None else "deep")
    for name in settings.given():
        if name not in ("ensemble", "shift", "size", *_SETTINGS_OF[kind]):
            raise ValueError(f"--{name} does not apply to the {kind} ensemble")
    if kind == "wigner":
        law, title = free.Wigner(), "Wigner"
    elif kind in ("deep", "deep-gram"):
        widths = _widths(settings.widths)
        law = (free.DeepWishart if kind == "deep" else free.DeepGram)(widths)
        matrix = "FᵀF" if kind == "deep" else "FFᵀ"
        title = f"Deep product {matrix}, widths {' × '.join(map(number, widths))}"
    else:
        ratio = 0.5 if settings.ratio is None else settings.ratio
        require("--ratio", ratio, POSITIVE)
        population, wording = _population(settings, size if kind == "wishart" else size * ratio)
        law = (free.Wishart if kind == "wishart" else free.Gram)(ratio, population)
        title = f"{kind.capitalize()}, D/P = {number(ratio)}{wording}"
    if settings.shift:
        return law + settings.shift, f"{title}, shifted by {number(settings.shift)}"
    return law, title


def _widths(text: str | None) -> list[float]:
    try:
        return [float(width) for width in (text or "").split(",")]
    except ValueError:
        raise ValueError("a deep product needs --widths, a list such as 200,1000,600") from None


def _population(settings: Settings, dim: float) -> tuple[Spectrum | None, str]:
    if settings.capacity is not None and settings.spectrum is not None:
        raise ValueError("choose one of --capacity and --spectrum")
    if settings.spectrum is not None:
        from sdrm._files.spectrum import read_spectrum

        eigenvalues, _, multiplicities = read_spectrum(settings.spectrum)
        spectrum = Spectrum.from_eigenvalues(eigenvalues, multiplicities)
        return spectrum, f", population from {settings.spectrum.name}"
    if settings.capacity is None:
        return None, ""
    require("--capacity", settings.capacity, NON_NEGATIVE)
    spectrum = Spectrum.power_law(settings.capacity, max(round(dim), 1))
    return spectrum, f", eigenvalues k^-{number(settings.capacity)}"
