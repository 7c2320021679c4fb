"""The special cases of Atanasov, Zavatone-Veth and Pehlevan (2024), with misprints corrected."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import sdrm
from sdrm import GaussianLayer, OrthogonalLayer, Spectrum, Task

D, NOISE = 1000, 0.3
FLAT = np.array([[1.0, 1.0], [500, 500], [0.5, 0.5]])
SLOPED = np.array([[1.0, 0.05], [200, 800], [0.7, 0.6]])
# (samples, width) with the dimension, the width and the samples each the least.
P, N = np.array([[3000, 2500, 300], [1500, 400, 700]])


def predict(modes, samples, ridge, *layers):
    values, counts, power = modes
    return sdrm.predict(Task.from_spectrum(values, power, counts, NOISE), samples, ridge, layers)


def odds(x):
    return x / (1 - x)


def ridgeless(modes, count, feature_noise=0.0):
    """κ, n₂, -κ² tf₁' and κ tf₁ where `count` modes are learned."""
    values, counts, power = modes
    kappa = brentq(
        lambda k: np.sum(counts * values / (values + k)) + D * feature_noise / k - count,
        1e-12, 1e6, xtol=1e-300, rtol=1e-15,
    )  # fmt: skip
    unlearned = kappa / (values + kappa)
    dof2 = np.sum(counts * (1 - unlearned) ** 2)
    return kappa, dof2, np.sum(power * unlearned**2), np.sum(power * unlearned)


def bottlenecked(modes, samples, width, feature_noise=0.0):
    """Equations 195 and 277."""
    return ridgeless(modes, width, feature_noise)[3] / (1 - width / samples) + NOISE * odds(
        width / samples
    )


def overparameterized(modes, samples, log_slope, feature_noise=0.0):
    """Equations 198 and 279, given d log S / d log df₁."""
    _, dof2, bias, first = ridgeless(modes, samples, feature_noise)
    gamma = dof2 / samples
    return bias / (1 - gamma) + first * log_slope + NOISE * (odds(gamma) + log_slope)


def test_isotropic_ridge_129_to_131():
    ridge, ratio = np.array([0.5, 1e-3, 2.0]), D / P
    b = ridge + ratio - 1
    kappa = (b + np.sqrt(b**2 + 4 * ridge)) / 2
    gamma = ratio / (1 + kappa) ** 2
    got = predict(FLAT, P, ridge)
    assert_allclose([got.kappa, got.gamma1], [kappa, gamma], 1e-12)
    assert_allclose(
        got.excess_error, ((kappa / (1 + kappa)) ** 2 + NOISE * gamma) / (1 - gamma), 1e-12
    )
    want = np.where(P > D, NOISE * odds(D / P), 1 - P / D + NOISE * odds(P / D))
    assert_allclose(predict(FLAT, P, np.zeros(3)).excess_error, want, 1e-12)


def test_one_white_layer_199_to_203():
    layer = GaussianLayer(N, 1 / D)
    want = [
        NOISE * odds(D / P[0]),
        (1 - N[1] / D) / (1 - N[1] / P[1]) + NOISE * odds(N[1] / P[1]),
        (1 - P[2] / D) * (1 + odds(P[2] / N[2])) + NOISE * (odds(P[2] / D) + odds(P[2] / N[2])),
    ]
    got = predict(FLAT, P, 0, layer)
    assert_allclose(got.excess_error, want, 1e-12)
    assert_allclose(got.kappa, [0, D / N[1] - 1, D / P[2] - 1], 1e-12)
    got = predict(FLAT, P, 0.1, layer)
    df1 = 1 / (1 + got.kappa)
    assert_allclose(got.kappa * (N / D - df1), got.kappa_data, 1e-12)
    assert_allclose(got.kappa_data * (1 - D / P * df1), 0.1, 1e-12)


def test_structured_inputs_194_to_198_and_210_to_212():
    want = [
        NOISE * odds(D / P[0]),
        bottlenecked(SLOPED, P[1], N[1]),
        overparameterized(SLOPED, P[2], odds(P[2] / N[2])),
    ]
    assert_allclose(predict(SLOPED, P, 0, GaussianLayer(N, 1 / D)).excess_error, want, 1e-12)


def test_deep_white_layers_204_to_209():
    layers = GaussianLayer(N + 300, 1 / D), GaussianLayer(N, 1 / D)
    wide = odds(P[2] / (N[2] + 300)) + odds(P[2] / N[2])
    want = [
        NOISE * odds(D / P[0]),
        (1 - N[1] / D) / (1 - N[1] / P[1]) + NOISE * odds(N[1] / P[1]),
        (1 - P[2] / D) * (1 + wide) + NOISE * (odds(P[2] / D) + wide),
    ]
    assert_allclose(predict(FLAT, P, 0, *layers).excess_error, want, 1e-12)
    got = predict(FLAT, P, 0.1, *layers)
    df1 = 1 / (1 + got.kappa)
    assert_allclose(got.kappa * ((N + 300) / D - df1) * (N / D - df1), got.kappa_data, 1e-12)


def test_orthogonal_projection_213_to_215():
    width = np.minimum(N, D)
    want = [
        NOISE * odds(D / P[0]),
        bottlenecked(SLOPED, P[1], N[1]),
        overparameterized(SLOPED, P[2], (1 - N[2] / D) / (1 - P[2] / D) * odds(P[2] / N[2])),
    ]
    assert_allclose(predict(SLOPED, P, 0, OrthogonalLayer(width)).excess_error, want, 1e-12)
    got = predict(SLOPED, P, 0.1, OrthogonalLayer(width))
    df1 = got.dof1 / D
    assert_allclose(got.kappa, got.kappa_data * (1 - df1) / (width / D - df1), 1e-12)


def test_deep_structured_layers_216_to_220():
    columns = [([3.0, 0.2], [0.3, 0.7], N + 300), ([1.0, 0.01], [0.5, 0.5], N)]
    layers = [GaussianLayer(n, 1 / D, Spectrum.from_eigenvalues(s, m)) for s, m, n in columns]

    def own(count, index):
        return [ridgeless((np.array(s), np.array(m) * n[index], 0), count) for s, m, n in columns]

    log_slope = sum(odds(sums[1] / P[2]) for sums in own(P[2], 2))
    want = [
        NOISE * odds(D / P[0]),
        bottlenecked(SLOPED, P[1], N[1]),
        overparameterized(SLOPED, P[2], log_slope),
    ]
    assert_allclose(predict(SLOPED, P, 0, *layers).excess_error, want, 1e-12)
    got = predict(SLOPED, P, 0.1, *layers)
    count = float(got.dof1[0])
    inverse_s = np.prod([count / D * sums[0] for sums in own(count, 0)])
    assert_allclose(got.kappa[0] * inverse_s, got.kappa_data[0], 1e-12)


@pytest.mark.parametrize("modes", [FLAT, SLOPED])
def test_feature_noise_277_to_281(modes):
    xi = 0.2
    layer = GaussianLayer(N, 1 / D, noise=xi)
    want = [bottlenecked(modes, P[i], N[i], xi) for i in range(2)]
    want.append(overparameterized(modes, P[2], odds(P[2] / N[2]), xi))
    assert_allclose(predict(modes, P, 0, layer).excess_error, want, 1e-12)
    got = predict(modes, P, 0.1, layer)
    df1 = got.dof1 / D + xi / got.kappa
    assert_allclose(got.kappa * (N / D - df1) * (1 - D / P * df1), 0.1, 1e-12)


def test_isotropic_feature_noise_282_to_284():
    xi, psi = 0.2, np.minimum(P, N) / D
    root = np.sqrt((1 + xi - psi) ** 2 + 4 * psi * xi)
    got = predict(FLAT, P, 0, GaussianLayer(N, 1 / D, noise=xi))
    assert_allclose(got.kappa, (1 + xi - psi + root) / (2 * psi), 1e-12)
    ratio = np.minimum(N / P, P / N)
    signal = (1 - psi - xi + root) / (2 * (1 - ratio)) + NOISE * odds(ratio)
    extra = (NOISE - xi) * (1 + psi + xi - root) / (2 * root)
    assert_allclose(got.excess_error, signal + np.where(P < N, extra, 0), 1e-12)


def test_each_plateau_is_isotropic_regression_145_to_149():
    task = Task.from_spectrum([1e-9, 1.0, 1e-18], [2.0, 1.0, 4.0], [1e6, 10, 1e14], 0.5)
    samples = np.array([5e5, 1e6, 3e6])
    seen = sdrm.plateaus(task, samples, 1e-11)
    assert_allclose(seen.effective_noise, [6.5, 4.5, 0.5])
    assert_allclose(seen.effective_ridge[:, 1], 1e-11 + 1e-4 / samples)
    alone = Task.from_spectrum([1e-9], [2.0], [1e6], seen.effective_noise[1])
    assert_allclose(
        sdrm.predict(task, samples, 1e-11).test_error,
        sdrm.predict(alone, samples, seen.effective_ridge[:, 1]).test_error,
        1e-4,
    )
