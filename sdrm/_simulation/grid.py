"""Trials over a grid of sizes, each by the route that answers soonest.

Concrete calls on a CPU run on NumPy, whose products are as fast as XLA's and need no compiling.
Traced calls, accelerators and thousands of small fits are compiled and batched. There, nearby
samples and widths share a program, by padding. Every route makes the same draws.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from sdrm._backend import devices, keys
from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_count, as_key, as_scalar
from sdrm._backend.dispatch import eager
from sdrm._backend.rules import POSITIVE, is_traced
from sdrm._simulation.problem import AbstractLearner, AbstractProblem, Statistics
from sdrm._simulation.trials import Batching, compiled_trials, crossing, run_trials

# Python spends about a millisecond on each fit, which matters only if they are many and small.
_MANY_FITS = 1000
_SMALL_FIT_BYTES = 2**20
# A CPU gains nothing from batches that overflow its cache.
_CPU_BATCH_BYTES = 2**24
# Padding to this size costs less than another program. Beyond it, padding may double a size.
_FEW_ROWS = 256


class Size(NamedTuple):
    """One problem of a grid, before anything of its size is allocated."""

    counts: tuple[int, ...]  # the samples, then any others. Its draws depend on them alone
    build: Callable[[], tuple[AbstractProblem, Array]]  # with the fault of its arguments
    fit_bytes: int
    bytes_per_setting: int
    description: str
    family: Hashable | None  # sizes of one family share programs, by padding


class Trials(NamedTuple):
    """The options of `simulate` that do not depend on what is simulated."""

    key: PRNGKeyArray
    number: int
    decompose: bool
    memory_limit: float
    progress: Callable[[int, int], None] | None

    @staticmethod
    def checked(
        key: PRNGKeyArray | int,
        number: int,
        decompose: bool,
        memory_limit: float,
        progress: Callable[[int, int], None] | None = None,
    ) -> "Trials":
        limit = float(as_scalar("memory_limit", memory_limit, POSITIVE))
        return Trials(as_key(key), as_count("trials", number, 2), bool(decompose), limit, progress)


def run_grid(
    sizes: Sequence[Size], structure: tuple[int, ...], learner: AbstractLearner, trials: Trials
) -> Statistics:
    """Each trial's statistics, of shape (trials, *shape, 2).

    `sizes` fill the shape `structure` in row-major order, and `shape` is that broadcast with the
    learner's arrays. The learner's settings at one size share their draws.
    """
    shape = np.broadcast_shapes(structure, *map(np.shape, jax.tree.leaves(learner)))
    owners = np.broadcast_to(np.arange(len(sizes)).reshape(structure), shape).ravel()
    points = np.argsort(owners, kind="stable").reshape(len(sizes), -1)
    require_memory(sizes, points.shape[1], trials.number, trials.memory_limit)
    results = []
    for size, own, leader in zip(sizes, points, _leaders(sizes), strict=True):
        results.append(_run(size, leader, taken(learner, shape, own), len(own), trials))
        if trials.progress is not None:
            jax.block_until_ready(results[-1])
            trials.progress(len(results), len(sizes))
    order = np.argsort(points.ravel())

    @eager
    def joined(*parts: Array) -> Array:
        whole = xp.take(xp.concatenate(parts, 1), order, 1) if parts[1:] else parts[0]
        return whole.reshape(-1, *shape, *whole.shape[2:])

    return jax.tree.map(joined, *results)


def taken(tree: PyTree, shape: tuple[int, ...], index: ArrayLike) -> PyTree:
    """Each array broadcast to `shape`, at flat indices. Concrete ones stay so, in NumPy."""
    return jax.tree.map(eager(lambda x: xp.asarray(xp.broadcast_to(x, shape).ravel()[index])), tree)


def require_memory(sizes: Sequence[Size], settings: int, trials: int, limit: float) -> None:
    """Refuse a size of which even one fit would pass the limit."""
    for size in sizes:
        needed = _fit_bytes(size, settings) + 96 * settings * trials
        if needed > limit:
            raise ValueError(
                f"simulating {size.description} at {settings:,} ridges needs about "
                f"{needed / 1e9:.3g} GB, above the memory_limit of {limit / 1e9:.3g} GB"
            )


def _fit_bytes(size: Size, settings: int) -> int:
    return size.fit_bytes + settings * size.bytes_per_setting


class _Leader(NamedTuple):
    """The size whose program some others use, and whether their widths differ."""

    size: Size
    widens: bool


def _leaders(sizes: Sequence[Size]) -> list[_Leader]:
    """A leader for each size. One that is alone leads itself, and so is never padded."""

    def leads(leader: Size, size: Size) -> bool:
        pairs = zip(leader.counts, size.counts, strict=True)
        same = size.family is not None and size.family == leader.family
        return same and all(own <= count <= max(_FEW_ROWS, 2 * own) for count, own in pairs)

    chosen, heads = {}, []
    for index in sorted(range(len(sizes)), key=lambda index: sizes[index].counts, reverse=True):
        chosen[index] = next((head for head in heads if leads(sizes[head], sizes[index])), index)
        heads += [index] * (chosen[index] == index and sizes[index].family is not None)
    widens = {head for i, head in chosen.items() if sizes[i].counts[1:] != sizes[head].counts[1:]}
    return [_Leader(sizes[chosen[i]], chosen[i] in widens) for i in range(len(sizes))]


def _run(
    size: Size, leader: _Leader, learner: AbstractLearner, settings: int, trials: Trials
) -> Statistics:
    problem, fault = _on_host(size.build())
    # Under a caller's jit, even this is traced.
    staged = is_traced((problem, learner, jax.random.key_data(trials.key)))
    key = functools.reduce(
        keys.fold_in, size.counts, trials.key if staged else keys.plain(trials.key)
    )
    fits = trials.number * math.prod(crossing(problem, trials.decompose))

    @functools.cache
    def shared() -> tuple[AbstractProblem, int]:
        """The problem in its leader's program, and the bytes of one fit there."""
        # Padding repeats an eigenvalue, and eigenvectors then have no derivative.
        if is_traced(problem) or not keys.hashes_indices(key):
            return problem, _fit_bytes(size, settings)
        rows, *widths = leader.size.counts
        padded = problem if rows == size.counts[0] else eager(problem.padded)(rows)
        padded = padded.widened(tuple(widths)) if leader.widens else padded
        return padded, _fit_bytes(leader.size, settings)

    def compiled(platform: str) -> Statistics:
        padded, fit_bytes = shared()
        budget = _CPU_BATCH_BYTES if platform == "cpu" else devices.memory() / 3
        at_once = min(fits, int(min(budget, trials.memory_limit) / fit_bytes))
        batching = Batching(trials.number, trials.decompose, at_once)
        own_key = jax.random.wrap_key_data(jnp.asarray(key)) if isinstance(key, np.ndarray) else key
        return compiled_trials(padded, learner.suited_to(problem, platform), own_key, batching)

    many_small = fits >= _MANY_FITS and _fit_bytes(size, settings) <= _SMALL_FIT_BYTES
    if staged:
        results = jax.lax.platform_dependent(
            cpu=lambda: compiled("cpu"), default=lambda: compiled("accelerator")
        )
    elif (
        devices.platform() != "cpu"
        or many_small
        or learner.compiled
        or not isinstance(key, np.ndarray)
    ):
        results = jax.device_get(compiled(devices.platform()))
    else:
        batching = Batching(trials.number, trials.decompose)
        results = eager(run_trials)(problem, learner.suited_to(problem, "cpu"), key, batching)
    return {name: values + fault for name, values in results.items()}


def _on_host(tree: PyTree) -> PyTree:
    return tree if is_traced(tree) else jax.device_get(tree)
