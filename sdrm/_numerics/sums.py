"""A spectrum's sums as the solver reads them, and their direct evaluation."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from sdrm._numerics.arithmetic import divide, shares
from sdrm._numerics.chunks import map_points
from sdrm._numerics.modes import AbstractModes, Moments

# Elements in one intermediate array of a direct sum.
DIRECT_BUDGET = 2**18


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
    def _slope(self, kappa: Array, member: Array | None) -> tuple[Array, Array, Array]:
        """The unit, the slack and its derivative, for a lift of 1 unless κ is 0."""

    def steering(self, kappa: Array, member: Array | None = None) -> LiftedSums:
        """A cheaper `at` for Newton's steps: the slack alone, good to its first derivative."""
        fixed = jax.lax.stop_gradient(kappa)
        unit, slack, slope = self._slope(fixed, member)
        lift = jnp.where(fixed > 0, jnp.ones_like(fixed), 0)
        unused = jnp.ones_like(fixed)
        move = kappa - fixed
        return LiftedSums(unit + move, lift, slack + slope * move, unused, unused, unused, unused)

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
        own = self._select(member)
        counts = own.counts.moments(kappa, own.floor)
        power = counts if own.power is None else own.power.moments(kappa, own.floor)
        lift = shares(kappa, own.floor)[0]
        return LiftedSums(kappa + own.floor, lift, *combine(counts, power, own.rank))

    def _slope(self, kappa: Array, member: Array | None) -> tuple[Array, Array, Array]:
        own = self._select(member)
        counts, unit = own.counts.moments(kappa, own.floor), kappa + own.floor
        slack = combine(counts, counts, own.rank)[0] * jnp.where(kappa > 0, kappa / unit, 1)
        return jnp.where(kappa > 0, kappa, unit), slack, counts.ab / counts.a / (counts.a * unit)

    def _select(self, member: Array | None) -> "DirectSums":
        return self if member is None else jax.tree.map(lambda leaf: leaf[member], self)

    def guess(self, slack: Array, member: Array | None = None) -> Array:
        # Exact for equal eigenvalues, and otherwise an upper bound by Jensen's inequality.
        return self.trace if member is None else self.trace[member]

    def covers(self, kappa: Array, member: Array | None = None) -> Array | bool:
        return True


def moments_over_grid(
    modes: AbstractModes, kappa: Array, floor: Array, top: Array
) -> tuple[Moments, Array]:
    """The lifted sums at any number of κ from 0 to ∞, in bounded memory, and the lift."""
    info, lift = jnp.finfo(kappa.dtype), jnp.where(kappa > 0, jnp.ones_like(kappa), 0)
    kappa = jnp.where(jnp.isinf(kappa), top / info.eps**2, kappa)
    kappa = jnp.where(kappa + floor == 0, top * info.tiny / info.eps, kappa)
    evaluate = jax.checkpoint(lambda kappa: modes.moments(kappa, floor))
    moments = map_points(evaluate, kappa, -(-DIRECT_BUDGET // modes.cost))
    return moments, jnp.where(floor > 0, shares(kappa, floor)[0], lift)


def combine(counts: Moments, power: Moments, rank: Array) -> tuple[Array, ...]:
    """The last five fields of `LiftedSums`."""
    infinite = jnp.isinf(rank)
    unlearned = jnp.where(infinite, 1, divide(counts.b, jnp.where(infinite, 1, rank)))
    return divide(unlearned, counts.a), counts.aa, counts.ab, power.ab, power.bb
