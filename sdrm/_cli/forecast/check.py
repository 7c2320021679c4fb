"""`sdrm forecast --check`: real fits of the model that was forecast, tested on other rows."""

import numpy as np

from sdrm._cli.forecast.data import Rows
from sdrm._cli.output import progress
from sdrm._forecast.metrics import METRICS, Outputs, read
from sdrm._forecast.result import Forecast
from sdrm._forecast.tables.preparation import take_rows
from sdrm._ridge.predictor import fit_ridge

LARGEST_CHECK = 16_000
_MOST_TRIALS, _ROWS_IN_TRIALS, _MOST_TESTED = 5, 8000, 8000


def real_scores(
    data: Rows,
    fitted: Forecast,
    sizes: np.ndarray,
    ridges: np.ndarray,
    metrics: list[str],
    width: float | None,
    seed: int,
) -> np.ndarray:
    """Each metric at each size, averaged over a few random fits."""
    recipe, rng = fitted._recipe, np.random.default_rng(seed)
    y = np.log(data.y) if recipe.log_target else data.y
    truth = y == y.max(axis=1, keepdims=True) if data.classes else y
    sought = None if recipe.sought is None else np.array([data.classes.index(recipe.sought)])

    def outputs(train: np.ndarray, test: np.ndarray, ridge: float) -> Outputs:
        if fitted.kernel is None:
            from sdrm._forecast.subsamples import Labelled, fit_outputs, seeded

            rows = Labelled.of(data.x, y, bool(data.classes))
            return fit_outputs(seeded(recipe.model, seed), rows, train, test)
        # These are the two steps of `Forecast.estimator`, without its import of scikit-learn.
        encoder, seen = recipe.preparation.fit(take_rows(data.x, train))
        new = encoder(take_rows(data.x, test))
        if width is not None:
            weights = rng.standard_normal((seen.shape[1], max(round(width), 1)))
            seen, new = (rows @ weights / np.sqrt(weights.shape[1]) for rows in (seen, new))
        values = fit_ridge(fitted.kernel, seen, y[train], ridge, recipe.intercept)(new)
        return Outputs.of(values + (truth - y)[0].mean(), recipe.link)

    def score(metric: str, found: Outputs, test: np.ndarray) -> float:
        name, complement, _ = METRICS[metric]
        loss = read(name, found, truth[test], sought).loss
        return 1 - loss if complement else loss

    scores = np.empty((len(metrics), len(sizes)))
    with progress("Checking by real fits") as advance:
        for at, (size, ridge) in enumerate(zip(np.rint(sizes).astype(int), ridges, strict=True)):
            trials = []
            for _ in range(np.clip(_ROWS_IN_TRIALS // size, 1, _MOST_TRIALS)):
                train, test = np.split(data.shuffled(rng)[: size + _MOST_TESTED], [size])
                if data.groups is not None:
                    test = test[data.groups[test] != data.groups[train[-1]]]
                found = outputs(train, test, ridge)
                trials.append([score(metric, found, test) for metric in metrics])
            scores[:, at] = np.mean(trials, axis=0)
            advance(at + 1, len(sizes))
    return scores
