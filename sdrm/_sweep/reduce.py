"""Reducing a chunk's fields over whole axes, on the device."""

from collections.abc import Sequence
from typing import Literal

from jaxtyping import Array

from sdrm._backend import namespace as xp

Reduction = Literal["best", "min", "max", "mean"]
REDUCTIONS = ("best", "min", "max", "mean")


def reduced(
    fields: dict[str, Array], axes: dict[str, Array], reductions: Sequence[tuple[str, str]]
) -> dict[str, Array]:
    """The fields, which have one dimension for each of `axes`, after each reduction in turn."""
    names = list(axes)
    for name, how in reductions:
        axis = names.index(name)
        names.remove(name)
        if how == "best":
            fields = _best(fields, name, axes[name], axis)
        else:
            # A flag or a status holds if it does anywhere along the axis.
            fields = {
                field: getattr(values, how if values.dtype.kind == "f" else "max")(axis)
                for field, values in fields.items()
            }
    return fields


def _best(fields: dict[str, Array], name: str, values: Array, axis: int) -> dict[str, Array]:
    error = fields["test_error"]
    # An infinite error is still an answer, so it beats a failed point.
    ranked = xp.where(xp.isnan(error), xp.inf, xp.minimum(error, xp.finfo(error.dtype).max))
    index = xp.argmin(ranked, axis, keepdims=True)
    chosen = {
        field: xp.take_along_axis(grid, index, axis).squeeze(axis) for field, grid in fields.items()
    }
    best = xp.where(xp.isnan(chosen["test_error"]), xp.nan, values[index.squeeze(axis)])
    at_edge = (best == values.min()) | (best == values.max())
    return chosen | {f"best_{name}": best, f"best_{name}_at_edge": at_edge}
