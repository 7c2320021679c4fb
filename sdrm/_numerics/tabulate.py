"""Building the tables of a spectrum's sums.

In x = log κ every sum is a weighted sum of logistic functions, analytic for |Im x| < π. So
polynomials on panels of three octaves reach machine precision, both in log η, where they compress
any number of eigenvalues onto a few nodes, and in log κ, where they are then refined into cells.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.chunks import map_rows
from sdrm._backend.operations import matmul, segment_sums
from sdrm._numerics.modes import AbstractModes, ListedModes, PowerLawModes, Powers
from sdrm._numerics.quadrature import chebyshev_nodes, monomial_fit, refinement
from sdrm._numerics.sums import SUMS, DirectSums
from sdrm._numerics.tables import CELL_BITS, TabulatedSums

_OCTAVES = 3  # per panel
_PANEL = _OCTAVES * float(np.log(2))
_MARGIN = 2  # panels between each end of the spectrum and the polynomial in κ or 1/κ
_BINS = 32  # per panel, into which eigenvalues are first gathered
_BLOCK = 16384  # eigenvalues gathered at once
_GUESSES = 256
_SHALLOW_PANELS = 8
SHALLOW_SPAN = _SHALLOW_PANELS * _PANEL


class _Sizes(NamedTuple):
    listed_panels: int
    # A power-law task has nothing to compress, so it can afford to be followed further.
    power_law_panels: int
    nodes: int  # per panel
    terms: int  # per cell
    bin_terms: int


def _sizes(dtype: np.dtype) -> _Sizes:
    return _Sizes(39, 100, 18, 8, 6) if dtype == xp.float64 else _Sizes(34, 34, 10, 5, 4)


def listed_span(dtype: np.dtype) -> float:
    """How far below the largest listed eigenvalue, in natural logarithms, a table reaches."""
    return _sizes(dtype).listed_panels * _PANEL


def tabulate(sums: DirectSums, names: Sequence[str], shallow: bool = False) -> TabulatedSums:
    """Tables of the sums, differentiable in everything that they depend on.

    They are far quicker to build if the spectrum is known to be `shallow`: within `SHALLOW_SPAN`.
    """
    dtype, precision = sums.top.dtype, xp.precision(sums.top)
    sizes = _sizes(precision.dtype)
    panels = (
        sizes.power_law_panels if isinstance(sums.power, PowerLawModes) else sizes.listed_panels
    )
    panels = _SHALLOW_PANELS if shallow else panels
    top, floor = xp.stop_gradient((sums.top, sums.floor))
    bottom, margin = top * 2.0 ** (-_OCTAVES * panels), 2.0 ** (_OCTAVES * _MARGIN)
    low, high = xp.maximum(floor, bottom) / margin, top * margin
    # Listed eigenvalues below the bottom are raised to it, which only a far larger κ cannot see.
    listed = any(isinstance(modes, ListedModes) for modes in (sums.counts, sums.power))
    limit = bottom * float(precision.eps) ** -0.875 if listed else low
    exact_from = xp.where(floor >= bottom, 0, limit)

    t = (chebyshev_nodes(sizes.terms) + 1) / 2
    ends = xp.stack([low * xp.asarray(t, dtype), high * xp.asarray(1 / t, dtype)])
    values = sums.gathered(lambda modes, powers: _sample(modes, powers, top, panels, ends), names)
    values = xp.stack([values[name] for name in names])
    inside = values[:, : -ends.size].reshape(len(names), -1, sizes.nodes)
    # As κ → 0 a sum falls as κʲ, and as κ → ∞ as κ⁻ⁱ.
    powers = np.array([(SUMS[name].j, SUMS[name].i) for name in names])[..., None]
    outside = values[:, -ends.size :].reshape(-1, *ends.shape) * xp.asarray(t**-powers, dtype)
    pieces = _fit(outside, monomial_fit(sizes.terms), sizes.terms)
    cells = _fit(inside, _to_cells(sizes), sizes.terms)
    tables = dict(zip(names, xp.concatenate([pieces[:, :1], cells, pieces[:, 1:]], 1), strict=True))
    guesses = _guesses(*xp.stop_gradient((tables["gap"], low, high)))
    return TabulatedSums(top, sums.trace, tables, *guesses, low, high, exact_from)


@functools.cache
def _to_cells(sizes: _Sizes) -> np.ndarray:
    """From a panel's values at its nodes to the coefficients of its cells."""
    t, cells = (chebyshev_nodes(sizes.terms) + 1) / 2, np.arange(2**CELL_BITS)[:, None]
    octaves = np.arange(_OCTAVES)[:, None, None] + np.log2(1 + (cells + t) / len(cells))
    return refinement(sizes.nodes, 2 * octaves.reshape(-1, sizes.terms) / _OCTAVES - 1)


def _fit(values: Array, rule: np.ndarray, terms: int) -> Float[Array, "sums pieces terms"]:
    """Polynomials through each row of values, less its first so that a flat sum stays flat."""
    first = values[..., :1]
    pieces = matmul(values - first, xp.asarray(rule.T, values.dtype))
    pieces = pieces + xp.where(np.arange(len(rule)) % terms == 0, first, 0)
    return pieces.reshape(len(values), -1, terms)


def _guesses(gap_table: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
    """κ / gap at evenly spaced values of log gap, with the start and density of those."""
    cells = 2**CELL_BITS
    log_gap = xp.log(xp.maximum(gap_table[1:-1:cells, 0], float(xp.finfo(low.dtype).tiny)))
    middles = np.log(2) * np.arange(-len(log_gap), 0) + np.log1p(0.5 / cells)
    x = xp.log(high) + xp.asarray(middles, high.dtype)
    start = xp.min(xp.where(x >= xp.log(low), log_gap, xp.inf))
    step = (log_gap[-1] - start) / (_GUESSES - 1)
    targets = start + step * xp.arange(_GUESSES, dtype=x.dtype)
    passed = (targets[:, None] - log_gap[:-1]) / xp.maximum(xp.diff(log_gap), 1e-6)
    found = x[0] + xp.sum(xp.clip(passed, 0, 1), -1) * float(np.log(2))
    return xp.exp(found - targets), start, 1 / step


def _node_logs(first_panel: int, panels: int, nodes: int) -> np.ndarray:
    """The logarithms of the panels' nodes, relative to the largest eigenvalue."""
    return _PANEL * (first_panel + np.arange(panels)[:, None] + (chebyshev_nodes(nodes) + 1) / 2)


def _sample(
    modes: AbstractModes, powers: Powers, top: Array, panels: int, ends: Array
) -> list[Array]:
    """The moments at every panel's nodes, from the lowest panel up, and then at `ends`."""
    dtype, zero, sizes = top.dtype, xp.zeros_like(top), _sizes(xp.precision(top).dtype)
    targets = panels + 2 * _MARGIN
    if not isinstance(modes, ListedModes):
        nodes = np.exp(_node_logs(-panels - _MARGIN, targets, sizes.nodes)).ravel()
        kappa = xp.concatenate([top * xp.asarray(nodes, dtype), ends.ravel()])
        return modes.moments(kappa, zero, powers)
    weights = _compress(modes, top, panels, sizes)
    # The kernel between two panels depends only on their distance, so this is a convolution.
    padded = xp.pad(weights, ((targets - 1, targets - 1), (0, 0)))
    rows = np.arange(targets)[:, None] - np.arange(1 - panels, targets) + targets - 1
    kernel = xp.asarray(_kernel(panels, sizes.nodes, tuple(powers)), dtype)
    inside = xp.split(matmul(padded[rows].reshape(targets, -1), kernel), len(powers), axis=1)
    values = top * xp.asarray(np.exp(_node_logs(-panels, panels, sizes.nodes)).ravel(), dtype)
    outside = ListedModes(values, weights.ravel()).moments(ends.ravel(), zero, powers)
    return [xp.concatenate([x.ravel(), y]) for x, y in zip(inside, outside, strict=True)]


@functools.cache
def _kernel(panels: int, nodes: int, powers: Powers) -> np.ndarray:
    """aⁱ bʲ between the nodes of two panels, at every distance."""
    distances = _node_logs(1 - panels - _MARGIN, 2 * (panels + _MARGIN) - 1, nodes)
    ratio = np.exp((distances[:, None] - _node_logs(0, 1, nodes).T).reshape(-1, nodes))
    return np.hstack([(1 + ratio) ** -i * (1 + 1 / ratio) ** -j for i, j in powers])


def _compress(
    modes: ListedModes, top: Array, panels: int, sizes: _Sizes
) -> Float[Array, "panels nodes"]:
    """Weights on each panel's Chebyshev nodes in log η that give the same sums as the modes.

    Each eigenvalue adds a few moments to one narrow bin, which is the only work that grows with D.
    """
    bins = panels * _BINS

    def gather(block: tuple[Array, Array]) -> Array:
        values, weights = block
        depth = xp.log(values * (1 / top)) * (_BINS / _PANEL)
        depth = xp.where(depth < -bins, -bins, depth)
        index = xp.minimum(xp.floor(xp.stop_gradient(depth)), -1)
        t, moments = 2 * (depth - index) - 1, [weights]
        for _ in range(sizes.bin_terms - 1):
            moments.append(moments[-1] * t)
        return segment_sums(moments, index.astype(np.int32) + bins, bins)

    count = -(-modes.cost // _BLOCK)
    padding = (0, -modes.cost % count)
    blocks = (xp.pad(modes.values, padding, mode="edge"), xp.pad(modes.weights, padding))
    totals = map_rows(gather, tuple(x.reshape(count, -1) for x in blocks), 1).sum(0)
    return matmul(totals.reshape(panels, -1), xp.asarray(_to_nodes(sizes), top.dtype))


def shortened(modes: AbstractModes, share: float = 1 / 8) -> AbstractModes:
    """On NumPy, fewer modes with the same sums wherever |arg κ| < 3π/4 or |κ| is near the top.

    Modes above that `share` of the largest are kept as they are.
    """
    if not isinstance(modes, ListedModes) or modes.cost <= 256:
        return modes
    split = min(np.partition(modes.values, -32)[-32], modes.values.max() * share)
    head, sizes = modes.values > split, _Sizes(0, 0, nodes=36, terms=0, bin_terms=7)
    panels = int((np.log(split) - np.log(modes.values.min())) / _PANEL) + 1
    if not 0 < panels * sizes.nodes < np.sum(~head):
        return modes
    tail = ListedModes(modes.values[~head], modes.weights[~head])
    values = split * np.exp(_node_logs(-panels, panels, sizes.nodes))
    return ListedModes(
        xp.append(modes.values[head], values),
        xp.append(modes.weights[head], _compress(tail, split, panels, sizes)),
    )


@functools.cache
def _to_nodes(sizes: _Sizes) -> np.ndarray:
    points = (2 * np.arange(_BINS)[:, None] + 1 + chebyshev_nodes(sizes.bin_terms)) / _BINS - 1
    return refinement(sizes.nodes, points)
