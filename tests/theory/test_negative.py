"""Negative ridges, down to the stability limit."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sdrm
from sdrm import GaussianLayer, OrthogonalLayer, Spectrum, Status, Task

FLAT = Task.from_spectrum([1.0], [1.0], [100], 0.1)
SPIKED = Task.from_spectrum([30.0, 1.0], [10.0, 0.0], [2, 400], 0.1)
STEPPED = Task.from_spectrum([1.0, 0.4], [1.0, 0.5], [60, 140], 0.1)


@pytest.mark.parametrize("samples", [10, 95, 110, 1000])
def test_marchenko_and_pastur_give_the_error_and_the_limit(samples):
    ratio = 100 / samples
    limit = -((1 - ratio**0.5) ** 2)
    ridge = limit * np.array([1e-30, 1e-9, 0.1, 0.5, 0.9, 0.9999])
    linear = ridge + ratio - 1
    root = np.sqrt(linear**2 + 4 * ridge)
    kappa = np.where(linear > 0, (linear + root) / 2, 2 * ridge / (root + abs(linear)))
    want = ((kappa / (1 + kappa)) ** 2 + 0.1) / (1 - ratio / (1 + kappa) ** 2)
    assert_allclose(sdrm.predict(FLAT, samples, ridge).test_error, want, 1e-9)
    for factor in (1.0001, 3, 1e4):
        with pytest.raises(ValueError, match=r"ridge must be above the stability limit.*index 1"):
            sdrm.predict(FLAT, samples, [0.1, factor * limit])


@pytest.mark.parametrize(
    ("samples", "ridge", "layers", "correlation"),
    [
        (50, -0.25, [], Spectrum.from_eigenvalues([1.3, 0.7])),
        (240, -0.15, [GaussianLayer(40)], None),
        (40, -0.12, [OrthogonalLayer(150), GaussianLayer(200, noise=0.01)], None),
        (240, -0.15, [GaussianLayer(40, noise=0.01)], None),
        (240, -0.08, [GaussianLayer(40, spectrum=Spectrum.from_eigenvalues([1, 0.5]))], None),
    ],
)
def test_real_fits_agree(samples, ridge, layers, correlation):
    arguments, options = (STEPPED, samples, ridge, layers), {"sample_correlation": correlation}
    theory = sdrm.predict(*arguments, **options)
    real = sdrm.simulate(*arguments, **options, key=0, trials=40, decompose=False)
    for name in ("test_error", "train_error", "dof_fit"):
        want, mean, stderr = (float(getattr(x, name)) for x in (theory, real.mean, real.stderr))
        assert abs(want - mean) < 3 * stderr + 0.01 * want, name


def test_far_beyond_the_limit_no_other_root_is_taken():
    layers = [GaussianLayer(30), GaussianLayer(32)]
    for ridge in (-0.1, -10, -1e4):
        with pytest.raises(ValueError, match="stability limit"):
            sdrm.predict(Task.power_law(1.1, 0.5), 28, ridge, layers)
    with pytest.raises(ValueError, match="stability limit"):
        sdrm.simulate(FLAT, 50, -1.0, key=0, trials=2)


def test_a_power_law_is_exact_or_flagged_beside_its_least_eigenvalue():
    k, ridge = np.arange(1.0, 5001), -np.array([0.3, 0.85, 0.99]) / 5000**3
    law = sdrm.predict(Task.power_law(3, 0.5, 5000, 0.1), 1e9, ridge)
    listed = sdrm.predict(Task.from_spectrum(k**-3, k**-4, noise=0.1), 1e9, ridge)
    assert_array_equal(law.status, [0, 0, Status.OUT_OF_RANGE])
    assert_allclose(law.excess_error[:2], listed.raise_if_failed().excess_error[:2], 1e-9)


def test_a_strong_signal_over_weak_directions_wants_a_negative_ridge():
    assert sdrm.optimal_ridge(SPIKED, 40) == 0
    best = float(sdrm.optimal_ridge(SPIKED, 40, negative=True))
    ridges = best * np.linspace(0.9, 1.1, 201)
    assert np.argmin(sdrm.predict(SPIKED, 40, ridges).test_error) == 100
    real = sdrm.simulate(SPIKED, 40, [0, best / 2, best], key=0, trials=40, decompose=False)
    assert np.all(np.diff(real.mean.test_error) < 0)
    assert real.mean.test_error[2] < 0.7 * real.mean.test_error[0]


def test_a_positive_optimum_stays_when_negative_ones_may_compete():
    samples = np.array([30, 100, 300])
    assert_allclose(sdrm.optimal_ridge(FLAT, samples, negative=True), 10 / samples, 1e-7)


def test_a_traced_ridge_is_solved_or_flagged_point_by_point():
    samples, ridge = np.array([[25], [400]]), np.array([0.1, 0, -0.2, -2])
    got = jax.jit(sdrm.predict)(FLAT, samples, ridge)
    assert_array_equal(got.status, [[0, 0, 0, Status.INVALID_INPUT]] * 2)
    assert_allclose(got.test_error[:, :3], sdrm.predict(FLAT, samples, ridge[:3]).test_error, 1e-12)
    assert np.isnan(got.test_error[:, 3]).all()


@pytest.mark.parametrize(("samples", "width"), [(60, None), (200, None), (4000, 50)])
def test_the_status_warns_where_some_draws_are_beyond_their_limit(samples, width):
    rng, least = np.random.default_rng(0), []
    for _ in range(100):
        x = rng.normal(size=(samples, 100))
        x = x @ rng.normal(size=(100, width)) / width**0.5 if width else x
        least.append(np.linalg.svd(x, compute_uv=False)[-1] ** 2 / samples)
    layers = [GaussianLayer(width)] if width else []
    ridges = -np.array([0.5 * min(least), np.quantile(least, 0.05)])
    got = sdrm.predict(FLAT, samples, ridges, layers)
    assert_array_equal(got.status, [Status.OK, Status.NEAR_DIVERGENCE])
    assert np.isfinite(got.test_error).all()


def test_the_best_ridge_keeps_away_from_the_pole():
    rng, shifted = np.random.default_rng(0), np.r_[100, np.full(149, 0.01)]
    task, errors = Task.from_covariance(np.eye(150), np.eye(150)[0], noise=0.01), []
    ridge = float(sdrm.optimal_ridge(task, 100, negative=True, covariance=shifted))
    for x in rng.normal(size=(100, 100, 150)):
        y = x[:, 0] + 0.1 * rng.normal(size=100)
        weights = x.T @ np.linalg.solve(x @ x.T + 100 * ridge * np.eye(100), y)
        errors.append((weights - np.eye(150)[0]) ** 2 @ shifted)
    theory = sdrm.predict_weights(task, 100, [ridge, 0]).raise_if_failed()
    promised, ridgeless = theory.excess_error_on(shifted)
    assert promised < 0.8 * ridgeless
    assert abs(np.mean(errors) - promised) < 3 * np.std(errors) / 10 + 0.03 * promised
