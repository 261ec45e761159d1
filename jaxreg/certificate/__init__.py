"""Judges coefficients, however they were found. docs/solvers.md derives the bounds.

``gap`` computes the duality gap, ``rounding`` adds what floating point may hide from it, and
``verdict`` gives each fit the gap and the status that the caller sees.
"""
