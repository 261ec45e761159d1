"""What is minimised, and how an answer is judged.

Solvers see one normal form. The columns of ``Z`` and each target ``y`` are centred, weighted
and of unit norm, and a *lane* is one pair of a penalty strength and a target::

    minimise  |y - Z b|^2 / 2 + sum_j (l1_j |b_j| + l2_j b_j^2 / 2),   lower <= b <= upper

Arrays are ``(features, lanes)``, the layout in which XLA multiplies fastest on a CPU. The
*pull* on the coefficients is ``Z'(y - Z b)``, the loss's negative gradient.
"""
