import jax
import numpy as np
import pytest

import sdrm
from sdrm.scaling import frontier

TASK = sdrm.Task.power_law(1.5, 0.3)
BUDGETS = np.array([1e4, 1e20])


def errors(task, samples, width, ridge):
    """In the shape that the ridgeless search uses, which is compiled already."""
    samples, width = (np.resize(values, (3, 2, 129)) for values in (samples, width))
    return sdrm.predict(task, samples, np.asarray(ridge), [sdrm.GaussianLayer(width)]).excess_error


def test_no_split_of_the_budget_beats_the_frontier():
    with jax.enable_x64(False):
        found = frontier(TASK, BUDGETS, ridge=0.0)
    np.testing.assert_allclose(found.samples * found.width, BUDGETS, rtol=1e-10)
    width = np.geomspace(1, 1e4, 774)
    least = float(errors(TASK, 1e4 / width, width, 0.0).min())
    assert found.excess_error[0] <= least
    assert found.excess_error[0] == pytest.approx(least, rel=1e-4)
    exponents = (found.samples_exponent[1], found.width_exponent[1], found.error_exponent[1])
    assert exponents == pytest.approx((0.5, 0.5, -1.5 * 0.3), abs=1e-3)


def test_another_cost_gives_other_exponents():
    found = frontier(TASK, BUDGETS, ridge=0.0, cost=lambda samples, width: samples * width**2)
    np.testing.assert_allclose(found.samples * found.width**2, BUDGETS, rtol=1e-10)
    assert (found.width_exponent[1], found.error_exponent[1]) == pytest.approx(
        (1 / 3, -0.3), abs=1e-3
    )
    assert frontier(TASK, BUDGETS, ridge=0.0, max_width=10).width == pytest.approx([10, 10])


def test_with_noise_and_the_best_ridge_samples_outgrow_the_width():
    found = frontier(sdrm.Task.power_law(1.5, 0.3, noise=1.0), 1e24)
    # The bias N^-0.9 balances the noise N/P, so P ~ N^1.9 and the budget is N^2.9.
    assert found.width_exponent == pytest.approx(1 / 2.9, abs=2e-3)
    assert found.error_exponent == pytest.approx(-0.9 / 2.9, abs=2e-3)
    assert found.ridge_exponent == pytest.approx(-1.5 / 2.9, abs=5e-3)
    assert found.test_error == pytest.approx(found.excess_error + 1)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"budget must be above 6\.3"):
        frontier(TASK, 5, cost=lambda samples, width: 6 * samples * width)
    with pytest.raises(ValueError, match="features of the width"):
        frontier(TASK, 1e6, features=[sdrm.GaussianLayer(10)])
