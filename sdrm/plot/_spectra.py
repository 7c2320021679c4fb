"""A sample's eigenvalues beside those of the population recovered from it."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from sdrm.plot._style import legend, scale_for, styled


def recovered_spectrum(
    sample: ArrayLike, population: ArrayLike, *, title: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw two sets of eigenvalues against their rank. Zeros are left out.

    Args:
        sample: The eigenvalues of a sample covariance.
        population: Those of the spectrum that `free.recover_spectrum` returned.
        title: A heading.
        ax: Where to draw; by default, a new figure.
    """
    ax = styled(ax, "rank", "eigenvalue", title)
    scale = "linear"
    for values, label, style in ((sample, "sample", "."), (population, "recovered", "-")):
        values = np.sort(np.ravel(values))[::-1]
        values = values[values > 1e-13 * values[0]]
        ax.plot(np.arange(1, len(values) + 1), values, style, label=label, markersize=4)
        scale = scale_for(values)
    ax.set(xscale=scale, yscale=scale)
    legend(ax)
    return ax
