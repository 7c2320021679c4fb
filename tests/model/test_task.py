import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sdrm
from sdrm import Spectrum, Task

RNG = np.random.default_rng(0)
KAPPA = 0.3


def rotated(values):
    basis = np.linalg.qr(RNG.normal(size=(len(values),) * 2))[0]
    return basis * values @ basis.T


def matrix_bias(covariance, teacher):
    """κ² wᵀ Σ (Σ + κ)⁻² w, with no eigenvectors."""
    missed = KAPPA * jnp.linalg.solve(covariance + KAPPA * jnp.eye(len(covariance)), teacher)
    return jnp.sum(missed * (covariance @ missed))


@pytest.mark.parametrize("shape", [(40, 6), (6, 40)])
def test_a_data_set_as_its_population(shape):
    x = RNG.integers(0, 255, shape).astype(np.uint8)
    x[:, 1] = x[:, 0]
    y = RNG.normal(size=(shape[0], 2))
    task, x = Task.from_data(x, y), x.astype(float)
    teacher = np.linalg.lstsq(x, y)[0]
    assert (task.spectrum.dim, task.spectrum.rank) == (shape[1], np.linalg.matrix_rank(x))
    assert_allclose(task.noise, np.sum((y - x @ teacher) ** 2) / len(x), atol=1e-12)
    assert_allclose(task.sums(KAPPA).bias, matrix_bias(x.T @ x / len(x), teacher), 1e-8)


@pytest.mark.parametrize("values", [[1, 1, 1, 1], [2, 2, 0.5, 0.5], [3, 2, 1, 0.1]])
def test_gradients_are_right_when_eigenvalues_repeat(values):
    arguments = jnp.asarray(rotated(values)), jnp.asarray(RNG.normal(size=(4, 2)))
    got = jax.grad(lambda c, w: Task.from_covariance(c, w).sums(KAPPA).bias, (0, 1))(*arguments)
    want = jax.grad(lambda c, w: matrix_bias((c + c.T) / 2, w), (0, 1))(*arguments)
    for ours, theirs in zip(got, want, strict=True):
        assert_allclose(ours, theirs, atol=1e-11)


@pytest.mark.parametrize("dim", [4, 40])
def test_gradients_hold_at_every_gap_between_eigenvalues(precision, dim):
    spreads = np.append(0, np.geomspace(1e-16, 0.1, 46))
    covariances = np.stack([rotated(np.linspace(1, 1 + spread, dim)) for spread in spreads])
    teacher, eps = RNG.normal(size=(dim, 2)), np.finfo(precision).eps
    ours = jax.value_and_grad(lambda c: Task.from_covariance(c, teacher).sums(KAPPA).bias)
    value, slope = map(np.asarray, jax.jit(jax.vmap(ours))(covariances))
    theirs = jax.value_and_grad(lambda c: matrix_bias((c + c.T) / 2, teacher))
    with jax.enable_x64(True):
        want, want_slope = map(np.asarray, jax.jit(jax.vmap(theirs))(covariances))
    assert_allclose(value, want, 100 * eps)
    error, size = np.linalg.norm([slope - want_slope, want_slope], axis=(2, 3))
    assert (error < 4 * (dim * eps) ** 0.5 * size).all()


@pytest.mark.parametrize("capacity", [1.5, 2])
def test_the_close_eigenvalues_of_a_long_tail_stay_apart(precision, capacity):
    values, teacher = np.arange(1.0, 501) ** -capacity, RNG.normal(size=500)
    covariance, kappa = rotated(values), values[100]
    missed = kappa * np.linalg.solve(covariance + kappa * np.eye(500), teacher)
    x = np.linalg.cholesky(covariance).T * 500**0.5
    # Round-off of 8 eps in the matrix moves each of the bias's two resolvents by 8 eps / κ.
    rtol = 16 * np.finfo(precision).eps / kappa
    for task in (
        Task.from_covariance(covariance, teacher),
        Task.from_feature_map(covariance, teacher, np.eye(500)),
        Task.from_data(x, x @ teacher),
    ):
        assert task.spectrum.rank == 500
        assert_allclose(task.sums(kappa).bias, missed @ covariance @ missed, rtol)


def test_a_slightly_indefinite_covariance_is_refused():
    with pytest.raises(ValueError, match="eigenvalues of covariance must be"):
        Task.from_covariance(rotated([1, 1.5e-5, -1e-5]), np.ones(3))


def test_a_fixed_noisy_feature_map_against_real_fits():
    dim, width, samples, ridge = 120, 80, 160, 0.05
    variances, teacher = np.linspace(0.2, 2, dim), RNG.normal(size=dim) / dim**0.5
    features, root = RNG.normal(size=(dim, width)) / dim**0.5, RNG.normal(size=(width, width)) / 30
    task = Task.from_feature_map(variances, teacher, features, 0.2, feature_noise=root.T @ root)
    assert_allclose(task.total_power, variances @ teacher**2, 1e-12)
    errors = []
    for _ in range(300):
        x = RNG.normal(size=(samples, dim)) * variances**0.5
        h = x @ features + RNG.normal(size=(samples, width)) @ root
        y = x @ teacher + 0.2**0.5 * RNG.normal(size=samples)
        v = np.linalg.solve(h.T @ h + samples * ridge * np.eye(width), h.T @ y)
        errors.append(variances @ (features @ v - teacher) ** 2 + np.sum((root @ v) ** 2))
    want = sdrm.predict(task, samples, ridge).excess_error
    assert abs(np.mean(errors) - want) < 4 * np.std(errors) / 300**0.5 + 0.01 * want


def test_an_isotropic_target_on_any_spectrum():
    values = 3 * np.arange(1.0, 201) ** -0.8
    want = 2 * np.sum(values * (KAPPA / (values + KAPPA)) ** 2) / values.sum()
    for spectrum in Spectrum.power_law(0.8, 200, scale=3), Spectrum.from_eigenvalues(values):
        assert_allclose(Task.isotropic(spectrum, signal=2).sums(KAPPA).bias, want, 1e-11)


def test_listed_power_on_a_power_law():
    task = Task(Spectrum.power_law(2), [1, 0, 4])
    assert_allclose(task.sums(1 / 9).bias, 0.01 + 1)
    with pytest.raises(ValueError, match="each of the 2 eigenvalues"):
        Task(Spectrum.power_law(2, 2), [1, 0, 4])


def test_samples_have_the_tasks_moments():
    task = Task.from_spectrum([2, 0.5], [1, 3], [1, 2], 0.5)
    x, y = jax.jit(lambda key: task.sample(key, 200_000, entries="rademacher"))(jax.random.key(0))
    found = Task.from_data(x, y)
    assert_allclose(found.spectrum.eigenvalues, [2, 0.5, 0.5], 0.01)
    assert_allclose([found.target_power[0], found.total_power, found.noise], [1, 4, 0.5], 0.02)
    law = Task.power_law(1.5, 0.1)
    x, y = law.sample(jax.random.key(0), 100_000, dim=8)
    assert x.shape == (100_000, 8)
    assert_allclose(np.mean(y**2), float(mp.zeta(1.3)), 0.02)
    with pytest.raises(ValueError, match="exceed the limit"):
        law.sample(jax.random.key(0), 10**6)


@pytest.mark.parametrize("dim", [2, 3, 30, 3000])
def test_rbf_eigenvalues_on_the_sphere_are_bessel_functions(dim):
    task = Task.on_sphere(sdrm.kernels.RBF(0.5), dim, [0, 1])
    order = mp.mpf(dim) / 2 - 1
    want = [
        mp.exp(-4) * mp.gamma(order + 1) * 2**-order * mp.besseli(order + k, 4) for k in range(4)
    ]
    assert_allclose(task.spectrum.eigenvalues[:4], np.array(want, float), 1e-8)
    assert_allclose(task.spectrum.multiplicities[:3], [1, dim, (dim - 1) * (dim + 2) / 2])
    assert_allclose(task.spectrum.trace, 1, 1e-8)


def test_a_function_of_the_inner_product(precision):
    task = Task.on_sphere(lambda t: (1 + t) ** 2, 10, [1, 1, 1, 5])
    assert_allclose(task.spectrum.eigenvalues[:3], [1.1, 0.2, 0.9 / 54], 1e-5)
    assert task.spectrum.rank == 65
    assert_allclose(task.sums(0).bias, 5)
    with pytest.raises(ValueError, match="positive definite"):
        Task.on_sphere(lambda t: -t, 10, [1])
