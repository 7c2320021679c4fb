import numpy as np
import pytest

from sdrm.scaling import extrapolate, fit_power_law

SIZE = np.geomspace(1e3, 1e7, 25)


def bending(size):
    """Slow at first, then steep, with a floor: of none of the fitted families."""
    return 0.1 + 0.9 / (1 + (size / 3e3) ** 0.3 + (size / 1e5) ** 0.8)


def test_a_power_law_is_continued_exactly():
    to = np.array([[5e3], [1e9]])
    found = extrapolate(SIZE, 0.2 + 30 / SIZE**0.5, to)
    np.testing.assert_allclose(found.loss, 0.2 + 30 / to**0.5, rtol=1e-6)


def test_a_bending_curve_beats_one_law_and_the_last_value():
    to = np.array([2e7, 1e8])
    found, truth = extrapolate(SIZE, bending(SIZE), to), bending(to)
    single = fit_power_law(SIZE, bending(SIZE), resamples=0).predict(to).loss
    for rival in (single, bending(SIZE[-1])):
        assert (np.abs(found.loss - truth) < np.abs(rival - truth) / 2).all()
    assert (found.low < truth).all() and (truth < found.high).all()
    assert np.diff(found.high / found.low) > 0


def test_order_repeats_and_units_change_nothing():
    rows = np.random.default_rng(0).permutation([*range(25), 3, 24, 24])
    found = extrapolate(SIZE[rows] * 1e-9, 50 * bending(SIZE[rows]), 2e-2)
    assert found.loss / 50 == pytest.approx(extrapolate(SIZE, bending(SIZE), 2e7).loss, rel=1e-4)


def test_a_flat_curve_stays_flat_and_a_short_one_is_refused():
    assert extrapolate([1, 2, 4, 8, 16], [3] * 5, 100).loss == pytest.approx(3)
    with pytest.raises(ValueError, match="5 or more different values, got 4"):
        extrapolate([1, 2, 4, 8, 8], [5, 4, 3, 2, 2], 16)
