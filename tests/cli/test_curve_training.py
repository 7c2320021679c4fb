from pathlib import Path

import optax
from numpy.testing import assert_allclose

import sdrm

LAW = ("--capacity", 1.5, "--source", 0.5, "--dim", 40, "--noise", 0.1, "--samples", 30)


def test_steps_take_a_stable_rate_and_no_weight_decay(run):
    rows = run("curve", *LAW, "--steps", "1,50", "--batch-size", 4, "--json").json["rows"]
    task, rate = sdrm.Task.power_law(1.5, 0.5, 40, 0.1), rows[0]["learning_rate"]
    assert_allclose(rate, sdrm.largest_learning_rate(task, 30, batch_size=4) / 2, 0.05)
    want = sdrm.predict_training(task, 30, 0, optimizer=sdrm.SGD([1, 50], rate, 4))
    assert_allclose([row["test_error"] for row in rows], want.test_error, 1e-8)


def test_a_flow_is_drawn_beside_real_runs(run):
    result = run("curve", *LAW, "--time", "1:100:3", "--simulate", "--trials", 4)
    assert result.status == 0, result.err
    assert "simulated" in result.out
    assert Path("sdrm-curve.png").exists()


def test_a_schedule_spans_the_steps_at_each_rate(run):
    options = ("--steps", "5,50", "--learning-rate", "0.05,0.1", "--momentum", 0.9)
    rows = run("curve", *LAW, *options, "--schedule", "cosine", "--json").json["rows"]
    assert len(rows) == 4
    for row in rows:
        rule = optax.sgd(optax.cosine_decay_schedule(row["learning_rate"], 50), 0.9)
        optimizer = sdrm.Optax(rule, [row["steps"], 50])
        want = sdrm.predict_training(
            sdrm.Task.power_law(1.5, 0.5, 40, 0.1), 30, 0, optimizer=optimizer
        )
        assert_allclose(row["test_error"], want.test_error[0], 1e-8)


def test_momentum_lowers_the_default_rate_and_is_drawn_beside_real_runs(run):
    result = run("curve", *LAW, "--steps", "1:40:3", "--momentum", 0.9, "--simulate", "--trials", 2)
    assert result.status == 0, result.err
    assert "simulated" in result.out
    plain = run("curve", *LAW, "--steps", 1, "--json").json["rows"][0]["learning_rate"]
    assert f"learning_rate {plain / 10:.2g}." in result.out
    assert Path("sdrm-curve.png").exists()


def test_options_that_do_not_go_together(run):
    assert "need --steps" in run("curve", *LAW, "--schedule", "cosine").refusal
    assert "below 1" in run("curve", *LAW, "--steps", 4, "--momentum", 1).refusal
    assert "time alone" in run("curve", *LAW, "--batch-size", 4).refusal
    assert "no optimal --ridge" in run("curve", *LAW, "--steps", 4, "--ridge", "optimal").refusal
    assert "SGD" in run("curve", "--steps", 4, "--batch-size", 4, "--decompose").refusal
