"""Algorithms for the normal form, one to a file. Each advances a block of lanes together."""
