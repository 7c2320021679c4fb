"""A target's power over a spectrum, and the sums that it weights."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sdrm._model.spectrum import ListedSpectrum, PowerLawSpectrum, Spectrum
from sdrm._numerics.arguments import (
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    Rule,
    cast,
    common_dtype,
    screen,
)
from sdrm._numerics.arithmetic import divide_or
from sdrm._numerics.modes import ListedModes, PowerLawModes
from sdrm._numerics.sums import moments_over_grid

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
        return spectrum._modes(target), jnp.sum(jnp.where(spectrum.values > 0, 0, target))
    assert isinstance(spectrum, PowerLawSpectrum)
    none = jnp.zeros_like(spectrum.exponent)
    if isinstance(target, PowerLawTarget):
        return spectrum._modes(1 + 2 * spectrum.exponent * target.source, target.signal), none
    return ListedModes(spectrum._leading(len(target)), target), none


def total_power(spectrum: Spectrum, target: Target) -> Array:
    modes, unlearnable = weighted_modes(spectrum, target)
    return modes.total() + unlearnable


def screened(spectrum: Spectrum, target: Target) -> tuple[Spectrum, Target, Array]:
    """A valid spectrum and target to compute with, and the fault of these; see `screen`."""
    spectrum, fault = spectrum._screened()
    if spectrum._infinite:
        assert isinstance(spectrum, PowerLawSpectrum)
        exponent, trace_fault = screen(spectrum.exponent, FINITE_TRACE, 2.0)
        spectrum, fault = PowerLawSpectrum(exponent, spectrum.scale, None), fault + trace_fault
    if not isinstance(target, PowerLawTarget):
        target, power_faults = screen(target, NON_NEGATIVE)
        return spectrum, target, fault + jnp.sum(power_faults)
    source, source_fault = screen(target.source, POSITIVE if spectrum._infinite else FINITE)
    signal, signal_fault = screen(target.signal, NON_NEGATIVE)
    return spectrum, PowerLawTarget(source, signal), fault + source_fault + signal_fault


@jax.jit
def all_sums(spectrum: Spectrum, target: Target, kappa: Array) -> tuple[Sums, Array, Array]:
    """The unnormalized sums, and the paper's tf₁ and tf₂."""
    spectrum, target, kappa = cast((spectrum, target, kappa), common_dtype(spectrum, target, kappa))
    spectrum, target, fault = screened(spectrum, target)
    kappa, kappa_fault = screen(kappa, NON_NEGATIVE)
    counts = spectrum._moments(kappa)
    modes, unlearnable = weighted_modes(spectrum, target)
    floor, top = spectrum._range()
    power, lift = moments_over_grid(modes, kappa, floor, top)
    bias, partial = power.bb * lift * lift + unlearnable, power.ab * lift
    lost = jnp.where(unlearnable > 0, divide_or(unlearnable, kappa, jnp.inf), 0)
    tf1, tf2 = (divide_or(x, kappa + floor, jnp.nan) for x in (power.b, power.ab))
    results = Sums(counts.a, counts.aa, counts.ab, counts.b, bias, partial), tf1 + lost, tf2
    return jax.tree.map(lambda value: value + fault + kappa_fault, results)
