"""What the theory returns."""

import enum
from typing import Self

import numpy as np
from jaxtyping import Array, Bool, Int

from sdrm._backend.dispatch import dispatched
from sdrm._results import AbstractResult


class Status(enum.IntEnum):
    """The outcome at one point of a grid. A failure comes with NaN values.

    `DIVERGED` comes with `inf` instead. `NEAR_DIVERGENCE` comes with the errors of a typical draw,
    where others diverge: from a large learning rate, or a negative ridge near its limit.
    """

    OK = 0
    INVALID_INPUT = 1
    NOT_CONVERGED = 2
    OUT_OF_RANGE = 3
    DIVERGED = 8
    NEAR_DIVERGENCE = 9
    SEPARABLE = 10

    @property
    def message(self) -> str:
        """What happened, and what to try."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "solved",
    Status.INVALID_INPUT: "an argument is out of its range; call outside jit and vmap to see which",
    Status.NOT_CONVERGED: "the solve failed; kappa may be beyond the dtype, so try float64. "
    "With a momentum near 1, lower the rate",
    Status.DIVERGED: "training diverges; stay below largest_learning_rate",
    Status.NEAR_DIVERGENCE: "some draws of the data or features diverge; lower the learning rate, "
    "or raise a negative ridge",
    Status.SEPARABLE: "the training set is separable, so no fit is best; give a positive ridge",
    Status.OUT_OF_RANGE: 'kappa is below the range of the sums; pass method="direct", and for a '
    "negative ridge list a power law's eigenvalues",
}


@dispatched()
def _is_ok(status: Array) -> Array:
    return status == Status.OK


class AbstractSolved(AbstractResult):
    """A result with a `Status` at every point."""

    status: Int[Array, "..."]

    @property
    def ok(self) -> Bool[Array, "..."]:
        """Where the status is `Status.OK`."""
        return _is_ok(self.status)

    def raise_if_failed(self) -> Self:
        """Raise a `RuntimeError` that says which points failed and why, else return the result.

        Eager: call it outside `jit`.
        """
        if failures := self._failures():
            raise RuntimeError("; ".join(failures))
        return self

    def _failures(self) -> list[str]:
        status = np.asarray(self.status)
        return [
            f"{count} of {status.size} points {Status(code).name}: {Status(code).message}"
            for code, count in zip(*np.unique(status, return_counts=True), strict=True)
            if code != Status.OK
        ]

    def _columns(self) -> dict[str, Array | np.ndarray]:
        columns = super()._columns()
        return {
            **{name: v for name, v in columns.items() if name != "status"},
            "status": self.status,
        }

    def _remarks(self) -> list[str]:
        return self._failures()


class AbstractErrors(AbstractSolved):
    """The test error and its parts."""

    excess_error: Array
    test_error: Array
    bias: Array
    var_data: Array
    var_features: Array
    var_data_features: Array
    var_data_noise: Array
    var_data_features_noise: Array


class Prediction(AbstractErrors):
    r"""Errors and renormalized ridges, each with the grid's shape.

    Errors are squared errors summed over outputs, and an infinite risk is `inf`. The variances are
    the terms of an analysis of variance over the training inputs, the random features (with their
    noise) and the label noise.

    Attributes:
        excess_error: The paper's $E_g$: the bias plus the five variances.
        test_error: `excess_error` plus the label noise.
        train_error: The mean squared residual on the training set.
        bias: The squared error of the average predictor.
        var_data: Variance from the training inputs alone.
        var_features: From the features alone.
        var_data_features: From their interaction.
        var_data_noise: From the label noise, with the inputs.
        var_data_features_noise: From the label noise, with the inputs and the features.
        kappa: The fully renormalized ridge, $\kappa_2$.
        kappa_data: The ridge renormalized by the sampling of data alone, $\kappa_1$.
        dof1: The number of the task's modes that are learned, $D\,\mathrm{df}_1(\kappa_2)$.
        dof2: $D\,\mathrm{df}_2(\kappa_2)$.
        dof_fit: The trace of the fit's hat matrix: `dof1`, and what is spent on feature noise.
        gamma1: $\gamma_1$; the excess error diverges as $1 / (1 - \gamma_1)$.
        gamma2: $\gamma_2$, the same for an infinite ensemble over features.
        status: A `Status` for each point.
    """

    train_error: Array
    kappa: Array
    kappa_data: Array
    dof1: Array
    dof2: Array
    dof_fit: Array
    gamma1: Array
    gamma2: Array


class EnsemblePrediction(AbstractErrors):
    """The errors of an averaged predictor, named as in `Prediction`."""
