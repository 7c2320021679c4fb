"""Where calls run and results land. Without an accelerator, a CPU is taken for one."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sdrm
from sdrm._backend import devices, dispatch
from sdrm._theory import solve

TASK = sdrm.Task.from_spectrum([1.0, 0.1], [1.0, 0.5], [30, 700], noise=0.1)
FOUR_DEVICES = """
import jax, logging, numpy as np, sdrm
from jax.sharding import NamedSharding, PartitionSpec
task, third = sdrm.Task.from_spectrum([1.0], [1.0], [300], 0.1), jax.devices()[2]
sizes = np.geomspace(10, 1e4, 40, dtype=np.float32)
with jax.log_compiles():
    placed = jax.device_put(sizes, third)
    results = [
        sdrm.predict(task, placed, 0.1).test_error,
        sdrm.optimal_ridge(task, placed),
        sdrm.predict_training(task, 99, 0, optimizer=sdrm.GradientFlow(placed)).test_error,
        task.df1(placed),
        sdrm.free.Wishart(0.5).density(placed),
    ]
    sdrm.sweep(task, sizes, [0.1, 1], [sdrm.GaussianLayer(sizes)])
results.append(sdrm.predict(task, placed[:, None], np.geomspace(1e-3, 1, 1000)).test_error)
assert [x.devices() for x in results] == [{third}] * 6, [x.devices() for x in results]
assert not sdrm.predict(task, sizes, 0.1).test_error.committed
"""


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(devices, "platform", lambda: "gpu")
    yield
    jax.clear_caches()


def test_results_follow_their_inputs_and_more_devices_compile_nothing():
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    command = [sys.executable, "-c", FOUR_DEVICES]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0 and "XLA compilation" not in done.stderr, done.stderr


def test_a_large_grid_never_visits_the_host(gpu, monkeypatch):
    samples = np.geomspace(10, 1e4, 100_001)
    placed, read, asarray = jnp.asarray(samples), [], np.asarray

    def counted(x, *rest, **options):
        read.append(x.size if isinstance(x, jax.Array) else 0)
        return asarray(x, *rest, **options)

    with monkeypatch.context() as patch:
        patch.setattr(np, "asarray", counted)
        got = sdrm.predict(TASK, placed, 1 / placed, [sdrm.GaussianLayer(2 * placed)])
    assert 0 < max(read) < 100
    few = samples[::5000]
    want = sdrm.predict(TASK, few, 1 / few, [sdrm.GaussianLayer(2 * few)])
    assert_allclose(got.test_error[::5000], want.test_error, 1e-10)
    with pytest.raises(ValueError, match="samples must be positive, got -1 at index 7"):
        sdrm.predict(TASK, placed.at[7].set(-1), 0.1)


def test_a_reduced_sweep_takes_chunks_that_suit_the_device(gpu, monkeypatch):
    class Stop(Exception):
        pass

    def chunks(**options):
        def stop(done, total):
            raise Stop(total)

        axis = np.geomspace(1, 1e3, 512)
        with pytest.raises(Stop) as stopped:
            sdrm.sweep(TASK, axis, axis, [sdrm.GaussianLayer(axis)], progress=stop, **options)
        return stopped.value.args[0]

    monkeypatch.setattr(devices, "memory", lambda: 60 * 10**9)
    best = {"reduce": {"ridge": "best"}}
    assert (chunks(**best), chunks(**best, chunk=2**22), chunks(fields=["bias"])) == (8, 32, 128)


def test_a_gpu_takes_a_large_pilots_kernel_and_decomposition(gpu, monkeypatch, caplog, precision):
    x = np.random.default_rng(0).normal(size=(250, 12))

    def outlook():
        return sdrm.forecast(x, np.sin(x[:, 0]) + x[:, 1], kernel="rbf").predict(2000).test_error

    want = outlook()
    monkeypatch.setattr(dispatch, "SMALL_WORK", 20_000)
    with jax.log_compiles():
        assert_allclose(outlook(), want, 1e-5)
    assert "from_gram" in caplog.text and "_evaluate" in caplog.text


def test_a_vmap_of_many_points_is_solved_as_their_grid(monkeypatch):
    monkeypatch.setattr(sys.modules["sdrm._theory.predict"], "FIXED_STEP_POINTS", 12)
    shapes, map_points = [], solve.map_points
    monkeypatch.setattr(
        solve, "map_points", lambda f, x, n: shapes.append(solve.shape_of(x)) or map_points(f, x, n)
    )

    def error(samples, ridge):
        return sdrm.predict(TASK, samples, ridge * jnp.array([1, 7])).test_error

    samples, ridge = np.array([20.0, 90, 400]), np.array([1e-3, 1e-2, 0.1, 1, 3])
    mapped = jax.vmap(jax.vmap(error, (None, 0)), (0, None))
    want = sdrm.predict(TASK, samples[:, None, None], ridge[:, None] * [1, 7]).test_error
    assert_allclose(jax.jit(mapped)(samples, ridge), want, 1e-12)
    assert shapes[-1] == (3, 5, 2)
    slope = jax.jit(jax.grad(lambda scale: mapped(scale * samples, ridge).sum()))(1.0)
    ahead, behind = (error((1 + h) * samples[:, None, None], ridge[:, None]) for h in (1e-6, -1e-6))
    assert_allclose(slope, np.sum(ahead - behind) / 2e-6, 1e-6)
