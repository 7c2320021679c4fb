"""The errors and their decomposition, from a solved chain, in positive terms only."""

import jax.numpy as jnp
from jaxtyping import Array

from sdrm._model.stages import StructuredStage
from sdrm._numerics.arithmetic import divide, divide_or, shares
from sdrm._numerics.sums import LiftedSums
from sdrm._theory.chain import Chain, Solution


def errors(chain: Chain, solved: Solution, noise: Array, unlearnable: Array) -> dict[str, Array]:
    """Every field of `Prediction` but the status, and the infinite ensemble's equivalent ridge."""
    sums = chain.task.at(solved.kappa)
    bias = sums.bias * sums.lift * sums.lift + unlearnable
    partial, lost, extra = _through_layers(solved, sums.partial * sums.lift)
    var_features = lost * (sums.spread * sums.lift)

    stage, link, count = chain.stages[-1], solved.links[-1], solved.counts[-1]
    coupling = divide(jnp.ones_like(link.units), link.units)
    if link.sums is not None:
        assert isinstance(stage, StructuredStage)
        coupling = divide(divide(link.sums.dof2 * stage.stretch, count), count)
    gamma2, gamma_gap = sums.dof2 * coupling, extra * coupling
    own = divide(link.free * link.units, link.stiffness)
    # 1 - γ₁ and 1 - γ₂, which vanish on the interpolation peak.
    margin1 = (own + partial) * coupling
    margin2 = margin1 + gamma_gap
    boost1, boost2 = (divide_or(jnp.ones_like(x), x, 0.0) for x in (margin1, margin2))
    odds2, odds_gap = gamma2 * boost2, gamma_gap * boost2 * boost1
    interaction = (gamma2 + gamma_gap) * var_features * boost1

    peak, double_peak = margin1 == 0, margin2 == 0
    diverges = jnp.zeros_like(peak)
    if solved.links[:-1]:
        narrow, odds_limit, interaction_limit = _limits_at_full_rank(solved, sums)
        diverges = peak & (narrow | ~double_peak)
        odds_gap = jnp.where(double_peak, odds_limit, odds_gap)
        interaction = jnp.where(double_peak, interaction_limit, interaction)

    def infinite(where: Array, power: Array, value: Array) -> Array:
        return jnp.where(where & (power > 0), jnp.inf, value)

    variances = {
        "var_data": infinite(double_peak, bias, odds2 * bias),
        "var_features": var_features,
        "var_data_features": infinite(diverges, bias + var_features, odds_gap * bias + interaction),
        "var_data_noise": infinite(double_peak, noise, odds2 * noise),
        "var_data_features_noise": infinite(diverges, noise, odds_gap * noise),
    }
    excess = sum(variances.values(), bias)
    # This is (λ/κ₁)² times the test error, in a form that also holds for correlated samples.
    train = link.factor * (own * coupling * boost1) * (bias + var_features + noise)
    unused = link.free + divide(count - solved.counts[0], link.units)
    return {
        "excess_error": excess,
        "test_error": excess + noise,
        "train_error": train,
        "bias": bias,
        **variances,
        "kappa": solved.kappa,
        "kappa_data": link.ridge,
        "dof1": solved.counts[0],
        "dof2": sums.dof2,
        "dof_fit": count,
        "gamma1": gamma2 + gamma_gap,
        "gamma2": gamma2,
        "equivalent_ridge": solved.kappa * unused,
    }


def _through_layers(solved: Solution, partial: Array) -> tuple[Array, Array, Array]:
    """For the last features: n - n₂; 1 - d log κ / d log κ₁; and their n₂ less the task's."""
    kept, lost, extra = 1.0, jnp.zeros_like(partial), jnp.zeros_like(partial)
    for link in solved.links[:-1]:
        stiff = link.stiffness * divide(partial, link.units)
        if link.added is None:
            passed, stopped = shares(link.free, stiff)
            extra, partial = extra + stopped * partial, passed * partial
        else:
            passed, stopped = shares(link.left, link.added + stiff)
            clean, noisy = shares(link.left, link.added)
            added, per_free = link.added * link.units, link.free + stiff
            mixed = partial * (1 + clean + link.stiffness * noisy) + added
            extra = extra + divide_or(stiff * partial + link.added * mixed, per_free, 0.0)
            partial = passed * (added + partial * (clean + link.stiffness * noisy))
        kept, lost = kept * passed, lost + kept * stopped
    return partial, lost, extra


def _limits_at_full_rank(solved: Solution, sums: LiftedSums) -> tuple[Array, Array, Array]:
    """The 0/0 terms at zero ridge when the samples equal the task's rank, as the ridge vanishes.

    Returns whether a layer ties with them too, γ₁/(1 - γ₁) - γ₂/(1 - γ₂) if none does, and
    γ₁/(1 - γ₁) × var_features.
    """
    layers, count = solved.links[:-1], solved.counts[0]
    ties = sum(tight.astype(count.dtype) for tight in solved.tight[:-1])
    softness = sum(divide_or(link.stiffness, link.free * link.units, 0.0) for link in layers)
    interaction = count * divide_or(sums.spread, sums.partial, 0.0) * ties / (ties + 2)
    return jnp.asarray(ties > 0), count * softness / 4, interaction
