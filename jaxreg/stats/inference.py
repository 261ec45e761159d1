"""Estimates with standard errors, as ``refit`` and ``debiased_lasso`` return them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy  # which loads `special` on first use
from jax import Array

from jaxreg.frames import listed
from jaxreg.outputs.described import pytree
from jaxreg.outputs.models import Models
from jaxreg.outputs.tabular import Table, of_columns, printable
from jaxreg.results import is_concrete
from jaxreg.single_target import Outcome

# Features count as dependent if their correlation matrix has an eigenvalue this small, relative to
# its largest.
_DEPENDENT = 1e-13
_RATIOS = {"logistic": "odds", "binomial": "odds", "multinomial": "odds", "cox": "hazard"}
_RATIOS |= {"poisson": "rate", "negative_binomial": "rate", "gamma": "mean", "tweedie": "mean"}


def require_independent(correlations: np.ndarray, names: Any, where: str = "") -> None:
    """Raise if the features are linearly dependent, since they then have no standard errors."""
    values, vectors = np.linalg.eigh(correlations)
    if len(values) and values[0] <= _DEPENDENT * max(values[-1], 1):
        involved = [name for name, v in zip(names, vectors[:, 0], strict=True) if abs(v) > 1e-3]
        cause = f"the features {listed(involved)} are dependent {where}".strip()
        raise ValueError(f"{cause}: leave one of them out")


def interval_about(centre: Any, stderr: Any, df: Any, level: float) -> tuple[Any, Any]:
    """Confidence limits from Student's t, which for infinite ``df`` is the normal distribution."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level!r}")
    df = np.asarray(df, float)
    df = df.reshape(df.shape + (1,) * (np.ndim(stderr) - df.ndim))
    half = scipy.special.stdtrit(df, (1 + level) / 2).astype(stderr.dtype) * np.asarray(stderr)
    return np.asarray(centre) - half, np.asarray(centre) + half


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class Inference(Outcome):
    """The result of :func:`refit` and :func:`debiased_lasso`.

    Attributes:
        coef: ``(k,)``, as are ``stderr``, ``z`` and ``p``. For the multinomial loss they have a
            column for each class after the first, which compares that class with the first.
        stderr: The standard errors.
        features: ``(k,)``: each coefficient's place among the features of ``X``.
        df: The degrees of freedom of Student's t. They are infinite where tests are normal.
        intercept: The intercept, whose standard error is ``intercept_stderr``. Both are None if the
            model has no intercept, or if it is not estimated.
        family: The loss's name.
        note: What the standard errors allow for.
    """

    coef: Array
    stderr: Array
    features: Array
    df: Array
    intercept: Array | None = None
    intercept_stderr: Array | None = None
    family: str = field(default="gaussian", metadata={"static": True})
    note: str = field(default="", metadata={"static": True})

    @property
    def z(self) -> np.ndarray:
        """``coef / stderr``."""
        return np.divide(self.coef, self.stderr)

    @property
    def p(self) -> np.ndarray:
        """Two-sided p values for a coefficient of 0, with no correction for their number."""
        return self._two_sided(self.z)

    @property
    def ratio(self) -> np.ndarray:
        """``exp(coef)``: odds, rate or hazard ratios. Their interval is ``exp`` of ``interval``."""
        if self.family not in _RATIOS:
            raise AttributeError(f"the {self.family} loss has no ratios")
        return np.exp(self.coef)

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper confidence limits of ``coef``."""
        return interval_about(self.coef, self.stderr, self.df, level)

    @property
    def _is_printable(self) -> bool:
        """Only the status is checked, so that a result with no selected features prints too."""
        return is_concrete(self.status) and self.status.ndim == 0

    def _two_sided(self, z: Any) -> np.ndarray:
        return 2 * scipy.special.stdtr(float(self.df), -np.abs(z))

    def _models(self) -> Models:
        coef = np.asarray(self.coef)
        coef = coef if coef.ndim == 2 else coef[:, None]
        intercept = None if self.intercept is None else np.reshape(self.intercept, (1, -1))
        if self.family != "multinomial":
            return Models(coef[None], intercept, ["coef"], interval=np.array(self.interval()))
        classes = list(self.schema.classes or range(coef.shape[1] + 1))[1:]
        return Models(coef[None], intercept, ["coef"], classes=classes)

    def _table(self, names: list[str]) -> Table:
        coef, stderr = np.ravel(self.coef), np.ravel(self.stderr)
        if self.intercept is not None and self.intercept_stderr is not None:
            coef, stderr = np.append(self.intercept, coef), np.append(self.intercept_stderr, stderr)
            names = ["(intercept)", *names]
        if classes := self._models().classes:
            names = [f"{name} [{printable(label)}]" for name in names for label in classes]
        low, high = interval_about(coef, stderr, self.df, 0.95)
        columns = {"coef": coef, "stderr": stderr}
        if self.family in _RATIOS:
            with np.errstate(over="ignore"):
                columns[f"{_RATIOS[self.family]} ratio"], low, high = np.exp([coef, low, high])
        columns |= {"95% low": low, "95% high": high, "p": self._two_sided(coef / stderr)}
        return of_columns(names, columns, self.note)
