"""The best way to spend each budget of compute on width and steps."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import ArrayLike

from sdrm._backend.rules import AT_LEAST_ONE, NON_NEGATIVE, POSITIVE, POSITIVE_OR_INFINITE, AnyArray
from sdrm._model.optimizers import SGD
from sdrm._model.task import Task
from sdrm._numerics.search import least_place
from sdrm._results import AbstractResult
from sdrm._theory.training.predict import predict_training
from sdrm.scaling._frontier import LARGEST_SIZE, Budgets, Features, checked_plan
from sdrm.scaling._runs import as_number

# Derivatives are central differences over this step in the log width and the log budget.
_STEP = 0.05


class TrainingFrontier(AbstractResult):
    """The best run for each budget. An exponent is d log(value) / d log(budget) there.

    Attributes:
        budget: The budgets, as width × steps × batch size.
        width: The best width.
        steps: The steps that the budget then pays for.
        excess_error: The least excess error.
        test_error: The same, plus the label noise.
        width_exponent: That of `width`.
        steps_exponent: That of `steps`.
        error_exponent: That of `excess_error`.
    """

    budget: Budgets
    width: Budgets
    steps: Budgets
    excess_error: Budgets
    test_error: Budgets
    width_exponent: Budgets
    steps_exponent: Budgets
    error_exponent: Budgets


@np.errstate(all="ignore")
def training_frontier(
    task: Task | Callable[[float], Task],
    budget: ArrayLike,
    *,
    learning_rate: float | Callable[[float], float],
    batch_size: float = 1,
    samples: float = np.inf,
    ridge: float = 0.0,
    features: Features | None = None,
    max_width: float = LARGEST_SIZE,
) -> TrainingFrontier:
    """The width and steps of SGD with the least error for each budget. Eager, in float64.

    The search spends the whole budget. Sizes are real numbers of at least 1.

    Args:
        task: What is to be learned, or a function that gives it for a width.
        budget: Up to 1,000 budgets, as width × steps × batch size.
        learning_rate: As in `SGD`, or a function that gives it for a width. Widths at which it
            diverges are passed over.
        batch_size: As in `SGD`.
        samples: The number of training examples; by default, one pass over fresh ones.
        ridge: The weight decay.
        features: A function from an array of widths to the layers; by default, one `GaussianLayer`.
        max_width: The widest model to consider.
    """
    task_at = task if callable(task) else lambda _: task
    budgets, layers, widest = checked_plan(task_at(1.0), budget, features, max_width)
    batch = as_number("batch_size", batch_size, AT_LEAST_ONE)
    samples = as_number("samples", samples, POSITIVE_OR_INFINITE)
    ridge = as_number("ridge", ridge, NON_NEGATIVE)
    if not (budgets >= batch).all() or np.isinf(budgets).any():
        raise ValueError(
            f"budget must be finite and at least {batch:g}, the cost of one step with one feature, "
            f"got {budgets.min():g} to {budgets.max():g}"
        )
    spent = np.log(budgets.ravel() / batch)
    top = np.minimum(spent, np.log(widest))

    def rate_at(width: float) -> float:
        rate = learning_rate(width) if callable(learning_rate) else learning_rate
        return as_number("learning_rate", rate, POSITIVE)

    def excess_error(width: AnyArray, steps: np.ndarray) -> np.ndarray:
        rates = np.vectorize(rate_at)(width)
        own, optimizer = task_at(float(np.max(width))), SGD(steps, rates, batch)
        run = predict_training(own, samples, ridge, layers(width), optimizer=optimizer)
        return np.asarray(run.excess_error)

    def log_error(log_width: ArrayLike, spent: np.ndarray = spent) -> np.ndarray:
        # Widths share a call unless each has its own task.
        each = np.vectorize(excess_error, [float]) if callable(task) else excess_error
        with jax.enable_x64(True):
            return np.log(each(np.minimum(np.exp(log_width), widest), np.exp(spent - log_width)))

    best = least_place(log_error, 0 * top, top, points=9, rounds=3)
    if not (best.score < np.inf).all():
        raise ValueError("learning_rate diverges at every width; lower it")
    # One step of Newton's method finishes the search, and its curvatures give the exponents.
    moves = _STEP * np.arange(-1, 2)[:, None]
    around = log_error((best.x + moves)[:, None], spent + moves)
    by_width, by_budget = ((x[2] - x[0]) / (2 * _STEP) for x in (around, around.swapaxes(0, 1)))
    curvature = np.diff(around[:, 1], 2, axis=0)[0] / _STEP**2
    inside = (best.x > 0) & (best.x < top) & (curvature > 0) & np.isfinite(curvature)
    move = np.where(inside, -by_width[1] / curvature, 0)
    log_width = np.clip(best.x + move, best.left, best.right)
    crossed = (by_width[2] - by_width[0]) / (2 * _STEP)
    width_exponent = np.where(inside, -crossed / curvature, (best.x == spent) * 1.0)
    error_exponent = by_budget[1] + np.where(inside, crossed * (log_width - best.x), 0)
    error = np.exp(log_error(log_width))
    noise = [float(task_at(width).noise) for width in np.exp(log_width)]
    columns = (
        *(np.exp(log_width), np.exp(spent - log_width), error, error + noise),
        *(width_exponent, 1 - width_exponent, error_exponent),
    )
    return TrainingFrontier(
        budgets, *(np.asarray(column).reshape(budgets.shape) for column in columns)
    )
