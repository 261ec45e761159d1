"""What a program is told besides the data."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from jax import Array

from jaxreg.backend.devices import is_spread
from jaxreg.backend.operators import is_operator
from jaxreg.backend.programs import NEEDS_JAX, Work
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import is_at_once, platform, xp
from jaxreg.designs.raw import has_square
from jaxreg.faults import Faults, fault_unless, fault_where
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form
from jaxreg.solvers.schedule import ACCELERATOR, CPU, Schedule

DEFAULT_MAX_ITER = 100_000
_WORTH_COPYING = 2**27  # elements of X
_SMALL_WIDE_GRAM = 1024  # features
_MANY_TARGETS = 64
_EIGENVECTORS = 5  # times the cube of a matrix's size: the multiplications that decompose it
_PRODUCTS = 20  # with the design, for a typical lane


@dataclass(frozen=True)
class Plan:
    """Everything that selects a program, besides shapes and dtypes."""

    form: Form
    family: str
    solver: str
    chosen_schedule: Schedule | None = None  # by the caller
    path: bool = True
    n_lams: int = 100
    may_be_ridge: bool = True  # false spares an elastic net the code for ridge's default grid
    has_max_iter: bool = False  # whether the caller gave one
    known_ridge: tuple[bool, ...] = ()  # for each ratio, whether it is known to be 0

    @property
    def schedule(self) -> Schedule:
        return self.chosen_schedule or (ACCELERATOR if platform() == "accelerator" else CPU)

    @property
    def may_stop_short(self) -> bool:
        """Whether the search may end before the exact support, which derivatives need."""
        return self.solver != "auto" or self.has_max_iter

    def allows_closed_form(self, data: Data) -> bool:
        """For ridge."""
        is_bounded = data.lower is not None or data.upper is not None
        if data.penalty is not None and data.penalty.kind == "ridge":
            return False
        return (
            data.is_least_squares
            and self.solver == "auto"
            and not is_bounded
            and has_square(data.X)
        )

    def design_kind(self, data: Data) -> Literal["columns", "gram"] | None:
        """How to hold the squared loss's data, if not in the form that its shape suggests."""
        if is_sparse(data.X) or data.summary is not None or is_spread(data.X):
            return None
        if self.form.kind == "ridge" or self.solver != "auto":
            return None
        n_rows, n_features = data.X.shape
        # Targets share their steps only through a Gram matrix, as in sparse coding.
        has_small_gram = n_rows < n_features <= min(8 * n_rows, _SMALL_WIDE_GRAM)
        if has_small_gram and data.n_targets >= _MANY_TARGETS and data.penalty is None:
            return "gram"
        # For one lam, a few passes over tall data can cost less than its Gram matrix.
        is_cheap = data.X.size <= _WORTH_COPYING and not self.path
        is_broad = n_features > self.schedule.gram_per_lane * data.n_targets
        return "columns" if is_cheap and is_broad else None

    def folds_weights_into_loss(self, data: Data) -> bool:
        """Whether targets with their own weights are solved together, as masked codes are.

        On tall data each target's own Gram matrix is quicker, and so is the host's loop.
        """
        if data.weights is None or data.weights.ndim == 1 or not data.is_least_squares:
            return False
        is_shared = not (data._replace(weights=None).has_own_options or self.form.standardize)
        is_plain = self.form.kind != "ridge" and (data.penalty is None or data.penalty.is_convex)
        is_batch = data.n_targets >= _MANY_TARGETS and len(data.X) < data.X.shape[1]
        return is_shared and is_plain and is_batch and not is_at_once()

    def work(self, data: Data, n_lams: int, n_fits: int = 1) -> Work:
        """The size of ``n_fits`` paths to each target."""
        if self.chosen_schedule is not None:
            return NEEDS_JAX
        if any(part is not None and part.needs_jax for part in (data.loss, data.penalty)):
            return NEEDS_JAX
        if is_operator(data.X):
            return NEEDS_JAX if data.X.needs_jax else Work()
        if is_sparse(data.X):  # SciPy's working sets are exact, and XLA's take every entry
            return Work()
        (n_rows, n_features), side = data.X.shape, min(data.X.shape)
        lanes, square = n_lams * n_fits * (data.y.size // n_rows), data.X.size * side
        if data.is_structured:  # Each lane takes about that many factorisations.
            side = side if data.penalty is None else n_features
            return Work(_PRODUCTS * lanes * (data.X.size * side + side**3 / 6))
        if self.form.kind == "ridge" and self.allows_closed_form(data):
            factorising = side**3 * (_EIGENVECTORS if n_lams > 1 else 1 / 6)
            return Work(
                n_fits * (square + factorising) + 3 * lanes * side * n_features,
                lanes * n_features / 4,
            )
        if data.is_least_squares and n_rows >= n_features:
            return Work(square + _PRODUCTS * lanes * n_features**2, lanes * n_features)
        length = n_features if data.is_least_squares else max(n_rows, n_features)
        return Work(_PRODUCTS * lanes * data.X.size, lanes * length)


class Controls(NamedTuple):
    lams: Array | None  # (L,) or (L, T); for a single fit () or (T,)
    lam_min_ratio: Array | None
    tol: Array
    max_iter: Array
    init: Array | None  # shaped like one fit's coef, or like the path's

    def count_lams(self, plan: Plan) -> int:
        return len(self.lams) if plan.path and self.lams is not None else plan.n_lams


def control_faults(controls: Controls, lams: Array, plan: Plan) -> Faults:
    name, ratio = "lams" if plan.path else "lam", controls.lam_min_ratio
    faults = fault_where(
        4, f"{name} must be finite and not negative", ~(xp.isfinite(lams) & (lams >= 0))
    )
    faults |= fault_unless(
        0, "tol must be finite and not negative", xp.isfinite(controls.tol) & (controls.tol >= 0)
    )
    faults |= fault_unless(0, "max_iter must not be negative", controls.max_iter >= 0)
    if ratio is not None:
        faults |= fault_unless(0, "lam_min_ratio must lie in (0, 1]", (ratio > 0) & (ratio <= 1))
    if controls.init is not None:
        faults |= fault_unless(0, "init holds NaN or infinity", xp.isfinite(controls.init))
    return faults
