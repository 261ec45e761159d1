"""What the engine asks of a loss.

Arrays are ``(rows, classes, lanes)``. The classes are the multinomial loss's, or else targets that
a penalty joins.
"""

from typing import Any, ClassVar, NamedTuple, Self

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxreg.backend.reductions import row_mean
from jaxreg.backend.way import xp
from jaxreg.faults import Faults
from jaxreg.scalar_search import minimise_each

ONE_CLASS = "y has a single class among the rows with weight, or among a fold's training rows"


class RowTerms(NamedTuple):
    """All that a certificate needs of each row."""

    excess: Array
    slope: Array
    curvature: Array
    coupling: Array | None


class Loss:
    """A convex loss of the linear predictor ``eta``, summed over rows.

    A subclass is a pytree whose leaves are numbers. It needs a ``name``, :meth:`value` and
    :meth:`mean`, and :meth:`least` unless that is 0. The rest is speed and rounding.
    """

    name: ClassVar[str]
    classifies: ClassVar[bool] = False
    has_classes: ClassVar[bool] = False  # y is one-hot, and each class has its own predictor
    of_residual: ClassVar[bool] = False  # it depends on y - eta alone, so it has a minimiser
    is_robust: ClassVar[bool] = False  # it is straight for large residuals
    has_corner: ClassVar[bool] = False  # solvers then work on its `rounded` form
    is_piecewise: ClassVar[bool] = False  # its slope is a line, which `unclipped` gives
    is_quadratic: ClassVar[bool] = False  # its curvature is 1 everywhere
    joins_rows: ClassVar[bool] = False  # in risk sets, so a shift of all predictors changes nothing
    has_dispersion: ClassVar[bool] = False  # which divides the excess in its log density
    weighs_exposure: ClassVar[bool] = False  # y is a count per unit of weight, such as a trial
    needs_jax: ClassVar[bool] = True  # false if it is written in `xp`, derivatives included
    by_name: ClassVar[dict[str, type["Loss"]]] = {}

    def __init_subclass__(cls) -> None:
        """A stored fit finds its loss's :meth:`mean` by the name."""
        if "name" not in vars(cls):
            return
        if cls.mean is Loss.mean and not cls.of_residual:
            raise TypeError(f"{cls.__name__} must define mean(eta), which predictions use")
        known = Loss.by_name.get(cls.name, cls)  # the same class may be defined again, on a reload
        if repr(known) != repr(cls):
            raise TypeError(f"another loss has the name {cls.name!r}")
        Loss.by_name[cls.name] = cls

    @property
    def stratifies(self) -> bool:
        """Whether a count of folds deals out each class, or the events, evenly."""
        return self.classifies or self.joins_rows

    @staticmethod
    def mean(eta: Array) -> Array:
        """The mean response, with any classes on the last axis."""
        return eta

    def value(self, eta: Array, y: Array) -> Array:
        raise NotImplementedError

    def slope(self, eta: Array, y: Array) -> Array:
        return jax.grad(lambda eta: xp.sum(self.value(eta, y)))(eta)

    def curvature(self, eta: Array, y: Array) -> Array:
        return jax.jvp(lambda eta: self.slope(eta, y), (eta,), (xp.ones_like(eta),))[1]

    def unclipped(self, eta: Array, y: Array) -> tuple:
        """The line that a piecewise loss's slope follows, its steepness, and where it is cut."""
        raise NotImplementedError

    def hessian(self, eta: Array, y: Array) -> tuple[Array, Array | None]:
        """A row's is ``diag(curvature)``, less the outer product of any *coupling* of classes."""
        return self.curvature(eta, y), None

    def across(self, eta: Array, scale: Array) -> Any:
        """What the Hessian of the weighted sum loses between rows, times each lane's ``scale``."""
        return None

    def least(self, y: Array) -> Array:
        """The saturated model's loss."""
        return xp.zeros_like(y)

    def excess(self, eta: Array, y: Array, least: Array) -> Array:
        """Half the deviance."""
        return self.value(eta, y) - least

    def terms(self, eta: Array, y: Array, least: Array) -> RowTerms:
        """For a loss that can share work among them."""
        return RowTerms(self.excess(eta, y, least), self.slope(eta, y), *self.hessian(eta, y))

    def saturated_nll(self, y: Array, weight: Array, dispersion: Array) -> Array | None:
        """The saturated model's negative log likelihood, if it has one, for rows that are each the
        mean of ``weight`` observations."""
        return None

    def dispersion(self, y: Array, weight: Array, deviance: Array) -> Array:
        """For each lane, from the sum of its rows' weighted deviances. Weights have a mean of 1."""
        return deviance / xp.sum(weight) if self.has_dispersion else xp.ones_like(deviance)

    def pearson(self, eta: Array, y: Array) -> Array | None:
        """Shrinking the slope by a share ``s`` opens a Fenchel gap of at most ``s^2`` of this."""
        return None

    def typical_curvature(self, y: Array, weight: Array) -> Array:
        """Near the null model, for each lane."""
        return xp.ones_like(y[0, 0])

    def best_constant(self, y: Array, base: Array, weight: Array) -> Array:
        """The (classes, lanes) intercepts that do best on top of ``base``."""

        def derivatives(constant: Array) -> tuple[Array, Array]:
            eta = base + constant[None]
            return row_mean(weight, self.slope(eta, y)), row_mean(weight, self.curvature(eta, y))

        level = self.null_level(y, weight)
        return minimise_each(derivatives, (0 if level is None else level) - row_mean(weight, base))

    def null_level(self, y: Array, weight: Array) -> Array | None:
        """The best constant where there is no offset, if that has a closed form."""
        return None

    def lacks_intercept(self, y: Array, weight: Array) -> Array:
        """Whether valid labels leave no best constant, for each lane."""
        return xp.zeros(y.shape[-1], bool)

    def labels(self, y: Array) -> Array:
        """The caller's ``y`` as the other methods take it."""
        return y

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        """For the caller's ``y``, to fit to."""
        return self.stray_labels(y)

    def stray_labels(self, y: Array) -> Faults:
        return {}

    def weighted(self, weights: Array) -> "Loss":
        """For these rows, if the loss joins them."""
        return self

    @property
    def differs_by_target(self) -> bool:
        """Whether it has a parameter for each target, as an array of quantiles does."""
        return False

    def of_target(self, target: Array) -> Self:
        return self

    def lanes(self, index: Array) -> Self:
        return self

    def rounded(self, slopes: Array, width: Array) -> "Loss":
        """A smooth form, whose corner is ``width`` wide and has these ``slopes`` at its middle."""
        return self

    # The rest matter only in a rounded form.

    @property
    def corner(self) -> tuple[Array, Array]:
        """The arguments of :meth:`rounded`."""
        raise NotImplementedError

    def exact_excess(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """That of the loss itself, and its Fenchel gap at this form's slopes."""
        raise NotImplementedError

    def sharpened(self, eta: Array, y: Array, slopes: Array, width: Array) -> "Loss":
        """So narrow that rows on the corner stay there, and the others keep their side."""
        return self


def slope_of_clip(value: Array, low: ArrayLike, high: ArrayLike) -> Array:
    return (xp.sign(value - low) + xp.sign(high - value)) / 2


def or_one(value: Array) -> Array:
    return xp.where(value > 0, value, 1)
