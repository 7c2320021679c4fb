import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone, is_classifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline

import sdrm
from sdrm._forecast.tables.columns import classify
from sdrm._ridge import blocks, iterative, predictor

PILOT = 300


@pytest.fixture(scope="module")
def sales():
    """Text, dates, gaps and ids. The price has noise of variance 0.25, and grows with the id."""
    rng, rows = np.random.default_rng(0), 2500
    area, town = rng.lognormal(4, 0.4, rows), rng.integers(0, 30, rows)
    sold = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1000, rows), "D")
    gap = rng.random(rows) < 0.1
    price = np.where(gap, 7, 2 * np.log(area)) + rng.normal(size=30)[town] + sold.year - 2020
    table = pd.DataFrame(
        {
            "area": np.where(gap, np.nan, area),
            "town": np.where(town == 0, None, [f"town {each}" for each in town]),
            "sold": sold.strftime("%d/%m/%Y"),
            "price": price + 0.5 * rng.normal(size=rows),
        }
    )
    return table.assign(Id=table.price.rank().astype(int), blank=np.nan)


@pytest.fixture(scope="module")
def fitted(sales):
    return sdrm.forecast(sales[:PILOT], "price", kernel="auto")


def test_the_estimator_reaches_what_was_forecast_from_a_raw_table(sales, fitted):
    x, y = sales.drop(columns="price"), sales.price
    model = make_pipeline(clone(fitted.estimator(1200))).fit(x[:1200], y[:1200])
    model, score = pickle.loads(pickle.dumps(model)), fitted.score(1200, "r2")
    assert 0.7 < score.low < model.score(x[1200:].iloc[:, ::-1], y[1200:]) < score.high
    with pytest.raises(ValueError, match="lacks 'town'"):
        model.predict(x.drop(columns="town"))


def test_the_report_says_what_was_done(fitted):
    assert fitted.report[:4] == (
        "Inputs: numbers from 'area'; categories from 'town'; dates from 'sold'.",
        "Gaps in 'area' are marked, and filled with the median.",
        "Left out as ids: 'Id'.",
        "Left out as empty: 'blank'.",
    )
    assert repr(fitted.kernel) in fitted.report[4]
    assert fitted.notes == ()


def test_polars_and_rows_with_no_target_change_nothing(sales):
    table = sales[:110].assign(price=np.where(np.arange(110) < 100, sales.price[:110], np.nan))
    other = pl.DataFrame(table.astype(object).where(table.notna(), None).to_dict("list"))
    other = other.with_columns(pl.col("sold").str.to_date("%d/%m/%Y"))
    plain = sdrm.forecast(table[:100], "price", kernel="rbf", log_target=True)
    same = sdrm.forecast(other.drop("price"), other["price"].log(), kernel="rbf")
    assert same.loo == pytest.approx(float(plain.loo), rel=1e-9)
    assert "Left out 10 of 110 rows, which have no target." in same.report
    predicted = plain.estimator(100).fit(table, table.price).predict(table)
    assert np.median(predicted) == pytest.approx(table.price.median(), rel=0.1)


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("Unnamed: 0", np.arange(200) * 7, "id"),
        ("record", np.random.default_rng(0).permutation(1000)[:200], "id"),
        ("customerId", np.arange(200) // 1.5 * 7, "id"),
        ("code", [f"A{each}" for each in range(200)], "id"),
        ("paid", np.arange(200) * 7, "number"),
        ("index", np.linspace(0, 1, 200), "number"),
        ("size", ["n/a", *map(str, np.arange(199) % 50)], "number"),
        ("wait", pd.to_timedelta(np.arange(200) * 7, "s"), "number"),
        ("shop_id", np.arange(200) % 9, "category"),
        ("grade", pd.Categorical(np.arange(200) % 3), "category"),
        ("month", ["May", "June"] * 100, "category"),
        ("remark", [f"a remark on {each}" for each in range(200)], "words"),
        ("seen", pd.date_range("2020", periods=200, freq="h", tz="CET").astype(str), "date"),
    ],
)
def test_a_columns_role(name, cells, role):
    assert classify(pd.DataFrame({name: cells, "other": 0.5}))[0].role == role


def test_a_table_of_plain_numbers_is_used_as_it_is_but_for_its_ids(sales):
    table = sales[:100].dropna(subset="area")[["area", "Id", "price"]].assign(shop_id=7)
    plain = sdrm.forecast(table[["area", "shop_id"]].to_numpy(), table.price)
    assert sdrm.forecast(table, "price").loo == plain.loo


def test_columns_that_give_the_target_away_or_name_subjects_get_notes(sales):
    table = sales[:100].assign(tax=np.exp(sales.price), owner_id=np.arange(2500)[:100] // 4)
    notes = " ".join(sdrm.forecast(table, "price").notes)
    assert "'tax' alone all but gives the target away" in notes and "'area'" not in notes
    assert "Rows share values of 'owner_id'" in notes
    dear = table.price > table.price.median()
    table = table[["area", "town"]].assign(band=np.where(dear, "high", "low"))
    assert "'band' alone" in sdrm.forecast(table, dear.astype("category")).notes[0]


def test_auto_finds_a_short_length_scale_and_a_linear_law():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-1, 1, (150, 12)), 0.1 * rng.normal(size=150)
    wavy = sdrm.forecast(x[:, 0], np.sin(25 * x[:, 0]) + noise, kernel="auto", standardize=False)
    assert wavy.kernel.lengthscale < 0.3 and wavy.loo < 0.02  # The median distance is 0.6.
    assert sdrm.forecast(x, 5 + x.sum(axis=1) + noise, kernel="auto").loo < 0.015


def test_the_same_kernel_has_one_forecast_whether_chosen_or_named():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 3))
    y = np.tanh(x[:, 0]) + rng.normal(size=100)
    chosen = sdrm.forecast(x, y, kernel="auto", standardize=False)
    given = sdrm.forecast(x, y, kernel=chosen.kernel, intercept=True)
    np.testing.assert_allclose(*(each.predict([100, 800]).high for each in (chosen, given)))


def test_a_classifier_on_sparse_rows_is_scikit_learns_kernel_ridge():
    x, labels = sdrm.load_digits(raw=True)
    x, labels = x[:200] * (x[:200] > 8), pd.Series(labels[:200] % 3 + 5, dtype="category")
    fitted = sdrm.forecast(csr_array(x[:100]), labels[:100], kernel="rbf")
    model = fitted.estimator(150).fit(csr_array(x[:150]), labels[:150])
    gamma = 0.5 / float(fitted.kernel.lengthscale) ** 2
    theirs = KernelRidge(150 * model.ridge, kernel="rbf", gamma=gamma)
    outputs = theirs.fit(x[:150], pd.get_dummies(labels[:150], dtype=float)).predict(x[150:])
    assert is_classifier(model) and model.classes_.tolist() == [5, 6, 7]
    np.testing.assert_allclose(model.decision_function(csr_array(x[150:])), outputs, atol=1e-7)
    np.testing.assert_array_equal(model.predict(x[150:]), outputs.argmax(axis=1) + 5)


@pytest.mark.parametrize(
    ("kernel", "most_factored", "sparse"),
    [
        ("Laplace", 1000, False),
        ("Laplace", 10, False),
        ("Linear", 1000, True),
        ("Linear", 1, False),
    ],
)
def test_every_solver_gives_the_textbook_fit(monkeypatch, kernel, most_factored, sparse):
    rng, kernel = np.random.default_rng(0), getattr(sdrm.kernels, kernel)()
    x = rng.normal(size=(200, 3)) + 1
    y, gram = 3 + np.sin(x[:, :2]), np.asarray(kernel(x, x))
    bordered = np.block([[gram + 0.2 * np.eye(200), np.ones((200, 1))], [np.ones(200), 0]])
    solved = np.linalg.solve(bordered, np.vstack([y, [0, 0]]))
    monkeypatch.setattr(predictor, "_MOST_FACTORED", most_factored)
    for module in blocks, iterative:
        monkeypatch.setattr(module, "BLOCK", 64)
    fit = predictor.fit_ridge(kernel, csr_array(x) if sparse else x, y, 1e-3, True)
    tolerance = 1e-9 if most_factored > 200 else 5e-3
    np.testing.assert_allclose(fit(x), gram @ solved[:-1] + solved[-1], atol=tolerance)


def test_a_table_of_mostly_categories_and_no_gaps_stays_sparse():
    rng = np.random.default_rng(0)
    shop, size = rng.integers(0, 100, 500), rng.normal(size=500)
    table = pd.DataFrame({"shop": [f"shop {each}" for each in shop], "size": size})
    y = rng.normal(size=100)[shop] + size + 0.1 * rng.normal(size=500)
    model = (
        sdrm.forecast(table[:250], y[:250], kernel="auto").estimator(400).fit(table[:400], y[:400])
    )
    assert hasattr(model.encoder_(table), "tocsr") and model.preparation.weights
    assert model.score(table[400:], y[400:]) > 0.9
