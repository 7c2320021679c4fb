import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import Ridge

from sdrm._backend import namespace as xp
from sdrm._ridge.path import RidgePath


def problem(dim, samples=20):
    rng = np.random.default_rng(dim)
    x = rng.normal(size=(samples, dim)) + 1
    x[:, 1], x[:, 2], x[3] = 0, x[:, 0], x[4]
    return x, rng.normal(size=(samples, 2)) + 3, rng.normal(size=(4, dim))


def routes(x, y, new, intercept):
    yield RidgePath.from_features(x, y, intercept=intercept), new
    yield RidgePath.from_features(x, y, intercept=intercept, svd=True), new
    yield RidgePath.from_gram(x @ x.T, y, intercept=intercept), new @ x.T


@pytest.mark.parametrize(("dim", "intercept"), [(6, False), (6, True), (30, True)])
def test_every_route_predicts_as_scikit_learn_does_at_deficient_rank(dim, intercept):
    x, y, new = problem(dim)
    fit = Ridge(alpha=len(x) * 0.1, fit_intercept=intercept).fit(x, y)
    x_mean, y_mean = intercept * x.mean(axis=0), intercept * y.mean(axis=0)
    ridgeless = (new - x_mean) @ np.linalg.pinv(x - x_mean, rcond=1e-10) @ (y - y_mean) + y_mean
    for path, inputs in routes(x, y, new, intercept):
        predictions = jax.jit(RidgePath.predict)(path, inputs, jnp.array([0, 0.1]))
        np.testing.assert_allclose(predictions, [ridgeless, fit.predict(new)], rtol=1e-9)
        train_error = np.sum((fit.predict(x) - y) ** 2) / len(x)
        assert jax.jit(RidgePath.train_error)(path, 0.1) == pytest.approx(train_error, rel=1e-10)


def test_spectral_sums_match_the_resolvent():
    x, y, new = problem(6)
    resolvent = np.linalg.inv(x @ x.T / 20 + 0.1 * np.eye(20))
    kappa, ridge = 20 / np.trace(resolvent), jnp.array(0.1)
    for path, _ in routes(x, y, new, False):
        assert path.kappa(ridge) == pytest.approx(kappa, rel=1e-10)
        assert path.degrees_of_freedom(ridge) == pytest.approx(20 - 2 / kappa, rel=1e-10)
        assert path.nullity == 16


def test_a_fit_survives_the_failure_of_lapacks_fast_svd(monkeypatch):
    def fail(*_, **__):
        raise np.linalg.LinAlgError("SVD did not converge")

    x, y, new = problem(6)
    expected = Ridge(20 * 0.1, fit_intercept=False).fit(x, y).predict(new)
    monkeypatch.setattr(np.linalg, "svd", fail)
    with xp.numpy_route():
        path = RidgePath.from_features(x, y, svd=True)
        np.testing.assert_allclose(path.predict(new, np.array(0.1)), expected, rtol=1e-10)
