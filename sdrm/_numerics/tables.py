"""Reading a spectrum's sums from piecewise polynomials, at a cost that does not depend on D.

Each octave of κ is cut into 16 equal cells, so the bits of κ give its cell with no logarithm.
Beyond either end of the spectrum the sums are analytic in κ or in 1/κ, and one more polynomial
reaches 0 or ∞.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sdrm._numerics.arithmetic import divide, rough_log, stored
from sdrm._numerics.sums import AbstractSums, LiftedSums

CELL_BITS = 4


class _Place(NamedTuple):
    row: Array
    t: Array  # within the row's piece, from -1 to 1
    width: Array  # of a cell, in κ
    below: Array
    above: Array
    low: Array
    lift: Array
    rise: Array  # κ / high above the cells, else 1


class TabulatedSums(AbstractSums):
    """Rows are the end piece below `low`, the cells up to `high`, and the end piece above it."""

    coefficients: tuple[Float[Array, "*members rows terms"], ...]
    # κ / slack at evenly spaced values of log slack.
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
        place = self._locate(kappa, member)
        slack, dof2, partial, spread, bias = (
            stored(_horner(_columns(table, place.row), place.t)) for table in self.coefficients
        )
        rise = place.rise
        return LiftedSums(
            jnp.where(place.below, place.low, kappa),
            place.lift,
            slack * rise,
            divide(dof2, rise * rise),
            divide(partial, rise),
            divide(spread, rise),
            bias,
        )

    def _slope(self, kappa: Array, member: Array | None) -> tuple[Array, Array, Array]:
        place = self._locate(kappa, member)
        piece = _columns(self.coefficients[0], place.row)
        value = stored(_horner(piece, place.t))
        change = _horner([order * c for order, c in enumerate(piece)][1:], place.t) / value
        # Between widely separated eigenvalues the slack is flatter than the table's error, which
        # must not turn its slope negative and send Newton's step the wrong way.
        inside = jnp.maximum(2 * change, float(jnp.finfo(kappa.dtype).eps))
        outside = 1 + jnp.where(place.below, change, -change) * (place.t + 1)
        unit = jnp.where(kappa > 0, kappa, place.low)
        slack = value * place.rise * jnp.where(kappa > 0, place.lift, 1)
        return (
            unit,
            slack,
            slack
            * (
                jnp.where(place.below | place.above, outside, inside)
                / jnp.where(place.below | place.above, unit, place.width)
            ),
        )

    def _locate(self, kappa: Array, member: Array | None) -> _Place:
        low, high = _pick(self.low, member), _pick(self.high, member)
        rows = self.coefficients[0].shape[-2]
        below, above = kappa < low, kappa >= high
        lift = jnp.where(below, jnp.where(below, kappa, 0) * (1 / low), 1)
        rise = jnp.where(above, kappa * (1 / high), 1)

        info = jnp.finfo(kappa.dtype)
        mantissa, integer = int(info.nmant), jnp.int64 if info.bits == 64 else jnp.int32
        x = jnp.where(below | above, 0.5, kappa * (1 / high))
        bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(x), integer)
        cell, exponent_of_one = bits >> (mantissa - CELL_BITS), int(info.maxexp) - 1
        edge, octave, per_octave = (
            jax.lax.bitcast_convert_type(value, kappa.dtype)
            for value in (
                cell << (mantissa - CELL_BITS),
                bits >> mantissa << mantissa,
                (2 * exponent_of_one - (bits >> mantissa)) << mantissa,
            )
        )
        row = cell.astype(jnp.int32) + (rows - 1 - (exponent_of_one << CELL_BITS))
        # Rounding can put a κ just under `high` on the far edge of the last cell.
        along = jnp.where(row > rows - 2, 1, (x - edge) * per_octave * 2**CELL_BITS)
        row = jnp.where(below, 0, jnp.where(above, rows - 1, jnp.clip(row, 1, rows - 2)))
        t = stored(2 * jnp.where(below | above, divide(lift, rise), along) - 1)
        row = stored(row.astype(jnp.float32)).astype(jnp.int32)
        row = row if member is None else row + rows * member
        return _Place(row, t, octave * (high / 2**CELL_BITS), below, above, low, lift, rise)

    def guess(self, slack: Array, member: Array | None = None) -> Array:
        start, density = _pick(self.guess_start, member), _pick(self.guess_density, member)
        count = self.guesses.shape[-1]
        place = jnp.clip((rough_log(slack) - start) * density, 0, count - 1.001)
        index = place.astype(jnp.int32)
        fraction = place - index.astype(place.dtype)
        index = index if member is None else index + count * member
        left, right = (_columns(self.guesses[..., None], index + i)[0] for i in range(2))
        return left + fraction * (right - left)

    def covers(self, kappa: Array, member: Array | None = None) -> Array | bool:
        return kappa >= _pick(self.exact_from, member)


def _pick(values: Array, member: Array | None) -> Array:
    return values if member is None else values[member]


def _columns(table: Array, row: Array) -> tuple[Array, ...]:
    flat = table.reshape(-1, table.shape[-1])
    return jnp.unstack(flat.at[row].get(mode="clip", wrap_negative_indices=False), axis=-1)


def _horner(coefficients: tuple[Array, ...] | list[Array], t: Array) -> Array:
    return functools.reduce(lambda total, c: total * t + c, coefficients[::-1])
