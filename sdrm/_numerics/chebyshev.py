"""A smooth function on [-1, 1], as a Chebyshev series."""

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.operations import matmul
from sdrm._backend.rules import is_traced


class ChebyshevSeries(eqx.Module):
    """The coefficients of a function and of its derivative. The last is the size of its error."""

    coefficients: Float[Array, " terms"]
    slopes: Float[Array, " terms"]

    @staticmethod
    def through(
        values: Float[Array, " nodes"], deflated: Array | bool = False
    ) -> "ChebyshevSeries":
        """The series through the values at `chebyshev_nodes`, without the terms of round-off.

        If `deflated`, it is that of a function that vanishes at -1, over (1 + x)/2.
        """
        count = len(values)
        orders = xp.arange(count, dtype=values.dtype)
        turned = xp.fft.fft(xp.concatenate([values[::-1], values]))[:count]
        series = (turned * xp.exp(-0.5j * np.pi / count * orders)).real / count
        series = xp.where(orders == 0, series / 2, series)
        noise = xp.max(abs(series[-count // 8 :])) + xp.finfo(values.dtype).eps * abs(series[0])
        kept = xp.max(xp.where(abs(series) > 4 * noise, orders, 0)) + 1
        series = xp.where(orders < kept, series, 0)
        if not is_traced(kept):
            series, orders = series[: int(kept) + 1], orders[: int(kept) + 1]
        # Each Tₖ - Tₖ(-1) over 1 + x, and each T′ₖ, is a sum of earlier terms, the first halved.
        lags, halves = xp.maximum(orders - orders[:, None], 0), xp.where(orders == 0, 0.5, 1)
        odd = lags % 2
        series = xp.where(deflated, halves * matmul(4 * lags * (2 * odd - 1), series), series)
        slopes = halves * matmul(odd, 2 * orders * series)
        last = xp.stop_gradient(xp.where(orders == len(orders) - 1, noise, 0))
        return ChebyshevSeries(series + last, slopes)

    @property
    def cost(self) -> int:
        return len(self.coefficients)

    @property
    def error(self) -> Array:
        """Relative to the function's mean."""
        return abs(self.coefficients[-1] / self.coefficients[0])

    def at(self, x: Array) -> tuple[Array, Array]:
        """The value and the slope; NaN so far outside [-1, 1] that the error has grown large."""
        basis = xp.stack([xp.ones_like(x), x], -1)
        while basis.shape[-1] < self.cost:  # Tₘ₊ₖ = 2 Tₘ Tₖ - Tₘ₋ₖ
            more = 2 * basis[..., -1:] * basis[..., 1:] - basis[..., -2::-1]
            basis = xp.concatenate([basis, more], -1)
        basis = basis[..., : self.cost]
        value, slope = (
            matmul(basis[..., :-1], each[:-1]) for each in (self.coefficients, self.slopes)
        )
        lost = (abs(x.real) > 1 + 1e-6) & (abs(basis[..., -1].real) * self.error > 1e-6)
        return xp.where(lost, np.nan, value), slope
