"""Inputs with independent entries and a linear teacher, seen through random layers."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.arguments import replaced
from sdrm._backend.arithmetic import divide_or, safe_sqrt
from sdrm._backend.operations import matmul
from sdrm._backend.rules import is_traced
from sdrm._model.layers import AbstractLayer, DrawnLayer
from sdrm._model.stages import LayerInputs
from sdrm._numerics.samplers import Sampler, gaussian
from sdrm._ridge.solve import Design
from sdrm._simulation.padding import can_be_padded, narrower, padded_draw
from sdrm._simulation.problem import AbstractProblem, Errors, residuals


class Rows(NamedTuple):
    """Inputs in the covariance's eigenbasis, and their clean labels."""

    inputs: Float[Array, "rows dim"]
    clean: Float[Array, " rows"]


class Data(NamedTuple):
    rows: Rows
    noise: Float[Array, " rows"]
    key: keys.Key  # of the noise that layers add to these rows


class Features(NamedTuple):
    layers: list[DrawnLayer]
    # The variance that the modes beyond `dim` add to the first layer's pre-activations.
    tail: Float[Array, " width"] | None
    word: int | Array  # tells these features' noise from another draw's
    tests: Rows | None  # the test set through the layers, if any is nonlinear
    filled: Int[Array, "layers 2"] | None = None


class LayeredProblem(AbstractProblem[Rows | None, Data, Features]):
    """A task by its leading modes. `hidden_trace` is None unless a power law has more."""

    spread: Float[Array, " dim"]
    teacher: Float[Array, " dim"]  # on inputs of unit variance
    hidden_trace: Float[Array, ""] | None
    layers: tuple[AbstractLayer, ...]
    entering: tuple[LayerInputs, ...]
    shapes: tuple[tuple[int, int], ...] = eqx.field(static=True)
    entries: Sampler = eqx.field(static=True)
    test_samples: int = eqx.field(static=True)  # zero for a linear model, whose error is exact
    # The layers' own shapes, if `shapes` holds padded ones.
    filled: Int[Array, "layers 2"] | None = eqx.field(default=None, kw_only=True)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(width for _, width in self.shapes)

    def widened(self, widths: tuple[int, ...]) -> Self:
        shapes = tuple(itertools.pairwise((len(self.spread), *widths)))
        if not all(map(can_be_padded, self.layers, self.entering, self.shapes, shapes)):
            return self
        return replaced(self, shapes=shapes, filled=np.array(self.shapes, np.int32))

    @property
    def _is_kernel(self) -> bool:
        """Whether the fit sees the modes beyond `dim` itself, as a diagonal in its Gram matrix."""
        return self.hidden_trace is not None and not self.layers

    def draw_tests(self, key: keys.Key) -> Rows | None:
        return self._rows(key, self.test_samples) if self.test_samples else None

    def draw_data(self, key: keys.Key, tests: Rows | None) -> Data:
        input_key, tail_key, label_key, own_key = keys.split(key, 4)
        inputs, clean = self._rows(input_key, len(self.mixing))
        # Power that no input carries is noise to the fit.
        hidden = safe_sqrt(self.unseen)
        if is_traced(hidden) or hidden:
            clean = clean + hidden * gaussian(tail_key, clean.shape, clean.dtype)
        return Data(Rows(inputs, clean), gaussian(label_key, clean.shape, clean.dtype), own_key)

    def draw_features(self, key: keys.Key, tests: Rows | None) -> Features:
        weight_key, noise_key = keys.split(key)
        layers = [self._layer(keys.fold_in(weight_key, i), i) for i in range(len(self.layers))]
        tail = None
        if self.hidden_trace is not None and layers:
            tail = self.hidden_trace * xp.mean(layers[0].matrix ** 2, 0)
        features = Features(layers, tail, keys.word(key), None, self.filled)
        if tests is None:
            return features
        outputs, _ = _forward(features, tests.inputs, noise_key)
        return features._replace(tests=Rows(outputs, tests.clean))

    def design(self, data: Data, features: Features) -> tuple[Design, Array | None]:
        scales, key = self.row_scales, keys.fold_in(data.key, features.word)
        outputs, stray = _forward(features, data.rows.inputs, key, data.noise, self.present)
        matrix, labels = outputs * scales, xp.stack([data.rows.clean, data.noise], -1) * scales
        if self._is_kernel and self.hidden_trace is not None:
            matrix = matmul(matrix, matrix.T) + self.hidden_trace * xp.diag(scales[:, 0] ** 2)
        return Design(matrix, labels, self._is_kernel, self.present), stray

    def errors(self, coefficients: Array, data: Data, features: Features) -> Errors:
        weights = coefficients.reshape(len(coefficients), -1)
        if self._is_kernel:
            weights = matmul(data.rows.inputs.T, weights * self.row_scales)
        private = [weights[:0]]
        if (tests := features.tests) is not None:
            shared = residuals(matmul(tests.inputs, weights), tests.clean) / len(tests.clean) ** 0.5
        else:
            # A linear model's error is exact, from its weights carried back to the inputs.
            for index, layer in reversed(list(enumerate(features.layers))):
                variances = (layer.noise, None if index else features.tail)
                private += [safe_sqrt(v)[..., None] * weights for v in variances if v is not None]
                weights = matmul(layer.matrix, weights)
            shared = residuals(self.spread[:, None] * weights, self.teacher)
        return Errors(shared, xp.concatenate(private).reshape(-1, *coefficients.shape[1:]))

    def _rows(self, key: keys.Key, count: int) -> Rows:
        white = self._entries(key, (count, len(self.spread)), self.spread.dtype)
        return Rows(white * self.spread, matmul(white, self.teacher))

    def _entries(self, key: keys.Key, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return xp.asarray(self.entries(key, shape, dtype))

    def _layer(self, key: keys.Key, index: int) -> DrawnLayer:
        layer, arguments = self.layers[index], (self.shapes[index], self.entering[index])
        if self.filled is None:
            drawn = layer.draw(key, *arguments, self._entries)
        else:
            drawn = padded_draw(layer, key, *arguments, self._entries, self.filled[index])
        matrix, noise, activation = drawn
        dtype = self.spread.dtype
        noise = None if noise is None else xp.asarray(noise, dtype)
        return DrawnLayer(xp.asarray(matrix, dtype), noise, activation)


def _forward(
    features: Features,
    rows: Array,
    key: keys.Key,
    probe: Float[Array, " rows"] | None = None,
    present: Array | None = None,
) -> tuple[Array, Array | None]:
    """The rows through the layers; and `probe` times the part that is not linear in the inputs."""
    stray = None
    probe = None if probe is None or present is None else xp.where(present, probe, 0)
    for index, layer in enumerate(features.layers):
        tail_key, noise_key = keys.split(keys.fold_in(key, index))
        rows = matmul(rows, layer.matrix)
        width = None if features.filled is None else features.filled[index, 1]
        normal = functools.partial(narrower, gaussian, width, shape=rows.shape, dtype=rows.dtype)
        stray = None if stray is None else matmul(stray, layer.matrix)
        if index == 0 and features.tail is not None:
            rows = rows + safe_sqrt(features.tail) * normal(tail_key)
        if layer.activation is not None:
            before, rows = rows, _activated(layer.activation, rows)
            if probe is not None and present is not None:
                real = xp.where(present[:, None], before, 0)
                slope = divide_or(xp.sum(real * rows), xp.sum(real**2), 0.0)
                linear = matmul(probe, before) - (0 if stray is None else stray)
                stray = matmul(probe, rows) - slope * linear
        if layer.noise is not None:
            noise = safe_sqrt(layer.noise) * normal(noise_key)
            rows = rows + noise
            if probe is not None:
                stray = matmul(probe, noise) + (0 if stray is None else stray)
    return rows, stray


def _activated(activation: Callable[[Array], Array], rows: Array) -> Array:
    if is_traced(rows):
        return xp.asarray(activation(rows), rows.dtype)
    # An activation is JAX code, whose every operation compiles once for each shape.
    extra = max(256, 1 << (len(rows) - 1).bit_length()) - len(rows)
    padded = xp.concatenate([rows, xp.zeros((extra, rows.shape[1]), rows.dtype)]) if extra else rows
    return xp.asarray(activation(padded), rows.dtype)[: len(rows)]
