"""What limits the error at each point of a grid, decided from the exact terms."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from sdrm._model.layers import AbstractLayer
from sdrm._model.model import Model
from sdrm._model.prediction import Prediction
from sdrm._model.task import Task
from sdrm._numerics.arithmetic import divide_or, shares
from sdrm._theory.predict import predict
from sdrm.scaling._asymptotics import Branch, Resolution, Term, asymptotic_slopes

# The first four are the bias under each `Resolution`. A failed solve has index -1.
LIMITS = (
    "signal",
    "width",
    "ridge",
    "feature noise",
    "feature variance",
    "label noise",
    "unsolved",
)
RESOLUTIONS = ("samples", "width", "ridge", "feature noise", "unsolved")


class Survey(NamedTuple):
    """Arrays over the grid. `terms` and both slopes have one more axis first."""

    limit: Array
    resolution: Array
    terms: Array
    dof: Array
    kappa: Array
    slopes: Array
    asymptotic_slopes: Array


# Optimizing this program would take longer than all its runs.
@jax.jit(compiler_options={"xla_backend_optimization_level": 0})
def survey(model: Model, ridge: Array, shifts: Array) -> Survey:
    """The model with its samples, all its widths and its ridge multiplied by exp(shifts)."""

    def layers_at(shift: Array) -> tuple[AbstractLayer, ...]:
        return tuple(
            eqx.tree_at(lambda layer: layer.width, layer, layer.width * jnp.exp(shift))
            for layer in model.layers[:-1]
        )

    def solve(shifts: Array) -> tuple[tuple[Array, Array], Prediction]:
        samples, ridges = model.layers[-1].width * jnp.exp(shifts[0]), ridge * jnp.exp(shifts[2])
        exact = predict(model.task, samples, ridges, layers_at(shifts[1]))
        return (exact.excess_error, exact.kappa), exact

    def moved(offsets: Array) -> tuple[tuple[Array, Array], Prediction]:
        return solve(shifts + offsets.reshape(3, *(1,) * (shifts.ndim - 1)))

    (d_error, d_kappa), exact = jax.jacfwd(moved, has_aux=True)(jnp.zeros(3))
    layers = layers_at(shifts[1])
    narrowest = functools.reduce(jnp.minimum, [layer.width for layer in layers], jnp.inf)
    narrow = narrowest < model.layers[-1].width * jnp.exp(shifts[0])
    terms = jnp.stack(
        [
            exact.bias + exact.var_data,
            exact.var_features + exact.var_data_features,
            exact.var_data_noise + exact.var_data_features_noise,
        ]
    )
    resolution = _resolution(exact, divide_or(d_kappa[..., 2], exact.kappa, 0.0), narrow)
    limit, term = _limit(model.task, exact, terms, resolution, narrow)
    slopes = divide_or(jnp.moveaxis(d_error, -1, 0), exact.excess_error, 0.0)
    asymptotic = asymptotic_slopes(model.task, layers, exact, Branch(term, resolution, narrow))
    # Neither a vanishing nor an infinite error has a slope.
    sloped = (exact.excess_error > 0) & (exact.excess_error < jnp.inf)
    return Survey(
        jnp.where(exact.ok, limit, -1),
        jnp.where(exact.ok, resolution, -1),
        terms,
        exact.dof1,
        exact.kappa,
        jnp.where(sloped, slopes, jnp.nan),
        jnp.where(sloped, asymptotic, jnp.nan),
    )


def _resolution(exact: Prediction, ridge_share: Array, narrow: Array) -> Array:
    """The largest share of κ. The ridge's is d log κ / d log λ.

    The rest divides as the units of the bottleneck that a change of κ frees: those of partly
    learned modes, and those that feature noise takes.
    """
    partial = jnp.maximum(exact.dof1 - exact.dof2, 0)
    size, noise = shares(partial, jnp.maximum(exact.dof_fit - exact.dof1, 0))
    return jnp.select(
        [ridge_share > (1 - ridge_share) * jnp.maximum(size, noise), noise > size, narrow],
        [Resolution.RIDGE, Resolution.FEATURE_NOISE, Resolution.WIDTH],
        Resolution.SAMPLES,
    )


def _limit(
    task: Task, exact: Prediction, terms: Array, resolution: Array, narrow: Array
) -> tuple[Array, Array]:
    """The index into `LIMITS`, and the term whose exponents hold deep in that regime."""
    # Behind a full layer, the bias and the variance over features have one cause: its width.
    full = narrow & (resolution != Resolution.RIDGE)
    missed = jnp.where(full, terms[0] + terms[1], jnp.maximum(terms[0], terms[1]))
    noisy, varied = (terms[2] > missed) | jnp.isinf(terms[2]), terms[1] > terms[0]
    # No ridge or width is to blame for power outside the inputs' span.
    unlearnable = task._power()[1] > (exact.bias + exact.var_features) / 2
    limit = jnp.select(
        [noisy, unlearnable, varied & ~full],
        [LIMITS.index(name) for name in ("label noise", "signal", "feature variance")],
        resolution,
    )
    term = jnp.select([noisy, varied | full], [Term.LABEL_NOISE, Term.FEATURE_VARIANCE], Term.BIAS)
    return limit, term
