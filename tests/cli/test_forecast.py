import numpy as np
import pandas as pd
import pytest

import sdrm


@pytest.fixture
def houses(tmp_path):
    """A linear target with unit noise and a large mean, and one input in other units."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((400, 5)), columns=list("abcde"))
    table.insert(0, "price", 100 + table.sum(axis=1) + rng.standard_normal(400))
    table["e"] *= 1000
    table.to_csv(tmp_path / "houses.csv", index=False)
    return table


LINEAR = ("forecast", "houses.csv", "--target", "price", "--kernel", "linear")


def test_digits_give_sentences_a_table_and_a_plot(run, tmp_path):
    status, out, _ = run("forecast", "--pilot", 400)
    assert status == 0
    assert out.startswith("Handwritten digits: 1,797 rows")
    assert "With 3,200 rows, expect " in out
    assert "takes about" in out
    assert (tmp_path / "sdrm-forecast.png").read_bytes().startswith(b"\x89PNG")


def test_json_holds_the_librarys_numbers(run, houses):
    result = run(*LINEAR, "--intercept", "--samples", "5000,50", "--ridge", 1e-3, "--json").json
    fitted = sdrm.forecast(houses.iloc[:, 1:], houses.price, intercept=True)
    expected = fitted.predict(np.resize([50.0, 5000.0], 160), 1e-3).to_pandas().head(2)
    pd.testing.assert_frame_equal(pd.DataFrame(result["rows"]), expected, rtol=1e-6)
    assert result["pilot"] == 400
    assert result["samples_needed"]["samples"] == "Infinity"


def test_a_goal_under_the_noise_is_out_of_reach(run, houses):
    out = run(*LINEAR, "--intercept", "--standardize", "--error", 0.1, "--no-plot").out
    assert "An error of 0.1 is out of this model's reach" in out
    assert "Note:" not in out


def test_likely_mistakes_get_hints(run, houses):
    notes = " ".join(run(*LINEAR, "--json").json["notes"])
    assert "--standardize" in notes
    assert "--intercept" in notes


def test_check_finds_real_fits_inside_the_interval(run):
    rows = run("forecast", "--check", "--pilot", 400, "--samples", "200,500,5000", "--json").json
    *checked, beyond = rows["rows"]
    assert all(row["low"] < row["measured"] < row["high"] for row in checked)
    assert beyond["measured"] is None


def test_unsupported_answers_are_marked(run):
    out = run("forecast", "--pilot", 400, "--samples", "800,1e8", "--plot", "far.svg").out
    assert out.count("unsupported") == 1
    assert "but see the note" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--kernel", "cosine"], "--kernel must be one of rbf"),
        (["--ridge", "-1"], "--ridge must be finite and not negative"),
        (["--error", "0"], "--error must be positive"),
        (["--samples", "0"], "--samples must be finite and at least 1"),
        (["--samples", "100:1e6:99"], "at most 60 sizes"),
        (["--pilot", "5000"], "has only 1,797 rows"),
        (["--pilot", "5"], "needs at least 20"),
        (["--check", "--samples", "1e5"], "--check needs a size of at most"),
        (["--check", "--width", "10"], "only with --kernel linear"),
    ],
)
def test_bad_options_are_refused(run, arguments, message):
    assert message in run("forecast", *arguments).refusal


def test_too_many_rows_are_refused_with_the_remedy(run):
    np.save("large.npy", np.zeros((10_001, 2)))
    assert "limit with this kernel is 10,000" in run("forecast", "large.npy").refusal


@pytest.mark.parametrize("cell", ["", "large"])
def test_a_bad_cell_is_named(run, houses, cell):
    table = houses.astype(object)
    table.loc[6, "c"] = cell
    table.to_csv("houses.csv", index=False)
    refusal = run(*LINEAR).refusal
    assert "'c'" in refusal
    assert " 8" in refusal
