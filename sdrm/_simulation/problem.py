"""What a simulation is made of: a problem that draws and tests, and a learner that fits.

Both are written on `xp`, for one trial at one size. `trials` crosses and batches them, and `grid`
runs them over the sizes. Another test distribution or source of data is another problem; another
way to train is another learner.

Every fit is made twice, to the clean labels and to label noise of unit variance: that is the last
axis of length 2 below. Averaged over the noise and its negative, a squared error is then the first
part plus the noise's variance times the second, so one fit serves every level of noise.
"""

import abc
from typing import Generic, NamedTuple, Self, TypeVar

import equinox as eqx
from jaxtyping import Array, Float, PyTree

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import LeanModule, replaced
from sdrm._backend.keys import Key
from sdrm._ridge.solve import Design

Tests = TypeVar("Tests")
Data = TypeVar("Data")
Features = TypeVar("Features")

# By name, each with the part of the clean labels and the part per unit of label noise.
Statistics = dict[str, Float[Array, "... 2"]]


class Errors(NamedTuple):
    """A fit's errors at test time, as vectors whose inner products are means over test inputs."""

    shared: Float[Array, "probes settings 2"]  # comparable between any two fits
    private: Float[Array, "noise_probes settings 2"]  # only between fits with the same features


class AbstractLearner(eqx.Module):
    """A way to fit, at several settings at once: each of its arrays has one entry per setting."""

    @property
    def compiled(self) -> bool:
        """Whether it draws inside a loop of JAX's, so that NumPy cannot run its trials."""
        return False

    @abc.abstractmethod
    def train(
        self, problem: "AbstractProblem", data: PyTree, features: PyTree, key: Key
    ) -> tuple[Float[Array, "columns settings 2"], Statistics]:
        """The coefficients of the design's columns, and what the fit tells of itself."""

    def suited_to(self, problem: "AbstractProblem", platform: str) -> Self:
        """The same learner, with the method that is fastest for that problem and kind of device."""
        return self


class AbstractProblem(LeanModule, Generic[Tests, Data, Features]):
    """The random parts of a model at one size. Problems of equal shapes share a program.

    Attributes:
        mixing: The factor on each training row, for its correlation or as padding.
        trace: The mean squared norm of a row's last features.
        unseen: The target's power that `errors` leaves out, and no fit can learn.
    """

    mixing: Float[Array, "rows 1"]
    trace: Float[Array, ""]
    unseen: Float[Array, ""]

    @property
    def samples(self) -> Float[Array, ""]:
        return xp.sum(self.present).astype(self.mixing.dtype)

    @property
    def present(self) -> Array:
        """Which rows are not padding, which is marked by a negative factor."""
        return self.mixing[:, 0] >= 0

    @property
    def row_scales(self) -> Float[Array, "rows 1"]:
        return xp.maximum(self.mixing, 0) * xp.sqrt(len(self.mixing) / self.samples)

    def padded(self, rows: int) -> Self:
        """The same problem in a program for more rows, whose first ones get the same draws."""
        mixing = xp.pad(self.mixing, ((0, rows - len(self.mixing)), (0, 0)), constant_values=-1)
        return replaced(self, mixing=mixing)

    def widened(self, widths: tuple[int, ...]) -> Self:
        """The same problem in a program for wider layers, if they allow it."""
        return self

    @property
    @abc.abstractmethod
    def widths(self) -> tuple[int, ...]:
        """Of the random layers. With none, the features are not redrawn."""

    @abc.abstractmethod
    def draw_tests(self, key: Key) -> Tests:
        """What all the fits of a trial share."""

    @abc.abstractmethod
    def draw_data(self, key: Key, tests: Tests) -> Data:
        """A training set, as a pytree of arrays."""

    @abc.abstractmethod
    def draw_features(self, key: Key, tests: Tests) -> Features:
        """The random layers."""

    @abc.abstractmethod
    def design(self, data: Data, features: Features) -> tuple[Design, Array | None]:
        """The training set through the layers, and the label noise times the features' noise.

        The second reveals what a fit spends on the features' noise.
        """

    @abc.abstractmethod
    def errors(
        self, coefficients: Float[Array, "columns settings 2"], data: Data, features: Features
    ) -> Errors:
        """The errors of the fits to the design."""

    def observe(self, coefficients: Array, data: Data, features: Features) -> Statistics:
        """Anything else to report of those fits, with the settings along the first axis."""
        return {}


def residuals(predictions: Array, target: Float[Array, " probes"]) -> Float[Array, "probes _ 2"]:
    """The predictions less the target, which the fits to noise do not have."""
    wanted = xp.stack([target, xp.zeros_like(target)], -1)[:, None]
    return predictions.reshape(len(predictions), -1, 2) - wanted
