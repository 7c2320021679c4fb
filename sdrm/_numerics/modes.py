"""Weighted sets of eigenvalues, and their sums against the resolvent at a ridge κ.

With a = η/(η + κ) and b = κ/(η + κ), a moment is Σ w aⁱ bʲ. Each b is taken as (κ + floor)/(η + κ)
instead: with the least eigenvalue as the floor, ratios of moments keep their limits, and their
derivatives, at κ = 0.
"""

import abc
import functools
import math
import operator
from collections.abc import Sequence

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import LeanModule, replaced
from sdrm._backend.arithmetic import divide, shares
from sdrm._backend.derivatives import custom_jvp
from sdrm._backend.dispatch import compiled
from sdrm._backend.operations import matmul, stored, weighted_sum
from sdrm._numerics.quadrature import gauss_legendre, midpoint_correction

FEW_MODES = 4
POWER_LAW_COST = 400


Powers = Sequence[tuple[int, int]]


class AbstractModes(LeanModule):
    @property
    @abc.abstractmethod
    def cost(self) -> int:
        """The work of one evaluation, in units of one listed eigenvalue."""

    @abc.abstractmethod
    def moments(self, kappa: Array, floor: Array, powers: Powers) -> list[Array]:
        """The moment for each pair (i, j), with the shape of `kappa`."""


class ListedModes(AbstractModes):
    """Positive eigenvalues, each with a weight."""

    values: Float[Array, "... modes"]
    weights: Float[Array, "... modes"]

    @property
    def cost(self) -> int:
        return self.values.shape[-1]

    def total(self) -> Array:
        return xp.sum(self.weights, -1)

    def moments(self, kappa: Array, floor: Array, powers: Powers) -> list[Array]:
        if self.cost > FEW_MODES:
            terms = _terms(kappa[..., None], floor[..., None], self.values, powers)
            return [weighted_sum(term, self.weights) for term in terms]
        # Written out, these fuse with the code around them, which a reduction prevents.
        each = [
            [self.weights[..., k] * x for x in _terms(kappa, floor, self.values[..., k], powers)]
            for k in range(self.cost)
        ]
        return [functools.reduce(operator.add, terms) for terms in zip(*each, strict=True)]


def _terms(kappa: Array, floor: Array, values: Array, powers: Powers) -> list[Array]:
    a, b = _fractions(kappa, floor, values)
    return [functools.reduce(operator.mul, [a] * i + [b] * j) for i, j in powers]


@custom_jvp
def _fractions(kappa: Array, floor: Array, values: Array) -> tuple[Array, Array]:
    """a and the lifted b, with derivatives that do not cancel."""
    scale = 1 / (values + kappa)
    return values * scale, (kappa + floor) * scale


@_fractions.defjvp
def _fractions_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (kappa, floor, values), (d_kappa, d_floor, d_values) = primals, tangents
    a, b = _fractions(*primals)
    scale = divide(xp.ones_like(a), values + kappa)
    d_a = (kappa * scale * d_values - a * d_kappa) * scale
    d_b = ((values - floor) * scale * d_kappa + d_floor - b * d_values) * scale
    return (a, b), (d_a, d_b)


_HEAD = 64
_REACH = 5
_WINDOW = 5.0
_END_OFFSETS = np.arange(1.0 - _REACH, _REACH + 1)
_END_WEIGHTS = midpoint_correction(_REACH)
_HEAD_CORRECTION = np.pad(_END_WEIGHTS, (_HEAD - _REACH, 0))
_ORDERS = np.arange(10)
_ORDERS_ABOVE = np.repeat([True, False], len(_ORDERS))
_SIGNED_ORDERS = np.concatenate([_ORDERS, -_ORDERS])


@functools.cache
def _window(head: int, turned: bool) -> np.ndarray:
    """Ones, the window's nodes and their weights, after a zero for each term of the head.

    The two then share an axis by addition, since XLA compiles a concatenation slowly.
    """
    # A complex κ brings the integrand's poles near the window, which then takes more nodes.
    nodes, weights = gauss_legendre(np.linspace(0, 1, 5 if turned else 2), 32)
    return np.pad([np.ones_like(nodes), nodes, weights], ((0, 0), (head, 0)))


@functools.cache
def _series(powers: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """aⁱ bᵏ as a sum of coefficient × ratioᵖ × mʲ, above the window and then below it."""
    (a_power, b_power), degree = powers, sum(powers)
    terms = np.concatenate([_ORDERS - b_power, _ORDERS - a_power])
    coefficients = np.array(
        [(-1.0) ** t * math.comb(t + degree - 1, t) if t >= 0 else 0 for t in terms]
    )
    return coefficients, np.maximum(terms, 0) + np.where(_ORDERS_ABOVE, 0, degree)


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
        return POWER_LAW_COST

    def total(self) -> Array:
        """Σ weight·k^-decay."""
        law = jax.tree.map(lambda x: x[..., None], self)
        log_k, weights = law._head()
        start, end = law._tail()
        tail = _exponential_integral(
            0.0, 1 - law.decay, start, start if end is None else end, endless=end is None
        )
        return self.weight * (xp.sum(weights * xp.exp(-law.decay * log_k), -1) + tail[..., 0])

    def moments(self, kappa: Array, floor: Array, powers: Powers) -> list[Array]:
        return _law_moments(tuple(powers), self, kappa, floor)

    @compiled(static=["powers"])
    def _integrated(self, kappa: Array, floor: Array, powers: Powers) -> list[Array]:
        law, dtype = jax.tree.map(lambda x: x[..., None], self), self.exponent.dtype
        kappa, floor = (divide(x[..., None], law.scale) for x in (kappa, floor))
        log_lifted = xp.log(kappa + floor)
        level = xp.stop_gradient(log_lifted).real

        start, end = law._tail()
        # The window's place does not affect the integral, so it needs no derivative.
        left, right = (
            xp.clip(xp.stop_gradient((edge - level) / xp.maximum(law.exponent, 1e-20)), start, end)
            for edge in (-_WINDOW, _WINDOW)
        )
        turned = xp.iscomplexobj(kappa) and not xp.is_stepping()
        log_k, weights = law._head()
        inside, nodes, spacing = xp.asarray(_window(log_k.shape[-1], turned), dtype)
        log_k = _zero_padded(log_k, len(nodes)) + left * inside + (right - left) * nodes
        weights = _zero_padded(weights, len(nodes)) + (right - left) * spacing
        weights = weights * xp.exp((inside - law.decay) * log_k)
        # A mode too small for the dtype must not become 0/0 at κ = 0.
        values = xp.exp(-law.exponent * log_k) + float(xp.finfo(dtype).tiny)
        near = _terms(kappa, floor, values, powers)

        # ∫ w mʲ on each side of the window, where m is η / (κ + floor) or its inverse.
        above, orders = xp.asarray(_ORDERS_ABOVE), xp.asarray(_SIGNED_ORDERS, dtype)
        bound = xp.where(above, _WINDOW - law.exponent * left, -_WINDOW - law.exponent * right)
        # A side that holds no modes must not overflow.
        clamped = xp.where(
            xp.where(above, level > bound, level < bound), bound + (log_lifted - level), log_lifted
        )
        integrals = _exponential_integral(
            orders * clamped,
            1 - law.decay + orders * law.exponent,
            xp.where(above, start, right),
            xp.where(above, left, right if end is None else end),
            endless=~above & (end is None),
        )
        coefficients, exponents = map(np.array, zip(*map(_series, powers), strict=True))
        if end is None:  # Then there is no floor.
            far = matmul(integrals, xp.asarray(coefficients.T, dtype))
        else:
            # Modes far below κ exist only where the lift is close to 1.
            lift = shares(kappa, floor)[0]
            ratio = xp.where(above, lift, 1 / xp.where(lift.real > 0.5, lift, 0.5))[..., None, :]
            series = xp.asarray(coefficients, dtype) * _whole_power(ratio, exponents)
            far = weighted_sum(series, stored(integrals)[..., None, :])
        return [self.weight * (weighted_sum(x, weights) + far[..., i]) for i, x in enumerate(near)]

    def _tail(self) -> tuple[Array, Array | None]:
        """The ends of the integrated range of log k."""
        start = xp.full_like(self.exponent, np.log(_HEAD + 0.5))
        if self.count is None:
            return start, None
        return start, xp.where(self.count > _HEAD, xp.log(self.count + 0.5), start)

    def _head(self) -> tuple[Array, Array]:
        """log k and the weight of each term that is summed: the head and the end corrections."""
        dtype = self.exponent.dtype
        k = xp.arange(1, _HEAD + _REACH + 1, dtype=dtype)
        correction = xp.asarray(_HEAD_CORRECTION, dtype)
        weights = xp.where(k <= _HEAD, 1 + correction, correction)
        if self.count is None:
            return xp.log(k), weights
        long = self.count > _HEAD
        # A fractional count takes that fraction of its last mode.
        part = self.count - k + 1
        weights = xp.where(long, weights, xp.where(part > 1, 1, xp.where(part > 0, part, 0)))
        last = xp.where(long, self.count + xp.asarray(_END_OFFSETS, dtype), 1)
        last_weights = xp.where(long, -xp.asarray(_END_WEIGHTS, dtype), 0)
        log_k = xp.log(xp.concatenate([xp.where(weights == 0, 1, k), last], -1))
        return log_k, xp.concatenate([weights, last_weights], -1)


@functools.partial(custom_jvp, static=1)
def _law_moments(powers: Powers, law: PowerLawModes, kappa: Array, floor: Array) -> list[Array]:
    return law._integrated(kappa, floor, powers)


@functools.partial(_law_moments.defjvp, symbolic_zeros=True)
def _law_moments_jvp(powers: Powers, primals: tuple, tangents: tuple) -> tuple[list, list]:
    """A moment's derivatives are higher moments. JAX's own would take twice as long to compile."""
    (law, kappa, floor), (d_law, d_kappa, d_floor) = primals, tangents
    steps = ((0, 0), (1, 0), (0, 1))
    needed = tuple(sorted({(i + di, j + dj) for i, j in powers for di, dj in steps if di <= j}))
    moment = dict(zip(needed, _law_moments(needed, *primals), strict=True))
    over = divide(xp.ones_like(kappa), kappa + floor)

    def stretched(moment: dict[tuple[int, int], Array], i: int, j: int) -> Array:
        """The response to log η."""
        return i * (kappa * over) * moment[i, j + 1] - (j and j * moment[i + 1, j])

    @functools.cache
    def slope(name: str) -> dict[tuple[int, int], Array]:
        def moved(value: Array) -> list[Array]:
            return replaced(law, **{name: value})._integrated(kappa, floor, needed)

        at = getattr(law, name)
        return dict(zip(needed, jax.jvp(moved, (at,), (xp.ones_like(at),))[1], strict=True))

    def shifted(i: int, j: int) -> Array:
        return ((j and j * moment[i + 1, j]) - (i + j * (floor * over)) * moment[i, j + 1]) * over

    # The exponent acts on log η, and the decay on the log of the weight, both by -log k.
    responses = [
        (d_kappa, shifted),
        (d_floor, lambda i, j: j * over * moment[i, j]),
        (d_law.scale, lambda i, j: divide(stretched(moment, i, j), law.scale)),
        (d_law.exponent, lambda i, j: stretched(slope("decay"), i, j)),
        *(
            (getattr(d_law, name), lambda *pair, name=name: slope(name)[pair])
            for name in ("decay", "weight", "count")
        ),
    ]
    moving = [(d, f) for d, f in responses if not isinstance(d, SymbolicZero | None)]
    return [moment[x] for x in powers], [sum(d * f(*x) for d, f in moving) for x in powers]


def _exponential_integral(
    offset: Array | float, rate: Array, start: Array, end: Array, *, endless: Array | bool
) -> Array:
    """∫ exp(offset + rate·t) dt, from its larger end so that nothing overflows.

    Where it is `endless` it runs to infinity, and gives 0 if it diverges.
    """
    diverges = endless & (rate >= 0)
    rate = xp.where(diverges, -1, rate)
    steepness = xp.where(rate > 0, rate, -rate)
    fall = steepness * (end - start)
    slight = (fall < 1e-2) & xp.logical_not(endless)
    x = xp.where(slight, fall, 0)
    taylor = 1 - x / 2 * (1 - x / 3 * (1 - x / 4 * (1 - x / 5 * (1 - x / 6))))
    exact = xp.where(endless, 1, -xp.expm1(-fall)) / xp.where(slight, 1, steepness)
    length = xp.where(diverges, 0, xp.where(slight, (end - start) * taylor, exact))
    return xp.exp(offset + rate * xp.where(rate > 0, end, start)) * length


def _zero_padded(x: Array, length: int) -> Array:
    return xp.concatenate([x, xp.zeros((*x.shape[:-1], length - x.shape[-1]), x.dtype)], -1)


def _whole_power(base: Array, powers: np.ndarray) -> Array:
    """base ** powers by squaring, which keeps every derivative finite at base 0."""
    result = xp.ones_like(base)
    for bit in range(int(powers.max()).bit_length()):
        result = result * xp.where(powers >> bit & 1 == 1, base ** (1 << bit), 1)
    return result
