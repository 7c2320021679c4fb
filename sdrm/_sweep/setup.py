"""A task with its layers, and a name for each number in them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax

from sdrm._model.layers import AbstractLayer
from sdrm._model.spectrum import PowerLawSpectrum, Spectrum
from sdrm._model.task import PowerLawTarget, Task

# Where a number sits in a `Setup`: attribute names, and positions in `features`.
Address = tuple[str | int, ...]

_LAW = {"exponent": "exponent", "scale": "scale", "dim": "size"}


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
            for name, address in _layer_addresses(layer, "features", index).items():
                found.setdefault(name, []).append(address)
                if len(self.features) > 1:
                    found[f"{name}_{index + 1}"] = [address]
        return found

    def names(self) -> dict[Address, str]:
        """Each number's own name, which is the later one where two reach it."""
        return {own[0]: name for name, own in self.addresses().items() if len(own) == 1}

    def read(self, address: Address) -> Any:
        """The number at an address."""
        return _follow(self, address)

    def at(self, values: Mapping[str, Any]) -> "Setup":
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


def _rebuilt(part: Any) -> Any:
    if isinstance(part, PowerLawSpectrum):
        return Spectrum.power_law(part.exponent, part.size, scale=part.scale)
    if not isinstance(part, Task | AbstractLayer):
        return part
    return type(part)(**{f.name: _rebuilt(getattr(part, f.name)) for f in dataclasses.fields(part)})


def _follow(node: Any, address: Address) -> Any:
    for step in address:
        node = node[step] if isinstance(step, int) else getattr(node, step)
    return node


def _law_addresses(spectrum: Spectrum | None, *root: str | int) -> dict[str, Address]:
    if not isinstance(spectrum, PowerLawSpectrum):
        return {}
    return {name: (*root, field) for name, field in _LAW.items()}


def _layer_addresses(layer: AbstractLayer, *root: str | int) -> dict[str, Address]:
    found = {
        "feature_noise" if field == "noise" else field: (*root, field)
        for field, value in vars(layer).items()
        if field != "spectrum" and (value is None or isinstance(value, jax.Array))
    }
    law = _law_addresses(getattr(layer, "spectrum", None), *root, "spectrum")
    return found | {f"weight_{name}": address for name, address in law.items()}
