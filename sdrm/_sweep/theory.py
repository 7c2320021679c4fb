"""The theory over the chunks of a sweep, each split among all devices unless it is small."""

import contextlib
import functools
import math
import warnings
from collections.abc import Iterator, Mapping

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array

from sdrm._model.layers import comparable_layers
from sdrm._sweep.devices import all_devices, gathered, replicated
from sdrm._sweep.layout import Layout, sharded_axis
from sdrm._sweep.plan import ENSEMBLE, Plan, Question, changes_spectrum
from sdrm._sweep.points import Product, chunk_values, concrete_chunk, ridge_at
from sdrm._sweep.setup import Setup
from sdrm._sweep.training import is_training, optimizer_at
from sdrm._theory.predict import predict, predict_ensemble
from sdrm._theory.training.predict import predict_training

# Spectra are batched until about this many points are solved at once.
_POINTS_AT_ONCE = 2048
_MOST_SPECTRA_AT_ONCE = 64
# Up to here, bare calls of `predict` end before a program for the chunks could be compiled.
_FEW_POINTS = 2**14
_FEW_CALLS = 128


def predicted_chunks(plan: Plan, layout: Layout, start: int) -> Iterator[dict[str, np.ndarray]]:
    """The padded fields of each chunk."""
    if _is_small(plan, layout):
        # A bare call refuses an impossible point, which a sweep is to mark and go past.
        with contextlib.suppress(ValueError):
            return iter([_bare_chunk(plan, layout, index) for index in range(start, layout.total)])
    return _compiled_chunks(plan, layout, start)


def _is_small(plan: Plan, layout: Layout) -> bool:
    lengths = {name: len(axis) for name, axis in plan.axes.items()}
    spectra = math.prod(n for name, n in (lengths | layout.chunk).items() if changes_spectrum(name))
    points = math.prod(lengths.values())
    if is_training(plan.values):
        # Training compiles slowly, and shares its solves along the steps.
        settings = points // lengths.get("steps", lengths.get("time", 1))
        return settings <= _FEW_POINTS or jax.device_count() == 1
    return points <= _FEW_POINTS and layout.total * spectra <= _FEW_CALLS


def _bare_chunk(plan: Plan, layout: Layout, index: int) -> dict[str, np.ndarray]:
    values = chunk_values(plan, layout, index, layout.chunk)
    with warnings.catch_warnings():
        # The plan has warned once, of the worst point.
        warnings.filterwarnings("ignore", ".*effective dimension")
        fields_at = functools.partial(_predicted, question=plan.question)
        return jax.device_get(concrete_chunk(plan, values, fields_at))


def _compiled_chunks(plan: Plan, layout: Layout, start: int) -> Iterator[dict[str, np.ndarray]]:
    """The devices work on the next chunk while the caller saves one."""
    mesh = all_devices()
    layers = comparable_layers(plan.setup.features, plan.dtype)
    setup = replicated(plan.setup._replace(features=layers), mesh)
    sharded = sharded_axis(layout.chunk, mesh.size)
    lengths = {name: n + -n % mesh.size * (name == sharded) for name, n in layout.chunk.items()}

    def begin(index: int) -> dict[str, Array]:
        values = chunk_values(plan, layout, index, lengths)
        return _chunk(setup, list(values.values()), tuple(values), plan.question, mesh, sharded)

    ahead = None
    for index in range(start, layout.total):
        fields = gathered(ahead or begin(index))
        ahead = begin(index + 1) if index + 1 < layout.total else None
        yield fields


@jax.jit(static_argnums=(2, 3, 4, 5))
def _chunk(
    setup: Setup,
    arrays: list[Array],
    names: tuple[str, ...],
    question: Question,
    mesh: Mesh,
    sharded: str | None,
) -> dict[str, Array]:
    def split(names: list[str]) -> PartitionSpec:
        return PartitionSpec(*(mesh.axis_names[0] if name == sharded else None for name in names))

    gone = dict(question.reductions)
    dims = [[name] * array.ndim for name, array in zip(names, arrays, strict=True)]
    return jax.shard_map(
        lambda setup, arrays: _grid(setup, dict(zip(names, arrays, strict=True)), question),
        mesh=mesh,
        in_specs=(PartitionSpec(), list(map(split, dims))),
        out_specs=split([name for own in dims for name in own if name not in gone]),
        check_vma=False,
    )(setup, arrays)


def _grid(setup: Setup, values: dict[str, Array], question: Question) -> dict[str, Array]:
    product = Product.of(values)

    def one_spectrum(numbers: dict[str, Array]) -> dict[str, Array]:
        point = product.crossed | numbers
        return product.spread(_predicted(setup.at(point), point, question))

    if not product.spectra:
        return product.finish(one_spectrum({}), values, question)
    most = min(_MOST_SPECTRA_AT_ONCE, _POINTS_AT_ONCE // math.prod(product.inner_shape))
    # A remainder would be compiled separately.
    batch = next((n for n in range(most, 1, -1) if math.prod(product.outer_shape) % n == 0), None)
    fields = jax.lax.map(one_spectrum, product.spectra, batch_size=batch)
    return product.finish(fields, values, question)


def _predicted(setup: Setup, values: Mapping[str, Array], question: Question) -> dict[str, Array]:
    task, features, correlation = setup
    ridge = ridge_at(setup, values, question)
    names = (*question.fields, "test_error", "status")
    if is_training(values):
        optimizer = optimizer_at(values)
        run = predict_training(task, values["samples"], ridge, features, optimizer=optimizer)
        return {name: getattr(run, name) for name in names} | {"ridge": ridge}
    ensemble = {name: values[name] for name in ENSEMBLE if name in values}
    result = (predict_ensemble if ensemble else predict)(
        task,
        values["samples"],
        ridge,
        features,
        sample_correlation=correlation,
        method=question.method,
        **ensemble,
    )
    return {name: getattr(result, name) for name in names} | {"ridge": ridge}
