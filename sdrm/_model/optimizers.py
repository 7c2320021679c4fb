"""Ways to train by gradients, from zero weights, on half the mean squared error plus λ|w|²/2."""

import abc
from typing import NamedTuple, Self

import equinox as eqx
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, replaced
from sdrm._backend.rules import (
    AT_LEAST_ONE_OR_INFINITE,
    NON_NEGATIVE_OR_INFINITE,
    POSITIVE,
    Numbers,
    screen,
)


class Schedule(NamedTuple):
    """Any optimizer's numbers. Flow has no rate, and only SGD has a batch size."""

    length: Array  # the steps, or the time of a flow
    rate: Array | None = None
    batch: Array | None = None

    @property
    def time(self) -> Array:
        return self.length if self.rate is None else self.length * self.rate

    def screened(self) -> tuple[Self, Array]:
        """Valid numbers to compute with, and their fault; see `screen`."""
        fields, fault = {}, xp.zeros((), self.length.dtype)
        for name, rule in (
            ("length", NON_NEGATIVE_OR_INFINITE),
            ("rate", POSITIVE),
            ("batch", AT_LEAST_ONE_OR_INFINITE),
        ):
            if (value := getattr(self, name)) is not None:
                fields[name], own = screen(value, rule)
                fault = fault + own
        return self._replace(**fields), fault


class AbstractOptimizer(eqx.Module):
    """Its numbers broadcast with `samples`, `ridge` and the widths."""

    @abc.abstractmethod
    def _schedule(self) -> Schedule: ...

    def _lasting(self, length: Numbers) -> Self:
        """The same optimizer, run for another time or number of steps."""
        name = next(iter(vars(self)))
        return replaced(self, **{name: as_float(name, length, NON_NEGATIVE_OR_INFINITE)})


class GradientFlow(AbstractOptimizer):
    """Gradient descent in the limit of small steps.

    Args:
        time: The steps times the learning rate. At `inf` the fit is that of `predict`.
    """

    time: Array

    def __init__(self, time: Numbers):
        self.time = as_float("time", time, NON_NEGATIVE_OR_INFINITE)

    def _schedule(self) -> Schedule:
        return Schedule(self.time)


class GradientDescent(AbstractOptimizer):
    """Steps along the gradient over all the samples.

    Args:
        steps: From 0 to `inf`. The theory interpolates between whole numbers.
        learning_rate: The factor on each gradient.
    """

    steps: Array
    learning_rate: Array

    def __init__(self, steps: Numbers, learning_rate: Numbers):
        self.steps = as_float("steps", steps, NON_NEGATIVE_OR_INFINITE)
        self.learning_rate = as_float("learning_rate", learning_rate, POSITIVE)

    def _schedule(self) -> Schedule:
        return Schedule(self.steps, self.learning_rate)


class SGD(AbstractOptimizer):
    """Steps along the mean gradient of a batch, drawn from the samples with replacement.

    With `samples=inf` every batch is fresh: one pass over `steps` × `batch_size` examples.

    Args:
        steps: From 0 to `inf`. The theory interpolates between whole numbers.
        learning_rate: The factor on each gradient.
        batch_size: The examples in each batch. At `inf` this is `GradientDescent`.
    """

    steps: Array
    learning_rate: Array
    batch_size: Array

    def __init__(self, steps: Numbers, learning_rate: Numbers, batch_size: Numbers):
        self.steps = as_float("steps", steps, NON_NEGATIVE_OR_INFINITE)
        self.learning_rate = as_float("learning_rate", learning_rate, POSITIVE)
        self.batch_size = as_float("batch_size", batch_size, AT_LEAST_ONE_OR_INFINITE)

    def _schedule(self) -> Schedule:
        return Schedule(self.steps, self.learning_rate, self.batch_size)


def checked_optimizer(optimizer: object) -> AbstractOptimizer:
    """The argument, if it is one of the optimizers here."""
    if not isinstance(optimizer, AbstractOptimizer):
        raise ValueError(
            "optimizer must be sdrm.GradientFlow(time), sdrm.GradientDescent(steps, learning_rate) "
            f"or sdrm.SGD(steps, learning_rate, batch_size), got {optimizer!r:.60}"
        )
    return optimizer
