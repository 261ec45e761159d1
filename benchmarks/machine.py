"""The hardware and versions behind a run.

JAX is asked in a process of its own, since whoever starts it keeps most of the GPU's memory.
"""

import json
import os
import platform
import re
import subprocess
import sys
import timeit
from importlib.metadata import version
from pathlib import Path

from benchmarks.problems import REPOSITORY


def describe(product_size: int = 0) -> dict[str, str]:
    """Given a size, also measure the device's rate on square matrix products of that size."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    facts = {
        "CPU": f"{model[1] if model else platform.machine()}, {cores} cores",
        "Memory": f"{memory / 2**30:.0f} GiB",
        "Python": platform.python_version(),
        **{package: version(package) for package in ("jax", "jaxlib", "numpy")},
    }
    command = [sys.executable, "-m", "benchmarks.machine", str(product_size)]
    try:
        reply = subprocess.check_output(command, cwd=REPOSITORY, timeout=60)
    except subprocess.SubprocessError as error:
        return facts | {"JAX device": f"unknown ({type(error).__name__})"}
    return facts | json.loads(reply.splitlines()[-1])


def _describe_device(product_size: int) -> dict[str, str]:
    import jax

    jax.config.update("jax_enable_x64", True)
    product = jax.jit(lambda matrix: jax.numpy.matmul(matrix, matrix, precision="highest"))

    def teraflops(dtype: str) -> float:
        matrix = jax.random.normal(jax.random.key(0), (product_size, product_size), dtype)
        times = timeit.repeat(lambda: product(matrix).block_until_ready(), number=1, repeat=6)
        return 2 * product_size**3 / min(times) / 1e12

    facts = {"JAX device": jax.devices()[0].device_kind}
    for dtype in ("float32", "float64") if product_size else ():
        facts[f"{dtype} product of size {product_size}"] = f"{teraflops(dtype):.3g} TFLOP/s"
    return facts


if __name__ == "__main__":
    print(json.dumps(_describe_device(int(sys.argv[1]))))
