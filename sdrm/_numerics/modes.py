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

    def moments(self, kappa: Array, floor: Array) -> Moments:
        kappa, floor = kappa[..., None], floor[..., None]
        b, a = _lifted_shares(kappa, floor, self.values)
        return Moments(*(jnp.sum(self.weights * x, -1) for x in (a, b, a * a, a * b, b * b)))


def _lifted_shares(kappa: Array, floor: Array, values: Array) -> tuple[Array, Array]:
    return shares(kappa + floor, values - floor)[0], shares(values, kappa)[0]


_HEAD = 64
_REACH = 5
_WINDOW = 5.0
_SERIES_TERMS = 8
_END_OFFSETS = np.arange(1.0 - _REACH, _REACH + 1)
_END_WEIGHTS = midpoint_correction(_REACH)
_WINDOW_NODES, _WINDOW_WEIGHTS = gauss_legendre(np.array([0.0, 1.0]), 32)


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
        tail = _exponential_integral(jnp.zeros_like(start), 1 - law.decay, start, end)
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
        log_k = left + (right - left) * jnp.asarray(_WINDOW_NODES, kappa.dtype)
        weights = (right - left) * jnp.asarray(_WINDOW_WEIGHTS, kappa.dtype)
        window = law._listed(log_k, weights, 1 - law.decay)
        summed = law._listed(*law._summed(), -law.decay)

        orders = jnp.arange(_SERIES_TERMS + 2, dtype=kappa.dtype)
        rate = 1 - law.decay
        learned = _exponential_integral(
            orders * jnp.minimum(log_lifted, -law.exponent * left + _WINDOW),
            rate + orders * law.exponent,
            start,
            left,
        )
        unlearned = _exponential_integral(
            -orders * jnp.maximum(log_lifted, -law.exponent * right - _WINDOW),
            rate - orders * law.exponent,
            right,
            end,
        )
        # Modes far below κ exist only where the lift is close to 1.
        unlift = 1 / jnp.maximum(lift, 0.5)
        big, small = _series(learned, lift), _series(unlearned, unlift)
        unlift = unlift[..., 0]
        mirrored = (small.b * unlift, small.a * unlift, *(x * unlift**2 for x in small[:1:-1]))
        parts = (modes.moments(kappa[..., 0], floor[..., 0]) for modes in (summed, window))
        return Moments(
            *(self.weight * sum(terms) for terms in zip(*parts, big, mirrored, strict=True))
        )

    def _listed(self, log_k: Array, weights: Array, rate: Array) -> ListedModes:
        # A mode too small for the dtype must not become 0/0 at κ = 0.
        values = jnp.exp(-self.exponent * log_k) + float(jnp.finfo(log_k.dtype).tiny)
        return ListedModes(values, weights * jnp.exp(rate * log_k))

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


def _exponential_integral(offset: Array, rate: Array, start: Array, end: Array | None) -> Array:
    """∫ exp(offset + rate·t) dt, computed from its larger end so that nothing overflows."""
    if end is None:
        converges = rate < 0
        rate = jnp.where(converges, rate, -1)
        return jnp.where(converges, jnp.exp(offset + rate * start) / -rate, 0)
    rising = rate > 0
    fall = jnp.where(rising, rate, -rate) * (end - start)
    slight = fall < 1e-2
    safe = jnp.where(slight, 1, fall)
    taylor = jnp.asarray([1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1], fall.dtype)
    mean = jnp.where(
        slight, jnp.polyval(taylor, -jnp.where(slight, fall, 0)), -jnp.expm1(-safe) / safe
    )
    return jnp.exp(offset + rate * jnp.where(rising, end, start)) * (end - start) * mean


def _series(integrals: Array, ratio: Array) -> Moments:
    """The sums of 1/(1 + r), m/(1 + r) and their products, with r = ratio·m, from ∫ w mʲ."""
    powers = jnp.concatenate([(-ratio) ** order for order in range(_SERIES_TERMS)], -1)
    squared = powers * jnp.arange(1, _SERIES_TERMS + 1, dtype=powers.dtype)

    def expand(coefficients: Array, shift: int) -> Array:
        return jnp.sum(coefficients * integrals[..., shift : shift + _SERIES_TERMS], -1)

    return Moments(*(expand(powers, i) for i in range(2)), *(expand(squared, i) for i in range(3)))
