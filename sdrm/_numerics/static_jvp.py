"""`jax.custom_jvp` as a decorator for functions whose first arguments are static."""

from collections.abc import Callable
from typing import TypeVar, cast

import jax

Result = TypeVar("Result")


def custom_jvp(*, static: int) -> Callable[[Callable[..., Result]], jax.custom_jvp[Result]]:
    """Keeps the result's type, which jax 0.11 loses by choosing between two wrapper classes."""

    def decorate(function: Callable[..., Result]) -> jax.custom_jvp[Result]:
        wrapped = jax.custom_jvp(function, nondiff_argnums=tuple(range(static)))
        return cast("jax.custom_jvp[Result]", wrapped)

    return decorate
