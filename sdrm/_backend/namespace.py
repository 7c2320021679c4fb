"""The array namespace of the mathematics: `from sdrm._backend import namespace as xp`.

`xp.exp`, `xp.linalg.eigh` and the rest are those of `jax.numpy`, and the control flow below is
JAX's. Within `numpy_route()`, which `dispatch` enters for small concrete calls, they are NumPy's
and Python's instead, so the same code answers without being traced or compiled.

Code written here avoids what NumPy lacks, such as `.at[...]` and `grad`.
"""

import builtins
import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

if TYPE_CHECKING:
    from jax.numpy import *  # noqa: F403  # pyright: ignore[reportAssignmentType]

Tree = TypeVar("Tree")

_NUMPY = contextvars.ContextVar("numpy", default=False)
_RESULT = contextvars.ContextVar[np.dtype | type]("result", default=np.float64)
# Whether imaginary parts now stand for derivatives; see `derivatives.jvp`.
STEPPING = contextvars.ContextVar("stepping", default=False)

uses_numpy, is_stepping = _NUMPY.get, STEPPING.get


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(np if uses_numpy() else jnp, name)


@contextlib.contextmanager
def numpy_route(
    chosen: builtins.bool = True, result: np.dtype | type = np.float64
) -> Iterator[None]:
    """Makes this namespace NumPy's, with overflow and NaN as silent as they are in JAX."""
    token, result_token = _NUMPY.set(chosen), _RESULT.set(result)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _NUMPY.reset(token)
        _RESULT.reset(result_token)


def precision(like: Array) -> np.finfo:
    """That of the call's arguments and results, which NumPy's own arithmetic may exceed."""
    return np.finfo(np.dtype(_RESULT.get()) if uses_numpy() else like.dtype)


def where(condition: ArrayLike, a: ArrayLike, b: ArrayLike) -> Array:
    return __getattr__("where")(condition, a, b)


def while_loop(running: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree) -> Tree:
    if not uses_numpy():
        return jax.lax.while_loop(running, step, state)
    while running(state):
        state = step(state)
    return state


def fori_loop(start: int, stop: Any, step: Callable[[Any, Tree], Tree], state: Tree) -> Tree:
    if not uses_numpy():
        return jax.lax.fori_loop(start, stop, step, state)
    for index in np.arange(start, stop):
        state = step(index, state)
    return state


def cond(condition: Array, then: Callable[[], Tree], otherwise: Callable[[], Tree]) -> Tree:
    if not uses_numpy():
        return jax.lax.cond(condition, then, otherwise)
    return then() if condition else otherwise()


def map(function: Callable[[Any], Tree], rows: PyTree) -> Tree:
    """`function` over the first axis of every leaf, one row after another."""
    if not uses_numpy():
        return jax.lax.map(function, rows)
    leaves, structure = jax.tree.flatten(rows)
    results = [function(structure.unflatten(row)) for row in zip(*leaves, strict=True)]
    return jax.tree.map(lambda *parts: np.stack(parts), *results)


def vmap(function: Callable[[Any], Tree]) -> Callable[[PyTree], Tree]:
    """As `map`, but JAX takes all the rows at once."""
    return lambda rows: map(function, rows) if uses_numpy() else jax.vmap(function)(rows)


def stop_gradient(tree: Tree) -> Tree:
    if not uses_numpy():
        return jax.lax.stop_gradient(tree)
    return jax.tree.map(np.real, tree) if is_stepping() else tree


def barrier(tree: PyTree) -> PyTree:
    """Stops XLA from folding or repeating what came before."""
    return tree if uses_numpy() else jax.tree.map(jax.lax.optimization_barrier, tree)
