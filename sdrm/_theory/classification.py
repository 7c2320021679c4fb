"""The error rate of a fit to labels of ±1.

**Signs of the target.** To a linear fit, sign(y) is a linear task: the power p is scaled by
c = 2/(πT), with T = Σp + σ², and the noise is the rest of 1. The prediction and y are jointly
Gaussian, so they differ in sign as often as their angle is to π. With A = Σ p η²/(η+κ)² and B, V as
in `equations.py`, the `overlap` is (A + V)/T and

    tan² = (A (B + σ²) - V² + T × variance/c) / (A + V)²

`across` is that numerator over T², with the features' variance alone; `convex.py` uses both.

**Clusters.** The task is that of the labels themselves. Each class's outputs are normal, with one
variance. Their means follow from the fit's overlaps with the label and with a constant.
"""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float
from sdrm._backend.arithmetic import divide, divide_or, safe_sqrt
from sdrm._backend.chunks import map_points
from sdrm._backend.dispatch import compiled, dispatched
from sdrm._backend.operations import normal_cdf
from sdrm._backend.rules import POSITIVE, Numbers, Rule, is_traced, require, screen
from sdrm._model.layers import AbstractLayer
from sdrm._model.losses import Loss, LossLike, checked_loss
from sdrm._model.model import checked_model
from sdrm._model.population import Clusters
from sdrm._model.prediction import AbstractSolved, Status
from sdrm._model.target import weighted_modes
from sdrm._model.task import Labels, Task, labelled
from sdrm._numerics.quadrature import gauss_legendre
from sdrm._numerics.sums import DirectSums
from sdrm._theory.convex import convex_fit
from sdrm._theory.equations import Solution, errors
from sdrm._theory.equivalence import warn_of_higher_degrees, warn_of_low_dimension
from sdrm._theory.predict import evaluate
from sdrm._theory.problem import Method, Problem, choose_tables, prepare, solving_work, sum_cost

_NO_NEGATIVE = Rule("zero or positive, unless the loss is squared", lambda x: x >= 0)
# A convex loss takes about this many solves.
_CONVEX_SOLVES = 8
_PANEL = gauss_legendre(np.array([0.0, 1.0]), 24)
_FIELDS = ("threshold", "from_target", "from_noise")


class ClassificationPrediction(AbstractSolved):
    """How a fit to labels of ±1 does on fresh examples.

    Attributes:
        error_rate: How often the prediction has the wrong sign.
        test_error: Its mean squared distance from the labels.
        log_loss: The mean of log(1 + exp(-label × output)), with the output taken as a logit.
        status: A `Status` for each point.
    """

    error_rate: Array
    test_error: Array
    log_loss: Array


def predict_classification(
    task: Task,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    method: Method = "auto",
    loss: LossLike = "squared",
    labels: Labels = "auto",
) -> ClassificationPrediction:
    r"""The errors of a linear classifier with no intercept, for labels of ±1. Traceable.

    The fit minimizes the mean loss plus $\lambda |w|^2 / 2$, so scikit-learn's `C` is
    $1 / (P \lambda)$. With no ridge, a separable training set gives `Status.SEPARABLE`.

    Args:
        task: What is to be learned, with one output.
        samples: As in `predict`.
        ridge: As in `predict`. Only the squared loss takes a negative one.
        features: As in `predict`.
        method: As in `predict`.
        loss: `"squared"`, $(1 - h)^2 / 2$ at the margin $h$ = label × output; `"logistic"`;
            `"squared_hinge"`, $\max(1 - h, 0)^2$; or any smooth convex JAX function of the margin,
            or of the label and the output if it treats both classes alike.
        labels: With `"sign"` they are the sign of the target and its noise. With `"clusters"` each
            class is a Gaussian cluster, and the loss must be squared. `"auto"` takes clusters for
            a task from data with two classes, in their real sizes; other tasks' are equal.
    """
    (task, clusters), convex = labelled(task, labels), checked_loss(loss)
    model = checked_model(task, samples, features, None)
    if not is_traced(model.task):
        total = np.asarray(task.total_power) + np.asarray(task.noise)
        require("the target's power plus the noise", total, POSITIVE)
    if convex is None:
        return _classified(model.task, clusters, evaluate(model, ridge, method, _FIELDS, _read))
    if clusters is not None and not is_traced(clusters.chosen) and clusters.chosen:
        raise ValueError(
            'classes that are clusters are derived for loss="squared" alone; use '
            'simulate_classification, or labels="sign" if the classes overlap as signs would'
        )
    ridge = as_float("ridge", ridge, _NO_NEGATIVE)
    tables = choose_tables(model, method, _CONVEX_SOLVES, ridge=ridge)
    warn_of_low_dimension(model, 2)
    warn_of_higher_degrees(model, ridge, 2)
    work, others = _CONVEX_SOLVES * solving_work(model, tables, ridge), (ridge, convex, clusters)
    problem, backend = prepare(model, tables, work, others, short=not tables[0])
    # Tables do not hold A.
    direct = prepare(model, (False, *tables[1:]), work, others, short=True)[0].source.sums
    clustered = 0 if clusters is None else clusters.chosen
    return backend.run(_convex, problem, direct, task.total_power, convex, ridge, clustered)


@compiled()
def _convex(
    problem: Problem, sums: DirectSums, power: Array, loss: Loss, ridge: Array, clustered: Array
) -> ClassificationPrediction:
    each = functools.partial(convex_fit, problem, sums, power, loss)
    mean, variance, status = map_points(each, (problem.points, ridge), 2**10)
    status = xp.where(clustered > 0, np.int8(Status.INVALID_INPUT), status)
    squared = (1 - (2 / np.pi) ** 0.5 * mean) ** 2 + (1 - 2 / np.pi) * mean**2 + variance
    rate, log_loss = _of_signs(mean, variance)
    found = (xp.where(status == Status.OK, x, np.nan) for x in (rate, squared, log_loss))
    return ClassificationPrediction(status, *found)


def _read(solved: Solution) -> dict[str, Array]:
    """κ, the variance that the target causes, and that per unit of label noise."""
    values = errors(solved._replace(noise=xp.ones_like(solved.noise)))
    return values | {
        "threshold": solved.kappa,
        "from_target": values["var_data"] + values["var_features"] + values["var_data_features"],
        "from_noise": values["var_data_noise"] + values["var_data_features_noise"],
    }


@dispatched(work=lambda task, _, values: values["status"].size * (sum_cost(task.spectrum) + 32))
def _classified(
    task: Task, clusters: Clusters | None, values: dict[str, Array]
) -> ClassificationPrediction:
    task, solved = task._screened()[0], ~xp.isnan(values["threshold"])
    (modes, unlearnable), noise = task._power(), task.noise
    power = modes.total() + unlearnable
    total, fault = screen(power + noise, POSITIVE)
    kappa = xp.where(solved, values["threshold"], 1)
    sums = task.spectrum._direct(modes).anywhere(kappa, ("A", "B", "V"))
    learned, bias, shared = sums.value("A"), sums.value("B") + unlearnable, sums.value("V")

    unexplained, scale = np.pi / 2 * total - power, divide(2 / np.pi + 0 * total, total)
    variance = values["from_target"] + values["from_noise"] * unexplained
    across = xp.maximum(learned * (bias + noise) - shared**2, 0) + total * variance
    overlap = divide(learned + shared, total)
    rate, log_loss = _of_signs((2 / np.pi) ** 0.5 * overlap, divide(across * scale, total))
    found = (rate, (bias + variance + unexplained) * scale, log_loss)
    if clusters is not None:
        variance = values["from_target"] + xp.where(noise > 0, values["from_noise"], 0) * noise
        offset = 0 * overlap
        if clusters.centre is not None:
            teacher = safe_sqrt(xp.asarray(task.target_power))
            crossed = weighted_modes(task.spectrum, clusters.centre * teacher)
            sums = task.spectrum._direct(crossed[0]).anywhere(kappa, ("A", "V"))
            offset = sums.value("A") + sums.value("V")
        rate, log_loss = _of_clusters(clusters.share, overlap, offset, (learned + variance) / total)
        own = (rate, (bias + variance + noise) / total, log_loss)
        found = (xp.where(clusters.chosen > 0, *pair) for pair in zip(own, found, strict=True))
    status = xp.where(xp.isnan(fault), np.int8(Status.INVALID_INPUT), values["status"])
    return ClassificationPrediction(status, *(x + fault for x in found))


def _of_signs(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The error rate and log loss of mean × y plus noise, where y has unit variance."""
    output = safe_sqrt(mean**2 + variance)
    wrong = xp.where(xp.isinf(output), np.inf, divide_or(variance, output + mean, 0.0))
    log_loss = wrong / (2 * np.pi) ** 0.5 + _beyond_hinge(0 * mean, output)
    return xp.arctan2(safe_sqrt(variance), mean) / np.pi, log_loss


def _of_clusters(share: Array, overlap: Array, offset: Array, power: Array) -> tuple[Array, Array]:
    """The same from the output's mean products with the label, with 1, and with itself."""
    shares = xp.stack([share + 0 * overlap, 1 - share + 0 * overlap])
    margins = xp.stack([overlap + offset, overlap - offset]) / (2 * shares)
    spread = safe_sqrt(power - xp.sum(shares * margins**2, 0))
    score = divide_or(margins, spread, 40 * xp.sign(margins))
    wrong = normal_cdf(-score)
    hinge = spread * xp.exp(score**2 / -2) / (2 * np.pi) ** 0.5 - margins * wrong
    return xp.sum(shares * wrong, 0), xp.sum(shares * (hinge + _beyond_hinge(margins, spread)), 0)


def _beyond_hinge(mean: Array, spread: Array) -> Array:
    """E log(1 + exp(-|h|)) for a normal h: what the log loss adds to max(-h, 0)."""

    def of(both: tuple[Array, Array]) -> Array:
        mean, spread = both[0][..., None, None], xp.clip(both[1], 1e-9, 1e9)[..., None, None]
        ends, *rule = (xp.asarray(x, mean.dtype) for x in (np.c_[[-24.0, 0, 24]], *_PANEL))
        ends = xp.stop_gradient(xp.clip((ends - mean) / spread, -6, 6))
        widths = xp.diff(ends, axis=-2)
        z = ends[..., :-1, :] + widths * rule[0]
        terms = xp.log1p(xp.exp(-abs(mean + spread * z))) * xp.exp(z**2 / -2)
        return xp.sum(terms * widths * rule[1], (-2, -1)) / (2 * np.pi) ** 0.5

    return map_points(of, (mean, spread), 2**12)
