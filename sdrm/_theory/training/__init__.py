"""The same chain on a contour, which gives the errors at each step of training."""
