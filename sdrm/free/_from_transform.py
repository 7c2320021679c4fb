"""A law that is known by its S-transform."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from numpy.typing import DTypeLike

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_scalar
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.derivatives import Dual
from sdrm._backend.rules import FINITE, POSITIVE, is_traced, require
from sdrm._backend.user_functions import comparable
from sdrm._numerics.quadrature import gauss_legendre
from sdrm.free._law import FRACTION, AbstractLaw, ask, brief, checked
from sdrm.free._nodes import (
    AbstractNode,
    Atoms,
    Outline,
    Point,
    angle,
    atom_at_zero,
    inverse,
    same_side,
)

# A path from 0 to 1, whose nodes crowd at the end, where log S may be singular.
_ALONG, _WEIGHTS = gauss_legendre(1 - np.array([1, 0.7, 0.4, 0.15, 0.04, 5e-3, 3e-4, 1e-5, 0]), 10)
_CIRCLE = np.exp(2j * np.pi * (np.arange(128) + 0.5) / 128)
_SCAN = np.geomspace(1e-6, 1e6, 241)


class FromSTransform(AbstractLaw):
    """The law with no negative eigenvalues whose S-transform is `function(t, *parameters)`.

    `FromSTransform(lambda t, q: 1 / (1 + q * t), 0.5)` is `Wishart(0.5)`. It is traceable, in the
    parameters too. Only the atom at zero is reported, and moments lose digits past order 10.

    Args:
        function: Elementwise and analytic, for complex t. Plain arithmetic and `**` are fastest;
            any JAX function works.
        parameters: Numbers to pass it.
        rank: The fraction of the eigenvalues that are not zero.
    """

    function: Callable[..., Array] = eqx.field(static=True)
    parameters: tuple[Float[Array, ""], ...]
    rank: Float[Array, ""]

    def __init__(
        self, function: Callable[..., Array], *parameters: ArrayLike, rank: ArrayLike = 1.0
    ):
        if not callable(function):
            raise ValueError(f"function must be a function of t, got {function!r:.60}")
        self.function, self.rank = function, as_scalar("rank", rank, FRACTION)
        self.parameters = tuple(as_scalar("a parameter", each, FINITE) for each in parameters)

    def __check_init__(self) -> None:
        if not is_traced(self):
            values = np.asarray(ask(TransformNode.profile, self))
            require("the S-transform on (-rank, 0]", values, POSITIVE)
            if np.any(np.diff(values) > 1e-5 * values[1:]):
                raise ValueError("the S-transform must not rise with t on (-rank, 0]")

    def _comparable(self) -> "FromSTransform":
        t, numbers = np.ones(2, np.complex64), (np.float32(1) for _ in self.parameters)
        return comparable(self, "function", t, *numbers)

    def _node(self) -> AbstractNode:
        return TransformNode(self.parameters, checked(self.rank, FRACTION), self.function)

    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        levels = (np.arange(size, dtype=dtype) + 0.5) / size
        return xp.diag(self.quantile(levels).astype(levels.dtype))

    def _describe(self) -> str:
        given = [getattr(self.function, "__name__", "function"), *map(brief, self.parameters)]
        return f"FromSTransform({', '.join(given)}, rank={brief(self.rank)})"


def _called(function: Callable[..., Array], t: Any, *parameters: Array) -> Array:
    if is_traced((t, parameters)):
        return function(t, *parameters)
    # Plain arithmetic stays NumPy's. JAX's own functions must give concrete values, in full.
    with jax.ensure_compile_time_eval(), jax.enable_x64(True):
        return xp.asarray(function(t, *parameters))


class TransformNode(AbstractNode):
    """The unknown is 1/t, which gives z = (1 + t) / (t S) outright."""

    parameters: tuple[Array, ...]
    rank: Array
    function: Callable[..., Array] = dataclasses.field(metadata={"static": True})

    def s(self, t: Any) -> Any:
        if isinstance(t, Dual):
            # A function that we cannot see into has only differences, which are enough to steer.
            step = 1e-6 * np.minimum(abs(t.value + self.rank), abs(t.value) + 1e-2) + 1e-13
            value, ahead, behind = self.s(np.stack([t.value + k * step for k in (0, 1, -1)]))
            return Dual(value, (ahead - behind) / (2 * step) * t.slopes)
        return _called(self.function, t, *self.parameters) + 0 * t

    def point(self, unknowns: Iterator[Array]) -> Point:
        unknown = next(unknowns)
        t = inverse(unknown)
        s = self.s(t)
        r, g = inverse(s), t * s
        z = (1 + unknown) * r
        phase = z.real if isinstance(t, Dual) else self._phase(t, s)
        physical = same_side(unknown, z) & ~same_side(g, z)
        return Point(z, g, t, r, phase, physical, xp.ones_like(physical))

    def _phase(self, t: Array, s: Array) -> Array:
        """∫ log(z - x) dμ = ∫₀ᵗ log S - t log S - log g, on a path that bends below S's poles."""
        along, weights = (xp.asarray(x, t.real.dtype) for x in (_ALONG, _WEIGHTS))
        end = t[..., None]
        bend = -0.5j * xp.stop_gradient(abs(end))
        path, speed = along * (end + bend * (1 - along)), end + bend * (1 - 2 * along)
        integral = xp.sum(weights * speed * xp.log(self.s(path)), -1)
        return (integral - t * xp.log(s)).imag - angle(t * s)

    def profile(self) -> Array:
        return self.s(self.rank * xp.linspace(-0.999, 0, 64, dtype=self.rank.dtype) + 0j).real

    def start(self, z: Array) -> tuple[Array, ...]:
        mean, variance = self.cumulants(2)
        return ((z - mean - variance / mean) / mean,)

    def outline(self) -> Outline:
        mean, variance = self.cumulants(2)
        upper = self._edge()[1] * 1.001
        return Outline(0 * mean, upper, mean, safe_sqrt(variance))

    def atoms(self) -> Atoms:
        return atom_at_zero(1 - self.rank)

    def cumulants(self, order: int) -> Array:
        """By Lagrange's inversion of g = t S, the n-th is the mean of t / gⁿ / n around t = 0."""
        radius = xp.stop_gradient(xp.minimum(self._edge()[0], self.rank) / 4)
        t = radius * xp.asarray(_CIRCLE, xp.result_type(radius, 1j))
        orders = xp.arange(1, order + 1, dtype=radius.dtype)
        return xp.mean(t * (t * self.s(t)) ** -orders[:, None], -1).real / orders

    def _edge(self) -> tuple[Array, Array]:
        """t and z just beyond the largest eigenvalue, where z stops falling as t grows."""
        t = xp.asarray(_SCAN, self.rank.dtype)
        z = ((1 + t) / (t * self.s(t + 0j))).real
        last = xp.sum(xp.cumprod((z[1:] < z[:-1]) & (z[1:] > 0)))
        return t[last], z[last]
