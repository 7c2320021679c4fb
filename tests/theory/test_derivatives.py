"""Implicit derivatives against differences taken in mpmath."""

import exact_chain
import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from numpy.testing import assert_allclose

import sdrm
from sdrm import GaussianLayer, Spectrum, Task

STEP = mp.mpf(10) ** -10


def white(x):
    ridge, samples, width, value = x
    task = Task.from_spectrum(jnp.stack([1.0, value]), [1, 0.5], [30, 70], 0.25)
    return sdrm.predict(task, samples, ridge, [GaussianLayer(width)]).test_error


def exact_white(ridge, samples, width, value):
    stages = [exact_chain.gaussian(width)]
    modes = [(1, 30, 1), (value, 70, 0.5)]
    return exact_chain.solve(modes, 0.25, samples, ridge, stages)["test_error"]


@mp.workdps(exact_chain.DIGITS)
def forward_difference(function, point, *indices):
    """One-sided, since the ridge cannot go below zero."""
    if not indices:
        return function(*point)
    moved = [mp.mpf(x) + STEP * (i == indices[0]) for i, x in enumerate(point)]
    at = [forward_difference(function, x, *indices[1:]) for x in (moved, point)]
    return (at[0] - at[1]) / STEP


def test_first_and_second_derivatives_under_jit_and_vmap(precision):
    points = [
        [0, 300, 200, 0.5],
        [0, 300, 60, 0.5],
        [0, 40, 200, 0.5],
        [1e-14, 300, 60, 0.5],
        [0.125, 80, 80, 0.5],
    ]

    def both(x):
        return jax.jacfwd(lambda x: (jax.grad(white)(x),) * 2, has_aux=True)(x)

    hessians, gradients = jax.jit(jax.vmap(both))(jnp.array(points))
    tolerance = 1e-7 if precision == "float64" else 2e-4
    for point, gradient, hessian in zip(points, gradients, hessians, strict=True):
        want = [float(forward_difference(exact_white, point, i)) for i in range(4)]
        assert_allclose(gradient, want, tolerance, tolerance * 1e-3)
        for pair in [(0, 0), (0, 1), (2, 2), (0, 3)]:
            want = forward_difference(exact_white, point, *pair)
            assert_allclose(
                hessian[pair], float(want), tolerance, 1e-9 if precision == "float64" else 1e-7
            )


def test_gradients_through_structured_and_noisy_layers():
    def error(x):
        ridge, width, noise, weight = x
        spectrum = Spectrum.from_eigenvalues(jnp.stack([1.0, weight]))
        task = Task.from_spectrum([1, 0.5], [1, 0.5], [30, 70], 0.25)
        return sdrm.predict(
            task, 150, ridge, [GaussianLayer(width, None, spectrum, noise)]
        ).test_error

    def exact(ridge, width, noise, weight):
        stage = exact_chain.gaussian(width, None, [(1, 0.5), (weight, 0.5)], noise)
        return exact_chain.solve([(1, 30, 1), (0.5, 70, 0.5)], 0.25, 150, ridge, [stage])[
            "test_error"
        ]

    points = [[0, 60, 0.125, 0.25], [0, 60, 0, 0.25], [0, 400, 0.125, 0.25], [0.125, 150, 0, 0.25]]
    for point, got in zip(
        points, jax.jit(jax.vmap(jax.grad(error)))(jnp.array(points)), strict=True
    ):
        want = [float(forward_difference(exact, point, i)) for i in range(4)]
        assert_allclose(got, want, 1e-7, 1e-12)


def test_a_width_shared_by_tied_layers_has_its_derivative():
    def error(width):
        task = Task.from_spectrum([1.0], [1.0], [100], 0.25)
        return sdrm.predict(task, 90, 0, [GaussianLayer(width)] * 2).excess_error

    want = mp.diff(lambda n: (1 - n / 100 + 0.25 * n / 90) / (1 - n / 90), 30)
    assert_allclose(jax.grad(error)(30.0), float(want), 1e-12)


def test_one_bad_point_spoils_only_its_own_gradient():
    def loss(capacity, ridge):
        got = sdrm.predict(Task.power_law(capacity, 0.4, noise=0.01), 1000, ridge)
        return jnp.sum(jnp.where(got.ok, got.excess_error, 0))

    ridge = jnp.array([0, 1e-3, -1])
    gradient = jax.jit(jax.value_and_grad(loss, (0, 1)))
    _, (shared, own) = gradient(1.5, ridge)
    assert_allclose(
        shared, (gradient(1.5 + 1e-6, ridge)[0] - gradient(1.5 - 1e-6, ridge)[0]) / 2e-6, 1e-7
    )
    assert np.isfinite(own[:2]).all() and np.isnan(own[2])


def test_new_values_do_not_recompile(caplog):
    def run(value):
        task = Task.from_spectrum([1.0, value], [1.0, 0.5], [30 * value, 70], value)
        return sdrm.predict(task, 50 * value, value, [GaussianLayer(80 * value)]).test_error

    first = run(0.5)
    with jax.log_compiles():
        second = run(0.7)
    assert not caplog.records
    assert second != first
