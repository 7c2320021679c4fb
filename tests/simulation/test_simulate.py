"""Theory against real fits, term by term."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import sdrm
from sdrm import GaussianLayer, NonlinearLayer, OrthogonalLayer, Spectrum, Task

FINITE_SIZE_ALLOWANCE = 0.02
TERMS = (
    "bias",
    "var_data",
    "var_features",
    "var_data_features",
    "var_data_noise",
    "var_data_features_noise",
)
RIDGES, NOISES = np.array([0, 0.01, 0.03, 0.1, 0.3, 1.0]), np.array([[0.0], [2.0]])


def two_level(size=1):
    return Task.from_spectrum([1, 0.2], [1, 0.3], [80 * size, 160 * size], NOISES)


def uneven():
    return Spectrum.from_eigenvalues([1.7, 0.3])


# Each case is a task, samples, ridges, layers, and options shared by theory and simulation.
CASES = {
    "ridge": lambda: (two_level(), 130, RIDGES, [], {}),
    "white": lambda: (two_level(), 130, RIDGES, [GaussianLayer(220)], {}),
    "deep structured and orthogonal": lambda: (
        two_level(), 130, RIDGES, [GaussianLayer(400, spectrum=uneven()), OrthogonalLayer(240)], {},
    ),
    "deep structured and noisy": lambda: (
        two_level(), 100, RIDGES,
        [GaussianLayer(300, None, uneven(), 0.05), GaussianLayer(260, None, uneven(), 0.02)], {},
    ),
    "correlated": lambda: (
        two_level(), 140, RIDGES, [GaussianLayer(260)],
        {"sample_correlation": Spectrum.exponential_correlation(2, 140)},
    ),
    "nonlinear": lambda: (two_level(2), 200, RIDGES / 300, [NonlinearLayer(380, jnp.tanh)], {}),
    "infinite": lambda: (Task.power_law(1.2, 0.1, noise=NOISES), 100, RIDGES / 10, [], {}),
    "infinite with features": lambda: (
        Task.power_law(1.2, 0.3, noise=NOISES), 50, RIDGES / 10, [GaussianLayer(240)], {},
    ),
    "sphere": lambda: (
        Task.on_sphere(sdrm.kernels.NTK(1), 24, [0, 0.3, 1], NOISES), 260, RIDGES / 100, [], {},
    ),
}  # fmt: skip


def assert_agreement(arguments, options, trials=64):
    theory = sdrm.predict(*arguments, **options)
    real = sdrm.simulate(*arguments, **options, key=0, trials=trials, test_samples=512)
    for field in ("excess_error", "test_error", "train_error", *TERMS):
        want, mean, stderr = (getattr(x, field) for x in (theory, real.mean, real.stderr))
        assert (abs(mean - want) <= 4 * stderr + FINITE_SIZE_ALLOWANCE * want + 1e-12).all(), field
        if field != "test_error":
            assert (stderr < 0.02 * theory.excess_error).all(), field
    return theory, real


def test_a_deep_relu_network_matches_its_gaussian_equivalent():
    layers = [NonlinearLayer(200, jnp.tanh), NonlinearLayer(100, jax.nn.relu)]
    assert_agreement((two_level(2), 220, RIDGES / 300, layers), {})


@pytest.mark.parametrize("name", CASES)
def test_theory_matches_simulation_in_every_term(name):
    *arguments, options = CASES[name]()
    # The leading modes of a power law are few, and fluctuate more.
    theory, real = assert_agreement(arguments, options, 300 if "infinite" in name else 64)
    for term in TERMS:
        share = np.max(getattr(theory, term) / theory.excess_error)
        assert share > 0.1 or (share == 0 and not arguments[3]), term
    assert_allclose(real.mean.dof_fit, theory.dof_fit, 0.02)
    for field in ("kappa", "dof1", "dof2", "gamma1", "gamma2"):
        want, mean, stderr = (getattr(x, field) for x in (theory, real.mean, real.stderr))
        assert (abs(mean - want) <= 4 * stderr + 0.03 * want).all(), field
        assert (stderr < 0.05 * want).all(), field
    if not options:
        assert_allclose(real.mean.kappa_data, theory.kappa_data, 0.03)
        assert (
            abs(real.mean.gcv - theory.test_error) < 4 * real.stderr.gcv + 0.02 * theory.test_error
        ).all()


def test_every_field_of_the_theory_is_estimated_and_kappa_vanishes_at_full_rank():
    arguments = (Task.from_spectrum([1, 0.1], [1, 1], [4, 4]), 30, [0, 1e-9], [GaussianLayer(20)])
    real, theory = sdrm.simulate(*arguments, key=0, trials=8), sdrm.predict(*arguments)
    assert theory._columns().keys() - real.mean._columns().keys() == {"status"}
    assert (real.mean.kappa[0], real.mean.dof2[0]) == (0, 8)
    assert real.mean.kappa[1] == pytest.approx(float(theory.kappa[1]), rel=0.3)


def test_a_long_law_is_drawn_whole_for_a_layer_that_needs_all_its_modes():
    task, layers = Task.power_law(1.5, 0.5, 20_001), [OrthogonalLayer(2)]
    with pytest.raises(ValueError, match="OrthogonalLayer, needs all the task's modes"):
        sdrm.simulate(task, 3, 0, layers, key=0, dim=100)
    with pytest.raises(ValueError, match="of dimension 20,001"):
        sdrm.simulate(task, 3, 0, layers, key=0, memory_limit=1)
    with pytest.raises(ValueError, match="of dimension 1,024"):
        sdrm.simulate(task, 3, 0, [GaussianLayer(2)], key=0, memory_limit=1)


def test_the_gap_shrinks_as_sizes_grow():
    gaps = []
    for dim, trials in (4, 6000), (16, 2000), (64, 600):
        task = Task.from_spectrum([1], [1], [dim], 1.0)
        real = sdrm.simulate(task, 3 * dim, 0, key=0, trials=trials, decompose=False)
        # The inverse Wishart's mean, at finite size.
        assert abs(real.mean.excess_error - dim / (2 * dim - 1)) < 4 * real.stderr.excess_error
        gaps.append(abs(real.mean.excess_error - sdrm.predict(task, 3 * dim, 0).excess_error))
    assert gaps[0] > 2 * gaps[1] > 0 and gaps[0] > 5 * gaps[2]


def test_the_ridge_is_scikit_learns_alpha_over_the_samples():
    task, samples, ridge = Task.from_spectrum([1, 0.2], [1, 0.3], [40, 60], 0.3), 70, 0.2
    draws = jax.vmap(lambda key: task.sample(key, samples))(
        jax.random.split(jax.random.key(0), 200)
    )
    spread, teacher = np.sqrt(np.repeat([[1, 0.2], [1 / 40, 0.3 / 60]], [40, 60], 1))
    model = Ridge(samples * ridge, fit_intercept=False)
    errors = [
        np.sum((spread * model.fit(x, y).coef_ - teacher) ** 2)
        for x, y in zip(*map(np.asarray, draws), strict=True)
    ]
    want = sdrm.predict(task, samples, ridge).excess_error
    assert abs(np.mean(errors) - want) < 4 * np.std(errors) / 200**0.5 + 0.01 * want


def test_other_entries_in_float32_under_jit_and_reproducibly():
    with jax.enable_x64(False):
        task = Task.from_spectrum([1, 0.2], [1, 0.3], [60, 90], 0.3)
        samples, ridges = 60, jnp.array([0.01, 0.5])

        @jax.jit
        def run(key, ridges):
            return sdrm.simulate(task, samples, ridges, key=key, trials=40, entries="rademacher")

        real, again, other = (run(jax.random.key(seed), ridges) for seed in (0, 0, 1))
        want = sdrm.predict(task, samples, ridges).test_error
    assert real.mean.test_error.dtype == jnp.float32
    assert (abs(real.mean.test_error - want) < 4 * real.stderr.test_error + 0.02 * want).all()
    assert_array_equal(real.mean.bias, again.mean.bias)
    assert (real.mean.bias != other.mean.bias).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": [10, 10**6]}, "GB, above the memory_limit"),
        ({"samples": 10.5}, "samples must be a whole number"),
        ({"trials": 1}, "trials"),
        ({"entries": "cauchy"}, "entries must be one of"),
        ({"ridge": np.inf}, "ridge must be finite"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        sdrm.simulate(Task.power_law(1.5, 0.5), **{"samples": 10, "ridge": 0, "key": 0} | options)
