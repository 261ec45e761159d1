"""The searches for problems with constraints, a generalised lasso or an operator.

They take one lane at a time, and each step is a few large operations. So the same source serves
the host and XLA.
"""
