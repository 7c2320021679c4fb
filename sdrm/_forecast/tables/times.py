"""Reading one cell as a date or a length of time. Cell by cell, pandas reaches any year."""

import functools
import re
from datetime import date
from typing import Any

import pandas as pd

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# pandas would take almost any number or code for a date.
_DATE = re.compile(rf"[12]\d{{7}}(\b|t)|\d{{4}}(\.\d+\.|[-/])\d|\d+[-/]\d{{4}}|.*{_MONTH}.*\d\d")
_IN_ANY_ORDER = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)\b")
# What it cannot read: Mar-21, 14-Mar, 2021Q1, 2021-W10, periods of a week, zones' names, 2021年3月.
_RESPELLED = {
    rf"^({_MONTH})-(\d\d)$": r"1 \1 \2",
    rf"^\d\d?-{_MONTH}$": r"\g<0>-2000",
    r"^(?=.*(\d{4}))(?:\1\W?)?q([1-4])(\W\1)?$": lambda q: f"{q[1]}-{3 * int(q[2]) - 2}",
    r"^\d{4}-w\d\d$": lambda week: str(date.fromisoformat(week[0].upper())),
    r"(?<=-\d\d)/\d{4}-.*| [a-z]{2,3}t$|^\(|\)$|[月월]$|[日일]": "",
    r"[年月년월] ?": "-",
}
_CLOCK = re.compile(r"(\d+):(\d\d|\d+(?=:))(?::([\d.]+))? ?(?:([ap])\.?m\.?)?")


@functools.lru_cache(2**15)  # Each candidate of a forecast reads the column again.
def days(text: str, order: str, earliest: int) -> float:
    """Days since 1970. `order` is that of 3/4/21, whose year is `earliest` at the least."""
    for pattern, spelling in _RESPELLED.items():
        text = re.sub(pattern, spelling, text)
    short = not re.search(r"\d{4}", re.sub(r":[\d:.]+( ?[-+]\d{4})?", "", text))
    if found := _IN_ANY_ORDER.match(text):
        year, month, day = (found[order.index(part) + 1] for part in "ymd")
        text = f"{'20' * short}{year}-{month:0>2}-{day:0>2}{text[found.end() :]}"
    moment: Any = pd.Timestamp(text.upper() if _DATE.match(text) else "no date")
    moment = moment.replace(year=(moment.year - earliest) % 100 + earliest) if short else moment
    # Databases write the first and the last year for "never".
    return moment.timestamp() / 86_400 if 1 < moment.year < 9999 else float("nan")


def seconds(text: str) -> float:
    """A length of time, or the time since midnight."""
    if clock := _CLOCK.fullmatch(re.sub(r"^(?=\d+:\d\d\.)", "0:", text)):  # 3:05.2 has no hours.
        hours = int(clock[1]) % 12 + 12 * (clock[4] == "p") if clock[4] else int(clock[1])
        return 3600 * hours + 60 * int(clock[2]) + float(clock[3] or 0)
    text = re.sub(r"(min|sec|hr)s\b", r"\1", text)
    text = text.upper() if text.startswith("p") else text
    return pd.Timedelta(text if re.search(r"(?i)\d ?[dhmsw]", text) else "no time").total_seconds()
