import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse import coo_array
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.metrics.pairwise import rbf_kernel

import sdrm

SMALL_X, SMALL_Y = [[1, 0], [0, 1], [1, 1], [4, 1]], [1, 2, 2, 7]
RIDGES = np.array([1e-4, 1e-2, 1.0])
FIELDS = ("gcv", "loo", "train_error", "kappa", "degrees_of_freedom")


def gaussian(samples, dim, noise=0.5):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(samples, dim))
    return x, x @ rng.normal(size=dim) / np.sqrt(dim) + noise * rng.normal(size=samples)


def ridge_cv(x, y, intercept):
    fit = RidgeCV(len(x) * RIDGES, fit_intercept=intercept, store_cv_results=True).fit(x, y)
    return fit.cv_results_.reshape(len(x), -1, len(RIDGES)).sum(axis=1).mean(axis=0)


def by_inversion(gram, y, ridge, intercept):
    """Every field from the textbook hat matrix, differentiable by plain autodiff."""
    samples = len(y)
    centre = jnp.eye(samples) - intercept / samples
    shifted = centre @ gram @ centre + samples * ridge * jnp.eye(samples)
    left = samples * ridge * jnp.linalg.inv(shifted) @ centre
    residual, trace = left @ y, jnp.trace(left)
    train, free = jnp.mean(residual**2), samples - intercept
    loo = jnp.mean((residual / jnp.diagonal(left)) ** 2)
    gcv = train * (samples / trace) ** 2
    return jnp.stack([gcv, loo, train, ridge * free / trace, free - trace])


def stacked(risk):
    return jnp.stack([getattr(risk, name) for name in FIELDS])


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("shape", [(100, 50), (50, 200)])
def test_leave_one_out_equals_ridge_cv(shape, intercept):
    x, y = gaussian(*shape)
    risk = sdrm.estimate_risk(x + 1, y + 2, RIDGES, intercept=intercept)
    np.testing.assert_allclose(risk.loo, ridge_cv(x + 1, y + 2, intercept), rtol=1e-9)


def test_classes_in_raw_units_match_scikit_learn():
    x, labels = load_breast_cancer(return_X_y=True)
    risk = sdrm.estimate_risk(x, labels, RIDGES, classes=True, intercept=True)
    fit = RidgeClassifierCV(len(x) * RIDGES, scoring="accuracy", store_cv_results=True)
    votes = fit.fit(x, labels).cv_results_[:, 0] > 0
    np.testing.assert_allclose(risk.loo_accuracy, np.mean(votes == labels[:, None], axis=0))
    expected = [refitted_loo(x, np.eye(2)[labels], ridge, intercept=True) for ridge in RIDGES]
    np.testing.assert_allclose(risk.loo, expected, rtol=1e-9)


def refitted_loo(x, y, ridge, intercept=False):
    errors = []
    for row in range(len(x)):
        rest_x, rest_y = np.delete(x, row, axis=0), np.delete(y, row, axis=0)
        x_mean, y_mean = intercept * rest_x.mean(axis=0), intercept * rest_y.mean(axis=0)
        design = np.vstack([rest_x - x_mean, np.sqrt(len(x) * ridge) * np.eye(x.shape[1])])
        padded = np.concatenate([rest_y - y_mean, np.zeros((x.shape[1], *y.shape[1:]))])
        weights = np.linalg.lstsq(design, padded, rcond=1e-12)[0]
        errors.append(np.sum(((x[row] - x_mean) @ weights + y_mean - y[row]) ** 2))
    return np.mean(errors)


@pytest.mark.parametrize("shape", [(100, 50), (50, 200)])
def test_zero_ridge_equals_refitting_with_duplicates_and_a_row_of_leverage_one(shape):
    x, y = gaussian(*shape)
    x[1:, 0], x[:, 1], x[5] = 0, x[:, 2], x[6]
    risk = sdrm.estimate_risk(x, y, [0, 1e-30, 1e-2])
    expected = [refitted_loo(x, y, ridge) for ridge in (0, 0, 1e-2)]
    np.testing.assert_allclose(risk.loo, expected, rtol=1e-8)


def test_gcv_is_finite_at_zero_and_is_not_leave_one_out():
    risk = sdrm.estimate_risk(SMALL_X, SMALL_Y, [0, 0.25])
    np.testing.assert_allclose(risk.gcv, [1.068966, 0.972288], rtol=1e-6)
    assert risk.loo[1] == pytest.approx(3.523175, rel=1e-6)
    assert risk.best_ridge == 0 and not risk.best_at_boundary
    assert "Leverages are uneven" in str(risk)


@pytest.mark.parametrize("shape", [(100, 50), (50, 100)])
def test_both_routes_reach_the_ridgeless_limit_smoothly(shape):
    x, y = gaussian(*shape, noise=0)
    ridges = np.array([0, *np.logspace(-18, -6, 13)])
    features = sdrm.estimate_risk(x, y, ridges)
    gram = sdrm.estimate_risk(x @ x.T, y, ridges, kernel="precomputed")
    np.testing.assert_allclose(stacked(features), stacked(gram), rtol=1e-6, atol=1e-22)
    limit = refitted_loo(x, y, 0)
    assert np.all(abs(features.loo - limit) <= 1e-12 + 10 * ridges)


def test_the_intercept_counts_as_a_degree_of_freedom():
    x, y = gaussian(50, 200)
    risk = sdrm.estimate_risk(x - x.mean(axis=0), y - y.mean(), [0, 1e-12, 1e-9], intercept=True)
    np.testing.assert_allclose(risk.gcv, risk.loo, rtol=0.05)


def test_a_constant_column_adds_nothing_to_an_intercept():
    x, y = gaussian(100, 50)
    dead, constant = (np.hstack([x[:, 1:], np.full((100, 1), value)]) for value in (0, 1e4 / 3))
    risks = [sdrm.estimate_risk(x, y, 0 * RIDGES, intercept=True) for x in (dead, constant)]
    np.testing.assert_allclose(risks[0].loo, risks[1].loo, rtol=1e-12)


def test_the_default_grid_follows_the_units_and_flags_its_boundary():
    x, y = gaussian(100, 50)
    plain, scaled = sdrm.estimate_risk(x, y), sdrm.estimate_risk(1000 * x, y)
    assert scaled.best_ridge / plain.best_ridge == pytest.approx(1e6)
    assert not plain.best_at_boundary
    # The residual of least squares is noise with no chance correlation with the features.
    noise = sdrm.estimate_risk(x, y - x @ np.linalg.lstsq(x, y)[0])
    assert noise.best_at_boundary and noise.best_ridge == noise.ridge.max()
    assert "no signal" in noise.notes[-1]


@pytest.mark.parametrize("unit", [1, 1e-12, 1e12])
def test_float32_agrees_in_any_units(unit):
    x, y = gaussian(50, 200)
    exact = sdrm.estimate_risk(x, y, RIDGES)
    with jax.enable_x64(False):
        risk = sdrm.estimate_risk(x * unit, y, RIDGES * unit**2)
        assert risk.loo.dtype == np.float32 and risk.resolved.all()
    np.testing.assert_allclose(risk.loo, exact.loo, rtol=1e-4)
    np.testing.assert_allclose(np.asarray(risk.kappa) / unit**2, exact.kappa, rtol=1e-4)


def test_a_ridge_below_float32_is_flagged_with_the_remedy():
    x, y = gaussian(100, 2)
    ridges = np.array([1e-9, 1e-4, 1e-2])
    exact = sdrm.estimate_risk(x, y, ridges, kernel="rbf")
    rough = sdrm.estimate_risk(*map(np.float32, (x, y, ridges)), kernel="rbf")
    assert exact.resolved.all() and rough.resolved.tolist() == [False, True, True]
    np.testing.assert_allclose(rough.loo[1:], exact.loo[1:], rtol=1e-2)
    assert "float64" in rough.notes[0]


def test_a_kernel_gives_the_textbook_values_in_the_shape_of_the_ridge():
    x, y = gaussian(12, 3)
    risk = sdrm.estimate_risk(x, y, RIDGES[:, None], kernel=sdrm.kernels.RBF(1), intercept=True)
    expected = [by_inversion(rbf_kernel(x, gamma=0.5), y, ridge, True) for ridge in RIDGES]
    np.testing.assert_allclose(stacked(risk), np.transpose(expected)[..., None], rtol=1e-9)


def test_jit_vmap_grad_in_the_ridge_holds_at_zero_and_isolates_a_bad_entry():
    def gcv(ridge):
        return sdrm.estimate_risk(SMALL_X, SMALL_Y, ridge).gcv

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(gcv)))(jnp.array([0, 1e-3, -1]))
    near = gcv(np.array([[0, 1e-8], [1e-3, 1e-3 + 1e-8]]))
    np.testing.assert_allclose(slopes[:2], np.diff(near)[:, 0] / 1e-8, rtol=1e-5)
    assert np.isnan(values[2]) and np.isnan(slopes[2])


@pytest.mark.parametrize(("dim", "intercept", "inner"), [(3, False, 0), (8, True, 1)])
def test_second_derivatives_in_data_and_ridge_survive_repeated_eigenvalues(dim, intercept, inner):
    rng = np.random.default_rng(0)
    x = np.linalg.qr(rng.normal(size=(8, 8)))[0][:6, :dim]
    x = np.linalg.qr(x)[0] if dim < 6 else x
    y, dx, dy = rng.normal(size=6), rng.normal(size=x.shape), rng.normal(size=6)

    def ours(step, ridge):
        return stacked(sdrm.estimate_risk(x + step * dx, y + step * dy, ridge, intercept=intercept))

    def textbook(step, ridge):
        moved = x + step * dx
        return by_inversion(moved @ moved.T, y + step * dy, ridge, intercept)

    # Taking the ridge's derivative first is the order that implicit differentiation needs.
    found, expected = (
        jax.jit(jax.jacfwd(jax.jacrev(f, inner)))(0.0, 0.1) for f in (ours, textbook)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-12)


def test_the_gradient_at_zero_ridge_with_a_duplicate_feature_is_that_without_it():
    x, y = gaussian(12, 3)

    def loo(x, duplicate):
        return sdrm.estimate_risk(jnp.hstack([x, duplicate * x[:, :1]]), y, 0.0).loo

    def textbook(x):
        left = jnp.eye(12) - x @ jnp.linalg.solve(x.T @ x, x.T)
        return jnp.mean((left @ y / jnp.diagonal(left)) ** 2)

    gradient, expected = jax.jit(jax.grad(loo)), jax.jit(jax.grad(textbook))(x)
    for duplicate in (0.0, 1.0):
        np.testing.assert_allclose(gradient(x, duplicate), expected, rtol=1e-4, atol=1e-6)


def test_the_length_scale_has_a_gradient():
    x, y = gaussian(12, 3)

    def loo(lengthscale):
        return sdrm.estimate_risk(x, y, 0.0, kernel=sdrm.kernels.Laplace(lengthscale)).loo

    difference = (loo(2 + 1e-5) - loo(2 - 1e-5)) / 2e-5
    assert jax.jit(jax.grad(loo))(2.0) == pytest.approx(float(difference), rel=1e-6)


def test_traced_bad_data_give_nan():
    x, y = gaussian(12, 3)
    estimate = jax.jit(lambda gram: sdrm.estimate_risk(gram, y, RIDGES, kernel="precomputed"))
    for gram in (-x @ x.T, np.full((12, 12), np.nan)):
        risk = estimate(gram)
        assert np.isnan(stacked(risk)).all() and np.isnan(risk.best_ridge)
        assert not risk.resolved.any()


def test_a_negative_ridge_is_refused():
    with pytest.raises(ValueError, match="ridge must be finite and not negative, got -1"):
        sdrm.estimate_risk(SMALL_X, SMALL_Y, [1, -1])


def test_rows_centred_together_get_a_note_that_names_the_intercept():
    x, y = gaussian(50, 200)
    x -= x.mean(axis=0)
    assert "fit an intercept" in sdrm.estimate_risk(x, y, RIDGES).notes[0]
    for rows, intercept in (x, True), (x[:, :10], False), (x + 1, False):
        assert "intercept" not in str(sdrm.estimate_risk(rows, y, RIDGES, intercept=intercept))


def test_a_large_offset_is_removed_before_rounding_to_float32():
    rng = np.random.default_rng(0)
    seconds = rng.uniform(0, 600, (100, 1))
    y, kernel = np.sin(seconds[:, 0] / 40) + 0.1 * rng.normal(size=100), sdrm.kernels.RBF(50)
    gram = rbf_kernel(seconds, gamma=1 / 5000)
    expected = [
        sdrm.estimate_risk(gram, y, 1e-3, kernel="precomputed").loo,
        refitted_loo(seconds, y, 1e-3, intercept=True),
    ]
    with jax.enable_x64(False):
        times = 1.7e9 + seconds
        options = {"kernel": sdrm.kernels.RBF(50)}, {"intercept": True}
        found = [sdrm.estimate_risk(times, y, 1e-3, **each).loo for each in options]
        np.testing.assert_allclose(kernel(times, times), gram, atol=1e-5)
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "ntk"])
def test_a_sparse_matrix_gives_the_dense_ones_errors(kernel):
    x, y = gaussian(40, 30)
    x[abs(x) < 1], x[:, 3] = 0, 0
    risks = (sdrm.estimate_risk(rows, y, RIDGES, kernel=kernel) for rows in (x, coo_array(x)))
    np.testing.assert_allclose(*(risk.loo for risk in risks), rtol=1e-9)


def test_compiled_and_plain_calls_agree():
    x, y = gaussian(12, 9)

    def fields(x):
        risk = sdrm.estimate_risk(x, y > 0, kernel="ntk", classes=True, intercept=True)
        return stacked(risk), risk.loo_accuracy, risk.best_ridge

    for compiled, plain in zip(jax.jit(fields)(x), fields(x), strict=True):
        np.testing.assert_allclose(compiled, plain, rtol=1e-8)


def test_centring_wide_rows_is_noted_in_either_precision(precision):
    x = np.random.default_rng(1).normal(size=(200, 600))
    risk = sdrm.estimate_risk(x - x.mean(0), np.eye(2)[np.arange(200) % 2] - 0.5)
    assert any("intercept" in note for note in risk.notes)
