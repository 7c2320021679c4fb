"""A learning curve of one loss, of either kind: the ridge theory, or a model's fits continued."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.rules import AnyArray
from sdrm._forecast.calibration import CALIBRATION, MULTIPLE
from sdrm._forecast.metrics import Metric
from sdrm._forecast.surface import (
    FAR,
    Change,
    Concern,
    Surface,
    best_ridge,
    change_at,
    flag,
    log_error,
)
from sdrm._forecast.tables.preparation import Preparation
from sdrm._ridge.custom_kernels import Precomputed
from sdrm._ridge.kernels import AbstractKernel

_SOLVES, _SOLVES_FOR_RIDGE = 3, 10


class Question(NamedTuple):
    """`given` is the samples, or the value to reach. With no ridge, the best one is meant."""

    given: Float[Array, "..."]
    ridge: AnyArray  # or None
    width: Float[Array, "..."] | None


class Recipe(NamedTuple):
    """What is forecast, but for a kernel and its ridge.

    Attributes:
        name: The kernel or the model, for people.
        leading: The metric to report unless another is asked for.
        sought: Of two classes, the label of the one that precision is for.
        link: From a kernel's outputs to chances.
        model: A scikit-learn estimator, unfitted.
    """

    preparation: Preparation
    intercept: bool
    log_target: bool
    classes: bool
    name: str
    leading: Metric
    sought: str | None
    link: tuple[float, float] | None = None
    model: Any = None


class AbstractCurve(eqx.Module):
    """The log of a loss against the training rows.

    Attributes:
        chance: That of guessing.
        ceiling: The most that it can be.
        influence: Each group's part in the sampling noise of the pilot's own.
    """

    pilot_rows: AnyArray
    chance: AnyArray
    ceiling: AnyArray
    influence: AnyArray

    @abc.abstractmethod
    def loss(self, question: Question) -> tuple[Question, Change]:
        """The question with its ridge, and the log of the loss with the doubt about its change."""

    @abc.abstractmethod
    def solves(self, question: Question) -> int:
        """How often one point solves the theory."""

    @abc.abstractmethod
    def estimator(self, recipe: Recipe, kernel: Any, ridge: Any) -> Any:
        """The model, unfitted."""


class RidgeCurve(AbstractCurve):
    """A line against the theory's change in the log squared error.

    Attributes:
        level: The value at no change.
        rise: The factor on `slope` and `doubt` where the error is above the pilot's.
        theory: The share of `slope` that carries the theory's doubts.
        doubt: By how much `slope` may be steeper, and shallower.
        blur: By how much the fall may be wrong besides, however small it is.
        skill: The change at which the fit is no better than guessing.
        detuned: A fit's change from the best ridge, negative at less ridge, and what that adds.
            None if the line holds at any ridge.
    """

    level: AnyArray
    slope: AnyArray
    rise: AnyArray
    theory: AnyArray
    doubt: AnyArray
    blur: AnyArray
    skill: AnyArray
    surface: Surface
    detuned: Float[Array | np.ndarray, "2 fits"] | None

    def loss(self, question: Question) -> tuple[Question, Change]:
        surface, (rows, given, width) = self.surface, question
        if given is None:
            ridge = best_ridge(surface, rows, width)
            question = question._replace(ridge=ridge * surface.length * surface.length)
        else:
            ridge = given / surface.length / surface.length
        change = change_at(surface, rows, ridge, width)
        tuned, added = change.value, 0
        if self.detuned is not None and given is not None:
            best = best_ridge(surface, rows, width)
            tuned = log_error(best, (surface, rows, width))
            excess = xp.where(ridge > best, 1, -1) * xp.maximum(change.value - tuned, 0)
            added = xp.interp(excess, *self.detuned)
        rise = xp.where(tuned > 0, self.rise, 1)
        slope = rise * self.slope
        value = self.level + slope * tuned
        if self.detuned is not None:
            # With fewer rows the line bends, to meet guessing where the squared error does.
            gap = self.chance - self.level - slope * self.skill
            bent = xp.clip(tuned / self.skill, 0, 1) ** 2 * xp.maximum(gap, 0)
            value = xp.minimum(value + bent, self.chance) + added
        moved = rise * xp.where(xp.isinf(tuned), 0, xp.minimum(tuned, self.skill))
        reach = xp.clip(xp.log(rows / self.pilot_rows) / np.log(MULTIPLE), -1, 1)
        own = [(doubt * moved) ** 2 + (self.blur * reach) ** 2 for doubt in self.doubt]
        carried = (self.theory * slope) ** 2
        down, up = (carried * side + xp.minimum(added, 1) ** 2 / 4 for side in change[1:3])
        return question, Change(value, down, up, change.concerns, *own)

    def solves(self, question: Question) -> int:
        return _SOLVES + _SOLVES_FOR_RIDGE * (question.ridge is None or self.detuned is not None)

    def estimator(self, recipe: Recipe, kernel: AbstractKernel, ridge: Array) -> Any:
        from sdrm._forecast.estimator import USUAL_LINK, RidgeClassifier, RidgeRegressor

        if isinstance(kernel, Precomputed):
            raise ValueError("a precomputed kernel cannot be evaluated on new rows")
        kernel = jax.tree.map(lambda v: np.asarray(v) if eqx.is_array(v) else v, kernel)
        options = kernel, float(ridge), recipe.intercept, recipe.preparation
        if recipe.classes:
            return RidgeClassifier(*options, recipe.link or USUAL_LINK)
        return RidgeRegressor(*options, recipe.log_target)


class ModelCurve(AbstractCurve):
    """`table` has the log of the rows over the pilot's, the value, `further` and `less`."""

    table: Float[Array | np.ndarray, "4 knots"]

    def loss(self, question: Question) -> tuple[Question, Change]:
        if question.ridge is not None or question.width is not None:
            raise ValueError("ridge and width are for the forecast of a kernel, not of a model")
        multiple = question.given / self.pilot_rows
        value, down, up = (xp.interp(xp.log(multiple), self.table[0], v) for v in self.table[1:])
        concerns = flag(Concern.BEYOND, multiple > FAR)
        return question, Change(value, 0 * down, 0 * up, concerns, down, up)

    def solves(self, question: Question) -> int:
        return 0

    def estimator(self, recipe: Recipe, kernel: None, ridge: None) -> Any:
        from sklearn.base import clone
        from sklearn.compose import TransformedTargetRegressor

        if recipe.log_target:
            return TransformedTargetRegressor(clone(recipe.model), func=np.log, inverse_func=np.exp)
        return clone(recipe.model)


def sampling_variance(influence: Float[np.ndarray, "... groups"]) -> np.ndarray:
    """The variance that gives a 90% interval its width, from each group's part in the noise.

    A few rows may hold most of it. Then it is itself in doubt, which Student's t allows for: here
    to first order in one over the effective number of rows.
    """
    variance = (influence**2).sum(axis=-1)
    concentration = ((influence**2 / (variance[..., None] + 1e-30)) ** 2).sum(axis=-1)
    return variance * (CALIBRATION.dependence * (1 + 0.93 * concentration)) ** 2
