"""The risk of a ridge readout as a loss, for use inside a training step."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from sdrm._backend.arguments import as_float, as_scalar, cast, common_dtype
from sdrm._backend.rules import NON_NEGATIVE, Numbers, screen
from sdrm._ridge.dataset import prepare
from sdrm._ridge.solve import Design, at_least, by_cholesky

# In multiples of eps times the trace: the ridge that keeps a Cholesky factor real.
_LEAST_RIDGE = 16


def risk_loss(
    x: Float[ArrayLike, "P D"],
    y: Numbers,
    ridge: ArrayLike,
    *,
    mask: Bool[ArrayLike, " P"] | None = None,
    classes: bool | int = False,
    intercept: bool = False,
    criterion: Literal["loo", "gcv"] = "loo",
) -> Float[Array, ""]:
    r"""The estimated test error of a ridge readout fitted to this batch, as one number.

    It equals `estimate_risk(x, y, ridge).loo` (or `.gcv`) but costs one Cholesky factorization
    of size min(P, D). Traceable, with finite gradients for dead or duplicate features. Half
    precision is promoted to float32.

    A ridge below $16\,\varepsilon \operatorname{tr} X^\top X / P$, with $\varepsilon$ the dtype's
    precision, is raised to that value and keeps its gradient. A ridge tuned on batches of $B$ rows
    suits a fit to $B$ rows; for a fit to $P$ rows, start from `ridge * B / P`.

    Args:
        x: Features, one row per sample. With a label or a row of targets for each token, as in
            shapes (batch, length, D) and (batch, length), every token is a row.
        y: Targets of shape (P,) or (P, outputs), or integer labels.
        ridge: λ, one number.
        mask: True for real rows and false for padding, which may hold anything. A batch of
            padding alone has zero loss.
        classes: The number of classes, if `y` holds labels 0, 1, ... to be fitted one-hot.
        intercept: Whether the readout has an unpenalized constant.
        criterion: Exact leave-one-out, or generalized cross-validation.
    """
    if criterion not in ("loo", "gcv"):
        raise ValueError(f'criterion must be "loo" or "gcv", got {criterion!r}')
    if _has_tokens(x, y, classes):
        tokens = np.ndim(x) - 1
        x, y, mask = (_as_rows(name, v, tokens) for name, v in (("x", x), ("y", y), ("mask", mask)))
    present = None
    if mask is not None:
        present = as_float("mask", mask) != 0
        x, y = _without_padding("x", x, present), _without_padding("y", y, present)
    data, ridge = prepare(x, y, classes=classes), as_scalar("ridge", ridge, NON_NEGATIVE)
    present = jnp.ones(data.samples, bool) if present is None else present
    x, y, ridge = cast((data.x, data.y, ridge), common_dtype(data.x, ridge))
    return _loss(x, y, ridge, present, bool(intercept), criterion)


def _has_tokens(x: ArrayLike, y: Numbers, classes: bool | int) -> bool:
    leading, shape = np.shape(x)[:-1], np.shape(y)
    if len(leading) < 2 or shape[: len(leading)] != leading:
        return False
    # Float targets of shape (P, C) go with images of shape (P, C, width).
    whole = jnp.issubdtype(getattr(y, "dtype", int), jnp.integer)
    return len(shape) > 2 or (bool(classes) and (whole or classes not in (True, *shape[1:2])))


def _as_rows(name: str, value: Numbers | None, axes: int) -> Any:
    return None if value is None else as_float(name, value).reshape(-1, *np.shape(value)[axes:])


def _without_padding(name: str, rows: Numbers, present: Array) -> Array:
    rows = as_float(name, rows)
    if present.ndim != 1 or present.shape != rows.shape[:1]:
        raise ValueError(
            f"mask must have one entry per row of {name}, got shapes {present.shape}, {rows.shape}"
        )
    return jnp.where(jnp.expand_dims(present, range(1, rows.ndim)), rows, 0)


@functools.partial(jax.jit, static_argnames=("intercept", "criterion"))
def _loss(
    x: Array, y: Array, ridge: Array, present: Array, intercept: bool, criterion: str
) -> Array:
    design = Design.of(x, y, False, intercept, present)
    trace = jnp.sum(design.matrix**2) / len(x)
    floor = jnp.where(trace > 0, _LEAST_RIDGE * jnp.finfo(x.dtype).eps * trace, 1)
    ridge, fault = screen(ridge, NON_NEGATIVE)
    fits = by_cholesky(design, at_least(ridge, floor)[None], loo=True)
    return getattr(fits, criterion).sum() + fault
