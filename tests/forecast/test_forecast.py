import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import zeta

import sdrm

ROWS, OUTPUTS = 400, 8
# Every question has four points, so that they share their compiled programs.
SIZES = np.array([100.0, 400, 1600, 3200])


def gaussian_pilot(eigenvalues, power, noise, trace=0.0):
    """A Gram matrix and targets. `trace` stands for modes too small for the pilot to tell apart."""
    rng = np.random.default_rng(0)
    z = rng.standard_normal((ROWS, len(power)))
    weights = rng.choice([-1, 1], (len(power), OUTPUTS)) * power[:, None] ** 0.5
    y = z @ weights + noise**0.5 * rng.standard_normal((ROWS, OUTPUTS))
    return (z * eigenvalues) @ z.T + trace * np.eye(ROWS), y / OUTPUTS**0.5


def power_law_pilot(capacity, source, noise):
    exponents = np.array([capacity, 1 + 2 * capacity * source])
    trace, unlearned = zeta(exponents, 4001)
    return gaussian_pilot(*np.arange(1.0, 4001) ** -exponents[:, None], noise + unlearned, trace)


def from_gram(gram, y, **options):
    return sdrm.forecast(gram, y, kernel="precomputed", **options)


def assert_close_and_covered(outlook, truth, rtol):
    np.testing.assert_allclose(outlook.test_error, truth, rtol=rtol)
    assert np.all((outlook.low < truth) & (truth < outlook.high))


@pytest.fixture(scope="module")
def pilot():
    return power_law_pilot(1.5, 0.4, 0.02)


@pytest.fixture(scope="module")
def fitted(pilot):
    return from_gram(*pilot)


@pytest.fixture(scope="module")
def task():
    return sdrm.Task.power_law(1.5, 0.4, noise=0.02)


@pytest.mark.parametrize("ridge", [0.0, 1e-5, 1e-2])
def test_matches_exact_theory_on_a_power_law(fitted, task, ridge):
    truth = sdrm.predict(task, SIZES, ridge).test_error
    assert_close_and_covered(fitted.predict(SIZES, ridge), truth, rtol=0.1)


def test_noiseless_power_law_at_zero_ridge():
    truth = sdrm.predict(sdrm.Task.power_law(1.6, 0.4), SIZES, 0.0).test_error
    outlook = from_gram(*power_law_pilot(1.6, 0.4, 0.0)).predict(SIZES, 0.0)
    assert_close_and_covered(outlook, truth, rtol=0.12)


def test_random_features_match_exact_theory(fitted, task):
    widths = np.array([30.0, 100, 3200, 1e6])
    truth = sdrm.predict(task, SIZES, 1e-5, [sdrm.GaussianLayer(widths)]).test_error
    assert_close_and_covered(fitted.predict(SIZES, 1e-5, widths), truth, rtol=0.1)


def test_task_has_the_populations_spectrum_beyond_the_pilots_rank(fitted, task):
    kappa = [sdrm.predict(each, SIZES, 0.0).kappa for each in (fitted.task, task)]
    np.testing.assert_allclose(*kappa, rtol=0.1)


@pytest.mark.parametrize("rank", [1000, None])
def test_finite_rank_between_the_pilot_and_the_target(rank):
    modes = np.arange(1.0, 1001)
    eigenvalues, power = modes**-0.5, modes**-1.5
    fitted = from_gram(*gaussian_pilot(eigenvalues, power, 0.2), rank=rank)
    sizes = np.array([200.0, 600, 2000, 8000])
    task = sdrm.Task.from_spectrum(eigenvalues, power, noise=0.2)
    truth = sdrm.predict(task, sizes, 0.0).test_error
    assert_close_and_covered(fitted.predict(sizes, 0.0), truth, rtol=0.2)
    if rank:
        near_peak = fitted.predict(np.array([400.0, 500, 990, 1010]), 0.0)
        assert near_peak.supported.tolist() == [True, True, False, False]
        assert any("interpolation peak" in note for note in near_peak.notes)


@pytest.mark.parametrize("intercept", [False, True])
def test_few_features_give_the_least_squares_formula(intercept):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, 40)) * np.geomspace(1e-3, 1e3, 40)
    noise = rng.standard_normal((ROWS, OUTPUTS))
    y = (x / x.std(axis=0)) @ rng.standard_normal((40, OUTPUTS)) + noise + 50 * intercept
    outlook = sdrm.forecast(x, y, intercept=intercept).predict(SIZES, 0.0)
    assert_close_and_covered(outlook, OUTPUTS / (1 - (40 + intercept) / SIZES), rtol=0.05)


def test_smooth_kernel_at_tiny_ridges_matches_real_fits():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3000, 3))
    y = np.sin(3 * x @ rng.standard_normal((3, OUTPUTS))) + 0.01 * rng.normal(size=(3000, OUTPUTS))
    gram = np.exp(-np.sum((x[:, None] - x) ** 2, axis=2) / 2)
    ridges = np.array([1e-11, 1e-9, 1e-7, 1e-5])
    duals = [
        np.linalg.solve(gram[:1200, :1200] + 1200 * r * np.eye(1200), y[:1200]) for r in ridges
    ]
    truth = np.sum((gram[1200:, :1200] @ np.array(duals) - y[1200:]) ** 2, axis=2).mean(axis=1)
    fitted = from_gram(gram[:ROWS, :ROWS], y[:ROWS])
    outlook = fitted.predict(np.full(4, 1200.0), ridges)
    assert np.all((outlook.low < truth) & (truth < outlook.high))
    assert any("round-off" in note for note in fitted.predict(SIZES, 0.0).notes)


def test_digits_match_real_fits_to_three_times_the_pilot():
    x, labels = sdrm.load_digits(raw=True)
    rows = np.random.default_rng(0).permutation(len(x))
    x, labels = x[rows], labels[rows]
    fitted = sdrm.forecast(x[:ROWS], labels[:ROWS], kernel="laplace", classes=True)
    gram, y = np.asarray(fitted.kernel(x, x)), np.eye(10)[labels]
    sizes, truth = np.array([200, 400, 800, 1200]), []
    for size in sizes:
        dual = np.linalg.solve(gram[:size, :size] + size * 1e-5 * np.eye(size), y[:size])
        truth.append(np.sum((gram[size:, :size] @ dual - y[size:]) ** 2) / (len(y) - size))
    assert_close_and_covered(fitted.predict(sizes, 1e-5), np.array(truth), rtol=0.15)


def test_equals_leave_one_out_at_the_pilots_size(pilot, fitted):
    ridges = np.array([0, 1e-5, 1e-3, 1e-1])
    loo = sdrm.estimate_risk(*pilot, ridges, kernel="precomputed").loo
    outlook = fitted.predict(np.full(4, ROWS - 1.0), ridges)
    np.testing.assert_allclose(outlook.test_error, loo, rtol=0.015)


def test_best_ridge_beats_every_other(fitted, task):
    best = fitted.predict(SIZES)
    for width in (None, 300.0):
        found = fitted.predict(SIZES[:2] if width else SIZES, width=width)
        others = np.outer([0, 1e-2, 0.9, 1.1, 1e2], found.ridge)
        errors = np.asarray(fitted.predict(found.samples, others, width).test_error)
        assert np.all(np.asarray(found.test_error) < errors)
    ridges = np.vstack([best.ridge, np.outer(np.geomspace(1e-8, 1e-2, 40), np.ones(4))])
    errors = np.asarray(sdrm.predict(task, SIZES, ridges).test_error)
    assert np.all(errors[0] < 1.01 * errors.min(axis=0))


def test_intervals_widen_and_support_ends_with_distance(fitted):
    outlook = fitted.predict(ROWS * np.array([1.0, 8, 64, 1e6]))
    assert np.all(np.diff(outlook.high / outlook.low) > 0)
    assert outlook.supported[:2].all()
    assert not outlook.supported[-1]
    assert "use a larger pilot" in repr(outlook)
    assert list(outlook.to_pandas()) == [
        "samples",
        "ridge",
        "test_error",
        "low",
        "high",
        "supported",
    ]


def test_samples_needed_inverts_predict(fitted):
    errors = fitted.predict(SIZES).test_error
    needed = fitted.samples_needed(jnp.append(errors, jnp.array([1e3, 1e-9])))
    np.testing.assert_allclose(needed.samples, [*SIZES, 1, np.inf], rtol=5e-3)
    assert np.all((needed.low[:4] < SIZES) & (needed.high[:4] > SIZES))


def test_gradients_match_differences_in_samples_ridge_and_width(fitted):
    @jax.jit
    def log_error(logs):
        return jnp.log(fitted.predict(*jnp.exp(logs)).test_error)

    at = jnp.log(jnp.array([1500, 1e-4, 300]))
    differences = [(log_error(at + h) - log_error(at - h)) / 2e-4 for h in 1e-4 * np.eye(3)]
    np.testing.assert_allclose(jax.jit(jax.grad(log_error))(at), differences, rtol=1e-5)
    assert np.isnan(log_error(at.at[0].set(np.nan)))


def test_best_ridge_is_differentiable(fitted):
    _, slope = jax.jvp(lambda samples: fitted.predict(samples).ridge, (SIZES,), (SIZES,))
    below, above = (fitted.predict(SIZES * np.exp(h)).ridge for h in (-0.01, 0.01))
    np.testing.assert_allclose(slope, (above - below) / 0.02, rtol=0.01)


def test_curve_has_no_kink_where_the_pilot_ends(fitted):
    logs = np.log(ROWS) + 0.02 * np.arange(-60, 100)
    curve = np.log(fitted.predict(np.exp(logs), 1e-6).test_error)
    assert abs(np.diff(curve, 2)).max() / 0.02**2 < 1


def test_units_change_nothing(pilot, fitted):
    scaled = from_gram(pilot[0] * 1e8, pilot[1] * 1e-3).predict(SIZES)
    plain = fitted.predict(SIZES)
    np.testing.assert_allclose(scaled.test_error, plain.test_error * 1e-6, rtol=1e-4)
    np.testing.assert_allclose(scaled.ridge, plain.ridge * 1e8, rtol=1e-2)


def test_without_x64_the_answers_are_the_same(pilot, fitted):
    with jax.enable_x64(False):
        single = from_gram(*pilot).predict(SIZES, 0.0).test_error
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, fitted.predict(SIZES, 0.0).test_error, rtol=1e-4)


def test_one_wild_row_does_not_hide_the_signal():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, 40))
    x[0] *= 30
    y = x[:, :OUTPUTS] + rng.standard_normal((ROWS, OUTPUTS))
    fitted = sdrm.forecast(x, y)
    np.testing.assert_allclose(fitted.predict(SIZES).test_error[-1], OUTPUTS, rtol=0.3)


def test_notes_name_what_is_wrong_with_a_pilot(pilot, fitted):
    gram, y = pilot
    repeated = np.arange(ROWS) % 300
    noise = np.random.default_rng(1).standard_normal(y.shape)
    assert fitted.notes == ()
    assert "25% of the rows repeat" in repr(from_gram(gram[repeated][:, repeated], y[repeated]))
    assert "no signal" in repr(from_gram(gram, noise))
    assert "The worst 4 of the 400 rows" in repr(from_gram(gram, y + 50 * np.eye(*y.shape)))


def test_a_note_asks_for_the_intercept_that_centred_inputs_need():
    x = np.random.default_rng(0).standard_normal((200, 3))
    labels = np.where(x[:, 0] > 0, "yes", "no")
    assert "fit an intercept" in sdrm.forecast(x, labels).notes[0]
    assert sdrm.forecast(x, labels, intercept=True).notes == ()


def test_progress_counts_to_its_total(pilot):
    calls = []
    from_gram(*pilot, progress=lambda done, total: calls.append((done, total)))
    assert calls == [(0, 3), (1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda gram, y: from_gram(gram[:10, :10], y[:10]), "20 to 10,000 rows.*got 10"),
        (lambda gram, y: sdrm.forecast(*[np.arange(10_001)] * 2, kernel="ntk"), "random subset"),
        (lambda gram, y: from_gram(gram, y * 0 + 1), "y is the same in every row"),
        (lambda gram, y: from_gram(gram * 0, y), "kernel of zeros"),
        (lambda gram, y: from_gram(gram, y, rank=10), "at least the pilot's own, which is 400"),
        (lambda gram, y: jax.jit(from_gram)(gram, y), "forecast is eager"),
    ],
)
def test_bad_pilots_are_refused(pilot, call, message):
    with pytest.raises(ValueError, match=message):
        call(*pilot)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0,), "samples must be positive"),
        ((100, -1), "ridge must be finite and not negative"),
        ((100, 0, 0), "width must be positive"),
        (([1, 2], [1, 2, 3]), "do not broadcast"),
    ],
)
def test_bad_questions_are_refused(fitted, arguments, message):
    with pytest.raises(ValueError, match=message):
        fitted.predict(*arguments)
