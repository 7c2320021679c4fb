import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import sdrm

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 6))
Y = np.stack([np.sin(X[:, 0]), X[:, 1] * X[:, 2]], axis=1) + 1 + RNG.normal(size=(400, 2)) / 3
RIDGES = np.array([1e-4, 1e-3, 1e-1])


@pytest.mark.parametrize(("kernel", "intercept"), [("laplace", True), ("linear", False)])
def test_errors_about_the_exact_gcv_have_the_stated_size(kernel, intercept):
    options = {"kernel": kernel, "intercept": intercept}
    exact = sdrm.estimate_risk(X, Y, RIDGES, **options)
    draws = [sdrm.stochastic_gcv(X, Y, RIDGES, probes=16, key=key, **options) for key in range(12)]
    scores = np.array([(draw.gcv - exact.gcv) / draw.stderr for draw in draws])
    assert 0.5 < np.sqrt(np.mean(scores**2)) < 1.6
    np.testing.assert_allclose(draws[0].train_error, exact.train_error, rtol=4e-3)
    np.testing.assert_allclose(draws[0].kappa, exact.kappa, rtol=0.02)


def test_it_stops_long_before_the_basis_is_full_and_needs_no_x64():
    calls = []
    with jax.enable_x64(False):
        risk = sdrm.stochastic_gcv(
            X, Y, 1e-2, kernel="rbf", probes=8, progress=lambda *done: calls.append(done)
        )
    assert risk.gcv.shape == () and risk.gcv.dtype == np.float64
    assert calls[-1] == (risk.passes, 40) and risk.passes < 10
    assert abs(risk.gcv - sdrm.estimate_risk(X, Y, 1e-2, kernel="rbf").gcv) < 4 * risk.stderr


def test_a_ridge_that_did_not_converge_is_nan_with_a_remedy():
    risk = sdrm.stochastic_gcv(X, Y, [1e-8, 1.0], kernel="laplace", probes=16, max_rank=50)
    assert risk.converged.tolist() == [False, True] and np.isnan(risk.gcv[0])
    assert "Raise max_rank" in str(risk)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="ridge must be positive"):
        sdrm.stochastic_gcv(X, Y, 0)
    with pytest.raises(ValueError, match="positive semi-definite"):
        sdrm.stochastic_gcv(X, Y, 0.1, kernel=cdist)
