"""The sizes and trade-offs that differ between XLA on a CPU and on an accelerator."""

import math
from dataclasses import dataclass

from jaxreg.designs.interface import Hessian, Smooth

_ARRAYS_IN_X = 32  # a round holds some 15 arrays over its lanes, which then fill half of X
_TINY = 16  # features
TINY_LANES = 128


def is_tiny(design: Hessian | Smooth) -> bool:
    """Whether taking its lanes a few at a time would save less than that loop costs to compile.
    Up to ``TINY_LANES`` of them then share every step."""
    return design.holds_gram and len(design.matrix) <= _TINY


@dataclass(frozen=True)
class Schedule:
    """Settings that change the engine's speed, never what it certifies."""

    lams_per_block: int
    lams_per_small_block: int  # where a step costs little more than its overhead
    lanes_per_block: int  # lams times targets, when the targets share a Gram matrix
    smallest_set: int  # below this a product costs its overhead, whatever the size
    set_growth: float
    nearly_active: float  # the share of its threshold at which a feature joins the set
    smallest_face: int
    face_growth: float
    most_sets: int  # each capacity is compiled separately
    most_faces: int
    face_elements: int  # how much to factorise at once; 0 takes one lane at a time
    lockstep: bool  # whether separate problems, such as folds, share every step of the engine
    steps_per_check: int  # even; a check costs several steps, and an accelerator waits for the host
    newton_overhead: float  # in gradient steps
    newton_cost: float  # in gradient steps, per `face^3 / set^2`
    float32_steps: bool  # descend in float32, as a correction to full-precision coefficients
    # Rounding a step's product to TF32 costs more rounds, which only a large product repays.
    tensor_cores_from: float = math.inf  # multiplications
    gram_per_lane: float = 1000  # features whose Gram matrix costs as much as one lane on columns
    widest_batch: float = math.inf  # features, beyond which faces are factorised one by one
    lane_elements: float = math.inf  # in an array over a block's lanes, unless X dwarfs that

    def room(self, design: Hessian) -> int:
        """The largest working set. A lasso selects no more features than there are rows."""
        return min(max(2 * design.max_rank, self.smallest_set), design.n_features)

    def faces_at_once(self, design: Hessian) -> int:
        if not design.shares_steps or design.n_features > self.widest_batch:
            return 1
        fewest = TINY_LANES if is_tiny(design) else 1
        return max(self.face_elements // max(design.matrix.size, 1), fewest)

    def most_lanes(self, design: Smooth) -> int:
        room = max(self.lane_elements, design.matrix.size / _ARRAYS_IN_X) / design.lane_length
        return int(min(max(room, 1), self.lanes_per_block))

    def set_capacities(self, largest: int) -> tuple[int, ...]:
        return _ladder(self.smallest_set, largest, self.set_growth, self.most_sets)

    def face_capacities(self, design: Hessian, n_features: int = 0) -> tuple[int, ...]:
        """For a face within the :meth:`room`, or of up to ``n_features``."""
        room = largest = self.room(design)
        if design.outgrown_by(room):  # classes multiply the room, far beyond most faces
            largest = int(min(room, design.most_factorised))
        rungs = _ladder(self.smallest_face, largest, self.face_growth, self.most_faces)
        return tuple(sorted({*rungs, max(room, n_features)}))


def _ladder(smallest: int, largest: int, growth: float, most: int) -> tuple[int, ...]:
    """Rungs that are closest together near the top, where the time goes."""
    rungs = [int(largest / growth ** (rung * (rung + 1) / 2)) for rung in range(most - 1, 0, -1)]
    return (*(-(-rung // 8) * 8 for rung in rungs if rung >= smallest), largest)


CPU = Schedule(
    lams_per_block=8,
    lams_per_small_block=16,
    lanes_per_block=512,
    smallest_set=96,
    set_growth=1.7,
    smallest_face=32,
    face_growth=1.9,
    most_sets=3,
    most_faces=3,
    nearly_active=0.95,
    face_elements=0,
    lockstep=False,
    steps_per_check=4,
    newton_overhead=50,
    newton_cost=4,
    float32_steps=True,
)

ACCELERATOR = Schedule(
    lams_per_block=128,
    lams_per_small_block=256,
    lanes_per_block=4096,
    smallest_set=1024,
    set_growth=3,
    smallest_face=128,
    face_growth=3,
    most_sets=1,  # a choice among several would be a branch in every step
    most_faces=3,
    nearly_active=0.9,
    face_elements=2**25,
    lockstep=True,
    steps_per_check=20,
    newton_overhead=5000,
    newton_cost=2,
    float32_steps=False,
    tensor_cores_from=2**29,
    gram_per_lane=math.inf,
    widest_batch=512,  # cuSOLVER's batched routine is made for small matrices
    lane_elements=2**24,
)
