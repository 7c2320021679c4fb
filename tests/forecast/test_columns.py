"""Columns and targets as people really have them, and the estimator among them."""

import datetime as dt
import decimal
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy.sparse import csr_array

import sdrm
from sdrm._forecast.tables.columns import as_frame, classify
from sdrm._forecast.tables.nested import spread
from sdrm._ridge.predictor import fit_ridge

ROWS = 60
RNG = np.random.default_rng(1)
STEPS = np.arange(ROWS)
MINUTES = pd.Timestamp("2019-12-20") + pd.to_timedelta(STEPS * 17_321, "min")
X = RNG.normal(size=(ROWS, 3))
Y = X @ [1, 3, 0] + 0.1 * RNG.normal(size=ROWS)
FRAME = pd.DataFrame(X, columns=list("abc"))


def read(cells, name="odd"):
    table = (pl if isinstance(cells, pl.Series) else pd).DataFrame({name: cells, "other": 0.5})
    frame = spread(as_frame(table))
    return (column := classify(frame)[0]), column.numbers(frame[column.name])


def days(moments):
    return np.array(moments, "datetime64[s]").astype(float) / 86_400


@pytest.mark.parametrize(
    ("form", "unit"),
    [
        *dict.fromkeys(["%m/%d/%y", "%d/%m/%y", "%d.%m.%Y", "%d-%b-%y", "%Y%m%d"], "D").items(),
        *dict.fromkeys(["%A, %B %d, %Y", "%d%b%Y", "%Y/%m/%d", "%Y年%m月%d日"], "D").items(),
        *dict.fromkeys(["%m/%d/%y %I:%M %p", "%d-%m-%Y %H:%M", "%FT%TZ", "%F %T CET"], "m").items(),
        *dict.fromkeys(
            ["%a, %d %b %Y %T +0000", "(%D %T)", "%Y%m%dT%H%M%S", "%D %T.%f"], "m"
        ).items(),
        *dict.fromkeys(["%b-%y", "%b %Y", "%Y-%m", "%m/%Y"], "M").items(),
    ],
)
def test_dates_as_text(form, unit):
    column, values = read([moment.strftime(form) for moment in MINUTES.to_pydatetime()])
    assert (column.role, column.doubt) == ("date", "")
    np.testing.assert_allclose(values, days(np.array(MINUTES, f"datetime64[{unit}]")), rtol=1e-12)


OLD = [dt.date(1650, 1, 1), dt.date(2999, 1, 2), *MINUTES.date[2:]]
BORN = pd.date_range("1941", "2004", periods=ROWS).floor("D")
DUE = pd.date_range("2021", "2060", periods=ROWS).floor("D")
DATES = {
    **{f"period {f}": (MINUTES.to_period(f), MINUTES.to_period(f).start_time) for f in "DWMQ"},
    "quarters": (MINUTES.to_period("Q").strftime("Q%q %Y"), MINUTES.to_period("Q").start_time),
    "weeks": (MINUTES.strftime("%G-W%V"), MINUTES.to_period("W").start_time),
    "zoned": (MINUTES.tz_localize("UTC").tz_convert("CET"), MINUTES),
    "whole numbers": (MINUTES.strftime("%Y%m%d").astype(int), MINUTES.floor("D")),
    "far": (OLD, OLD),
    "far as text": ([f"{day:%B %d, %Y}" for day in OLD], OLD),
    "far in Polars": (pl.Series(OLD), OLD),
    "births": (BORN.strftime("%m/%d/%y"), BORN),
    "maturities": (DUE.strftime("%m/%d/%y"), DUE),
}


@pytest.mark.parametrize(("cells", "moments"), DATES.values(), ids=DATES)
def test_other_dates(cells, moments):
    column, values = read(cells)
    assert column.role == "date"
    np.testing.assert_allclose(values, days(moments), rtol=1e-12)


def test_never_is_a_gap_and_an_unclear_order_gets_a_note():
    assert np.isnan(read([dt.date.max, *OLD[1:]])[1]).tolist() == [True] + [False] * 59
    firsts = pd.date_range("2015", periods=ROWS, freq="MS").strftime("%d/%m/%Y")
    assert "'on' it read dates as m/d/y" in sdrm.forecast(FRAME.assign(on=firsts), Y).notes[0]


def test_excels_day_numbers_are_dates_by_their_name_or_else_doubted():
    assert read(44_000 + 7 * STEPS, "Sale date")[0].role == "date"
    assert "Excel's dates" in read(44_000 + 7 * STEPS, "sold")[0].doubt


NUMBERS = {
    "dollars": (lambda n: f"${1000 * n:,.2f}", 1000),
    "reais": (lambda n: f"R$ {n}.000,00" if n else "R$ -", 1000),
    "francs": (lambda n: f"CHF {1000 * n:,}".replace(",", "’"), 1000),
    "lakhs": (lambda n: f"₹{n},00,000" if n else "0", 100_000),
    "debts": (lambda n: f"({1000 * n:,})", -1000),
    "percent": (lambda n: f"{n}%", 0.01),
    "decimal commas": (lambda n: f"{n / 4}".replace(".", ","), 0.25),
    "decimals": (lambda n: decimal.Decimal(n) / 4, 0.25),
    "euros": (lambda n: f"{100 * n:,} €".replace(",", "."), 100),
    "areas": (lambda n: f"{n} m²", 1),
    "laps": (lambda n: f"{n}:00.0", 60),
    "units": (lambda n: f"{n} week{'s' * (n != 1)}", 1),
    "clock": (lambda n: f"{dt.time(n // 3, n % 3 * 20):%I:%M %p}", 1200),
    "times": (lambda n: dt.time(0, n), 60),
    "long hours": (lambda n: f"{n}:00:00", 3600),
    "lengths": (lambda n: dt.timedelta(hours=5 * n), 18_000),
    "lengths as text": (lambda n: str(pd.Timedelta(hours=-5 * n)), -18_000),
    "ISO lengths": (lambda n: f"PT{n}M", 60),
    "R's lengths": (lambda n: f"{n} mins", 60),
}


@pytest.mark.parametrize(("write", "scale"), NUMBERS.values(), ids=NUMBERS)
def test_amounts_and_lengths_of_time(write, scale):
    column, values = read([*map(write, range(ROWS)), None])
    assert column.role == "number"
    np.testing.assert_allclose(values, [*(scale * STEPS), np.nan], rtol=1e-12)


ROLES = {
    "enum": (pl.Series(["1", "2", "3"] * 20, dtype=pl.Enum(["1", "2", "3"])), "category"),
    "bands": (["18-24", "25-34", "10-50", "65+"] * 15, "category"),
    "intervals": (["[0,5]", "(5,10]", "(10,20]"] * 20, "category"),
    "versions": (["1.2.3", "1.10.0", "2.0.1"] * 20, "category"),
    "seats": (["12A", "3D", "7H", "1S"] * 15, "category"),
    "tags": ([["a", "b"], ["b"], []] * 20, "words"),
    "tokens": ([[1, 2], [3], [4, 5, 6]] * 20, "ragged"),
    "addresses": ([f"user{n}@{'ab'[n % 2]}.org" for n in STEPS], "letters"),
    "uuids": ([str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in STEPS], "id"),
    "orders": ([f"Order {n}" for n in STEPS], "id"),
    "constant": (["yes"] * ROWS, "category"),
    "blank": (["", "NA"] * 30, "empty"),
    "rare remarks": ([f"a remark on {n}" * (n < 5) for n in range(ROWS)], "words"),
    "year": (1950 + STEPS, "number"),
}


@pytest.mark.parametrize("name", ROLES)
def test_roles(name):
    assert read(ROLES[name][0], name)[0].role == ROLES[name][1]


VECTORS = {
    "arrays": pd.DataFrame({"v": list(X)}),
    "Polars arrays": pl.DataFrame({"v": X}),
    "Polars lists": pl.DataFrame({"v": X.tolist()}),
    "Polars structs": pl.DataFrame(FRAME.to_dict("list")).select(v=pl.struct("a", "b", "c")),
    "JSON": pd.DataFrame({"v": map(str, X.tolist())}),
    "spaced": pd.DataFrame({"v": [" ".join(map(str, row)) for row in X]}),
}


@pytest.mark.parametrize("table", VECTORS.values(), ids=VECTORS)
def test_a_column_of_vectors_is_its_matrix(table):
    fitted, plain = sdrm.forecast(table, Y), sdrm.forecast(X, Y)
    assert fitted.loo == pytest.approx(float(plain.loo), rel=1e-9)
    found = fitted.estimator(ROWS).fit(table, Y).predict(table[:1])
    np.testing.assert_allclose(found, plain.estimator(ROWS).fit(X, Y).predict(X[:1]))


def test_vectors_may_be_missing_but_not_of_other_lengths():
    table = pd.DataFrame({"v": [None, *X[1:]], "ragged": ROLES["tokens"][0]})
    fitted = sdrm.forecast(table, Y)
    assert "Left out as lists that are cut short or differ in length: 'ragged'." in fitted.report
    model = fitted.estimator(ROWS).fit(table, Y)
    assert model.predict(table[:1]) == pytest.approx(model.predict(table)[:1])
    with pytest.warns(UserWarning, match=r"'v\[1 of 3\]' has no number in 1 of its cells"):
        model.predict(table.assign(v=[[1, 2], *X[1:]]))
    with pytest.raises(ValueError, match=r"lacks 'v\[1 of 3\]'"):
        model.predict(pd.DataFrame({"v": [[1, 2, 3, 4]]}))
    with pytest.raises(ValueError, match=r"no input to learn from.*'ragged'"):
        sdrm.forecast(table[["ragged"]], Y)


@pytest.mark.parametrize(
    ("words", "space"),
    [
        ("满意 失望 今天 这个 商品 我们 快递 价格", ""),
        ("ชอบ เกลียด วันนี้ สินค้า ราคา เพื่อน ส่ง ร้าน", ""),
        ("अच्छा बुरा आज यह सामान हम दाम दोस्त", " "),
        ("хорошо плохо сегодня товар мы цена друг уже", " "),
    ],
)
def test_one_word_decides_in_any_script(words, space):
    words, y = words.split(), np.arange(100) % 2
    texts = [space.join(RNG.permutation([words[k], *RNG.choice(words[2:], 4)])) for k in y]
    fitted = sdrm.forecast(pd.DataFrame({"text": texts}), y, classes=True, intercept=True)
    assert fitted.score(100, "accuracy").value > 0.95


def test_labels_that_mix_text_and_numbers_are_merged():
    clean = (Y > 0).astype(int)
    mixed = pd.Series([(str, int, float)[row % 3](y) for row, y in enumerate(clean)], dtype=object)
    fitted = sdrm.forecast(X, mixed, classes=True)
    assert fitted.loo == sdrm.forecast(X, clean, classes=True).loo
    assert fitted.estimator(ROWS).fit(X, mixed).classes_.tolist() == ["0", "1"]


@pytest.mark.parametrize("classes", [True, False])
@pytest.mark.parametrize("given", [np.asarray, csr_array, lambda y: pd.Series(y.tolist())])
def test_several_labels_to_a_row_get_a_remedy_that_works(given, classes):
    y = (X > 0).astype(int)
    with pytest.raises(ValueError, match="several labels, or none"):
        sdrm.forecast(X, given(y), classes=classes).score(100, "accuracy")
    assert sdrm.forecast(X, y[:, 0], classes=True).score(100, "accuracy").value > 0.8


def test_targets_that_may_be_meant_otherwise_are_pointed_out():
    assert "30 whole values: if they are labels" in sdrm.forecast(X, STEPS // 2).notes[0]
    assert "whole values" not in " ".join(sdrm.forecast(X, np.round(1000 * Y)).notes)
    zones = pd.Series(["EUR", "APAC", None] * 20)
    assert "keep_default_na=False" in sdrm.forecast(FRAME, zones).report[1]
    with pytest.raises(ValueError, match="lists of labels"):
        sdrm.forecast(X, pd.Series(ROLES["tags"][0]))


@pytest.mark.parametrize("pilot", [X, np.where(X > 2, np.nan, X), FRAME])
def test_the_estimator_takes_columns_by_name_under_any_output_setting(pilot):
    with sklearn.config_context(transform_output="pandas"):
        model = sdrm.forecast(pilot, Y, kernel="auto").estimator(ROWS).fit(FRAME, Y)
        predicted = model.predict(FRAME[["c", "a", "b"]])
    np.testing.assert_allclose(predicted, model.predict(X))
    assert np.mean((predicted - Y) ** 2) < 0.1
    with pytest.raises(ValueError, match="lacks 'b'"):
        model.predict(FRAME.rename(columns={"b": "d"}))


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("a", "soon", "'a' has no number in 60 of its cells, such as 'soon'"),
        ("on", "31/12/2020", "'on' has no date in 60 of its cells, such as '31/12/2020'"),
        ("town", STEPS % 2, "'town' holds no category that was fitted"),
    ],
)
def test_what_the_estimator_cannot_read_is_named(name, cells, message):
    table = FRAME.assign(on=MINUTES.strftime("%m/%d/%y"), town=["Rome", "Oslo"] * 30)
    with sklearn.config_context(transform_output="pandas"):
        model = sdrm.forecast(table, Y).estimator(ROWS).fit(table, Y)
        typed = model.predict(table.assign(on=MINUTES.floor("D")))
    np.testing.assert_allclose(typed, model.predict(table))
    with pytest.warns(UserWarning, match=message):
        model.predict(table.assign(**{name: cells}))


def test_rows_that_nearly_repeat_are_fitted_at_any_ridge():
    x = np.repeat(RNG.normal(size=(5, 12)), 40, axis=0) + 6e-8 * RNG.normal(size=(200, 12))
    kernel = sdrm.kernels.Laplace(5.0)
    assert np.linalg.eigvalsh(kernel(x, x))[0] < -1e-9
    np.testing.assert_allclose(fit_ridge(kernel, x, x[:, :1], 1e-15, True)(x), x[:, :1], atol=1e-4)
