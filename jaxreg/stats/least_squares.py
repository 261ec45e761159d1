"""Least squares, with its standard errors and measures of collinearity."""

from dataclasses import dataclass

import numpy as np
from jax import Array

from jaxreg import single_target
from jaxreg.arrays import Numbers
from jaxreg.backend.elementwise import betainc, ndtr
from jaxreg.backend.linalg import solve_upper
from jaxreg.backend.products import dot
from jaxreg.backend.programs import program
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless
from jaxreg.inputs.description import described
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.inputs.reporter import report
from jaxreg.outputs.described import pytree
from jaxreg.outputs.models import Models
from jaxreg.outputs.prediction import Linear
from jaxreg.outputs.tabular import Table, of_columns
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form
from jaxreg.problem.status import Status
from jaxreg.single_target import Outcome, nan_if_faulty, status_of
from jaxreg.stats.columns import RESOLVED, Columns
from jaxreg.stats.inference import interval_about

_ADVICE = {
    Status.STALLED: "the fit is so nearly exact that rounding decides stderr, t and p: use float64 "
    "if y has any noise"
}


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class LeastSquares(Outcome):
    """The result of :func:`ols`, as a pytree.

    Attributes:
        coef: ``(p,)``, as are ``stderr``, ``t``, ``p``, ``spectrum`` and ``vif``.
        stderr: The coefficients' standard errors.
        t: ``coef / stderr``.
        p: Two-sided p values, from Student's t with ``df`` degrees of freedom.
        intercept: The intercept, whose statistics are ``intercept_stderr``, ``intercept_t`` and
            ``intercept_p``. Without ``fit_intercept`` these four are 0, 0, 0 and 1.
        covariance: ``(p, p)``: ``sigma^2 (X'WX)^-1``, for centred X if there is an intercept.
        sigma: The residual standard deviation.
        df: The number of rows with positive weight, minus the number of parameters.
        r_squared: The share of the variance explained, measured from 0 without an intercept.
        spectrum: The eigenvalues of the columns' correlation matrix, largest first.
        condition_number: The square root of the ratio of the largest eigenvalue to the smallest.
        vif: The variance inflation factors: the diagonal of the inverse correlation matrix.
        status: ``STALLED`` if the fit is so nearly exact that rounding rivals the standard errors.
    """

    coef: Array
    stderr: Array
    t: Array
    p: Array
    intercept: Array
    intercept_stderr: Array
    intercept_t: Array
    intercept_p: Array
    covariance: Array
    sigma: Array
    df: Array
    r_squared: Array
    spectrum: Array
    condition_number: Array
    vif: Array

    def predict(self, X: Numbers) -> Array:
        """The fitted value at each row of ``X``."""
        return self._linear().predict(X)

    def _linear(self) -> Linear:
        return Linear(self.coef, self.intercept, self.schema)

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper confidence limits of ``coef``, outside JAX transforms."""
        return interval_about(self.coef, self.stderr, self.df, level)

    def _models(self) -> Models:
        interval = np.array(self.interval())
        return Models.of(self.coef, self.intercept, ["coef"])._replace(interval=interval)

    def _table(self, names: list[str]) -> Table:
        columns = {
            "coef": np.append(self.intercept, self.coef),
            "stderr": np.append(self.intercept_stderr, self.stderr),
            "t": np.append(self.intercept_t, self.t),
            "p": np.append(self.intercept_p, self.p),
        }
        limits = interval_about(columns["coef"], columns["stderr"], self.df, 0.95)
        columns["95% low"], columns["95% high"] = limits
        note = (
            f"Residual standard deviation {float(self.sigma):.4g} on {float(self.df):.0f} degrees "
            f"of freedom. R^2 {float(self.r_squared):.4f}."
        )
        return of_columns(["(intercept)", *names], columns, note)


def ols(
    X: Numbers, y: Numbers, *, weights: Numbers | None = None, fit_intercept: bool = True
) -> LeastSquares:
    """Ordinary least squares, by a QR decomposition, with classical inference.

    Args:
        X: ``(n, p)``, with independent columns and more rows than parameters.
        y: ``(n,)``.
        weights: ``(n,)``: row ``i`` has noise variance ``sigma^2 / w_i``.

    Raises:
        ValueError: If the columns are dependent to within rounding. Inside a JAX transform that
            gives ``Status.INVALID_INPUT``, and NaN in all but ``spectrum``, ``condition_number``
            and ``df``.
    """
    data, form, schema = single_target.read(
        Observed(X, y, weights, None, fit_intercept), Shrinkage("ridge", 0.0, is_unpenalised=True)
    )
    if data.X.shape[0] <= data.X.shape[1] + form.fit_intercept:
        raise ValueError(
            f"ols needs more rows than parameters, and X has shape {data.X.shape}: use ridge"
        )
    result, faults = _run(data, form=form)
    report(result, faults, data, _ADVICE)
    return described(result, schema, data)


@program("form", work=single_target.work_of_one_pass)
def _run(data: Data, *, form: Form) -> tuple[LeastSquares, Faults]:
    columns, dtype = Columns.of(data, form), data.X.dtype
    problem, (R, along, rss) = columns.problem, columns.compressed()
    features, roots, eps = problem.features, xp.linalg.svdvals(R), xp.finfo(dtype).eps
    df = columns.n_rows - len(R) - form.fit_intercept
    faults = problem.faults | fault_unless(
        4, "ols needs more weighted rows than parameters", df > 0
    )
    faults |= fault_unless(5, "a column of X is constant: drop it, or use ridge", features.used)
    faults |= fault_unless(
        6,
        f"the columns of X are dependent, to within what {dtype} resolves: drop one, or use ridge",
        roots[-1] > RESOLVED * eps * roots[0],
    )

    normal = solve_upper(R, along)
    rounding = 2 * eps * (problem.targets.used[0] + xp.linalg.norm(normal))
    status = xp.where(xp.sqrt(rss / df) >= rounding, Status.CONVERGED, Status.STALLED)
    coef, intercept = problem.restore(normal[:, None, None])
    coef, intercept = coef[:, 0, 0], intercept[0, 0]
    inverse = solve_upper(R, xp.eye(len(R), dtype=dtype))
    vif, mean_error = xp.sum(inverse**2, axis=1), columns.unit * xp.sqrt(rss / df)
    factor = inverse * (mean_error / features.norm)[:, None]
    stderr = xp.sqrt(vif) * mean_error / features.norm
    leverage = form.fit_intercept + xp.sum(dot(features.centre / features.norm, inverse) ** 2)
    intercept_stderr = mean_error * xp.sqrt(leverage) if form.fit_intercept else leverage
    t, intercept_t = _t_statistic(coef, stderr), _t_statistic(intercept, intercept_stderr)
    p = _two_sided_p(xp.append(t, intercept_t), df)
    estimates = {
        "coef": coef,
        "stderr": stderr,
        "t": t,
        "p": p[:-1],
        "intercept": intercept,
        "intercept_stderr": intercept_stderr,
        "intercept_t": intercept_t,
        "intercept_p": p[-1],
        "covariance": dot(factor, factor.T),
        "sigma": mean_error * xp.sqrt(columns.total_weight),
        "r_squared": xp.where(problem.targets.used[0], 1 - rss, 0),
        "vif": vif,
    }
    measures = {"spectrum": roots**2, "condition_number": roots[0] / roots[-1], "df": df}
    parts = nan_if_faulty(faults, estimates) | nan_if_faulty(problem.faults, measures)
    return LeastSquares(status_of(faults, status), **parts), faults


def _t_statistic(estimate: Array, stderr: Array) -> Array:
    return estimate / xp.where((estimate == 0) & (stderr == 0), 1, stderr)


def _two_sided_p(t: Array, df: Array) -> Array:
    """The p value ``P(|T| > |t|)`` under Student's t.

    The incomplete beta function gives it for small ``df``, but loses digits as ``df`` grows. For
    large ``df``, Hill's (1970) transformation to a normal variable is more accurate.
    """
    many = df > (50 if t.dtype == xp.float32 else 2000)
    few = xp.where(many, 1, df)
    # Near t = 0, df / (df + t^2) would round to 1, so the complementary area is computed there.
    central = t**2 < 1
    a, b = xp.where(central, 0.5, few / 2), xp.where(central, few / 2, 0.5)
    area = betainc(a, b, xp.where(central, t**2, few) / (few + t**2))

    spread = 48 * (df - 0.5) ** 2
    y = xp.minimum((df - 0.5) * xp.log1p(t**2 / df), 1e4)
    series = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y**2 + 100 + spread)
    normal = 2 * ndtr(-((series + y + 3) / spread + 1) * xp.sqrt(y))
    return xp.where(many, normal, xp.where(central, 1 - area, area))
