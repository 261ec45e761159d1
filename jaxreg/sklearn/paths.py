"""scikit-learn's path functions, which fit no intercept and return plain arrays."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn import linear_model
from sklearn.utils._param_validation import Interval

from jaxreg.api.fits import fit_path
from jaxreg.arrays import Numbers, as_numbers
from jaxreg.penalties.groups import MultiTask
from jaxreg.sklearn.base import LinearRegressor, iterations, report
from jaxreg.sklearn.bridge import solve
from jaxreg.sklearn.checks import read_alphas, read_grid
from jaxreg.sklearn.precomputed import check_gram, check_moment

GRID_CONSTRAINTS = linear_model.ElasticNetCV._parameter_constraints | {
    "alphas": [Interval(Integral, 1, None, closed="left"), "array-like"],
    "eps": [Interval(Real, 0, 1, closed="right")],
}


@dataclass(repr=False, eq=False, kw_only=True)
class _Path(LinearRegressor):
    """A path function's arguments, held in an estimator so that the estimators' checks apply."""

    alphas: int | Numbers
    eps: float
    precompute: bool | str | Numbers
    positive: bool
    tol: float
    max_iter: int
    copy_X: bool
    check_input: bool
    verbose: int
    random_state: Any
    selection: str
    do_screening: bool
    return_n_iter: bool

    _parameter_constraints: ClassVar = GRID_CONSTRAINTS | {
        name: ["boolean"] for name in ("check_input", "do_screening", "return_n_iter")
    }


def grid_options(alphas: int | Numbers, eps: float, ratios: np.ndarray) -> dict[str, Any]:
    """scikit-learn's grid, as arguments for jaxreg's functions."""
    if not isinstance(alphas, Integral):
        return {"lams": np.sort(read_alphas(alphas))[::-1]}
    if not ratios.all():
        raise ValueError("l1_ratio=0 has no automatic grid: pass an array as alphas")
    return {"n_lams": int(alphas), "lam_min_ratio": eps}


def enet_path(
    X: Numbers,
    y: Numbers,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: int = 100,
    alphas: int | Numbers | None = None,
    precompute: bool | str | Numbers = "auto",
    Xy: Numbers | None = None,
    coef_init: Numbers | None = None,
    return_n_iter: bool = False,
    positive: bool = False,
    tol: float = 1e-4,
    max_iter: int = 1000,
    copy_X: bool = True,
    check_input: bool = True,
    verbose: int = 0,
    random_state: Any = None,
    selection: str = "cyclic",
    do_screening: bool = True,
) -> tuple:
    """scikit-learn's ``enet_path``: the elastic net with no intercept, at falling alphas.

    Several targets share their features, by the multi-task penalty.

    ``alphas`` is a grid or its length, which by default is ``n_alphas``. The arguments from
    ``copy_X`` on do not change the optimum, and are unused.

    Returns:
        The ``(L,)`` alphas, the ``([T,] p, L)`` coefficients and the ``(L,)`` duality gaps; then,
        with ``return_n_iter``, a list of the iterations.
    """
    settings = _Path(
        alphas=n_alphas if alphas is None else alphas,
        eps=eps,
        precompute=precompute,
        positive=positive,
        tol=tol,
        max_iter=max_iter,
        fit_intercept=False,
        copy_X=copy_X,
        check_input=check_input,
        verbose=verbose,
        random_state=random_state,
        selection=selection,
        do_screening=do_screening,
        return_n_iter=return_n_iter,
    )
    sample = settings._sample(X, y, None)
    if is_joint := bool(settings._target_shape):
        precompute, Xy = False, None  # scikit-learn also ignores these for several targets.
        if positive:
            raise ValueError("positive=True is not allowed for multi-output")
    check_gram(precompute, sample, fit_intercept=False)
    if Xy is not None:
        check_moment(Xy, sample)
    grid = grid_options(settings.alphas, eps, read_grid("l1_ratio", l1_ratio, upper=1))
    init = None if coef_init is None else np.squeeze(as_numbers("coef_init", coef_init)).T
    options = grid | settings._options()
    if is_joint:
        options["penalty"] = MultiTask()
    else:
        sample = sample._replace(y=sample.y[:, 0])
    init = None if init is None else init.reshape(sample.X.shape[1], *sample.y.shape[1:])
    path = solve(fit_path, sample, l1_ratio=l1_ratio, init=init, **options)
    report("The path", path.status)
    coefs = np.array(path.coef.T, sample.X.dtype)
    found = np.array(grid.get("lams", path.lam), float), coefs, np.array(path.gap, float)
    return (*found, iterations(path).tolist()) if return_n_iter else found


def lasso_path(
    X: Numbers,
    y: Numbers,
    *,
    eps: float = 1e-3,
    n_alphas: int = 100,
    alphas: int | Numbers | None = None,
    precompute: bool | str | Numbers = "auto",
    Xy: Numbers | None = None,
    coef_init: Numbers | None = None,
    return_n_iter: bool = False,
    positive: bool = False,
    tol: float = 1e-4,
    max_iter: int = 1000,
    copy_X: bool = True,
    check_input: bool = True,
    verbose: int = 0,
    random_state: Any = None,
    selection: str = "cyclic",
    do_screening: bool = True,
) -> tuple:
    """scikit-learn's ``lasso_path``: :func:`enet_path` at ``l1_ratio=1``."""
    return enet_path(
        X,
        y,
        l1_ratio=1.0,
        eps=eps,
        n_alphas=n_alphas,
        alphas=alphas,
        precompute=precompute,
        Xy=Xy,
        coef_init=coef_init,
        return_n_iter=return_n_iter,
        positive=positive,
        tol=tol,
        max_iter=max_iter,
        copy_X=copy_X,
        check_input=check_input,
        verbose=verbose,
        random_state=random_state,
        selection=selection,
        do_screening=do_screening,
    )
