"""`sdrm curve`: the theory's learning curves, beside real fits."""
