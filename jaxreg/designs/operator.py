"""The columns of an X that is known only by its products."""

from dataclasses import dataclass, field
from typing import NoReturn, Self

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.control import by_columns, repeat
from jaxreg.backend.hints import stored
from jaxreg.backend.indexing import one_hot
from jaxreg.backend.operators import LinearMap
from jaxreg.backend.products import dot
from jaxreg.backend.reductions import weighted_sums
from jaxreg.backend.way import xp
from jaxreg.designs.matrix import Matrix
from jaxreg.designs.scaling import Scaling, flatness, flatness_from, measure
from jaxreg.faults import Faults, fault_unless

# A function that rounds to a lower precision shows itself on both, and one that clips on one.
_SIZES = 0.7, 1e6 / 3
_N_PROBES = 6  # All of them see under a tenth of a column's spread once in millions of columns.
_ROUNDINGS = 16  # which are all that a constant column leaves


def measure_operator(X: LinearMap, weight: Array, centre: bool) -> Scaling:
    """The columns' means are exact. They all get one norm, which is a typical column's."""
    zeros = stored(xp.zeros(X.shape[1], weight.dtype))  # or XLA sums them as it compiles
    means = X.transposed_dot(weight[:, None])[:, 0] if centre else zeros
    signs = _signs(X.shape[1], weight.dtype)
    fitted = (X.dot(signs) - dot(means, signs)[None, :])[:, 0]
    norm = xp.sqrt(dot(weight, fitted**2) / X.shape[1])
    return Scaling(zeros, means, zeros + xp.where(norm > 0, norm, 1), zeros + norm, zeros == 0)


def operator_flatness(X: LinearMap, features: Scaling, weight: Array) -> tuple[Array, Array]:
    """As :func:`scaling.flatness`, first for large means and extreme rows, and then for columns
    whose spread is far below the typical norm. Products with random signs show the spreads."""
    eps, root = xp.finfo(weight.dtype).eps, xp.sqrt(weight)[:, None]
    means = X.transposed_dot(weight[:, None])[:, 0]

    def with_probe(seed: Array, spread: Array) -> Array:
        probe = root * _signs(len(X), weight.dtype, seed)
        # The means are long, inaccurate sums. Centring the probe makes their term nearly 0.
        probe = probe - weight[:, None] * xp.sum(probe)
        return xp.maximum(spread, xp.abs(X.transposed_dot(probe)[:, 0] - means * xp.sum(probe)))

    spread = repeat(_N_PROBES, with_probe, 0 * means)
    is_constant = spread <= _ROUNDINGS * eps * xp.abs(means)

    def beside(size: Array) -> Array:
        ratio = xp.where(is_constant, 0, xp.minimum(size / spread, 1 / eps))
        return flatness_from(ratio**2, features, is_quadratic=False)

    # Extreme rows make every column's norm, and show in any combination of the columns.
    fitted = X.dot(_signs(X.shape[1], weight.dtype))
    by_rows = flatness(fitted, measure(fitted, weight, centre=True), is_quadratic=False)
    return xp.maximum(beside(xp.abs(means)), by_rows), beside(features.norm)


def linearity_faults(X: LinearMap, dtype: DTypeLike) -> Faults:
    """A spot check that ``u'(X v)`` equals ``(X'u)'v``, for a small ``v`` and a large one.

    JAX's transpose is that of the function's derivative at 0, so nothing else passes.
    """
    left = _signs(len(X), dtype, seed=1)
    right = _signs(X.shape[1], dtype) * xp.asarray([_SIZES], dtype)
    forward, backward = X.dot(right), X.transposed_dot(left)
    size = xp.linalg.norm(forward, axis=0) + xp.linalg.norm(backward) * xp.abs(right[0])
    mismatch = xp.abs(dot(left.T, forward) - dot(backward.T, right))[0]
    message = "an operator's function must be linear, and keep the precision of its input"
    if not X.needs_jax:
        message = "a LinearOperator must be linear, and its rmatvec the transpose of its matvec"
    return fault_unless(1, message, mismatch <= xp.finfo(X.dtype).eps ** 0.6 * size)


def random_column(count: int, dtype: DTypeLike, seed: Array | int = 0) -> Array:
    """Uniform between -1 and 1. A hash makes them, so that no program has to store them."""
    offset = xp.asarray(seed + 1, np.uint32) * np.uint32(0x9E3779B9)
    bits = xp.arange(count, dtype=np.uint32) + offset
    for multiplier in 0x85EBCA6B, 0xC2B2AE35:
        bits = (bits ^ (bits >> np.uint32(15))) * np.uint32(multiplier)
    return 1 - bits.astype(dtype)[:, None] / 2.0**31


def _signs(count: int, dtype: DTypeLike, seed: Array | int = 0) -> Array:
    return xp.where(random_column(count, dtype, seed) > 0, 1, -1).astype(dtype)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OperatorMatrix(Matrix):
    """The intercept's column and then X's, each less its ``centre`` and times its ``factor``."""

    X: LinearMap
    centre: Array
    factor: Array
    has_ones: bool = field(metadata={"static": True})  # or nothing is centred either

    has_entries = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.X.shape[1] + 1, len(self.X)

    @property
    def stored(self) -> Array:
        return self.X.zero

    def for_steps(self, dtype: DTypeLike) -> Self:
        return self

    def combine(self, coef: Array) -> Array:
        slopes = coef[1:] * self.factor[:, None]
        fitted = self.X.dot(slopes)
        return fitted + (coef[0] - dot(self.centre, slopes))[None, :] if self.has_ones else fitted

    def combine_few(self, coef: Array) -> Array:
        return self.combine(coef)

    def cancelling(self, coef: Array) -> Array | float:
        """The columns' means are taken off after the product, and so they are rounded in it."""
        if not self.has_ones:
            return 0.0
        slopes = coef.reshape(len(self), -1)[1:] * self.factor[:, None]
        by_class, _, _ = weighted_sums(self.centre, slopes)
        return xp.max(by_class.reshape(-1, coef.shape[1]), axis=0)

    def products(self, values: Array) -> Array:
        products, total = self.X.transposed_dot(values), xp.zeros_like(values[:1])
        if self.has_ones:
            total = xp.sum(values, axis=0, keepdims=True)
            products = products - self.centre[:, None] * total
        return xp.concatenate([total, products * self.factor[:, None]])

    def long_products(self, values: Array) -> Array:
        return self.products(values)

    def gram(self, weight: Array | None = None) -> Array:
        def some(index: Array) -> Array:
            fitted = self.combine(one_hot(index, len(self), self.factor.dtype).T)
            return self.products(fitted if weight is None else weight[:, None] * fitted)

        return by_columns(some, *self.shape)

    def repays_gram(self, most: int) -> bool:
        return False

    def _needs_columns(self, *_: object) -> NoReturn:
        raise ValueError("this needs the columns of X, and an operator has only products")

    dense = take = kernel = diagonal = _needs_columns  # type: ignore[assignment]
