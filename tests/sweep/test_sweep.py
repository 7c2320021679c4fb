import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import sdrm
from sdrm._backend import namespace as xp
from sdrm._sweep import theory
from sdrm._sweep.layout import lay_out
from sdrm._sweep.reduce import reduced

SAMPLES, RIDGES = [30, 100, 300], [0, 0.01, 0.1, 1, 10]


def flat(noise=0.25):
    """100 unit eigenvalues with target power 1."""
    return sdrm.Task.from_spectrum([1.0], [1.0], [100], noise)


def flat_error(samples, ridge, noise=0.25):
    """The test error of `flat`, from the quadratic equation for κ."""
    b = ridge + 100 / samples - 1
    kappa = (b + np.sqrt(b**2 + 4 * ridge)) / 2
    with np.errstate(divide="ignore"):
        return ((kappa / (1 + kappa)) ** 2 + noise) / (1 - 100 / samples / (1 + kappa) ** 2)


def assert_close(actual, expected, rtol=1e-9):
    np.testing.assert_allclose(actual, expected.transpose(*actual.dims), rtol=rtol)


@pytest.mark.parametrize("chunk", [4, 2**20])
def test_vectors_become_labelled_axes_whatever_the_chunk(chunk):
    steps = []
    grid = sdrm.sweep(
        flat([0.1, 0.25]), SAMPLES, RIDGES, chunk=chunk, progress=lambda *step: steps.append(step)
    )
    assert grid.test_error.dims == ("noise", "samples", "ridge")
    assert_close(grid.test_error, flat_error(grid.samples, grid.ridge, grid.noise))
    assert not grid.status.any()
    total = 12 if chunk == 4 else 1
    assert steps == [(done, total) for done in range(total + 1)]


def test_a_compiled_sweep_agrees_with_bare_calls_and_serves_a_new_lambda(monkeypatch, caplog):
    def grid():
        layers = [sdrm.NonlinearLayer([40, 90], lambda z: jnp.tanh(z))]
        task = sdrm.Task.power_law(0.1, 1.0, 500, 0.1)
        options = {"capacity": [0.1, 0.2], "fields": "bias", "reduce": {"ridge": "best"}}
        return sdrm.sweep(task, SAMPLES, RIDGES, layers, chunk=15, **options)

    bare = grid()
    monkeypatch.setattr(theory, "_FEW_POINTS", 0)
    xr.testing.assert_allclose(grid(), bare, rtol=1e-9)
    with jax.log_compiles():
        grid()
    assert "XLA compilation" not in caplog.text


def test_float32_keeps_the_labels_as_given():
    with jax.enable_x64(False):
        grid = sdrm.sweep(flat(), 300, RIDGES, fields=["test_error"])
    assert grid.test_error.dtype == np.float32
    assert grid.test_error.sel(ridge=0.1) == pytest.approx(flat_error(300, 0.1), rel=1e-5)


def test_numbers_of_a_spectrum_and_of_layers_match_predict():
    widths = np.array([[40.0], [90.0]])
    layers = [sdrm.GaussianLayer(widths), sdrm.GaussianLayer(1)]
    axes = {"capacity": [1.2, 1.5, 2], "source": [0.3, 1], "width_2": 70, "dim": 500}
    grid = sdrm.sweep(sdrm.Task.power_law(3, 3), 60, 1e-3, layers, fields=["bias"], chunk=8, **axes)
    assert grid.bias.dims == ("capacity", "source", "width_1")
    layers = [sdrm.GaussianLayer(widths[:, 0]), sdrm.GaussianLayer(70)]
    for capacity, source in [(1.2, 1), (1.5, 0.3), (2, 1)]:
        expected = sdrm.predict(sdrm.Task.power_law(capacity, source, 500), 60, 1e-3, layers).bias
        np.testing.assert_allclose(grid.bias.sel(capacity=capacity, source=source), expected, 1e-9)


def test_the_best_ridge_of_a_grid_and_the_optimal_one():
    # For a flat spectrum the optimum is the noise times D / P.
    best = sdrm.sweep(flat(), [2, 25, 250], RIDGES, fields="bias", reduce={"ridge": "best"})
    assert list(best) == ["bias", "best_ridge", "best_ridge_at_edge", "status"]
    assert dict(best.sizes) == {"samples": 3}
    assert best.best_ridge.values.tolist() == [10, 1, 0.1]
    assert best.best_ridge_at_edge.values.tolist() == [True, False, False]
    optimal = sdrm.sweep(flat(), [2, 25, 250], fields="bias")
    np.testing.assert_allclose(optimal.ridge, [12.5, 1, 0.1], rtol=1e-6)
    np.testing.assert_allclose(optimal.bias[1:], best.bias[1:], rtol=1e-6)


def test_a_fixed_scikit_learn_alpha_with_bagging():
    grid = sdrm.sweep(flat(), SAMPLES, sklearn_alpha=3, bags=[1, np.inf])
    assert_close(grid.test_error.sel(bags=1), flat_error(grid.samples, 3 / grid.samples))
    assert_close(grid.excess_error.sel(bags=np.inf), grid.bias.sel(bags=1))
    np.testing.assert_allclose(grid.ridge[0], [0.1, 0.03, 0.01])


def test_an_impossible_combination_fails_alone_and_is_reported():
    layers = [sdrm.GaussianLayer([20, 60]), sdrm.OrthogonalLayer([10, 40])]
    with pytest.warns(UserWarning, match="1 points are NaN with status INVALID_INPUT"):
        grid = sdrm.sweep(flat(), 300, 0.1, layers, fields=["test_error"])
    assert np.isnan(grid.test_error).values.tolist() == [[False, True], [False, False]]


@xp.numpy_route()
def test_a_failed_point_never_wins_and_is_never_averaged_away():
    errors = np.array([[np.nan, 2, 1], [np.nan, np.inf, np.nan], [np.nan] * 3])
    fields = {"test_error": errors, "status": np.isnan(errors).astype(np.int8)}
    axes = {"row": np.arange(3.0), "ridge": np.array([1.0, 2, 3])}
    best = reduced(fields, axes, [("ridge", "best")])
    np.testing.assert_array_equal(best["best_ridge"], [3, 2, np.nan])
    assert best["status"].tolist() == [0, 0, 1]
    mean = reduced(fields, axes, [("ridge", "mean")])
    assert np.isnan(mean["test_error"]).all() and mean["status"].all()
    jointly = reduced(fields, axes, [("ridge", "best"), ("row", "best")])
    assert (jointly["best_ridge"], jointly["best_row"], jointly["test_error"]) == (3, 0, 1)


@pytest.mark.parametrize("points", [1, 5, 12, 50, 1000])
def test_chunks_are_bounded_and_cover_the_grid_once(points):
    layout = lay_out({"a": 3, "b": 7, "c": 5}, points)
    visits = np.zeros((3, 7, 5))
    for index in range(layout.total):
        visits[tuple(layout.region(index).values())] += 1
    assert np.prod(list(layout.chunk.values())) <= points
    assert (visits == 1).all()


def test_a_simulation_makes_the_draws_of_simulate():
    task, ridges = sdrm.Task.power_law(1.5, 0.5, 12, 0.1), np.array([0.01, 0.1])
    grid = sdrm.sweep(task, 8, ridges, fields=["gcv"], trials=3, key=5, capacity=[1.5, 2])
    alone = sdrm.simulate(task, 8, ridges, key=5, trials=3, decompose=False)
    assert list(grid) == ["gcv", "gcv_stderr", "status"]
    np.testing.assert_allclose(grid.gcv.sel(capacity=1.5), alone.mean.gcv, rtol=1e-12)
    np.testing.assert_allclose(grid.gcv_stderr.sel(capacity=1.5), alone.stderr.gcv, rtol=1e-12)
    assert not grid.gcv[0].equals(grid.gcv[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": [1, 2]}, "no 'capacity'; it has noise, samples"),
        ({"samples": [10, -1]}, "samples must be positive"),
        ({"noise": [0, np.nan]}, "noise must be a finite number"),
        ({"samples": []}, "non-empty vector"),
        ({"samples": np.ones((2, 2))}, "non-empty vector"),
        ({"fields": ["loss"]}, "choose from excess_error"),
        ({"reduce": {"width": "best"}}, "the axes are samples, ridge"),
        ({"reduce": {"ridge": "median"}}, "one of best"),
        ({"sklearn_alpha": 1}, "not both"),
        ({"key": 0}, "needs trials"),
        ({"trials": 2, "bags": 2}, "cannot be simulated"),
        ({"trials": 2, "samples": [10.5, 20]}, "whole number"),
        ({"trials": 2, "samples": [10, 1e9]}, "GB"),
        ({"samples": np.arange(1, 1e5), "ridge": np.arange(1e5)}, "give a store"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(options, message):
    arguments = {"samples": SAMPLES, "ridge": RIDGES, "progress": lambda *_: pytest.fail("began")}
    with pytest.raises(ValueError, match=message):
        sdrm.sweep(flat(), **arguments | options)


def test_a_sweep_with_no_axes_is_one_point(tmp_path):
    point = sdrm.sweep(flat(), 300, 0.1, fields=["test_error"], store=tmp_path / "point.zarr")
    assert isinstance(point, xr.Dataset)
    assert float(point.test_error) == pytest.approx(flat_error(300, 0.1))
