"""Real ridge fits on sampled data, for the models that the theory describes."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from sdrm._model.layers import AbstractLayer, NonlinearLayer, OrthogonalLayer
from sdrm._model.leading_modes import drawn_dim
from sdrm._model.model import Model, checked_model, grid_shape, layer_numbers
from sdrm._model.result import AbstractResult
from sdrm._model.spectrum import PowerLawSpectrum, Spectrum
from sdrm._model.task import SphereTask, Task
from sdrm._numerics.arguments import (
    NON_NEGATIVE,
    POSITIVE,
    as_count,
    as_float,
    as_scalar,
    cast,
    common_dtype,
    is_traced,
)
from sdrm._numerics.bootstrap import as_key
from sdrm._numerics.samplers import Sampler, entry_sampler
from sdrm._simulation.problems import Sizes
from sdrm._simulation.trials import Plan, run_trials

_LARGEST_WHOLE_LAW = 20_000


class SimulatedErrors(AbstractResult):
    """A statistic, over trials, of the fields that `Prediction` has under the same names.

    `gcv`, `kappa_data` and `dof_fit` are what each fit estimates from its own training set. The
    bias and the variances are `None` without `decompose`.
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


class Simulation(AbstractResult):
    """The `mean` and the `stderr` of each error over `trials` independent trials."""

    mean: SimulatedErrors
    stderr: SimulatedErrors
    trials: int = eqx.field(static=True)

    def _columns(self) -> dict[str, Any]:
        stderr = {f"{name}_stderr": values for name, values in self.stderr._columns().items()}
        return self.mean._columns() | stderr


def simulate(
    task: Task,
    samples: Any,
    ridge: Any,
    features: Sequence[AbstractLayer] = (),
    *,
    key: PRNGKeyArray | int,
    trials: int = 16,
    sample_correlation: Spectrum | None = None,
    decompose: bool = True,
    entries: str | Sampler = "gaussian",
    dim: int | None = None,
    test_samples: int = 2048,
    memory_limit: float = 8e9,
    progress: Callable[[int, int], None] | None = None,
) -> Simulation:
    """Fit real models to sampled data, over the grid that `predict` would give.

    One decomposition serves every ridge and noise level. Traceable at static sizes: `samples`, the
    widths and the task's dimension must be concrete, and each distinct size compiles once.

    Args:
        task: What is to be learned. A task on the sphere is fitted with its real kernel.
        samples: Whole numbers of training examples.
        ridge: Finite ridges.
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
        memory_limit: In bytes. A size that would need more is refused before any work.
        progress: Called with the sizes done and their total.
    """
    model = checked_model(task, samples, features, sample_correlation)
    ridge = as_float("ridge", ridge, NON_NEGATIVE)
    key, trials = as_key(key), as_count("trials", trials, 2)
    shape, dtype = grid_shape(model, ridge=ridge), common_dtype(model, ridge)
    if isinstance(task, SphereTask) and (len(model.layers) > 1 or sample_correlation is not None):
        raise ValueError("a task on the sphere is simulated with no layers or sample_correlation")

    # Points that differ only in ridge and label noise share their fits.
    numbers = [array for layer in model.layers for array in layer_numbers(layer).values()]
    structure = np.broadcast_shapes(*(array.shape for array in numbers))
    groups = np.broadcast_to(np.arange(math.prod(structure)).reshape(structure), shape).ravel()
    if not groups.size:
        raise ValueError(f"there is nothing to simulate on a grid of shape {shape}")
    points = np.argsort(groups, kind="stable").reshape(math.prod(structure), -1)
    models = [_at(model, structure, index) for index in np.ndindex(structure)]
    test_samples = as_count("test_samples", test_samples)
    limit = float(as_scalar("memory_limit", memory_limit, POSITIVE))
    plans = []
    for each in models:
        sizes = _sizes(each, dim, test_samples)
        plans.append(Plan(sizes, trials, bool(decompose), entry_sampler(entries)))
        _require_memory(plans[-1], each, points.shape[1], dtype.itemsize, limit)

    ridges, noises = (jnp.broadcast_to(x, shape).ravel()[points] for x in (ridge, task.noise))
    results = []
    for index, (plan, each) in enumerate(zip(plans, models, strict=True)):
        arguments = cast((each, ridges[index], noises[index]), dtype)
        # A point's draws depend on its sizes, and not on the grid that it is part of.
        own_key = functools.reduce(
            jax.random.fold_in, (plan.sizes.samples, *plan.sizes.widths), key
        )
        results.append(run_trials(plan, *arguments, own_key))
        if progress is not None:
            jax.block_until_ready(results[-1])
            progress(index + 1, len(plans))
    order = np.argsort(points.ravel())
    mean, stderr = jax.tree.map(
        lambda *parts: jnp.concatenate(parts)[order].reshape(shape), *results
    )
    return Simulation(SimulatedErrors(**mean), SimulatedErrors(**stderr), trials)


def _at(model: Model, structure: tuple[int, ...], index: tuple[int, ...]) -> Model:
    """The model of scalars at one index, with the label noise left for later."""

    def pick(array: Array) -> Array:
        with jax.ensure_compile_time_eval():
            return jnp.broadcast_to(array, structure)[index] if array.ndim else array

    def scalar(layer: AbstractLayer) -> AbstractLayer:
        names = list(layer_numbers(layer))
        return eqx.tree_at(lambda x: [getattr(x, name) for name in names], layer, replace_fn=pick)

    layers = tuple(map(scalar, model.layers))
    return Model(eqx.tree_at(lambda task: task.noise, model.task, as_float("noise", 0)), layers)


def _sizes(model: Model, dim: int | None, test_samples: int) -> Sizes:
    task, layers = model.task, model.layers[:-1]
    samples = as_count("samples", model.layers[-1].width)
    widths = tuple(as_count("width", layer.width) for layer in layers)
    if isinstance(task, SphereTask):
        return Sizes(samples, widths, task.sphere.dim, False, test_samples)
    spectrum, cut = task.spectrum, False
    if isinstance(spectrum, PowerLawSpectrum):
        known = spectrum.size is not None and not is_traced(spectrum.size)
        size = float(np.asarray(spectrum.size)) if known else math.inf
        projected = bool(layers) and isinstance(layers[0], OrthogonalLayer)
        if dim is None and size > _LARGEST_WHOLE_LAW and not projected:
            dim = max(1024, 8 * min((samples, *widths)))
        cut = dim is not None and as_count("dim", dim) < size
        if cut and projected:
            raise ValueError("an OrthogonalLayer needs all the task's modes; leave dim unset")
    return Sizes(samples, widths, drawn_dim(spectrum, dim), cut, test_samples)


def _require_memory(plan: Plan, model: Model, ridges: int, itemsize: int, limit: float) -> None:
    samples, widths, dim, cut, tests = plan.sizes
    kernel = isinstance(model.task, SphereTask)
    if not kernel and not any(isinstance(layer, NonlinearLayer) for layer in model.layers):
        tests = 0
    sides = (dim, *widths)
    decomposed = samples if kernel or (cut and not widths) else min(samples, sides[-1])
    entries = (
        3 * (samples + tests) * (sum(sides) + kernel * samples)
        + 3 * sum(a * b for a, b in itertools.pairwise(sides))
        + 6 * decomposed * samples
        + ridges * (24 * (sum(sides) + tests + samples) + 12 * plan.trials)
    )
    if entries * itemsize > limit:
        described = f"{samples:,} samples of dimension {dim:,}" + "".join(
            f", width {width:,}" for width in widths
        )
        raise ValueError(
            f"simulating {described} at {ridges:,} ridges needs about "
            f"{entries * itemsize / 1e9:.3g} GB, above the memory_limit of {limit / 1e9:.3g} GB"
        )
