"""Real ridge fits on sampled data, for the models that the theory describes."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Array, PRNGKeyArray

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, cast, common_dtype
from sdrm._backend.dispatch import dispatched, eager
from sdrm._backend.rules import FINITE, NON_NEGATIVE, Numbers, Rule, is_traced, require, screen
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import Model, checked_model, grid_shape
from sdrm._model.spectrum import PowerLawSpectrum, Spectrum
from sdrm._model.task import Task
from sdrm._numerics.samplers import Sampler, entry_sampler
from sdrm._results import AbstractResult, AbstractTrials, Fields, mean_and_stderr
from sdrm._simulation.grid import Size, Trials, run_grid
from sdrm._simulation.learned_modes import Modes
from sdrm._simulation.problem import Statistics
from sdrm._simulation.ridge import Ridge
from sdrm._simulation.sizes import drawn_dimension, sizes_of

MEMORY_LIMIT = 8e9
TEST_SAMPLES = 2048


class SimulatedErrors(AbstractResult):
    r"""A statistic, over trials, of the fields that `Prediction` has under the same names.

    The bias, the variances and `gamma2` are `None` without `decompose`.

    Attributes:
        gcv: With `kappa_data` and `dof_fit`, what each fit estimates from its own training set.
        dof1: `dof_fit`, less what each fit was measured to spend on noise in its features.
        kappa: The $\kappa$ at which the task's spectrum has that `dof1`.
        dof2: That of the task's spectrum at this `kappa`.
        gamma1: $\gamma$ such that a fit to pure label noise has the excess error
            $\gamma / (1 - \gamma)$.
        gamma2: The same, for the part of that error which two draws of the features share.
    """

    excess_error: Array
    test_error: Array
    train_error: Array
    gcv: Array
    kappa_data: Array
    dof_fit: Array
    bias: Array | None = None
    var_data: Array | None = None
    var_features: Array | None = None
    var_data_features: Array | None = None
    var_data_noise: Array | None = None
    var_data_features_noise: Array | None = None
    kappa: Array | None = None
    dof1: Array | None = None
    dof2: Array | None = None
    gamma1: Array | None = None
    gamma2: Array | None = None


class Simulation(AbstractTrials[Fields]):
    """The `mean` and the `stderr` of each error over `trials` independent trials."""


def simulate(
    task: Task,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    key: PRNGKeyArray | int,
    trials: int = 16,
    sample_correlation: Spectrum | None = None,
    decompose: bool = True,
    entries: str | Sampler = "gaussian",
    dim: int | None = None,
    test_samples: int = TEST_SAMPLES,
    memory_limit: float = MEMORY_LIMIT,
    progress: Callable[[int, int], None] | None = None,
) -> Simulation[SimulatedErrors]:
    """Fit real models to sampled data, over the grid that `predict` would give.

    Every ridge and noise level shares a size's draws. Traceable at static sizes: `samples`, the
    widths and the task's dimension must be concrete.

    Args:
        task: What is to be learned. A task on the sphere is fitted with its real kernel.
        samples: Whole numbers of training examples.
        ridge: Finite ridges. A negative one must leave every fit a minimum.
        features: Layers, with whole widths.
        key: A JAX random key or a seed. The same key gives the same draws.
        trials: The number of independent trials, at least 2.
        sample_correlation: As in `predict`.
        decompose: Whether each trial crosses two data sets with two draws of the features, for
            unbiased estimates of the bias and each variance. Otherwise it is a single fit.
        entries: The law of the inputs and of Gaussian layers' weights; see `Task.sample`.
        dim: How many modes of a power law are drawn one by one. The rest act through their trace
            and power, as a ridge and as noise. By default a law of up to 20,000 modes is whole, and
            a longer one is cut at 8 times the narrowest size, or 1,024.
        test_samples: The size of each trial's test set, for nonlinear layers and kernels. Linear
            models need none.
        memory_limit: In bytes. Trials are batched within it, and a size of which one fit would
            need more is refused before any work.
        progress: Called with the sizes done and their total.
    """
    model = checked_model(task, samples, features, sample_correlation)
    model, learner, fault = checked_ridges(model, ridge)
    options = Trials.checked(key, trials, decompose, memory_limit, progress)
    dtype = model.task.noise.dtype
    sizes, structure = sizes_of(model, entry_sampler(entries), dim, test_samples)
    statistics = run_ridges(sizes, structure, learner, options)
    modes = drawn_dimension(model, dim) if isinstance(task.spectrum, PowerLawSpectrum) else 0
    plain = len(model.layers) == 1 and sample_correlation is None
    mean, stderr = _summary(statistics, model.task, fault, modes, plain, float(np.finfo(dtype).eps))
    return Simulation(SimulatedErrors(**mean), SimulatedErrors(**stderr), options.number)


def checked_ridges(model: Model, ridge: Numbers) -> tuple[Model, Ridge, Array]:
    """The model and the ridge fits to it, in one dtype, and each ridge's fault."""
    ridge = as_float("ridge", ridge, FINITE)
    if not math.prod(shape := grid_shape(model, ridge=ridge)):
        raise ValueError(f"there is nothing to simulate on a grid of shape {shape}")
    model, ridge = cast((model, ridge), common_dtype(model, ridge))
    ridge, fault = eager(screen)(ridge, FINITE)
    return model, Ridge(ridge), fault


def run_ridges(
    sizes: Sequence[Size], structure: tuple[int, ...], learner: Ridge, trials: Trials
) -> Statistics:
    """`run_grid`, refusing a concrete negative ridge at which some fit has no minimum."""
    statistics = run_grid(sizes, structure, learner, trials)
    if not is_traced((statistics, learner)):
        failed = np.isnan(statistics["dof_fit"]).any((0, -1))
        wording = "above the stability limit, minus each sample covariance's least eigenvalue"
        require("ridge", learner.ridges, Rule(wording, lambda x: (x >= 0) | ~failed))
    return statistics


def over_trials(statistics: Statistics, noise: Array) -> tuple[dict[str, Array], dict[str, Array]]:
    """The means and standard errors at each level of label noise, with the test error's."""
    mean, stderr = {}, {}
    for name, parts in statistics.items():
        parts = xp.expand_dims(parts, tuple(range(1, noise.ndim - parts.ndim + 3)))
        mean[name], stderr[name] = mean_and_stderr(parts[..., 0] + noise * parts[..., 1])
    mean["test_error"], stderr["test_error"] = mean["excess_error"] + noise, stderr["excess_error"]
    return mean, stderr


@dispatched(static=["dim", "plain", "eps"])
def _summary(
    statistics: Statistics, task: Task, fault: Array, dim: int, plain: bool, eps: float
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Every field. With `plain`, there are no layers and the samples are independent."""
    noise, noise_fault = screen(task.noise, NON_NEGATIVE)
    mean, stderr = over_trials(statistics, noise)

    def estimate(name: str, part: int) -> Array:
        """A mean over trials, and that less and plus its standard error."""
        middle, step = mean_and_stderr(statistics[name][..., part])
        return xp.stack([middle, middle - xp.stop_gradient(step), middle + xp.stop_gradient(step)])

    modes = Modes.of(task, dim)
    if plain:
        kappa = estimate("kappa_data", 0)
        kappa = xp.where(kappa[0] < 0, kappa, xp.maximum(kappa, 0))
    else:
        kappa = modes.kappa(estimate("dof1", 0), eps)
    for name, (middle, below, above) in {"kappa": kappa, "dof2": modes.dof2(kappa)}.items():
        mean[name], stderr[name] = middle, abs(above - below) / 2
    for name, source in {"gamma1": "excess_error", "gamma2": "var_data_noise"}.items():
        if source in statistics:
            odds, _, above = estimate(source, 1)
            mean[name], stderr[name] = odds / (1 + odds), (above - odds) / (1 + odds) ** 2
    # Added to a field, it also gives it the grid's shape.
    fault = fault + noise_fault + xp.where(xp.isnan(mean["excess_error"]), np.nan, 0 * noise)
    return (
        {name: values + fault for name, values in mean.items()},
        {name: values + fault for name, values in stderr.items()},
    )
