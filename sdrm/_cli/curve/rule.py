"""`sdrm curve --schedule` and `--momentum`: one run of an optax rule for each setting."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import optax
import xarray as xr

from sdrm._backend.arguments import as_float
from sdrm._cli.model.problem import Problem
from sdrm._model.optimizers import Optax
from sdrm._simulation.training import simulate_training
from sdrm._sweep.setup import Setup
from sdrm._sweep.training import checked_training
from sdrm._theory.training.predict import predict_training

# From the peak rate and the run's steps.
_SCHEDULES: dict[str, Callable[[float, int], Any]] = {
    "constant": lambda rate, _: rate,
    "cosine": optax.cosine_decay_schedule,
    "linear": lambda rate, steps: optax.linear_schedule(rate, 0, steps),
    "warmup-cosine": lambda rate, n: optax.warmup_cosine_decay_schedule(0, rate, n // 20, n),
}


class Rule(NamedTuple):
    schedule: str
    momentum: float

    def applied(self, problem: Problem, rate_given: bool) -> Problem:
        """The problem with this rule in its summary, and a default rate that allows for it."""
        values = dict(problem.values)
        checked_training(values, problem.correlation is not None)
        if not rate_given:
            rate = values["learning_rate"] * (1 - self.momentum)
            values["learning_rate"] = np.array(float(f"{rate:.2g}"))
        line = f"Schedule: {self.schedule}. Momentum: {self.momentum:g}."
        return problem._replace(values=values, summary=[*problem.summary, line])

    def sweep(
        self, problem: Problem, progress: Callable[[int, int], None], **more: Any
    ) -> xr.Dataset:
        """As `Problem.sweep`. The schedule spans the most steps, so those cannot be chunked."""
        values = problem.values | {x: more[x] for x in problem.values.keys() & more.keys()}
        steps, setup = values["steps"].round(), Setup(problem.task, tuple(problem.features), None)
        others = {name: x for name, x in values.items() if name != "steps"}
        points, runs = list(itertools.product(*map(np.ravel, others.values()))), []
        for numbers in points:
            at = dict(zip(others, map(float, numbers), strict=True))
            task, features, _ = setup.at({x: as_float(x, at[x]) for x in at}).rebuilt()
            ridge = at["ridge"] if "ridge" in at else at["sklearn_alpha"] / at["samples"]
            rates = _SCHEDULES[self.schedule](at["learning_rate"], int(steps.max(initial=1)))
            optimizer = Optax(optax.sgd(rates, self.momentum or None), steps, at.get("batch_size"))
            given = (task, at["samples"], ridge, features)
            if "trials" in more:
                draws = {name: more[name] for name in ("trials", "key")}
                run = simulate_training(*given, optimizer=optimizer, **draws)
            else:
                run = predict_training(*given, optimizer=optimizer)
                for failure in run._failures():
                    warnings.warn(failure, stacklevel=1)
            runs.append(run._gridded())
            progress(len(runs), len(points))
        axes = {name: x.size for name, x in (others | {"steps": steps}).items() if x.ndim}
        fields = {
            x: ([*axes], np.reshape([run[x] for run in runs], [*axes.values()])) for x in runs[0]
        }
        return xr.Dataset(fields, values)
