"""A fitted law: its values, its record, and the predictions and allocations that follow."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import ArrayLike, Float

from sdrm._backend.arguments import broadcast_shape
from sdrm._numerics.bootstrap import AbstractFit, percentile_bounds
from sdrm._numerics.search import least_place
from sdrm._results import AbstractResult
from sdrm.scaling._laws import AbstractLaw
from sdrm.scaling._runs import Runs, as_float64, as_number

# How far the log of the model size may stray from a split in the proportions of the runs.
_REACH = 30.0
# Losses evaluated at once, over all refits.
_BLOCK = 2**16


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
        epochs: For repeated data, the passes over the unique tokens; otherwise None.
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
    epochs: Float[np.ndarray, "*budgets"] | None = None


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
        fixed: The constants that were held.
        tie_exponents: Whether alpha and beta were held equal.
    """

    values: dict[str, float]
    replicates: Mapping[str, np.ndarray]
    warnings: tuple[str, ...]
    objective: float
    residuals: Float[np.ndarray, " rows"]
    huber: float
    seed: tuple[int, ...]
    fixed: dict[str, float]
    tie_exponents: bool
    _law: AbstractLaw
    _runs: Runs
    _thetas: Float[np.ndarray, "fits unknowns"]  # the optimum, then the refits that converged
    _unknowns: int
    _confounded: str | None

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
            *sizes: The inputs of the fit, such as `params` and `tokens`. They broadcast together.
            level: The probability that the interval holds a new run's loss.
            **named: The same inputs, by name.
        """
        inputs = list(self._runs.sizes)
        if sorted([*inputs[: len(sizes)], *named]) != sorted(inputs) or len(sizes) > len(inputs):
            raise ValueError(f"the {self.law} law predicts from {' and '.join(inputs)}")
        given = dict(zip(inputs, sizes, strict=False)) | named
        shape, x = _log_columns({name: given[name] for name in inputs})

        # A fit passes through as many runs as it has unknowns; the others show the scatter.
        scatter = np.sort(np.abs(self.residuals))[self._unknowns :]
        refits = len(self._thetas) - 1
        offsets = np.quantile([*-scatter, *scatter], np.linspace(0, 1, refits))[:, None]

        blocks = []
        for block in np.array_split(x, 1 + x.size * len(self._thetas) // _BLOCK, axis=1):
            y = self._log_losses(block)
            blocks.append([y[0], *percentile_bounds(y[1:] + offsets, level)])
        return LossPrediction(*(row.reshape(shape) for row in np.exp(np.hstack(blocks))))

    def allocate(
        self,
        compute: ArrayLike,
        *,
        unique_tokens: ArrayLike | None = None,
        flop_per_param_token: float = 6.0,
        level: float = 0.9,
    ) -> Allocation:
        """The model size and token count that give the least loss for each budget. Eager.

        Args:
            compute: Budgets, in the units of `flop_per_param_token * params * tokens`.
            unique_tokens: The data that exist, for the law of repeated data alone. Where more
                training on them would only overfit, part of the budget is left unspent.
            flop_per_param_token: The cost of training one parameter on one token.
            level: The probability of the intervals.
        """
        if "params" not in self._runs.sizes:
            raise ValueError(f"a budget is split by a law of params and tokens, not {self.law}")
        if (unique_tokens is None) == ("unique_tokens" in self._runs.sizes):
            raise ValueError("unique_tokens must be given for the repeated law, and for no other")
        if self._confounded:
            raise ValueError(f"compute cannot be allocated: {self._confounded}")
        data = {} if unique_tokens is None else {"unique_tokens": unique_tokens}
        shape, logs = _log_columns({"compute": compute, **data})
        logs[0] -= np.log(as_number("flop_per_param_token", flop_per_param_token))
        columns = np.empty((9, logs.shape[1]))
        for index, (total, *unique) in enumerate(logs.T):
            useful = self._useful_total(total, unique) if unique else total
            splits = np.exp(self._best_splits(np.full(len(self._thetas), useful), unique))
            low, high = percentile_bounds(splits[1:], level)
            columns[:, index] = np.stack([splits[0], low, high], axis=1).ravel()
        epochs = [np.maximum(columns[3] / np.exp(unique), 1) for unique in logs[1:]]
        budgets = np.broadcast_to(as_float64("compute", compute), shape).copy()
        return Allocation(budgets, *(column.reshape(shape) for column in (*columns, *epochs)))

    @np.errstate(all="ignore")
    def _log_losses(self, log_sizes: np.ndarray, fits: slice = slice(None)) -> np.ndarray:
        """Shape (fits, points), from shape (inputs, points) or (inputs, fits, points)."""
        origin = self._runs.origin
        x = (log_sizes.T - origin[:-1]).T
        return self._law.log_loss(self._thetas[fits].T[..., None], x) + origin[-1]

    def _best_splits(
        self, totals: np.ndarray, unique: list[float], fits: slice = slice(None)
    ) -> np.ndarray:
        """The logs of params, tokens and loss, at the best split of each log product."""

        def loss(params: np.ndarray) -> np.ndarray:
            sizes = np.broadcast_arrays(params, totals[:, None] - params, *unique)
            return self._log_losses(np.stack(sizes), fits)

        origin = self._runs.origin
        even = (totals + origin[0] - origin[1]) / 2
        params = least_place(
            lambda trials: loss(trials.T).T, even - _REACH, even + _REACH, rounds=7, blocks=4
        ).x
        if fits == slice(None) and abs(params[0] - even[0]) > _REACH - 1:
            raise ValueError("compute cannot be allocated: the fitted loss ignores one input")
        return np.stack([params, totals - params, loss(params[:, None])[:, 0]], axis=1)

    def _useful_total(self, total: float, unique: list[float]) -> float:
        """The log of params × tokens, up to `total`, beyond which the best loss only rises."""

        def least(totals: np.ndarray) -> np.ndarray:
            # The slight tilt spends the whole budget where that does no harm.
            return self._best_splits(totals, unique, slice(1))[:, 2] - 1e-6 * totals

        return float(
            least_place(least, np.array(total - _REACH), np.array(total), rounds=4, blocks=4).x
        )

    def to_dict(self, level: float = 0.9) -> dict[str, object]:
        """The fit and all that is needed to repeat it, as plain Python values."""
        return {
            "law": self.law,
            "formula": self.formula,
            "values": self.to_pandas(level).to_dict("index"),
            "level": level,
            "warnings": list(self.warnings),
            "objective": self.objective,
            "huber": self.huber,
            "fixed": self.fixed,
            "tie_exponents": self.tie_exponents,
            "resamples": len(next(iter(self.replicates.values()))),
            "seed": list(self.seed),
            "rows": {name: column.tolist() for name, column in self.rows.items()},
            "residuals": self.residuals.tolist(),
        }

    def _title(self) -> str:
        return f"loss = {self.formula}, fitted to {self.residuals.size} runs"


def _log_columns(given: Mapping[str, ArrayLike]) -> tuple[tuple[int, ...], np.ndarray]:
    """The shape that the arguments broadcast to, and their logs, one flattened in each row."""
    columns = {name: as_float64(name, values) for name, values in given.items()}
    shape = broadcast_shape(**columns)
    return shape, np.log([np.broadcast_to(column, shape).ravel() for column in columns.values()])
