"""Fits problems in both precisions, and judges each fit against the best point that is known."""

import warnings
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.sparse import BCOO
from scipy import sparse

import jaxreg
from campaign.conic import ConicReferee
from campaign.losses import Array
from campaign.problems import FAMILIES, Layout, Problem, draw
from campaign.referee import Referee
from campaign.structures import as_operator, by_kernel, structured_layout, with_structure

TOLS = {np.float32: 1e-4, np.float64: 1e-8}  # the defaults
FAULTS = (
    "wrong though converged",
    "understated gap",
    "misreported objective",
    "ordinary unconverged",
    "constraint broken",
)
PROBLEMS_PER_PROGRAM = 50
FIRST_STRUCTURED = 6 * 10**8  # The seeds from here on have a structure.
_FEASIBLE = 200  # roundings
_BREACH_COST = 1000
_PATIENCE = 1000  # iterations for a hostile problem, whose gap must hold wherever it stops


class Verdict(NamedTuple):
    seed: int
    compiled: bool
    family: str
    structure: str | None
    dtype: str
    ordinary: bool
    status: int
    contested: bool  # the referee came within `tol` of the fit, or beat it
    fault: str | None
    detail: str


def problem_of(seed: int, compiled: bool) -> Problem:
    """Compiled seeds share a layout in runs, since each layout takes seconds to compile."""
    number = seed // PROBLEMS_PER_PROGRAM if compiled else seed
    rounds, family = divmod(number, len(FAMILIES))
    rng = np.random.default_rng([number, compiled, 0])
    if seed >= FIRST_STRUCTURED:
        layout, rng = (
            structured_layout(rng, number, compiled),
            np.random.default_rng([seed, compiled, 1]),
        )
        return with_structure(rng, draw(rng, layout))
    layout = Layout.draw(rng, FAMILIES[family], (rounds + family) % 2 == 1, compiled)
    return draw(np.random.default_rng([seed, compiled, 1]), layout)


def referee_of(problem: Problem) -> Referee:
    is_plain = problem.penalty is None and "constraints" not in problem.options
    return Referee(problem) if is_plain else ConicReferee(problem)


def lams_of(problem: Problem, referee: Referee) -> Array:
    return (problem.lam_shares * referee.typical_lam()).astype(np.float32).astype(float)


def fit_path(
    problem: Problem, lams: Array, dtype: type, compiled: bool = False, **more: Any
) -> jaxreg.Fit:
    model, options = problem.layout.model, problem.options | {"family": problem.family} | more
    if model == "elastic_net":
        options["l1_ratio"] = problem.l1_ratio
    if not problem.is_ordinary(np.float64):
        options.setdefault("max_iter", _PATIENCE)
    X, y = problem.X.astype(dtype), problem.y.astype(dtype)
    if problem.layout.is_sparse and len(lams) > 1:  # the lam that is fitted alone sees it dense
        X = sparse.csr_array(X)
        X = X if problem.layout.options is None else BCOO.fromdense(X.toarray(), nse=problem.X.size)
    if problem.layout.structure == "kernel":
        return jax.device_get(by_kernel(X, y, lams, options))
    if "operator" in (problem.layout.structure or ""):
        X = as_operator(X, compiled)
    if problem.penalty is not None or "constraints" in options:
        model, options["penalty"] = "fit", problem.penalty
        options["l1_ratio"] = 1 if problem.layout.penalty == "quadratic" else problem.l1_ratio
    return jax.device_get(getattr(jaxreg, f"{model}_path")(X, y, lams, **options))


def judge_all(seeds: range, compiled: bool, families: Collection[str]) -> list[Verdict]:
    chosen = (seed for seed in seeds if problem_of(seed, compiled).layout.family in families)
    verdicts = [verdict for seed in chosen for verdict in judge(seed, compiled)]
    jax.clear_caches()
    return verdicts


def judge(seed: int, compiled: bool, problem: Problem | None = None) -> list[Verdict]:
    """A path in each precision and, at once, its last lam alone.

    The problem is that of the seed, unless one is given.
    """
    with warnings.catch_warnings(), np.errstate(all="ignore"), jax.enable_x64(True):
        warnings.simplefilter("ignore", jaxreg.ConvergenceWarning)
        warnings.filterwarnings("ignore", "Solution may be inaccurate")  # it is only a rival
        problem = problem or problem_of(seed, compiled)
        referee = referee_of(problem)
        lams = lams_of(problem, referee)
        choices = [slice(None)] if compiled else [slice(None), slice(-1, None)]
        with jaxreg.running("compiled" if compiled else "at-once"):
            fits = [(t, c, fit_path(problem, lams[c], t, compiled)) for t in TOLS for c in choices]
        return list(_verdicts(seed, compiled, problem, referee, lams, fits))


def _verdicts(
    seed: int, compiled: bool, problem: Problem, referee: Referee, lams: Array, fits: list
) -> Iterator[Verdict]:
    def score(lams: Array, coef: Array, intercept: Array) -> tuple[Array, Array, Array]:
        coef = np.reshape(coef, (len(lams), problem.X.shape[1], -1))
        objective = referee.objective(lams, coef, np.reshape(intercept, (len(lams), -1)))
        return *objective, referee.breach(coef)

    def as_rival(value: Array, blur: Array, breach: Array) -> Array:
        """A point gains from breaking a constraint, so it is charged far more than that gain."""
        return value + blur + _BREACH_COST * breach * np.maximum(value, referee.null_objective)

    own = as_rival(*score(lams, *referee.solve(lams)))
    scores = [score(lams[chosen], fit.coef, fit.intercept) for _, chosen, fit in fits]
    best = own.copy()
    for (_, chosen, _), scored in zip(fits, scores, strict=True):
        best[chosen] = np.fmin(best[chosen], as_rival(*scored))

    for (dtype, chosen, fit), (values, blurs, breaches) in zip(fits, scores, strict=True):
        allowed, least = TOLS[dtype] * referee.null_objective, problem.loss.least()
        for lane, (value, blur) in enumerate(zip(values, blurs, strict=True)):
            status, gap, excess = (
                int(fit.status[lane]),
                fit.gap[lane],
                value - blur - best[chosen][lane],
            )
            if "constraints" in problem.options:  # which may hold the objective above the null one
                allowed = TOLS[dtype] * max(referee.null_objective, value)
            slip = abs(fit.objective[lane] - least - value) - blur
            slip -= 8 * np.finfo(dtype).eps * (abs(least) + value)
            no_optimum = status == jaxreg.Status.NO_OPTIMUM
            found = (
                status == 0 and not excess <= allowed,
                not (excess <= gap or no_optimum),
                not (slip <= max(gap, allowed) or no_optimum),
                status != 0
                and problem.is_ordinary(dtype)
                and not (no_optimum and problem.may_lack_optimum),
                status == 0 and not breaches[lane] <= _FEASIBLE * np.finfo(dtype).eps,
            )
            shares = np.array([gap, excess, slip], float) / referee.null_objective
            detail = (
                f"{problem.layout.penalty or problem.layout.model}"
                f"{' sparse' * problem.layout.is_sparse} {problem.layout.structure or ''} "
                f"{problem.X.shape} {sorted(problem.traits)}, "
                f"lam {lane + 1} of {len(values)}: {jaxreg.Status(status).name}, "
                "gap {:.1e}, excess {:.1e}, slip {:.1e}".format(*shares)
            )
            yield Verdict(
                *(
                    seed,
                    compiled,
                    problem.layout.family,
                    problem.layout.structure,
                    dtype.__name__,
                    problem.is_ordinary(dtype),
                ),
                *(status, bool(own[chosen][lane] <= value + allowed)),
                *(
                    next((f for f, is_found in zip(FAULTS, found, strict=True) if is_found), None),
                    detail,
                ),
            )
