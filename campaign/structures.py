"""Gives a drawn problem constraints or a generalised lasso, or makes X an operator or a kernel."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.sparse.linalg import aslinearoperator

import jaxreg
from campaign.losses import Array
from campaign.problems import FAMILIES, Layout, Problem
from jaxreg import penalties

STRUCTURES = "constraints", "fused", "operator", "fused constraints", "fused operator", "kernel"
# cvxpy has no expression for Cox's loss, and the quantile loss is not smooth.
_SMOOTH = tuple(family for family in FAMILIES if family not in ("cox", "quantile"))
# An operator hides each column's own scale and mean, and a kernel squares their spread.
_NEED_COLUMNS = {"wild scales", "wild weights", "large means", "free features"}


def structured_layout(rng: Generator, number: int, fixed: bool) -> Layout:
    structure = STRUCTURES[number % len(STRUCTURES)]
    family = "gaussian" if structure == "kernel" or rng.random() < 0.3 else str(rng.choice(_SMOOTH))
    layout = Layout.draw(rng, family, bool(rng.random() < 0.5), fixed)._replace(structure=structure)
    has_groups = structure == "operator" and layout.penalty in ("group", "sparse group")
    layout = layout if has_groups else layout._replace(penalty=None)
    if "fused" in structure:
        layout = layout._replace(model="lasso")
    if "operator" in structure or structure == "kernel":
        layout = layout._replace(standardize=False, is_sparse=False)
    return layout._replace(model="ridge") if structure == "kernel" else layout


def with_structure(rng: Generator, problem: Problem) -> Problem:
    structure, options = problem.layout.structure, dict(problem.options)
    traits, penalty, X = set(problem.traits), problem.penalty, problem.X
    assert structure is not None
    if "fused" in structure:
        options.pop("penalty_factor", None)
        is_fixed = problem.layout.options is not None
        matrix = _fusion(rng, X.shape[1], is_fixed)
        penalty = penalties.Fused(matrix, rng.choice([0, 0, 1 / 16, 1 / 2]))
    if "constraints" in structure:
        options["constraints"] = _constraints(rng, problem)
    if ("operator" in structure or structure == "kernel") and traits & _NEED_COLUMNS:
        traits.add("tiny lams")  # which is what they amount to
    if structure == "kernel":  # X gets so few digits that its kernel is exact in float32.
        unit = 2 ** np.ceil(np.log2(np.abs(X).max())) / 256
        X = (np.round(X / unit) * unit).astype(np.float32)
        X[0] += 16 * unit  # Large means could leave every column constant.
        options = {name: options[name] for name in options.keys() & {"weights", "fit_intercept"}}
        options["standardize"] = False
        problem = replace(problem, lam_shares=np.maximum(problem.lam_shares, 1e-8))
    return replace(problem, X=X, traits=traits, options=options, penalty=penalty)


def _fusion(rng: Generator, n_features: int, is_fixed: bool) -> Array:
    """Its entries are small integers. A compiled program needs one shape, so rows of 0 fill it."""
    kind, eye = rng.choice(["line", "trend", "graph", "dense"]), np.eye(n_features)
    if kind == "graph":
        ends = rng.integers(0, n_features, (2, rng.integers(2, 2 * n_features)))
        matrix = (eye[ends[0]] - eye[ends[1]]) * rng.integers(1, 4, (ends.shape[1], 1))
    elif kind == "dense":
        matrix = rng.integers(-2, 3, (rng.integers(2, 2 * n_features), n_features))
    else:
        matrix = np.diff(eye, 1 if kind == "line" else int(rng.integers(2, 4)), axis=0)
    return np.pad(matrix, ((0, is_fixed * (2 * n_features - len(matrix))), (0, 0))).astype("f4")


def _constraints(rng: Generator, problem: Problem) -> jaxreg.LinearConstraint:
    """A point within the bounds meets them. Its entries are so short that every sum is exact."""
    n_features, options = problem.X.shape[1], problem.options
    size = np.median(np.maximum(problem.X.std(axis=0, dtype=float), 1e-9))
    unit = 2.0 ** np.floor(np.log2(1 / size / 32))
    point = rng.integers(-8, 9, n_features) * unit * rng.choice([0, 1, 1])
    is_inside = (point >= options.get("lower", -np.inf)) & (point <= options.get("upper", np.inf))
    point, kind = point * is_inside, rng.choice(["sum", "monotone", "mixed", "repeated"])
    A = rng.integers(-2, 3, (rng.integers(1, n_features), n_features)).astype(float)
    below, above = rng.choice([0, 0, 4 * unit, np.inf], (2, len(A)))
    if kind == "sum":
        A, below, above = np.ones((1, n_features)), np.zeros(1), np.zeros(1)
    elif kind == "monotone":
        A, point = np.diff(np.eye(n_features), axis=0), 0 * point
        below, above = np.zeros(len(A)), np.full(len(A), np.inf)
    elif kind == "repeated":
        A[-1] = 2 * A[0]
    filler = (0, (problem.layout.options is not None) * (n_features - len(A)))
    parts = (
        np.pad(A, (filler, (0, 0))),
        np.pad(A @ point - below, filler),
        np.pad(A @ point + above, filler),
    )
    return jaxreg.LinearConstraint(*(part.astype(np.float32) for part in parts))


def _times(coef: Any, X: Any) -> Any:
    return X @ coef


def as_operator(X: Array, is_compiled: bool) -> Any:
    return jaxreg.Operator(_times, X.shape, X) if is_compiled else aslinearoperator(X)


def by_kernel(X: Array, y: Array, lams: Array, options: dict[str, Any]) -> jaxreg.Fit:
    """Kernel ridge at each lam, as the path of ridge on X that it equals."""
    own = {name: options[name] for name in options.keys() & {"weights", "fit_intercept"}}
    fits = [jaxreg.kernel_ridge(X @ X.T, y, [lam], **own).fit for lam in lams]
    parts = "coef", "intercept", "objective", "gap", "status"
    path: Any = {name: np.stack([getattr(fit, name) for fit in fits]) for name in parts}
    return replace(fits[0], **path | {"coef": path["coef"].astype(np.longdouble) @ X})
