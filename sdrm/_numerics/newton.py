"""The safeguarded Newton iteration, and the implicit derivative of any root.

Unknowns are tuples of equally shaped arrays, and every element is its own problem.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, PyTree

from sdrm._backend import namespace as xp
from sdrm._backend.derivatives import Unknowns, custom_jvp, jacobian_columns
from sdrm._backend.operations import clip_size, rough, rough_log, stored
from sdrm._backend.rules import is_traced
from sdrm._numerics.elementwise_solve import solve_elementwise

Sides = Callable[[Unknowns], Sequence[tuple[Array, Array]]]

MOST_STEPS = 200
_LARGEST_RADIUS = 16.0


def newton(
    sides_near: Callable[[Unknowns], Sides],
    start: Unknowns,
    done: Array | bool = False,
    steps: Array | int = MOST_STEPS,
) -> tuple[Unknowns, Bool[Array, "..."]]:
    """Positive unknowns at which each pair of positive sides is equal, and where that succeeded.

    `sides_near(x)` need only be right to first order about x. Points that are `done` stay put. From
    a good start, the unknowns may be complex.

    Steps are taken in the logarithms of unknowns and sides, so that neither units nor decades
    matter. Each component of a step is clipped to a radius, which halves when the direction
    reverses without progress, as in bisection, and otherwise grows back.

    It cannot be differentiated: close the sides over `stop_gradient` values, then call
    `implicit_root`.
    """
    eps = float(xp.finfo(start[0].dtype).eps)
    # Convergence is quadratic, so taking a step this small leaves an error of a few eps.
    last_step = 4 * eps**0.5

    def iterate(state: tuple) -> tuple:
        unknowns, previous, previous_misfit, reach, done, count = state
        step, misfit = newton_step(sides_near, unknowns)
        size = sum(map(abs, step))

        lost = ~(size < xp.inf)
        reversed_ = (
            sum((new * old.conj()).real for new, old in zip(step, previous, strict=True)) < 0
        )
        overshot = lost | (reversed_ & (misfit > previous_misfit / 2))
        grown = xp.where(reach < _LARGEST_RADIUS, 1.2 * reach, reach)
        reach = stored(xp.where(overshot, _largest(previous) / 2, grown))
        # Where the equations are flat, round-off in the sides hides the root from Newton's step.
        flat = (misfit < 16 * eps) | ((reach < last_step) & (misfit < 1024 * eps))
        arrived = size < last_step
        limit = xp.where(done | (flat & ~arrived), 0, reach)
        # After overflow, keep retreating along the step that caused it.
        step = tuple(
            stored(clip_size(xp.where(lost, old / 2, new), limit))
            for new, old in zip(step, previous, strict=True)
        )
        return (
            tuple(
                moved(x, xp.where(lost, -move, move))
                for x, move in zip(unknowns, step, strict=True)
            ),
            step,
            xp.where(lost, previous_misfit, misfit),
            reach,
            done | arrived | flat,
            count + 1,
        )

    def unfinished(state: tuple) -> Array:
        *_, reach, done, count = state
        return xp.any(~done & (reach > eps)) & (count < steps)

    still = xp.zeros_like(rough(start[0]))
    zero = still.real
    initial = (
        start,
        (still,) * len(start),
        zero + np.inf,
        zero + _LARGEST_RADIUS,
        (zero > 0) | done,
        0,
    )
    root, *_, converged, _ = xp.while_loop(unfinished, iterate, initial)
    return root, converged


def newton_step(sides_near: Callable[[Unknowns], Sides], at: Unknowns) -> tuple[Unknowns, Array]:
    """The step in the unknowns' logarithms, and the summed misfit of the sides' logarithms."""
    pairs, columns = jacobian_columns(sides_near(at), at, at)
    inverses = [(1 / left, 1 / right) for left, right in pairs]
    jacobian = [
        [column[row][0] * over_left - column[row][1] * over_right for column in columns]
        for row, (over_left, over_right) in enumerate(inverses)
    ]
    ratios = (right * over_left for (_, right), (over_left, _) in zip(pairs, inverses, strict=True))
    residuals = [rough_log(ratio, exact_near_one=True) for ratio in ratios]
    # From here on float32 is enough: an error of 1e-7 in a step is mended by the next one, and is
    # below round-off in the last.
    step = tuple(rough(x) for x in solve_elementwise(jacobian, residuals))
    return step, rough(xp.asarray(sum(map(abs, residuals))))


def implicit_root(
    root: Unknowns,
    residual: Callable[[Unknowns, PyTree], Sequence[Array]],
    parameters: PyTree,
    scales: Unknowns | None = None,
) -> Unknowns:
    """`root` itself, differentiable to any order as the solution of residual(root, parameters) = 0.

    `residual` must get every traced array through `parameters`. Unknowns may be complex if it is
    holomorphic. `scales` gives each unknown's typical size, by default its own; it only guards
    against overflow.
    """
    if not (xp.is_stepping() or is_traced(parameters)):
        return root
    root = xp.stop_gradient(tuple(root))
    if scales is None:
        scales = tuple(xp.where(value == 0, 1, abs(value)).astype(value.dtype) for value in root)
    if not xp.is_stepping():
        return _solution(residual, root, xp.stop_gradient(scales), parameters)
    forcing = [value.imag for value in residual(root, parameters)]
    change = _response(residual, root, scales, xp.stop_gradient(parameters), forcing)
    return tuple(value + 1j * move for value, move in zip(root, change, strict=True))


@functools.partial(custom_jvp, static=1)
def _solution(residual: Callable, root: Unknowns, scales: Unknowns, parameters: PyTree) -> Unknowns:
    return root


@_solution.defjvp
def _solution_jvp(residual: Callable, primals: tuple, tangents: tuple) -> tuple[Unknowns, Unknowns]:
    _, scales, parameters = primals
    # Calling the wrapped function again is what makes the higher derivatives right.
    root = _solution(residual, *primals)
    _, forcing = jax.jvp(lambda values: residual(root, values), (parameters,), (tangents[2],))
    return root, _response(residual, root, scales, parameters, forcing)


def _response(
    residual: Callable, root: Unknowns, scales: Unknowns, parameters: PyTree, forcing: list[Array]
) -> Unknowns:
    """How far the root moves to undo a small change in the residuals."""
    _, columns = jacobian_columns(lambda unknowns: residual(unknowns, parameters), root, scales)
    rows = list(zip(*columns, strict=True))
    weights = [xp.stop_gradient(1 / _largest(row)) for row in rows]
    change = solve_elementwise(
        [[entry * weight for entry in row] for row, weight in zip(rows, weights, strict=True)],
        [-force * weight for force, weight in zip(forcing, weights, strict=True)],
    )
    return tuple(move * scale for move, scale in zip(change, scales, strict=True))


def moved(value: Array, step: Array) -> Array:
    """value × exp(step), with an error that shrinks with the step."""
    if step.dtype == value.dtype:
        return value * xp.exp(step)
    change = step * (1 + step * (1 / 2 + step * (1 / 6 + step / 24)))
    factor = xp.exp(step).astype(value.dtype)
    return value * xp.where(abs(step) < 1e-2, 1 + change.astype(value.dtype), factor)


def _largest(values: Sequence[Array]) -> Array:
    return functools.reduce(lambda a, b: xp.where(a > b, a, b), map(abs, values))
