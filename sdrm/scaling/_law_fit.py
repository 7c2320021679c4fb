"""A fitted law: its values, its record, and the predictions and allocations that follow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from sdrm._model.result import AbstractResult
from sdrm._numerics.arguments import broadcast_shape
from sdrm._numerics.bootstrap import AbstractFit, percentile_bounds
from sdrm.scaling._diagnostics import confounding
from sdrm.scaling._laws import AbstractLaw
from sdrm.scaling._runs import Runs, as_float64, as_number
from sdrm.scaling._search import locate_minimum
from sdrm.scaling._solving import BLOCK, in_blocks, log_losses

# How far the log of the model size may stray from a split in the proportions of the runs.
_REACH = 30.0


class LossPrediction(AbstractResult):
    """The loss expected of new runs.

    Attributes:
        loss: The central prediction.
        low: The lower end of the interval for a new run's loss.
        high: Its upper end.
    """

    loss: Float[np.ndarray, "*points"]
    low: Float[np.ndarray, "*points"]
    high: Float[np.ndarray, "*points"]


class Allocation(AbstractResult):
    """The split of each budget that a fitted law favours.

    Attributes:
        compute: The budgets.
        params: The best model size, with its interval in `params_low` and `params_high`.
        tokens: The tokens that this leaves, likewise.
        loss: The law's value there, likewise.
    """

    compute: Float[np.ndarray, "*budgets"]
    params: Float[np.ndarray, "*budgets"]
    params_low: Float[np.ndarray, "*budgets"]
    params_high: Float[np.ndarray, "*budgets"]
    tokens: Float[np.ndarray, "*budgets"]
    tokens_low: Float[np.ndarray, "*budgets"]
    tokens_high: Float[np.ndarray, "*budgets"]
    loss: Float[np.ndarray, "*budgets"]
    loss_low: Float[np.ndarray, "*budgets"]
    loss_high: Float[np.ndarray, "*budgets"]


class LawFit(AbstractFit):
    """A scaling law fitted to runs. Each entry of `values` is also an attribute, as in `fit.alpha`.

    Attributes:
        values: The constants of `formula`, as floats in the units of the runs.
        replicates: The same in every bootstrap refit; NaN where one failed.
        warnings: What the runs could not determine.
        objective: The summed Huber loss of the residuals, which the fit minimized.
        residuals: Log of the observed over the fitted loss, for each of `rows`.
        huber: The threshold of the Huber loss.
        seed: The data of the random key behind the refits.
    """

    values: dict[str, float]
    replicates: Mapping[str, np.ndarray]
    warnings: tuple[str, ...]
    objective: float
    residuals: Float[np.ndarray, " rows"]
    huber: float
    seed: tuple[int, ...]
    _law: AbstractLaw
    _runs: Runs
    _thetas: Float[np.ndarray, "fits unknowns"]  # the optimum, then the refits that converged

    def __getattr__(self, name: str) -> float:
        values = vars(self).get("values", {})
        if name not in values:
            raise AttributeError(f"this fit has no {name!r}; its values are {', '.join(values)}")
        return values[name]

    @property
    def law(self) -> str:
        """The law's name."""
        return self._law.name

    @property
    def formula(self) -> str:
        """The loss in terms of the inputs and `values`."""
        return self._law.formula

    @property
    def rows(self) -> dict[str, Float[np.ndarray, " rows"]]:
        """The runs that were fitted: a column for each input, then `loss` and `weights`."""
        return {**self._runs.sizes, "loss": self._runs.loss, "weights": self._runs.weights}

    def predict(self, *sizes: ArrayLike, level: float = 0.9, **named: ArrayLike) -> LossPrediction:
        """The loss of new runs. Eager.

        The interval holds the uncertainty of the fit and the scatter of runs around it. It takes
        the law's form as given: `compare_laws` measures how well that form extrapolates.

        Args:
            *sizes: `size`, or `params` and `tokens`, as for the fit. They broadcast together.
            level: The probability that the interval holds a new run's loss.
            **named: The same inputs, by name.
        """
        inputs = list(self._runs.sizes)
        if sorted([*inputs[: len(sizes)], *named]) != sorted(inputs) or len(sizes) > len(inputs):
            raise ValueError(f"the {self.law} law predicts from {' and '.join(inputs)}")
        given = dict(zip(inputs, sizes, strict=False)) | named
        columns = {name: as_float64(name, given[name]) for name in inputs}
        shape = broadcast_shape(**columns)  # pyright: ignore[reportArgumentType]
        origin = self._runs.origin
        x = (
            np.log([np.broadcast_to(c, shape).ravel() for c in columns.values()])
            - origin[:-1, None]
        )

        # A fit passes through as many runs as it has unknowns; the others show the scatter.
        scatter = np.sort(np.abs(self.residuals))[self._thetas.shape[1] :]
        refits = len(self._thetas) - 1
        offsets = np.quantile([*-scatter, *scatter], np.linspace(0, 1, refits))[:, None]

        def summarize(x: np.ndarray) -> np.ndarray:
            y = log_losses(self._law, self._thetas, x)
            return np.stack([y[0], *percentile_bounds(y[1:] + offsets, level)])

        y = in_blocks(summarize, x)
        return LossPrediction(*(row.reshape(shape) for row in np.exp(y + origin[-1])))

    def allocate(
        self, compute: ArrayLike, *, flop_per_param_token: float = 6.0, level: float = 0.9
    ) -> Allocation:
        """The model size and token count that give the least loss for each budget. Eager.

        Args:
            compute: Budgets, in the units of `flop_per_param_token * params * tokens`.
            flop_per_param_token: The cost of training one parameter on one token.
            level: The probability of the intervals.
        """
        if len(self._runs.sizes) != 2:
            raise ValueError(f"a budget is split by a law of params and tokens, not {self.law}")
        if reason := confounding(self._runs):
            raise ValueError(f"compute cannot be allocated: {reason}")
        budgets = as_float64("compute", compute)
        product = np.log(budgets / as_number("flop_per_param_token", flop_per_param_token))
        origin = self._runs.origin
        columns = np.empty((9, budgets.size))
        for index, total in enumerate(product.ravel() - origin[:2].sum()):
            splits = np.exp(self._best_splits(total) + origin)
            low, high = percentile_bounds(splits[1:], level)
            columns[:, index] = np.stack([splits[0], low, high], axis=1).ravel()
        return Allocation(budgets, *(column.reshape(budgets.shape) for column in columns))

    def _best_splits(self, total: float) -> np.ndarray:
        """For each fit, both inputs and y at the best point whose inputs sum to `total`."""

        def loss(params: np.ndarray) -> np.ndarray:
            return log_losses(self._law, self._thetas, np.stack([params, total - params], axis=1))

        even = np.full(len(self._thetas), total / 2)
        params = locate_minimum(loss, even - _REACH, even + _REACH, points=BLOCK, tolerance=1e-6)
        if abs(params[0] - even[0]) > _REACH - 1:
            raise ValueError("compute cannot be allocated: the fitted loss ignores one input")
        least = loss(np.repeat(params[:, None], BLOCK, axis=1))[:, 0]
        return np.stack([params, total - params, least], axis=1)

    def to_dict(self, level: float = 0.9) -> dict[str, Any]:
        """The fit and all that is needed to repeat it, as plain Python values."""
        return {
            "law": self.law,
            "formula": self.formula,
            "values": self.to_pandas(level).to_dict("index"),
            "level": level,
            "warnings": list(self.warnings),
            "objective": self.objective,
            "huber": self.huber,
            "resamples": len(next(iter(self.replicates.values()))),
            "seed": list(self.seed),
            "rows": {name: column.tolist() for name, column in self.rows.items()},
            "residuals": self.residuals.tolist(),
        }

    def _title(self) -> str:
        return f"loss = {self.formula}, fitted to {self.residuals.size} runs"
