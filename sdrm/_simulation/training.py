"""Real runs of gradient training, on the problems that `simulate` draws."""

import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, cast, common_dtype, replaced
from sdrm._backend.arithmetic import divide_or
from sdrm._backend.dispatch import call_jax, dispatched, eager
from sdrm._backend.operations import matmul
from sdrm._backend.rules import NON_NEGATIVE, Numbers, Rule, is_traced, require, screen
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import Model, checked_model, grid_shape
from sdrm._model.optimizers import AbstractOptimizer, checked_optimizer
from sdrm._model.spectrum import PowerLawSpectrum
from sdrm._model.task import SphereTask, Task
from sdrm._numerics.samplers import Sampler, entry_sampler
from sdrm._results import AbstractResult, AbstractTrials
from sdrm._ridge.solve import Design
from sdrm._simulation.grid import Size, Trials, run_grid
from sdrm._simulation.layered import LayeredProblem
from sdrm._simulation.problem import AbstractLearner, AbstractProblem, Statistics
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

    Traceable at static sizes, steps and batch sizes; only a flow has reverse derivatives.
    `samples=inf` is for `SGD` alone, and `decompose` for the other two. The remaining arguments are
    those of `predict_training` and `simulate`.
    """
    model = checked_model(task, samples, features, None)
    ridge = as_float("ridge", ridge, NON_NEGATIVE)
    schedule = checked_optimizer(optimizer)._schedule()
    if not math.prod(shape := grid_shape(model, ridge=ridge, **vars(optimizer))):
        raise ValueError(f"there is nothing to simulate on a grid of shape {shape}")
    if decompose and schedule.batch is not None:
        raise ValueError("decompose is for GradientFlow and GradientDescent, not for SGD")
    options = Trials.checked(key, trials, decompose, memory_limit, progress)
    steps, batch = (_counts(optimizer, name) for name in ("steps", "batch_size"))
    model, ridge, schedule = cast((model, ridge, schedule), common_dtype(model, ridge, schedule))
    ridge, ridge_fault = eager(screen)(ridge, NON_NEGATIVE)
    schedule, fault = eager(type(schedule).screened)(schedule)

    given = model.layers[-1].width
    one_pass = not is_traced(given) and bool(np.isinf(np.asarray(given)).any())
    if one_pass:
        model, dim = _streaming(model, batch, dim)
    sizes, structure = sizes_of(model, entry_sampler(entries), dim, test_samples)
    if steps is None or schedule.rate is None:
        learner = Flow(ridge, schedule.length)
    else:
        learner = Stepped(ridge, schedule.rate, steps, batch, one_pass=one_pass)
    statistics = run_grid(
        [_streamed(x) if one_pass else x for x in sizes], structure, learner, options
    )
    if one_pass:
        statistics["train_error"] = statistics["excess_error"] + np.array([0, 1], ridge.dtype)
    mean, stderr = _summary(statistics, model.task.noise, (fault, ridge_fault))
    return TrainingSimulation(
        SimulatedTrainingErrors(**mean), SimulatedTrainingErrors(**stderr), options.number
    )


def _counts(optimizer: AbstractOptimizer, name: str) -> np.ndarray | None:
    if (value := getattr(optimizer, name, None)) is None:
        return None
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


class _Streamed(LayeredProblem):
    """A stream's weights stand on the drawn modes, since it keeps no rows to expand them in."""

    @property
    def _is_kernel(self) -> bool:
        return False


def _streamed(size: Size) -> Size:
    def build() -> tuple[AbstractProblem, Array]:
        problem, fault = size.build()
        return _Streamed(**vars(problem)), fault

    return size._replace(build=build, family=None)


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
        return _with_train_error(design, weights.reshape(columns, -1, 2))


class Stepped(AbstractLearner):
    """Optax's SGD, on batches or all the rows. Settings that differ only in steps share a run."""

    ridges: Float[Array, "..."]
    rates: Float[Array, "..."]
    steps: Int[Array | np.ndarray, "..."]
    batches: Int[Array | np.ndarray, "..."] | None
    one_pass: bool = eqx.field(static=True)
    # From `suited_to`: the settings that are run, the steps at which they stop, each setting's
    # place among the two, and the largest batch.
    plan: tuple[Array, Array, Array, Array] | None = None
    largest: int = eqx.field(static=True, default=0)

    @property
    def compiled(self) -> bool:
        return self.one_pass

    def suited_to(self, problem: AbstractProblem, platform: str) -> "Stepped":
        numbers = jax.tree.leaves((self.ridges, self.rates, self.batches))
        known = [np.arange(len(self.steps)) if is_traced(x) else np.asarray(x) for x in numbers]
        _, runs, run_of = np.unique(np.stack(known, 1), True, True, axis=0)
        stops, stop_of = np.unique(self.steps, return_inverse=True)
        largest = 0 if self.batches is None else int(np.max(self.batches))
        return replaced(self, plan=(runs, stops, run_of.ravel(), stop_of), largest=largest)

    def train(
        self, problem: AbstractProblem, data: PyTree, features: PyTree, key: keys.Key
    ) -> tuple[Array, Statistics]:
        design = problem.design(data, features)[0]
        if not self.one_pass:
            # The draws need no program, so models with equal shapes share this one.
            return call_jax(_compiled_run, self, design, key)

        def fresh(step: Array) -> Design:
            return problem.design(problem.draw_data(keys.fold_in(key, step), None), features)[0]

        return self._run(design, key, fresh)

    def _run(
        self, design: Design, key: keys.Key | None, fresh: Callable[[Array], Design] | None = None
    ) -> tuple[Array, Statistics]:
        import optax

        assert self.plan is not None
        runs, stops, run_of, stop_of = self.plan
        rows, columns = design.matrix.shape

        def gradient(weights: Weights, step: Array, size: Array | None) -> Weights:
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
            misfit = (matmul(matrix, weights) - labels) * shares
            if design.is_gram:
                return jnp.zeros_like(weights).at[index].add(misfit)
            return matmul(misfit.T, matrix).T

        def run(ridge: Array, rate: Array, size: Array | None) -> Float[Array, "stops columns 2"]:
            optimizer = optax.chain(optax.add_decayed_weights(ridge), optax.sgd(rate))

            def advance(step: Array, state: tuple[Weights, PyTree]) -> tuple:
                weights, memory = state
                updates, memory = optimizer.update(gradient(weights, step, size), memory, weights)
                return optax.apply_updates(weights, updates), memory

            def stretch(state: tuple[Weights, PyTree], ends: tuple[Array, Array]) -> tuple:
                state = jax.lax.fori_loop(*ends, advance, state)
                return state, state[0]

            start = jnp.zeros((columns, 2), design.matrix.dtype)
            ends = (jnp.pad(stops[:-1], (1, 0)), stops)
            return jax.lax.scan(stretch, (start, optimizer.init(start)), ends)[1]

        chosen = jax.tree.map(lambda x: x[runs], (self.ridges, self.rates, self.batches))
        weights = jnp.moveaxis(jax.vmap(run)(*chosen)[run_of, stop_of], 0, 1)
        # Capped, an overflow still squares to infinity, and never reads inf - inf on the way.
        cap = float(jnp.finfo(weights.dtype).max) ** 0.75
        return _with_train_error(design, jnp.clip(jnp.nan_to_num(weights, nan=cap), -cap, cap))


_compiled_run = eqx.filter_jit(Stepped._run)


def _with_train_error(design: Design, weights: Array) -> tuple[Array, Statistics]:
    fitted = matmul(design.matrix, weights.reshape(len(weights), -1)).reshape(
        -1, *weights.shape[1:]
    )
    return weights, {"train_error": xp.mean((fitted - design.labels[:, None]) ** 2, 0)}
