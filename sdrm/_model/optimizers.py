"""Ways to train by gradients, from zero weights, on half the mean squared error plus λ|w|²/2."""

import abc
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from sdrm._backend.arguments import LeanModule, as_float, as_scalar, replaced
from sdrm._backend.rules import (
    AT_LEAST_ONE_OR_INFINITE,
    NON_NEGATIVE_OR_INFINITE,
    POSITIVE,
    Numbers,
    Rule,
    is_traced,
    screen,
)
from sdrm._backend.user_functions import identified

_PLACES = Rule("a whole number up to 1e6", lambda x: (x >= 0) & (x <= 1e6) & (x == x.round()))
DECAY = Rule("at least 0 and below 1", lambda x: (x >= 0) & (x < 1))


class Dynamics(LeanModule):
    """What an optimizer does, in the form that the theory and the simulator both read.

    Attributes:
        length: The steps, or the time of a flow.
        rate: The learning rate. It is 1 for a flow, and for a rule, which holds its own.
        batch: The examples in each batch, or `inf` for all of them.
        discrete: Whether it takes steps, and is not a flow.
        stochastic: Whether it draws batches.
    """

    length: Array
    rate: Array
    batch: Array
    discrete: bool = eqx.field(static=True, default=True)
    stochastic: bool = eqx.field(static=True, default=True)

    @property
    def time(self) -> Array:
        """The length times the rate."""
        return self.length * self.rate

    @property
    def numbers(self) -> dict[str, Array]:
        """Those that broadcast with the grid, by name."""
        length = "steps" if self.discrete else "time"
        return {length: self.length, "learning_rate": self.rate, "batch_size": self.batch}

    def _screened(self) -> tuple[Self, Array]:
        """Valid numbers to compute with, and their fault; see `screen`."""
        rules = NON_NEGATIVE_OR_INFINITE, POSITIVE, AT_LEAST_ONE_OR_INFINITE
        (length, a), (rate, b), (batch, c) = map(screen, self.numbers.values(), rules)
        return replaced(self, length=length, rate=rate, batch=batch), a + b + c


class RuleDynamics(Dynamics):
    """Steps by an optax rule, which `rule()` gives, up to the `horizon`."""

    rule: Callable[[], Any] = eqx.field(static=True, kw_only=True)
    horizon: int = eqx.field(static=True, kw_only=True)
    average: Array | None = eqx.field(kw_only=True)


class LinearDynamics(Dynamics):
    """A linear rule as numbers: what each step adds to its state, per unit of state and gradient.

    The state's first entry is the weight, and the entry `tested` is that or its average.
    """

    increments: Float[Array, "steps state state+1"] = eqx.field(kw_only=True)
    tested: int = eqx.field(static=True, kw_only=True)


class AbstractOptimizer(eqx.Module):
    """Its numbers broadcast with `samples`, `ridge` and the widths."""

    @abc.abstractmethod
    def dynamics(self) -> Dynamics:
        """What it does. Your own optimizer returns `Optax(its_rule, steps).dynamics()`."""


def _dynamics(length: Array, rate: Array | None = None, batch: Array | None = None) -> Dynamics:
    return Dynamics(
        length,
        as_float("rate", 1) if rate is None else rate,
        as_float("batch", np.inf) if batch is None else batch,
        discrete=rate is not None,
        stochastic=batch is not None,
    )


class GradientFlow(AbstractOptimizer):
    """Gradient descent in the limit of small steps.

    Args:
        time: The steps times the learning rate. At `inf` the fit is that of `predict`.
    """

    time: Array

    def __init__(self, time: Numbers):
        self.time = as_float("time", time, NON_NEGATIVE_OR_INFINITE)

    def dynamics(self) -> Dynamics:
        return _dynamics(self.time)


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

    def dynamics(self) -> Dynamics:
        return _dynamics(self.steps, self.learning_rate)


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

    def dynamics(self) -> Dynamics:
        return _dynamics(self.steps, self.learning_rate, self.batch_size)


class Optax(AbstractOptimizer):
    """Steps by any optax transformation, which gets the gradient with the ridge's part in it.

    `simulate_training` runs any rule. `predict_training` needs one that is linear in the gradients
    and the weights: schedules, momentum, Nesterov's, weight decay and their chains, but not Adam or
    clipping. The rule may close over traced numbers, such as a schedule's, for their derivatives.

    Args:
        rule: As in `optax.sgd(optax.cosine_decay_schedule(0.1, 1000), momentum=0.9)`.
        steps: Places in one run: concrete whole numbers, up to 1e6. The cost follows the largest.
        batch_size: As in `SGD`; by default, all the samples.
        average: The decay of a moving average of the weights, from zero. The test errors are then
            the average's, and the training error is still that of the live weights.
    """

    rule: Any = eqx.field(static=True)
    steps: Array
    batch_size: Array | None
    average: Array | None
    _horizon: int = eqx.field(static=True)

    def __init__(
        self, rule: Any, steps: Numbers, batch_size: Numbers | None = None, *, average: Numbers = 0
    ):
        if not all(callable(getattr(rule, name, None)) for name in ("init", "update")):
            raise ValueError(f"rule must be an optax transformation, got {rule!r:.60}")
        if is_traced(steps):
            raise ValueError("steps fix the length of an optax run, so they must be concrete")
        self.rule, self.steps = rule, as_float("steps", steps, _PLACES)
        self._horizon = int(np.max(np.asarray(self.steps), initial=1))
        if batch_size is not None:
            batch_size = as_float("batch_size", batch_size, AT_LEAST_ONE_OR_INFINITE)
        decay = as_scalar("average", average, DECAY)
        self.batch_size = batch_size
        self.average = decay if is_traced(decay) or float(decay) else None

    def dynamics(self) -> Dynamics:
        def first_step(gradient: Array, weights: Array) -> tuple:
            return self.rule.update(gradient, self.rule.init(weights), weights)

        rule, one = identified(lambda: self.rule, first_step, np.ones(3), np.ones(3))
        plain = vars(_dynamics(self.steps, one, self.batch_size))
        return RuleDynamics(**plain, rule=rule, horizon=self._horizon, average=self.average)


def dynamics_of(optimizer: object) -> Dynamics:
    """What the argument does, if it is an optimizer that says so."""
    if not isinstance(optimizer, AbstractOptimizer):
        raise ValueError(
            "optimizer must be sdrm.GradientFlow(time), sdrm.GradientDescent(steps, learning_rate),"
            " sdrm.SGD(steps, learning_rate, batch_size) or sdrm.Optax(rule, steps), "
            f"got {optimizer!r:.60}"
        )
    speaker = next(kind for kind in type(optimizer).__mro__ if "dynamics" in vars(kind))
    unread = optimizer.__dataclass_fields__.keys() - speaker.__dataclass_fields__.keys()
    if unread and speaker.__module__ == __name__:
        raise ValueError(
            f"{type(optimizer).__name__} adds {', '.join(sorted(unread))} to {speaker.__name__}, "
            "which would ignore it; override dynamics(), or use sdrm.Optax"
        )
    return optimizer.dynamics()
