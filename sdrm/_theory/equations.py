"""The theory's equations. Numbers in brackets are those of Atanasov, Zavatone-Veth and Pehlevan
(2024), arXiv:2405.00592. Traces are not normalized, so the dimension D may be infinite.

**The task** has eigenvalues η with multiplicities m, target power p and label noise σ². At a
renormalized ridge κ (the paper's κ₂) it is read through a few sums, listed in `_numerics/sums.py`:

    n  = Σ m η/(η+κ)       the modes learned, D df₁        B = Σ p κ²/(η+κ)²      -κ² tf₁′
    n₂ = Σ m η²/(η+κ)²     D df₂                           V = Σ p ηκ/(η+κ)²      κ tf₂
    u  = n - n₂            the modes partly learned

**The chain.** Each random matrix, from the input onward, is a stage that maps (κ, n) to (κ′, n′),
where κ/κ′ is its S-transform (187-193). The last stage draws the P samples: (κ₁, n₁) enter it, and
the ridge λ leaves it (120). So every model is one equation for κ, which `chain.py` solves.

**The errors** are then one line. With L = σ² + B + V, for independent samples,

    test error = L dκ₁/dλ - κ₁ dL/dλ            training error = (λ/κ₁)² × test error

`errors` takes these derivatives by hand, and splits the result into bias and variances.

**Glossary.** Near an interpolation peak N - n cancels, and all its digits with it. So nothing here
subtracts: the solver hands each stage the fractions below, and the rest adds and multiplies.

    f        1 - n/N, the fraction of a stage's N directions that is unused
    f_noise  the fraction that the stage's own noise takes, so that n′ = n + N f_noise
    f_left   f - f_noise
    t        1/(S f), so that κ′ = κ t f_left; unlike S it is finite at f = 0
    e        d log(t f) / d log f, which is 1 for white weights
    gap      1/n - 1/rank, for a spectrum
"""

from typing import NamedTuple

from jaxtyping import Array, PyTree

from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import divide, divide_or, shares
from sdrm._model.stages import (
    AbstractStage,
    FreeStage,
    OrthogonalStage,
    PolynomialStage,
    StructuredStage,
    UnevenNoiseStage,
)
from sdrm._numerics.sums import ScaledSums


class Step(NamedTuple):
    """One stage of a chain, with what enters it."""

    stage: AbstractStage
    kappa: Array
    f: Array
    f_left: Array
    # The unused fraction of the rank. It differs from f if noise fills columns of zero weight.
    f_rank: Array
    # The sums of the stage's own spectrum, at the ridge z where that also has n modes learned.
    own: ScaledSums | None
    shared: PyTree = None  # the stage's, which the solver holds apart

    @property
    def t(self) -> Array:
        match self.stage:
            case StructuredStage() as stage:
                # κ′ = v κ n z, for weights of variance v whose columns have a spectrum (216-220).
                assert self.own is not None
                z_per_gap = divide(divide(self.own.unit, stage.own_trace), self.own.scaled["gap"])
                return stage.gain * z_per_gap * self._rank_share
            case OrthogonalStage() as stage:
                # κ′ = κ (N - n)/(M - n), for N orthonormal columns in M dimensions (213-215).
                return divide(xp.ones_like(self.f), stage.spare + self.f)
            case FreeStage() as stage:
                # κ′ = κ / S(-n/M), for any law of FFᵀ on M dimensions (187-193).
                return stage.curve(self.shared, self.f)[0] / xp.where(stage.pinched, 1, self.f)
            case stage:
                # κ′ = κ v (N - n), for white weights (187-212) and for independent samples (120).
                return stage.gain

    @property
    def e(self) -> Array:
        match self.stage:
            case StructuredStage() as stage:
                assert self.own is not None
                n2, gap, u = (self.own.scaled[name] for name in ("n2", "gap", "u"))
                return divide(divide(n2 * gap, u), self._rank_share) * (stage.units / stage.stretch)
            case OrthogonalStage() as stage:
                return divide_or(stage.spare, stage.spare + self.f, 0.0)
            case FreeStage() as stage:
                value, slope = stage.curve(self.shared, self.f)
                return stage.pinched + self.f * divide(slope, value)
            case _:
                return xp.ones_like(self.f)

    @property
    def f_noise(self) -> Array:
        """Noise of variance ξ in each feature is taken from the ridge: κ′ = κ t f - ξ (264-269)."""
        return self._noise()[0]

    @property
    def noise_response(self) -> Array:
        """-d f_noise / d log κ, which is f_noise itself for white noise."""
        return self._noise()[1]

    @property
    def next_kappa(self) -> Array:
        return self.kappa * (self.t * self.f_left)

    def _noise(self) -> tuple[Array, Array]:
        assert self.stage.noise is not None
        white = divide_or(self.stage.noise, self.kappa * self.t, 0.0)
        match self.stage:
            case PolynomialStage() as stage:
                # Each degree is an eigenspace with no target, of which the fit leaves the share b.
                left = [(x, shares(dim, x * white * stage.width)[0]) for x, dim in stage.degrees]
                f_noise, response = (sum((x * b**i for x, b in left), stage.rest) for i in (1, 2))
                return white * f_noise, white * response
            case UnevenNoiseStage() as stage:
                # f_noise is df₁ of the noise's covariance, at z = κ′ + v κ n (258, 264-269).
                mean = stage.own.trace / stage.own.dim
                z = divide_or(self.f_left + (1 - self.f), white, 1.0) * mean
                own = self.shared.at(z, stage.member, ("n", "unlearned", "u"))
                n, left = own.value("n"), own.value("unlearned") + (stage.own.dim - stage.own.rank)
                f_noise = white * divide(z * n, mean * left)
                bend = 1 - divide(own.value("u") * stage.own.dim, n * left)
                return f_noise, f_noise * (1 - bend) * divide(left, left + bend * n)
            case _:
                return white, white

    @property
    def _rank_share(self) -> Array:
        if self.stage.noise is None:
            return xp.ones_like(self.f)
        return xp.where(self.stage.units > self.stage.rank, divide_or(self.f_rank, self.f, 1.0), 1)


def enter(
    stage: AbstractStage, kappa: Array, n: Array, own: ScaledSums | None = None
) -> tuple[Step, Array]:
    """The step that κ and n take through a stage, and the n that leaves it.

    This subtracts, so it is for walking a chain forwards from a given κ, away from any peak.
    """
    f = 1 - divide(n, stage.units)
    step = Step(stage, kappa, f, f, 1 - divide(n, stage.rank), own)
    if stage.noise is None:
        return step, n
    return step._replace(f_left=f - step.f_noise), n + stage.units * step.f_noise


def plain_test_error(steps: list[Step], u: Array, bias_and_noise: Array, spread: Array) -> Array:
    """`errors`' total alone, off the peak and for independent samples, from u, B + σ² and V."""
    (u1, one_minus_rho, _), sampling = through_layers(steps[:-1], u), steps[-1]
    return (bias_and_noise + one_minus_rho * spread) / (sampling.f + u1 / sampling.stage.units)


class Solution(NamedTuple):
    """A solved chain. The last step draws the samples, so its `kappa` is κ₁."""

    kappa: Array
    n: Array
    n1: Array
    steps: list[Step]
    sums: ScaledSums
    noise: Array  # σ²
    unlearnable: Array  # the power on zero eigenvalues
    ties: Array  # how many layers a ridgeless fit uses up
    endless_samples: Array
    endless_widths: Array


def errors(solved: Solution) -> dict[str, Array]:
    """Every field of `Prediction` but the status, and the infinite ensemble's equivalent ridge.

    With γ₂ = n₂/P, and γ₁ the same for the last features, the excess error is (123, 221-236)

        E_g = (B + (1 - ρ) V + γ₁ σ²) / (1 - γ₁),        ρ = d log κ / d log κ₁
    """
    sums, sampling, noise = solved.sums, solved.steps[-1], solved.noise
    n2, bias = sums.value("n2"), sums.value("B") + solved.unlearnable
    u1, one_minus_rho, added_n2 = through_layers(solved.steps[:-1], sums.value("u"))
    var_features = xp.where(solved.endless_widths, 0, one_minus_rho) * sums.value("V")

    # 1/P; for correlated samples, their own n₂ over n₁².
    stage = sampling.stage
    per_sample = divide(xp.ones_like(stage.units), stage.units)
    if sampling.own is not None and isinstance(stage, StructuredStage):
        per_sample = divide(divide(sampling.own.value("n2") * stage.stretch, solved.n1), solved.n1)
    weight = xp.where(solved.endless_samples, 0, per_sample)
    gamma2, gamma_step = n2 * weight, added_n2 * weight
    gamma1 = gamma2 + gamma_step
    unused_samples = divide(sampling.f * stage.units, sampling.e)  # P - n₁
    one_minus_gamma1 = (unused_samples + u1) * per_sample
    one_minus_gamma2 = one_minus_gamma1 + gamma_step

    # With aᵢ = γᵢ/(1 - γᵢ): the data multiply each other term by a₂, and with the features by a₁.
    over1, over2 = (
        divide_or(xp.ones_like(x), x, 0.0) for x in (one_minus_gamma1, one_minus_gamma2)
    )
    a2, a1_minus_a2 = gamma2 * over2, gamma_step * over2 * over1
    a1_var_features = gamma1 * var_features * over1

    # On the interpolation peak 1 - γ = 0, and each term is infinite or has a limit.
    peak1, peak2 = xp.zeros_like(one_minus_gamma1 == 0), one_minus_gamma2 == 0
    if solved.steps[:-1]:
        peak1 = (one_minus_gamma1 == 0) & ((solved.ties > 0) | ~peak2)
        limits = _limits_at_full_rank(solved)
        a1_minus_a2 = xp.where(peak2, limits[0], a1_minus_a2)
        a1_var_features = xp.where(peak2, limits[1], a1_var_features)

    variances = {
        "var_data": _infinite(peak2, bias, a2 * bias),
        "var_features": var_features,
        "var_data_features": _infinite(
            peak1, bias + var_features, a1_minus_a2 * bias + a1_var_features
        ),
        "var_data_noise": _infinite(peak2, noise, a2 * noise),
        "var_data_features_noise": _infinite(peak1, noise, a1_minus_a2 * noise),
    }
    excess = sum(variances.values(), bias)
    # (λ/κ₁)² × test error (138), in a form that holds on the peak and for correlated samples.
    shrinkage = sampling.t * sampling.f_left * (unused_samples * per_sample * over1)
    return {
        "excess_error": excess,
        "test_error": excess + noise,
        "train_error": shrinkage * (bias + var_features + noise),
        "bias": bias,
        **variances,
        "kappa": solved.kappa,
        "kappa_data": sampling.kappa,
        "dof1": solved.n,
        "dof2": n2,
        "dof_fit": solved.n1,
        "gamma1": gamma1,
        "gamma2": gamma2,
        # κ (1 - n/P): infinitely many draws of the features act as plain ridge at this λ (290).
        "equivalent_ridge": solved.kappa * (sampling.f + divide(solved.n1 - solved.n, stage.units)),
    }


def through_layers(layers: list[Step], u: Array) -> tuple[Array, Array, Array]:
    """Differentiates each stage's map in turn, starting from the task's u = -dn / d log κ.

    Returns the last features' u, 1 - ρ, and their n₂ less the task's.
    """
    rho, one_minus_rho, added_n2 = 1.0, xp.zeros_like(u), xp.zeros_like(u)
    for layer in layers:
        e, width = layer.e, layer.stage.units
        growth = e * divide(u, width)  # d log(κ′/κ) / d log κ, times f
        if layer.stage.noise is None:
            passed, stopped = shares(layer.f, growth)  # d log κ / d log κ′, and 1 less that
            added_n2, u = added_n2 + stopped * u, passed * u
        else:
            f_noise, response = layer.f_noise, layer.noise_response
            passed, stopped = shares(layer.f_left, response + growth)
            clean, noisy = shares(layer.f_left, response)
            mixed = u * (1 + clean + e * noisy) + response * width
            whole = layer.f_left + response + growth
            added_n2 = added_n2 + divide_or(growth * u + response * mixed, whole, 0.0)
            added_n2 = added_n2 + (f_noise - response) * width
            u = passed * (response * width + u * (clean + e * noisy))
        rho, one_minus_rho = rho * passed, one_minus_rho + rho * stopped
    return u, one_minus_rho, added_n2


def _limits_at_full_rank(solved: Solution) -> tuple[Array, Array]:
    """a₁ - a₂ and a₁ × var_features, which read 0/0 as λ → 0 when P equals the task's rank."""
    softness = sum(divide_or(x.e, x.f * x.stage.units, 0.0) for x in solved.steps[:-1])
    v_per_u = divide_or(solved.sums.scaled["V"], solved.sums.scaled["u"], 0.0)
    return solved.n * softness / 4, solved.n * v_per_u * solved.ties / (solved.ties + 2)


def _infinite(on_peak: Array, source: Array, value: Array) -> Array:
    return xp.where(on_peak & (source.real > 0), xp.inf, value)
