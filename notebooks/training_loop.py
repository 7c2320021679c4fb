# ---
# jupyter:
#   jupytext:
#     formats: py:percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Training features and their ridge with no validation set
#
# `sdrm.risk_loss` is the leave-one-out error of a ridge readout on one batch. It is
# differentiable, so one optimizer can train a network's features and the readout's ridge on it.
# We do that on the handwritten digits in float32, and compare with the usual recipe, which sets
# rows aside to choose the ridge and when to stop.

# %%
import functools
import os

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import sdrm

QUICK = "SDRM_QUICK" in os.environ
SEEDS, EPOCHS = (1, 4) if QUICK else (5, 100)
TRAIN, VALIDATION, BATCH, WIDTH = 600, 120, 128, 96

pixels, labels = sdrm.load_digits(raw=True)
x = np.float32(pixels / 16)
y = np.eye(10, dtype=np.float32)[labels]
optimizer = optax.adam(1e-2)


# %% [markdown]
# The network makes features. It also holds the logarithm of a ridge, which the first method trains,
# and a linear head, which the second does.


# %%
class Network(eqx.Module):
    hidden: eqx.nn.Linear
    head: eqx.nn.Linear
    log_ridge: jax.Array

    def __init__(self, key):
        hidden_key, head_key = jax.random.split(key)
        self.hidden = eqx.nn.Linear(64, WIDTH, dtype=jnp.float32, key=hidden_key)
        self.head = eqx.nn.Linear(WIDTH, 10, dtype=jnp.float32, key=head_key)
        self.log_ridge = jnp.log(jnp.float32(1e-2))

    def __call__(self, x):
        return jax.nn.relu(jax.vmap(self.hidden)(x))


def leave_one_out_loss(network, x, y, mask):
    return sdrm.risk_loss(network(x), y, jnp.exp(network.log_ridge), mask=mask, intercept=True)


def head_loss(network, x, y, mask):
    return jnp.sum((jax.vmap(network.head)(network(x)) - y) ** 2, axis=1).mean(where=mask)


# %% [markdown]
# An epoch is one `scan` over batches. The last batch is padded to full size, and its mask hides
# the padding.


# %%
@functools.partial(jax.jit, static_argnums=0)
def run_epoch(loss, network, state, batches):
    def step(carry, batch):
        network, state = carry
        updates, state = optimizer.update(jax.grad(loss)(network, *batch), state)
        return (optax.apply_updates(network, updates), state), None

    return jax.lax.scan(step, (network, state), batches)[0]


def train(loss, rows, seed):
    """Yields the network after each epoch."""
    rng, network = np.random.default_rng(seed), Network(jax.random.key(seed))
    state = optimizer.init(network)
    for _ in range(EPOCHS):
        order = np.pad(rng.permutation(rows), (0, -len(rows) % BATCH), constant_values=-1)
        order = order.reshape(-1, BATCH)
        network, state = run_epoch(loss, network, state, (x[order], y[order], order >= 0))
        yield network


def evaluate(network, ridge, fitted, held_out):
    """The squared error and the accuracy on held-out rows of a readout fitted at this ridge."""
    features = np.asarray(network(x), float)
    features -= features[fitted].mean(axis=0)
    h, mean = features[fitted], y[fitted].mean(axis=0)
    weights = np.linalg.solve(h.T @ h + len(h) * ridge * np.eye(WIDTH), h.T @ y[fitted])
    guess = features[held_out] @ weights + mean
    error = np.sum((guess - y[held_out]) ** 2, axis=1).mean()
    return error, np.mean(guess.argmax(axis=1) == labels[held_out])


# %% [markdown]
# ## The methods
#
# A ridge tuned on batches of 128 suits a fit to 128 rows. What carries over to more rows is the
# penalty, rows times ridge, so the final readout uses `ridge * BATCH / TRAIN`.
#
# The baseline trains the features through its head. It picks the epoch and the readout's ridge on
# 120 validation rows, and then refits the readout to all 600.


# %%
def without_validation(rows, test, seed):
    *_, network = train(leave_one_out_loss, rows, seed)
    ridge = float(jnp.exp(network.log_ridge)) * BATCH / len(rows)
    return ridge, *evaluate(network, ridge, rows, test)


def with_validation(rows, test, seed):
    validation, fitted = rows[:VALIDATION], rows[VALIDATION:]
    networks = list(train(head_loss, fitted, seed))[::-5]
    choices = [(network, ridge) for network in networks for ridge in np.logspace(-6, 0, 13)]
    network, ridge = min(choices, key=lambda choice: evaluate(*choice, fitted, validation)[0])
    return ridge, *evaluate(network, ridge, rows, test)


def untrained(rows, test, seed):
    network = Network(jax.random.key(seed))
    ridge = float(sdrm.estimate_risk(network(x[rows]), y[rows], intercept=True).best_ridge)
    return ridge, *evaluate(network, ridge, rows, test)


# %%
methods = {
    "risk_loss, no validation set": without_validation,
    "linear head, validation set": with_validation,
    "untrained features": untrained,
}
print(f"{'':30} {'ridge':>8} {'held-out error':>18} {'accuracy':>9}")
for name, method in methods.items():
    results = []
    for seed in range(SEEDS):
        order = np.random.default_rng(seed).permutation(len(x))
        results.append(method(order[:TRAIN], order[TRAIN:], seed))
    ridge, error, accuracy = np.mean(results, axis=0)
    print(
        f"{name:30} {ridge:8.1e} {error:10.4f} ± {np.std(results, axis=0)[1]:.3f} {accuracy:9.1%}"
    )

# %% [markdown]
# The ± is the standard deviation over the random splits. Once features have been trained on a
# row's label, its leave-one-out error is optimistic: the loss is a good thing to descend, but only
# rows that the network never saw give its test error.
