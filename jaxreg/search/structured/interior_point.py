"""Mehrotra's predictor-corrector method, for a loss with hinges.

The L1 terms and the bounds become hinges too. Each finite limit of a multiplier has a pair of
positive numbers: the multiplier's ``room`` to that limit, and the ``slack`` of its row on that
side of the kink. At the optimum one of each pair is 0. The steps lower all their products together,
and take about as many factorisations however the problem is conditioned.
"""

from typing import NamedTuple, Self

from jax import Array

from jaxreg.backend.way import xp
from jaxreg.penalties.hessian import PenaltyHessian
from jaxreg.problem.lane import Lane, Point
from jaxreg.search.structured.face import judge_step, safe_length
from jaxreg.solvers.saddle import Method, Saddle, huge

_TO_BOUNDARY = 0.99  # of the way to where a pair would stop being positive
_FIRST_SIZE = 0.3  # of a slack and of a room. The normal form's coefficients are about as large.
_MOST_JITTER = 1e6
_MOST_RECEDING = 12  # Each such step moves some predictor by about 1.
_PATIENCE = 12  # steps without progress
_MOST_STEPS = 300  # Steps that have not converged by then never do.
N_STAGES = 4  # Each goes on to a smaller error than the last.


class Iterate(NamedTuple):
    coef: Array
    multipliers: Array  # for every row
    slack: Array  # (2, rows, 1), as is the next: for the upper limit, and then the lower
    room: Array
    error: Array  # an estimate of the gap
    least_error: Array
    n_idle: Array  # steps since that last fell
    n_steps: Array
    damping: Array  # as Glm.model takes it
    jitter: Array
    is_infeasible: Array
    n_receding: Array  # steps in a row that were long, gained little, and met no penalty

    @property
    def recedes(self) -> Array:
        return self.n_receding >= _MOST_RECEDING

    @property
    def is_stuck(self) -> Array:
        has_failed = (self.n_idle >= _PATIENCE) | (self.jitter > _MOST_JITTER)
        return has_failed | self.is_infeasible | self.recedes

    def needs_step(self, stage: Array | int, max_iter: Array) -> Array:
        """Stage 1 ends near the root of rounding, where the face is usually plain to see."""
        dtype = self.error.dtype
        enough = xp.finfo(dtype).eps ** (0.15 + 0.3 * xp.asarray(stage, dtype))
        has_steps = self.n_steps < xp.minimum(max_iter, _MOST_STEPS)
        return ~(self.error <= enough) & ~self.is_stuck & has_steps


class Barrier(NamedTuple):
    """All of a lane's hinges: its own rows, and then a block for each term in single features."""

    lane: Lane
    level: Array
    low: Array
    high: Array
    has_pair: Array  # (2, rows, 1)
    first_slack: Array
    first_room: Array

    @classmethod
    def of(cls, lane: Lane) -> Self:
        penalty, zeros = lane.penalty, xp.zeros(lane.is_used.shape, lane.hinges.level.dtype)
        blocks = []
        if penalty.by_feature.l1 is not None:
            blocks.append(
                (zeros, zeros - penalty.threshold(zeros), zeros + penalty.threshold(zeros))
            )
        if penalty.bounded:
            lower, upper = zeros + penalty.lower, zeros + penalty.upper
            is_fixed, has_lower, has_upper = (
                lower == upper,
                lower > -huge(zeros),
                upper < huge(zeros),
            )
            below = xp.where(has_lower & ~is_fixed, -xp.inf, zeros)
            above = xp.where(is_fixed, -xp.inf, zeros), xp.where(has_upper, xp.inf, zeros)
            blocks.append((xp.where(has_lower, lower, 0), below, zeros))
            blocks.append((xp.where(has_upper, upper, 0), *above))
        level, low, high = (
            xp.concatenate([own, *(xp.where(lane.is_used, block[k], 0) for block in blocks)])
            for k, own in enumerate((lane.hinges.level, lane.hinges.low, lane.hinges.high))
        )
        has_pair = xp.isfinite(xp.stack([high, low])) & (low < high)[None]
        # A constraint far from 0 makes the coefficients large, and the first pairs must be too.
        broken = xp.where(xp.isinf(xp.where(level < 0, high, low)), xp.abs(level), 0)
        size = xp.maximum(xp.max(broken, initial=0), _FIRST_SIZE)
        is_box = xp.all(has_pair, axis=0)
        distance = xp.where(is_box, size**2 / high, xp.maximum(size, xp.abs(level)))
        slack, room = (xp.where(has_pair, a[None], 1) for a in (distance, size**2 / distance))
        return cls(lane, level, low, high, has_pair, slack * has_pair, room)

    def start(self) -> Iterate:
        room, one = self.first_room, xp.ones((), self.level.dtype)
        return Iterate(
            coef=xp.zeros(self.lane.is_used.shape, one.dtype),
            multipliers=xp.sum(-self._sign * room * self.has_pair, axis=0),  # 0 between two limits
            slack=self.first_slack,
            room=room,
            error=one * xp.inf,
            least_error=one * xp.inf,
            n_idle=xp.int32(0),
            n_steps=xp.int32(0),
            damping=one / 10,
            jitter=one,
            is_infeasible=xp.zeros((), bool),
            n_receding=xp.int32(0),
        )

    def vertex(self, at: Iterate) -> tuple[Point, Array]:
        """The point with the smaller member of each pair set to 0, and the rows at their kinks."""
        is_beyond = self.has_pair & (at.slack * self.first_room > at.room * self.first_slack)
        is_at_kink = ~xp.any(is_beyond, axis=0) & (self.low < self.high)
        limit = xp.where(is_beyond[0], self.high, self.low)
        multipliers, coef = xp.where(is_at_kink, at.multipliers, limit), at.coef
        for is_held, level in zip(self._blocks(is_at_kink), self._blocks(self.level), strict=True):
            coef = xp.where(is_held, level, coef)
        own = slice(len(self.lane.hinges.level))
        return Point(self.lane.penalty.clip(coef), multipliers[own]), is_at_kink[own]

    def step(self, at: Iterate, method: Method) -> Iterate:
        lane, glm, sign, own = self.lane, self.lane.glm, self._sign, len(self.lane.hinges.level)
        eta, eps = glm.predictor(at.coef), xp.finfo(at.coef.dtype).eps
        ridge = lane.penalty.curvature(at.coef)
        downhill = glm.neg_grad(eta) - ridge * at.coef - self._transposed_dot(at.multipliers)
        mismatch = self._dot(at.coef) - self.level - xp.sum(sign * at.slack, axis=0)
        mismatch = xp.where(self.low < self.high, mismatch, 0)

        compliance = xp.sum(at.slack / at.room, axis=0)
        compliance = xp.where(self.low < self.high, compliance, huge(eta))
        # The rows in single features are eliminated, which needs a compliance above 0.
        stiffness = 1 / xp.where(compliance > 0, compliance, eps**0.6)
        diagonal = (
            ridge + xp.sum(self._blocks(stiffness), axis=0) + ~lane.is_used * eta.dtype.type(1)
        )
        damping = None if glm.loss.is_quadratic else (at.damping[None], glm.excess(eta))
        model = glm.model(eta, damping)
        saddle = Saddle(*model, PenaltyHessian(diagonal[:, 0]), lane.hinges, compliance[:own])
        solve = saddle.solver(method, at.jitter)

        def direction(rise: Array) -> tuple[Array, Array, Array, Array]:
            """The changes that, to first order, add ``rise`` to each pair's product."""
            bottom = xp.sum(sign * rise / at.room, axis=0) - mismatch
            top = downhill + xp.sum(self._blocks(stiffness * bottom), axis=0)
            move, change = solve(top, bottom[:own])
            of_features = self._blocks(stiffness) * (move[None] - self._blocks(bottom))
            change = xp.concatenate([change, of_features.reshape(-1, 1)]) * (self.low < self.high)
            room = -sign * change[None] * self.has_pair
            return move, change, (rise - at.slack * room) / at.room, room

        def longest(slack: Array, room: Array) -> Array:
            fall = xp.maximum(-slack / xp.where(self.has_pair, at.slack, 1), -room / at.room)
            return 1 / xp.max(fall, initial=_TO_BOUNDARY)

        products = at.slack * at.room
        total, n_pairs = xp.sum(products), xp.maximum(xp.sum(self.has_pair, dtype=eta.dtype), 1)
        *_, slack, room = direction(-products)
        length = xp.minimum(longest(slack, room), 1)
        reachable = xp.sum((at.slack + length * slack) * (at.room + length * room))
        target = (reachable / xp.where(total > 0, total, 1)) ** 3 * total / n_pairs
        rise = (target - products - length * slack * room) * self.has_pair
        move, change, slack, room = direction(rise)
        length = allowed = _TO_BOUNDARY * longest(slack, room)

        fall = xp.abs(xp.sum(move * downhill))
        is_long = recedes = xp.zeros((), bool)
        if not glm.loss.is_quadratic:
            shift = glm.shift(move)
            curvature = xp.sum(move * saddle.apply(Point(move, 0 * change[:own]))[0])
            curvature = curvature + xp.sum((compliance * change**2)[:own])
            length = safe_length(glm, eta, shift, curvature, allowed)
            is_long, recedes = judge_step(lane, model, eta, move, shift, fall)

        before, changes = (at.coef, at.multipliers, at.slack, at.room), (move, change, slack, room)
        moved = [a + length * b for a, b in zip(before, changes, strict=True)]
        in_hinges = xp.sum(xp.abs(mismatch) * (xp.abs(moved[1]) + xp.abs(mismatch)))
        unmet = fall * ((1 - length) if glm.loss.is_quadratic else 1) + (1 - length) * in_hinges
        error = xp.sum(moved[2] * moved[3]) + unmet
        # Far out on a loss's flat tail a long step gains little, and the optimum is still distant.
        error = xp.where(is_long & ~recedes, xp.maximum(error, eps**0.25), error)
        is_sound = xp.isfinite(error)
        # While the multipliers grow to their true size, the error says little of the progress.
        is_better = (error < 0.9 * at.least_error) | ((error >= eps**0.25) & (length > 0.01))
        coef, multipliers, slack, room, error = (
            xp.where(is_sound, new, old)
            for new, old in zip([*moved, error], [*before, at.error], strict=True)
        )
        return Iterate(
            coef=coef,
            multipliers=multipliers,
            slack=slack,
            room=room,
            error=error,
            least_error=xp.where(is_better, error, at.least_error),
            n_idle=xp.where(is_better, 0, at.n_idle + 1).astype(xp.int32),
            n_steps=at.n_steps + 1,
            damping=xp.where(
                length < allowed, xp.minimum(4 * at.damping + 1e-4, 1), at.damping / 30
            ),
            jitter=xp.where(is_sound, at.jitter, 10 * at.jitter),
            is_infeasible=self._proves_infeasible(change, moved[0]),
            n_receding=(at.n_receding + 1) * (recedes & (fall < eps**0.25)),
        )

    def _proves_infeasible(self, change: Array, coef: Array) -> Array:
        """Farkas's lemma: a combination of constraints whose rows cancel and whose levels do not.

        Where there is no feasible point, the multipliers run off along such a combination.
        """
        ray = xp.where(xp.isinf(xp.where(change > 0, self.high, self.low)), change, 0)
        eps, terms = xp.finfo(coef.dtype).eps, ray * self.level
        shortfall = -xp.sum(terms) - 64 * eps * xp.sum(xp.abs(terms))
        # Any feasible point is at least `shortfall` over this norm away from 0.
        norm = xp.linalg.norm(self._transposed_dot(ray))
        broken = xp.max(xp.where(ray != 0, xp.minimum(terms / -xp.abs(ray), xp.inf), 0), initial=0)
        return shortfall > norm * (xp.linalg.norm(coef) + broken) * eps**-0.45

    @property
    def _sign(self) -> Array:
        return xp.asarray([1, -1], self.level.dtype)[:, None, None]

    def _blocks(self, by_row: Array) -> Array:
        """(blocks, features, 1): the part for the rows in single features."""
        own, n_features = len(self.lane.hinges.level), len(self.lane.is_used)
        return by_row[own:].reshape((len(by_row) - own) // n_features, n_features, 1)

    def _dot(self, coef: Array) -> Array:
        return xp.concatenate(
            [self.lane.hinges.matrix.dot(coef), *[coef] * len(self._blocks(self.level))]
        )

    def _transposed_dot(self, by_row: Array) -> Array:
        own = self.lane.hinges.matrix.transposed_dot(by_row[: len(self.lane.hinges.level)])
        return own + xp.sum(self._blocks(by_row), axis=0)
