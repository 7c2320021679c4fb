"""`sdrm spectrum`: the density of an ensemble, or the population behind a data file."""
