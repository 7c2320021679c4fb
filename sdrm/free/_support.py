"""Finding every bulk of a law, and checking its density against its distribution function.

The two are computed by different formulas. A rise of the cdf between two points off the support
reveals a bulk, however narrow; a quadrature of the density that misses the cdf's rise reveals a
gap. The search refines until neither is left.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PyTree

from sdrm.free._distribution import profile, sorted_atoms
from sdrm.free._nodes import AbstractNode, Atoms

# A bulk or a gap that moves less mass than this may go unseen.
_LEAST_MASS = 1e-10
_MASS_TOLERANCE = 1e-6
# Relative widths: of the bracket round an edge, and of the narrowest panel worth halving.
_EDGE_WIDTH = 1e-11
_PANEL_WIDTH = 1e-7
_MOST_ROUNDS = 100
_MOST_PANELS = 20_000
_BATCH = 128


class Support(NamedTuple):
    """Where a law's eigenvalues lie.

    Attributes:
        edges: The lower and upper edge of each bulk, in ascending order.
        masses: The integral of the density over each bulk.
        atoms: The point masses.
    """

    edges: Float[np.ndarray, "bulks 2"]
    masses: Float[np.ndarray, " bulks"]
    atoms: Atoms

    @property
    def mass(self) -> float:
        """The total of the bulks and the atoms, which is one up to the error of the method."""
        return float(self.masses.sum() + self.atoms.masses.sum())

    def __repr__(self) -> str:
        bulks = zip(self.edges, self.masses, strict=True)
        parts = [f"bulk from {a:.6g} to {b:.6g}, mass {mass:.6g}" for (a, b), mass in bulks]
        parts += [f"atom at {x:.6g}, mass {mass:.6g}" for x, mass in zip(*self.atoms, strict=True)]
        if len(parts) > 12:
            parts[8:-3] = [f"... and {len(parts) - 11:,} more"]
        return "\n  ".join([f"Support of mass {self.mass:.9g}", *parts])


@np.errstate(all="ignore")
def find_support(ask: Callable[..., PyTree], fixed_batches: bool) -> Support:
    """The support of a float64 law, for which ask(function, *points) is function(node, *points)."""
    (lower, upper), (locations, masses) = jax.tree.map(np.asarray, ask(_landmarks))
    atoms = Atoms(locations[masses > 0], masses[masses > 0])
    survey = _Survey(ask, atoms, max(-lower, upper), lower < 0, fixed_batches)
    survey.visit(np.append(np.linspace(lower, upper, _BATCH - 1), np.clip(0, lower, upper)))
    for _ in range(_MOST_ROUNDS):
        edges = survey.bulks()
        integrals = survey.integrate(edges)
        if integrals is not None:
            break
    else:
        raise ValueError("the support of this law could not be resolved")
    support = Support(edges, integrals, atoms)
    if not abs(support.mass - 1) <= _MASS_TOLERANCE:
        warnings.warn(f"the law's density and atoms have mass {support.mass:.9g}", stacklevel=4)
    return support


class _Survey:
    """The points visited so far, in order, with the density and the bulks' mass below each."""

    def __init__(
        self,
        ask: Callable[..., PyTree],
        atoms: Atoms,
        radius: float,
        signed: bool,
        fixed_batches: bool,
    ) -> None:
        self.ask, self.atoms, self.fixed_batches = ask, atoms, fixed_batches
        # A positive law is resolved relative to x, all the way down to a hard edge at zero.
        self.least_size = radius * (1e-3 if signed else 1e-200)
        self.x = self.density = self.below = np.empty(0)

    def evaluate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Batches of one size compile once.
        batches = np.resize(
            x, (-(-x.size // _BATCH), _BATCH) if self.fixed_batches else (1, x.size)
        )
        values = np.concatenate([self.ask(profile, batch) for batch in batches], 1)[:, : x.size]
        density, cdf = values.reshape(2, *x.shape)
        if np.isnan(cdf).any():
            raise ValueError(f"the law could not be solved at x = {x[np.isnan(cdf)][0]:g}")
        passed = np.searchsorted(self.atoms.locations, x, side="right")
        return density, cdf - np.append(0, np.cumsum(self.atoms.masses))[passed]

    def visit(self, x: np.ndarray) -> None:
        density, below = self.evaluate(x)
        self.x, first = np.unique(np.append(self.x, x), return_index=True)
        self.density = np.append(self.density, density)[first]
        self.below = np.append(self.below, below)[first]

    def wider(self, left: np.ndarray, right: np.ndarray, width: float) -> np.ndarray:
        return right - left > width * (np.maximum(-left, right) + self.least_size)

    def bulks(self) -> np.ndarray:
        """The edges of the runs of positive density, after closing in on every one."""
        for _ in range(_MOST_ROUNDS):
            inside, left, right = self.density > 0, self.x[:-1], self.x[1:]
            heavy = np.diff(self.below) > _LEAST_MASS
            hidden = ~inside[:-1] & ~inside[1:] & heavy
            # Only a hard edge holds its bracket's end at zero while the mass in it vanishes.
            edge = (inside[:-1] != inside[1:]) & ((left != 0) | heavy | ~inside[1:])
            edge |= (left == 0) & inside[1:] & (self.density[1:] * right > _LEAST_MASS)
            open_ = (edge | hidden) & self.wider(left, right, _EDGE_WIDTH)
            if not open_.any():
                break
            # A round costs about the same up to a batch of points.
            fractions = np.linspace(0, 1, max(9, _BATCH // open_.sum()))[1:-1]
            self.visit(_between(left[open_, None], right[open_, None], fractions).ravel())
        change = np.diff((self.density > 0).astype(int))
        edges = np.stack([self.x[:-1][change > 0], self.x[1:][change < 0]], -1)
        # A density that touches zero, or diverges, at one point does not part two bulks.
        parted = self.wider(edges[:-1, 1], edges[1:, 0], _EDGE_WIDTH)
        return np.delete(edges.ravel(), np.add.outer(2 * np.flatnonzero(~parted), [1, 2])).reshape(
            -1, 2
        )

    def integrate(self, edges: np.ndarray) -> np.ndarray | None:
        """The density's integral over each bulk, or None if that met a gap."""
        # Gauss-Legendre in θ, with x = sin²θ, takes an edge of power ±1/2 in its stride.
        roots, weights = np.polynomial.legendre.leggauss(24)
        angles = (roots + 1) * np.pi / 4
        fractions, weights = np.sin(angles) ** 2, weights * np.sin(2 * angles) * np.pi / 4
        totals, owner, (left, right) = np.zeros(len(edges)), np.arange(len(edges)), edges.T
        while len(owner):
            nodes = left[:, None] + (right - left)[:, None] * fractions
            density, below = self.evaluate(np.column_stack([left, nodes, right]))
            wide = self.wider(left, right, _PANEL_WIDTH)
            if (gaps := (density[:, 1:-1] == 0) & wide[:, None]).any():
                self.visit(nodes[gaps.any(1)].ravel())
                return None
            integrals, rises = (
                density[:, 1:-1] @ weights * (right - left),
                below[:, -1] - below[:, 0],
            )
            split = (abs(integrals - rises) > _LEAST_MASS) & wide & (len(owner) < _MOST_PANELS)
            np.add.at(totals, owner[~split], integrals[~split])
            left, right = left[split], right[split]
            middle = _between(left, right, 0.5)
            owner, left, right = (
                np.tile(owner[split], 2),
                np.append(left, middle),
                np.append(middle, right),
            )
        return totals


def _between(left: np.ndarray, right: np.ndarray, fractions: np.ndarray | float) -> np.ndarray:
    """Points that divide intervals evenly: in the logarithm, for those that span decades."""
    decades = (left >= 0) & (right > 4 * left)
    ratio = np.where(decades, np.maximum(left / np.where(decades, right, 1), 1e-6), 1)
    return np.where(decades, right * ratio ** (1 - fractions), left + (right - left) * fractions)


def _landmarks(node: AbstractNode) -> tuple:
    return node.outline()[:2], sorted_atoms(node)
