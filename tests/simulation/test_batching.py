"""However a simulation runs, it makes the same draws; and what it asks of an accelerator."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sdrm
from sdrm import GaussianLayer, NonlinearLayer, OrthogonalLayer, Spectrum, Task
from sdrm._backend.user_functions import comparable
from sdrm._simulation import grid
from sdrm._simulation.padding import can_be_padded

RIDGES = np.array([0, 0.01, 0.3])
WIDTHS = np.array([[[9]], [[25]]])


def small():
    return Task.from_spectrum([1, 0.2], [1, 0.3], [8, 16], 2.0)


def law():
    return Task.power_law(1.2, 0.1, noise=0.1)


def deep():
    uneven = Spectrum.from_eigenvalues([1.7, 0.3])
    layers = [GaussianLayer(40, None, uneven, 0.05), OrthogonalLayer(20)]
    return {"features": layers, "sample_correlation": uneven}


def of_many_widths():
    return [GaussianLayer(WIDTHS + 3, noise=0.1), NonlinearLayer(WIDTHS, jnp.tanh)]


def sphere():
    return Task.on_sphere(sdrm.kernels.RBF(1.0), 6, [0, 0.3, 1], 0.1)


def assert_same(first, second, rtol=1e-9):
    for name, values in first._columns().items():
        assert_allclose(values, second._columns()[name], rtol, 1e-12, err_msg=name)


def tanh():
    return {"features": [NonlinearLayer(20, jnp.tanh)], "entries": "laplace", "test_samples": 50}


@pytest.mark.parametrize(
    ("task", "samples", "ridge", "options", "published"),
    [
        (small, 13, 0.3, dict, 3.319232592269),
        (small, 30, 0.3, deep, 2.98906555869),
        (small, 13, 0.01, tanh, 3.37472994879),
        (law, 13, 0.01, lambda: {"dim": 40, "decompose": False}, 3.318328321962),
        (law, 13, 0.3, lambda: {"dim": 40, "features": [GaussianLayer(9)]}, 4.918214389144),
    ],
)
def test_a_seed_gives_what_it_gave_in_the_first_release(task, samples, ridge, options, published):
    real = sdrm.simulate(task(), samples, ridge, key=3, trials=3, **options())
    # Processors round the float32 draws differently.
    assert real.mean.test_error == pytest.approx(published, rel=1e-5)


@pytest.mark.parametrize(("task", "options"), [(small, deep), (small, dict), (sphere, dict)])
@pytest.mark.parametrize("samples", [13, 30])
def test_cholesky_factors_agree_with_the_eigendecomposition(task, options, samples):
    options = options() | {"key": 0, "trials": 2, "test_samples": 20}
    factored = sdrm.simulate(task(), samples, RIDGES[1:], **options)
    decomposed = sdrm.simulate(task(), samples, RIDGES, **options)
    assert_same(factored, jax.tree.map(lambda values: values[1:], decomposed))


@pytest.mark.parametrize(
    ("task", "ridge", "options"),
    [
        (small, RIDGES, lambda: {"features": of_many_widths(), "test_samples": 9}),
        (law, 0.01, lambda: {"dim": 40, "decompose": False, "features": [GaussianLayer(WIDTHS)]}),
    ],
)
def test_sizes_share_one_batched_program_that_agrees_with_numpy(task, ridge, options, monkeypatch):
    options = options() | {"key": 1, "trials": 7, "memory_limit": 1e6}
    arguments = (task(), np.array([[5], [20], [30]]), ridge)
    looped = sdrm.simulate(*arguments, **options)
    programs, compiled_trials = set(), grid.compiled_trials

    def noted(problem, learner, key, batching):
        programs.add((problem.mixing.shape, problem.shapes, learner.cholesky, batching))
        return compiled_trials(problem, learner, key, batching)

    monkeypatch.setattr(grid, "_MANY_FITS", 0)
    monkeypatch.setattr(grid, "compiled_trials", noted)
    assert_same(sdrm.simulate(*arguments, **options), looped)
    ((rows, _, _, batching),) = programs
    assert rows == (30, 1) and batching.fits_at_once > 1


def test_a_layer_whose_draw_depends_on_its_shape_is_not_padded():
    inputs, (structured, orthogonal) = sdrm.LayerInputs(24.0, 1.0, 0.1), deep()["features"]
    assert can_be_padded(GaussianLayer(20), inputs, (24, 20), (30, 22))
    assert not can_be_padded(structured, inputs, (24, 40), (24, 50))
    assert not can_be_padded(orthogonal, inputs, (24, 20), (24, 22))


def lowered_for_cuda(ridge, **options):
    def run(key):
        task = Task.from_spectrum([1, 0.2], [1, 0.3], [32, 64], 0.1)
        layers = [NonlinearLayer(72, jnp.tanh)]
        return sdrm.simulate(
            task, 48, ridge, layers, key=key, trials=1024, test_samples=32, **options
        )

    with jax.enable_x64(False):
        return jax.jit(run).trace(jax.random.key(0)).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("ridge", "options", "loops", "eigendecompositions"),
    [
        (np.geomspace(1e-2, 1, 8), {}, 0, 0),
        (0.0, {"memory_limit": 1e8, "decompose": False}, 1, 1),
    ],
)
def test_an_accelerator_gets_whole_batches(ridge, options, loops, eigendecompositions):
    program = lowered_for_cuda(ridge, **options)
    assert program.count("stablehlo.while") == loops
    assert len(re.findall(r"custom_call @\w*syevd", program)) == eigendecompositions
    assert ("stablehlo.cholesky" in program or "potrf" in program) != bool(eigendecompositions)
    assert "callback" not in program
    products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def test_inline_functions_are_equal_exactly_when_they_compute_the_same():
    def structure(slope):
        layer = NonlinearLayer(5, lambda z: jnp.maximum(z, slope * z))
        return jax.tree.structure(comparable(layer, "activation", np.ones(2)))

    assert structure(0.1) == structure(0.1) != structure(0.1 + 1e-15)


def test_a_concrete_curve_compiles_nothing_for_new_sizes_or_a_new_lambda(caplog):
    def curve(samples):
        layers = [NonlinearLayer(20, lambda z: jnp.tanh(z))]
        return sdrm.simulate(small(), samples, 0.1, layers, key=0, trials=2, test_samples=9)

    curve(np.array([5.0, 6]))
    with jax.log_compiles():
        curve(np.array([7.0, 50, 90]))
    assert "XLA compilation" not in caplog.text
