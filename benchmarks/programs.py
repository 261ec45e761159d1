"""What XLA makes of the large jobs on an accelerator. Nothing is run, so these are counts."""

import math
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from jax.experimental.sparse import BCSR

import jaxreg
from benchmarks.harness.jobs import LARGE, Recipe
from benchmarks.harness.suite import Options, Row, Rows, Table
from jaxreg.backend.devices import gpu_options

TABLE = Table("Compiled for an accelerator", "In float32. Nothing is run.")
ENTRIES_PER_ROW = 100
_KERNELS = {"fusion", "custom-call", "copy", "sort"}
_UPDATE_OPERAND = {"dynamic-update-slice": 1, "scatter": 2}
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%\S+ = (?P<shape>.*?) (?P<kind>[a-z-]+)\((?P<rest>.*)")
_CALLEES = re.compile(
    r"(?:body|to_apply|true_computation|false_computation)=%[\w.-]+|branch_computations=\{[^}]*"
)


def _group_path(X: Any, y: Any) -> Any:
    return jaxreg.fit_path(X, y, penalty=jaxreg.penalties.Group(np.arange(X.shape[1]) // 5))


def _ridge_cv(X: Any, y: Any) -> Any:
    return jaxreg.cross_validate(X, y, l1_ratio=0.0, shuffle=False, n_lams=20)


JOBS: dict[str, tuple[Callable, Any]] = {
    "large-tall": (jaxreg.lasso_path, LARGE["large-tall"].data),
    "large-wide": (jaxreg.lasso_path, LARGE["large-wide"].data),
    "large-targets": (jaxreg.lasso_path, LARGE["large-targets"].data),
    "large-cv": (
        partial(jaxreg.cross_validate, l1_ratio=np.linspace(0.125, 1, 8), shuffle=False),
        LARGE["large-cv"].data,
    ),
    "large-logistic": (partial(jaxreg.lasso_path, family="logistic"), LARGE["large-logistic"].data),
    "multinomial": (partial(jaxreg.lasso_path, family="multinomial"), Recipe(10**6, 500, 20, 10)),
    "cox": (partial(jaxreg.lasso_path, family="cox"), Recipe(10**6, 500, 20, 2)),
    "ridge-cv": (_ridge_cv, LARGE["large-targets"].data),
    "groups": (_group_path, Recipe(10_000, 100_000, 100)),
    "sparse": (jaxreg.lasso_path, Recipe(1_000_000, 200_000, 100)),
}


class Step(NamedTuple):
    kind: str
    size: int  # of the largest array that it writes, in bytes
    in_loop: bool
    text: str


def steps(program: str) -> Iterator[Step]:
    """The instructions of an optimised module, but for those inside fused kernels."""
    bodies = {
        found["name"]: found["body"]
        for found in re.finditer(
            r"^(?:ENTRY )?%(?P<name>\S+) \(.*\{$(?P<body>(?:\n .*)*)", program, re.MULTILINE
        )
    }

    def written(step: re.Match, body: str) -> int:
        """An update in place writes only its slice."""
        if step["kind"] == "fusion":
            body = bodies[re.findall(r"calls=%([\w.-]+)", step["rest"])[0]]
            (step,) = filter(None, map(_INSTRUCTION.match, re.findall(r" +ROOT .*", body)))
        if step["kind"] not in _UPDATE_OPERAND:
            return _largest_bytes(step["shape"])
        update = re.findall(r"%[\w.-]+", step["rest"])[_UPDATE_OPERAND[step["kind"]]]
        return _largest_bytes(re.findall(rf"{re.escape(update)} = (\S+)", body)[0])

    def within(name: str, in_loop: bool) -> Iterator[Step]:
        for found in filter(None, map(_INSTRUCTION.match, bodies[name].splitlines())):
            kind = found["kind"]
            yield Step(kind, written(found, bodies[name]), in_loop, found[0])
            if kind in ("while", "conditional", "call"):
                for callee in re.findall(r"%([\w.-]+)", " ".join(_CALLEES.findall(found["rest"]))):
                    yield from within(callee, in_loop or kind == "while")

    return within(re.findall(r"^ENTRY %(\S+)", program, re.MULTILINE)[0], False)


def _largest_bytes(shape: str) -> int:
    sizes = [
        int(bits or 8) // 8 * math.prod(map(int, filter(None, lengths.split(","))))
        for bits, lengths in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shape)
    ]
    return max(sizes, default=0)


def lower(name: str, scale: float, device: Any) -> tuple[Any, int]:
    """The program, and the bytes of its X."""
    call, recipe = JOBS[name][0], JOBS[name][1].scaled(scale)
    shaped = partial(jax.ShapeDtypeStruct, sharding=jax.sharding.SingleDeviceSharding(device))
    y = shaped((recipe.n, *[recipe.n_targets] * (recipe.n_targets > 1)), "float32")
    if name != "sparse":
        X = shaped((recipe.n, recipe.p), "float32")
        return jax.jit(call).lower(X, y), 4 * X.size
    count = recipe.n * min(ENTRIES_PER_ROW, recipe.p)
    parts = shaped((count,), "float32"), shaped((count,), "int32"), shaped((recipe.n + 1,), "int32")
    jitted = jax.jit(lambda parts, y: call(BCSR(parts, shape=(recipe.n, recipe.p)), y))
    return jitted.lower(parts, y), sum(4 * part.size for part in parts)


def cpu_seconds() -> float:
    """With those of the assembler, which runs in processes of its own."""
    return sum(os.times()[:4])


def count(name: str, scale: float, device: Any, options: dict[str, bool]) -> Row:
    start = cpu_seconds()
    lowered, size = lower(name, scale, device)
    program = lowered.compile(options)
    seconds, memory = cpu_seconds() - start, program.memory_analysis()
    found = list(steps(program.as_text()))
    kernels = [step for step in found if step.kind in _KERNELS]
    return {
        "Job": name,
        "CPU seconds to compile": round(seconds),
        "Kernels": len(kernels),
        "Of them in a loop, writing half of X or more": sum(
            step.in_loop and 2 * step.size >= size for step in kernels
        ),
        "Branches in gradient steps": sum(
            step.kind == "conditional" and "gradient_step" in step.text for step in found
        ),
        "Temporaries over X": round(memory.temp_size_in_bytes / size, 2),
        "Results over X": round(memory.output_size_in_bytes / size, 2),
    }


def run(options: Options) -> Rows:
    flags = {} if options.own_jit else gpu_options()
    device = jax.devices()[0]
    if options.card:
        device = topologies.get_topology_desc(
            platform="cuda", topology="1x1x1", target_config=options.card.read_text()
        ).devices[0]
    for name in options.chosen_jobs(JOBS):
        with mock.patch("jax.default_backend", return_value=device.platform):
            row = count(name, options.scale, device, flags)
        yield TABLE, row
