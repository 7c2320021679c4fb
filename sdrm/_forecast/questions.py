"""Scores, gains and sizes needed, with their 90% bounds, for any metric's scale."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import shape_of
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.dispatch import dispatched
from sdrm._backend.rules import AnyArray
from sdrm._forecast.scales import Scale
from sdrm._forecast.surface import (
    NORMAL_95,
    OPEN,
    WIDE,
    Change,
    Concern,
    Surface,
    best_ridge,
    change_at,
    flag,
    log_error,
)

# `sizes_needed` reads a curve of so many points, which ends at this multiple of the pilot.
CURVE_POINTS, HORIZON = 96, 10_000
_LEAST_DOUBT, _SMALL_CHANGE = 0.01, 0.2
_SOLVES_FOR_RIDGE, _SOLVE_WORK = 10, 700


class Question(NamedTuple):
    """`given` is the samples, or the value to reach. With no ridge, the best one is meant."""

    given: Float[Array, "..."]
    ridge: AnyArray  # or None
    width: Float[Array, "..."] | None


class Answer(NamedTuple):
    """The question, at every point of its grid and with its ridge, and the value with bounds."""

    question: Question
    value: Float[Array, "..."]
    low: Float[Array, "..."]
    high: Float[Array, "..."]
    concerns: Int[Array, "..."]


def _asked(points: Callable[[Question], int]) -> Callable[[Callable], Callable[..., Answer]]:
    def work(surface: Surface, scale: Scale, question: Question, complement: bool) -> float:
        searched = question.ridge is None or scale.detuned is not None
        return points(question) * (5 + _SOLVES_FOR_RIDGE * searched) * _SOLVE_WORK

    return dispatched(static=["complement"], work=work, grid=["question"])


def _size(*arrays: Question | Array | None) -> int:
    return math.prod(shape_of(arrays))


@_asked(_size)
def scores(surface: Surface, scale: Scale, question: Question, complement: bool) -> Answer:
    """The loss, or with `complement` one minus it. `scale.influence` is now its variance."""
    question, change = _loss(surface, scale, _broadcast(question))
    level = NORMAL_95**2 * (scale.influence + _LEAST_DOUBT**2)
    down, up = safe_sqrt(change.down + level), safe_sqrt(change.up + level)
    top = np.inf if scale.detuned is None else 0
    logs = change.value, change.value - down, change.value + up
    value, low, high = (xp.exp(xp.minimum(each, top)) for each in logs)
    bounds = (1 - value, 1 - high, 1 - low) if complement else (value, low, high)
    return Answer(question, *bounds, change.concerns | _too_wide(down, up))


@_asked(lambda question: 2 * _size(question))
def gains(surface: Surface, scale: Scale, question: Question, complement: bool) -> Answer:
    """The share of the loss at the pilot's size that is removed."""
    question = _broadcast(question)
    pilot = question._replace(given=xp.full_like(question.given, surface.pilot_rows))
    both = _loss(surface, scale, jax.tree.map(lambda *pair: xp.stack(pair), question, pilot))
    (question, there), (_, here) = (jax.tree.map(lambda v, at=at: v[at], both) for at in (0, 1))
    # The doubt that the two sizes share cancels.
    down, up = safe_sqrt(abs(there.down - here.down)), safe_sqrt(abs(there.up - here.up))
    value, low, high = (0 - xp.expm1(there.value - here.value + shift) for shift in (0, up, -down))
    concerns = there.concerns | here.concerns | _too_wide(down, up)
    return Answer(question, value, low, high, concerns)


@_asked(lambda question: CURVE_POINTS * _size(question.ridge, question.width))
def sizes_needed(surface: Surface, scale: Scale, question: Question, complement: bool) -> Answer:
    """Where the score, and each of its bounds, last falls through the value that is given."""
    wanted = 1 - question.given if complement else question.given
    sizes = (HORIZON * surface.pilot_rows) ** xp.linspace(0, 1, CURVE_POINTS, dtype=wanted.dtype)
    options = jax.tree.map(lambda values: values[..., None], question[1:])
    curve = scores(surface, scale, Question(sizes, *options), False)
    question = _broadcast(question)
    shape = (*question.given.shape, CURVE_POINTS)

    def pick(values: Array, index: Array) -> Array:
        index = xp.clip(index, 0, CURVE_POINTS - 1)[..., None]
        return xp.take_along_axis(xp.broadcast_to(values, shape), index, axis=-1)[..., 0]

    def crossing(losses: Array) -> tuple[Array, Array]:
        excess = xp.log(xp.broadcast_to(losses / wanted[..., None], shape))
        last = xp.max(xp.where(excess > 0, xp.arange(CURVE_POINTS), -1), axis=-1)
        before, after = pick(excess, last), pick(excess, last + 1)
        share = before / xp.where(before > after, before - after, 1)
        start, stop = pick(sizes, last), pick(sizes, last + 1)
        size = xp.where(last == CURVE_POINTS - 1, np.inf, start * (stop / start) ** share)
        return size + 0 * after.clip(0, 1), last + 1  # An invalid traced argument gives NaN.

    (samples, index), (low, _), (high, _) = map(crossing, (curve.value, curve.low, curve.high))
    concerns = pick(curve.concerns, index) | flag(Concern.OPEN, high > OPEN * low)
    return Answer(question, samples, low, high, concerns)


def _broadcast(question: Question) -> Question:
    shape = shape_of(question)
    return jax.tree.map(lambda values: xp.broadcast_to(values, shape), question)


def _too_wide(down: Array, up: Array) -> Array:
    return flag(Concern.WIDE, ~(down + up <= math.log(WIDE)))  # Negated to catch NaN too.


def _loss(surface: Surface, scale: Scale, question: Question) -> tuple[Question, Change]:
    """The question with its ridge, and the log of the loss with the doubt about its change."""
    rows, given, width = question
    if given is None:
        ridge = best_ridge(surface, rows, width)
        question = question._replace(ridge=ridge * surface.length * surface.length)
    else:
        ridge = given / surface.length / surface.length
    change = change_at(surface, rows, ridge, width)
    if scale.detuned is None:
        return question, change._replace(value=change.value + scale.curve)

    tuned, added = change.value, 0
    if given is not None:
        best = best_ridge(surface, rows, width)
        tuned = log_error(best, (surface, rows, width))
        excess = xp.where(ridge > best, 1, -1) * xp.maximum(change.value - tuned, 0)
        added = xp.interp(excess, *scale.detuned)
    shifts = 0, -safe_sqrt(change.down), safe_sqrt(change.up), surface.optimism - tuned
    value, low, high, now = (xp.interp(tuned + shift, *scale.curve) for shift in shifts)
    # Relative to its size, a small change is less sure than a large one.
    moved = xp.hypot(xp.hypot(value - now, added), 1e-3)
    doubt = (NORMAL_95 * scale.doubt) ** 2 * moved * (moved / 2 + _SMALL_CHANGE)
    down, up = (value - low) ** 2 + doubt, (high - value) ** 2 + doubt
    return question, Change(value + added, down, up, change.concerns)
