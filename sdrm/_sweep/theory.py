"""The theory over one chunk of a sweep, split among all devices."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array

from sdrm._sweep.devices import all_devices, replicated
from sdrm._sweep.layout import Layout, sharded_axis
from sdrm._sweep.plan import ENSEMBLE, Plan, Question, changes_spectrum
from sdrm._sweep.reduce import reduced
from sdrm._sweep.setup import Setup
from sdrm._theory.predict import predict, predict_ensemble

# Spectra are batched until about this many points are solved at once.
_POINTS_AT_ONCE = 2048
_MOST_SPECTRA_AT_ONCE = 64


class TheoryChunks:
    """Starts the computation of any chunk, without waiting for it."""

    def __init__(self, plan: Plan, layout: Layout) -> None:
        self._plan, self._layout, self._mesh = plan, layout, all_devices()
        self._setup = replicated(plan.setup, self._mesh)
        self._sharded = sharded_axis(layout.chunk, self._mesh.size)

    def __call__(self, index: int) -> dict[str, Array]:
        """The chunk's fields, which may be padded beyond its region."""
        values = dict(self._plan.values)
        for name, part in self._layout.region(index).items():
            length = self._layout.chunk[name]
            length += -length % self._mesh.size if name == self._sharded else 0
            piece = values[name][part]
            values[name] = np.pad(piece, (0, length - len(piece)), "edge")
        arrays = [np.asarray(value, self._plan.dtype) for value in values.values()]
        static = (tuple(values), self._plan.question, self._mesh, self._sharded)
        return _chunk(self._setup, arrays, *static)


@jax.jit(static_argnums=(2, 3, 4, 5))
def _chunk(
    setup: Setup,
    arrays: list[Array],
    names: tuple[str, ...],
    question: Question,
    mesh: Mesh,
    sharded: str | None,
) -> dict[str, Array]:
    def on_device(setup: Setup, arrays: list[Array]) -> dict[str, Array]:
        values = dict(zip(names, arrays, strict=True))
        axes = {name: value for name, value in values.items() if value.ndim}
        return question.kept(reduced(_grid(setup, values, question), axes, question.reductions))

    def split(names: list[str]) -> PartitionSpec:
        return PartitionSpec(*(mesh.axis_names[0] if name == sharded else None for name in names))

    gone = dict(question.reductions)
    dims = [[name] * array.ndim for name, array in zip(names, arrays, strict=True)]
    return jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=(PartitionSpec(), list(map(split, dims))),
        out_specs=split([name for own in dims for name in own if name not in gone]),
        check_vma=False,
    )(setup, arrays)


def _grid(setup: Setup, values: dict[str, Array], question: Question) -> dict[str, Array]:
    """Every field over the outer product of the axes, of which those of spectra come first."""
    axes = {name: value for name, value in values.items() if value.ndim}
    spectral = {name: axis for name, axis in axes.items() if changes_spectrum(name)}
    rest = {name: axis for name, axis in axes.items() if name not in spectral}
    crossed = dict(zip(rest, jnp.meshgrid(*rest.values(), indexing="ij", sparse=True), strict=True))
    shape = tuple(map(len, rest.values()))

    def one_spectrum(numbers: dict[str, Array]) -> dict[str, Array]:
        fields = _predicted(setup, values | crossed | numbers, question)
        return {name: jnp.broadcast_to(field, shape) for name, field in fields.items()}

    if not spectral:
        return one_spectrum({})
    grids = jnp.meshgrid(*spectral.values(), indexing="ij")
    most = min(_MOST_SPECTRA_AT_ONCE, _POINTS_AT_ONCE // math.prod(shape))
    # A remainder would be compiled separately.
    batch = next((n for n in range(most, 1, -1) if grids[0].size % n == 0), None)
    flat = {name: grid.ravel() for name, grid in zip(spectral, grids, strict=True)}
    fields = jax.lax.map(one_spectrum, flat, batch_size=batch)
    return {name: field.reshape(grids[0].shape + shape) for name, field in fields.items()}


def _predicted(setup: Setup, values: Mapping[str, Array], question: Question) -> dict[str, Array]:
    task, features, correlation = setup = setup.at(values)
    ridge = ridge_at(setup, values)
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
    fields = {name: getattr(result, name) for name in (*question.fields, "test_error", "status")}
    return fields if "ridge" in values else fields | {"ridge": ridge}


def ridge_at(setup: Setup, values: Mapping[str, Array]) -> Array:
    """The ridge that was given, the one that scikit-learn's `alpha` means, or else the optimal."""
    if "ridge" in values:
        return values["ridge"]
    if "sklearn_alpha" in values:
        return values["sklearn_alpha"] / values["samples"]
    from sdrm._theory.inverse import optimal_ridge

    return optimal_ridge(setup.task, values["samples"], setup.features)
