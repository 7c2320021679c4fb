"""Real fits to labels of ±1: the signs of the target, or the classes of two clusters."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_count
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.dispatch import dispatched
from sdrm._backend.operations import matmul, normal_cdf
from sdrm._backend.rules import NON_NEGATIVE, Numbers, require
from sdrm._model.layers import AbstractLayer
from sdrm._model.losses import LossLike, checked_loss, logistic
from sdrm._model.model import checked_model
from sdrm._model.population import Clusters
from sdrm._model.task import Labels, Task, labelled
from sdrm._numerics.samplers import Sampler, entry_sampler, gaussian
from sdrm._results import AbstractResult, mean_and_stderr
from sdrm._simulation.convex import Convex
from sdrm._simulation.grid import Size, Trials, run_grid, taken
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

_FIELDS = ("error_rate", "test_error", "log_loss")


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
        margins = 1 + labels * misses * self.test_samples**0.5
        wrong, log_loss = (1 - xp.sign(margins)) / 2, logistic(margins)[0]
        found = wrong.mean(0), xp.sum(misses**2, 0), log_loss.mean(0)
        return dict(zip(_FIELDS, found, strict=True))


class ClusteredProblem(SignedProblem):
    """Two Gaussian clusters whose second moments, together, are the task's."""

    means: Float[Array, "2 dim"]  # of each class, whitened
    squeeze: Float[Array, "2 2"]  # takes from white noise the variance that those means supply
    clusters: Clusters

    def _rows(self, key: keys.Key, count: int) -> Rows:
        white = self._entries(key, (count, len(self.spread)), self.spread.dtype)
        positive = normal_cdf(gaussian(keys.fold_in(key, 1), (count,), white.dtype))
        positive = (positive < self.clusters.share).astype(white.dtype)
        along = xp.stack([positive, 1 - positive], -1)
        along = along - matmul(matmul(white, self.means.T), self.squeeze)
        clean = xp.where(self.clusters.chosen > 0, 2 * positive - 1, matmul(white, self.teacher))
        return Rows((white + matmul(along, self.means)) * self.spread, clean)


class SimulatedClassification(AbstractResult):
    """A statistic, over trials, of what `ClassificationPrediction` has under the same names."""

    error_rate: Array
    test_error: Array
    log_loss: Array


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
    loss: LossLike = "squared",
    labels: Labels = "auto",
) -> Simulation[SimulatedClassification]:
    """Real fits for what `predict_classification` gives, by any loss on either kind of labels.

    A separable training set has no best fit at zero ridge, which gives NaN. The other options are
    those of `simulate`.
    """
    (task, clusters), convex = labelled(task, labels), checked_loss(loss)
    model, learner, fault = checked_ridges(checked_model(task, samples, features, None), ridge)
    options = Trials.checked(key, trials, False, memory_limit, progress)
    test_samples = as_count("test_samples", test_samples)
    sizes, structure = sizes_of(model, entry_sampler(entries), dim, test_samples, tested=True)
    shape = np.broadcast_shapes(structure, model.task.noise.shape)
    owners = np.broadcast_to(np.arange(len(sizes)).reshape(structure), shape).ravel()
    levels = [taken(model.task.noise, shape, index) for index in range(len(owners))]
    sizes = [
        sizes[owner]._replace(build=functools.partial(_built, sizes[owner], noise, clusters))
        for owner, noise in zip(owners, levels, strict=True)
    ]
    if convex is None:
        statistics = run_ridges(sizes, shape, learner, options)
    else:
        require("ridge", learner.ridges, NON_NEGATIVE)
        statistics = run_grid(sizes, shape, Convex(learner.ridges, convex), options)
    mean, stderr = _summary(statistics, fault)
    return Simulation(mean, stderr, options.number)


def _built(size: Size, noise: Array, clusters: Clusters | None) -> tuple[SignedProblem, Array]:
    problem, fault = size.build()
    if not isinstance(problem, LayeredProblem):
        raise ValueError("classes are not simulated on the sphere, whose target is not Gaussian")
    signed = SignedProblem(**vars(problem), label_noise=noise)
    return signed if clusters is None else _clustered(signed, clusters), fault


@dispatched()
def _clustered(problem: SignedProblem, clusters: Clusters) -> ClusteredProblem:
    (share, centre, chosen), dim = clusters, len(problem.teacher)
    total = xp.sum(problem.teacher**2) + problem.unseen + problem.label_noise
    teacher = problem.teacher / xp.sqrt(total)
    centre = 0 * teacher if centre is None else xp.pad(centre, (0, dim))[:dim]
    shares = xp.stack([share, 1 - share])[:, None]
    means = (chosen > 0) * xp.stack([centre + teacher, centre - teacher]) / (2 * shares)
    values, vectors = xp.linalg.eigh(matmul(means, means.T) * xp.sqrt(shares * shares.T))
    vectors = vectors * xp.sqrt(shares)
    squeeze = matmul(vectors / (1 + safe_sqrt(1 - values)), vectors.T)
    quiet = {name: getattr(problem, name) * (chosen == 0) for name in ("unseen", "label_noise")}
    fields = vars(problem) | quiet
    return ClusteredProblem(**fields, means=means, squeeze=squeeze, clusters=clusters)


@dispatched()
def _summary(statistics: Statistics, fault: Array) -> list[SimulatedClassification]:
    pairs = [mean_and_stderr(statistics[x][..., 0] + fault) for x in _FIELDS]
    return [SimulatedClassification(*fields) for fields in zip(*pairs, strict=True)]
