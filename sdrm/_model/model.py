"""A task and its layers together: checked once, for the theory and the simulator alike."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, broadcast_shape, replaced
from sdrm._backend.rules import (
    NON_NEGATIVE,
    POSITIVE,
    POSITIVE_OR_INFINITE,
    AnyArray,
    Numbers,
    screen,
)
from sdrm._model.layers import AbstractLayer, GaussianLayer, as_layers
from sdrm._model.spectrum import Spectrum, as_spectrum
from sdrm._model.stages import AbstractStage, LayerInputs
from sdrm._model.task import Task


class Model(NamedTuple):
    """A task and its layers, of which the last stands for the sampling of data."""

    task: Task
    layers: tuple[AbstractLayer, ...]


def checked_model(
    task: Task,
    samples: Numbers,
    features: Sequence[AbstractLayer],
    sample_correlation: Spectrum | None,
) -> Model:
    """The model, with every concrete argument checked."""
    if not isinstance(task, Task):
        raise ValueError(f"task must be a Task, got {type(task).__name__}")
    layers = as_layers(features, task.spectrum)
    correlation = as_spectrum("sample_correlation", sample_correlation)
    samples = as_float("samples", samples, POSITIVE_OR_INFINITE)
    sampling = GaussianLayer(samples, spectrum=correlation)._simplified()
    return Model(task._bare(), (*layers, sampling))


def layer_numbers(layer: AbstractLayer) -> dict[str, AnyArray]:
    """The fields of a layer that may differ from point to point of a grid."""
    return {name: x for name, x in vars(layer).items() if isinstance(x, jax.Array | np.ndarray)}


def gridded(model: Model) -> dict[str, Array]:
    """The model's numbers that may differ from point to point, by name."""
    arrays = {"samples": model.layers[-1].width, "noise": model.task.noise}
    for index, layer in enumerate(model.layers[:-1]):
        arrays |= {f"features[{index}].{name}": v for name, v in layer_numbers(layer).items()}
    return arrays


def grid_shape(model: Model, **others: AnyArray) -> tuple[int, ...]:
    """The shape that the model's numbers and the others broadcast to."""
    return broadcast_shape(**gridded(model), **others)


def endless_sizes(like: Array) -> tuple[float, float]:
    """The width and the sample count that stand for infinity: exact, if far above any n."""
    return (1e100, 1e130) if xp.precision(like).bits == 64 else (1e20, 1e28)


def stages_of(model: Model) -> tuple[tuple[AbstractStage, ...], list[LayerInputs], list[Array]]:
    """Each layer's stage, the covariance that enters it, and the task's and each layer's fault."""
    task, fault = model.task._screened()
    stages, inputs, faults = stages_from(inputs_of(task.spectrum), model.layers)
    return stages, inputs, [fault, *faults]


def inputs_of(spectrum: Spectrum) -> LayerInputs:
    dim, _, trace, concentration = spectrum._summary()
    return LayerInputs(dim, trace, concentration)


def stages_from(
    first: LayerInputs, layers: Sequence[AbstractLayer]
) -> tuple[tuple[AbstractStage, ...], list[LayerInputs], list[Array]]:
    """As `stages_of`, from what enters the first layer. Every stage is valid to compute with."""
    stages, inputs, faults = [], [first], []
    for index, layer in enumerate(layers):
        inputs += [stages[-1]._outputs(inputs[-1])] if stages else []
        layer, fault = layer._screened(endless_sizes(first.trace)[index == len(layers) - 1])
        stage = jax.tree.map(xp.asarray, layer.stage(inputs[-1]))
        fields = {}
        for name, rule, stand_in in (("gain", POSITIVE, 1.0), ("noise", NON_NEGATIVE, 0.0)):
            if (value := getattr(stage, name)) is not None:
                fields[name], own = screen(value + xp.zeros_like(first.trace), rule, stand_in)
                fault = fault + own
        stages.append(replaced(stage, **fields))
        faults.append(fault)
    return tuple(stages), inputs, faults
