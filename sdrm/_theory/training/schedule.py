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
    rules = [optax.sgd(rate, decay or None) for rate in (0.0, 1.0)]
    with jax.enable_x64(True):
        # One argument in double precision makes it that of the whole call.
        given = (task, samples, np.asarray(ridge, float), features)
        (problem, backend, ridge, still), (*_, unit) = (
            prepare_run(*given, Optax(rule, steps, batch_size, average=average)) for rule in rules
        )
        if shape := shape_of(problem.points, ridge, unit.batch):
            raise ValueError(f"best_schedule takes one setting, got a grid of shape {shape}")
        edge, run = backend.on_host(spectrum_edge, problem), None
        # Bisection for the largest safe rate, whose contour then serves every lower one.
        high = min(most, 1.9 * (1 + decay) / float(edge.unlucky + ridge))
        low, rate = high / 4**12, high
        while high > 1.05 * low:
            dynamics = _at_rates(*jax.device_get((still, unit)), rates=np.full(steps, rate))
            tried = backend.on_host(Run.of, problem, ridge, dynamics, edge)
            safe = not any(backend.on_host(Run.outcome, tried, dynamics, fields=())[1:])
            run, low, high = (tried, rate, high) if safe else (run, low, rate)
            rate = max(high / 4, (low * high) ** 0.5)
        if run is None:
            raise ValueError("no learning rate gives a stable run that the theory can solve")

        # The search starts from the best straight decay, in whose peak it measures the rates.
        def objective(shares: np.ndarray, peak: float) -> tuple[float, np.ndarray]:
            value, slopes = _log_error(shares * peak, knots, run, still, unit)
            return float(value), np.asarray(slopes) * peak

        knots = np.unique(np.round(_KNOTS * (steps - 1)))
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
    errors = run.outcome(_at_rates(still, unit, rates), ()).errors
    # Below this, the error is the contour's own.
    return jnp.log(jnp.maximum(errors["excess_error"], 0) + 1e-8 * run.nodes.labels.sum().real)
