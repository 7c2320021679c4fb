"""A task's modes one by one, as drawing data needs them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_count
from sdrm._backend.arithmetic import divide_or
from sdrm._backend.rules import Rule, is_traced, require
from sdrm._model.spectrum import ListedSpectrum, PowerLawSpectrum, Spectrum
from sdrm._model.target import PowerLawTarget, Target, total_power, weighted_modes
from sdrm._numerics.modes import PowerLawModes

_WHOLE = Rule("whole numbers to be sampled", lambda x: x % 1 == 0)


class LeadingModes(NamedTuple):
    """The modes that are drawn, and the trace and target power of those left out."""

    eigenvalues: Float[Array, " dim"]
    power: Float[Array, " dim"]
    hidden_trace: Array
    hidden_power: Array


def drawn_dim(spectrum: Spectrum, dim: int | None) -> int:
    """How many modes a draw holds, given how many of a power law's were asked for."""
    if isinstance(spectrum, ListedSpectrum):
        if dim is not None:
            raise ValueError("dim cuts a power law; listed eigenvalues are sampled whole")
        counts = spectrum.counts
        if counts is None:
            return len(spectrum.values)
        require("multiplicities", counts, _WHOLE)
        total = counts if is_traced(counts) else np.asarray(counts, float).sum()
        return as_count("the sum of the multiplicities", total)
    assert isinstance(spectrum, PowerLawSpectrum)
    if dim is None:
        return as_count("dim", spectrum.size)
    if spectrum.size is None or is_traced(spectrum.size):
        return as_count("dim", dim)
    return min(as_count("dim", dim), as_count("dim", spectrum.size))


def leading_modes(spectrum: Spectrum, target: Target, dim: int) -> LeadingModes:
    """The first `dim` modes, where `dim` comes from `drawn_dim`."""
    if isinstance(spectrum, ListedSpectrum):
        assert not isinstance(target, PowerLawTarget)
        counts = spectrum.multiplicities
        index = xp.searchsorted(xp.cumsum(counts.astype(int)), xp.arange(dim), side="right")
        hidden = xp.sum(xp.where(counts == 0, target, 0))
        power = divide_or(target, counts, 0.0)[index]
        return LeadingModes(spectrum.values[index], power, xp.zeros_like(hidden), hidden)
    assert isinstance(spectrum, PowerLawSpectrum)
    values, modes = spectrum._leading(dim), weighted_modes(spectrum, target)[0]
    if isinstance(modes, PowerLawModes):
        power = modes.weight * xp.arange(1, dim + 1, dtype=values.dtype) ** -modes.decay
    else:
        power = xp.pad(modes.weights[:dim], (0, max(dim - modes.cost, 0)))
    rest = (spectrum.trace - xp.sum(values), total_power(spectrum, target) - xp.sum(power))
    cut = spectrum.dim > dim
    return LeadingModes(values, power, *(xp.where(cut & (x > 0), x, 0) for x in rest))
