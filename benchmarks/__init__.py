"""jaxreg's benchmark: ``python -m benchmarks --help``. Each suite is a module here."""
