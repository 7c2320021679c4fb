import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import sdrm
from sdrm._forecast import relevance
from sdrm._forecast.held_out import learning_slope
from sdrm._forecast.tables.columns import classify
from sdrm._forecast.tables.preparation import SLOTS_PER_COLUMN, Preparation
from sdrm._ridge.dataset import prepare


def two_of_twenty(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 20))
    return x, np.sin(2 * x[:, 3]) + np.abs(x[:, 7]) + 0.3 * rng.normal(size=rows)


def test_auto_sees_past_idle_columns():
    x, y = two_of_twenty(3000)
    chosen = sdrm.forecast(x[:300], y[:300], kernel="auto")
    assert "led by 3, 7." in chosen.report[-1]
    error = np.mean(
        (chosen.estimator(1200).fit(x[:1200], y[:1200]).predict(x[1200:]) - y[1200:]) ** 2
    )
    score = chosen.score(1200)
    assert score.low < error < score.high
    assert sdrm.forecast(x[:1200], y[:1200], kernel="rbf", intercept=True).loo > 4 * error


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_auto_fills_gaps_that_the_pilot_did_not_have(container):
    x, y = two_of_twenty(120)
    model = sdrm.forecast(container(x[:60]), y[:60], kernel="auto").estimator(120)
    x[100, 3] = np.nan
    filled = np.nan_to_num(x, nan=np.nanmedian(x[:, 3]))
    outputs = [model.fit(container(each), y).predict(container(each)) for each in (x, filled)]
    np.testing.assert_allclose(*outputs)


def test_weights_fitted_to_noise_do_not_flatter_the_forecast():
    ratios = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(1150, 25))
        y = x[:, 0] + rng.normal(size=1150)
        fitted = sdrm.forecast(x[:150], y[:150], kernel="auto")
        outputs = fitted.estimator(150).fit(x[:150], y[:150]).predict(x[150:])
        # Both errors are taken over that of the true law on the same rows, to cancel their luck.
        real = np.mean((outputs - y[150:]) ** 2) / np.mean((x[150:, 0] - y[150:]) ** 2)
        expected = real * np.mean((x[:150, 0] - y[:150]) ** 2)
        ratios.append([fitted.loo / expected, fitted.predict(150).test_error / expected])
    own, forecast = np.mean(ratios, axis=0)
    assert own < 0.93 and forecast == pytest.approx(1, abs=0.07)


def test_leverages_are_what_refitted_weights_add_to_a_held_out_residual(monkeypatch):
    monkeypatch.setattr(relevance, "_MOST_EVALUATIONS", 100)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3))
    y = np.sin(2 * x[:, :1]) + x[:, 1:2] / 2 + 0.3 * rng.normal(size=(60, 1))
    y -= y.mean()
    whole = relevance.learn_relevance(x, y, np.arange(3), None, classes=False)

    def squared_residual(found, row):
        kernel = kernels.Matern(found.lengthscale / found.weights, nu=0.5)
        others = np.arange(60) != row
        fit = GaussianProcessRegressor(kernel, alpha=0.01, optimizer=None).fit(x[others], y[others])
        return (fit.predict(x[[row]]).item() - y[row, 0]) ** 2

    def without(row):
        rest = (np.delete(each, row, axis=0) for each in (x, y))
        return relevance.learn_relevance(*rest, np.arange(3), None, classes=False)

    flattered, honest = np.transpose(
        [(squared_residual(whole, row), squared_residual(without(row), row)) for row in range(60)]
    )
    expected = flattered * (1 + whole.leverages) ** 2
    assert np.corrcoef(expected - flattered, honest - flattered)[0, 1] > 0.7
    assert 0.5 < (expected - flattered).sum() / (honest - flattered).sum() < 2


def test_round_off_does_not_move_a_forecast():
    x, y = two_of_twenty(200)
    nudged = x * (1 + 1e-10 * np.random.default_rng(1).normal(size=x.shape))
    both = [sdrm.forecast(each, y > 1, kernel="auto", classes=True) for each in (x, nudged)]
    np.testing.assert_allclose(*(each.kernel.lengthscale for each in both), rtol=1e-8)
    np.testing.assert_allclose(*(each.gain(1600, "error_rate").value for each in both), rtol=1e-4)


def test_an_exact_fit_to_repeated_values_is_not_chosen():
    speed = 5 * np.random.default_rng(0).exponential(2, 400).round()
    chosen = sdrm.forecast(speed, speed >= 25, kernel="auto", classes=True)
    assert isinstance(chosen.kernel, sdrm.kernels.Laplace)


def test_the_weights_are_scikit_learns_likeliest_ones(monkeypatch):
    monkeypatch.setattr(relevance, "_MOST_EVALUATIONS", 100)
    monkeypatch.setattr(relevance, "_WEIGHT_PRIOR", 30.0)
    monkeypatch.setattr(relevance, "_SHARED_PRIORS", (30.0, 1.0, 30.0))
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 3))
    y = np.sin(x * [3, 1.5, 1]).sum(axis=1) + np.sin(x[:, 0] * x[:, 1]) + rng.normal(size=150) / 2
    found = relevance.learn_relevance(x, y[:, None], np.arange(3), None, classes=False)
    kernel = 1.0 * kernels.Matern(np.ones(3), nu=0.5) + kernels.WhiteKernel(0.1)
    theirs = GaussianProcessRegressor(kernel).fit(x, y - y.mean()).kernel_.k1.k2.length_scale
    np.testing.assert_allclose(found.lengthscale / found.weights, theirs, rtol=0.02)


def test_a_column_that_only_tells_subjects_apart_gets_no_weight_with_groups():
    rng = np.random.default_rng(0)
    subject = np.arange(300) // 5
    x = np.column_stack([rng.normal(size=300), rng.normal(size=60)[subject]])
    y = np.sin(x[:, :1]) + rng.normal(size=(60, 1))[subject] + 0.1 * rng.normal(size=(300, 1))
    alone, grouped = (
        relevance.learn_relevance(x, y, np.arange(2), groups, classes=False).weights
        for groups in (None, subject)
    )
    assert alone[1] > 3 * alone[0] and grouped[1] < grouped[0] / 3


def test_each_weight_moves_its_own_features_in_any_training_set():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": np.arange(90),
            "town": rng.choice(["a_1", "b", "c"], 90),
            "size": np.where(np.arange(90) == 70, np.nan, rng.normal(size=90)),
            "day": pd.Timestamp("2020") + pd.to_timedelta(rng.uniform(0, 900, 90), "D"),
            "remark": [f"a remark on {each}" for each in range(90)],
        }
    )
    plain = Preparation(classify(table), "standard", encoded=True)
    changes = {
        (1, 0): {"town": "b"},
        (2, 0): {"size": table["size"] + 1},
        (4, 0): {"remark": "on a"},
    }
    for rows in table[:50], table:
        for (column, part), change in changes.items():
            weights = np.arange(5 * SLOTS_PER_COLUMN) != column * SLOTS_PER_COLUMN + part
            blind = dataclasses.replace(plain, weights=tuple(weights)).fit(rows)[0]
            np.testing.assert_array_equal(blind(table), blind(table.assign(**change)))
            seeing = plain.fit(rows)[0]
            assert not np.array_equal(seeing(table), seeing(table.assign(**change)))
    weekly = np.arange(5 * SLOTS_PER_COLUMN) == 3 * SLOTS_PER_COLUMN + 3
    encoder, rows = dataclasses.replace(plain, weights=tuple(weekly)).fit(table)
    later = [encoder(table.assign(day=table.day + pd.Timedelta(days=d))) for d in (7, 3)]
    assert np.allclose(later[0], rows) and not np.allclose(later[1], rows)


@pytest.mark.parametrize(("kernel", "intercept"), [("laplace", True), ("linear", False)])
def test_the_learning_slope_is_that_of_refits_without_each_row(kernel, intercept):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(24, 3)), rng.normal(size=(24, 2))
    data, penalty = prepare(x, y, kernel), 0.5
    gram = np.asarray(data.gram())

    def error(row, other):
        kept = np.setdiff1d(np.arange(24), [row, other])
        ones = np.ones((len(kept), int(intercept)))
        shifted = gram[np.ix_(kept, kept)] + penalty * np.eye(len(kept))
        bordered = np.block([[shifted, ones], [ones.T, 0 * ones.T @ ones]])
        solved = np.linalg.solve(bordered, np.pad(y[kept], ((0, int(intercept)), (0, 0))))
        return np.sum((np.append(gram[row, kept], ones[0]) @ solved - y[row]) ** 2)

    errors = np.array([[error(row, other) for other in range(24)] for row in range(24)])
    expected = np.sum(errors - errors.diagonal()[:, None]) / errors.trace()
    slope = learning_slope(data.ridge_path(intercept=intercept), penalty / 24)
    assert slope == pytest.approx(expected, rel=1e-9)
