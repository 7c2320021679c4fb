"""The exponents that a regime tends to, for a power-law task.

Up to constants the excess error is κ^(2 min(r, 1)) + κ^(2 min(r, 1/2)) V + σ² (M + M̄ V) / P, where
M modes are learned, M̄ counts those spent on feature noise too, and V is the variance that the
layers add. The exact solution says which branch of each holds; here they are only differentiated.
Every slope has a first axis of three: by log samples, log width and log ridge.
"""

import enum
from typing import NamedTuple

from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._model.layers import AbstractLayer, Growth
from sdrm._model.prediction import Prediction
from sdrm._model.spectrum import PowerLawSpectrum
from sdrm._model.target import PowerLawTarget
from sdrm._model.task import Task


class Term(enum.IntEnum):
    """The parts of the excess error, each with its share of the variance over data."""

    BIAS = 0
    FEATURE_VARIANCE = 1
    LABEL_NOISE = 2


class Resolution(enum.IntEnum):
    """What sets κ, and with it the last mode that is learned."""

    SAMPLES = 0
    WIDTH = 1
    RIDGE = 2
    FEATURE_NOISE = 3


class Branch(NamedTuple):
    """Where the exact solution lies."""

    term: Array
    resolution: Array
    narrow: Array  # whether a layer is narrower than the samples
    stopped: Array  # whether the ridge stands for the end of training


def asymptotic_slopes(
    task: Task, layers: tuple[AbstractLayer, ...], exact: Prediction, branch: Branch
) -> Array:
    """The slopes of the log excess error deep in each point's regime; NaN where none is known."""
    spectrum, target = task.spectrum, task.target_power
    growths = [growth for i, layer in enumerate(layers) if (growth := layer._growth(i == 0))]
    if (
        not isinstance(spectrum, PowerLawSpectrum)
        or not isinstance(target, PowerLawTarget)
        or len(growths) < len(layers)
    ):
        return xp.full((3, *exact.kappa.shape), xp.nan)
    samples, width, ridge = xp.eye(3).reshape(3, 3, *(1,) * exact.kappa.ndim)
    capacity, source = spectrum.exponent, target.source
    # Past either end of the spectrum, no mode is learned or all are.
    least, top = spectrum._range()
    regions = [exact.kappa > top, exact.kappa < least]
    # Below capacity 1 the many faint modes act together, as a ridge of trace / samples does.
    steepness = xp.maximum(capacity, 1)
    dof_power = xp.select(regions, [1.0, 0.0], 1 / steepness)
    dof2_power = xp.select(regions, [2.0, 0.0], xp.minimum(1 / capacity, 2))
    bias_power = xp.select(regions, [0.0, 2.0], 2 * xp.clip(source, 0, 1))
    # Training forgets the learned modes exponentially, so its bias does not saturate as a ridge's.
    unsaturated = xp.select(regions, [0.0, xp.nan], 2 * xp.maximum(source, 0))
    bias_power = xp.where(branch.stopped, unsaturated, bias_power)
    spread_power = xp.select(regions, [-1.0, 1.0], 2 * xp.clip(source, -0.5, 0.5))

    gain, noise = (slope * width for slope in _gain_and_noise_slopes(growths))
    bottleneck = xp.where(branch.narrow, width, samples)
    # Weights that fall faster than 1/k steepen the spectrum that the ridge sees.
    steepening = sum(xp.maximum(_weight_exponent(each) - 1, 0) for each in growths)
    kappa = xp.select(
        [branch.resolution == Resolution.RIDGE, branch.resolution == Resolution.FEATURE_NOISE],
        [(ridge - gain) / (1 + steepening * dof_power), noise - bottleneck],
        -steepness * bottleneck,
    )
    dof = xp.where(exact.dof_fit > 2 * exact.dof1, noise - kappa, -dof_power * kappa)
    variance = _layer_variance_slopes(layers, growths, exact.dof_fit, dof, width)
    through_features = exact.var_data_features_noise > exact.var_data_noise
    return xp.select(
        [branch.term == Term.BIAS, branch.term == Term.FEATURE_VARIANCE],
        [bias_power * kappa, spread_power * kappa + variance],
        xp.where(through_features, dof + variance, -dof2_power * kappa) - samples,
    )


def _weight_exponent(growth: Growth) -> Array | float:
    return 0.0 if growth.weight_exponent is None else growth.weight_exponent


def _gain_and_noise_slopes(growths: list[Growth]) -> tuple[Array | float, float]:
    """The powers of the width in the layers' gain, and in the feature noise over that gain."""
    whole, fractional, noises = 0, 0.0, set()
    for growth in growths:
        if growth.gain_power is None:
            whole, fractional = 0, 0.0
        else:
            whole += growth.gain_power
            fractional -= xp.minimum(_weight_exponent(growth), 1)
        if growth.noisy:
            noises.add(0 if growth.gain_power is None else 1 - whole)
    structured = any(growth.weight_exponent is not None for growth in growths)
    return whole + fractional, noises.pop() if len(noises) == 1 and not structured else xp.nan


def _layer_variance_slopes(
    layers: tuple[AbstractLayer, ...],
    growths: list[Growth],
    dof: Array,
    dof_slopes: Array,
    width_slopes: Array,
) -> Array:
    """The slopes of V, which is that of the layer that adds the most."""
    largest, slopes = -xp.inf, xp.zeros_like(dof_slopes)
    for layer, growth in zip(layers, growths, strict=True):
        exponent = xp.clip(_weight_exponent(growth), 0.5, 1)
        # A layer adds (M̄/N)^c once the fit reaches past its strongest columns, else M̄/N^(2-2α).
        reached = dof > layer.width ** (1 - exponent)
        dof_power = xp.where(reached, 1 / exponent - 1, 1)
        width_power = xp.where(reached, dof_power, 2 - 2 * exponent)
        size = dof_power * xp.log(dof) - width_power * xp.log(layer.width)
        own = dof_power * dof_slopes - width_power * width_slopes
        largest, slopes = xp.maximum(size, largest), xp.where(size >= largest, own, slopes)
    return slopes
