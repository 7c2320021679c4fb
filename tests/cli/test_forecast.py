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


def test_with_no_arguments_real_fits_check_a_forecast_from_few_digits(run, tmp_path):
    status, out, _ = run("forecast")
    assert status == 0
    assert out.startswith("Handwritten digits: 1,797 rows")
    assert "With 300 rows the error rate is " in out
    assert "With 2,400 rows, expect " in out
    assert "takes about" in out
    assert out.splitlines()[-1].startswith("8 times the pilot's rows would cut errors by ")
    for line in out.split("----\n")[1].splitlines()[:3]:
        low, high, measured = map(float, line.split()[3:6])
        assert low < measured < high
    assert (tmp_path / "sdrm-forecast.png").read_bytes().startswith(b"\x89PNG")


def test_json_holds_the_librarys_numbers(run, houses):
    result = run(*LINEAR, "--intercept", "--samples", "5000,50", "--ridge", 1e-3, "--json").json
    fitted = sdrm.forecast(houses.iloc[:, 1:], houses.price, intercept=True)
    expected = fitted.predict([50.0, 5000.0], 1e-3).to_pandas()
    pd.testing.assert_frame_equal(pd.DataFrame(result["rows"])[list(expected)], expected, rtol=1e-6)
    assert result["gain"]["value"] == pytest.approx(float(fitted.gain(5000, ridge=1e-3).value))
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
        (["--accuracy", "90"], "--accuracy must be between 0 and 1"),
        (["--model", "svm"], "--model must be one of boosting"),
        (["--model", "forest", "--ridge", "1"], "are for a --kernel"),
        (["--metric", "recall"], "--metric must be one of"),
        (["--example", "census", "houses.csv"], "not both"),
        (["--log-target"], "--log-target needs positive numbers"),
        (["--groups", "writer"], "none was given"),
        (["--check", "--width", "10"], "only with --kernel linear"),
    ],
)
def test_bad_options_are_refused(run, arguments, message):
    assert message in run("forecast", *arguments).refusal


def test_too_many_rows_are_refused_with_the_remedy(run):
    np.save("large.npy", np.zeros((10_001, 2)))
    assert "limit with this kernel is 10,000" in run("forecast", "large.npy").refusal


@pytest.mark.parametrize("cell", ["", "large"])
@pytest.mark.filterwarnings("default::UserWarning")
def test_a_bad_cell_is_named_and_counts_as_a_gap(run, houses, cell):
    table = houses.astype(object)
    table.loc[6, "c"] = cell
    table.to_csv("houses.csv", index=False)
    status, out, err = run(*LINEAR, "--no-plot")
    assert status == 0 and "Gaps in 'c' are marked" in out
    assert ("row 8, column 'c'" in err) == bool(cell)


def test_a_raw_table_gets_the_librarys_automatic_model(run, houses):
    table = houses[:150].assign(town=np.resize(["Oslo", "Lima", None], 150))
    table.loc[:9, "price"] = np.nan
    table.to_csv("houses.csv")
    result = run(*LINEAR[:4], "--log-target", "--json").json
    fitted = sdrm.forecast(table, "price", kernel="auto", log_target=True)
    assert result["pilot"] == 140
    assert result["pilot_error"] == pytest.approx(float(fitted.predict(140).test_error), rel=1e-4)
    assert result["preparation"] == list(fitted.report[1:])


def test_kernels_are_ranked_and_an_accuracy_gets_its_size(run):
    arguments = "--pilot", 200, "--kernel", "linear,rbf", "--accuracy", 0.98, "--plot", "two.svg"
    out = run("forecast", *arguments).out
    assert "Model: RBF kernel" in out and "An accuracy of 98% takes about" in out
    assert "With 1,600 rows, rbf is the best of the kernels.\n  linear has " in out


def test_groups_keep_copies_of_a_row_out_of_the_pilot_and_the_check(run, houses):
    copies = houses.drop(columns="e").assign(owner=[f"no {each}" for each in range(400)])
    pd.concat([copies] * 3).to_csv("houses.csv", index=False)
    arguments = "--groups", "owner", "--intercept", "--check", "--samples", 480, "--json"
    (row,) = run(*LINEAR[:4], *arguments).json["rows"]
    # The noise and the dropped input leave an error of 2.
    assert 1.5 < row["low"] < row["measured"] < row["high"]


def test_the_command_prints_the_librarys_summary_of_a_model(run, houses):
    arguments = "--model", "linear", "--metric", "absolute_error", "--goal", 0.7, "--no-plot"
    fitted = sdrm.forecast(houses, "price", model="linear")
    assert run(*LINEAR[:4], *arguments).out.endswith(
        fitted.summary(metric="absolute_error", goal=0.7) + "\n"
    )


def test_a_rare_class_is_checked_in_average_precision_for_a_model_and_a_kernel(run, houses):
    houses.assign(price=np.where(houses.price > 103.5, "dear", "usual")).to_csv("houses.csv")
    arguments = "--model", "linear", "--pilot", 200, "--samples", 200, "--check", "--json"
    result = run(*LINEAR, *arguments).json
    assert [each["name"] for each in result["comparison"]] == ["linear model", "linear"]
    (row,) = result["rows"]
    assert result["gain"]["metric"] == "average_precision" and result["guess"] < 0.1
    measured = row["measured_average_precision"]
    assert row["average_precision_low"] < measured < row["average_precision_high"]
