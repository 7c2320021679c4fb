"""The table and the plot of `sdrm curve`."""

import itertools
import warnings
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from sdrm._cli.curve.results import MAX_CURVES, Curves
from sdrm._cli.output import Output, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def show_curves(output: Output, curves: Curves, decompose: bool) -> None:
    """Print a row for each point: every field for programs, and the main ones for people."""
    theory, kind = curves.theory, curves.fit_kind
    if curves.fits is not None:
        mean, stderr = curves.fits["test_error"], curves.fits["test_error_stderr"]
        theory = theory.assign({kind: mean, f"{kind}_stderr": stderr})
    axes = [*_others(curves), curves.along]
    table = theory.to_dataframe(axes).reset_index()
    table = table.filter([*dict.fromkeys([*axes, *curves.problem.values, *table.columns])])

    fields = ["ridge", "test_error", "train_error", "dof1"]
    if decompose:
        terms = [name for name in table if name == "bias" or str(name).startswith("var_")]
        fields = [
            "ridge",
            "test_error",
            *(name for name in terms if np.any(table[name].to_numpy())),
        ]
    brief = table.filter([*dict.fromkeys([*axes, *(name for name in fields if name in theory)])])
    if "ridge" not in axes and "ridge" in curves.problem.values:
        brief = brief.drop(columns="ridge")
    below = []
    if curves.fits is not None:
        gaps = table["test_error"] / table[kind] - 1
        brief = brief.assign(
            **{kind: table[kind], "±": table[f"{kind}_stderr"]},
            gap=[f"{gap:+6.1%}" if np.isfinite(gap) else "" for gap in gaps],
        )
        where = "random subsets, tested on the other rows" if kind == "measured" else "fresh draws"
        below = [
            f"{kind}: the mean test error of {curves.trials} real fits to {where}.",
            "±: its standard error. gap: how far the theory is from it.",
        ]
    above = [*curves.problem.summary, *filter(None, [_fixed(curves)])]
    output.show(table, brief=brief, above=above, below=below, details={"model": " ".join(above)})


def _others(curves: Curves) -> list[str]:
    """The axes that tell one curve from another."""
    return [str(name) for name in curves.theory["test_error"].dims if name != curves.along]


def _fixed(curves: Curves) -> str:
    values = curves.problem.values
    parts = [f"{name} {number(float(value))}" for name, value in values.items() if not value.ndim]
    if not values.keys() & {"ridge", "sklearn_alpha"}:
        parts.append("the optimal ridge")
    return f"With {', '.join(parts)}." if parts else ""


def draw_curves(output: Output, curves: Curves, decompose: bool) -> None:
    """Save lines with the real fits as points; or stacks of variances; or, for many, a heat map."""
    if output.plot is None:
        return
    others = {name: curves.theory[name].values for name in _others(curves)}
    picks = [dict(zip(others, p, strict=True)) for p in itertools.product(*others.values())]
    title = f"{curves.problem.summary[0]} {_fixed(curves)}"
    if len(picks) > MAX_CURVES and len(others) == 1 and not decompose and _is_finite(curves):
        return output.draw(lambda figure: _heat_map(figure, curves, title))
    if len(picks) > MAX_CURVES:
        warnings.warn(f"the plot shows {MAX_CURVES} of the {len(picks):,} curves", stacklevel=1)
        picks = [picks[round(i)] for i in np.linspace(0, len(picks) - 1, MAX_CURVES)]
    if not decompose:
        return output.draw(lambda figure: _lines(figure, curves, picks, title))
    columns = min(len(picks), 3 - (len(picks) == 4))
    rows = -(-len(picks) // columns)
    size = (2.5 + 4.5 * columns, 1 + 3.6 * rows)
    output.draw(lambda figure: _stacks(figure, curves, picks, title, (rows, columns)), size)


def _is_finite(curves: Curves) -> bool:
    theory = curves.theory["test_error"]
    return all(np.isfinite(theory[name]).all() for name in theory.dims) and bool(
        np.isfinite(theory).any()
    )


def _label(pick: dict[str, float]) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in pick.items())


def _rows(values: xr.DataArray, picks: list[dict[str, float]]) -> np.ndarray:
    return np.array([values.sel(pick).values for pick in picks])


def _lines(figure: "Figure", curves: Curves, picks: list[dict[str, float]], title: str) -> None:
    from sdrm.plot import learning_curve

    ax, fits = figure.add_subplot(), curves.fits
    if fits is not None:
        marker = {"marker": "o", "linestyle": "", "color": "0.3", "mfc": "white", "ms": 4.5}
        ax.plot([], [], label=f"{curves.fit_kind}, mean of {curves.trials} fits", **marker)
    learning_curve(
        curves.smooth[curves.along],
        _rows(curves.smooth["test_error"], picks),
        measured=None if fits is None else _rows(fits["test_error"], picks),
        stderr=None if fits is None else _rows(fits["test_error_stderr"], picks),
        measured_at=curves.theory[curves.along],
        label=[_label(pick) or "theory" for pick in picks],
        xlabel=curves.along,
        title=title,
        ax=ax,
    )


def _heat_map(figure: "Figure", curves: Curves, title: str) -> None:
    from sdrm.plot import heat_map

    (other,) = _others(curves)
    grid = curves.theory["test_error"].transpose(other, curves.along)
    names = {"xlabel": curves.along, "ylabel": other, "title": title}
    heat_map(grid[curves.along], grid[other], grid, ax=figure.add_subplot(), **names)


def _stacks(
    figure: "Figure",
    curves: Curves,
    picks: list[dict[str, float]],
    title: str,
    panels: tuple[int, int],
) -> None:
    from sdrm.plot import stacked_variances

    for position, pick in enumerate(picks, 1):
        stacked_variances(
            curves.smooth[curves.along],
            curves.smooth.sel(pick),
            xlabel=curves.along,
            title=_label(pick) or title,
            ax=figure.add_subplot(*panels, position),
        )
