"""From a model to what the solver reads: each spectrum's sums, tabulated or not, and the stages."""

import functools
import math
import typing
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import replaced, shape_of
from sdrm._backend.batching import vmapped_copies
from sdrm._backend.chunks import map_rows
from sdrm._backend.devices import stays_on_device
from sdrm._backend.dispatch import Backend, bucket, choose, compiled, remembered
from sdrm._backend.rules import NON_NEGATIVE, AnyArray, is_traced, screen
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import Model, grid_shape, gridded, inputs_of, stages_from
from sdrm._model.spectrum import ListedSpectrum, PowerLawSpectrum, Spectrum
from sdrm._model.stages import AbstractStage, LayerInputs
from sdrm._model.target import Target, screened, weighted_modes
from sdrm._numerics.modes import FEW_MODES, POWER_LAW_COST
from sdrm._numerics.sums import SOLVED, AbstractSums, DirectSums
from sdrm._numerics.tabulate import SHALLOW_SPAN, listed_span, shortened, tabulate

Method = Literal["auto", "direct", "table"]
Tables = tuple[bool, ...]

# A table costs about as much as this many terms of a direct sum at every Newton step.
_TABLE_COST = 2**15
# In the same units: solving one point, its sums aside; and tabulating a power law.
POINT_WORK, _LAW_TABLE_WORK = 512, 2**20


class Source(NamedTuple):
    """A task, less its label noise."""

    sums: AbstractSums
    rank: Array
    floor: Array  # the least positive eigenvalue
    unlearnable: Array
    inputs: LayerInputs
    fault: Array


class Points(NamedTuple):
    """All that may differ from point to point, the ridge aside."""

    stages: tuple[AbstractStage, ...]
    noise: Array
    faults: tuple[Array, ...]
    endless: tuple[Array, ...]  # for each stage, whether its width is infinite
    trace: Array  # of the features' sample covariance, which is the ridge's scale


class Problem(NamedTuple):
    source: Source
    spectra: tuple[AbstractSums | None, ...]  # each stage's own
    points: Points


def prepare(
    model: Model, tables: Tables, work: float, others: PyTree = (), short: bool = False
) -> tuple[Problem, Backend]:
    """The problem, and the backend for a question of this much `work` and these `others` arguments.

    What is concrete is prepared on the host even for a large grid, so that one program serves
    spectra of every length. With `short`, a long spectrum is `shortened` for training.
    """
    staging = _staging_work(model.layers, tables[1:])
    backend, task = choose((model, others), work + staging), model.task
    parts = (task.spectrum, task.target_power)
    if is_traced(parts):
        source = backend.run(_source, *parts, table=tables[0])
    else:
        source = (_host_source if backend.small else _device_source)(
            parts, backend, tables[0], short
        )
    given = (source.inputs, task.noise, model.layers)
    small = choose(given, staging).small and not any(map(stays_on_device, jax.tree.leaves(given)))
    stage = backend.on_host if backend.small or small else backend.run
    shallow = any(tables[1:]) and all(map(_is_shallow, model.layers))
    return Problem(source, *stage(staged, *given, tables=tables[1:], shallow=shallow)), backend


def solving_work(model: Model, tables: Tables, *grid: PyTree) -> float:
    """Of one solve at each point that the model's numbers and `grid` broadcast to."""
    spectra = zip([[model.task.spectrum], *map(spectra_of, model.layers)], tables, strict=True)
    cost = POINT_WORK + sum(sum_cost(x) for own, table in spectra if not table for x in own)
    return math.prod(shape_of(gridded(model), grid)) * cost


# Arrays never change, so a task that is asked again need not be summed again.
@remembered
def _host_source(
    parts: tuple[Spectrum, Target], backend: Backend, table: bool, short: bool
) -> Source:
    return backend.on_host(_source, *parts, table=table, short=short)


@remembered
def _device_source(parts: tuple[Spectrum, Target], backend: Backend, *options: bool) -> Source:
    return backend.put(_host_source(parts, backend._replace(small=True), *options))


@compiled(static=["table", "short"])
def _source(spectrum: Spectrum, target: Target, table: bool, short: bool = False) -> Source:
    if table or isinstance(spectrum, ListedSpectrum):
        spectrum, target = xp.barrier((spectrum, target))
    spectrum, target, fault = screened(spectrum, target)
    power, unlearnable = weighted_modes(spectrum, target)
    sums = spectrum._direct(power)
    if short:
        sums = replaced(sums, counts=shortened(sums.counts), power=shortened(power))
    return Source(
        _ready(sums, table, SOLVED), sums.rank, sums.floor, unlearnable, inputs_of(spectrum), fault
    )


def _staging_work(layers: Sequence[AbstractLayer], tables: Tables) -> float:
    pairs = zip(layers, tables, strict=True)
    cut = sum(layer.width.size for layer, table in pairs if table and is_recut(layer))
    return _LAW_TABLE_WORK * cut + 32 * sum(leaf.size for leaf in jax.tree.leaves(layers))


def _is_shallow(layer: AbstractLayer) -> bool:
    """Whether any spectrum of the layer is a power law that is known to fall little by its end."""
    laws = [x for x in spectra_of(layer) if isinstance(x, PowerLawSpectrum) and x._infinite]
    if not laws or is_traced(layer):
        return not spectra_of(layer)
    return (
        float(laws[0].exponent) * np.log(np.asarray(layer.width).max(initial=1) + 1) < SHALLOW_SPAN
    )


@compiled(static=["tables", "shallow"])
def staged(
    inputs: LayerInputs,
    noise: Array,
    layers: Sequence[AbstractLayer],
    tables: Tables,
    shallow: bool = False,
) -> tuple[tuple[AbstractSums | None, ...], Points]:
    """A problem's spectra and points."""
    # Otherwise XLA folds a closed-over spectrum's table at compile time, very slowly.
    stages, entering, faults = stages_from(inputs, xp.barrier(layers) if any(tables) else layers)
    # What a stage shares passes through the solver unread, in the place of its spectrum.
    spectra = tuple(
        _ready(stage.spectrum._direct(), table, ("gap", "n2", "u"), shallow)
        if stage.spectrum
        else typing.cast(AbstractSums | None, stage.shared)
        for stage, table in zip(stages, tables, strict=True)
    )
    noise, noise_fault = screen(noise, NON_NEGATIVE)
    return spectra, Points(
        tuple(replaced(stage, spectrum=None, shared=None) for stage in stages),
        noise,
        (*faults, noise_fault),
        tuple(xp.isinf(layer.width) for layer in layers),
        entering[-1].trace * stages[-1].gain,
    )


def _ready(
    sums: DirectSums, table: bool, names: Sequence[str], shallow: bool = False
) -> AbstractSums:
    if not table:
        # Lengths that differ a little then share a compiled program.
        return sums if is_traced(sums) else sums.padded(bucket)
    build = functools.partial(tabulate, names=names, shallow=shallow)
    return map_rows(build, sums, 1) if sums.top.ndim else build(sums)


def choose_tables(model: Model, method: Method, repeats: int = 1, **others: AnyArray) -> Tables:
    """Whether to tabulate the task's sums and each layer's, for `repeats` solves per point."""
    if method not in ("auto", "direct", "table"):
        raise ValueError(f'method must be "auto", "direct" or "table", got {method!r}')
    size, points = math.prod(grid_shape(model, **others)), (gridded(model), others)

    def worthwhile(spectrum: Spectrum, shared: PyTree, members: int) -> bool:
        if method != "auto":
            return method == "table"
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
        own, widths = spectra_of(layer), layer.width if is_recut(layer) else None
        members = 1 if widths is None else max(widths.size, 1)
        choices.append(bool(own) and all(worthwhile(x, (x, widths), members) for x in own))
    return tuple(choices)


def spectra_of(layer: AbstractLayer) -> list[Spectrum]:
    leaves = jax.tree.leaves(layer, is_leaf=lambda node: isinstance(node, Spectrum))
    return [leaf for leaf in leaves if isinstance(leaf, Spectrum)]


def is_recut(layer: AbstractLayer) -> bool:
    """Whether the layer's spectrum changes with its width."""
    return any(spectrum._infinite for spectrum in spectra_of(layer))


def sum_cost(spectrum: Spectrum) -> int:
    return len(spectrum.values) if isinstance(spectrum, ListedSpectrum) else POWER_LAW_COST


def _fits_table(spectrum: ListedSpectrum) -> bool:
    if is_traced(spectrum.values):
        return True
    values = np.asarray(spectrum.values)
    least = values.min(initial=np.inf, where=values > 0)
    return bool(np.log(values.max()) - np.log(least) < listed_span(values.dtype))
