"""A fit to the signs of the target by any convex loss ℓ, as a ridge fit in disguise.

See Loureiro, Gerbelot, Cui, Goldt, Krzakala, Mézard and Zdeborová (2021), arXiv:2102.08127. With y
scaled to unit variance, the output on a test point is M y plus normal noise of variance S. Its
margin h becomes f once the point is trained on, where h = f + V ℓ′(f). Take means over h:

    v = E ℓ″/(1 + Vℓ″)        c v = E 1/(1 + Vℓ″)        pull = -√(2/π) E[ℓ′ | y = 0]

The chain is that of the ridge fit at cλ. With endless data its output would be `overlap` × y, plus
noise of variance `across`; see `classification.py`. Then

    V = c n₁/(P - n₁)        M v = pull × overlap        S v² = pull² × across + γ₁ E ℓ′²

The means are integrals over f, where dh = (1 + Vℓ″) df, so that no node needs a solve.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import shape_of
from sdrm._backend.arithmetic import divide_or
from sdrm._backend.derivatives import Unknowns, jvp
from sdrm._backend.operations import normal_cdf, weighted_sum
from sdrm._backend.rules import NON_NEGATIVE_OR_INFINITE, POSITIVE, is_traced, screen
from sdrm._model.losses import Loss
from sdrm._model.prediction import Status
from sdrm._numerics.newton import Sides, implicit_root, newton
from sdrm._numerics.quadrature import gauss_legendre
from sdrm._numerics.sums import DirectSums
from sdrm._theory.equations import Solution, errors
from sdrm._theory.problem import Points, Problem
from sdrm._theory.solve import solve

# Panels end at these multiples of the noise's deviation and of the output's; at the margins where
# losses bend; and at these distances past a test margin of zero, over which their slopes die away.
_BY_NOISE, _BY_OUTPUT = np.array([[0, -7, -3, 3, 7, 0, 0, 0], [0, 0, 0, 0, 0, 2, 4, 7.0]])
_BENDS, _PAST_ZERO = np.array([-12, -4, -1, 0, 1, 4.0]), np.array([-3, 2, 6, 16.0])
_PANEL = gauss_legendre(np.array([0.0, 1.0]), 8)
_DAMPING, _MOST_STEPS = 0.1, 60


class Fit(NamedTuple):
    """What the equations read from the ridge fit, for a target of unit variance."""

    odds: Array  # n₁/(P - n₁)
    gamma: Array
    overlap: Array
    across: Array


class Nodes(NamedTuple):
    """A quadrature over the training margin f, along a last axis."""

    margins: Array
    weights: Array
    slopes: Array
    curvatures: Array


def convex_fit(
    problem: Problem, sums: DirectSums, total: Array, loss: Loss, chunk: tuple[Points, Array]
) -> tuple[Array, Array, Array]:
    """M, S and the status at these points and ridges, for a task of these sums and total power."""
    points, one = chunk[0], xp.ones(shape_of(chunk), total.dtype)
    ridge, fault = screen(chunk[1], NON_NEGATIVE_OR_INFINITE)
    fault = sum(points.faults, fault + problem.source.fault) + 0 * one
    fault = fault + screen(total + points.noise, POSITIVE)[1]
    huge = xp.stop_gradient(points.trace) / float(xp.finfo(ridge.dtype).eps)
    given = (problem._replace(points=points), sums, total, xp.minimum(ridge, huge))
    fixed = xp.stop_gradient(given)

    def sides_near(centre: Unknowns) -> Sides:
        fit, change = jvp(functools.partial(_fit, *fixed), centre[0], centre[0])
        nodes = xp.stop_gradient(_nodes(loss, centre, centre[0] * fit.odds))

        def sides(unknowns: Unknowns) -> list[tuple[Array, Array]]:
            moves = [x / at - 1 for x, at in zip(unknowns, centre, strict=True)]
            moved = jax.tree.map(lambda x, dx: x + dx * moves[0], fit, change)
            pairs = _equations(unknowns, moved, nodes)
            # Nearly separable rows barely fix the fit's scale, so a far step is damped towards the
            # plain iteration. The damping fades with the misfit, which keeps Newton's speed.
            misfit = sum(abs(a - b) / (a + b) for a, b in xp.stop_gradient(pairs))
            damped = zip(pairs, moves, strict=True)
            return [(a * (1 + _DAMPING * misfit * move), b) for (a, b), move in damped]

        return sides

    def residual(unknowns: Unknowns, parameters: tuple) -> list[Array]:
        pairs = _equations(unknowns, _fit(*parameters[0], factor=unknowns[0]), parameters[1])
        return [left / right - 1 for left, right in pairs]

    # The start is the fit to the loss's parabola about zero.
    _, slope, curvature = xp.stop_gradient(loss(0 * one))
    curvature = xp.where(curvature > 0, curvature, 1)
    size = -slope / (curvature + fixed[3] / fixed[0].points.trace)
    start = (1 / curvature, size, size**2)
    root, converged = newton(sides_near, start, xp.isnan(fault), _MOST_STEPS)

    if is_traced((given, loss)):
        # A failed point is moved to a mild problem, so that it cannot spoil a shared gradient.
        root = tuple(xp.where(converged, x, 1) for x in root)
        given = (given[0], sums, total, xp.where(converged, given[3], points.trace))
        odds = _fit(*xp.stop_gradient(given), factor=root[0]).odds
        root = implicit_root(root, residual, (given, _nodes(loss, root, root[0] * odds)))
    status = xp.where(ridge == 0, Status.SEPARABLE, Status.NOT_CONVERGED)
    status = xp.where(xp.isnan(fault), Status.INVALID_INPUT, xp.where(converged, Status.OK, status))
    return root[1] + fault, root[2], status.astype(np.int8)


def _read(solved: Solution) -> dict[str, Array]:
    sampling = solved.steps[-1]
    odds = divide_or(solved.n1, sampling.f * sampling.stage.units, np.nan)
    return errors(solved) | {"odds": odds}


def _fit(problem: Problem, sums: DirectSums, total: Array, ridge: Array, factor: Array) -> Fit:
    found = solve(*problem, ridge * factor, ("odds", "gamma1", "kappa", "var_features"), _read)
    noise, eps = problem.points.noise, float(xp.finfo(ridge.dtype).eps)
    at = sums.anywhere(found["kappa"], ("A", "B", "V"))
    scale = divide_or(xp.ones_like(noise), total + noise, 1.0)
    learned, shared = at.value("A") * scale, at.value("V") * scale
    missed = (at.value("B") + problem.source.unlearnable + noise) * scale
    across = learned * missed - shared**2
    across = xp.where(across.real > 16 * eps * (learned * missed).real, across, 0)
    # Newton's unknowns must not vanish: M with no signal, or S with no noise at all.
    overlap = learned + shared + eps**2
    across = across + found["var_features"] * scale + (eps * overlap) ** 2
    return Fit(found["odds"], found["gamma1"], overlap, across)


def _nodes(loss: Loss, unknowns: Unknowns, leverage: Array) -> Nodes:
    """They stand still, so only the loss's own numbers have derivatives here."""
    mean, variance, leverage = (x[..., None] for x in (*unknowns[1:], leverage))
    by_noise, by_output, bends, past, places, weights = (
        xp.asarray(x, mean.dtype) for x in (_BY_NOISE, _BY_OUTPUT, _BENDS, _PAST_ZERO, *_PANEL)
    )
    wanted = xp.sqrt(variance) * by_noise + xp.sqrt(variance + mean**2) * by_output
    unit = xp.sqrt(variance) / 64

    def bisect(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        place, width, _ = state
        margins = unit * xp.sinh(place)
        miss = margins + leverage * xp.stop_gradient(loss(margins)[1]) - wanted
        close = abs(miss) < xp.minimum(4 * unit, 0.25) + abs(wanted) / 16
        return place + xp.where(close, 0, xp.where(miss > 0, -width, width)), width / 2, close.all()

    start = (0 * wanted, xp.asarray(24, mean.dtype), xp.asarray(False))
    ends = unit * xp.sinh(xp.while_loop(lambda x: ~x[2] & (x[1] > 1e-15), bisect, start)[0])
    edges = xp.concatenate([ends, bends + 0 * unit, ends[..., :1] + past], -1)
    edges = xp.sort(xp.clip(edges, ends[..., 1:2], ends[..., -1:]))[..., None]
    widths = xp.diff(edges, axis=-2)
    margins = (edges[..., :-1, :] + widths * places).reshape(*ends.shape[:-1], -1)
    return Nodes(margins, (widths * weights).reshape(margins.shape), *loss(margins)[1:])


def _equations(unknowns: Unknowns, fit: Fit, nodes: Nodes) -> list[tuple[Array, Array]]:
    """Both sides of the equations for c, M and S."""
    factor, mean, variance = unknowns
    (margins, weights, slopes, curvatures), leverage = nodes, factor * fit.odds
    tested, noise = margins + leverage[..., None] * slopes, xp.sqrt(variance)
    output, squared = xp.sqrt(variance + mean**2), tested**2 / -2
    skew = normal_cdf(tested * (mean / noise / output)[..., None])
    density = xp.exp(squared * (output**-2)[..., None]) * skew
    boundary = xp.exp(squared * (1 / variance)[..., None])

    def integrals(density: Array, scale: Array, *terms: Array) -> list[Array]:
        return [weighted_sum(density, weights * x) * scale for x in terms]

    terms = (1 + 0 * slopes, curvatures, slopes**2, slopes**2 * curvatures)
    kept, v, *scatter = integrals(density, (2 / np.pi) ** 0.5 / output, *terms)
    pull, more = integrals(boundary, -1 / (np.pi * noise), slopes, slopes * curvatures)
    pull, scatter = pull + leverage * more, scatter[0] + leverage * scatter[1]
    spread = (pull / v) ** 2 * fit.across + fit.gamma * scatter / v / v
    # Where V is huge, round-off in the nodes shows in the density's integral, and fails the solve.
    kept = xp.where(abs(kept + leverage * v - 1) < 1e-3, kept, np.nan)
    return [(factor, kept / v), (mean, pull / v * fit.overlap), (variance, spread)]
