"""The warnings that Gaussian equivalence may not hold."""

import warnings

import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.dispatch import dispatched
from sdrm._backend.rules import AnyArray, is_traced
from sdrm._model.model import Model, stages_of

_LEAST_TRUSTED = 100
_MOST_LEARNED = 0.1


def warn_of_low_dimension(model: Model, stacklevel: int) -> None:
    """Warn if a concrete model feeds a nonlinear layer with inputs of low effective dimension."""
    if all(layer._linear for layer in model.layers) or is_traced(model) or xp.is_stepping():
        return
    dimension = 1 / max(float(_largest_concentration(model)), 1e-300)
    if dimension < _LEAST_TRUSTED:
        warnings.warn(
            f"the inputs of a NonlinearLayer have an effective dimension of {dimension:.3g}; "
            f"below {_LEAST_TRUSTED}, Gaussian equivalence can be off by 10% or more, so check the "
            "prediction with simulate",
            stacklevel=stacklevel + 1,
        )


def warn_of_higher_degrees(model: Model, ridge: Array | float, stacklevel: int) -> None:
    """Warn if a concrete fit is large enough to learn what the theory counts as feature noise."""
    if (
        all(layer._linear for layer in model.layers)
        or is_traced((model, ridge))
        or xp.is_stepping()
    ):
        return
    learned, concentration = map(float, _learned_noise(model, ridge))
    # Below the least trusted dimension, there is a warning already.
    if learned > _MOST_LEARNED and concentration * _LEAST_TRUSTED <= 1:
        warnings.warn(
            f"the samples and the width suffice to learn up to {learned:.0%} of a NonlinearLayer's "
            "nonlinear part, which Gaussian equivalence counts as noise; raise the layer's "
            "degrees, as in degrees=4, or check the prediction with simulate",
            stacklevel=stacklevel + 1,
        )


@dispatched(work=lambda *_: 0)
def _learned_noise(model: Model, ridge: AnyArray) -> tuple[Array, Array]:
    """A bound on the share of any layer's noise that a fit learns; the largest concentration."""
    stages, inputs, _ = stages_of(model)
    size, worst = xp.asarray(np.inf), 0.0
    for layer, stage, entering in reversed(list(zip(model.layers, stages, inputs, strict=True))):
        size, learned = xp.minimum(size, stage.width), 0.0
        for share, variance, dim in layer._overlooked(entering):
            above_ridge = variance / (variance + dim * xp.maximum(ridge, 0))
            learned = learned + share * xp.fmin(size / dim, xp.nan_to_num(above_ridge))
        worst, ridge = xp.maximum(worst, xp.max(learned, initial=0)), ridge / stage.gain
    return xp.asarray(worst), _largest_concentration(model)


@dispatched(work=lambda *_: 0)
def _largest_concentration(model: Model) -> Array:
    pairs = zip(*stages_of(model)[:2], strict=True)
    peaks = [xp.max(x.concentration, initial=0) for stage, x in pairs if stage.linearized]
    return xp.max(xp.asarray([0.0, *peaks]))
