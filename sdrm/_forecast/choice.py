"""`kernel="auto"`: the scaling, weights, kernel and length scale with the least forecast error.

Candidates are tried on a part of the pilot, since each costs a decomposition.
"""

import dataclasses
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from sdrm._forecast.calibration import CALIBRATION
from sdrm._forecast.held_out import Groups, learning_slope
from sdrm._forecast.measurement import Measurement, measure
from sdrm._forecast.relevance import learn_relevance
from sdrm._forecast.surface import search_ridges
from sdrm._forecast.tables.intake import LEAST_ROWS, Intake, listed
from sdrm._forecast.tables.preparation import (
    SCALINGS,
    SLOTS_PER_COLUMN,
    Encoder,
    Preparation,
    Scaling,
)
from sdrm._ridge.dataset import Dataset, Matrix, dense, is_sparse, prepare
from sdrm._ridge.distances import median_distance
from sdrm._ridge.kernels import RBF, AbstractKernel, Laplace, Linear

_TRIAL_ROWS, _WEIGHING_ROWS, _ROWS_PER_WEIGHT = 700, 1500, 5
# A candidate's merit is its log error at these multiples of the pilot.
_MULTIPLES = np.array([1.0, 8.0])
_CLEAR_LEAD = 1.5  # standard errors
_MOST_RANKED, _UNLIKE_SCALES, _NAMED_COLUMNS = 200, 10, 3


class Candidate(NamedTuple):
    """`reach` is the length scale over the median distance between rows."""

    scaling: Scaling
    weighted: bool
    family: Callable[..., AbstractKernel]
    reach: float = 1.0


class Choice(NamedTuple):
    """`leverages` are each row's on its own held-out output, through the columns' weights."""

    preparation: Preparation
    kernel: AbstractKernel
    leverages: np.ndarray
    report: list[str]


def choose(intake: Intake, standardize: bool | None) -> Choice:
    """The best of a short greedy search: over scalings, weights and then kernels. On NumPy."""
    contest, scalings = _Contest(intake), _scalings(intake, standardize)
    scaling = contest.enter(*(Candidate(each, False, Laplace, 2) for each in scalings)).scaling
    reach = None if standardize is False else contest.weigh(scaling)
    if weighted := reach is not None:
        # Weights carry over between scalings that even out the columns.
        alike = (Candidate(each, True, Laplace, reach) for each in scalings)
        alike = (each for each in alike if (each.scaling == "none") == (scaling == "none"))
        scaling = contest.enter(*alike).scaling
    else:
        contest.enter(Candidate(scaling, False, Laplace, 0.5))
    # Ranks bend a linear law, which the smoothest kernels are there to find.
    unbent = scalings[0] if scaling == "rank" else scaling
    best = contest.enter(
        Candidate(scaling, weighted, RBF, 0.4),
        Candidate(scaling, weighted, RBF),
        Candidate(unbent, weighted, RBF, 3),
        Candidate(unbent, weighted, Linear),
    )
    while 0.02 < best.reach < 1 and best._replace(reach=best.reach / 2.5) not in contest.merits:
        shorter = best._replace(reach=best.reach / 2.5)
        best = contest.enter(shorter._replace(family=Laplace), shorter._replace(family=RBF))

    kernel = contest.kernel(best)
    report = [
        f"Chose {kernel!r} of {len(contest.merits)} candidates, with an intercept and numbers "
        f"{SCALINGS[best.scaling]}."
    ]
    if best.weighted:
        report.append(f"Columns are weighted by relevance, led by {listed(contest.leaders(best))}.")
    return Choice(contest.preparation(best), kernel, best.weighted * contest.leverages, report)


def inflation(leverages: np.ndarray, flattery: float) -> np.ndarray:
    """The factor on each held-out residual, had its row played no part in the weights."""
    return 1 + np.minimum(flattery * leverages, 1)


class _Contest:
    """The candidates so far, each with its merit and the rows' parts in that merit's noise."""

    def __init__(self, intake: Intake):
        self.intake = intake
        self.encodings: dict[Scaling, tuple[Encoder, Matrix]] = {}
        self.trials: dict[tuple[Scaling, bool], tuple[np.ndarray, float]] = {}
        self.merits: dict[Candidate, np.ndarray] = {}
        self.influences: dict[Candidate, np.ndarray] = {}
        self.weights, self.leverages = (), np.zeros(len(intake.y))
        self.rows, self.groups = self._draw(_TRIAL_ROWS)

    def enter(self, *candidates: Candidate) -> Candidate:
        """Try the candidates, and give the best of all."""
        sizes = len(self.intake.y) * _MULTIPLES
        for each in candidates:
            x, y = self._trial(each)[0], self.intake.y[self.rows]
            data = Dataset(x, y, self.kernel(each), self.intake.classes)
            found = measure(data, data.ridge_path(intercept=True), self.groups, x.shape[1])
            logs = search_ridges(found.surface, sizes, None)[2]
            grown = inflation(each.weighted * self.leverages[self.rows], CALIBRATION.flattery)
            merit = logs + np.log(np.mean(found.pilot.losses[found.pilot.best] * grown**2))
            self.merits[each] = np.nan_to_num(merit, nan=1e9) + 1e3 * _is_brittle(found)
            self.influences[each] = found.pilot.influence[found.pilot.best]
        standings = self._standings()
        return min(standings, key=standings.__getitem__)

    def weigh(self, scaling: Scaling) -> float | None:
        """Learn the weights and give the reach that goes with them, if the rows are enough."""
        if is_sparse(self.intake.x):
            return None
        encoder, x = self._encoded(scaling)
        rows, groups = self._draw(max(_WEIGHING_ROWS, len(self.intake.y) // 2))
        used, slots = np.unique(encoder.slots(x.shape[1]), return_inverse=True)
        if not 1 < len(used) <= len(rows) / _ROWS_PER_WEIGHT:
            return None
        x = dense(x[rows])
        found = learn_relevance(x, self.intake.y[rows], slots, groups, classes=self.intake.classes)
        if not np.isfinite([*found.weights, found.lengthscale, *found.leverages]).all():
            return None
        weights = np.ones(SLOTS_PER_COLUMN * self.intake.dim)
        weights[used] = found.weights
        self.weights, self.leverages[rows] = tuple(weights.tolist()), found.leverages
        # With less ridge a long scale fits as locally as a short one, and it is the safer.
        return max(found.lengthscale / self._trial(Candidate(scaling, True, Laplace))[1], 1.0)

    def preparation(self, candidate: Candidate) -> Preparation:
        weights = self.weights if candidate.weighted else ()
        return dataclasses.replace(
            self.intake.preparation, scaling=candidate.scaling, weights=weights
        )

    def kernel(self, candidate: Candidate) -> AbstractKernel:
        if candidate.family is Linear:
            return Linear()
        return candidate.family(candidate.reach * self._trial(candidate)[1])

    def leaders(self, candidate: Candidate) -> list[Hashable]:
        """The columns that make up most of the distance between rows."""
        x = dense(self._weighted(candidate))
        owners = self._encoded(candidate.scaling)[0].slots(x.shape[1]) // SLOTS_PER_COLUMN
        shares = np.bincount(owners, x.var(axis=0))
        order = np.argsort(-shares, kind="stable")[:_NAMED_COLUMNS]
        order = order[shares[order] >= shares.max() / 20].tolist()
        columns = self.intake.preparation.columns
        return [columns[at].name for at in order] if columns else order

    def _standings(self) -> dict[Candidate, float]:
        """A small trial flatters smooth and short kernels, and does not show all that weights gain.

        So the others must lead the best long, weighted Laplace kernel by more than the noise at the
        pilot's size, and then still on average.
        """
        favoured = [
            each
            for each in self.merits
            if each.family is Laplace and each.reach >= 1 and each.weighted == bool(self.weights)
        ]
        mark = min(favoured, key=lambda each: self.merits[each].mean())

        def standing(each: Candidate) -> float:
            excess = self.merits[each] - self.merits[mark]
            if each in favoured:
                return float(excess.mean())
            noise = np.linalg.norm(self.influences[each] - self.influences[mark])
            excess[0] += _CLEAR_LEAD * noise
            return float(max(excess[0], excess.mean()))

        return {each: standing(each) for each in self.merits}

    def _encoded(self, scaling: Scaling) -> tuple[Encoder, Matrix]:
        if scaling not in self.encodings:
            preparation = dataclasses.replace(self.intake.preparation, scaling=scaling)
            encoder, x = preparation.fit(self.intake.x)
            self.encodings[scaling] = encoder, x if is_sparse(x) else x.reshape(len(x), -1)
        return self.encodings[scaling]

    def _weighted(self, candidate: Candidate) -> np.ndarray:
        encoder, x = self._encoded(candidate.scaling)
        return Encoder(self.preparation(candidate), encoder.steps).weighted(x[self.rows])

    def _trial(self, candidate: Candidate) -> tuple[np.ndarray, float]:
        """The trial's rows as the candidate sees them, and the median distance between them."""
        if (key := (candidate.scaling, candidate.weighted)) not in self.trials:
            x = prepare(self._weighted(candidate), self.intake.y[self.rows]).x
            self.trials[key] = np.asarray(x), float(median_distance(x))
        return self.trials[key]

    def _draw(self, count: int) -> tuple[np.ndarray, Groups]:
        """Whole groups, by the rank of their targets: every class has its share, in any order."""
        y, given = self.intake.y, self.intake.groups
        groups, rng = np.arange(len(y)) if given is None else given, np.random.default_rng(0)
        x = self._encoded("standard")[1]
        keys = [np.bincount(groups, each @ rng.normal(size=each.shape[1])) for each in (x, y)]
        order, sizes = np.lexsort(keys), np.bincount(groups)
        wanted = min(len(order), max(LEAST_ROWS, int(count / sizes.mean())))
        chosen = order[((np.arange(wanted) + 0.5) * len(order) / wanted).astype(int)]
        rows = np.flatnonzero(np.isin(groups, chosen))
        rows = rows if np.ptp(y[rows], axis=0).any() else np.arange(len(y))
        return rows, None if given is None else np.unique(given[rows], return_inverse=True)[1]


def _is_brittle(found: Measurement) -> bool:
    """Whether one row fewer would double the error, as with an exact fit to repeated values."""
    path, pilot, *_ = found
    ridge = pilot.trial_ridge[pilot.best]
    return pilot.groups is None and learning_slope(path, ridge) > path.samples


def _scalings(intake: Intake, standardize: bool | None) -> list[Scaling]:
    if standardize is not None:
        return ["standard" if standardize else "none"]
    if is_sparse(intake.x):
        return ["none", "standard"]
    if intake.preparation.encoded:
        return ["standard", "rank"]
    x = np.asarray(intake.preparation.cells(intake.x), float).reshape(len(intake.y), -1)
    # Pixels and embeddings share a unit, and are often best left in it.
    ranges = np.ptp(x, axis=0)
    alike = ranges.max() <= _UNLIKE_SCALES * np.median(ranges)
    wanted: dict[Scaling, bool] = {
        "standard": True,
        "rank": x.shape[1] <= _MOST_RANKED,
        "none": alike,
    }
    return [scaling for scaling, tried in wanted.items() if tried]
