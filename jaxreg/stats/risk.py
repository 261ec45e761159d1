"""The exact bias and variance of ridge."""

from dataclasses import dataclass

import numpy as np
from jax import Array

from jaxreg import single_target
from jaxreg.arrays import Numbers, as_matrix, as_numbers, densified, float_dtype
from jaxreg.backend.products import dot
from jaxreg.backend.programs import program
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless, unless_positive
from jaxreg.frames import by_entry, column_names
from jaxreg.inputs.reading import shaped
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.inputs.reporter import report
from jaxreg.outputs.described import pytree
from jaxreg.outputs.tabular import Table, of_columns
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form
from jaxreg.single_target import Outcome, nan_if_faulty, status_of
from jaxreg.stats.columns import Axes, Columns


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class Risk(Outcome):
    """The result of :func:`ridge_risk`, as a pytree. Each array is shaped like ``lams``.

    Attributes:
        mse: ``E |b - coef|^2`` for the ridge estimate ``b``. It is ``bias_squared + variance``.
        bias_squared: ``|E b - coef|^2``.
        variance: ``E |b - E b|^2``.
    """

    mse: Array
    bias_squared: Array
    variance: Array
    lams: Array

    def _table(self, names: list[str]) -> Table:
        columns = {
            name: getattr(self, name) for name in ("lams", "mse", "bias_squared", "variance")
        }
        return of_columns(list(map(str, range(self.lams.size))), columns)


def ridge_risk(
    X: Numbers,
    coef: Numbers,
    noise_var: Numbers,
    lams: Numbers,
    *,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Risk:
    """The error of :func:`jaxreg.ridge`'s coefficients when ``y = X coef + noise``, with X fixed.

    At ``lam = 0`` the estimate is least squares, of least norm if there are several.

    Args:
        coef: ``(p,)``: the true coefficients.
        noise_var: The variance of the independent noise in each row.
        lams: A number or ``(L,)``.
    """
    coef, X = by_entry("coef", coef, column_names(X)), densified(as_matrix("X", X))
    y = np.zeros(X.shape[:1], float_dtype(X))
    shrinkage = Shrinkage("ridge", 0.0, standardize=standardize)
    data, form, _ = single_target.read(Observed(X, y, fit_intercept=fit_intercept), shrinkage)
    dtype, lams = data.X.dtype, as_numbers("lams", lams)
    result, faults = _run(
        data,
        shaped("coef", coef, dtype, X.shape[1:]),
        shaped("noise_var", noise_var, dtype, ()),
        shaped("lams", lams, dtype, (), (max(lams.size, 1),)),
        form=form,
    )
    report(result, faults)
    return result


@program("form", work=single_target.work_of_one_pass)
def _run(
    data: Data, coef: Array, noise_var: Array, lams: Array, *, form: Form
) -> tuple[Risk, Faults]:
    axes = Axes.of(Columns.of(data, form), form)
    faults = axes.faults | axes.unless_resolved(lams)
    faults |= unless_positive("noise_var", noise_var, or_zero=True)
    faults |= unless_positive("lams", lams, or_zero=True)
    faults |= fault_unless(0, "coef holds NaN or infinity", xp.isfinite(coef))

    roots, lam = axes.roots[:, None], lams.reshape(1, -1)
    curvature = xp.where(roots > 0, roots**2 + lam, 1)
    directions = axes.stretch[:, None] * axes.vectors
    along = dot(coef / axes.stretch, axes.vectors)
    bias = dot(directions, xp.where(roots > 0, lam / curvature, 1) * along[:, None])
    if not axes.complete:
        bias = bias + (coef - dot(directions, along))[:, None]
    bias_squared = xp.sum(bias**2, axis=0).reshape(lams.shape)
    spread = dot(xp.sum(directions**2, axis=0), (roots / curvature) ** 2).reshape(lams.shape)
    variance = noise_var / len(data.X) * spread
    mse, bias_squared, variance = nan_if_faulty(
        faults, (bias_squared + variance, bias_squared, variance)
    )
    return Risk(status_of(faults), mse, bias_squared, variance, lams), faults
