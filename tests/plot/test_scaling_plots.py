import numpy as np
from matplotlib.figure import Figure

from sdrm import plot, scaling

SIZE = np.geomspace(1e3, 1e7, 12)


def test_a_law_of_one_size_passes_through_its_runs():
    scatter = np.where(np.arange(12) == 5, 1.1, 1)
    fit = scaling.fit_power_law(SIZE, (0.2 + 30 / SIZE**0.5) * scatter, huber=1e-6, resamples=0)
    left, right = Figure().subplots(1, 2)
    x, y = plot.law_fit(fit, ax=left).lines[0].get_data()
    np.testing.assert_allclose(y, 0.2 + 30 / x**0.5, rtol=1e-4)
    residuals = plot.law_residuals(fit, ax=right).lines[-1].get_ydata()
    np.testing.assert_allclose(residuals, 100 * (scatter - 1), atol=0.01)


def test_a_law_of_two_sizes_has_a_line_for_the_smallest_and_largest_model():
    params, tokens = (grid.ravel() for grid in np.meshgrid(SIZE[::3], SIZE[::3]))
    fit = scaling.fit_chinchilla(params, tokens, 1 + 9 / params**0.3 + 9 / tokens**0.4, resamples=0)
    lines = plot.law_fit(fit, ax=Figure().subplots()).lines
    for line, size in ((lines[0], params.max()), (lines[1], params.min())):
        x, y = line.get_data()
        np.testing.assert_allclose(y, 1 + 9 / size**0.3 + 9 / x**0.4, rtol=1e-6)
