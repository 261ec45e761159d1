"""Constrained fits, exact paths, best subsets and optimality checks, for the squared loss."""
