"""Turns a frame's category and text columns into an indicator for each level."""

import re
from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads `sparse` on first use

from jaxreg.arrays import as_matrix
from jaxreg.backend.sparse import is_sparse
from jaxreg.frames import Names, as_fitted, as_frame, column_names, is_frame, is_pandas, listed

MISSING = "(MISSING)"
_NUMBER = re.compile(r"[\s$€£]*[-+]?[\d.,' ]*\d\.?(e[-+]?\d+)?[\s%€]*", re.IGNORECASE)
_NEARLY_EVERY_ROW = 0.8  # Text with more levels per row than this is taken for an identifier.
# The encoded matrix is sparse if it exceeds both limits, and most of its columns are indicators.
_MOST_DENSE_INDICATORS = 50
_MOST_DENSE_CELLS = 2**20


class Column(NamedTuple):
    """A column of the frame that was fitted."""

    name: str
    levels: Names | None = None  # None for a column of numbers
    has_reference: bool = False  # The first level then has no indicator.

    @property
    def features(self) -> Names:
        if self.levels is None:
            return (self.name,)
        return tuple(f"{self.name}[{level}]" for level in self.levels[self.has_reference :])


Encoding = tuple[Column, ...]


def encoding_of(X: Any) -> Encoding | None:
    """How to encode each column of ``X``, or None unless it is a frame with categories or text."""
    if not is_frame(X) or 0 in X.shape:
        return None
    if is_pandas(X) and all(dtype.kind in "fiub" for dtype in X.dtypes):
        return None
    columns = zip(column_names(X) or (), as_frame(X).iter_columns(), strict=True)
    encoding = tuple(Column(name, _levels(name, column)) for name, column in columns)
    if all(column.levels is None for column in encoding):
        return None
    for names in [column.name for column in encoding], features_of(encoding):
        if len(set(names)) < len(names):
            raise ValueError(f"X repeats the name {max(names, key=names.count)!r}: rename one")
    return encoding


def features_of(encoding: Encoding) -> Names:
    return tuple(name for column in encoding for name in column.features)


def columns_of_features(encoding: Encoding) -> Names:
    """For each feature, the name of the column that it comes from."""
    return tuple(column.name for column in encoding for _ in column.features)


def with_references(encoding: Encoding, free: Collection[str], has_intercept: bool) -> Encoding:
    """Give a reference level to each category whose indicators are all unpenalised.

    ``free`` names the unpenalised features. Such a category's indicators sum to 1, and so would be
    collinear with the intercept. If there is no intercept, the first such category keeps all its
    levels, which together act as the intercept.
    """
    columns = []
    for column in encoding:
        is_free = column.levels is not None and all(name in free for name in column.features)
        columns.append(column._replace(has_reference=is_free and has_intercept))
        has_intercept = has_intercept or is_free
    return tuple(columns)


def rows_as_fitted(
    X: Any, features: Names | None, encoding: Encoding | None, unseen: str = "error"
) -> Any:
    """New rows, with the fitted features in the fitted order."""
    if unseen not in ("error", "ignore"):
        raise ValueError(f"unseen must be 'error' or 'ignore', not {unseen!r}")
    if encoding is None or set(features or ()) <= set(column_names(X) or ()):
        return as_fitted(X, features)
    if is_pandas(X) and X.ndim == 1:
        return rows_as_fitted(X.to_frame().T, features, encoding, unseen)[0]
    if not is_frame(X):
        return X
    return encoded(as_fitted(X, tuple(column.name for column in encoding)), encoding, unseen)


def encoded(X: Any, encoding: Encoding, unseen: str = "error") -> Any:
    """Encode a frame that has the encoding's columns, in the same order, as a matrix.

    The matrix is sparse if there are many levels and many rows.
    """
    frame, is_number = as_frame(X), [column.levels is None for column in encoding]
    places = np.flatnonzero(is_number).tolist()
    numbers: Any = np.empty((len(frame), 0), np.int8)
    if places:
        numbers = as_matrix(
            "X", X.iloc[:, places] if is_pandas(X) else frame[:, places].to_native()
        )
    blocks = [scipy.sparse.csc_array(numbers.to_scipy() if is_sparse(numbers) else numbers)]
    for column, values in zip(encoding, frame.iter_columns(), strict=True):
        if column.levels is not None:
            blocks.append(_indicators(column, values, unseen))

    # The blocks hold the numbers first, and then the indicators.
    is_indicator = ~np.repeat(is_number, [len(column.features) for column in encoding])
    order = np.argsort(np.argsort(is_indicator, kind="stable"))
    matrix = scipy.sparse.hstack(blocks, format="csc")[:, order]
    has_many = is_indicator.sum() > max(_MOST_DENSE_INDICATORS, len(places))
    is_large = has_many and len(frame) * len(order) > _MOST_DENSE_CELLS
    return matrix if is_large or is_sparse(numbers) else matrix.toarray(order="C")


def _levels(name: str, column: Any) -> Names | None:
    """The levels that occur in a narwhals series, or None if it is not a category or text.

    They are in the order that the column declares, or else sorted.
    """
    import narwhals

    is_declared = column.dtype in (narwhals.Categorical, narwhals.Enum)
    if not is_declared and column.dtype not in (narwhals.String, narwhals.Object):
        return None
    values = column.drop_nulls().to_list()
    if is_declared:
        seen, native = set(values), column.to_native()
        if is_pandas(native):
            declared = native.astype("category").cat.categories.tolist()
        else:
            declared = column.dtype.categories if column.dtype == narwhals.Enum else sorted(seen)
        levels = [as_text(level) for level in declared if level in seen]
    elif any(isinstance(value, str) for value in values):
        levels = sorted(set(map(as_text, values)))
        _refuse_unlikely_text(name, levels, len(values))
    else:
        return None
    return tuple(dict.fromkeys(levels + [MISSING] * bool(column.null_count())))


def _refuse_unlikely_text(name: str, levels: Sequence[str], n_rows: int) -> None:
    """Raise for a text column that looks like numbers or identifiers, and not like a category."""
    numbers = [level for level in levels if _NUMBER.fullmatch(level)]
    if 2 * len(numbers) > len(levels):
        others = [level for level in levels if not _NUMBER.fullmatch(level)]
        raise ValueError(
            f"column {name!r} of X is text that is mostly numbers, such as "
            f"{listed(numbers[:2] + others[:2])}: convert it to numbers for one slope, or to a "
            "category for an effect per level"
        )
    if len(levels) > max(_NEARLY_EVERY_ROW * n_rows, 2):
        raise ValueError(
            f"column {name!r} of X is text with {len(levels):,} levels in {n_rows:,} rows, like "
            "an identifier: drop it, or convert it to a category for an effect per level"
        )


def _indicators(column: Column, values: Any, unseen: str) -> Any:
    assert column.levels is not None
    is_missing = values.is_null().to_numpy()
    present = values.drop_nulls().to_list()
    places = {level: place for place, level in enumerate(column.levels)}
    place_of = {value: places.get(as_text(value), -1) for value in dict.fromkeys(present)}
    codes = np.full(len(values), places.get(MISSING, -1))
    codes[~is_missing] = np.fromiter(map(place_of.__getitem__, present), int, len(present))
    if unseen == "error" and (codes < 0).any():
        unseen_levels = [as_text(value) for value, place in place_of.items() if place < 0]
        raise ValueError(
            f"column {column.name!r} of X has levels that were not fitted: "
            f"{listed(unseen_levels or [MISSING])}. Predict with unseen='ignore' for no effect"
        )
    rows = np.flatnonzero(codes >= column.has_reference)
    entries = np.ones(len(rows), np.int8), (rows, codes[rows] - column.has_reference)
    return scipy.sparse.csc_array(entries, (len(codes), len(column.features)))


def as_text(level: Any) -> str:
    """A level as text.

    Whole numbers lose their decimal point, so 2.0 is spelled 2. That is because one missing value
    turns a column of integers into floats.
    """
    is_whole = isinstance(level, Real) and not isinstance(level, bool) and level % 1 == 0
    return str(int(level) if is_whole else level)  # type: ignore[call-overload]
