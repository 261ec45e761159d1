"""The search's last step. A dual point exists only if each free feature's gradient is 0 to within
rounding, so the free features get one exact Newton step of their own."""

from typing import Any

import numpy as np

from jaxreg.problem.glm import Glm
from jaxreg.search.host.factors import Cholesky

_NEAR = 1e-3  # From a larger gradient, the step would need a line search.


def settle_free(design: Any, penalty: Any, coef: np.ndarray) -> np.ndarray:
    """Some feature must be free. ``coef`` is (features, lanes), and is overwritten."""
    free = np.flatnonzero(penalty.is_free)
    is_glm = isinstance(design, Glm)
    if is_glm and free[-1] < design.n_classes:
        return design.with_nearby_intercept(coef)

    neg_grad, moves = design.neg_grad_at(coef)[free], penalty.smooth_at(coef)[free]
    is_wanted = (neg_grad * moves).any(axis=0) & (np.abs(neg_grad * moves).max(axis=0) < _NEAR)
    gram = None if is_glm else design.subgram(free)
    for lane in np.flatnonzero(is_wanted)[:, None]:
        own = moves[:, lane[0]]
        if gram is None:
            part = design.lanes(lane % len(design.total))
            model, scale = part.model(part.predictor(coef[:, lane]), None)
            hessian = scale * model.subgram(free[own])
        else:
            hessian = gram[own][:, own]
        if (factor := Cholesky.of(hessian, 1e-10)) is not None:
            coef[free[own], lane] += factor.solve(neg_grad[own, lane] * hessian.any(axis=0))
    return penalty.clip(coef)
