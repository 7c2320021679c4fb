"""Optax rules: against closed forms, exact recursions and real runs."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sdrm
from sdrm import (
    SGD,
    GaussianLayer,
    GradientDescent,
    Optax,
    OrthogonalLayer,
    Spectrum,
    Status,
    Task,
    predict_training,
    simulate_training,
)

K = np.arange(1.0, 41)
ETA, POWER = K**-1.5, K**-2.0
TASK = Task.from_spectrum(ETA, POWER, noise=0.05)
WIDE = np.arange(160.0)
BULK = Task.from_spectrum((1 + WIDE / 60) ** -1.5, (1 + WIDE / 20) ** -2 / 20, noise=0.1)
WEIGHTS = Spectrum.from_eigenvalues([2, 0.3, 0], [1, 2, 1])
DEEP = [OrthogonalLayer(150), GaussianLayer(240, None, WEIGHTS, 0.02)]
STEPS = np.array([0, 1, 2, 10, 57, 200])


def descended(rule, eta=ETA, power=POWER, steps=200):
    """The excess error at every step of that very rule, on the population's loss."""

    def step(state, _):
        weights, memory = state
        updates, memory = rule.update(eta * weights - np.sqrt(power * eta), memory, weights)
        return (weights + updates, memory), jnp.sum((weights * eta**0.5 - power**0.5) ** 2)

    start = jnp.zeros(len(eta))
    return np.asarray(jax.lax.scan(step, (start, rule.init(start)), length=steps + 1)[1])


@pytest.mark.parametrize(
    ("task", "samples", "ridge", "features", "batch"),
    [
        (TASK, np.inf, 0, [], 2),
        (TASK, [[20], [300]], 0.01, [], None),
        (BULK, 64, 0.1, DEEP, 16),
        (Task.power_law(1.5, 0.5, noise=0.1), np.inf, 0, [GaussianLayer(50)], 8),
    ],
)
def test_a_constant_rate_is_the_closed_form(task, samples, ridge, features, batch):
    constant = SGD(STEPS, 0.2, batch) if batch else GradientDescent(STEPS, 0.2)
    got, want = (
        predict_training(task, samples, ridge, features, optimizer=each).raise_if_failed()
        for each in (Optax(optax.sgd(0.2), STEPS, batch), constant)
    )
    assert_allclose(got.to_pandas(), want.to_pandas(), 1e-6, 1e-9)


@pytest.mark.parametrize(
    "rule",
    [
        optax.sgd(3.6, 0.9),
        optax.sgd(optax.warmup_cosine_decay_schedule(0, 1.2, 20, 200), 0.99, nesterov=True),
        optax.chain(optax.ema(0.8), optax.add_decayed_weights(1e-3), optax.scale(-2.0)),
        optax.chain(optax.sgd(0.3, 0.5), optax.apply_every(3)),
        optax.sgd(lambda step: jnp.where(step % 4 == 3, 5.0, 1.0)),
        optax.inject_hyperparams(optax.sgd)(0.5, optax.linear_schedule(0.5, 0.95, 100)),
    ],
    ids=["ringing", "nesterov", "chain", "accumulated", "leaps", "changing momentum"],
)
def test_endless_data_follow_the_rule_itself(rule):
    got = predict_training(TASK, np.inf, 0, optimizer=Optax(rule, STEPS)).raise_if_failed()
    assert_allclose(got.excess_error, descended(rule)[STEPS], 1e-6, 1e-7)


def test_a_long_run_on_a_long_spectrum():
    k, rule, steps = np.arange(1.0, 3001), optax.sgd(0.5, 0.95), np.array([30, 100, 5000])
    task = Task.from_spectrum(k**-0.6, k**-1.0)
    got = predict_training(task, np.inf, 0, optimizer=Optax(rule, steps)).raise_if_failed()
    assert_allclose(got.excess_error, descended(rule, k**-0.6, 1 / k, 5000)[steps], 1e-5, 1e-6)


def test_one_pass_with_momentum_and_an_average_follows_the_exact_moments():
    rate, momentum, decay, batch = 0.05, 0.8, 0.9, 4
    # Each mode's whitened weight, velocity and average, and a constant 1.
    target, zero, one = np.sqrt(POWER), 0 * ETA, 1 + 0 * ETA
    velocity = np.array([ETA, momentum * one, zero, -ETA * target])
    weight = np.array([one, zero, zero, zero]) - rate * velocity
    average = (1 - decay) * weight + np.array([zero, zero, decay * one, zero])
    step = np.array([weight, velocity, average, [zero, zero, zero, one]]).transpose(2, 0, 1)
    enters = np.array([-rate, 1, -rate * (1 - decay), 0])
    moments, errors = np.diag([0, 0, 0, 1.0]) + 0 * step, []
    for _ in range(201):
        live, mean = (moments[:, i, i] - 2 * target * moments[:, i, 3] + POWER for i in (0, 2))
        errors.append([0.05 + mean.sum(), 0.05 + live.sum()])
        noise = ETA**2 * (errors[-1][1] + live) / batch
        moments = step @ moments @ step.mT + noise[:, None, None] * np.outer(enters, enters)
    optimizer = Optax(optax.sgd(rate, momentum), STEPS, batch, average=decay)
    got = predict_training(TASK, np.inf, 0, optimizer=optimizer).raise_if_failed()
    assert_allclose(np.c_[got.test_error, got.train_error], np.array(errors)[STEPS], 1e-6)


@pytest.mark.parametrize(
    ("samples", "features", "rule", "batch", "average"),
    [
        (64, DEEP, optax.sgd(optax.cosine_decay_schedule(0.02, 200), 0.9), 8, 0),
        (64, [], optax.chain(optax.add_decayed_weights(0.05), optax.sgd(0.1, 0.8, True)), None, 0),
        (np.inf, [], optax.sgd(optax.linear_schedule(0.08, 0.02, 200)), 4, 0.95),
    ],
    ids=["cosine and momentum", "nesterov and decay", "average"],
)
def test_real_runs_agree(samples, features, rule, batch, average):
    arguments = (BULK, samples, 0.1 * bool(features), features)
    optimizer = Optax(rule, [3, 30, 200], batch, average=average)
    theory = predict_training(*arguments, optimizer=optimizer).raise_if_failed()
    real = simulate_training(*arguments, optimizer=optimizer, key=0, trials=32)
    for name in ("test_error", "train_error"):
        want, mean, stderr = (
            np.asarray(getattr(x, name)) for x in (theory, real.mean, real.stderr)
        )
        assert (abs(mean - want) <= np.maximum(3 * stderr, 0.03 * want)).all(), name
        assert (stderr < 0.08 * want).all()


def test_the_simulator_gives_a_rule_the_draws_of_a_constant_rate():
    law, options = (
        Task.power_law(1.5, 0.4, noise=np.c_[[0, 0.1]]),
        {"key": 1, "trials": 2, "dim": 32},
    )
    got, want = (
        simulate_training(law, 20, 0.05, optimizer=each, **options).mean.to_pandas()
        for each in (Optax(optax.sgd(0.3), [5, 40], 4), SGD([5, 40], 0.3, 4))
    )
    assert_allclose(got, want, 1e-9)


def test_a_rule_that_is_not_linear_is_simulated():
    # Every weight moves by exactly the rate at the first step, towards its teacher.
    task, optimizer = Task.from_spectrum([4.0, 1.0], [4.0, 1.0], noise=0.01), optax.adam(0.25)
    real = simulate_training(task, 400, 0, optimizer=Optax(optimizer, 1), key=0, trials=2)
    assert_allclose(real.mean.excess_error, 5 * 0.75**2, 1e-6)


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("scale_by_adam", optax.adam(0.1)),
        ("clip_by_global_norm", optax.chain(optax.clip_by_global_norm(1e6), optax.sgd(0.1))),
        ("scale_by_sign", optax.chain(optax.scale_by_sign(), optax.sgd(0.1))),
        ("this one", optax.GradientTransformation(lambda _: (), lambda g, s, _: (1e-9 - g, s))),
    ],
)
def test_the_theory_refuses_it_by_name(name, rule):
    with pytest.raises(ValueError, match=f"linear.*{name}"):
        predict_training(TASK, 50, 0, optimizer=Optax(rule, 3))


def test_a_rule_follows_its_closure_and_an_equal_one_is_not_compiled_again(caplog):
    rates = [0.1]
    optimizer = Optax(optax.sgd(lambda _: rates[0]), 5)
    for rates[0] in (0.1, 0.3):
        got = predict_training(TASK, np.inf, 0, optimizer=optimizer).excess_error
        assert_allclose(got, np.sum(POWER * (1 - rates[0] * ETA) ** 10), 1e-7)
    with jax.log_compiles():
        predict_training(TASK, np.inf, 0, optimizer=Optax(optax.sgd(lambda _: 0.3), 5))
    assert "XLA compilation" not in caplog.text


def test_runs_that_diverge_or_nearly_do():
    run = predict_training(TASK, np.inf, 0, optimizer=Optax(optax.sgd(3.9, 0.9), [1, 200]))
    assert_allclose(run.excess_error, [np.sum(POWER * (1 - 3.9 * ETA) ** 2), np.inf], 1e-6)
    assert_array_equal(run.status, [Status.OK, Status.DIVERGED])
    limit = float(sdrm.largest_learning_rate(TASK, 100, batch_size=1))
    for share, status in (0.5, Status.OK), (0.9, Status.NEAR_DIVERGENCE), (1.2, Status.DIVERGED):
        for optimizer in Optax(optax.sgd(share * limit), 300, 1), SGD(300, share * limit, 1):
            assert predict_training(TASK, 100, 0, optimizer=optimizer).status == status


def test_real_runs_blow_up_only_where_the_status_warns():
    rates = float(sdrm.largest_learning_rate(TASK, 40, batch_size=1)) * np.array([0.55, 0.9])
    theory = predict_training(TASK, 40, 0, optimizer=SGD(500, rates, 1))
    assert_array_equal(theory.status, [Status.OK, Status.NEAR_DIVERGENCE])
    rng, runs = np.random.default_rng(0), np.arange(300)
    white = rng.normal(size=(300, 40, 40))
    x, y = white * ETA**0.5, white @ POWER**0.5 + 0.05**0.5 * rng.normal(size=(300, 40))
    weights = np.zeros((2, 300, 40))
    for rows in rng.integers(40, size=(500, 300)):
        misfit = np.sum(weights * x[runs, rows], -1) - y[runs, rows]
        weights -= (rates[:, None] * misfit)[..., None] * x[runs, rows]
    errors = np.sum((weights * ETA**0.5 - POWER**0.5) ** 2, -1)
    safe, risky = np.mean(errors > 10 * np.asarray(theory.excess_error)[:, None], 1)
    assert safe < 0.01 < 0.03 < risky


def test_the_questions_answer_in_whole_steps_of_a_ringing_run():
    rule = optax.sgd(1.0, 0.9)
    errors, targets = 0.05 + descended(rule), np.array([2, 0.4, 0.1, 0.06, 0.01])
    first = [np.argmax(errors <= x) if errors.min() <= x else np.inf for x in targets]
    assert_array_equal(
        sdrm.steps_needed(TASK, targets, np.inf, 0, optimizer=Optax(rule, 200)), first
    )
    curve = predict_training(BULK, 150, 0, optimizer=Optax(optax.sgd(0.2, 0.9), np.arange(201)))
    best = sdrm.optimal_stopping(BULK, 150, 0, optimizer=Optax(optax.sgd(0.2, 0.9), 200))
    assert 0 < best == np.argmin(curve.test_error) < 200


def test_the_best_schedule_beats_tuned_ones_and_keeps_to_its_limit():
    def final(schedule):
        optimizer = Optax(optax.sgd(schedule), 100, 2)
        return predict_training(TASK, np.inf, 0, optimizer=optimizer).raise_if_failed().excess_error

    best = sdrm.best_schedule(TASK, 100, batch_size=2)
    constant = predict_training(TASK, np.inf, 0, optimizer=SGD(100, np.geomspace(0.05, 0.7), 2))
    cosine = min(final(optax.cosine_decay_schedule(peak, 100)) for peak in (0.4, 0.5, 0.6))
    assert final(best) < cosine < constant.excess_error.min()
    slow = sdrm.best_schedule(TASK, 100, batch_size=2, max_rate=0.01)
    assert_allclose(slow(np.arange(100)), 0.01)


def test_an_optimizer_says_what_it_does_or_is_refused():
    class Heavy(sdrm.AbstractOptimizer):
        momentum: float = eqx.field(static=True)

        def dynamics(self):
            return Optax(optax.sgd(1.0, self.momentum), 200).dynamics()

    class Silent(GradientDescent):
        momentum: float = 0.9

    got = predict_training(TASK, np.inf, 0, optimizer=Heavy(0.9)).excess_error
    assert_allclose(got, descended(optax.sgd(1.0, 0.9))[-1], 1e-6, 1e-7)
    with pytest.raises(ValueError, match="Silent adds momentum"):
        predict_training(TASK, 50, 0, optimizer=Silent(9, 0.1))


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("optax transformation", lambda: Optax(optax.sgd, 5)),
        ("steps must be a whole number", lambda: Optax(optax.sgd(0.1), [1, 2.5])),
        ("steps must be a whole number", lambda: Optax(optax.sgd(0.1), np.inf)),
        ("must be concrete", lambda: jax.jit(lambda n: Optax(optax.sgd(0.1), n).steps)(5)),
        ("average must be", lambda: Optax(optax.sgd(0.1), 5, average=1)),
        ("one setting", lambda: sdrm.best_schedule(TASK, 5, [10, 20])),
        (
            "constant rate",
            lambda: sdrm.scaling.regime(TASK, 9, 0, optimizer=Optax(optax.sgd(1), 5)),
        ),
    ],
)
def test_bad_arguments(message, call):
    with pytest.raises(ValueError, match=message):
        call()
