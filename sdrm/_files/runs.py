"""A table of training runs: which columns hold the sizes, the loss and the groups."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdrm._files.exports import tidied
from sdrm._files.formats import read_table
from sdrm._files.table import Table, key, listing
from sdrm._forecast.tables.cells import POWERS, plain

FLOP_PER_PARAM_TOKEN = 6
MAX_GROUPS = 200

# What each column is called when no flag names it: patterns for its `key`, the likeliest first.
_FILLER = "(n|num|number|of|total|model|train(ing|ed|able)?|seen|consumed|input|count|sofar)*"
_NAMES = {
    "loss": "val(idation)?loss(epoch)? (eval|valid|dev)loss testloss "
    "(?=.*loss)(?!.*(std|err|weight)).*((?<!trie)(?<!inter)val(?!ue)|(?<!la)test).* "
    "loss finalloss testerror error .*loss.*",
    "params": f"params parameters nparams numparams modelsize {_FILLER}param(eter)?s?{_FILLER} "
    "width",
    "tokens": f"tokens ntokens numtokens trainingtokens {_FILLER}tokens?{_FILLER} samples "
    f"seenexamples data(set)?size {_FILLER}(samples|examples){_FILLER}",
    "flop": f"flop flops trainingflops? compute {_FILLER}(flops?|compute)(budget)?",
    "size": "size (train(er)?)?globalsteps? steps step train(ing)?steps? iter(ation)?s? epochs? x",
    "unique_tokens": f"{_FILLER}uniq(ue)?{_FILLER}(tokens|data) tokensunique",
}
_LETTERS = {"params": "N", "tokens": "D", "flop": "C"}
_UNIT = re.compile(r"[ _(\[]+(?:in )?(k|m|bn?|t|(?:[mb]|tr)illions?)[)\]]?$")
_SECTION = re.compile(r"^(metrics|params|summary|config)\.")
_RUN = re.compile("run(name|id|uuid)?|(dir)?name")
_SIZE_FLAGS = "--size, or two of --params, --tokens and --flop"
_NOT_SIZES = "seed|trial|rep|fold|run|id$|time|sec|rate|pers|throughput|mem"
_UNFINISHED = r"(?i)\s*(crash|fail|kill|diverge|preempt|cancel|running|oom)"


class Group(NamedTuple):
    """The runs of one fit, with their rows of the file."""

    name: str | None
    sizes: dict[str, np.ndarray]
    loss: np.ndarray
    table: Table
    unique_tokens: np.ndarray | None

    @property
    def rows(self) -> np.ndarray:
        return self.table.frame.index.to_numpy()


class RunTable(NamedTuple):
    """`columns` maps each role to the file's name for it; `left_out` is `max_loss`'s doing."""

    columns: dict[str, str]
    groups: list[Group]
    left_out: int


def read_runs(
    path: Path,
    chosen: Mapping[str, str | None],
    group_by: Sequence[str],
    max_loss: float,
    by_compute: bool = False,
) -> RunTable:
    """The finished runs with a loss below `max_loss`. `chosen` maps roles to what flags named."""
    flagged = [*filter(None, chosen.values()), *group_by]
    table = read_table(path, flagged)
    table = tidied(table, flagged, lambda names: _guess(table, names, "loss").get("loss"))
    grouping = [table.column(name) for name in group_by]
    columns = _columns(table, chosen, grouping, by_compute)
    marks = [n for n in table.names if key(n) in ("state", "status") or n == columns["loss"]]
    unfinished = np.any([table.text(name).str.match(_UNFINISHED) for name in marks], axis=0)
    counts = {"did not finish": unfinished.sum() * (not unfinished.all())}
    if counts["did not finish"]:
        table = table.rows(~unfinished)

    values, notes, kept = {}, [], np.ones(len(table.frame), bool)
    for role, name in reversed(columns.items()):
        column = values[role] = table.values(name)
        if (bad := np.isfinite(column) & (column <= 0 if role == "loss" else column < 0)).any():
            raise table.fault(name, bad, f"{column[bad][0]:g} is not a positive finite number")
        for reason, bad in (("no finite", ~np.isfinite(column)), ("zero", column == 0)):
            counts[f"had {reason} {name!r}"] = np.sum(kept & bad)
            kept &= ~bad
        unit = role != "loss" and _UNIT.search(plain(name))
        if unit and not table.text(name).str.contains("[kKmMbBtT]$").any():
            values[role] = column * 10.0 ** POWERS[unit[1][0]]
            notes.append(f"Multiplied {name!r} by 1e{POWERS[unit[1][0]]}, as its name says.")
    if reasons := ", ".join(f"{count:,} {why}" for why, count in counts.items() if count):
        notes.append(f"Left out rows: {reasons}.")
    usable, kept = kept.sum(), kept & (values["loss"] < max_loss)
    if not kept.any():
        cause = f"with a loss below {max_loss:g}" if usable else f"to fit: of its rows, {reasons}"
        raise ValueError(f"{path} has no run {cause}")

    whole, table = table, table.rows(kept)
    sizes = {role: values[role][kept] for role in columns}
    loss, unique = sizes.pop("loss"), sizes.pop("unique_tokens", None)
    if "flop" in sizes:
        product = sizes.pop("flop") / FLOP_PER_PARAM_TOKEN
        (known,) = sizes.values()
        sizes = {role: sizes.get(role, product / known) for role in ("params", "tokens")}
    if "size" in sizes and not grouping and not chosen.get("size"):
        grouping = _runs(table, sizes["size"])
    whole.report({role: [name] for role, name in columns.items()} | {"groups": grouping}, *notes)
    labels = zip(*map(table.complete_labels, grouping), strict=True)
    names = np.array([", ".join(parts) for parts in labels] or [""] * len(loss))
    distinct = list(dict.fromkeys(names.tolist()))
    if len(distinct) > MAX_GROUPS:
        raise ValueError(f"--group makes {len(distinct):,} groups; the limit is {MAX_GROUPS}")
    groups = []
    for name in distinct:
        own = names == name
        runs = {role: size[own] for role, size in sizes.items()}, loss[own]
        data = None if unique is None else unique[own]
        groups.append(Group(name or None, *runs, table.rows(own), data))
    return RunTable(columns, groups, int(usable - kept.sum()))


def _runs(table: Table, size: np.ndarray) -> list[str]:
    """The column that names the most runs, if they each have a curve along the size."""
    runs = {n: len({*table.text(n)}) for n in table.names if _RUN.fullmatch(key(n))}
    points = {n: len({*zip(table.text(n), size, strict=True)}) for n in runs if all(table.text(n))}
    return sorted((n for n in points if 2 < 2 * runs[n] < points[n]), key=lambda n: -runs[n])[:1]


def _columns(
    table: Table, chosen: Mapping[str, str | None], groups: list[str], by_compute: bool
) -> dict[str, str]:
    """The loss, with one size, or with two of params, tokens and flop and any unique tokens."""
    found = {role: table.column(name) for role, name in chosen.items() if name is not None}
    if len(set(found.values())) < len(found):
        raise ValueError(f"each flag needs a column of its own, got {listing([*found.values()])}")
    if len(found.keys() - {"loss", "unique_tokens"}) > (1 if "size" in found else 2):
        raise ValueError(f"give either {_SIZE_FLAGS}")
    taken = {*groups, *found.values(), *{"X"} & {*table.row_numbers()}}  # R calls row names X.
    free = [name for name in table.names if name not in taken and table.share_of_words(name) <= 0.5]
    # A loss that was measured only once or twice has no curve.
    counts = {name: len(table.frame[name].dropna()) for name in free if "loss" in key(name)}
    free = [name for name in free if counts.get(name, 3) >= min(3, max(counts.values(), default=0))]
    letter = [name for name in free if name.upper() == "L"]
    loss = found.get("loss") or _guess(table, free, "loss").get("loss")
    loss = loss or table.column("loss", *letter, "value", hint="; choose one with --loss")
    # Trackers log some columns only on other rows than the loss.
    filled = table.frame.loc[table.frame[loss].notna().to_numpy()].count().to_dict()
    free = [name for name in free if name != loss and 2 * filled[name] >= filled[loss]]

    def pair() -> list[str]:
        return [role for role in found if role in ("params", "tokens", "flop")]

    amounts = ["flop", "tokens"] if by_compute else ["tokens", "flop"]
    wanted = [] if "size" in found else ["params", *amounts]
    for role in wanted:
        if role not in found and len(pair()) < 2:
            found |= _guess(table, free, role)
    # A letter is the last resort, and beside a name in full, d is a width rather than D.
    spelled = str if pair() else str.upper
    for role in wanted:
        if role not in found and len(pair()) < 2:
            found.update((role, name) for name in free if spelled(name) == _LETTERS[role])
    if len(pair()) == 2:
        found = _guess(table, free, "unique_tokens") | found
        return {r: found[r] for r in _NAMES if r in found and r != "loss"} | {"loss": loss}
    size = next((found[role] for role in ("size", *pair()) if role in found), None)
    size = size or _guess(table, free, "size").get("size")
    rivals = [n for n in free if pair() and n != size and _is_size(table, n, str(size))]
    if size is None or rivals:
        problem = f"no column known to hold a size: its columns are {listing(table.names)}"
        problem = f"{size!r}, and {listing(rivals)} may be a second size" if rivals else problem
        raise ValueError(f"{table.path} has {problem}; choose {_SIZE_FLAGS}")
    return {"size": size, "loss": loss}


def _guess(table: Table, names: list[str], role: str) -> dict[str, str]:
    """The role's column, if it has one. Trackers put a section before a name, as in `train/`."""
    whole = {name: _SECTION.sub("", _UNIT.sub("", plain(name))) for name in names}
    for keys in (whole, {name: re.split("[/.]", text)[-1] for name, text in whole.items()}):
        for pattern in _NAMES[role].split():
            found = [name for name in names if re.fullmatch(pattern, key(keys[name]))]
            if len(found) > 1:
                flag = f"--{role.replace('_', '-')}"
                raise ValueError(f"{table.path}: choose one of {listing(found)} with {flag}")
            if found:
                return {role: found[0]}
    return {}


def _is_size(table: Table, name: str, size: str) -> bool:
    """Whether a column that was not recognized could be a second size beside `size`."""
    if re.search(_NOT_SIZES, key(name)) or name in table.row_numbers():
        return False
    both = np.array([table.values(each, strict=False) for each in (name, size)])
    values, sizes = both[:, (np.isfinite(both) & (both > 0)).all(axis=0)]
    if not values.size or min(np.ptp(np.log(values)), np.ptp(np.log(values / sizes))) < 0.5:
        return False
    splits = len({*zip(values, sizes, strict=True)}) > len({*sizes}) and not np.any(values % 1)
    return splits or values.min() >= 1e4 or bool(re.search("param|flop", key(name)))
