"""The entries to the host's search: a whole grid of lams, or some of its lanes with care."""

from typing import Any

import jax
import numpy as np

from jaxreg.search.host.goals import Found, Grid, Stop
from jaxreg.search.host.path import PathSearch

# A longer drop in the logarithm of lam is taken in stages. On wide data more features would enter
# than there are rows, and a concave penalty's minimum depends on how near the start is.
_TALL_DROP, _WIDE_DROP, _CONCAVE_DROP = 2.5, 0.8, 0.3
_DEEPEST = 30  # The rest of a longer drop is one stage.
_ROUGH = {"gap": 1e-4, "accuracy": 1.0}  # for a stage
_TARGETS_AT_ONCE = 256


def search_grid(
    problem: Any, lams: np.ndarray, lam_max: Any, starts: np.ndarray, stop: Stop
) -> Found:
    """Search an (L, T) grid, whose lanes are numbered row by row.

    ``starts`` is (p, 1, T) to start each path, or (p, L, T) to start every lane. ``lam_max`` is
    given if each path starts from its null fit.
    """
    design, (n_lams, n_targets) = _in_float64(problem.design, stop), lams.shape
    order, is_asked, grid = None, np.ones(n_lams, bool), lams
    if starts.shape[1] == 1:
        order = np.argsort(-lams, axis=0, kind="stable")
        grid = np.take_along_axis(lams, order, axis=0)
        grid, is_asked = _with_stages(problem, grid, lam_max, stop.most_steps)
    penalty, lanes = (
        _in_float64(problem.penalty(grid), stop),
        np.arange(grid.size).reshape(grid.shape),
    )
    coef = np.zeros((grid.size, len(starts)))
    coef[: starts[0].size] = (
        penalty.lanes(lanes.ravel()[: starts[0].size]).clip(starts.reshape(len(starts), -1)).T
    )
    found = Found.starting_at(coef, design, lanes.ravel() % n_targets)

    # The stages get at most half of `max_iter`, and the lams that were asked for get the rest.
    most = stop.most_steps if is_asked.all() else stop.most_steps // (2 * len(grid))
    rough = stop._replace(most_steps=most, **_ROUGH)  # type: ignore[arg-type]
    requested = stop._replace(most_steps=stop.most_steps - most * int(np.sum(~is_asked)))
    if design.may_recede and not penalty.is_convex:
        rough, requested = (each._replace(may_recede=True) for each in (rough, requested))
    at_once = _TARGETS_AT_ONCE if design.holds_gram else 1
    for targets in np.array_split(np.arange(n_targets), -(-n_targets // at_once)):
        stops = [requested if asked else rough for asked in is_asked]
        if design.may_recede:  # Only a careful search can tell whether these have an optimum.
            is_off = ~grid[:, targets[0]].astype(bool)
            stops = [
                s._replace(most_steps=0) if off else s for s, off in zip(stops, is_off, strict=True)
            ]
        own = lanes[:, targets].ravel() if len(targets) < n_targets else slice(None)
        part, own_lams = found.lanes(own), None if order is None else grid[:, targets].astype(float)
        own_grid = Grid(part, stops, len(targets), own_lams)
        PathSearch(design.lanes(targets), penalty.lanes(lanes.ravel()[own]), own_grid).run()
        if len(targets) < n_targets:
            found.update(own, part)
    if order is None or (is_asked.all() and np.all(np.diff(order, axis=0) > 0)):
        return found

    # Charge each stage's steps to the next lam, drop the stages, and restore the caller's order.
    n_steps = found.n_steps.reshape(grid.shape)
    n_steps[is_asked] = np.diff(np.cumsum(n_steps, axis=0)[is_asked], axis=0, prepend=0)
    return found.lanes(np.take_along_axis(lanes[is_asked], np.argsort(order, axis=0), 0).ravel())


def search_carefully(
    design: Any, penalty: Any, targets: np.ndarray, found: Found, chosen: np.ndarray, stop: Stop
) -> None:
    """Improve the ``chosen`` lanes of ``found``, each from where it is, until rounding stops it."""
    design, penalty = _in_float64((design, penalty), stop)
    if not design.holds_gram:  # A Gram matrix that was formed in float32 keeps that error.
        stop = stop._replace(eps=float(np.finfo(float).eps))
    for target in np.unique(targets[chosen]):
        lanes = np.flatnonzero(chosen & (targets == target))
        part, stops = found.lanes(lanes), [stop._replace(gap=0, accuracy=0)] * len(lanes)
        part = part._replace(coef=np.nan_to_num(part.coef.astype(float), posinf=0, neginf=0))
        PathSearch(
            design.lanes(np.array([target])), penalty.lanes(lanes), Grid(part, stops, 1)
        ).run()
        found.update(lanes, part)


def _with_stages(
    problem: Any, lams: np.ndarray, lam_max: np.ndarray | None, most_steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """The falling lams with stages in each long drop, and which of those were asked for."""
    penalty = problem.penalty(lams[:1])
    longest = _WIDE_DROP if problem.design.is_wide else _TALL_DROP
    longest = longest if penalty.is_convex else _CONCAVE_DROP
    first = (
        lams[0]
        if lam_max is None
        else np.where(lam_max < np.inf, np.fmax(lam_max, lams[0]), lams[0])
    )
    above = np.vstack([first, lams[:-1]])
    drops = np.minimum(np.nan_to_num(np.log(above / lams), posinf=0), _DEEPEST)
    counts = np.maximum(np.ceil(drops.max(axis=1) / longest), 1).astype(int)
    if penalty.is_dense or counts.sum() == len(lams) or 20 * counts.sum() > most_steps:
        return lams, np.ones(len(lams), bool)
    row = np.repeat(np.arange(len(lams)), counts)
    to_go = np.cumsum(counts)[row] - 1 - np.arange(len(row))
    staged = lams[row] * np.exp(drops[row] * (to_go / counts[row])[:, None])
    return staged.astype(lams.dtype), to_go == 0


def _in_float64(tree: Any, stop: Stop) -> Any:
    """Streamed moments and ridge in closed form are prepared in the data's own precision."""
    if stop.eps == np.finfo(float).eps:
        return tree
    return jax.tree.map(lambda a: a.astype(float) if a.dtype == np.float32 else a, tree)
