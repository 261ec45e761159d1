"""The steps for problems with constraints, a generalised lasso or an operator, in one lane.

Each step is a few large operations, and is the same on the host and under XLA. The searches that
take them are ``hinged_newton`` and ``hinged_descent``, in ``search.host`` and ``search.compiled``.
"""
