"""Kernels made from a user's own function, model or Gram matrix."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PyTree

from sdrm._backend.arguments import as_float
from sdrm._backend.operations import matmul
from sdrm._ridge.kernels import AbstractKernel

_JACOBIAN_ENTRIES_AT_ONCE = 2**24


class _Function(eqx.Module):
    """Any callable as a pytree of arrays alone, so that plain `jax.jit` can take and return it."""

    arrays: list[Array | None]
    others: tuple[object, ...] = eqx.field(static=True)
    structure: jax.tree_util.PyTreeDef = eqx.field(static=True)  # pyright: ignore[reportInvalidTypeForm]

    def __init__(self, function: Callable[..., PyTree]):
        leaves, self.structure = jax.tree.flatten(function)
        self.arrays = [jnp.asarray(leaf) if eqx.is_array(leaf) else None for leaf in leaves]
        self.others = tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves)

    def __call__(self, *args: PyTree) -> PyTree:
        pairs = zip(self.arrays, self.others, strict=True)
        leaves = [other if array is None else array for array, other in pairs]
        return jax.tree.unflatten(self.structure, leaves)(*args)


class Custom(AbstractKernel):
    """A user's function from rows (P, D) and (Q, D) to a matrix (P, Q)."""

    function: _Function

    def __init__(self, function: Callable[[Array, Array], ArrayLike]):
        self.function = _Function(function)

    def evaluate(self, a: Array, b: Array) -> Array:
        values = as_float("the kernel's output", self.function(a, b))
        if values.shape != (len(a), len(b)):
            raise ValueError(
                f"kernel(a, b) must give one value for each pair of rows: for shapes {a.shape} and "
                f"{b.shape} that is {(len(a), len(b))}, got {values.shape}. A function of two "
                "single rows needs jax.vmap(jax.vmap(kernel, (None, 0)), (0, None))"
            )
        return values.astype(a.dtype)


class Precomputed(AbstractKernel):
    """Marks data whose `x` is already the Gram matrix."""

    def evaluate(self, a: Array, b: Array) -> Array:
        raise ValueError("a precomputed kernel cannot be evaluated on new rows")


class EmpiricalNTK(AbstractKernel):
    r"""The tangent kernel of a JAX model at its present parameters, averaged over its outputs.

    $$k(a, b) = \frac{1}{C} \sum_{c=1}^{C} \nabla_\theta f_c(a) \cdot \nabla_\theta f_c(b)$$

    Jacobians are formed a block of rows at a time, so memory does not grow with their number.

    Args:
        model: Maps one row to its outputs. Either `model(row)`, a pytree such as an Equinox
            module whose float arrays are $\theta$, or `model(params, row)`.
        params: $\theta$ for the second form, such as the variables of a Flax `model.apply`.
    """

    model: _Function

    def __init__(self, model: Callable[..., PyTree], params: PyTree = None):
        if not callable(model):
            raise ValueError(f"model must be callable, got {model!r:.60}")
        if params is not None:
            model = jax.tree_util.Partial(model, jax.tree.map(jnp.asarray, params))
        self.model = _Function(model)
        if not any(map(eqx.is_inexact_array, self.model.arrays)):
            raise ValueError(
                "the model holds no float arrays to differentiate; "
                "for a function f(params, row), use EmpiricalNTK(f, params)"
            )

    @eqx.filter_jit
    def evaluate(self, a: Array, b: Array) -> Array:
        params, fixed = eqx.partition(self.model, eqx.is_inexact_array)
        flat, unravel = ravel_pytree(params)

        def outputs(flat: Array, row: Array) -> Array:
            with jax.default_matmul_precision("highest"):
                return jnp.ravel(eqx.combine(unravel(flat), fixed)(row))

        def jacobian(row: Array) -> Array:
            return jax.jacrev(outputs)(flat, row).ravel()

        count = jax.eval_shape(outputs, flat, a[0]).size
        block = max(1, _JACOBIAN_ENTRIES_AT_ONCE // (count * flat.size))

        @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
        def against_b(row: Array) -> Array:
            left = jacobian(row)
            return jax.lax.map(lambda other: matmul(left, jacobian(other)), b, batch_size=block)

        return jax.lax.map(against_b, a, batch_size=block) / count
