"""The equations of training, in the notation of `_theory/equations.py`.

**Two ridges.** Fit the same data at λ and λ′, and let ℓ = B + V. The mean product of the two fits'
errors splits as one fit's error does, with a divided difference for each derivative:

    bias            (κ ℓ′ - κ′ ℓ)/(κ - κ′)          a₂ = Δ(κ n/P) / Δ(κ - κ n/P)
    + var_features  (κ₁ℓ′ - κ₁′ℓ)/(κ₁ - κ₁′)        a₁ = Δ(κ₁ n₁/P) / Δλ

On the training set it is λλ′/κ₁κ₁′ times that on test points. A fit by gradient descent is a sum
of ridge fits (`contour.py`), so each of its errors is a quadratic form in the sum's weights.

**SGD** adds noise to each step, of covariance (r²/b)(training error × Σ̂ + ggᵀ), for the rate r, the
batch size b and the gradient g. That is exact for one pass over Gaussian features. The second
moment along an eigenvalue μ of Σ̂ then shrinks by q(μ) = (1 - rμ - rλ₀)² + r²μ²/b at each step, and
is fed by the training error. With T = Σₖ trainₖ / wᵏ⁺¹, and w = 1 + rz on the same contour,

    T = F / (1 - K),        K = (r²/b) Σ μ² / (w - q(μ))

where F is T without that feeding. In partial fractions these sums over μ are ridge fits again, at
the two λ = -μ that solve q(μ) = w. The test error is fed likewise, with Σ for one μ in K.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import divide, divide_or
from sdrm._backend.operations import matmul
from sdrm._theory.equations import Solution, errors
from sdrm._theory.problem import Problem
from sdrm._theory.solve import solve

# One array for each of `READINGS`, with the nodes along its last axis.
Fits = dict[str, Array]

PARTS = (
    "bias",
    "var_data",
    "var_features",
    "var_data_features",
    "var_data_noise",
    "var_data_features_noise",
)
TOTALS = ("excess_error", "train_error")
READINGS = (
    *PARTS,
    *TOTALS,
    *("kappa", "kappa_data", "equivalent_ridge", "dof_fit"),
    *("l", "a1", "a2", "kappa_n1", "kappa_n"),
)


class Outcome(NamedTuple):
    """The errors of runs, the status of their solves, and whether all or some draws diverge."""

    errors: dict[str, Array]
    status: Array
    diverged: Array
    marginal: Array


def fits_at(problem: Problem, ridges: Array) -> tuple[Fits, Array]:
    """The fits at complex ridges along a last axis, and the worst status among them."""
    found = solve(*problem, xp.moveaxis(ridges, -1, 0), READINGS, read_fit)
    status = found.pop("status")
    # A failed node must not spoil the gradients that other settings share.
    fits = {name: xp.moveaxis(xp.where(status == 0, x, 1), 0, -1) for name, x in found.items()}
    return fits, status.max(0)


def read_fit(solved: Solution) -> Fits:
    """What training needs of one ridge fit."""
    sampling, sums = solved.steps[-1], solved.sums
    unit = errors(solved._replace(noise=xp.ones_like(solved.noise)))
    per_sample = xp.where(solved.endless_samples, 0, divide(solved.n1, sampling.stage.units))
    return errors(solved) | {
        "l": sums.value("B") + sums.value("V") + solved.unlearnable,
        "a1": unit["var_data_noise"] + unit["var_data_features_noise"],
        "a2": unit["var_data_noise"],
        "kappa_n1": sampling.kappa * per_sample,
        "kappa_n": solved.kappa * (per_sample * divide(solved.n, solved.n1)),
    }


def descent_errors(
    fits: Fits, ridge: Array, noise: Array, weights: Array, fields: Sequence[str]
) -> dict[str, Array]:
    """The errors of 2 Re Σ weights × fits, for weights of shape (..., times, nodes)."""
    fits = fits | {"ridge": ridge, "clean": fits["bias"] + fits["var_features"]}
    rows = {name: x[..., None] for name, x in fits.items()}
    columns = {name: _mirrored(x)[..., None, :] for name, x in fits.items()}

    def pairs(kappa: str, clean: str, gained: str, ridge: str, a: str) -> tuple[Array, Array]:
        near = _near(rows[kappa], columns[kappa])
        crossed = rows[kappa] * columns["l"] - rows["l"] * columns[kappa]
        more, wider = (rows[x] - columns[x] for x in (gained, ridge))
        return (
            _quotient(crossed, rows[kappa] - columns[kappa], near, rows[clean], columns[clean]),
            _quotient(more, wider, near, rows[a], columns[a]),
        )

    def form(matrix: Array, weights: Array = weights) -> Array:
        return 2 * xp.sum(matmul(weights, matrix) * _mirrored(weights), -1).real

    clean, a1 = pairs("kappa_data", "clean", "kappa_n1", "ridge", "a1")
    excess = clean + a1 * (clean + noise[..., None])
    found = {"excess_error": form(excess)}
    if "train_error" in fields:
        shrunk = weights * divide(ridge, fits["kappa_data"])[..., None, :]
        found["train_error"] = form(excess + noise[..., None], shrunk)
    if "bias" in fields:
        bias, a2 = pairs("kappa", "bias", "kappa_n", "equivalent_ridge", "a2")
        found |= {
            "bias": form(bias),
            "var_data": form(a2 * bias),
            "var_features": form(clean - bias),
            "var_data_features": form(a1 * clean - a2 * bias),
            "var_data_noise": noise * form(a2),
            "var_data_features_noise": noise * form(a1 - a2),
        }
    return found


def _mirrored(x: Array) -> Array:
    return xp.concatenate([x, x.conj()], -1)


def _near(a: Array, b: Array, slack: float = 1) -> Array:
    """Where a divided difference would lose more digits than the mean of two derivatives does."""
    a, b = xp.stop_gradient((a, b))
    gap, reach = a - b, slack * float(xp.finfo(a.dtype).eps) ** (1 / 3) * abs(a)
    return (abs(gap.real) <= reach) & (abs(gap.imag) <= reach)


def _quotient(above: Array, below: Array, near: Array, first: Array, second: Array) -> Array:
    """A divided difference, given the derivative at each of its two ends."""
    near = (near & _near(first, second, 8)) | (below == 0)
    return xp.where(near, (first + second) / 2, divide(above, xp.where(near, 1, below)))


def second_moment_factor(
    eigenvalue: Array, ridge: Array, rate: Array, batch: Array | float
) -> Array:
    """q(μ)."""
    return (1 - rate * (eigenvalue + ridge)) ** 2 + (rate * eigenvalue) ** 2 / batch


def sgd_ridges(z: Array, ridge: Array, rate: Array, batch: Array) -> tuple[Array, Array]:
    """The two λ at which q(-λ) = 1 + rz: one beyond the spectrum, and one near λ₀ + z/2."""
    decay, curvature = rate * ridge, 1 + 1 / batch
    level = z + ridge * (2 - decay)
    root = xp.sqrt((1 - decay) ** 2 + curvature * rate * level)
    far = -(1 - decay + root)
    # At z = 0 it is real, and must be told from which side to come.
    far = far + xp.where(far.imag == 0, far * (-1j * float(xp.finfo(rate.dtype).eps)), 0)
    return divide(far, curvature * rate), -level / far


def sgd_feedback(
    fits: Sequence[Fits], ridges: Sequence[Array], batch: Array
) -> tuple[Array, Array]:
    """K for the training error and for the test error, from the fits at `sgd_ridges`."""
    far, near = fits
    per_gap = divide(1 / (batch + 1), ridges[1] - ridges[0])
    return (
        (ridges[0] * far["dof_fit"] - ridges[1] * near["dof_fit"]) * per_gap,
        (far["kappa_data"] * far["dof_fit"] - near["kappa_data"] * near["dof_fit"]) * per_gap,
    )


def sgd_forcing(
    fits: Sequence[Fits],
    ridges: Sequence[Array],
    z: Array,
    ridge: Array,
    noise: Array,
    rate: Array,
    batch: Array,
) -> Array:
    """rz × F, from the fits at `sgd_ridges` and at λ₀ + z. At z = 0 it is the final value."""
    # The labels' power along each μ, summed against 1/(μ + λ), is (σ² + ℓ)/κ₁.
    kappas, ridges = [rate * x["kappa_data"] for x in fits], [rate * x for x in ridges]
    sums = [divide_or(noise + x["l"], kappa, 0.0) for x, kappa in zip(fits, kappas, strict=True)]
    both = divide(sums[0] - sums[1], ridges[1] - ridges[0])
    slopes = (
        divide_or(divide_or(noise + fits[i]["excess_error"], kappas[i], 0.0), kappas[i], 0.0)
        for i in (1, 2)
    )
    near = _near(kappas[1], kappas[2])
    inner = _quotient(sums[1] - sums[2], ridges[2] - ridges[1], near, *slopes)
    all_three = divide(inner - both, ridges[0] - ridges[2])
    x, decay = rate * z, rate * ridge
    pulled = 2 * decay * (x + decay)
    forcing = -((x + decay**2 - pulled) * both + pulled * (1 + x) * all_three) / (1 + 1 / batch)
    return xp.where(x + decay == 0, fits[2]["train_error"], forcing)
