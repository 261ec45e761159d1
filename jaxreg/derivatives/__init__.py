"""One implicit rule around every solver. docs/jax.md states what it computes.

Solvers run on constants. When a caller differentiates, the result is given the derivatives of a
*model*: the same quantity written as a smooth function of the caller's numbers, with the support,
the signs and the normal form's units *frozen* at what the solver found.
"""
