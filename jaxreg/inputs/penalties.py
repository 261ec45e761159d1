"""Reads the ``penalty`` argument."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxreg.arrays import as_matrix, as_numbers, cast, densified, distinct_labels
from jaxreg.backend.programs import without_compiling
from jaxreg.backend.way import xp
from jaxreg.frames import listed
from jaxreg.inputs.families import with_numbers_cast
from jaxreg.inputs.matrices import is_chain, read_matrix_rows
from jaxreg.penalties.elastic_net import Kind
from jaxreg.penalties.function import Function
from jaxreg.penalties.fused import Fused, Fusion
from jaxreg.penalties.groups import Group, MultiTask, Numbered
from jaxreg.penalties.quadratic import Correlated, Quadratic
from jaxreg.penalties.shape import Shape

AnyPenalty = Shape | Group | MultiTask | Quadratic | Fused | Callable[[Array], Array] | None


def kind_of(penalty: AnyPenalty) -> Kind | None:
    """None if ``l1_ratio`` decides."""
    if penalty is None or isinstance(penalty, Group | MultiTask):
        return None
    return "ridge" if isinstance(penalty, Quadratic) else "lasso"


def read_penalty(
    penalty: AnyPenalty, factor: Array | None, n_features: int, dtype: np.dtype
) -> tuple[Shape | None, Array | None]:
    """Also the penalty factors, which take in a group's factor or a matrix's diagonal."""
    if isinstance(penalty, Group | Quadratic | Fused) and factor is not None:
        own = "factor" if isinstance(penalty, Group) else "matrix"
        raise ValueError(f"{type(penalty).__name__} takes no penalty_factor: use its own {own}")
    if isinstance(penalty, Group):
        return _read_groups(penalty, n_features, dtype)
    if isinstance(penalty, Fused):
        return _read_fused(penalty, n_features, dtype), None
    if isinstance(penalty, Quadratic):
        matrix = densified(as_matrix("Quadratic's matrix", penalty.matrix))
        # Rounding would make a singular matrix indefinite, which the host's search would exploit.
        matrix = cast(matrix, np.dtype(float) if isinstance(matrix, np.ndarray) else dtype)
        if matrix.shape != (n_features, n_features):
            raise ValueError(
                f"Quadratic's matrix must be {n_features} x {n_features}, not {matrix.shape}"
            )
        pattern, diagonal = without_compiling(_standardised, matrix)
        return Correlated(pattern, float(np.finfo(dtype).eps)), cast(diagonal, dtype)
    if isinstance(penalty, MultiTask):
        return Numbered(np.arange(n_features, dtype=np.int32), None, "MultiTask"), factor  # type: ignore[arg-type]
    if callable(penalty) and not isinstance(penalty, type):
        penalty = Function(penalty)
    if isinstance(penalty, Function):
        numbers = (cast(as_numbers("numbers", number), dtype) for number in penalty.numbers)
        return Function(penalty.g, tuple(numbers)), factor
    if penalty is not None and not isinstance(penalty, Shape):
        raise ValueError(
            f"penalty must be None or one of jaxreg.penalties, or a function, not {penalty!r}"
        )
    return with_numbers_cast(penalty, dtype), factor


def _read_fused(penalty: Fused, n_features: int, dtype: np.dtype) -> Fusion:
    if (share := as_numbers("l1_share", penalty.l1_share)).ndim:
        raise ValueError(
            f"l1_share must be a number, not of shape {share.shape}: vmap over several"
        )
    matrix = read_matrix_rows("Fused's matrix", penalty.matrix, n_features, dtype)
    return Fusion(matrix, cast(share, dtype), is_chain(matrix))


def _read_groups(penalty: Group, n_features: int, dtype: np.dtype) -> tuple[Shape, Array]:
    if len(penalty.groups) != n_features:
        raise ValueError(
            f"groups must label the {n_features} columns of X, not {len(penalty.groups)}"
        )
    labels, groups, sizes = distinct_labels("groups", np.fromiter(penalty.groups, object))
    given: Any = np.sqrt(sizes) if penalty.factor is None else penalty.factor
    if hasattr(given, "keys"):
        if strangers := [label for label in given.keys() if label not in set(labels)]:  # noqa: SIM118
            raise ValueError(f"Group's factor names {listed(strangers)}, which no group has")
        given = [given.get(label, size**0.5) for label, size in zip(labels, sizes, strict=True)]
    factor = cast(as_numbers("Group's factor", given), dtype)
    if factor.shape not in ((), sizes.shape):
        raise ValueError(f"Group's factor must be a number, or one for each of {len(sizes)} groups")
    share = getattr(penalty, "l1_share", None)
    share = None if share is None else cast(as_numbers("l1_share", share).reshape(()), dtype)
    shape = Numbered(groups.astype(np.int32), share, type(penalty).__name__)  # type: ignore[arg-type]
    return shape, without_compiling(
        lambda factor: xp.broadcast_to(factor, sizes.shape)[groups], factor
    )


def _standardised(matrix: Array) -> tuple[Array, Array]:
    diagonal = xp.diag(matrix)
    root = xp.sqrt(xp.where(diagonal > 0, diagonal, 1))
    pattern = (matrix + matrix.T) / 2 / root[:, None] / root[None, :]
    # A feature with nothing on the diagonal is free, so it may have nothing beside it either.
    is_free = (diagonal <= 0)[:, None]
    return xp.where(is_free & (pattern != 0), xp.nan, pattern), xp.where(diagonal > 0, diagonal, 0)
