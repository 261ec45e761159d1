"""The numbers that define a fit, and the values they may not take."""

from typing import Any, NamedTuple

from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.hints import unfolded
from jaxreg.backend.operators import is_operator
from jaxreg.backend.reductions import any_row, row_mean
from jaxreg.backend.way import xp
from jaxreg.designs.operator import linearity_faults
from jaxreg.designs.raw import Raw
from jaxreg.faults import Faults, fault_unless, fault_where
from jaxreg.losses.interface import Loss
from jaxreg.losses.squared import Gaussian
from jaxreg.penalties.shape import Shape
from jaxreg.problem.constraints import Constraint
from jaxreg.problem.sources import Groups, Rows, Source, shares


class Data(NamedTuple):
    """The caller's arrays. None is an option left out."""

    X: Raw  # (n, p)
    y: Array  # (n,), (n, T), or (n, classes, T): one-hot, or targets that a penalty joins
    weights: Array | None  # (n,) or (n, T)
    offset: Array | None  # (), (n,) or the shape of y
    penalty_factor: Array | None  # (), (p,) or (p, T), as are the bounds
    lower: Array | None
    upper: Array | None
    l1_ratio: Array  # (), or in a sweep (T,)
    loss: Loss = Gaussian()
    summary: Groups | None = None  # if given, each row is only a placeholder for one of these
    penalty: Shape | None = None  # None is the elastic net
    constraints: tuple[Constraint, ...] = ()

    @property
    def dtype(self) -> DTypeLike:
        """The precision to work in. Results have that of X, which may be narrower."""
        return self.y.dtype

    @property
    def is_least_squares(self) -> bool:
        """Whether the loss is squared and the targets independent. Then the Hessian is constant,
        and one Gram matrix can stand for the rows."""
        return self.loss.name == Gaussian.name and self.y.ndim < 3 and not self.is_structured

    @property
    def hinge_parts(self) -> list[Any]:
        """Any generalised lasso, and the constraints. Each has a ``matrix``."""
        is_fused = self.penalty is not None and self.penalty.joins_features
        return [*[self.penalty] * is_fused, *self.constraints]

    @property
    def hinge_matrices(self) -> list[Raw]:
        return [part.matrix for part in self.hinge_parts]

    @property
    def is_structured(self) -> bool:
        """Whether the features cannot be taken a few at a time, as the usual searches take them."""
        return is_operator(self.X) or bool(self.hinge_matrices)

    @property
    def n_targets(self) -> int:
        return self.y.shape[-1] if self.y.ndim > 1 else 1

    @property
    def target_shape(self) -> tuple[int, ...]:
        """The axis that the caller sees, if any."""
        return self.y.shape[1:] if self.y.ndim == 2 else ()

    @property
    def has_own_options(self) -> bool:
        """Whether the targets differ in more than ``y`` and the offset. Such targets are posed one
        at a time."""
        options = self.weights, self.penalty_factor, self.lower, self.upper
        return self.loss.differs_by_target or any(o is not None and o.ndim == 2 for o in options)

    def require_shared_options(self) -> None:
        if self.has_own_options:
            raise ValueError(
                "this call takes the same weights, penalty_factor, bounds and quantile for all "
                "targets: vmap over them"
            )

    @property
    def is_counted(self) -> Array:
        """For each row, whether it has weight for any target."""
        if self.weights is None:
            return xp.ones(len(self.X), bool)
        return xp.any(self.weights.reshape(len(self.X), -1) > 0, axis=1)

    @property
    def n_counted(self) -> Array | int:
        """The rows that have weight."""
        if self.summary is not None:
            return xp.sum(self.summary.n_rows)
        return len(self.X) if self.weights is None else xp.sum(self.weights > 0)

    @property
    def row_weights(self) -> Array:
        if self.weights is not None:
            if self.weights.ndim == 2:
                self.require_shared_options()
            return self.weights
        return unfolded(xp.ones(len(self.X), self.dtype))

    @property
    def rows(self) -> Rows:
        Y, offset = self.target_columns
        weight = self.row_weights / len(Y) if self.weights is None else shares(self.row_weights)
        return Rows(self.X, Y if self.offset is None else Y - offset, weight)

    @property
    def loss_on_rows(self) -> Loss:
        """A loss that joins the rows must know their weights."""
        return self.loss.weighted(self.row_weights)

    @property
    def least_loss(self) -> Array:
        """The saturated model's, for each target."""
        Y, loss = self.target_columns[0], self.loss_on_rows
        least = loss.least(loss.labels(Y.reshape(len(Y), -1, Y.shape[-1])))
        return xp.sum(row_mean(shares(self.row_weights), least), axis=0)

    @property
    def source(self) -> Source:
        return self.rows if self.summary is None else self.summary._replace(weight=self.row_weights)

    @property
    def target_columns(self) -> tuple[Array, Array]:
        """``y`` and the offset, both (n[, classes], T)."""
        Y = self.y[:, None] if self.y.ndim == 1 else self.y
        if self.offset is None:
            return Y, xp.broadcast_to(xp.zeros((), Y.dtype), Y.shape)
        column = xp.expand_dims(self.offset, range(self.offset.ndim, Y.ndim))
        return Y, xp.broadcast_to(column, Y.shape)


def option_faults(data: Data) -> Faults:
    """The faults that show without a pass over X."""
    ratio, weights, factor = data.l1_ratio, data.weights, data.penalty_factor
    faults = fault_unless(0, "l1_ratio must lie in [0, 1]", (ratio >= 0) & (ratio <= 1))
    if data.penalty is not None:
        faults |= data.penalty.faults()
    for constraint in data.constraints:
        for message, found in constraint.faults().items():
            faults[message] = found | faults.get(message, False)
    if is_operator(data.X):
        faults |= linearity_faults(data.X, data.dtype)
    if weights is not None:
        allowed = xp.isfinite(weights) & (weights >= 0)
        faults |= fault_unless(0, "weights must be finite and not negative", allowed)
        faults |= fault_unless(1, "weights must not all be zero", xp.any(weights > 0))
    if data.offset is not None:
        offset = data.offset.reshape(-1, data.offset.shape[-1] if data.offset.ndim > 1 else 1)
        is_not_finite = any_row(~xp.isfinite(offset))
        faults |= fault_where(0, "offset holds NaN or infinity", is_not_finite)
    if factor is not None:
        faults |= fault_unless(0, "penalty_factor must not be negative or NaN", factor >= 0)
    lower = -xp.inf if data.lower is None else data.lower
    upper = xp.inf if data.upper is None else data.upper
    if data.lower is not None or data.upper is not None:
        ordered = xp.asarray((lower <= upper) & (lower < xp.inf) & (upper > -xp.inf))
        faults |= fault_unless(
            0,
            "lower and upper must not be NaN, and need lower <= upper with a finite value between",
            ordered,
        )
        if data.penalty is not None:
            faults |= data.penalty.bound_faults(xp.asarray(lower), xp.asarray(upper))
        if factor is not None:
            allowed = xp.isfinite(factor) | ((lower <= 0) & (upper >= 0))
            faults |= fault_unless(
                1, "an infinite penalty_factor needs lower and upper to allow 0", allowed
            )
    return faults
