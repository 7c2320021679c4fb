"""What a model will do before it is trained."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, broadcast_shape, cast, shape_of
from sdrm._backend.batching import as_one_grid, vmapped_copies
from sdrm._backend.dispatch import dispatched
from sdrm._backend.rules import (
    AT_LEAST_ONE_OR_INFINITE,
    NON_NEGATIVE_OR_INFINITE,
    Numbers,
    Rule,
    everywhere,
    is_traced,
    require,
    screen,
)
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import Model, checked_model
from sdrm._model.prediction import EnsemblePrediction, Prediction, Status
from sdrm._model.spectrum import Spectrum
from sdrm._model.task import Task
from sdrm._theory.equations import errors
from sdrm._theory.equivalence import warn_of_higher_degrees, warn_of_low_dimension
from sdrm._theory.problem import Method, choose_tables, prepare, solving_work
from sdrm._theory.solve import ANY_RIDGE, FIXED_STEP_POINTS, Reader, solve

FIELDS = tuple(f.name for f in dataclasses.fields(Prediction) if f.name != "status")


def predict(
    task: Task,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    sample_correlation: Spectrum | None = None,
    method: Method = "auto",
) -> Prediction:
    r"""The errors of the ridge fit $(H^\top H + P\lambda)^{-1} H^\top y$. Traceable.

    `samples`, `ridge`, the task's noise and the layers' numbers broadcast to one grid. A concrete
    bad argument raises `ValueError`; a traced one, or a failed solve, gives NaN and a `status` at
    that point alone.

    Args:
        task: What is to be learned.
        samples: The number of training examples, $P$. It need not be whole, and may be `inf`.
        ridge: $\lambda$, up to infinity. For scikit-learn's `alpha`, pass `alpha / samples`. It may
            be negative, down to minus the sample covariance's least positive eigenvalue.
        features: Random layers, from the input onward. None gives ridge or kernel regression.
        sample_correlation: The spectrum of the correlation between training examples, which their
            label noise shares. Test examples are independent of them.
        method: `"table"` interpolates the spectra's sums, so that a grid's cost does not grow with
            their size; `"direct"` adds them up at every step; `"auto"` takes the faster.
    """
    model = checked_model(task, samples, features, sample_correlation)
    return Prediction(**evaluate(model, ridge, method, FIELDS))


def predict_ensemble(
    task: Task,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    members: Numbers = 1,
    bags: Numbers = 1,
    sample_correlation: Spectrum | None = None,
    method: Method = "auto",
) -> EnsemblePrediction:
    """The errors of the average of `members` × `bags` fits. Traceable.

    Each of `members` draws of the features is fitted to each of `bags` independent data sets of
    `samples` examples. Both broadcast with the grid and may be `inf`. The other arguments are
    those of `predict`.
    """
    members, bags = (
        as_float("members", members, AT_LEAST_ONE_OR_INFINITE),
        as_float("bags", bags, AT_LEAST_ONE_OR_INFINITE),
    )
    model = checked_model(task, samples, features, sample_correlation)
    single = Prediction(**evaluate(model, ridge, method, FIELDS))
    broadcast_shape(members=members, bags=bags, grid=single.status)
    return _average(single, *cast((task.noise, members, bags), single.bias.dtype))


def equivalent_ridge(
    task: Task,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    method: Method = "auto",
) -> Array:
    r"""The ridge at which a fit with no layers equals the infinite ensemble over them. Traceable.

    It is $\kappa (1 - n(\kappa) / P)$, or NaN where `predict` fails. The arguments are `predict`'s.
    """
    model = checked_model(task, samples, features, None)
    return evaluate(model, ridge, method, ("equivalent_ridge",))["equivalent_ridge"]


def evaluate(
    model: Model, ridge: Numbers, method: Method, fields: tuple[str, ...], read: Reader = errors
) -> dict[str, Array]:
    """The named outputs of `read` and the status, for a function that users call."""
    ridge = as_float("ridge", ridge, ANY_RIDGE)
    negative = not (is_traced(ridge) or everywhere(NON_NEGATIVE_OR_INFINITE.holds, ridge))
    # Tables hold no negative κ.
    tables = choose_tables(
        model, "direct" if negative and method == "auto" else method, ridge=ridge
    )
    warn_of_low_dimension(model, 3)
    warn_of_higher_degrees(model, ridge, 3)
    problem, backend = prepare(model, tables, solving_work(model, tables, ridge), ridge)
    signed = negative or is_traced(ridge)

    def solved(sums: tuple, grid: tuple) -> dict[str, Array]:
        return backend.run(solve, *sums, *grid, fields=fields, read=read, signed=signed)

    parts = problem[:2], (problem.points, ridge)
    copies = vmapped_copies(*parts)
    large = copies > 1 and copies * math.prod(shape_of(parts[1])) >= FIXED_STEP_POINTS
    values = as_one_grid(solved, *parts) if large else solved(*parts)
    if negative and not is_traced(values):
        wording = (
            "above the stability limit, minus the sample covariance's least positive eigenvalue"
        )
        require(
            "ridge",
            ridge,
            Rule(wording, lambda _: np.asarray(values["status"]) != Status.INVALID_INPUT),
        )
    return values


@dispatched()
def _average(single: Prediction, noise: Array, members: Array, bags: Array) -> EnsemblePrediction:
    (members, member_fault), (bags, bag_fault) = (
        screen(members, AT_LEAST_ONE_OR_INFINITE),
        screen(bags, AT_LEAST_ONE_OR_INFINITE),
    )
    fault = member_fault + bag_fault
    terms = averaged_terms(single, members, bags)
    excess = sum(terms.values(), fault)
    return EnsemblePrediction(
        excess_error=excess,
        test_error=excess + noise,
        status=xp.where(xp.isnan(fault), np.int8(Status.INVALID_INPUT), single.status),
        **{name: value + fault for name, value in terms.items()},
    )


def averaged_terms(single: Prediction, members: Array, bags: Array) -> dict[str, Array]:
    """The bias and the variances that are left in an ensemble."""

    def averaged(variance: Array, count: Array) -> Array:
        endless, diverges = xp.isinf(count), xp.isinf(variance)
        share = xp.where(diverges, 0, variance) / xp.where(endless, 1, count)
        return xp.where(endless, 0 * share, xp.where(diverges, xp.inf, share))

    return {
        "bias": single.bias,
        "var_data": averaged(single.var_data, bags),
        "var_features": averaged(single.var_features, members),
        "var_data_features": averaged(single.var_data_features, bags * members),
        "var_data_noise": averaged(single.var_data_noise, bags),
        "var_data_features_noise": averaged(single.var_data_features_noise, bags * members),
    }
