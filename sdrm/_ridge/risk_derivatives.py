"""The errors along a ridge path, with derivatives of any order at any spectrum.

Values, and derivatives in the ridge, come from the decomposition at little cost per ridge.
Derivatives in the data cannot pass through eigenvectors, which have none where eigenvalues repeat.
They come from a Cholesky solve for each ridge, and cost nothing unless they are asked for.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, ArrayLike, Float, PyTree

from sdrm._backend import namespace as xp
from sdrm._backend.chunks import in_chunks
from sdrm._backend.derivatives import custom_jvp
from sdrm._numerics.eigen import EIGENVALUE_ROUND_OFF
from sdrm._ridge.path import RidgePath
from sdrm._ridge.solve import Design, at_least, by_cholesky

_ENTRIES_AT_ONCE = 2**22


class FitErrors(NamedTuple):
    """What a ridge fit tells of itself, summed over outputs."""

    gcv: Array
    loo: Array
    train_error: Array
    kappa: Array
    degrees_of_freedom: Array


def over_ridges(function: Callable[[Any], PyTree], ridges: ArrayLike, entries: int) -> PyTree:
    """function(ridges), in bounded memory, if it holds `entries` numbers for each."""
    return in_chunks(function, ridges, _ENTRIES_AT_ONCE // entries)


@functools.partial(custom_jvp, static=2)
def path_errors(
    order: int, linear: bool, path: RidgePath, inputs: Array, y: Array, ridges: Float[Array, " L"]
) -> FitErrors:
    """The errors' `order`-th derivative in the ridge. `path` must decompose `inputs` and `y`."""

    def errors(ridge: Array) -> FitErrors:
        return FitErrors(
            gcv=path.gcv(ridge),
            loo=xp.sum(path.loo_residuals(ridge) ** 2, axis=(-2, -1)) / path.samples,
            train_error=path.train_error(ridge),
            kappa=path.kappa(ridge),
            degrees_of_freedom=path.degrees_of_freedom(ridge),
        )

    return over_ridges(_derivative(errors, order), ridges, y.size)


def _path_errors_jvp(order: int, linear: bool, primals: PyTree, tangents: PyTree) -> PyTree:
    (path, inputs, y, ridges), (_, d_inputs, d_y, d_ridges) = primals, tangents
    value = path_errors(order, linear, *primals)
    parts = []
    if not isinstance(d_ridges, SymbolicZero):
        slopes = path_errors(order + 1, linear, *primals)
        parts.append(jax.tree.map(lambda slope: slope * d_ridges, slopes))
    solved = functools.partial(_solved_errors, order, linear, path, ridges)
    if not isinstance(d_inputs, SymbolicZero):
        parts.append(jax.jvp(lambda inputs: solved(inputs, y), (inputs,), (d_inputs,))[1])
    if not isinstance(d_y, SymbolicZero):
        parts.append(jax.jvp(lambda y: solved(inputs, y), (y,), (d_y,))[1])
    return value, jax.tree.map(lambda like, *terms: sum(terms, jnp.zeros_like(like)), value, *parts)


path_errors.defjvp(_path_errors_jvp, symbolic_zeros=True)


def _solved_errors(
    order: int, linear: bool, path: RidgePath, ridges: Array, inputs: Array, y: Array
) -> FitErrors:
    design, floor = Design.of(inputs, y, not linear, path.intercept), _least_solvable_ridge(path)

    def errors(ridges: Array) -> FitErrors:
        fits = by_cholesky(design, at_least(ridges, floor), loo=True)
        summed = [x.sum(-1) for x in (fits.gcv, fits.loo, fits.train_error) if x is not None]
        return FitErrors._make([*summed, fits.kappa, fits.degrees_of_freedom])

    return over_ridges(_derivative(errors, order), ridges, path.basis.size)


def _least_solvable_ridge(path: RidgePath) -> Array:
    """Zero for a regular matrix; else midway, in logs, from round-off to its least eigenvalue."""
    eps = jnp.finfo(path.eigenvalues.dtype).eps
    noise = jnp.maximum(path.resolution, EIGENVALUE_ROUND_OFF * eps * path.eigenvalues[-1])
    if len(path.eigenvalues) < path.samples:
        singular = jnp.any(path.eigenvalues <= noise) | jnp.any(path.slack == 0)
    else:
        singular = path.nullity > 0
    midway = jnp.sqrt(noise) * jnp.sqrt(jnp.maximum(path.smallest, noise))
    return jnp.where(singular, jnp.where(noise > 0, midway, 1), 0)


def _derivative(function: Callable[[Array], PyTree], order: int) -> Callable[[Array], PyTree]:
    if not order:
        return function
    return lambda x: jax.jvp(_derivative(function, order - 1), (x,), (jnp.ones_like(x),))[1]
