"""Simulations over the chunks of a sweep.

Each size is a program of its own, which `shard_map` cannot span, so whole chunks are dealt out to
the devices. `simulate` derives its draws from the key and the sizes, never from the device.
"""

import math
from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Array

from sdrm._model.prediction import Status
from sdrm._numerics.arguments import FINITE, Rule, require
from sdrm._simulation.simulate import simulate
from sdrm._sweep.layout import Layout
from sdrm._sweep.plan import Plan
from sdrm._sweep.points import Product, chunk_values, ridge_at

# Points that differ only along these axes share their fits.
SHARING_FITS = ("ridge", "sklearn_alpha", "noise")
_WHOLE = Rule("a whole number to be simulated", lambda x: x % 1 == 0)


def require_simulable(plan: Plan) -> None:
    """Refuse now, by tracing the largest point, what `simulate` would refuse along the way."""
    for name, values in plan.values.items():
        require(name, values, _WHOLE if name.startswith(("samples", "width", "dim")) else FINITE)
    largest = {name: jnp.asarray(values.max(), plan.dtype) for name, values in plan.values.items()}
    sharing = math.prod(plan.values[name].size for name in SHARING_FITS if name in plan.values)
    ridges = jax.ShapeDtypeStruct((sharing,), plan.dtype)
    jax.eval_shape(lambda ridge: _fits(plan, largest, ridge), ridges)


def simulated_chunks(plan: Plan, layout: Layout, start: int) -> Iterator[dict[str, np.ndarray]]:
    """The padded fields of each chunk, computed in rounds of one chunk for each device."""
    devices = jax.devices()
    blank = {name: np.zeros([*layout.chunk.values()], t) for name, t in plan.variables.items()}
    for first in range(start, layout.total, len(devices)):
        dealt = list(zip(range(first, layout.total), devices, strict=False))
        results = []
        for index, device in dealt:
            if device.process_index != jax.process_index():
                results.append(blank)
                continue
            with jax.default_device(device):
                results.append(_chunk(plan, chunk_values(plan, layout, index, layout.chunk)))
        results = multihost_utils.process_allgather(jax.device_get(results))
        for fields, (_, device) in zip(results, dealt, strict=True):
            yield {name: values[device.process_index] for name, values in fields.items()}


def _chunk(plan: Plan, numbers: Mapping[str, np.ndarray]) -> dict[str, Array]:
    values = {name: jnp.asarray(number) for name, number in numbers.items()}
    product, results = Product.of(values), []
    for index in range(math.prod(product.outer_shape)):
        point = product.crossed | {name: each[index] for name, each in product.spectra.items()}
        ridge = ridge_at(plan.setup.at(point), point, plan.question)
        results.append(product.spread(_fits(plan, point, ridge)))
    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *results)
    return product.finish(stacked, values, plan.question)


def _fits(plan: Plan, point: Mapping[str, Array], ridge: Array) -> dict[str, Array]:
    task, features, correlation = plan.setup.at(point)
    fields = (*plan.question.fields, "test_error")
    assert plan.key is not None and plan.question.trials is not None
    # The optimal ridge may be infinite, which a fit reaches as a limit, or NaN if it was not found.
    endless = task.spectrum.trace / jnp.finfo(plan.dtype).eps
    result = simulate(
        task,
        point["samples"],
        jnp.nan_to_num(ridge, posinf=endless),
        features,
        key=plan.key,
        trials=plan.question.trials,
        sample_correlation=correlation,
        decompose=any(name.startswith(("bias", "var_")) for name in fields),
    )
    columns = {
        name + suffix: jnp.where(jnp.isnan(ridge), jnp.nan, getattr(statistic, name))
        for suffix, statistic in {"": result.mean, "_stderr": result.stderr}.items()
        for name in fields
    }
    status = jnp.where(jnp.isnan(columns["test_error"]), Status.NOT_CONVERGED, Status.OK)
    return columns | {"ridge": ridge, "status": status.astype(jnp.int8)}
