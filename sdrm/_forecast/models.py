"""The scikit-learn model that a user passes or names, and the rows that it gets."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

from sklearn import ensemble, linear_model
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sdrm._forecast.estimator import Prepare
from sdrm._forecast.metrics import is_one_hot
from sdrm._forecast.subsamples import Labelled, Subsamples, fit_subsamples
from sdrm._forecast.tables.intake import Intake
from sdrm._ridge.dataset import dense

# For numbers, and for classes.
NAMED = {
    "boosting": (
        ensemble.HistGradientBoostingRegressor(),
        ensemble.HistGradientBoostingClassifier(),
    ),
    "forest": (ensemble.RandomForestRegressor(), ensemble.RandomForestClassifier()),
    "linear": (linear_model.Ridge(), linear_model.LogisticRegression(max_iter=1000)),
}
# What the names of a model's classes and their modules have in them. The first match counts.
_FAMILIES = {
    "forest": "Forest|ExtraTrees|Bagging|XGBRF",
    "boosting": "GradientBoost|XGB|LGBM|CatBoost",
    "linear": r"sklearn\.linear_model|LinearSV|LinearDiscriminant",
}


def takes_classes(model: Any, classes: bool) -> bool:
    """Whether the target holds labels, once the model has been checked."""
    if isinstance(model, str) and model in NAMED:
        return classes
    usable = not isinstance(model, type) and hasattr(model, "get_params")
    if not usable or not (is_classifier(model) or is_regressor(model)):
        raise ValueError(
            "model must be an instance of a scikit-learn classifier, regressor or pipeline, or one "
            f"of {', '.join(NAMED)}, got {model!r:.60}"
        )
    return classes or is_classifier(model)


def final_step(model: Any) -> Any:
    """The model inside pipelines, searches and calibrations."""
    if isinstance(model, Pipeline):
        return final_step(model[-1])
    inner = getattr(model, "estimator", getattr(model, "regressor", None))
    own = inner is None or type(model).__module__.startswith("sklearn.ensemble")
    return model if own else final_step(inner)


def family_of(model: Any) -> str:
    names = " ".join(f"{each.__module__}.{each.__name__}" for each in type(final_step(model)).mro())
    return next((name for name, signs in _FAMILIES.items() if re.search(signs, names)), "other")


def try_model(
    model: Any, intake: Intake, n_jobs: int | None, advance: Callable[[int, int], None]
) -> tuple[Any, Subsamples, list[str]]:
    """The model that takes the raw rows, its fits to parts of them, and the report."""
    (x, given), classes = intake.given, intake.classes
    if not isinstance(model, str) and classes != is_classifier(model):
        held = "holds class labels" if classes else "does not mark one class in each row"
        raise ValueError(f"y {held}, so it needs a {'classifier' if classes else 'regressor'}")
    if classes and not is_one_hot(intake.y):
        raise ValueError("y must mark one class in each row")
    rows = Labelled.of(x, given if classes and given.size == len(given) else intake.y, classes)
    prepare = Prepare(dataclasses.replace(intake.preparation, scaling="standard", fills=True))
    if isinstance(model, str):
        widen = [FunctionTransformer(dense)] * (model == "boosting")
        model = make_pipeline(prepare, *widen, NAMED[model][classes])
    else:
        try:
            fits = fit_subsamples(model, rows, intake.groups, n_jobs, advance)
            # What would have been done to the columns was not.
            columns = ("Inputs", "Gaps", "Left out as")
            return clone(model), fits, [v for v in intake.report if not v.startswith(columns)]
        except ValueError:
            if isinstance(model, Pipeline) or not intake.preparation.encoded:
                raise
        model = make_pipeline(prepare, model)
    fits = fit_subsamples(model, rows, intake.groups, n_jobs, advance)
    return (
        clone(model),
        fits,
        [*intake.report, "The model gets the columns encoded and standardized."],
    )
