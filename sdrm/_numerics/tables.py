"""Piecewise polynomials of a spectrum's sums, so that a sweep's cost does not grow with D.

In x = log κ every sum is a weighted sum of logistic functions, analytic for |Im x| < π. The sums
are computed at Chebyshev nodes on panels of width 2, and refined to low-degree cells. Beyond
either end of the spectrum they are analytic in κ or 1/κ, and one more polynomial reaches 0 or ∞.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sdrm._numerics.arithmetic import divide, matmul
from sdrm._numerics.modes import AbstractModes, ListedModes, Moments, PowerLawModes
from sdrm._numerics.quadrature import chebyshev_nodes, monomial_fit, refinement
from sdrm._numerics.sums import AbstractSums, DirectSums, LiftedSums, combine

_MARGIN = 2  # panels between each end of the spectrum and the polynomial in κ or 1/κ
_CELLS = 16  # per panel
_BINS = 32  # per panel, into which eigenvalues are first gathered
_BLOCK = 16384  # eigenvalues gathered at once
_GUESSES = 256
# Each sum's powers of κ as κ → 0, and of 1/κ as κ → ∞, in the order of `combine`.
_LOW_POWERS = (1, 0, 1, 1, 2)
_HIGH_POWERS = (-1, 2, 1, 1, 0)


class _Orders(NamedTuple):
    nodes: int  # per panel
    terms: int  # per cell
    bin_terms: int


def _orders(dtype: np.dtype) -> _Orders:
    return _Orders(18, 8, 6) if dtype == jnp.float64 else _Orders(10, 5, 4)


def listed_span(dtype: np.dtype) -> int:
    """How far below the largest eigenvalue, in natural logarithms, a table reaches."""
    return 80 if dtype == jnp.float64 else 72


def _span(sums: DirectSums) -> int:
    # A power-law task has nothing to compress, so it can afford to be followed further.
    law = isinstance(sums.power, PowerLawModes) and sums.top.dtype == jnp.float64
    return 200 if law else listed_span(sums.top.dtype)


class TabulatedSums(AbstractSums):
    """Sums read from tables. Rows are the end piece at κ → 0, the cells, and the end piece at ∞."""

    coefficients: tuple[Float[Array, "*members rows terms"], ...]
    guesses: Float[Array, "*members guesses"]
    guess_start: Array
    guess_density: Array
    low: Array
    high: Array
    exact_from: Array

    @property
    def cost(self) -> int:
        return 1

    def at(self, kappa: Array, member: Array | None = None) -> LiftedSums:
        low, high = _pick(self.low, member), _pick(self.high, member)
        rows = self.coefficients[0].shape[-2]
        below, above = kappa < low, kappa > high
        outside = below | above
        lift = jnp.where(below, kappa, low) * (1 / low)
        drop = divide(high, jnp.where(above, kappa, high))
        place = jnp.log(jnp.where(outside, high, kappa) * (1 / high)) * (_CELLS / 2) + (rows - 1)
        row = jnp.clip(jnp.floor(jax.lax.stop_gradient(place)), 1, rows - 2)
        t = 2 * jnp.where(outside, lift * drop, place - row) - 1
        row = jnp.where(below, 0, jnp.where(above, rows - 1, row)).astype(jnp.int32)
        row = row if member is None else row + rows * member

        pieces = [_rows(table, row) for table in self.coefficients]
        slack, *rest = (_horner(piece, t) for piece in pieces)
        # Between widely separated eigenvalues the slack is flatter than the table's error, which
        # must not turn its slope negative and send Newton's step the wrong way.
        fixed_t, fixed = jax.lax.stop_gradient((t, pieces[0]))
        value, slope = jax.jvp(lambda t: _horner(fixed, t), (fixed_t,), (jnp.ones_like(t),))
        shortfall = jnp.maximum(float(jnp.finfo(t.dtype).eps) * value - slope, 0)
        slack = slack + jnp.where(outside, 0, shortfall) * (t - fixed_t)
        return LiftedSums(
            jnp.where(below, low, kappa),
            lift,
            slack * (jnp.where(above, kappa, high) * (1 / high)),
            *(value * drop**power for value, power in zip(rest, _HIGH_POWERS[1:], strict=True)),
        )

    def guess(self, slack: Array, member: Array | None = None) -> Array:
        start, density = _pick(self.guess_start, member), _pick(self.guess_density, member)
        place = jnp.clip((jnp.log(slack) - start) * density, 0, _GUESSES - 1.001)
        index = place.astype(jnp.int32)
        fraction = place - index
        index = index if member is None else index + _GUESSES * member
        left, right = (_rows(self.guesses[..., None], index + i)[..., 0] for i in range(2))
        return left + fraction * (right - left)

    def covers(self, kappa: Array, member: Array | None = None) -> Array | bool:
        return kappa >= _pick(self.exact_from, member)


def _pick(values: Array, member: Array | None) -> Array:
    return values if member is None else values[member]


def _rows(table: Array, row: Array) -> Array:
    return table.reshape(-1, table.shape[-1]).at[row].get(mode="clip", wrap_negative_indices=False)


def _horner(coefficients: Array, t: Array) -> Array:
    return functools.reduce(
        lambda total, c: total * t + c, jnp.unstack(coefficients, axis=-1)[::-1]
    )


def tabulate(sums: DirectSums) -> TabulatedSums:
    """Tables of the sums, differentiable in everything that they depend on."""
    dtype, span = sums.top.dtype, _span(sums)
    orders, panels = _orders(dtype), span // 2 + 2 * _MARGIN
    top, floor = jax.lax.stop_gradient((sums.top, sums.floor))
    bottom = top * float(np.exp(-span))
    low = jnp.maximum(floor, bottom) * float(np.exp(-2 * _MARGIN))
    high = top * float(np.exp(2 * _MARGIN))
    # Listed eigenvalues below the bottom are raised to it, which only a far larger κ cannot see.
    listed = any(isinstance(modes, ListedModes) for modes in (sums.counts, sums.power))
    limit = bottom * float(jnp.finfo(dtype).eps) ** -0.875 if listed else low
    exact_from = jnp.where(floor >= bottom, 0, limit)

    t = jnp.asarray((chebyshev_nodes(orders.terms) + 1) / 2, dtype)
    ends = jnp.stack([low * t, high / t])
    counts, counts_at_ends = _sample(sums.counts, top, span, ends)
    power, power_at_ends = counts, counts_at_ends
    if sums.power is not None:
        power, power_at_ends = _sample(sums.power, top, span, ends)
    inside = combine(counts, power, sums.rank)
    outside = combine(counts_at_ends, power_at_ends, sums.rank)

    to_cells = jnp.asarray(refinement(orders.nodes, _CELLS, orders.terms), dtype)
    to_end = jnp.asarray(monomial_fit(orders.terms).T, dtype)
    coefficients = []
    for values, at_ends, rise, fall in zip(inside, outside, _LOW_POWERS, _HIGH_POWERS, strict=True):
        cells = _fit(values, to_cells.reshape(-1, orders.nodes).T, orders.terms)
        first, last = (
            _fit((at_ends[end] / t**power)[None], to_end, orders.terms)
            for end, power in enumerate((rise, fall))
        )
        coefficients.append(jnp.concatenate([first, cells, last]))
    guesses = _guesses(*jax.lax.stop_gradient((coefficients[0], low, high)), panels)
    return TabulatedSums(tuple(coefficients), *guesses, low, high, exact_from)


def _fit(values: Array, rule: Array, terms: int) -> Array:
    """Polynomials through each row of values, less its first so that a flat sum stays flat."""
    cells = matmul(values - values[:, :1], rule).reshape(len(values), -1, terms)
    constant = jnp.arange(terms) == 0
    return (cells + jnp.where(constant, values[:, :1, None], 0)).reshape(-1, terms)


def _guesses(slack_table: Array, low: Array, high: Array, panels: int) -> tuple[Array, ...]:
    """κ / slack at evenly spaced values of log slack, with the start and density of those."""
    stride = _CELLS // 4
    middles = (np.arange(0, panels * _CELLS, stride) + 0.5) * 2 / _CELLS - 2 * panels
    x = jnp.log(high) + jnp.asarray(middles, high.dtype)
    log_slack = jnp.log(jnp.maximum(slack_table[1:-1:stride, 0], jnp.finfo(x.dtype).tiny))
    start = jnp.min(jnp.where(x >= jnp.log(low), log_slack, jnp.inf))
    step = (log_slack[-1] - start) / (_GUESSES - 1)
    targets = start + step * jnp.arange(_GUESSES, dtype=x.dtype)
    passed = (targets[:, None] - log_slack[:-1]) / jnp.maximum(jnp.diff(log_slack), 1e-6)
    found = x[0] + jnp.sum(jnp.clip(passed, 0, 1), -1) * (2 * stride / _CELLS)
    return jnp.exp(found - targets), start, 1 / step


def _sample(modes: AbstractModes, top: Array, span: int, ends: Array) -> tuple[Moments, Moments]:
    """The sums at every panel's nodes, from the lowest panel up, and at `ends`."""
    dtype, zero = top.dtype, jnp.zeros_like(top)
    nodes, panels = chebyshev_nodes(_orders(dtype).nodes), span // 2 + 2 * _MARGIN
    if not isinstance(modes, ListedModes):
        x = 2 * np.arange(panels)[:, None] + 1 + nodes - span - 2 * _MARGIN
        kappa = jnp.concatenate([top * jnp.asarray(np.exp(x).ravel(), dtype), ends.ravel()])
        moments = modes.moments(kappa, zero)
        return (
            Moments(*(values[: x.size].reshape(x.shape) for values in moments)),
            Moments(*(values[x.size :].reshape(ends.shape) for values in moments)),
        )
    weights = _compress(modes, top, span)
    sources = len(weights)
    # The kernel between two panels depends only on their distance, so this is a convolution.
    distances = np.arange(1 - sources, panels)
    gaps = 2 * (distances[:, None, None] - _MARGIN) + nodes - nodes[:, None]
    gaps = jnp.asarray(gaps.reshape(-1, len(nodes)), dtype)
    a, b = jax.nn.sigmoid(-gaps), jax.nn.sigmoid(gaps)
    padded = jnp.pad(weights, ((panels - 1, panels - 1), (0, 0)))
    windows = padded[np.arange(panels)[:, None] - distances + panels - 1].reshape(panels, -1)
    y = 2 * np.arange(sources)[:, None] + 1 + nodes - span
    compressed = ListedModes(top * jnp.asarray(np.exp(y).ravel(), dtype), weights.ravel())
    inside = Moments(*(matmul(windows, kernel) for kernel in (a, b, a * a, a * b, b * b)))
    return inside, compressed.moments(ends, zero)


def _compress(modes: ListedModes, top: Array, span: int) -> Float[Array, "panels nodes"]:
    """Weights on each panel's Chebyshev nodes in log η that give the same sums as the modes.

    Each eigenvalue adds a few moments to one narrow bin, which is the only work that grows with D.
    """
    orders, bins = _orders(top.dtype), span // 2 * _BINS

    @jax.checkpoint
    def gather(totals: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        values, weights = block
        place = jnp.maximum(jnp.log(values * (1 / top)) * (_BINS / 2) + bins, 0)
        index = jnp.minimum(jnp.floor(jax.lax.stop_gradient(place)), bins - 1)
        t = 2 * (place - index) - 1
        moments = jnp.stack([weights * t**order for order in range(orders.bin_terms)], -1)
        return totals + jax.ops.segment_sum(moments, index.astype(jnp.int32), bins), None

    size = min(modes.cost, _BLOCK)
    padding = (0, -modes.cost % size)
    blocks = (jnp.pad(modes.values, padding, mode="edge"), jnp.pad(modes.weights, padding))
    empty = jnp.zeros_like(modes.weights * top, shape=(bins, orders.bin_terms))
    totals, _ = jax.lax.scan(gather, empty, tuple(x.reshape(-1, size) for x in blocks))
    to_nodes = refinement(orders.nodes, _BINS, orders.bin_terms).reshape(-1, orders.nodes)
    return matmul(totals.reshape(span // 2, -1), jnp.asarray(to_nodes, top.dtype))
