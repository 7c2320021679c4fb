"""What a store records of its sweep: enough to tell whether another sweep is the same one."""

import dataclasses
import json
import re
from collections.abc import Collection, Iterator, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from sdrm._backend.rules import AnyArray
from sdrm._model.layers import AbstractLayer
from sdrm._model.spectrum import ListedSpectrum, Spectrum
from sdrm._model.target import PowerLawTarget
from sdrm._sweep.plan import Plan
from sdrm._sweep.setup import Address

# An activation is code, so it is recorded by its values here.
ACTIVATION_POINTS = np.linspace(-4, 4, 33)
# These tell relu from relu6.
_FAR_POINTS = np.sinh(1.2 * ACTIVATION_POINTS + 0.1)
# A decomposition, run again, moves each value by the round-off of the largest. That is allowed up
# to this share of the value itself, since a small one may decide the result.
_MOST_DRIFT = 1e-4


class Record(NamedTuple):
    """A JSON description, the result's coordinates, the reduced axes and the model's vectors."""

    description: str
    coords: dict[str, np.ndarray]
    reduced: dict[str, np.ndarray]
    model: dict[str, np.ndarray]

    def difference(self, stored: "Record") -> str | None:
        """The name of something in which the two differ by more than round-off, if they do."""
        ours, theirs = json.loads(self.description), json.loads(stored.description)
        a = ours.pop("numbers") | self.coords | self.reduced | self.model
        b = theirs.pop("numbers") | stored.coords | stored.reduced | stored.model
        details = ours.pop("details")
        if "details" in theirs:
            ours |= details
            theirs |= theirs.pop("details")
        else:  # The first stores of format 1 have none.
            a = {name: values for name, values in a.items() if not name.startswith("detail_")}
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                return name
        eps = float(np.finfo(ours["dtype"]).eps)
        for name in a | b:
            if name not in a or name not in b or not _same(name, a[name], b[name], eps):
                return name.removeprefix("detail_")
        return None


def _same(name: str, ours: np.ndarray, theirs: np.ndarray, eps: float) -> bool:
    a, b = np.asarray(ours, float), np.asarray(theirs, float)
    if a.shape != b.shape:
        return False
    size = np.nan_to_num(abs(a), posinf=0)
    slack = 64 * eps * size.max(initial=0)
    if name.endswith(("eigenvalues", "target_power")):
        slack = np.minimum(slack, _MOST_DRIFT * size)
    elif not name.endswith(("activation", "_values")):
        slack = 0
    counts = (a == np.round(a)) & (b == np.round(b)) & (size < 0.1 / eps)
    allowed = np.where(counts, 0, np.maximum(slack, eps**0.75 * size))
    return np.allclose(a, b, rtol=0, atol=allowed, equal_nan=True)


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
    # Of numbers that share a name, `numbers` holds the last.
    covered = swept | {*{name: a for a, name in setup.names().items() if a not in swept}.values()}
    description["details"] = details = {}
    for index, layer in enumerate(setup.features):
        for address, value in _details(layer, ("features", index), covered, plan.dtype):
            name = "_".join(map(str, ("layer", index + 1, *address[2:]))).replace("/", "_")
            if isinstance(value, str):
                details[name] = value
            else:
                arrays[f"detail_{name}"] = np.ravel(value)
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


def _details(
    part: Any, address: Address, covered: Collection[Address], dtype: np.dtype
) -> Iterator[tuple[Address, str | AnyArray]]:
    """All else that a layer holds, as text or as numbers. A user's own may hold anything."""
    inner, function = {}, part if callable(part) else None
    if part is None or address in covered:
        return
    if isinstance(part, ListedSpectrum):
        if len(address) > 3:  # A layer's own is among the model's vectors.
            yield from (((*address, name), values) for name, values in _listed("", part).items())
    elif dataclasses.is_dataclass(part):
        inner = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    elif isinstance(part, Mapping | list | tuple):
        inner = part if isinstance(part, Mapping) else dict(enumerate(part))
    elif eqx.is_array_like(part):
        yield address, np.asarray(part)
    elif function is None:
        yield address, re.sub(r" at 0x\w+", "", str(part))
    if function is not None:
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(function(jax.device_put(_FAR_POINTS.astype(dtype))), dtype)
            yield (*address, "values"), values
        except Exception:  # It is no function of one array.
            yield address, getattr(part, "__qualname__", type(part).__name__)
    for key, value in inner.items():
        yield from _details(value, (*address, key), covered, dtype)


def _listed(prefix: str, spectrum: Spectrum | None) -> dict[str, AnyArray]:
    if not isinstance(spectrum, ListedSpectrum):
        return {}
    return {
        f"{prefix}eigenvalues": spectrum.eigenvalues,
        f"{prefix}multiplicities": spectrum.multiplicities,
    }
