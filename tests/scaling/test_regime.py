from typing import NamedTuple

import jax
import numpy as np
import pytest

import sdrm
from sdrm.scaling import regime

ALPHA = 1.5
ENDLESS = 1e90

# Each shape of model is solved a few times only, so compiling it quickly is what counts.
predict = jax.jit(sdrm.predict, compiler_options={"xla_backend_optimization_level": 0})


class Setting(NamedTuple):
    """`ridge` is over the layers' gain. One shape of model serves many cases, to save compiling."""

    samples: float
    source: float
    ridge: float = 0.0
    noise: float = 0.0
    width: float | None = None
    weights: float = 0.0
    first_width: float = 1e40
    feature_noise: float | None = None
    capacity: float = ALPHA
    dim: float = ENDLESS

    def arguments(self, size=1.0, path=(0, 0, 0)):
        more_samples, wider, more_ridge = size ** np.array(path, float)
        task = sdrm.Task.power_law(self.capacity, self.source, self.dim, self.noise)
        layers, gain = [], 1.0
        if self.feature_noise is not None:
            layers = [sdrm.GaussianLayer(self.width * wider, 1.0, noise=self.feature_noise)]
        elif self.width is not None:
            spectrum = sdrm.Spectrum.power_law(self.weights)
            first = sdrm.GaussianLayer(self.first_width * wider)
            layers = [first, sdrm.GaussianLayer(self.width * wider, spectrum=spectrum)]
            gain = (self.width * wider) ** -min(self.weights, 1)
        return task, self.samples * more_samples, self.ridge * more_ridge * gain, layers


def along_samples(decay=0.0):
    return (1, 0, -decay)


def along_width(decay=0.0):
    return (0, 1, -decay)


P, N, RIDGE = along_samples(), along_width(), (0, 0, 1)
C = 0.3 / 0.7  # the exponent c of weights k^-0.7
S = 1e12

# name: setting, direction of growth, limit, exponent
CASES = {
    "bias, hard target": (Setting(S, 0.4), P, "signal", -2 * ALPHA * 0.4),
    "bias, saturated": (Setting(S, 1.5), P, "signal", -2 * ALPHA),
    "bias, wide layer": (Setting(S, 0.3, width=1e20), P, "signal", -2 * ALPHA * 0.3),
    "bias, ridge schedule": (Setting(S, 0.4, S**-0.75), along_samples(0.75), "ridge", -0.6),
    "bias, fixed ridge": (Setting(S, 0.4, 1e-9), P, "ridge", 0),
    "bias, in the ridge": (Setting(S, 0.4, 1e-9), RIDGE, "ridge", 0.8),
    "bias, steep weights": (
        Setting(S, 0.1, S**-1.2, width=1e20, weights=1.5),
        along_samples(1.2),
        "ridge",
        -2 * ALPHA * (1.2 / 2) * 0.1,
    ),
    "features": (Setting(S, 1.5, width=1e20), P, "feature variance", 1 - ALPHA),
    "features, in the width": (Setting(S, 1.5, width=1e20), N, "feature variance", -1),
    "features, ridge schedule": (
        Setting(S, 1.5, S**-1.2, width=1e18),
        along_samples(1.2),
        "feature variance",
        -0.8 * (ALPHA - 1),
    ),
    "features, structured": (
        Setting(S, 1.5, width=1e20, weights=0.7),
        P,
        "feature variance",
        C - ALPHA,
    ),
    "features, structured, in the width": (
        Setting(S, 1.5, width=1e20, weights=0.7),
        N,
        "feature variance",
        -C,
    ),
    "features, structured, few modes": (
        Setting(1e6, 1.5, width=1e34, weights=0.7, first_width=1e50, capacity=4.0),
        N,
        "feature variance",
        -0.6,
    ),
    "features, steep weights": (Setting(S, 1.5, width=1e20, weights=1.5), N, "feature variance", 0),
    "features, the wider layer adds more": (
        Setting(S, 1.5, width=1e20, weights=0.7, first_width=1e19),
        N,
        "feature variance",
        -C,
    ),
    "features, two equal layers": (
        Setting(S, 1.5, width=1e20, first_width=1e20),
        N,
        "feature variance",
        -1,
    ),
    "noise, ridgeless": (Setting(S, 0.4, noise=1), P, "label noise", 0),
    "noise, mitigated": (Setting(S, 1.5, S**-0.75, 1), along_samples(0.75), "label noise", -0.5),
    "narrow, hard target": (Setting(1e20, 0.3, width=S), N, "width", -2 * ALPHA * 0.3),
    "narrow, easy target": (Setting(1e20, 1.5, width=S), N, "width", -ALPHA),
    "narrow, noise": (Setting(1e20, 1.5, noise=1, width=S), N, "label noise", 1),
    "narrow, noise, in the samples": (Setting(1e20, 1.5, noise=1, width=S), P, "label noise", -1),
    "narrow, ridge": (Setting(1e20, 0.3, S**-1.2, width=S), along_width(1.2), "ridge", -0.72),
    "narrow, ridge, easy target": (
        Setting(1e20, 1.5, S**-1.2, width=S),
        along_width(1.2),
        "feature variance",
        -1.4,
    ),
    "narrow, ridge, noise": (
        Setting(1e20, 1.5, S**-1.2, 1, width=S),
        along_width(1.2),
        "label noise",
        0.8,
    ),
    "noisy narrow": (Setting(1e20, 0.3, width=S, feature_noise=1), N, "feature noise", -0.6),
    "noisy narrow, easy": (Setting(1e20, 1.5, width=S, feature_noise=1), N, "feature noise", -1),
    "noisy narrow, noise": (Setting(1e14, 1.5, 0, 1, S, feature_noise=1), N, "label noise", 1),
    "noisy wide": (Setting(S, 0.3, width=1e30, feature_noise=1), P, "feature noise", -0.6),
    "noisy wide, easy": (Setting(S, 1.5, width=1e30, feature_noise=1), P, "feature noise", -2),
    "noisy plateau": (Setting(S, 1.5, width=1e18, feature_noise=1), P, "feature variance", 0),
    "noisy plateau, in the width": (
        Setting(S, 1.5, width=1e18, feature_noise=1),
        N,
        "feature variance",
        -1,
    ),
    "noisy wide, noise falls": (
        Setting(S, 1.5, 0, 1, 1e30, feature_noise=1),
        P,
        "label noise",
        1 / ALPHA - 1,
    ),
    "noisy wide, noise rises": (
        Setting(1e18, 1.5, 0, 1, 1e21, feature_noise=1),
        P,
        "label noise",
        1,
    ),
    "teacher average": (Setting(S, (1 - 1 / ALPHA) / 2), P, "signal", 1 - ALPHA),
    "low capacity": (Setting(1e15, 0.4, capacity=0.7, dim=1e30), P, "signal", -0.8),
    "low capacity, noise": (Setting(1e18, 1.5, 0, 1, capacity=0.7, dim=1e30), P, "label noise", C),
    "low capacity, no mode learned": (
        Setting(1e4, 1.5, 0, 1e30, capacity=0.7, dim=1e30),
        P,
        "label noise",
        1,
    ),
    "very low capacity": (Setting(1e25, 1.5, 0, 1e9, capacity=0.3, dim=1e30), P, "label noise", 1),
    "every mode learned": (Setting(1e8, 0.4, noise=1, dim=100), P, "label noise", -1),
    "every mode learned, ridge": (Setting(1e8, 0.4, 1e-7, dim=100), RIDGE, "ridge", 2),
}


@pytest.mark.parametrize(("setting", "path", "limit", "exponent"), CASES.values(), ids=CASES)
def test_the_stated_exponent_is_the_slope_of_predict(setting, path, limit, exponent):
    low, high = (predict(*setting.arguments(size, path)).excess_error for size in (0.99, 1.01))
    slope = np.log(high / low) / np.log(1.01 / 0.99)
    assert slope == pytest.approx(exponent, abs=0.02)

    found = regime(*setting.arguments())
    # Holding the ridge over the gain fixed moves the ridge itself with the width.
    moves = np.add(path, [0, 0, -path[1] * min(setting.weights, 1)])
    local = [found.slope_samples, found.slope_width, found.slope_ridge]
    deep = [found.asymptotic_samples, found.asymptotic_width, found.asymptotic_ridge]
    assert found.limit == limit
    assert moves @ local == pytest.approx(slope, abs=1e-4)
    assert moves @ deep == pytest.approx(exponent, abs=1e-9)


def crossover(setting, variable, into, **options):
    found = regime(*setting.arguments(), **options).crossovers()
    return next(c.at for c in found if c.variable == variable and c.above[0] == into != c.below[0])


@pytest.mark.parametrize(
    ("setting", "varied", "variable", "into", "exponent"),
    [
        (Setting(1e6, 0.4, 1e-12), "ridge", "samples", "ridge", -1 / ALPHA),
        (
            Setting(1e6, 1.5, width=1e20, feature_noise=1e-99),
            "width",
            "samples",
            "feature variance",
            1 / (1 + ALPHA),
        ),
        (Setting(1e6, 0.4, noise=1e-10), "noise", "samples", "label noise", -1 / (0.8 * ALPHA)),
        (
            Setting(1e20, 0.3, 0, 1, 1e6, feature_noise=1e-99),
            "samples",
            "width",
            "label noise",
            1 / (1 + 0.6 * ALPHA),
        ),
        (
            Setting(1e6, 1.5, width=1e20, feature_noise=1),
            "width",
            "samples",
            "feature variance",
            0.5,
        ),
    ],
)
def test_crossovers_move_with_the_stated_exponents(setting, varied, variable, into, exponent):
    moved = setting._replace(**{varied: 10 * getattr(setting, varied)})
    ratio = crossover(moved, variable, into) / crossover(setting, variable, into)
    assert np.log10(ratio) == pytest.approx(exponent, abs=0.02)


def test_a_crossover_is_where_the_exact_terms_are_equal_along_the_schedule():
    setting = Setting(100, 0.4, 1e-2, 0.01)
    at = crossover(setting, "samples", "label noise", ridge_decay=1.0)
    exact = predict(*setting.arguments(at / 100, along_samples(1.0)))
    assert float(exact.var_data_noise) == pytest.approx(
        float(exact.bias + exact.var_data), rel=1e-5
    )


def test_a_schedule_enters_the_slopes_in_samples():
    found = regime(*Setting(S, 1.5, S**-0.75, 1).arguments(), ridge_decay=0.75)
    assert (found.limit, found.resolution) == ("label noise", "ridge")
    assert (found.slope_samples, found.asymptotic_samples) == pytest.approx((-0.5, -0.5), abs=1e-3)
    assert "label noise, which the ridge mitigates" in repr(found)


def test_a_grid_of_a_listed_spectrum_has_exact_slopes_without_x64():
    samples = np.array([50, 100, 200, 400])
    with jax.enable_x64(False):
        found = regime(sdrm.Task.from_spectrum([1.0], [1.0], [100], noise=0.25), samples, 0.0)
    assert found.limit.tolist() == ["signal", "label noise", "label noise", "label noise"]
    np.testing.assert_allclose(found.excess_error, [0.75, np.inf, 0.25, 0.25 / 3], rtol=1e-12)
    np.testing.assert_allclose(found.slope_samples, [0, np.nan, -2, -4 / 3], atol=1e-12)
    assert np.isnan(found.asymptotic_samples).all()
    assert found.to_pandas().noise_share[1] == 1
    assert "label noise at 3 points" in repr(found)
    with pytest.raises(ValueError, match="for one point"):
        found.explain()


def test_the_peak_and_an_exact_fit_are_named():
    assert "interpolation peak" in repr(regime(*Setting(100, 0.4, noise=1, dim=100).arguments()))
    assert "exactly" in repr(regime(*Setting(200, 0.4, dim=100).arguments()))


def test_bad_arguments_are_named():
    task = sdrm.Task.power_law(1.5, 0.4)
    with pytest.raises(ValueError, match="ridge must be finite and not negative, got -1"):
        regime(task, 10, -1)
    with pytest.raises(ValueError, match="regime is eager"):
        jax.jit(lambda samples: regime(task, samples, 0.0))(10.0)
