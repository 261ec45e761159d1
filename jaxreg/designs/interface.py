"""What solvers may ask of the data. They call these methods, and never ask for a type.

``Z`` is the normal form's matrix, and arrays are ``(features, lanes)``.
"""

import math
from abc import ABC, abstractmethod
from functools import reduce
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol, Self

from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.control import repeat
from jaxreg.backend.products import for_products, padded_dot, probes
from jaxreg.backend.way import xp
from jaxreg.designs.matrix import Dense, Matrix

_POWER_STEPS = 50
_POWER_SHORTFALL = 1.5  # power iteration approaches the top eigenvalue from below


class LossAt(NamedTuple):
    """What the certificate needs of a loss other than least squares, besides its gradient."""

    eta: Array
    by_row: Array  # each row's excess, kept because logarithms are slow
    excess: Array  # over the saturated model's
    pearson: Array
    slack: Array  # the Fenchel gap between the loss and the slopes that gave the gradient
    mean_curvature: Array  # the mean curvature
    reach: Array  # the size of the predictor's fixed and cancelling parts, which are rounded too
    summation_error: Array  # what the gradient's sum over rows may lose, in roundings
    has_corner: bool


class Evaluation(NamedTuple):
    """The loss at a point. Its deviance is ``rss`` minus the sum of the ``explained_terms``.

    Columns give the deviance as ``rss``, and those terms are 0. With a Gram matrix ``rss`` is
    ``y'y``, and each term is what one feature explains of it.
    """

    neg_grad: Array
    rss: Array
    explained_terms: Array
    loss: LossAt | None = None


class Smooth(Protocol):
    """The loss as a function of the coefficients: a :class:`Design`, or any other loss."""

    @property
    def total(self) -> Array:
        """Twice each lane's null objective: 1, or 0 if there is nothing to fit."""

    @property
    def has_corner(self) -> bool:
        """Whether the loss itself is not smooth, so that searches work on a rounded form."""

    @property
    def n_classes(self) -> int:
        """How many neighbouring features share a column."""

    @property
    def holds_gram(self) -> bool:
        """Whether ``Z'Z`` is at hand, so that many targets with different supports can share it."""

    @property
    def matrix(self) -> Array:
        """The array that each product reads."""

    @property
    def is_wide(self) -> bool:
        """Whether there are more columns than rows."""

    @property
    def lane_length(self) -> int:
        """The length of the longest array that a lane needs."""

    def lanes(self, index: Array) -> Self: ...

    def for_rounds(self) -> "Smooth":
        """Laid out for many products."""

    def only(self, features: Array) -> Self:
        """The same loss, with every other coefficient held at 0. The features are in order."""

    def evaluate(self, coef: Array) -> Evaluation: ...

    def neg_grad_at(self, coef: Array, slopes: Array | None = None) -> Array:
        """A loss with a corner needs the rows' ``slopes`` too."""

    def fall_in_neg_grad(self, coef: Array, neg_grad: Array, move: Array) -> Array: ...

    def diagonal_at(self, coef: Array) -> Array:
        """The Hessian's."""

    def curvature_range(self, like: Array) -> tuple[Array, Array]:
        """A first guess at the largest curvature, and a bound on it."""

    def settled(self, coef: Array) -> Array:
        """With the best intercept, if that is among the coefficients."""


class Product(Protocol):
    def apply(self, direction: Array) -> Array: ...


class Chain(NamedTuple):
    """A Gram matrix, as factors to apply in turn."""

    factors: list[Array]

    @classmethod
    def of(cls, gram: Array, dtype: DTypeLike) -> Self:
        """For many steps."""
        return cls([for_products(xp.asarray(gram, dtype))])

    def apply(self, direction: Array) -> Array:
        return reduce(lambda vector, matrix: padded_dot(matrix, vector), self.factors, direction)


class Hessian(ABC):
    """``Z'Z``, or another loss's Hessian at a point: what gradient and Newton steps work on."""

    holds_gram: ClassVar[bool] = False
    differs_by_lane: ClassVar[bool] = False

    if TYPE_CHECKING:  # each is a field or a property

        @property
        def n_classes(self) -> int: ...

        @property
        def has_corner(self) -> bool:
            """Whether it is that of a rounded corner, and so curves only in the rows on that."""

        @property
        def total(self) -> Array: ...

        @property
        def shared_gram(self) -> Array | None:
            """One matrix that equals or is near every lane's Hessian, if there is one."""

    @property
    @abstractmethod
    def matrix(self) -> Array: ...

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @property
    @abstractmethod
    def max_rank(self) -> int:
        """The rows of a square root."""

    @property
    def curvature_bound(self) -> Array | None:
        """None if the diagonal is 1, so that the number of features is a bound."""
        return None

    @property
    def has_root(self) -> bool:
        """Whether :meth:`root` can be written out."""
        return True

    @property
    def is_dense(self) -> bool:
        """Whether a product costs as much as a full matrix's."""
        return True

    @property
    def most_factorised(self) -> float:
        """Features, beyond which Newton steps have no room for a factorisation."""
        return math.inf

    @property
    def shares_steps(self) -> bool:
        """Whether several lanes can take their Newton steps together."""
        return True

    def outgrown_by(self, count: int) -> bool:
        """Whether a :meth:`subset` of this many features would be larger than the whole."""
        return False

    @abstractmethod
    def apply(self, direction: Array) -> Array: ...

    @abstractmethod
    def full_gram(self) -> Array: ...

    @abstractmethod
    def subgram(self, features: Array) -> Array: ...

    @abstractmethod
    def subset(self, features: Array) -> "Hessian":
        """That of some features alone, in whatever form suits Newton steps."""

    @abstractmethod
    def restricted(self, features: Array, dtype: DTypeLike) -> Product:
        """What multiplies fastest by :meth:`subgram`."""

    @abstractmethod
    def root(self) -> Array:
        """``Z'``, of ``max_rank`` columns, for the first lane."""

    def root_columns(self) -> tuple[Matrix, Array]:
        """The same, as columns and a scale for each row: without a copy where that can be."""
        root = self.root()
        return Dense(root), xp.ones_like(root[0])

    def diagonal(self) -> Array:
        """(features, lanes), or one column for them all."""
        return xp.diagonal(self.grams(), axis1=1, axis2=2).T

    def grams(self) -> Array:
        """Each lane's :meth:`full_gram`, or one for them all, along a first axis."""
        return self.full_gram()[None]

    def alone(self, lanes: Array) -> "Hessian":
        """What is quickest for repeated solves in one lane, or in several if it `shares_steps`."""
        return self


class Design(Hessian):
    """The squared loss. It is :class:`Smooth`, and its Hessian is constant."""

    n_classes: ClassVar[int] = 1
    has_corner: ClassVar[bool] = False
    may_recede: ClassVar[bool] = False
    needs_all_rows: ClassVar[bool] = False

    @property
    def has_gram(self) -> bool:
        return self.shared_gram is not None

    @property
    def is_wide(self) -> bool:
        return self.max_rank < self.n_features

    @property
    def lane_length(self) -> int:
        return max(self.max_rank, self.n_features)

    @abstractmethod
    def lanes(self, index: Array) -> Self: ...

    @abstractmethod
    def only(self, features: Array) -> Self: ...

    @abstractmethod
    def evaluate(self, coef: Array) -> Evaluation: ...

    def value(self, coef: Array) -> Array:
        at = self.evaluate(coef)
        return (at.rss - xp.sum(at.explained_terms, axis=0)) / 2

    @abstractmethod
    def neg_grad_at(self, coef: Array, slopes: Array | None = None) -> Array: ...

    @abstractmethod
    def null_neg_grad(self) -> Array:
        """``Z'y``."""

    @abstractmethod
    def apply_sparse(self, members: Array, rows: Array) -> Array:
        """``Z'Z`` times each of ``rows``, which holds a value for each of the ``members``."""

    @abstractmethod
    def overlap(self, members: Array, feature: Array) -> tuple[Array, Array]:
        """A feature's products with the members, and with itself."""

    # With A = Z diag(scale), the *smaller side* is that of the features or the rows.

    @abstractmethod
    def smaller_gram(self, scale: Array) -> Array:
        """``A'A`` or ``AA'``."""

    @abstractmethod
    def smaller_target(self, scale: Array) -> Array:
        """``A'y`` or ``y``."""

    @abstractmethod
    def to_smaller(self, scale: Array, slope: Array) -> Array:
        """``scale slope``, or ``A`` times that."""

    @abstractmethod
    def from_smaller(self, scale: Array, values: Array) -> Array:
        """The transpose of :meth:`to_smaller`."""

    def for_rounds(self) -> "Design":
        return self

    def fall_in_neg_grad(self, coef: Array, neg_grad: Array, move: Array) -> Array:
        return self.apply(move)

    def diagonal_at(self, coef: Array) -> Array:
        return self.diagonal()

    def curvature_range(self, like: Array) -> tuple[Array, Array]:
        def size(vector: Array) -> Array:
            return xp.maximum(xp.linalg.norm(vector), 1)  # as the diagonal is

        first = probes(len(like), 1, like.dtype)
        top = size(repeat(_POWER_STEPS, lambda _, vector: self.apply(vector / size(vector)), first))
        return top, _POWER_SHORTFALL * top

    def settled(self, coef: Array) -> Array:
        return coef
