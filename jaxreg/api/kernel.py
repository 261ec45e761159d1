"""The public call for kernel ridge."""

from jax import Array
from jax.typing import ArrayLike

from jaxreg.arrays import Numbers
from jaxreg.frames import row_labels
from jaxreg.inputs.description import described, read_call
from jaxreg.inputs.reading import read_controls, read_plan
from jaxreg.inputs.records import Lams, Observed, Shrinkage, Solving
from jaxreg.inputs.reporter import report
from jaxreg.problem.status import Status
from jaxreg.selection import kernel
from jaxreg.selection.folds import Folds, read_folds
from jaxreg.selection.results import CrossValidation, LeaveOneOut

_ADVICE = {
    Status.STALLED: "the smallest lams stalled on the rounding in K, and their errors are NaN: use "
    "larger lams, or float64"
}


def kernel_ridge(
    K: Numbers,
    y: Numbers,
    lams: Numbers | None = None,
    *,
    folds: int | Folds | Numbers | None = None,
    key: Array | int | None = None,
    shuffle: bool = True,
    n_lams: int = 100,
    lam_min_ratio: ArrayLike | None = None,
    weights: Numbers | None = None,
    fit_intercept: bool = True,
    tol: ArrayLike | None = None,
) -> LeaveOneOut | CrossValidation:
    """Ridge from a kernel matrix, with a lam chosen for each target. It minimises::

        sum_i w_i (y_i - K_i a - b0)^2 / (2 sum_i w_i) + lam a'Ka / 2

    With ``K = X @ X.T`` that is ridge on ``X``, and the result reads like that of
    :func:`ridge_loo` or :func:`cross_validate`. Its fits' ``coef`` is ``a``, which has a value for
    each training row, and ``predict`` takes the ``(m, n)`` kernel between new rows and those.

    ```python
    loo = jaxreg.kernel_ridge(X @ X.T, y)
    print(loo.lam_min, loo.predict(X[:3] @ X.T))
    ```

    Args:
        K: ``(n, n)``, symmetric and positive semidefinite.
        lams: ``(L,)``, above 0. By default the grid of :func:`ridge_path`, which stops where
            rounding would decide the fit. Derivatives hold that grid fixed.
        folds: As in :func:`cross_validate`, as are ``key`` and ``shuffle``. By default the errors
            are those of exact leave-one-out, from one decomposition.
    """
    observed, shrinkage = Observed(K, y, weights, None, fit_intercept), Shrinkage("ridge", 0.0)
    grid = Lams(lams, n_lams, lam_min_ratio)
    data, schema = read_call(observed, shrinkage, encodes=False)
    if data.X.shape[0] != data.X.shape[1]:
        raise ValueError(
            f"K must be square, with a row and a column for each y, not {data.X.shape}"
        )
    data.require_shared_options()
    controls = read_controls(data, schema, grid, Solving(tol), keeps_path=False)
    if controls.lams is not None and controls.lams.ndim > 1:
        raise ValueError("lams must have shape (L,): each target chooses its own from that grid")
    if folds is None and key is not None:
        raise ValueError("key shuffles a count of folds, and leave-one-out has none")
    splits = None if folds is None else read_folds(folds, key, shuffle, row_labels(K, y), data)
    plan = read_plan(observed, shrinkage, grid)
    result, faults = kernel.run(data, controls, splits, plan=plan)
    report(result, faults, data, _ADVICE)
    return described(result, schema, data)
