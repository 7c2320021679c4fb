"""Reading one cell of a table as a number, however a spreadsheet spelled it."""

import re
import unicodedata
from collections.abc import Iterable

MISSING = frozenset({"", "na", "n/a", "nan", "null", "none", "#n/a", "?", "-"})


def _syntax(mark: str, groupers: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{groupers}]\d{{3}})+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?")


_SYNTAX = {".": _syntax(".", ", '"), ",": _syntax(",", ". '")}
_WORDS = {"true": 1.0, "false": 0.0, "inf": float("inf"), "-inf": float("-inf")}


def plain(text: str) -> str:
    """The text in lower case, with ordinary digits, spaces and minus signs."""
    return unicodedata.normalize("NFKC", text).replace("−", "-").strip().casefold()


def readings(text: str) -> dict[str, float]:
    """The cell's value under each decimal mark with which it is a number."""
    text = plain(text)
    if text in _WORDS:
        return dict.fromkeys(_SYNTAX, _WORDS[text])
    return {
        mark: float(re.sub(rf"[^-+\de{mark}]", "", text).replace(mark, "."))
        for mark, syntax in _SYNTAX.items()
        if syntax.fullmatch(text)
    }


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that the cells prove, if they prove exactly one."""
    proven = {mark for values in map(readings, cells) if len(values) == 1 for mark in values}
    return proven.pop() if len(proven) == 1 else None


def to_number(text: str, mark: str | None) -> float:
    """The cell's value, or a `ValueError` whose message follows the cell's row and column."""
    values = readings(text)
    if mark in values:
        return values[mark]
    if not values:
        missing = plain(text) in MISSING
        raise ValueError("the value is missing" if missing else f"{text!r:.40} is not a number")
    if "," in text and len(set(values.values())) > 1:
        raise ValueError(
            f"{text!r} could be {values['.']:g} or {values[',']:g}; "
            "save numbers with a decimal point and no thousands separator"
        )
    return next(iter(values.values()))
