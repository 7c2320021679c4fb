"""Forward derivatives on either backend: JAX's own, or complex steps and dual numbers on NumPy."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jaxtyping import Array, PyTree

from sdrm._backend import namespace as xp

Result = TypeVar("Result")
Unknowns = tuple[Array, ...]
Plain = np.ndarray | complex

# Its square is far below round-off, and it leaves nearly all of float64's range.
_COMPLEX_STEP = 2.0**-40


class custom_jvp(Generic[Result]):
    """`jax.custom_jvp`, of which NumPy runs the plain function."""

    def __init__(self, function: Callable[..., Result], static: int = 0):
        self._plain = function
        self._custom: Any = jax.custom_jvp(function, nondiff_argnums=tuple(range(static)))
        self.defjvp = self._custom.defjvp
        functools.update_wrapper(self, function)

    def __call__(self, *arguments: PyTree) -> Result:
        return (self._plain if xp.uses_numpy() else self._custom)(*arguments)


def jvp(function: Callable[[Array], Result], at: Array, along: Array) -> tuple[Result, Result]:
    """A real function's value and directional derivative.

    NumPy takes a complex step, f(x + ih) = f(x) + ih f′(x), which does not cancel. So `function`
    must be written without `abs` and conjugates, and steps cannot be nested.
    """
    if not xp.uses_numpy():
        return jax.jvp(function, (at,), (along,))
    token = xp.STEPPING.set(True)
    try:
        stepped = function(at + (_COMPLEX_STEP * 1j) * along)
    finally:
        xp.STEPPING.reset(token)
    return jax.tree.map(np.real, stepped), jax.tree.map(lambda x: x.imag / _COMPLEX_STEP, stepped)


def analytic_jvp(function: Callable[[Array], Array], at: Array, step: float) -> tuple[Array, Array]:
    """f(x) and x f′(x), for a real x and a function that itself resolves a complex `step`."""
    if not xp.uses_numpy():
        return jax.jvp(function, (at,), (at,))
    stepped = function(at * (1 - step * 1j))
    return stepped.real, stepped.imag / -step


def jacobian_columns(
    function: Callable[[Unknowns], PyTree], at: Unknowns, scales: Unknowns
) -> tuple[PyTree, list[PyTree]]:
    """A function's value, and its response to each unknown in turn, moved by its scale."""
    if not xp.uses_numpy():
        # Traced once; then each column skips the terms that its unknown does not touch.
        function = jax.jit(function, inline=True)
        responses = [
            jax.jvp(lambda x, i=i: function((*at[:i], x, *at[i + 1 :])), (at[i],), (scale,))
            for i, scale in enumerate(scales)
        ]
        return responses[0][0], [column for _, column in responses]

    # NumPy pays for each call, so every column goes in one, along a new first axis.
    count, shape = len(at), np.broadcast_shapes(*map(np.shape, (*at, *scales)))
    each = np.eye(count).reshape(count, count, *(1,) * len(shape))

    def stacked(amount: Array) -> PyTree:
        values = function(
            tuple(x + amount * e * s for x, e, s in zip(at, each, scales, strict=True))
        )
        return jax.tree.map(
            lambda x: (
                x if x.shape[1:] == shape and x.ndim > len(shape) else x + np.zeros((count, *shape))
            ),
            values,
        )

    if xp.iscomplexobj(at[0]):  # The imaginary part is taken, so use a central difference.
        step = np.finfo(float).eps ** (1 / 3)
        values, ahead, behind = (stacked(xp.asarray(amount)) for amount in (0, step, -step))
        changes = jax.tree.map(lambda a, b: (a - b) / (2 * step), ahead, behind)
    else:
        values, changes = jvp(stacked, xp.asarray(0.0), xp.asarray(1.0))
    leaves, structure = jax.tree.flatten(changes)
    columns = [structure.unflatten([leaf[i] for leaf in leaves]) for i in range(count)]
    return jax.tree.map(lambda x: x[0], values), columns


def holomorphic_jacobian(
    function: Callable[[Any], tuple[list[Any], Result]], at: Array, seeds: Array
) -> tuple[Array, Array, Result]:
    """Values, their responses to each row of `seeds`, and the function's second output."""
    if xp.uses_numpy():
        duals, extra = function(map(Dual, at, seeds))
        return xp.stack([x.value for x in duals]), xp.stack([x.slopes for x in duals]), extra
    values, linear, extra = jax.linearize(function, at, has_aux=True)
    return xp.stack(values), xp.stack(jax.vmap(linear)(seeds)), extra


class Dual:
    """A complex array, with its slope in each of several directions along a first axis.

    `real` and `imag` have no slope: the formulas read them only to choose between branches.
    """

    __array_ufunc__ = None

    def __init__(self, value: Any, slopes: Any) -> None:
        self.value, self.slopes, self.real, self.imag = value, slopes, value.real, value.imag

    def __add__(self, other: "Dual | Plain") -> "Dual":
        if isinstance(other, Dual):
            return Dual(self.value + other.value, self.slopes + other.slopes)
        return Dual(self.value + other, self.slopes)

    def __sub__(self, other: "Dual | Plain") -> "Dual":
        return self + other * -1

    def __mul__(self, other: "Dual | Plain") -> "Dual":
        if isinstance(other, Dual):
            slopes = self.slopes * other.value + self.value * other.slopes
            return Dual(self.value * other.value, slopes)
        return Dual(self.value * other, self.slopes * other)

    def __rtruediv__(self, other: Plain) -> "Dual":
        inverse = 1 / self.value
        return Dual(other * inverse, (-other * inverse) * (inverse * self.slopes))

    __radd__, __rmul__ = __add__, __mul__

    def __array_function__(
        self, function: Callable[..., object], types: object, arguments: tuple, options: object
    ) -> "Dual | np.ndarray":
        if function is np.angle:
            return np.angle(self.value)
        if function is not np.where:
            return NotImplemented
        condition, *choices = arguments
        pairs = [(c.value, c.slopes) if isinstance(c, Dual) else (c, 0) for c in choices]
        return Dual(*(np.where(condition, a, b) for a, b in zip(*pairs, strict=True)))
