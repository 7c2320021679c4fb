import numpy as np
from numpy.testing import assert_allclose

import sdrm


def test_a_pilot_forecasts_the_run_on_more_rows():
    rng, k = np.random.default_rng(0), np.arange(1.0, 121)
    white = rng.normal(size=(400, 120))
    x, y = 3 * white * k**-0.6, white @ k**-0.9 + 0.5 * rng.normal(size=400)
    task = sdrm.Task.from_spectrum(9 * k**-1.2, k**-1.8, noise=0.25)
    optimizer = sdrm.SGD([1, 10, 100, 1e4], 0.03, 8)
    got = sdrm.forecast(x, y).predict_training(1600, optimizer=optimizer).raise_if_failed()
    want = sdrm.predict_training(task, 1600, 0, optimizer=optimizer)
    # A squared error measured on 400 rows has a standard error of 7%.
    assert_allclose(got.test_error, want.test_error, 0.21)
