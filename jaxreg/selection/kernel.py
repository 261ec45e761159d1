"""Ridge from a kernel matrix K, which is held in ``data.X``. A fit has a coefficient for each row.

With ``S = diag(sqrt(w / sum(w)))``, and ``P`` the projection that removes the intercept, the
coefficients are ``S x``, where ``(P S K S P + lam) x = P S y``.
"""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
from jax import Array

from jaxreg.backend.control import for_each
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.linalg import symmetric_solve
from jaxreg.backend.products import dot
from jaxreg.backend.programs import Work, program
from jaxreg.backend.reductions import row_mean
from jaxreg.backend.way import xp
from jaxreg.certificate.gap import kernel_gap
from jaxreg.certificate.verdict import status_of_proof
from jaxreg.derivatives.rules import with_derivatives_of, with_model_derivatives
from jaxreg.designs.scaling import Scaling, measure, root
from jaxreg.faults import Faults, any_fault, fault_unless, fault_where, nan_where
from jaxreg.pipeline.grid import Span, log_grid
from jaxreg.problem.data import Data, option_faults
from jaxreg.problem.sources import shares
from jaxreg.problem.status import Status
from jaxreg.results import Fit, shaped_like
from jaxreg.selection.choice import choose
from jaxreg.selection.curves import Outcomes, empty_fault, pooled, training_data
from jaxreg.selection.folds import Blocks, Splits, settle
from jaxreg.selection.hat import LooTerms
from jaxreg.selection.leave_one_out import Scores, summarise_rows
from jaxreg.selection.results import CrossValidation, LeaveOneOut
from jaxreg.solvers.plan import Controls, Plan, control_faults

# An asymmetry or a negative eigenvalue above this share of the kernel's size is an input error.
_KERNEL_TOLERANCE = 1e-3
# The default grid extends this factor beyond the eigenvalues at both ends, as ridge's grid does.
_GRID_MARGIN = 100


class _System(NamedTuple):
    """The linear system for one set of training rows, in the notation at the top of this module."""

    matrix: Array  # P S K S P
    target: Array  # P S y
    root_share: Array  # the diagonal of S
    intercept_axis: Array  # the unit vector that P removes, or zeros without an intercept
    mean_row: Array  # the weighted mean of the rows of K, or zeros without an intercept
    level: Array  # the weighted mean of y, or zeros without an intercept
    diagonal: Array  # that of S K S, or of K's mean if larger. It sets each entry's rounding.

    @classmethod
    def of(cls, K: Array, Y: Array, weights: Array, fit_intercept: bool) -> Self:
        share = shares(weights)
        root_share, centring = root(share), share * fit_intercept
        mean_row, level = dot(centring, K), dot(centring, Y)
        mean = dot(centring, mean_row)
        centred = (K - mean_row[None, :]) - (mean_row - mean)[:, None]
        matrix = root_share[:, None] * centred * root_share[None, :]
        target = root_share[:, None] * (Y - level[None, :])
        return cls(
            matrix,
            target,
            root_share,
            root_share * fit_intercept,
            mean_row,
            level,
            share * xp.maximum(xp.diag(K), mean),
        )

    def projected(self, columns: Array) -> Array:
        return columns - self.intercept_axis[:, None] * dot(self.intercept_axis, columns)[None, :]

    def coef(self, solution: Array) -> Array:
        return self.root_share[:, None] * self.projected(solution)

    def loo_terms(self, residual: Array, slack: Array) -> LooTerms:
        is_counted = self.root_share > 0
        inverse_root = is_counted / xp.where(is_counted, self.root_share, 1)
        return LooTerms(residual * inverse_root[:, None], slack)


class _Spectrum(NamedTuple):
    values: Array
    vectors: Array
    size: Array  # the kernel's norm before centring, which sets the size of its rounding error

    @classmethod
    def of(cls, system: _System) -> Self:
        matrix = stop_gradient(system.matrix)
        values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(matrix), matrix, 0))
        size = values[-1] + xp.abs(dot(system.intercept_axis**2, system.mean_row))
        return cls(values, vectors, stop_gradient(size))

    def least_lam(self, tol: Array) -> Array:
        """The smallest lam at which rounding in the eigenvalues does not decide the fit."""
        eps = xp.finfo(self.values.dtype).eps
        return eps * self.size / xp.sqrt(xp.maximum(tol, eps)) + 2 * xp.maximum(-self.values[0], 0)

    def solve(self, lam: Array, rhs: Array) -> Array:
        """Solve ``(matrix + lam) x = rhs``, with a separate lam for each column of ``rhs``."""
        return dot(self.vectors, dot(self.vectors.T, rhs) / (self.values[:, None] + lam[None, :]))


def _work(data: Data, controls: Controls, folds: Splits | Blocks | None, plan: Plan) -> Work:
    n_rows, n_decompositions = len(data.X), 1 if folds is None else 1 + folds.n_folds
    lanes = controls.count_lams(plan) * data.n_targets
    return Work(n_rows**2 * (5 * n_rows * n_decompositions + lanes), n_rows * lanes / 16)


@program("plan", work=_work)
def run(
    data: Data, controls: Controls, folds: Splits | Blocks | None, *, plan: Plan
) -> tuple[LeaveOneOut | CrossValidation, Faults]:
    faults = _input_faults(stop_gradient(data))
    data, targets = _normalised(data, plan)
    unit = targets.norm**2
    faults |= fault_where(3, "y is too large to square: rescale it", xp.isinf(unit))
    system = _System.of(data.X, data.target_columns[0], data.row_weights, plan.form.fit_intercept)
    spectrum, tol = _Spectrum.of(system), stop_gradient(controls.tol)
    lams = _default_lams(spectrum, controls, plan) if controls.lams is None else controls.lams
    grid = xp.broadcast_to(lams[:, None], (len(lams), data.n_targets))
    is_positive = ~(spectrum.values[0] < -_KERNEL_TOLERANCE * spectrum.size)
    faults |= fault_unless(3, "K must be positive semidefinite", is_positive)
    faults |= control_faults(controls, grid, plan)
    faults |= fault_where(4, "lams must be above 0", ~(grid > 0))
    # A lam below `least_lam` is raised to that value, and its error is reported as NaN later.
    # Computing with it as given could put NaN into the derivatives at the other lams.
    is_resolved, lams = lams >= spectrum.least_lam(tol), xp.maximum(lams, spectrum.least_lam(tol))

    if folds is None:
        scores = _left_out(
            *stop_gradient((system, lams)), spectrum, shares(stop_gradient(data.row_weights))
        )
        model = partial(_left_out_model, plan=plan)
        scores = with_model_derivatives(
            scores, model, (data, lams), spectrum, any_fault(faults, grid.shape)
        )
        mean, se, extra = scores.mean, scores.se, {"gcv": scores.gcv, "df": scores.df}
    else:
        splits = settle(folds, data)
        one_fold = partial(_held_out, data, splits, lams, tol, any_fault(faults, grid.shape), plan)
        errors, resolved, own = for_each(one_fold, xp.arange(splits.n_folds))
        curves = pooled(data, splits, Outcomes(errors, xp.zeros(errors.shape, xp.int32), {}))
        faults |= curves.faults | {message: xp.any(flags) for message, flags in own.items()}
        is_resolved = is_resolved & xp.all(resolved, axis=0)
        mean, se, extra = curves.mean, curves.se, {"fold_error": curves.fold_error}

    invalid = xp.any(any_fault(faults, grid.shape), axis=0)

    def reported(curve: Array, unit: Array) -> Array:
        factor = xp.broadcast_to(unit * nan_where(invalid, unit), curve.shape)
        return xp.where(xp.broadcast_to(is_resolved[:, None], curve.shape), curve * factor, xp.nan)

    mean, se = reported(mean, unit), reported(se, unit)
    extra = {name: reported(a, unit ** (name != "df")) for name, a in extra.items()}
    choice = choose(grid[None], mean[None], se[None])
    best, simplest = (
        _fit(system, spectrum, grid[index, 0], targets, tol, invalid) for index in choice.lams
    )
    status = xp.where(is_resolved[:, None], xp.zeros(grid.shape, xp.int32), Status.STALLED)
    status = xp.vstack([status, best.status, simplest.status]).astype(xp.int32)
    kind: Any = LeaveOneOut if folds is None else partial(CrossValidation, measure="mse")
    result = kind(grid, mean, se, best, simplest, choice.at_edge, xp.max(status, axis=0), **extra)
    return shaped_like(data.y, result), faults


def _normalised(data: Data, plan: Plan) -> tuple[Data, Scaling]:
    """The data with a symmetrised kernel and targets of unit size, and the targets' scaling."""
    fixed, weights = stop_gradient(data), data.weights
    targets = measure(fixed.target_columns[0], shares(fixed.row_weights), plan.form.fit_intercept)
    Y = targets.centred(data.target_columns[0]) / targets.norm[None, :]
    # The equations use each weight's square root, so the derivative is NaN at a weight of 0.
    if weights is not None:
        weights = with_derivatives_of(weights, weights * nan_where(weights == 0, weights))
    K, y = (data.X + data.X.T) / 2, Y.reshape(data.y.shape)
    return data._replace(X=K, y=y, weights=weights), targets


def _input_faults(data: Data) -> Faults:
    K, is_finite = data.X, xp.isfinite(data.target_columns[0])
    is_symmetric = ~(xp.max(xp.abs(K - K.T)) > _KERNEL_TOLERANCE * xp.max(xp.abs(xp.diag(K))))
    return (
        option_faults(data)
        | fault_unless(1, "K holds NaN or infinity", xp.isfinite(K))
        | fault_where(2, "y holds NaN or infinity", ~xp.all(is_finite, axis=0))
        | fault_unless(2, "K must be symmetric", is_symmetric)
        | fault_unless(2, "kernel ridge needs 2 rows with weight", xp.sum(data.row_weights > 0) > 1)
    )


def _default_lams(spectrum: _Spectrum, controls: Controls, plan: Plan) -> Array:
    values, least = spectrum.values, spectrum.least_lam(stop_gradient(controls.tol))
    top = _GRID_MARGIN * xp.where(values[-1] > 0, xp.maximum(values[-1], least), 1)
    is_nonzero = values > 8 * xp.finfo(values.dtype).eps * spectrum.size
    smallest = xp.min(xp.where(is_nonzero, values, top / _GRID_MARGIN)) / _GRID_MARGIN
    # The margin above the least lam leaves room for the folds, whose kernels differ a little.
    ratio = xp.maximum(smallest, 2 * least) / top
    ratio = ratio if controls.lam_min_ratio is None else controls.lam_min_ratio
    return log_grid(Span(top[None], ratio[None]), plan.n_lams)[:, 0]


def _left_out(system: _System, lams: Array, spectrum: _Spectrum, share: Array) -> Scores:
    """The leave-one-out scores at each lam, from the eigendecomposition."""
    vectors = system.projected(spectrum.vectors)
    along, squares = dot(vectors.T, system.target), vectors**2

    def at(lam: Array) -> Scores:
        unfitted = lam / (spectrum.values + lam)
        terms = system.loo_terms(dot(vectors, unfitted[:, None] * along), dot(squares, unfitted))
        return summarise_rows(terms, share)

    return for_each(at, lams)


def _left_out_model(inputs: tuple[Data, Array], spectrum: _Spectrum, plan: Plan) -> Scores:
    """:func:`_left_out` by linear solves, which is used only for derivatives.

    The eigendecomposition cannot supply them, since eigenvectors have no derivatives where
    eigenvalues repeat.
    """
    data, lams = inputs
    system = _System.of(data.X, data.target_columns[0], data.row_weights, plan.form.fit_intercept)
    projection = system.projected(xp.eye(len(data.X), dtype=lams.dtype))

    @jax.checkpoint
    def at(lam: Array) -> Scores:
        to_residual = lam * system.projected(_solve(system, spectrum, lam[None], projection))
        terms = system.loo_terms(dot(to_residual, system.target), xp.diag(to_residual))
        return summarise_rows(terms, shares(data.row_weights))

    return for_each(at, lams)


def _held_out(
    data: Data, splits: Splits, lams: Array, tol: Array, invalid: Array, plan: Plan, fold: Array
) -> tuple[Array, Array, Faults]:
    """A fold's (L, T) errors, which lams are large enough for it to be accurate, and its faults."""
    (train, counts), (test, multiplier) = splits.training_rows(fold), splits.testing(fold)
    K, Y, weights = data.X, data.target_columns[0], data.row_weights
    system = _System.of(
        K[train][:, train], Y[train], weights[train] * counts, plan.form.fit_intercept
    )
    cross_kernel = K[test][:, train] - system.mean_row[None, :]
    centred_y = Y[test] - system.level[None, :]
    given, spectrum = (
        (system, cross_kernel, centred_y, shares(weights[test] * multiplier), lams),
        _Spectrum.of(system),
    )

    system, cross_kernel, centred_y, share, fixed_lams = stop_gradient(given)
    to_rows, along = (
        dot(cross_kernel, system.coef(spectrum.vectors)),
        dot(spectrum.vectors.T, system.target),
    )

    def at(lam: Array) -> Array:
        fitted = dot(to_rows / (spectrum.values + lam)[None, :], along)
        return row_mean(share, (centred_y - fitted) ** 2)

    errors = with_model_derivatives(
        for_each(at, fixed_lams), _held_out_model, given, spectrum, invalid
    )
    faults = empty_fault(data, training_data(data, splits, None, fold)[0])
    return errors, fixed_lams >= spectrum.least_lam(tol), faults


def _held_out_model(given: tuple, spectrum: _Spectrum) -> Array:
    """The errors of :func:`_held_out` by linear solves, which are used only for derivatives."""
    system, cross_kernel, centred_y, share, lams = given

    def at(lam: Array) -> Array:
        coef = system.coef(_solve(system, spectrum, lam[None], system.target))
        return row_mean(share, (centred_y - dot(cross_kernel, coef)) ** 2)

    return for_each(at, lams)


def _solve(system: _System, spectrum: _Spectrum, lam: Array, rhs: Array) -> Array:
    """Solve ``(matrix + lam) x = rhs``, with derivatives in the matrix, ``lam`` and ``rhs``."""

    def product(given: tuple, columns: Array) -> Array:
        return dot(given[0], columns) + given[1][None, :] * columns

    def solve(given: tuple, rhs: Array) -> Array:
        return given[2].solve(given[1], rhs)

    return symmetric_solve(product, solve, (system.matrix, lam, spectrum), rhs)


def _fit(
    system: _System, spectrum: _Spectrum, lam: Array, targets: Scaling, tol: Array, invalid: Array
) -> Fit:
    """The fit to all rows, at one lam for each target."""
    solution = system.projected(_solve(system, spectrum, lam, system.target))
    fitted, coef = dot(system.matrix, solution), system.coef(solution)
    rss, total = (xp.sum(a**2, axis=0) for a in (system.target - fitted, system.target))
    mismatch = system.target - fitted - lam[None, :] * solution
    intercept = system.level - dot(system.mean_row, coef)
    level_size = xp.abs(targets.centre / targets.norm) + dot(xp.abs(system.mean_row), xp.abs(coef))
    level_size = level_size * targets.used  # A constant is fitted exactly.
    at = mismatch, solution, lam, spectrum.size, system.diagonal, level_size
    gap = kernel_gap(*stop_gradient(at))
    never = xp.zeros_like(invalid)
    status = status_of_proof(gap <= tol * total / 2, never, never)
    nan_if_invalid = nan_where(invalid, lam)
    scale = targets.norm * nan_if_invalid
    return Fit(
        coef=coef * scale[None, :],
        intercept=targets.centre + intercept * scale,
        lam=lam,
        l1_ratio=xp.zeros_like(lam),
        objective=(rss + lam * xp.sum(solution * fitted, axis=0)) / 2 * scale**2,
        deviance_explained=stop_gradient(xp.where(total > 0, 1 - rss / total, 0)) * nan_if_invalid,
        gap=gap * scale**2,
        n_iter=xp.zeros(lam.shape, xp.int32),
        status=xp.where(invalid, Status.INVALID_INPUT, status).astype(xp.int32),
        has_targets=True,
        penalty="Kernel",
    )
