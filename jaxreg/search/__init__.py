"""Searches for coefficients on the host, in plain NumPy and SciPy. They prove nothing."""
