import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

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
    largest_learning_rate,
    predict_training,
)
from sdrm._model.model import checked_model
from sdrm._theory.training.curves import prepare_training
from sdrm._theory.training.edge import spectrum_edge

FLAT = Task.from_spectrum([1.0], [1.0], [100.0], 0.5)
CLEAN = Task.from_spectrum([1.0], [1.0], [100.0])
INF = np.inf


def test_the_best_time_beats_a_scan_or_is_the_most_allowed():
    samples, most = np.array([100, INF])[:, None], np.array([0.3, 1e3, INF])
    best = sdrm.optimal_stopping(FLAT, samples, 0, optimizer=GradientFlow(most))
    assert_array_equal([best[0, 0], *best[1]], [0.3, 0.3, 1e3, INF])
    assert_allclose(best[0, 1], best[0, 2], 1e-3)
    times = np.append(np.geomspace(0.1, 100, 300), best[0, 1])
    assert predict_training(FLAT, 100, 0, optimizer=GradientFlow(times)).test_error.argmin() == 300
    assert np.isnan(sdrm.optimal_stopping(FLAT, 100, 0, optimizer=GradientDescent(99, 3)))


def test_steps_needed_for_one_pass_over_equal_modes():
    factor = 1 - 2 * 0.02 + 0.02**2 * (1 + 101 / 4)
    optimizer = SGD([[INF], [30]], 0.02, 4)
    got = sdrm.steps_needed(CLEAN, [2, factor**10, factor**200], INF, 0, optimizer=optimizer)
    assert_allclose(got, [[0, 10, 200], [0, 10, INF]], 1e-6)
    assert sdrm.steps_needed(FLAT, 0.4, 50, 0, optimizer=GradientFlow(INF)) == INF


def test_steps_are_whole_even_where_the_curve_dips_between_them():
    k, steps = np.arange(1.0, 201), np.arange(400)
    task, rates = Task.power_law(1.5, 0.5, 200, 0.1), np.array([0.3, 1.8, 1.9, 1.98])
    errors = 0.1 + (1 - rates[:, None, None] * k**-1.5) ** (2 * steps[:, None]) @ k**-2.5
    got = sdrm.steps_needed(task, 0.13, INF, 0, optimizer=GradientDescent(INF, rates))
    assert_array_equal(got, np.argmax(errors <= 0.13, 1))
    short = GradientDescent(got[0] - 0.01, 0.3)
    assert sdrm.steps_needed(task, 0.13, INF, 0, optimizer=short) == INF

    rates = np.array([0.02, 0.49])
    curves = predict_training(FLAT, 100, 0, optimizer=GradientDescent(steps, rates[:, None]))
    best = sdrm.optimal_stopping(FLAT, 100, 0, optimizer=GradientDescent(399, rates))
    assert_array_equal(best, np.argmin(curves.test_error, 1))


def test_largest_rates_in_closed_form():
    samples, batch = np.array([25, 400, INF]), np.array([1, 8, 1e4, INF])
    edge = (1 + np.sqrt(100 / samples)) ** 2
    assert_allclose(largest_learning_rate(FLAT, samples, 0.5), 2 / (edge + 0.5), 1e-9)
    got = largest_learning_rate(FLAT, INF, batch_size=batch)
    assert_allclose(got, 2 / (1 + 101 / batch), 1e-7)
    gradient = jax.jit(jax.grad(largest_learning_rate, 1))(FLAT, 400.0)
    assert_allclose(gradient, 4 / 1.5**3 * 0.5 / 800, 1e-5)


def test_the_largest_rate_is_where_runs_diverge_behind_layers():
    weights = Spectrum.from_eigenvalues([2, 0.3, 0], [1, 2, 1])
    layers = [OrthogonalLayer(80), GaussianLayer(120, None, weights, 0.1)]
    rate = largest_learning_rate(FLAT, 150, 0.2, layers, batch_size=5) * np.array([0.999, 1.001])
    run = predict_training(FLAT, 150, 0.2, layers, optimizer=SGD(9, rate, 5))
    assert_array_equal(run.status, [Status.NEAR_DIVERGENCE, Status.DIVERGED])

    rng, tops = np.random.default_rng(0), []
    for _ in range(8):  # Five times the size, where the top eigenvalue is close to the edge.
        columns = np.sqrt(np.repeat([2, 0.3, 0.3, 0], 150) / 600)
        rows = rng.normal(size=(750, 400)) @ (rng.normal(size=(400, 600)) * columns)
        rows += rng.normal(size=rows.shape) * 0.1**0.5
        tops.append(np.linalg.eigvalsh(rows.T @ rows / 750)[-1])
    problem, backend = prepare_training(checked_model(FLAT, 150, layers, None), ())
    edge = backend.run(spectrum_edge, problem)
    assert_allclose(largest_learning_rate(FLAT, 150, 0, layers), 2 / edge.top, 1e-12)
    # The Tracy-Widom law has the mean -1.21 and the deviation 1.27, on a scale of size^(-2/3).
    scores = (np.array(tops) - edge.top) / (edge.spread * 5 ** (-2 / 3))
    assert abs(scores.mean() + 1.21) < 3 * 1.27 / len(tops) ** 0.5


def test_the_critical_batch_doubles_the_steps():
    task = Task.from_spectrum([1.0, 0.01], [0, 1.0], [1, 3000])
    batch = sdrm.critical_batch_size(task, 0.05, INF)
    rates, lengths = np.linspace(0.27, 0.99, 10) * 2, np.array([batch, 1e12])[:, None]
    steps = sdrm.steps_needed(task, 0.05, INF, 0, optimizer=SGD(1e3, rates, lengths))
    half, full = np.nanmin(steps, 1)
    assert_allclose(half / full, 2, 0.03)
    assert np.isnan(sdrm.critical_batch_size(FLAT, 0.4, INF))
