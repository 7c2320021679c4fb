"""Building the tables of a spectrum's sums.

In x = log κ every sum is a weighted sum of logistic functions, analytic for |Im x| < π. So
polynomials on panels of three octaves reach machine precision, both in log η, where they compress
any number of eigenvalues onto a few nodes, and in log κ, where they are then refined into cells.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sdrm._numerics.arithmetic import matmul
from sdrm._numerics.modes import AbstractModes, ListedModes, Moments, PowerLawModes
from sdrm._numerics.quadrature import chebyshev_nodes, monomial_fit, refinement
from sdrm._numerics.sums import DirectSums, combine
from sdrm._numerics.tables import CELL_BITS, TabulatedSums

_OCTAVES = 3  # per panel
_PANEL = _OCTAVES * float(np.log(2))
_MARGIN = 2  # panels between each end of the spectrum and the polynomial in κ or 1/κ
_BINS = 32  # per panel, into which eigenvalues are first gathered
_BLOCK = 8192  # eigenvalues gathered at once
_GUESSES = 256
# Each sum's powers of κ as κ → 0, and of 1/κ as κ → ∞, in the order of `combine`.
_LOW_POWERS = (1, 0, 1, 1, 2)
_HIGH_POWERS = (-1, 2, 1, 1, 0)


class _Sizes(NamedTuple):
    listed_panels: int
    # A power-law task has nothing to compress, so it can afford to be followed further.
    power_law_panels: int
    nodes: int  # per panel
    terms: int  # per cell
    bin_terms: int


def _sizes(dtype: np.dtype) -> _Sizes:
    return _Sizes(39, 100, 18, 8, 6) if dtype == jnp.float64 else _Sizes(34, 34, 10, 5, 4)


def listed_span(dtype: np.dtype) -> float:
    """How far below the largest listed eigenvalue, in natural logarithms, a table reaches."""
    return _sizes(dtype).listed_panels * _PANEL


def tabulate(sums: DirectSums) -> TabulatedSums:
    """Tables of the sums, differentiable in everything that they depend on."""
    dtype, sizes = sums.top.dtype, _sizes(sums.top.dtype)
    panels = (
        sizes.power_law_panels if isinstance(sums.power, PowerLawModes) else sizes.listed_panels
    )
    top, floor = jax.lax.stop_gradient((sums.top, sums.floor))
    bottom, margin = top * 2.0 ** (-_OCTAVES * panels), 2.0 ** (_OCTAVES * _MARGIN)
    low, high = jnp.maximum(floor, bottom) / margin, top * margin
    # Listed eigenvalues below the bottom are raised to it, which only a far larger κ cannot see.
    listed = any(isinstance(modes, ListedModes) for modes in (sums.counts, sums.power))
    limit = bottom * float(jnp.finfo(dtype).eps) ** -0.875 if listed else low
    exact_from = jnp.where(floor >= bottom, 0, limit)

    t = (chebyshev_nodes(sizes.terms) + 1) / 2
    ends = jnp.stack([low * jnp.asarray(t, dtype), high * jnp.asarray(1 / t, dtype)])
    counts = _sample(sums.counts, top, panels, ends)
    power = counts if sums.power is None else _sample(sums.power, top, panels, ends)
    inside, outside = (jnp.stack(combine(counts[i], power[i], sums.rank)) for i in range(2))

    cells = np.arange(2**CELL_BITS)[:, None]
    octaves = np.arange(_OCTAVES)[:, None, None] + np.log2(1 + (cells + t) / len(cells))
    to_cells = refinement(sizes.nodes, 2 * octaves.reshape(-1, sizes.terms) / _OCTAVES - 1)
    powers = np.transpose([_LOW_POWERS, _HIGH_POWERS])[..., None]
    pieces = _fit(outside * jnp.asarray(t**-powers, dtype), monomial_fit(sizes.terms), sizes.terms)
    tables = jnp.concatenate([pieces[:, :1], _fit(inside, to_cells, sizes.terms), pieces[:, 1:]], 1)
    guesses = _guesses(*jax.lax.stop_gradient((tables[0], low, high)))
    return TabulatedSums(jnp.unstack(tables), *guesses, low, high, exact_from)


def _fit(values: Array, rule: np.ndarray, terms: int) -> Float[Array, "sums pieces terms"]:
    """Polynomials through each row of values, less its first so that a flat sum stays flat."""
    first = values[..., :1]
    pieces = matmul(values - first, jnp.asarray(rule.T, values.dtype))
    pieces = pieces + jnp.where(np.arange(len(rule)) % terms == 0, first, 0)
    return pieces.reshape(len(values), -1, terms)


def _guesses(slack_table: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
    """κ / slack at evenly spaced values of log slack, with the start and density of those."""
    cells = 2**CELL_BITS
    log_slack = jnp.log(jnp.maximum(slack_table[1:-1:cells, 0], jnp.finfo(low.dtype).tiny))
    middles = np.log(2) * np.arange(-len(log_slack), 0) + np.log1p(0.5 / cells)
    x = jnp.log(high) + jnp.asarray(middles, high.dtype)
    start = jnp.min(jnp.where(x >= jnp.log(low), log_slack, jnp.inf))
    step = (log_slack[-1] - start) / (_GUESSES - 1)
    targets = start + step * jnp.arange(_GUESSES, dtype=x.dtype)
    passed = (targets[:, None] - log_slack[:-1]) / jnp.maximum(jnp.diff(log_slack), 1e-6)
    found = x[0] + jnp.sum(jnp.clip(passed, 0, 1), -1) * float(np.log(2))
    return jnp.exp(found - targets), start, 1 / step


def _node_logs(first_panel: int, panels: int, nodes: int) -> np.ndarray:
    """The logarithms of the panels' nodes, relative to the largest eigenvalue."""
    return _PANEL * (first_panel + np.arange(panels)[:, None] + (chebyshev_nodes(nodes) + 1) / 2)


def _sample(modes: AbstractModes, top: Array, panels: int, ends: Array) -> tuple[Moments, Moments]:
    """The sums at every panel's nodes, from the lowest panel up, and at `ends`."""
    dtype, zero = top.dtype, jnp.zeros_like(top)
    nodes, targets = _sizes(dtype).nodes, panels + 2 * _MARGIN
    if not isinstance(modes, ListedModes):
        x = _node_logs(-panels - _MARGIN, targets, nodes)
        kappa = jnp.concatenate([top * jnp.asarray(np.exp(x).ravel(), dtype), ends.ravel()])
        moments = modes.moments(kappa, zero)
        return (
            Moments(*(values[: x.size].reshape(x.shape) for values in moments)),
            Moments(*(values[x.size :].reshape(ends.shape) for values in moments)),
        )
    weights = _compress(modes, top, panels)
    # The kernel between two panels depends only on their distance, so this is a convolution.
    distances = np.arange(1 - panels, targets)
    gaps = (
        _node_logs(1 - panels - _MARGIN, len(distances), nodes)[:, None] - _node_logs(0, 1, nodes).T
    )
    ratio = np.exp(gaps.reshape(-1, nodes))
    a, b = 1 / (1 + ratio), 1 / (1 + 1 / ratio)
    padded = jnp.pad(weights, ((targets - 1, targets - 1), (0, 0)))
    windows = padded[np.arange(targets)[:, None] - distances + targets - 1].reshape(targets, -1)
    aa, ab, bb = jnp.split(
        matmul(windows, jnp.asarray(np.hstack([a * a, a * b, b * b]), dtype)), 3, axis=1
    )
    inside = Moments(aa + ab, ab + bb, aa, ab, bb)
    values = top * jnp.asarray(np.exp(_node_logs(-panels, panels, nodes)).ravel(), dtype)
    return inside, ListedModes(values, weights.ravel()).moments(ends, zero)


def _compress(modes: ListedModes, top: Array, panels: int) -> Float[Array, "panels nodes"]:
    """Weights on each panel's Chebyshev nodes in log η that give the same sums as the modes.

    Each eigenvalue adds a few moments to one narrow bin, which is the only work that grows with D.
    """
    sizes, bins = _sizes(top.dtype), panels * _BINS

    @jax.checkpoint
    def gather(totals: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        values, weights = block
        depth = jnp.log(values * (1 / top)) * (_BINS / _PANEL)
        depth = jnp.where(depth < -bins, -bins, depth)
        index = jnp.minimum(jnp.floor(jax.lax.stop_gradient(depth)), -1)
        t = 2 * (depth - index) - 1
        moments = jnp.stack([weights * t**order for order in range(sizes.bin_terms)], -1)
        return totals + jax.ops.segment_sum(moments, index.astype(jnp.int32) + bins, bins), None

    count = -(-modes.cost // _BLOCK)
    padding = (0, -modes.cost % count)
    blocks = (jnp.pad(modes.values, padding, mode="edge"), jnp.pad(modes.weights, padding))
    empty = jnp.zeros_like(modes.weights * modes.values, shape=(bins, sizes.bin_terms))
    totals, _ = jax.lax.scan(gather, empty, tuple(x.reshape(count, -1) for x in blocks))
    points = (2 * np.arange(_BINS)[:, None] + 1 + chebyshev_nodes(sizes.bin_terms)) / _BINS - 1
    return matmul(
        totals.reshape(panels, -1), jnp.asarray(refinement(sizes.nodes, points), top.dtype)
    )
