"""`sdrm forecast --check`: real fits of the model that was forecast, tested on other rows."""

import numpy as np

from sdrm._cli.forecast.data import Rows
from sdrm._cli.output import progress
from sdrm._forecast.result import Forecast
from sdrm._forecast.tables.preparation import take_rows
from sdrm._ridge.predictor import fit_ridge

LARGEST_CHECK = 16_000
_MOST_TRIALS, _ROWS_IN_TRIALS, _MOST_TESTED = 5, 8000, 8000


def real_errors(
    data: Rows,
    fitted: Forecast,
    sizes: np.ndarray,
    ridges: np.ndarray,
    width: float | None,
    seed: int,
) -> np.ndarray:
    """The squared error and the error rate at each size, averaged over a few random fits.

    These are the two steps of `Forecast.estimator`, without its import of scikit-learn.
    """
    preparation, intercept, log_target, _ = fitted._recipe
    y, rng = np.log(data.y) if log_target else data.y, np.random.default_rng(seed)
    errors = np.empty((2, len(sizes)))
    with progress("Checking by real fits") as advance:
        for at, (size, ridge) in enumerate(zip(np.rint(sizes).astype(int), ridges, strict=True)):
            trials = []
            for _ in range(np.clip(_ROWS_IN_TRIALS // size, 1, _MOST_TRIALS)):
                train, test = np.split(data.shuffled(rng)[: size + _MOST_TESTED], [size])
                if data.groups is not None:
                    test = test[data.groups[test] != data.groups[train[-1]]]
                encoder, seen = preparation.fit(take_rows(data.x, train))
                new = encoder(take_rows(data.x, test))
                if width is not None:
                    weights = rng.standard_normal((seen.shape[1], max(round(width), 1)))
                    seen, new = (rows @ weights / np.sqrt(weights.shape[1]) for rows in (seen, new))
                outputs = fit_ridge(fitted.kernel, seen, y[train], ridge, intercept)(new)
                wrong = outputs.argmax(axis=1) != y[test].argmax(axis=1)
                trials.append([np.sum((outputs - y[test]) ** 2, axis=1).mean(), wrong.mean()])
            errors[:, at] = np.mean(trials, axis=0)
            advance(at + 1, len(sizes))
    return errors
