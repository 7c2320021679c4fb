"""How a call runs: its arguments and dtype, NumPy or JAX, its device and its chunks."""
