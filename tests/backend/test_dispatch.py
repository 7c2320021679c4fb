import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float
from sdrm._backend.dispatch import bucket, dispatched
from sdrm._numerics.search import locate_crossing, locate_minimum


def test_small_calls_run_on_numpy_and_keep_their_dtype():
    seen = []

    @dispatched(static=["power"])
    def function(x, weight, power):
        seen.append(type(x))
        return xp.exp(x) ** power * weight

    x, weight = jnp.arange(3, dtype=jnp.float32), as_float("weight", [1, 2, 3])
    eager, traced = function(x, weight, 2), jax.jit(lambda x: function(x, weight, 2))(x)
    assert seen[0] is np.ndarray and seen[1] is not np.ndarray
    assert isinstance(eager, jax.Array) and eager.dtype == traced.dtype == jnp.float32
    assert_allclose(eager, traced, 1e-6)


def test_large_calls_share_a_program_across_shapes_and_weak_types():
    traces = []

    @dispatched(work=lambda points: np.inf, grid=["points"])
    def total(points):
        traces.append(1)
        return points[0] + points[1]

    for x, y in [(np.arange(50.0), 1.0), (list(range(60)), np.float64(2)), (np.ones((7, 8)), 3)]:
        assert_allclose(total((as_float("x", x), as_float("y", y))), np.add(x, y))
    assert len(traces) == 1
    assert [bucket(size) for size in (1, 3, 4, 5, 7, 96, 97)] == [1, 3, 4, 6, 8, 96, 128]


@pytest.mark.parametrize("numpy", [True, False])
def test_searches_pass_local_minima_and_land_on_ends(numpy):
    tilt = np.array([0.01, -0.01, 5.0])
    with xp.numpy_route(numpy):
        low, high = xp.zeros(3), xp.full(3, 12.0)
        least = locate_minimum(lambda x: xp.cos(x) + tilt * x, low, high, rounds=6, blocks=2)
        root = locate_crossing(lambda x: (tilt - xp.cos(x), -x[1:]), low, high, rounds=4)
    assert_allclose(least.x, [np.pi - np.arcsin(0.01), 3 * np.pi + np.arcsin(0.01), 0], 1e-6)
    assert_allclose(root.x[:2], 2 * np.pi + np.arccos(tilt[:2]), 1e-11)
    assert root.score[2] == np.inf
