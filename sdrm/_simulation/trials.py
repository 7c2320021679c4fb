"""Trials of crossed fits, their analysis of variance, and their batches."""

from typing import NamedTuple

import equinox as eqx
from jaxtyping import Array, PyTree

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.chunks import map_rows
from sdrm._simulation.problem import AbstractLearner, AbstractProblem, Errors, Statistics


class Batching(NamedTuple):
    """How many trials there are, and how many of their fits may be held at once."""

    trials: int
    decompose: bool
    fits_at_once: int = 1


def crossing(problem: AbstractProblem, decompose: bool) -> tuple[int, int]:
    """The number of draws of the features, and of data sets, in one trial."""
    return 1 + (decompose and bool(problem.widths)), 1 + decompose


def run_trials(
    problem: AbstractProblem, learner: AbstractLearner, key: keys.Key, batching: Batching
) -> Statistics:
    """Each trial's statistics, of shape (trials, settings, 2). No draw depends on the batches."""
    draws, data_sets = crossing(problem, batching.decompose)
    batch = batching.fits_at_once // (draws * data_sets)

    def trial(key: keys.Key) -> Statistics:
        return _trial(problem, learner, key, batching.decompose, 4 if batch else 1)

    return map_rows(trial, keys.split(key, batching.trials), batch)


compiled_trials = eqx.filter_jit(run_trials)


def _trial(
    problem: AbstractProblem, learner: AbstractLearner, key: keys.Key, decompose: bool, most: int
) -> Statistics:
    test_key, data_key, feature_key = keys.split(key, 3)
    draws, data_sets = crossing(problem, decompose)
    tests = problem.draw_tests(test_key)
    data = map_rows(
        lambda index: problem.draw_data(keys.fold_in(data_key, index), tests),
        xp.arange(data_sets),
        most,
    )

    def with_features(index: Array) -> tuple[Errors, Statistics]:
        features = problem.draw_features(keys.fold_in(feature_key, index), tests)

        def fit(data: PyTree) -> tuple[Errors, Statistics]:
            coefficients, own = learner.train(problem, data, features, keys.fold_in(key, 3))
            own = own | problem.observe(coefficients, data, features)
            return problem.errors(coefficients, data, features), own

        return map_rows(fit, data, most)

    errors, own = map_rows(with_features, xp.arange(draws), most)
    unseen = xp.stack([problem.unseen, xp.zeros_like(problem.unseen)])
    means = {name: values.mean((0, 1)) for name, values in own.items()}
    return means | _analysis_of_variance(errors, unseen, decompose)


def _analysis_of_variance(errors: Errors, unseen: Array, decompose: bool) -> Statistics:
    """From the errors of every fit, with the features along axis 0 and the data along axis 1."""

    def overlap(errors: Array, *redrawn: int) -> Array:
        """The mean inner product of the errors of two fits that differ on those axes."""
        return xp.sum(errors * xp.flip(errors, redrawn), 2).mean((0, 1))

    shared, private = errors
    same = overlap(shared) + overlap(private)
    if not decompose:
        return {"excess_error": same + unseen}
    # The label noise is part of a data set, so it adds nothing where the data differ.
    clean, noisy = xp.eye(2, dtype=same.dtype)
    neither, same_data = overlap(shared, 0, 1), overlap(shared, 0)
    same_features = overlap(shared, 1) + overlap(private, 1)
    return {
        "excess_error": same + unseen,
        "bias": clean * neither + unseen,
        "var_data": clean * (same_data - neither),
        "var_features": clean * (same_features - neither),
        "var_data_features": clean * ((same - same_data) - (same_features - neither)),
        "var_data_noise": noisy * same_data,
        "var_data_features_noise": noisy * (same - same_data),
    }
