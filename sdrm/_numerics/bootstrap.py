"""Resampling weights for batched refits, and what every fitted result does with the refits."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike

from sdrm._backend.arguments import as_key
from sdrm._backend.rules import Rule, require

if TYPE_CHECKING:
    import pandas as pd

PROBABILITY = Rule("between 0 and 1", lambda x: (x > 0) & (x < 1))


def as_seed(key: Array | int | None) -> tuple[int, ...]:
    """The data of `as_key(key)`, which seed NumPy's generator in an eager fit."""
    if key is None or isinstance(key, int | np.integer):
        return divmod(int(key or 0) % 2**64, 2**32)
    return tuple(np.ravel(jax.random.key_data(as_key(key))).tolist())


def resampling_weights(rng: np.random.Generator, rows: int, resamples: int) -> np.ndarray:
    """Row weights of shape (resamples, rows), each set summing to `rows`: the Bayesian bootstrap.

    It has the spread of drawing rows with replacement, but never drops one, so a short table still
    determines its parameters in every refit.
    """
    weights = rng.standard_exponential((resamples, rows))
    return weights / weights.mean(axis=1, keepdims=True)


def percentile_bounds(replicates: ArrayLike, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The central `level` interval along the first axis. Failed refits are NaN, and are skipped."""
    require("level", level, PROBABILITY)
    values = np.asarray(replicates, float)
    values = values[~np.isnan(values).all(axis=tuple(range(1, values.ndim)))]
    if not len(values):
        values = np.full((1, *values.shape[1:]), np.nan)
    # Order statistics, unlike interpolation, stay defined beside an infinite value.
    low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0, method="nearest")
    return low, high


class AbstractFit(eqx.Module):
    """A result whose fitted values are plain scalars, each with a bootstrap interval.

    A subclass has one attribute per fitted value, `replicates`, which maps the same names to their
    values in every refit, and `warnings`, sentences on what the data could not determine.
    """

    replicates: eqx.AbstractVar[Mapping[str, np.ndarray]]
    warnings: eqx.AbstractVar[tuple[str, ...]]

    def interval(self, name: str, level: float = 0.9) -> tuple[float, float]:
        """Bounds that hold the fitted value called `name` with probability `level`."""
        low, high = percentile_bounds(self._refitted(name), level)
        return float(low), float(high)

    def stderr(self, name: str) -> float:
        """The standard deviation of the fitted value called `name` over the refits."""
        values = self._refitted(name)
        values = values[~np.isnan(values)]
        with np.errstate(invalid="ignore", over="ignore"):
            return float(np.std(values, ddof=1)) if values.size > 1 else np.nan

    def to_pandas(self, level: float = 0.9) -> "pd.DataFrame":
        """One row per fitted value, with its standard error and interval."""
        import pandas as pd

        rows = {
            name: (getattr(self, name), self.stderr(name), *self.interval(name, level))
            for name in self.replicates
        }
        return pd.DataFrame(rows, index=pd.Index(["value", "stderr", "low", "high"])).T

    def _refitted(self, name: str) -> np.ndarray:
        if name not in self.replicates:
            raise ValueError(f"name must be one of {', '.join(self.replicates)}, got {name!r}")
        return np.asarray(self.replicates[name], float)

    def _title(self) -> str:
        """The first line of the summary."""
        return type(self).__name__

    def __repr__(self) -> str:
        pad = max(map(len, self.replicates), default=0)
        lines = [self._title()]
        for name in self.replicates:
            low, high = self.interval(name)
            bounds = "" if np.isnan(low) else f"90% interval {low:.4g} to {high:.4g}"
            lines.append(f"{name:<{pad}}  {getattr(self, name):<10.5g}  {bounds}".rstrip())
        return "\n  ".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])
