import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

from sdrm._numerics.optimize import Optimum, best, least_squares, minimize

X = np.linspace(0, 3, 40)
Y = 2 * np.exp(-1.3 * X) + 0.5 + 0.02 * np.random.default_rng(0).standard_t(2, X.size)


def decay(params, xp=jnp):
    x, y = X.astype(params.dtype), Y.astype(params.dtype)
    return params[0] * xp.exp(-params[1] * x) + params[2] - y


@jax.jit
def fit_decay(huber, upper):
    return least_squares(decay, jnp.ones(3), huber=huber, upper=upper)


@pytest.mark.parametrize("huber", [1e-3, 0.05, 100.0])
@pytest.mark.parametrize("cap", [np.inf, 1.1])
def test_least_squares_matches_scipy(precision, huber, cap):
    upper = np.array([np.inf, cap, np.inf])
    exact = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "max_nfev": 10_000}
    expected = scipy.optimize.least_squares(
        decay, np.ones(3), args=(np,), loss="huber", f_scale=huber, bounds=(-np.inf, upper), **exact
    )
    found = fit_decay(huber, upper)
    assert found.converged
    assert found.params.dtype == precision
    assert found.loss == pytest.approx(expected.cost, rel=1e-9 if precision == "float64" else 1e-4)
    np.testing.assert_allclose(
        found.params, expected.x, rtol=1e-5 if precision == "float64" else 1e-2
    )


def test_batched_weights_solve_weighted_linear_regression():
    design = np.stack([np.ones_like(X), X], axis=1)
    weights = np.random.default_rng(1).exponential(size=(4, X.size))
    found = jax.vmap(lambda w: least_squares(lambda p: design @ p - Y, jnp.zeros(2), weights=w))(
        weights
    )
    for params, root in zip(found.params, np.sqrt(weights), strict=True):
        expected = np.linalg.lstsq(design * root[:, None], Y * root)[0]
        np.testing.assert_allclose(params, expected, rtol=1e-6)


def test_failure_is_reported():
    assert not least_squares(lambda p: jnp.log(p - 2), jnp.ones(1)).converged
    assert not least_squares(decay, jnp.ones(3), max_steps=1).converged


def test_minimize_finds_the_valley_floor_in_any_units(precision):
    def solve(units):
        def rosenbrock(p):
            return units * (1 + (1 - p["x"]) ** 2 + 10 * (p["y"] - p["x"] ** 2) ** 2)

        return minimize(rosenbrock, {"x": jnp.zeros(()), "y": jnp.zeros(())})

    found = jax.jit(jax.vmap(solve))(jnp.array([1e-3, 1.0, 1e6]))
    assert found.converged.all()
    np.testing.assert_allclose(found.params["y"], 1, atol=1e-5 if precision == "float64" else 1e-2)


def test_nan_never_wins():
    optima = Optimum(jnp.arange(3.0), jnp.array([jnp.nan, 2.0, 1.0]), jnp.ones(3, bool))
    assert best(optima).params == 2
