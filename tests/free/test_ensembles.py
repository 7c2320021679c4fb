"""Every law against matrices built from its definition, and against its own mass."""

import jax
import numpy as np
import pytest

from sdrm import Spectrum, free

SIZE = 1000
LEVELS = Spectrum.from_eigenvalues([1, 10, 100], [5, 3, 2])
WIDTHS = [1000, 600, 1500]

LAWS = {
    "wigner": lambda: free.Wigner(2),
    "ratio 0.01": lambda: free.Wishart(0.01, LEVELS),
    "ratio 1": lambda: free.Wishart(1, LEVELS),
    "ratio 100": lambda: free.Wishart(100, LEVELS),
    "six decades": lambda: free.Wishart(1, Spectrum.power_law(2, SIZE)),
    "correlated samples": lambda: free.Wishart(2, sample_correlation=LEVELS),
    "both, as a Gram matrix": lambda: free.Gram(0.5, LEVELS, sample_correlation=LEVELS),
    "shifted": lambda: free.Wishart(2) + 0.3,
    "deep": lambda: free.DeepWishart(WIDTHS, [None, LEVELS]),
    "deep Gram": lambda: free.DeepGram(WIDTHS, [LEVELS, None]),
    "compressed sum": lambda: (free.Projection(0.8) - free.Discrete(LEVELS) / 50).compress(0.8),
    "signed product": lambda: (free.Wigner(0.1) + free.Discrete([-1, 1])) * free.Wishart(0.5),
}


@pytest.mark.parametrize("name", LAWS)
def test_samples_follow_the_law_and_the_mass_is_one(name):
    law = LAWS[name]()
    sample = np.linalg.eigvalsh(law.sample(jax.random.key(0), SIZE))
    support = law.support()
    assert support.mass == pytest.approx(1, abs=1e-6)
    # The bulks' masses come from the density; at their edges the cdf must count the same.
    for _, high in support.edges[-3:]:
        below = support.masses[support.edges[:, 1] <= high].sum()
        below += support.atoms.masses[support.atoms.locations <= high].sum()
        assert np.mean(sample <= high) == pytest.approx(below, abs=0.01)
    # Round-off scatters an atom's eigenvalues, so compare on either side of each.
    slack = 1e-13 * abs(sample).max()
    x = np.resize([sample - slack, sample + slack], (16, 128))  # The shape that support() compiles.
    cdf = [law.cdf(row) for row in x] if name == "six decades" else law.cdf(x)
    assert abs(np.array(cdf) - np.searchsorted(sample, x, side="right") / SIZE).max() < 0.01


def test_separated_bulks_hold_their_own_eigenvalues():
    support = free.Wishart(0.01, LEVELS).support()
    np.testing.assert_allclose(support.masses, [0.5, 0.3, 0.2], 1e-8)
    np.testing.assert_allclose(free.Wigner(4).support().edges, [[-4, 4]], 1e-10)


def test_power_law_density_has_mass_one():
    law = free.Wishart(0.5, Spectrum.power_law(1.5, 100))
    x = np.geomspace(1e-5, 3, 8000)
    assert np.trapezoid(law.density(x), x) == pytest.approx(1, abs=1e-4)


def test_batches_are_independent_and_traceable():
    law = free.Wishart(0.5, Spectrum.power_law(1.0))
    matrices = jax.jit(lambda key: law.sample(key, 4, batch=(2, 1000)))(jax.random.key(0))
    assert matrices.shape == (2, 1000, 4, 4)
    np.testing.assert_allclose(matrices.mean((0, 1)), np.diag(1 / np.arange(1, 5)), atol=0.04)
