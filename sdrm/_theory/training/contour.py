"""The contour that turns ridge fits into trained ones.

After k steps at the rate r, with weight decay λ₀, the weights are

    w(k) = (1/2πi) ∮ (1 + rz)ᵏ ŵ(λ₀ + z) dz/z

where ŵ(λ) is the ridge fit, and the contour circles 0 and minus every eigenvalue of the loss.
Gradient flow has exp(zt) in place of the power.

As v runs along the real line, z(v) sweeps a slit that holds those points, to and fro, on a
logarithmic scale at both ends. At Im v = π/2 it traces a circle on which the power is still
bounded. So on the contour at Im v = π/4 the midpoint rule's error falls as exp(-π²/2h) with its
step h, at all times at once. Only the upper half is kept, and only until the power has died away.

Momentum is stable only in a thin strip about the slit. So for any other rule z = -top sin²(θ/2),
and θ(v) = c asinh(ε sinh(v/2)) is logarithmic near 0, as before, and then keeps a height set by c.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Complex

from sdrm._backend import namespace as xp
from sdrm._backend.operations import as_complex
from sdrm._backend.rules import is_traced
from sdrm._model.optimizers import Dynamics

# The logarithm of the most that the power may grow on the circle.
_GROWTH = 2.0
# The least stretch of v at either end, and the periods that then make z(v) periodic to round-off.
_LEAST_END, _PERIODS = 2.0, np.arange(-4, 4)
# A coarser step than this leaves errors above 1e-3.
_COARSEST = 0.6
# The nodes of a thin contour: in a program, and at most.
_TRACED_NODES, _MOST_NODES = 384, 1024


class Contour(NamedTuple):
    """Along the last axis: ∮ f dz/2πi = 2 Re Σ dz f(z)."""

    z: Complex[Array, "... nodes"]
    dz: Complex[Array, "... nodes"]
    resolved: Array


def contour_around(
    top: Array, dynamics: Dynamics, shortest: Array, longest: Array, many: bool
) -> Contour:
    """The contour for eigenvalues up to `top`, a stable rate, and times within the two given.

    A concrete call takes the nodes that it needs. A program has more for `many` times than for one.
    """
    double = xp.precision(top).bits == 64
    step, faded = (0.2, 28.0) if double else (0.35, 16.0)
    longest, rate = xp.maximum(longest, 0.1 / top), xp.stop_gradient(dynamics.rate)
    if not dynamics.discrete:
        slit, beyond, ringing = 2 * top, top, xp.asarray(False)
    else:
        # SGD's second moments decay twice as fast as the weights, and never change sign.
        slit = xp.maximum(top, xp.minimum(1 / rate, 2 * top))
        beyond = xp.maximum(2 / rate - slit, 0) + _GROWTH / longest
        ringing = (rate * top > 1) & (xp.log(rate * top - 1) * shortest / rate > -faded)
    right = xp.maximum(xp.log(2 * slit * longest / _GROWTH), _LEAST_END)
    left = xp.maximum(xp.log(2 * slit / beyond), _LEAST_END)

    # Near 0, -Re z ≈ (slit / exp(right)) (exp(v)/√2 - 2).
    reach = faded / xp.maximum(shortest * slit, 1e-9)
    cut = xp.log(2**0.5 * (1.25 * reach + 2 * xp.exp(-right))) + right
    length = xp.where((reach < 0.25) & ~ringing, cut, right + left)
    if not is_traced(length):
        count = math.ceil(np.nan_to_num(length).max(initial=step) / step)
    else:
        count = 32 * (1 + double + many)
    h = length / count
    v = h[..., None] * xp.asarray(np.arange(count) + 0.5, h.dtype) - 0.25j * np.pi
    swept, slope = _sweep(v, right[..., None], left[..., None])
    ends = _sweep(xp.stack([0 * right, right + left], -1), right[..., None], left[..., None])[0]
    scale = slit[..., None] / xp.diff(ends)
    dz = -scale * slope * (h[..., None] / (2j * np.pi))
    return Contour(scale * (ends[..., :1] - swept), dz, h < _COARSEST)


def thin_contour(top: Array, height: Array, time: Array) -> Contour:
    """The contour for a rule that is stable up to that Im θ, and whose rates add up to `time`."""
    c = height * (4 / np.pi)
    step, fewest = (0.3, 144) if xp.precision(top).bits == 64 else (0.35, 0)
    epsilon = xp.minimum(xp.sqrt(4 * _GROWTH / (top * time)) / c, 1)
    length = 2 * (np.pi / c - xp.log(epsilon))
    count = _TRACED_NODES
    if not is_traced(length):
        count = 16 * math.ceil(np.nan_to_num(length / step / 16, nan=1))
        count = min(max(count, fewest), _MOST_NODES)
    v = length / count * xp.asarray(np.arange(count) + 0.5, length.dtype)
    # Beyond this θ is linear in v, and sinh would overflow.
    bent = xp.minimum(v, 30 - 2 * xp.log(epsilon))
    half = bent / 2 - 0.125j * np.pi
    inner = epsilon * xp.sinh(half)
    root = xp.sqrt(1 + inner**2)
    angle = c * (xp.arcsinh(inner) + (v - bent) / 2)
    slope = -top / 4 * xp.sin(angle) * c * epsilon * xp.cosh(half) / root
    h = length / count
    return Contour(-top * xp.sin(angle / 2) ** 2, slope * (h / (2j * np.pi)), h < _COARSEST)


def _sweep(v: Array, right: Array, left: Array) -> tuple[Array, Array]:
    """Periodic plateaus that rise at v = `right` and fall 2 `left` later, and their derivative."""
    right, left = right[..., None], left[..., None]
    v = v[..., None] - 2 * (right + left) * xp.asarray(_PERIODS, right.dtype)
    risen, unfallen = _logistic(v - right), _logistic(right + 2 * left - v)
    plateaus = risen * unfallen
    slopes = plateaus * (_logistic(right - v) - _logistic(v - right - 2 * left))
    return plateaus.sum(-1), slopes.sum(-1)


def _logistic(x: Array) -> Array:
    small = xp.exp(xp.where(x.real > 0, -x, x))
    return xp.where(x.real > 0, 1, small) / (1 + small)


def powers(dynamics: Dynamics, z: Array) -> Array:
    """exp(zt) or (1 + rz)ᵏ. Between whole steps it is a polynomial, which has no cut."""
    if not dynamics.discrete:
        return xp.exp(dynamics.length * z)
    x, whole = dynamics.rate * z, xp.floor(xp.stop_gradient(dynamics.length))
    part = dynamics.length - whole
    # The complex log1p loses a small x's real part.
    squared = xp.maximum(x.real * (2 + x.real) + x.imag**2, -1 + float(xp.finfo(part.dtype).eps))
    size, angle = xp.exp(whole / 2 * xp.log1p(squared)), whole * xp.arctan2(x.imag, 1 + x.real)
    power = as_complex(size * xp.cos(angle), size * xp.sin(angle))
    return power * (1 + part * x * (1 + (part - 1) / 2 * x))
