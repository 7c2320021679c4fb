"""Finding a law's optimum from many starts, and again under resampled weights."""

from collections.abc import Callable, Iterator

import jax
import numpy as np
from jaxtyping import Array
from scipy.special import huber as huber_loss

from sdrm._numerics.bootstrap import resampling_weights
from sdrm._numerics.optimize import Optimum, least_squares
from sdrm.scaling._laws import AbstractLaw
from sdrm.scaling._runs import Runs

BLOCK = 64


@jax.jit
def _solve_batch(
    law: AbstractLaw, starts: Array, weights: Array, x: Array, y: Array, bounds: Array, huber: Array
) -> Optimum:
    def solve(case: tuple[Array, Array]) -> Optimum:
        start, weights = case
        options = {"lower": bounds[0], "upper": bounds[1], "huber": huber, "max_steps": 1000}
        return least_squares(lambda at: law.log_loss(at, x) - y, start, weights=weights, **options)

    # Eight at a time stay in cache, and few wait on the slowest.
    return jax.lax.map(solve, (starts, weights), batch_size=8)


class Problem:
    """One law on one table of runs. It works in float64, and returns NumPy arrays."""

    def __init__(self, law: AbstractLaw, runs: Runs, huber: float):
        if runs.distinct <= law.unknowns:
            raise ValueError(
                f"the {law.name} law has {law.unknowns} unknowns, so it needs runs at "
                f"{law.unknowns + 1} or more different sizes, got {runs.distinct}"
            )
        self.law, self.huber, self.weights = law, huber, runs.weights
        self.coordinates = law.coordinates(runs.x, runs.y)
        # Tables are padded with weightless rows to a few lengths, so that they share compilations.
        rows = runs.loss.size
        self._padding = (0, max(32, 2 ** (rows - 1).bit_length()) - rows)
        self._x = np.pad(runs.x, ((0, 0), self._padding), mode="edge")
        self._y = np.pad(runs.y, self._padding, mode="edge")

    def solve(self, starts: np.ndarray, weights: np.ndarray) -> Optimum:
        """One optimum for each start and set of weights in a batch."""
        bounds = np.array([coordinate.bounds for coordinate in self.coordinates]).T
        padded = np.pad(weights, ((0, 0), self._padding))
        with jax.enable_x64(True):
            solved = _solve_batch(self.law, starts, padded, self._x, self._y, bounds, self.huber)
        return jax.device_get(solved)

    def search(self) -> Optimum:
        """The local optima reached from a Latin hypercube over the coordinates' typical ranges."""
        low, high = np.array([coordinate.typical for coordinate in self.coordinates]).T
        steps = np.linspace(low, high, self.law.batch)
        starts = np.random.default_rng(0).permuted(steps, axis=0)
        return self.solve(starts, np.tile(self.weights, (self.law.batch, 1)))

    def linearize(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals at `theta`, fitted minus observed, and their Jacobian (rows, unknowns)."""
        with jax.enable_x64(True):
            jacobian, fitted = jax.device_get(_linearize(self.law, theta, self._x))
        rows = self.weights.size
        return (fitted - self._y)[:rows], jacobian[:rows]

    def resampled(self, key: Array, count: int) -> Iterator[np.ndarray]:
        """Batches of row weights, enough for `count` refits."""
        for index in range(-(-count // self.law.batch)):
            with jax.enable_x64(True):
                drawn = _draw(key, index, self._y.size, self.law.batch)
            yield np.asarray(drawn)[:, : self.weights.size] * self.weights

    def refit(self, optima: Optimum, key: Array, count: int) -> Optimum:
        """Bootstrap refits, each from the local optimum that its own weights favour."""
        candidates = optima.params[np.isfinite(optima.loss)]
        row_losses = np.stack([huber_loss(self.huber, self.linearize(at)[0]) for at in candidates])
        batches = [
            self.solve(candidates[np.argmin(weights @ row_losses.T, axis=1)], weights)
            for weights in self.resampled(key, count)
        ]
        empty = jax.tree.map(lambda leaf: leaf[:0], optima)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], empty, *batches)


@jax.jit
def _linearize(law: AbstractLaw, theta: Array, x: Array) -> tuple[Array, Array]:
    return jax.jacfwd(lambda theta: (law.log_loss(theta, x),) * 2, has_aux=True)(theta)


@jax.jit(static_argnums=(2, 3))
def _draw(key: Array, index: int, rows: int, resamples: int) -> Array:
    return resampling_weights(jax.random.fold_in(key, index), rows, resamples)


def fit_and_predict(law: AbstractLaw, runs: Runs, huber: float, at: np.ndarray) -> np.ndarray:
    """The log loss at the log sizes `at`, by the law's best fit to the runs, with no intervals."""
    optima = Problem(law, runs, huber).search()
    thetas, origin = optima.params[[np.argmin(optima.loss)]], runs.origin
    return in_blocks(lambda x: log_losses(law, thetas, x)[0], at - origin[:-1, None]) + origin[-1]


def in_blocks(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """A function of the columns of x, run on `BLOCK` of them at a time.

    This bounds its memory, and any number of points shares one compilation.
    """
    points = x.shape[1]
    padded = np.pad(x, ((0, 0), (0, -points % BLOCK if points else BLOCK)))
    blocks = [function(block) for block in np.split(padded, padded.shape[1] // BLOCK, axis=1)]
    return np.concatenate(blocks, axis=-1)[..., :points]


def log_losses(law: AbstractLaw, thetas: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Shape (fits, points), from x of shape (inputs, points) or (fits, inputs, points)."""
    with jax.enable_x64(True):
        return np.asarray(
            _log_losses(law, thetas, np.broadcast_to(x, (len(thetas), *x.shape[-2:])))
        )


@jax.jit
def _log_losses(law: AbstractLaw, thetas: Array, x: Array) -> Array:
    return jax.vmap(law.log_loss)(thetas, x)
