"""What the suites share: the table of jobs, the scorer, the timing and the report."""

from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[2]

# NumPy, SciPy or JAX. They cannot be named here, since some peers run where JAX is not installed.
Array = Any
