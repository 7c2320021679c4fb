"""A law on the real axis: its density, distribution function and quantiles."""

from typing import NamedTuple

from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.derivatives import Unknowns
from sdrm._backend.rules import Rule, screen
from sdrm._numerics.newton import implicit_root
from sdrm.free._continuation import in_blocks, solve
from sdrm.free._nodes import AbstractNode, Atoms, angle, modulus

PROBABILITY = Rule("between 0 and 1", lambda p: (p >= 0) & (p <= 1))

_MOST_QUANTILE_STEPS = 200


class Profile(NamedTuple):
    density: Array
    cdf: Array


def density(node: AbstractNode, x: Array) -> Array:
    return in_blocks(lambda x: _profile(node, _no_atoms(x), x).density, node, x)


def profile(node: AbstractNode, x: Array) -> Profile:
    atoms = sorted_atoms(node)
    return in_blocks(lambda x: _profile(node, atoms, x), node, x)


def quantile(node: AbstractNode, probability: Array) -> Array:
    probability, fault = screen(probability, PROBABILITY, 0.5)
    atoms = sorted_atoms(node)

    def invert(probability: Array) -> Array:
        x, mark = _bracketed_quantile(*xp.stop_gradient((node, atoms, probability)))
        return implicit_root((x,), _quantile_residual, (node, atoms, probability))[0] * mark

    return in_blocks(invert, node, probability) + fault


def sorted_atoms(node: AbstractNode) -> Atoms:
    """The atoms in ascending order, followed by the massless candidates, moved to infinity."""
    locations, masses = node.atoms()
    locations = xp.where(masses == 0, xp.inf, locations)
    order = xp.argsort(locations)
    return Atoms(locations[order], masses[order])


def _no_atoms(like: Array) -> Atoms:
    """Stands in for the atoms where only the density is read, to save finding them."""
    return Atoms(xp.full(1, xp.inf, like.dtype), xp.zeros(1, like.dtype))


def _profile(node: AbstractNode, atoms: Atoms, x: Array) -> Profile:
    outline = xp.stop_gradient(node).outline()
    # Answering at the bounds directly also spares the slowest solves, those at a hard edge.
    below, above = x <= outline.lower, x >= outline.upper
    settled = below | above
    atom, mass = _nearest(atoms, x)
    reached = x >= atom - 4 * xp.precision(x).eps * abs(x)
    z = xp.where(settled, 2 * outline.radius, x).astype(xp.result_type(x, 1j))
    point, _, in_bulk, mark = solve(node, z, atom, xp.where(reached, 1, -1))

    # Where z is small because two terms cancel, g shares their round-off but t does not.
    by_t = (modulus(1 + point.t) > 0.25) & (outline.lower >= 0)
    height = xp.where(by_t, point.t.imag / xp.where(by_t, z.real, 1), point.g.imag)
    density = xp.where(in_bulk & ~settled, abs(height) / xp.pi, 0)

    # The nearest atom's share of the phase is replaced by its exact step.
    share = mass * abs(angle(point.z - xp.where(mass > 0, atom, 4 * outline.radius)))
    rest = 1 - mass - (point.phase - share) / xp.pi
    rest = rest + xp.stop_gradient(xp.clip(rest, 0, 1 - mass) - rest)
    cdf = xp.where(above, 1, xp.where(below, 0, rest) + xp.where(reached, mass, 0))
    return Profile(density * mark, cdf * mark)


def _nearest(atoms: Atoms, x: Array) -> Atoms:
    locations = xp.stop_gradient(atoms.locations)
    index = xp.searchsorted((locations[1:] + locations[:-1]) / 2, x)
    return Atoms(atoms.locations[index], atoms.masses[index])


def _quantile_residual(unknowns: Unknowns, parameters: tuple) -> list[Array]:
    (x,), (node, atoms, probability) = unknowns, parameters
    atom = _nearest(atoms, x).locations
    return [xp.where(atom == x, x - atom, _profile(node, atoms, x).cdf - probability)]


def _bracketed_quantile(
    node: AbstractNode, atoms: Atoms, probability: Array
) -> tuple[Array, Array]:
    """The least x whose cdf reaches the probability, and a factor that is NaN on failure.

    Gaps and atoms make the cdf flat or discontinuous, so Newton's steps stay within a bracket, and
    the atoms in the bracket are tried first.
    """
    eps = float(xp.finfo(probability.dtype).eps)
    outline = node.outline()
    # Aiming just short puts a level that is shared by a whole gap at the gap's lower end.
    level = xp.maximum(probability - 16 * float(xp.precision(probability).eps), 16 * eps)

    def advance(state: tuple) -> tuple:
        x, low, high, previous, done, count = state
        density, cdf = _profile(node, atoms, x)
        atom = _nearest(atoms, x)
        jump = xp.where(atom.locations == x, atom.masses, 0)
        low, high = xp.where(cdf < level, x, low), xp.where(cdf < level, high, x)

        newton = x + (level - cdf) / density
        trusted = (low < newton) & (newton < high) & (abs(newton - x) < 0.7 * previous)
        geometric = xp.sqrt(xp.maximum(low, high / 1e4)) * xp.sqrt(high)
        proposal = xp.where(trusted, newton, xp.where(low >= 0, geometric, (low + high) / 2))
        first = xp.searchsorted(atoms.locations, low, side="right")
        beyond = xp.searchsorted(atoms.locations, high)
        proposal = xp.where(
            first < beyond, atoms.locations.take((first + beyond) // 2, mode="clip"), proposal
        )

        met = (density > 0) & (abs(level - cdf) <= 4 * eps)
        on_atom = (cdf - jump < level) & (level <= cdf)
        done = done | met | on_atom | xp.isnan(cdf) | (abs(proposal - x) <= 2 * eps * abs(x))
        previous = xp.where(trusted, abs(proposal - x), high - low)
        return xp.where(done, x + 0 * cdf, proposal), low, high, previous, done, count + 1

    def unfinished(state: tuple) -> Array:
        return ~xp.all(state[-2]) & (state[-1] < _MOST_QUANTILE_STEPS)

    zero = xp.zeros_like(level)
    # Both bounds may be atoms: the lower is tried first, and the upper is kept inside the bracket.
    low, high = zero + outline.lower, zero + outline.upper + 8 * eps * outline.radius
    initial = (low, low, high, high - low, zero > 0, 0)
    x, *_, done, _ = xp.while_loop(unfinished, advance, initial)
    return x, xp.where(done, zero + 1, xp.nan)
