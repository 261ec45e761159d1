"""The search in pure JAX, batched over lanes.

``walk`` goes down the grid in blocks of lanes, and ``rounds`` alternates between improving a block
and certifying it. How a round improves depends on the problem: ``quadratic`` serves the squared
loss, ``proximal_newton`` the others, ``ridge`` the closed form, and ``textbook`` ISTA and FISTA.

Compiling takes about 10 ms for each kernel, so the size of the program is a budget.
"""
