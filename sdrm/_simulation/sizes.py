"""From a model over a grid to the problem at each of its sizes."""

import functools
import itertools
import math
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PyTree

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_count, common_dtype, shape_of
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.dispatch import dispatched, eager
from sdrm._backend.rules import is_traced
from sdrm._model.layers import AbstractLayer, DrawnLayer, comparable_layers
from sdrm._model.leading_modes import drawn_dim, leading_modes
from sdrm._model.model import Model, stages_of
from sdrm._model.spectrum import PowerLawSpectrum, Spectrum
from sdrm._model.stages import LayerInputs
from sdrm._model.task import SphereTask
from sdrm._numerics.samplers import NAMED_SAMPLERS, Sampler, gaussian
from sdrm._simulation.grid import Size, taken
from sdrm._simulation.layered import LayeredProblem
from sdrm._simulation.problem import AbstractProblem
from sdrm._simulation.spherical import SphericalProblem

_LARGEST_WHOLE_LAW = 20_000


class Shapes(NamedTuple):
    """What fixes the shapes of one problem."""

    samples: int
    widths: tuple[int, ...]
    dim: int
    cut: bool  # whether a power law has modes beyond `dim`
    test_samples: int  # zero if the error is exact


def sizes_of(
    model: Model, entries: Sampler, dim: int | None, test_samples: int, tested: bool = False
) -> tuple[list[Size], tuple[int, ...]]:
    """The sizes of a model whose arrays share a dtype, and the shape of their grid.

    With `tested`, even a linear model draws a test set.
    """
    if isinstance(model.task, SphereTask) and (
        model.layers[:-1] or _correlation(model) is not None
    ):
        raise ValueError("a task on the sphere is simulated with no layers or sample_correlation")
    layers, dtype = model.layers, common_dtype(model)
    layers = comparable_layers(layers, dtype)
    numbers, others = eqx.partition(layers, _gridded(layers))
    structure = shape_of(numbers)
    # Label noise is left for later, since one fit serves every level of it.
    task = eqx.tree_at(lambda task: task.noise, model.task, np.zeros((), dtype))
    models = [
        Model(task, eqx.combine(taken(numbers, structure, index), others))
        for index in range(math.prod(structure))
    ]
    test_samples = as_count("test_samples", test_samples)
    if not (isinstance(task, SphereTask) or _is_nonlinear(models[0], dim) or tested):
        test_samples = 0
    return [_size(each, _shapes(each, dim, test_samples), entries) for each in models], structure


def drawn_dimension(model: Model, dim: int | None) -> int:
    """How many modes are drawn at the model's largest samples and widths."""
    narrowest = min(int(np.max(np.asarray(layer.width))) for layer in model.layers)
    spectrum = model.task.spectrum
    if isinstance(spectrum, PowerLawSpectrum) and dim is None and _is_long(spectrum):
        dim = max(1024, 8 * narrowest)
    return drawn_dim(spectrum, dim)


def _gridded(layers: tuple[AbstractLayer, ...]) -> PyTree[bool]:
    """Which leaves vary over the grid: a layer's own arrays, not its spectrum's or law's."""

    def is_whole(node: object) -> bool:
        return isinstance(node, eqx.Module) and not isinstance(node, AbstractLayer)

    return jax.tree.map(eqx.is_array, layers, is_leaf=is_whole)


def _correlation(model: Model) -> Spectrum | None:
    return getattr(model.layers[-1], "spectrum", None)


def _length(spectrum: Spectrum) -> float:
    assert isinstance(spectrum, PowerLawSpectrum)
    known = spectrum.size is not None and not is_traced(spectrum.size)
    return float(np.asarray(spectrum.size)) if known else math.inf


def _is_long(spectrum: PowerLawSpectrum) -> bool:
    return _length(spectrum) > _LARGEST_WHOLE_LAW


def _shapes(model: Model, dim: int | None, test_samples: int) -> Shapes:
    task, layers = model.task, model.layers[:-1]
    samples = as_count("samples", model.layers[-1].width)
    widths = tuple(as_count("width", layer.width) for layer in layers)
    if isinstance(task, SphereTask):
        return Shapes(samples, widths, task.sphere.dim, False, test_samples)
    drawn = drawn_dimension(model, dim)
    cut = isinstance(task.spectrum, PowerLawSpectrum) and drawn < _length(task.spectrum)
    if cut and layers and _needs_all_modes(layers[0]):
        if dim is not None or _length(task.spectrum) == math.inf:
            raise ValueError(
                f"the first layer, {type(layers[0]).__name__}, needs all the task's modes; "
                "give the task a finite dimension, and leave dim unset"
            )
        drawn, cut = drawn_dim(task.spectrum, None), False
    return Shapes(samples, widths, drawn, cut, test_samples)


def _example(
    layer: AbstractLayer, shape: tuple[int, int], key: Array, sampler: Sampler
) -> DrawnLayer:
    """A draw on inputs of unit trace."""
    one = xp.ones((), layer.width.dtype)
    return layer.draw(key, shape, LayerInputs(4096 * one, one, one / 4096), sampler)


def _is_nonlinear(model: Model, dim: int | None) -> bool:
    """Whether any layer's draw has an activation. Nothing is computed."""
    layers, found = model.layers[:-1], []
    if all(layer._linear for layer in layers):
        return False
    shapes = _shapes(model, dim, 0)

    def look(key: Array, layers: tuple[AbstractLayer, ...]) -> None:
        pairs = itertools.pairwise((shapes.dim, *shapes.widths))
        for layer, shape in zip(layers, pairs, strict=True):
            if layer._linear:
                continue
            drawn = _example(layer, shape, key, lambda _, shape, dtype: xp.zeros(shape, dtype))
            if drawn.matrix.shape != shape:
                raise ValueError(
                    f"{type(layer).__name__} must draw a matrix of shape {shape}, "
                    f"got {drawn.matrix.shape}"
                )
            found.append(drawn.activation is not None)

    eqx.filter_eval_shape(look, keys.ANY, layers)
    return any(found)


def _needs_all_modes(layer: AbstractLayer) -> bool:
    """Whether the size of the layer's weights depends on how many modes are drawn."""
    known = jax.tree.map(lambda x: np.ones(x.shape, x.dtype) if is_traced(x) else x, layer)
    with jax.ensure_compile_time_eval():
        key, width = keys.ANY, min(int(layer.width), 16)
        few, many = (
            np.mean(np.square(eager(_example)(known, (rows, width), key, gaussian).matrix))
            for rows in (64, 1024)
        )
    return not few / 3 <= many <= 3 * few


def _size(model: Model, shapes: Shapes, entries: Sampler) -> Size:
    samples, widths, dim, cut, tests = shapes
    kernel, sides = isinstance(model.task, SphereTask), (dim, *widths)
    decomposed = samples if kernel or (cut and not widths) else min(samples, sides[-1])
    held = (
        3 * (samples + tests) * (sum(sides) + kernel * samples)
        + 3 * sum(a * b for a, b in itertools.pairwise(sides))
        + 6 * decomposed * samples
    )
    itemsize = model.task.noise.dtype.itemsize
    return Size(
        counts=(samples, *widths),
        build=functools.partial(_built, model, shapes, entries),
        fit_bytes=held * itemsize,
        bytes_per_setting=24 * (sum(sides) + tests + samples) * itemsize,
        description=f"{samples:,} samples of dimension {dim:,}"
        + "".join(f", width {width:,}" for width in widths),
        # A user's sampler need not give its first rows the same entries when asked for more.
        family=shapes._replace(samples=0, widths=())
        if entries in NAMED_SAMPLERS.values()
        else None,
    )


def _built(model: Model, shapes: Shapes, entries: Sampler) -> tuple[AbstractProblem, Array]:
    if is_traced(model):
        return _problem(model, shapes, entries)
    with jax.ensure_compile_time_eval():
        return _problem(model, shapes, entries)


@dispatched(static=["shapes", "entries"])
def _problem(model: Model, shapes: Shapes, entries: Sampler) -> tuple[AbstractProblem, Array]:
    task, correlation = model.task, _correlation(model)
    _, entering, faults = stages_of(model)
    fault, trace = sum(faults[1:], faults[0]), entering[-1].trace
    # Mixing the rows by the root of their correlation is, up to a rotation, scaling them.
    mixing = xp.ones((shapes.samples, 1), task.noise.dtype)
    if correlation is not None:
        mixing = safe_sqrt(correlation.expand(shapes.samples))[:, None]
    if isinstance(task, SphereTask):
        nothing = xp.zeros_like(trace)
        return SphericalProblem(mixing, trace, nothing, task.sphere, shapes.test_samples), fault
    head = leading_modes(task.spectrum, task.target_power, shapes.dim)
    problem = LayeredProblem(
        mixing=mixing,
        trace=trace,
        unseen=head.hidden_power,
        spread=safe_sqrt(head.eigenvalues),
        teacher=safe_sqrt(head.power),
        hidden_trace=head.hidden_trace if shapes.cut else None,
        layers=tuple(
            x._sized(dim)
            for x, dim in zip(model.layers[:-1], (shapes.dim, *shapes.widths), strict=False)
        ),
        entering=tuple(entering[:-1]),
        shapes=tuple(itertools.pairwise((shapes.dim, *shapes.widths))),
        entries=entries,
        test_samples=shapes.test_samples,
    )
    return problem, fault
