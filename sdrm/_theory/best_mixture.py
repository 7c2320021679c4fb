"""How to spend a budget on several sources of data."""

import math

import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_count, as_float, broadcast_shape
from sdrm._backend.arithmetic import divide_or
from sdrm._backend.dispatch import dispatched
from sdrm._backend.rules import (
    NON_NEGATIVE_OR_INFINITE,
    POSITIVE,
    POSITIVE_OR_INFINITE,
    Numbers,
    is_traced,
    require,
    screen,
)
from sdrm._model.mixture import Mixture, per_source
from sdrm._model.prediction import AbstractSolved, Status
from sdrm._numerics.search import locate_minimum
from sdrm._theory.mixture import Sources, solve_mixture, sources_of, work_of

_MOST_PASSES = 24
# A pass that gains less than this share of the error is the last.
_LEAST_GAIN = 1e-5
# The ridge is sought between these powers of e, times the largest trace.
_LOG_RIDGES = (-24.0, 8.0)


class BestMixture(AbstractSolved):
    """The best way found to spend a budget.

    Attributes:
        samples: How many to buy from each source, along the last axis.
        ridge: The ridge to fit them with.
        test_error: On the target source.
        status: A `Status` for each point.
    """

    samples: Array
    ridge: Array
    test_error: Array

    def _columns(self) -> dict[str, Array | np.ndarray]:
        counts = np.moveaxis(np.asarray(self.samples), -1, 0)
        rest = {name: x for name, x in super()._columns().items() if name != "samples"}
        return {f"samples_{index}": x for index, x in enumerate(counts)} | rest


def best_mixture(
    mixture: Mixture,
    budget: Numbers,
    prices: Numbers,
    ridge: Numbers | None = None,
    *,
    target: int = 0,
) -> BestMixture:
    """The samples, costing `budget` in all, that give the least error on one source. Traceable.

    It scans each source's share of the budget in turn until none gains, so among three or more
    it can stop at a local optimum. Only `test_error` has complete derivatives.

    Args:
        mixture: The sources.
        budget: What there is to spend. It broadcasts with `ridge` and the other axes of `prices`.
        prices: Of one sample from each source, along the last axis; `inf` if it is not for sale.
        ridge: As in `predict_mixture`, or `None` to choose it too.
        target: The index of the source to test on.
    """
    prices = per_source(mixture, "prices", prices, POSITIVE_OR_INFINITE)
    count, target = prices.shape[-1], as_count("target", target, 0)
    if target >= count:
        raise ValueError(f"target must index one of the {count} sources, got {target}")
    arrays = {"budget": as_float("budget", budget, POSITIVE)}
    if ridge is not None:
        arrays["ridge"] = as_float("ridge", ridge, NON_NEGATIVE_OR_INFINITE)
    shape = broadcast_shape(prices=np.empty(prices.shape[:-1], bool), **arrays)
    sold = range(count)
    if not is_traced(prices):
        require("the least of the prices", np.asarray(prices).min(-1), POSITIVE)
        sold = np.flatnonzero(np.isfinite(prices).reshape(-1, count).any(0)).tolist()
    # The last of two shares is whatever the first leaves.
    lines = (*(sold if len(sold) > 2 else sold[:-1]), *([count] if ridge is None else []))
    return _best(mixture, arrays["budget"], prices, arrays.get("ridge"), target, lines, shape)


@dispatched(
    static=["target", "lines", "shape"],
    work=lambda mixture, *rest: work_of(mixture, 64 * math.prod(rest[-1])),
)
def _best(
    mixture: Mixture,
    budget: Array,
    prices: Array,
    ridge: Array | None,
    target: int,
    lines: tuple[int, ...],
    shape: tuple[int, ...],
) -> BestMixture:
    (prices, faults), (budget, fault) = (
        screen(prices, POSITIVE_OR_INFINITE),
        screen(budget, POSITIVE),
    )
    count, fault = prices.shape[-1], fault + xp.sum(faults, -1)
    sold = xp.broadcast_to(xp.isfinite(prices), (*shape, count)).astype(prices.dtype)
    given = (sources_of(mixture), budget[..., None] / prices, ridge)

    # A plan is each source's share of the budget, and last the ridge's place in its range.
    def bought(plan: Array, sources: Sources, most: Array, ridge: Array | None) -> tuple:
        if ridge is None:
            low, high = _LOG_RIDGES
            ridge = sources.unit * xp.exp(low + (high - low) * plan[..., -1])
        samples = plan[..., :-1] * most
        return samples, ridge, solve_mixture(sources, samples, ridge)

    def improve(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        plan, error = state
        line = xp.asarray(lines)[index]
        chosen = xp.arange(count + 1) == line
        others = xp.where(chosen[:-1], 0, plan[..., :-1])
        # Where this source takes the whole budget, it gives way to all the others alike.
        spent = xp.sum(others, -1, keepdims=True)
        others = xp.where(spent > 0, others, xp.where(chosen[:-1], 0, sold))
        others = divide_or(others, xp.sum(others, -1, keepdims=True), 0.0)

        def moved(place: Array) -> Array:
            # Small shares matter, so both ends are stretched.
            share = xp.sin(np.pi / 2 * place[..., None]) ** 2
            shares = xp.where(chosen[:-1], share, others * (1 - share)) * sold
            shares = divide_or(shares, xp.sum(shares, -1, keepdims=True), 0.0)
            shares = xp.where(line == count, plan[..., :-1], shares)
            last = xp.where(line == count, place, plan[..., -1])
            return xp.concatenate([shares, last[..., None]], -1)

        def objective(place: Array) -> Array:
            return bought(moved(place), *xp.stop_gradient(given))[2].excess_error[..., target]

        zero = xp.zeros_like(error)
        found = locate_minimum(objective, zero, zero + 1, rounds=5, points=7, blocks=2)
        better = found.score < error
        return xp.where(better[..., None], moved(found.x), plan), xp.minimum(found.score, error)

    def one_pass(state: tuple) -> tuple:
        plan, error, _, passes = state
        return *xp.fori_loop(0, len(lines), improve, (plan, error)), error, passes + 1

    def gaining(state: tuple) -> Array:
        _, error, before, passes = state
        most = _MOST_PASSES if len(lines) > 1 else 1
        return (passes == 0) | (xp.any(error < before * (1 - _LEAST_GAIN)) & (passes < most))

    even = divide_or(sold, xp.sum(sold, -1, keepdims=True), 0.0)
    plan = xp.concatenate([even, xp.full_like(even[..., :1], 0.5)], -1)
    if lines:
        unknown = xp.full(shape, np.inf, prices.dtype)
        plan = xp.while_loop(gaining, one_pass, (plan, unknown, unknown, 0))[0]
    samples, used, found = bought(xp.stop_gradient(plan), *given)
    status = xp.where(xp.isnan(fault), np.int8(Status.INVALID_INPUT), found.status[..., target])
    mark = xp.where(status == Status.OK, fault, np.nan)
    error = found.test_error[..., target]
    return BestMixture(status, samples + mark[..., None], used + mark, error + mark)
