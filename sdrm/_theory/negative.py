"""Negative ridges, down to the stability limit: minus the sample covariance's least eigenvalue.

The chain's equations continue through zero ridge, where the unknowns that vanish change sign.
Newton's steps multiply, so they keep whatever signs they start with.
"""

import functools
import operator

from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.derivatives import Unknowns
from sdrm._numerics.newton import Sides, newton
from sdrm._theory.chain import Chain, Root, finished, first_guess, sides_near
from sdrm._theory.equations import Solution, through_layers

# One draw in hundreds has its least eigenvalue this many Tracy-Widom scales beyond the edge.
_SAFE_SCALES = 3.0


def find_signed_root(chain: Chain, shape: tuple[int, ...]) -> Root:
    """As `find_root`, for real ridges of either sign. Negative ones start from zero ridge."""
    chain = xp.stop_gradient(chain)
    negative = chain.ridge < 0
    level = chain._replace(ridge=xp.where(negative, 0, chain.ridge))
    start, units = first_guess(level, shape)
    # From so near zero the steps follow tangents, which fall short of the root and of the limit.
    nudge = -(float(xp.finfo(chain.ridge.dtype).eps) ** 2)

    # A loop, so that the iteration is compiled once, and run once unless a ridge is negative.
    def attempt(state: tuple[Array, Unknowns, Unknowns, Array]) -> tuple:
        count, fallback, unknowns, converged = state
        now = chain._replace(ridge=xp.where(count == 0, level.ridge, chain.ridge))
        found, arrived = _iterate(now, unknowns, (count > 0) & ~(negative & converged))
        restart = negative & (count == 0)
        ridgeless = finished(level, start, units, found, arrived).unknowns
        found = tuple(
            xp.where(restart & (zero == 0), nudge * unit, x)
            for zero, unit, x in zip(ridgeless, units, found, strict=True)
        )
        pairs = zip(found, fallback, strict=True)
        fallback = tuple(xp.where(restart & arrived, *pair) for pair in pairs)
        return count + 1, fallback, found, converged & arrived

    attempts = 1 + xp.any(negative)
    state = (xp.asarray(0), start, start, xp.ones(shape, bool))
    _, fallback, found, converged = xp.while_loop(lambda x: x[0] < attempts, attempt, state)
    return finished(chain, fallback, units, found, converged)


def _iterate(chain: Chain, start: Unknowns, done: Array) -> tuple[Unknowns, Array]:
    """Newton's method. A margin before a noisy stage may cross zero later, so it is raised by 1."""
    noisy = sum(stage.noise is not None for stage in chain.stages)
    lifts = [((chain.ridge < 0) & (x > 0)).astype(x.dtype) for x in start[1 : 1 + noisy]]

    def raised(unknowns: Unknowns, sign: int) -> Unknowns:
        margins = (x + sign * lift for x, lift in zip(unknowns[1:], lifts, strict=False))
        return (unknowns[0], *margins, *unknowns[1 + noisy :])

    def near(centre: Unknowns) -> Sides:
        plain = sides_near(chain, raised(centre, -1))

        def sides(unknowns: Unknowns) -> list[tuple[Array, Array]]:
            pairs = list(plain(raised(unknowns, -1)))
            for row, lift in enumerate(lifts, 2):
                pairs[row] = (pairs[row][0] + lift, pairs[row][1] + lift)
            return pairs

        return sides

    found, converged = newton(near, raised(start, 1), done)
    return raised(found, -1), converged


def is_stable(solved: Solution) -> Array:
    """Whether a root at a negative ridge lies on the branch that reaches zero, before it folds."""
    solved = xp.stop_gradient(solved)
    *layers, sampling = steps = solved.steps
    u1, _, added_n2 = through_layers(layers, solved.sums.value("u"))
    signs = [solved.kappa < 0, *(step.f_left < 0 for step in steps)]
    conditions = [
        sum(sign.astype(int) for sign in signs) == 1,
        solved.sums.unit > 0,
        added_n2 >= 0,
        sampling.f * sampling.stage.units / sampling.e + u1 > 0,  # γ₁ < 1
        *(step.t > 0 for step in steps),
        *(step.own.unit > 0 for step in steps if step.own is not None),
    ]
    return functools.reduce(operator.and_, conditions)


def near_limit(solved: Solution) -> Array:
    """Whether the least eigenvalue of some draws lies at or beyond minus this negative ridge.

    As a function of n₁, λ is a parabola about the limit. With g = -λ′/λ and H = λ″/λ, its tip lies
    g²/2|H| away, and the least eigenvalue strays by the Tracy-Widom scale (|H|/2)^⅓, in units of
    |λ|. H is exact for equal eigenvalues and white layers. Farther off, a narrow spectrum's λ goes
    as x + 1/x with x² = γ, which lengthens that distance.
    """
    solved = xp.stop_gradient(solved)
    u1, _, added_n2 = through_layers(solved.steps[:-1], solved.sums.value("u"))
    stages = [step.e / (step.f_left * step.stage.units) for step in solved.steps]
    g, own = 1 / u1 + stages[-1], 1 / solved.n1
    bend = g**2 + own**2 - (g - sum(stages) - own) ** 2 - sum(x**2 for x in stages)
    gamma = sum(solved.sums.value("n2") / step.stage.units for step in solved.steps)
    x = xp.sqrt(xp.clip(gamma + added_n2 / solved.steps[-1].stage.units, 0, 1))
    scales = g**2 / (2 * abs(bend)) / xp.cbrt(abs(bend) / 2) * 4 / (x * (1 + x) ** 2)
    # Towards zero ridge g grows without bound, and H is lost in its round-off.
    return (abs(g) < 1e3) & (scales < _SAFE_SCALES)
