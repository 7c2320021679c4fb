"""What a model will do at each step of its training."""

from collections.abc import Sequence

from jaxtyping import Array

from sdrm._backend.arguments import as_float, common_dtype, shape_of
from sdrm._backend.dispatch import Backend
from sdrm._backend.rules import NON_NEGATIVE, Numbers, is_traced
from sdrm._model.layers import AbstractLayer
from sdrm._model.linear_rule import linearized
from sdrm._model.model import checked_model, grid_shape
from sdrm._model.optimizers import AbstractOptimizer, Dynamics, RuleDynamics, dynamics_of
from sdrm._model.prediction import AbstractSolved
from sdrm._model.task import Task
from sdrm._theory.equivalence import warn_of_low_dimension
from sdrm._theory.problem import Problem
from sdrm._theory.training.curves import prepare_training, training_errors
from sdrm._theory.training.edge import spectrum_edge
from sdrm._theory.training.equations import PARTS, TOTALS


class TrainingPrediction(AbstractSolved):
    """The errors of a run, named as in `Prediction`. With batches, bias and variances are `None`.

    Where the rate is too large, every error is `inf` and the status is `Status.DIVERGED`.
    """

    excess_error: Array
    test_error: Array
    train_error: Array
    bias: Array | None = None
    var_data: Array | None = None
    var_features: Array | None = None
    var_data_features: Array | None = None
    var_data_noise: Array | None = None
    var_data_features_noise: Array | None = None


def predict_training(
    task: Task,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    optimizer: AbstractOptimizer,
) -> TrainingPrediction:
    r"""The errors of a linear readout that is trained by gradients, from zero. Traceable.

    The loss is half the mean squared error plus $\lambda |w|^2 / 2$. The optimizer's numbers
    broadcast with the others. All the steps or times of a curve share one set of solves, so at a
    constant rate a late step costs no more than an early one. An error that has decayed
    exponentially is exact only to about 1e-12 of its first value; 1e-7 with `Optax`; and 1e-6 in
    float32.

    Args:
        task: What is to be learned.
        samples: The number of training examples. `inf` is one pass over fresh data.
        ridge: The weight decay $\lambda$, which may be 0.
        features: Random layers, which are not trained.
        optimizer: `GradientFlow`, `GradientDescent`, `SGD`, or `Optax` with a linear rule.
    """
    problem, backend, ridge, dynamics = prepare_run(task, samples, ridge, features, optimizer)
    fields = TOTALS + PARTS * (not dynamics.stochastic)
    # What is concrete need not be compiled, nor found again at each call of the program.
    known = not (backend.small or is_traced(problem) or shape_of(problem.points))
    edge = backend.put(backend.on_host(spectrum_edge, problem)) if known else None
    found = backend.run(training_errors, problem, ridge, dynamics, edge, fields=fields)
    return TrainingPrediction(**found)


def prepare_run(
    task: Task,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer],
    optimizer: AbstractOptimizer,
    **others: Array,
) -> tuple[Problem, Backend, Array, Dynamics]:
    """A public call's arguments, checked, as `training_errors` takes them."""
    model = checked_model(task, samples, features, None)
    ridge, dynamics = as_float("ridge", ridge, NON_NEGATIVE), dynamics_of(optimizer)
    grid_shape(model, ridge=ridge, **dynamics.numbers, **others)
    warn_of_low_dimension(model, 3)
    if isinstance(dynamics, RuleDynamics):
        dynamics = linearized(dynamics, common_dtype(model, ridge, dynamics, others))
    return *prepare_training(model, ridge, dynamics, others), ridge, dynamics
