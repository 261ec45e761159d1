"""Searches for coefficients on the host, in plain NumPy and SciPy and in float64.

They stop on cheap tests, and prove nothing. ``path`` walks down the lams on working sets, and
gives each block of lams to ``block``, which picks a method. ``active_set`` is the basic one.
"""
