"""The top of the spectrum of the features' sample covariance, which limits the learning rate.

Beyond it the chain is real again, with κ and n negative. There it can be walked forward from any
κ below -(the task's largest eigenvalue), and the least |λ| that leaves it is the edge.
"""

import math
from typing import NamedTuple

import jax
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import shape_of
from sdrm._backend.chunks import map_points
from sdrm._backend.derivatives import Unknowns
from sdrm._model.stages import AbstractStage, StructuredStage
from sdrm._numerics.modes import ListedModes, PowerLawModes
from sdrm._numerics.newton import Sides, implicit_root, newton
from sdrm._numerics.search import locate_minimum
from sdrm._numerics.sums import DIRECT_BUDGET, AbstractSums, DirectSums, ScaledSums
from sdrm._theory.equations import enter
from sdrm._theory.problem import Problem

# κ is sought up to this many times the task's trace.
_FARTHEST = 1e4


class Edge(NamedTuple):
    top: Array
    spread: Array  # the Tracy-Widom scale: about how far one draw's top eigenvalue strays

    @property
    def unlucky(self) -> Array:
        """The top eigenvalue of about one draw in a hundred."""
        return self.top + 2 * self.spread

    def runs_away(self, feedback: Array, trace: Array, batch: Array) -> Array:
        """Whether SGD's noise, which feeds itself by the factor K on average, does in some runs.

        K differs between draws of the data, and more between small batches of a few large modes.
        """
        return feedback * (1.05 + (2 * self.spread + self.top / batch) / trace) >= 1


def spectrum_edge(problem: Problem) -> Edge:
    """The edge at each point. Only `top` has derivatives."""

    def of(stages: tuple[AbstractStage, ...]) -> Edge:
        return _edge(problem._replace(points=problem.points._replace(stages=stages)))

    return map_points(of, problem.points.stages, -(-DIRECT_BUDGET // problem.source.sums.cost))


def _edge(problem: Problem) -> Edge:
    fixed = xp.stop_gradient(problem)
    sums = fixed.source.sums
    shape = shape_of(fixed.points.stages)
    low = xp.full(shape, math.log(16 * xp.finfo(sums.top.dtype).eps), sums.top.dtype)
    high = xp.log(_FARTHEST * sums.trace / sums.top)
    best = locate_minimum(lambda y: _walk(fixed, y)[0], low, high, rounds=5, points=33).x

    beside = xp.asarray([-0.25, 0, 0.25], best.dtype).reshape(3, *(1,) * best.ndim)
    ridge, count = _walk(fixed, best + beside)
    ridge, count = ridge / ridge[1], count / count[1]
    slopes = xp.diff(ridge, axis=0) / xp.diff(count, axis=0)
    curvature = xp.nan_to_num((slopes[1] - slopes[0]) / (count[2] - count[0]))
    top, count = _walk(problem, best)
    spread = xp.cbrt(xp.maximum(curvature, 0) / count / count) * top
    return Edge(top, xp.stop_gradient(spread))


def _walk(problem: Problem, log_excess: Array) -> tuple[Array, Array]:
    """-λ and -n₁, at κ = -(1 + excess) × the task's largest eigenvalue."""
    sums = problem.source.sums
    kappa = -_largest(sums) * (1 + xp.exp(log_excess))
    n = _at(sums, kappa, None, ("n",)).scaled["n"]
    for stage, spectrum in zip(problem.points.stages, problem.spectra, strict=True):
        own = None
        if spectrum is not None and isinstance(stage, StructuredStage):
            own = _own_sums(spectrum, stage.member, -n / stage.stretch)
        step, n = enter(stage, kappa, n, own)
        kappa = step.next_kappa
    return -kappa, -n


def _largest(sums: AbstractSums) -> Array:
    """`sums.top` with its derivative, which decides the edge when no size is finite."""
    assert isinstance(sums, DirectSums)
    if isinstance(sums.counts, PowerLawModes):
        return sums.counts.scale
    assert isinstance(sums.counts, ListedModes)
    return xp.max(xp.where(sums.counts.weights > 0, sums.counts.values, 0), -1)


def _at(sums: AbstractSums, z: Array, member: Array | None, names: tuple[str, ...]) -> ScaledSums:
    """The sums at a negative ridge, whose logarithm a power law takes."""
    return jax.tree.map(xp.real, sums.at(z + 0j, member, names))


def _own_sums(sums: AbstractSums, member: Array | None, count: Array) -> ScaledSums:
    """A layer's own sums, at the ridge beyond its spectrum where their n is -`count`."""
    top = xp.stop_gradient(sums.top if member is None else sums.top[member])
    fixed, wanted = xp.stop_gradient((sums, count))
    least = 16 * float(xp.finfo(count.dtype).eps)

    def ridge(unknowns: Unknowns) -> Array:
        return -top * (1 + least + unknowns[0])

    def sides_near(centre: Unknowns) -> Sides:
        z = ridge(centre)
        n, u = _at(fixed, z, member, ("n", "u")).scaled.values()
        return lambda unknowns: [(u * (ridge(unknowns) - z) / z - n, wanted)]

    def residual(unknowns: Unknowns, given: tuple[AbstractSums, Array]) -> list[Array]:
        return [_at(given[0], ridge(unknowns), member, ("n",)).scaled["n"] + given[1]]

    root, _ = newton(sides_near, (1 / wanted,))
    return _at(sums, ridge(implicit_root(root, residual, (sums, count))), member, ("gap",))
