"""Real runs of gradient training, on the problems that `simulate` draws."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, cast, common_dtype, replaced
from sdrm._backend.arithmetic import divide_or, safe_sqrt
from sdrm._backend.dispatch import call_jax, dispatched, eager
from sdrm._backend.operations import matmul
from sdrm._backend.rules import NON_NEGATIVE, Numbers, Rule, is_traced, require, screen
from sdrm._model.layers import AbstractLayer
from sdrm._model.linear_rule import linearized
from sdrm._model.model import Model, checked_model, grid_shape
from sdrm._model.optimizers import AbstractOptimizer, Dynamics, RuleDynamics, dynamics_of
from sdrm._model.spectrum import PowerLawSpectrum
from sdrm._model.task import SphereTask, Task
from sdrm._numerics.samplers import Sampler, entry_sampler
from sdrm._results import AbstractResult, AbstractTrials
from sdrm._ridge.solve import Design
from sdrm._simulation.grid import Size, Trials, run_grid
from sdrm._simulation.layered import Data, Features, LayeredProblem
from sdrm._simulation.problem import AbstractLearner, AbstractProblem, Errors, Statistics
from sdrm._simulation.simulate import MEMORY_LIMIT, TEST_SAMPLES, over_trials
from sdrm._simulation.sizes import drawn_dimension, sizes_of

_WHOLE = Rule(
    "a whole number below 2**31 to be simulated", lambda x: (x < 2**31) & (x == x.round())
)
# Without layers, one pass draws the modes that a fit to this many samples would.
_ONE_PASS_SAMPLES = 128

Weights = Float[Array, "columns 2"]


class SimulatedTrainingErrors(AbstractResult):
    """A statistic, over trials, of the fields of `TrainingPrediction`."""

    excess_error: Array
    test_error: Array
    train_error: Array
    bias: Array | None = None
    var_data: Array | None = None
    var_features: Array | None = None
    var_data_features: Array | None = None
    var_data_noise: Array | None = None
    var_data_features_noise: Array | None = None


class TrainingSimulation(AbstractTrials[SimulatedTrainingErrors]):
    """The `mean` and the `stderr` of each error over `trials` independent trials."""


def simulate_training(
    task: Task,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    optimizer: AbstractOptimizer,
    key: PRNGKeyArray | int,
    trials: int = 16,
    decompose: bool = False,
    entries: str | Sampler = "gaussian",
    dim: int | None = None,
    test_samples: int = TEST_SAMPLES,
    memory_limit: float = MEMORY_LIMIT,
    progress: Callable[[int, int], None] | None = None,
) -> TrainingSimulation:
    """Train real models on sampled data, over the grid that `predict_training` would give.

    Optax takes the steps, and one run passes all the `steps` of a curve, so the time is that of the
    longest. A flow is solved exactly instead. A run that overflows has the error `inf`.

    Traceable at static sizes, steps and batch sizes; reverse derivatives store every step.
    `samples=inf` needs batches, and `decompose` needs none. An `Optax` rule need not be linear; its
    weights are a vector, in the last layer's features or else the inputs' eigenbasis. The remaining
    arguments are those of `predict_training` and `simulate`.
    """
    model = checked_model(task, samples, features, None)
    ridge = as_float("ridge", ridge, NON_NEGATIVE)
    dynamics = dynamics_of(optimizer)
    if not math.prod(shape := grid_shape(model, ridge=ridge, **dynamics.numbers)):
        raise ValueError(f"there is nothing to simulate on a grid of shape {shape}")
    if decompose and dynamics.stochastic:
        raise ValueError("decompose is for runs on all the samples, not for SGD")
    options = Trials.checked(key, trials, decompose, memory_limit, progress)
    steps = _counts("steps", dynamics.length) if dynamics.discrete else None
    batch = _counts("batch_size", dynamics.batch) if dynamics.stochastic else None
    model, ridge, dynamics = cast((model, ridge, dynamics), common_dtype(model, ridge, dynamics))
    ridge, ridge_fault = eager(screen)(ridge, NON_NEGATIVE)
    dynamics, fault = eager(Dynamics._screened)(dynamics)

    given = model.layers[-1].width
    one_pass = not is_traced(given) and bool(np.isinf(np.asarray(given)).any())
    if one_pass:
        model, dim = _streaming(model, batch, dim)
    sizes, structure = sizes_of(model, entry_sampler(entries), dim, test_samples)
    learner = Flow(ridge, dynamics.length)
    if steps is not None:
        learner = Stepped(ridge, dynamics.rate, steps, batch, one_pass)
    if isinstance(dynamics, RuleDynamics):
        if isinstance(model.task, SphereTask):
            # A kernel has no weights of its own, and only a linear rule does not need them.
            fault = fault + 0 * linearized(dynamics, ridge.dtype).increments.sum()
        noises = eager(screen)(model.task.noise, NON_NEGATIVE)[0]
        learner = replaced(learner, rule=dynamics.rule, noises=noises, averages=dynamics.average)
    if one_pass or isinstance(dynamics, RuleDynamics):
        sizes = [_with_weights(size, one_pass) for size in sizes]
    statistics = run_grid(sizes, structure, learner, options)
    mean, stderr = _summary(statistics, model.task.noise, (fault, ridge_fault))
    return TrainingSimulation(
        SimulatedTrainingErrors(**mean), SimulatedTrainingErrors(**stderr), options.number
    )


def _counts(name: str, value: Array) -> np.ndarray:
    if is_traced(value):
        raise ValueError(f"{name} must be concrete to be simulated, not traced")
    require(name, value, _WHOLE)
    return np.asarray(value).astype(np.int32)


def _streaming(model: Model, batch: np.ndarray | None, dim: int | None) -> tuple[Model, int | None]:
    """The model whose every data set is one batch, and how many of a power law's modes to draw."""
    *layers, sampling = model.layers
    samples = np.asarray(sampling.width)
    if batch is None or not np.isinf(samples).all() or isinstance(model.task, SphereTask):
        raise ValueError(
            "samples=inf is simulated only by SGD, on a task that is not on the sphere, and not "
            "beside finite samples; otherwise give a large number of samples"
        )

    def with_samples(count: int) -> Model:
        width = np.full(samples.shape, count, samples.dtype)
        return model._replace(layers=(*layers, replaced(sampling, width=width)))

    if isinstance(model.task.spectrum, PowerLawSpectrum):
        dim = drawn_dimension(with_samples(2**31 if layers else _ONE_PASS_SAMPLES), dim)
    return with_samples(int(batch.max())), dim


class _Weighted(LayeredProblem):
    """Weights on the drawn modes, for a stream that keeps no rows or a rule that is not linear.

    Unless it is a stream, each row has a column of its own for the modes beyond those.
    """

    stream: bool = eqx.field(static=True, kw_only=True)

    @property
    def _is_kernel(self) -> bool:
        return False

    def design(self, data: Data, features: Features) -> tuple[Design, Array | None]:
        design, stray = super().design(data, features)
        if self.stream or self.hidden_trace is None or self.layers:
            return design, stray
        own = xp.diag(safe_sqrt(self.hidden_trace) * self.row_scales[:, 0])
        return design._replace(matrix=xp.concatenate([design.matrix, own], 1)), stray

    def errors(self, coefficients: Array, data: Data, features: Features) -> Errors:
        return super().errors(coefficients[: (len(self.spread), *self.widths)[-1]], data, features)


def _with_weights(size: Size, stream: bool) -> Size:
    def build() -> tuple[AbstractProblem, Array]:
        problem, fault = size.build()
        layered = isinstance(problem, LayeredProblem)
        return _Weighted(**vars(problem), stream=stream) if layered else problem, fault

    return size._replace(build=build, family=None if stream else size.family)


@dispatched()
def _summary(
    statistics: Statistics, noise: Array, faults: tuple[Array, ...]
) -> tuple[dict[str, Array], dict[str, Array]]:
    noise, fault = screen(noise, NON_NEGATIVE)
    found = over_trials(statistics, noise)
    fault = sum(faults, fault) + xp.zeros_like(found[0]["excess_error"])
    # An overflow leaves infinities beside its NaNs; a bad argument leaves NaN alone.
    overflowed = xp.isinf(statistics["excess_error"]).any((0, -1))
    return jax.tree.map(lambda x: xp.where(overflowed, np.inf, x) + fault, found)


class Flow(AbstractLearner):
    """Gradient flow, from one eigendecomposition."""

    ridges: Float[Array, "..."]
    times: Float[Array, "..."]

    def train(
        self, problem: AbstractProblem, data: PyTree, features: PyTree, key: keys.Key
    ) -> tuple[Array, Statistics]:
        design = problem.design(data, features)[0]
        matrix, labels, dual = design.matrix, design.labels, design.is_dual
        (rows, columns), (values, vectors) = matrix.shape, xp.linalg.eigh(design.square())
        null = values <= values[-1] * float(xp.finfo(values.dtype).eps) * len(values) ** 0.5 * 4
        speeds = values[:, None] + self.ridges
        endless = xp.isinf(self.times)
        learned = xp.where(endless, 1, -xp.expm1(-speeds * xp.where(endless, 0, self.times)))
        filters = xp.where(null[:, None], 0, divide_or(learned, speeds, 0.0)) / rows
        along = matmul(vectors.T, labels if dual else matmul(matrix.T, labels))
        weights = matmul(vectors, (filters[..., None] * along[:, None]).reshape(len(values), -1))
        if dual and not design.is_gram:
            weights = matmul(matrix.T, weights)
        weights = weights.reshape(columns, -1, 2)
        return weights, _train_error(design, weights)


class Stepped(AbstractLearner):
    """Optax's steps, on batches or all the rows. Settings that differ only in steps share a run.

    A user's `rule` may not be linear, so it is run on the labels with their noise and with its
    negative. Half the sum and half the difference of those runs give the same mean squared errors.
    """

    ridges: Float[Array, "..."]
    rates: Float[Array, "..."]
    steps: Int[Array | np.ndarray, "..."]
    batches: Int[Array | np.ndarray, "..."] | None
    one_pass: bool = eqx.field(static=True)
    rule: Callable[[], Any] | None = eqx.field(static=True, default=None)
    noises: Float[Array, "..."] | None = None
    averages: Float[Array, "..."] | None = None
    # From `suited_to`: the settings that are run, the steps at which they stop, each setting's
    # place among the two, and the largest batch. Reverse derivatives need a static length.
    plan: tuple[Array, Array, Array, Array] | None = None
    largest: int = eqx.field(static=True, default=0)
    longest: int = eqx.field(static=True, default=0)

    @property
    def compiled(self) -> bool:
        return self.one_pass

    @property
    def _numbers(self) -> tuple[Array | np.ndarray | None, ...]:
        return self.ridges, self.rates, self.batches, self.noises, self.averages

    def suited_to(self, problem: AbstractProblem, platform: str) -> "Stepped":
        numbers = jax.tree.leaves(self._numbers)
        known = [np.arange(len(self.steps)) if is_traced(x) else np.asarray(x) for x in numbers]
        _, runs, run_of = np.unique(np.stack(known, 1), True, True, axis=0)
        stops, stop_of = np.unique(self.steps, return_inverse=True)
        largest = 0 if self.batches is None else int(np.max(self.batches))
        plan, longest = (
            (runs, stops, run_of.ravel(), stop_of),
            stops[-1] * is_traced((self, problem)),
        )
        return replaced(self, plan=plan, largest=largest, longest=int(longest))

    def train(
        self, problem: AbstractProblem, data: PyTree, features: PyTree, key: keys.Key
    ) -> tuple[Array, Statistics]:
        design = problem.design(data, features)[0]
        if not self.one_pass:
            # The draws need no program, so models with equal shapes share this one.
            tested, live = call_jax(_compiled_run, self, design, key)
            return tested, _train_error(design, live)

        def fresh(step: Array) -> Design:
            return problem.design(problem.draw_data(keys.fold_in(key, step), None), features)[0]

        tested, live = self._run(design, key, fresh)
        # Every batch is new, so the training error is the live weights' test error.
        excess = sum(xp.sum(x**2, 0) for x in problem.errors(live, data, features))
        return tested, {"train_error": excess + xp.stack([problem.unseen, 1 + 0 * problem.unseen])}

    def _run(
        self, design: Design, key: keys.Key | None, fresh: Callable[[Array], Design] | None = None
    ) -> tuple[Array, Array]:
        """The weights that are tested, and the live ones."""
        import optax

        assert self.plan is not None
        runs, stops, run_of, stop_of = self.plan
        rows, columns = design.matrix.shape

        def gradient(weights: Weights, step: Array, size: Array | None, mix: Array) -> Weights:
            """Of half the mean squared error. For a kernel, in the space of its functions."""
            matrix, labels, shares, index = design.matrix, design.labels, 1 / rows, jnp.arange(rows)
            if fresh is not None:
                matrix, labels, *_ = fresh(step)
            elif size is not None and key is not None:
                count = design.samples.astype(np.int32)
                index = jax.random.randint(
                    keys.fold_in(key, step), (self.largest,), 0, count, np.int32
                )
                matrix, labels = matrix[index], labels[index]
            if size is not None:
                shares = (jnp.arange(self.largest) < size)[:, None] * (design.samples / rows / size)
            misfit = (matmul(matrix, weights) - matmul(labels, mix)) * shares
            if design.is_gram:
                return jnp.zeros_like(weights).at[index].add(misfit)
            return matmul(misfit.T, matrix).T

        def run(ridge: Array, rate: Array, size: Array | None, noise: Any, average: Any) -> Array:
            own = optax.sgd(rate) if self.rule is None else self.rule()
            optimizer = optax.chain(optax.add_decayed_weights(ridge), own)
            mix = unmix = jnp.eye(2, dtype=ridge.dtype)
            if noise is not None:
                signs = jnp.array([[1, 1], [1, -1]], ridge.dtype)
                scales = jnp.stack([jnp.ones_like(noise), safe_sqrt(noise)])
                mix, unmix = scales[:, None] * signs, divide_or(signs, 2 * scales, 0.0)

            def advance(step: Array, state: tuple) -> tuple:
                mean, weights, memory, kept = state
                update = jax.vmap(optimizer.update, (1, 0, 1), (1, 0))
                updates, memory = update(gradient(weights, step, size, mix), memory, weights)
                weights = weights + jnp.asarray(updates)
                mean = weights if average is None else mean + (1 - average) * (weights - mean)
                # Each step writes to the slot of the next stop, which has the last word.
                kept = kept.at[jnp.sum(stops <= step)].set(jnp.stack([mean, weights]))
                return mean, weights, memory, kept

            kept = jnp.zeros((len(stops), 2, columns, 2), design.matrix.dtype)
            start = (kept[0, 0], kept[0, 0], jax.vmap(optimizer.init, 1)(kept[0, 0]), kept)
            return matmul(jax.lax.fori_loop(0, self.longest or stops[-1], advance, start)[3], unmix)

        chosen = jax.tree.map(lambda x: x[runs], self._numbers)
        weights = jnp.moveaxis(jax.vmap(run)(*chosen)[run_of, stop_of], 0, 2)
        # Capped, an overflow still squares to infinity, and never reads inf - inf on the way.
        cap = float(jnp.finfo(weights.dtype).max) ** 0.75
        tested, live = jnp.clip(jnp.nan_to_num(weights, nan=cap), -cap, cap)
        return tested, live


_compiled_run = eqx.filter_jit(Stepped._run)


def _train_error(design: Design, weights: Array) -> Statistics:
    fitted = matmul(design.matrix, weights.reshape(len(weights), -1))
    misfit = fitted.reshape(-1, *weights.shape[1:]) - design.labels[:, None]
    return {"train_error": xp.mean(misfit**2, 0)}
