"""A task and its layers, made ready to be solved at any grid of points."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from sdrm._model.layers import AbstractLayer, GaussianLayer, NonlinearLayer, as_layers
from sdrm._model.prediction import Status
from sdrm._model.spectrum import DIRECT_BUDGET, ListedSpectrum, Spectrum, as_spectrum
from sdrm._model.stages import AbstractStage, Inputs
from sdrm._model.task import Task
from sdrm._numerics.arguments import (
    NON_NEGATIVE_OR_INFINITE,
    POSITIVE,
    as_float,
    broadcast_shape,
    is_traced,
    screen,
)
from sdrm._numerics.chunks import map_points, vmapped_copies
from sdrm._numerics.modes import FEW_MODES
from sdrm._numerics.sums import AbstractSums, DirectSums
from sdrm._numerics.tabulate import listed_span, tabulate
from sdrm._theory.chain import Chain, covered, find_root, solution
from sdrm._theory.errors import errors

Method = Literal["auto", "direct", "table"]

# Points solved at once from tables: their intermediate arrays should stay in cache.
_CHUNK = 2**13
# A table costs about as much as this many terms of a direct sum at every Newton step.
_TABLE_COST = 2**15
_LOW_EFFECTIVE_DIMENSION = 100


class Model(NamedTuple):
    """A task and its stages' layers, of which the last samples the data."""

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
    model = Model(task, (*layers, sampling._simplified()))
    if any(isinstance(layer, NonlinearLayer) for layer in layers) and not is_traced(model):
        grid_shape(model)
        _warn_of_low_dimension(model)
    return model


def _gridded(model: Model) -> dict[str, Array]:
    """The model's numbers that may differ from point to point, by name."""
    arrays = {"samples": model.layers[-1].width, "noise": model.task.noise}
    for index, layer in enumerate(model.layers[:-1]):
        fields = vars(layer).items()
        arrays |= {f"features[{index}].{k}": v for k, v in fields if isinstance(v, jax.Array)}
    return arrays


def grid_shape(model: Model, **others: Array) -> tuple[int, ...]:
    """The shape that the model's numbers and the others broadcast to."""
    return broadcast_shape(**_gridded(model), **others)


def choose_tables(
    model: Model, method: Method, repeats: int = 1, **others: Array
) -> tuple[bool, ...]:
    """Whether to tabulate the task's sums and each layer's, if each point is solved `repeats` times."""
    if method not in ("auto", "direct", "table"):
        raise ValueError(f'method must be "auto", "direct" or "table", got {method!r}')
    size, points = math.prod(grid_shape(model, **others)), (_gridded(model), others)

    def worthwhile(spectrum: Spectrum | None, shared: Any, members: int) -> bool:
        if spectrum is None or method != "auto":
            return spectrum is not None and method == "table"
        solves = size * repeats * vmapped_copies(shared, points) // members
        if not isinstance(spectrum, ListedSpectrum):
            return solves > 500
        modes = len(spectrum.values)
        # Under jit, a vmap that is applied later cannot be seen; a large spectrum assumes one.
        many = solves * modes > _TABLE_COST + 4 * modes or (modes > 4096 and is_traced(points))
        return modes > FEW_MODES and many and _fits_table(spectrum)

    task = model.task
    choices = [worthwhile(task.spectrum, (task.spectrum, task.target_power), 1)]
    for layer in model.layers:
        if isinstance(layer, GaussianLayer) and layer._cut:
            shared = (layer.spectrum, layer.width)
            choices.append(worthwhile(layer.spectrum, shared, max(layer.width.size, 1)))
        else:
            spectrum = getattr(layer, "spectrum", None)
            choices.append(worthwhile(spectrum, spectrum, 1))
    return tuple(choices)


def _fits_table(spectrum: ListedSpectrum) -> bool:
    if is_traced(spectrum.values):
        return True
    values = np.asarray(spectrum.values)
    least = values.min(initial=np.inf, where=values > 0)
    return bool(np.log(values.max()) - np.log(least) < listed_span(values.dtype))


def prepare_sums(model: Model, tables: tuple[bool, ...]) -> tuple[AbstractSums | None, ...]:
    """The sums of the task and of each layer, tabulated where asked."""
    # Otherwise XLA folds a closed-over spectrum's table at compile time, very slowly.
    direct = jax.lax.optimization_barrier(
        [model.task._screened()[0]._direct(), *(layer._sums() for layer in model.layers)]
    )

    def build(sums: DirectSums) -> AbstractSums:
        return jax.lax.map(jax.checkpoint(tabulate), sums) if sums.top.ndim else tabulate(sums)

    return tuple(
        build(sums) if table and sums is not None else sums
        for sums, table in zip(direct, tables, strict=True)
    )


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


def solve(
    model: Model, sums: tuple[AbstractSums | None, ...], ridge: Array, fields: Sequence[str]
) -> dict[str, Array]:
    """The named outputs of `errors`, and the status, over the grid. All arrays share one dtype."""
    task_sums, *spectra = sums
    assert task_sums is not None
    task = model.task._screened()[0]
    stages, inputs, faults = stages_of(model)
    ridge, ridge_fault = screen(ridge, NON_NEGATIVE_OR_INFINITE)
    huge = jnp.max(inputs[-1].trace) * jnp.max(stages[-1].gain) * 16 / jnp.finfo(ridge.dtype).eps
    rank, unlearnable = task.spectrum.rank, task._power()[1]

    def solve_points(points: tuple) -> dict[str, Array]:
        stages, ridge, noise, faults = points
        fault = sum(faults)
        shape = jnp.broadcast_shapes(*(leaf.shape for leaf in jax.tree.leaves(points)))
        endless = jnp.isinf(ridge)
        chain = Chain(
            task_sums,
            rank,
            stages,
            tuple(spectra),
            jnp.where(endless, jax.lax.stop_gradient(huge), ridge),
        )
        root, sizes, converged = find_root(chain, shape)
        status = jnp.where(converged, Status.OK, Status.NOT_CONVERGED)
        status = jnp.where(covered(chain, root), status, Status.OUT_OF_RANGE)
        status = jnp.where(jnp.isnan(fault), Status.INVALID_INPUT, status).astype(jnp.int8)

        # The backward pass keeps only the root, and recomputes the rest.
        @jax.checkpoint
        def read(chain: Chain, noise: Array) -> dict[str, Array]:
            values = errors(chain, solution(chain, root, sizes), noise, unlearnable)
            for name in ("kappa", "kappa_data", "equivalent_ridge"):
                values[name] = jnp.where(endless, jnp.inf, values[name])
            return {name: values[name] for name in fields}

        failed = status != Status.OK
        values = read(chain, noise)
        return {k: jnp.where(failed, fault + jnp.nan, v) for k, v in values.items()} | {
            "status": status
        }

    cost = max(each.cost for each in sums if each is not None)
    points = (stages, ridge, task.noise, (*faults, ridge_fault))
    return map_points(solve_points, points, min(_CHUNK, -(-DIRECT_BUDGET // cost)))


@jax.jit
def _least_effective_dimension(model: Model) -> Array:
    inputs = stages_of(model)[1]
    nonlinear = [
        x
        for x, layer in zip(inputs, model.layers, strict=True)
        if isinstance(layer, NonlinearLayer)
    ]
    return 1 / jnp.max(jnp.stack([jnp.max(x.concentration) for x in nonlinear]))


def _warn_of_low_dimension(model: Model) -> None:
    with jax.ensure_compile_time_eval():
        dimension = float(_least_effective_dimension(model))
    if dimension < _LOW_EFFECTIVE_DIMENSION:
        warnings.warn(
            f"the inputs of a NonlinearLayer have an effective dimension of {dimension:.3g}; below "
            f"{_LOW_EFFECTIVE_DIMENSION}, Gaussian equivalence can be off by 10% or more, so check "
            "the prediction with simulate",
            stacklevel=4,
        )
