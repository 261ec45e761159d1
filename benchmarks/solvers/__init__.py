"""Every solver that can be measured. Adapters import their library only when called."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from benchmarks import baselines
from benchmarks.solvers import gradients, logistic, on_cpu, on_jax, selection
from benchmarks.solvers.runner import Adapter, one_by_one

Kind = Literal["jaxreg", "peer", "baseline"]
FULL_PRECISION = "jaxreg-float32-no-tensor-cores"  # only the accelerator suite has it
FIRST_ANSWER = "jaxreg-numpy"  # the plain call on NumPy arrays
TARGET_GAP = {"float64": 1e-6, "float32": 1e-4}


@dataclass(frozen=True)
class Solver:
    kind: Kind
    calls: dict[str, Adapter]  # by the name that a task gives
    first_tol: float | None  # where the ladder starts; None for a direct method
    gap_order: float = 1.0  # the gap is roughly proportional to tol ** gap_order
    dtype: str = "float64"
    python_variable: str | None = None  # names the interpreter, if it needs one of its own


def _baseline(adapter: Adapter, first_tol: float | None = None) -> Solver:
    return Solver("baseline", {"path": adapter}, first_tol)


_JAXREG: dict[str, Adapter] = {
    "path": on_jax.jaxreg,
    "logistic": on_jax.jaxreg,
    "vmap": partial(on_jax.jaxreg, vmap=True),
    "loop": one_by_one(on_jax.jaxreg),
    "cv": selection.jaxreg_cv,
    "loo": selection.jaxreg_loo,
    **gradients.adapters(gradients.jaxreg),
}
_ON_HOST: dict[str, Adapter] = {
    call: partial(_JAXREG[call], on_host=True)  # type: ignore[call-arg]
    for call in ("path", "logistic", "cv")
}
_SCIKIT_LEARN = Solver(
    "peer",
    {
        "path": on_cpu.scikit_learn,
        "cv": selection.elastic_net_cv,
        "loo": selection.ridge_cv,
        "logistic": logistic.scikit_learn,
    },
    5e-7,  # its tol bounds the gap as a share of twice the null objective
)

SOLVERS = {
    "jaxreg": Solver("jaxreg", _JAXREG, 1e-6),
    "jaxreg-float32": Solver("jaxreg", _JAXREG, 1e-4, dtype="float32"),
    FULL_PRECISION: Solver("jaxreg", _JAXREG, 1e-4, dtype="float32"),
    FIRST_ANSWER: Solver("jaxreg", _ON_HOST, 1e-6),
    "scikit-learn": _SCIKIT_LEARN,
    "scikit-learn-float32": replace(_SCIKIT_LEARN, first_tol=5e-5, dtype="float32"),
    "glmnet": Solver(
        "peer",
        {
            "path": on_cpu.glmnet,
            "logistic": on_cpu.glmnet,
            "cv": partial(on_cpu.glmnet, n_folds=selection.N_FOLDS),
        },
        1e-14,
        0.5,
    ),
    "adelie": Solver(
        "peer",
        {"path": one_by_one(on_cpu.adelie), "logistic": on_cpu.adelie},
        1e-14,
        0.5,
        python_variable="JAXREG_ADELIE_PYTHON",
    ),
    "celer": Solver("peer", {"path": one_by_one(on_cpu.celer)}, 1e-7),
    "skglm": Solver("peer", {"path": on_cpu.skglm, "logistic": logistic.skglm}, 1e-7),
    "jaxopt": Solver("peer", {"path": on_jax.jaxopt, **gradients.adapters(gradients.jaxopt)}, 1e-7),
    "numpy-fista": _baseline(partial(on_cpu.numpy_sparse, baselines.fista), 1e-6),
    "numpy-cd": _baseline(partial(on_cpu.numpy_sparse, baselines.coordinate_descent), 1e-6),
    "numpy-solve": _baseline(partial(on_cpu.numpy_ridge, baselines.ridge_by_solves)),
    "numpy-svd": _baseline(partial(on_cpu.numpy_ridge, baselines.ridge_by_svd)),
}
