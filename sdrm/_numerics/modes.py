"""Weighted sets of eigenvalues, and their sums against the resolvent at a ridge κ.

With a = η/(η + κ) and b = κ/(η + κ), the theory needs Σ w a, Σ w b, Σ w a², Σ w a b and Σ w b².
Each b is returned as (κ + floor)/(η + κ) instead: with the least eigenvalue as the floor, ratios of
these sums keep their limits, and their derivatives, at κ = 0.
"""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sdrm._numerics.arithmetic import divide, shares
from sdrm._numerics.quadrature import gauss_legendre, midpoint_correction

FEW_MODES = 4


class Moments(NamedTuple):
    a: Array
    b: Array
    aa: Array
    ab: Array
    bb: Array


class AbstractModes(eqx.Module):
    @property
    @abc.abstractmethod
    def cost(self) -> int:
        """The work of one evaluation, in units of one listed eigenvalue."""

    @abc.abstractmethod
    def moments(self, kappa: Array, floor: Array) -> Moments:
        """The five sums, with the shape of `kappa`."""


class ListedModes(AbstractModes):
    """Positive eigenvalues, each with a weight."""

    values: Float[Array, "... modes"]
    weights: Float[Array, "... modes"]

    @property
    def cost(self) -> int:
        return self.values.shape[-1]

    def total(self) -> Array:
        return jnp.sum(self.weights, -1)

    def moments(self, kappa: Array, floor: Array) -> Moments:
        if self.cost <= FEW_MODES:
            # Written out, these fuse with the code around them, which a reduction prevents.
            modes = zip(
                *(jnp.unstack(x, axis=-1) for x in (self.values, self.weights)), strict=True
            )
            each = (_terms(kappa, floor, value, weight) for value, weight in modes)
            return Moments._make(map(sum, zip(*each, strict=True)))
        terms = _terms(kappa[..., None], floor[..., None], self.values, self.weights)
        return Moments(*(jnp.sum(term, -1) for term in terms))


def _terms(kappa: Array, floor: Array, values: Array, weights: Array) -> Moments:
    a, b = _fractions(kappa, floor, values)
    return Moments(*(weights * x for x in (a, b, a * a, a * b, b * b)))


@jax.custom_jvp
def _fractions(kappa: Array, floor: Array, values: Array) -> tuple[Array, Array]:
    """a and the lifted b, with derivatives that do not cancel."""
    scale = 1 / (values + kappa)
    return values * scale, (kappa + floor) * scale


@_fractions.defjvp
def _fractions_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (kappa, floor, values), (d_kappa, d_floor, d_values) = primals, tangents
    a, b = _fractions(*primals)
    scale = divide(jnp.ones_like(a), values + kappa)
    d_a = (kappa * scale * d_values - a * d_kappa) * scale
    d_b = ((values - floor) * scale * d_kappa + d_floor - b * d_values) * scale
    return (a, b), (d_a, d_b)


_HEAD = 64
_REACH = 5
_WINDOW = 5.0
_END_OFFSETS = np.arange(1.0 - _REACH, _REACH + 1)
_END_WEIGHTS = midpoint_correction(_REACH)
_WINDOW_NODES, _WINDOW_WEIGHTS = gauss_legendre(np.array([0.0, 1.0]), 32)
_ORDERS = np.arange(10)
_ORDERS_ABOVE = np.repeat([True, False], len(_ORDERS))
_SIGNED_ORDERS = np.concatenate([_ORDERS, -_ORDERS])


def _series(a_power: int, b_power: int) -> tuple[np.ndarray, np.ndarray]:
    """aⁱ bᵏ as a sum of coefficient × ratioᵖ × mʲ, above the window and then below it."""
    degree = a_power + b_power
    terms = np.concatenate([_ORDERS - b_power, _ORDERS - a_power])
    coefficients = np.where(terms < 0, 0, (-1.0) ** terms * (terms + 1) ** (degree - 1))
    return coefficients, np.maximum(terms, 0) + np.where(_ORDERS_ABOVE, 0, degree)


_SERIES = [_series(*powers) for powers in ((1, 0), (0, 1), (2, 0), (1, 1), (0, 2))]


class PowerLawModes(AbstractModes):
    """Eigenvalues scale·k^-exponent with weights weight·k^-decay, for k = 1, ..., count.

    The first 64 modes are summed, and the rest integrated in log k with Euler-Maclaurin
    corrections: by quadrature where η is within e^±5 of κ, and outside that window by geometric
    series, term by term. So the cost is fixed, and nothing is truncated at any κ. `count=None` is
    infinite; a sum that then diverges is meaningless.
    """

    exponent: Array
    scale: Array
    decay: Array
    weight: Array
    count: Array | None

    @property
    def cost(self) -> int:
        return 400

    def total(self) -> Array:
        """Σ weight·k^-decay."""
        law = jax.tree.map(lambda x: x[..., None], self)
        log_k, weights = law._summed()
        start, end = law._tail()
        tail = _exponential_integral(
            0.0, 1 - law.decay, start, start if end is None else end, endless=end is None
        )
        return self.weight * (jnp.sum(weights * jnp.exp(-law.decay * log_k), -1) + tail[..., 0])

    def moments(self, kappa: Array, floor: Array) -> Moments:
        law = jax.tree.map(lambda x: x[..., None], self)
        kappa, floor = (divide(x[..., None], law.scale) for x in (kappa, floor))
        log_lifted = jnp.log(kappa + floor)
        lift = shares(kappa, floor)[0]

        start, end = law._tail()
        # The window's place does not affect the integral, so it needs no derivative.
        left, right = (
            jnp.clip(
                jax.lax.stop_gradient((edge - log_lifted) / jnp.maximum(law.exponent, 1e-20)),
                start,
                end,
            )
            for edge in (-_WINDOW, _WINDOW)
        )
        log_k, weights = law._summed()
        window = left + (right - left) * jnp.asarray(_WINDOW_NODES, kappa.dtype)
        window_weights = (right - left) * jnp.asarray(_WINDOW_WEIGHTS, kappa.dtype)
        # A mode too small for the dtype must not become 0/0 at κ = 0.
        values = _join(jnp.exp(-law.exponent * log_k), jnp.exp(-law.exponent * window))
        weights = _join(
            weights * jnp.exp(-law.decay * log_k),
            window_weights * jnp.exp((1 - law.decay) * window),
        )
        near = _terms(kappa, floor, values + float(jnp.finfo(values.dtype).tiny), weights)

        # ∫ w mʲ on each side of the window, where m is η / (κ + floor) or its inverse.
        above = jnp.asarray(_ORDERS_ABOVE)
        orders = jnp.asarray(_SIGNED_ORDERS, kappa.dtype)
        clamped = jnp.where(
            above,
            jnp.minimum(log_lifted, _WINDOW - law.exponent * left),
            jnp.maximum(log_lifted, -_WINDOW - law.exponent * right),
        )
        integrals = _exponential_integral(
            orders * clamped,
            1 - law.decay + orders * law.exponent,
            jnp.where(above, start, right),
            jnp.where(above, left, right if end is None else end),
            endless=~above & (end is None),
        )
        # Modes far below κ exist only where the lift is close to 1.
        ratio = jnp.where(above, lift, 1 / jnp.maximum(lift, 0.5))
        far = (
            jnp.asarray(coefficients, kappa.dtype) * _whole_power(ratio, powers) * integrals
            for coefficients, powers in _SERIES
        )
        return Moments(
            *(self.weight * jnp.sum(_join(*terms), -1) for terms in zip(near, far, strict=True))
        )

    def _tail(self) -> tuple[Array, Array | None]:
        """The ends of the integrated range of log k."""
        start = jnp.full_like(self.exponent, np.log(_HEAD + 0.5))
        if self.count is None:
            return start, None
        return start, jnp.where(self.count > _HEAD, jnp.log(self.count + 0.5), start)

    def _summed(self) -> tuple[Array, Array]:
        """log k and the weight of each term that is summed: the head and the end corrections."""
        dtype = self.exponent.dtype
        k = jnp.arange(1, _HEAD + _REACH + 1, dtype=dtype)
        correction = jnp.asarray(np.pad(_END_WEIGHTS, (_HEAD - _REACH, 0)), dtype)
        weights = jnp.where(k <= _HEAD, 1 + correction, correction)
        if self.count is None:
            return jnp.log(k), weights
        long = self.count > _HEAD
        # A fractional count takes that fraction of its last mode.
        part = self.count - k + 1
        weights = jnp.where(long, weights, jnp.where(part > 1, 1, jnp.where(part > 0, part, 0)))
        last = jnp.where(long, self.count + jnp.asarray(_END_OFFSETS, dtype), 1)
        last_weights = jnp.where(long, -jnp.asarray(_END_WEIGHTS, dtype), 0)
        k = jnp.concatenate([jnp.where(weights == 0, 1, k), last], -1)
        return jnp.log(k), jnp.concatenate([weights, last_weights], -1)


def _exponential_integral(
    offset: Array | float, rate: Array, start: Array, end: Array, *, endless: Array | bool
) -> Array:
    """∫ exp(offset + rate·t) dt, from its larger end so that nothing overflows.

    Where it is `endless` it runs to infinity, and gives 0 if it diverges.
    """
    diverges = endless & (rate >= 0)
    rate = jnp.where(diverges, -1, rate)
    steepness = jnp.where(rate > 0, rate, -rate)
    fall = steepness * (end - start)
    slight = (fall < 1e-2) & ~jnp.asarray(endless)
    x = jnp.where(slight, fall, 0)
    taylor = 1 - x / 2 * (1 - x / 3 * (1 - x / 4 * (1 - x / 5 * (1 - x / 6))))
    exact = jnp.where(endless, 1, -jnp.expm1(-fall)) / jnp.where(slight, 1, steepness)
    length = jnp.where(diverges, 0, jnp.where(slight, (end - start) * taylor, exact))
    return jnp.exp(offset + rate * jnp.where(rate > 0, end, start)) * length


def _whole_power(base: Array, powers: np.ndarray) -> Array:
    """base ** powers by squaring, which keeps every derivative finite at base 0."""
    result = jnp.ones_like(base)
    for bit in range(int(powers.max()).bit_length()):
        result = result * jnp.where(powers >> bit & 1 == 1, base ** (1 << bit), 1)
    return result


def _join(first: Array, second: Array) -> Array:
    """Concatenation along the last axis, broadcasting the others."""
    batch = jnp.broadcast_shapes(first.shape[:-1], second.shape[:-1])
    return jnp.concatenate(
        [jnp.broadcast_to(x, (*batch, x.shape[-1])) for x in (first, second)], -1
    )
