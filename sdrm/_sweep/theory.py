"""The theory over the chunks of a sweep, each split among all devices."""

import math
from collections.abc import Iterator, Mapping

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array

from sdrm._sweep.devices import all_devices, gathered, replicated
from sdrm._sweep.layout import Layout, sharded_axis
from sdrm._sweep.plan import ENSEMBLE, Plan, Question
from sdrm._sweep.points import Product, chunk_values, ridge_at
from sdrm._sweep.setup import Setup
from sdrm._theory.predict import predict, predict_ensemble

# Spectra are batched until about this many points are solved at once.
_POINTS_AT_ONCE = 2048
_MOST_SPECTRA_AT_ONCE = 64


def predicted_chunks(plan: Plan, layout: Layout, start: int) -> Iterator[dict[str, np.ndarray]]:
    """The padded fields of each chunk. The devices work on the next while the caller saves one."""
    mesh = all_devices()
    setup, sharded = replicated(plan.setup, mesh), sharded_axis(layout.chunk, mesh.size)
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
        return product.spread(_predicted(setup, product.crossed | numbers, question))

    if not product.spectra:
        return product.finish(one_spectrum({}), values, question)
    most = min(_MOST_SPECTRA_AT_ONCE, _POINTS_AT_ONCE // math.prod(product.inner_shape))
    # A remainder would be compiled separately.
    batch = next((n for n in range(most, 1, -1) if math.prod(product.outer_shape) % n == 0), None)
    fields = jax.lax.map(one_spectrum, product.spectra, batch_size=batch)
    return product.finish(fields, values, question)


def _predicted(setup: Setup, values: Mapping[str, Array], question: Question) -> dict[str, Array]:
    task, features, correlation = setup = setup.at(values)
    ridge = ridge_at(setup, values, question)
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
    names = (*question.fields, "test_error", "status")
    return {name: getattr(result, name) for name in names} | {"ridge": ridge}
