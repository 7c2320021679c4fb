"""Strong deterministic equivalents: the matrices that noisy resolvents average to."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from sdrm._numerics.arguments import FINITE, POSITIVE, as_float, is_traced
from sdrm._numerics.arithmetic import matmul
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


def sum_equivalent(matrix: Any, noise: AbstractLaw, z: Any) -> Equivalent:
    r"""The equivalents of $C = A + B$: $G_C(z) \simeq G_A(z - R_B(g_C(z)))$. Traceable.

    Args:
        matrix: The symmetric matrix $A$.
        noise: The law of $B$, which is free of it.
        z: Real or complex points off the support; they form the leading axes.
    """
    matrix, law, z = _arguments("matrix", matrix, noise, z)
    argument = ask(_first_argument, law + noise, z)
    resolvent = _resolvent(matrix, argument)
    identity = jnp.eye(len(matrix), dtype=resolvent.dtype)
    return Equivalent(argument, resolvent, z[..., None, None] * resolvent - identity)


def product_equivalent(matrix: Any, noise: AbstractLaw, z: Any) -> Equivalent:
    r"""The equivalents of $C = A^{1/2} B A^{1/2}$: $T_C(z) \simeq T_A(z S_B(t_C(z)))$. Traceable.

    Args:
        matrix: The positive semidefinite matrix $A$.
        noise: The law of $B$, which is free of it.
        z: Real or complex points off the support; they form the leading axes.
    """
    return _product_equivalent("matrix", matrix, noise, z)


def ridge_equivalent(covariance: Any, noise: AbstractLaw, ridge: Any) -> RidgeEquivalent:
    r"""`product_equivalent` at $z = -\lambda$, in the signs and names of regression. Traceable.

    Args:
        covariance: The population covariance $\Sigma$.
        noise: The law of $M$ in $\hat\Sigma = \Sigma^{1/2} M \Sigma^{1/2}$: `Wishart(D / P)` for
            $P$ independent samples.
        ridge: Positive values of $\lambda$; they form the leading axes.
    """
    ridge = checked(as_float("ridge", ridge, POSITIVE), POSITIVE)
    equivalent = _product_equivalent("covariance", covariance, noise, -ridge)
    return RidgeEquivalent(*(-value for value in equivalent))


def _product_equivalent(name: str, matrix: Any, noise: AbstractLaw, z: Any) -> Equivalent:
    matrix, law, z = _arguments(name, matrix, noise, z, positive=True)
    argument = ask(_first_argument, law * noise, z)
    clean = _resolvent(matrix, argument)
    return Equivalent(argument, (argument / z)[..., None, None] * clean, matmul(matrix, clean))


def _arguments(
    name: str, matrix: Any, noise: Any, z: Any, positive: bool = False
) -> tuple[Array, Discrete, Array]:
    """The checked matrix, the law of its eigenvalues, and the checked points."""
    if not isinstance(noise, AbstractLaw):
        raise ValueError(f"noise must be a law such as Wishart(ratio), got {type(noise).__name__}")
    matrix = as_float(name, matrix, FINITE)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"{name} must be a square matrix, got shape {matrix.shape}")
    eigenvalues = jnp.linalg.eigvalsh(matrix)
    slack = jnp.finfo(matrix.dtype).eps ** 0.5 * jnp.max(abs(eigenvalues))
    if not is_traced(slack):
        if (asymmetry := np.max(abs(matrix - matrix.T))) > slack:
            raise ValueError(f"{name} must be symmetric, but is {asymmetry:g} from its transpose")
        if positive and eigenvalues[0] < -slack:
            raise ValueError(f"{name} must have no negative eigenvalue, got {eigenvalues[0]:g}")
    if positive:
        eigenvalues = jnp.where((eigenvalues < 0) & (eigenvalues >= -slack), 0, eigenvalues)
    return matrix, Discrete(eigenvalues), as_points("z", z)


def _first_argument(node: AbstractNode, z: Array) -> Array:
    return at_points(lambda solution, _: solution.unknowns[0], node, z)


@jax.jit
def _resolvent(matrix: Array, z: Array) -> Array:
    return jnp.linalg.inv(z[..., None, None] * jnp.eye(len(matrix), dtype=z.dtype) - matrix)
