"""Fits of a user's model to parts of the pilot, each tested on rows that it did not see."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed

from sdrm._forecast.held_out import Groups, deal
from sdrm._forecast.metrics import Outputs, fit_link
from sdrm._forecast.tables.preparation import Inputs, take_rows

FOLDS = 5
# A fold's training rows are cut into so many parts, of which at most two are fitted.
_PARTS = (1, 2, 4, 8)


class Labelled(NamedTuple):
    """Rows as the model takes them. `classes` is None if the targets are numbers."""

    x: Inputs
    y: np.ndarray
    classes: np.ndarray | None

    @classmethod
    def of(cls, x: Inputs, y: np.ndarray, classes: bool) -> "Labelled":
        """With `classes`, a matrix is a one-hot code, and its columns' numbers are the labels."""
        y = y.ravel() if y.size == len(y) else y.argmax(axis=1) if classes else y
        return cls(x, y, np.unique(y) if classes else None)


class Subsamples(NamedTuple):
    """At descending sizes, every row's held-out outputs from each of one or two disjoint fits.

    Attributes:
        seen: The outputs of the largest fits on some of their own rows.
        later: The outputs on the last fifth of the rows, of a fit to the others.
        complaints: What the model warned of.
    """

    sizes: Float[np.ndarray, " sizes"]
    outputs: list[list[Outputs]]
    seen: Outputs
    later: Outputs | None
    complaints: list[str]


def fit_subsamples(
    model: Any,
    rows: Labelled,
    groups: Groups,
    n_jobs: int | None,
    advance: Callable[[int, int], None],
) -> Subsamples:
    """36 fits, which see as many rows as 12 fits to the whole pilot."""
    index, cut = np.arange(count := len(rows.y)), count - count // FOLDS
    strata = 0 * index if rows.classes is None else rows.classes.searchsorted(rows.y)
    # Consecutive cards go to different folds, and then to different parts.
    cards = deal(strata, groups)
    tests = [index[cards % FOLDS == fold] for fold in range(FOLDS)]
    plan = {}
    for fold, test in enumerate(tests):
        train = index[cards % FOLDS != fold]
        places = np.unique(cards[train], return_inverse=True)[1]
        for parts in _PARTS:
            for part in range(min(parts, 2)):
                asked = np.concatenate([test, tests[fold - 1]]) if parts == 1 else test
                plan[parts, part, fold] = train[places % parts == part], asked
    plan[0, 0, 0] = index[:cut], index[cut:]
    jobs = (delayed(_attempt)(model, rows, *job, seed) for seed, job in enumerate(plan.values()))
    found, complaints = {}, []
    results: Any = Parallel(n_jobs, return_as="generator")(jobs)
    for key, (outputs, said) in zip(plan, results, strict=True):
        found[key], complaints = outputs, complaints + said
        advance(len(found), len(plan))
        if isinstance(outputs, Exception) and key[0] in _PARTS[:2]:
            size = len(plan[key][0])
            raise ValueError(f"the model failed on {size:,} pilot rows: {outputs}") from outputs

    def joined(parts: int, part: int, shift: int = 0) -> Outputs:
        order = np.argsort(np.concatenate([tests[fold - shift] for fold in range(FOLDS)]))
        pieces = (
            [np.split(each, [len(test)])[shift] for each in found[parts, part, fold]]
            for fold, test in enumerate(tests)
        )
        return Outputs(*(np.concatenate(each)[order] for each in zip(*pieces, strict=True)))

    # Many models refuse a few dozen rows, and the larger fits then have to do.
    failed = {key[0] for key, outputs in found.items() if isinstance(outputs, Exception)}
    kept = [parts for parts in _PARTS if parts not in failed]
    outputs = [[joined(parts, part) for part in range(min(parts, 2))] for parts in kept]
    seen, later = joined(1, 0, shift=1), None if 0 in failed else found[0, 0, 0]
    if rows.classes is not None and not hasattr(model, "predict_proba"):
        # Margins have no unit, and get their squared error as chances.
        link = fit_link(outputs[0][0].values, rows.y[:, None] == rows.classes)

        def linked(each: Outputs) -> Outputs:
            return Outputs.of(Outputs.of(each.values, link).chances)._replace(predicted=each[2])

        outputs = [[*map(linked, draws)] for draws in outputs]
        seen, later = linked(seen), later and linked(later)
    sizes = count * (1 - 1 / FOLDS) / np.array(kept)
    return Subsamples(sizes, outputs, seen, later, list(dict.fromkeys(complaints)))


def fit_outputs(model: Any, rows: Labelled, train: np.ndarray, test: np.ndarray) -> Outputs:
    """Fit the model, and give its outputs on other rows, with a column for every class."""
    y, new, classes = rows.y[train], take_rows(rows.x, test), rows.classes
    if classes is not None and len(np.unique(y)) == 1:
        certain = np.tile(classes == y[0], (len(test), 1)).astype(float)
        return Outputs(certain, certain, certain.argmax(axis=1))
    model.fit(take_rows(rows.x, train), y)
    if type(model) is Pipeline and len(model) > 1:  # The rows are asked about twice.
        model, new = model[-1], model[:-1].transform(new)
    predicted = np.asarray(model.predict(new))
    if classes is None:
        return Outputs.of(predicted.reshape(len(test), -1).astype(float))
    predicted = classes.searchsorted(predicted.ravel())
    values, columns = np.eye(len(classes))[predicted], classes.searchsorted(np.unique(y))
    if hasattr(model, "predict_proba"):
        values[:, columns] = model.predict_proba(new)
    elif hasattr(model, "decision_function"):
        leads = model.decision_function(new)
        leads = np.column_stack([-leads, leads]) if leads.ndim == 1 else leads
        values[:] = leads.min()
        values[:, columns] = leads
    return Outputs(values, values, predicted)


def seeded(model: Any, seed: int) -> Any:
    """An unfitted copy, with this seed wherever it had none."""
    free = [k for k, v in model.get_params().items() if k.endswith("random_state") and v is None]
    copy: Any = clone(model)
    return copy.set_params(**dict.fromkeys(free, seed))


def _attempt(
    model: Any, rows: Labelled, train: np.ndarray, test: np.ndarray, seed: int
) -> tuple[Outputs | Exception, list[str]]:
    """The outputs or the failure, and the first line of each warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            outputs = fit_outputs(seeded(model, seed), rows, train, test)
            if not np.isfinite(outputs.values).all():
                raise ValueError("its predictions are not finite")
        except (ValueError, TypeError) as error:
            outputs = error
    return outputs, [str(each.message).strip().partition("\n")[0] for each in caught]
