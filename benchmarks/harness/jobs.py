"""The table of jobs. Each names its data, its model, its kind of call and its rivals."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

HUBER_DELTA = 0.3
TWEEDIE_POWER = 1.5
MCP_GAMMA = 3.0
GROUP_SIZE = 5
N_BANDS = 4


@dataclass(frozen=True)
class Recipe:
    """Synthetic data. The columns are Gaussian and AR(1), unless a field below says otherwise."""

    n: int
    p: int
    n_nonzero: int = 20
    n_targets: int = 1  # or classes
    pair_correlation: float | None = None  # the same for every pair of columns
    words_per_row: int = 0  # X is then a sparse matrix of text
    separate: bool = False  # each target has its own X
    labels: bool = False  # y is 0 or 1, from a logistic model with coefficients of sd 0.5
    on_device: bool = False  # X takes gigabytes, so JAX draws it in float32

    def scaled(self, scale: float) -> "Recipe":
        """Multiply every size by ``scale``, keeping several targets several."""
        p = max(10, round(self.p * scale))
        return replace(
            self,
            n=max(20, round(self.n * scale)),
            p=p,
            n_nonzero=min(p // 2, max(3, round(self.n_nonzero * scale))),
            n_targets=max(min(3, self.n_targets), round(self.n_targets * scale)),
        )


class Grid(NamedTuple):
    """Log-spaced lams: shares of ``lam_max``, or for ridge the lams themselves."""

    first: float
    last: float
    n_lams: int


Call = Literal["one", "path", "cv", "loo", "banded", "estimator", "vmap", "loop", "gradient"]


@dataclass(frozen=True)
class Job:
    data: Recipe | str  # or the name of a real data set
    rivals: tuple[str, ...] = ()  # A fast time shortens later rivals' limit, so leaders come first.
    call: Call = "path"
    family: str = "gaussian"
    penalty: Literal["elastic-net", "group", "multi-task", "mcp"] = "elastic-net"
    l1_ratio: float | tuple[float, ...] = 1.0
    grid: Grid | None = None  # by default 100 lams down to 1e-3, or 1e-2 unless n > p
    grid_per_target: bool = False
    intercept: bool = False
    options: bool = False  # weights, penalty factors, a lower bound of 0 and standardising
    n_folds: int = 5
    shuffle: bool = False  # or the folds are consecutive blocks of rows
    n_candidates: int = 5  # for banded ridge
    argnums: tuple[int, ...] = ()  # which of X, y and lam a gradient is taken in
    tuned: bool = True  # whether peers get their best ordinary setting, or a plain call
    time_limit: float = 10.0  # seconds for one call by a rival

    @property
    def on_device(self) -> bool:
        return isinstance(self.data, Recipe) and self.data.on_device

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.data, Recipe) and self.data.words_per_row > 0

    @property
    def has_dual(self) -> bool:
        """Whether the scorer has a dual bound. If not, it measures first-order optimality."""
        return self.family not in ("cox", "tweedie") and self.penalty != "mcp"


def one_lam(lam: float) -> Grid:
    return Grid(lam, lam, 1)


_SKLEARN, _GLMNET = ("scikit-learn",), ("glmnet",)
_BOTH = _SKLEARN + _GLMNET

# Paths, sweeps and gradients at equal accuracy.

TALL, WIDE = Recipe(10_000, 1_000, 50), Recipe(500, 20_000, 30)
SYNTHETIC = {
    "tall": TALL,
    "correlated": Recipe(5_000, 500, 50, pair_correlation=0.9),
    "square": Recipe(2_000, 2_000, 100),
    "wide": WIDE,
}
LOGISTIC = {
    "logistic-tall": Recipe(5_000, 500, 30, labels=True),
    "logistic-wide": Recipe(200, 10_000, 30, labels=True),
}
_REAL = {"golub": "golub.npz", "gasoline": "gasoline.npz"}
_PATH_RIVALS = (*_BOTH, "adelie", "celer", "skglm", "jaxopt", "numpy-fista", "numpy-cd")
_RIDGE = Job(TALL, ("numpy-solve", "numpy-svd"), l1_ratio=0.0, grid=Grid(1e3, 1e-3, 100))
_SWEEP = Job(TALL, (*_BOTH, "adelie", "celer"), grid_per_target=True, time_limit=20)
_SMALL = Job("diabetes", _SKLEARN, intercept=True)

ACCURACY: dict[str, Job] = {
    **{
        f"{model} {name}": Job(data, _PATH_RIVALS, l1_ratio=ratio)
        for model, ratio in [("lasso", 1.0), ("elastic-net", 0.5)]
        for name, data in (SYNTHETIC | _REAL).items()
    },
    "ridge tall": _RIDGE,
    "ridge wide": replace(_RIDGE, data=WIDE),
    "ridge-loo": replace(_RIDGE, rivals=_SKLEARN, call="loo", time_limit=60),
    "cv": Job(Recipe(5_000, 500, 50), _BOTH, "cv", l1_ratio=(0.1, 0.5, 0.7, 0.9, 1), time_limit=20),
    "targets": replace(_SWEEP, data=Recipe(2_000, 200, 20, 200)),
    "many": replace(_SWEEP, data=Recipe(200, 50, 5, 1_000, separate=True)),
    "vmap wide-8": Job(replace(WIDE, n_targets=8), call="vmap", grid_per_target=True),
    "loop wide-8": Job(replace(WIDE, n_targets=8), call="loop", grid_per_target=True),
    **{
        name: Job(data, ("glmnet", "adelie", "skglm", *_SKLEARN), family="logistic", time_limit=20)
        for name, data in (LOGISTIC | {"spam": "spam.npz"}).items()
    },
    # The lam is two thirds of the way down the problem's grid.
    **{
        f"{task} {name}": Job(
            SYNTHETIC[name], ("jaxopt",), "gradient", grid=grid, argnums=argnums, time_limit=20
        )
        for task, argnums in [("one-fit", ()), ("grad-lam", (2,)), ("grad-all", (0, 1, 2))]
        for name, grid in [("tall", one_lam(1e-3 ** (2 / 3))), ("wide", one_lam(1e-2 ** (2 / 3)))]
    },
    "diabetes path": _SMALL,
    "diabetes cv": replace(_SMALL, call="cv", n_folds=10),
    "diabetes estimator": replace(_SMALL, call="estimator", grid=one_lam(0.05)),
}

# The race at defaults.

_RACE_DATA: dict[str, tuple[Recipe | str, ...]] = {
    "gaussian": ("diabetes", Recipe(20_000, 200), "gasoline.npz"),
    "logistic": ("birthwt.csv", "spam.npz", "golub.npz"),
    "poisson": ("quine.csv", Recipe(50_000, 60, 15), Recipe(150, 3_000, 10)),
    "multinomial": ("vehicle.csv", Recipe(10_000, 50, 10, 5), Recipe(120, 2_000, 5, 4)),
    "cox": ("veteran.csv", Recipe(10_000, 50, 15), Recipe(200, 4_000, 10)),
}
_RACE_CALLS: tuple[Call, ...] = "path", "cv"

RACE = {
    f"{family} {shape} {call}": Job(
        data,
        _BOTH if family == "gaussian" else _GLMNET,  # scikit-learn has no other path solver.
        call,
        family,
        # Further down a wide Cox path, glmnet takes a hundred times as long and then gives up.
        grid=Grid(1, 0.05, 100) if (family, shape) == ("cox", "wide") else None,
        intercept=family != "cox",
        n_folds=10,
        shuffle=True,
        tuned=False,
        time_limit=120,
    )
    for family, sources in _RACE_DATA.items()
    for shape, data in zip(("small", "tall", "wide"), sources, strict=True)
    for call in _RACE_CALLS
}

# Everyday jobs.

_TINY, _TALL, _SQUARE, _WIDE = (100, 10), (5_000, 200), (600, 600), (150, 3_000)
_TEXT = Recipe(20_000, 50_000, words_per_row=75)
_NUMPY = ("numpy-ridge",)
_RIDGE_FOLDS = (*_NUMPY, "himalaya")


def _everyday(
    model: str,
    calls: str,
    shapes: list[tuple[int, int]],
    rivals: tuple[str, ...],
    family: str = "gaussian",
    n_targets: int = 1,
    **fields: Any,
) -> dict[str, Job]:
    """A job for each of the calls on each shape, with one lam or a short grid."""
    if model == "ridge":
        single, several = one_lam(1e-3), Grid(1e3, 1e-3, 15 if n_targets > 1 else 50)
        fields = {"l1_ratio": 0.0, "time_limit": 60} | fields
    else:
        single, several = one_lam(0.05), Grid(1, 1e-2, 50)
        fields |= {"lasso": {}, "elastic-net": {"l1_ratio": 0.5}}.get(model, {"penalty": model})
    prefix = model if family == "gaussian" else f"{family} {model}"
    suffix = f" x{n_targets}" * (n_targets > 1) + " options" * fields.get("options", False)
    job = Job(TALL, rivals, family=family, **fields)
    return {
        f"{prefix} {call} {n}x{p}{suffix}": replace(
            job,
            data=Recipe(n, p, n_targets=n_targets),
            call=call,  # type: ignore[arg-type]
            grid=single if call == "one" else several,
        )
        for call in calls.split()
        for n, p in shapes
    }


EVERYDAY: dict[str, Job] = {
    **_everyday("ridge", "cv banded", [(600, 1_000)], _RIDGE_FOLDS, n_targets=200),
    **_everyday("ridge", "cv banded", [(2_000, 300)], _RIDGE_FOLDS, n_targets=500),
    **_everyday("ridge", "one", [(5_000, 384)], _SKLEARN, "multinomial", 20),
    **_everyday("lasso", "one", [(10_000, 3_000)], _SKLEARN),
    **_everyday("ridge", "one", [(20_000, 1_000)], _NUMPY),
    "text lasso path": Job(_TEXT, _BOTH, time_limit=30),
    "text logistic lasso path": Job(_TEXT, _GLMNET, family="logistic", time_limit=30),
    "text logistic ridge one": Job(
        _TEXT, _SKLEARN, "one", "logistic", l1_ratio=0.0, grid=one_lam(1 / _TEXT.n)
    ),
    **_everyday("group", "path", [(2_000, 5_000)], ("adelie", "skglm")),
    **_everyday("multi-task", "path", [(500, 2_000)], _SKLEARN, n_targets=20),
    **_everyday("mcp", "path", [(1_000, 2_000)], ("skglm",)),
    **_everyday("lasso", "path", [(5_000, 500), (300, 10_000)], _GLMNET, "cox"),
    **_everyday("lasso", "path", [(100_000, 200)], ("glum",), "tweedie"),
    **_everyday("lasso", "one path", [_TINY, _TALL, _SQUARE, _WIDE], _BOTH),
    **_everyday("elastic-net", "cv", [_TALL, _WIDE], _BOTH),
    **_everyday("ridge", "one path", [_SQUARE, _WIDE], _NUMPY),
    **_everyday("ridge", "cv", [_TALL], _RIDGE_FOLDS),
    **_everyday("ridge", "loo", [_TALL], _SKLEARN),
    **_everyday("lasso", "path", [_TALL, _WIDE], _BOTH, options=True),
    **_everyday("lasso", "one", [_TALL, _WIDE], _SKLEARN, n_targets=30),
    **_everyday("lasso", "path", [(1_000, 50)], _SKLEARN, n_targets=1_000),
    **_everyday("ridge", "one", [_TALL, _WIDE], _NUMPY, n_targets=1_000),
    **_everyday("lasso", "one", [_TALL, _WIDE], _BOTH, "logistic"),
    **_everyday("lasso", "path", [_TALL, _WIDE], _GLMNET, "logistic"),
    **_everyday("ridge", "one", [_TALL, _SQUARE, _WIDE], _SKLEARN, "logistic"),
    **_everyday("lasso", "cv", [_TALL], _GLMNET, "logistic"),
    **_everyday("lasso", "path", [_TALL, _WIDE], _GLMNET, "multinomial", 5),
    **_everyday("ridge", "one", [_WIDE], _SKLEARN, "multinomial", 5),
    **_everyday("elastic-net", "path", [_SQUARE], _GLMNET, "poisson"),
    **_everyday("ridge", "one", [_TALL], _SKLEARN, "poisson"),
    **_everyday("ridge", "one", [_TALL], ("l-bfgs",), "huber"),
    **_everyday("lasso", "one", [(1_000, 50)], _SKLEARN, "quantile"),
}
MANY_TARGETS = {
    name: replace(job, n_candidates=2, time_limit=300)
    for name, job in _everyday(
        "ridge", "cv banded", [(2_000, 4_000)], _RIDGE_FOLDS, n_targets=10_000
    ).items()
}

# Problems for a GPU.

LARGE = {
    "large-tall": Job(Recipe(1_000_000, 2_000, 50, on_device=True)),
    "large-wide": Job(Recipe(5_000, 500_000, 50, on_device=True)),
    "large-targets": Job(Recipe(100_000, 4_096, 20, 1_000, on_device=True), grid_per_target=True),
    "large-cv": Job(
        Recipe(45_000, 10_000, 50, on_device=True),
        call="cv",
        l1_ratio=tuple(eighths / 8 for eighths in range(1, 9)),
    ),
    "large-logistic": Job(
        Recipe(1_000_000, 1_000, 30, labels=True, on_device=True), family="logistic"
    ),
}

# Growth. Each job is followed by larger forms of it, which are compared with it.

_COX = Job(Recipe(5_000, 100), family="cox", grid=Grid(1, 1e-2, 50))
GROWTH = [
    {"tall": Job(TALL), "tall, ten times the rows": Job(replace(TALL, n=10 * TALL.n))},
    {"wide": Job(WIDE), "wide, ten times the columns": Job(replace(WIDE, p=10 * WIDE.p))},
    {
        "text": Job(_TEXT),
        "text, ten times the rows": Job(replace(_TEXT, n=10 * _TEXT.n), grid=Grid(1, 1e-2, 100)),
        "text, a million square": Job(
            Recipe(10**6, 10**6, words_per_row=20), grid=Grid(1, 1e-2, 10)
        ),
    },
    {"cox": _COX, "cox, ten times the rows": replace(_COX, data=Recipe(50_000, 100))},
]

# Memory. Each X holds about 10 million numbers.

_LASSO = Job(Recipe(20_000, 500), grid=Grid(1, 0.02, 20), intercept=True)
_ONE_RIDGE = replace(_LASSO, call="one", l1_ratio=0.0, grid=one_lam(1e-3))
MEMORY = {
    "lasso path tall": _LASSO,
    "lasso path wide": replace(_LASSO, data=WIDE),
    "lasso path square": replace(_LASSO, data=Recipe(3_000, 3_000)),
    "lasso cv tall": replace(_LASSO, call="cv"),
    "lasso cv wide": replace(_LASSO, data=WIDE, call="cv"),
    "logistic path tall": replace(_LASSO, family="logistic"),
    "logistic path wide": replace(_LASSO, data=WIDE, family="logistic"),
    "group path wide": replace(_LASSO, data=Recipe(1_000, 10_000), penalty="group"),
    "multinomial path tall": replace(
        _LASSO, data=Recipe(50_000, 200, n_targets=5), family="multinomial", grid=Grid(1, 0.05, 8)
    ),
    "cox path tall": replace(_LASSO, data=Recipe(50_000, 200), family="cox", intercept=False),
    "ridge one wide": replace(_ONE_RIDGE, data=WIDE),
    "ridge one square": replace(_ONE_RIDGE, data=Recipe(3_000, 3_000)),
    "ridge loo tall": replace(_ONE_RIDGE, call="loo", grid=Grid(1e3, 1e-3, 20)),
}
