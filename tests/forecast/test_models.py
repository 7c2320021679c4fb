import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

import sdrm
from sdrm._forecast.models import family_of


def linear(rows, dim=40, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, dim))
    return x, x.sum(axis=1) / 3 + rng.normal(size=rows)


@pytest.fixture(scope="module")
def fitted():
    return sdrm.forecast(*linear(500), model=LinearRegression())


def test_least_squares_follows_its_formula(fitted):
    sizes = np.array([200, 500, 1000, 4000])
    exact = (sizes - 1) / (sizes - 42)
    score, gain = fitted.predict(sizes), fitted.gain(4000)
    assert np.all((score.low < exact) & (exact < score.high))
    assert gain.low < 1 - exact[-1] / exact[1] < gain.high < gain.low + 0.2
    assert fitted.kernel is None and score.ridge is None
    assert fitted.samples_needed(score.test_error[2]).samples == pytest.approx(1000, rel=0.02)
    assert not fitted.predict(10_000).supported
    assert type(fitted.estimator(4000)) is LinearRegression


def test_a_models_curve_is_traceable(fitted):
    def error(forecast, samples):
        return forecast.predict(samples).test_error

    slope = (error(fitted, 1501.0) - error(fitted, 1499.0)) / 2
    assert jax.jit(jax.grad(error, 1))(fitted, 1500.0) == pytest.approx(float(slope), rel=1e-3)


def test_boosting_gains_what_was_forecast():
    def draw(rows, seed):
        x = np.random.default_rng(seed).uniform(-1, 1, (rows, 4))
        return x, np.sin(3 * x[:, 0]) * x[:, 1] + linear(rows, 1, seed + 50)[1] / 3

    model, (x, y) = HistGradientBoostingRegressor(max_iter=20, learning_rate=0.4), draw(4000, 9)
    errors = [
        np.mean((clone(model).fit(*draw(rows, seed)).predict(x) - y) ** 2)
        for seed, rows in enumerate([300, 300, 300, 2400], 1)
    ]
    gain = sdrm.forecast(*draw(300, 0), model=model).gain(2400)
    assert 0 < gain.low < 1 - errors[-1] / np.mean(errors[:-1]) < gain.high


def test_the_fits_are_few_reported_repeatable_and_leave_the_model_alone():
    model, steps = DecisionTreeRegressor(max_features=1), []
    one = sdrm.forecast(*linear(100, 3), model=model, progress=lambda *at: steps.append(at))
    assert steps == [(done, 36) for done in range(1, 37)]
    assert one.loo == sdrm.forecast(*linear(100, 3), model=model).loo
    assert model.random_state is None and not hasattr(model, "tree_")


def test_groups_are_held_out_whole():
    (x, y), copies = linear(100, 3), np.tile(np.arange(100), 4)
    model = KNeighborsRegressor(1)
    assert sdrm.forecast(x[copies], y[copies], model=model).loo < 0.1
    assert sdrm.forecast(x[copies], y[copies], model=model, groups=copies).loo > 1


def test_a_pipeline_gets_raw_text_and_margins_give_no_log_loss():
    rng = np.random.default_rng(0)
    labels = rng.choice(["cat", "dog"], 100)
    texts = [f"{label if rng.random() < 0.8 else 'pet'} w{rng.integers(9)}" for label in labels]
    fitted = sdrm.forecast(texts, labels, model=make_pipeline(TfidfVectorizer(), LinearSVC()))
    score = fitted.score(800, "accuracy")
    assert score.low < 0.9 < score.high
    with pytest.raises(ValueError, match="needs a model with predict_proba"):
        fitted.score(800, "log_loss")


def test_a_bare_model_gets_a_raw_table_encoded_and_is_compared_with_a_kernel():
    x, y = linear(80, 2)
    town = np.resize(["Oslo", "Lima"], 80)
    table = pd.DataFrame(x, columns=["a", "b"]).assign(
        town=town, y=np.exp(y + 5 * (town == "Oslo"))
    )
    options = {"x": table, "y": "y", "log_target": True}
    fitted = sdrm.forecast(**options, model=Ridge())
    assert "encoded" in fitted.report[-1]
    predicted = fitted.estimator(80).fit(table.drop(columns="y"), table.y).predict(table)
    assert np.mean(np.log(predicted / table.y) ** 2) < 1.3
    both = sdrm.compare({"model": fitted, "kernel": sdrm.forecast(**options, intercept=True)}, 640)
    assert both.excess_low[1] < 0 <= both.excess[1] < 0.1


@pytest.mark.parametrize(
    ("model", "family"),
    [
        (GridSearchCV(make_pipeline(HistGradientBoostingRegressor()), {}), "boosting"),
        (RandomForestRegressor(), "forest"),
        (make_pipeline(TfidfVectorizer(), LogisticRegression()), "linear"),
        (DecisionTreeRegressor(), "other"),
    ],
)
def test_a_models_family(model, family):
    assert family_of(model) == family


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.score(100, ridge=0.1), "not of a model"),
        (lambda f: f.task, "only the forecast of a kernel"),
        (lambda f: sdrm.forecast(*linear(30), model="svm"), "one of boosting, forest, linear"),
        (lambda f: sdrm.forecast(*linear(30), model=Ridge), "must be an instance"),
        (lambda f: sdrm.forecast(*linear(30), model=KMeans()), "must be an instance"),
        (lambda f: sdrm.forecast(*linear(30), model=Ridge(), kernel="rbf"), "takes no kernel"),
        (lambda f: sdrm.forecast(np.eye(30), ["a", "b"] * 15, model=Ridge()), "needs a classifier"),
        (lambda f: sdrm.forecast(*linear(30), model=LinearSVC()), "which are not classes"),
        (lambda f: sdrm.forecast(*linear(30), model=Ridge(-1)), "failed on 24 pilot rows.*alpha"),
    ],
)
def test_bad_models_and_questions_name_their_cause(fitted, call, message):
    with pytest.raises(ValueError, match=message):
        call(fitted)
