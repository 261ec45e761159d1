"""Awkward problems, and an independent solver that tries to refute jaxreg's fits to them."""
