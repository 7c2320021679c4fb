"""Methods that know nothing of learning: roots, searches, sums over spectra and least squares."""
