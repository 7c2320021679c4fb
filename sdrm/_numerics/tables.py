"""Reading a spectrum's sums from piecewise polynomials, at a cost that does not depend on D.

Each octave of κ is cut into 16 equal cells, so the bits of κ give its cell with no logarithm.
Beyond either end of the spectrum the sums are analytic in κ or in 1/κ, and one more polynomial
reaches 0 or ∞.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import divide
from sdrm._backend.operations import rough_log, stored, table_columns
from sdrm._numerics.sums import SOLVED, SUMS, AbstractSums, ScaledSums

CELL_BITS = 4


class _Place(NamedTuple):
    row: Array
    t: Array  # within the row's piece, from -1 to 1
    width: Array  # of a cell, in κ
    below: Array
    above: Array
    low: Array
    ratio: Array
    rise: Array  # κ / high above the cells, else 1


class TabulatedSums(AbstractSums):
    """Rows are the end piece below `low`, the cells up to `high`, and the end piece above it."""

    coefficients: dict[str, Float[Array, "*members rows terms"]]
    # κ / gap at evenly spaced values of log gap.
    guesses: Float[Array, "*members guesses"]
    guess_start: Array
    guess_density: Array
    low: Array
    high: Array
    exact_from: Array

    def at(
        self, kappa: Array, member: Array | None = None, names: Sequence[str] = SOLVED
    ) -> ScaledSums:
        place, scaled = self._locate(kappa, member), {}
        for name in names:
            value = stored(_horner(_columns(self.coefficients[name], place.row), place.t))
            power = SUMS[name].i
            scaled[name] = (
                divide(value, place.rise**power) if power > 0 else value * place.rise**-power
            )
        return ScaledSums(xp.where(place.below, place.low, kappa), place.ratio, scaled)

    def slope(self, kappa: Array, member: Array | None) -> tuple[Array, Array, Array]:
        place = self._locate(kappa, member)
        piece = _columns(self.coefficients["gap"], place.row)
        value = stored(_horner(piece, place.t))
        change = _horner([order * c for order, c in enumerate(piece)][1:], place.t) / value
        # Between widely separated eigenvalues the gap is flatter than the table's error, which
        # must not turn its slope negative and send Newton's step the wrong way.
        inside = xp.maximum(2 * change, float(xp.finfo(kappa.dtype).eps))
        outside = 1 + xp.where(place.below, change, -change) * (place.t + 1)
        unit = xp.where(kappa > 0, kappa, place.low)
        gap = value * place.rise * xp.where(kappa > 0, place.ratio, 1)
        return (
            unit,
            gap,
            gap
            * (
                xp.where(place.below | place.above, outside, inside)
                / xp.where(place.below | place.above, unit, place.width)
            ),
        )

    def _locate(self, kappa: Array, member: Array | None) -> _Place:
        low, high = pick(self.low, member), pick(self.high, member)
        rows = self.coefficients["gap"].shape[-2]
        below, above = kappa < low, kappa >= high
        ratio = xp.where(below, xp.where(below, kappa, 0) * (1 / low), 1)
        rise = xp.where(above, kappa * (1 / high), 1)

        x = xp.where(below | above, 0.5, kappa * (1 / high))
        fixed = xp.stop_gradient(x)
        info = xp.finfo(fixed.dtype)
        mantissa, bits = int(info.nmant), fixed.view(np.int64 if info.bits == 64 else np.int32)
        cell, exponent_of_one = bits >> (mantissa - CELL_BITS), int(info.maxexp) - 1
        edge, octave, per_octave = (
            value.view(fixed.dtype)
            for value in (
                cell << (mantissa - CELL_BITS),
                bits >> mantissa << mantissa,
                (2 * exponent_of_one - (bits >> mantissa)) << mantissa,
            )
        )
        row = cell.astype(xp.int32) + (rows - 1 - (exponent_of_one << CELL_BITS))
        # Rounding can put a κ just under `high` on the far edge of the last cell.
        along = xp.where(row > rows - 2, 1, (x - edge) * per_octave * 2**CELL_BITS)
        row = xp.where(below, 0, xp.where(above, rows - 1, xp.clip(row, 1, rows - 2)))
        t = stored(2 * xp.where(below | above, divide(ratio, rise), along) - 1)
        row = stored(row.astype(xp.float32)).astype(xp.int32)
        row = row if member is None else row + rows * member
        return _Place(row, t, octave * (high / 2**CELL_BITS), below, above, low, ratio, rise)

    def guess(self, gap: Array, member: Array | None = None) -> Array:
        start, density = pick(self.guess_start, member), pick(self.guess_density, member)
        count = self.guesses.shape[-1]
        place = xp.clip(xp.nan_to_num((rough_log(gap) - start) * density), 0, count - 1.001)
        index = place.astype(xp.int32)
        fraction = place - index.astype(place.dtype)
        index = index if member is None else index + count * member
        left, right = (self.guesses.ravel().take(index + i, mode="clip") for i in range(2))
        return left + fraction * (right - left)

    def covers(self, kappa: Array, member: Array | None = None) -> Array | bool:
        return kappa >= pick(self.exact_from, member)


def pick(values: Array, member: Array | None) -> Array:
    return values if member is None else values[member]


def _columns(table: Array, row: Array) -> tuple[Array, ...]:
    return table_columns(table.reshape(-1, table.shape[-1]), row)


def _horner(coefficients: tuple[Array, ...] | list[Array], t: Array) -> Array:
    return functools.reduce(lambda total, c: total * t + c, coefficients[::-1])
