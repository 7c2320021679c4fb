import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad

import sdrm
from sdrm import (
    SGD,
    GaussianLayer,
    GradientDescent,
    GradientFlow,
    OrthogonalLayer,
    Spectrum,
    Status,
    Task,
    predict_training,
)

K = np.arange(1.0, 41)
ETA, POWER = K**-1.5, K**-2.0
TASK = Task.from_spectrum(ETA, POWER, noise=0.05)
FLAT = Task.from_spectrum([1.0], [1.0], [100.0], 0.1)
WEIGHTS = Spectrum.from_eigenvalues([2, 0.3, 0], [1, 2, 1])
STEPS = np.array([0, 1, 2, 3, 10, 101, 1000])


def one_pass(steps, ridge, rate, batch):
    """The test errors of TASK, by the recursion of each mode's first two moments."""
    mean, square, errors = np.sqrt(POWER), POWER, []
    kept, pull = 1 - rate * (ETA + ridge), rate * ridge * np.sqrt(POWER)
    for _ in range(steps[-1] + 1):
        errors.append(0.05 + square.sum())
        noise = (rate * ETA) ** 2 / batch * (square + errors[-1])
        square = kept**2 * square + 2 * kept * pull * mean + pull**2 + noise
        mean = kept * mean + pull
    return np.array(errors)[steps]


@pytest.mark.parametrize("ridge", [0, 0.03])
@pytest.mark.parametrize(("rate", "batch"), [(1e-3, 1), (0.4, 1), (1.7, 32), (1.94, np.inf)])
def test_one_pass_follows_the_exact_recursion(ridge, rate, batch):
    optimizer = SGD(STEPS, rate, batch) if batch < np.inf else GradientDescent(STEPS, rate)
    got = predict_training(TASK, np.inf, ridge, optimizer=optimizer).raise_if_failed()
    assert_allclose(
        [got.test_error, got.train_error], [one_pass(STEPS, ridge, rate, batch)] * 2, 1e-8
    )


@pytest.mark.parametrize(("steps", "rate"), [(3, 1.0), (2001, 1.9995), (10**9, 1.99999999)])
def test_a_single_run_that_still_rings(steps, rate):
    got = predict_training(TASK, np.inf, 0, optimizer=GradientDescent(steps, rate))
    assert_allclose(got.excess_error, np.sum(POWER * (1 - rate * ETA) ** (2 * steps)), 1e-7, 1e-11)


@pytest.mark.parametrize("samples", [40, 100, 300])
def test_descent_matches_the_marchenko_pastur_integral(samples):
    ratio = 100 / samples
    low, high = (1 - ratio**0.5) ** 2, (1 + ratio**0.5) ** 2
    rate, steps = 1.98 / high, [1, 2, 75]

    def excess(k):
        def error(x):
            left, density = (1 - rate * x) ** k, np.sqrt((high - x) * (x - low)) / (2 * np.pi * x)
            return density * (left**2 / ratio + 0.1 * (1 - left) ** 2 / x)

        return quad(error, low, high, epsabs=1e-11)[0] + max(1 - 1 / ratio, 0)

    got = predict_training(FLAT, samples, 0, optimizer=GradientDescent(steps, rate))
    assert_allclose(got.excess_error, [excess(k) for k in steps], 1e-7)
    # So near the limit, some real runs diverge.
    assert_array_equal(got.status, [Status.OK, Status.OK, Status.NEAR_DIVERGENCE])


@pytest.mark.parametrize(
    "features", [[], [OrthogonalLayer(30), GaussianLayer(28, None, WEIGHTS, 1e-4)]]
)
def test_a_long_flow_ends_at_the_ridge_fit(features):
    samples, ridge = np.array([10, 100, np.inf])[:, None, None], np.array([0, 1e-2])[:, None]
    got = predict_training(TASK, samples, ridge, features, optimizer=GradientFlow([1e14, np.inf]))
    want = sdrm.predict(TASK, samples, ridge, features)
    for field in dataclasses.fields(got):
        expected = np.broadcast_to(getattr(want, field.name), (3, 2, 2))
        assert_allclose(getattr(got, field.name), expected, 1e-7, 1e-9, err_msg=field.name)


def test_endless_runs_on_the_peak_and_with_no_finite_size():
    flow = predict_training(FLAT, 100, 0, optimizer=GradientFlow([1e4, 1e6, np.inf]))
    assert_allclose(flow.var_data_noise[1] / flow.var_data_noise[0], 10, 0.02)
    assert (flow.test_error[2], flow.train_error[2]) == (np.inf, 0)
    law = Task.power_law(1.5, 0.5, noise=0.1)
    run = predict_training(law, np.inf, [[0], [0.01]], optimizer=SGD([1e20, np.inf], 0.3, 2))
    assert_allclose(run.test_error[:, 0], run.test_error[:, 1], 1e-6)


def test_a_power_law_is_its_listed_modes():
    k, optimizer = np.arange(1.0, 501), SGD([0, 5, 1e3, 1e7], 0.5, 4)
    layers = [GaussianLayer(200, spectrum=Spectrum.power_law(0.3))]
    law, listed = (
        predict_training(task, 300, 0, layers, optimizer=optimizer).raise_if_failed()
        for task in (Task.power_law(1.5, 0.4, 500), Task.from_spectrum(k**-1.5, k**-2.2))
    )
    assert_allclose(law.test_error, listed.test_error, 1e-8)
    assert law.bias is None


def test_numbers_broadcast_and_units_do_not_matter():
    width, rate = np.array([10, 60])[:, None], np.array([0.1, 0.7])
    steps = np.array([1, 30, 900])[:, None, None] * np.array([1, 2])[:, None]
    got = predict_training(
        TASK, 25, 0, [GaussianLayer(width)], optimizer=GradientDescent(steps, rate)
    )
    assert got.bias.shape == got.status.shape == (3, 2, 2)
    scaled = Task.from_spectrum(ETA * 1e-12, POWER, noise=0.05)
    for i, j, k in (0, 1, 0), (2, 0, 1), (1, 1, 1):
        optimizer = GradientDescent(steps[i, j, 0], rate[k] * 1e12)
        alone = predict_training(scaled, 25, 0, [GaussianLayer(width[j, 0])], optimizer=optimizer)
        assert_allclose(got.test_error[i, j, k], alone.test_error, 1e-8)


def test_a_rate_that_diverges_gives_infinity():
    got = predict_training(TASK, np.inf, 0, optimizer=GradientDescent(5, [1.999, 2.001, 1e9]))
    assert_array_equal(got.status, [Status.OK, Status.DIVERGED, Status.DIVERGED])
    assert_array_equal([got.test_error[1:], got.train_error[1:], got.bias[1:]], np.inf)
    # For D equal eigenvalues the limit is 2b/(D + b + 1).
    got = predict_training(FLAT, np.inf, 0, optimizer=SGD(5, np.array([0.999, 1.001]) * 8 / 105, 4))
    assert_array_equal(got.status, [Status.OK, Status.DIVERGED])
    with pytest.raises(RuntimeError, match="1 of 2 points DIVERGED"):
        got.raise_if_failed()


def test_bad_arguments_are_named():
    class Stage(sdrm.GaussianStage):
        pass

    class Untried(GaussianLayer):
        def stage(self, inputs):
            return Stage(self.width, 1.0)

    for message, call in {
        "time must be zero or positive": lambda: GradientFlow(-1),
        "learning_rate must be positive": lambda: GradientDescent(1, 0),
        "batch_size must be at least 1": lambda: SGD(1, 0.1, 0.5),
        "optimizer must be": lambda: predict_training(TASK, 5, 0, optimizer="adam"),
        r"samples \(2,\), time \(3,\)": lambda: predict_training(
            TASK, [5, 6], 0, optimizer=GradientFlow([1, 2, 3])
        ),
        "through this Untried": lambda: predict_training(
            TASK, 5, 0, [Untried(3)], optimizer=GradientFlow(1)
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_a_first_call_compiles_nothing(caplog):
    with jax.log_compiles():
        predict_training(TASK, 33, 0, [GaussianLayer(9)], optimizer=SGD(K[:7], 0.1, 2))
    assert not caplog.records


def test_a_traced_bad_step_fails_alone_in_float32():
    def errors(steps):
        task = Task.from_spectrum(ETA[:4], POWER[:4], [1, 4, 16, 64], 0.05)
        return predict_training(task, 30, 1e-3, optimizer=SGD(steps, 0.1, 4))

    steps = np.array([2.5, 300.5, 1e9])
    with jax.enable_x64(False):
        run, spoiled = map(jax.jit(errors), (steps, steps * [1, -1, 1]))
    assert_allclose(run.test_error, errors(steps).test_error, 3e-4)
    assert_array_equal(spoiled.status, [Status.OK, Status.INVALID_INPUT, Status.OK])
    assert_array_equal(np.isnan(spoiled.test_error), [False, True, False])
