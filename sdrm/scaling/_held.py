"""Constants that the user holds fixed or ties together, and the unknowns that this leaves."""

from collections.abc import Mapping

import numpy as np

from sdrm._backend.rules import FINITE, POSITIVE, Rule
from sdrm._numerics.optimize import Points
from sdrm.scaling._laws import AbstractLaw, Coordinate
from sdrm.scaling._runs import as_number


def checked_fixed(
    law: AbstractLaw, names: list[str], fixed: Mapping[str, float] | None, tied: bool
) -> dict[str, float]:
    """The held constants by name. Of two tied exponents, holding one holds both."""
    if not isinstance(fixed, Mapping | None):
        raise ValueError(f"fixed must map names to values, as in {{'E': 0}}, got {fixed!r:.60}")
    checked = {}
    for name, value in (fixed or {}).items():
        if name not in names:
            raise ValueError(f"the {law.name} law can fix {', '.join(names)}, but has no {name!r}")
        checked[name] = as_number(name, value, POSITIVE if name in law.logarithmic else FINITE)
    exponents = {checked[name] for name in ("alpha", "beta") if name in checked}
    if tied and len(exponents) > 1:
        raise ValueError("alpha and beta are tied, so they cannot be fixed at different values")
    if tied and exponents:
        checked |= dict.fromkeys(("alpha", "beta"), exponents.pop())
    if len(checked) == len(names):
        raise ValueError("every constant is fixed, so there is nothing to fit")
    return checked


class Held:
    """The map from a law's free coordinates to all of them."""

    def __init__(
        self,
        law: AbstractLaw,
        coordinates: list[Coordinate],
        origin: np.ndarray,
        fixed: Mapping[str, float] | None,
        tied: bool,
    ) -> None:
        self.law, self.origin, self.tied = law, origin, tied
        self.names = [coordinate.name for coordinate in coordinates]
        self.fixed = checked_fixed(law, self.names, fixed, tied)
        taken = {*self.fixed, *(["beta"] if tied else [])}
        self.free = [coordinate for coordinate in coordinates if coordinate.name not in taken]
        for name, _, (low, high), _ in coordinates:
            if name in self.fixed and name not in law.logarithmic:
                wording = f"at least {low:g}" + f" and at most {high:g}" * (high < np.inf)
                within = Rule(wording, lambda x, low=low, high=high: (low <= x) & (x <= high))
                as_number(name, self.fixed[name], within)

    def complete(self, free: Points) -> Points:
        """Every coordinate. One that is held may move, since units couple it to the exponents."""
        theta = np.ones((len(self.names), len(free)))
        theta[[self.names.index(coordinate.name) for coordinate in self.free]] = free.T
        if self.tied:
            theta[self.names.index("beta")] = theta[self.names.index("alpha")]
        plain = [name for name in self.fixed if name not in self.law.logarithmic]
        for name in plain + [name for name in self.law.logarithmic if name in self.fixed]:
            row, ends = self.names.index(name), []
            for trial in (0, 1):
                theta[row] = trial
                with np.errstate(all="ignore"):
                    ends.append(self.law.constants(theta, self.origin)[name].copy())
            wanted = self.fixed[name] if name in plain else np.log(self.fixed[name])
            theta[row] = (wanted - ends[0]) / (ends[1] - ends[0])
        return theta.T
