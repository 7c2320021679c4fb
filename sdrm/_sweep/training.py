"""The axes that make a sweep one of training, and the optimizer that they describe."""

import dataclasses
from collections.abc import Collection, Mapping

from sdrm._backend.rules import (
    AT_LEAST_ONE_OR_INFINITE,
    NON_NEGATIVE_OR_INFINITE,
    POSITIVE,
    Numbers,
)
from sdrm._model.optimizers import SGD, AbstractOptimizer, GradientDescent, GradientFlow
from sdrm._theory.training.equations import PARTS

TRAINING = {
    "time": NON_NEGATIVE_OR_INFINITE,
    "steps": NON_NEGATIVE_OR_INFINITE,
    "learning_rate": POSITIVE,
    "batch_size": AT_LEAST_ONE_OR_INFINITE,
}
_OPTIMIZERS = {
    frozenset(field.name for field in dataclasses.fields(kind)): kind
    for kind in (GradientFlow, GradientDescent, SGD)
}


def is_training(names: Collection[str]) -> bool:
    return any(name in TRAINING for name in names)


def optimizer_at(values: Mapping[str, Numbers]) -> AbstractOptimizer:
    """The optimizer whose numbers are among the values."""
    own = {name: values[name] for name in TRAINING if name in values}
    if frozenset(own) not in _OPTIMIZERS:
        raise ValueError(
            "training takes time alone, or steps and learning_rate with any batch_size; "
            f"got {' and '.join(own)}"
        )
    return _OPTIMIZERS[frozenset(own)](**own)


def checked_training(given: Mapping[str, Numbers], correlated: bool) -> Mapping[str, Numbers]:
    """A sweep's named values. One of training has no weight decay unless it is given."""
    if not is_training(given):
        return given
    optimizer_at(given)
    if correlated or given.keys() & {"members", "bags"}:
        raise ValueError("training is swept with no sample_correlation, members or bags")
    return given if given.keys() & {"ridge", "sklearn_alpha"} else {**given, "ridge": 0.0}


def training_fields(names: Collection[str]) -> list[str]:
    return ["excess_error", "test_error", "train_error", *PARTS * ("batch_size" not in names)]
