"""Which rows each fold trains on, and which it is tested on."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.core import Tracer

from jaxreg.arrays import Numbers, as_numbers, cast, distinct_labels
from jaxreg.backend.devices import is_spread
from jaxreg.backend.indexing import put
from jaxreg.backend.operators import is_operator
from jaxreg.backend.products import dot
from jaxreg.backend.randomness import key_of_seed, random_bits
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import xp
from jaxreg.frames import Rows, by_row, is_pandas
from jaxreg.inputs.reading import flag
from jaxreg.problem.data import Data


class Folds(NamedTuple):
    """Any K splits of n rows, as masks that may be traced.

    Attributes:
        train: ``(K, n)``: the rows that each fold is fitted to. A count repeats a row.
        test: ``(K, n)``: the rows that it is scored on.
    """

    train: Numbers
    test: Numbers


class Masks(NamedTuple):
    """:class:`Folds` whose shapes have been checked. :class:`Partition` has the same methods."""

    train: Array
    test: Array

    @property
    def n_folds(self) -> int:
        return len(self.train)

    def training(self, fold: Array) -> Array:
        """The factor on each row's weight in training. Fold ``n_folds`` trains on all the rows."""
        return xp.where(fold < self.n_folds, self.train[fold % self.n_folds], 1)

    def testing(self, fold: Array) -> tuple[Array | slice, Array]:
        """An index that covers the fold's test rows, and the factor on each row's weight."""
        return slice(None), self.test[fold]

    def training_rows(self, fold: Array) -> tuple[Array | slice, Array]:
        """As :meth:`testing`, for the fold's training rows."""
        return slice(None), self.train[fold]

    def by_row(self, values: Array) -> Array:
        """Average each row's values over the folds that test it, or give NaN if none does.

        ``values`` has an entry for each fold and each of its :meth:`testing` rows.
        """
        test = xp.expand_dims(self.test.astype(values.dtype), range(2, values.ndim))
        return xp.sum(xp.where(test > 0, test * values, 0), axis=0) / xp.sum(test, axis=0)

    def tested_shares(self, share: Array) -> Array:
        """For each fold, the sum of ``share`` over its test rows."""
        return dot(self.test.astype(share.dtype), share)


class Partition(NamedTuple):
    """Folds in which each row is tested in exactly one fold, and is a training row in the rest."""

    members: Array  # (K, m) row numbers
    present: Array  # (K, m) false for padding
    fold_of_row: Array

    @property
    def n_folds(self) -> int:
        return len(self.members)

    def training(self, fold: Array) -> Array:
        return self.fold_of_row != fold

    def testing(self, fold: Array) -> tuple[Array | slice, Array]:
        return self.members[fold], self.present[fold]

    def training_rows(self, fold: Array) -> tuple[Array | slice, Array]:
        # If the folds are very uneven, their padded lists are longer than the data itself.
        if self.members[1:].size >= len(self.fold_of_row):
            return slice(None), self.training(fold)
        others = (fold + 1 + xp.arange(self.n_folds - 1)) % self.n_folds
        return self.members[others].ravel(), self.present[others].ravel()

    def by_row(self, values: Array) -> Array:
        places = xp.argsort(xp.where(self.present, self.members, self.members.size).ravel())
        return values.reshape(-1, *values.shape[2:])[places[: len(self.fold_of_row)]]

    def tested_shares(self, share: Array) -> Array:
        return xp.sum(share[self.members] * self.present, axis=1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Blocks:
    """Consecutive blocks of rows, after shuffling if there is a key."""

    n_folds: int = field(metadata={"static": True})
    key: Array | None

    def partition(self, counted: Array, classes: Array | None = None) -> Partition:
        """Assign the rows to folds.

        Rows that are not ``counted`` have no effect on where the others go. With ``classes``, the
        rows of each class are dealt to the folds in turn, which stratifies the folds.
        """
        n_rows, n_counted = len(counted), xp.sum(counted)
        rank = xp.cumsum(counted) - 1
        if self.key is not None:
            rank = random_bits(self.key, n_rows)[rank]
        order = xp.lexsort((rank, ~counted))
        if classes is not None:
            order, place = xp.lexsort((rank, classes, ~counted)), xp.arange(n_rows)
            order = order[xp.lexsort((place % self.n_folds, place >= n_counted))]
        folds, slots = xp.indices((self.n_folds, -(-n_rows // self.n_folds)))
        sizes = n_counted // self.n_folds + (folds < n_counted % self.n_folds)
        is_counted = (slots < sizes).ravel()
        place = xp.where(is_counted, xp.cumsum(is_counted), n_counted + xp.cumsum(~is_counted))
        # The slots that are left over point past the last row.
        members = xp.pad(order, (0, folds.size - n_rows), constant_values=n_rows)[place - 1]
        members = members.reshape(folds.shape)
        fold_of_row = put(xp.zeros(n_rows + 1, int), members, folds)[:-1]
        return Partition(members % n_rows, members < n_rows, fold_of_row)


Splits = Masks | Partition


def classes_to_balance(data: Data) -> Array | None:
    """Each row's class or event flag, or None if splits of the rows need not be stratified."""
    if not data.loss.stratifies:
        return None
    first = data.target_columns[0][..., 0]
    return first > 0 if first.ndim == 1 else xp.argmax(first, axis=1)


def settle(folds: Splits | Blocks, data: Data) -> Splits:
    """Turn the folds into the form that suits this data: lists of rows, or masks."""
    if isinstance(folds, Blocks):
        folds = folds.partition(data.is_counted, classes_to_balance(data))
    needs_masks = is_sparse(data.X) or is_operator(data.X) or is_spread(data.X)
    if isinstance(folds, Partition) and needs_masks and data.summary is None:
        # Selecting rows would sort a sparse X or move a sharded one between devices, and an
        # operator has no rows to select. Masks leave X as it is.
        test = folds.fold_of_row[None, :] == xp.arange(folds.n_folds)[:, None]
        return Masks(~test, test)
    return folds


def read_folds(
    folds: Numbers, key: Array | int | None, shuffle: bool, rows: Rows, data: Data
) -> Splits | Blocks:
    n_rows, shuffle = len(data.X), flag("shuffle", shuffle)
    if key is not None and not shuffle:
        raise ValueError("key shuffles the rows, and cannot be used with shuffle=False")
    if isinstance(folds, int | np.integer):
        if not 2 <= folds <= n_rows:
            raise ValueError(f"folds must be from 2 to the number of rows, {n_rows}, not {folds}")
        return Blocks(int(folds), read_key(0 if key is None else key) if shuffle else None)
    if key is not None:
        raise ValueError("key shuffles a count of folds, and cannot be used with given folds")
    if isinstance(folds, Folds):
        masks = (_mask_by_row(mask, rows) for mask in folds)
        return _from_masks(Folds(*masks), n_rows, data.X.dtype)
    if isinstance(folds, Tracer):
        raise ValueError("folds is traced: make it a static count or ids, or pass Folds masks")
    return _from_ids(by_row("folds", folds, rows), n_rows)


def _mask_by_row(mask: Numbers, rows: Rows) -> Numbers:
    if isinstance(mask, list | tuple):
        return [by_row("folds", one, rows) for one in mask]
    return by_row("folds", mask.T, rows).T if is_pandas(mask) else mask


def read_key(key: Any) -> Any:
    """A random key, from either a key or an integer seed."""
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return key_of_seed(int(key))
    if not hasattr(key, "dtype") or key.dtype in (bool, np.float32, np.float64):
        raise ValueError(f"key must be an integer or a jax.random key, not {key!r}")
    is_seed = key.ndim == 0 and jax.dtypes.issubdtype(key.dtype, np.integer)
    return jax.random.key(key, impl="threefry2x32") if is_seed else key


def _from_ids(folds: Numbers, n_rows: int) -> Partition:
    ids = np.asarray(folds, object if isinstance(folds, list | tuple) else None)
    if ids.shape != (n_rows,):
        raise ValueError(
            f"folds must be a count, an id for each of the {n_rows} rows, or Folds(train, test); "
            f"not a {type(folds).__name__} of shape {ids.shape}"
        )
    labels, fold_of_row, sizes = distinct_labels("folds", ids)
    if len(labels) < 2:
        raise ValueError("folds must hold at least 2 different ids")
    present = np.arange(sizes.max()) < sizes[:, None]
    members = np.zeros(present.shape, np.int32)
    members[present] = np.argsort(fold_of_row, kind="stable")
    return Partition(members, present, fold_of_row)  # type: ignore[arg-type]


def _from_masks(folds: Folds, n_rows: int, dtype: np.dtype) -> Splits:
    """Check the masks. Concrete masks that partition the rows become a faster ``Partition``."""
    train, test = as_numbers("folds.train", folds.train), as_numbers("folds.test", folds.test)
    if train.shape != test.shape or train.shape[1:] != (n_rows,) or train.size == 0:
        raise ValueError(
            f"folds must hold two masks of shape (K, {n_rows}), not {train.shape} and {test.shape}"
        )
    if not isinstance(train, Tracer) and not isinstance(test, Tracer):
        train, test = np.asarray(train), np.asarray(test)
        one_hot = test.argmax(axis=0) == np.arange(len(test))[:, None]
        partitions = np.array_equal(test, one_hot) and np.array_equal(train, ~one_hot)
        if partitions and len(test) > 1 and one_hot.any(axis=1).all():
            return _from_ids(test.argmax(axis=0), n_rows)
    return Masks(cast(train, dtype), cast(test, dtype))
