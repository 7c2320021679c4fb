"""Noticing that the rows of one fit are those of different curves."""

import re

import numpy as np
import pandas as pd

from sdrm._files.runs import Group
from sdrm._files.table import key, listing


def pooling(group: Group) -> str | None:
    """A warning, if the group's rows seem to be of several curves."""
    table, sizes, rows = group.table, pd.DataFrame(group.sizes), len(group.loss)
    if group.unique_tokens is not None:
        sizes["unique_tokens"] = group.unique_tokens

    def distinct(also: np.ndarray | None = None) -> int:
        return len(sizes.assign(also=also).drop_duplicates())

    values = {name: table.text(name).nunique() for name in table.names}
    apart = [name for name, count in values.items() if 1 < count <= rows / 2]
    # One repeat is only a last evaluation, or a run that was resumed.
    if distinct(group.loss) - distinct() > max(rows / 20, 1):
        apart = [name for name in apart if distinct(table.text(name).to_numpy()) > distinct()]
        if apart and all(re.search("seed|trial|fold|rep", key(name)) for name in apart):
            return None
    else:
        apart = [n for n in apart if table.share_of_words(n) > 0.5 and values[n] < rows / 3]
        restarts = 0 < np.sum(np.diff(sizes.iloc[:, 0]) < 0) < rows / 5
        if "size" not in sizes or not (apart or restarts):
            return None
    remedy = f"one of {listing(apart, 6)}" if apart else "a column that names each one"
    return f"{table.path} may hold several curves, which are pooled; give --group with {remedy}"
