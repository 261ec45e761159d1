"""What is minimised.

Solvers see one normal form. The columns of ``Z`` and each target ``y`` are centred, weighted
and of unit norm, and a *lane* is one pair of a penalty strength and a target::

    minimise  |y - Z b|^2 / 2 + penalty(b),   lower <= b <= upper

Arrays are ``(features, lanes)``, the layout in which XLA multiplies fastest on a CPU.
``neg_grad`` is the loss's negative gradient, ``Z'(y - Z b)``. docs/contributing.md has a glossary.
"""
