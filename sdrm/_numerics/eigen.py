"""Symmetric eigendecompositions: their round-off, and first derivatives at repeated eigenvalues.

Through eigenvectors, the derivative of tr[Tᵀ f(M) T] has a term (tᵢ·tⱼ)(fᵢ - fⱼ)/(ηᵢ - ηⱼ) for each
pair of modes, which cancels badly as ηᵢ nears ηⱼ. So derivatives turn each cluster of near
eigenvalues to the basis in which tᵢ·tⱼ = 0, and leave those terms out.
"""

from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.derivatives import custom_jvp
from sdrm._backend.operations import matmul

# Multiples of eps below which an eigenvalue is round-off.
EIGENVALUE_ROUND_OFF = 8
# A Gram matrix that was stored with few digits has negative eigenvalues up to this relative size.
NEGATIVE_TOLERANCE = 1e-4


def round_off(
    eigenvalues: Array, removed: Array | float = 0.0, negative: float = NEGATIVE_TOLERANCE
) -> Array:
    """Round-off in a symmetric matrix's eigenvalues; `removed` is the size centring cancelled.

    Negative eigenvalues count as round-off, and raise it, up to the relative size `negative`.
    """
    largest = eigenvalues[-1] + abs(removed)
    scale = largest + xp.sum(eigenvalues) / len(eigenvalues) ** 0.5
    observed = xp.minimum(-2 * eigenvalues[0], negative * largest)
    return xp.maximum(EIGENVALUE_ROUND_OFF * float(xp.precision(scale).eps) * scale, observed)


@custom_jvp
def eigh_for_targets(
    matrix: Float[Array, "dim dim"], targets: Float[Array, "dim outputs"]
) -> tuple[Float[Array, " dim"], Float[Array, "dim dim"]]:
    """Ascending eigenvalues, with round-off set to zero, and eigenvectors.

    `targets` is the T for which derivatives are to hold. It has no effect on the values.
    """
    values, vectors = xp.linalg.eigh(matrix)
    return xp.where(abs(values) <= round_off(values, negative=0), 0, values), vectors


@custom_jvp
def _aligned_eigh(matrix: Array, targets: Array) -> tuple[Array, Array]:
    """The same, with the targets' rows orthogonal within each cluster."""
    values, vectors = eigh_for_targets(matrix, targets)
    # Zeros carry no derivative, so they need no turning.
    joined = _near(values[1:], values[:-1], len(values)) & (values[1:] != 0)
    labels = xp.cumsum(xp.pad(~joined, (1, 0)))
    same = labels[:, None] == labels

    def align() -> tuple[Array, Array]:
        projections = matmul(vectors.T, targets)
        overlap = xp.where(same, matmul(projections, projections.T), 0)
        power = xp.sum(xp.where(same, xp.diag(overlap), 0), -1, keepdims=True)
        overlap = overlap / xp.where(power > 0, 2 * power, 1)
        _, rotation = xp.linalg.eigh(xp.diag(labels.astype(values.dtype)) + overlap)
        rotation = xp.where(same, rotation, 0)
        # Rayleigh quotients move each sum only by the square of the cluster's width.
        shift = xp.sum(rotation**2 * (values[:, None] - values), 0)
        return values + shift, matmul(vectors, rotation)

    return xp.cond(xp.any(joined), align, lambda: (values, vectors))


def _eigh_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    values, vectors = _aligned_eigh(*primals)
    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, vectors))
    near = _near(values[:, None], values, len(values))
    coupling = xp.where(near, 0, 1 / xp.where(near, 1, values - values[:, None]))
    d_values = xp.where(values == 0, 0, xp.diag(change))
    return (values, vectors), (d_values, matmul(vectors, coupling * change))


eigh_for_targets.defjvp(_eigh_jvp)
_aligned_eigh.defjvp(_eigh_jvp)


def _near(first: Array, second: Array, dim: int) -> Array:
    """Whether two eigenvalues belong to one cluster.

    Splitting a pair costs a derivative eps / gap, and joining costs it the cluster's width, up to
    `dim` gaps. The gap is relative, or the whole tail of a decaying spectrum would be one cluster.
    """
    eps = float(xp.finfo(first.dtype).eps)
    return abs(first - second) <= (eps / dim) ** 0.5 * xp.maximum(abs(first), abs(second))
