"""Conversions between jaxreg's ``lam`` and ``l1_ratio`` and other scalings of the penalty.

``n`` is the number of rows or, with weights, their sum. Numbers and arrays both work, traced too.
"""

from typing import Any

import jax.numpy as jnp

from jaxreg.arrays import Numbers, as_numbers

__all__ = [
    "from_glmnet",
    "from_sklearn_logistic",
    "from_sklearn_ridge",
    "from_textbook",
    "to_glmnet",
    "to_sklearn_logistic",
    "to_sklearn_ridge",
    "to_textbook",
]


def from_textbook(n: Numbers, l1: Numbers = 0, l2: Numbers = 0) -> tuple[Any, Any]:
    """``(lam, l1_ratio)`` for the objective ``|y - Xb|^2 + l1 |b|_1 + l2 |b|^2``."""
    n, l1, l2 = _numbers(n=n, l1=l1, l2=l2)
    return _lam_and_ratio(l1 / n / 2, l2 / n)


def to_textbook(n: Numbers, lam: Numbers, l1_ratio: Numbers = 1.0) -> tuple[Any, Any]:
    """``(l1, l2)``: the inverse of :func:`from_textbook`."""
    n, lam, l1_ratio = _numbers(n=n, lam=lam, l1_ratio=l1_ratio)
    return 2 * n * lam * l1_ratio, n * lam * (1 - l1_ratio)


def from_sklearn_ridge(n: Numbers, alpha: Numbers) -> Any:
    """``lam`` for scikit-learn's ``Ridge(alpha)``.

    Its ``Lasso`` and ``ElasticNet`` need no conversion, since their ``alpha`` equals ``lam``.
    """
    return from_textbook(n, l2=alpha)[0]


def to_sklearn_ridge(n: Numbers, lam: Numbers) -> Any:
    """``alpha``: the inverse of :func:`from_sklearn_ridge`."""
    return to_textbook(n, lam, 0.0)[1]


def from_sklearn_logistic(n: Numbers, C: Numbers) -> Any:
    """``lam`` for scikit-learn's ``LogisticRegression(C)``."""
    n, C = _numbers(n=n, C=C)
    return 1 / (C * n)


def to_sklearn_logistic(n: Numbers, lam: Numbers) -> Any:
    """``C``: the inverse of :func:`from_sklearn_logistic`."""
    return 1 / to_sklearn_ridge(n, lam)


def from_glmnet(
    lam: Numbers, alpha: Numbers = 1.0, *, y_sd: Numbers = 1.0, penalty_factor: Numbers = 1.0
) -> tuple[Any, Any]:
    """``(lam, l1_ratio)`` that repeat a glmnet call, given the same ``penalty_factor``.

    glmnet rescales the factors to mean 1. With the string ``family = "gaussian"``, its default,
    it also divides the ridge term by ``y_sd``: the weighted population sd of ``y`` less any
    offset, or without an intercept the root mean square. Leave ``y_sd`` at 1 for every other
    family, ``"mgaussian"`` and the object ``gaussian()`` included. glmnet standardises by default.
    """
    lam, alpha, y_sd = _numbers(lam=lam, alpha=alpha, y_sd=y_sd)
    share = alpha + (1 - alpha) / y_sd
    return lam * share / _mean_factor(penalty_factor), alpha / share


def to_glmnet(
    lam: Numbers, l1_ratio: Numbers = 1.0, *, y_sd: Numbers = 1.0, penalty_factor: Numbers = 1.0
) -> tuple[Any, Any]:
    """glmnet's ``(lambda, alpha)``: the inverse of :func:`from_glmnet`."""
    lam, l1_ratio, y_sd = _numbers(lam=lam, l1_ratio=l1_ratio, y_sd=y_sd)
    share = l1_ratio + (1 - l1_ratio) * y_sd
    return lam * share * _mean_factor(penalty_factor), l1_ratio / share


def _numbers(**named: Numbers) -> list[Any]:
    return [as_numbers(name, value) * 1.0 for name, value in named.items()]


def _lam_and_ratio(l1: Any, l2: Any) -> tuple[Any, Any]:
    """``(lam, l1_ratio)`` from the strengths of the two terms. If both are 0, the ratio is 0."""
    lam = l1 + l2
    return lam, l1 / (lam + (lam == 0))


def _mean_factor(penalty_factor: Numbers) -> Any:
    """The mean penalty factor. As in glmnet, an infinite factor counts as 1."""
    (factor,) = _numbers(penalty_factor=penalty_factor)
    xp = getattr(factor, "__array_namespace__", lambda: jnp)()
    return xp.mean(xp.where(xp.isinf(factor), 1.0, factor))
