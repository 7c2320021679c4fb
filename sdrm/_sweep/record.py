"""What a store records of its sweep: enough to tell whether another sweep is the same one."""

import dataclasses
import json
from collections.abc import Iterator
from importlib.metadata import version
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from sdrm._backend.rules import AnyArray
from sdrm._model.layers import AbstractLayer
from sdrm._model.spectrum import ListedSpectrum, Spectrum
from sdrm._model.target import PowerLawTarget
from sdrm._sweep.plan import Plan

# An activation is code, so it is recorded by its values here.
ACTIVATION_POINTS = np.linspace(-4, 4, 33)


class Record(NamedTuple):
    """A JSON description, the result's coordinates, the reduced axes and the model's vectors."""

    description: str
    coords: dict[str, np.ndarray]
    reduced: dict[str, np.ndarray]
    model: dict[str, np.ndarray]

    def difference(self, other: "Record") -> str | None:
        """The name of something in which the two differ by more than round-off, if they do."""
        ours, theirs = json.loads(self.description), json.loads(other.description)
        for name in ours:
            if name != "numbers" and ours[name] != theirs.get(name):
                return name
        eps = float(np.finfo(ours["dtype"]).eps)
        a = ours["numbers"] | self.coords | self.reduced | self.model
        b = theirs["numbers"] | other.coords | other.reduced | other.model
        for name in a | b:
            if name not in a or name not in b or np.shape(a[name]) != np.shape(b[name]):
                return name
            # A decomposition, run again, moves each eigenvalue by the round-off of the largest.
            slack = 64 * eps * np.abs(a[name]).max() if name in self.model else 0
            if not np.allclose(a[name], b[name], rtol=eps**0.75, atol=slack):
                return name
        return None


def attributes(record: Record) -> dict[str, str]:
    """What a result says about its origin, whether it is stored or in memory."""
    return {"sdrm_version": version("sdrm"), "sweep": record.description}


def record_of(plan: Plan) -> Record:
    """The record of a planned sweep. Its names are part of the store's format."""
    setup, question = plan.setup, plan.question
    addresses = setup.addresses()
    swept = {address for name in plan.values for address in addresses.get(name, ())}
    numbers = {name: setup.read(a) for a, name in setup.names().items() if a not in swept}
    description = {
        "layers": [type(layer).__name__ for layer in setup.features],
        "numbers": {name: float(value) for name, value in numbers.items() if value is not None},
        "axes": list(plan.axes),
        "scalars": sorted(plan.values.keys() - plan.axes.keys()),
        "optimal_ridge": question.optimal,
        "fields": sorted(question.fields),
        "reduce": question.reductions,
        "dtype": plan.dtype.name,
        "trials": question.trials,
        "key": None if plan.key is None else np.asarray(jax.random.key_data(plan.key)).tolist(),
    }

    arrays = _listed("", setup.task.spectrum) | _listed("correlation_", setup.sample_correlation)
    if not isinstance(setup.task.target_power, PowerLawTarget):
        arrays["target_power"] = setup.task.target_power
    for position, layer in enumerate(setup.features, 1):
        for name, value in _parts(layer, f"layer_{position}_"):
            if isinstance(value, Spectrum):
                arrays |= _listed(name.removesuffix("spectrum"), value)
            elif name.endswith("activation") and callable(value):
                arrays[name] = value(jax.device_put(ACTIVATION_POINTS.astype(plan.dtype)))
            elif isinstance(value, eqx.Module):
                arrays[name] = np.concatenate([[], *map(np.ravel, jax.tree.leaves(value))])
            elif isinstance(value, str | float | int | tuple):
                description[name] = value
    arrays = {name: np.asarray(values, plan.dtype) for name, values in arrays.items()}
    reduced = {name: plan.values[name] for name, _ in question.reductions}
    coords = {name: values for name, values in plan.values.items() if name not in reduced}
    return Record(
        json.dumps(description, default=lambda x: type(x).__name__), coords, reduced, arrays
    )


def _parts(layer: AbstractLayer, prefix: str) -> Iterator[tuple[str, object]]:
    """The fields of a layer, and of any layer inside it, by name."""
    for field in dataclasses.fields(layer):
        value = getattr(layer, field.name)
        if isinstance(value, AbstractLayer):
            yield prefix + field.name, type(value).__name__
            yield from _parts(value, f"{prefix}{field.name}_")
        else:
            yield prefix + field.name, value


def _listed(prefix: str, spectrum: Spectrum | None) -> dict[str, AnyArray]:
    if not isinstance(spectrum, ListedSpectrum):
        return {}
    return {
        f"{prefix}eigenvalues": spectrum.eigenvalues,
        f"{prefix}multiplicities": spectrum.multiplicities,
    }
