"""Options that several commands share, and the syntax of a range of numbers."""

import dataclasses
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import typer

MAX_RANGE = 10**6
DEFAULT_COUNT = 13

RANGE_SYNTAX = (
    "A RANGE is a number, a list such as `16,32,64`, `START:STOP[:COUNT]` for log-spaced values, "
    "or `START:STOP:COUNT:lin` for evenly spaced ones."
)


def option(*flags: str, help: str, panel: str | None = None, metavar: str | None = None):
    """A typer option, for use inside `Annotated`."""
    return typer.Option(*flags, help=help, rich_help_panel=panel, metavar=metavar)


AsJson = Annotated[bool, option("--json", help="Print JSON instead of a table.", panel="Output")]
AsCsv = Annotated[bool, option("--csv", help="Print CSV instead of a table.", panel="Output")]
Plot = Annotated[
    Path | None,
    option(
        "--plot",
        help="Where to save the plot (.png, .pdf or .svg). Beside a table, the default is "
        "sdrm-COMMAND.png.",
        panel="Output",
        metavar="FILE",
    ),
]
NoPlot = Annotated[bool, option("--no-plot", help="Save no plot.", panel="Output")]
Seed = Annotated[
    int, typer.Option("--seed", help="Seed of the random draws.", min=0, max=2**32 - 1)
]

Target = Annotated[
    list[str] | None,
    option(
        "--target",
        help="The column to predict, by name or position from 1; repeat it for several. By "
        "default, one named y, target, label or class, or else the last.",
        panel="Data set",
        metavar="COLUMN",
    ),
]
Drop = Annotated[
    list[str] | None,
    option(
        "--drop",
        help="A column to leave out, such as an ID; repeat it for several.",
        panel="Data set",
        metavar="COLUMN",
    ),
]
Classes = Annotated[
    bool,
    option("--classes", help="Read a numeric target as class labels.", panel="Data set"),
]
Centre = Annotated[
    bool,
    option("--centre", "--center", help="Subtract each column's mean first.", panel="Data set"),
]


@dataclasses.dataclass
class FileOptions:
    """What settles a file that can be read in two ways. Every command takes these."""

    header: Annotated[
        bool | None,
        typer.Option(
            "--header/--no-header",
            help="Whether a file's first row names its columns.",
            rich_help_panel="Files",
            show_default=False,
        ),
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None,
        option("--decimal", help="A file's decimal mark, as in 1.234 or 1,234.", panel="Files"),
    ] = None
    keep_na: Annotated[
        bool, option("--keep-na", help="Read NA or null among labels as a label.", panel="Files")
    ] = False


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command with each dataclass parameter spread into one option for each of its fields."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, type] = {
        p.name: p.annotation for p in own if hasattr(p.annotation, "__dataclass_fields__")
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    spread = [
        member.replace(kind=member.KEYWORD_ONLY)
        for parameter in own
        for member in members.get(parameter.name, {"": parameter}).values()
    ]

    def gather(**options: object) -> None:
        for name, group in groups.items():
            options[name] = group(**{field: options.pop(field) for field in members[name]})
        command(**options)

    gather.__name__, gather.__doc__ = command.__name__, command.__doc__
    gather.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    gather.__dict__["__signature__"] = inspect.Signature(spread)
    return gather


def parse_range(flag: str, text: str, *, whole: bool = False) -> np.ndarray:
    """The distinct numbers of a RANGE, in the order given.

    With `whole`, the values between START and STOP are rounded, as sizes should be.
    """
    values = np.concatenate([_span(flag, part.strip(), whole) for part in text.split(",")])
    _, first = np.unique(values, return_index=True)
    return values[np.sort(first)]


def _span(flag: str, text: str, whole: bool) -> np.ndarray:
    linear = text.lower().endswith(":lin")
    try:
        numbers = [float(piece) for piece in text.split(":")[: -1 if linear else None]]
        if np.isnan(numbers).any():
            raise ValueError
        # In "1,000" the second item is 000: reading it as the list [1, 0] would mislead.
        if len(numbers) == 1 and not (text.isdigit() and text.startswith("0") and text != "0"):
            return np.array(numbers)
        start, stop, count = [*numbers, DEFAULT_COUNT] if len(numbers) == 2 else numbers
    except ValueError:
        syntax = RANGE_SYNTAX.replace("`", "")
        raise ValueError(f"{flag}: cannot read {text!r}. {syntax}") from None
    if not 2 <= count <= MAX_RANGE or count % 1:
        raise ValueError(f"{flag}: COUNT must be a whole number from 2 to {MAX_RANGE:,} in {text}")
    if not np.isfinite([start, stop]).all():
        raise ValueError(f"{flag}: START and STOP must be finite in {text}")
    if not linear and min(start, stop) <= 0:
        raise ValueError(
            f"{flag}: a log-spaced range needs positive ends, got {text}; "
            "list zero apart, as in 0,1e-6:1, or end the range with :lin"
        )
    values = (np.linspace if linear else np.geomspace)(start, stop, int(count))
    # Dropping the last digits makes the decades exact, and the same on every machine.
    return values.round() if whole else np.array([float(f"{value:.14g}") for value in values])
