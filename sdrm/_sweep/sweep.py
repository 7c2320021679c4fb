"""Theory or simulation over a large labelled grid, a bounded chunk at a time."""

import contextlib
import math
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import jax
import numpy as np
import xarray as xr
from jaxtyping import ArrayLike, PRNGKeyArray

from sdrm._backend.arguments import as_count
from sdrm._backend.devices import points_at_once
from sdrm._backend.rules import is_traced
from sdrm._model.layers import AbstractLayer
from sdrm._model.prediction import Status
from sdrm._model.spectrum import Spectrum
from sdrm._model.task import Task
from sdrm._sweep.devices import from_first_process
from sdrm._sweep.layout import Layout, lay_out
from sdrm._sweep.plan import Plan, make_plan
from sdrm._sweep.record import attributes, record_of
from sdrm._sweep.reduce import Reduction
from sdrm._sweep.simulation import SHARING_FITS, require_simulable, simulated_chunks
from sdrm._sweep.theory import predicted_chunks
from sdrm._theory.problem import Method

MAX_BYTES_IN_MEMORY = 4 * 10**9
_CHUNK = 2**20

Values = ArrayLike | Sequence[float]
Progress = Callable[[int, int], None]


def sweep(
    task: Task,
    samples: Values,
    ridge: Values | None = None,
    features: Sequence[AbstractLayer] = (),
    *,
    sample_correlation: Spectrum | None = None,
    fields: Sequence[str] | None = None,
    reduce: Mapping[str, Reduction] | None = None,
    trials: int | None = None,
    key: PRNGKeyArray | int | None = None,
    method: Method = "auto",
    chunk: int = _CHUNK,
    store: str | os.PathLike | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **axes: Values,
) -> xr.Dataset:
    """`predict`, or `simulate`, at every combination of the values given, on all devices. Eager.

    Each vector becomes a named axis: `samples`, `ridge`, the task's noise, a layer's numbers and
    `axes`. Up to round-off, the result does not depend on `chunk` or on the number of devices.

    Args:
        task: What is to be learned.
        samples: The number of training examples.
        ridge: The ridge. By default it is the optimal one at each point, and becomes a field.
        features: Random layers, from the input onward.
        sample_correlation: As for `predict`.
        fields: The fields to keep; by default, all. `status` is always kept. A simulation keeps
            `kappa`, `dof1`, `dof2`, `gamma1` and `gamma2` only if they are named.
        reduce: Axes to remove on the device, in order, as in `{"ridge": "best"}`. "best" keeps the
            point of least test error, and adds `best_ridge` and `best_ridge_at_edge`; "min",
            "max" and "mean" act on each field separately.
        trials: Simulate this many fits at each point, in place of the theory. Each field then
            comes with its standard error, as in `test_error_stderr`.
        key: The simulation's random key or seed, which every point shares.
        method: As for `predict`.
        chunk: The most points to hold at once. A reduced axis is never split. At the default, an
            accelerator takes as many as suit its memory, if `reduce` leaves no more than that.
        store: A Zarr folder to stream to. If it holds this sweep, that is resumed and repaired;
            any other, or one in use, is refused. Without a store, a result may take 4 GB.
        overwrite: Replace the sweep that `store` holds.
        progress: Called with the number of chunks done and their total.
        **axes: Values for any other number in the model: `noise`, `capacity`, `source`, `dim`,
            `scale`, `signal`; `width`, `variance`, `feature_noise`, `gain` or `weight_exponent`
            for all layers at once, or as in `width_2` for one; an ensemble's `members` and `bags`;
            `sklearn_alpha` in place of `ridge`. With `time`, or `steps`, `learning_rate` and any
            `batch_size`, each point is a run of `predict_training`, by default at the ridge 0.

    Returns:
        A dataset with a variable for each field. From a store, values load when they are used.
    """
    given = {**axes, "samples": samples} | ({} if ridge is None else {"ridge": ridge})
    if is_traced((task, features, sample_correlation, given)):
        raise ValueError("sweep is eager: call it outside jit, vmap and grad, or use predict")
    model = (task, features, sample_correlation)
    plan = make_plan(*model, given, fields, reduce, method, trials, key)
    whole = math.prod(len(plan.axes[name]) for name, _ in plan.question.reductions)
    single = set()
    if trials is not None:
        require_simulable(plan)
        single = plan.shape.keys() - SHARING_FITS
    held = as_count("chunk", chunk)
    if held == _CHUNK and trials is None:
        held = max(held, min(held * whole, points_at_once()))
    layout = lay_out(plan.shape, held // whole, single)
    progress = progress or (lambda done, total: None)
    if store is None:
        return _in_memory(plan, layout, progress)
    # Zarr takes longer to import than a small sweep does to run.
    from sdrm._sweep.store import read_store

    _stream(plan, layout, Path(store).expanduser(), overwrite, progress)
    return read_store(Path(store).expanduser())


def _in_memory(plan: Plan, layout: Layout, progress: Progress) -> xr.Dataset:
    shape = tuple(layout.shape.values())
    needed = math.prod(shape) * sum(dtype.itemsize for dtype in plan.variables.values())
    if needed > MAX_BYTES_IN_MEMORY:
        raise ValueError(
            f"this sweep's result takes {needed / 1e9:,.1f} GB, and the limit in memory is "
            f"{MAX_BYTES_IN_MEMORY / 1e9:g} GB; give a store, keep fewer fields, or reduce an axis"
        )
    result = {name: np.empty(shape, dtype) for name, dtype in plan.variables.items()}
    for index, fields in _chunks(plan, layout, range(layout.total), progress):
        for name, values in fields.items():
            result[name][tuple(layout.region(index).values())] = values
    variables = {name: (list(layout.shape), values) for name, values in result.items()}
    record = record_of(plan)
    return xr.Dataset(variables, record.coords, attributes(record))


def _stream(plan: Plan, layout: Layout, path: Path, overwrite: bool, progress: Progress) -> None:
    """Fill the store. The first process alone writes, and tells the others what is left."""
    from sdrm._sweep.store import open_store

    with contextlib.ExitStack() as held:
        store, state = None, [-1, *layout.chunk.values()]
        try:
            if jax.process_index() == 0:
                opening = open_store(path, record_of(plan), layout, plan.variables, overwrite)
                store = held.enter_context(opening)
                state = [len(store.pending), *store.layout.chunk.values()]
        finally:
            count, *chunk = from_first_process(state)
        if count < 0:
            raise ValueError(f"the first process could not use {path}; its message says why")
        pending = from_first_process([*store.pending] if store else [0] * count)
        layout = Layout(layout.shape, dict(zip(layout.shape, chunk, strict=True)))
        for _, fields in _chunks(plan, layout, pending, progress):
            if store:
                store.write(fields)
        from_first_process(state)


def _chunks(
    plan: Plan, layout: Layout, pending: Sequence[int], progress: Progress
) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """The number and the fields of each pending chunk."""
    progress(layout.total - len(pending), layout.total)
    compute = simulated_chunks if plan.question.trials else predicted_chunks
    failed, following, stream = Counter(), None, iter(())
    for done, index in enumerate(pending, layout.total - len(pending) + 1):
        if index != following:
            stream = compute(plan, layout, index)
        fields, following = next(stream), index + 1
        unpadded = tuple(slice(part.stop - part.start) for part in layout.region(index).values())
        fields = {name: values[unpadded] for name, values in fields.items()}
        status = np.ravel(fields["status"])
        failed.update(status[status != Status.OK].tolist())
        yield index, fields
        progress(done, layout.total)
    for code, count in failed.items():
        what = "have" if code in (Status.DIVERGED, Status.NEAR_DIVERGENCE) else "are NaN with"
        message = f"{count:,} points {what} status {Status(code).name}: {Status(code).message}"
        warnings.warn(message, stacklevel=4)
