"""Reads the ``family`` argument, and the labels that go with it."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from jaxreg.arrays import as_numbers, cast, is_readable
from jaxreg.inputs.limits import refuse_huge
from jaxreg.losses.cox import Cox, Survival
from jaxreg.losses.custom import Custom
from jaxreg.losses.interface import Loss
from jaxreg.losses.quantile import Quantile

Family = str | Loss | Cox | Callable[[Array, Array], Array]
Setting = TypeVar("Setting")

_MANY_CLASSES = 1000
_ALIASES: dict[str, Loss] = {"lad": Quantile(0.5)}


def read_family(family: Family) -> Loss:
    """A loss that takes no arguments goes by its name too."""
    if isinstance(family, Loss):
        return family
    if as_cox(family) is not None:  # its times come with y
        return Survival(None, None, None, None, True)  # type: ignore[arg-type]
    if callable(family) and not isinstance(family, type):
        return Custom(family)
    plain = {name: kind for name, kind in Loss.by_name.items() if _takes_nothing(kind)}
    if isinstance(family, str) and family in _ALIASES | plain:
        return _ALIASES[family] if family in _ALIASES else plain[family]()
    names = ", ".join(map(repr, sorted([*_ALIASES, *plain, "cox"])))
    raise ValueError(
        f"family must be one of {names}, Huber(delta), Quantile(q), Tweedie(power), "
        f"NegativeBinomial(theta), another Loss or a function of (eta, y), not {family!r}"
    )


def as_cox(family: Family) -> Cox | None:
    if isinstance(family, str):
        return Cox() if family == "cox" else None
    return family if isinstance(family, Cox) else None


def _takes_nothing(kind: type) -> bool:
    return is_dataclass(kind) and not fields(kind)


def with_numbers_cast(setting: Setting, dtype: np.dtype) -> Setting:
    """For a loss or a penalty, whose leaves are its own numbers."""

    def number(path: tuple, leaf: Any) -> Array:
        if not path:
            raise ValueError(
                f"{type(setting).__name__} must be a pytree: decorate its dataclass with "
                "jax.tree_util.register_dataclass"
            )
        name = jax.tree_util.keystr(path).lstrip(".")
        if leaf is None:
            raise ValueError(f"this call does not estimate {name}: pass a number")
        if (value := as_numbers(name, leaf)).ndim > isinstance(setting, Quantile):
            raise ValueError(
                f"{name} must be a number, not of shape {value.shape}: vmap over several"
            )
        return cast(value, dtype)

    def is_leaf(node: Any) -> bool:
        return node is not setting

    return setting and jax.tree.map_with_path(number, setting, is_leaf=is_leaf)


def for_each_quantile(y: Any, loss: Any, is_joint: bool) -> Any:
    """(n, T), from that or from one ``y`` for all the quantiles."""
    shape = np.shape(loss.q)
    if is_joint or len(shape) != 1 or shape == (0,) or y.shape[1:] not in ((), shape):
        raise ValueError(
            f"Quantile's q of shape {shape} must be a number, or give one target for each "
            f"quantile, with no MultiTask penalty and y of shape (n,) or (n, T), not {y.shape}"
        )
    return y if y.ndim == 2 else y[:, None].repeat(shape[0], axis=1)


def one_hot(y: Any, n_classes: int | None = None) -> Any:
    """(n, classes), from that or from class ids."""
    if y.ndim == 2:
        if y.shape[1] < 2:
            raise ValueError("multinomial y must be ids of shape (n,), or one-hot rows")
        return y
    if not is_readable(y):
        raise ValueError(
            "multinomial y is traced or spans processes, so its classes cannot be counted: "
            "pass jax.nn.one_hot(y, K)"
        )
    ids = np.asarray(y)
    seen = np.unique(ids)
    if n_classes is None and len(seen) < 2:
        raise ValueError("y has a single class")
    if n_classes is None and len(seen) > max(_MANY_CLASSES, len(ids) / 2):
        raise ValueError(
            f"multinomial y has {len(seen):,} classes in {len(ids):,} rows. Beyond "
            f"{_MANY_CLASSES:,} it needs two rows for each: merge some, or use another family"
        )
    classes = np.arange(n_classes or len(seen))
    refuse_huge(
        f"the indicators of {len(classes):,} classes", len(ids) * len(classes), "merge some"
    )
    if len(stray := np.setdiff1d(seen, classes)):
        raise ValueError(
            f"multinomial y must hold each of the ids 0 to K - 1 and no other, but has {stray[0]}: "
            "number the classes with np.unique(y, return_inverse=True)"
        )
    return ids[:, None] == classes[None, :]
