"""Error rates, against real fits and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sdrm
from sdrm import GaussianLayer, Task

FLAT = Task.from_spectrum([1.0], [1.0], [100], np.array([[0.0], [0.5]]))


@pytest.mark.parametrize(
    ("task", "layers"),
    [
        (FLAT, []),
        (Task.power_law(1.2, 0.1, noise=0.1), []),
        (Task.power_law(0.5, 0.1, 150, 0.1), [GaussianLayer(120, noise=0.01)]),
    ],
)
def test_real_fits_have_the_predicted_error_rate(task, layers):
    arguments = (task, 160, np.array([0.003, 0.3]), layers)
    theory = sdrm.predict_classification(*arguments)
    real = sdrm.simulate_classification(*arguments, key=0, trials=12, test_samples=400)
    for name in ("error_rate", "test_error"):
        want, mean, stderr = (
            np.asarray(getattr(x, name)) for x in (theory, real.mean, real.stderr)
        )
        assert np.all(abs(want - mean) < 3 * stderr + 0.01 * want), (name, want, mean, stderr)


def test_an_infinite_ridge_is_hebbs_rule_and_a_peak_is_chance():
    task, samples = Task.from_spectrum([1.0], [1.0], [100]), np.array([50, 1e4])
    hebb = np.arctan(np.sqrt(np.pi * 100 / (2 * samples))) / np.pi
    assert_allclose(sdrm.predict_classification(task, samples, np.inf).error_rate, hebb, 1e-9)
    assert sdrm.predict_classification(task, 100, 0).error_rate == 0.5


def test_endless_data_reach_the_bayes_rate():
    got = sdrm.predict_classification(FLAT, np.inf, 0).error_rate
    assert_allclose(got, np.arctan(np.sqrt([[0.0], [0.5]])) / np.pi, 1e-12)


def test_a_target_that_is_always_zero_is_refused():
    with pytest.raises(ValueError, match="power plus the noise"):
        sdrm.predict_classification(Task.from_spectrum([1.0], [0.0]), 10, 0.1)
