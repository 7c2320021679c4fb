"""The safeguarded Newton iteration, and the implicit derivative of any root.

Unknowns are tuples of equally shaped arrays, and every element is its own problem.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from sdrm._numerics.arithmetic import rough_log, stored
from sdrm._numerics.elementwise_solve import solve_elementwise
from sdrm._numerics.static_jvp import custom_jvp

Unknowns = tuple[Array, ...]

_MOST_STEPS = 200
_LARGEST_RADIUS = 16.0


def newton(
    sides: Callable[[Unknowns], Sequence[tuple[Array, Array]]],
    start: Unknowns,
) -> tuple[Unknowns, Bool[Array, "..."]]:
    """Positive unknowns at which each pair of positive `sides` is equal, and where that succeeded.

    Steps are taken in the logarithms of unknowns and sides, so that neither units nor decades
    matter. Each component of a step is clipped to a radius, which halves when the direction
    reverses without progress, as in bisection, and otherwise grows back.

    It cannot be differentiated: close `sides` over `stop_gradient` values, then call
    `implicit_root`.
    """
    eps = float(jnp.finfo(start[0].dtype).eps)
    # Convergence is quadratic, so taking a step this small leaves an error of a few eps.
    last_step = 4 * eps**0.5

    def iterate(state: tuple) -> tuple:
        unknowns, previous, previous_misfit, reach, done, count = state
        pairs, columns = _columns(sides, unknowns, unknowns)
        jacobian = [
            [column[row][0] * (1 / left) - column[row][1] * (1 / right) for column in columns]
            for row, (left, right) in enumerate(pairs)
        ]
        residuals = [_log_ratio(right * (1 / left)) for left, right in pairs]
        # From here on float32 is enough: an error of 1e-7 in a step is mended by the next one, and
        # is below round-off in the last.
        step = tuple(_single(x) for x in solve_elementwise(jacobian, residuals))
        size, misfit = sum(map(abs, step)), _single(jnp.asarray(sum(map(abs, residuals))))

        lost = ~(size < jnp.inf)
        reversed_ = sum(new * old for new, old in zip(step, previous, strict=True)) < 0
        overshot = lost | (reversed_ & (misfit > previous_misfit / 2))
        grown = jnp.where(reach < _LARGEST_RADIUS, 1.2 * reach, reach)
        reach = stored(jnp.where(overshot, _largest(previous) / 2, grown))
        # Where the equations are flat, round-off in the sides hides the root from Newton's step.
        flat = (misfit < 16 * eps) | ((reach < last_step) & (misfit < 1024 * eps))
        arrived = size < last_step
        limit = jnp.where(done | (flat & ~arrived), 0, reach)
        # After overflow, keep retreating along the step that caused it.
        step = tuple(
            stored(_clip(jnp.where(lost, old / 2, new), limit))
            for new, old in zip(step, previous, strict=True)
        )
        return (
            tuple(
                _moved(x, jnp.where(lost, -move, move))
                for x, move in zip(unknowns, step, strict=True)
            ),
            step,
            jnp.where(lost, previous_misfit, misfit),
            reach,
            done | arrived | flat,
            count + 1,
        )

    def unfinished(state: tuple) -> Array:
        *_, reach, done, count = state
        return jnp.any(~done & (reach > eps)) & (count < _MOST_STEPS)

    zero = jnp.zeros_like(start[0], jnp.float32)
    initial = (start, (zero,) * len(start), zero + jnp.inf, zero + _LARGEST_RADIUS, zero > 0, 0)
    root, *_, done, _ = jax.lax.while_loop(unfinished, iterate, initial)
    return root, done


def implicit_root(
    root: Unknowns,
    residual: Callable[[Unknowns, Any], Sequence[Array]],
    parameters: Any,
    scales: Unknowns | None = None,
) -> Unknowns:
    """`root` itself, differentiable to any order as the solution of residual(root, parameters) = 0.

    `residual` must get every traced array through `parameters`. Unknowns may be complex if it is
    holomorphic. `scales` gives each unknown's typical size, by default its own; it only guards
    against overflow.
    """
    root = jax.lax.stop_gradient(tuple(root))
    if scales is None:
        scales = tuple(jnp.where(value == 0, 1, abs(value)).astype(value.dtype) for value in root)
    return _solution(residual, root, jax.lax.stop_gradient(scales), parameters)


@custom_jvp(static=1)
def _solution(residual: Callable, root: Unknowns, scales: Unknowns, parameters: Any) -> Unknowns:
    return root


@_solution.defjvp
def _solution_jvp(residual: Callable, primals: tuple, tangents: tuple) -> tuple[Unknowns, Unknowns]:
    _, scales, parameters = primals
    # Calling the wrapped function again is what makes the higher derivatives right.
    root = _solution(residual, *primals)
    _, columns = _columns(lambda unknowns: residual(unknowns, parameters), root, scales)
    rows = list(zip(*columns, strict=True))
    _, forcing = jax.jvp(lambda values: residual(root, values), (parameters,), (tangents[2],))
    weights = [jax.lax.stop_gradient(1 / _largest(row)) for row in rows]
    change = solve_elementwise(
        [[entry * weight for entry in row] for row, weight in zip(rows, weights, strict=True)],
        [-force * weight for force, weight in zip(forcing, weights, strict=True)],
    )
    return root, tuple(move * scale for move, scale in zip(change, scales, strict=True))


def _columns(
    function: Callable[[Unknowns], Any], at: Unknowns, scales: Unknowns
) -> tuple[Any, list]:
    """A function's value, and its response to each unknown in turn, moved by its scale."""
    # Traced once; then each column skips the terms that its unknown does not touch.
    function = jax.jit(function, inline=True)
    responses = [
        jax.jvp(lambda x, i=i: function((*at[:i], x, *at[i + 1 :])), (at[i],), (scale,))
        for i, scale in enumerate(scales)
    ]
    return responses[0][0], [column for _, column in responses]


def _log_ratio(ratio: Array) -> Array:
    """The logarithm, to full precision near 1, where it decides the root."""
    excess = ratio - 1
    return jnp.where(
        abs(excess) < 1e-2, excess * (1 - excess * (1 / 2 - excess / 3)), rough_log(ratio)
    )


def _single(value: Array) -> Array:
    # A finite step stays finite, and small enough to be multiplied by another.
    return stored(jnp.where(abs(value) < jnp.inf, _clip(value, 1e30), jnp.nan).astype(jnp.float32))


def _moved(value: Array, step: Array) -> Array:
    """value × exp(step), with an error that shrinks with the step."""
    change = step * (1 + step * (1 / 2 + step * (1 / 6 + step / 24)))
    factor = jnp.exp(step).astype(value.dtype)
    return value * jnp.where(abs(step) < 1e-2, 1 + change.astype(value.dtype), factor)


def _largest(values: Sequence[Array]) -> Array:
    return functools.reduce(lambda a, b: jnp.where(a > b, a, b), map(abs, values))


def _clip(value: Array, limit: Array | float) -> Array:
    return jnp.where(value > limit, limit, jnp.where(value < -limit, -limit, value))
