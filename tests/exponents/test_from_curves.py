import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import zeta

import sdrm

# Every test fits 24 points with widths, so that the solver's derivatives compile once.
SAMPLES = np.geomspace(30, 3000, 24)
PLAIN = np.full(24, np.inf)
SCATTER = np.exp(0.005 * np.random.default_rng(0).normal(size=24))
K = np.arange(1.0, 200_001)


def theory(capacity, source, noise, samples, ridge, width):
    """The test error by direct sums and a bracketing root finder, independently of `predict`."""
    eta, decay = K**-capacity, 1 + 2 * capacity * source

    def learned(kappa):
        return np.sum(eta / (eta + kappa)) + zeta(capacity, K[-1] + 1) / kappa

    def excess_ridge(log_kappa):
        n = learned(np.exp(log_kappa))
        return np.exp(log_kappa) * max(1 - n / samples, 0) * max(1 - n / width, 0) - ridge

    kappa = np.exp(brentq(excess_ridge, -40, 5, xtol=1e-8))
    n, b = learned(kappa), kappa / (eta + kappa)
    u = n - np.sum((1 - b) ** 2)
    rho = 1 / (1 + u / (width - n))
    unlearned = np.sum(K**-decay * (b**2 + (1 - rho) * b * (1 - b))) + zeta(decay, K[-1] + 1)
    return (unlearned + noise) * samples / (samples - n + rho * u)


def test_curves_at_several_ridges_and_widths_fix_every_value():
    ridge, width = np.tile([1e-5, 1e-3, 1e-2], 8), np.tile([100, np.inf], 12)
    errors = np.vectorize(theory)(1.6, 0.35, 0.02, SAMPLES, ridge, width)
    fit = sdrm.fit_curve_exponents(SAMPLES, errors * SCATTER, ridge, width=width)
    for name, truth in {"capacity": 1.6, "source": 0.35, "noise": 0.02, "scale": 1}.items():
        low, high = fit.interval(name, level=0.99)
        assert 0.8 * truth < low < truth < high < 1.25 * truth, name
    assert not fit.warnings


def test_one_ridgeless_curve_fixes_only_the_product():
    errors = 2 * (100 * SAMPLES) ** -0.6 * SCATTER
    with pytest.warns(UserWarning, match="only the product"):
        fit = sdrm.fit_curve_exponents(100 * SAMPLES, errors, width=PLAIN, noise=0)
    assert fit.error_exponent == pytest.approx(0.6, abs=0.005)
    assert fit.interval("error_exponent") == pytest.approx((0.6, 0.6), abs=0.005)
    held = sdrm.fit_curve_exponents(100 * SAMPLES, errors, width=PLAIN, noise=0, capacity=1.5)
    assert (held.capacity, held.noise, held.scale) == (1.5, 0, 1)
    assert held.source == pytest.approx(0.2, abs=0.002)


def test_a_bending_curve_is_described_at_its_large_sizes():
    errors = SAMPLES**-0.3 + 300 * SAMPLES**-2
    with pytest.warns(UserWarning, match="does not fit.*largest sizes"):
        fit = sdrm.fit_curve_exponents(SAMPLES, errors, width=PLAIN, noise=0, capacity=1.5)
    everywhere = -np.polyfit(np.log(SAMPLES), np.log(errors), 1)[0]
    assert abs(fit.error_exponent - 0.3) < abs(everywhere - 0.3) / 2


def test_scatter_within_the_stated_errors_is_no_misfit():
    errors, options = SAMPLES**-0.5 * SCATTER**20, {"width": PLAIN, "noise": 0, "capacity": 1.5}
    with pytest.warns(UserWarning, match="give stderr"):
        sdrm.fit_curve_exponents(SAMPLES, errors, **options)
    assert not sdrm.fit_curve_exponents(SAMPLES, errors, stderr=errors / 10, **options).warnings


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([10, 20, 40, 40, 40], [3, 2, 1, 1, 1]), "4 unknowns need at least 5 distinct points"),
        ((SAMPLES, 0 * SAMPLES), "test_error must be positive"),
        ((SAMPLES, SAMPLES[:5]), "do not broadcast"),
    ],
)
def test_bad_curves_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        sdrm.fit_curve_exponents(*arguments)
