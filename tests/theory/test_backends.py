"""NumPy and the compiler run the same equations, at real, complex and infinite arguments."""

import equinox as eqx
import exact_chain
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sdrm
from sdrm import GaussianLayer, NonlinearLayer, OrthogonalLayer, Spectrum, Task
from sdrm._model.model import checked_model
from sdrm._theory.problem import prepare
from sdrm._theory.solve import solve

LAW = Task.power_law(1.5, 0.4, noise=0.01)
FLAT = Task.from_spectrum([2.0, 0.1], [1.0, 0.5], [300, 500], 0.1)


def assert_same(got, want, tolerance, floor=1e-30):
    for name, values in want.to_pandas().items():
        assert_allclose(np.ravel(getattr(got, name)), values, tolerance, floor, err_msg=name)


def test_small_questions_compile_nothing(caplog):
    relu = lambda z: jnp.maximum(z, 0)  # noqa: E731
    sdrm.predict(FLAT, 50, 0, [NonlinearLayer(30, relu)])
    k = np.arange(1.0, 138)
    with jax.log_compiles():
        task = Task.from_spectrum(k**-1.5, k**-2.2, noise=0.01)
        layer = GaussianLayer(70, spectrum=Spectrum.power_law(0.5), noise=1e-4)
        sdrm.predict_ensemble(task, k[:37], np.float64(1e-6), [layer], members=3)
        sdrm.predict(FLAT, k[:11], 0, [NonlinearLayer(30, lambda z: jnp.maximum(z, 0))])
        sdrm.width_needed(task, 0.1, 100)
        repr(Task.from_covariance(np.diag(k), k))
    assert not caplog.records


def test_the_compiled_route_agrees_on_every_kind_of_stage():
    weights = Spectrum.from_eigenvalues([2, 0.1, 0], [1, 2, 1])
    layers = [OrthogonalLayer(600), GaussianLayer(400, None, weights, 1e-4)]
    samples, ridge = np.array([20, 400, 900, np.inf])[:, None], np.array([0, 1e-9, 1, np.inf])
    compiled = jax.jit(sdrm.predict)(FLAT, samples, ridge, layers)
    assert_same(compiled, sdrm.predict(FLAT, samples, ridge, layers), 1e-12)


def test_float32_is_near_float64_or_flagged():
    def error(capacity, source, noise, samples, ridge, method):
        task = Task.power_law(capacity, source, noise=noise)
        return sdrm.predict(task, samples, ridge, method=method).test_error

    rng, compiled, solved = np.random.default_rng(0), jax.jit(error, static_argnums=5), []
    tasks = [(8, 0.1, 0.01), (8, 0.3, 0), *rng.uniform([1.05, 0.05, 0], [10, 1.5, 0.1], (6, 3))]
    for task in np.float32(tasks):
        samples = np.float32([56234, 1e9, *10 ** rng.uniform(0, 10, 98)])
        ridge = np.float32([0, 36, *10 ** rng.uniform(-38, 6, 98) * (rng.random(98) < 0.7)])
        want = error(*map(np.float64, (*task, samples, ridge)), "direct")
        for run in error, compiled:
            for method in "direct", "table":
                with jax.enable_x64(False):
                    got = np.asarray(run(*task, samples, ridge, method))
                assert_allclose(got, np.where(np.isnan(got), np.nan, want), 1e-3, 1e-35)
                assert np.isfinite(got[ridge > 1e-20]).all()
                solved.append(np.isfinite(got).mean())
    assert np.mean(solved) > 0.8
    with jax.enable_x64(False):
        assert_allclose(error(8, 0.1, 0.01, 56234, 0, "auto"), 0.0800, 1e-3)


@pytest.mark.parametrize("features", [[], [GaussianLayer(50)], [GaussianLayer(50, noise=1e-3)]])
def test_infinite_samples_are_the_limit_of_many(features):
    got, near = (sdrm.predict(LAW, n, [1e-9, 1e-2], features) for n in (np.inf, 1e25))
    assert_same(got, near, 1e-12, 1e-18)
    assert_array_equal([got.var_data, got.var_data_features_noise, got.gamma1], 0)


def test_an_infinite_width_is_no_layer_or_the_activations_kernel():
    ridge = [0, 1e-3]
    assert_same(
        sdrm.predict(LAW, 99, ridge, [GaussianLayer(np.inf)]),
        sdrm.predict(LAW, 99, ridge),
        1e-12,
        1e-90,
    )
    got, near = (
        sdrm.predict(FLAT, 99, ridge, [NonlinearLayer(n, jnp.tanh)]) for n in (np.inf, 1e20)
    )
    assert_same(got, near, 1e-12, 1e-16)
    perfect = sdrm.predict(LAW, np.inf, 0, [GaussianLayer(np.inf)])
    assert (perfect.excess_error, perfect.test_error, perfect.dof1) == (0, 0.01, np.inf)
    with pytest.raises(ValueError, match="finite if there is a variance or noise, got inf"):
        GaussianLayer(np.inf, noise=0.1)


def test_gradients_beside_infinite_sizes(precision):
    def error(ridge, samples, width):
        task = Task.from_spectrum([2.0], [1.0], [300], 0.1)
        return sdrm.predict(task, samples, ridge, [GaussianLayer(width)]).excess_error

    gradient = jax.jit(jax.grad(error, (0, 1, 2)))
    assert_allclose(gradient(0.5, np.inf, np.inf), [2 * 0.5 * 2 / 2.5**3, 0, 0], 1e-5)
    assert_allclose(gradient(0.0, np.inf, 100.0)[1:], [0, -1 / 300], 1e-5)
    assert_allclose(gradient(0.0, 100.0, np.inf)[1:], [-1 / 300 + 30 / 200**2, 0], 1e-5)


def at_complex_ridges(model, ridge, fields=("kappa",)):
    problem, backend = prepare(model, (False,) * (len(model.layers) + 1), 0, ridge)
    return backend.run(solve, *problem, ridge, fields=fields)


@pytest.mark.parametrize("run", [at_complex_ridges, jax.jit(at_complex_ridges)])
def test_a_complex_ridge_lands_on_the_physical_branch(run):
    ridge = np.geomspace(1e-6, 1e3, 10)[:, None] * np.exp(1j * np.array([0, 1, 2.7, -3.0]))
    for samples in 40.0, 250.0:
        model = checked_model(Task.from_spectrum([1.0], [1.0], [100.0]), samples, (), None)
        got = run(model, jnp.asarray(ridge))["kappa"]
        low, high = (1 - (100 / samples) ** 0.5) ** 2, (1 + (100 / samples) ** 0.5) ** 2
        want = (ridge + 100 / samples - 1 + np.sqrt(ridge + low) * np.sqrt(ridge + high)) / 2
        assert_allclose(got, want, 1e-9)


def test_a_power_law_behind_layers_at_a_complex_ridge():
    k, ridge = np.arange(1.0, 3001), np.geomspace(1e-7, 10, 9) * np.exp(2.6j)
    layers = [GaussianLayer(500, noise=1e-6), GaussianLayer(900)]
    law, listed = (
        at_complex_ridges(checked_model(task, 700, layers, None), ridge, ("kappa", "bias"))
        for task in (Task.power_law(1.5, 0.4, 3000), Task.from_spectrum(k**-1.5, k**-2.2))
    )
    assert_allclose(law["bias"], listed["bias"], 1e-10)
    kappa = np.asarray(law["kappa"])
    n = np.sum(k**-1.5 / (k**-1.5 + kappa[:, None]), -1) + 500e-6 / kappa
    assert_allclose(kappa * (1 - n / 500) * (1 - n / 900) * (1 - n / 700), ridge, 1e-9)
    assert (kappa.imag > 0).all()


class LeakyLayer(sdrm.AbstractLayer):
    """Leaky ReLU features, written as a user would."""

    leak: jax.Array

    def stage(self, inputs):
        linear = (1 + self.leak) ** 2 / 4
        rest = (1 - self.leak) ** 2 * (1 / 4 - 1 / (2 * np.pi))
        return sdrm.GaussianStage(self.width, linear / inputs.trace, rest / self.width)

    def draw(self, key, shape, inputs, entries):
        def activation(z):
            centred = jax.nn.leaky_relu(z, self.leak) - (1 - self.leak) / (2 * np.pi) ** 0.5
            return centred / self.width**0.5

        matrix = entries(key, shape, self.width.dtype) / inputs.trace**0.5
        return sdrm.DrawnLayer(matrix, activation=activation)


class Delegating(sdrm.AbstractLayer):
    activation: object = eqx.field(static=True)

    def stage(self, inputs):
        return NonlinearLayer(self.width, self.activation).stage(inputs)

    def draw(self, key, shape, inputs, entries):
        return NonlinearLayer(self.width, self.activation).draw(key, shape, inputs, entries)


def test_a_users_layer_predicts_differentiates_and_sweeps():
    def error(leak):
        return sdrm.predict(FLAT, 150, 1e-2, [LeakyLayer(100, leak)]).test_error

    def exact(leak):
        linear, rest = (1 + leak) ** 2 / 4, (1 - leak) ** 2 * (1 / 4 - 1 / (2 * np.pi))
        stage = exact_chain.gaussian(100, linear / 650 / 100, noise=rest / 100)
        return float(
            exact_chain.solve([(2, 300, 1), (0.1, 500, 0.5)], 0.1, 150, 1e-2, [stage])["test_error"]
        )

    assert_allclose(error(0.2), exact(0.2), 1e-12)
    assert_allclose(jax.grad(error)(0.2), (exact(0.2 + 1e-6) - exact(0.2 - 1e-6)) / 2e-6, 1e-7)
    swept = sdrm.sweep(
        FLAT, features=[LeakyLayer(100, 0.0)], samples=150, ridge=1e-2, leak=[0.2, 1]
    )
    assert_allclose(swept.test_error, [exact(0.2), exact(1)], 1e-12)


@pytest.mark.parametrize("layer", [LeakyLayer(100, 0.2), Delegating(100, jax.nn.relu)])
def test_a_users_layer_simulates(layer):
    real = sdrm.simulate(FLAT, 150, 1e-2, [layer], key=0, decompose=False, test_samples=256)
    want = sdrm.predict(FLAT, 150, 1e-2, [layer]).test_error
    assert abs(real.mean.test_error - want) < 4 * real.stderr.test_error < 0.15 * want
