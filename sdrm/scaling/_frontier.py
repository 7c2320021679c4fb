"""The best way to spend each budget on samples and width."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from sdrm._backend.rules import AT_LEAST_ONE, NON_NEGATIVE
from sdrm._model.layers import AbstractLayer, GaussianLayer
from sdrm._model.task import Task
from sdrm._numerics.search import least_place
from sdrm._results import AbstractResult
from sdrm._theory.inverse import optimal_ridge
from sdrm._theory.predict import predict
from sdrm.scaling._runs import as_float64, as_number

LARGEST_SIZE = 1e30
_MAX_BUDGETS = 1000
# Exponents are central differences over this step in the log budget.
_STEP = 0.05

Budgets = Float[np.ndarray, "*budgets"]
Features = Callable[[np.ndarray], Sequence[AbstractLayer]]


class Frontier(AbstractResult):
    """The best model for each budget. An exponent is d log(value) / d log(budget) there.

    Attributes:
        budget: The budgets.
        samples: The best number of samples.
        width: The best width.
        ridge: The best ridge, or the one that was given.
        excess_error: The least excess error.
        test_error: The same, plus the label noise.
        samples_exponent: That of `samples`.
        width_exponent: That of `width`.
        ridge_exponent: That of `ridge`; NaN where it is 0 or infinite.
        error_exponent: That of `excess_error`, which is negative.
    """

    budget: Budgets
    samples: Budgets
    width: Budgets
    ridge: Budgets
    excess_error: Budgets
    test_error: Budgets
    samples_exponent: Budgets
    width_exponent: Budgets
    ridge_exponent: Budgets
    error_exponent: Budgets


def frontier(
    task: Task,
    budget: ArrayLike,
    *,
    cost: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    features: Features | None = None,
    ridge: float | None = None,
    max_width: float = LARGEST_SIZE,
) -> Frontier:
    """The samples, width and ridge of least error for each budget. Eager, in float64.

    Sizes are real numbers from 1 to 1e30. The search spends the whole budget, and looks on both
    sides of the interpolation peak.

    Args:
        task: What is to be learned.
        budget: Up to 1,000 budgets, in the units of `cost`.
        cost: A function of NumPy arrays `(samples, width)` that does not fall as either grows. By
            default it is their product.
        features: A function from an array of widths to the layers; by default, one `GaussianLayer`.
        ridge: A ridge to hold fixed; by default, the best at every size.
        max_width: The widest model to consider, such as the dimension for an `OrthogonalLayer`.
    """
    budgets, layers, widest = checked_plan(task, budget, features, max_width)
    if cost is not None and not callable(cost):
        raise ValueError("cost must be a function of (samples, width)")
    price = cost or np.multiply
    ridge = None if ridge is None else as_number("ridge", ridge, NON_NEGATIVE)
    limits = np.multiply.outer(np.exp([-_STEP, 0, _STEP]), budgets.ravel())
    if not (least := float(price(np.ones(()), np.ones(())))) <= limits.min():
        raise ValueError(
            f"budget must be above {least * np.exp(_STEP):g}, a little more than the cost of one "
            f"sample and one feature, got {budgets.min():g}"
        )

    def outcome(log_width: ArrayLike) -> np.ndarray:
        width = np.minimum(np.exp(log_width), widest)
        allowed = np.broadcast_to(limits, width.shape)
        samples = _most(lambda samples: price(samples, width), allowed, LARGEST_SIZE)
        with jax.enable_x64(True):
            model = layers(width)
            ridges = optimal_ridge(task, samples, model) if ridge is None else ridge
            # A failed search for the ridge must lose, not raise.
            error = predict(task, samples, np.nan_to_num(ridges, nan=np.inf), model).excess_error
        return np.stack(np.broadcast_arrays(samples, width, ridges, error))

    top = np.log(_most(lambda width: price(np.ones_like(width), width), limits, widest))
    # At a fixed ridge each side of the peak has a minimum, and the first scan must see both.
    points, rounds = (9, 11) if ridge is None else (129, 3)
    best = least_place(lambda x: outcome(x)[3], 0 * top, top, points=points, rounds=rounds)
    values = outcome(best.x)
    with np.errstate(divide="ignore", invalid="ignore"):
        exponents = np.log(values[:, 2] / values[:, 0]) / (2 * _STEP)
    columns = [*values[:, 1], values[3, 1] + float(task.noise), *exponents]
    return Frontier(budgets, *(column.reshape(budgets.shape) for column in columns))


def checked_plan(
    task: Task, budget: ArrayLike, features: Features | None, max_width: float
) -> tuple[Budgets, Features, float]:
    """The budgets, the layers at each width and the widest, as every frontier takes them."""
    budgets = as_float64("budget", budget)
    if not 0 < budgets.size <= _MAX_BUDGETS:
        raise ValueError(f"budget must hold 1 to {_MAX_BUDGETS:,} values, got {budgets.size:,}")
    if not isinstance(task, Task) or task.noise.ndim:
        raise ValueError("task must be a Task with one noise level")
    if features is not None and not callable(features):
        raise ValueError("features must be a function that gives the features of the width")
    layers = features or (lambda width: [GaussianLayer(width)])
    return budgets, layers, as_number("max_width", max_width, AT_LEAST_ONE)


def _most(cost: Callable[[np.ndarray], np.ndarray], budgets: np.ndarray, cap: float) -> np.ndarray:
    """The largest size from 1 to `cap` that each budget pays for."""

    def unspent(log_size: np.ndarray) -> np.ndarray:
        return np.where(cost(np.exp(log_size)) <= budgets, -log_size, np.inf)

    zero = np.zeros(budgets.shape)
    return np.exp(least_place(unspent, zero, zero + np.log(cap), rounds=15).x)
