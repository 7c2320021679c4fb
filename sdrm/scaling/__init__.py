"""Scaling regimes, the compute-optimal frontier, and laws fitted to real training runs."""

from sdrm.scaling._comparison import LawComparison, compare_laws
from sdrm.scaling._crossovers import Crossover
from sdrm.scaling._extrapolation import extrapolate
from sdrm.scaling._fitting import (
    fit_broken_power_law,
    fit_chinchilla,
    fit_kaplan,
    fit_power_law,
    fit_random_features,
)
from sdrm.scaling._frontier import Frontier, frontier
from sdrm.scaling._law_fit import Allocation, LawFit, LossPrediction
from sdrm.scaling._regime import Regime, regime

__all__ = [
    "Allocation",
    "Crossover",
    "Frontier",
    "LawComparison",
    "LawFit",
    "LossPrediction",
    "Regime",
    "compare_laws",
    "extrapolate",
    "fit_broken_power_law",
    "fit_chinchilla",
    "fit_kaplan",
    "fit_power_law",
    "fit_random_features",
    "frontier",
    "regime",
]
