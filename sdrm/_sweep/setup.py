"""A task with its layers, and a name for each number in them."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike, PyTree

from sdrm._backend.rules import AnyArray
from sdrm._model.layers import AbstractLayer
from sdrm._model.spectrum import PowerLawSpectrum, Spectrum
from sdrm._model.target import PowerLawTarget
from sdrm._model.task import Task

# Where a number sits in a `Setup`: attribute names, and positions in `features`.
Address = tuple[str | int, ...]

_LAW = {"exponent": "exponent", "scale": "scale", "dim": "size"}
# A layer's number with one of these names gets a prefix, as in `feature_noise`.
_TAKEN = frozenset(
    ("noise", "capacity", "source", "dim", "scale", "signal", "samples", "ridge", "members", "bags")
)
_NUMBER = jax.Array | np.ndarray | float | int | None

Part = TypeVar("Part")


class Setup(NamedTuple):
    """The arguments of `predict` and `simulate` that hold numbers inside them."""

    task: Task
    features: tuple[AbstractLayer, ...]
    sample_correlation: Spectrum | None

    def addresses(self) -> dict[str, list[Address]]:
        """The numbers by name. Among several layers, `width_2` is one width and `width` is all."""
        task, found = self.task, {}
        for name, address in _law_addresses(task.spectrum, "task", "spectrum").items():
            found["capacity" if name == "exponent" else name] = [address]
        if isinstance(task.target_power, PowerLawTarget):
            found |= {name: [("task", "target_power", name)] for name in ("source", "signal")}
        found["noise"] = [("task", "noise")]
        for name, address in _law_addresses(self.sample_correlation, "sample_correlation").items():
            found[f"correlation_{name}"] = [address]
        for index, layer in enumerate(self.features):
            for name, address in _layer_addresses(layer, "features", index):
                found.setdefault(name, []).append(address)
                if len(self.features) > 1:
                    found.setdefault(f"{name}_{index + 1}", []).append(address)
        return found

    def names(self) -> dict[Address, str]:
        """Each number's own name, which is the later one where two reach it."""
        addresses = self.addresses()
        names = {address: name for name, own in addresses.items() for address in own}
        return {a: name for name, own in addresses.items() for a in own if names[a] == name}

    def read(self, address: Address) -> AnyArray:
        """The number at an address."""
        return _follow(self, address)

    def at(self, values: Mapping[str, ArrayLike]) -> "Setup":
        """The setup with the values that name its numbers put in place, unchecked."""
        placed = {
            address: values[name]
            for name, addresses in self.addresses().items()
            if name in values
            for address in addresses
        }
        return eqx.tree_at(
            lambda setup: [_follow(setup, address) for address in placed],
            self,
            list(placed.values()),
            is_leaf=lambda node: node is None,
        )

    def rebuilt(self) -> "Setup":
        """The setup put through its constructors again, which refuse a bad value by name."""
        task, law = self.task, self.task.spectrum
        if isinstance(law, PowerLawSpectrum) and isinstance(task.target_power, PowerLawTarget):
            source, signal = task.target_power.source, task.target_power.signal
            task = Task.power_law(
                law.exponent, source, law.size, task.noise, scale=law.scale, signal=signal
            )
        features = tuple(map(_rebuilt, self.features))
        return Setup(_rebuilt(task), features, _rebuilt(self.sample_correlation))


def _rebuilt(part: Part) -> Part:
    if isinstance(part, PowerLawSpectrum):
        return Spectrum.power_law(part.exponent, part.size, scale=part.scale)  # pyright: ignore[reportReturnType]
    if not isinstance(part, Task | AbstractLayer):
        return part
    fields = {f.name: _rebuilt(getattr(part, f.name)) for f in dataclasses.fields(part)}
    # A user's layer may be built from other arguments than its fields. Its stage then checks them.
    takes = inspect.signature(type(part).__init__).parameters
    return type(part)(**fields) if takes.keys() == {"self", *fields} else part


def _follow(node: PyTree, address: Address) -> PyTree:
    for step in address:
        node = node[step] if isinstance(step, int) else getattr(node, step)
    return node


def _law_addresses(spectrum: Spectrum | None, *root: str | int) -> dict[str, Address]:
    if not isinstance(spectrum, PowerLawSpectrum):
        return {}
    return {name: (*root, field) for name, field in _LAW.items()}


def _layer_addresses(layer: AbstractLayer, *root: str | int) -> Iterator[tuple[str, Address]]:
    """A layer's numbers. Those of a layer inside it are its own, and one with any namesake."""
    static = {field.name for field in dataclasses.fields(layer) if field.metadata.get("static")}
    for field, value in vars(layer).items():
        if isinstance(value, AbstractLayer):
            yield from _layer_addresses(value, *root, field)
        elif field not in (*static, "spectrum") and isinstance(value, _NUMBER):
            yield f"feature_{field}" if field in _TAKEN else field, (*root, field)
    for name, address in _law_addresses(
        getattr(layer, "spectrum", None), *root, "spectrum"
    ).items():
        yield f"weight_{name}", address
