"""A law's transforms, at real or complex points. Real points give real values, or NaN."""

from collections.abc import Callable

from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.derivatives import analytic_jvp
from sdrm._backend.rules import NON_NEGATIVE, screen
from sdrm.free._continuation import FAR, Ray, descend, differentiable, in_blocks, solve
from sdrm.free._nodes import AbstractNode, Outline, Point, inverse, mass_at

# Near zero R is a polynomial of this many terms: at zero itself the solution is at infinity.
_SERIES_TERMS = 3
_STEP = 1e-8


def stieltjes(node: AbstractNode, z: Array) -> Array:
    def read(point: Point, z: Array) -> Array:
        # Beside an atom at zero, g has the round-off of a cancellation in z, but t does not.
        by_t = (abs(1 + point.t) > 2**-10) & (z != 0)
        return xp.where(by_t, (1 + point.t) * inverse(xp.where(by_t, z, 1)), point.g)

    return _forward(read, node, z)


def t_transform(node: AbstractNode, z: Array) -> Array:
    return _forward(lambda point, _: point.t, node, z)


def df1(node: AbstractNode, ridge: Array) -> Array:
    ridge, fault = screen(ridge, NON_NEGATIVE)
    return _ridgeless_limit(node, ridge, -t_transform(node, -ridge)) + fault


def df2(node: AbstractNode, ridge: Array) -> Array:
    ridge, fault = screen(ridge, NON_NEGATIVE)
    t, change = analytic_jvp(lambda z: t_transform(node, z), -ridge, _STEP)
    return _ridgeless_limit(node, ridge, -(t + change)) + fault


def r_transform(node: AbstractNode, g: Array) -> Array:
    outline = xp.stop_gradient(node).outline()
    small = abs(g) * outline.radius < _series_reach(g)
    reciprocal = inverse(xp.where(small, 1 / (FAR * outline.radius), g))
    solved = _inverse(_reciprocal_g, _argument_from_g, node, reciprocal, FAR * outline.radius)
    series = xp.polyval(node.cumulants(_SERIES_TERMS)[::-1], xp.where(small, g, 0))
    return xp.where(small, series, solved)


def s_transform(node: AbstractNode, t: Array) -> Array:
    outline = xp.stop_gradient(node).outline()
    reach = _series_reach(t) * (outline.mean / outline.radius) ** 2
    small = abs(t) < reach
    # Beyond this 1 / t, z is far from the support whether the mean or the variance leads.
    far_z = 2 * FAR * outline.radius
    far = xp.minimum(far_z / abs(outline.mean), (far_z / outline.deviation) ** 2)
    reciprocal = inverse(xp.where(small, 1 / far, t))
    solved = _inverse(_reciprocal_t, _argument_from_t, node, reciprocal, far)

    cumulants = xp.where(reach > 0, node.cumulants(_SERIES_TERMS), 1)
    t, series = xp.where(small, t, 0), cumulants[0]
    for _ in range(_SERIES_TERMS):
        series = xp.polyval(cumulants[::-1], t * inverse(series))
    return inverse(xp.where(small, series, solved))


def zeta(node: AbstractNode, t: Array) -> Array:
    return (1 + t) * inverse(t * s_transform(node, t))


def at_points(read: Callable[..., Array], node: AbstractNode, z: Array) -> Array:
    """read(solution, z) for z in either half-plane, by symmetry. Real z in a bulk gives NaN."""

    def evaluate(z: Array) -> Array:
        below = z.imag < 0
        upper = xp.where(below, z.conj(), z).astype(xp.result_type(z, 1j))
        solution = solve(node, upper)
        value = read(solution, upper) * solution.mark
        if xp.iscomplexobj(z):
            return xp.where(below, value.conj(), value)
        return value.real * xp.where(solution.in_bulk & (z != 0), xp.nan, 1)

    return in_blocks(evaluate, node, z)


def _forward(read: Callable[[Point, Array], Array], node: AbstractNode, z: Array) -> Array:
    return at_points(lambda solution, z: read(solution.point, z), node, z)


def _ridgeless_limit(node: AbstractNode, ridge: Array, solved: Array) -> Array:
    """The rank at zero ridge, where a hard edge makes the solve approach it too slowly."""
    rank = 1 - mass_at(node.atoms(), 0)
    return solved + xp.stop_gradient(xp.where(ridge == 0, rank - solved, 0))


def _inverse(
    quantity: Callable[[Point], Array],
    distant_z: Callable[[Outline, Array], Array],
    node: AbstractNode,
    target: Array,
    far: Array,
) -> Array:
    """`Point.r` where `quantity` equals the target, continued from where both are large."""

    def evaluate(target: Array) -> Array:
        goal = target.astype(xp.result_type(target, 1j))
        frozen, end = xp.stop_gradient((node, goal))
        ray = Ray(end, end / abs(end), far + abs(end))
        start = frozen.start(distant_z(frozen.outline(), end + ray.direction * ray.top))
        last, mark = descend(lambda point: (quantity(point), point.exterior), frozen, ray, start)
        unknowns = differentiable(quantity, node, goal, last.toward(0))
        r = node.point(iter(unknowns)).r * mark
        return r if xp.iscomplexobj(target) else r.real * xp.where(r.imag == 0, 1, xp.nan)

    return in_blocks(evaluate, node, target)


def _reciprocal_g(point: Point) -> Array:
    return inverse(point.g)


def _reciprocal_t(point: Point) -> Array:
    return inverse(point.t)


def _argument_from_g(outline: Outline, reciprocal: Array) -> Array:
    return reciprocal + outline.distant_r(reciprocal + outline.mean)


def _argument_from_t(outline: Outline, reciprocal: Array) -> Array:
    """The root of t = m₁ / z + m₂ / z² that continues m₁ / t, or the principal one if m₁ = 0."""
    linear = outline.mean * reciprocal / (2 * outline.radius)
    second = (xp.hypot(outline.mean, outline.deviation) / outline.radius) ** 2
    root = xp.sqrt(linear**2 + second * reciprocal)
    return outline.radius * (linear + xp.where((root * linear.conj()).real < 0, -root, root))


def _series_reach(like: Array) -> float:
    return float(xp.finfo(like.dtype).eps) ** (1 / _SERIES_TERMS) / 4
