"""The public fitting functions."""

from jax import Array
from jax.typing import ArrayLike

from jaxreg.api.dispersion import with_theta
from jaxreg.arrays import Numbers, as_numbers
from jaxreg.frames import is_frame
from jaxreg.inputs.description import described, read_call
from jaxreg.inputs.families import Family
from jaxreg.inputs.penalties import AnyPenalty
from jaxreg.inputs.reading import flag, is_known_to_be, read_controls, read_plan, shaped
from jaxreg.inputs.records import Constraints, Lams, Observed, Shrinkage, Solving
from jaxreg.inputs.reporter import report, report_fits
from jaxreg.pipeline import programs
from jaxreg.results import Fit
from jaxreg.selection import relaxed
from jaxreg.selection.progress import watching


def elastic_net(
    X: Numbers,
    y: Numbers,
    lam: Numbers,
    l1_ratio: ArrayLike = 0.5,
    *,
    family: Family = "gaussian",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
    init: Fit | Numbers | None = None,
    solver: str = "auto",
    progress: bool = False,
) -> Fit:
    """Fit the elastic net at one ``lam``.

    Minimises, over ``lower <= b <= upper`` and the intercept ``b0``::

        sum_i w_i (y_i - x_i b - b0 - offset_i)^2 / (2 sum_i w_i)
          + lam sum_j pf_j (l1_ratio |s_j b_j| + (1 - l1_ratio) (s_j b_j)^2 / 2)

    Every number may be traced. Only shapes, dtypes, flags and strings are static.

    ```python
    fit = jaxreg.elastic_net(X, y, 0.1, l1_ratio=0.5, standardize=True)
    print(fit.coef, fit.converged, fit.predict(X[:3]))
    ```

    Args:
        X: ``(n, p)``: dense, sparse or an :class:`Operator`. The result keeps the column names of
            a frame, and a series or a frame in any other argument is matched to it by label. A
            category or text column gets an indicator for each level.
        y: ``(n,)``, or ``(n, T)`` for independent targets. Classes may have any labels that can
            be sorted. If traced they must be 0 and 1, -1 and 1, or multinomial one-hot rows.
        lam: The penalty's strength, at least 0: a number, or ``(T,)``.
        l1_ratio: From 0 (ridge) to 1 (lasso).
        family: The loss, in place of ``(y - eta)^2 / 2``: ``"logistic"``, ``"multinomial"``,
            ``"binomial"``, ``"poisson"``, ``"gamma"``, ``"lad"``, ``"cox"``, a :class:`Cox`,
            :class:`Huber`, :class:`Quantile`, :class:`Tweedie` or :class:`NegativeBinomial`, or a
            smooth convex function of ``(eta, y)``. See docs/losses.md.
        weights: ``w``, of shape ``(n,)`` or ``(n, T)``. Only their ratios matter.
        offset: A fixed part of the prediction: a number, ``(n,)``, or the shape of ``y``.
        penalty_factor: ``pf``, a number, ``(p,)`` or ``(p, T)``, used as given. 0 leaves a
            feature unpenalised and infinity leaves it out. For a frame it may be a dict by column
            name, with 1 for the rest.
        lower: Bounds on the coefficients, in the same forms.
        upper: As ``lower``.
        fit_intercept: Whether to fit ``b0``, which is never penalised.
        standardize: Whether ``s_j`` is column j's weighted standard deviation, and not 1.
            Coefficients and bounds stay on the scale of ``X``.
        tol: The largest ``gap`` to accept, as a share of the objective with no features.
            By default 1e-4 in float32 and 1e-8 in float64.
        max_iter: The limit on iterations for each lam, 100,000 by default.
        init: A warm start: a :class:`Fit`, or coefficients.
        solver: ``"auto"`` is the tuned engine, and ``"auto-cpu"`` and ``"auto-accelerator"``
            choose its schedule. ``"fista"`` and ``"ista"`` are the textbook methods.
        progress: Whether a call that runs on the host shows a tqdm bar.

    Raises:
        ValueError: For a bad shape. Outside JAX transforms also for a bad value, which inside
            them gives ``Status.INVALID_INPUT`` and NaN.

    Warns:
        ConvergenceWarning: Outside JAX transforms, if the fit did not converge.
    """
    return run_fit(
        Observed(X, y, weights, offset, fit_intercept, family),
        Shrinkage("elastic_net", l1_ratio, penalty_factor, lower, upper, standardize),
        Lams.one(lam),
        Solving(tol, max_iter, init, solver, progress),
    )


def lasso(
    X: Numbers,
    y: Numbers,
    lam: Numbers,
    *,
    family: Family = "gaussian",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
    init: Fit | Numbers | None = None,
    solver: str = "auto",
    progress: bool = False,
) -> Fit:
    """Fit the lasso at one ``lam``, which selects features by setting others exactly to 0.

    For the squared loss it minimises ``|y - X b - b0|^2 / (2 n) + lam sum_j |b_j|``, so ``lam``
    is scikit-learn's ``alpha``. From :func:`lam_max` up, every coefficient is 0. This is
    :func:`elastic_net` at ``l1_ratio=1``, where the options are described.

    ```python
    fit = jaxreg.lasso(X, y, jaxreg.lam_max(X, y) / 10)
    print((fit.coef != 0).sum(), "features")
    ```
    """
    return run_fit(
        Observed(X, y, weights, offset, fit_intercept, family),
        Shrinkage("lasso", 1.0, penalty_factor, lower, upper, standardize),
        Lams.one(lam),
        Solving(tol, max_iter, init, solver, progress),
    )


def ridge(
    X: Numbers,
    y: Numbers,
    lam: Numbers,
    *,
    family: Family = "gaussian",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
    init: Fit | Numbers | None = None,
    solver: str = "auto",
    progress: bool = False,
) -> Fit:
    """Fit ridge, with penalty ``lam sum_j b_j^2 / 2``: :func:`elastic_net` at ``l1_ratio=0``.

    For the squared loss without bounds the default solver is in closed form, and ignores
    ``max_iter`` and ``init``. Where that has many minimisers it returns the one of least norm.
    scikit-learn's ``Ridge(alpha)`` is ``lam = alpha / n``.

    ```python
    fit = jaxreg.ridge(X, y, 1.0 / len(y))
    ```
    """
    return run_fit(
        Observed(X, y, weights, offset, fit_intercept, family),
        Shrinkage("ridge", 0.0, penalty_factor, lower, upper, standardize),
        Lams.one(lam),
        Solving(tol, max_iter, init, solver, progress),
    )


def elastic_net_path(
    X: Numbers,
    y: Numbers,
    lams: Numbers | None = None,
    l1_ratio: ArrayLike = 0.5,
    *,
    n_lams: int = 100,
    lam_min_ratio: ArrayLike | None = None,
    family: Family = "gaussian",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
    init: Fit | Numbers | None = None,
    solver: str = "auto",
    progress: bool = False,
) -> Fit:
    """Fit :func:`elastic_net` at many lams. The result has a leading axis over them.

    ```python
    path = jaxreg.elastic_net_path(X, y, [1.0, 0.1, 0.01], l1_ratio=0.5)
    print(path.coef.shape, path[-1].intercept)
    ```

    Args:
        lams: ``(L,)``, or ``(L, T)``. Results come in this order. By default each target has a
            log-spaced grid down from its :func:`lam_max`, or at ``l1_ratio=0`` the grid of
            :func:`ridge_path`.
        n_lams: The length of the default grid.
        lam_min_ratio: Its last lam as a share of its first: 1e-3, or 1e-2 unless ``n > p``.
        init: One fit to start the path from, or a path to start each lam from.
    """
    return run_fit(
        Observed(X, y, weights, offset, fit_intercept, family),
        Shrinkage("elastic_net", l1_ratio, penalty_factor, lower, upper, standardize),
        Lams(lams, n_lams, lam_min_ratio),
        Solving(tol, max_iter, init, solver, progress),
    )


def lasso_path(
    X: Numbers,
    y: Numbers,
    lams: Numbers | None = None,
    *,
    n_lams: int = 100,
    lam_min_ratio: ArrayLike | None = None,
    family: Family = "gaussian",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
    init: Fit | Numbers | None = None,
    solver: str = "auto",
    progress: bool = False,
) -> Fit:
    """Fit :func:`lasso` at many lams, given or chosen as in :func:`elastic_net_path`.

    Each fit starts from those before it, so a path costs much less than separate fits.

    ```python
    path = jaxreg.lasso_path(X, y)
    print(path[30].coef, path.predict(X[:3], lam=0.1))
    ```
    """
    return run_fit(
        Observed(X, y, weights, offset, fit_intercept, family),
        Shrinkage("lasso", 1.0, penalty_factor, lower, upper, standardize),
        Lams(lams, n_lams, lam_min_ratio),
        Solving(tol, max_iter, init, solver, progress),
    )


def ridge_path(
    X: Numbers,
    y: Numbers,
    lams: Numbers | None = None,
    *,
    n_lams: int = 100,
    lam_min_ratio: ArrayLike | None = None,
    family: Family = "gaussian",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
    init: Fit | Numbers | None = None,
    solver: str = "auto",
    progress: bool = False,
) -> Fit:
    """Fit :func:`ridge` at many lams, from one decomposition.

    The default grid ignores ``y``. It runs from 100 times the largest eigenvalue of the data's
    covariance, where the fit is nearly null, to a hundredth of the smallest that is not 0, where
    it is nearly least squares. The other arguments are those of :func:`elastic_net_path`.

    ```python
    path = jaxreg.ridge_path(X, y, n_lams=20)
    print(path.lam, path.deviance_explained)
    ```
    """
    return run_fit(
        Observed(X, y, weights, offset, fit_intercept, family),
        Shrinkage("ridge", 0.0, penalty_factor, lower, upper, standardize),
        Lams(lams, n_lams, lam_min_ratio),
        Solving(tol, max_iter, init, solver, progress),
    )


def fit(
    X: Numbers,
    y: Numbers,
    lam: Numbers,
    *,
    penalty: AnyPenalty = None,
    l1_ratio: ArrayLike = 1.0,
    relax: ArrayLike = 0.0,
    family: Family = "gaussian",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    constraints: Constraints = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
    init: Fit | Numbers | None = None,
    solver: str = "auto",
    progress: bool = False,
) -> Fit:
    """Fit any penalty at one ``lam``. The other arguments are those of :func:`elastic_net`.

    ```python
    fit = jaxreg.fit(X, ["high" if v > 140 else "low" for v in y], 0.001, family="logistic")
    print(fit.classes, fit.classify(X[:3]))
    ```

    Args:
        penalty: One of :mod:`jaxreg.penalties`, a JAX function of each coefficient, or None for
            the elastic net. See docs/penalties.md.
        relax: From 0 to 1: the share of an unpenalised refit on the fit's support, with which it
            is blended. That is 1 less glmnet's ``gamma``.
        constraints: A :class:`LinearConstraint` on the coefficients, SciPy's, or a list of them.
            Each target and each class must meet them. See docs/structured.md.
    """
    return run_fit(
        Observed(X, y, weights, offset, fit_intercept, family),
        Shrinkage(
            "elastic_net",
            l1_ratio,
            penalty_factor,
            lower,
            upper,
            standardize,
            penalty,
            relax,
            constraints,
        ),
        Lams.one(lam),
        Solving(tol, max_iter, init, solver, progress),
    )


def fit_path(
    X: Numbers,
    y: Numbers,
    lams: Numbers | None = None,
    *,
    penalty: AnyPenalty = None,
    l1_ratio: ArrayLike = 1.0,
    relax: ArrayLike = 0.0,
    n_lams: int = 100,
    lam_min_ratio: ArrayLike | None = None,
    family: Family = "gaussian",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    constraints: Constraints = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
    init: Fit | Numbers | None = None,
    solver: str = "auto",
    progress: bool = False,
) -> Fit:
    """Fit :func:`fit` at many lams, given or chosen as in :func:`elastic_net_path`."""
    return run_fit(
        Observed(X, y, weights, offset, fit_intercept, family),
        Shrinkage(
            "elastic_net",
            l1_ratio,
            penalty_factor,
            lower,
            upper,
            standardize,
            penalty,
            relax,
            constraints,
        ),
        Lams(lams, n_lams, lam_min_ratio),
        Solving(tol, max_iter, init, solver, progress),
    )


def lam_max(
    X: Numbers,
    y: Numbers,
    *,
    penalty: AnyPenalty = None,
    l1_ratio: ArrayLike = 1.0,
    family: Family = "gaussian",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Array:
    """The smallest lam at which every penalised coefficient is 0, for each target.

    It is infinite at ``l1_ratio=0``. A coefficient whose bounds exclude 0 counts as 0 when it is
    at the bound nearer to 0. The options are those of :func:`fit`.

    ```python
    fit = jaxreg.lasso(X, y, 1.01 * jaxreg.lam_max(X, y))
    assert not fit.coef.any()
    ```
    """
    observed = Observed(X, y, weights, offset, fit_intercept, family)
    shrinkage = Shrinkage(
        "elastic_net", l1_ratio, penalty_factor, lower, upper, standardize, penalty
    )
    data, _ = read_call(observed, shrinkage, keeps_sparse=True, takes_operator=True)
    if data.hinge_matrices and (lower is not None or upper is not None):
        raise ValueError("lam_max of Fused takes no lower or upper")
    top, faults = programs.lam_max(data, plan=read_plan(observed, shrinkage))
    report(top, faults, data)
    return top


def run_fit(observed: Observed, shrinkage: Shrinkage, lams: Lams, solving: Solving) -> Fit:
    """Read the arguments, run the program, and raise or warn as its faults and statuses say."""
    observed = with_theta(observed, lambda known: run_fit(known, shrinkage, lams, solving))
    if is_frame(observed.X) and lams.given is not None:
        given = as_numbers("lams" if lams.is_path else "lam", lams.given)
        shrinkage = shrinkage._replace(is_unpenalised=is_known_to_be(given, 0))
    data, schema = read_call(observed, shrinkage, keeps_sparse=True, takes_operator=True)
    plan = read_plan(observed, shrinkage, lams, solving.solver, solving.max_iter)
    controls = read_controls(data, schema, lams, solving)
    share = shaped("relax", shrinkage.relax, data.X.dtype, ())
    with watching(flag("progress", solving.progress)):
        if is_known_to_be(share, 0):
            result, faults = programs.fit(data, controls, plan=plan)
        else:
            result, faults = relaxed.fit(data, controls, share, plan=plan)
    report_fits(result, result.status, faults, data, schema.features)
    return described(result, schema, data)
