"""The shapes in which trackers export their curves, brought to one row for each run and step."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from sdrm._files.reading import reading
from sdrm._files.table import Table, listing, match
from sdrm._forecast.tables.nested import spread

# TensorBoard's JSON, and a file of MLflow's `metrics` folder, begin with the time and name nothing.
_UNNAMED = {".json": ["time", "step", "value"], "": ["time", "value", "step"]}
_SPLIT = r"(?i)(?:^|[\W_])(train|val|valid|validation|eval|dev|test)(?:ing)?$"


def tidied(table: Table, flagged: Sequence[str], guess: Callable[[list[str]], str | None]) -> Table:
    """`flagged` holds the names that flags give, and `guess` finds the loss among some names."""
    frame, names = spread(table.frame), _UNNAMED.get(table.path.suffix)
    if names and not flagged and table.names == ["1", "2", "3"] and table.values("1").min() > 1e9:
        return replace(table, frame=frame.set_axis(names, axis=1), named=True)
    table = replace(table, frame=frame if " - " in "".join(flagged) else _stacked(frame))
    value, metric = match(table.names, "value"), match(table.names, "metric", "key", "tag")
    if value and metric and table.share_of_words(metric) and not match([value], *flagged):
        metrics = [*table.text(metric).unique()]
        if not (loss := match(metrics, *flagged) or guess(metrics)):
            raise ValueError(f"{table.path}: choose one of {listing(metrics)} with --loss")
        table = replace(table, frame=table.frame.rename(columns={value: loss}))
        table = table.rows(table.text(metric) == loss)
    for name in (n for n in table.names if table.share_of_words(n) and not match([n], *flagged)):
        splits = table.text(name).str.extract(_SPLIT)[0].str.lower()
        if splits.notna().all() and "train" in {*splits} != {"train"}:
            kept = min({*splits}, key=lambda split: (split == "train", split == "test", split))
            reading().report.append(f"Kept the rows in which {name!r} says {kept!r}.")
            table = table.rows(splits == kept)
    return table


def _stacked(frame: pd.DataFrame) -> pd.DataFrame:
    """A chart of Weights & Biases has its axis, then `RUN - METRIC` with the bounds of each."""
    runs = {}
    for name in frame.columns:
        if (found := re.fullmatch("(.+) - (?!_step)(.+)", name)) and f"{name}__MIN" in frame:
            runs.setdefault(found[1], {})[found[2]] = frame[name]
    parts = [pd.DataFrame(metrics).dropna(how="all").assign(run=r) for r, metrics in runs.items()]
    return pd.concat([frame.iloc[:, :1].join(p, how="right") for p in parts]) if runs else frame
