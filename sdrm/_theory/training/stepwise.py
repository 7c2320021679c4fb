"""Training by any linear rule, which is run step by step on the nodes of a contour.

Such a rule treats each eigenvalue μ of the sample covariance alone, as the loss μw²/2 - w. If it
leaves the residual e = 1 - μw there, the fit is the sum of ridge fits with the weights e(-λ) dλ/λ.

Batches add noise to the gradient, as in `equations.py`. With A the step's matrix and b its response
to a gradient, the second moments of the rule's state follow

    M′ = A M Aᵀ + b bᵀ μ (source + μ M_ww) / batch

The source is the training error for each eigenvalue, and e² for each unit of the labels' power on
it. A third M with the source 1 gives K, the factor by which the noise feeds itself.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Complex, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import LeanModule, replaced
from sdrm._backend.arithmetic import divide
from sdrm._backend.dispatch import call_jax, compiled
from sdrm._backend.operations import with_row
from sdrm._backend.rules import is_traced
from sdrm._model.optimizers import LinearDynamics
from sdrm._model.prediction import Status
from sdrm._numerics.sums import DirectSums
from sdrm._numerics.tabulate import shortened
from sdrm._theory.problem import Problem
from sdrm._theory.training.contour import thin_contour
from sdrm._theory.training.edge import Edge
from sdrm._theory.training.equations import Fits, Outcome, descent_errors, fits_at

# A run has diverged once its residuals have grown by this factor.
_BLOWN = 1e3
# The heights of θ at which a rule's stability is tried, and the places along the spectrum.
_HEIGHTS, _ALONG = 0.24 * 2 ** (np.arange(-16, 1) / 2), np.array([1 / 32, 1 / 8, 0.35, 0.7, 1])
# NumPy takes this many steps in the time that compiling their loop would.
_FEW_STEPS = 4000
_checkpoint: Any = jax.checkpoint


class Nodes(NamedTuple):
    """Each μ, the last two being the usual top and an unlucky one; and each measure's weights."""

    mu: Complex[Array, " nodes"]
    labels: Array  # their power
    train: Array  # the eigenvalues
    test: Array  # the test inputs' variance along each eigenvector


class Run(LeanModule):
    """One setting's contour and fits, which serve any rule that is no less stable than its own."""

    nodes: Nodes
    fits: Fits
    dz: Array
    status: Array
    scalars: tuple[Array, Array, Array, Edge]  # the ridge, the label noise, the trace and the edge
    long: bool = eqx.field(static=True)

    @classmethod
    def of(
        cls, problem: Problem, ridge: Array, dynamics: LinearDynamics, edge: Edge, runs: int = 1
    ) -> Self:
        points, long = problem.points, runs * len(dynamics.increments) > _FEW_STEPS
        points, ridge, edge = jax.tree.map(lambda x: x.reshape(()), (points, ridge, edge))
        top, unlucky = xp.stop_gradient((edge.top, edge.unlucky))
        stable = _loop(long)(_stability, *xp.stop_gradient((dynamics.increments, top, ridge)))
        z, dz, resolved = thin_contour(top, *stable)
        source, sums = problem.source, problem.source.sums
        if isinstance(sums, DirectSums) and sums.power is not None and not is_traced(z):
            # Below the thin part of the contour, fewer modes can stand for the eigenvalues.
            counts, power = (shortened(x, float(stable[0]) ** 2) for x in (sums.counts, sums.power))
            source = source._replace(sums=replaced(sums, counts=counts, power=power))
        fits, status = fits_at(Problem(source, problem.spectra, points), z)
        counts, kappa = dz * fits["dof_fit"], fits["kappa_data"]
        weights = dz * divide(points.noise + fits["l"], kappa), counts, counts * divide(kappa, z)
        mu = xp.append(-z, xp.stack([top, unlucky]))
        nodes = Nodes(mu, *(xp.pad(2 * x, (0, 2)) for x in weights))
        status = xp.where(resolved, status, Status.NOT_CONVERGED)
        return cls(nodes, fits, dz, status, (ridge, points.noise, points.trace, edge), long)

    def outcome(self, dynamics: LinearDynamics, fields: tuple[str, ...]) -> Outcome:
        (ridge, noise, trace, edge), z = self.scalars, -self.nodes.mu[:-2]
        residuals, train, added, worst = _loop(self.long)(_steps, dynamics, self.nodes, ridge)
        weights = residuals[..., :-2] * (self.dz / z)
        wanted = [name for name in fields if name != "train_error"]
        found = descent_errors(self.fits, z, noise, weights, wanted)
        found |= {"excess_error": found["excess_error"] + added, "train_error": train}
        growth, usual, unlucky, feedback = xp.moveaxis(worst, -1, 0)
        marginal = (unlucky > 2 * usual) | edge.runs_away(feedback, trace, dynamics.batch)
        return Outcome(found, self.status, ~(xp.maximum(growth, usual) < _BLOWN**2), marginal)


def _loop(long: bool) -> Callable[..., Any]:
    """How to call a loop: a long one is compiled, alone, even where the rest is not."""
    return call_jax if long else operator.call


def _moved(state: Array, increment: Float[Array, "state state+1"], curvature: Array) -> Array:
    """A times the state, along its first axis."""
    columns = increment.T.reshape(*increment.shape[::-1], *(1,) * (state.ndim - 1))
    return state + sum(map(operator.mul, columns, [*state, curvature * state[0]]))


@compiled()
def _stability(increments: Array, top: Array, ridge: Array) -> tuple[Array, Array]:
    """The height up to which the rule grows no more than on the spectrum, and its total time."""
    angles = (np.pi - _HEIGHTS[:, None]) * _ALONG + (1 + 1j) * _HEIGHTS[:, None]
    places = np.append(np.sin(angles / 2) ** 2, [0, 1]).astype(np.result_type(top.dtype, 1j))
    mu = top * places

    def step(index: Array, both: tuple[Array, Array]) -> tuple[Array, Array]:
        state, peak = both
        increment = increments[index] * (peak[-1] < _BLOWN**2)
        state = _moved(state, increment, mu + ridge) - increment[:, -1:]
        return state, xp.maximum(peak, (top * state[0].real) ** 2 + (top * state[0].imag) ** 2)

    zeros = 0 * mu * increments[0, :, :1]
    peak = xp.fori_loop(0, len(increments), step, (zeros, zeros[0].real))[1]
    growth = (peak * abs(places) ** 2)[:-2].reshape(angles.shape).max(1)
    passed = xp.cumprod(growth <= 4 * xp.maximum(growth[0], 4)).sum().astype(top.dtype)
    return float(_HEIGHTS[0]) * 2 ** ((passed - 1) / 2), xp.sqrt(peak[-2] + 1) / top


@compiled()
def _steps(dynamics: LinearDynamics, nodes: Nodes, ridge: Array) -> tuple[Array, ...]:
    """At each length: the residuals, the training error, the noise's test error, and the worst yet.

    That is the growth of the training error, and of the error at each top eigenvalue; and K.
    """
    (mu, labels, counts, tests), tested = nodes, dynamics.tested
    first, batch = xp.sum(labels).real, dynamics.batch.reshape(())
    scale = 1 / xp.where(first > 0, first, 1)

    def advance(state: tuple[Array, Array, Array], increment: Array) -> tuple[tuple, tuple]:
        mean, moments, worst = state
        squared, noise = (1 - mu * mean[0]) ** 2, xp.zeros(4, first.dtype)
        if dynamics.stochastic:
            live, read = moments[0, 0], moments[tested, tested]
            trained = labels * mu * live[1] + counts * live[0]
            terms = [trained + labels * squared, counts * live[2], trained]
            noise = xp.stack([*terms, labels * mu * read[1] + tests * read[0]]).real.sum(-1)
        now = xp.stack([noise[0] * scale, *squared[-2:].real, noise[1]])
        worst = xp.maximum(worst, xp.stop_gradient(now))
        # A run that has diverged stops, so that it cannot spoil the gradient of its earlier steps.
        increment = increment * (xp.maximum(worst[0], worst[1]) < _BLOWN**2)
        if dynamics.stochastic:
            sources = xp.stack([noise[0] + 0 * mu, squared, 1 + 0 * mu]) + mu * moments[0, 0]
            entering = (increment[:, -1:] * increment[:, -1] / batch)[..., None, None]
            half = _moved(moments, increment, mu + ridge).swapaxes(0, 1)
            moments = _moved(half, increment, mu + ridge) + entering * (mu * sources)
        following = (_moved(mean, increment, mu + ridge) - increment[:, -1:], moments, worst)
        return following, (mean, xp.append(noise[2:], worst))

    # Each step writes to the slot of the next length that was asked for, which has the last word.
    places, last = xp.sort(dynamics.length.ravel()), len(dynamics.increments) - 1
    slots = xp.searchsorted(places, np.arange(last + 2, dtype=places.dtype))
    take = _checkpoint(advance, prevent_cse=False) if is_traced(nodes) else advance

    def step(index: Array, both: tuple[tuple, tuple]) -> tuple[tuple, tuple]:
        state, reading = take(both[0], dynamics.increments[xp.minimum(index, last)])
        return state, jax.tree.map(lambda x, row: with_row(x, slots[index], row), both[1], reading)

    mean = 0 * mu * dynamics.increments[0, :, :1]
    moments = xp.zeros((len(mean), len(mean), 3, len(mu) * dynamics.stochastic), mu.dtype)
    state = (mean, moments, xp.zeros(4, first.dtype))
    rows = len(places) + 1
    kept = xp.zeros((rows, *mean.shape), mean.dtype), xp.zeros((rows, 6), first.dtype)
    kept = xp.fori_loop(0, last + 2, step, (state, kept))[1]
    means, numbers = (x[xp.searchsorted(places, dynamics.length)] for x in kept)
    train = xp.sum(labels * (1 - mu * means[..., 0, :]) ** 2, -1).real + numbers[..., 0]
    return 1 - mu * means[..., tested, :], train, numbers[..., 1], numbers[..., 2:]
