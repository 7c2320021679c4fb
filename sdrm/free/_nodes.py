"""The form in which laws are solved: a tree of nodes, with one complex unknown for each leaf.

A node turns its leaves' unknowns into an argument z and the transforms at that z, with no solve:
the subordination relations are explicit in this direction. A node with two children also reports
how far they are from agreeing. A whole expression is therefore one small system of equations,
however deeply it is nested. This file holds the interface and the leaves.
"""

import abc
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple, dataclass_transform

import jax
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.derivatives import Dual, custom_jvp
from sdrm._backend.operations import matmul, segment_sums
from sdrm.free._resolvent import resolvent_sums
from sdrm.free._series import cumulants_from_moments, shifted


class Point(NamedTuple):
    """A law's transforms at one z. Each is kept, since deriving one from another may cancel."""

    z: Array
    g: Array
    t: Array
    # t / g, which is R(g) and 1 / S(t).
    r: Array
    # Im ∫ log(z - x) dμ(x): on the real axis, π times the mass above z.
    phase: Array
    # Every argument below lies in the half-plane that subordination requires. By the Denjoy-Wolff
    # theorem only one solution does, so this proves the branch.
    physical: Array
    # No argument below is on the real axis between two eigenvalues of a discrete leaf.
    exterior: Array
    mismatches: tuple[Array, ...] = ()


class Outline(NamedTuple):
    """Bounds that enclose the support, with the mean and the standard deviation."""

    lower: Array
    upper: Array
    mean: Array
    deviation: Array

    @property
    def radius(self) -> Array:
        """A size that no eigenvalue exceeds, and that is not zero."""
        radius = xp.maximum(-self.lower, self.upper)
        return xp.where(radius == 0, 1, radius)

    def distant_r(self, z: Array) -> Array:
        """`Point.r` to second order, for z far from the support."""
        return self.mean + self.deviation * (self.deviation * inverse(z - self.mean))


class Atoms(NamedTuple):
    """The point masses of a law.

    Attributes:
        locations: Where they are.
        masses: The fraction of all eigenvalues at each.
    """

    locations: Float[Array, " atoms"]
    masses: Float[Array, " atoms"]


def mass_at(atoms: Atoms, location: Array | float) -> Array:
    return xp.sum(xp.where(atoms.locations == location, atoms.masses, 0))


def atom_at_zero(mass: Array) -> Atoms:
    return Atoms(xp.zeros_like(mass)[None], significant(mass)[None])


def significant(masses: Array) -> Array:
    """The masses, with negative ones and the round-off of a difference set to zero."""
    return xp.where(masses <= 8 * xp.precision(masses).eps, 0, masses)


@custom_jvp
def inverse(value: Array) -> Array:
    """1 / value. The derivative neither squares it nor divides again, which is slow to compile."""
    return 1 / value


@inverse.defjvp
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = inverse(*primals)
    return result, -result * (result * tangents[0])


@custom_jvp
def angle(value: Array) -> Array:
    """The principal argument. JAX's own derivative squares the value, which may overflow."""
    return xp.angle(value)


@angle.defjvp
def _angle_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return angle(*primals), (tangents[0] * inverse(*primals)).imag


@dataclass_transform(frozen_default=True)
class AbstractNode(abc.ABC):
    """A law, as the solver sees it. Subclasses become dataclasses and pytrees.

    They are not Equinox modules, whose method calls would take half of NumPy's time.
    """

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(cls, frozen=True, eq=False))

    @abc.abstractmethod
    def point(self, unknowns: Iterator[Array]) -> Point:
        """The transforms, elementwise, taking one unknown for each leaf in order."""

    @abc.abstractmethod
    def start(self, z: Array) -> tuple[Array, ...]:
        """Nearly the unknowns that give `z`, for z far from the support."""

    @abc.abstractmethod
    def outline(self) -> Outline:
        """Where the law lies."""

    @abc.abstractmethod
    def atoms(self) -> Atoms:
        """Candidates for the atoms, padded with zero masses. Those with mass are distinct."""

    @abc.abstractmethod
    def cumulants(self, order: int) -> Array:
        """The first `order` free cumulants."""


class DiscreteNode(AbstractNode):
    """Point masses, whose weights sum to one. The unknown is z itself."""

    values: Array
    weights: Array

    def point(self, unknowns: Iterator[Array]) -> Point:
        z = next(unknowns)
        g, t = resolvent_sums(z, self.values, self.weights)
        # Newton's steps do not read the phase, and only a compiler would drop it unasked.
        stepping = isinstance(z, Dual)
        phase = z.real if stepping else matmul(angle(z[..., None] - self.values), self.weights)
        exterior = (z.imag != 0) | (z.real < self.values.min()) | (z.real > self.values.max())
        return Point(z, g, t, t * inverse(g), phase, xp.ones_like(exterior), exterior)

    def start(self, z: Array) -> tuple[Array, ...]:
        return (z,)

    def outline(self) -> Outline:
        mean = matmul(self.weights, self.values)
        deviation = safe_sqrt(matmul(self.weights, (self.values - mean) ** 2))
        return Outline(self.values.min(), self.values.max(), mean, deviation)

    def atoms(self) -> Atoms:
        order = xp.argsort(self.values)
        values = self.values[order]
        first = xp.searchsorted(values, values)
        return Atoms(values, segment_sums([self.weights[order]], first, len(values))[:, 0])

    def cumulants(self, order: int) -> Array:
        mean = matmul(self.weights, self.values)
        powers = xp.cumprod(xp.tile(self.values - mean, (order, 1)), 0)
        return shifted(cumulants_from_moments(matmul(powers, self.weights)), mean)


class SemicircleNode(AbstractNode):
    """R(g) = variance · g. The unknown is 1 / g, in which the edges are ordinary points."""

    variance: Array

    def point(self, unknowns: Iterator[Array]) -> Point:
        unknown = next(unknowns)
        g = inverse(unknown)
        r = self.variance * g
        z, t = unknown + r, r * g
        physical = same_side(unknown, z)
        return Point(z, g, t, r, angle(unknown) + t.imag / 2, physical, xp.ones_like(physical))

    def start(self, z: Array) -> tuple[Array, ...]:
        return (z,)

    def outline(self) -> Outline:
        deviation = xp.sqrt(self.variance)
        return Outline(-2 * deviation, 2 * deviation, 0 * deviation, deviation)

    def atoms(self) -> Atoms:
        return atom_at_zero((self.variance == 0).astype(self.variance.dtype))

    def cumulants(self, order: int) -> Array:
        return xp.where(xp.arange(order) == 1, self.variance, 0)


def same_side(a: Array, b: Array) -> Array:
    """Whether two complex numbers are both above the real axis, or neither is."""
    return (a.imag > 0) == (b.imag > 0)


def modulus(value: Array) -> Array:
    """|value| to within √2, which is far cheaper."""
    return xp.maximum(abs(value.real), abs(value.imag))
