import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import sdrm


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 30))).add_prefix("<b>")
    labels = np.where(table.sum(axis=1) + 3 * rng.normal(size=300) > 0, "yes", "no")
    return sdrm.forecast(table, labels, intercept=True)


def test_the_summary_the_picture_and_the_notebook_share_a_verdict(fitted):
    gain, verdict = fitted.gain(2400, "error_rate"), fitted.summary().splitlines()[-1]
    numbers = f"{gain.value:.0%} ({100 * gain.low:z.0f} to {100 * gain.high:.0f})"
    assert verdict == f"8 times the rows would cut errors by {numbers}."
    assert fitted.plot().get_title("left") == verdict
    plt.close("all")
    page = fitted._repr_html_()
    assert verdict in page and "data:image/png" in page and not plt.get_fignums()
    assert "&lt;b&gt;0" in page and "<b>" not in page


def test_only_the_band_can_put_a_goal_out_of_reach(fitted):
    far = fitted.score(3e6, "accuracy")
    within, beyond = (float(far.value + share * (far.high - far.value)) for share in (0.5, 1.1))
    assert "out of" not in fitted.summary(metric="accuracy", goal=within)
    assert "out of this model's reach" in fitted.summary(metric="accuracy", goal=beyond)


def test_an_accuracy_that_is_taken_for_a_squared_error_is_not_met_in_silence(fitted):
    with pytest.warns(UserWarning, match='metric="accuracy"'):
        assert not fitted.samples_needed(0.9).supported
    assert "held-out error rate" in repr(fitted)


@pytest.mark.parametrize("options", [{}, {"model": Ridge()}])
def test_drift_is_named_only_in_time_order(options):
    rng = np.random.default_rng(0)
    x, time = rng.normal(size=(400, 2)), np.linspace(0, 1.5, 400)
    y = x[:, 0] * np.cos(time) + x[:, 1] * np.sin(time) + 0.2 * rng.normal(size=400)
    orders = np.arange(400), rng.permutation(400), np.argsort(y)
    notes = (" ".join(sdrm.forecast(x[rows], y[rows], **options).notes) for rows in orders)
    assert ["time order" in each for each in notes] == [True, False, False]
