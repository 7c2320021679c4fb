"""Solving a problem over its grid: the chunks, infinite arguments, and each point's status."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import shape_of
from sdrm._backend.chunks import kept, map_points
from sdrm._backend.devices import points_at_once
from sdrm._backend.dispatch import compiled
from sdrm._backend.rules import NON_NEGATIVE_OR_INFINITE, Rule, is_traced, screen
from sdrm._model.model import endless_sizes
from sdrm._model.prediction import Status
from sdrm._numerics.sums import AbstractSums
from sdrm._theory.chain import Chain, Root, covered, find_root, solution
from sdrm._theory.equations import Solution, errors
from sdrm._theory.fixed_steps import finish_root, fixed_steps, rough_gaps
from sdrm._theory.negative import find_signed_root, is_stable, near_limit
from sdrm._theory.problem import Points, Source

Reader = Callable[[Solution], dict[str, Array]]

# From here on, the time that fixed steps save is worth that of compiling them as well.
FIXED_STEP_POINTS = 2**17
_OFF_THE_CUT = Rule(
    "off the negative axis", lambda x: (abs(x) < np.inf) & ((x.imag != 0) | (x.real >= 0))
)
ANY_RIDGE = Rule("a number above the stability limit", lambda x: x > -np.inf)
_ERRORS = ("test_error", "train_error")
_RIDGES, _COUNTS = ("kappa", "kappa_data", "equivalent_ridge"), ("dof1", "dof2", "dof_fit")


@compiled(static=["fields", "read", "signed"], grid=["points", "ridge"])
def solve(
    source: Source,
    spectra: tuple[AbstractSums | None, ...],
    points: Points,
    ridge: Array,
    fields: tuple[str, ...],
    read: Reader = errors,
    signed: bool = False,
) -> dict[str, Array]:
    """The named outputs of `read`, and the status, over a `Problem`'s grid. A failed point is NaN.

    The ridge may be complex, if no sum is tabulated. `read` is a function of `equations.py`, or one
    like it. It must be defined once, since a new function compiles again. Only with
    `signed` may a real ridge be negative; beyond the stability limit it is an invalid input.
    """
    gaps = None
    if math.prod(shape_of(points, ridge)) >= FIXED_STEP_POINTS and is_traced(ridge):
        gaps = rough_gaps(xp.stop_gradient(_chain(source, spectra, points, ridge, signed)[0]))

    def solve_chunk(grid: tuple[Points, Array]) -> dict[str, Array]:
        (points, ridge), (chain, fault) = grid, _chain(source, spectra, *grid, signed)
        fixed, find = xp.stop_gradient(chain), find_signed_root if signed else find_root
        if gaps:
            root = finish_root(fixed, *fixed_steps(fixed, gaps), find)
        else:
            root = find(fixed, shape_of(grid))
        root, (*wide, endless) = kept(root), points.endless
        solved = solution(chain, root, points.noise, source.unlearnable)
        solved = solved._replace(endless_samples=endless, endless_widths=_all(wide))
        values, status = read(solved), _status(chain, root, solved, points, fault)
        if signed:
            stable = (status == Status.OUT_OF_RANGE) | (root.converged & is_stable(solved))
            rule = Rule(ANY_RIDGE.wording, lambda x: stable | (x >= 0))
            fault = fault + screen(xp.broadcast_to(chain.ridge, stable.shape), rule)[1]
            status = xp.where(xp.isnan(fault), np.int8(Status.INVALID_INPUT), status)
        failed, perfect = status != Status.OK, _is_perfect(source, *grid)
        if signed:
            near = ~failed & (chain.ridge < 0) & near_limit(solved)
            status = xp.where(near, np.int8(Status.NEAR_DIVERGENCE), status)
        limits = dict.fromkeys(_COUNTS, np.inf) | dict.fromkeys(_ERRORS, points.noise)

        def final(name: str) -> Array:
            value = xp.where(xp.isinf(ridge) & (name in _RIDGES), np.inf, values[name])
            return xp.where(failed, fault + np.nan, xp.where(perfect, limits.get(name, 0), value))

        return {name: final(name) for name in fields} | {"status": status}

    cost, most = max(x.cost for x in (source.sums, *spectra) if x is not None), points_at_once()
    return map_points(solve_chunk, (points, ridge), min(most, -(-4 * most // cost)))


def _chain(
    source: Source,
    spectra: tuple[AbstractSums | None, ...],
    points: Points,
    ridge: Array,
    signed: bool,
) -> tuple[Chain, Array]:
    """A valid chain, and each point's fault. A huge ridge stands in where only a limit exists."""
    turned = xp.iscomplexobj(ridge) and not xp.is_stepping()
    real = ANY_RIDGE if signed else NON_NEGATIVE_OR_INFINITE
    valid, fault = screen(ridge, _OFF_THE_CUT if turned else real)
    huge = xp.stop_gradient(points.trace) * (16 / float(xp.finfo(ridge.dtype).eps))
    valid = xp.where(xp.isinf(valid) | _is_perfect(source, points, ridge), huge, valid)
    chain = Chain(source.sums, source.rank, points.stages, spectra, valid)
    return chain, sum(points.faults, source.fault) + fault


def _is_perfect(source: Source, points: Points, ridge: Array) -> Array:
    """Where nothing is finite and there is no ridge, so that every mode is learned."""
    return xp.isinf(source.rank) & _all(points.endless) & (ridge == 0)


def _status(chain: Chain, root: Root, solved: Solution, points: Points, fault: Array) -> Array:
    unit, n = abs(xp.stop_gradient(solved.sums.unit)), abs(xp.stop_gradient(solved.n))
    # Near underflow the sums lose their least modes, and near an infinite size's stand-in it shows.
    info = xp.precision(unit)
    least = (
        2**13 * float(xp.finfo(unit.dtype).tiny) * xp.maximum(xp.stop_gradient(chain.task.top), 1)
    )
    crowded = functools.reduce(operator.or_, points.endless) & (
        n > info.eps * endless_sizes(unit)[0]
    )
    resolved = (unit > xp.maximum(least, float(info.tiny))) & ~crowded
    status = xp.where(root.converged & resolved, Status.OK, Status.NOT_CONVERGED)
    status = xp.where(covered(chain, root), status, Status.OUT_OF_RANGE)
    return xp.where(xp.isnan(fault), Status.INVALID_INPUT, status).astype(np.int8)


def _all(conditions: Sequence[Array]) -> Array:
    return functools.reduce(operator.and_, conditions, xp.asarray(True))
