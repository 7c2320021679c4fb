"""What one random matrix does to the ridge, at one point of a grid.

A stage of rank R lets n modes through and leaves the fraction `free` = 1 - n/R of its rank unused.
It multiplies the ridge by transfer × free, the reciprocal of its S-transform, and then takes away
the variance of any noise that it adds.
"""

import abc
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from sdrm._numerics.arithmetic import divide, divide_or
from sdrm._numerics.sums import LiftedSums


class Inputs(NamedTuple):
    """The covariance entering a layer: its side, trace and tr Σ² / (tr Σ)²."""

    dim: Array
    trace: Array
    concentration: Array


class AbstractStage(eqx.Module):
    """Every field is an array that broadcasts with the grid. `noise=None` is known to be zero."""

    width: Array
    gain: Array  # the outgoing trace over the incoming one, noise aside
    noise: Array | None

    @property
    def rank(self) -> Array:
        return self.width

    @abc.abstractmethod
    def transfer(self, free: Array, sums: LiftedSums | None) -> Array:
        """The factor on the ridge, over `free`. `sums` are those of the stage's own spectrum."""

    @abc.abstractmethod
    def stiffness(self, free: Array, sums: LiftedSums | None) -> Array:
        """d log(transfer × free) / d log(free)."""

    @abc.abstractmethod
    def mixing(self, inputs: Inputs) -> Array:
        """The concentration of what leaves, noise aside."""

    def outputs(self, inputs: Inputs) -> Inputs:
        """The covariance that leaves."""
        signal = self.gain * inputs.trace
        trace = signal if self.noise is None else signal + self.width * self.noise
        share = (signal / trace) ** 2
        return Inputs(self.width, trace, share * self.mixing(inputs) + (1 - share) / self.width)


class WhiteStage(AbstractStage):
    """Independent Gaussian entries."""

    def transfer(self, free: Array, sums: LiftedSums | None) -> Array:
        return self.gain

    def stiffness(self, free: Array, sums: LiftedSums | None) -> Array:
        return jnp.ones_like(free)

    def mixing(self, inputs: Inputs) -> Array:
        return inputs.concentration + 1 / self.width


class StructuredStage(AbstractStage):
    """Gaussian entries whose columns have a spectrum, of which the solver holds the sums."""

    own_rank: Array
    own_dim: Array
    own_trace: Array
    own_concentration: Array
    member: Array | None  # which of a family of spectra, if each width has its own

    @property
    def rank(self) -> Array:
        return self.width * (self.own_rank / self.own_dim)

    @property
    def stretch(self) -> Array:
        """The factor on the spectrum's multiplicities."""
        return self.width / self.own_dim

    def transfer(self, free: Array, sums: LiftedSums | None) -> Array:
        assert sums is not None
        return self.gain * divide(divide(sums.unit, self.own_trace), sums.slack)

    def stiffness(self, free: Array, sums: LiftedSums | None) -> Array:
        assert sums is not None
        return divide(sums.dof2 * sums.slack, sums.partial) * self.own_rank

    def mixing(self, inputs: Inputs) -> Array:
        return inputs.concentration + self.own_concentration / self.stretch


class OrthogonalStage(AbstractStage):
    """Orthonormal columns. `spare` is (M - N)/N for N columns in M dimensions."""

    spare: Array

    @property
    def rank(self) -> Array:
        # A square one is a rotation, which is never the bottleneck of a ridgeless fit.
        return jnp.where(self.spare == 0, 2 * self.width, self.width)

    def transfer(self, free: Array, sums: LiftedSums | None) -> Array:
        return divide(jnp.ones_like(free), self.spare + free)

    def stiffness(self, free: Array, sums: LiftedSums | None) -> Array:
        return divide_or(self.spare, self.spare + free, 0.0)

    def mixing(self, inputs: Inputs) -> Array:
        return inputs.concentration + self.spare / inputs.dim
