"""What to know about a pilot before trusting its forecast."""

import numpy as np

from sdrm._forecast.held_out import group_sums
from sdrm._forecast.links import features_of
from sdrm._forecast.measurement import Measurement
from sdrm._forecast.metrics import is_one_hot
from sdrm._forecast.surface import search_ridges
from sdrm._forecast.tables.intake import Intake
from sdrm._ridge.kernels import Linear
from sdrm._ridge.predictor import fit_ridge
from sdrm._ridge.risk import CENTRED_NOTE

_FEW_ROWS = 200
# Beyond this ratio of their ranges, the largest inputs drown out the typical one.
_UNLIKE_SCALES = 10
# Later rows must be fitted worse by this factor, and by so many standard errors.
_DRIFT, _CLEAR = 1.15, 3


def pilot_notes(intake: Intake, losses: np.ndarray, later: np.ndarray | None) -> list[str]:
    """From every row's held-out squared error, and the last rows' after a fit to the earlier."""
    y, rows = intake.y, len(losses)
    worst = max(rows // 100, 1)
    share = np.sort(losses)[-worst:].sum() / (losses.sum() + 1e-300)
    given, ratio = intake.given[1], _drift(intake, losses, later)
    two = (
        y.shape[1] == 1
        and len(np.unique(y)) == 2
        and not intake.classes
        and not np.any(given.astype(float) % 1)
    )
    notes = {
        f"The pilot has only {rows} rows, and intervals from fewer than {_FEW_ROWS} are rough.": (
            rows < _FEW_ROWS
        ),
        f"The worst {worst} of the {rows:,} rows hold {share:.0%} of the error. Rarer and worse "
        "rows may be missing from the pilot, and the interval cannot allow for them.": share > 0.4,
        f"Later rows are fitted worse: from the earlier ones, the last fifth has {ratio:.3g} times "
        "the usual squared error. If the rows are in time order, the data drift, and the forecast "
        "is too hopeful for the future.": ratio > _DRIFT,
        "The target takes 2 whole values: if they are labels, add classes=True.": two,
    }
    return [note for note, applies in notes.items() if applies]


def kernel_notes(intake: Intake, found: Measurement, unscaled: object) -> list[str]:
    """All the notes of a kernel's forecast. `unscaled` is its rows, if nothing has scaled them."""
    (path, pilot, surface, distinct), y = found, intake.y
    rows, constant_error, offset = len(y), y.var(axis=0).sum(), np.sum(y.mean(axis=0) ** 2)
    no_gain = pilot.error.min() > 0.98 * constant_error
    off_centre = not path.intercept and offset > 0.1 * constant_error
    far = off_centre and offset > constant_error and not intake.classes
    ranges = np.ptp(unscaled, axis=0) if isinstance(unscaled, np.ndarray) else np.zeros(1)
    unlike = ranges.any() and ranges.max() > _UNLIKE_SCALES * np.median(ranges[ranges > 0])
    notes = {
        CENTRED_NOTE: path.leaks,
        f"{1 - distinct / rows:.0%} of the rows repeat another row's inputs. If new data will "
        "not repeat them, the forecast is too low.": distinct < 0.95 * rows
        and intake.groups is None,
        "No ridge does clearly better on the pilot than a constant: it shows no signal to "
        "extrapolate.": no_gain and not off_centre,
        "No ridge does clearly better on the pilot than a constant, and the target's mean is not "
        "zero: fit an intercept.": no_gain and off_centre,
        "The inputs have very unlike scales: standardize=True may lower the error.": unlike,
        "The target is far from zero on average: intercept=True may lower the error.": far,
    }
    cut, features = rows - rows // 5, features_of(path)
    ridges, _, changes = search_ridges(surface, np.array([cut, rows], float), None)
    fit = fit_ridge(Linear(), features[:cut], y[:cut], float(ridges[0]), path.intercept)
    later = np.sum((fit(features[cut:]) - y[cut:]) ** 2, axis=1) / np.exp(changes[0] - changes[1])
    shared = pilot_notes(intake, pilot.losses[pilot.best], later)
    return [note for note, applies in notes.items() if applies] + shared


def _drift(intake: Intake, losses: np.ndarray, later: np.ndarray | None) -> float:
    """The last rows' error over the usual one, or 1 if they are not clearly worse."""
    labelled = is_one_hot(intake.y)
    steps = np.diff(intake.y.argmax(axis=1) if labelled else intake.y[:, 0])
    grouped = labelled and np.count_nonzero(steps) < intake.y.shape[1]
    # Rows that were sorted by their target are in no order of time.
    if later is None or grouped or np.all(steps >= 0) or np.all(steps <= 0):
        return 1.0
    groups = None if intake.groups is None else intake.groups[-len(later) :]
    noise = np.linalg.norm(group_sums(later - later.mean(), groups)) / len(later)
    usual = losses.mean() + 1e-12 * intake.y.var(axis=0).sum()
    return later.mean() / usual if later.mean() - usual > _CLEAR * noise else 1.0
