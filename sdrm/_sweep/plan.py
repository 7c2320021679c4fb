"""Turning the arguments of `sweep` into named axes and one question, all checked."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from sdrm._backend.arguments import as_count, as_float, as_key, cast, common_dtype
from sdrm._backend.rules import AT_LEAST_ONE_OR_INFINITE, NON_NEGATIVE_OR_INFINITE, Numbers, Rule
from sdrm._model.layers import AbstractLayer
from sdrm._model.model import Model, checked_model
from sdrm._model.prediction import EnsemblePrediction, Prediction
from sdrm._model.spectrum import Spectrum
from sdrm._model.task import Task
from sdrm._simulation.simulate import SimulatedErrors
from sdrm._sweep.reduce import REDUCTIONS
from sdrm._sweep.setup import Setup
from sdrm._sweep.training import TRAINING, checked_training, is_training, training_fields
from sdrm._theory.equivalence import warn_of_higher_degrees, warn_of_low_dimension
from sdrm._theory.problem import Method, choose_tables

ENSEMBLE = ("members", "bags")
_RULES = {
    "ridge": NON_NEGATIVE_OR_INFINITE,
    "sklearn_alpha": NON_NEGATIVE_OR_INFINITE,
    **dict.fromkeys(ENSEMBLE, AT_LEAST_ONE_OR_INFINITE),
    **TRAINING,
}
# A simulated sweep keeps these only on request, so that stores without them still resume.
_ON_REQUEST = ("kappa", "dof1", "dof2", "gamma1", "gamma2")
_NUMBER = Rule("a finite number", lambda x: abs(x) < np.inf)
_OF_A_SPECTRUM = re.compile(r"capacity|source|dim|scale|signal|(weight|correlation)_.*")


class Question(NamedTuple):
    """What is asked at every point. It is hashable, so that compiled programs are reused."""

    fields: tuple[str, ...]
    reductions: tuple[tuple[str, str], ...]
    optimal: bool
    method: Method
    trials: int | None


class Plan(NamedTuple):
    """A sweep. Each of `values` is one number or an axis, and replaces its namesake in `setup`."""

    setup: Setup
    values: dict[str, np.ndarray]
    dtype: np.dtype
    question: Question
    key: PRNGKeyArray | None

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values that are vectors, in the order of the result's dimensions."""
        return {name: values for name, values in self.values.items() if values.ndim}

    @property
    def shape(self) -> dict[str, int]:
        """The length of each axis that no reduction removes."""
        gone = dict(self.question.reductions)
        return {name: len(values) for name, values in self.axes.items() if name not in gone}

    @property
    def variables(self) -> dict[str, np.dtype]:
        """The name and dtype of each variable of the result."""
        suffixes = ("", "_stderr") if self.question.trials else ("",)
        names = [] if "ridge" in self.values else ["ridge"]
        names += [field + suffix for field in self.question.fields for suffix in suffixes]
        variables = dict.fromkeys(names, self.dtype)
        for name, how in self.question.reductions:
            if how == "best":
                variables |= {f"best_{name}": self.dtype, f"best_{name}_at_edge": np.dtype(bool)}
        return variables | {"status": np.dtype(np.int8)}


def make_plan(
    task: Task,
    features: Sequence[AbstractLayer],
    sample_correlation: Spectrum | None,
    given: Mapping[str, Numbers],
    fields: Sequence[str] | None,
    reduce: Mapping[str, str] | None,
    method: Method,
    trials: int | None,
    key: PRNGKeyArray | int | None,
) -> Plan:
    """The plan for the arguments of `sweep`, of which `given` holds the named values."""
    if "ridge" in given and "sklearn_alpha" in given:
        raise ValueError("give ridge or sklearn_alpha, not both")
    if trials is None and key is not None:
        raise ValueError("key seeds a simulation, so it needs trials")
    if not isinstance(task, Task):
        raise ValueError(f"task must be a Task, got {type(task).__name__}")
    listed = features if isinstance(features, list | tuple) else [features]
    layers = tuple(layer for layer in listed if isinstance(layer, AbstractLayer))
    if len(layers) < len(listed):
        raise ValueError(f"features must be a list of layers, got {features!r:.60}")
    given = checked_training(given, sample_correlation is not None)
    setup, values, dtype = _plan_axes(Setup(task._bare(), layers, sample_correlation), given)
    simulated = trials is not None
    if any(name in values for name in ENSEMBLE):
        if simulated:
            raise ValueError("an ensemble (members or bags) cannot be simulated")
        if not values.keys() & {"ridge", "sklearn_alpha"}:
            raise ValueError("an ensemble needs a ridge: the optimal one is that of a single fit")
    # Steep spectra and narrow layers give the lowest effective dimension.
    steep = ("capacity", "weight_exponent")
    worst = _checked_at(
        setup, {name: v.max() if name.startswith(steep) else v.min() for name, v in values.items()}
    )
    if not simulated:
        warn_of_low_dimension(worst, 3)
        largest = {
            name: v.max() if name.startswith(("samples", "width")) else v.min()
            for name, v in values.items()
        }
        if not all(layer._linear for layer in layers):
            warn_of_higher_degrees(_checked_at(setup, largest), largest.get("ridge", 0.0), 3)
    if not any(name.startswith("feature_noise") for name in values):
        setup = setup._replace(features=tuple(layer._simplified() for layer in setup.features))
    question = Question(
        fields=_plan_fields(fields, values, simulated),
        reductions=_plan_reductions(reduce, values, simulated),
        optimal="ridge" not in values and "sklearn_alpha" not in values,
        method=_plan_method(method, worst, values),
        trials=as_count("trials", trials, 2) if simulated else None,
    )
    return Plan(setup, values, dtype, question, as_key(key) if simulated else None)


def changes_spectrum(name: str) -> bool:
    """Whether the number shapes a spectrum, so that `predict` takes one value of it at a time."""
    return _OF_A_SPECTRUM.fullmatch(name) is not None


def _plan_axes(
    setup: Setup, given: Mapping[str, Numbers]
) -> tuple[Setup, dict[str, np.ndarray], np.dtype]:
    """The setup with only scalars in it, every named value, and the dtype to compute in."""
    addresses = setup.addresses()
    known = [*addresses, "samples", *_RULES]
    if unknown := [name for name in given if name not in known]:
        raise ValueError(f"this model has no {unknown[0]!r}; it has {', '.join(known)}")
    replaced = {address for name in given for address in addresses.get(name, ())}
    vectors = {name: setup.read(a) for a, name in setup.names().items() if np.ndim(setup.read(a))}
    setup = setup.at({name: np.ravel(vector)[:1].reshape(()) for name, vector in vectors.items()})
    named = {n: v for n, v in vectors.items() if addresses[n][0] not in replaced} | dict(given)

    arrays = {name: as_float(name, v, _RULES.get(name, _NUMBER)) for name, v in named.items()}
    dtype = common_dtype(setup, arrays)
    order = sorted(named, key=lambda name: not changes_spectrum(name))
    values = {name: _labels(name, named[name]) for name in order}
    for end in (np.min, np.max):
        _checked_at(setup, {name: end(labels) for name, labels in values.items()})

    return cast(jax.device_put(setup), dtype), values, dtype


def _checked_at(setup: Setup, numbers: Mapping[str, float]) -> Model:
    """The model at one point of the grid, or a `ValueError` if that is invalid."""
    point = {name: as_float(name, float(number)) for name, number in numbers.items()}
    task, features, correlation = setup.at(point).rebuilt()
    return checked_model(task, point["samples"], features, correlation)


def _labels(name: str, value: Numbers) -> np.ndarray:
    """The value as the user gave it, so that selecting by it works at any precision."""
    labels = np.asarray(value)
    if not labels.size or labels.size != max(labels.shape, default=1):
        raise ValueError(
            f"{name} must be one number or a non-empty vector, got shape {labels.shape}; "
            "a sweep gives each vector its own axis"
        )
    labels = labels if labels.dtype in (np.float32, np.int32, np.int64) else labels.astype(float)
    return labels.ravel() if labels.ndim else labels


def _plan_fields(
    fields: Sequence[str] | None, values: Mapping[str, np.ndarray], simulated: bool
) -> tuple[str, ...]:
    """The fields to keep, checked against those that this kind of sweep has."""
    result = EnsemblePrediction if any(name in values for name in ENSEMBLE) else Prediction
    result = SimulatedErrors if simulated else result
    offered = [field.name for field in dataclasses.fields(result) if field.name != "status"]
    offered = training_fields(values) if is_training(values) else offered
    if fields is None:
        return tuple(name for name in offered if not (simulated and name in _ON_REQUEST))
    fields = [fields] if isinstance(fields, str) else list(fields)
    if unknown := [name for name in fields if name not in (*offered, "status")]:
        raise ValueError(f"fields has no {unknown[0]!r}; choose from {', '.join(offered)}")
    return tuple(name for name in offered if name in fields)


def _plan_reductions(
    reduce: Mapping[str, str] | None, values: Mapping[str, np.ndarray], simulated: bool
) -> tuple[tuple[str, str], ...]:
    """The reductions in order, checked against the axes."""
    if not isinstance(reduce or {}, Mapping):
        raise ValueError(f'reduce must look like {{"ridge": "best"}}, got {reduce!r}')
    axes = [name for name, axis in values.items() if axis.ndim]
    offered = ("best",) if simulated else REDUCTIONS
    for name, how in (reduce or {}).items():
        if name not in axes:
            raise ValueError(f"reduce names {name!r}, but the axes are {', '.join(axes) or 'none'}")
        if how not in offered:
            raise ValueError(f"reduce must map {name} to one of {', '.join(offered)}, got {how!r}")
    return tuple((reduce or {}).items())


def _plan_method(method: Method, model: Model, values: Mapping[str, np.ndarray]) -> Method:
    """Settles on direct sums now if no table suits, since inside a chunk no value is known."""
    points = math.prod(axis.size for name, axis in values.items() if not changes_spectrum(name))
    tables = choose_tables(model, method, points)
    return method if any(tables) or "ridge" not in values else "direct"
