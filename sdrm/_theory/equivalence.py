"""The warning that Gaussian equivalence may not hold."""

import warnings

import jax
import jax.numpy as jnp
from jaxtyping import Array

from sdrm._model.layers import NonlinearLayer
from sdrm._model.model import Model, stages_of
from sdrm._numerics.arguments import is_traced

_LEAST_TRUSTED = 100


def warn_of_low_dimension(model: Model, stacklevel: int) -> None:
    """Warn if a concrete model feeds a nonlinear layer with inputs of low effective dimension."""
    if is_traced(model) or not any(isinstance(x, NonlinearLayer) for x in model.layers):
        return
    with jax.ensure_compile_time_eval():
        dimension = float(_least_effective_dimension(model))
    if dimension < _LEAST_TRUSTED:
        warnings.warn(
            f"the inputs of a NonlinearLayer have an effective dimension of {dimension:.3g}; below "
            f"{_LEAST_TRUSTED}, Gaussian equivalence can be off by 10% or more, so check the "
            "prediction with simulate",
            stacklevel=stacklevel + 1,
        )


@jax.jit
def _least_effective_dimension(model: Model) -> Array:
    pairs = zip(stages_of(model)[1], model.layers, strict=True)
    peaks = [jnp.max(x.concentration) for x, layer in pairs if isinstance(layer, NonlinearLayer)]
    return 1 / jnp.max(jnp.stack(peaks))
