import jax
import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

import sdrm

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 20))
Y = X[:, 0] + RNG.normal(size=3000) / 2


def assert_within_errors(curve, field, expected):
    # The data set is itself a draw, which moves every trial alike by up to 3%.
    allowed = 3 * getattr(curve.stderr, field) + 0.03 * np.asarray(expected) + 1e-20
    assert np.all(abs(getattr(curve.mean, field) - expected) <= allowed)


def test_least_squares_has_its_exact_gaussian_errors():
    curve = sdrm.measure_curve(X, Y, [10, 40, 64], 0, trials=100)
    under = 0.5 + 0.25 * (1 + 10 / 9)
    assert_within_errors(curve, "test_error", [under, 0.25 * 39 / 19, 0.25 * 63 / 43])
    assert_within_errors(curve, "train_error", [0, 0.25 * 20 / 40, 0.25 * 44 / 64])


def test_random_features_lose_the_part_of_the_target_outside_their_span():
    curve = sdrm.measure_curve(X, Y, 64, 0, width=[5, np.inf], trials=100)
    assert_within_errors(curve, "test_error", [(0.75 + 0.25) * 63 / 58, 0.25 * 63 / 43])


def test_wide_random_features_see_the_same_ridge_as_the_rows():
    curve = sdrm.measure_curve(X[:200], Y[:200], 30, 1.0, width=[4000, np.inf], trials=5)
    assert curve.mean.test_error[0] == pytest.approx(curve.mean.test_error[1], rel=0.03)


def test_a_single_fit_is_one_of_scikit_learns_leave_one_out_fits():
    x, y, ridges = X[:12], Y[:12], np.array([1e-3, 0.1])
    fits = []
    for row in range(12):
        rest = np.arange(12) != row
        models = [KernelRidge(11 * r, kernel="rbf").fit(x[rest], y[rest]) for r in ridges]
        squares = np.array([(model.predict(x) - y) ** 2 for model in models])
        fits.append([squares[:, row], squares[:, rest].mean(axis=1)])
    for inputs, kernel in (x, rbf_kernel), (rbf_kernel(x), "precomputed"):
        with jax.enable_x64(False):
            mean = sdrm.measure_curve(inputs, y, 11, ridges, kernel=kernel, trials=1).mean
        assert any(np.allclose([mean.test_error, mean.train_error], f, 1e-9, 0) for f in fits)


def test_an_intercept_absorbs_a_shift():
    plain = sdrm.measure_curve(X, Y, 40, 0.1, intercept=True, trials=2)
    shifted = sdrm.measure_curve(X + 5, Y + 100, 40, 0.1, intercept=True, trials=2)
    assert shifted.mean.test_error == pytest.approx(plain.mean.test_error, rel=1e-9)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("intercept", [False, True])
def test_cholesky_factors_agree_with_the_decomposition(kernel, intercept):
    arguments, options = (X[:90] + 1, Y[:90], [[9], [40]]), {"trials": 3, "intercept": intercept}
    factored = sdrm.measure_curve(*arguments, 0.05, kernel=kernel, **options).mean
    decomposed = sdrm.measure_curve(*arguments, [0.05, 0], kernel=kernel, **options).mean
    np.testing.assert_allclose(factored.test_error, decomposed.test_error[:, :1], 1e-10)
    np.testing.assert_allclose(factored.train_error, decomposed.train_error[:, :1], 1e-10)


def test_a_seed_gives_what_it_gave_in_the_first_release():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(90, 7)) + 1
    y = x[:, :2] + rng.normal(size=(90, 2))
    curve = sdrm.measure_curve(x, y, [5, 30], 0.05, width=[[4], [np.inf]], trials=3, key=2)
    published = [3.677935604324, 2.427760077031]
    np.testing.assert_allclose(curve.mean.test_error[:, 1], published, 1e-9)


def test_grids_broadcast_and_report_progress():
    calls = []
    curve = sdrm.measure_curve(
        X, Y, [9.7, 40], [[0.1], [1.0]], trials=3, progress=lambda *done: calls.append(done)
    )
    assert calls == [(done, 6) for done in range(1, 7)]
    assert curve.to_pandas()["samples"].tolist() == [10, 40, 10, 40]
    alone = sdrm.measure_curve(X, Y, 40, 1.0, trials=3)
    assert alone.mean.test_error == pytest.approx(curve.mean.test_error[1, 1], rel=1e-12)
    assert sdrm.measure_curve(X, Y, 40, 1.0, trials=3, key=1).mean != alone.mean


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 3000}, "samples must be from 1 to 2999"),
        ({"width": 10, "kernel": "rbf"}, 'needs kernel="linear"'),
        ({"width": 1e9}, "lower width"),
        ({"samples": [10, 20], "ridge": [1, 2, 3]}, "do not broadcast"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sdrm.measure_curve(X, Y, **{"samples": 10, "ridge": 0.1} | options)
