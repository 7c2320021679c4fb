"""What a model will do at each step of its training."""

from collections.abc import Sequence

from jaxtyping import Array

from sdrm._backend.arguments import as_float
from sdrm._backend.rules import NON_NEGATIVE, Numbers
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import checked_model, grid_shape
from sdrm._model.optimizers import AbstractOptimizer, checked_optimizer
from sdrm._model.prediction import AbstractSolved
from sdrm._model.task import Task
from sdrm._theory.equivalence import warn_of_low_dimension
from sdrm._theory.training.curves import prepare_training, training_errors
from sdrm._theory.training.equations import PARTS, TOTALS


class TrainingPrediction(AbstractSolved):
    """The errors of a run, named as in `Prediction`. SGD's bias and variances are `None`.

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
    broadcast with the others. All the steps or times of a curve share one set of solves, so a late
    step costs no more than an early one. An error that has decayed exponentially is exact only to
    about 1e-12 of its first value, or 1e-6 in float32.

    Args:
        task: What is to be learned.
        samples: The number of training examples. `inf` is one pass over fresh data.
        ridge: The weight decay $\lambda$, which may be 0.
        features: Random layers, which are not trained.
        optimizer: `GradientFlow`, `GradientDescent` or `SGD`.
    """
    model = checked_model(task, samples, features, None)
    ridge = as_float("ridge", ridge, NON_NEGATIVE)
    schedule = checked_optimizer(optimizer)._schedule()
    grid_shape(model, ridge=ridge, **vars(optimizer))
    warn_of_low_dimension(model, 2)
    fields = TOTALS + PARTS * (schedule.batch is None)
    problem, backend = prepare_training(model, (ridge, *schedule[1:]), schedule)
    found = backend.run(training_errors, problem, ridge, schedule, fields=fields)
    return TrainingPrediction(**found)
