import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

import sdrm

RNG = np.random.default_rng(0)
MASK = np.arange(16) < 11
LABELS = np.arange(16) % 3


@jax.jit
def loss_and_gradients(x, labels, ridge, mask):
    def loss(x, ridge):
        return sdrm.risk_loss(x, labels, ridge, mask=mask, classes=3, intercept=True)

    return jax.value_and_grad(loss, (0, 1))(x, ridge)


@pytest.mark.parametrize("dim", [4, 13, 24])
def test_padded_rows_change_neither_the_loss_nor_its_gradients(dim):
    x = RNG.normal(size=(16, dim))
    padded, labels = np.where(MASK[:, None], x, np.nan), np.where(MASK, LABELS, -1)
    loss, (in_x, in_ridge) = loss_and_gradients(padded, labels, 0.1, MASK)

    def refitted(x, ridge):
        y, total = np.eye(3)[LABELS[:11]], 0
        for row in range(11):
            rest_x, rest_y = np.delete(x, row, axis=0), np.delete(y, row, axis=0)
            centred = rest_x - rest_x.mean(axis=0)
            weights = np.linalg.solve(centred.T @ centred + 11 * ridge * np.eye(dim), centred.T)
            guess = (x[row] - rest_x.mean(axis=0)) @ weights @ rest_y + rest_y.mean(axis=0)
            total += np.sum((guess - y[row]) ** 2) / 11
        return total

    step = 1e-6 * RNG.normal(size=(11, dim))
    change = refitted(x[:11] + step, 0.1 + 1e-6) - refitted(x[:11] - step, 0.1 - 1e-6)
    assert loss == pytest.approx(refitted(x[:11], 0.1), rel=1e-10)
    assert np.sum(in_x[:11] * step) + in_ridge * 1e-6 == pytest.approx(change / 2, rel=1e-6)
    assert not in_x[11:].any()


def test_both_criteria_have_their_known_values():
    x, y = [[1, 0], [0, 1], [1, 1], [4, 1]], [1, 2, 2, 7]
    assert sdrm.risk_loss(x, y, 0.25) == pytest.approx(3.523175, rel=1e-6)
    assert sdrm.risk_loss(x, y, 0, criterion="gcv") == pytest.approx(1.068966, rel=1e-6)


@pytest.mark.parametrize("dim", [13, 24])
def test_degenerate_bfloat16_batches_stay_finite(dim):
    x = RNG.normal(size=(16, dim))
    x[:, 0], x[:, 1], x[2] = 0, x[:, 3], x[4]
    batches = [x, 0 * x, 0 * x + 1, 1e-12 * x, 1e12 * x, np.outer(x[:, 5], x[5]), x + 100]
    with jax.enable_x64(False):
        for batch in batches:
            for ridge in (0.0, 1e-20, 1e-3, 1e20):
                for rows in (0, 1, 2, 11, 16):
                    half = jnp.asarray(batch, jnp.bfloat16)
                    results = loss_and_gradients(half, LABELS, ridge, np.arange(16) < rows)
                    assert results[0].dtype == np.float32
                    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))


def test_a_scan_in_float32_climbs_from_below_the_floor_to_the_best_ridge():
    x = RNG.normal(size=(40, 60))
    y = x @ RNG.normal(size=60) / 4 + RNG.normal(size=40)
    best = RidgeCV(40 * np.geomspace(1e-2, 10, 500), fit_intercept=False).fit(x, y).alpha_ / 40

    def step(log_ridge, rate):
        slope = jax.grad(lambda log_ridge: sdrm.risk_loss(x, y, jnp.exp(log_ridge)))(log_ridge)
        return log_ridge - rate * jnp.sign(slope), None

    with jax.enable_x64(False):
        found, _ = jax.lax.scan(step, jnp.log(1e-9), 0.95 ** np.arange(150) * 2)
    assert np.exp(float(found)) == pytest.approx(best, rel=0.02)


def test_bad_arguments_are_named():
    x = np.ones((16, 4))
    with pytest.raises(ValueError, match="one entry per row of x"):
        sdrm.risk_loss(x, LABELS, 0.1, mask=MASK[:5])
    with pytest.raises(ValueError, match="criterion"):
        sdrm.risk_loss(x, LABELS, 0.1, criterion="aic")
    with pytest.raises(ValueError, match="classes=10"):
        jax.jit(lambda labels: sdrm.risk_loss(x, labels, 0.1, classes=True))(LABELS)
    assert np.isnan(loss_and_gradients(x, LABELS, -1.0, MASK)[0])


def test_every_token_of_a_batch_is_a_row():
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(4, 10, 3)), rng.integers(0, 10, (4, 10))
    mask = rng.random((4, 10)) < 0.8
    flat = sdrm.estimate_risk(x[mask], labels[mask], 0.1, classes=10).loo
    assert sdrm.risk_loss(x, labels, 0.1, mask=mask, classes=10) == pytest.approx(float(flat))
