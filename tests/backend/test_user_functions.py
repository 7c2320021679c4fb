"""A user's function counts for what it computes at each call, however often it has been seen."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

import sdrm

TASK = sdrm.Task.from_spectrum([1.0], [1.0], [500], noise=0.1)


def error(activation, samples=200):
    return sdrm.predict(TASK, samples, 1e-2, [sdrm.NonlinearLayer(300, activation)]).test_error


def test_a_long_loop_compiles_nothing_and_follows_a_changing_closure(caplog):
    slope = 0.0

    def leaky(z):
        return jnp.maximum(z, slope * z)

    first, errors = error(leaky), []
    with jax.log_compiles():
        for slope in np.linspace(0, 1, 40).tolist():  # noqa: B007
            errors.append(error(leaky))
    assert "solve" not in caplog.text
    assert errors[0] == first and np.all(np.diff(errors) != 0)
    linear = sdrm.predict(TASK, 200, 1e-2, [sdrm.GaussianLayer(300, 1 / 300 / 500)])
    assert_allclose(errors[-1], linear.test_error, 1e-9)


def test_an_activation_may_be_numpys_or_close_over_a_tracer():
    assert_allclose(jax.jit(lambda n: error(np.tanh, n))(200.0), error(jnp.tanh), 1e-12)

    def of(slope):
        return error(lambda z: jnp.maximum(z, slope * z))

    assert_allclose(jax.jit(jax.grad(of))(0.2), (of(0.2 + 1e-6) - of(0.2 - 1e-6)) / 2e-6, 1e-6)
