"""Scores, gains and sizes needed, with their 90% bounds, from any learning curve."""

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
from sdrm._forecast.curves import AbstractCurve, Question
from sdrm._forecast.surface import FEW, NORMAL_95, OPEN, WIDE, Concern, flag

# `sizes_needed` reads a curve of so many points, which ends at this multiple of the pilot.
CURVE_POINTS, HORIZON = 96, 10_000
_LEAST_DOUBT, _SOLVE_WORK = 0.01, 700


class Answer(NamedTuple):
    """The question, at every point of its grid and with its ridge, and the value with bounds."""

    question: Question
    value: Float[Array, "..."]
    low: Float[Array, "..."]
    high: Float[Array, "..."]
    concerns: Int[Array, "..."]


def _asked(points: Callable[[Question], int]) -> Callable[[Callable], Callable[..., Answer]]:
    def work(curve: AbstractCurve, question: Question, complement: bool) -> float:
        return points(question) * curve.solves(question) * _SOLVE_WORK

    return dispatched(static=["complement"], work=work, grid=["question"])


def _size(*arrays: Question | Array | None) -> int:
    return math.prod(shape_of(arrays))


@_asked(_size)
def scores(curve: AbstractCurve, question: Question, complement: bool) -> Answer:
    """The loss, or with `complement` one minus it. `curve.influence` is now its variance."""
    question, change = curve.loss(_broadcast(question))
    level = NORMAL_95**2 * (curve.influence + _LEAST_DOUBT**2)
    down = safe_sqrt(change.down + change.further + level)
    up = safe_sqrt(change.up + change.less + level)
    logs = change.value, change.value - down, change.value + up
    value, low, high = (xp.exp(xp.minimum(each, curve.ceiling)) for each in logs)
    bounds = (1 - value, 1 - high, 1 - low) if complement else (value, low, high)
    return Answer(question, *bounds, change.concerns | _too_wide(down, up))


@_asked(lambda question: 2 * _size(question))
def gains(curve: AbstractCurve, question: Question, complement: bool) -> Answer:
    """The share of the loss at the pilot's size that is removed."""
    question = _broadcast(question)
    pilot = question._replace(given=xp.full_like(question.given, curve.pilot_rows))
    both = curve.loss(jax.tree.map(lambda *pair: xp.stack(pair), question, pilot))
    (question, there), (_, here) = (jax.tree.map(lambda v, at=at: v[at], both) for at in (0, 1))
    # The doubt that the two sizes share cancels.
    down = safe_sqrt(abs(there.down - here.down) + abs(there.further - here.further))
    up = safe_sqrt(abs(there.up - here.up) + abs(there.less - here.less))
    value, low, high = (0 - xp.expm1(there.value - here.value + shift) for shift in (0, up, -down))
    concerns = there.concerns | here.concerns | _too_wide(down, up)
    return Answer(question, value, low, high, concerns)


@_asked(lambda question: CURVE_POINTS * _size(question.ridge, question.width))
def sizes_needed(curve: AbstractCurve, question: Question, complement: bool) -> Answer:
    """Where the score, and each of its bounds, last falls through the value that is given."""
    wanted = 1 - question.given if complement else question.given
    sizes = (HORIZON * curve.pilot_rows) ** xp.linspace(0, 1, CURVE_POINTS, dtype=wanted.dtype)
    options = jax.tree.map(lambda values: values[..., None], question[1:])
    found = scores(curve, Question(sizes, *options), False)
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

    (samples, index), (low, _), (high, _) = map(crossing, (found.value, found.low, found.high))
    concerns = pick(found.concerns, index) | flag(Concern.OPEN, high > OPEN * low)
    return Answer(question, samples, low, high, concerns | flag(Concern.MET, samples < FEW))


def _broadcast(question: Question) -> Question:
    shape = shape_of(question)
    return jax.tree.map(lambda values: xp.broadcast_to(values, shape), question)


def _too_wide(down: Array, up: Array) -> Array:
    return flag(Concern.WIDE, ~(down + up <= math.log(WIDE)))  # Negated to catch NaN too.
