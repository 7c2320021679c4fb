"""The learning rates that end a run with the least error."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from sdrm._backend.arguments import as_count, as_scalar, replaced, shape_of
from sdrm._backend.rules import POSITIVE_OR_INFINITE, AnyArray, Numbers, require_eager
from sdrm._model.layers import AbstractLayer
from sdrm._model.optimizers import DECAY, LinearDynamics, Optax
from sdrm._model.prediction import Status
from sdrm._model.task import Task
from sdrm._theory.training.edge import spectrum_edge
from sdrm._theory.training.predict import prepare_run
from sdrm._theory.training.stepwise import Run

# The rate is straight between knots, which crowd at both ends of the run.
_KNOTS = np.sin(np.linspace(0, np.pi / 2, 24)) ** 2


def best_schedule(
    task: Task,
    steps: int,
    samples: Numbers = np.inf,
    ridge: Numbers = 0.0,
    features: Sequence[AbstractLayer] = (),
    *,
    batch_size: Numbers | None = None,
    momentum: float = 0.0,
    average: float = 0.0,
    max_rate: float = np.inf,
) -> Callable[[ArrayLike], Array]:
    """The schedule for `optax.sgd(schedule, momentum)` with the least final test error. Eager.

    The error's gradient moves the rates at 24 knots. They stay below `max_rate`, and below the
    largest constant rate at which real runs are safe. `steps` is the run's length, and the other
    arguments are those of `predict_training` and `Optax`, each one number.
    """
    import optax
    from scipy.optimize import minimize

    require_eager("best_schedule", task, steps, samples, ridge, features, batch_size, average)
    steps, decay = as_count("steps", steps), float(as_scalar("momentum", momentum, DECAY))
    most = float(as_scalar("max_rate", max_rate, POSITIVE_OR_INFINITE))
    with jax.enable_x64(True):
        # One argument in double precision makes it that of the whole call.
        given = (task, samples, np.asarray(ridge, float), features)
        (problem, backend, ridge, still), (*_, unit) = (
            prepare_run(
                *given, Optax(optax.sgd(rate, decay or None), steps, batch_size, average=average)
            )
            for rate in (0.0, 1.0)
        )
        if shape := shape_of(problem.points, ridge, unit.batch):
            raise ValueError(f"best_schedule takes one setting, got a grid of shape {shape}")
        edge = backend.on_host(spectrum_edge, problem)

        def safe_run(rate: float) -> Run | None:
            dynamics = _at_rates(*jax.device_get((still, unit)), np.full(steps, rate))
            run = backend.on_host(Run.of, problem, ridge, dynamics, edge)
            _, *faults = backend.on_host(Run.outcome, run, dynamics, fields=("excess_error",))
            return run if faults == [Status.OK, False, False] else None

        low = high = min(most, 1.9 * (1 + decay) / float(edge.unlucky + ridge))
        run = safe_run(high)
        for _ in range(0 if run else 16):
            rate = (low * high) ** 0.5 if run else high / 4
            if tried := safe_run(rate):
                run, low = tried, rate
            else:
                high = rate
            if run and high < 1.05 * low:
                break
        if run is None:
            raise ValueError("no learning rate gives a stable run that the theory can solve")

        knots = np.unique(np.round(_KNOTS * (steps - 1)))

        # The search starts from the best straight decay, in whose peak it measures the rates.
        def objective(shares: np.ndarray, peak: float) -> tuple[float, np.ndarray]:
            value, slopes = _log_error(shares * peak, knots, run, still, unit)
            return float(value), np.asarray(slopes) * peak

        start, peak = 1 - knots / steps, low
        error = objective(start, peak)[0]
        while (lower := objective(start, peak / 2)[0]) < error - 1e-4:
            peak, error = peak / 2, lower
        bounds, options = [(0, low / peak)] * len(knots), {"maxfun": 40, "ftol": 1e-5}
        found = minimize(objective, start, (peak,), jac=True, bounds=bounds, options=options)
    return lambda count: jnp.interp(count, knots, found.x * peak)


def _at_rates(still: LinearDynamics, unit: LinearDynamics, rates: AnyArray) -> LinearDynamics:
    change = (unit.increments - still.increments) * rates.reshape(-1, 1, 1)
    return replaced(still, increments=still.increments + change)


@jax.jit
@jax.value_and_grad
def _log_error(
    rates: Array, knots: Array, run: Run, still: LinearDynamics, unit: LinearDynamics
) -> Array:
    rates = jnp.interp(np.arange(len(unit.increments)), knots, rates)
    errors = run.outcome(_at_rates(still, unit, rates), ("excess_error",)).errors
    # Below this, the error is the contour's own.
    return jnp.log(jnp.maximum(errors["excess_error"], 0) + 1e-8 * run.nodes.labels.sum().real)
