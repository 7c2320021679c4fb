"""Users' own functions inside compiled programs, which must follow what those compute now."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike

from sdrm._backend.arguments import as_float, replaced
from sdrm._backend.dispatch import call_jax
from sdrm._backend.rules import is_traced

Owner = TypeVar("Owner", bound=eqx.Module)


@dataclasses.dataclass(frozen=True)
class _Identified:
    """A function that is equal to any other with the same identity."""

    identity: Hashable
    function: Callable[..., Any] = dataclasses.field(compare=False)

    def __call__(self, *arguments: Array) -> Array:
        return self.function(*arguments)


def identified(
    function: Callable[..., Any], use: Callable[..., Any], *examples: ArrayLike, own: bool = False
) -> tuple[Callable[..., Any], Array]:
    """The function, compared by the program of one `use`; and a 1 that is traced if its closure is.

    So an inline lambda shares its programs, and a function that reads a changed variable does not.
    With `own`, it equals no other function: a program does not show a derivative's own rule.
    """
    # New lambdas, since JAX remembers the trace of a function that it has seen.
    tracers = [*filter(is_traced, jax.make_jaxpr(lambda *x: use(*x))(*examples).consts)]
    if tracers:
        return _Identified(object(), function), jax.numpy.where(False, tracers[0].sum(), 1.0)
    program = jax.jit(lambda *x: use(*x)).lower(*examples).as_text()
    # Nor does it show what a callback does.
    identity = program, id(function) * (own or "callback" in program)
    return _Identified(identity, function), as_float("one", 1)


def comparable(owner: Owner, name: str, *examples: ArrayLike) -> Owner:
    """The module with its elementwise function of that name, if any, `identified`."""
    function = vars(owner).get(name)
    if not callable(function) or isinstance(function, _Identified):
        return owner
    apply = functools.partial(apply_elementwise, function)
    return replaced(
        owner, **{name: identified(function, apply, *examples, own=is_traced(owner))[0]}
    )


def apply_elementwise(function: Callable[..., Any], values: Any, *rest: Any) -> Array:
    """An elementwise function on either backend, even if it is written for NumPy alone."""
    try:
        return call_jax(function, values, *rest)
    except jax.errors.TracerArrayConversionError:

        def callback(*arrays: Array) -> np.ndarray:
            return np.asarray(function(*map(np.asarray, arrays)), values.dtype)

        like = jax.ShapeDtypeStruct(values.shape, values.dtype)
        return jax.pure_callback(callback, like, values, *rest, vmap_method="broadcast_all")
