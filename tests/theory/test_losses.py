"""Convex losses and classes that are clusters, against scikit-learn and real fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.optimize import minimize_scalar
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import sdrm
from sdrm import (
    GaussianLayer,
    OrthogonalLayer,
    Spectrum,
    Status,
    Task,
    predict_classification,
    simulate_classification,
)

K = np.arange(1.0, 121)
ETA, POWER, NOISE = K**-0.8, K**-1.0, 0.3
TASK = Task.from_spectrum(ETA, POWER, noise=NOISE)
WEIGHTS = Spectrum.from_eigenvalues([2, 0.3, 0], [1, 2, 1])
DEEP = [OrthogonalLayer(100), GaussianLayer(160, None, WEIGHTS, 0.002)]
FIELDS = ("error_rate", "test_error", "log_loss")


def assert_near(want, mean, stderr):
    want, mean, stderr = map(np.asarray, (want, mean, stderr))
    assert (abs(want - mean) <= np.maximum(3 * stderr, 0.03 * want)).all(), (want, mean, stderr)
    assert (stderr < 0.08 * want).all()


def assert_simulated(*arguments, **options):
    theory = predict_classification(*arguments, **options).raise_if_failed()
    real = simulate_classification(*arguments, **options, key=0, trials=24, test_samples=1500)
    for name in FIELDS:
        assert_near(*(getattr(x, name) for x in (theory, real.mean, real.stderr)))


@pytest.mark.parametrize(
    ("loss", "kind"), [("logistic", LogisticRegression), ("squared_hinge", LinearSVC)]
)
@pytest.mark.parametrize(("samples", "ridge", "width"), [(90, 3e-3, None), (400, 1e-3, 80)])
def test_scikit_learn_agrees(loss, kind, samples, ridge, width):
    rng, found = np.random.default_rng(0), []
    # Newer releases take alpha in place of its inverse, C.
    name, power = ("alpha", 1) if "alpha" in kind().get_params() else ("C", -1)
    strength = {name: (samples * ridge) ** power}
    for _ in range(24):
        white = rng.normal(size=(samples + 2000, len(K)))
        y = np.sign(white @ POWER**0.5 + NOISE**0.5 * rng.normal(size=len(white)))
        x = white * ETA**0.5
        x = x @ rng.normal(size=(len(K), width)) / width**0.5 if width else x
        model = kind(**strength, fit_intercept=False, tol=1e-6, max_iter=10**4)
        margins = y[samples:] * model.fit(x[:samples], y[:samples]).decision_function(x[samples:])
        found.append(np.mean([margins < 0, (1 - margins) ** 2, np.logaddexp(0, -margins)], 1))
    layers = [GaussianLayer(width)] if width else []
    theory = predict_classification(TASK, samples, ridge, layers, loss=loss)
    want = [getattr(theory, name) for name in FIELDS]
    assert_near(want, np.mean(found, 0), np.std(found, 0, ddof=1) / len(found) ** 0.5)


@pytest.mark.parametrize(
    ("task", "samples", "ridge", "layers", "loss"),
    [
        (TASK, 150, [0.003, 0.1], DEEP, "logistic"),
        (TASK, 500, 0, [GaussianLayer(30)], "squared_hinge"),
        (Task.power_law(1.3, 0.2, noise=0.1), 80, 0.003, [], "logistic"),
        (TASK, 200, 0.01, [], lambda margin: jnp.sqrt(1 + margin**2) - margin),
    ],
)
def test_the_simulator_agrees(task, samples, ridge, layers, loss):
    assert_simulated(task, samples, ridge, layers, loss=loss)


def test_the_squared_loss_as_a_function_is_the_ridge_fit():
    arguments = (TASK, np.c_[[30, 90, 1e4, np.inf]], [1e-5, 0.01, 100], DEEP)
    got = predict_classification(*arguments, loss=lambda y, f: (y - f) ** 2 / 2)
    assert_allclose(got.to_pandas(), predict_classification(*arguments).to_pandas(), 1e-6)
    options = {"key": 0, "trials": 2, "test_samples": 50}
    got, want = (
        simulate_classification(TASK, 30, 0.01, loss=loss, **options).mean.to_pandas()
        for loss in (lambda y, f: (y - f) ** 2 / 2, "squared")
    )
    assert_allclose(got, want, 1e-9)


def test_endless_data_minimize_the_population_loss():
    def loss(weight):
        def at(x):
            return 2 * norm.pdf(x) * norm.cdf(2 * x) * np.logaddexp(0, -weight * x)

        return quad(at, -9, 9, epsabs=1e-12)[0]

    best = minimize_scalar(lambda w: loss(w) + 0.01 * w**2 / 2, (1, 3), tol=1e-9).x
    got = predict_classification(
        Task.from_spectrum([1], [1], noise=0.25), np.inf, 0.01, loss="logistic"
    )
    assert_allclose([got.log_loss, got.error_rate], [loss(best), np.arctan(0.5) / np.pi], 1e-6)


def test_random_labels_are_separable_up_to_covers_capacity():
    task, samples = Task.from_spectrum([1.0], [0.0], [50], 1.0), [30, 50, 98, 102, 400]
    for loss in ("logistic", "squared_hinge"):
        got = predict_classification(task, samples, 0, loss=loss)
        assert_array_equal(got.status, [Status.SEPARABLE] * 3 + [Status.OK] * 2)
        assert_allclose(got.error_rate, [np.nan] * 3 + [0.5] * 2)
    real = simulate_classification(task, [60, 400], 0, loss="logistic", key=0, trials=2)
    assert_array_equal(np.isnan(real.mean.error_rate), [True, False])


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_every_ridge_and_size_is_solved(loss):
    samples, ridge = np.c_[[2, 119, 120, 300, 1e6, np.inf]], [1e-7, 1e-4, 1, 1e4, np.inf]
    for task in TASK, Task.from_spectrum([1.0], [1.0], [120]), Task.power_law(2, 0.8):
        got = predict_classification(task, samples, ridge, loss=loss).raise_if_failed()
        # At an infinite ridge every loss gives Hebb's rule.
        hebb = predict_classification(task, samples[:, 0], np.inf).error_rate
        assert_allclose(got.error_rate[:, -1], hebb, 1e-6, 1e-7)


def test_a_loss_follows_its_closure():
    scale = [1.0]

    def loss(margin):
        return scale[0] * jax.nn.softplus(-margin)

    for scale[0] in (1.0, 4.0):
        got = predict_classification(TASK, 100, 0.01 * scale[0], loss=loss).log_loss
        assert_allclose(
            got, predict_classification(TASK, 100, 0.01, loss="logistic").log_loss, 1e-9
        )


def clusters(share, centred, values=(-1.0, 1.0)):
    rng = np.random.default_rng(0)
    positive = rng.random(12_000) < share
    x = rng.normal(size=(12_000, 120)) * K**-0.4 + np.where(positive, 0.4, -0.4)[:, None] * K**-0.7
    x = x - x.mean(0) if centred else np.c_[x + 0.3 * K**-1.0, np.ones(len(x))]
    return x, np.where(positive, values[1], values[0])


@pytest.mark.parametrize(("share", "centred"), [(0.5, True), (0.2, True), (0.15, False)])
def test_clusters_of_any_sizes_with_or_without_an_intercept(share, centred):
    (x, y), rng = clusters(share, centred), np.random.default_rng(1)
    task, found = Task.from_data(x, y), []
    for rows in rng.integers(len(x), size=(24, 300)):
        fit = np.linalg.solve(x[rows].T @ x[rows] + 9 * np.eye(x.shape[1]), x[rows].T @ y[rows])
        margins = y * (x @ fit)
        found.append(np.mean([margins < 0, (1 - margins) ** 2, np.logaddexp(0, -margins)], 1))
    theory = predict_classification(task, 300, 0.03)
    want = [getattr(theory, name) for name in FIELDS]
    assert_near(want, np.mean(found, 0), np.std(found, 0, ddof=1) / len(found) ** 0.5)
    assert_simulated(task, 300, 0.03, [GaussianLayer(100)])


def test_any_two_values_are_classes_and_the_argument_overrules_that():
    x, y = clusters(0.3, False)
    x, y = x[:2000], y[:2000]
    task = Task.from_data(x, y)
    want = predict_classification(task, 100, 0.1).error_rate
    for labels in y > 0, 3 + 2 * y, np.where(y > 0, "b", "a"), -y:
        assert_allclose(
            predict_classification(Task.from_data(x, labels), 100, 0.1).error_rate, want
        )
    plain = Task(task.spectrum, task.target_power, task.noise)
    signs = predict_classification(task, 100, 0.1, labels="sign").error_rate
    assert_allclose(signs, predict_classification(plain, 100, 0.1).error_rate)
    with pytest.raises(ValueError, match='clusters are derived for loss="squared"'):
        predict_classification(task, 100, 0.1, loss="logistic")


def test_traced_labels_are_told_apart_as_concrete_ones_are():
    def rate(x, y):
        return predict_classification(Task.from_data(x, y), 10, 0.1).error_rate

    x, y = (each[:50] for each in clusters(0.3, True))
    traced = jax.jit(rate)
    for labels in y, y + x[:, 3]:
        assert_allclose(traced(x[:, :3], labels), rate(x[:, :3], labels), 1e-9)


def test_chosen_clusters_reach_the_bayes_rate():
    task = Task.from_spectrum([1.0], [3.2], [10], 0.8)
    got = predict_classification(task, np.inf, 0, labels="clusters").error_rate
    assert_allclose(got, norm.cdf(-2), 1e-9)
    assert_simulated(TASK, 150, 0.1, labels="clusters")


def test_real_digits_are_far_nearer_to_clusters_than_to_signs():
    (x, y), rng = sdrm.load_digits(), np.random.default_rng(0)
    digit = y.argmax(1)
    x, y = x[(digit == 3) | (digit == 8)], np.where(digit[(digit == 3) | (digit == 8)] == 3, 1, -1)
    fits = [
        np.linalg.solve(x[i].T @ x[i] + 4 * np.eye(64), x[i].T @ y[i])
        for i in rng.integers(len(x), size=(50, 40))
    ]
    real = np.mean(np.sign(fits @ x.T) != y)
    got, signs = (
        predict_classification(Task.from_data(x, y), 40, 0.1, labels=each).error_rate
        for each in ("auto", "sign")
    )
    assert abs(got - real) < 0.02 < 0.08 < signs - real


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("loss must be", {"loss": "hinge"}),
        ("smooth and convex", {"loss": lambda h: jnp.maximum(1 - h, 0)}),
        ("smooth and convex", {"loss": lambda h: jax.nn.sigmoid(-h)}),
        ("jax.numpy", {"loss": lambda h: np.exp(-h)}),
        ("both classes alike", {"loss": lambda y, f: (2 + y) * (y - f) ** 2}),
        ("ridge must be zero or positive", {"loss": "logistic", "ridge": -0.01}),
        ("labels must be", {"labels": "two"}),
    ],
)
def test_bad_arguments(message, options):
    with pytest.raises(ValueError, match=message):
        predict_classification(TASK, 50, **{"ridge": 0.1} | options)
