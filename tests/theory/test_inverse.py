import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sdrm
from sdrm import GaussianLayer, Task


def flat(noise=0.25, power=1.0, scale=1.0):
    return Task.from_spectrum(jnp.ones(1) * scale, jnp.ones(1) * power, [100], noise)


SAMPLES = np.array([50, 100, 200])


def test_the_best_isotropic_ridge_and_its_derivative():
    def best(noise):
        return sdrm.optimal_ridge(flat(noise), SAMPLES)

    ridge, slope = jax.jit(lambda noise: jax.jvp(best, (noise,), (1.0,)))(0.25)
    tolerance = 1e-9
    assert_allclose(ridge, 0.25 * 100 / SAMPLES, tolerance)
    assert_allclose(slope, 100 / SAMPLES, tolerance)


def test_boundary_optima_are_exact_and_units_move_the_rest():
    assert_array_equal(sdrm.optimal_ridge(flat(noise=0.0), SAMPLES), 0)
    assert_array_equal(sdrm.optimal_ridge(flat(power=0.0), SAMPLES), np.inf)
    assert_allclose(sdrm.optimal_ridge(flat(scale=1e6), SAMPLES), 1e6 * 25 / SAMPLES, 1e-9)
    assert_allclose(sdrm.optimal_ridge(flat(noise=1e-12), SAMPLES)[1:], 1e-10 / SAMPLES[1:], 1e-6)


def test_the_optimum_is_global_when_the_error_has_several_minima():
    rng, ridges = np.random.default_rng(0), np.geomspace(1e-14, 1e6, 2000)[:, None]
    samples, layer, several = np.geomspace(20, 2e4, 16), GaussianLayer(3000), 0
    for _ in range(20):
        task = Task.from_spectrum(
            [1, 1e-3, 1e-7], 10 ** rng.uniform(-2, 0, 3), [30, 100, 300], rng.random()
        )
        curve = np.asarray(sdrm.predict(task, samples, ridges, [layer]).test_error)
        best = sdrm.predict(task, samples, sdrm.optimal_ridge(task, samples, [layer]), [layer])
        assert (best.test_error <= curve.min(0) * (1 + 1e-12)).all()
        several += np.sum(np.sum((curve[1:-1] < curve[:-2]) & (curve[1:-1] < curve[2:]), 0) > 1)
    assert several > 10


def test_samples_needed_and_its_derivative():
    def needed(target):
        return sdrm.samples_needed(flat(), target, 0)

    targets = jnp.array([0.2, 0.3, 1.1, 2.0])
    samples, slopes = jax.jit(jax.vmap(jax.value_and_grad(needed)))(targets)
    # Above the peak the error is 0.25 P/(P - 100), and below it 1.25 - q + 0.25 q/(1 - q).
    assert_allclose(samples, [np.inf, 600, 100 * (0.45 - np.sqrt(0.0525)), 1], 1e-10)
    assert_allclose(slopes[1], -25 / 0.05**2, 1e-8)


def test_samples_needed_at_the_best_ridge():
    samples = sdrm.samples_needed(flat(), [0.24, 0.4, 0.9])
    assert samples[0] == np.inf
    assert_allclose(
        sdrm.predict(flat(), samples[1:], 25 / samples[1:]).test_error, [0.4, 0.9], 1e-10
    )


def test_width_needed():
    # Below the dimension, the ridgeless error is (1.25 - N/100)/(1 - N/1000).
    got = sdrm.width_needed(flat(), [0.5, 0.27], 1000, 0)
    assert_allclose(got, [0.75 / 0.0095, np.inf], 1e-10)
    assert_allclose(
        sdrm.width_needed(flat(), 0.5, 1000, 0, [sdrm.OrthogonalLayer(1)]), got[0], 1e-10
    )
    with pytest.raises(ValueError, match="layers must index"):
        sdrm.width_needed(flat(), 0.5, 1000, 0, layers=[1])
