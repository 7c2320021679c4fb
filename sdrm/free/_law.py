"""What every law can be asked, and the algebra that builds laws from laws."""

import abc
import functools
from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Inexact, PRNGKeyArray

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_count, as_float, as_scalar, cast, common_dtype
from sdrm._backend.dispatch import choose, compiled, dispatched
from sdrm._backend.rules import FINITE, NON_NEGATIVE, Numbers, Rule, is_traced, screen
from sdrm.free import _distribution, _matrices, _transforms
from sdrm.free._nodes import AbstractNode, Atoms
from sdrm.free._operations import AffineNode, CompressionNode, ProductNode, SumNode
from sdrm.free._series import moments_from_cumulants
from sdrm.free._support import Support, find_support

FRACTION = Rule("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
_NON_ZERO = Rule("finite and not zero", lambda x: (x != 0) & (abs(x) < np.inf))
_NUMBER = Rule("a number", lambda x: x == x)
_HIGHEST_ORDER = 100
# NumPy's work for each point: per eigenvalue, and apart from them.
_WORK_PER_EIGENVALUE, _WORK_PER_POINT = 8, 400
_SUPPORT_POINTS, _WORK_PER_DRAW = 2**12, 2**15

Result = TypeVar("Result")


class AbstractLaw(eqx.Module):
    """The distribution of the eigenvalues of a large random symmetric matrix.

    Laws combine as their matrices would if they were independent and randomly rotated: `a + b` is
    the free sum, `a * b` the free product $A^{1/2} B A^{1/2}$, and a number scales or shifts. Each
    mention of a law is a fresh copy, so `a + a` is not `2 * a`.

    Methods are elementwise in their argument. All but `atoms` and `support` are traceable, and
    differentiable in the argument and in the law. A transform of a real argument is real, or NaN
    where it has no real value; a failed solve is NaN too.
    """

    # Makes `np.float64(2) * law` defer to the law.
    __array_ufunc__ = None

    def density(self, x: Numbers) -> Float[Array, "..."]:
        r"""$\rho(x) = -\operatorname{Im} g(x + i0) / \pi$, without the atoms; zero at an edge."""
        return ask(_distribution.density, self, as_float("x", x, _NUMBER))

    def cdf(self, x: Numbers) -> Float[Array, "..."]:
        """The fraction of eigenvalues at or below `x`, atoms included."""
        return ask(_distribution.profile, self, as_float("x", x, _NUMBER)).cdf

    def quantile(self, probability: Numbers) -> Float[Array, "..."]:
        """The least x at which `cdf` reaches `probability`; 0 and 1 give the outer edges."""
        probability = as_float("probability", probability, _distribution.PROBABILITY)
        return ask(_distribution.quantile, self, probability)

    def atoms(self) -> Atoms:
        """The point masses, in ascending order. Eager, but differentiable."""
        locations, masses = ask(_distribution.sorted_atoms, self)
        backend = choose(masses, 0)
        return backend.run(lambda x, mass: Atoms(x[mass > 0], mass[mass > 0]), locations, masses)

    def support(self) -> Support:
        """The edges and mass of every bulk, and the atoms. Eager, and always in float64.

        The masses are integrals of `density`, and a warning says so if they do not add up to one.
        """
        if is_traced(self):
            raise ValueError("support() is eager; quantile(0) and quantile(1) are traceable edges")
        with jax.enable_x64(True):
            law = comparable_law(cast(self, jnp.float64))
            backend = choose(law, _work(law, _SUPPORT_POINTS))

            def answer(function: Callable[..., Result], *points: np.ndarray) -> Result:
                run = backend.on_host if backend.small else backend.run
                return run(_answer, law, points, function=function)

            return find_support(answer, fixed_batches=not backend.small)

    def stieltjes(self, z: Numbers) -> Inexact[Array, "..."]:
        r"""$g(z) = \operatorname{tr}(z - A)^{-1}$. At `x + 0j` it is the limit from above."""
        return ask(_transforms.stieltjes, self, as_points("z", z))

    def t_transform(self, z: Numbers) -> Inexact[Array, "..."]:
        r"""$t(z) = \operatorname{tr} A (z - A)^{-1} = z g(z) - 1$."""
        return ask(_transforms.t_transform, self, as_points("z", z))

    def zeta(self, t: Numbers) -> Inexact[Array, "..."]:
        r"""$\zeta(t)$, the inverse of `t_transform`, continued along the ray from $t = 0$."""
        return ask(_transforms.zeta, self, as_points("t", t))

    def r_transform(self, g: Numbers) -> Inexact[Array, "..."]:
        r"""$R(g)$, defined by $z = 1/g + R(g)$ and continued along the ray from $g = 0$."""
        return ask(_transforms.r_transform, self, as_points("g", g))

    def s_transform(self, t: Numbers) -> Inexact[Array, "..."]:
        r"""$S(t) = (1 + t) / (t\,\zeta(t))$. At $t = -\mathrm{df}_1$ it renormalizes the ridge."""
        return ask(_transforms.s_transform, self, as_points("t", t))

    def df1(self, ridge: Numbers) -> Float[Array, "..."]:
        r"""$\mathrm{df}_1(\lambda) = \operatorname{tr} A (A + \lambda)^{-1}$."""
        return ask(_transforms.df1, self, as_float("ridge", ridge, NON_NEGATIVE))

    def df2(self, ridge: Numbers) -> Float[Array, "..."]:
        r"""$\mathrm{df}_2(\lambda) = \operatorname{tr} A^2 (A + \lambda)^{-2}$."""
        return ask(_transforms.df2, self, as_float("ridge", ridge, NON_NEGATIVE))

    def moments(self, order: int) -> Float[Array, " order"]:
        r"""$\operatorname{tr} A, \operatorname{tr} A^2, \dots$, up to an `order` of at most 100."""
        return _moments(self.free_cumulants(order))

    def free_cumulants(self, order: int) -> Float[Array, " order"]:
        r"""$\kappa_1, \kappa_2, \dots$ in $R(g) = \sum_n \kappa_n g^{n-1}$, up to `order`."""
        order = as_count("order", order)
        if order > _HIGHEST_ORDER:
            raise ValueError(f"order must be at most {_HIGHEST_ORDER}, got {order}")
        return _cumulants(comparable_law(self) if is_traced(self) else self, order)

    def sample(
        self, key: PRNGKeyArray, size: int, *, batch: int | tuple[int, ...] = ()
    ) -> Float[Array, "*batch size size"]:
        """Real symmetric matrices with this law. Traceable where sizes and ratios are concrete.

        Args:
            key: A JAX random key.
            size: The number of rows. The other dimensions follow from the ratios, rounded.
            batch: The number, or shape, of independent draws, which form the leading axes.
        """
        size = as_count("size", size)
        shape = tuple(as_count("batch", count) for count in np.ravel(batch))
        _matrices.require_room(*shape, size, size)
        count, dtype = int(np.prod(shape)), common_dtype(self)

        def draw(law: AbstractLaw, key: keys.Key) -> Array:
            one = functools.partial(law._draw, size=size, dtype=dtype)
            drawn = xp.map(one, keys.split(key, count)) if shape else one(key)
            return ((drawn + drawn.mT) / 2).reshape(*shape, size, size)

        backend = choose((self, key), count * (size**2 + _WORK_PER_DRAW))
        if not (backend.small and keys.hashes_indices(key)):
            return draw(self, key)
        # Inside a caller's jit the draws must stay concrete.
        with jax.ensure_compile_time_eval():
            return backend.run(draw, self, key=keys.plain(key))

    def compress(self, ratio: ArrayLike) -> "AbstractLaw":
        r"""The law of $\Pi^\top A \Pi$, on a random subspace with `ratio` of the dimensions."""
        return Compression(self, as_scalar("ratio", ratio, FRACTION))

    def __add__(self, other: "AbstractLaw | ArrayLike") -> "AbstractLaw":
        if isinstance(other, AbstractLaw):
            return Sum(self, other)
        return Shift(self, _operand("a shift", other, FINITE))

    def __mul__(self, other: "AbstractLaw | ArrayLike") -> "AbstractLaw":
        if isinstance(other, AbstractLaw):
            return Product(self, other)
        return Scaling(self, _operand("a factor", other, _NON_ZERO))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "AbstractLaw":
        return self * -1

    def __sub__(self, other: "AbstractLaw | ArrayLike") -> "AbstractLaw":
        return self + -(other if isinstance(other, AbstractLaw) else _operand("a shift", other))

    def __rsub__(self, other: ArrayLike) -> "AbstractLaw":
        return -self + other

    def __truediv__(self, other: ArrayLike) -> "AbstractLaw":
        return self * (1 / _operand("a divisor", other, _NON_ZERO))

    def __repr__(self) -> str:
        if is_traced(self) or any(leaf.ndim > 1 for leaf in jax.tree.leaves(self)):
            return eqx.tree_pformat(self)
        return self._describe()

    @abc.abstractmethod
    def _node(self) -> AbstractNode:
        """The law in the solver's terms."""

    @abc.abstractmethod
    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        """One matrix, built from the definition and not from `_node`."""

    @abc.abstractmethod
    def _describe(self) -> str:
        """The expression that builds the law."""


class Sum(AbstractLaw):
    left: AbstractLaw
    right: AbstractLaw

    def _node(self) -> AbstractNode:
        return SumNode(self.left._node(), self.right._node())

    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        return xp.add(*_free_pair(self.left, self.right, key, size, dtype))

    def _describe(self) -> str:
        return f"({self.left!r} + {self.right!r})"


class Product(AbstractLaw):
    left: AbstractLaw
    right: AbstractLaw

    def __check_init__(self) -> None:
        if is_traced(self):
            return
        with jax.ensure_compile_time_eval():
            bounds = [float(ask(_lower_bound, law)) for law in (self.left, self.right)]
        if max(bounds) < 0:
            raise ValueError(
                "a free product needs one factor with no negative eigenvalues, but theirs may "
                f"reach {bounds[0]:g} and {bounds[1]:g}"
            )

    def _node(self) -> AbstractNode:
        return ProductNode(self.left._node(), self.right._node())

    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        pair = _free_pair(self.left, self.right, key, size, dtype)
        return _matrices.symmetric_product(*pair, ask(_is_positive, self.left))

    def _describe(self) -> str:
        return f"({self.left!r} * {self.right!r})"


class Scaling(AbstractLaw):
    law: AbstractLaw
    factor: Float[Array, ""]

    def _node(self) -> AbstractNode:
        factor = checked(self.factor, _NON_ZERO)
        return AffineNode(self.law._node(), factor, xp.zeros_like(factor))

    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        return self.factor * self.law._draw(key, size, dtype)

    def _describe(self) -> str:
        return f"{brief(self.factor)} * {self.law!r}"


class Shift(AbstractLaw):
    law: AbstractLaw
    shift: Float[Array, ""]

    def _node(self) -> AbstractNode:
        return AffineNode(self.law._node(), xp.ones_like(self.shift), self.shift)

    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        return self.law._draw(key, size, dtype) + self.shift * xp.eye(size, dtype=dtype)

    def _describe(self) -> str:
        return f"({self.law!r} + {brief(self.shift)})"


class Compression(AbstractLaw):
    law: AbstractLaw
    ratio: Float[Array, ""]

    def _node(self) -> AbstractNode:
        return CompressionNode(self.law._node(), checked(self.ratio, FRACTION))

    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        full = _matrices.scaled_size(size, self.ratio, -1)
        _matrices.require_room(full, full)
        matrix_key, subspace_key = keys.split(key)
        return _matrices.compressed(subspace_key, self.law._draw(matrix_key, full, dtype), size)

    def _describe(self) -> str:
        return f"({self.law!r}).compress({brief(self.ratio)})"


def as_points(name: str, value: Numbers) -> Array:
    """As `as_float`, for an argument that may be complex."""
    if not (jnp.iscomplexobj(value) if is_traced(value) else np.iscomplexobj(value)):
        return as_float(name, value, FINITE)
    return value if isinstance(value, jax.Array) else jnp.asarray(value)


def checked(value: Array, rule: Rule) -> Array:
    """The value, with NaN where a traced one breaks the rule."""
    return xp.add(*screen(value, rule))


def brief(value: Array) -> str:
    return np.array2string(
        np.asarray(value), formatter={"float": "{:.6g}".format}, separator=", ", threshold=8
    )


def ask(function: Callable[..., Result], law: AbstractLaw, *points: Array) -> Result:
    """function(node, *points), in the dtype that the law and the points share."""
    backend = choose((law, points), _work(law, sum(array.size for array in points)))
    law = law if backend.small else comparable_law(law)
    return backend.run(_answer, law, points, function=function)


@compiled(static=["function"])
def _answer(law: AbstractLaw, points: tuple[Array, ...], function: Callable[..., Result]) -> Result:
    return function(law._node(), *points)


def comparable_law(law: AbstractLaw) -> AbstractLaw:
    """For a program that holds any user's S-transform in it; see `comparable`."""

    def has_function(node: object) -> bool:
        return hasattr(node, "_comparable")

    return jax.tree.map(
        lambda x: x._comparable() if has_function(x) else x, law, is_leaf=has_function
    )


def _work(law: AbstractLaw, points: int) -> int:
    eigenvalues = max(map(np.size, jax.tree.leaves(law)))
    return points * (_WORK_PER_POINT + _WORK_PER_EIGENVALUE * eigenvalues)


@dispatched(static=["order"])
def _cumulants(law: AbstractLaw, order: int) -> Array:
    return law._node().cumulants(order)


_moments = dispatched()(moments_from_cumulants)


def _is_positive(node: AbstractNode) -> Array:
    return node.outline().lower >= 0


def _lower_bound(node: AbstractNode) -> Array:
    return node.outline().lower


def _operand(name: str, value: Numbers, rule: Rule = FINITE) -> Array:
    if isinstance(value, eqx.Module):
        raise ValueError(f"{name} must be a number; free.Discrete makes a law of a Spectrum")
    return as_scalar(name, value, rule)


def _free_pair(
    left: AbstractLaw, right: AbstractLaw, key: PRNGKeyArray, size: int, dtype: DTypeLike
) -> tuple[Array, Array]:
    left_key, right_key, rotation_key = keys.split(key, 3)
    rotated = _matrices.compressed(rotation_key, right._draw(right_key, size, dtype), size)
    return left._draw(left_key, size, dtype), rotated
