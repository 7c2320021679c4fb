import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sdrm import Spectrum, Task

KAPPA = np.array([1e-20, 1e-9, 1e-4, 0.3, 1e6])


def direct_sums(values, power, kappa):
    a, b = values / (values + kappa[:, None]), kappa[:, None] / (values + kappa[:, None])
    return [x.sum(1) for x in (a, a * a, a * b, b, power * b * b, power * a * b)]


@pytest.mark.parametrize(
    ("capacity", "source", "dim"),
    [
        (1.5, 0.4, 1),
        (2, 1, 64),
        (0.7, 0.4, 65),
        (0, 0.3, 900),
        (1, 0, 5000),
        (5, 0.3, 10**4),
        (1.05, 2.5, 10**5),
    ],
)
def test_a_finite_power_law_equals_its_listed_modes(capacity, source, dim, precision):
    k = np.arange(1.0, dim + 1)
    want = direct_sums(3 * k**-capacity, 2 * k ** -(1 + 2 * capacity * source), KAPPA)
    got = Task.power_law(capacity, source, dim, scale=3, signal=2).sums(KAPPA)
    assert_allclose(got, want, 1e-11 if precision == "float64" else 3e-5, 1e-36)


@pytest.mark.parametrize(("capacity", "source"), [(1.05, 0.07), (1.5, 1.0), (4.0, 0.5)])
def test_an_infinite_power_law_against_mpmath(capacity, source):
    def total(term):
        # The head, then Euler-Maclaurin with the integral taken in log k.
        def integrand(t):
            return term(mp.exp(t)) * mp.exp(t)

        tail = mp.quad(integrand, [mp.log(400), *range(8, 60, 2), 100, 300, 1000, mp.inf])
        ends = term(mp.mpf(400)) / 2 - mp.diff(term, 400) / 12 + mp.diff(term, 400, 3) / 720
        return float(mp.fsum(term(mp.mpf(k)) for k in range(1, 400)) + tail + ends)

    got = Task.power_law(capacity, source).sums(KAPPA)
    with mp.workdps(30):
        for index, kappa in enumerate(KAPPA):
            dof1 = total(lambda k, kappa=kappa: 1 / (1 + kappa * k**capacity))
            # Without its factor of κ², since mpmath's quadrature has an absolute tolerance.
            bias = kappa**2 * total(
                lambda k, kappa=kappa: (
                    k ** -(1 + 2 * capacity * source) / (kappa + k**-capacity) ** 2
                )
            )
            assert_allclose([got.dof1[index], got.bias[index]], [dof1, bias], 1e-11)


def test_an_exponent_near_one_keeps_its_whole_trace():
    assert_allclose(Spectrum.power_law(1.05).trace, float(mp.zeta(1.05)), 1e-13)
    assert Spectrum.power_law(0.9).trace == np.inf
    with pytest.raises(ValueError, match=r"finite dim, got 0\.9"):
        Task.power_law(0.9, 0.5)


def test_sums_in_the_papers_normalization():
    task = Task.from_spectrum([0.5, 0, 2], [1, 3, 4], [2, 5, 1])
    assert_allclose(task.df1([0, 2]), [3 / 8, (0.4 + 0.5) / 8])
    assert_allclose(task.df2(2), (0.08 + 0.25) / 8)
    assert_allclose(task.tf1([0, 2]), [np.inf, 0.4 + 1.5 + 1])
    assert_allclose(task.tf2([0, 2]), [2 + 2, 0.08 + 0.5])
    assert_allclose(task.learnability([0, 2]), [[1, 0, 1], [0.2, 0, 0.5]])
    assert_allclose(task.sums(0), [3, 3, 0, 5, 3, 0])


def test_negative_round_off_is_zero_and_a_real_negative_is_refused():
    assert Spectrum.from_eigenvalues([1, 0.1, 0, -1e-17]).rank == 2
    with pytest.raises(ValueError, match=r"-0\.239 at index 2"):
        Spectrum.from_eigenvalues([1, 0.1, -0.239])
    assert np.isnan(
        jax.jit(lambda v: Spectrum.from_eigenvalues(v).dof1(1.0))(np.array([1, -0.239]))
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Spectrum.from_eigenvalues([]), "non-empty vector"),
        (lambda: Spectrum.from_eigenvalues([0, 0]), "only zeros"),
        (lambda: Spectrum.from_eigenvalues([1, np.nan]), "finite, got nan at index 1"),
        (lambda: Spectrum.from_eigenvalues([1, 2], [1]), "each of the 2 eigenvalues"),
        (lambda: Spectrum.power_law([1, 2]), "one number"),
        (lambda: Spectrum.power_law(2).eigenvalues, "too many modes"),
        (lambda: Spectrum.from_autocorrelation([1, 2]), "autocorrelation's matrix"),
        (lambda: Spectrum.exponential_correlation(3, 10**6), "at most 20,000"),
        (lambda: Task.power_law(2, 0), "source must be positive"),
        (lambda: Task.from_spectrum([1, 2], [1, -1]), "target_power"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_expansion_rescales_a_finite_spectrum_and_cuts_an_infinite_one():
    assert_array_equal(Spectrum.from_eigenvalues([0, 3], [1, 2]).expand(6), [3, 3, 3, 3, 0, 0])
    assert_allclose(Spectrum.power_law(1, 2).expand(4), [1, 1, 0.5, 0.5])
    assert_allclose(Spectrum.power_law(1).expand(3), [1, 1 / 2, 1 / 3])


def test_correlation_helpers():
    rho = np.exp(-1 / 3)
    spectrum = Spectrum.exponential_correlation(3, 200)
    # The determinant of an autoregressive process's correlation matrix.
    assert_allclose(np.log(spectrum.eigenvalues).sum(), 199 * np.log(1 - rho**2), 1e-11)
    lags = abs(np.subtract.outer(np.arange(200), np.arange(200)))
    want = 200**2 / np.sum((1.0 + lags) ** -1.4)
    assert_allclose(Spectrum.power_law_correlation(0.7, 200).effective_dimension, want, 1e-11)
