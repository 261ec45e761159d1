"""Every solver that can be measured. Adapters import their library only when called."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from benchmarks import baselines
from benchmarks.problems import Problem
from benchmarks.solvers import on_cpu, on_jax
from benchmarks.solvers.runner import Runner

Kind = Literal["jaxreg", "peer", "baseline"]
TARGET_GAP = {"float64": 1e-6, "float32": 1e-4}


@dataclass(frozen=True)
class Solver:
    kind: Kind
    prepare: Callable[[Problem, str], Runner]  # given the problem and the dtype
    first_tol: float | None  # where the ladder starts; None for a direct method
    gap_order: float = 1.0  # the gap is roughly proportional to tol ** gap_order
    dtype: str = "float64"
    python_variable: str | None = None  # names the interpreter, if it needs one of its own


# scikit-learn's tol bounds the gap as a share of twice the null objective.
_SCIKIT_LEARN = Solver("peer", on_cpu.scikit_learn, 5e-7)

SOLVERS = {
    "jaxreg": Solver("jaxreg", on_jax.jaxreg, 1e-6),
    "jaxreg-float32": Solver("jaxreg", on_jax.jaxreg, 1e-4, dtype="float32"),
    "scikit-learn": _SCIKIT_LEARN,
    "scikit-learn-float32": replace(_SCIKIT_LEARN, first_tol=5e-5, dtype="float32"),
    "glmnet": Solver("peer", on_cpu.glmnet, 1e-14, 0.5),
    "adelie": Solver("peer", on_cpu.adelie, 1e-14, 0.5, python_variable="JAXREG_ADELIE_PYTHON"),
    "celer": Solver("peer", on_cpu.celer, 1e-7),
    "skglm": Solver("peer", on_cpu.skglm, 1e-7),
    "jaxopt": Solver("peer", on_jax.jaxopt, 1e-7),
    "numpy-fista": Solver("baseline", partial(on_cpu.numpy_sparse, baselines.fista), 1e-6),
    "numpy-cd": Solver(
        "baseline", partial(on_cpu.numpy_sparse, baselines.coordinate_descent), 1e-6
    ),
    "numpy-solve": Solver("baseline", partial(on_cpu.numpy_ridge, baselines.ridge_by_solves), None),
    "numpy-svd": Solver("baseline", partial(on_cpu.numpy_ridge, baselines.ridge_by_svd), None),
}
