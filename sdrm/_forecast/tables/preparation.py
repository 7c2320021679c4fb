"""How raw inputs become the rows that a kernel sees.

pandas and scikit-learn are imported only for inputs that need them.
"""

import dataclasses
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from sdrm._ridge.dataset import Matrix, is_sparse

if TYPE_CHECKING:
    import pandas as pd
    from sklearn.pipeline import Pipeline

    from sdrm._forecast.tables.columns import Column

# What users pass. `as_inputs` makes it a pandas table or a `Matrix`, either with a `shape`.
Inputs: TypeAlias = Any
Scaling = Literal["none", "standard", "rank"]

SCALINGS = {"none": "as they are", "standard": "standardized", "rank": "replaced by their ranks"}
_MOST_CATEGORIES, _MOST_WORDS, _MOST_NGRAMS = 1000, 300, 500
# Ranks span this much, which weighs a number like a category.
_RANK_SPAN = 3.0
_CYCLES_IN_DAYS = np.array([365.2425, 7, 1])
# A column's features fall into slots, each with one weight: its value, its gaps and its cycles.
SLOTS_PER_COLUMN = 2 + len(_CYCLES_IN_DAYS)


@dataclasses.dataclass(frozen=True, repr=False)
class Preparation:
    """The steps, which learn their medians, scales and categories anew from each training set.

    Attributes:
        columns: A table's columns with their roles; None for an array, whose columns are numbers.
        scaling: What is done to the numbers.
        encoded: Whether there are gaps to fill or columns to encode.
        weights: What the features in each slot are then multiplied by, if anything.
        fills: Whether gaps in later rows are filled, though the pilot's numbers had none.
    """

    columns: "tuple[Column, ...] | None" = None
    scaling: Scaling = "none"
    encoded: bool = False
    weights: tuple[float, ...] = ()
    fills: bool = False

    def __repr__(self) -> str:
        return f"Preparation(scaling={self.scaling!r}, encoded={self.encoded})"

    def fit(self, x: Inputs) -> "tuple[Encoder, Matrix]":
        """The steps as they were learned from `x`, and its prepared rows."""
        cells = self.cells(x)
        changed = self.scaling != "none" or self.encoded or self.fills
        steps = self._steps(cells) if changed else None
        rows = cells if steps is None else _in_arrays(steps.fit_transform, cells)
        encoder = Encoder(self, steps)
        return encoder, encoder.weighted(rows)

    def cells(self, x: Inputs) -> Inputs:
        """What the steps read: an array of numbers, or the table's columns by position."""
        if self.columns is None:
            return as_inputs(x)
        from sdrm._forecast.tables.columns import IGNORED, as_frame, labels

        frame, cells = as_frame(x), {}
        for at, column in enumerate(self.columns):
            if column.role not in IGNORED:
                read = column.numbers if column.role in ("number", "date") else labels
                cells[str(at)] = read(frame.loc[:, column.name])
        table = type(frame)(cells)
        return table if self.encoded else table.to_numpy()

    def _steps(self, x: Inputs) -> "Pipeline":
        from sklearn import preprocessing as steps
        from sklearn.compose import ColumnTransformer
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.impute import MissingIndicator, SimpleImputer
        from sklearn.pipeline import make_pipeline

        scale = {
            "none": "passthrough",
            "standard": steps.StandardScaler(with_mean=not is_sparse(x)),
            "rank": make_pipeline(
                steps.QuantileTransformer(n_quantiles=min(64, x.shape[0]), subsample=None),  # pyright: ignore[reportArgumentType]
                steps.MinMaxScaler((0, _RANK_SPAN)),
            ),
        }[self.scaling]
        fill = SimpleImputer(strategy="median", keep_empty_features=True)
        if not self.encoded:
            flatten = "passthrough" if is_sparse(x) else steps.FunctionTransformer(_flat)
            return make_pipeline(flatten, fill if self.fills else "passthrough", scale)

        def having(*roles: str) -> list[str]:
            return [str(at) for at, column in enumerate(self.columns or ()) if column.role in roles]

        categories = steps.OneHotEncoder(
            handle_unknown="infrequent_if_exist", min_frequency=2, max_categories=_MOST_CATEGORIES
        )
        words = TfidfVectorizer(max_features=_MOST_WORDS, token_pattern=r"\w+|^$")
        letters = TfidfVectorizer(max_features=_MOST_NGRAMS, analyzer="char", ngram_range=(1, 3))
        letters.set_params(preprocessor=_padded)
        gaps = [name for name in having("number", "date") if x[name].hasnans]
        parts = [
            ("numbers", make_pipeline(fill, scale), having("number")),
            ("times", make_pipeline(fill, steps.StandardScaler()), having("date")),
            ("cycles", steps.FunctionTransformer(_cycles), having("date")),
            ("gaps", MissingIndicator(features="all"), gaps),
            ("categories", categories, having("category")),
            *((name, words, name) for name in having("words")),
            *((name, letters, name) for name in having("letters")),
        ]
        return make_pipeline(ColumnTransformer(parts, sparse_threshold=0.05))


@dataclasses.dataclass(frozen=True)
class Encoder:
    """A preparation that has seen its training set."""

    preparation: Preparation
    steps: "Pipeline | None"

    def __call__(self, x: Inputs) -> Matrix:
        cells = self.preparation.cells(x)
        return self.weighted(_in_arrays(self.steps.transform, cells) if self.steps else cells)

    def weighted(self, rows: Matrix) -> Matrix:
        """Encoded rows, times the weight of each feature's slot."""
        if not self.preparation.weights:
            return rows
        rows = rows if is_sparse(rows) else _flat(rows)
        weights = np.array(self.preparation.weights)[self.slots(rows.shape[1])]
        return rows.multiply(weights).tocsr() if is_sparse(rows) else rows * weights

    def slots(self, features: int) -> np.ndarray:
        """The slot of each feature. Another training set has other features, in the same slots."""
        if self.steps is None or not self.preparation.encoded:
            roles = [column.role for column in self.preparation.columns or ()]
            used = np.flatnonzero(np.array(roles) == "number") if roles else np.arange(features)
            return SLOTS_PER_COLUMN * used
        slots = []
        for part, step, names in self.steps[0].transformers_:  # pyright: ignore[reportAttributeAccessIssue]
            if isinstance(names, str):
                names = [names] * len(step.vocabulary_)
            elif part == "categories" and names:
                names = [name.partition("_")[0] for name in step.get_feature_names_out()]
            first = SLOTS_PER_COLUMN * np.array(names, int)
            if part == "cycles":
                first = np.tile(np.add.outer(first, np.arange(2, SLOTS_PER_COLUMN)).ravel(), 2)
            slots.append(first + (part == "gaps"))
        return np.concatenate(slots)


def is_table(x: object) -> bool:
    """Whether `x` has named columns, as pandas' and Polars' tables do."""
    return hasattr(x, "columns")


def as_inputs(x: Inputs) -> Inputs:
    """A pandas table, a sparse matrix in CSR form, or a NumPy array."""
    if is_table(x):
        from sdrm._forecast.tables.columns import as_frame

        return as_frame(x)
    return x.tocsr() if is_sparse(x) else np.asarray(x)


def take_rows(x: Inputs, rows: np.ndarray) -> Inputs:
    """Some rows of what `as_inputs` gives."""
    return getattr(x, "iloc", x)[rows]


def _in_arrays(transform: Any, cells: Inputs) -> Matrix:
    from sklearn import config_context

    with config_context(transform_output="default"):
        return transform(cells)


def _padded(text: str) -> str:
    return f" {text.casefold()} "  # So even a gap has an n-gram.


def _flat(x: np.ndarray) -> np.ndarray:
    return np.asarray(x, float).reshape(len(x), -1)


def _cycles(days: "pd.DataFrame") -> np.ndarray:
    """Each date's place on the circles of the year, the week and the day."""
    angles = 2 * np.pi * np.asarray(days)[..., None] / _CYCLES_IN_DAYS
    return _flat(np.nan_to_num(np.stack([np.cos(angles), np.sin(angles)], axis=1))) / np.sqrt(2)
