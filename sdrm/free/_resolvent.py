"""The sums over a discrete spectrum's eigenvalues, where nearly all the solver's time goes."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.derivatives import Dual, custom_jvp
from sdrm._backend.operations import matmul

Sums = tuple[tuple[Array, Array], ...]


def resolvent_sums(z: Array, values: Array, weights: Array) -> tuple[Array, Array]:
    """Σ w / (z - s) and Σ w s / (z - s) over `values` s, elementwise in a complex z."""
    if xp.uses_numpy():
        return _numpy_sums(z, values, weights)
    per_unit = jax.lax.stop_gradient(1 / (abs(z.real) + abs(z.imag) + jnp.min(abs(values))))
    ((g, t),) = _power_sums(1, z, values, weights, per_unit)
    return g * per_unit, t


def _numpy_sums(z: Any, values: Any, weights: Any) -> tuple[Any, Any]:
    at = z.value if isinstance(z, Dual) else z
    # In units of z, so that squares stay in range.
    unit = (abs(at) + abs(values).min())[..., None]
    both, terms = np.stack([weights, weights * values], 1), unit / (at[..., None] - values)
    g, t = np.moveaxis(terms @ both / unit, -1, 0)
    if not isinstance(z, Dual):
        return g, t
    dg, dt = np.moveaxis((terms * terms) @ both / unit, -1, 0)
    moves = z.slopes / -unit[..., 0]
    return Dual(g, dg * moves), Dual(t, dt * moves)


@functools.partial(custom_jvp, static=1)
def _power_sums(order: int, z: Array, values: Array, weights: Array, per_unit: Array) -> Sums:
    """Σ w / (z - s)^k and Σ w s / (z - s)^k for k = 1 to `order`, with z and s times `per_unit`.

    One reduction makes them all, so a value and its derivative cost a single pass.
    """
    scaled, (real, imag) = _terms(z, values, per_unit)
    powers = [(real, imag)]
    for _ in range(order - 1):
        a, b = powers[-1]
        powers.append((a * real - b * imag, a * imag + b * real))
    terms = [part * w for power in powers for w in (weights, weights * scaled) for part in power]
    zeros = [jnp.zeros((), real.dtype)] * len(terms)
    totals = jax.lax.reduce(terms, zeros, lambda a, b: list(map(operator.add, a, b)), (z.ndim,))
    sums = list(map(jax.lax.complex, totals[::2], totals[1::2]))
    return tuple(zip(sums[::2], sums[1::2], strict=True))


@functools.partial(_power_sums.defjvp, symbolic_zeros=True)
def _power_sums_jvp(order: int, primals: tuple, tangents: tuple) -> tuple[Sums, Sums]:
    (z, values, weights, per_unit), (dz, dvalues, dweights, _) = primals, tangents
    sums = _power_sums(order + 1, *primals)
    scaled, parts = _terms(z, values, per_unit)
    reciprocal = jax.lax.complex(*parts)
    changes = []
    for k, (g, t) in enumerate(sums[1:], 1):
        power, dg, dt = reciprocal**k, jnp.zeros_like(g), jnp.zeros_like(t)
        if not isinstance(dz, SymbolicZero):
            dg, dt = -k * g * (dz * per_unit), -k * t * (dz * per_unit)
        if not isinstance(dweights, SymbolicZero):
            dg, dt = dg + matmul(power, dweights), dt + matmul(power * scaled, dweights)
        if not isinstance(dvalues, SymbolicZero):
            moved = weights * dvalues
            dg = dg + matmul(k * power * reciprocal, moved) * per_unit
            dt = dt + matmul(power * (1 + k * scaled * reciprocal), moved) * per_unit
        changes.append((dg, dt))
    return sums[:-1], tuple(changes)


def _terms(z: Array, values: Array, per_unit: Array) -> tuple[Array, tuple[Array, Array]]:
    """The scaled eigenvalues along a last axis, and the two parts of 1 / (z - s) in those units."""
    # An eigenvalue this far out acts like any further one, whose square would overflow.
    far = float(jnp.finfo(values.dtype).max) ** 0.4
    per_unit = per_unit[..., None]
    real = jnp.clip((z.real[..., None] - values) * per_unit, -far, far)
    imag = z.imag[..., None] * per_unit
    size = 1 / (real * real + imag * imag)
    return jnp.clip(values * per_unit, -far, far), (real * size, -imag * size)
