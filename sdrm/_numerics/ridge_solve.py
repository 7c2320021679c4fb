"""The errors of one ridge fit by a Cholesky solve, whose derivatives exist at any spectrum."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Bool, Float

from sdrm._numerics.arithmetic import divide, divide_or, matmul


class FitErrors(NamedTuple):
    """What a ridge fit tells of itself; `RidgePath` defines each."""

    gcv: Array
    loo: Array
    train_error: Array
    kappa: Array
    degrees_of_freedom: Array


def at_least(ridge: Array, floor: Array) -> Array:
    """The larger of the two, keeping its slope in `ridge` so that an optimizer can climb back."""
    slope = ridge - jax.lax.stop_gradient(ridge)
    return jax.lax.stop_gradient(jnp.maximum(ridge, floor)) + slope


def centred(rows: Array, present: Bool[Array, " P"], intercept: bool) -> Array:
    """The rows with the absent ones zeroed, and less their mean if there is an intercept."""
    rows = jnp.where(present[:, None], rows, 0)
    if not intercept:
        return rows
    return jnp.where(present[:, None], rows - rows.sum(axis=0)[None] / _count(present, rows), 0)


def feature_errors(
    x: Float[Array, "P D"],
    y: Float[Array, "P C"],
    ridge: Float[Array, ""],
    present: Bool[Array, " P"],
    intercept: bool,
) -> FitErrors:
    """The errors of a fit to the present rows of `x`, by the smaller of its two square matrices."""
    x = centred(x, present, intercept)
    if x.shape[1] >= len(x):
        return gram_errors(matmul(x, x.T), y, ridge, present, intercept)
    y, count = centred(y, present, intercept), _count(present, x)
    unit = _unit(jnp.sum(x**2) / count, ridge)
    x = x / (jnp.sqrt(unit) * jnp.sqrt(count))
    covariance = matmul(x.T, x) + divide(ridge, unit) * jnp.eye(x.shape[1], dtype=x.dtype)
    whitened = solve_triangular(jnp.linalg.cholesky(covariance), x.T, lower=True)
    residuals = y - matmul(whitened.T, matmul(whitened, y))
    slack = 1 - intercept / count - jnp.sum(whitened**2, axis=0)
    return _errors(residuals, slack, jnp.ones_like(ridge), ridge, present, intercept)


def gram_errors(
    gram: Float[Array, "P P"],
    y: Float[Array, "P C"],
    ridge: Float[Array, ""],
    present: Bool[Array, " P"],
    intercept: bool,
) -> FitErrors:
    """The errors of a fit to the present rows of a Gram matrix."""
    gram = centred(centred(gram, present, intercept).T, present, intercept)
    y, count = centred(y, present, intercept), _count(present, gram)
    unit = _unit(jnp.trace(gram) / count, ridge)
    shift, identity = divide(ridge, unit), jnp.eye(len(gram), dtype=gram.dtype)
    # Centring leaves the constant vector in the null space: lift it, and take it out afterwards.
    constant = intercept * jnp.outer(present, present).astype(gram.dtype) / count
    matrix = gram / count / unit + constant + jnp.diag(jnp.where(present, shift, 1))
    inverse = cho_solve((jnp.linalg.cholesky(matrix), True), identity) - constant / (1 + shift)
    return _errors(matmul(inverse, y), jnp.diagonal(inverse), shift, unit, present, intercept)


def _count(present: Array, like: Array) -> Array:
    return jnp.maximum(present.sum(), 1).astype(like.dtype)


def _unit(trace: Array, ridge: Array) -> Array:
    return jax.lax.stop_gradient(jnp.where(trace + ridge > 0, trace + ridge, 1))


def _errors(
    residuals: Array, slack: Array, factor: Array, unit: Array, present: Array, intercept: bool
) -> FitErrors:
    """From residuals and one minus leverages, both divided by `factor`, which is ridge/`unit`."""
    count = _count(present, slack)
    slack = jnp.maximum(slack, jnp.finfo(slack.dtype).eps)
    total = jnp.sum(slack, where=present)
    squares = jnp.where(present, jnp.sum(residuals**2, axis=1), 0)
    return FitErrors(
        gcv=divide_or(count * squares.sum(), total**2, 0.0),
        loo=divide(squares, slack**2).sum() / count,
        train_error=factor**2 * squares.sum() / count,
        kappa=unit * divide_or(count - intercept, total, 0.0),
        degrees_of_freedom=count - intercept - factor * total,
    )
