"""Reading one cell of a table as a number, however a spreadsheet spelled it."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Iterable

GAPS = frozenset({"", "na", "n/a", "<na>", "nan", "nat", "null", "?", "#n/a", "#div/0!", "#value!"})
MISSING = GAPS | {"none", "-"}  # Among words, these two name real classes.
POWERS = {"": 0, "%": -2, "k": 3, "m": 6, "b": 9, "bn": 9, "t": 12}

_CURRENCIES = "usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sgd|hkd|brl|mxn|sek|nok|dkk|pln|kr|rs|zł"
_MONEY = re.compile(rf" ?(?:(?:\b(?:us|r|c|au?|hk|nz))?[$£¥₠-⃀元円]|\b(?:{_CURRENCIES})\b\.?) ?")
_AMOUNT = re.compile(rf"(.*?) ?({'|'.join(POWERS)})")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")  # As accountants write it.
_WORDS = {"true": "1", "false": "0", "inf": "inf", "-inf": "-inf", "infinity": "inf"}
_SYNTAX = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9](?:\d{{0,2}}(?:[{groupers}]\d{{3}})+|\d?(?:,\d\d)+,\d{{3}}))"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"
    )
    for mark, groupers in ((".", ", '’"), (",", ". '’"))
}


def plain(text: str) -> str:
    """The text in lower case, with ordinary digits, spaces and minus signs."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").casefold().split())


@functools.lru_cache(2**15)  # Each question about a file's first rows reads them all.
def readings(text: str) -> dict[str, float]:
    """The cell's value under each decimal mark with which it is a number."""
    text = plain(text)
    if text in _WORDS:
        return dict.fromkeys(_SYNTAX, float(_WORDS[text]))
    bare = _MONEY.sub("", text)
    if bare == "-" != text:  # Excel's accounting format writes zero as "$ -".
        bare = "0"
    elif negative := _NEGATIVE.fullmatch(bare):
        bare = f"-{negative[1] or negative[2]}"
    digits, suffix = amount.groups() if (amount := _AMOUNT.fullmatch(bare)) else ("", "")
    power = f"e{POWERS[suffix]}" if suffix else ""
    values = {
        mark: float(re.sub(rf"[^-+\de{mark}]", "", digits).replace(mark, ".") + power)
        for mark, syntax in _SYNTAX.items()
        if syntax.fullmatch(digits) and digits.count(mark) < 2 and not (power and "e" in digits)
    }
    usual = "." if text.lstrip("-(")[:1] in "$£" else "," if text.endswith(" €") else None
    return {usual: values[usual]} if usual and len(set(values.values())) > 1 else values


def decimal_mark(cells: Iterable[str], doubted: str) -> str | None:
    """The mark that the cells prove. With no proof, a point, unless a `doubted` mark is unclear."""
    found = {cell: readings(cell) for cell in set(cells)}
    proven = {mark for values in found.values() if len(values) == 1 for mark in values}
    unclear = "".join(cell for cell, values in found.items() if len(set(values.values())) > 1)
    if len(proven) == 1:
        return proven.pop()
    return None if set(doubted) & set(unclear) else "."


def to_number(text: str, mark: str | None) -> float | None:
    """The cell's value: NaN for a gap, `None` for a word, and a `ValueError` if it is unclear."""
    if mark == "." and "_" not in text:
        with contextlib.suppress(ValueError):  # The common case, twenty times as fast.
            return float(text)
    values = readings(text)
    if mark not in values and len(set(values.values())) > 1:
        raise ValueError(
            f"{text!r} could be {values['.']:g} or {values[',']:g}; "
            "give --decimal point or --decimal comma"
        )
    if not values:
        return float("nan") if plain(text) in MISSING else None
    return values[mark] if mark in values else next(iter(values.values()))
