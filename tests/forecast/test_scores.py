import jax
import numpy as np
import pytest
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

import sdrm

ROWS, DIM, SIZES = 600, 60, np.array([600.0, 4800])


def two_classes(rows, seed=0):
    """Two Gaussian clouds, on which the error rate and AUC of a linear rule have closed forms."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 2, rows)
    return rng.normal(size=(rows, DIM)) + (2 * labels[:, None] - 1) / np.sqrt(DIM), labels


def exact_scores(rows, ridge):
    scores = []
    for seed in range(1, 41):
        x, labels = two_classes(int(rows), seed)
        weights = np.linalg.solve(x.T @ x + rows * ridge * np.eye(DIM), x.T @ (2 * labels - 1))
        lead = weights.sum() / np.sqrt(DIM) / np.linalg.norm(weights)
        scores.append([ndtr(-lead), ndtr(np.sqrt(2) * lead)])
    return np.mean(scores, axis=0)


@pytest.fixture(scope="module")
def fitted():
    return sdrm.forecast(*two_classes(ROWS), classes=True, intercept=True)


@pytest.mark.parametrize("ridge", [None, 0.0])
def test_error_rate_auc_and_their_gains_match_closed_forms(fitted, ridge):
    ridges = np.asarray(fitted.predict(SIZES, ridge).ridge)
    rates, areas = np.transpose([exact_scores(*each) for each in zip(SIZES, ridges, strict=True)])
    for metric, truth, losses in ("error_rate", rates, rates), ("auc", areas, 1 - areas):
        score, gain = fitted.score(SIZES, metric, ridge), fitted.gain(SIZES[1], metric, ridge)
        assert np.all((score.low < truth) & (truth < score.high))
        assert gain.low < 1 - losses[1] / losses[0] < gain.high
        assert gain.high - gain.low < 0.5 * (score.high[1] - score.low[1]) / losses[1]


def test_the_pilots_scores_are_those_of_its_held_out_outputs():
    x, labels = sdrm.load_digits(raw=True)
    x, y = x[:300, :24] / 16, np.eye(10)[labels[:300]]
    fitted = sdrm.forecast(x, y - 0.1, intercept=True)
    design = np.column_stack([x, np.ones(300)])
    penalty = np.diag([300 * float(fitted.predict(300).ridge)] * 24 + [0])
    hat = design @ np.linalg.solve(design.T @ design + penalty, design.T)
    outputs = y - (y - hat @ y) / (1 - np.diag(hat))[:, None]
    expected = {
        "r2": 1 - np.sum((outputs - y) ** 2) / np.sum((y - y.mean(axis=0)) ** 2),
        "accuracy": np.mean(outputs.argmax(axis=1) == labels[:300]),
        "auc": roc_auc_score(y, outputs),
    }
    for (metric, value), tolerance in zip(expected.items(), (0.01, 0.03, 0.005), strict=True):
        assert fitted.score(300, metric).value == pytest.approx(value, abs=tolerance)


@pytest.mark.parametrize("metric", ["squared_error", "r2", "error_rate", "accuracy", "auc"])
def test_gain_and_samples_needed_agree_with_the_score(fitted, metric):
    sizes = np.array([200.0, ROWS, 1500])
    value, gain = np.asarray(fitted.score(sizes, metric).value), fitted.gain(sizes, metric)
    losses = value if "error" in metric else 1 - value
    np.testing.assert_allclose(gain.value, 1 - losses / losses[1], atol=1e-9)
    assert gain.low[1] == gain.high[1] == 0
    np.testing.assert_allclose(fitted.samples_needed(value, metric=metric).samples, sizes, 0.02)


def test_a_size_that_may_be_infinite_is_not_supported(fitted):
    needed = fitted.samples_needed(fitted.predict(3000).test_error)
    assert np.isinf(needed.high) and not needed.supported
    assert "too flat" in needed.notes[-1]


def test_compiled_scores_equal_plain_ones(fitted):
    def ask(forecast, samples):
        return forecast.gain(samples, "auc").low

    np.testing.assert_allclose(jax.jit(ask)(fitted, SIZES[1]), ask(fitted, SIZES[1]), rtol=1e-5)


@pytest.mark.parametrize("dim", [1, 2])
def test_few_inputs_give_the_sampling_band_in_any_order(dim):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, dim))
    y = np.sin(x[:, 0]) + 0.5 * rng.normal(size=400)
    forecasts = [sdrm.forecast(x[::s], y[::s], kernel="rbf", intercept=True) for s in (1, -1)]
    bands = [np.array([o.low, o.high]) for o in (each.predict([400, 3200]) for each in forecasts)]
    np.testing.assert_allclose(*bands, rtol=0.01)
    # The standard error of the mean squared noise; rows that share their fits add 15% to it.
    squares = (y - np.sin(x[:, 0])) ** 2
    stderr = squares.std() / squares.mean() / np.sqrt(400)
    reach = np.log(bands[0][1] / bands[0][0]) / 2
    np.testing.assert_allclose(reach, 1.645 * 1.15 * stderr, rtol=0.2)


@pytest.mark.parametrize(("x_unit", "y_unit", "x64"), [(1e-15, 1, 0), (1e18, 1, 0), (1, 1e-100, 1)])
def test_extreme_units_change_nothing(x_unit, y_unit, x64):
    x, labels = two_classes(100)
    with jax.enable_x64(bool(x64)):
        plain, scaled = (
            sdrm.forecast(x * a, (labels - 0.5) * b).predict(SIZES)
            for a, b in ((1, 1), (x_unit, y_unit))
        )
    np.testing.assert_allclose(np.asarray(scaled.high) / y_unit**2, plain.high, rtol=1e-4)
    np.testing.assert_allclose(np.asarray(scaled.ridge, float) / x_unit**2, plain.ridge, rtol=1e-2)


def test_centring_is_named_and_standardizing_does_not_leak():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 180)), rng.permutation(np.repeat([-1.0, 1.0], 30))
    assert "fit an intercept" in sdrm.forecast(x - x.mean(axis=0), y).notes[0]
    assert sdrm.forecast(x, y, standardize=True).loo > 0.5


def test_groups_of_copies_forecast_what_single_rows_do():
    x, labels = two_classes(120)
    copies = np.random.default_rng(0).permutation(np.repeat(np.arange(120), 3))
    options = {"kernel": sdrm.kernels.RBF(10), "classes": True, "intercept": True}
    single = sdrm.forecast(x, labels, **options)
    grouped = sdrm.forecast(x[copies], labels[copies], groups=copies, **options)
    assert sdrm.forecast(x[copies], labels[copies], **options).loo < 1e-3
    for metric in "squared_error", "error_rate":
        one, three = single.score(SIZES, metric), grouped.score(3 * SIZES, metric)
        np.testing.assert_allclose([one.value, one.high], [three.value, three.high], rtol=0.05)


def test_groups_of_any_sizes_are_held_out_exactly():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 30, 90)
    x = rng.normal(size=(90, 4)) + rng.normal(size=(30, 4))[groups]
    y = x[:, 0] + rng.normal(size=30)[groups]
    design, errors = np.column_stack([x, np.ones(90)]), []
    for penalty in np.geomspace(0.1, 300, 40):
        error = 0
        for held in groups == np.unique(groups)[:, None]:
            moments = design[~held].T @ design[~held] + np.diag([penalty] * 4 + [0])
            weights = np.linalg.solve(moments, design[~held].T @ y[~held])
            error += np.sum((design[held] @ weights - y[held]) ** 2) / 90
        errors.append(error)
    fitted = sdrm.forecast(x, y, intercept=True, groups=groups)
    assert fitted.loo == pytest.approx(min(errors), rel=1e-3)


def test_compare_finds_where_more_features_overtake_fewer():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(400, 100)), np.repeat([1.0, 0.06], [5, 95])
    y = x @ (weights[:, None] * rng.choice([-1, 1], (100, 8))) + rng.normal(size=(400, 8))
    forecasts = {"few": sdrm.forecast(x[:, :5], y), "all": sdrm.forecast(x, y)}
    comparison = sdrm.compare(forecasts, 3200, ridge=0)
    # Least squares on D of the features has the error (noise + the others' power) / (1 - D/P).
    left = 1 + 95 * 0.06**2
    excess, crossing = left * 3100 / 3195 - 1, (100 * left - 5) / (left - 1)
    assert comparison.names == ("all", "few") and sdrm.compare(forecasts, 200).names[0] == "few"
    assert 0 < comparison.excess_low[1] < excess < comparison.excess_high[1]
    assert comparison.crossing[1] == pytest.approx(crossing, rel=0.15)
    assert "few" in repr(comparison)
    with pytest.raises(ValueError, match="the same rows"):
        sdrm.compare(forecasts | {"shuffled": sdrm.forecast(x[::-1], y[::-1])}, 3200)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.score(100, "recall"), "metric must be one of squared_error"),
        (lambda f: f.samples_needed(90, metric="accuracy"), "finite and below 1, got 90"),
        (lambda f: sdrm.forecast(*two_classes(30)).score(100, "auc"), "use classes=True"),
        (lambda f: sdrm.forecast(*two_classes(30), groups=np.arange(30) % 3), "got 3 groups"),
        (lambda f: sdrm.forecast(*two_classes(30), log_target=True), "log target must be positive"),
        (lambda f: sdrm.compare({"one": f}, 100), "at least two forecasts"),
    ],
)
def test_bad_questions_name_their_cause(fitted, call, message):
    with pytest.raises(ValueError, match=message):
        call(fitted)


def test_mistakes_fall_faster_than_the_squared_error_where_classes_are_well_apart():
    x, labels = sdrm.load_digits(raw=True)
    order = np.random.default_rng(0).permutation(len(x))
    x, labels = x[order], labels[order]
    fitted = sdrm.forecast(x[:250], labels[:250], kernel="rbf", classes=True, intercept=True)

    def rate(rows):
        model = fitted.estimator(len(rows)).fit(x[rows], labels[rows])
        return 1 - model.score(x[1000:], labels[1000:])

    real = 1 - rate(np.arange(1000)) / np.mean([*map(rate, np.arange(1000).reshape(4, -1))])
    gain, squared = fitted.gain(1000, "error_rate"), fitted.gain(1000)
    assert squared.high < real and gain.low < real < gain.high
