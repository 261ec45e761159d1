"""Searches for coefficients on the host, in plain NumPy and SciPy.

``path`` walks down the lams on working sets, and solves each block of them by the methods in
``block``. ``active_set`` is the basic one. These work in float64, stop on cheap tests, and leave
the proof to their caller. ``hinged`` serves structured problems, and ``lars`` the exact path.
"""
