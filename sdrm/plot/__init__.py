"""Plots in one colour-blind-safe style. Each draws on `ax`, or on a new figure, and returns it."""

from sdrm.plot._curves import learning_curve as learning_curve
from sdrm.plot._curves import stacked_variances as stacked_variances
from sdrm.plot._density import density as density
from sdrm.plot._maps import heat_map as heat_map
from sdrm.plot._maps import phase_diagram as phase_diagram
from sdrm.plot._scaling import law_fit as law_fit
from sdrm.plot._scaling import law_residuals as law_residuals
from sdrm.plot._scaling import regime_diagram as regime_diagram
from sdrm.plot._spectra import recovered_spectrum as recovered_spectrum
from sdrm.plot._terms import error_terms as error_terms
from sdrm.plot._terms import renormalization as renormalization
