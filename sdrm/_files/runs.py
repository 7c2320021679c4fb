"""A table of training runs: which columns hold the sizes, the loss and the groups."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdrm._files.table import Table, listing, read_table

FLOP_PER_PARAM_TOKEN = 6
MAX_GROUPS = 200

# What each column is called when no flag names it, apart from letter case and punctuation.
_ALIASES = {
    "loss": "loss final_loss val_loss validation_loss test_loss eval_loss test_error error L",
    "params": "params parameters n_params num_params model_size width N",
    "tokens": "tokens n_tokens num_tokens training_tokens samples seen_examples dataset_size D",
    "flop": "flop flops training_flop training_flops compute C",
    "size": "size steps step x",
}


class Group(NamedTuple):
    """The runs of one fit, with their row numbers in the file."""

    name: str | None
    sizes: dict[str, np.ndarray]
    loss: np.ndarray
    rows: np.ndarray


class RunTable(NamedTuple):
    """`columns` maps each role that is used to the file's name for it."""

    columns: dict[str, str]
    groups: list[Group]
    left_out: int


def read_runs(
    path: Path, chosen: Mapping[str, str | None], group_by: Sequence[str], max_loss: float
) -> RunTable:
    """The runs with a loss below `max_loss`. `chosen` holds the columns that flags named."""
    table = read_table(path)
    grouping = [table.column(name) for name in group_by]
    columns = _columns(table, chosen, grouping)
    sizes = {role: table.numbers(name, positive=True) for role, name in columns.items()}
    loss = sizes.pop("loss")
    if "flop" in sizes:
        product = sizes.pop("flop") / FLOP_PER_PARAM_TOKEN
        (known,) = sizes.values()
        sizes = {role: sizes.get(role, product / known) for role in ("params", "tokens")}

    kept = loss < max_loss
    if not kept.any():
        raise ValueError(f"{path} has no run with a loss below {max_loss:g}")
    labels = zip(*(table.labels(name) for name in grouping), strict=True)
    names = np.array([", ".join(parts) for parts in labels] or [""] * len(loss))
    distinct = list(dict.fromkeys(names[kept].tolist()))
    if len(distinct) > MAX_GROUPS:
        raise ValueError(f"--group makes {len(distinct):,} groups; the limit is {MAX_GROUPS}")
    groups = []
    for name in distinct:
        rows = kept & (names == name)
        own = {role: values[rows] for role, values in sizes.items()}
        groups.append(Group(name or None, own, loss[rows], table.rows[rows]))
    return RunTable(columns, groups, int(np.sum(~kept)))


def _columns(table: Table, chosen: Mapping[str, str | None], taken: list[str]) -> dict[str, str]:
    """The loss, with either one size or any two of params, tokens and flop."""
    named = {role: table.column(name) for role, name in chosen.items() if name is not None}
    if len(set(named.values())) < len(named):
        raise ValueError(f"each flag needs a column of its own, got {listing([*named.values()])}")
    if len(named.keys() - {"loss"}) > (1 if "size" in named else 2):
        raise ValueError("give either --size, or two of --params, --tokens and --flop")
    taken = [*taken, *named.values()]
    guessed = {
        role: table.find(*names.split()) for role, names in _ALIASES.items() if role not in named
    }
    found = named | {role: name for role, name in guessed.items() if name and name not in taken}
    loss = found.pop("loss", None) or table.column("loss", hint="choose one with --loss")

    pair = [role for role in found if role != "size"][:2]
    if len(pair) == 2 and "size" not in named:
        return {role: found[role] for role in _ALIASES if role in pair} | {"loss": loss}
    if found:
        return {"size": named.get("size") or next(iter(found.values())), "loss": loss}
    raise ValueError(
        f"{table.path} has no column known to hold a size: its columns are {listing(table.names)}; "
        "choose --size, or two of --params, --tokens and --flop"
    )
