"""Layers drawn into wider matrices, so that several widths share a program and keep their draws."""

import functools

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Int

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.dispatch import eager
from sdrm._model.layers import AbstractLayer, DrawnLayer
from sdrm._model.stages import LayerInputs
from sdrm._numerics.samplers import Sampler, gaussian


def narrower(
    sampler: Sampler, columns: Array | None, key: keys.Key, shape: tuple[int, ...], dtype: DTypeLike
) -> Array:
    """A matrix whose first `columns` are what the sampler gives a matrix of only that many."""
    if columns is None or len(shape) != 2:
        return sampler(key, shape, dtype)
    row = xp.asarray(sampler(key, (shape[0] * shape[1],), dtype))
    return row[xp.arange(shape[0])[:, None] * columns + xp.arange(shape[1])]


def padded_draw(
    layer: AbstractLayer,
    key: keys.Key,
    shape: tuple[int, int],
    inputs: LayerInputs,
    entries: Sampler,
    filled: Int[Array, "2"],
) -> DrawnLayer:
    """The layer's draw of shape `filled`, in the corner of zeros of shape `shape`."""
    sampler = functools.partial(narrower, entries, filled[1])
    matrix, noise, activation = layer.draw(key, shape, inputs, sampler)
    rows, columns = (xp.arange(side) < filled[axis] for axis, side in enumerate(shape))
    return DrawnLayer(
        xp.where(rows[:, None] & columns, matrix, 0),
        None if noise is None else xp.where(columns, noise, 0),
        None if activation is None else lambda z: xp.where(columns, activation(z), 0),
    )


@eager
def can_be_padded(
    layer: AbstractLayer, inputs: LayerInputs, own: tuple[int, int], shape: tuple[int, int]
) -> bool:
    """Whether `padded_draw` is right for a concrete layer, which one draw of each kind shows."""
    key, (rows, columns) = keys.ANY, own
    with jax.ensure_compile_time_eval():
        exact = layer.draw(key, own, inputs, gaussian)
        try:
            padded = padded_draw(layer, key, shape, inputs, gaussian, xp.asarray(own))
        except (TypeError, ValueError):
            return False
        pairs = [(exact.matrix, padded.matrix[:rows, :columns])]
        if exact.noise is not None and padded.noise is not None:
            pairs.append((exact.noise, padded.noise[:columns]))
        if exact.activation is not None and padded.activation is not None:
            z = gaussian(key, (2, shape[1]), padded.matrix.dtype)
            pairs.append((exact.activation(z[:, :columns]), padded.activation(z)[:, :columns]))
    return all(np.allclose(a, b, rtol=1e-5, atol=1e-6 * np.abs(a).max()) for a, b in pairs)
