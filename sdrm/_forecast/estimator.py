"""The model that a forecast describes, with scikit-learn's interface."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from sdrm._backend.rules import NON_NEGATIVE, Numbers, require
from sdrm._forecast.tables.intake import has_target, logarithm
from sdrm._forecast.tables.preparation import Inputs, Preparation, as_inputs, take_rows
from sdrm._ridge.dataset import as_rows
from sdrm._ridge.kernels import AbstractKernel
from sdrm._ridge.predictor import fit_ridge


class _Ridge(BaseEstimator):
    """Kernel ridge regression on prepared inputs, with the penalty `ridge` × rows."""

    def __init__(
        self, kernel: AbstractKernel, ridge: float, intercept: bool, preparation: Preparation
    ):
        self.kernel, self.ridge = kernel, ridge
        self.intercept, self.preparation = intercept, preparation

    def _labelled(self, x: Inputs, y: Numbers) -> tuple[Inputs, np.ndarray]:
        """The rows that have a target."""
        x, y = as_inputs(x), np.asarray(y)
        check_consistent_length(x, y)
        rows = np.flatnonzero(has_target(y))
        return (x, y) if len(rows) == len(y) else (take_rows(x, rows), np.array(y[rows].tolist()))

    def _fit(self, x: Inputs, y: np.ndarray) -> Self:
        require("ridge", self.ridge, NON_NEGATIVE)
        self.n_features_in_ = (*np.shape(x), 1)[1]
        self.encoder_, rows = self.preparation.fit(x)
        self.fit_ = fit_ridge(self.kernel, rows, np.asarray(y, float), self.ridge, self.intercept)
        return self

    def _outputs(self, x: Inputs) -> np.ndarray:
        check_is_fitted(self)
        return self.fit_(self.encoder_(as_inputs(x)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.preparation.columns is None
        tags.input_tags.string = self.preparation.encoded
        tags.input_tags.allow_nan = self.preparation.encoded or self.preparation.fills
        return tags


class RidgeRegressor(RegressorMixin, _Ridge):
    """Fits numbers, or their logarithms; it predicts in the target's own units either way."""

    def __init__(
        self,
        kernel: AbstractKernel,
        ridge: float,
        intercept: bool,
        preparation: Preparation,
        log_target: bool,
    ):
        super().__init__(kernel, ridge, intercept, preparation)
        self.log_target = log_target

    def fit(self, X: Inputs, y: Numbers) -> Self:
        """Fit the rows that have a target."""
        x, y = self._labelled(X, y)
        self.output_shape_, targets = y.shape[1:], np.asarray(as_rows("y", y), float)
        return self._fit(x, logarithm(targets) if self.log_target else targets)

    def predict(self, X: Inputs) -> np.ndarray:
        """The target of each row."""
        outputs = self._outputs(X).reshape(-1, *self.output_shape_)
        return np.exp(outputs) if self.log_target else outputs


class RidgeClassifier(ClassifierMixin, _Ridge):
    """Fits the one-hot code of labels, and predicts the class with the largest output."""

    def fit(self, X: Inputs, y: Numbers) -> Self:
        """Fit the rows that have a label. A matrix `y` is taken as the code itself."""
        x, y = self._labelled(X, y)
        if y.size > len(y):
            self.classes_ = np.arange(y.shape[1])
            return self._fit(x, y)
        self.classes_, codes = np.unique(y.ravel(), return_inverse=True)
        return self._fit(x, codes[:, None] == np.arange(len(self.classes_)))

    def decision_function(self, X: Inputs) -> np.ndarray:
        """Each class's output; with two classes, the second one's lead."""
        outputs = self._outputs(X)
        return outputs[:, 1] - outputs[:, 0] if len(self.classes_) == 2 else outputs

    def predict(self, X: Inputs) -> np.ndarray:
        """The class of each row."""
        best = self._outputs(X).argmax(axis=1)
        return self.classes_[best]
