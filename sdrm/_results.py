"""What all gridded results share: a readable summary, and conversion to pandas and xarray."""

import dataclasses
from typing import TYPE_CHECKING, Generic, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from sdrm._backend.rules import AnyArray, Numbers, is_traced

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class AbstractResult(eqx.Module):
    """A result whose array fields broadcast to one grid of points."""

    def _columns(self) -> dict[str, Array | np.ndarray]:
        """The named arrays to print and export: by default, every array field."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {
            name: value
            for name, value in values.items()
            if isinstance(value, jax.Array | np.ndarray) and not name.startswith("_")
        }

    def _gridded(self) -> dict[str, np.ndarray]:
        columns = self._columns()
        return dict(zip(columns, np.broadcast_arrays(*columns.values()), strict=True))

    def _remarks(self) -> list[str]:
        """Sentences to print beneath the summary."""
        return []

    def to_pandas(self) -> "pd.DataFrame":
        """One row per point of the grid, in row-major order, and one column per field."""
        import pandas as pd

        return pd.DataFrame({name: values.ravel() for name, values in self._gridded().items()})

    def to_xarray(self, **coords: Numbers) -> "xr.Dataset":
        """One variable per field. Name the axes in order, as in `to_xarray(width=N, samples=P)`."""
        import xarray as xr

        columns = self._gridded()
        shape = next(iter(columns.values())).shape
        if coords and tuple(np.size(values) for values in coords.values()) != shape:
            sizes = {name: np.size(values) for name, values in coords.items()}
            raise ValueError(f"coords must match the result's shape {shape}, got {sizes}")
        dims = list(coords) or [f"dim_{axis}" for axis in range(len(shape))]
        return xr.Dataset(
            {name: (dims, values) for name, values in columns.items() if name not in coords},
            coords={name: np.ravel(values) for name, values in coords.items()},
        )

    def __repr__(self) -> str:
        if is_traced(self) or not self._columns():
            return eqx.tree_pformat(self)
        columns = self._columns()
        shape = np.broadcast_shapes(*(np.shape(values) for values in columns.values()))
        pad = max(map(len, columns))
        lines = [f"{name:<{pad}}  {_brief(np.asarray(v))}" for name, v in columns.items()]
        title = type(self).__name__ + (f" of shape {shape}" if shape else "")
        return "\n  ".join([title, *lines, *self._remarks()])


def _brief(values: np.ndarray) -> str:
    if values.size <= 6:
        return "  ".join(f"{float(value):.6g}" for value in values.ravel())
    known = values[~np.isnan(values)]
    return f"{float(known.min()):.6g} to {float(known.max()):.6g}" if known.size else "nan"


Fields = TypeVar("Fields", bound=AbstractResult)


class AbstractTrials(AbstractResult, Generic[Fields]):
    """The `mean` and the `stderr` of each field over `trials` independent trials."""

    mean: Fields
    stderr: Fields
    trials: int = eqx.field(static=True)

    def _columns(self) -> dict[str, Array | np.ndarray]:
        stderr = {f"{name}_stderr": values for name, values in self.stderr._columns().items()}
        return super()._columns() | self.mean._columns() | stderr


def mean_and_stderr(values: AnyArray) -> tuple[Array, Array]:
    """Over the trials, along the first axis. One trial has a standard error of NaN."""
    mean, count = values.mean(0), len(values)
    return mean, (((values - mean) ** 2).sum(0) / (count * (count - 1))) ** 0.5
