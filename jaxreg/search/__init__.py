"""The two searches for coefficients: one for NumPy on the host, and one that XLA compiles."""
