"""The model that a forecast describes, with scikit-learn's interface."""

import dataclasses
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import Tags, check_array, column_or_1d, compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from sdrm._backend.rules import NON_NEGATIVE, Numbers, require
from sdrm._forecast.labels import (
    SEVERAL_LABELS,
    as_target,
    has_several_labels,
    has_target,
    logarithm,
)
from sdrm._forecast.metrics import USUAL_LINK, log_chances
from sdrm._forecast.tables.columns import IGNORED, Column, as_frame, labels
from sdrm._forecast.tables.intake import unread
from sdrm._forecast.tables.nested import spread
from sdrm._forecast.tables.preparation import Inputs, Preparation, as_inputs, is_table, take_rows
from sdrm._ridge.dataset import Matrix, as_rows, dense
from sdrm._ridge.kernels import AbstractKernel
from sdrm._ridge.predictor import fit_ridge


class _Reader(BaseEstimator):
    """Raw rows as numbers, by the steps that the pilot took. A table's columns go by name."""

    preparation: Preparation

    def _learn(self, x: Inputs) -> Matrix:
        x = self._checked(x)
        self.n_features_in_ = (*np.shape(x), 1)[1]
        self._names, self._categories = [*x.columns] if is_table(x) else None, {}
        vars(self).pop("feature_names_in_", None)
        if self._names and all(isinstance(name, str) for name in self._names):
            self.feature_names_in_ = np.array(self._names, object)
        preparation = _named(self.preparation, x) if is_table(x) else self.preparation
        self.encoder_, rows = preparation.fit(self._read(x, preparation))
        return rows

    def _encode(self, x: Inputs) -> Matrix:
        check_is_fitted(self)
        x = self._checked(x)
        if self._names and not is_table(x) and x.shape[1:] == (len(self._names),):
            x = as_frame(dense(x)).set_axis(self._names, axis=1)
        count = (*x.shape, 1)[1]
        if self.encoder_.preparation.columns is None and count != self.n_features_in_:
            raise ValueError(
                f"X has {count} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Reshape your data if it is one row."
            )
        return self.encoder_(self._read(x, self.encoder_.preparation))

    def _checked(self, x: Inputs) -> Inputs:
        x = as_inputs(x)
        if is_table(x) or self.preparation.columns is not None:
            return x
        finite: Any = "allow-nan" if self.preparation.fills else True
        return check_array(x, True, ensure_all_finite=finite, ensure_2d=x.ndim == 2, allow_nd=True)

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
            warnings.warn(sentence, stacklevel=5)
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


class Prepare(TransformerMixin, _Reader):
    """The first step of a model that takes only numbers."""

    def __init__(self, preparation: Preparation):
        self.preparation = preparation

    def fit(self, X: Inputs, y: Numbers | None = None) -> Self:
        """Learn the medians, scales and categories."""
        self._learn(X)
        return self

    def fit_transform(self, X: Inputs, y: Numbers | None = None, **fit_params: Any) -> Matrix:
        """Learn them, and give the rows."""
        return self._compact(self._learn(X))

    def transform(self, X: Inputs) -> Matrix:
        """New rows as numbers."""
        return self._compact(self._encode(X))

    def _compact(self, rows: Matrix) -> Matrix:
        """Boosting takes no sparse matrix."""
        rows = dense(rows) if self.preparation.encoded else rows
        return rows.reshape(len(rows), -1) if isinstance(rows, np.ndarray) else rows


class _Ridge(_Reader):
    """Kernel ridge regression on prepared inputs, with the penalty `ridge` × rows."""

    def __init__(
        self, kernel: AbstractKernel, ridge: float, intercept: bool, preparation: Preparation
    ):
        self.kernel, self.ridge = kernel, ridge
        self.intercept, self.preparation = intercept, preparation

    def _labelled(
        self, x: Inputs, y: Numbers | None, sample_weight: Numbers | None
    ) -> tuple[Inputs, np.ndarray, np.ndarray]:
        """The rows that have a target and a weight."""
        if y is None:
            raise ValueError("the estimator requires y to be passed, but the target y is None")
        x, y = self._checked(x), as_target(y)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        weights = weights if weights.ndim else np.full(len(y), weights)
        check_consistent_length(x, y)
        if weights.shape != y.shape[:1] or not weights.any():
            raise ValueError("sample_weight must be one weight for each row, and not all zero")
        require("sample_weight", weights, NON_NEGATIVE)
        rows = np.flatnonzero(has_target(y) & (weights > 0))
        if not len(rows):
            raise ValueError("y is NaN or missing in every row")
        x = x if len(rows) == len(y) else take_rows(x, rows)
        return x, np.array(y[rows].tolist()) if y.dtype.kind == "O" else y[rows], weights[rows]

    def _fit(self, x: Inputs, y: np.ndarray, weights: np.ndarray) -> Self:
        require("ridge", self.ridge, NON_NEGATIVE)
        rows, y = self._learn(x), np.asarray(y, float)
        if not weights.all():
            rows, y, weights = (each[weights > 0] for each in (rows, y, weights))
        self.fit_ = fit_ridge(self.kernel, rows, y, self.ridge, self.intercept, weights)
        return self

    def _outputs(self, x: Inputs) -> np.ndarray:
        rows = self._encode(x)
        return self.fit_(rows)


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

    def fit(self, X: Inputs, y: Numbers, sample_weight: Numbers | None = None) -> Self:
        """Fit the rows that have a target. Only the ratios of their weights matter."""
        x, y, weights = self._labelled(X, y, sample_weight)
        if len(y) == 1:
            raise ValueError("a fit needs more than one sample")
        self.output_shape_, targets = y.shape[1:], np.asarray(as_rows("y", y), float)
        return self._fit(x, logarithm(targets) if self.log_target else targets, weights)

    def predict(self, X: Inputs) -> np.ndarray:
        """The target of each row."""
        outputs = self._outputs(X).reshape(-1, *self.output_shape_)
        return np.exp(outputs) if self.log_target else outputs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class RidgeClassifier(ClassifierMixin, _Ridge):
    """Fits the one-hot code of labels, and predicts the class with the largest output.

    `link` turns outputs into chances, and was fitted to the pilot's held-out ones. `class_weight`
    is "balanced", or a dict of each label's weight.
    """

    def __init__(
        self,
        kernel: AbstractKernel,
        ridge: float,
        intercept: bool,
        preparation: Preparation,
        link: tuple[float, float] = USUAL_LINK,
        class_weight: dict | str | None = None,
    ):
        super().__init__(kernel, ridge, intercept, preparation)
        self.link, self.class_weight = link, class_weight

    def fit(self, X: Inputs, y: Numbers, sample_weight: Numbers | None = None) -> Self:
        """Fit the rows that have a label. A matrix `y` is taken as the code itself."""
        x, y, weights = self._labelled(X, y, sample_weight)
        if y.size > len(y):
            if has_several_labels(y):
                raise ValueError(SEVERAL_LABELS)
            self.classes_, labels = np.arange(y.shape[1]), y.argmax(axis=1)
        else:
            check_classification_targets(labels := column_or_1d(y, warn=True))
            self.classes_ = np.unique(labels)
            y = np.asarray(labels[:, None] == self.classes_)
        return self._fit(x, y, weights * compute_sample_weight(self.class_weight, labels))

    def decision_function(self, X: Inputs) -> np.ndarray:
        """Each class's output; with two classes, the second one's lead."""
        outputs = self._outputs(X)
        return outputs[:, 1] - outputs[:, 0] if len(self.classes_) == 2 else outputs

    def predict_proba(self, X: Inputs) -> np.ndarray:
        """The chance of each of `classes_`."""
        return np.exp(log_chances(self._outputs(X), self.link))

    def predict(self, X: Inputs) -> np.ndarray:
        """The class of each row."""
        best = self._outputs(X).argmax(axis=1)
        return self.classes_[best]
