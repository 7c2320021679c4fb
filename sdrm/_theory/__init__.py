"""The chain of S-transforms, its errors, and the questions that it answers."""
