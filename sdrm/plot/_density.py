"""A spectral density over the histogram of sampled eigenvalues."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from sdrm.plot._style import gapped, label_plainly, legend, literal, styled


def density(
    x: ArrayLike,
    values: ArrayLike,
    *,
    eigenvalues: ArrayLike | None = None,
    log: bool = False,
    label: str | None = None,
    xlabel: str = "eigenvalue",
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a density as a line, over a histogram of eigenvalues in the same colour.

    Args:
        x: Where the density was evaluated, in increasing order, with shape (n,).
        values: The density there.
        eigenvalues: A sample. Those outside the range of `x`, such as an atom at zero, are not
            drawn but count towards the total, so that the bars match the line.
        log: Whether both axes and the bins are logarithmic, as suits a power law.
        label: A legend entry.
        xlabel: The horizontal axis's name.
        title: A heading.
        ax: Where to draw; by default, a new figure.
    """
    x, values = np.ravel(x), gapped(values)
    if values.shape != x.shape:
        raise ValueError(f"values must have the shape of x, {x.shape}, got {values.shape}")
    if log and x.min() <= 0:
        raise ValueError(f"x must be positive on a log axis, got {x.min():g}")
    ax = styled(ax, xlabel, "density", title)
    (line,) = ax.plot(x, values, linewidth=1.8, label=label and literal(label))
    if eigenvalues is not None:
        sample = np.ravel(eigenvalues)
        bins = int(np.clip(1.5 * np.sqrt(sample.size), 10, 80))
        edges = (np.geomspace if log else np.linspace)(x.min(), x.max(), bins + 1)
        heights = np.histogram(sample, edges)[0] / (sample.size * np.diff(edges))
        ax.stairs(heights, edges, fill=True, color=line.get_color(), alpha=0.25)
    if log:
        ax.set(xscale="log", yscale="log")
        label_plainly(ax.xaxis)
    else:
        ax.set_ylim(bottom=0, auto=None)
    legend(ax)
    return ax
