"""The fitted weights, and their error on other test data.

In the eigenbasis of the training inputs the end-to-end weights are uncorrelated, with

    mean = w̄ a        variance = data × η/(η+κ)² + features × b²        a = η/(η+κ),  b = 1 - a

where `data` is the test error over P, and `features` vanishes without layers.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import divide, divide_or, shares
from sdrm._backend.chunks import map_points
from sdrm._backend.dispatch import dispatched
from sdrm._backend.operations import matmul
from sdrm._backend.rules import Numbers
from sdrm._model.coordinates import Coordinates, Shift, diagonal, mean_square
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import checked_model
from sdrm._model.prediction import AbstractSolved
from sdrm._model.spectrum import Spectrum
from sdrm._model.task import Task
from sdrm._numerics.sums import DIRECT_BUDGET
from sdrm._theory.equations import Solution, Step, errors, through_layers
from sdrm._theory.predict import evaluate
from sdrm._theory.problem import Method


class Scatter(NamedTuple):
    """What fixes the weights' distribution, at each point of a grid."""

    threshold: Array  # κ
    data: Array
    features: Array
    layer_noise: Array  # what the layers' noise adds at test time, whatever the inputs


class WeightPrediction(AbstractSolved):
    r"""The end-to-end weights $\hat w$ of a fit, over draws of the data and the features.

    Attributes:
        norm: The expected squared norm, $\mathbb E \lVert \hat w \rVert^2$.
        estimation_error: $\mathbb E \lVert \hat w - \bar w \rVert^2$.
        excess_error: On inputs like the training inputs, as in `Prediction`.
        status: A `Status` for each point.
    """

    norm: Array
    estimation_error: Array
    excess_error: Array
    _scatter: Scatter
    _coordinates: Coordinates

    @property
    def mean(self) -> Float[Array, "..."]:
        """The mean of each weight: the grid's axes, then the teacher's."""
        return _mean(self._scatter, self._coordinates)

    @property
    def variance(self) -> Float[Array, "... dim"]:
        """The variance of each input's weight, summed over outputs."""
        return _variance(self._scatter, self._coordinates)

    def excess_error_on(self, covariance: Numbers, teacher: Numbers | None = None) -> Array:
        """The excess error on other test data.

        Args:
            covariance: Of the test inputs, uncentred: a matrix, its diagonal or one variance.
            teacher: The weights that label them, by default the task's.
        """
        shift = self._coordinates.shift(covariance, teacher)
        return shifted_error(self._scatter, self._coordinates, shift)


def predict_weights(
    task: Task,
    samples: Numbers,
    ridge: Numbers,
    features: Sequence[AbstractLayer] = (),
    *,
    sample_correlation: Spectrum | None = None,
    method: Method = "auto",
) -> WeightPrediction:
    """The distribution of the fitted weights, with `predict`'s arguments. Traceable.

    Weights, test covariances and teachers are in the coordinates that the task was given in. Those
    of a task given by its spectrum are the columns of `Task.sample`, with a positive teacher, and
    their number must be finite and concrete. Layers must be linear.
    """
    model = checked_model(task, samples, features, sample_correlation)
    coordinates, fields = task._coordinates(), (*Scatter._fields, "excess_error")
    values = evaluate(model, ridge, method, fields, read_scatter)
    scatter = Scatter(*(values[name] for name in Scatter._fields))
    return WeightPrediction(
        values["status"],
        *_norms(scatter, coordinates),
        values["excess_error"],
        scatter,
        coordinates,
    )


def read_scatter(solved: Solution) -> dict[str, Array]:
    """The fields of `Scatter`, beside the errors."""
    layers, sums, values = solved.steps[:-1], solved.sums, errors(solved)
    if any(layer.stage.linearized for layer in layers):
        raise ValueError(
            "a model with a NonlinearLayer has no weights on its inputs, and its Gaussian "
            "equivalent changes with the test data; use linear layers"
        )
    per_sample = divide(values["gamma2"], values["dof2"])
    data = _times(values["test_error"], per_sample)
    # `redrawn` is (1 - ρ)/u, with ρ taken as the layers' noise grows in step with κ₁.
    u, softness = sums.value("u"), xp.zeros_like(data)
    for layer in reversed(layers):
        softness = _softer(layer, softness)
    redrawn = xp.where(xp.isinf(softness), divide_or(1 + 0 * u, u, np.inf), 0)
    finite = xp.where(xp.isinf(softness), 0, softness)
    redrawn = resampled = redrawn + divide(finite, 1 + u * finite)
    layer_noise = xp.zeros_like(data)
    if any(layer.stage.noise is not None for layer in layers):
        _, one_minus_rho, added_n2 = through_layers(layers, u)
        resampled = xp.where(u == 0, redrawn, divide_or(one_minus_rho, u, 0.0))
        layer_noise = (one_minus_rho - _times(redrawn, u)) * sums.value("V")
        layer_noise = layer_noise + _times(data, added_n2 - one_minus_rho * u)
    features = _times(resampled, sums.scaled["u"] * data) + _times(redrawn, sums.scaled["V"])
    features = xp.where(solved.endless_widths, 0, divide(features, sums.unit))
    return values | Scatter(solved.kappa, data, features, layer_noise)._asdict()


def _softer(layer: Step, later: Array) -> Array:
    """d log κ / dn entering a layer, from that leaving it, with κ₁ held fixed."""
    width, endless = layer.stage.units, xp.isinf(later)
    own, later = divide(layer.e, width), xp.where(endless, 0, later)
    if layer.stage.noise is None:
        return xp.where(endless, np.inf, divide_or(own, layer.f, np.inf) + later)
    noisy, left = layer.noise_response, layer.f_left
    passed = left * divide_or(left + layer.e * noisy, left + noisy, 1.0)
    finite = divide_or(own + later * passed, left + noisy + later * width * noisy * left, np.inf)
    return xp.where(endless, divide_or(passed, width * noisy * left, np.inf), finite)


def _times(scale: Array, value: Array) -> Array:
    """A product in which zero beats the infinity of a peak."""
    lost = (xp.isinf(scale) & (value == 0)) | (xp.isinf(value) & (scale == 0))
    return xp.where(lost, 0, scale) * xp.where(lost, 0, value)


def _modes(scatter: Scatter, coordinates: Coordinates) -> tuple[Array, Array]:
    """The mean and the variance of the weight on each mode."""
    values = coordinates.eigenvalues
    kappa, data, features, _ = (x[..., None] for x in scatter)
    b, a = shares(xp.where(values == 0, 1 + 0 * kappa, kappa), values)
    variance = _times(data, divide_or(a * a, values, 0.0)) + _times(features, b * b)
    return a[..., None] * coordinates.best, variance


def _work(scatter: Scatter, coordinates: Coordinates, *_: Shift) -> float:
    return scatter.data.size * coordinates.teacher.size


def _over_grid(function: Callable[[Scatter], Array], scatter: Scatter, each: int) -> Array:
    return map_points(function, scatter, -(-8 * DIRECT_BUDGET // each))


@dispatched(work=_work)
def _mean(scatter: Scatter, coordinates: Coordinates) -> Array:
    return coordinates.as_given(coordinates.placed(_modes(scatter, coordinates)[0]))


@dispatched(work=_work)
def _variance(scatter: Scatter, coordinates: Coordinates) -> Array:
    variance = _modes(scatter, coordinates)[1]
    if coordinates.basis is None:
        return variance
    squares = coordinates.basis**2
    rest = xp.maximum(1 - xp.sum(squares, 1), 0) * coordinates.partial
    diverges = xp.isinf(variance)
    finite = matmul(xp.where(diverges, 0, variance), squares.T)
    reached = matmul(diverges.astype(squares.dtype), squares.T) > 0
    return xp.where(reached, np.inf, finite) + _times(scatter.features[..., None], rest)


@dispatched(work=_work)
def _norms(scatter: Scatter, coordinates: Coordinates) -> tuple[Array, Array]:
    identity = coordinates.shift(1.0, None)
    origin = identity._replace(teacher=xp.zeros_like(identity.teacher))
    return _distance(scatter, coordinates, origin), _distance(scatter, coordinates, identity)


@dispatched(work=_work)
def shifted_error(scatter: Scatter, coordinates: Coordinates, shift: Shift) -> Array:
    """The excess error on a test distribution, at each point."""
    error = _distance(scatter, coordinates, shift) + scatter.layer_noise + shift.hidden
    if (noise := coordinates.noise) is None:
        return error

    def passed_on(scatter: Scatter) -> Array:
        mean, variance = _modes(scatter, coordinates)
        spread = _times(variance, diagonal(noise, variance.shape[-1]))
        return mean_square(noise, mean) + xp.sum(spread, -1)

    return error + _over_grid(passed_on, scatter, coordinates.best.size)


def _distance(scatter: Scatter, coordinates: Coordinates, shift: Shift) -> Array:
    """The expected (ŵ - w′)ᵀ Σ′ (ŵ - w′)."""
    along, rest = coordinates.variances(shift.covariance)

    def at(scatter: Scatter) -> Array:
        mean, variance = _modes(scatter, coordinates)
        bias = mean_square(shift.covariance, coordinates.placed(mean) - shift.teacher)
        return bias + xp.sum(_times(variance, along), -1) + _times(scatter.features, rest)

    return _over_grid(at, scatter, max(coordinates.teacher.size, coordinates.best.size))
