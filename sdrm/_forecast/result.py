"""A forecast, and the questions that can be put to it."""

import base64
import html
import io
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from sdrm._backend.arguments import as_float, as_scalar, broadcast_shape, cast, common_dtype
from sdrm._backend.rules import NON_NEGATIVE, POSITIVE, POSITIVE_OR_INFINITE, Rule, is_traced
from sdrm._forecast.answers import Outlook, SamplesNeeded, Score
from sdrm._forecast.calibration import MULTIPLE
from sdrm._forecast.curves import AbstractCurve, Question, Recipe, RidgeCurve, sampling_variance
from sdrm._forecast.labels import SEVERAL_LABELS
from sdrm._forecast.metrics import METRICS, Metric
from sdrm._forecast.questions import Answer, gains, scores, sizes_needed
from sdrm._forecast.summary import Findings, shown
from sdrm._forecast.surface import Concern, Surface
from sdrm._model.layers import GaussianLayer
from sdrm._model.optimizers import AbstractOptimizer
from sdrm._model.task import Task
from sdrm._ridge.kernels import AbstractKernel
from sdrm._theory.training.predict import TrainingPrediction, predict_training

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BELOW_ONE = Rule("finite and below 1", lambda x: (x < 1) & (x > -np.inf))


class Forecast(eqx.Module):
    """What a pilot sample says about fits of any size. `sdrm.forecast` makes one.

    In every question, `samples`, `ridge` and `width` broadcast together. `ridge` is λ, by default
    the one with the least squared error at each point; scikit-learn's `alpha` is Pλ. With `width`,
    that many Gaussian random features of the kernel are fitted in its place. The forecast of a
    scikit-learn `model` takes neither.

    Attributes:
        kernel: the kernel that was used, on the prepared inputs; None for a `model`.
        samples: the pilot's number of rows.
        loo: the pilot's least leave-one-out squared error; for a `model`, its five-fold one.
        notes: what to know about the pilot before trusting any answer, in sentences.
        report: what was done to the rows and columns, in sentences.
    """

    kernel: AbstractKernel | None
    samples: int = eqx.field(static=True)
    loo: Float[Array, ""]
    notes: tuple[str, ...] = eqx.field(static=True)
    report: tuple[str, ...] = eqx.field(static=True)
    _recipe: Recipe = eqx.field(static=True)
    _curves: dict[str, AbstractCurve]
    # Of the targets, row by row: forecasts that share it can be paired.
    _checksum: np.ndarray

    @property
    def task(self) -> Task:
        """The likeliest population, for `sdrm.predict` with any layers.

        Its spectrum is free of the sample's bias and has a tail. It lacks the correction for uneven
        leverages that `predict` here applies, and only its sums are determined, not single modes.
        """
        surface = self._surface
        unit = np.e**self._theory.level / surface.least_error
        parts = (
            surface.eigenvalues * surface.length**2,
            surface.power[0] * unit,
            surface.multiplicities,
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

        `metric` is "squared_error" or "r2"; for numbers, also "absolute_error"; for classes,
        "error_rate", "accuracy", "balanced_accuracy", "log_loss", "auc", "average_precision" or
        "f1". The last three are means over the classes, each against the rest. Of two classes
        they are the second one's, unless the first has under a tenth of the rows.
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

        0.1 means a tenth less of an error or loss, or of a score's gap to 1. The pilot's own luck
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
        needed = SamplesNeeded(concerns, asked.given, *sizes, metric=metric)
        mistakable = self._recipe.classes and metric == "squared_error" and not is_traced(concerns)
        if mistakable and np.any(np.asarray(concerns) & int(Concern.MET)):
            warnings.warn(needed.notes[-1], stacklevel=2)
        return needed

    def summary(
        self,
        samples: ArrayLike | None = None,
        metric: Metric | None = None,
        ridge: ArrayLike | None = None,
        width: ArrayLike | None = None,
        *,
        goal: float | None = None,
    ) -> str:
        """The sentences that `sdrm forecast` prints, with the verdict on the last line. Eager.

        Args:
            samples: the number of rows to weigh up; by default, 8 times the pilot.
            metric: by default the squared error, or the error rate; with a rare class, the
                average precision.
            ridge: as in every question.
            width: likewise.
            goal: a value of the metric to find the rows for; by default, half the pilot's loss.
        """
        return "\n".join(self._findings(samples, metric, ridge, width, goal).sentences())

    def plot(
        self,
        samples: ArrayLike | None = None,
        metric: Metric | None = None,
        ridge: ArrayLike | None = None,
        width: ArrayLike | None = None,
        *,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the curve and its band under `summary`'s verdict, on `ax` or a new figure. Eager."""
        from sdrm.plot._forecast import drawn_sizes, forecast_curves

        found = self._findings(samples, metric, ridge, width)
        curve = self.score(drawn_sizes(found), found.metric, ridge, width)
        return forecast_curves(found, {"forecast": curve}, ax)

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

    def estimator(self, samples: ArrayLike, ridge: ArrayLike | None = None) -> Any:
        """The model that is forecast at `samples` rows, as an unfitted scikit-learn estimator.

        It takes raw inputs like the pilot's, and prepares them in the same way. With a log target,
        it predicts in the target's own units. Eager.
        """
        ridge = self.predict(as_scalar("samples", samples), ridge).ridge
        return self._curves["squared_error"].estimator(self._recipe, self.kernel, ridge)

    @property
    def _surface(self) -> Surface:
        return self._theory.surface

    @property
    def _theory(self) -> RidgeCurve:
        if not isinstance(curve := self._curves["squared_error"], RidgeCurve):
            raise ValueError("only the forecast of a kernel has a task, not that of a model")
        return curve

    def _curve(self, metric: str) -> tuple[AbstractCurve, bool]:
        """The curve of the metric's loss, and whether the metric is one minus that."""
        if metric not in METRICS:
            raise ValueError(f"metric must be one of {', '.join(METRICS)}, got {metric!r}")
        name, complement, _ = METRICS[metric]
        if name in self._curves:
            return self._curves[name], complement
        if "error_rate" in self._curves:
            needs = "a model with predict_proba" if name == "log_loss" else "a target of numbers"
            raise ValueError(f"the metric {metric!r} needs {needs}")
        advice = "y must mark one class in each row" if self._recipe.classes else "use classes=True"
        advice = SEVERAL_LABELS if SEVERAL_LABELS in self.notes else advice
        raise ValueError(f"the metric {metric!r} needs class labels: {advice}")

    def _findings(
        self,
        samples: ArrayLike | None,
        metric: Metric | None,
        ridge: ArrayLike | None,
        width: ArrayLike | None,
        goal: float | None = None,
        goal_metric: Metric | None = None,
    ) -> Findings:
        metric = metric or self._recipe.leading
        samples = as_scalar("samples", MULTIPLE * self.samples if samples is None else samples)
        model = [
            v if v is None else as_scalar(k, v) for k, v in (("ridge", ridge), ("width", width))
        ]
        curve, complement = self._curve(metric)
        guess, now = float(np.exp(curve.chance)), self.score(self.samples, metric, *model)
        if goal is None:
            half = min(1 - float(now.value) if complement else float(now.value), guess) / 2
            goal = 1 - half if complement else half
        answers = (
            now,
            self.score(samples, metric, *model),
            self.gain(samples, metric, *model),
            self.samples_needed(as_scalar("goal", goal), *model, metric=goal_metric or metric),
        )
        guess, sought = 1 - guess if complement else guess, self._recipe.sought
        now, later, gain, needed = jax.device_get(answers)
        return Findings(metric, now, later, gain, needed, guess, sought, self.notes, ridge is None)

    def _ask(
        self,
        answer: Callable[..., Answer],
        metric: str,
        ridge: ArrayLike | None,
        width: ArrayLike | None,
        **given: ArrayLike,
    ) -> Answer:
        curve, complement = self._curve(metric)
        ((name, value),) = given.items()
        question = Question(
            as_float(name, value, _BELOW_ONE if complement and name != "samples" else POSITIVE),
            None if ridge is None else as_float("ridge", ridge, NON_NEGATIVE),
            None if width is None else as_float("width", width, POSITIVE),
        )
        named = zip((name, "ridge", "width"), question, strict=True)
        broadcast_shape(**{name: array for name, array in named if array is not None})
        curve = eqx.tree_at(lambda c: c.influence, curve, sampling_variance(curve.influence))
        return answer(*cast((curve, question), common_dtype(question)), complement)

    def __repr__(self) -> str:
        if is_traced(self):
            return eqx.tree_pformat(self)
        metric, model = self._recipe.leading, self._recipe.name
        now = shown(self.score(self.samples, metric).value, metric)
        lines = [
            f"Forecast from {self.samples:,} rows with {model}",
            *self.report,
            f"held-out {metric.replace('_', ' ')}  {now}",
            "Ask it .summary(), .plot(), .score(samples, metric), .gain(samples, metric) or "
            ".estimator(samples).",
        ]
        return "\n  ".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        from matplotlib.figure import Figure

        figure, image = Figure(figsize=(6.4, 4.2), layout="constrained"), io.BytesIO()
        self.plot(ax=figure.add_subplot())
        figure.savefig(image, format="png", dpi=100)
        text = html.escape("\n".join([*self.report, self.summary()]))
        return (
            f'<pre style="white-space: pre-wrap">{text}</pre><img alt="The forecast and its band" '
            f'src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
        )
