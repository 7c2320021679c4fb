"""A spectrum's sums as the solver reads them, and their direct evaluation."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from sdrm._numerics.arithmetic import divide, shares
from sdrm._numerics.modes import AbstractModes, Moments


class LiftedSums(NamedTuple):
    """Sums at a ridge κ, where those that vanish with κ lack their factors of lift = κ / unit.

    With n = Σ m a the modes learned, and a, b as in `modes`:
    """

    unit: Array
    lift: Array
    slack: Array  # (1/n - 1/rank) / lift
    dof2: Array  # Σ m a²
    partial: Array  # Σ m a b / lift
    spread: Array  # Σ p a b / lift
    bias: Array  # Σ p b² / lift²


class AbstractSums(eqx.Module):
    """The sums of one spectrum, or of a family of them, of which `member` picks one per point."""

    @property
    @abc.abstractmethod
    def cost(self) -> int:
        """The work of one evaluation, in units of one listed eigenvalue."""

    @abc.abstractmethod
    def at(self, kappa: Array, member: Array | None = None) -> LiftedSums:
        """The sums at each κ."""

    @abc.abstractmethod
    def guess(self, slack: Array, member: Array | None = None) -> Array:
        """Roughly κ / slack at the κ where 1/n - 1/rank equals `slack`."""

    @abc.abstractmethod
    def covers(self, kappa: Array, member: Array | None = None) -> Array | bool:
        """Whether `at` is exact there."""


class DirectSums(AbstractSums):
    """Sums taken over the modes at every call."""

    counts: AbstractModes
    power: AbstractModes | None
    top: Array
    floor: Array
    rank: Array
    trace: Array

    @property
    def cost(self) -> int:
        return max(self.counts.cost, 0 if self.power is None else self.power.cost)

    def at(self, kappa: Array, member: Array | None = None) -> LiftedSums:
        own = self if member is None else jax.tree.map(lambda leaf: leaf[member], self)
        counts = own.counts.moments(kappa, own.floor)
        power = counts if own.power is None else own.power.moments(kappa, own.floor)
        lift = shares(kappa, own.floor)[0]
        return LiftedSums(kappa + own.floor, lift, *combine(counts, power, own.rank))

    def guess(self, slack: Array, member: Array | None = None) -> Array:
        # Exact for equal eigenvalues, and otherwise an upper bound by Jensen's inequality.
        return self.trace if member is None else self.trace[member]

    def covers(self, kappa: Array, member: Array | None = None) -> Array | bool:
        return True


def combine(counts: Moments, power: Moments, rank: Array) -> tuple[Array, ...]:
    """The last five fields of `LiftedSums`."""
    infinite = jnp.isinf(rank)
    unlearned = jnp.where(infinite, 1, divide(counts.b, jnp.where(infinite, 1, rank)))
    return divide(unlearned, counts.a), counts.aa, counts.ab, power.ab, power.bb
