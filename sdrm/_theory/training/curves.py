"""Training errors over a grid: one contour for each setting, shared by all of its times."""

import functools
import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Complex, Float, PyTree

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import replaced, shape_of
from sdrm._backend.chunks import map_points
from sdrm._backend.dispatch import Backend, compiled
from sdrm._backend.rules import FINITE, NON_NEGATIVE, screen
from sdrm._model.model import Model, gridded
from sdrm._model.optimizers import Dynamics, LinearDynamics
from sdrm._model.prediction import Status
from sdrm._model.stages import GaussianStage, OrthogonalStage, StructuredStage
from sdrm._theory.problem import Points, Problem, prepare
from sdrm._theory.training.contour import contour_around, powers
from sdrm._theory.training.edge import Edge, spectrum_edge
from sdrm._theory.training.equations import (
    Fits,
    Outcome,
    descent_errors,
    fits_at,
    second_moment_factor,
    sgd_feedback,
    sgd_forcing,
    sgd_ridges,
)
from sdrm._theory.training.stepwise import Run

# Settings taken at once, each with matrices over its pairs of nodes: for one time, and for many.
_SETTINGS_AT_ONCE = (256, 32)
# A contour costs more than this, but its programs compile slowly; see `SMALL_WORK`.
_CONTOUR_WORK = 2**10
# The stages whose training curves have been compared with real runs.
_CONFIRMED = (GaussianStage, OrthogonalStage, StructuredStage)


class Solved(NamedTuple):
    """Each setting's fits on its contour, along a last axis. The last node is z = 0."""

    fits: Fits
    # For SGD, rz × the transforms of its training error and of the test error's lead over that.
    transforms: tuple[Array, Array] | None


def prepare_training(
    model: Model, settings: PyTree, dynamics: Dynamics | None = None, others: PyTree = ()
) -> tuple[Problem, Backend]:
    """`prepare` with direct sums, where all but the length and `others` fix the contours."""
    settings = (settings, dynamics and (dynamics.rate, dynamics.batch))
    work = _CONTOUR_WORK * math.prod(shape_of(gridded(model), settings))
    tables = (False,) * (len(model.layers) + 1)
    # How far a rule's spectrum may be shortened depends on its contour.
    short = not isinstance(dynamics, LinearDynamics)
    problem, backend = prepare(model, tables, work, (settings, dynamics, others), short)
    for layer, stage in zip(model.layers, problem.points.stages, strict=True):
        if type(stage) not in _CONFIRMED:
            raise ValueError(
                f"training through this {type(layer).__name__}, a {type(stage).__name__}, has not "
                "been confirmed by simulation; use simulate_training, or predict for the fit at "
                "convergence"
            )
    return problem, backend


@compiled(static=["fields"])
def training_errors(
    problem: Problem,
    ridge: Array,
    dynamics: Dynamics,
    edge: Edge | None,
    fields: tuple[str, ...],
) -> dict[str, Array]:
    """The named errors, the test error and the status. `fields` includes the excess error."""
    edge = spectrum_edge(xp.stop_gradient(problem)) if edge is None else edge
    given = (problem.points, ridge, dynamics.rate, dynamics.batch, edge)
    settings = shape_of(given)
    shape = np.broadcast_shapes(settings, dynamics.length.shape)
    if not math.prod(shape):
        nothing = xp.zeros(shape, ridge.dtype)
        return dict.fromkeys((*fields, "test_error"), nothing) | {"status": nothing.astype(np.int8)}
    # A row for each setting, and along it the lengths that share its contour.
    settings, rows = (1,) * (len(shape) - len(settings)) + settings, math.prod(settings)
    order = np.argsort(np.equal(settings, 1), kind="stable").tolist()
    given = jax.tree.map(
        lambda x: x.reshape(()) if x.size == 1 else xp.broadcast_to(x, settings).reshape(-1, 1),
        given,
    )
    lengths = xp.broadcast_to(dynamics.length, shape).transpose(order).reshape(rows, -1)
    most = 1 if isinstance(dynamics, LinearDynamics) else _SETTINGS_AT_ONCE[lengths.shape[1] > 1]
    each = functools.partial(_rows, problem, dynamics, fields, rows)
    found = map_points(each, (given, lengths), most * lengths.shape[1])
    return {
        name: x.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).tolist())
        for name, x in found.items()
    }


def _rows(
    problem: Problem,
    dynamics: Dynamics,
    fields: tuple[str, ...],
    rows: int,
    chunk: tuple[tuple[Points, Array, Array, Array, Edge], Float[Array, "settings times"]],
) -> dict[str, Array]:
    (points, ridge, rate, batch, edge), lengths = chunk
    dynamics, fault = replaced(dynamics, length=lengths, rate=rate, batch=batch)._screened()
    problem, (ridge, ridge_fault) = problem._replace(points=points), screen(ridge, NON_NEGATIVE)
    fault = sum(points.faults, fault + ridge_fault + problem.source.fault)
    if isinstance(dynamics, LinearDynamics):
        increments, faults = screen(dynamics.increments, FINITE, 0.0)
        dynamics, fault = replaced(dynamics, increments=increments), fault + faults.sum()
        run = Run.of(problem, ridge, dynamics, edge, rows)
        found, status, diverged, marginal = run.outcome(dynamics, fields)
    else:
        found, status, diverged, marginal = _constant_rate(problem, ridge, dynamics, edge, fields)

    failed = ((status != Status.OK) & ~diverged) | xp.isnan(fault)
    status = xp.where(marginal & ~failed, Status.NEAR_DIVERGENCE, status)
    status = xp.where(
        xp.isnan(fault), Status.INVALID_INPUT, xp.where(diverged, Status.DIVERGED, status)
    )

    def finished(value: Array) -> Array:
        value = xp.where(diverged, np.inf, xp.where(value < 0, 0, value))
        return xp.where(failed, fault + np.nan, value)

    results = {name: finished(found[name]) for name in fields}
    results["test_error"] = results["excess_error"] + points.noise
    return results | {"status": xp.broadcast_to(status, lengths.shape).astype(np.int8)}


def _constant_rate(
    problem: Problem, ridge: Array, dynamics: Dynamics, edge: Edge, fields: tuple[str, ...]
) -> Outcome:
    """In closed form, at a cost that does not grow with the steps."""
    points, endless = problem.points, xp.isinf(dynamics.length)
    diverged = marginal = xp.asarray(False)
    if dynamics.discrete:
        usual, unlucky = (
            second_moment_factor(top, ridge, dynamics.rate, dynamics.batch)
            for top in (edge.top, edge.unlucky)
        )
        # The factor is close to 1 at a tiny rate too.
        diverged = (usual >= 1) & (dynamics.rate * (edge.top + ridge) > 0.5)
        marginal = dynamics.length * xp.log(unlucky) > np.log(2)
        safe = xp.stop_gradient(0.5 / (edge.top + ridge))
        dynamics = replaced(dynamics, rate=xp.where(diverged, safe, dynamics.rate))

    time, top = xp.stop_gradient((dynamics.time, edge.top + ridge))
    longest = xp.max(xp.where(endless, 0, time), 1, keepdims=True)
    shortest = xp.minimum(xp.min(time, 1, keepdims=True), longest)
    z, dz, resolved = contour_around(top, dynamics, shortest, longest, time.shape[1] > 1)
    # Only an endless run needs the fit at z = 0, which may be infinite.
    solved, status, feedback = _solved(
        problem, ridge, dynamics, z, xp.any(endless, 1, keepdims=True)
    )
    finite = replaced(dynamics, length=xp.where(endless, 0, dynamics.length))
    weights = powers(jax.tree.map(lambda x: x[..., None], finite), z) * (dz / z)
    found = _weighted(solved, ridge[..., None] + z, points.noise, weights, fields)
    final, grown = _final(solved), feedback * -xp.expm1(-2 * time * top)
    # Some draws of the data diverge, however short the run.
    marginal = marginal | (feedback * (1 + 2 * edge.spread / points.trace) >= 1)
    return Outcome(
        {name: xp.where(endless, final[name], found[name]) for name in fields},
        xp.where(resolved, status, Status.NOT_CONVERGED),
        diverged | (feedback >= 1),
        marginal | edge.runs_away(grown, points.trace, dynamics.batch),
    )


def _solved(
    problem: Problem, ridge: Array, dynamics: Dynamics, z: Array, settles: Array
) -> tuple[Solved, Array, Array]:
    """With the status, and SGD's K at w = 1, which must be below 1."""
    ridge, noise, rate, batch, settles = jax.tree.map(
        lambda x: x[..., None],
        (ridge, problem.points.noise, dynamics.rate, dynamics.batch, settles),
    )
    z = xp.concatenate([z, xp.zeros_like(z[..., :1])], -1)
    ridges = [*(sgd_ridges(z, ridge, rate, batch) if dynamics.stochastic else ()), ridge + z]
    asked = [xp.where((x == 0) & ~settles, z[..., :1], x) for x in ridges]
    together, status = fits_at(problem, xp.concatenate(xp.broadcast_arrays(*asked), -1))
    parts = {name: xp.split(x, len(ridges), -1) for name, x in together.items()}
    fits = [{name: x[i] for name, x in parts.items()} for i in range(len(ridges))]
    if not dynamics.stochastic:
        return Solved(fits[0], None), status, xp.zeros((), ridge.dtype)
    # With no finite size and no ridge, n is infinite and κ₁ is zero.
    fits[1]["dof_fit"] = xp.where(xp.isinf(fits[1]["dof_fit"]), 0, fits[1]["dof_fit"])
    train, test = sgd_feedback(fits[:2], ridges[:2], batch)
    total = sgd_forcing(fits, ridges, z, ridge, noise, rate, batch) / (1 - train)
    solved = Solved(fits[2], (total, total * (test - train)))
    return solved, status, xp.stop_gradient(train[..., -1].real)


def _weighted(
    solved: Solved,
    ridges: Complex[Array, "settings 1 nodes"],
    noise: Array,
    weights: Complex[Array, "settings times nodes"],
    fields: tuple[str, ...],
) -> dict[str, Array]:
    """The errors at finite times."""
    fits, transforms = jax.tree.map(lambda x: x[:, 0, :-1], solved)
    wanted = fields if transforms is None else (*fields, "train_error")
    found = descent_errors(fits, ridges[:, 0], noise, weights, wanted)
    if transforms is None:
        return found
    return _with_noise(found, *(2 * xp.sum(weights * x[:, None], -1).real for x in transforms))


def _final(solved: Solved) -> dict[str, Array]:
    """The errors of an endless run."""
    fits, transforms = jax.tree.map(lambda x: x[..., -1].real, solved)
    return fits if transforms is None else _with_noise(fits, *transforms)


def _with_noise(descent: dict[str, Array], train: Array, lead: Array) -> dict[str, Array]:
    """SGD's errors. Its mean is gradient descent, so what it adds to the two differs by `lead`."""
    excess = descent["excess_error"] + (train - descent["train_error"]) + lead
    return {"excess_error": excess, "train_error": train}
