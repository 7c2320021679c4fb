"""Kernels with a closed form."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from sdrm._numerics.arguments import (
    NON_NEGATIVE,
    POSITIVE,
    as_count,
    as_float,
    as_scalar,
    cast,
    common_dtype,
)
from sdrm._numerics.arithmetic import divide, divide_or, matmul
from sdrm._numerics.distances import root, squared_distances


class AbstractKernel(eqx.Module):
    """A positive semi-definite similarity between rows. A subclass writes `evaluate`."""

    @abc.abstractmethod
    def evaluate(self, a: Float[Array, "P D"], b: Float[Array, "Q D"]) -> Float[Array, "P Q"]:
        """The kernel between two float arrays of rows, which share the kernel's own dtype."""

    def __call__(
        self, a: Float[ArrayLike, "P D"], b: Float[ArrayLike, "Q D"]
    ) -> Float[Array, "P Q"]:
        """The kernel between each row of `a` and each row of `b`, in their dtype. Traceable."""
        a, b = as_float("a", a), as_float("b", b)
        if a.ndim < 2 or a.shape[1:] != b.shape[1:]:
            raise ValueError(
                f"a kernel takes rows of shapes (P, D) and (Q, D), got {a.shape} and {b.shape}"
            )
        kernel, a, b = cast((self, a, b), common_dtype(a, b))
        return kernel.evaluate(a, b)


class Linear(AbstractKernel):
    r"""The dot product $a \cdot b$: ridge regression on the rows themselves."""

    @eqx.filter_jit
    def evaluate(self, a: Array, b: Array) -> Array:
        return matmul(_flat(a), _flat(b).T)


class RBF(AbstractKernel):
    r"""The Gaussian kernel $\exp(-\|a - b\|^2 / 2\ell^2)$.

    Args:
        lengthscale: $\ell$. scikit-learn's `gamma` is $1 / 2\ell^2$.
    """

    lengthscale: Float[Array, ""]

    def __init__(self, lengthscale: ArrayLike = 1.0):
        self.lengthscale = as_scalar("lengthscale", lengthscale, POSITIVE)

    @eqx.filter_jit
    def evaluate(self, a: Array, b: Array) -> Array:
        return jnp.exp(-squared_distances(*_in_units(self.lengthscale, a, b)) / 2)


class Laplace(AbstractKernel):
    r"""The exponential kernel $\exp(-\|a - b\| / \ell)$, in the Euclidean norm.

    Args:
        lengthscale: $\ell$.
    """

    lengthscale: Float[Array, ""]

    def __init__(self, lengthscale: ArrayLike = 1.0):
        self.lengthscale = as_scalar("lengthscale", lengthscale, POSITIVE)

    @eqx.filter_jit
    def evaluate(self, a: Array, b: Array) -> Array:
        return jnp.exp(-root(squared_distances(*_in_units(self.lengthscale, a, b))))


class Polynomial(AbstractKernel):
    r"""The polynomial kernel $(c + a \cdot b / \ell^2)^d$.

    Args:
        degree: $d$, a whole number.
        offset: $c$; zero leaves only the terms of top degree.
        lengthscale: $\ell$.
    """

    degree: int = eqx.field(static=True)
    offset: Float[Array, ""]
    lengthscale: Float[Array, ""]

    def __init__(self, degree: int = 2, *, offset: ArrayLike = 1.0, lengthscale: ArrayLike = 1.0):
        self.degree = as_count("degree", degree)
        self.offset = as_scalar("offset", offset, NON_NEGATIVE)
        self.lengthscale = as_scalar("lengthscale", lengthscale, POSITIVE)

    @eqx.filter_jit
    def evaluate(self, a: Array, b: Array) -> Array:
        a, b = _in_units(self.lengthscale, a, b)
        return (self.offset + matmul(a, b.T)) ** self.degree


class NNGP(AbstractKernel):
    r"""The covariance of an infinitely wide ReLU network with He weights and no biases.

    Each hidden layer maps the angle $\theta$ between two rows to one with cosine
    $(\sin\theta + (\pi - \theta)\cos\theta) / \pi$, and $k(a, a) = \|a\|^2$.

    Args:
        depth: The number of hidden layers.
    """

    depth: int = eqx.field(static=True)

    def __init__(self, depth: int = 1):
        self.depth = as_count("depth", depth)

    @eqx.filter_jit
    def evaluate(self, a: Array, b: Array) -> Array:
        return _relu_kernels(a, b, self.depth)[0]


class NTK(AbstractKernel):
    r"""The neural tangent kernel of the network that `NNGP` describes.

    From $\Theta = a \cdot b$, each hidden layer gives
    $\Theta \leftarrow (1 - \theta / \pi)\,\Theta + k$, with $\theta$ the angle entering the layer
    and $k$ the covariance leaving it. So $\Theta(a, a) = (\text{depth} + 1) \|a\|^2$.

    Args:
        depth: The number of hidden layers.
    """

    depth: int = eqx.field(static=True)

    def __init__(self, depth: int = 1):
        self.depth = as_count("depth", depth)

    @eqx.filter_jit
    def evaluate(self, a: Array, b: Array) -> Array:
        return _relu_kernels(a, b, self.depth)[1]


def _flat(rows: Array) -> Array:
    return rows.reshape(len(rows), -1)


def _in_units(lengthscale: Array, a: Array, b: Array) -> tuple[Array, Array]:
    return divide(_flat(a), lengthscale), divide(_flat(b), lengthscale)


def _relu_kernels(a: Array, b: Array, depth: int) -> tuple[Array, Array]:
    """The NNGP and the NTK. Following 1 − cos θ keeps the small angles that arccos would lose."""
    (length_a, a), (length_b, b) = _polar(_flat(a)), _polar(_flat(b))

    def layer(_: int, kernels: tuple[Array, Array]) -> tuple[Array, Array]:
        gap, tangent = kernels
        half_sine, half_cosine = root(gap), root(2 - gap)
        angle = 2 * jnp.arctan2(half_sine, half_cosine)
        gap = gap + (angle * (1 - gap) - half_sine * half_cosine) / jnp.pi
        return gap, tangent * (1 - angle / jnp.pi) + 1 - gap

    gap = squared_distances(a, b) / 2
    gap, tangent = jax.lax.fori_loop(0, depth, layer, (gap, 1 - gap), unroll=depth <= 4)
    lengths = length_a * length_b.T
    return lengths * (1 - gap), lengths * tangent


def _polar(rows: Array) -> tuple[Array, Array]:
    length = root(jnp.sum(rows**2, axis=1, keepdims=True))
    return length, divide_or(rows, length, 0.0)
