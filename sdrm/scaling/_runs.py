"""A checked table of training runs, and the unit-free coordinates in which laws are fitted."""

from collections.abc import Mapping

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike

from sdrm._backend.arguments import as_count, as_float, as_scalar
from sdrm._backend.rules import NON_NEGATIVE, POSITIVE, Rule

MAX_ROWS = 100_000


def as_float64(name: str, value: ArrayLike, rule: Rule = POSITIVE) -> np.ndarray:
    """A checked NumPy array in double precision, whether or not JAX's x64 mode is on."""
    with jax.enable_x64(True):
        return np.asarray(as_float(name, value, rule), np.float64)


def as_number(name: str, value: ArrayLike, rule: Rule = POSITIVE) -> float:
    """As `as_float64`, for an argument that is one number."""
    with jax.enable_x64(True):
        return float(as_scalar(name, value, rule))


def as_resamples(resamples: int) -> int:
    """A checked number of bootstrap refits."""
    count = as_count("resamples", resamples, least=0)
    return int(as_number("resamples", count, Rule("at most 100,000", lambda n: n <= 100_000)))


class Runs(eqx.Module):
    """Rows of sizes (one array per named input), each with a loss and a weight."""

    sizes: dict[str, np.ndarray]
    loss: np.ndarray
    weights: np.ndarray

    @classmethod
    def checked(
        cls, sizes: Mapping[str, ArrayLike], loss: ArrayLike, weights: ArrayLike | None = None
    ) -> "Runs":
        """The table that a user's columns describe. Rows of zero weight are left out."""
        columns = {name: as_float64(name, values) for name, values in sizes.items()}
        columns["loss"] = as_float64("loss", loss)
        if weights is not None:
            columns["weights"] = as_float64("weights", weights, NON_NEGATIVE)
        if columns["loss"].ndim != 1 or len({values.shape for values in columns.values()}) > 1:
            shapes = ", ".join(f"{name} {values.shape}" for name, values in columns.items())
            raise ValueError(f"each column needs one number per run, got shapes {shapes}")
        if columns["loss"].size > MAX_ROWS:
            raise ValueError(
                f"at most {MAX_ROWS:,} runs can be fitted, got {columns['loss'].size:,}"
            )
        weights = columns.pop("weights", np.ones_like(columns["loss"]))
        loss = columns.pop("loss")
        if "unique_tokens" in columns:
            # A run that stops before the end of its data has seen only so much of them.
            columns["unique_tokens"] = np.minimum(columns["unique_tokens"], columns["tokens"])
        return cls(columns, loss, weights).select(weights > 0)

    def select(self, rows: np.ndarray) -> "Runs":
        """The rows picked by a mask."""
        sizes = {name: values[rows] for name, values in self.sizes.items()}
        return Runs(sizes, self.loss[rows], self.weights[rows])

    def read_once(self) -> "Runs":
        """The same runs for a law that knows nothing of unique tokens."""
        return Runs(dict(list(self.sizes.items())[:2]), self.loss, self.weights)

    @property
    def log_sizes(self) -> np.ndarray:
        """Shape (inputs, rows)."""
        return np.log(np.stack(list(self.sizes.values())))

    @property
    def origin(self) -> np.ndarray:
        """The logs of the units: each input's geometric mean, then the least loss."""
        units = self.log_sizes.mean(axis=1)
        units[2:] = units[1:2]  # unique tokens share the unit of tokens
        return np.append(units, np.log(self.loss.min()))

    @property
    def x(self) -> np.ndarray:
        """Log sizes, measured from the origin."""
        return self.log_sizes - self.origin[:-1, None]

    @property
    def y(self) -> np.ndarray:
        """Log losses, measured from the origin."""
        return np.log(self.loss) - self.origin[-1]

    @property
    def repeats(self) -> bool:
        """Whether any run saw its data more than once, beyond the rounding of a table."""
        return len(self.sizes) > 2 and bool(np.any(np.diff(self.log_sizes[1:], axis=0) < -0.05))

    @property
    def distinct(self) -> int:
        """The number of different sizes that were run."""
        return np.unique(self.log_sizes, axis=1).shape[1]
