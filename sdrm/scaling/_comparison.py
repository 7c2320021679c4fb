"""Choosing between laws by how well each predicts the largest runs from the rest."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Bool, PRNGKeyArray

from sdrm._backend.rules import require
from sdrm._numerics.bootstrap import PROBABILITY
from sdrm.scaling._fitting import HUBER, fit_law
from sdrm.scaling._law_fit import LawFit
from sdrm.scaling._laws import BrokenPowerLaw, Chinchilla, Kaplan, PowerLaw
from sdrm.scaling._repeated import RepeatedData
from sdrm.scaling._runs import Runs, as_number
from sdrm.scaling._solving import fit_and_predict
from sdrm.scaling._surface import RandomFeatures

if TYPE_CHECKING:
    import pandas as pd

# Simplest first, which settles ties.
_CANDIDATES = {
    ("size",): (PowerLaw(), BrokenPowerLaw()),
    ("params", "tokens"): (Kaplan(), Chinchilla(), RandomFeatures()),
    ("params", "tokens", "unique_tokens"): (
        Kaplan(),
        Chinchilla(),
        RandomFeatures(),
        RepeatedData(),
    ),
}


class LawComparison(eqx.Module):
    """How well each law extrapolated.

    Attributes:
        errors: Each law's root mean square error in log loss on the held-out runs, best first.
        held_out: Which runs were hidden from the fits.
        best: The winning law, fitted again to all the runs.
    """

    errors: dict[str, float]
    held_out: Bool[np.ndarray, " rows"]
    best: LawFit

    def to_pandas(self) -> "pd.DataFrame":
        """One row per law, best first."""
        import pandas as pd

        return pd.DataFrame({"law": list(self.errors), "error": list(self.errors.values())})

    def __repr__(self) -> str:
        title = f"Error in log loss on the {self.held_out.sum()} largest runs, fitted to the rest"
        pad = max(map(len, self.errors))
        lines = [f"  {name:<{pad}}  {error:.4g}" for name, error in self.errors.items()]
        return "\n".join([title, *lines, repr(self.best)])


def compare_laws(
    *columns: ArrayLike,
    laws: Sequence[str] | None = None,
    holdout: float = 0.2,
    huber: float = HUBER,
    resamples: int = 1000,
    key: PRNGKeyArray | int | None = None,
) -> LawComparison:
    """Rank laws by how well they predict the largest runs from the smaller ones. Eager.

    Args:
        *columns: `size, loss`, or `params, tokens, loss`, or `params, tokens, unique_tokens, loss`.
        laws: The candidates: "power" and "broken" for one size; "kaplan", "chinchilla" and
            "random-features" for two, and "repeated" too for three. By default, all that the runs
            are enough for.
        holdout: The share of runs to hide, taken from the top by size, or by params × tokens.
        huber: As in `fit_chinchilla`.
        resamples: The number of bootstrap refits of the winner.
        key: As in `fit_chinchilla`.
    """
    inputs = next((names for names in _CANDIDATES if len(names) == len(columns) - 1), None)
    if inputs is None:
        raise ValueError(f"give size, loss or params, tokens, loss, got {len(columns)} columns")
    runs = Runs.checked(dict(zip(inputs, columns, strict=False)), columns[-1])
    require("holdout", holdout, PROBABILITY)
    huber = as_number("huber", huber)
    # Rounding keeps runs of one budget on the same side.
    scale = runs.log_sizes[:2].sum(axis=0).round(9)
    held_out = scale >= np.quantile(scale, 1 - holdout, method="higher")
    smaller = runs.select(~held_out)

    known = {law.name: law for law in _CANDIDATES[inputs]}
    if not smaller.repeats:
        known.pop("repeated", None)
    tables = {name: runs if name == "repeated" else runs.read_once() for name in known}
    if laws is None:
        laws = [
            n for n, law in known.items() if tables[n].select(~held_out).distinct > law.unknowns
        ]
        if not laws:
            raise ValueError(
                f"only {smaller.distinct} different sizes are left once the largest runs are held "
                "out, too few to compare laws; fit one directly"
            )
    if not laws or set(laws) - set(known):
        raise ValueError(f"laws must list some of {', '.join(known)}, got {laws!r}")

    errors = {}
    for name in (name for name in known if name in laws):
        smaller, at = tables[name].select(~held_out), tables[name].log_sizes[:, held_out]
        predicted = fit_and_predict(known[name], smaller, huber, at, smaller.weights[None])
        errors[name] = float(np.sqrt(np.mean((predicted - np.log(runs.loss[held_out])) ** 2)))
    ranked = sorted(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf).round(8))
    best = fit_law(known[ranked[0]], tables[ranked[0]], huber, resamples, key)
    return LawComparison({name: errors[name] for name in ranked}, held_out, best)
