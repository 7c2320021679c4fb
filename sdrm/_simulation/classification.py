"""Real fits to the signs of the target."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_count
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.dispatch import dispatched
from sdrm._backend.rules import Numbers
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import checked_model
from sdrm._model.task import Task
from sdrm._numerics.samplers import Sampler, entry_sampler, gaussian
from sdrm._results import AbstractResult, mean_and_stderr
from sdrm._simulation.grid import Size, Trials, taken
from sdrm._simulation.layered import Data, Features, LayeredProblem, Rows
from sdrm._simulation.problem import Statistics
from sdrm._simulation.simulate import (
    MEMORY_LIMIT,
    TEST_SAMPLES,
    Simulation,
    checked_ridges,
    run_ridges,
)
from sdrm._simulation.sizes import sizes_of


class SignedProblem(LayeredProblem):
    """The sign is not linear, so each level of label noise is a problem of its own."""

    label_noise: Float[Array, ""]

    def draw_tests(self, key: keys.Key) -> Rows:
        input_key, noise_key = keys.split(key)
        inputs, clean = self._rows(input_key, self.test_samples)
        noise = gaussian(noise_key, clean.shape, clean.dtype)
        return Rows(inputs, xp.sign(clean + safe_sqrt(self.label_noise + self.unseen) * noise))

    def draw_data(self, key: keys.Key, tests: Rows | None) -> Data:
        data = super().draw_data(key, tests)
        labels = xp.sign(data.rows.clean + safe_sqrt(self.label_noise) * data.noise)
        return data._replace(rows=Rows(data.rows.inputs, labels))

    def observe(self, coefficients: Array, data: Data, features: Features) -> Statistics:
        assert features.tests is not None
        misses = self.errors(coefficients, data, features).shared
        labels = features.tests.clean[:, None, None]
        wrong = xp.heaviside(-1 - labels * misses * self.test_samples**0.5, 0.5)
        return {"error_rate": wrong.mean(0), "test_error": xp.sum(misses**2, 0)}


class SimulatedClassification(AbstractResult):
    """A statistic, over trials, of what `ClassificationPrediction` has under the same names."""

    error_rate: Array
    test_error: Array


def simulate_classification(
    task: Task,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    key: PRNGKeyArray | int,
    trials: int = 16,
    entries: str | Sampler = "gaussian",
    dim: int | None = None,
    test_samples: int = TEST_SAMPLES,
    memory_limit: float = MEMORY_LIMIT,
    progress: Callable[[int, int], None] | None = None,
) -> Simulation[SimulatedClassification]:
    """Real fits for what `predict_classification` gives. The options are those of `simulate`."""
    model, learner, fault = checked_ridges(checked_model(task, samples, features, None), ridge)
    options = Trials.checked(key, trials, False, memory_limit, progress)
    test_samples = as_count("test_samples", test_samples)
    sizes, structure = sizes_of(model, entry_sampler(entries), dim, test_samples, tested=True)
    shape = np.broadcast_shapes(structure, model.task.noise.shape)
    owners = np.broadcast_to(np.arange(len(sizes)).reshape(structure), shape).ravel()
    levels = [taken(model.task.noise, shape, index) for index in range(len(owners))]
    sizes = [
        sizes[owner]._replace(build=functools.partial(_built, sizes[owner], noise))
        for owner, noise in zip(owners, levels, strict=True)
    ]
    mean, stderr = _summary(run_ridges(sizes, shape, learner, options), fault)
    return Simulation(mean, stderr, options.number)


def _built(size: Size, noise: Array) -> tuple[SignedProblem, Array]:
    problem, fault = size.build()
    if not isinstance(problem, LayeredProblem):
        raise ValueError("classes are not simulated on the sphere, whose target is not Gaussian")
    return SignedProblem(**vars(problem), label_noise=noise), fault


@dispatched()
def _summary(statistics: Statistics, fault: Array) -> list[SimulatedClassification]:
    pairs = [mean_and_stderr(statistics[x][..., 0] + fault) for x in ("error_rate", "test_error")]
    return [SimulatedClassification(*fields) for fields in zip(*pairs, strict=True)]
