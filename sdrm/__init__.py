"""Exact, differentiable learning curves for ridge, kernel and random-feature models."""

import lazy_loader

# The public names are listed in __init__.pyi and load on first use, so the CLI starts without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
