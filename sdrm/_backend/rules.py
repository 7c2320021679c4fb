"""What an argument must satisfy: a concrete bad value is refused, and a traced one marked."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, PyTree
from numpy.typing import ArrayLike as NumpyLike

from sdrm._backend import namespace as xp
from sdrm._backend.devices import stays_on_device


class Rule(NamedTuple):
    """A condition on every entry of an argument. `holds` takes NumPy and JAX arrays alike."""

    wording: str
    holds: Callable[[Any], Any]


FINITE = Rule("finite", lambda x: abs(x) < np.inf)
POSITIVE = Rule("positive and finite", lambda x: (x > 0) & (x < np.inf))
NON_NEGATIVE = Rule("finite and not negative", lambda x: (x >= 0) & (x < np.inf))
POSITIVE_OR_INFINITE = Rule("positive", lambda x: x > 0)
NON_NEGATIVE_OR_INFINITE = Rule("zero or positive", lambda x: x >= 0)
AT_LEAST_ONE = Rule("at least 1 and finite", lambda x: (x >= 1) & (x < np.inf))
AT_LEAST_ONE_OR_INFINITE = Rule("at least 1", lambda x: x >= 1)

# What users may pass for real numbers: Python's, nested lists, or any library's arrays.
Numbers = ArrayLike | NumpyLike
# NumPy's or JAX's, whichever the call runs on. Eager code hands its arrays to `xp` code as this.
AnyArray: TypeAlias = Any


def is_traced(tree: PyTree) -> bool:
    """Whether any leaf is being traced by `jit`, `vmap` or `grad`, so has no value to inspect."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def require(name: str, value: Numbers, rule: Rule) -> None:
    """Raise a `ValueError` naming the first entry that breaks the rule. Traced values pass."""
    if is_traced(value) or (stays_on_device(value) and everywhere(rule.holds, value)):
        return
    values = np.asarray(value)
    good = np.asarray(rule.holds(values))
    if not good.all():
        index = np.unravel_index(np.argmin(good), good.shape)
        entry = np.broadcast_to(values, good.shape)[index]
        where = f" at index {', '.join(map(str, index))}" if index else ""
        raise ValueError(f"{name} must be {rule.wording}, got {entry:g}{where}")


def everywhere(holds: Callable[[Any], Any], value: Numbers) -> bool:
    """Whether a condition holds for every entry of a concrete value, wherever that lies."""
    if not stays_on_device(value):
        return bool(np.all(holds(np.asarray(value))))
    with jax.ensure_compile_time_eval():
        return bool(holds(value).all())


def screen(value: Array, rule: Rule, stand_in: Array | float = 1.0) -> tuple[Array, Array]:
    """The traced counterpart of `require`: a safe value to compute with, and its fault.

    The fault is 0 for a good entry and NaN for a bad one, and so is its derivative. Added to a
    result, it marks that point without spoiling the gradient of a parameter that others share.
    """
    good = rule.holds(value := xp.asarray(value))
    mark = xp.where(good, 0, xp.full_like(value, np.nan))
    return xp.where(good, value, stand_in), xp.where(good, 0, value) * mark


def require_eager(function: str, *arguments: PyTree) -> None:
    """Refuse traced arguments to a function that needs their values."""
    if is_traced(arguments):
        raise ValueError(f"{function} is eager: call it outside jit, vmap and grad")
