"""The chain of stages from the task to the samples, and its solution for κ.

The count n of modes learned is the same at every stage of a *segment*, and grows where a stage
adds noise. A segment's `cap` is the least rank from there on, which n cannot reach. Near an
interpolation peak cap - n cancels, so the unknown is the `room` (cap - n)/n instead: n, and every
stage's rank - n, then follow from sums of positive terms, and so does each side of each equation.

The unknowns are κ, each segment's room, and each structured stage's own ridge.
"""

import functools
import itertools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from sdrm._model.stages import AbstractStage, StructuredStage
from sdrm._numerics.arithmetic import divide, divide_or, rough_log
from sdrm._numerics.newton import Unknowns, implicit_root, newton
from sdrm._numerics.sums import AbstractSums, LiftedSums


class Chain(NamedTuple):
    """One problem per point. The last stage samples the data, and what leaves it is the ridge."""

    task: AbstractSums
    rank: Array
    stages: tuple[AbstractStage, ...]
    spectra: tuple[AbstractSums | None, ...]
    ridge: Array


class Link(NamedTuple):
    """The state of one stage. Its units are its rank, or its width if it adds noise."""

    segment: int
    ridge: Array  # entering
    units: Array
    free: Array  # the fraction of units unused before noise
    added: Array | None  # the fraction that noise takes
    left: Array  # free - added
    factor: Array  # on the ridge
    stiffness: Array
    sums: LiftedSums | None


class Solution(NamedTuple):
    kappa: Array
    counts: list[Array]  # per segment
    links: list[Link]
    tight: list[Array]  # per stage: whether a ridgeless fit uses up its rank


class _Layout(NamedTuple):
    caps: list[Array]
    full: list[Array]  # per segment: whether n = cap, which happens only at zero ridge
    task_tight: Array
    tight: list[Array]
    # 1 - cap/rank: the task's; then each stage's rank and units on entering, and units on leaving.
    task_excess: Array
    excesses: list[tuple[Array, Array, Array]]


def _units(stage: AbstractStage) -> Array:
    """Noise also fills the columns of zero weight."""
    return (
        stage.rank if stage.noise is None else jnp.where(stage.noise > 0, stage.width, stage.rank)
    )


def _segments(chain: Chain) -> list[int]:
    """The segment that enters each stage, and last the one that leaves the chain."""
    return [0, *itertools.accumulate(stage.noise is not None for stage in chain.stages)]


def _layout(chain: Chain) -> _Layout:
    stages = jax.lax.stop_gradient(chain.stages)
    rank, segments = jax.lax.stop_gradient(chain.rank), _segments(chain)
    caps, cap, last_cap = [], jnp.full_like(rank, jnp.inf), jnp.full_like(rank, jnp.inf)
    # A segment can fill up only if no noise is added after it.
    quiet, is_quiet = [], chain.ridge == 0
    for stage in reversed(stages):
        cap = jnp.minimum(cap, _units(stage))
        if stage.noise is not None:
            caps.append(cap)
            quiet.append(is_quiet)
            last_cap = jnp.where(is_quiet, cap, last_cap)
            cap, is_quiet = jnp.minimum(cap, stage.rank), is_quiet & (stage.noise == 0)
    caps, quiet = [jnp.minimum(cap, rank), *caps[::-1]], [is_quiet, *quiet[::-1]]
    last_cap = jnp.where(is_quiet, caps[0], last_cap)
    full = [is_quiet & (cap == last_cap) for cap, is_quiet in zip(caps, quiet, strict=True)]
    tight = [
        full[segment] & (_units(stage) == caps[segment])
        for stage, segment in zip(stages, segments[1:], strict=True)
    ]
    excesses = [
        (
            _excess(stage.rank, caps[i]),
            _excess(_units(stage), caps[i]),
            _excess(_units(stage), caps[o]),
        )
        for stage, (i, o) in zip(chain.stages, itertools.pairwise(segments), strict=True)
    ]
    task_tight = full[0] & (rank == caps[0])
    return _Layout(caps, full, task_tight, tight, _excess(chain.rank, caps[0]), excesses)


def _excess(rank: Array, cap: Array) -> Array:
    """1 - cap/rank, exactly."""
    infinite = jnp.isinf(rank)
    rank = jnp.where(infinite, cap, rank)
    return jnp.where(infinite, 1, divide(rank - cap, rank))


def _unpack(chain: Chain, unknowns: Unknowns) -> tuple[Array, Unknowns, Unknowns]:
    count = _segments(chain)[-1] + 1
    return unknowns[0], unknowns[1 : 1 + count], unknowns[1 + count :]


def _walk(chain: Chain, layout: _Layout, unknowns: Unknowns, steer: bool = False) -> list[Link]:
    ridge, rooms, own_ridges = _unpack(chain, unknowns)
    own_ridges = iter(own_ridges)
    used = [divide(jnp.ones_like(room), 1 + room) for room in rooms]

    links = []
    for stage, spectrum, segment, excesses in zip(
        chain.stages, chain.spectra, _segments(chain), layout.excesses, strict=False
    ):
        sums = None
        if spectrum is not None:
            assert isinstance(stage, StructuredStage)
            sums = (spectrum.steering if steer else spectrum.at)(next(own_ridges), stage.member)
        units, free, added = _units(stage), (rooms[segment] + excesses[0]) * used[segment], None
        transfer, stiffness = stage.transfer(free, sums), stage.stiffness(free, sums)
        left = free
        if stage.noise is not None:
            if spectrum is not None:
                ranked, free = free, (rooms[segment] + excesses[1]) * used[segment]
                share = jnp.where(units > stage.rank, divide_or(ranked, free, 1.0), 1)
                transfer = transfer * share
                stiffness = divide(stiffness, share) * (units / stage.rank)
            added = divide_or(stage.noise, ridge * transfer, 0.0)
            left = (rooms[segment + 1] + excesses[2]) * used[segment + 1]
        factor = transfer * left
        links.append(Link(segment, ridge, units, free, added, left, factor, stiffness, sums))
        ridge = ridge * factor
    return links


def _equations(
    chain: Chain, layout: _Layout, unknowns: Unknowns, steer: bool = False
) -> list[tuple[Array, Array]]:
    """Both sides of the task's equation, the ridge's, each noisy stage's, each structured one's."""
    kappa, rooms, _ = _unpack(chain, unknowns)
    caps, links = layout.caps, _walk(chain, layout, unknowns, steer)
    task = (chain.task.steering if steer else chain.task.at)(kappa)
    noisy, structured = [], []
    for stage, link, excesses in zip(chain.stages, links, layout.excesses, strict=True):
        room, cap = rooms[link.segment], caps[link.segment]
        if link.added is not None:
            # n' = n + added × units, written for 1/n - 1/cap.
            next_room, next_cap = rooms[link.segment + 1], caps[link.segment + 1]
            gained = link.added * (link.units / next_cap) * (1 + next_room) * (1 + room)
            noisy.append((room + _excess(next_cap, cap), next_room * (cap / next_cap) + gained))
        if link.sums is not None:
            assert isinstance(stage, StructuredStage)
            slack = link.sums.slack * link.sums.lift * (cap / stage.stretch)
            structured.append((slack, room + excesses[0]))
    return [
        (task.slack * task.lift * caps[0], rooms[0] + layout.task_excess),
        (links[-1].ridge * links[-1].factor, chain.ridge),
        *noisy,
        *structured,
    ]


def _vanishing(chain: Chain, layout: _Layout) -> list[Array]:
    """Which unknowns are exactly zero."""
    structured = [
        layout.full[segment] & (stage.rank == layout.caps[segment])
        for stage, segment in zip(chain.stages, _segments(chain), strict=False)
        if isinstance(stage, StructuredStage)
    ]
    return [layout.task_tight, *layout.full, *structured]


def _start(chain: Chain, layout: _Layout) -> tuple[Unknowns, Unknowns]:
    """A first guess, and the size of each unknown at a room of 1."""
    cap, segments = layout.caps[0], _segments(chain)
    excess = layout.task_excess
    signal = chain.task.guess(excess / cap) / cap
    gain, noise = 1.0, 0.0
    for stage in chain.stages:
        gain = gain * stage.gain
        if stage.noise is not None:
            noise = noise + stage.noise * stage.width / (gain * layout.caps[-1])
    # As if the spectrum were flat: room^(ties) × the other stages' excesses = load.
    load = chain.ridge / (gain * (signal + noise))
    excesses = [jnp.where(noise > 0, 1, excess), *(each[2] for each in layout.excesses)]
    ties = sum(jnp.where(value == 0, jnp.ones_like(value), 0) for value in excesses)
    slack = functools.reduce(operator.mul, [jnp.where(x == 0, 1, x) for x in excesses])
    log_load = rough_log(load)
    ties = jnp.maximum(ties, 1)
    room = load + jnp.exp(
        jnp.minimum((log_load - rough_log(slack)) / ties, log_load / len(excesses))
    )
    kappa = signal * (room + excess) + noise * (1 + room)
    first = jnp.where(noise > 0, room + noise * (1 + room) / signal, room)
    rooms = [first] * segments[-1] + [room if segments[-1] else first]
    guesses, units = [kappa, *rooms], [signal, *(jnp.ones_like(room) for room in rooms)]
    for stage, spectrum, segment in zip(chain.stages, chain.spectra, segments, strict=False):
        if spectrum is not None:
            assert isinstance(stage, StructuredStage)
            per_room = stage.stretch / layout.caps[segment]
            slack = (rooms[segment] + _excess(stage.rank, layout.caps[segment])) * per_room
            slope = spectrum.guess(slack, stage.member)
            guesses.append(slope * slack)
            units.append(slope * per_room)
    return tuple(guesses), tuple(units)


def find_root(chain: Chain, shape: tuple[int, ...]) -> tuple[Unknowns, Unknowns, Array]:
    """The unknowns without derivatives, their typical sizes, and where the iteration converged."""
    chain = jax.lax.stop_gradient(chain)
    layout = _layout(chain)
    vanishing, (guesses, units) = _vanishing(chain, layout), _start(chain, layout)
    segments = len(layout.caps)

    def zeroed(unknowns: Unknowns) -> Unknowns:
        return tuple(jnp.where(zero, 0, x) for zero, x in zip(vanishing, unknowns, strict=True))

    def sides(unknowns: Unknowns) -> list[tuple[Array, Array]]:
        # Equations that read 0 = 0 instead hold a stand-in for each vanishing unknown at 1.
        _, rooms, own_ridges = _unpack(chain, unknowns)
        full = layout.full
        held = [jnp.where(zero, room, 1) for zero, room in zip(full, rooms, strict=True)]
        stand_ins = [
            (layout.task_tight, unknowns[0], 1),
            (chain.ridge == 0, functools.reduce(operator.mul, held), 1),
            *((full[s] & full[s + 1], rooms[s], rooms[s + 1]) for s in range(segments - 1)),
            *((zero, z, 1) for zero, z in zip(vanishing[1 + segments :], own_ridges, strict=True)),
        ]
        equations = _equations(chain, layout, zeroed(unknowns), steer=True)
        return [
            (jnp.where(zero, new_left, left), jnp.where(zero, new_right, right))
            for (zero, new_left, new_right), (left, right) in zip(stand_ins, equations, strict=True)
        ]

    start = tuple(
        jnp.broadcast_to(jnp.where(zero, 1, guess), shape)
        for zero, guess in zip(vanishing, guesses, strict=True)
    )
    root, converged = newton(sides, start)
    # A failed point restarts from its guess, so that it cannot spoil a shared gradient.
    root = tuple(jnp.where(converged, x, guess) for x, guess in zip(root, start, strict=True))
    sizes = tuple(jnp.where(zero, u, x) for zero, u, x in zip(vanishing, units, root, strict=True))
    return zeroed(root), sizes, converged


def _residuals(unknowns: Unknowns, chain: Chain) -> list[Array]:
    """The equations as differences, which unlike their logarithms hold at zero ridge."""
    layout = _layout(chain)
    residuals = [left - right for left, right in _equations(chain, layout, unknowns)]
    # Where two ranks tie, the ridge is a product of two zeros and has no gradient. In the limit
    # their gaps move together, at an infinite rate in the ridge, for which a huge one stands.
    gaps = [unknowns[1] + layout.task_excess]
    gaps += [link.left for link in _walk(chain, layout, unknowns)]
    tight = [layout.task_tight, *layout.tight]
    together = sum(jnp.where(zero, gap, 0) for zero, gap in zip(tight, gaps, strict=True))
    tied = sum(zero.astype(jnp.int8) for zero in tight) > 1
    huge = float(jnp.finfo(chain.ridge.dtype).max) ** 0.5
    residuals[1] = jnp.where(tied, together - huge * chain.ridge, residuals[1])
    return residuals


def solution(chain: Chain, root: Unknowns, sizes: Unknowns) -> Solution:
    """The state of every stage at the root, with its derivatives."""
    unknowns = implicit_root(root, _residuals, chain, sizes)
    layout = _layout(chain)
    kappa, rooms, _ = _unpack(chain, unknowns)
    counts = [divide(cap, 1 + room) for cap, room in zip(layout.caps, rooms, strict=True)]
    return Solution(kappa, counts, _walk(chain, layout, unknowns), layout.tight)


def covered(chain: Chain, root: Unknowns) -> Array:
    """Whether every sum at the root is exact."""
    kappa, _, own_ridges = _unpack(chain, root)
    exact, own_ridges = jnp.asarray(chain.task.covers(kappa)), iter(own_ridges)
    for stage, spectrum in zip(chain.stages, chain.spectra, strict=True):
        if spectrum is not None:
            assert isinstance(stage, StructuredStage)
            exact = exact & spectrum.covers(next(own_ridges), stage.member)
    return exact
