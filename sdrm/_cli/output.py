"""What a command shows: a table, JSON or CSV on stdout; progress on stderr; a saved plot."""

import contextlib
import json
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import numpy as np

from sdrm._files.reading import reading
from sdrm._files.writing import atomically, check_writable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

PLOT_FORMATS = (".png", ".pdf", ".svg")
MAX_TABLE_ROWS = 200
# What a terminal would act on: control codes but for the new line, and changes of direction.
_CONTROL = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Output:
    """A command's output options. Make it before the work, so that a bad one costs no time."""

    def __init__(
        self, command: str, as_json: bool, as_csv: bool, plot: Path | None, no_plot: bool
    ) -> None:
        if as_json and as_csv:
            raise ValueError("choose one of --json and --csv")
        if plot and no_plot:
            raise ValueError("choose one of --plot and --no-plot")
        if plot is None and not (no_plot or as_json or as_csv):
            plot = Path(f"sdrm-{command}.png")
        if plot is not None:
            if plot.suffix.lower() not in PLOT_FORMATS:
                raise ValueError(f"--plot must end in {', '.join(PLOT_FORMATS)}, got {plot}")
            check_writable(plot)
        self.as_json, self.as_csv, self.plot = as_json, as_csv, plot

    def show(
        self,
        table: "pd.DataFrame",
        *,
        above: Sequence[str] = (),
        below: Sequence[str] = (),
        details: Mapping[str, object] | None = None,
        brief: "pd.DataFrame | None" = None,
    ) -> None:
        """Print the result, after what was read from files.

        Args:
            table: The rows of the CSV, and of the JSON object's "rows".
            above: Sentences for people, printed before the table.
            below: Sentences for people, printed after it.
            details: The JSON object's other entries.
            brief: A shorter table for people, in place of `table`.
        """
        read = reading().report
        if self.as_json:
            entries = {"read": read} if read else {}
            entries |= {**(details or {}), "rows": table.to_dict("records")}
            print(json.dumps(_strict(entries), indent=2, allow_nan=False))
        elif self.as_csv:
            for line in read:
                say(line, file=sys.stderr)
            cells = table.rename(columns=_inert)
            for name in cells.select_dtypes(exclude=["number", "bool"]):
                cells[name] = cells[name].map(_inert)
            say(cells.to_csv(index=False, lineterminator="\n").removesuffix("\n"))
        else:
            parts = [
                "\n".join([*read, *above]),
                _aligned(table if brief is None else brief),
                "\n".join(below),
            ]
            say("\n\n".join(part for part in parts if part))

    def draw(
        self, draw: Callable[["Figure"], object], size: tuple[float, float] = (7, 4.6)
    ) -> None:
        """If a plot is wanted, have `draw` fill a figure of `size` inches, and save it."""
        if self.plot is None:
            return
        from matplotlib.figure import Figure
        from matplotlib.text import Text

        figure = Figure(figsize=size, layout="constrained")
        draw(figure)
        for text in figure.findobj(Text):  # No font has control codes, and SVG forbids them.
            text.set_text(printable(text.get_text()))
        with atomically(self.plot) as draft:
            figure.savefig(draft, format=self.plot.suffix[1:].lower(), dpi=160)
        sys.stdout.flush()
        say(f"Saved the plot to {self.plot}", file=sys.stderr)


def printable(text: str) -> str:
    """The text with each control code spelled out, as in `\\x1b`."""
    return _CONTROL.sub(lambda code: ascii(code[0])[1:-1], text)


def say(*lines: str, file: TextIO | None = None) -> None:
    """Print lines that may hold a user's text."""
    print(printable("\n".join(lines)), file=file)


@contextlib.contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on stderr, if that is a terminal. Call what it yields with (done, total)."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True)
    # Even a disabled bar prints an empty line in Rich 13.
    with bar if console.is_terminal else contextlib.nullcontext():
        task = bar.add_task(escape(printable(description)), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def number(value: float) -> str:
    """A number as people read it: counts in full, and the rest to four significant digits."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


def _aligned(table: "pd.DataFrame") -> str:
    if table.empty:
        return ""
    from rich.cells import cell_len

    shown = table.head(MAX_TABLE_ROWS)
    columns = []
    for name, values in shown.items():
        cells = [_cell(value) for value in (name, *values)]
        width = max(map(cell_len, cells))
        cells.insert(1, "-" * width)
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        pairs = zip(gaps, cells, strict=True)
        columns.append([gap + c if values.dtype.kind in "fiu" else c + gap for gap, c in pairs])
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    if len(table) > len(shown):
        lines.append(f"... and {len(table) - len(shown):,} more rows: --csv or --json gives all.")
    return "\n".join(lines)


def _cell(value: object) -> str:
    if isinstance(value, float | int | np.number) and not isinstance(value, bool):
        return "-" if np.isnan(value) else number(float(value))
    return "".join(c if c.isprintable() else " " for c in str("-" if value is None else value))


def _inert(value: object) -> object:
    """Text that a spreadsheet would run as a formula, marked as text."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value


def _strict(value: object) -> object:
    """Plain JSON values. NaN is null; infinity is a string that JavaScript and Python can parse."""
    if tolist := getattr(value, "tolist", None):
        value = tolist()
    if isinstance(value, Mapping):
        return {str(key): _strict(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(entry) for entry in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return str(value) if isinstance(value, Path) else value
