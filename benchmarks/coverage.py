"""How often the debiased lasso's 95% intervals hold the truth."""

import numpy as np

from benchmarks.harness.suite import Options, Row, Rows, Table
from jaxreg import stats

N_TRIALS, N_RELEVANT = 40, 5
CASES = [  # the loss, rows, features, neighbours' correlation, and the true coefficients' size
    ("gaussian", 200, 500, 0.0, 1.0),
    ("gaussian", 200, 500, 0.5, 1.0),
    ("gaussian", 200, 500, 0.9, 1.0),
    ("logistic", 300, 500, 0.5, 0.5),
    ("logistic", 300, 500, 0.5, 1.0),
    ("logistic", 500, 50, 0.5, 1.0),
]
SHARES = "Irrelevant covered", "Beside relevant", "Relevant covered", "Detected"
TABLE = Table("The debiased lasso's 95% intervals", f"Shares over {N_TRIALS} data sets.")


def trial(rng: np.random.Generator, family: str, n: int, p: int, rho: float, size: float) -> list:
    """The shares covered among all irrelevant features, those beside a relevant one, and the
    relevant ones. Then the share of the relevant ones that were detected."""
    X, truth = rng.standard_normal((n, p)), np.zeros(p)
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    truth[rng.choice(p, N_RELEVANT, replace=False)] = size
    y = (
        X @ truth + rng.standard_normal(n)
        if family == "gaussian"
        else X @ truth > rng.logistic(size=n)
    )
    result = stats.debiased_lasso(X, y, family=family)
    low, high = result.interval()
    is_covered, is_relevant = (low <= truth) & (truth <= high), truth != 0
    is_neighbour = (np.roll(is_relevant, 1) | np.roll(is_relevant, -1)) & ~is_relevant
    shares = (
        is_covered[~is_relevant],
        is_covered[is_neighbour],
        is_covered[is_relevant],
        result.p[is_relevant] < 0.05,
    )
    return [share.mean() for share in shares]


def run(options: Options) -> Rows:
    cases = {"{} {}x{}, correlation {:g}, size {:g}".format(*case): case for case in CASES}
    for name in options.chosen_jobs(cases):
        rng, (family, n, p, rho, size) = np.random.default_rng(0), cases[name]
        n, p = (max(round(length * options.scale), 4 * N_RELEVANT) for length in (n, p))
        shares = np.mean([trial(rng, family, n, p, rho, size) for _ in range(N_TRIALS)], axis=0)
        row: Row = {"Job": name}
        yield (
            TABLE,
            row | {kind: f"{share:.1%}" for kind, share in zip(SHARES, shares, strict=True)},
        )
