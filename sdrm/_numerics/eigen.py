"""A symmetric eigendecomposition whose derivatives survive repeated eigenvalues."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sdrm._numerics.arithmetic import matmul


def round_off(values: Float[Array, " dim"]) -> Array:
    """The size below which a computed eigenvalue cannot be told from zero."""
    relative = 2 * float(jnp.finfo(values.dtype).eps) * max(len(values), 16) ** 0.5
    return relative * jnp.max(abs(jax.lax.stop_gradient(values)))


@jax.custom_jvp
def aligned_eigh(
    matrix: Float[Array, "dim dim"], targets: Float[Array, "dim outputs"]
) -> tuple[Float[Array, " dim"], Float[Array, "dim dim"]]:
    """Ascending eigenvalues and eigenvectors, with each eigenspace's basis aligned to the targets.

    In that basis, the first derivative of any tr[Tᵀ f(M) T] needs no rotation within an eigenspace,
    so leaving those singular terms out is exact.
    """
    values, vectors = jnp.linalg.eigh(matrix)
    labels = _eigenspaces(values)
    same = labels[:, None] == labels

    def align() -> Array:
        projections = matmul(vectors.T, targets)
        overlap = jnp.where(same, matmul(projections, projections.T), 0)
        power = jnp.sum(jnp.where(same, jnp.diag(overlap), 0), -1, keepdims=True)
        overlap = overlap / jnp.where(power > 0, 2 * power, 1)
        _, rotation = jnp.linalg.eigh(jnp.diag(labels.astype(values.dtype)) + overlap)
        return matmul(vectors, jnp.where(same, rotation, 0))

    return values, jax.lax.cond(labels[-1] < len(values) - 1, align, lambda: vectors)


@aligned_eigh.defjvp
def _aligned_eigh_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    values, vectors = aligned_eigh(*primals)
    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, vectors))
    labels = _eigenspaces(jax.lax.stop_gradient(values))
    same = labels[:, None] == labels
    coupling = jnp.where(same, 0, 1 / jnp.where(same, 1, values - values[:, None]))
    return (values, vectors), (jnp.diag(change), matmul(vectors, coupling * change))


def _eigenspaces(values: Array) -> Array:
    """A label for each ascending eigenvalue, shared by those that are equal up to round-off."""
    return jnp.cumsum(jnp.diff(values, prepend=values[:1]) > round_off(values))
