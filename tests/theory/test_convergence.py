"""Seeded random models over 20 decades of scale: every valid point is solved, and is consistent."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sdrm
from sdrm import GaussianLayer, NonlinearLayer, OrthogonalLayer, Spectrum, Task

POINTS = 500


def random_model(kinds, rng):
    def decades(low, high, size=POINTS):
        return 10 ** rng.uniform(low, high, size)

    def modes(span):
        values = decades(-rng.uniform(0, span), 0, 3) * [rng.random() < 0.7, 1, 1]
        return values, np.round(decades(0, 4, 3))

    scale = decades(-10, 10, None)
    values, counts = modes(20)
    sizes = [np.full(POINTS, counts[values > 0].sum())]

    def size():
        tied = np.array(sizes)[rng.integers(len(sizes), size=POINTS), np.arange(POINTS)]
        sizes.append(np.where(rng.random(POINTS) < 0.25, tied, np.round(decades(0, 9))))
        return sizes[-1]

    def small():
        return scale * decades(-20, 4) * (rng.random(POINTS) < 0.8)

    layers, dim = [], counts.sum()
    for kind in kinds:
        width = np.minimum(size(), dim) if kind == "orthogonal" else size()
        spectrum = Spectrum.from_eigenvalues(*modes(8)) if "structured" in kind else None
        if kind == "orthogonal":
            layers.append(OrthogonalLayer(width))
        elif kind == "nonlinear":
            layers.append(NonlinearLayer(width, jax.nn.relu, gain=decades(-3, 3, None)))
        else:
            noise = small() / width if "noisy" in kind else 0.0
            layers.append(GaussianLayer(width, decades(-2, 2) / width, spectrum, noise))
        dim = width
    task = Task.from_spectrum(scale * values, rng.random(3), counts, rng.choice([0, 0.3]))
    return task, size(), small(), layers


@pytest.mark.filterwarnings("ignore:the inputs of a NonlinearLayer")
@pytest.mark.parametrize(
    ("kinds", "correlated"),
    [
        ([], False),
        (["white", "white"], False),
        (["structured", "orthogonal"], True),
        (["structured noisy", "white", "nonlinear"], False),
    ],
)
@given(seed=st.integers(0, 2**32))
def test_every_valid_point_is_solved(kinds, correlated, seed):
    rng = np.random.default_rng(seed)
    task, samples, ridge, layers = random_model(kinds, rng)
    correlation = Spectrum.from_eigenvalues(10 ** rng.uniform(-4, 1, 3)) if correlated else None
    got = sdrm.predict(task, samples, ridge, layers, sample_correlation=correlation)
    assert got.ok.all()
    assert (got.to_pandas() >= 0).all(axis=None)
    assert_allclose(got.dof1, task.spectrum.dof1(got.kappa), 1e-11)
    if not correlated:
        assert (
            abs(got.kappa_data * (1 - got.dof_fit / samples) - ridge) <= 1e-12 * got.kappa_data
        ).all()
