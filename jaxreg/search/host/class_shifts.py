"""The multinomial loss does not change if all the classes of a column shift together."""

import numpy as np


def curve_class_shifts(
    hessian: np.ndarray, features: np.ndarray, free: np.ndarray, n_classes: int
) -> None:
    """Where no penalty sees a shift either, give it a curvature, so that steps leave it alone."""
    columns = features // n_classes
    for column in (np.bincount(free // n_classes) == n_classes).nonzero()[0]:
        places = (columns == column).nonzero()[0]
        if len(places) == n_classes:
            hessian[places[:, None], places] += hessian.diagonal()[places].max() / n_classes
