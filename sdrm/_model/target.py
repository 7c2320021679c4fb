"""A target's power over a spectrum, and the sums that it weights."""

from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import divide_or
from sdrm._backend.dispatch import dispatched
from sdrm._backend.rules import FINITE, NON_NEGATIVE, POSITIVE, Rule, screen
from sdrm._model.spectrum import ListedSpectrum, PowerLawSpectrum, Spectrum
from sdrm._numerics.modes import ListedModes, PowerLawModes

FINITE_TRACE = Rule("above 1 for a finite trace, or else give a finite dim", lambda x: x > 1)


class PowerLawTarget(eqx.Module):
    r"""Target power $p_k = \text{signal} \cdot k^{-(1 + 2 \alpha r)}$, with $r$ the source."""

    source: Array
    signal: Array


Target = Float[Array, " modes"] | PowerLawTarget


class Sums(NamedTuple):
    r"""The sums through which the theory reads a task, each a sum of positive terms.

    Attributes:
        dof1: $n = \sum m \eta / (\eta + \kappa)$, the number of modes learned.
        dof2: $n_2 = \sum m \eta^2 / (\eta + \kappa)^2$.
        partly_learned: $n - n_2 = \sum m \eta \kappa / (\eta + \kappa)^2$.
        unlearned: $D - n = \sum m \kappa / (\eta + \kappa)$.
        bias: $\sum p \kappa^2 / (\eta + \kappa)^2$.
        partly_learned_power: $\sum p \eta \kappa / (\eta + \kappa)^2$.
    """

    dof1: Array
    dof2: Array
    partly_learned: Array
    unlearned: Array
    bias: Array
    partly_learned_power: Array


def weighted_modes(spectrum: Spectrum, target: Target) -> tuple[ListedModes | PowerLawModes, Array]:
    """The positive eigenvalues weighted by target power, and the power on zero eigenvalues."""
    if isinstance(spectrum, ListedSpectrum):
        assert not isinstance(target, PowerLawTarget)
        return spectrum._modes(target), xp.sum(xp.where(spectrum.values > 0, 0, target))
    assert isinstance(spectrum, PowerLawSpectrum)
    none = xp.zeros_like(spectrum.exponent)
    if isinstance(target, PowerLawTarget):
        return spectrum._modes(1 + 2 * spectrum.exponent * target.source, target.signal), none
    return ListedModes(spectrum._leading(len(target)), target), none


@dispatched()
def total_power(spectrum: Spectrum, target: Target) -> Array:
    modes, unlearnable = weighted_modes(spectrum, target)
    return modes.total() + unlearnable


@dispatched()
def isotropic_target(spectrum: Spectrum, signal: Array) -> Target:
    """Power in proportion to m η, with this total."""
    if isinstance(spectrum, PowerLawSpectrum):
        return PowerLawTarget(
            (1 - 1 / spectrum.exponent) / 2, signal * spectrum.scale / spectrum.trace
        )
    return signal * spectrum.multiplicities * spectrum.eigenvalues / spectrum.trace


def screened(spectrum: Spectrum, target: Target) -> tuple[Spectrum, Target, Array]:
    """A valid spectrum and target to compute with, and the fault of these; see `screen`."""
    spectrum, fault = spectrum._screened()
    if spectrum._infinite:
        assert isinstance(spectrum, PowerLawSpectrum)
        exponent, trace_fault = screen(spectrum.exponent, FINITE_TRACE, 2.0)
        spectrum, fault = PowerLawSpectrum(exponent, spectrum.scale, None), fault + trace_fault
    if not isinstance(target, PowerLawTarget):
        target, power_faults = screen(target, NON_NEGATIVE)
        return spectrum, target, fault + xp.sum(power_faults)
    source, source_fault = screen(target.source, POSITIVE if spectrum._infinite else FINITE)
    signal, signal_fault = screen(target.signal, NON_NEGATIVE)
    return spectrum, PowerLawTarget(source, signal), fault + source_fault + signal_fault


@dispatched(
    work=lambda *given: given[2].size * (400 + max(map(np.size, jax.tree.leaves(given[:2]))))
)
def all_sums(spectrum: Spectrum, target: Target, kappa: Array) -> tuple[Sums, Array, Array]:
    """The unnormalized sums, and the paper's tf₁ and tf₂."""
    spectrum, target, fault = screened(spectrum, target)
    kappa, kappa_fault = screen(kappa, NON_NEGATIVE)
    counts, (modes, unlearnable) = spectrum._counts(kappa), weighted_modes(spectrum, target)
    sums = spectrum._direct(modes).anywhere(kappa, ("B", "V"))
    bias, spread = sums.value("B") + unlearnable, sums.value("V")
    # tf₁ = (B + V)/κ and tf₂ = V/κ, from the scaled sums, which have their limits at κ = 0.
    unit, scaled = kappa + spectrum._range()[0], sums.scaled
    tf1, tf2 = (
        divide_or(x, unit, np.nan) for x in (scaled["B"] * sums.ratio + scaled["V"], scaled["V"])
    )
    lost = xp.where(unlearnable > 0, divide_or(unlearnable, kappa, np.inf), 0)
    results = (
        Sums(counts["n"], counts["n2"], counts["u"], counts["unlearned"], bias, spread),
        tf1 + lost,
        tf2,
    )
    return jax.tree.map(lambda value: value + fault + kappa_fault, results)
