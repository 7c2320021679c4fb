"""The weights of real fits, in the coordinates that the task was given in."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import cast, replaced
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.dispatch import dispatched, eager
from sdrm._backend.rules import Numbers
from sdrm._model.coordinates import Coordinates, Shift, mean_square
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import checked_model
from sdrm._model.spectrum import PowerLawSpectrum, Spectrum
from sdrm._model.task import Task
from sdrm._numerics.samplers import Sampler, entry_sampler
from sdrm._results import AbstractResult, mean_and_stderr
from sdrm._simulation.grid import Size, Trials
from sdrm._simulation.layered import Data, Features, LayeredProblem
from sdrm._simulation.problem import Statistics
from sdrm._simulation.simulate import MEMORY_LIMIT, Simulation, checked_ridges, run_ridges
from sdrm._simulation.sizes import sizes_of


class WeightsProblem(LayeredProblem):
    """The same fits, which also report their weights on the modes."""

    def observe(self, coefficients: Array, data: Data, features: Features) -> Statistics:
        white = replaced(self, spread=xp.ones_like(self.spread), teacher=0 * self.teacher)
        weights, private = white.errors(coefficients, data, features)
        return {"weights": xp.moveaxis(weights, 0, 1), "layer_noise": xp.sum(private**2, 0)}


class _Fits(NamedTuple):
    """Each trial's weights. The noise is averaged over its sign, so its part has mean zero."""

    clean: Float[Array, "trials *grid dim outputs"]
    noisy: Float[Array, "trials *grid dim 1"]
    feature_noise: Float[Array, "trials *grid"]  # the error that it causes at test time


class SimulatedWeights(AbstractResult):
    """A statistic, over trials, of what `WeightPrediction` has under the same names."""

    norm: Array
    estimation_error: Array
    excess_error: Array
    _per_weight: tuple[Array, Array]
    _fits: _Fits
    _coordinates: Coordinates
    _statistic: int = eqx.field(static=True)

    @property
    def mean(self) -> Float[Array, "..."]:
        """Of each weight."""
        return self._per_weight[0]

    @property
    def variance(self) -> Float[Array, "... dim"]:
        """Of each input's weight, summed over outputs."""
        return self._per_weight[1]

    def excess_error_on(self, covariance: Numbers, teacher: Numbers | None = None) -> Array:
        """The excess error on other test data; see `WeightPrediction.excess_error_on`."""
        shift = self._coordinates.shift(covariance, teacher)
        return _shifted_error(self._fits, shift)[self._statistic]


def simulate_weights(
    task: Task,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    key: PRNGKeyArray | int,
    trials: int = 16,
    sample_correlation: Spectrum | None = None,
    entries: str | Sampler = "gaussian",
    memory_limit: float = MEMORY_LIMIT,
    progress: Callable[[int, int], None] | None = None,
) -> Simulation[SimulatedWeights]:
    """Real fits for what `predict_weights` gives. The options are those of `simulate`."""
    model = checked_model(task, samples, features, sample_correlation)
    model, learner, fault = checked_ridges(model, ridge)
    coordinates = cast(task._coordinates(), model.task.noise.dtype)
    options = Trials.checked(key, trials, False, memory_limit, progress)
    dim = len(coordinates.best) if isinstance(task.spectrum, PowerLawSpectrum) else None
    sizes, structure = sizes_of(model, entry_sampler(entries), dim, 1)

    def for_output(size: Size, output: int) -> Size:
        held = trials * size.bytes_per_setting * coordinates.best.shape[1] // 4
        build = functools.partial(_built, size, coordinates, output)
        return size._replace(build=build, bytes_per_setting=size.bytes_per_setting + held)

    runs = [
        run_ridges([for_output(size, output) for size in sizes], structure, learner, options)
        for output in range(coordinates.best.shape[1])
    ]
    fits, statistics = _summary(runs, model.task, coordinates, fault)
    mean, stderr = (
        SimulatedWeights(norm, distance, excess, (centre, spread), fits, coordinates, index)
        for index, (norm, distance, excess, centre, spread) in enumerate(statistics)
    )
    return Simulation(mean, stderr, options.number)


def _built(size: Size, coordinates: Coordinates, output: int) -> tuple[WeightsProblem, Array]:
    problem, fault = size.build()
    if not isinstance(problem, LayeredProblem) or problem.test_samples:
        raise ValueError("a NonlinearLayer or a kernel on the sphere has no weights on its inputs")
    return _for_output(problem, coordinates, output), fault


@eager
def _for_output(problem: LayeredProblem, coordinates: Coordinates, output: int) -> WeightsProblem:
    best, spread = xp.asarray(coordinates.best)[:, output], xp.asarray(problem.spread)
    teacher = spread * xp.pad(best, (0, len(spread) - len(best)))
    # What no weight can learn joins the label noise afterwards.
    return WeightsProblem(**vars(replaced(problem, teacher=teacher, unseen=0 * teacher[0])))


@dispatched()
def _summary(
    runs: list[Statistics], task: Task, coordinates: Coordinates, fault: Array
) -> tuple[_Fits, list[tuple[Array, ...]]]:
    task, task_fault = task._screened()
    unlearnable = task._power()[1]
    noise = task.noise + unlearnable + task_fault + fault
    # Label noise may add axes to the grid, in front of those that were simulated.
    extra = tuple(range(1, 1 + noise.ndim - (runs[0]["layer_noise"].ndim - 2)))
    runs = jax.tree.map(lambda x: xp.expand_dims(x, extra), runs)
    noisy = runs[0]["weights"][..., 1:] * safe_sqrt(noise)[..., None, None]
    clean = xp.stack([run["weights"][..., 0] for run in runs], -1) + 0 * noisy
    passed_on = sum(run["layer_noise"][..., 0] for run in runs)
    passed_on = passed_on + noise * runs[0]["layer_noise"][..., 1]
    if coordinates.noise is not None:
        passed_on = passed_on + sum(mean_square(coordinates.noise, x) for x in (clean, noisy))
    whole = _completed(coordinates)
    fits = _Fits(whole.placed(clean), whole.placed(noisy), passed_on)

    identity, count = coordinates.shift(1.0, None), len(clean)
    scatter = xp.sum((fits.clean - fits.clean.mean(0)) ** 2, -1) * count / (count - 1)
    each_trial = (
        _distance(fits, identity._replace(teacher=0 * identity.teacher)),
        _distance(fits, identity),
        sum(run["excess_error"][..., 0] for run in runs)
        + (noise * runs[0]["excess_error"][..., 1] + unlearnable),
        coordinates.as_given(fits.clean),
        scatter + fits.noisy[..., 0] ** 2,
    )
    return fits, list(zip(*map(mean_and_stderr, each_trial), strict=True))


def _completed(coordinates: Coordinates) -> Coordinates:
    """With a basis that also spans the directions of zero variance, which layers give weight."""
    if coordinates.basis is None or not coordinates.partial:
        return coordinates
    dim, modes = coordinates.basis.shape
    whole = xp.linalg.svd(xp.stop_gradient(coordinates.basis))[0]
    listed = xp.pad(coordinates.eigenvalues > 0, (0, dim - modes))
    basis = xp.where(listed, xp.pad(coordinates.basis, ((0, 0), (0, dim - modes))), whole)
    return replaced(coordinates, basis=basis)


def _distance(fits: _Fits, shift: Shift) -> Array:
    return mean_square(shift.covariance, fits.clean - shift.teacher) + mean_square(
        shift.covariance, fits.noisy
    )


@dispatched()
def _shifted_error(fits: _Fits, shift: Shift) -> tuple[Array, Array]:
    return mean_and_stderr(_distance(fits, shift) + fits.feature_noise + shift.hidden)
