import os
import re
from pathlib import Path

# Each worker has a core. More threads would spin while they wait for it.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import pytest

import jaxreg

# Tests run in float64 unless they pass float32 arrays, which also shows that nothing is promoted.
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 4)  # for the tests of sharding

MAPPINGS = Path("/proc/self/maps")


@pytest.fixture(scope="module", autouse=True)
def release_compiled_programs():
    """Each holds memory mappings, and XLA aborts at Linux's limit of 65,530 for a process."""
    yield
    jax.clear_caches()


@pytest.fixture(autouse=True)
def release_them_sooner(way):
    """One module can reach that limit when all its calls are compiled."""
    yield
    if way == "compiled" and MAPPINGS.exists() and MAPPINGS.read_text().count("\n") > 40_000:
        jax.clear_caches()


def pytest_addoption(parser):
    parser.addoption("--way", default="auto", help="'compiled' forces every call to compile")
    parser.addoption(
        "--quick-compile", action="store_true", help="at some cost in the code's speed"
    )


def pytest_configure(config):
    if config.getoption("quick_compile"):
        flags = [os.environ.get("XLA_FLAGS", ""), "--xla_backend_optimization_level=0"]
        flags.append("--xla_llvm_disable_expensive_passes=true")
        if jax.__version_info__ < (0, 11):  # which drops the flag
            flags.append("--xla_cpu_use_fusion_emitters=false")
        os.environ["XLA_FLAGS"] = " ".join(flags)


@pytest.fixture(autouse=True)
def way(request):
    marker = request.node.get_closest_marker("way")
    way = marker.args[0] if marker else request.config.getoption("way")
    with jaxreg.running(way):
        yield way


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        sample = item.get_closest_marker("slow_unless")
        if sample and not re.search(sample.args[0], item.callspec.id):
            item.add_marker(pytest.mark.slow)
