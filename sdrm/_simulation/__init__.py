"""Real fits to sampled matrices, which check the theory and never import it."""
