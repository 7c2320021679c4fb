"""Solving the chain of `equations.py` for κ, at a real or a complex ridge.

The count n of modes learned is the same at every stage of a *segment*, and grows where a stage
adds noise. A segment's `cap` is the least rank from there on, which n cannot reach. Near an
interpolation peak cap - n cancels, so the unknown is the `margin` (cap - n)/n instead: n, and every
stage's unused fraction, then follow from sums of positive terms, as do both sides of each equation.

The unknowns are κ, each segment's margin, and each structured stage's own ridge z.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import divide
from sdrm._backend.derivatives import Unknowns
from sdrm._backend.operations import rough_log
from sdrm._model.stages import AbstractStage, StructuredStage
from sdrm._numerics.newton import MOST_STEPS, Sides, implicit_root, newton
from sdrm._numerics.sums import AbstractSums, ScaledSums
from sdrm._theory.equations import Solution, Step

# A complex ridge is reached from its modulus by turning it in this many steps.
_TURNS = 6


class Chain(NamedTuple):
    """One problem per point. The last stage samples the data, and what leaves it is the ridge."""

    task: AbstractSums
    rank: Array
    stages: tuple[AbstractStage, ...]
    spectra: tuple[AbstractSums | None, ...]  # one for each stage
    ridge: Array


class Root(NamedTuple):
    """The unknowns without derivatives, their typical sizes, and where they were found."""

    unknowns: Unknowns
    sizes: Unknowns
    converged: Array


class Layout(NamedTuple):
    caps: list[Array]
    full: list[Array]  # per segment: whether n = cap, which happens only at zero ridge
    task_tight: Array
    tight: list[Array]  # per stage: whether a ridgeless fit uses it up
    # 1 - cap/rank: the task's; then each stage's rank and units on entering, and units on leaving.
    task_excess: Array
    excesses: list[tuple[Array, Array, Array]]


def find_root(chain: Chain, shape: tuple[int, ...]) -> Root:
    """Solves each point of the grid. A complex ridge must lie off the negative real axis."""
    chain = xp.stop_gradient(chain)
    if not xp.iscomplexobj(chain.ridge):
        start, units = first_guess(chain, shape)
        return finished(chain, start, units, *newton(functools.partial(sides_near, chain), start))

    # Newton's method alone can land on another branch, so follow this one from the real axis.
    modulus, angle = abs(chain.ridge), xp.angle(chain.ridge)
    real = find_root(chain._replace(ridge=modulus), shape)

    def attempt(state: tuple[Array, Unknowns, Array]) -> tuple[Array, Unknowns, Array]:
        turns, known, right = state

        def turn(index: Array, state: tuple[Unknowns, Array]) -> tuple[Unknowns, Array]:
            # The steps shorten as they near the spectrum, on the negative axis.
            left = ((turns - 1 - index).astype(angle.dtype) / turns) ** 1.5
            turned = chain._replace(ridge=chain.ridge * xp.exp(-1j * angle * left))
            # One of Newton's steps keeps up with each turn.
            steps = xp.where(index < turns - 1, 1, MOST_STEPS)
            return newton(functools.partial(sides_near, turned), state[0], right, steps)

        root, converged = xp.fori_loop(0, turns, turn, (start, real.converged))
        physical = root[0].imag * xp.sign(angle) >= -1e-5 * abs(root[0])
        root = tuple(xp.where(right, *pair) for pair in zip(known, root, strict=True))
        return 4 * turns, root, right | (converged & physical)

    # Very near the spectrum a few points need more turns.
    start = tuple(size.astype(chain.ridge.dtype) for size in real.sizes)
    first = (xp.asarray(_TURNS), start, ~real.converged)
    _, root, right = xp.while_loop(lambda x: ~x[2].all() & (x[0] < 20 * _TURNS), attempt, first)
    found = finished(chain, start, start, root, real.converged & right)
    return found._replace(sizes=tuple(abs(x).astype(x.dtype) for x in found.sizes))


def solution(chain: Chain, root: Root, noise: Array, unlearnable: Array) -> Solution:
    """The state of every stage at the root, with its derivatives."""
    unknowns = implicit_root(root.unknowns, _residuals, chain, root.sizes)
    layout = layout_of(chain)
    kappa, margins, _ = _unpack(chain, unknowns)
    n, n1 = (divide(layout.caps[i], 1 + margins[i]) for i in (0, -1))
    own = [
        sums.at(z, member, ("gap", "n2", "u")) for sums, z, member in _spectra(chain, unknowns)[1:]
    ]
    ties = sum(
        (tight.astype(kappa.real.dtype) for tight in layout.tight[:-1]), xp.zeros_like(n.real)
    )
    steps, no = _walk(chain, layout, unknowns, own), xp.asarray(False)
    return Solution(kappa, n, n1, steps, chain.task.at(kappa), noise, unlearnable, ties, no, no)


def covered(chain: Chain, root: Root) -> Array:
    """Whether every sum at the root is exact."""
    each = [sums.covers(z, member) for sums, z, member in _spectra(chain, root.unknowns)]
    return xp.asarray(functools.reduce(operator.and_, each))


def _segments(chain: Chain) -> list[int]:
    """The segment that enters each stage, and last the one that leaves the chain."""
    return [0, *itertools.accumulate(stage.noise is not None for stage in chain.stages)]


def _structured(chain: Chain) -> list[tuple[StructuredStage, AbstractSums, int]]:
    """Each stage that has a spectrum, with its sums and its segment."""
    each = zip(chain.stages, chain.spectra, _segments(chain), strict=False)
    return [
        (x, sums, i) for x, sums, i in each if sums is not None and isinstance(x, StructuredStage)
    ]


def _spectra(chain: Chain, unknowns: Unknowns) -> list[tuple[AbstractSums, Array, Array | None]]:
    """The task's sums and each structured stage's, with the ridge and member to read them at."""
    kappa, _, ridges = _unpack(chain, unknowns)
    pairs = zip(_structured(chain), ridges, strict=True)
    return [(chain.task, kappa, None), *((sums, z, x.member) for (x, sums, _), z in pairs)]


def _unpack(chain: Chain, unknowns: Unknowns) -> tuple[Array, Unknowns, Unknowns]:
    count = _segments(chain)[-1] + 1
    return unknowns[0], unknowns[1 : 1 + count], unknowns[1 + count :]


def layout_of(chain: Chain) -> Layout:
    stages, rank = xp.stop_gradient((chain.stages, chain.rank))
    segments = _segments(chain)
    caps, cap, last_cap = [], xp.full_like(rank, np.inf), xp.full_like(rank, np.inf)
    # A segment can fill up only if no noise is added after it.
    quiet, is_quiet = [], chain.ridge == 0
    for stage in reversed(stages):
        cap = xp.minimum(cap, stage.units)
        if stage.noise is not None:
            caps.append(cap)
            quiet.append(is_quiet)
            last_cap = xp.where(is_quiet, cap, last_cap)
            cap, is_quiet = xp.minimum(cap, stage.rank), is_quiet & (stage.noise == 0)
    caps, quiet = [xp.minimum(cap, rank), *caps[::-1]], [is_quiet, *quiet[::-1]]
    last_cap = xp.where(is_quiet, caps[0], last_cap)
    full = [*(q & (c == last_cap) for c, q in zip(caps, quiet, strict=True))] if caps[1:] else quiet
    tight = [full[i] & (x.units == caps[i]) for x, i in zip(stages, segments[1:], strict=True)]
    excesses = []
    for stage, (entering, leaving) in zip(chain.stages, itertools.pairwise(segments), strict=True):
        of_rank = _excess(stage.rank, caps[entering])
        if stage.noise is None:
            excesses.append((of_rank,) * 3)
        else:
            excesses.append(
                (of_rank, *(_excess(stage.units, caps[i]) for i in (entering, leaving)))
            )
    task_excess = xp.where(
        xp.isinf(rank), 1, _excess(xp.where(xp.isinf(rank), 1, chain.rank), caps[0])
    )
    return Layout(caps, full, full[0] & (rank == caps[0]), tight, task_excess, excesses)


def _excess(rank: Array, cap: Array) -> Array:
    """1 - cap/rank, exactly."""
    return divide(rank - cap, rank)


def _walk(
    chain: Chain, layout: Layout, unknowns: Unknowns, own: Sequence[ScaledSums]
) -> list[Step]:
    """Each stage in turn. Its unused fraction 1 - n/rank is (margin + excess)/(1 + margin)."""
    kappa, margins, _ = _unpack(chain, unknowns)
    used, sums, steps = [divide(xp.ones_like(x), 1 + x) for x in margins], iter(own), []
    for stage, spectrum, i, excesses in zip(
        chain.stages, chain.spectra, _segments(chain), layout.excesses, strict=False
    ):
        f = f_left = f_rank = (margins[i] + excesses[0]) * used[i]
        if stage.noise is not None:
            f = f if spectrum is None else (margins[i] + excesses[1]) * used[i]
            f_left = (margins[i + 1] + excesses[2]) * used[i + 1]
        entering = steps[-1].next_kappa if steps else kappa
        own_sums = next(sums) if isinstance(stage, StructuredStage) else None
        steps.append(Step(stage, entering, f, f_left, f_rank, own_sums, spectrum))
    return steps


def _equations(
    chain: Chain, layout: Layout, unknowns: Unknowns, sums: Sequence[ScaledSums]
) -> tuple[list[tuple[Array, Array]], list[Step]]:
    """Both sides of the task's equation, the ridge's, each noisy stage's, each structured one's."""
    margins, caps = _unpack(chain, unknowns)[1], layout.caps
    steps = _walk(chain, layout, unknowns, sums[1:])
    noisy, structured = [], []
    for step, i, excesses in zip(steps, _segments(chain), layout.excesses, strict=False):
        stage, margin, cap = step.stage, margins[i], caps[i]
        if stage.noise is not None:
            # n′ = n + N f_noise, written for 1/n - 1/cap.
            next_margin, next_cap = margins[i + 1], caps[i + 1]
            gained = step.f_noise * (stage.units / next_cap) * (1 + next_margin) * (1 + margin)
            noisy.append((margin + _excess(next_cap, cap), next_margin * (cap / next_cap) + gained))
        if step.own is not None and isinstance(stage, StructuredStage):
            structured.append((step.own.value("gap") * (cap / stage.stretch), margin + excesses[0]))
    task = (sums[0].value("gap") * caps[0], margins[0] + layout.task_excess)
    return [task, (steps[-1].next_kappa, chain.ridge), *noisy, *structured], steps


def _vanishing(chain: Chain, layout: Layout) -> list[Array]:
    """Which unknowns are exactly zero."""
    own = [layout.full[i] & (x.rank == layout.caps[i]) for x, _, i in _structured(chain)]
    return [layout.task_tight, *layout.full, *own]


def first_guess(chain: Chain, shape: tuple[int, ...]) -> tuple[Unknowns, Unknowns]:
    """Where Newton's method starts, and the size of each unknown at a margin of 1."""
    layout = layout_of(chain)
    cap, noisy, excess = layout.caps[0], _segments(chain)[-1], layout.task_excess
    signal = chain.task.guess(excess / cap) / cap
    gain, noise = 1.0, 0.0
    for stage in chain.stages:
        gain = gain * stage.gain
        if stage.noise is not None:
            noise = noise + stage.noise * stage.width / (gain * layout.caps[-1])
    # As if the spectrum were flat: margin^(ties) × the other stages' excesses = load.
    ridge = chain.ridge / gain
    # At least trace / (κ + largest eigenvalue) modes are learned, which keeps the load finite.
    least = xp.maximum(signal, chain.task.trace / (1 + chain.task.top / (ridge + noise)) / cap)
    load = ridge / (least + noise)
    excesses = [xp.where(noise > 0, 1, excess), *(each[2] for each in layout.excesses)]
    ties = xp.maximum(sum((value == 0).astype(load.dtype) for value in excesses), 1)
    others = functools.reduce(operator.mul, [xp.where(x == 0, 1, x) for x in excesses])
    log_load = rough_log(load)
    margin = load + xp.exp(
        xp.minimum((log_load - rough_log(others)) / ties, log_load / len(excesses))
    )
    kappa = least * margin + signal * excess + noise * (1 + margin)
    first = xp.where(noise > 0, margin + noise * (1 + margin) / least, margin) if noisy else margin
    margins = [first] * noisy + [margin]
    guesses, units = [kappa, *margins], [signal, *(xp.ones_like(cap) for _ in margins)]
    for stage, sums, i in _structured(chain):
        per_margin = stage.stretch / layout.caps[i]
        gap = (margins[i] + _excess(stage.rank, layout.caps[i])) * per_margin
        slope = sums.guess(gap, stage.member)
        guesses.append(slope * gap)
        units.append(slope * per_margin)
    pairs = zip(_vanishing(chain, layout), guesses, strict=True)
    return tuple(xp.broadcast_to(xp.where(zero, 1, x), shape) for zero, x in pairs), tuple(units)


def sides_near(chain: Chain, centre: Unknowns) -> Sides:
    """The equations for Newton's method, with each spectrum's gap linearized about `centre`."""
    layout = layout_of(chain)
    vanishing, full = _vanishing(chain, layout), layout.full
    tangents: list[Callable[[Array], ScaledSums]] = [
        sums.linearized(z, member)
        for sums, z, member in _spectra(chain, _zeroed(vanishing, centre))
    ]

    def sides(unknowns: Unknowns) -> list[tuple[Array, Array]]:
        # Equations that read 0 = 0 instead hold a stand-in for each vanishing unknown at 1.
        kappa, margins, ridges = _unpack(chain, unknowns)
        held = [xp.where(zero, x, 1) for zero, x in zip(full, margins, strict=True)]
        stand_ins = [
            (layout.task_tight, kappa, 1),
            (chain.ridge == 0, functools.reduce(operator.mul, held), 1),
            *((full[i] & full[i + 1], margins[i], margins[i + 1]) for i in range(len(full) - 1)),
            *((zero, z, 1) for zero, z in zip(vanishing[1 + len(full) :], ridges, strict=True)),
        ]
        true = _zeroed(vanishing, unknowns)
        sums = [read(z) for read, (_, z, _) in zip(tangents, _spectra(chain, true), strict=True)]
        equations = _equations(chain, layout, true, sums)[0]
        return [
            (xp.where(zero, new_left, left), xp.where(zero, new_right, right))
            for (zero, new_left, new_right), (left, right) in zip(stand_ins, equations, strict=True)
        ]

    return sides


def finished(
    chain: Chain, start: Unknowns, units: Unknowns, found: Unknowns, converged: Array
) -> Root:
    """The root, from where Newton's method started and ended."""
    vanishing = _vanishing(chain, layout_of(chain))
    # A failed point restarts from its guess, so that it cannot spoil a shared gradient.
    found = tuple(xp.where(converged, x, guess) for x, guess in zip(found, start, strict=True))
    sizes = tuple(xp.where(zero, u, x) for zero, u, x in zip(vanishing, units, found, strict=True))
    return Root(_zeroed(vanishing, found), sizes, converged)


def _zeroed(vanishing: list[Array], unknowns: Unknowns) -> Unknowns:
    return tuple(xp.where(zero, 0, x) for zero, x in zip(vanishing, unknowns, strict=True))


def _residuals(unknowns: Unknowns, chain: Chain) -> list[Array]:
    """The equations as differences, which unlike their logarithms hold at zero ridge."""
    layout = layout_of(chain)
    sums = [each.at(z, member, ("gap",)) for each, z, member in _spectra(chain, unknowns)]
    equations, steps = _equations(chain, layout, unknowns, sums)
    residuals = [left - right for left, right in equations]
    # Where two ranks tie, the ridge is a product of two zeros and has no gradient. In the limit
    # they move together, at an infinite rate in the ridge, for which a huge one stands.
    unused = [unknowns[1] + layout.task_excess, *(step.f_left for step in steps)]
    tight = [layout.task_tight, *layout.tight]
    together = sum(xp.where(zero, f, 0) for zero, f in zip(tight, unused, strict=True))
    tied = sum(zero.astype(np.int8) for zero in tight) > 1
    huge = float(np.finfo(chain.ridge.dtype).max) ** 0.5
    residuals[1] = xp.where(tied, together - huge * chain.ridge, residuals[1])
    return residuals
