import jax
import numpy as np
import pytest

import sdrm

SAMPLES, DIM = 200, 2000
RNG = np.random.default_rng(0)
WHITE, NOISE = RNG.normal(size=(SAMPLES, DIM)), RNG.normal(size=SAMPLES)
K = np.arange(1.0, DIM + 1)


def power_law_data(capacity, source, noise=0.0):
    y = WHITE @ K ** (-0.5 - capacity * source) + noise**0.5 * NOISE
    return WHITE * K ** (-capacity / 2), y


def assert_covers(fit, **truths):
    for name, truth in truths.items():
        low, high = fit.interval(name, level=0.99)
        assert low <= truth <= high, name


def test_the_exponent_of_one_over_k_needs_no_window():
    fit = sdrm.fit_exponents(*power_law_data(1.0, 0.4))
    low, high = fit.interval("capacity")
    assert 0.9 < low < 1 < high < 1.1
    assert fit.dim == DIM and not fit.warnings


@pytest.mark.parametrize(("capacity", "source", "noise"), [(1.3, 0.7, 0.0), (2.2, 0.2, 0.05)])
def test_a_sampled_power_law_is_recovered(capacity, source, noise):
    fit = sdrm.fit_exponents(*power_law_data(capacity, source, noise))
    assert fit.capacity == pytest.approx(capacity, abs=0.03)
    assert fit.source == pytest.approx(source, abs=0.05)
    assert_covers(fit, capacity=capacity, source=source, noise=noise, scale=1, signal=1)
    assert fit.task.spectrum.eigenvalues[1] == pytest.approx(fit.scale * 2**-fit.capacity)


def test_a_gram_matrix_gives_away_its_dimension():
    x, y = power_law_data(1.1, 0.4)
    fit = sdrm.fit_exponents(x[:, :500] @ x[:, :500].T, y, kernel="precomputed", resamples=0)
    assert fit.dim == pytest.approx(500, rel=0.15)
    assert fit.capacity == pytest.approx(1.1, abs=0.03)


def test_units_and_the_x64_switch_change_no_exponent():
    x, y = power_law_data(1.5, 0.3, 0.05)
    plain = sdrm.fit_exponents(x, y, resamples=0)
    with jax.enable_x64(False):
        scaled = sdrm.fit_exponents(1e-8 * x, 1e5 * y, resamples=0)
    found = [scaled.capacity, scaled.source, scaled.noise / 1e10, scaled.scale / 1e-16]
    np.testing.assert_allclose(
        found, [plain.capacity, plain.source, plain.noise, plain.scale], 1e-3
    )


def test_held_values_stay_put_and_progress_is_reported():
    calls = []
    options = {"capacity": 2, "noise": 0, "dim": None, "progress": lambda *n: calls.append(n)}
    fit = sdrm.fit_exponents(*power_law_data(2.0, 0.3), resamples=4, **options)
    assert (fit.capacity, fit.noise, fit.dim) == (2, 0, None)
    assert fit.interval("capacity") == (2, 2) and calls[-1] == (4, 4)
    assert fit.source == pytest.approx(0.3, abs=0.05)


def test_an_exponential_spectrum_is_not_a_power_law():
    with pytest.warns(UserWarning, match="does not fit the spectrum"):
        sdrm.fit_exponents(WHITE * np.exp(-K / 40), WHITE @ (1 / K), resamples=0)


def test_a_target_on_one_deep_mode_is_not_a_power_law():
    with pytest.warns(UserWarning, match="does not fit the target"):
        sdrm.fit_exponents(power_law_data(2.0, 0)[0], WHITE[:, 9], resamples=0)


def test_pure_noise_has_no_source():
    with pytest.warns(UserWarning, match="do not determine the source"):
        fit = sdrm.fit_exponents(power_law_data(1.5, 0)[0], NOISE)
    assert fit.capacity == pytest.approx(1.5, abs=0.03)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (WHITE[:10], NOISE[:10], {}, "at least 32 rows"),
        (WHITE * (K < 3), NOISE, {}, "at least 4 nonzero eigenvalues, but x has 2"),
        (WHITE, 0 * NOISE, {}, "no power"),
        (WHITE, NOISE, {"capacity": 0.9, "dim": None}, "capacity must be above 1"),
    ],
)
def test_what_cannot_be_fitted_is_refused(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        sdrm.fit_exponents(x, y, **options)
