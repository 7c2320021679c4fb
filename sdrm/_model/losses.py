"""Convex losses of the margin, which is a label of ±1 times the output."""

import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import LeanModule, as_float
from sdrm._backend.dispatch import call_jax, compiled, eager
from sdrm._backend.rules import AnyArray, is_traced
from sdrm._backend.user_functions import identified

Terms = tuple[Array, Array, Array]
LossLike = str | Callable[..., Any]

_TRIED = np.linspace(-8, 8, 2049)


class Loss(LeanModule):
    """Gives its value and first two derivatives. `one` is traced if the function's closure is."""

    terms: Callable[[Array], Terms] = eqx.field(static=True)
    one: Array

    def __call__(self, margins: AnyArray) -> Terms:
        if self.terms in _NAMED.values():
            return self.terms(margins)
        return call_jax(lambda margins: _users(margins, self.terms), margins)


def logistic(margins: Array) -> Terms:
    small = xp.exp(-abs(margins))
    wrong = xp.where(margins > 0, small, 1) / (1 + small)
    return xp.maximum(-margins, 0) + xp.log1p(small), -wrong, small / (1 + small) ** 2


def _squared_hinge(margins: Array) -> Terms:
    short = xp.maximum(1 - margins, 0)
    return short**2, -2 * short, 2 * xp.sign(short)


_NAMED = {"logistic": logistic, "squared_hinge": _squared_hinge}


@compiled(static=["terms"])
def _users(margins: Array, terms: Callable[[Array], Terms]) -> Terms:
    found = jax.vmap(terms)(margins.ravel())
    return jax.tree.map(lambda x: x.reshape(margins.shape).astype(margins.dtype), found)


def checked_loss(loss: LossLike) -> Loss | None:
    """The loss, or None for the squared one, whose fit is that of `predict`."""
    if isinstance(loss, str) and loss in ("squared", *_NAMED):
        return None if loss == "squared" else Loss(_NAMED[loss], as_float("one", 1))
    if not callable(loss):
        names = '"squared", "logistic", "squared_hinge" or a function'
        raise ValueError(f"loss must be {names}, got {loss!r:.60}")
    parameters = inspect.signature(loss).parameters.values()
    paired = sum(x.default is x.empty and x.kind < x.VAR_POSITIONAL for x in parameters) == 2

    def value(margin: Array, label: float = 1.0) -> Array:
        return loss(label + 0 * margin, label * margin) if paired else loss(margin)

    def terms(margin: Array) -> Terms:
        return value(margin), jax.grad(value)(margin), jax.grad(jax.grad(value))(margin)

    try:
        checked = Loss(*identified(terms, terms, np.ones(())))
    except jax.errors.JAXTypeError as error:
        raise ValueError("loss must be written with jax.numpy, to be differentiated") from error
    if is_traced(checked):
        return checked
    values, slopes, curvatures = eager(checked)(_TRIED)
    # Unless the slope is the integral of the curvature, the loss has a kink.
    rises = np.cumsum(curvatures) * (_TRIED[1] - _TRIED[0])
    smooth = abs(slopes - slopes[0] - rises).max() <= 0.02 * abs(slopes).max()
    if not (smooth and curvatures.min() >= -1e-9 and slopes[len(slopes) // 2] < 0):
        raise ValueError("loss must be smooth and convex, and fall as the margin rises through 0")
    if paired and not np.allclose(eager(call_jax)(value, _TRIED, -1.0), values, 1e-4, 1e-6):
        raise ValueError("loss(label, output) must treat both classes alike")
    return checked
