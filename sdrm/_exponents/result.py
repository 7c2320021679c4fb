"""What the fits of a power-law task return."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike

from sdrm._backend.arguments import as_scalar
from sdrm._backend.rules import AT_LEAST_ONE_OR_INFINITE, FINITE, NON_NEGATIVE, POSITIVE, Rule
from sdrm._model.task import Task
from sdrm._numerics.bootstrap import AbstractFit, percentile_bounds
from sdrm._ridge.kernels import AbstractKernel

# One number, or one for each of a batch of laws.
Value = np.ndarray | float


class Law(NamedTuple):
    """The numbers of a power-law task. Among held values, NaN marks one that is to be fitted."""

    capacity: Value
    source: Value
    noise: Value
    scale: Value
    signal: Value
    dim: Value

    def task(self) -> Task:
        return Task.power_law(**self._asdict())


def held_law(dim: ArrayLike | None, **values: ArrayLike | None) -> Law:
    """The user's held values, checked. `dim=None` is infinite."""
    dim = np.inf if dim is None else float(as_scalar("dim", dim, AT_LEAST_ONE_OR_INFINITE))
    summable = Rule("above 1, or else give a finite dim", lambda x: (x > 1) & (x < np.inf))
    rules = {
        "capacity": summable if dim == np.inf else POSITIVE,
        "source": POSITIVE if dim == np.inf else FINITE,
        "noise": NON_NEGATIVE,
        "scale": POSITIVE,
        "signal": POSITIVE,
    }
    held = {
        name: np.nan if (given := values.get(name)) is None else float(as_scalar(name, given, rule))
        for name, rule in rules.items()
    }
    return Law(**held, dim=dim)


class ExponentFit(AbstractFit):
    r"""A fitted task $\eta_k = \text{scale}\,k^{-\alpha}$, $p_k = \text{signal}\,k^{-1-2\alpha r}$.

    `interval(name, level=0.9)` bounds any of the first six values.

    Attributes:
        capacity: $\alpha$.
        source: $r$.
        noise: The variance of the label noise, summed over outputs.
        error_exponent: $2\alpha \min(r, 1)$, the power of P with which the noiseless error falls.
        scale: The largest eigenvalue of the law.
        signal: The target's power in its first mode.
        dim: The number of modes, or None if infinite.
        kernel: The kernel that was used, or None for a fit to a learning curve.
        replicates: Draws of each value, from which the intervals come.
        warnings: What the data could not determine, and where the law does not fit.
    """

    capacity: float
    source: float
    noise: float
    error_exponent: float
    scale: float
    signal: float
    dim: float | None
    kernel: AbstractKernel | None
    replicates: Mapping[str, np.ndarray]
    warnings: tuple[str, ...] = eqx.field(static=True)

    @property
    def task(self) -> Task:
        """The fitted task, for `predict` and the inverse questions."""
        return Law(*(getattr(self, name) for name in Law._fields)).task()

    def _title(self) -> str:
        size = "infinite dimension" if self.dim is None else f"dimension {self.dim:,.0f}"
        return f"Power-law task of {size}"


def reported(law: Law) -> dict[str, Value]:
    """The values that have intervals, in the order in which they print."""
    return {
        "capacity": law.capacity,
        "source": law.source,
        "noise": law.noise,
        "error_exponent": 2 * law.capacity * np.minimum(law.source, 1),
        "scale": law.scale,
        "signal": law.signal,
    }


def vague_source(draws: Law) -> list[str]:
    """A caution if the source's 90% interval is wider than 1/2, which spans most real tasks."""
    low, high = percentile_bounds(draws.source, 0.9)
    if not high - low > 0.5:
        return []
    return [
        "the data do not determine the source: the spectrum is too flat, the target is smoother "
        "than a source of 1, or too few of its modes stand above the noise"
    ]


def exponent_fit(
    law: Law, draws: Law, cautions: list[str], kernel: AbstractKernel | None = None
) -> ExponentFit:
    """The result of a public fit, whose cautions are also raised as warnings to its caller."""
    for caution in cautions:
        warnings.warn(caution, stacklevel=4)
    return ExponentFit(
        **{name: float(value) for name, value in reported(law).items()},
        dim=None if law.dim == np.inf else float(law.dim),
        kernel=kernel,
        replicates={name: np.asarray(values) for name, values in reported(draws).items()},
        warnings=tuple(cautions),
    )
