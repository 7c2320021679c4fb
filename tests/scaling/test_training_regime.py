import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sdrm import SGD, GaussianLayer, GradientFlow, Task, predict_training
from sdrm.scaling import regime, training_frontier


def test_the_frontier_of_one_pass_has_the_known_slopes():
    task = Task.power_law(1.4, 0.25)
    best = training_frontier(task, 1e10, learning_rate=0.3)
    assert_allclose([best.width_exponent, best.error_exponent], [1 / 2.4, -0.7 / 2.4], atol=0.005)
    width = best.width * np.array([0.98, 1, 1.02])
    run = predict_training(
        task, np.inf, 0, [GaussianLayer(width)], optimizer=SGD(1e10 / width, 0.3, 1)
    )
    assert run.test_error.argmin() == 1
    assert_allclose(run.test_error[1], best.test_error, 1e-8)


def test_the_task_and_the_rate_may_follow_the_width():
    def task(width):
        return Task.power_law(1.4, 0.25, 4 * width, noise=1 / width)

    best = training_frontier(task, 1e5, learning_rate=lambda width: width**-0.3)
    errors = [
        predict_training(
            task(n), np.inf, 0, [GaussianLayer(n)], optimizer=SGD(1e5 / n, n**-0.3, 1)
        ).excess_error
        for n in best.width * np.array([0.97, 1, 1.03])
    ]
    assert np.argmin(errors) == 1
    assert_allclose(errors[1] + 1 / best.width, best.test_error, 1e-8)


@pytest.mark.parametrize(
    ("message", "budget", "rate"), [("diverges at every width", 100, 9), ("at least 1", 0.5, 0.1)]
)
def test_a_frontier_that_cannot_be_run_is_refused(message, budget, rate):
    with pytest.raises(ValueError, match=message):
        training_frontier(Task.from_spectrum([1], [1], [9]), budget, learning_rate=rate)


def test_time_limits_a_short_run_until_the_noise_is_fitted():
    task = Task.power_law(1.5, 0.4, noise=0.1)
    found = regime(task, 1e7, 0, optimizer=GradientFlow(300))
    assert (found.limit, found.resolution) == ("time", "time")
    assert found.excess_error == pytest.approx(
        float(predict_training(task, 1e7, 0, optimizer=GradientFlow(300)).excess_error)
    )
    assert_allclose([found.slope_time, found.asymptotic_time], -0.8, 0.01)
    text = repr(found)
    assert "limited by time" in text
    assert "goes as time^-0.80" in text
    assert "the limit becomes label noise" in text


def test_a_smooth_target_does_not_saturate_in_time():
    found = regime(Task.power_law(1.5, 1.5), np.inf, 0, optimizer=GradientFlow([300]))
    assert_allclose([found.slope_time, found.asymptotic_time], -3, 0.01)


def test_sgd_is_limited_by_its_noise_or_its_rate():
    task = Task.power_law(1.5, 0.4, noise=1)
    found = regime(task, np.inf, 0, optimizer=SGD([3, 1e6], [[0.1], [3]], 1))
    assert_array_equal(found.limit, [["time", "gradient noise"], ["learning rate"] * 2])
    assert found.gradient_noise_share[0, 1] > 0.99
    with pytest.raises(ValueError, match="an optimizer goes with no"):
        regime(task, 9, 0, optimizer=GradientFlow(1), bags=2)
