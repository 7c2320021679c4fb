"""The fast path against direct sums."""

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sdrm
from sdrm import GaussianLayer, Spectrum, Status, Task
from sdrm._backend import devices
from sdrm._model.model import checked_model
from sdrm._theory import solve
from sdrm._theory.problem import choose_tables

SAMPLES = np.array([1, 37, 290, 2000, 1e7])[:, None, None]
WIDTHS = np.array([15, 1200, 1e5])[:, None]
RIDGES = np.array([0, 1e-25, 1e-12, 1e-6, 1e-2, 1e3, 1e10])


def assert_same(fast, direct, tolerance):
    assert fast.ok.all()
    for field in direct.to_pandas().columns:
        assert_allclose(
            getattr(fast, field), getattr(direct, field), tolerance, 1e-30, err_msg=field
        )


def test_listed_spectra_over_many_shapes(precision):
    rng, k = np.random.default_rng(0), np.arange(1, 301)
    shapes = [
        k**-1.2,
        k**-5.0,
        np.exp(-k / 20),
        np.ones(300),
        np.where(k < 100, 1, 1e-9) * (k < 250),
    ]
    for values, scale in zip(shapes, [1, 1e4, 1e-6, 3, 1], strict=True):
        task = Task.from_spectrum(rng.permutation(values * scale), rng.random(300), noise=0.1)
        arguments = task, SAMPLES, RIDGES * scale, [GaussianLayer(WIDTHS)]
        fast, direct = (sdrm.predict(*arguments, method=method) for method in ("table", "direct"))
        assert_same(fast, direct, 2e-11 if precision == "float64" else 3e-4)


def test_power_laws_in_the_task_and_cut_at_each_width():
    layer = GaussianLayer(WIDTHS, spectrum=Spectrum.power_law(0.7))
    arguments = Task.power_law(1.3, 0.6, noise=0.1), SAMPLES, RIDGES, [layer]
    fast, direct = (sdrm.predict(*arguments, method=method) for method in ("table", "direct"))
    assert_same(fast, direct, 2e-11)
    listed = GaussianLayer(15, spectrum=Spectrum.from_eigenvalues(np.arange(1, 16) ** -0.7))
    want = sdrm.predict(arguments[0], SAMPLES[:, 0], RIDGES, [listed]).test_error
    assert_allclose(fast.test_error[:, 0], want, 1e-11)


def test_gradients_in_every_eigenvalue_and_at_zero_ridge():
    values = jnp.arange(1.0, 61) ** -1.5

    def loss(values, power, ridge, method):
        task = Task.from_spectrum(values, power, noise=0.1)
        return sdrm.predict(task, jnp.array([[20], [90]]), ridge, method=method).test_error.sum()

    arguments = values, values**2, jnp.array([0, 1e-13, 1e-2, 1e6])
    gradient = jax.jit(jax.grad(loss, (0, 1, 2)), static_argnums=3)
    for fast, direct in zip(
        gradient(*arguments, "table"), gradient(*arguments, "direct"), strict=True
    ):
        assert_allclose(fast, direct, 1e-8)


def test_chunks_of_a_large_grid_match_its_points():
    task = Task.from_spectrum([1.0, 0.1], [1.0, 1.0], [50, 500], 0.1)
    samples, ridge = np.geomspace(1, 1e4, 1009), np.geomspace(1e-6, 1, 211)
    grid = sdrm.predict(task, samples[:, None], ridge)
    rows, columns = np.random.default_rng(0).integers([[1009], [211]], size=(2, 500))
    rows[0], columns[0] = -1, -1
    want = sdrm.predict(task, samples[rows], ridge[columns]).test_error
    assert_allclose(grid.test_error[rows, columns], want, 1e-13)


def test_a_spectrum_wider_than_a_table_is_exact_or_flagged():
    task = Task.from_spectrum(np.exp(-np.arange(300.0)), np.ones(300), noise=0.1)
    arguments = task, SAMPLES, RIDGES, [GaussianLayer(WIDTHS)]
    fast, direct = (sdrm.predict(*arguments, method=method) for method in ("table", "direct"))
    assert_array_equal(np.unique(fast.status), [Status.OK, Status.OUT_OF_RANGE])
    assert_allclose(fast.test_error, np.where(fast.ok, direct.test_error, np.nan), 1e-11)
    assert not choose_tables(checked_model(task, np.ones(10**6), (), None), "auto")[0]


@pytest.mark.parametrize(("in_axes", "tabulated"), [((None, 0), True), ((0, 0), False)])
def test_a_vmap_over_points_tabulates_once_and_one_over_tasks_never(in_axes, tabulated):
    chosen = []

    def choose(capacity, samples):
        model = checked_model(Task.power_law(capacity, 0.5), samples, (), None)
        chosen.append(choose_tables(model, "auto")[0])

    many = jnp.full(5000, 1.5)
    jax.eval_shape(jax.vmap(choose, in_axes), many if in_axes[0] == 0 else 1.5, many)
    assert chosen == [tabulated]


@pytest.mark.parametrize(
    ("precision", "deep"),
    [("float64", False), ("float32", False), ("float64", True)],
    indirect=["precision"],
)
def test_fixed_steps_are_right_or_finished_by_the_iteration(precision, deep, monkeypatch):
    monkeypatch.setattr(solve, "FIXED_STEP_POINTS", 1)
    rng, k = np.random.default_rng(0), np.arange(1, 301)
    samples, widths = np.round(10 ** rng.uniform(0, 4, (2, 2000)))
    samples[:200], widths[100:300] = 300, 300
    ridges = 10 ** rng.uniform(-14, 4, 2000) * (rng.random(2000) < 0.8)

    layers = [GaussianLayer(widths)]
    if deep:
        noise = 10 ** rng.uniform(-12, 0, 2000) * (rng.random(2000) < 0.8)
        weights = Spectrum.from_eigenvalues(k**-0.7 * (k < 250))
        layers = [GaussianLayer(widths, noise=noise), GaussianLayer(widths[::-1], spectrum=weights)]

    def predict(task, method="table"):
        return sdrm.predict(task, samples, ridges, layers, method=method)

    compiled, tolerance = jax.jit(predict), 1e-10 if precision == "float64" else 3e-4
    # Fixed steps miss on a staircase, and on a scale that float32 cannot hold.
    for values in (
        k**-1.2,
        np.where(k < 100, 1, 1e-9),
        np.exp(-k / 8),
        1e-45 ** (precision == "float64") / k,
    ):
        task = Task.from_spectrum(values, rng.random(300), noise=0.1)
        assert_same(compiled(task), predict(task, "direct"), tolerance)


def test_a_large_sweep_would_not_stall_an_accelerator(monkeypatch):
    monkeypatch.setattr(devices, "platform", lambda: "gpu")
    task = Task.from_spectrum(np.arange(1.0, 301) ** -1.5, np.ones(300), noise=0.1)
    axes = [jax.ShapeDtypeStruct((100,) + (1,) * n, jnp.float32) for n in range(3)]
    with jax.enable_x64(False):
        sweep = jax.jit(lambda p, n, r: sdrm.predict(task, p, r, [GaussianLayer(n)]).test_error)
        traced = sweep.trace(*axes)
        module = traced.lower(lowering_platforms=("cuda",)).as_text()

    def common_path(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            if equation.primitive.name != "while":
                for inner in jax.extend.core.jaxprs_in_params(equation.params):
                    yield from common_path(inner)

    names = list(common_path(traced.jaxpr.jaxpr))
    assert names.count("while") == 1 and not {"cond", "scan"} & set(names)
    assert module.count("stablehlo.while") == 3  # within that loop: the safeguard, for either sign
    assert "callback" not in module and "f64" not in module
