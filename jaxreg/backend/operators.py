"""A matrix that is known only by its products: a JAX function, or on the host SciPy's operator."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.backend.way import is_at_once, varying

Product = Callable[[Array], Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinearMap:
    """``X b`` is ``function(b, *arguments)``."""

    zero: Array  # It stands for X's entries, whose precision and place decide how a call runs.
    arguments: tuple
    function: Callable = field(metadata={"static": True})
    shape: tuple[int, int] = field(metadata={"static": True})
    host_transpose: Callable | None = field(default=None, metadata={"static": True})  # SciPy's

    ndim = 2

    @property
    def dtype(self) -> np.dtype:
        return self.zero.dtype

    @property
    def size(self) -> int:
        """The numbers that a product reads and writes."""
        return sum(self.shape)

    @property
    def needs_jax(self) -> bool:
        return self.host_transpose is None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Self:
        assert rows == slice(None), "rows are chosen by their weights"
        return self

    def dot(self, right: Array) -> Array:
        return self._by_column(self._of_vector if self.needs_jax else self.function, right)

    def transposed_dot(self, right: Array) -> Array:
        if self.host_transpose is not None:
            return self._by_column(self.host_transpose, right)
        _, pull_back = jax.vjp(self._of_vector, varying(jnp.zeros(self.shape[1], right.dtype)))
        return self._by_column(lambda values: pull_back(varying(values))[0], right)

    def _of_vector(self, coef: Array) -> Array:
        product = jnp.asarray(self.function(coef, *self.arguments))
        if product.shape != self.shape[:1] or jnp.iscomplexobj(product):
            raise ValueError(
                f"an Operator of shape {self.shape} needs a function that returns {len(self)} real "
                f"numbers in one vector, not {product.dtype} of shape {product.shape}"
            )
        return product.astype(coef.dtype)

    def _by_column(self, product: Product, right: Array) -> Any:
        if self.needs_jax:
            if right.shape[1] == 1:
                return product(right[:, 0])[:, None]
            return jax.vmap(product, 1, 1)(right)
        if not is_at_once():
            raise ValueError(
                "a SciPy LinearOperator runs only on the host, and this call is compiled: write "
                "it in JAX, as a jaxreg.Operator"
            )
        # Each column is copied, because the caller's function may write to it.
        return np.stack([product(column.copy()) for column in right.T], dtype=right.dtype).T


def is_operator(X: Any) -> TypeGuard[LinearMap]:
    return isinstance(X, LinearMap)
