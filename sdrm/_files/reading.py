"""What the user said about how files are written, and what a command made of those it read."""

import dataclasses
from contextvars import ContextVar


@dataclasses.dataclass
class Reading:
    """`None` leaves the header or the decimal mark to the file. Readers add lines to `report`."""

    header: bool | None = None
    decimal: str | None = None
    keep_na: bool = False
    report: list[str] = dataclasses.field(default_factory=list)


READING: ContextVar[Reading] = ContextVar("reading")


def reading() -> Reading:
    """That of the running command, or a blank one outside any."""
    return READING.get(Reading())
