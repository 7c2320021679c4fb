import jax
import numpy as np
import pytest

import sdrm
from sdrm import Spectrum, free

VALUES = np.arange(1.0, 41) ** -2
SPECTRUM = Spectrum.from_eigenvalues(VALUES)
T = np.array([0, -1e-7, -0.05, -0.15, -0.3, 0.1])


def test_stieltjes_takes_the_right_root_everywhere():
    z = np.array([-0.5, 1 + 1e-9j, 1 - 0.3j, 0.01 + 1e-4j, 5, 1e6j])
    root = np.sqrt(z - (1 + 0.5**0.5) ** 2) * np.sqrt(z - (1 - 0.5**0.5) ** 2)
    np.testing.assert_allclose(free.Wishart(0.5).stieltjes(z), 2 / (z - 0.5 + root), 1e-12)
    real = free.Wishart(0.5).stieltjes([-0.5, 1.0])
    np.testing.assert_allclose(real, [2 - 8**0.5, np.nan], 1e-12)


def test_closed_s_and_r_transforms():
    b = 1.3 + 2 * T
    shifted = 2 / (b + np.sqrt(b**2 - 2.4 * T))
    np.testing.assert_allclose((free.Wishart(2) + 0.3).s_transform(T), shifted, 1e-11)
    deep = free.DeepWishart([2, 3, 4]).s_transform(T)
    np.testing.assert_allclose(deep, 1 / ((1 + 2 * T) * (1 + 4 * T / 3)), 1e-11)
    total = (free.Wigner(3) + free.Wishart(2)).r_transform(T)
    np.testing.assert_allclose(total, 3 * T + 1 / (1 - 2 * T), 1e-11, 1e-13)


def test_zeta_inverts_t_over_many_decades():
    law, z = free.Wishart(0.5, SPECTRUM), -np.geomspace(1e-7, 10, 6)
    np.testing.assert_allclose(law.zeta(law.t_transform(z)), z, 1e-9)


def test_moments_and_cumulants():
    np.testing.assert_allclose(free.DeepWishart([1, 1, 1]).moments(5), [1, 3, 12, 55, 273])
    np.testing.assert_allclose(free.Wishart(2).free_cumulants(5), [1, 2, 4, 8, 16])
    # For a semicircle s free of a, τ((sa)⁴) = 2 τ(a)² τ(a²).
    product = free.Wigner() * free.Discrete([1, 3])
    np.testing.assert_allclose(product.moments(5), [0, 4, 0, 40, 0], atol=1e-12)


def test_degrees_of_freedom_are_the_spectrums():
    ridge = np.array([0, 1e-4, 0.1])
    np.testing.assert_allclose(free.Discrete(SPECTRUM).df2(ridge), SPECTRUM.df2(ridge), 1e-10)
    np.testing.assert_allclose(free.Discrete(SPECTRUM).df1(ridge), SPECTRUM.df1(ridge), 1e-12)


def test_the_stages_of_predict_are_these_s_transforms():
    weights, correlation = Spectrum.from_eigenvalues([1, 4]), Spectrum.from_eigenvalues([0.5, 2])
    layer = sdrm.GaussianLayer(60, variance=1 / 40, spectrum=weights)
    task = sdrm.Task(SPECTRUM, VALUES)
    prediction = sdrm.predict(task, 30, 1e-3, [layer], sample_correlation=correlation)
    t = -SPECTRUM.df1(prediction.kappa)
    features = free.DeepGram([40, 60], [weights]).s_transform(t)
    samples = free.Wishart(40 / 30, sample_correlation=correlation).s_transform(t)
    np.testing.assert_allclose(prediction.kappa / prediction.kappa_data, features, 1e-9)
    np.testing.assert_allclose(prediction.kappa_data / 1e-3, samples, 1e-9)


def test_equivalents_are_averages_of_sampled_resolvents():
    size, key = 120, jax.random.key(0)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    root = rotation * np.linspace(0.5, 2, size) @ rotation.T
    matrix, noise, one = root @ root, free.Wishart(2), np.eye(size)
    draws = np.asarray(noise.sample(key, size, batch=300))

    def close(equivalent, samples):
        assert np.linalg.norm(equivalent - samples.mean(0)) < 0.06 * np.linalg.norm(equivalent)

    ridge = free.ridge_equivalent(matrix, noise, 0.5)
    resolvents = np.linalg.inv(root @ draws @ root + 0.5 * one)
    close(ridge.resolvent, resolvents)
    close(ridge.shrinkage, one - 0.5 * resolvents)
    close(
        free.sum_equivalent(matrix, noise, 2 - 1j).resolvent,
        np.linalg.inv((2 - 1j) * one - matrix - draws),
    )
    with pytest.raises(ValueError, match="symmetric"):
        free.sum_equivalent(rotation, noise, -1)
