"""Time jaxreg against its peers at equal accuracy: ``python -m benchmarks --help``."""
