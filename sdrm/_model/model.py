"""A task and its layers together: checked once, for the theory and the simulator alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jaxtyping import Array

from sdrm._model.layers import AbstractLayer, GaussianLayer, as_layers
from sdrm._model.spectrum import Spectrum, as_spectrum
from sdrm._model.stages import AbstractStage, Inputs
from sdrm._model.task import Task
from sdrm._numerics.arguments import POSITIVE, as_float, broadcast_shape


class Model(NamedTuple):
    """A task and its layers, of which the last stands for the sampling of data."""

    task: Task
    layers: tuple[AbstractLayer, ...]


def checked_model(
    task: Task, samples: Any, features: Sequence[AbstractLayer], sample_correlation: Spectrum | None
) -> Model:
    """The model, with every concrete argument checked."""
    if not isinstance(task, Task):
        raise ValueError(f"task must be a Task, got {type(task).__name__}")
    layers = as_layers(features, task.spectrum)
    correlation = as_spectrum("sample_correlation", sample_correlation)
    sampling = GaussianLayer(as_float("samples", samples, POSITIVE), spectrum=correlation)
    return Model(task, (*layers, sampling._simplified()))


def layer_numbers(layer: AbstractLayer) -> dict[str, Array]:
    """The fields of a layer that may differ from point to point of a grid."""
    return {name: value for name, value in vars(layer).items() if isinstance(value, jax.Array)}


def gridded(model: Model) -> dict[str, Array]:
    """The model's numbers that may differ from point to point, by name."""
    arrays = {"samples": model.layers[-1].width, "noise": model.task.noise}
    for index, layer in enumerate(model.layers[:-1]):
        arrays |= {f"features[{index}].{name}": v for name, v in layer_numbers(layer).items()}
    return arrays


def grid_shape(model: Model, **others: Array) -> tuple[int, ...]:
    """The shape that the model's numbers and the others broadcast to."""
    return broadcast_shape(**gridded(model), **others)


def stages_of(model: Model) -> tuple[tuple[AbstractStage, ...], list[Inputs], list[Array]]:
    """Each layer's stage, the covariance that enters it, and the task's and each layer's fault."""
    task, fault = model.task._screened()
    spectrum = task.spectrum
    inputs = [Inputs(spectrum.dim, spectrum.trace, 1 / spectrum.effective_dimension)]
    stages, faults = [], [fault]
    for layer in model.layers:
        stage, layer_fault = layer._stage(inputs[-1])
        stages.append(stage)
        inputs.append(stage.outputs(inputs[-1]))
        faults.append(layer_fault)
    return tuple(stages), inputs[:-1], faults
