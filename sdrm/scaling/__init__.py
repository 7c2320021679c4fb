"""Scaling regimes, the compute-optimal frontier, and laws fitted to real training runs."""

from sdrm.scaling._comparison import LawComparison as LawComparison
from sdrm.scaling._comparison import compare_laws as compare_laws
from sdrm.scaling._crossovers import Crossover as Crossover
from sdrm.scaling._extrapolation import extrapolate as extrapolate
from sdrm.scaling._fitting import fit_broken_power_law as fit_broken_power_law
from sdrm.scaling._fitting import fit_chinchilla as fit_chinchilla
from sdrm.scaling._fitting import fit_kaplan as fit_kaplan
from sdrm.scaling._fitting import fit_power_law as fit_power_law
from sdrm.scaling._fitting import fit_random_features as fit_random_features
from sdrm.scaling._frontier import Frontier as Frontier
from sdrm.scaling._frontier import frontier as frontier
from sdrm.scaling._law_fit import Allocation as Allocation
from sdrm.scaling._law_fit import LawFit as LawFit
from sdrm.scaling._law_fit import LossPrediction as LossPrediction
from sdrm.scaling._regime import Regime as Regime
from sdrm.scaling._regime import regime as regime
