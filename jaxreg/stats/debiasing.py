"""The debiased lasso (Zhang and Zhang, 2014; van de Geer et al., 2014)."""

from typing import Any

import jax
import numpy as np

from jaxreg.api.fits import lasso
from jaxreg.api.selection import cross_validate
from jaxreg.arrays import Numbers, is_traced
from jaxreg.inputs.description import read_call
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.outputs.tabular import read_names
from jaxreg.problem.status import Status
from jaxreg.single_target import require_one_target
from jaxreg.stats.inference import Inference, require_independent
from jaxreg.stats.nodewise import nodewise_residuals

_NOTE = "Each interval and p value is for one feature, with no correction for their number."
# With this many rows for each feature, the nodewise regressions need no penalty.
_ROWS_FOR_EXACT = 2


def debiased_lasso(
    X: Numbers,
    y: Numbers,
    lam: float | None = None,
    *,
    family: str = "gaussian",
    node_lam: float | None = None,
    key: Any = None,
) -> Inference:
    """Intervals and p values for every feature, even with more features than rows.

    It corrects each coefficient of a standardised lasso along the part of its column that the
    other columns do not explain. The intervals are valid for large ``n`` if the number of
    relevant features is well below ``sqrt(n) / log(p)``. docs/statistics.md has their measured
    coverage. The results are in NumPy's float64, and the call works outside JAX transforms.

    Args:
        lam: The strength of the first lasso. By default 10-fold cross-validation chooses it.
        family: ``"gaussian"`` or ``"logistic"``.
        node_lam: The strength of the *nodewise* lassos, which regress each standardised column on
            the others. A smaller value gives wider intervals and less bias. By default it is 0 if
            there are at least two rows for each feature. Otherwise each column gets its own value.
        key: Decides the folds, as in :func:`jaxreg.cross_validate`.
    """
    if family not in ("gaussian", "logistic"):
        raise ValueError(f"family must be 'gaussian' or 'logistic', not {family!r}")
    if is_traced((X, y)):
        raise ValueError("debiased_lasso works only outside jit, vmap and grad")
    if node_lam is not None and not 0 <= node_lam < np.inf:
        raise ValueError(f"node_lam must be finite and not negative, not {node_lam!r}")
    data, schema = read_call(Observed(X, y, family=family), Shrinkage(is_unpenalised=True))
    require_one_target(data)
    X, y = (np.asarray(a, float) for a in jax.device_get((data.X, data.y)))
    options: dict[str, Any] = {"family": family, "standardize": True}
    if lam is None:
        first = cross_validate(X, y, folds=min(10, len(y)), key=key, n_lams=30, **options).fit
    else:
        first = lasso(X, y, lam, **options)
    mean, residual_df = np.asarray(first.predict(X)), len(y) - 1 - int(np.count_nonzero(first.coef))
    if residual_df < 2:
        raise ValueError("the lasso has fitted every row, which leaves no noise: pass a larger lam")
    residual = (y if family == "gaussian" else y > 0) - mean
    variance = np.ones(len(y)) if family == "gaussian" else mean * (1 - mean)

    # Weighted by the variance, the logistic model is locally least squares.
    Z = (X - np.average(X, axis=0, weights=variance)) * np.sqrt(variance)[:, None]
    scale, varies = np.sqrt(np.mean(Z**2, axis=0)), np.ptp(X, axis=0) > 0
    if not varies.any():
        raise ValueError("every column of X is constant")
    Z = Z[:, varies] / scale[varies]
    names = np.array(read_names(schema.features, len(varies), str))[varies].tolist()
    nodes, is_exact, status = _regress_on_others(Z, node_lam, names)
    standardised = residual / np.sqrt(np.maximum(variance, np.finfo(float).tiny))
    overlap = np.sum(nodes * Z, axis=0) * scale[varies]
    noise, df = 1.0, np.inf
    if family == "gaussian" and is_exact:
        df = len(y) - 1 - Z.shape[1]
        noise = np.sqrt(np.linalg.lstsq(Z, residual)[1].sum() / df)
    elif family == "gaussian":
        noise, df = np.sqrt(residual @ residual / residual_df), residual_df
    if not is_exact:
        # The lasso's own degrees of freedom shrink its residuals (Bellec and Zhang, 2022).
        overlap, noise = (
            overlap * residual_df / (len(y) - 1),
            noise * np.sqrt(residual_df / (len(y) - 1)),
        )

    coef, stderr = np.array(first.coef), np.full(X.shape[1], np.inf)
    # A column with an exact copy has a nodewise residual of 0, so its coefficient is not
    # identified. It keeps an infinite standard error.
    identified = is_exact | (np.mean(nodes**2, axis=0) > np.finfo(float).eps)
    known = np.flatnonzero(varies)[identified]
    nodes, overlap = nodes[:, identified], overlap[identified]
    coef[known] += standardised @ nodes / overlap
    stderr[known] = noise * np.linalg.norm(nodes, axis=0) / np.abs(overlap)
    worst = np.asarray(max(status, int(first.status)), np.int32)
    arrays: Any = worst, coef, stderr, np.arange(len(coef)), np.asarray(df, float)
    result = Inference(*arrays, family=family, note=_NOTE)  # type: ignore[misc]
    return result.with_schema(schema)._with_spread(first._feature_sd)


def _regress_on_others(
    Z: np.ndarray, lam: float | None, names: Any
) -> tuple[np.ndarray, bool, int]:
    """Regress each column of ``Z`` on the others.

    Returns the residuals, whether least squares was used in place of the lasso, and the status.
    Each least-squares residual is multiplied by a constant, which cancels in the caller.
    """
    n_rows, n_features = Z.shape
    if lam == 0 or (lam is None and n_rows >= _ROWS_FOR_EXACT * n_features and n_rows > 3):
        if n_rows <= n_features + 1:
            raise ValueError("node_lam=0 needs more rows than parameters")
        require_independent(Z.T @ Z / n_rows, names)
        Q, R = np.linalg.qr(Z)
        return np.linalg.solve(R, Q.T).T, True, Status.CONVERGED
    nodes, status = nodewise_residuals(Z, lam)
    return nodes, False, status
