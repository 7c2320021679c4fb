"""The power-law task behind a data set or a learning curve."""
