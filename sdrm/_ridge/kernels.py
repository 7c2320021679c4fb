"""Kernels with a closed form."""

import abc
import dataclasses

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_count, as_float, as_scalar, cast, common_dtype
from sdrm._backend.arithmetic import divide, divide_or, safe_sqrt
from sdrm._backend.chunks import in_chunks
from sdrm._backend.dispatch import call_jax, dispatched, eager
from sdrm._backend.operations import matmul
from sdrm._backend.rules import NON_NEGATIVE, POSITIVE, AnyArray, is_traced
from sdrm._ridge.distances import squared_distances

_ENTRIES_AT_ONCE, _LEAST_ROWS_AT_ONCE = 2**19, 512


class AbstractKernel(eqx.Module):
    """A positive semi-definite similarity between rows. A subclass writes `evaluate`."""

    @abc.abstractmethod
    def evaluate(self, a: Float[Array, "P D"], b: Float[Array, "Q D"]) -> Float[Array, "P Q"]:
        """The kernel between two float arrays of rows, which share the kernel's own dtype."""

    def __call__(
        self, a: Float[ArrayLike, "P D"], b: Float[ArrayLike, "Q D"]
    ) -> Float[Array, "P Q"]:
        """The kernel between each row of `a` and each row of `b`, in their dtype. Traceable.

        Two single rows give one number, which is how scikit-learn calls a kernel.
        """
        if np.ndim(a) == 1 and np.shape(a) == np.shape(b):
            return self._of_pair(a, b)
        if isinstance(self, RBF | Laplace) and np.shape(a)[1:] == np.shape(b)[1:]:
            a, b = without_offset(a, b)
        a, b = as_float("a", a), as_float("b", b)
        if a.ndim < 2 or a.shape[1:] != b.shape[1:]:
            raise ValueError(
                f"a kernel takes rows of shapes (P, D) and (Q, D), got {a.shape} and {b.shape}"
            )
        kernel, a, b = cast((self, a, b), common_dtype(a, b))
        return kernel._between(a, b)

    @eager
    def _of_pair(self, a: ArrayLike, b: ArrayLike) -> Array:
        return self._between(as_float("a", a)[None], as_float("b", b)[None])[0, 0]

    def _between(self, a: Array, b: Array) -> Array:
        """`evaluate` on JAX's arrays, and with no product rounded to TF32 or bfloat16."""
        with jax.default_matmul_precision("highest"):
            return xp.asarray(call_jax(type(self).evaluate, self, a, b))

    def __hash__(self) -> int:
        return hash(type(self))


class AbstractFormula(AbstractKernel):
    """A kernel written on `xp`, which depends only on the rows' lengths and dot products."""

    def _between(self, a: Array, b: Array) -> Array:
        return _evaluate(self, a, b)

    def __repr__(self) -> str:
        if is_traced(self):
            return eqx.tree_pformat(self)
        names = (field.name for field in dataclasses.fields(self))
        values = ", ".join(f"{name}={float(getattr(self, name)):.6g}" for name in names)
        return f"{type(self).__name__}({values})"


def without_offset(*arrays: ArrayLike) -> tuple[AnyArray, ...]:
    """NumPy rows less the mean of the last ones, so that rounding to float32 keeps their distances.

    Others are left as they are.
    """
    if not all(isinstance(a, np.ndarray) and a.dtype in (np.float64, np.int64) for a in arrays):
        return arrays
    if common_dtype() == np.float64 or not np.size(arrays[-1]):
        return arrays
    mean = np.nan_to_num(np.mean(arrays[-1], axis=0), posinf=0, neginf=0)
    return tuple(array - mean for array in arrays)


@dispatched(work=lambda kernel, a, b: len(a) * (len(b) + b.size / 100))
def _evaluate(kernel: AbstractFormula, a: Array, b: Array) -> Array:
    if is_traced(a):
        return kernel.evaluate(a, b)
    # Only a compiler fuses, so blocks keep the temporaries small.
    at_once = max(_LEAST_ROWS_AT_ONCE, _ENTRIES_AT_ONCE // max(len(b), 1))
    return in_chunks(lambda rows: kernel.evaluate(rows, b), a, at_once)


class Linear(AbstractFormula):
    r"""The dot product $a \cdot b$: ridge regression on the rows themselves."""

    def evaluate(self, a: Array, b: Array) -> Array:
        return matmul(_flat(a), _flat(b).T)


class RBF(AbstractFormula):
    r"""The Gaussian kernel $\exp(-\|a - b\|^2 / 2\ell^2)$.

    Args:
        lengthscale: $\ell$. scikit-learn's `gamma` is $1 / 2\ell^2$.
    """

    lengthscale: Float[Array, ""]

    def __init__(self, lengthscale: ArrayLike = 1.0):
        self.lengthscale = as_scalar("lengthscale", lengthscale, POSITIVE)

    def evaluate(self, a: Array, b: Array) -> Array:
        return xp.exp(-squared_distances(*_in_units(self.lengthscale, a, b)) / 2)


class Laplace(AbstractFormula):
    r"""The exponential kernel $\exp(-\|a - b\| / \ell)$, in the Euclidean norm.

    Args:
        lengthscale: $\ell$.
    """

    lengthscale: Float[Array, ""]

    def __init__(self, lengthscale: ArrayLike = 1.0):
        self.lengthscale = as_scalar("lengthscale", lengthscale, POSITIVE)

    def evaluate(self, a: Array, b: Array) -> Array:
        return xp.exp(-safe_sqrt(squared_distances(*_in_units(self.lengthscale, a, b))))


class Polynomial(AbstractFormula):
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

    def evaluate(self, a: Array, b: Array) -> Array:
        a, b = _in_units(self.lengthscale, a, b)
        return (xp.asarray(self.offset) + matmul(a, b.T)) ** self.degree


class NNGP(AbstractFormula):
    r"""The covariance of an infinitely wide ReLU network with He weights and no biases.

    Each hidden layer maps the angle $\theta$ between two rows to one with cosine
    $(\sin\theta + (\pi - \theta)\cos\theta) / \pi$, and $k(a, a) = \|a\|^2$.

    Args:
        depth: The number of hidden layers.
    """

    depth: int = eqx.field(static=True)

    def __init__(self, depth: int = 1):
        self.depth = as_count("depth", depth)

    def evaluate(self, a: Array, b: Array) -> Array:
        return _relu_kernels(a, b, self.depth)[0]


class NTK(AbstractFormula):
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

    def evaluate(self, a: Array, b: Array) -> Array:
        return _relu_kernels(a, b, self.depth)[1]


def _flat(rows: Array) -> Array:
    return rows.reshape(len(rows), -1)


def _in_units(lengthscale: Array, a: Array, b: Array) -> tuple[Array, Array]:
    lengthscale = xp.asarray(lengthscale)
    return divide(_flat(a), lengthscale), divide(_flat(b), lengthscale)


def _relu_kernels(a: Array, b: Array, depth: int) -> tuple[Array, Array]:
    """The NNGP and the NTK. Following 1 − cos θ keeps the small angles that arccos would lose."""
    (length_a, a), (length_b, b) = _polar(_flat(a)), _polar(_flat(b))

    def layer(_: Array, kernels: tuple[Array, Array]) -> tuple[Array, Array]:
        gap, tangent = kernels
        half_sine, half_cosine = safe_sqrt(gap), safe_sqrt(2 - gap)
        angle = 2 * xp.arctan2(half_sine, half_cosine)
        gap = gap + (angle * (1 - gap) - half_sine * half_cosine) / xp.pi
        return gap, tangent * (1 - angle / xp.pi) + 1 - gap

    gap = squared_distances(a, b) / 2
    gap, tangent = xp.fori_loop(0, depth, layer, (gap, 1 - gap))
    lengths = length_a * length_b.T
    return lengths * (1 - gap), lengths * tangent


def _polar(rows: Array) -> tuple[Array, Array]:
    length = safe_sqrt(xp.sum(rows**2, axis=1, keepdims=True))
    return length, divide_or(rows, length, 0.0)
