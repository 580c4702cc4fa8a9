"""The g-free marginal posterior (16), in NumPy and SciPy."""
