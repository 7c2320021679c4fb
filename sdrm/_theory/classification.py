"""The error rate of a ridge fit to the signs of the target.

To a linear fit, sign(y) is a linear task: the power p is scaled by c = 2/(πT), with T = Σp + σ²,
and the noise is the rest of 1. The prediction and y are jointly Gaussian, so they differ in sign as
often as their angle is to π. With A = Σ p η²/(η+κ)² and B, V as in `equations.py`,

    tan² = (A (B + σ²) - V² + T × variance/c) / (A + V)²
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import divide, safe_sqrt
from sdrm._backend.dispatch import dispatched
from sdrm._backend.rules import POSITIVE, Numbers, is_traced, require, screen
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import checked_model
from sdrm._model.prediction import AbstractSolved, Status
from sdrm._model.task import Task
from sdrm._theory.equations import Solution, errors
from sdrm._theory.predict import evaluate
from sdrm._theory.problem import Method, sum_cost

_FIELDS = ("threshold", "from_target", "from_noise")


class ClassificationPrediction(AbstractSolved):
    """How a fit to labels of ±1 does on fresh examples.

    Attributes:
        error_rate: How often the prediction has the wrong sign.
        test_error: Its mean squared distance from the labels.
        status: A `Status` for each point.
    """

    error_rate: Array
    test_error: Array


def predict_classification(
    task: Task,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    method: Method = "auto",
) -> ClassificationPrediction:
    r"""The errors of a ridge fit to the labels $\operatorname{sign}(y)$. Traceable.

    The task has one output, and its noise enters before the sign, so it flips the labels near the
    boundary. The arguments are those of `predict`.
    """
    model = checked_model(task, samples, features, None)
    if not is_traced(model.task):
        total = np.asarray(task.total_power) + np.asarray(task.noise)
        require("the target's power plus the noise", total, POSITIVE)
    return _classified(model.task, evaluate(model, ridge, method, _FIELDS, _read))


def _read(solved: Solution) -> dict[str, Array]:
    """κ, the variance that the target causes, and that per unit of label noise."""
    values = errors(solved._replace(noise=xp.ones_like(solved.noise)))
    return values | {
        "threshold": solved.kappa,
        "from_target": values["var_data"] + values["var_features"] + values["var_data_features"],
        "from_noise": values["var_data_noise"] + values["var_data_features_noise"],
    }


@dispatched(work=lambda task, values: values["status"].size * sum_cost(task.spectrum))
def _classified(task: Task, values: dict[str, Array]) -> ClassificationPrediction:
    task, ok = task._screened()[0], values["status"] == Status.OK
    (modes, unlearnable), noise = task._power(), task.noise
    power = modes.total() + unlearnable
    total, fault = screen(power + noise, POSITIVE)
    kappa = xp.where(ok, values["threshold"], 1)
    sums = task.spectrum._direct(modes).anywhere(kappa, ("A", "B", "V"))
    learned, bias, shared = sums.value("A"), sums.value("B") + unlearnable, sums.value("V")

    unexplained = np.pi / 2 * total - power
    variance = values["from_target"] + values["from_noise"] * unexplained
    across = xp.maximum(learned * (bias + noise) - shared**2, 0) + total * variance
    angle = xp.arctan2(safe_sqrt(across), learned + shared)
    status = xp.where(xp.isnan(fault), np.int8(Status.INVALID_INPUT), values["status"])
    squared = divide(bias + variance + unexplained, np.pi / 2 * total)
    return ClassificationPrediction(status, angle / np.pi + fault, squared + fault)
