import numpy as np
import pytest


def test_wishart_reports_its_atom_and_edges(run, tmp_path):
    result = run("spectrum", "--ratio", 4, "--size", 200, "--json", "--plot", "out.png").json
    atom, bulk = result["support"]
    assert (atom["part"], atom["mass"]) == ("atom", pytest.approx(0.75))
    assert [bulk["from"], bulk["to"], bulk["mass"]] == pytest.approx([1, 9, 0.25])
    assert result["distance"] < 0.03
    assert (tmp_path / "out.png").stat().st_size


def test_a_file_of_white_noise_recovers_a_flat_population(run, tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 81)) + 5
    header = ",".join([*(f"x{i}" for i in range(80)), "Label"])
    np.savetxt(tmp_path / "data.csv", x, delimiter=",", header=header, comments="")
    result = run("spectrum", "data.csv", "--center", "--json", "--plot", "out.png").json
    assert (result["samples"], result["dim"]) == (99, 80)
    assert result["effective_dimension"] > 75
    assert result["rows"][0]["sample"] > 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ratio", "-1"], "--ratio must be positive"),
        (["--ensemble", "wigner", "--ratio", "2"], "does not apply"),
        (["--ensemble", "deep"], "needs --widths"),
        (["--size", "100000"], "--size must be"),
        (["data.csv", "--ratio", "2"], "does not go with a data file"),
        (["--centre"], "none was given"),
    ],
)
def test_refusals(run, arguments, message):
    assert message in run("spectrum", *arguments).refusal
