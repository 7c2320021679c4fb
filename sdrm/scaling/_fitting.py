"""Fitting one law to a table of runs."""

import warnings
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from sdrm._numerics.arguments import Rule, as_count, require
from sdrm._numerics.bootstrap import as_key
from sdrm.scaling._diagnostics import at_bounds, confounding, undetermined
from sdrm.scaling._law_fit import LawFit
from sdrm.scaling._laws import AbstractLaw, BrokenPowerLaw, Chinchilla, Kaplan, PowerLaw
from sdrm.scaling._runs import Runs, as_number
from sdrm.scaling._solving import Problem
from sdrm.scaling._surface import RandomFeatures

HUBER = 1e-3
_MAX_RESAMPLES = 100_000


def fit_law(law: AbstractLaw, runs: Runs, huber: float, resamples: int, key: Any) -> LawFit:
    """The fit behind every public function here."""
    resamples = as_count("resamples", resamples, least=0)
    require("resamples", resamples, Rule("at most 100,000", lambda n: n <= _MAX_RESAMPLES))
    key, huber = as_key(key), as_number("huber", huber)
    problem = Problem(law, runs, huber)
    optima = problem.search()
    winner = np.argmin(optima.loss)
    theta = optima.params[winner]
    refits = problem.refit(optima, key, resamples)
    residuals, jacobian = problem.linearize(theta)

    if reason := confounding(runs):
        # The intervals mislead too in this case, so it must not wait to be looked up.
        warnings.warn(reason, stacklevel=3)
    scatter = np.sqrt(np.sum(residuals**2) / (residuals.size - law.unknowns))
    notes = (
        [reason] if reason else undetermined(problem.coordinates, jacobian, scatter, runs.weights)
    )
    notes += at_bounds(problem.coordinates, theta)
    if not optima.converged[winner]:
        notes.append("the search was still improving when it stopped, so the values are not final")
    if (failed := np.sum(~refits.converged)) > resamples / 20:
        notes.append(f"{failed} of {resamples} refits did not settle and were left out")

    # An unidentified exponent can send a prefactor to infinity; the notes above say so.
    with np.errstate(all="ignore"):
        values = law.values(theta, runs.origin)
        replicates = law.values(refits.params.T, runs.origin)
    return LawFit(
        values={name: float(value) for name, value in values.items()},
        replicates={name: np.where(refits.converged, v, np.nan) for name, v in replicates.items()},
        warnings=tuple(notes),
        objective=float(optima.loss[winner]),
        residuals=-residuals,
        huber=huber,
        seed=tuple(jax.random.key_data(key).tolist()),
        _law=law,
        _runs=runs,
        _thetas=np.vstack([theta, refits.params[refits.converged]]),
    )


def fit_chinchilla(
    params: ArrayLike,
    tokens: ArrayLike,
    loss: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    huber: float = HUBER,
    resamples: int = 1000,
    key: PRNGKeyArray | int | None = None,
) -> LawFit:
    r"""Fit the law of Hoffmann et al. (2022) to training runs. Eager.

    $$L = E + A/N^\alpha + B/T^\beta$$

    It minimizes the Huber loss of $\log L$ from many starts, in float64, and needs no particular
    units. Beside the five constants, the result has `params_exponent`, $\beta/(\alpha+\beta)$: the
    power of compute with which the best model size grows.

    Args:
        params: Each run's model size $N$.
        tokens: Each run's amount of data $T$.
        loss: Each run's final loss, which must be positive.
        weights: Each run's weight in the summed loss. Runs of zero weight are left out.
        huber: The residual in log loss beyond which a run's pull stops growing. The default is
            close to a median fit; 1 or more gives least squares.
        resamples: The number of bootstrap refits behind the intervals; 0 skips them.
        key: The random key or seed of the refits. The default is fixed.
    """
    runs = Runs.checked({"params": params, "tokens": tokens}, loss, weights)
    return fit_law(Chinchilla(), runs, huber, resamples, key)


def fit_kaplan(
    params: ArrayLike,
    tokens: ArrayLike,
    loss: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    huber: float = HUBER,
    resamples: int = 1000,
    key: PRNGKeyArray | int | None = None,
) -> LawFit:
    r"""Fit the law of Kaplan et al. (2020), which has no floor, to training runs. Eager.

    $$L = \left[(N_c/N)^{\alpha/\beta} + T_c/T\right]^\beta$$

    The method, the arguments and `params_exponent` are those of `fit_chinchilla`.
    """
    runs = Runs.checked({"params": params, "tokens": tokens}, loss, weights)
    return fit_law(Kaplan(), runs, huber, resamples, key)


def fit_random_features(
    params: ArrayLike,
    tokens: ArrayLike,
    loss: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    huber: float = HUBER,
    resamples: int = 1000,
    key: PRNGKeyArray | int | None = None,
) -> LawFit:
    r"""Fit the test error of random features on a power-law task to training runs. Eager.

    $$L = \frac{E + A n^{-2 \alpha r} [1 + (1 - \rho)\, 2r / (1 - 2r)]}{1 - \gamma_1}, \qquad
    n^{-\alpha} (1 - n/N)(1 - n/P) = \text{penalty} / T$$

    This is the limit of `predict` for one white layer when the number $n$ of modes learned is
    large. The width is $N$ = `params`, and there are $P = T$ / `tokens_per_sample` samples;
    $\alpha$ is the `capacity`, and the `source` $r$ is below 1/2. The method and the arguments are
    those of `fit_chinchilla`.
    """
    runs = Runs.checked({"params": params, "tokens": tokens}, loss, weights)
    return fit_law(RandomFeatures(), runs, huber, resamples, key)


def fit_power_law(
    size: ArrayLike,
    loss: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    huber: float = HUBER,
    resamples: int = 1000,
    key: PRNGKeyArray | int | None = None,
) -> LawFit:
    r"""Fit a power law with a floor to the loss at each `size`: samples, steps or compute. Eager.

    $$L = E + A/x^\alpha$$

    The method and the other arguments are those of `fit_chinchilla`.
    """
    return fit_law(PowerLaw(), Runs.checked({"size": size}, loss, weights), huber, resamples, key)


def fit_broken_power_law(
    size: ArrayLike,
    loss: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    huber: float = HUBER,
    resamples: int = 1000,
    key: PRNGKeyArray | int | None = None,
) -> LawFit:
    r"""Fit a power law whose exponent passes smoothly from $\alpha$ to $\beta$. Eager.

    $$L = E + A x^{-\alpha} \left[1 + (x/k)^{1/s}\right]^{-(\beta - \alpha) s}$$

    The `knee` $k$ lies among the sizes that were run, and the `smoothness` $s$ is the bend's width
    in $\log x$. The method and the other arguments are those of `fit_chinchilla`.
    """
    runs = Runs.checked({"size": size}, loss, weights)
    return fit_law(BrokenPowerLaw(), runs, huber, resamples, key)
