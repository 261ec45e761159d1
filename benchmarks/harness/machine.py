"""The hardware, versions and BLAS kernel behind a run."""

import os
import platform
import re
import sys
import time
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_info

from benchmarks.harness.worker import Stopped, iterate_apart

# These hold NumPy and the peers to an older kernel, which slows their matrix products.
BLAS_OVERRIDES = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"
_DEVICE_SECONDS = 20.0


def describe() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    try:
        # JAX is asked in a worker, since whoever starts it keeps most of the GPU's memory.
        (device,) = iterate_apart(_device_kind, time.monotonic() + _DEVICE_SECONDS)
    except Stopped as stop:
        device = f"unknown: {stop.note}"
    return {
        "CPU": f"{model[1] if model else platform.machine()}, {cores} cores",
        "Memory": f"{memory / 2**30:.0f} GiB",
        "JAX device": device,
        **describe_blas(),
        "Python": platform.python_version(),
        **{package: version(package) for package in ("jax", "jaxlib", "numpy", "scipy")},
    }


def describe_blas() -> dict[str, str]:
    """Each library's kernel, and any variable that overrides the choice of kernel."""
    # threadpoolctl sees only the libraries that are loaded, and SciPy has a BLAS of its own.
    import_module("scipy.linalg")
    libraries = sorted(
        f"{pool['internal_api']} {pool['version']}, kernel {pool.get('architecture', 'unknown')}, "
        f"{pool['num_threads']} threads"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    )
    overrides = {name: os.environ[name] for name in BLAS_OVERRIDES if name in os.environ}
    return {"BLAS": "; ".join(libraries) or "unknown", **overrides}


def _device_kind() -> Iterator[str]:
    import jax

    yield jax.devices()[0].device_kind
