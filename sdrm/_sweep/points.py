"""What theory and simulation share within a chunk: its values, their outer product, the ridge."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.dispatch import eager
from sdrm._backend.rules import AnyArray
from sdrm._sweep.layout import Layout
from sdrm._sweep.plan import Plan, Question, changes_spectrum
from sdrm._sweep.reduce import reduced
from sdrm._sweep.setup import Setup
from sdrm._theory.inverse import optimal_ridge


def chunk_values(
    plan: Plan, layout: Layout, index: int, lengths: Mapping[str, int]
) -> dict[str, AnyArray]:
    """The plan's values in one chunk, with each axis padded to its length by repeating its end."""
    values = dict(plan.values)
    for name, part in layout.region(index).items():
        piece = values[name][part]
        values[name] = np.pad(piece, (0, lengths[name] - len(piece)), "edge")
    return {name: np.asarray(value, plan.dtype) for name, value in values.items()}


class Product(NamedTuple):
    """The outer product of a chunk's axes. Those that shape a spectrum come first."""

    spectra: dict[str, Array]  # every combination of those, flattened
    crossed: dict[str, Array]  # the other values, ready to broadcast
    outer_shape: tuple[int, ...]
    inner_shape: tuple[int, ...]

    @staticmethod
    def of(values: Mapping[str, Array]) -> "Product":
        outer = {name: v for name, v in values.items() if v.ndim and changes_spectrum(name)}
        inner = {name: v for name, v in values.items() if v.ndim and name not in outer}
        full = xp.meshgrid(*outer.values(), indexing="ij")
        sparse = xp.meshgrid(*inner.values(), indexing="ij", sparse=True)
        return Product(
            {name: grid.ravel() for name, grid in zip(outer, full, strict=True)},
            {**values, **dict(zip(inner, sparse, strict=True))},
            tuple(map(len, outer.values())),
            tuple(map(len, inner.values())),
        )

    def spread(self, fields: dict[str, Array]) -> dict[str, Array]:
        """One spectrum's fields, each over all the other axes."""
        return {name: xp.broadcast_to(field, self.inner_shape) for name, field in fields.items()}

    def finish(
        self, stacked: dict[str, Array], values: Mapping[str, Array], question: Question
    ) -> dict[str, Array]:
        """The chunk's result, from the fields of all spectra."""
        grids = {
            name: x.reshape(self.outer_shape + self.inner_shape) for name, x in stacked.items()
        }
        axes = {name: value for name, value in values.items() if value.ndim}
        # The test error is always there to choose the best point, and the ridge is if it was found.
        unasked = [] if "test_error" in question.fields else ["test_error", "test_error_stderr"]
        unasked += ["ridge"] * ("ridge" in values)
        grids = reduced(grids, axes, question.reductions)
        return {name: grid for name, grid in grids.items() if name not in unasked}


def concrete_chunk(
    plan: Plan,
    values: Mapping[str, Array],
    fields_at: Callable[[Setup, Mapping[str, Array]], dict[str, AnyArray]],
) -> dict[str, Array]:
    """A chunk by one bare call for each spectrum, which is then free to skip the compiler."""
    product, results = eager(Product.of)(values), []
    for index in range(math.prod(product.outer_shape)):
        point = product.crossed | {name: each[index] for name, each in product.spectra.items()}
        results.append(jax.device_get(fields_at(plan.setup.at(jax.device_put(point)), point)))
    stacked = jax.tree.map(lambda *parts: np.stack(parts), *map(eager(product.spread), results))
    return eager(product.finish)(stacked, values, plan.question)


def ridge_at(setup: Setup, values: Mapping[str, Array], question: Question) -> Array:
    """The ridge that was given, the one that scikit-learn's `alpha` means, or the optimal one."""
    if not question.optimal:
        return values["ridge"] if "ridge" in values else values["sklearn_alpha"] / values["samples"]
    task, features, correlation = setup
    return optimal_ridge(
        task, values["samples"], features, sample_correlation=correlation, method=question.method
    )
