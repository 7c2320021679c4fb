"""What limits a model that is trained by gradients.

The terms of the error are exact. Which modes are resolved is read from the ridge fit that stopping
resembles: that at the weight decay plus 1/(2 × time).
"""

from typing import NamedTuple

import jax
import numpy as np

from sdrm._backend.arguments import replaced
from sdrm._model.optimizers import Dynamics
from sdrm._theory.training.curves import prepare_training, training_errors
from sdrm._theory.training.equations import PARTS
from sdrm.scaling._survey import LIMITS, RESOLUTIONS, Subject, Survey, survey

# Slopes are central differences over this step in each logarithm.
_STEP = 1e-3
# Stands for infinitely many samples or features, where a slope is taken.
_ENDLESS = 1e40


class Run(NamedTuple):
    subject: Subject
    ridge: np.ndarray
    dynamics: Dynamics


def survey_run(run: Run, stretch: np.ndarray | float = 1.0) -> Survey:
    """The survey of a run `stretch` times as long. Its fourth term is SGD's noise."""
    dynamics = replaced(run.dynamics, length=run.dynamics.length * stretch)
    whole = replaced(dynamics, batch=np.array(np.inf), stochastic=False)
    mean = _errors(run._replace(dynamics=whole), PARTS)
    excess = mean["excess_error"]
    if dynamics.stochastic:
        excess = _errors(run._replace(dynamics=dynamics))["excess_error"]
    diverged = np.isinf(excess) & dynamics.discrete & np.isfinite(dynamics.length)
    with np.errstate(invalid="ignore", divide="ignore"):
        noise = np.where(diverged, np.inf, np.fmax(excess - mean["excess_error"], 0))
        stopping = np.minimum(1 / (2 * dynamics.time), 1e100)
    pairs = [("bias", "var_data"), ("var_features", "var_data_features"), PARTS[-2:]]
    terms = np.stack(np.broadcast_arrays(*(mean[a] + mean[b] for a, b in pairs), noise))

    model = run.subject.model
    layers = tuple(replaced(x, width=np.minimum(x.width, _ENDLESS)) for x in model.layers)
    ridge = np.broadcast_to(run.ridge + stopping, excess.shape)
    stopped = np.broadcast_to(stopping > run.ridge, excess.shape)
    subject = run.subject._replace(model=model._replace(layers=layers))
    found = jax.device_get(survey(subject, ridge, np.zeros(3), False, (terms[:3], stopped)))

    def in_time(names: tuple[str, ...], index: np.ndarray) -> np.ndarray:
        index = np.where(stopped & (index == names.index("ridge")), names.index("time"), index)
        return np.where(np.isnan(excess), -1, index)

    noisy = noise > terms[:3].sum(0)
    limit = np.where(noisy, LIMITS.index("gradient noise"), in_time(LIMITS, found.limit))
    *sizes, by_ridge = np.where(noisy | diverged, np.nan, found.asymptotic_slopes)
    return found._replace(
        limit=np.where(diverged, LIMITS.index("learning rate"), limit),
        resolution=in_time(RESOLUTIONS, found.resolution),
        terms=terms,
        asymptotic_slopes=np.stack([*sizes, by_ridge * ~stopped, -by_ridge * stopped]),
    )


def slopes_of(run: Run, shape: tuple[int, ...]) -> np.ndarray:
    """Those of the log excess error by the log samples, widths, ridge and length."""
    moves = np.exp(_STEP * np.stack([np.eye(4), -np.eye(4)], 1))
    samples, width, ridge, length = moves.reshape(4, 2, 4, *(1,) * len(shape))
    model = run.subject.model
    factors = [width] * (len(model.layers) - 1) + [samples]
    layers = [replaced(x, width=x.width * f) for x, f in zip(model.layers, factors, strict=True)]
    subject = run.subject._replace(model=model._replace(layers=tuple(layers)))
    dynamics = replaced(run.dynamics, length=run.dynamics.length * length)
    more, less = _errors(Run(subject, run.ridge * ridge, dynamics))["excess_error"]
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.log(more / less) / (2 * _STEP)


def _errors(run: Run, parts: tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    problem, backend = prepare_training(run.subject.model, run.ridge, run.dynamics)
    fields = ("excess_error", *parts)
    return jax.device_get(
        backend.run(training_errors, problem, run.ridge, run.dynamics, None, fields=fields)
    )
