"""Solving a model over a grid: which sums to tabulate, the chunks, and each point's status."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from sdrm._model.layers import GaussianLayer
from sdrm._model.model import Model, grid_shape, gridded, stages_of
from sdrm._model.prediction import Status
from sdrm._model.spectrum import ListedSpectrum, Spectrum
from sdrm._numerics.arguments import (
    NON_NEGATIVE_OR_INFINITE,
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

# Points solved at once from tables. On a CPU, enough for XLA to use several cores, and few enough
# to stay in cache. An accelerator pays for each kernel that it launches, so it takes more.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 2**16, 2**20
# A table costs about as much as this many terms of a direct sum at every Newton step.
_TABLE_COST = 2**15


def choose_tables(
    model: Model, method: Method, repeats: int = 1, **others: Array
) -> tuple[bool, ...]:
    """Whether to tabulate the task's sums and each layer's, for `repeats` solves per point."""
    if method not in ("auto", "direct", "table"):
        raise ValueError(f'method must be "auto", "direct" or "table", got {method!r}')
    size, points = math.prod(grid_shape(model, **others)), (gridded(model), others)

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
    model = jax.lax.optimization_barrier(model) if any(tables) else model
    task = model.task._screened()[0]
    direct = [task.spectrum._direct(task._power()[0]), *(layer._sums() for layer in model.layers)]

    def build(sums: DirectSums) -> AbstractSums:
        return jax.lax.map(jax.checkpoint(tabulate), sums) if sums.top.ndim else tabulate(sums)

    return tuple(
        build(sums) if table and sums is not None else sums
        for sums, table in zip(direct, tables, strict=True)
    )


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
        shape = np.broadcast_shapes(*(leaf.shape for leaf in jax.tree.leaves(points)))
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
    chunk = _CPU_CHUNK if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK
    return map_points(solve_points, points, min(chunk, -(-4 * chunk // cost)))
