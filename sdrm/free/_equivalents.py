"""Strong deterministic equivalents: the matrices that noisy resolvents average to."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Inexact

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float
from sdrm._backend.dispatch import dispatched
from sdrm._backend.operations import matmul, nan_if_singular
from sdrm._backend.rules import FINITE, POSITIVE, Numbers, is_traced
from sdrm.free._ensembles import Discrete
from sdrm.free._law import AbstractLaw, as_points, ask, checked
from sdrm.free._nodes import AbstractNode
from sdrm.free._transforms import at_points


class Equivalent(NamedTuple):
    r"""What the resolvents of a noisy matrix $C$ average to.

    Attributes:
        argument: The renormalized $z$, at which the clean matrix is evaluated.
        resolvent: The equivalent of $G(z) = (z - C)^{-1}$.
        t_matrix: The equivalent of $T(z) = C (z - C)^{-1}$.
    """

    argument: Inexact[Array, "..."]
    resolvent: Inexact[Array, "... dim dim"]
    t_matrix: Inexact[Array, "... dim dim"]


class RidgeEquivalent(NamedTuple):
    r"""What the resolvents of a sample covariance $\hat\Sigma$ average to.

    Attributes:
        kappa: The renormalized ridge $\kappa = \lambda S(-\mathrm{df}_1)$.
        resolvent: $(\hat\Sigma + \lambda)^{-1} \simeq (\kappa / \lambda) (\Sigma + \kappa)^{-1}$.
        shrinkage: $\hat\Sigma (\hat\Sigma + \lambda)^{-1} \simeq \Sigma (\Sigma + \kappa)^{-1}$.
    """

    kappa: Float[Array, "..."]
    resolvent: Float[Array, "... dim dim"]
    shrinkage: Float[Array, "... dim dim"]


def sum_equivalent(matrix: Numbers, noise: AbstractLaw, z: Numbers) -> Equivalent:
    r"""The equivalents of $C = A + B$: $G_C(z) \simeq G_A(z - R_B(g_C(z)))$. Traceable.

    Args:
        matrix: The symmetric matrix $A$.
        noise: The law of $B$, which is free of it.
        z: Real or complex points off the support; they form the leading axes.
    """
    matrix, law, z = _arguments("matrix", matrix, noise, z)
    return _of_sum(matrix, ask(_first_argument, law + noise, z), z)


def product_equivalent(matrix: Numbers, noise: AbstractLaw, z: Numbers) -> Equivalent:
    r"""The equivalents of $C = A^{1/2} B A^{1/2}$: $T_C(z) \simeq T_A(z S_B(t_C(z)))$. Traceable.

    Args:
        matrix: The positive semidefinite matrix $A$.
        noise: The law of $B$, which is free of it.
        z: Real or complex points off the support; they form the leading axes.
    """
    matrix, law, z = _arguments("matrix", matrix, noise, z, positive=True)
    return _of_product(matrix, ask(_first_argument, law * noise, z), z, 1)


def ridge_equivalent(covariance: Numbers, noise: AbstractLaw, ridge: Numbers) -> RidgeEquivalent:
    r"""`product_equivalent` at $z = -\lambda$, in the signs and names of regression. Traceable.

    Args:
        covariance: The population covariance $\Sigma$.
        noise: The law of $M$ in $\hat\Sigma = \Sigma^{1/2} M \Sigma^{1/2}$: `Wishart(D / P)` for
            $P$ independent samples.
        ridge: Positive values of $\lambda$; they form the leading axes.
    """
    z = _negated(as_float("ridge", ridge, POSITIVE))
    covariance, law, z = _arguments("covariance", covariance, noise, z, positive=True)
    return RidgeEquivalent(*_of_product(covariance, ask(_first_argument, law * noise, z), z, -1))


def _arguments(
    name: str, matrix: Numbers, noise: AbstractLaw, z: Numbers, positive: bool = False
) -> tuple[Array, Discrete, Array]:
    """The checked matrix, the law of its eigenvalues, and the checked points."""
    if not isinstance(noise, AbstractLaw):
        raise ValueError(f"noise must be a law such as Wishart(ratio), got {type(noise).__name__}")
    matrix = as_float(name, matrix, FINITE)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"{name} must be a square matrix, got shape {matrix.shape}")
    eigenvalues = _eigenvalues(matrix, positive)
    if not is_traced(eigenvalues):
        entries, values = np.asarray(matrix), np.asarray(eigenvalues)
        slack = np.finfo(entries.dtype).eps ** 0.5 * abs(values).max()
        if (asymmetry := abs(entries - entries.T).max()) > slack:
            raise ValueError(f"{name} must be symmetric, but is {asymmetry:g} from its transpose")
        if positive and values[0] < 0:
            raise ValueError(f"{name} must have no negative eigenvalue, got {values[0]:g}")
    return matrix, Discrete(eigenvalues), as_points("z", z)


@dispatched(static=["positive"])
def _eigenvalues(matrix: Array, positive: bool) -> Array:
    values = xp.linalg.eigvalsh(matrix)
    slack = xp.precision(matrix).eps ** 0.5 * xp.max(abs(values))
    return xp.where(positive & (values < 0) & (values >= -slack), 0, values)


@dispatched()
def _negated(ridge: Array) -> Array:
    return -checked(ridge, POSITIVE)


def _first_argument(node: AbstractNode, z: Array) -> Array:
    return at_points(lambda solution, _: solution.unknowns[0], node, z)


@dispatched()
def _of_sum(matrix: Array, argument: Array, z: Array) -> Equivalent:
    resolvent = _resolvent(matrix, argument)
    identity = xp.eye(len(matrix), dtype=resolvent.dtype)
    return Equivalent(argument, resolvent, z[..., None, None] * resolvent - identity)


@dispatched(static=["sign"])
def _of_product(matrix: Array, argument: Array, z: Array, sign: int) -> Equivalent:
    clean = sign * _resolvent(matrix, argument)
    return Equivalent(
        sign * argument, (argument / z)[..., None, None] * clean, matmul(matrix, clean)
    )


def _resolvent(matrix: Array, z: Array) -> Array:
    return xp.linalg.inv(
        nan_if_singular(z[..., None, None] * xp.eye(len(matrix), dtype=z.dtype) - matrix)
    )
