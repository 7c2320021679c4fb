"""The model that a forecast describes, with scikit-learn's interface."""

import dataclasses
import warnings
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from sdrm._backend.rules import NON_NEGATIVE, Numbers, require
from sdrm._forecast.labels import (
    SEVERAL_LABELS,
    as_target,
    has_several_labels,
    has_target,
    logarithm,
)
from sdrm._forecast.tables.columns import IGNORED, Column, as_frame, labels
from sdrm._forecast.tables.intake import unread
from sdrm._forecast.tables.nested import spread
from sdrm._forecast.tables.preparation import Inputs, Preparation, as_inputs, is_table, take_rows
from sdrm._ridge.dataset import as_rows, dense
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
        x, y = as_inputs(x), as_target(y)
        check_consistent_length(x, y)
        rows = np.flatnonzero(has_target(y))
        return (x, y) if len(rows) == len(y) else (take_rows(x, rows), np.array(y[rows].tolist()))

    def _fit(self, x: Inputs, y: np.ndarray) -> Self:
        require("ridge", self.ridge, NON_NEGATIVE)
        self.n_features_in_ = (*np.shape(x), 1)[1]
        self._names = [*x.columns] if is_table(x) else None
        preparation = _named(self.preparation, x) if is_table(x) else self.preparation
        self._categories = {}
        self.encoder_, rows = preparation.fit(self._read(x, preparation))
        self.fit_ = fit_ridge(self.kernel, rows, np.asarray(y, float), self.ridge, self.intercept)
        return self

    def _outputs(self, x: Inputs) -> np.ndarray:
        check_is_fitted(self)
        x = as_inputs(x)
        if self._names and not is_table(x) and x.shape[1:] == (len(self._names),):
            x = as_frame(dense(x)).set_axis(self._names, axis=1)
        return self.fit_(self.encoder_(self._read(x, self.encoder_.preparation)))

    def _read(self, x: Inputs, preparation: Preparation) -> Inputs:
        """The columns in the pilot's order, with a warning of each one that will be lost."""
        if preparation.columns is None:
            return spread(x).to_numpy(float, na_value=np.nan) if is_table(x) else x
        frame = _aligned(dense(x), preparation.columns)
        lost = unread(frame, preparation.columns)
        for name in (column.name for column in preparation.columns if column.role == "category"):
            found = {*labels(frame.loc[:, name])} - {""}
            if found.isdisjoint(self._categories.setdefault(name, found)) and len(found) > 1:
                lost.append(f"The column {name!r:.40} holds no category that was fitted.")
        for sentence in lost:
            warnings.warn(sentence, stacklevel=4)
        return frame

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.preparation.columns is None
        tags.input_tags.string = self.preparation.encoded
        tags.input_tags.allow_nan = self.preparation.encoded or self.preparation.fills
        return tags


def _aligned(x: Inputs, columns: tuple[Column, ...]) -> Inputs:
    """New rows under the columns' names, which an array takes in their order."""
    frame, names = as_frame(x), [column.name for column in columns]
    numbered = not is_table(x) or (names == [*range(len(names))] and 0 not in frame)
    if numbered and frame.shape[1] == len(names):
        return frame.set_axis(names, axis=1)
    frame = spread(frame, {*names})
    # A column with no vector in these rows has no parts either.
    blank = tuple(f"{name}{mark}" for name in frame.columns[frame.count() == 0] for mark in "[.")
    for name, role, *_ in columns:
        if name not in frame and role not in IGNORED and not str(name).startswith(blank):
            raise ValueError(f"x must have the pilot's columns, but it lacks {name!r}")
    return frame.reindex(columns=names)


def _named(preparation: Preparation, x: Inputs) -> Preparation:
    """The preparation with the table's names for its columns, if the pilot had none."""
    columns = preparation.columns or tuple(Column(name, "number") for name in spread(x))
    if [column.name for column in columns] == [*range(x.shape[1])] and 0 not in x:
        columns = tuple(column._replace(name=name) for column, name in zip(columns, x, strict=True))
    return dataclasses.replace(preparation, columns=columns)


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
            if has_several_labels(y):
                raise ValueError(SEVERAL_LABELS)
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
