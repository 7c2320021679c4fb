"""A forecast, and the questions that can be put to it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from sdrm._backend.arguments import as_float, as_scalar, broadcast_shape, cast, common_dtype
from sdrm._backend.rules import NON_NEGATIVE, POSITIVE, POSITIVE_OR_INFINITE, Rule, is_traced
from sdrm._forecast.answers import Outlook, SamplesNeeded, Score
from sdrm._forecast.labels import SEVERAL_LABELS
from sdrm._forecast.questions import Answer, Question, gains, scores, sizes_needed
from sdrm._forecast.scales import METRICS, Metric, Scale, sampling_variance
from sdrm._forecast.surface import Surface
from sdrm._forecast.tables.preparation import Preparation
from sdrm._model.layers import GaussianLayer
from sdrm._model.optimizers import AbstractOptimizer
from sdrm._model.task import Task
from sdrm._ridge.custom_kernels import Precomputed
from sdrm._ridge.kernels import AbstractKernel
from sdrm._theory.training.predict import TrainingPrediction, predict_training

if TYPE_CHECKING:
    from sdrm._forecast.estimator import RidgeClassifier, RidgeRegressor

_BELOW_ONE = Rule("finite and below 1", lambda x: (x < 1) & (x > -np.inf))


class Recipe(NamedTuple):
    """The model that is forecast, but for its kernel and ridge."""

    preparation: Preparation
    intercept: bool
    log_target: bool
    classes: bool


class Forecast(eqx.Module):
    """What a pilot sample says about fits of any size. `sdrm.forecast` makes one.

    In every question, `samples`, `ridge` and `width` broadcast together. `ridge` is λ, by default
    the one with the least squared error at each point; scikit-learn's `alpha` is Pλ. With `width`,
    that many Gaussian random features of the kernel are fitted in its place.

    Attributes:
        kernel: the kernel that was used, on the prepared inputs.
        samples: the pilot's number of rows.
        loo: the pilot's least leave-one-out error.
        notes: what to know about the pilot before trusting any answer, in sentences.
        report: what was done to the rows and columns, in sentences.
    """

    kernel: AbstractKernel
    samples: int = eqx.field(static=True)
    loo: Float[Array, ""]
    notes: tuple[str, ...] = eqx.field(static=True)
    report: tuple[str, ...] = eqx.field(static=True)
    _recipe: Recipe = eqx.field(static=True)
    _surface: Surface
    _scales: dict[str, Scale]
    # Of the targets, row by row: forecasts that share it can be paired.
    _checksum: np.ndarray

    @property
    def task(self) -> Task:
        """The likeliest population, for `sdrm.predict` with any layers.

        Its spectrum is free of the sample's bias and has a tail. It lacks the correction for uneven
        leverages that `predict` here applies, and only its sums are determined, not single modes.
        """
        surface = self._surface
        unit = np.e ** self._scales["squared_error"].curve / surface.least_error
        parts = (
            surface.eigenvalues * surface.length**2,
            surface.power[0] * unit,
            surface.multiplicities[0],
            surface.noise[0] * unit,
        )
        # Lists adopt the precision of the question that is asked.
        return Task.from_spectrum(*(v if is_traced(v) else v.tolist() for v in parts))

    def predict(
        self, samples: ArrayLike, ridge: ArrayLike | None = None, width: ArrayLike | None = None
    ) -> Outlook:
        """The squared error of a fit to `samples` rows, with its 90% interval.

        Traceable, and smooth in every argument.
        """
        asked, *bounds, concerns = self._ask(scores, "squared_error", ridge, width, samples=samples)
        return Outlook(concerns, *asked, *bounds)

    def score(
        self,
        samples: ArrayLike,
        metric: Metric = "squared_error",
        ridge: ArrayLike | None = None,
        width: ArrayLike | None = None,
    ) -> Score:
        """A metric of a fit to `samples` rows, with its 90% interval. Traceable.

        `metric` is "squared_error" or "r2"; with classes, also "error_rate", "accuracy" or "auc".
        The AUC is that of each class against the rest, averaged over the classes.
        """
        asked, *bounds, concerns = self._ask(scores, metric, ridge, width, samples=samples)
        return Score(concerns, *asked, *bounds, metric=metric)

    def gain(
        self,
        samples: ArrayLike,
        metric: Metric = "squared_error",
        ridge: ArrayLike | None = None,
        width: ArrayLike | None = None,
    ) -> Score:
        """The share of the errors at the pilot's size that `samples` rows would remove. Traceable.

        0.1 means a tenth less squared error, error rate, 1 − R² or 1 − AUC. The pilot's own luck
        cancels, so the interval is narrower than the score's.
        """
        asked, *bounds, concerns = self._ask(gains, metric, ridge, width, samples=samples)
        return Score(concerns, *asked, *bounds, metric=f"gain in {metric}")

    def samples_needed(
        self,
        test_error: ArrayLike,
        ridge: ArrayLike | None = None,
        width: ArrayLike | None = None,
        *,
        metric: Metric = "squared_error",
    ) -> SamplesNeeded:
        """How many training rows reach the value `test_error` of a metric for good. Traceable.

        For example, `samples_needed(0.9, metric="accuracy")`.
        """
        asked, *sizes, concerns = self._ask(
            sizes_needed, metric, ridge, width, test_error=test_error
        )
        return SamplesNeeded(concerns, asked.given, *sizes)

    def predict_training(
        self,
        samples: ArrayLike,
        ridge: ArrayLike = 0.0,
        width: ArrayLike | None = None,
        *,
        optimizer: AbstractOptimizer,
    ) -> TrainingPrediction:
        """The errors of a linear probe on the kernel's features that is trained by gradients.

        It is `sdrm.predict_training` on `task`, so it has no interval and no correction for uneven
        leverages. `ridge` is the weight decay. Traceable.
        """
        rows = as_float("samples", samples, POSITIVE_OR_INFINITE)
        distinct = (rows if is_traced(rows) else np.asarray(rows)) / self._surface.rows_per_sample
        features = () if width is None else (GaussianLayer(width),)
        distinct = cast(distinct, common_dtype(rows))
        return predict_training(self.task, distinct, ridge, features, optimizer=optimizer)

    def estimator(
        self, samples: ArrayLike, ridge: ArrayLike | None = None
    ) -> "RidgeRegressor | RidgeClassifier":
        """The model that is forecast at `samples` rows, as an unfitted scikit-learn estimator.

        It takes raw inputs like the pilot's, and prepares them in the same way. With a log target,
        it predicts in the target's own units. Eager.
        """
        from sdrm._forecast.estimator import RidgeClassifier, RidgeRegressor

        if isinstance(self.kernel, Precomputed):
            raise ValueError("a precomputed kernel cannot be evaluated on new rows")
        ridge = self.predict(as_scalar("samples", samples), ridge).ridge
        preparation, intercept, log_target, classes = self._recipe
        kernel = jax.tree.map(lambda v: np.asarray(v) if eqx.is_array(v) else v, self.kernel)
        options = kernel, float(as_scalar("ridge", ridge)), intercept, preparation
        return RidgeClassifier(*options) if classes else RidgeRegressor(*options, log_target)

    def _scale(self, metric: str) -> tuple[Scale, bool]:
        """The metric's scale, and whether the metric is one minus its loss."""
        if metric not in METRICS:
            raise ValueError(f"metric must be one of {', '.join(METRICS)}, got {metric!r}")
        name, complement = METRICS[metric]
        if name not in self._scales:
            advice = "y must mark one class in each row" if self._recipe.classes else None
            advice = SEVERAL_LABELS if SEVERAL_LABELS in self.notes else advice
            raise ValueError(
                f"the metric {metric!r} needs class labels: {advice or 'use classes=True'}"
            )
        return self._scales[name], complement

    def _ask(
        self,
        answer: Callable[..., Answer],
        metric: str,
        ridge: ArrayLike | None,
        width: ArrayLike | None,
        **given: ArrayLike,
    ) -> Answer:
        scale, complement = self._scale(metric)
        ((name, value),) = given.items()
        question = Question(
            as_float(name, value, _BELOW_ONE if complement and name != "samples" else POSITIVE),
            None if ridge is None else as_float("ridge", ridge, NON_NEGATIVE),
            None if width is None else as_float("width", width, POSITIVE),
        )
        named = zip((name, "ridge", "width"), question, strict=True)
        broadcast_shape(**{name: array for name, array in named if array is not None})
        scale = scale._replace(influence=sampling_variance(scale.influence))
        return answer(*cast((self._surface, scale, question), common_dtype(question)), complement)

    def __repr__(self) -> str:
        if is_traced(self):
            return eqx.tree_pformat(self)
        lines = [
            f"Forecast from {self.samples:,} rows with the {type(self.kernel).__name__} kernel",
            *self.report,
            f"least leave-one-out error  {float(self.loo):.6g}",
            "Ask it .score(samples, metric), .gain(samples, metric) or .estimator(samples).",
        ]
        return "\n  ".join([*lines, *(f"Note: {note}" for note in self.notes)])
