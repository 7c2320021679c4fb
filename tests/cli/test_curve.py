import io
import shlex
from pathlib import Path

import jax
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

import sdrm
from sdrm._cli.model.options import ModelOptions
from sdrm._cli.model.problem import problem_of

LAW = "--capacity 1.5 --source 0.5"


def test_theory_is_within_8_percent_of_real_fits_on_the_digits(run):
    rows = pd.DataFrame(run("curve", "--json").json["rows"])
    assert rows["samples"].tolist() == [16, 32, 64, 128, 256, 512]
    assert (rows["ridge"] == 0.01).all()
    np.testing.assert_allclose(rows["test_error"], rows["measured"], rtol=0.08)

    x, y = sdrm.load_digits()
    rng = np.random.default_rng(0)

    def held_out_error(size):
        fit, rest = np.split(rng.permutation(len(x)), [size])
        weights = np.linalg.solve(x[fit].T @ x[fit] + size * 0.01 * np.eye(64), x[fit].T @ y[fit])
        return ((x[rest] @ weights - y[rest]) ** 2).sum(axis=1).mean()

    errors = [np.mean([held_out_error(int(size)) for _ in range(100)]) for size in rows["samples"]]
    np.testing.assert_allclose(rows["test_error"], errors, rtol=0.08)
    assert not any(Path().iterdir())


def test_a_data_file_gives_the_same_theory_and_measures_only_where_rows_are_left(run):
    x, y = sdrm.load_digits()
    np.savez("digits.npz", x=x, y=y)
    shipped = run("curve", "--json", "--no-measure").json["rows"]
    options = "digits.npz --ridge 0.01 --samples 16:256:5,5000 --trials 2 --json"
    result = run("curve", *options.split())
    rows = result.json["rows"]
    assert rows[0]["test_error"] == pytest.approx(shipped[0]["test_error"], rel=1e-9)
    assert [row["measured"] is None for row in rows] == [False] * 5 + [True]
    assert "sdrm forecast" in result.err


@pytest.fixture
def flat(run):
    """The options for 100 unit eigenvalues with power 1 and noise 1/4, without a ridge."""
    Path("$flat$.csv").write_text("eigenvalue,target_power,multiplicity\n1,1,100\n")
    return ["curve", "$flat$.csv", "--noise", 0.25, "--ridge", 0, "--samples", "50,100,200"]


def test_the_interpolation_peak_in_every_format(run, flat):
    errors = [row["test_error"] for row in run(*flat, "--json").json["rows"]]
    assert errors == [pytest.approx(1), "Infinity", pytest.approx(0.5)]
    table = pd.read_csv(io.StringIO(run(*flat, "--csv").out))
    np.testing.assert_allclose(table["test_error"], [1, np.inf, 0.5])
    lines = run(*flat, "--no-plot").out.splitlines()
    assert [line.split()[:2] for line in lines[-3:]] == [
        ["50", "1"],
        ["100", "inf"],
        ["200", "0.5"],
    ]


def test_plots_are_saved_with_the_file_name_as_text(run, flat):
    assert run(*flat).status == 0
    assert Path("sdrm-curve.png").read_bytes().startswith(b"\x89PNG")
    with mpl.rc_context({"svg.fonttype": "none"}):
        assert "var_data_noise" in run(*flat, "--decompose", "--plot", "stack.svg").out
    drawing = Path("stack.svg").read_text()
    assert "data × noise" in drawing
    assert ">$flat$.csv: a spectrum" in drawing


def test_many_curves_become_a_heat_map(run, flat):
    options = ["--ridge", "1e-3:1:14", "--samples", "10:1e3:15", "--plot", "map.svg"]
    assert "10 more rows" in run(*flat, *options).out
    assert "<image" in Path("map.svg").read_text()


def test_simulated_points_agree_with_the_theory(run):
    Path("flat.csv").write_text("1.0\n" * 40)
    options = "--spectrum flat.csv --noise 0.25 --samples 160 --ridge 0.1,1 --simulate --json"
    for row in run("curve", *options.split()).json["rows"]:
        allowed = 4 * row["simulated_stderr"] + 0.02 * row["test_error"]
        assert abs(row["simulated"] - row["test_error"]) < allowed


def test_layer_flags_build_the_layers_in_order(run):
    Path("my weights.csv").write_text("2\n1\n")
    layers = ["orthogonal width=80", "gaussian spectrum='my weights.csv' noise=0.1", "TANH gain=2"]
    problem = problem_of(
        ModelOptions(
            capacity="1.5",
            source="0.5",
            dim="100",
            width="20,40",
            layer=layers,
            correlation="exponential length=3 size=16",
        )
    )
    projection, structured, nonlinear = problem.features
    assert isinstance(projection, sdrm.OrthogonalLayer)
    assert structured.spectrum.eigenvalues.tolist() == [2, 1]
    assert nonlinear.activation is jax.nn.tanh
    expected = {"width": [20, 40], "width_1": 80, "feature_noise_2": 0.1, "gain_3": 2, "dim": 100}
    assert {name: problem.values[name].tolist() for name in expected} == expected
    lags = np.subtract.outer(np.arange(16), np.arange(16))
    correlation = np.linalg.eigvalsh(np.exp(-abs(lags) / 3))
    np.testing.assert_allclose(np.sort(problem.correlation.eigenvalues), correlation)


def test_centring_subtracts_the_means_of_inputs_and_targets(run):
    Path("data.csv").write_text("a,y\n1,5\n3,9\n")
    data = problem_of(ModelOptions(data=Path("data.csv"), centre=True)).data
    assert (data.x.tolist(), data.y.tolist()) == ([[-1], [1]], [[-2], [2]])


def test_a_kernel_on_the_sphere(run):
    options = ModelOptions(kernel="polynomial degree=1 offset=2", dim="10", target_power="1,1")
    task = problem_of(options).task
    np.testing.assert_allclose(task.spectrum.eigenvalues[:3], [2, 1 / 10, 0], atol=1e-12)
    assert task.target_power[:3].tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--capacity 1.5", "both --capacity and --source"),
        ("--capacity 1.5,0.9 --source 1", "finite dim"),
        (f"{LAW} --samples -5", "samples must be positive"),
        (f"{LAW} --ridge 1,-1", "ridge must be zero or positive"),
        (f"{LAW} --ridge 1 --sklearn-alpha 1", "choose one"),
        (f"{LAW} data.csv", "but the task is a power law"),
        (f"{LAW} --layer relu", "needs a width"),
        (f"{LAW} --layer 'relu width=5' --width 6", "no effect"),
        (f"{LAW} --layer 'relu noise=1' --width 6", "takes width=..., gain=..."),
        (f"{LAW} --layer dense", "must begin with one of gaussian"),
        (f"{LAW} --layer orthogonal --width 6", "OrthogonalLayer"),
        (f"{LAW} --members 2", "needs a ridge"),
        (f"{LAW} --correlation exponential", "length=..."),
        (f"{LAW} --samples 1:1e9:2000 --ridge 1e-9:1:2000", "use sdrm sweep"),
        ("--kernel rbf", "one --dim"),
        ("--noise 1", "but the task is a data set"),
        ("--json --csv", "choose one"),
        ("--plot absent/plot.png", "cannot write absent/plot.png"),
        ("--plot plot.doc", ".png"),
    ],
)
def test_a_bad_request_gets_one_line_and_writes_nothing(run, options, message):
    assert message in run("curve", *shlex.split(options)).refusal
    assert not any(Path().iterdir())
