"""Ridge and kernel fits to given rows, and what they tell of their own error."""
