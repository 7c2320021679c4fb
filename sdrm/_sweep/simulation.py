"""Simulations over the chunks of a sweep.

Sizes differ in shape, which `shard_map` cannot span, so whole chunks are dealt out to the devices.
`simulate` derives its draws from the key and the sizes, never from the device.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jaxtyping import Array

from sdrm._backend.arguments import cast
from sdrm._backend.rules import FINITE, Rule, require
from sdrm._model.model import checked_model
from sdrm._model.prediction import Status
from sdrm._numerics.samplers import gaussian
from sdrm._simulation.grid import require_memory
from sdrm._simulation.simulate import MEMORY_LIMIT, TEST_SAMPLES, simulate
from sdrm._simulation.sizes import sizes_of
from sdrm._simulation.training import simulate_training
from sdrm._sweep.layout import Layout
from sdrm._sweep.plan import Plan
from sdrm._sweep.points import chunk_values, concrete_chunk, ridge_at
from sdrm._sweep.setup import Setup
from sdrm._sweep.training import TRAINING, is_training, optimizer_at

# Points that differ only along these axes share their fits.
SHARING_FITS = ("ridge", "sklearn_alpha", "noise", *TRAINING)
_WHOLE = Rule("a whole number to be simulated", lambda x: (x == x.round()) & (x < np.inf))


def require_simulable(plan: Plan) -> None:
    """Refuse now, at the largest point, what `simulate` would refuse along the way."""
    if "batch_size" in plan.values and np.isinf(plan.values["samples"]).all():
        plan = plan._replace(values=plan.values | {"samples": plan.values["batch_size"]})
    for name, values in plan.values.items():
        counted = name.startswith(("samples", "width", "dim", "steps", "batch_size"))
        require(name, values, _WHOLE if counted else FINITE)
    largest = {name: np.asarray(values.max(), plan.dtype) for name, values in plan.values.items()}
    task, features, correlation = plan.setup.at(jax.device_put(largest))
    model = cast(checked_model(task, largest["samples"], features, correlation), plan.dtype)
    ridges = math.prod(plan.values[name].size for name in SHARING_FITS if name in plan.values)
    sizes, _ = sizes_of(model, gaussian, None, TEST_SAMPLES)
    require_memory(sizes, ridges, plan.question.trials or 0, MEMORY_LIMIT)


def simulated_chunks(plan: Plan, layout: Layout, start: int) -> Iterator[dict[str, np.ndarray]]:
    """The padded fields of each chunk, computed in rounds of one chunk for each device."""
    devices, x64 = jax.devices(), jax.dtypes.canonicalize_dtype(float) == np.float64
    blank = {name: np.zeros([*layout.chunk.values()], t) for name, t in plan.variables.items()}

    def chunk(index: int, device: Any) -> dict[str, np.ndarray]:
        if device.process_index != jax.process_index():
            return blank
        values = chunk_values(plan, layout, index, layout.chunk)
        return jax.device_get(concrete_chunk(plan, values, functools.partial(_fits, plan)))

    def in_thread(index: int, device: Any) -> dict[str, np.ndarray]:
        # A thread does not inherit JAX's scoped settings.
        with jax.enable_x64(x64), jax.default_device(device):
            return chunk(index, device)

    # `simulate` waits for its device, so each one has a thread.
    with ThreadPoolExecutor(len(devices)) as threads:
        for first in range(start, layout.total, len(devices)):
            dealt = range(first, layout.total), devices
            several = jax.local_device_count() > 1
            results = list(threads.map(in_thread, *dealt) if several else map(chunk, *dealt))
            if jax.process_count() == 1:
                yield from results
                continue
            for fields, device in zip(process_allgather(results), devices, strict=False):
                yield {name: values[device.process_index] for name, values in fields.items()}


def _fits(plan: Plan, setup: Setup, point: Mapping[str, Array]) -> dict[str, np.ndarray]:
    task, features, correlation = setup
    fields = (*plan.question.fields, "test_error")
    assert plan.key is not None and plan.question.trials is not None
    # The optimal ridge may be infinite, which a fit reaches as a limit, or NaN if it was not found.
    ridge = np.asarray(ridge_at(setup, point, plan.question))
    endless = float(task.spectrum.trace) / float(np.finfo(plan.dtype).eps)
    run = functools.partial(simulate, sample_correlation=correlation)
    if is_training(point):
        run = functools.partial(simulate_training, optimizer=optimizer_at(point))
    result = run(
        task,
        point["samples"],
        np.nan_to_num(ridge, posinf=endless),
        features,
        key=plan.key,
        trials=plan.question.trials,
        decompose=any(name.startswith(("bias", "var_", "gamma2")) for name in fields),
    )
    columns = {
        name + suffix: np.where(np.isnan(ridge), np.nan, getattr(statistic, name))
        for suffix, statistic in {"": result.mean, "_stderr": result.stderr}.items()
        for name in fields
    }
    status = np.where(np.isnan(columns["test_error"]), Status.NOT_CONVERGED, Status.OK)
    return columns | {"ridge": ridge, "status": status.astype(np.int8)}
