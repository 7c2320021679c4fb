"""Matching a power-law task to the sums that a sample measures.

At each ridge λ a sample gives κ, the modes learned n(κ) and the training error, which is
mean(λ²/(μ + λ)²) times B(κ) + σ². These are sums of the population, free of the bias that bends
a sample's own eigenvalues. The rise in training error from one ridge to the next is the target's
power in a band of modes, and is known as well as the number of modes in that band allows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sdrm._backend.rules import AnyArray
from sdrm._exponents.result import Law, Value
from sdrm._numerics.modes import PowerLawModes
from sdrm._numerics.optimize import Points, Rows, differences, least_squares
from sdrm._ridge.path import RidgePath

BANDS = 32
_STARTING_DECAYS = (0.3, 1.5, 4.0)

Column = Float[np.ndarray, "batch 1"]


class Bands(NamedTuple):
    """A batch of samples, each at `BANDS` rising ridges, of which the last is all but infinite."""

    kappa: Rows
    learned: Rows
    left: Rows  # mean(λ²/(μ + λ)²)
    power: Rows  # the rise in training error
    learned_weights: Rows
    power_weights: Rows
    chance_deviance: Column  # of the power, for a target drawn at random about its law

    @property
    def lowest_error(self) -> Column:
        """B + σ² at the least κ."""
        return self.power[:, :1] / self.left[:, :1]

    @property
    def deviance_from_noise(self) -> float:
        """The deviance of labels that are pure noise, which gives every mode the same power."""
        even = self.power.sum() * self.power_weights / self.power_weights.sum()
        return np.sum(self.power_weights * self.strays(even) ** 2) / 2

    def strays(self, expected: Rows) -> Rows:
        """The power's residuals as a gamma variable in each band: half a square is a deviance."""
        miss = np.log(self.power / expected)
        return np.sign(miss) * np.sqrt(2 * (np.expm1(miss) - miss))

    def pick(self, members: np.ndarray) -> "Bands":
        return Bands(*(field[members] for field in self))

    def reweighted(self, weights: np.ndarray) -> "Bands":
        return self._replace(
            learned_weights=self.learned_weights * weights,
            power_weights=self.power_weights * weights,
        )


def measure_bands(path: RidgePath) -> Bands:
    """The sums at ridges that span all the eigenvalues, as a batch of one."""
    positive = path.eigenvalues[path.eigenvalues > 0]
    low = max(np.quantile(positive, 0.02) / 4, 100 * float(path.resolution))
    ridges = np.append(np.geomspace(low, 2 * positive[-1], BANDS - 1), 1e3 * positive[-1])
    learned, train_error = path.degrees_of_freedom(ridges), path.train_error(ridges)
    left = (ridges[:, None] / (positive + ridges[:, None])) ** 2
    filters = np.diff(left, axis=0, prepend=0)
    unreached = float(path.nullity) * (np.arange(BANDS) == 0)
    modes = filters.sum(axis=1) + unreached
    # Each mode counts, but the many near interpolation do not drown the rest.
    learned_weights = -np.gradient(np.sqrt(learned))
    bands = Bands(
        kappa=path.kappa(ridges),
        learned=learned,
        left=np.cumsum(modes) / path.samples,
        power=np.maximum(np.diff(train_error, prepend=0), 1e-30 * train_error[-1]),
        learned_weights=learned_weights / learned_weights.sum(),
        power_weights=modes,
        chance_deviance=np.sum((np.sum(filters**2, axis=1) + unreached) / modes),
    )
    return Bands(*map(np.atleast_2d, bands))


class Match(NamedTuple):
    """A batch of laws, their losses, and the coordinates from which a refit can start."""

    law: Law
    loss: np.ndarray
    converged: np.ndarray
    coordinates: Points


def match_spectrum(bands: Bands, held: Law, start: Points | None = None) -> Match:
    """Fit capacity, scale and dim to n(κ). The loss is the mean squared error in log n."""
    infinite = held.dim == np.inf
    if start is None:
        weights = np.sqrt(bands.learned_weights[0])
        slope, _ = np.polyfit(np.log(bands.learned[0]), -np.log(bands.kappa[0]), 1, w=weights)
        start = np.array([[np.log(np.clip(slope - infinite, 0.2, 8)), 0, 1]])

    def law(at: np.ndarray, bands: Bands, held: Law) -> Law:
        capacity = _unless_held(held.capacity, infinite + np.exp(at[0]))
        # The scale is set where the data are, so that it does not swing with the capacity.
        anchors = np.log(bands.kappa) + capacity * np.log(bands.learned)
        log_scale = np.average(anchors, 1, bands.learned_weights, keepdims=True)
        dim = _unless_held(held.dim, bands.learned[:, :1] * (1 + np.exp(at[2])))
        return held._replace(capacity=capacity, scale=np.exp(log_scale + at[1]), dim=dim)

    def residuals(law: Law, bands: Bands) -> Rows:
        return np.log(_moment(law, bands.kappa, 0 * law.scale, (1, 0)) / bands.learned)

    free = np.isnan(np.array([held.capacity, np.nan, held.dim]))
    return _match(law, residuals, bands, 2 * bands.learned_weights, held, start, free, [-30] * 3)


def match_target(bands: Bands, spectrum: Law, start: Points | None = None) -> Match:
    """Fit what a matched spectrum leaves open to the bands' power. The loss is a gamma deviance."""
    infinite = np.isinf(spectrum.dim).all()

    def law(at: np.ndarray, bands: Bands, held: Law) -> Law:
        decay = np.exp(at[0]) if infinite else at[0]
        return held._replace(
            source=_unless_held(held.source, decay / (2 * held.capacity)),
            noise=_unless_held(held.noise, bands.lowest_error * at[1]),
            signal=bands.power.sum(axis=1, keepdims=True) * np.exp(at[2]),
        )

    def residuals(law: Law, bands: Bands) -> Rows:
        bias = law.signal * _moment(law, bands.kappa, 1 + 2 * law.capacity * law.source, (0, 2))
        return bands.strays(np.diff(bands.left * (bias + law.noise), prepend=0))

    free = np.isnan([np.max(spectrum.source), np.max(spectrum.noise), np.nan])
    decays = np.log(_STARTING_DECAYS) if infinite else _STARTING_DECAYS
    starts = [np.array([[decay, 0.25, -1]]) for decay in decays] if start is None else [start]
    weights, lower = bands.power_weights, [-30, 0, -np.inf]
    matches = (_match(law, residuals, bands, weights, spectrum, s, free, lower) for s in starts)
    return min(matches, key=lambda match: match.loss[0])


def _match(
    law: Callable[[np.ndarray, Bands, Law], Law],
    residuals: Callable[[Law, Bands], Rows],
    bands: Bands,
    weights: Rows,
    held: Law,
    start: Points,
    free: np.ndarray,
    lower: list[float],
) -> Match:
    """Search three coordinates of order one, of which only the `free` ones matter."""
    everyone = np.arange(len(weights))
    held = Law(*(np.broadcast_to(value, (everyone.size, 1)) for value in held))

    def laws(points: Points, members: np.ndarray) -> Law:
        at = np.zeros((3, len(points), 1))
        at[free, :, 0] = points.T
        return law(at, bands.pick(members), Law(*(np.asarray(value)[members] for value in held)))

    def linearize(points: Points, members: np.ndarray) -> tuple[Rows, np.ndarray]:
        members = np.tile(members, free.sum() + 1)
        return differences(lambda at: residuals(laws(at, members), bands.pick(members)), points)

    starts, least = start[:, free].repeat(everyone.size, axis=0), np.array(lower)[free]
    found = least_squares(linearize, starts, weights, lower=least, tolerance=1e-9, max_steps=100)
    coordinates = np.zeros((everyone.size, 3))
    coordinates[:, free] = found.params
    return Match(laws(found.params, everyone), found.loss, found.converged, coordinates)


def _unless_held(held: Value, fitted: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(held), fitted, held)


def _moment(law: Law, kappa: AnyArray, decay: Value, powers: tuple[int, int]) -> AnyArray:
    """Σ k^-decay aⁱ bʲ over the law's modes, as in `modes`."""
    count = None if np.isinf(law.dim).all() else law.dim
    numbers: list[AnyArray] = [law.capacity, law.scale, decay, np.ones_like(decay), count]
    return PowerLawModes(*numbers).moments(kappa, 0 * kappa, [powers])[0]
