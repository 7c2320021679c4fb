"""Real fits to samples pooled from several sources."""

import functools
import itertools
import math
from collections.abc import Callable

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_count, as_float, broadcast_shape, cast, common_dtype
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.dispatch import dispatched
from sdrm._backend.operations import matmul
from sdrm._backend.rules import NON_NEGATIVE, AnyArray, Numbers, is_traced, screen
from sdrm._model.mixture import Mixture, checked_samples
from sdrm._numerics.samplers import Sampler, entry_sampler, gaussian
from sdrm._results import AbstractResult, mean_and_stderr
from sdrm._ridge.solve import Design
from sdrm._simulation.grid import Size, Trials, run_grid
from sdrm._simulation.problem import AbstractProblem, Errors, Statistics
from sdrm._simulation.ridge import Ridge
from sdrm._simulation.simulate import MEMORY_LIMIT, Simulation

Teachers = Float[Array, "sources dim"]
Data = tuple[Float[Array, "rows dim"], Float[Array, "rows 2"]]


class MixedProblem(AbstractProblem[Teachers, Data, Teachers]):
    """Each trial fits one combination of the outputs, with random signs: on average, their sum."""

    roots: Float[Array, "sources dim ..."]
    teachers: Float[Array, "sources dim outputs"]
    noises: Float[Array, " sources"]
    counts: tuple[int, ...] = eqx.field(static=True)
    entries: Sampler = eqx.field(static=True)

    @property
    def widths(self) -> tuple[int, ...]:
        return ()

    def draw_tests(self, key: keys.Key) -> Teachers:
        signs = xp.sign(gaussian(key, self.teachers.shape[2:], self.teachers.dtype))
        return matmul(self.teachers, signs)

    def draw_data(self, key: keys.Key, tests: Teachers) -> Data:
        input_key, label_key = keys.split(key)
        dtype, rows = tests.dtype, sum(self.counts)
        white = xp.asarray(self.entries(input_key, (rows, tests.shape[1]), dtype))
        blocks = xp.split(white, list(itertools.accumulate(self.counts[:-1])))
        inputs = [_coloured(*pair) for pair in zip(blocks, self.roots, strict=True)]
        clean = xp.concatenate([matmul(*pair) for pair in zip(inputs, tests, strict=True)])
        spread = safe_sqrt(self.noises)[np.repeat(np.arange(len(inputs)), self.counts)]
        noise = spread * gaussian(label_key, (rows,), dtype)
        return xp.concatenate(inputs), xp.stack([clean, noise], -1)

    def draw_features(self, key: keys.Key, tests: Teachers) -> Teachers:
        return tests

    def design(self, data: Data, features: Teachers) -> tuple[Design, None]:
        return Design(*data), None

    def errors(self, coefficients: Array, data: Data, features: Teachers) -> Errors:
        # There is no one test distribution; `observe` has each source's.
        return Errors(coefficients[:0], coefficients[:0])

    def observe(self, coefficients: Array, data: Data, features: Teachers) -> Statistics:
        weights = xp.moveaxis(coefficients, 0, -1)
        each = [
            xp.sum(_coloured(weights - xp.stack([teacher, 0 * teacher]), root) ** 2, -1)
            for teacher, root in zip(features, self.roots, strict=True)
        ]
        return {"on_sources": xp.stack(each, 1)}


class SimulatedMixture(AbstractResult):
    """A statistic, over trials, of what `MixturePrediction` has under the same names."""

    excess_error: Array
    test_error: Array


def simulate_mixture(
    mixture: Mixture,
    samples: Numbers,
    ridge: Numbers,
    *,
    key: PRNGKeyArray | int,
    trials: int = 16,
    entries: str | Sampler = "gaussian",
    memory_limit: float = MEMORY_LIMIT,
    progress: Callable[[int, int], None] | None = None,
) -> Simulation[SimulatedMixture]:
    """Real fits for what `predict_mixture` gives. The options are those of `simulate`."""
    samples, ridge = checked_samples(mixture, samples), as_float("ridge", ridge, NON_NEGATIVE)
    options = Trials.checked(key, trials, False, memory_limit, progress)
    structure, (count, dim) = samples.shape[:-1], mixture.spectra.shape[:2]
    if not math.prod(shape := broadcast_shape(samples=np.empty(structure, bool), ridge=ridge)):
        raise ValueError(f"there is nothing to simulate on a grid of shape {shape}")
    dtype = common_dtype(mixture, samples, ridge)
    (trace, roots, teachers, noises), ridge, fault = _prepared(*cast((mixture, ridge), dtype))

    def build(counts: tuple[int, ...]) -> tuple[MixedProblem, Array]:
        zero: AnyArray = np.zeros((), dtype)
        mixing = zero + np.ones((sum(counts), 1), dtype)
        sampler = entry_sampler(entries)
        return MixedProblem(mixing, trace, zero, roots, teachers, noises, counts, sampler), zero

    def size(row: Array | np.ndarray) -> Size:
        counts = tuple(as_count("samples", each, 0) for each in row)
        rows = sum(counts)
        held = 4 * rows * dim + 6 * min(rows, dim) * rows
        return Size(
            (rows, *counts),
            functools.partial(build, counts),
            held * dtype.itemsize,
            24 * (dim + rows) * dtype.itemsize,
            f"{rows:,} samples of dimension {dim:,}",
            None,
        )

    rows = (samples if is_traced(samples) else np.asarray(samples)).reshape(-1, count)
    statistics = run_grid([size(row) for row in rows], structure, Ridge(ridge), options)
    mean, stderr = _summary(statistics["on_sources"], noises, fault)
    return Simulation(mean, stderr, options.number)


def _coloured(white: Array, root: Array) -> Array:
    return white * root if root.ndim == 1 else matmul(white, root)


@dispatched()
def _prepared(mixture: Mixture, ridge: Array) -> tuple[tuple[Array, ...], Array, Array]:
    """The largest trace and a problem's arrays; valid ridges; and each one's fault."""
    (mixture, roots, fault), (ridge, faults) = mixture._screened(), screen(ridge, NON_NEGATIVE)
    trace = xp.max(xp.sum(roots.reshape(len(roots), -1) ** 2, 1))
    return (trace, roots, mixture.teachers, mixture.noises), ridge, fault + faults


@dispatched()
def _summary(parts: Array, noises: Array, fault: Array) -> tuple[SimulatedMixture, ...]:
    mean, stderr = mean_and_stderr(xp.sum(parts, -1) + fault[..., None])
    return SimulatedMixture(mean, mean + noises), SimulatedMixture(stderr, stderr)
