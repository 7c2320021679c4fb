"""From prepared rows and one kernel to the pilot's measurements and the surface through them."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from sdrm._forecast.calibration import CALIBRATION
from sdrm._forecast.held_out import Groups
from sdrm._forecast.pilot import Pilot, measure_pilot
from sdrm._forecast.surface import Surface, estimate_surface
from sdrm._ridge.dataset import Dataset
from sdrm._ridge.kernels import NNGP, NTK, RBF, Laplace, Polynomial
from sdrm._ridge.path import RidgePath


class Measurement(NamedTuple):
    """`path` is in the surface's units, and `distinct` counts the rows whose inputs differ."""

    path: RidgePath
    pilot: Pilot
    surface: Surface
    distinct: int


def measure(
    data: Dataset, path: RidgePath, groups: Groups, dim: int, rank: int | None = None
) -> Measurement:
    """For rows of `dim` inputs, and a kernel of `rank` features if that is known. On NumPy."""
    trace = float(np.sum(path.eigenvalues))
    if not trace:
        raise ValueError("x gives a kernel of zeros, so no fit can learn anything")
    scaled = {"eigenvalues": path.eigenvalues / trace, "resolution": path.resolution / trace}
    path = dataclasses.replace(path, **scaled)
    pilot = measure_pilot(path, groups)
    distinct = len({row.tobytes() for row in np.asarray(data.x)})
    most_modes = _most_modes(data, path, distinct, dim, rank)
    # Features are decomposed without squaring, so their round-off is far below any ridge.
    round_off = 0.0 if data.linear else 10 * float(path.resolution)
    surface = estimate_surface(pilot, most_modes, round_off, math.sqrt(trace), CALIBRATION.priors)
    return Measurement(path, pilot, surface, distinct)


def _most_modes(
    data: Dataset, path: RidgePath, distinct: int, dim: int, rank: int | None
) -> float | None:
    """The population's rank, with the intercept's mode, or None if nothing tells it."""
    seen = int(np.count_nonzero(path.eigenvalues))
    if rank is not None and rank < seen:
        raise ValueError(f"rank must be at least the pilot's own, which is {seen:,}, got {rank:,}")
    if rank is None:
        if isinstance(data.kernel, RBF | Laplace | NNGP | NTK):
            return np.inf
        if isinstance(data.kernel, Polynomial):
            degree, constant = data.kernel.degree, bool(data.kernel.offset > 0)
            rank = math.comb(dim + constant + degree - 1, degree)
        elif data.linear:
            rank = dim
        # With rows to spare, the pilot has seen every feature that is not dead or redundant.
        if seen < distinct / 2 or (rank is not None and rank < distinct):
            rank = seen
    return None if rank is None else float(rank + path.intercept)
