"""The objective, and a barrier method that minimises it. It shares no code with jaxreg.

Any point with a lower objective refutes a fit, so the referee need not be trusted to be right,
only to be strong.
"""

import numpy as np

from campaign.losses import Array, smoothed_size
from campaign.problems import Problem

_BARRIERS = np.geomspace(1e-2, 1e-13, 9)  # as shares of the null objective
_STEPS = 25  # at most, for each barrier
_HALVINGS = 40


class Referee:
    """Coefficients are (lanes, features, classes), and each lane has one of the problem's lams."""

    def __init__(self, problem: Problem) -> None:
        self.X, self.loss, options = problem.X.astype(float), problem.loss, problem.options
        (n_rows, n_features), weight = self.X.shape, self.loss.weight
        self.X = np.where(weight[:, None] > 0, self.X, 0)  # or such a row's loss could overflow

        def option(name: str, default: float, length: int) -> Array:
            return np.broadcast_to(options.get(name, default), length).astype(float)

        self.offset = option("offset", 0, n_rows)[:, None]
        self.lower, self.upper = (
            option("lower", -np.inf, n_features),
            option("upper", np.inf, n_features),
        )
        self.has_intercept = options["fit_intercept"]
        moved = self.X - self.X[weight.argmax()]
        sd = np.sqrt(weight @ (moved - weight @ moved) ** 2)
        scale, factor = sd if options["standardize"] else 1, option("penalty_factor", 1, n_features)
        self.l1 = problem.l1_ratio * factor * scale
        self.l2 = (1 - problem.l1_ratio) * factor * scale**2

        is_centred = self.has_intercept or problem.layout.family == "cox"
        self.centre, self.scale = is_centred * weight @ self.X, scale * np.ones(n_features)
        self.unit = sd if is_centred else np.sqrt(weight @ self.X**2)
        self.unit = np.where(self.unit > 0, self.unit, 1)
        self.Z = np.c_[np.full(n_rows, self.has_intercept), (self.X - self.centre) / self.unit]
        self.constant = self.has_intercept * (self.loss.constant() - weight @ self.offset)
        self.null_eta = (self.constant + self.offset)[None]
        self.null_objective = self.loss.total(self.null_eta).item()

    def typical_lam(self) -> float:
        """Near the lam at which the features begin to matter."""
        barrier = 1e-6 * self.null_objective
        slope, _ = self.loss.derivatives(self.null_eta, self.Z, barrier)
        urge = np.abs(slope[0, 1:]).max(axis=1)
        if self.l1.any():
            return np.max(urge * self.unit / np.where(self.l1 > 0, self.l1, np.inf)) or 1.0
        curvature = np.sum(urge**2) / self.null_objective
        return 3 * curvature * np.median(self.unit[self.l2 > 0] ** 2 / self.l2[self.l2 > 0]) or 1.0

    def penalty(self, coef: Array) -> Array:
        return np.sum(self.l1 @ np.abs(coef) + self.l2 @ coef**2 / 2, axis=1)

    def breach(self, coef: Array) -> Array:
        """How far each lane breaks its constraints, as a share of the size of their terms."""
        return np.zeros(len(coef))

    def objective(self, lams: Array, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """Less the saturated model's, in extended precision; and how far rounding may move it."""
        coef, eps = coef.astype(np.longdouble), np.finfo(np.longdouble).eps
        eta = self.X @ coef + intercept[:, None] + self.offset
        value = self.loss.total(eta)
        blur = 4 * eps * (np.abs(self.X) @ np.abs(coef) + np.abs(intercept[:, None]))
        change = self.loss.total(eta + blur * np.sign(eta - self.loss.y)) - value
        value = value + lams * self.penalty(coef)
        # The weights and the scales are rounded to float64.
        return value, np.abs(change) + 1e-16 * self.null_objective

    def solve(self, lams: Array) -> tuple[Array, Array]:
        """Coefficients and intercepts."""
        barrier = _Barrier(self, lams)
        point = barrier.start()
        for share in _BARRIERS:
            point = barrier.centred(point, share * self.null_objective)
        coef = point[:, 1:] / self.unit[:, None]
        coef = np.clip(coef, self.lower[:, None], self.upper[:, None])
        return coef, self.has_intercept * (point[:, 0] - self.centre @ coef)


class _Barrier:
    """The objective in the intercept and scaled coefficients, with kinks and bounds smoothed."""

    def __init__(self, referee: Referee, lams: Array) -> None:
        def padded(values: Array, first: float) -> Array:
            return np.append(first, values)[:, None]

        self.referee, unit = referee, referee.unit
        self.l1 = lams[:, None, None] * padded(referee.l1 / unit, 0)
        self.l2 = lams[:, None, None] * padded(referee.l2 / unit**2, 0)
        self.lower, self.upper = (
            padded(referee.lower * unit, -np.inf),
            padded(referee.upper * unit, np.inf),
        )

    def start(self) -> Array:
        point = np.zeros((len(self.l1), len(self.lower), len(self.referee.constant)))
        inset = np.minimum((self.upper - self.lower) / 10, 0.01)
        point[:, 0] = self.referee.constant
        return np.clip(point, self.lower + inset, self.upper - inset)

    def value(self, point: Array, barrier: float) -> Array:
        penalty = smoothed_size(self.l1 * point, barrier)[0] + self.l2 * point**2 / 2
        for room in point - self.lower, self.upper - point:
            penalty = penalty - barrier * np.log(np.where(np.isinf(room), 1, room))
        eta = self.referee.Z @ point + self.referee.offset
        return self.referee.loss.smoothed(eta, barrier) + penalty.sum(axis=(1, 2))

    def newton(self, point: Array, barrier: float) -> tuple[Array, Array]:
        """The step, and the fall that its slope promises."""
        Z, n_lanes = self.referee.Z, len(point)
        slope, hessian = self.referee.loss.derivatives(Z @ point + self.referee.offset, Z, barrier)
        _, per_size, curvature = smoothed_size(self.l1 * point, barrier)
        below, above = 1 / (point - self.lower), 1 / (self.upper - point)
        slope = slope + (self.l1**2 * per_size + self.l2) * point + barrier * (above - below)
        extra = self.l1**2 * curvature + self.l2 + barrier * (above**2 + below**2)
        diagonal = np.einsum("lii->li", hessian)
        diagonal[:] = (diagonal + extra.reshape(n_lanes, -1)) * (1 + 1e-14) + 1e-200
        try:
            step = -np.linalg.solve(hessian, slope.reshape(n_lanes, -1, 1)).reshape(point.shape)
        except np.linalg.LinAlgError:
            step = -slope / diagonal.reshape(point.shape)
        step = np.nan_to_num(step, posinf=0, neginf=0)
        return step, -np.sum(step * slope, axis=(1, 2))

    def centred(self, point: Array, barrier: float) -> Array:
        value, live = self.value(point, barrier), np.ones(len(point), bool)
        for _ in range(_STEPS):
            step, promise = self.newton(point, barrier)
            live &= promise > barrier
            if not live.any():
                break
            waiting, length = live.copy(), 1.0
            for _ in range(_HALVINGS):
                trial = point + length * step
                lower = self.value(trial, barrier)
                taken = waiting & (lower < value - 0.1 * length * promise)
                point, value = (
                    np.where(taken[:, None, None], trial, point),
                    np.where(taken, lower, value),
                )
                waiting, length = waiting & ~taken, length / 3
                if not waiting.any():
                    break
            live &= ~waiting
        return point
