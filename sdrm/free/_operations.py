"""The nodes that build a law from one or two others.

Each `phase` follows from integrating g dz along the node's own relation, so distribution functions
need no quadrature. The rules for atoms are those of Bercovici and Voiculescu for sums and of
Belinschi for products.
"""

from collections.abc import Callable, Iterator

import jax
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm.free._nodes import (
    AbstractNode,
    Atoms,
    Outline,
    Point,
    angle,
    atom_at_zero,
    inverse,
    mass_at,
    modulus,
    same_side,
    significant,
)
from sdrm.free._series import moments_from_cumulants, product_cumulants, shifted


class AffineNode(AbstractNode):
    """factor · A + shift."""

    inner: AbstractNode
    factor: Array
    shift: Array

    def point(self, unknowns: Iterator[Array]) -> Point:
        a = self.inner.point(unknowns)
        g = a.g * inverse(self.factor)
        half_turn = xp.where(self.factor < 0, xp.pi * xp.sign(a.g.imag), 0)
        return a._replace(
            z=self.factor * a.z + self.shift,
            g=g,
            t=a.t + self.shift * g,
            r=self.factor * a.r + self.shift,
            phase=a.phase + half_turn,
        )

    def start(self, z: Array) -> tuple[Array, ...]:
        return self.inner.start((z - self.shift) * inverse(self.factor))

    def outline(self) -> Outline:
        a = self.inner.outline()
        *ends, mean = (self.factor * x + self.shift for x in (a.lower, a.upper, a.mean))
        return Outline(xp.minimum(*ends), xp.maximum(*ends), mean, abs(self.factor) * a.deviation)

    def atoms(self) -> Atoms:
        a = self.inner.atoms()
        return Atoms(self.factor * a.locations + self.shift, a.masses)

    def cumulants(self, order: int) -> Array:
        powers = self.factor * _geometric(self.factor, order)
        return shifted(powers * self.inner.cumulants(order), self.shift)


class CompressionNode(AbstractNode):
    """ΠᵀAΠ, where Π keeps a fraction `ratio` of the dimensions: R(g) = R_A(ratio · g)."""

    inner: AbstractNode
    ratio: Array

    def point(self, unknowns: Iterator[Array]) -> Point:
        a, q = self.inner.point(unknowns), self.ratio
        z = q * a.z + (1 - q) * a.r
        return a._replace(
            z=z,
            g=a.g * (1 / q),
            t=a.t * (1 / q),
            phase=(a.phase + (1 - q) * angle(a.g)) / q,
            physical=a.physical & same_side(a.z, z),
        )

    def start(self, z: Array) -> tuple[Array, ...]:
        shift = (1 - self.ratio) * self.inner.outline().mean
        return self.inner.start((z - shift) * (1 / self.ratio))

    def outline(self) -> Outline:
        a = self.inner.outline()
        return a._replace(deviation=xp.sqrt(self.ratio) * a.deviation)

    def atoms(self) -> Atoms:
        a = self.inner.atoms()
        return Atoms(a.locations, significant(a.masses - (1 - self.ratio)) / self.ratio)

    def cumulants(self, order: int) -> Array:
        return _geometric(self.ratio, order) * self.inner.cumulants(order)


class SandwichNode(AbstractNode):
    """ZᵀAZ / P, for a Gaussian Z of shape P × D and `ratio` = D / P."""

    inner: AbstractNode
    ratio: Array

    def point(self, unknowns: Iterator[Array]) -> Point:
        a, q = self.inner.point(unknowns), self.ratio
        z = a.z * _linear_in_t(a, q, 1)
        return a._replace(
            z=z,
            g=inverse(q * a.z),
            t=a.t * (1 / q),
            r=a.z * a.t,
            phase=angle(a.z) + (a.phase - angle(a.z) + a.t.imag) / q,
            physical=a.physical & same_side(a.z, z),
        )

    def start(self, z: Array) -> tuple[Array, ...]:
        return self.inner.start((z - self.inner.outline().mean) * (1 / self.ratio))

    def outline(self) -> Outline:
        a, root = self.inner.outline(), xp.sqrt(self.ratio)
        outline = _product_outline(a, _white_outline(self.ratio))
        return outline._replace(deviation=root * xp.hypot(a.mean, a.deviation))

    def atoms(self) -> Atoms:
        return atom_at_zero(1 - (1 - mass_at(self.inner.atoms(), 0)) / self.ratio)

    def cumulants(self, order: int) -> Array:
        return _geometric(self.ratio, order) * moments_from_cumulants(self.inner.cumulants(order))


class CovarianceNode(AbstractNode):
    """A positive law times a white Wishart, whose explicit S-transform saves an unknown."""

    inner: AbstractNode
    ratio: Array

    def point(self, unknowns: Iterator[Array]) -> Point:
        a, q = self.inner.point(unknowns), self.ratio
        factor = _linear_in_t(a, 1, q)
        z = a.z * factor
        return a._replace(
            z=z,
            g=a.g * inverse(factor),
            r=a.r * factor,
            phase=a.phase + a.t.imag + (1 - 1 / q) * angle(factor),
            physical=a.physical & same_side(a.z, z),
        )

    def start(self, z: Array) -> tuple[Array, ...]:
        return self.inner.start(z - self.ratio * self.inner.outline().mean)

    def outline(self) -> Outline:
        return _product_outline(self.inner.outline(), _white_outline(self.ratio))

    def atoms(self) -> Atoms:
        return atom_at_zero(xp.maximum(mass_at(self.inner.atoms(), 0), 1 - 1 / self.ratio))

    def cumulants(self, order: int) -> Array:
        return product_cumulants(self.inner.cumulants(order), _geometric(self.ratio, order))


class SumNode(AbstractNode):
    """A + B: the two share g, and their R-transforms add."""

    left: AbstractNode
    right: AbstractNode

    def point(self, unknowns: Iterator[Array]) -> Point:
        a, b = self.left.point(unknowns), self.right.point(unknowns)
        # Where g vanishes, one side's z and the other's r diverge: add the two finite ones.
        by_left = modulus(b.r) <= modulus(a.r)
        z = xp.where(by_left, a.z + b.r, b.z + a.r)
        g = xp.where(by_left, b.g, a.g)
        return Point(
            z=z,
            g=g,
            t=a.t + b.t,
            r=a.r + b.r,
            phase=a.phase + b.phase + angle(g),
            physical=a.physical & b.physical & same_side(a.z, z) & same_side(b.z, z),
            exterior=a.exterior & b.exterior,
            mismatches=(*a.mismatches, *b.mismatches, inverse(a.g) - inverse(b.g)),
        )

    def start(self, z: Array) -> tuple[Array, ...]:
        a, b = self.left.outline(), self.right.outline()
        return (*self.left.start(z - b.mean), *self.right.start(z - a.mean))

    def outline(self) -> Outline:
        a, b = self.left.outline(), self.right.outline()
        deviation = xp.hypot(a.deviation, b.deviation)
        return Outline(a.lower + b.lower, a.upper + b.upper, a.mean + b.mean, deviation)

    def atoms(self) -> Atoms:
        return _paired_atoms(self.left.atoms(), self.right.atoms(), xp.add)

    def cumulants(self, order: int) -> Array:
        return self.left.cumulants(order) + self.right.cumulants(order)


class ProductNode(AbstractNode):
    """A^½ B A^½: the two share t, and their S-transforms multiply. One of them is positive."""

    left: AbstractNode
    right: AbstractNode

    def point(self, unknowns: Iterator[Array]) -> Point:
        a, b = self.left.point(unknowns), self.right.point(unknowns)
        a_outline, b_outline = self.left.outline(), self.right.outline()
        a_positive, b_positive = a_outline.lower >= 0, b_outline.lower >= 0
        # Near a zero or a pole of one side's r, the other's z is extreme too: use the tame pair.
        by_left = _tameness(b, b_outline) >= _tameness(a, a_outline)
        r = xp.where(by_left, b.r, a.r)
        z = xp.where(by_left, a.z, b.z) * r
        # Against a signed law, a factor's z may lie on either side and cross the negative axis.
        # There, only its own t crosses the cut of `angle` together with its phase.
        a_crossing = ~b_positive & (a.z.real < -abs(a.z.imag))
        b_crossing = ~a_positive & (b.z.real < -abs(b.z.imag))
        t = xp.where(a_crossing | (by_left & ~b_crossing), a.t, b.t)
        a_physical = a_crossing | (a.physical & (same_side(a.z, z) | ~b_positive))
        b_physical = b_crossing | (b.physical & (same_side(b.z, z) | ~a_positive))
        return Point(
            z=z,
            g=xp.where(by_left, a.g, b.g) * inverse(r),
            t=t,
            r=a.r * b.r,
            phase=a.phase + b.phase + angle(t),
            physical=a_physical & b_physical,
            exterior=a.exterior & b.exterior,
            mismatches=(*a.mismatches, *b.mismatches, a.z * inverse(a.r) - b.z * inverse(b.r)),
        )

    def start(self, z: Array) -> tuple[Array, ...]:
        a, b = self.left.outline(), self.right.outline()
        a_positive = a.lower >= 0
        first, second = jax.tree.map(lambda x, y: xp.where(a_positive, x, y), (a, b), (b, a))
        second_z = z * (1 / first.mean)
        first_z = z * inverse(second.distant_r(second_z))
        return (
            *self.left.start(xp.where(a_positive, first_z, second_z)),
            *self.right.start(xp.where(a_positive, second_z, first_z)),
        )

    def outline(self) -> Outline:
        return _product_outline(self.left.outline(), self.right.outline())

    def atoms(self) -> Atoms:
        a, b = self.left.atoms(), self.right.atoms()
        zero = atom_at_zero(xp.maximum(mass_at(a, 0), mass_at(b, 0)))
        a, b = (Atoms(x, xp.where(x == 0, 0, masses)) for x, masses in (a, b))
        return _joined(zero, _paired_atoms(a, b, xp.multiply))

    def cumulants(self, order: int) -> Array:
        return product_cumulants(self.left.cumulants(order), self.right.cumulants(order))


def _linear_in_t(point: Point, constant: Array | int, slope: Array | int) -> Array:
    """constant + slope · t. Near t = -1 it goes through 1 + t = z g, which has not cancelled."""
    above = point.z * point.g
    return xp.where(
        point.t.real < -0.5, constant - slope + slope * above, constant + slope * point.t
    )


def _tameness(point: Point, outline: Outline) -> Array:
    """One where r has its usual size, and less towards its zeros and poles."""
    size = modulus(point.r) / (abs(outline.mean) + outline.deviation)
    return xp.minimum(size, 1 / size)


def _geometric(ratio: Array, order: int) -> Array:
    return xp.cumprod(xp.where(xp.arange(order) > 0, ratio, 1))


def _white_outline(ratio: Array) -> Outline:
    root = xp.sqrt(ratio)
    return Outline(xp.maximum(1 - root, 0) ** 2, (1 + root) ** 2, xp.ones_like(root), root)


def _product_outline(a: Outline, b: Outline) -> Outline:
    lower = xp.minimum(a.lower * b.lower, xp.minimum(a.lower * b.upper, a.upper * b.lower))
    upper = xp.maximum(a.upper * b.upper, xp.maximum(a.lower * b.upper, a.upper * b.lower))
    lower = xp.where((a.lower >= 0) | (b.lower >= 0), lower, xp.nan)
    deviation = xp.hypot(a.mean * b.deviation, b.mean * a.deviation)
    return Outline(lower, upper, a.mean * b.mean, deviation)


def _paired_atoms(a: Atoms, b: Atoms, combine: Callable[[Array, Array], Array]) -> Atoms:
    """Two eigenspaces meet where their masses exceed one, so one of them is its law's heaviest."""

    def with_heaviest(heavy: Atoms, others: Atoms) -> Atoms:
        index = xp.argmax(heavy.masses)
        masses = significant(heavy.masses[index] + others.masses - 1)
        return Atoms(combine(heavy.locations[index], others.locations), masses)

    rest = Atoms(
        a.locations, xp.where(xp.arange(len(a.masses)) == xp.argmax(a.masses), 0, a.masses)
    )
    return _joined(with_heaviest(a, b), with_heaviest(b, rest))


def _joined(*parts: Atoms) -> Atoms:
    return jax.tree.map(lambda *arrays: xp.concatenate(arrays), *parts)
