"""Reading an optax rule as a matrix for each step, by running it on a few probes."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from sdrm._backend.dispatch import compiled
from sdrm._backend.operations import matmul
from sdrm._backend.rules import AnyArray, is_traced, screen
from sdrm._model.optimizers import DECAY, LinearDynamics, RuleDynamics

# The probes have this many weights, which tells a rule's memory of each from its other state.
_WEIGHTS = 3
# Clipping shows on the huge probe, and added noise on the tiny one.
_SCALES = np.array([1e-12, 1e12])[:, None, None]


def linearized(dynamics: RuleDynamics, dtype: np.dtype) -> LinearDynamics:
    """The dynamics as numbers alone. A rule that is not linear is refused, or NaN if traced."""
    given = (np.zeros(_WEIGHTS, dtype), dynamics.average)
    options = {"rule": dynamics.rule, "horizon": dynamics.horizon}
    if is_traced((dynamics.rate, given)):
        increments = _increments(*given, **options)
    else:
        with jax.ensure_compile_time_eval():
            increments = _compiled_increments(*given, **options)
        if not np.isfinite(increments).all():
            parts = ", ".join(dict.fromkeys(_parts(dynamics.rule().update))) or "this one"
            raise ValueError(
                "the theory needs a rule that is finite, and linear in the gradients and the "
                f"weights, unlike Adam, signs or clipping. The rule ({parts}) is not, but "
                "simulate_training runs it, on any task but a kernel on the sphere"
            )
    return LinearDynamics(
        dynamics.length,
        dynamics.rate,
        dynamics.batch,
        stochastic=dynamics.stochastic,
        increments=increments,
        tested=0 if dynamics.average is None else -1,
    )


def _increments(zeros: AnyArray, average: Array | None, rule: PyTree, horizon: int) -> Array:
    first, structure = jax.tree.flatten(rule().init(zeros))
    floats = [i for i, x in enumerate(first) if jnp.issubdtype(jnp.result_type(x), jnp.floating)]
    memory = [i for i in floats if np.shape(first[i]) == zeros.shape]
    # A probe sets the weights, each memory and the gradient. Unit ones give the matrix's columns.
    size = len(memory) + 2
    units = np.repeat(np.eye(size)[..., None], _WEIGHTS, -1)
    mixed = (_SCALES * np.cos(np.arange(size * _WEIGHTS)).reshape(size, -1)).astype(zeros.dtype)

    def run(probe: AnyArray) -> Array:
        weights, *held, gradient = probe
        placed = {i: x.astype(first[i].dtype) for i, x in zip(memory, held, strict=True)}

        def step(leaves: list[Array], _: None) -> tuple[list[Array], Array]:
            state = structure.unflatten([placed.get(i, x) for i, x in enumerate(leaves)])
            update, state = rule().update(gradient, state, weights)
            new = jax.tree.leaves(state)
            carried = [jnp.asarray(x, jnp.result_type(y)) for x, y in zip(new, leaves, strict=True)]
            return carried, jnp.stack([update, *(new[i] - placed[i] for i in memory)])

        return jax.lax.scan(step, first, length=horizon)[1]

    found = jax.vmap(run, out_axes=2)(np.concatenate([units, mixed]).astype(zeros.dtype))
    matrix, seen = found[:, :, :size, 0], found[:, :, size:].reshape(horizon, size - 1, -1)
    mixed = np.concatenate(mixed, -1)
    linear = abs(seen - matmul(matrix, mixed)) <= 1e-4 * matmul(abs(matrix) + 1e-2, abs(mixed))
    fault = jnp.where(linear.all() & (sum(abs(first[i]).sum() for i in memory) == 0), 0, np.nan)
    if average is not None:
        average, average_fault = screen(average, DECAY, 0.0)
        matrix, eye = jnp.insert(matrix, size - 1, 0, -1), np.eye(size + 1, dtype=zeros.dtype)
        follows = (1 - average) * (matrix[:, :1] + (eye[0] - eye[-2]))
        matrix, fault = jnp.concatenate([matrix, follows], 1), fault + average_fault
    return matrix + fault


_compiled_increments = compiled(static=["rule", "horizon"])(_increments)


def _parts(update: object) -> list[str]:
    """The names of the transformations in a chain, from the functions that it closes over."""
    if isinstance(update, tuple | list):
        return [name for each in update for name in _parts(each)]
    name, _, own = getattr(update, "__qualname__", "").partition(".<locals>.")
    if name not in ("chain", "with_extra_args_support"):
        return [name] * ("update" in own)
    return _parts([cell.cell_contents for cell in getattr(update, "__closure__", None) or ()])
