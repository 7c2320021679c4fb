"""The sums through which the theory reads a spectrum, and their direct evaluation."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import LeanModule
from sdrm._backend.arithmetic import divide, shares
from sdrm._backend.chunks import map_points
from sdrm._numerics.modes import FEW_MODES, AbstractModes, ListedModes

# Elements in one intermediate array of a direct sum.
DIRECT_BUDGET = 2**18


class Sum(NamedTuple):
    """Σ weight × aⁱ bʲ over the modes, with a = η/(η + κ) and b = κ/(η + κ)."""

    weight: Literal["counts", "power"]
    i: int
    j: int


# To add a sum, add a line: direct sums, power laws and tables all follow this list.
SUMS = {
    "n": Sum("counts", 1, 0),
    "unlearned": Sum("counts", 0, 1),
    "n2": Sum("counts", 2, 0),
    "u": Sum("counts", 1, 1),
    "A": Sum("power", 2, 0),
    "V": Sum("power", 1, 1),
    "B": Sum("power", 0, 2),
    # 1/n - 1/rank is made from the first two, and has these powers of a and b at either end.
    "gap": Sum("counts", -1, 1),
}
# Those that a solved chain holds.
SOLVED = ("gap", "n2", "u", "V", "B")


class ScaledSums(NamedTuple):
    """Sums at κ = `ratio` × `unit`. Each is stored over ratioʲ, so that it has a limit at κ = 0."""

    unit: Array
    ratio: Array
    scaled: dict[str, Array]

    def value(self, name: str) -> Array:
        value = self.scaled[name]
        for _ in range(SUMS[name].j):
            value = value * self.ratio
        return value


class AbstractSums(LeanModule):
    """The sums of one spectrum, or of a family of them, of which `member` picks one per point."""

    top: Array  # the largest eigenvalue
    trace: Array

    @property
    def cost(self) -> int:
        """The work of one evaluation, in units of one listed eigenvalue."""
        return 1

    @abc.abstractmethod
    def at(
        self, kappa: Array, member: Array | None = None, names: Sequence[str] = SOLVED
    ) -> ScaledSums:
        """The named sums at each κ."""

    @abc.abstractmethod
    def slope(self, kappa: Array, member: Array | None) -> tuple[Array, Array, Array]:
        """The unit, the scaled gap and its derivative, for a ratio of 1 unless κ is 0."""

    def linearized(self, centre: Array, member: Array | None) -> Callable[[Array], ScaledSums]:
        """A cheaper `at` for Newton's steps: the gap alone, good to first order about `centre`."""
        unit, gap, slope = self.slope(centre, member)
        ratio = (centre != 0).astype(centre.dtype)
        return lambda z: ScaledSums(unit + (z - centre), ratio, {"gap": gap + slope * (z - centre)})

    def guess(self, gap: Array, member: Array | None = None) -> Array:
        """Roughly κ / gap, at the κ that has this gap."""
        # Exact for equal eigenvalues, and otherwise an upper bound by Jensen's inequality.
        return self.trace if member is None else self.trace[member]

    def covers(self, kappa: Array, member: Array | None = None) -> Array | bool:
        """Whether `at` is exact there."""
        return True


class DirectSums(AbstractSums):
    """Sums taken over the modes at every call. κ may be complex."""

    counts: AbstractModes
    power: AbstractModes | None
    floor: Array  # the least positive eigenvalue
    rank: Array

    @property
    def cost(self) -> int:
        return max(self.counts.cost, 0 if self.power is None else self.power.cost)

    def at(
        self, kappa: Array, member: Array | None = None, names: Sequence[str] = SOLVED
    ) -> ScaledSums:
        own = self._select(member)
        floor = own.floor
        if xp.iscomplexobj(kappa) and not xp.is_stepping():
            floor = xp.where(kappa == 0, floor, 0)  # which a complex κ could cancel
        scaled = own.gathered(lambda modes, powers: modes.moments(kappa, floor, powers), names)
        return ScaledSums(kappa + floor, shares(kappa, floor)[0], scaled)

    def slope(self, kappa: Array, member: Array | None) -> tuple[Array, Array, Array]:
        sums = self.at(kappa, member, ("gap", "n", "u"))
        n, u, zero = sums.scaled["n"], sums.scaled["u"], kappa == 0
        gap = xp.where(zero, sums.scaled["gap"], sums.value("gap"))
        return xp.where(zero, sums.unit, kappa), gap, u / n / (n * sums.unit)

    def covers(self, kappa: Array, member: Array | None = None) -> Array | bool:
        # A power law's quadrature fails beside the pole at minus its least eigenvalue.
        return isinstance(self.counts, ListedModes) or (
            (kappa.real >= -0.9 * self._select(member).floor)
            | (abs(kappa.imag) > 1e-6 * abs(kappa))
            | (kappa.real < -self._select(member).top)
        )

    def gathered(
        self,
        moments: Callable[[AbstractModes, list[tuple[int, int]]], Sequence[Array]],
        names: Sequence[str],
    ) -> dict[str, Array]:
        """The named sums, from a way to take any modes' moments with the given powers (i, j)."""
        plain = dict.fromkeys(
            ["n", "unlearned"] * ("gap" in names) + [x for x in names if x != "gap"]
        )
        found = {}
        for weight in ("counts", "power"):
            if own := [name for name in plain if SUMS[name].weight == weight]:
                values = moments(getattr(self, weight), [SUMS[name][1:] for name in own])
                found |= zip(own, values, strict=True)
        if "gap" in names:
            infinite = xp.isinf(self.rank)
            share = divide(found["unlearned"], xp.where(infinite, 1, self.rank))
            found["gap"] = divide(xp.where(infinite, 1, share), found["n"])
        return {name: found[name] for name in names}

    def anywhere(self, kappa: Array, names: Sequence[str]) -> ScaledSums:
        """`at` for any number of κ from 0 to ∞, in bounded memory."""
        info, ratio = np.finfo(kappa.dtype), (kappa > 0).astype(kappa.dtype)
        kappa = xp.where(xp.isinf(kappa), self.top / info.eps**2, kappa)
        kappa = xp.where(kappa + self.floor == 0, self.top * info.tiny / info.eps, kappa)
        evaluate = functools.partial(self.at, names=names)
        sums = map_points(evaluate, kappa, -(-DIRECT_BUDGET // self.cost))
        return sums._replace(ratio=xp.where(self.floor > 0, sums.ratio, ratio))

    def padded(self, length: Callable[[int], int]) -> "DirectSums":
        """The same sums, with listed modes of no weight added to reach the given length."""

        def pad(modes: AbstractModes | None) -> AbstractModes | None:
            if not isinstance(modes, ListedModes) or modes.cost <= FEW_MODES:
                return modes
            extra = (0, length(modes.cost) - modes.cost)
            return ListedModes(xp.pad(modes.values, extra, "edge"), xp.pad(modes.weights, extra))

        counts, power = pad(self.counts) or self.counts, pad(self.power)
        return DirectSums(self.top, self.trace, counts, power, self.floor, self.rank)

    def _select(self, member: Array | None) -> Self:
        return self if member is None else jax.tree.map(lambda leaf: leaf[member], self)
