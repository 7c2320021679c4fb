"""`sdrm forecast`: from a pilot data set to the error with more data."""
