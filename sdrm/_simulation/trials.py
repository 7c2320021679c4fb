"""Trials of crossed fits, and their analysis of variance."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from sdrm._model.model import Model, stages_of
from sdrm._numerics.arguments import NON_NEGATIVE, screen
from sdrm._numerics.samplers import Sampler
from sdrm._simulation.problems import Sizes, fitter


class Plan(NamedTuple):
    """The static part of a simulation."""

    sizes: Sizes
    trials: int
    decompose: bool
    entries: Sampler


@jax.jit(static_argnums=0)
def run_trials(
    plan: Plan, model: Model, ridges: Array, noises: Array, key: PRNGKeyArray
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Means and standard errors at each pair of ridge and noise, for a model of scalars."""
    ridges, ridge_fault = screen(ridges, NON_NEGATIVE)
    fault = sum(stages_of(model)[2], ridge_fault + screen(noises, NON_NEGATIVE)[1])
    # One at a time: a trial is already large enough to fill a device, and memory stays flat.
    trial = jax.checkpoint(lambda key: _trial(plan, model, ridges, noises, key))
    results = jax.lax.map(trial, jax.random.split(key, plan.trials))
    return (
        {name: values.mean(0) + fault for name, values in results.items()},
        {
            name: values.std(0, ddof=1) / plan.trials**0.5 + fault
            for name, values in results.items()
        },
    )


def _trial(
    plan: Plan, model: Model, ridges: Array, noises: Array, key: PRNGKeyArray
) -> dict[str, Array]:
    test_key, data_key, feature_key = jax.random.split(key, 3)
    fit, unseen = fitter(model, plan.sizes, plan.entries, test_key)
    data_sets = 2 if plan.decompose else 1
    feature_draws = data_sets if plan.sizes.widths else 1

    def one_fit(pair: Array) -> tuple[Array, Array, dict[str, Array]]:
        keys = jax.random.fold_in(data_key, pair[0]), jax.random.fold_in(feature_key, pair[1])
        (clean, noisy), shared, private = fit(*keys, ridges)
        # Averaged over the label noise and its negative, a squared error is the sum of two parts.
        own = {
            "train_error": clean.train_error(ridges) + noises * noisy.train_error(ridges),
            "gcv": clean.gcv(ridges) + noises * noisy.gcv(ridges),
            "kappa_data": clean.kappa(ridges),
            "dof_fit": clean.degrees_of_freedom(ridges),
        }
        return shared, private, own

    pairs = jnp.asarray([(i, j) for i in range(data_sets) for j in range(feature_draws)])
    shared, private, own = jax.tree.map(
        lambda x: x.reshape(data_sets, feature_draws, *x.shape[1:]), jax.lax.map(one_fit, pairs)
    )

    def overlap(errors: Array, *redrawn: int) -> Array:
        """The mean inner product of the errors of two fits that differ on those axes."""
        return jnp.sum(errors * jnp.flip(errors, redrawn), 2).mean((0, 1)).T

    same, same_noise = overlap(shared) + overlap(private)
    excess = same + unseen + noises * same_noise
    results = {name: values.mean((0, 1)) for name, values in own.items()}
    results |= {"excess_error": excess, "test_error": excess + noises}
    if not plan.decompose:
        return results
    neither = overlap(shared, 0, 1)[0]
    same_features = (overlap(shared, 0) + overlap(private, 0))[0]
    same_data, same_data_noise = overlap(shared, 1)
    return results | {
        "bias": neither + unseen,
        "var_data": same_data - neither,
        "var_features": same_features - neither,
        "var_data_features": (same - same_data) - (same_features - neither),
        "var_data_noise": noises * same_data_noise,
        "var_data_features_noise": noises * (same_noise - same_data_noise),
    }
