"""Work with optax: learn a penalty by gradient descent, or penalise any model's parameters."""

from jaxreg.optim.descent import History, Tuning
from jaxreg.optim.shrinking import proximal
from jaxreg.optim.tuning import tune
from jaxreg.publishing import publish

__all__ = ["History", "Tuning", "proximal", "tune"]

publish(__name__)
