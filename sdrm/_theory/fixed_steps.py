"""A fixed number of Newton steps for a large grid, with no loop and no safeguard.

If no layer but the first adds noise, the ridge's equation gives κ outright from the last margin:

    λ = κ Π gain × w / (1 + margin),    where w = margin + excess for a white stage

A structured stage's w is its own ridge z, rescaled, and follows the margin by its own equation.
That leaves the task's equation in one unknown: the margin, or at zero ridge κ itself. Four steps in
float32 and one in full precision nearly always solve it, and the last says where they did not.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from sdrm._backend.arguments import cast
from sdrm._backend.derivatives import Unknowns
from sdrm._backend.operations import stored
from sdrm._model.stages import GaussianStage, StructuredStage
from sdrm._numerics.tables import TabulatedSums, pick
from sdrm._theory.chain import Chain, Root, finished, first_guess, layout_of

_ROUGH_STEPS = 4
_FEW_POINTS = 2048
_CELLS, _MOST_MEMBERS = 4096, 128
# In log κ, how far past a table's ends log gap takes to become straight.
_REACH = 12.0

# From a spectrum's ridge to its gap and d log gap / d log ridge. Here each ridge is in units of
# the largest eigenvalue, and each count in units of the trace over that.
Gap = Callable[[Array], tuple[Array, Array]]


class RoughGap(NamedTuple):
    """log gap against the log ridge in float32: parabolas on even cells."""

    start: Array
    spacing: Array
    coefficients: tuple[Array, Array, Array]

    def at(self, member: Array | None, ridge: Array) -> tuple[Array, Array]:
        x, start, spacing = jnp.log(ridge), pick(self.start, member), pick(self.spacing, member)
        cell = jnp.clip(((x - start) * (1 / spacing) + 0.5).astype(np.int32), 0, _CELLS - 1)
        place = stored(cell.astype(np.float32))
        cell, offset = place.astype(np.int32), stored(x - (start + spacing * place))
        level, slope, bend = (
            table.at[cell if member is None else cell + _CELLS * member].get(
                mode="promise_in_bounds", wrap_negative_indices=False
            )
            for table in self.coefficients
        )
        return stored(level + offset * (slope + offset * bend)), stored(slope + 2 * offset * bend)


class _Point(NamedTuple):
    ridge: Array  # over the stages' gain
    cap: Array
    task_excess: Array
    excesses: list[Array]
    own_caps: list[Array | None]  # for each structured stage, w / z
    noise: tuple[Array, Array] | None  # κ × the count that noise adds, and 1/rank


def rough_gaps(chain: Chain) -> list[RoughGap | None] | None:
    """The task's rough gap and each stage's, or None if the chain cannot be solved this way."""
    spectra = (chain.task, *chain.spectra)
    tabulated = all(
        x is None or (isinstance(x, TabulatedSums) and x.top.size <= _MOST_MEMBERS) for x in spectra
    )
    known = all(type(x) in (GaussianStage, StructuredStage) for x in chain.stages)
    noisy = [x for x in chain.stages[chain.spectra[0] is None :] if x.noise is not None]
    if noisy or not (tabulated and known) or jnp.iscomplexobj(chain.ridge):
        return None
    return [_rough_gap(sums) if isinstance(sums, TabulatedSums) else None for sums in spectra]


def _rough_gap(sums: TabulatedSums) -> RoughGap:
    member = jnp.arange(sums.top.size, dtype=np.int32)[:, None] if sums.top.ndim else None
    start = jnp.log(sums.low / sums.top) - _REACH
    spacing = (_REACH + 5 - start) / _CELLS
    x = pick(start, member) + pick(spacing, member) * jnp.arange(_CELLS, dtype=start.dtype)
    ridge = pick(sums.top, member) * jnp.exp(x)
    _, gap, slope = sums.slope(ridge, member)
    level, slope = jnp.log(gap * pick(sums.trace / sums.top, member)), slope * ridge / gap
    bend = jnp.asarray(jnp.gradient(slope, axis=-1)) / (2 * pick(spacing, member))
    return cast(RoughGap(start, spacing, (level.ravel(), slope.ravel(), bend.ravel())), np.float32)


def fixed_steps(chain: Chain, curves: Sequence[RoughGap | None]) -> tuple[Unknowns, Array]:
    """The chain's unknowns, and where they are right to 1e-10, or to float32's precision."""
    layout, task, first, dtype = layout_of(chain), chain.task, chain.stages[0], chain.ridge.dtype
    spectra, cap, unit = (task, *chain.spectra), layout.caps[-1], task.trace / task.top
    members = [None, *(getattr(stage, "member", None) for stage in chain.stages)]
    exact = _Point(
        chain.ridge / functools.reduce(operator.mul, (x.gain for x in chain.stages), task.top),
        cap / unit,
        layout.task_excess,
        [each[2] for each in layout.excesses],
        [
            cap / x.stretch * pick(sums.top / sums.trace, x.member)
            if sums is not None and isinstance(x, StructuredStage)
            else None
            for x, sums in zip(chain.stages, chain.spectra, strict=True)
        ],
        None
        if first.noise is None
        else (first.width * first.noise / (first.gain * task.trace), unit / chain.rank),
    )
    rough = cast(exact, np.float32)
    gaps = [
        x and functools.partial(x.at, member) for x, member in zip(curves, members, strict=True)
    ]

    signal = task.guess(exact.task_excess / layout.caps[0]) / (cap * task.top)
    unknown = _guess(rough, stored(signal.astype(np.float32)))
    ws = [_margin(rough, unknown) + excess for excess in rough.excesses]
    unknown, ws, last, slopes = _step(rough, gaps, unknown, ws)
    for _ in range(_ROUGH_STEPS - 1):
        unknown, ws, last, slopes = _step(rough, gaps, unknown, ws)

    def read(index: int, ridge: Array) -> tuple[Array, Array]:
        """The exact gap, with the last rough slope."""
        sums, member = spectra[index], members[index]
        assert sums is not None
        gap = sums.at(ridge * pick(sums.top, member), member, ("gap",)).value("gap")
        return gap * pick(sums.trace / sums.top, member), slopes[index].astype(dtype)

    exact_gaps = [x and functools.partial(read, index) for index, x in enumerate(curves)]
    unknown, ws, size, _ = _step(exact, exact_gaps, *cast((unknown, ws), dtype), logarithmic=False)
    # Convergence is quadratic, but the slopes are from before the last two steps.
    right = size * (size + 2 * last.astype(dtype) + 1e-5) < (2e-10 if dtype == np.float64 else 3e-7)
    kappa, margins = _kappa(exact, unknown, ws), [_margin(exact, unknown)]
    if exact.noise is None:
        right |= layout.task_tight & all(x is None for x in chain.spectra)  # which needs no κ
    else:
        # The share of the count that is noise gives the task's margin, unless that would cancel.
        share = exact.noise[0] / kappa * (1 + margins[0]) / exact.cap
        own = read(0, kappa)[0] * (layout.caps[0] / unit) - exact.task_excess
        margins.insert(
            0,
            jnp.where(
                (exact.task_excess == 0) | (share > 0.5), own, (margins[0] + share) / (1 - share)
            ),
        )
    own_ridges = [
        w / own_cap * pick(sums.top, member)
        for w, own_cap, sums, member in zip(
            ws, exact.own_caps, chain.spectra, members[1:], strict=True
        )
        if sums is not None and own_cap is not None
    ]
    return (task.top * kappa, *margins, *own_ridges), right


def finish_root(
    chain: Chain, found: Unknowns, right: Array, find: Callable[[Chain, tuple[int]], Root]
) -> Root:
    """The root, where `find` solves the points that are not `right`, a few at a time."""
    shape, count = right.shape, min(right.size, max(_FEW_POINTS, right.size // 256))

    def solve_some(state: tuple[Unknowns, Array, Array]) -> tuple[Unknowns, Array, Array]:
        # The spare places repeat one of those points.
        first = jnp.argmax(state[2])
        places = jnp.unravel_index(jnp.flatnonzero(state[2], size=count, fill_value=first), shape)
        stages, ridge = jax.tree.map(
            lambda x: x.reshape(()) if x.size == 1 else jnp.broadcast_to(x, shape)[places],
            (chain.stages, chain.ridge),
        )
        root = find(chain._replace(stages=stages, ridge=ridge), (count,))
        news = root.unknowns, root.converged, False
        return jax.tree.map(lambda whole, new: whole.at[places].set(new), state, news)

    right = right & (chain.ridge >= 0)
    state = tuple(jnp.broadcast_to(x, shape) for x in found), right, ~right
    found, converged, _ = jax.lax.while_loop(lambda x: x[2].any(), solve_some, state)
    return finished(chain, found, first_guess(chain, shape)[1], found, converged)


def _guess(point: _Point, signal: Array) -> Array:
    """As if the spectrum were flat, with κ = signal × (margin + excess)."""
    excess = point.task_excess
    if point.noise is not None:
        signal, excess = signal * excess + point.noise[0] / point.cap + 1e-3 * signal, 1.0
    each = [jnp.asarray(excess), *point.excesses]
    ties = sum((x == 0).astype(np.float32) for x in each)
    others = functools.reduce(operator.mul, [jnp.where(x == 0, 1, x) for x in each]) * signal
    load = jnp.log(point.ridge) - jnp.log(others)
    # A large margin grows as a root of the load, which depends on the spectrum's decay.
    margin = jnp.exp(jnp.where(load < 0, load * (1 / jnp.maximum(ties, 1)), load * 0.7))
    return stored(jnp.where(point.ridge == 0, signal * excess, margin))


def _margin(point: _Point, unknown: Array) -> Array:
    return jnp.where(point.ridge == 0, 0, unknown)


def _kappa(point: _Point, unknown: Array, ws: list[Array]) -> Array:
    ridgeless, whole = point.ridge == 0, point.ridge * (1 + unknown) ** len(ws)
    return jnp.where(ridgeless, unknown, whole) / jnp.where(
        ridgeless, 1, functools.reduce(operator.mul, ws)
    )


def _step(
    point: _Point,
    gaps: Sequence[Gap | None],
    unknown: Array,
    ws: list[Array],
    logarithmic: bool = True,
) -> tuple[Array, list[Array], Array, list[Array]]:
    """The new unknown and each w, the size of the step, and each gap's slope.

    Gaps come as logarithms in the rough steps. In the last, steps are tiny and need none.
    """

    def log_ratio(gap: Array, cap: Array, wanted: Array) -> Array:
        return gap + jnp.log(cap / wanted) if logarithmic else log(gap * cap, wanted)

    def log(a: Array, b: Array) -> Array:
        return jnp.log(a / b) if logarithmic else 2 * (a - b) / (a + b)

    def moved(x: Array, step: Array) -> Array:
        return stored(x * (jnp.exp(step) if logarithmic else 1 + step * (1 + step / 2)))

    margin, size = _margin(point, unknown), jnp.zeros((), unknown.dtype)
    fresh, slopes, rates = [], [], []  # a rate is d log w / d log margin
    for gap, w, excess, own_cap in zip(gaps[1:], ws, point.excesses, point.own_caps, strict=True):
        wanted, slope = margin + excess, jnp.ones_like(size)
        if gap is None or own_cap is None:
            fresh.append(wanted)
        else:
            value, slope = gap(jnp.where(wanted == 0, 1, w / own_cap))
            step = jnp.where(wanted == 0, 0, -log_ratio(value, own_cap, wanted) / slope)
            fresh.append(moved(w, step))
            size = size + abs(step)
        slopes.append(slope)
        rates.append(margin / jnp.where(wanted == 0, 1, wanted * slope))

    kappa, used = _kappa(point, unknown, fresh), margin / (1 + margin)
    fall = jnp.where(
        point.ridge == 0, -1, sum(rates) - len(rates) * used
    )  # -d log κ / d log unknown
    assert gaps[0] is not None
    value, slope = gaps[0](kappa)
    if point.noise is None:
        wanted = margin + point.task_excess
        step = log_ratio(value, point.cap, wanted) / (margin / wanted + fall * slope)
    else:
        # n + what noise adds = cap / (1 + margin). Where this is flat, it hides its root.
        gap = jnp.exp(value) if logarithmic else value
        n, added = 1 / (gap + point.noise[1]), point.noise[0] / kappa
        steepness = used + fall * (n * n * gap * slope + added) / (n + added)
        step = log(point.cap, (n + added) * (1 + margin)) / steepness
        size = size + jnp.where(abs(steepness) < 1e-2, 1, 0)
    unknown = moved(unknown, step)
    margin = _margin(point, unknown)
    ws = [
        margin + excess if own_cap is None else moved(w, step * rate)
        for w, rate, excess, own_cap in zip(
            fresh, rates, point.excesses, point.own_caps, strict=True
        )
    ]
    return unknown, ws, size + abs(step), [slope, *slopes]
