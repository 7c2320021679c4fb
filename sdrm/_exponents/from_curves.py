"""Capacity, source and noise from measured learning curves."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike

from sdrm._backend.arguments import as_float, broadcast_shape
from sdrm._backend.dispatch import eager
from sdrm._backend.rules import NON_NEGATIVE, POSITIVE, POSITIVE_OR_INFINITE, require_eager
from sdrm._exponents.result import ExponentFit, Law, exponent_fit, held_law, vague_source
from sdrm._model.layers import GaussianLayer
from sdrm._numerics.bootstrap import as_seed
from sdrm._numerics.optimize import Linearized, Optimum, Points, differences, least_squares
from sdrm._theory.predict import predict

_MOST_POINTS = 4096
# No measured curve is trusted beyond this relative error, however well it is fitted.
_LEAST_SCATTER = 0.003
_SLIGHT_MISFIT, _GROSS_MISFIT = 0.01, 0.03
_REWEIGHTINGS = 2
_DRAWS = 1000
_FITTED = Law._fields[:5]


class _Curve(NamedTuple):
    samples: np.ndarray
    log_error: np.ndarray
    ridge: np.ndarray
    width: np.ndarray | None
    variance: np.ndarray  # of the log error, as far as it was measured


@eager
def fit_curve_exponents(
    samples: ArrayLike,
    test_error: ArrayLike,
    ridge: ArrayLike = 0.0,
    *,
    width: ArrayLike | None = None,
    stderr: ArrayLike = 0.0,
    capacity: float | None = None,
    source: float | None = None,
    noise: float | None = None,
    scale: float | None = None,
    signal: float | None = None,
    dim: float | None = None,
    key: Array | int | None = None,
) -> ExponentFit:
    """Fit the power-law task whose `predict` best matches measured test errors.

    Small sizes need not be cut off. Points are weighted by a scatter that is estimated from the
    fit; if the curve bends away from every power law, they are weighted by P instead, so that the
    values describe the large sizes. Warns then, and if the curves fix only the product of capacity
    and source, as a ridgeless one does. Eager, and always in float64.

    Args:
        samples: P at each point. It broadcasts with the errors, ridges and widths.
        test_error: The measured squared errors, label noise included.
        ridge: λ at each point.
        width: The number of white Gaussian random features at each point; infinity means none.
        stderr: The errors' standard errors, if known.
        capacity: A value to hold it at; by default it is fitted.
        source: Likewise.
        noise: Likewise.
        scale: Likewise. Ridgeless errors do not depend on it, and then it is held at 1.
        signal: Likewise.
        dim: The number of modes; None is infinite.
        key: A JAX random key or a seed; by default a fixed one.
    """
    values = dict(zip(_FITTED, (capacity, source, noise, scale, signal), strict=True))
    require_eager("fit_curve_exponents", samples, test_error, ridge, width, stderr, values, dim)
    curve = _checked_curve(samples, test_error, ridge, width, stderr)
    held = held_law(dim, **values)
    if scale is None and not curve.ridge.any():
        held = held._replace(scale=1.0)
    search = _Search(curve, held)
    weights = np.sqrt(curve.samples / curve.samples.max())
    fit, residuals = search.explore(weights)
    for _ in range(_REWEIGHTINGS):
        weights = 1 / _variances(residuals, curve, search.freedom)
        fit, residuals = search.descend(fit.params, weights)
    variances = 1 / weights
    misfit = _misfit(residuals, curve, weights, search.freedom)
    bent = misfit > _SLIGHT_MISFIT and _is_systematic(residuals * np.sqrt(weights), curve)
    if bent:
        weights = curve.samples / curve.samples.max()
        fit, residuals = search.descend(fit.params, weights)
    chance = np.random.default_rng(as_seed(key)).normal(size=(_DRAWS, len(weights)))
    draws = search.law(search.linear_refits(fit.params, chance * np.sqrt(variances), weights).T)

    cautions = []
    if np.isnan(held.capacity) and np.isnan(held.source) and _only_product(draws, curve):
        cautions.append(
            "the curves fix only the product of capacity and source: read error_exponent, "
            "or hold the capacity, or add points at other ridges"
        )
    else:
        cautions += vague_source(draws)
    if bent or misfit > _GROSS_MISFIT:
        advice = "the values describe the largest sizes" if bent else "give stderr if that is noise"
        cautions.append(f"a power law does not fit: it misses the errors by {misfit:.0%}; {advice}")
    if not fit.converged:
        cautions.append("the search was still improving when it stopped")
    return exponent_fit(search.law(fit.params), draws, cautions)


def _checked_curve(
    samples: ArrayLike,
    test_error: ArrayLike,
    ridge: ArrayLike,
    width: ArrayLike | None,
    stderr: ArrayLike,
) -> _Curve:
    columns = {
        "samples": as_float("samples", samples, POSITIVE),
        "test_error": as_float("test_error", test_error, POSITIVE),
        "ridge": as_float("ridge", ridge, NON_NEGATIVE),
        "width": as_float("width", np.inf if width is None else width, POSITIVE_OR_INFINITE),
        "stderr": as_float("stderr", stderr, NON_NEGATIVE),
    }
    shape = broadcast_shape(**columns)
    if np.prod(shape) > _MOST_POINTS:
        raise ValueError(f"the limit is {_MOST_POINTS:,} points, got shape {shape}")
    sizes, errors, ridges, widths, stderrs = (
        np.broadcast_to(np.asarray(column, float), shape).ravel() for column in columns.values()
    )
    widths = None if np.isinf(widths).all() else widths
    return _Curve(sizes, np.log(errors), ridges, widths, (stderrs / errors) ** 2)


class _Search:
    """Bounded least squares in the free values' logarithms, but for the noise, which may be 0."""

    def __init__(self, curve: _Curve, held: Law):
        self.curve, self.held = curve, held
        # A step in the signal or the noise needs no new solve.
        self.unit_errors = functools.lru_cache(maxsize=64)(self._unit_errors)
        self.free = np.isnan(np.array(held[:5]))
        columns = [curve.samples, curve.ridge] + ([] if curve.width is None else [curve.width])
        points, unknowns = np.unique(columns, axis=1).shape[1], self.free.sum()
        if not unknowns:
            raise ValueError("every value is held, so there is nothing to fit; use predict")
        if points <= unknowns:
            raise ValueError(
                f"{unknowns} unknowns need at least {unknowns + 1} distinct points, got {points}; "
                "measure more, or hold a value, as in noise=0"
            )
        self.freedom = len(curve.samples) - unknowns
        self.unit = np.exp(curve.log_error.min())
        least_capacity = 1.01 if held.dim == np.inf else 0.05
        self.lower = self._coordinates(least_capacity, 1e-3, 0, 1e-100, 1e-100)
        self.upper = self._coordinates(10, 5, 2 * self.unit, 1e100, 1e100)

    def starts(self) -> Points:
        curve = self.curve
        sizes = curve.samples if curve.width is None else np.minimum(curve.samples, curve.width)
        logs = np.log(sizes) - np.log(sizes).mean()
        decay = np.clip(-np.sum(logs * curve.log_error) / (np.sum(logs**2) + 1e-6), 0.1, 8)
        signal = np.exp(np.mean(curve.log_error + decay * np.log(sizes))) * decay
        starts = []
        for capacity, floor, turn in itertools.product((1.2, 2.5), (0.02, 0.5), (0.1, 4)):
            # A ridge starts to matter at about the size whose eigenvalue it equals.
            scale = curve.ridge.max() * (turn * sizes.max()) ** capacity or 1
            source = decay / (2 * capacity * (1 - floor))
            starts.append(self._coordinates(capacity, source, floor * self.unit, scale, signal))
        return np.unique(np.clip(starts, self.lower, self.upper), axis=0)

    def explore(self, weights: np.ndarray) -> tuple[Optimum, np.ndarray]:
        """Descend from the likeliest starts, until a fit is close or a second start confirms it."""
        starts = sorted(self.starts(), key=lambda at: weights @ self._residuals(at) ** 2)
        best = self.descend(starts[0], weights)
        for start in starts[1:]:
            if np.average(best[1] ** 2, weights=weights) < _SLIGHT_MISFIT**2:
                break
            other = self.descend(start, weights)
            confirmed = np.isclose(other[0].loss, best[0].loss, rtol=0.02, atol=0)
            best = min(best, other, key=lambda found: found[0].loss)
            if confirmed:
                break
        return best

    def descend(self, start: np.ndarray, weights: np.ndarray) -> tuple[Optimum, np.ndarray]:
        """The nearest optimum, and its residuals in log error."""
        signal = np.eye(5)[-1, self.free]

        # The search moves the signal's error, not its power, which swings with the exponents.
        def shift(at: np.ndarray) -> np.ndarray:
            level = np.average(np.log(self._parts(at)[0]), weights=weights)
            return signal * (level if np.isfinite(level) else 0)

        def linearize(points: Points, _: np.ndarray) -> Linearized:
            return self._linearize(points, shift)

        box = {"lower": self.lower, "upper": self.upper, "tolerance": 1e-5, "max_steps": 60}
        with np.errstate(all="ignore"):
            fit = least_squares(linearize, start[None] + shift(start), weights[None], **box).best()
        if not np.isfinite(fit.loss):
            raise ValueError(
                "the theory's error is infinite or zero at one of these points: leave out "
                "ridgeless points where samples equals width or reaches dim"
            )
        params = fit.params - shift(fit.params)
        return fit._replace(params=params), self._residuals(params)

    def linear_refits(self, at: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> Points:
        """The coordinates, had the measurements strayed by each row of these errors."""
        _, slopes = self._linearize(at[None], np.zeros_like)

        def linearize(points: Points, members: np.ndarray) -> Linearized:
            return (points - at) @ slopes[:, 0] - errors[members], slopes.repeat(len(points), 1)

        box = {"lower": self.lower, "upper": self.upper, "tolerance": 0, "max_steps": 20}
        return least_squares(linearize, np.tile(at, (len(errors), 1)), weights[None], **box).params

    def _linearize(self, points: Points, shift: Callable[[np.ndarray], ArrayLike]) -> Linearized:
        def residuals(moved: Points) -> np.ndarray:
            return np.array([self._residuals(at - shift(at)) for at in moved])

        return differences(residuals, points, 1e-6)

    def _parts(self, coordinates: np.ndarray) -> tuple[Array, Array]:
        law = self.law(coordinates)._replace(signal=1.0, noise=1.0)
        return self.unit_errors(Law(*map(float, law)))

    def _residuals(self, coordinates: np.ndarray) -> np.ndarray:
        law, (of_signal, of_noise) = self.law(coordinates), self._parts(coordinates)
        errors = law.signal * of_signal + (law.noise and law.noise * of_noise)
        with np.errstate(all="ignore"):
            return np.log(errors) - self.curve.log_error

    def _unit_errors(self, law: Law) -> tuple[Array, Array]:
        """The parts of the test error that the signal and the noise give."""
        layers = [] if self.curve.width is None else [GaussianLayer(self.curve.width)]
        theory = predict(law.task(), self.curve.samples, self.curve.ridge, layers)
        of_signal = theory.bias + theory.var_data + theory.var_features + theory.var_data_features
        return of_signal, 1 + theory.var_data_noise + theory.var_data_features_noise

    def law(self, coordinates: np.ndarray) -> Law:
        values = {name: np.full_like(coordinates[0], v) for name, v in self.held._asdict().items()}
        for name, value in zip(itertools.compress(_FITTED, self.free), coordinates, strict=True):
            values[name] = self.unit * value if name == "noise" else np.exp(value)
        return Law(**values)

    def _coordinates(self, *values: float) -> np.ndarray:
        capacity, source, noise, scale, signal = values
        logs = np.log([capacity, source, scale, signal])
        return np.insert(logs, 2, noise / self.unit)[self.free]


def _variances(residuals: np.ndarray, curve: _Curve, freedom: int) -> np.ndarray:
    """The likeliest variances of the form measured + a² + b²/P."""
    steady = _LEAST_SCATTER * np.geomspace(1, 1e3, 40)[:, None, None]
    falling = np.append(0, np.geomspace(_LEAST_SCATTER, 3, 20))[:, None]
    variances = curve.variance + steady**2 + falling**2 * curve.samples.min() / curve.samples
    variances = variances.reshape(-1, len(residuals))
    squares = residuals**2 * len(residuals) / freedom
    # The falling term must earn its place, by Akaike's price for one more parameter.
    price = 2 * np.tile(falling.ravel() > 0, len(steady))
    return variances[np.argmin(np.sum(squares / variances + np.log(variances), axis=1) + price)]


def _misfit(residuals: np.ndarray, curve: _Curve, weights: np.ndarray, freedom: int) -> float:
    """The typical relative miss, beyond two of the measured standard errors."""
    unexplained = residuals**2 * len(residuals) / freedom - 4 * curve.variance
    return np.sqrt(max(np.average(unexplained, weights=weights), 0))


def _is_systematic(residuals: np.ndarray, curve: _Curve) -> bool:
    """Whether neighbours along the curves miss on the same side more often than by chance."""
    width = [] if curve.width is None else [curve.width]
    along = residuals[np.lexsort([curve.samples, curve.ridge, *width])]
    return np.sum(along[1:] * along[:-1]) > 2 * np.sum(along**2) / np.sqrt(len(along))


def _only_product(draws: Law, curve: _Curve) -> bool:
    # A ridgeless curve parts them only by its first few modes, where no real task keeps to a law.
    if curve.width is None and not curve.ridge.any() and np.isinf(draws.dim).all():
        return True
    alone, product = np.log(draws.capacity), np.log(draws.capacity * draws.source)
    return bool(alone.std() > max(0.05, 2 * product.std()))
