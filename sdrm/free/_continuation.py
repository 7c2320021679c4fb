"""Following a law's equations from far away, where the branch is plain, to the point asked for.

Newton's method alone converges happily to unphysical roots. Here it is an interior-point method:
each step aims at a lower point on a ray that ends at the target, and is kept only if it lands
close to that aim and on the right branch. Steps lengthen as the curvature allows, so the descent
is quadratic except near an edge. It ends at the resolution of the dtype, with one step onto the
target itself. Nothing is smoothed.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.chunks import in_chunks, until_done
from sdrm._backend.derivatives import Dual, Unknowns, holomorphic_jacobian
from sdrm._backend.operations import as_complex, nan_if_singular
from sdrm._backend.rules import is_traced
from sdrm._numerics.newton import implicit_root
from sdrm.free._nodes import AbstractNode, Point, inverse, modulus

# The first height, in radii of the law, from which its mean and variance give a good start.
FAR = 4.0

_MOST_STEPS = 1000
# A step's miss, as a fraction of its height: the one planned for and the largest accepted.
_PLANNED_MISS = 0.12
_LARGEST_MISS = 0.6
_LEAST_BOLDNESS = 0.1
# Points are solved in blocks that fit a cache, and a slow point delays only its own block.
_BLOCK_ELEMENTS = 2**16
_LARGEST_BLOCK = 256
# NumPy sets finished points aside, and pays for each block.
_LARGEST_CONCRETE_BLOCK = 4096

Result = TypeVar("Result")


class Ray(NamedTuple):
    """The path target + direction · (height - lift), with the height falling from `top` to `lift`.

    `lift` is how far the target is known to be from any singularity. `least` is a length to
    measure against where neither the target nor the solution has a size. `noise_scale` is one
    whose round-off may excuse a descent that stops short.
    """

    target: Array
    direction: Array | complex
    top: Array
    lift: Array | float = 0.0
    least: Array | float = 0.0
    noise_scale: Array | float = 0.0


class Foothold(NamedTuple):
    """Unknowns on the right branch, one a row, `miss` away from the ray's point at `height`."""

    unknowns: Array
    # Newton's step to the target, and its derivative in the target.
    step: Array
    slope: Array
    height: Array
    miss: Array
    # Round-off in the equations is like an error of eps times this in the target.
    scale: Array

    def toward(self, offset: Array | float) -> Array:
        """The unknowns after Newton's step to the target plus `offset`."""
        return self.unknowns + (self.step + self.slope * offset)

    def distance(self, lift: Array | float) -> Array:
        """How far the target still is."""
        return xp.maximum(self.height - lift, self.miss)

    @property
    def resolution(self) -> Array:
        """The lowest height at which round-off still leaves the branch beyond doubt."""
        return float(xp.finfo(self.scale.dtype).eps) ** 0.75 * self.scale


class _Descent(NamedTuple):
    """Each point's progress. It aims next at `shrink` times the height of its `last` foothold."""

    ray: Ray
    unvisited: Foothold
    last: Foothold
    shrink: Array
    boldness: Array
    done: Array


class Solution(NamedTuple):
    """The differentiable solution at a complex z."""

    point: Point
    unknowns: Unknowns
    # For real z: whether it is inside a bulk.
    in_bulk: Array
    # One, or NaN where the solve failed: a factor for every result.
    mark: Array


def solve(
    node: AbstractNode, z: Array, atom: Array | float = xp.inf, side: Array | int = 1
) -> Solution:
    """The law's transforms at z with Im z ≥ 0. On the real axis, their limits from above.

    A real z that cannot be told from `atom` is moved just clear of it, to `side` (±1).
    """
    frozen, target = xp.stop_gradient((node, z))
    outline = frozen.outline()
    eps = float(xp.finfo(z.dtype).eps)
    top = FAR * outline.radius + modulus(target)
    least = xp.where(target == 0, eps**1.25 * outline.radius, 0)
    # A signed law's round-off near zero is set by its radius.
    noise_scale = xp.where(outline.lower < 0, outline.radius, 0)
    last, mark = descend(
        lambda point: (point.z, point.physical & (point.z.imag > 0)),
        frozen,
        Ray(target, 1j, top, target.imag, least, noise_scale),
        frozen.start(as_complex(target.real, top)),
    )
    offset = target.real - xp.stop_gradient(atom)
    detour = xp.where(abs(offset) < last.height, side * last.height - offset, 0)
    unknowns = differentiable(_argument, node, z + detour, _landing(last, detour, target.imag))
    # Off the support and at an edge, the last step is as long as the unknowns are far from real.
    step, room = (
        xp.max(v / modulus(last.unknowns), 0) for v in (modulus(last.step), abs(last.unknowns.imag))
    )
    in_bulk = step < 0.4 * room
    return Solution(node.point(iter(unknowns)), unknowns, in_bulk, mark)


def solve_near(node: AbstractNode, z: Any, guess: Any) -> Any:
    """A lone unknown at z above the axis, on NumPy. A good `guess` spares the descent."""
    for _ in range(6):
        if guess is None:
            break
        dual: Any = Dual(guess, np.ones_like(z))
        point: Any = node.point(iter([dual]))
        step = (z - point.z.value) / point.z.slopes
        guess = guess + step
        if np.all(point.physical & (modulus(step) < 1e-7 * np.imag(guess))):
            return guess
    solution = solve(node, z)
    return solution.unknowns[0] * solution.mark


def descend(
    read: Callable[[Point], tuple[Array, Array]], node: AbstractNode, ray: Ray, start: Unknowns
) -> tuple[Foothold, Array]:
    """The lowest foothold on a ray, and a factor that is one, or NaN if it is not low enough.

    `read` gives the quantity that follows the ray, and whether the branch is right.
    """
    # The start is the first trial, so that the equations are compiled once.
    stacked, zero = xp.stack(start), xp.zeros_like(ray.top)
    unvisited = Foothold(stacked, 0 * stacked, 0 * stacked, ray.top, ray.top, zero)

    def advance(state: _Descent) -> _Descent:
        ray, unvisited, last, shrink, boldness, done = state
        first = last.scale == 0
        lowest = xp.maximum(shrink * last.height, ray.lift + last.resolution)
        height = xp.where(first, last.height, xp.minimum(lowest, last.height))
        aim = ray.direction * (height - ray.lift)
        trial, on_branch = _examine(read, node, ray, last.toward(aim), height)
        good = first | (on_branch & (trial.miss < boldness * _LARGEST_MISS * height))
        kept = _select(good & ~done, trial, last)

        # A step of length d misses by curvature · d²: solve for the one that misses as planned.
        length = last.height - height + last.miss
        bend = (trial.miss / length) * (kept.height / length) / (boldness * _PLANNED_MISS)
        planned = 2 * bend / (2 * bend + 1 + xp.sqrt(4 * bend + 1))
        tried = height / last.height
        retreat = xp.fmax(xp.sqrt(tried), xp.fmin(planned, 0.3))
        shrink = xp.where(good, xp.fmin(planned, 1 - 0.3 * xp.sqrt(boldness)), retreat)

        arrived = kept.distance(ray.lift) <= 2 * kept.resolution
        stuck = ~(first | (tried < 0.98) | (good & (trial.miss < last.miss / 2)))
        # Round-off explains a stall near the target. Further off, a step was too bold: start again.
        again = stuck & ~done & ~_near(kept, ray) & (boldness > _LEAST_BOLDNESS)
        done = done | arrived | (stuck & ~again) | ~(kept.scale > 0)
        boldness = xp.where(again, boldness / 6, boldness)
        return _Descent(ray, unvisited, _select(again, unvisited, kept), shrink, boldness, done)

    state = _Descent(ray, unvisited, unvisited, zero, zero + 1, zero > 0)
    last = until_done(advance, lambda state: state.done, state, _MOST_STEPS).last
    return last, xp.where(_near(last, ray), zero + 1, xp.nan)


def differentiable(
    quantity: Callable[[Point], Array], node: AbstractNode, target: Array, unknowns: Array
) -> Unknowns:
    """The unknowns, as the implicit function of the law and the target that they are."""

    def residual(unknowns: Unknowns, parameters: tuple[AbstractNode, Array]) -> list[Array]:
        point = parameters[0].point(iter(unknowns))
        return [quantity(point) - parameters[1], *point.mismatches]

    return implicit_root(tuple(unknowns), residual, (node, target))


def in_blocks(function: Callable[[Array], Result], node: AbstractNode, points: Array) -> Result:
    """function(points), in pieces that bound the memory of values and of gradients."""
    cost = max(leaf.size for leaf in jax.tree.leaves(node))
    most = min(_LARGEST_BLOCK, max(_BLOCK_ELEMENTS // cost, 4))
    if not is_traced(points):
        most = min(_LARGEST_CONCRETE_BLOCK, max(4 * _BLOCK_ELEMENTS // cost, 4))
    return jax.tree.map(
        lambda x: x.reshape(points.shape), in_chunks(function, points.ravel(), most)
    )


def _landing(last: Foothold, detour: Array | float, lift: Array) -> Array:
    """The unknowns at the target, with their imaginary parts on the physical side.

    Off the support those parts fall with the height, and round-off would leave either sign.
    """
    eps = float(xp.finfo(lift.dtype).eps)
    unknowns = last.toward(detour)
    fallen = unknowns.imag * xp.sign(last.unknowns.imag) <= 0.6 * abs(last.unknowns.imag)
    lifted = last.slope.real * xp.maximum(lift, eps * last.height)
    landed = as_complex(unknowns.real, xp.where(fallen, lifted, unknowns.imag))
    # A step to a double zero of an unknown overshoots it, and so may a step from a stall beside a
    # pole. It is better to stay where the branch is proved.
    longest = xp.where(last.distance(lift) > 2 * last.resolution, 0.1, 1.5)
    overshoots = xp.any(modulus(last.step) > longest * modulus(last.unknowns), 0)
    landed = xp.where(overshoots, last.unknowns, landed)
    return landed + xp.where(landed.imag == 0, 1j * eps * modulus(last.unknowns), 0)


def _near(foothold: Foothold, ray: Ray) -> Array:
    """Whether a last Newton step from here is accurate."""
    tolerance = float(xp.finfo(foothold.scale.dtype).eps) ** 0.4
    return foothold.distance(ray.lift) <= tolerance * (foothold.scale + ray.noise_scale)


def _select(condition: Array, chosen: Foothold, other: Foothold) -> Foothold:
    return Foothold(*map(functools.partial(xp.where, condition), chosen, other))


def _argument(point: Point) -> Array:
    return point.z


def _examine(
    read: Callable[[Point], tuple[Array, Array]],
    node: AbstractNode,
    ray: Ray,
    unknowns: Array,
    height: Array,
) -> tuple[Foothold, Array]:
    """Newton's view from these unknowns, and whether they pass the branch test."""

    def residuals(each: Iterable[Array]) -> tuple[list[Array], Array]:
        point = node.point(iter(each))
        quantity, on_branch = read(point)
        return [quantity - ray.target, *point.mismatches], on_branch

    # Changes are relative to the unknowns, which avoids overflow.
    sizes = modulus(unknowns)
    sizes = xp.where(sizes == 0, 1, sizes)
    basis = xp.eye(len(unknowns), dtype=unknowns.dtype)
    seeds = basis.reshape(basis.shape + (1,) * height.ndim) * sizes
    values, jacobian, on_branch = holomorphic_jacobian(residuals, unknowns, seeds)
    inverses = _inverted(jacobian)
    step, slope = -xp.sum(inverses * values, 1), inverses[:, 0]

    sensitivity = xp.max(modulus(slope), 0)
    correction = xp.max(modulus(step + slope * (ray.direction * (height - ray.lift))), 0)
    # A correction as large as the unknowns counts as missing by the whole height, or more.
    miss = correction * xp.maximum(1 / sensitivity, height)
    # Skeel's condition number: how far rounding the unknowns' terms moves the solution.
    condition = xp.max(xp.sum(modulus(inverses) * xp.sum(modulus(jacobian), 1), 1), 0)
    # An unknown that barely responds must still get an imaginary part that round-off cannot flip.
    dullest = xp.minimum(1 / xp.min(modulus(slope), 0), ray.top)
    margin = float(xp.finfo(height.dtype).eps) ** 0.75 * dullest
    scale = modulus(ray.target) + condition / sensitivity + margin + ray.least
    return Foothold(unknowns, step * sizes, slope * sizes, height, miss, scale), on_branch


def _inverted(matrices: Array) -> Array:
    """The inverses of matrices that lie along the first two axes."""
    if len(matrices) == 1:
        return inverse(matrices)
    inverses = xp.linalg.inv(nan_if_singular(xp.moveaxis(matrices, (0, 1), (-2, -1))))
    return xp.moveaxis(inverses, (-2, -1), (0, 1))
