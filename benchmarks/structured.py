"""Constraints, the fused lasso, operators and kernels, each beside the tool that people use for it.

Every objective here is worked out in NumPy from the coefficients alone.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import jaxreg
from benchmarks.harness import Array
from benchmarks.harness.suite import Options, Row, Rows, Table, rows_apart
from jaxreg.penalties import Fused, differences

TABLE = Table(
    "Structured problems",
    "Seconds. The first call runs on the host in a fresh process, and the later one is compiled. "
    "The difference is jaxreg's objective less the peer's, as a share of the null objective.",
)
_SAME = 1e-6  # objectives that differ by less count as equal


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def later(call: Callable[[], Any], runs: int = 3) -> float:
    call()
    return statistics.median(timed(call)[0] for _ in range(runs))


def both_ways(fit: Callable[..., Any], *arrays: Array) -> tuple[Row, Any]:
    first, result = timed(partial(fit, *arrays))
    with jax.enable_x64(True):
        compiled = later(partial(jax.jit(fit), *jax.device_put(arrays)))
    return {"First call": first, "Later, compiled": compiled}, result


def simplex(scale: float) -> Row:
    import cvxpy as cp

    n, p, rng = round(200 * scale), round(500 * scale), np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    y = X[:, :10].mean(axis=1) + 0.1 * rng.normal(size=n)

    def fit(X: Array, y: Array) -> jaxreg.Fit:
        total = jaxreg.LinearConstraint(np.ones(p), 1, 1)
        return jaxreg.fit(X, y, 0.0, lower=0, constraints=total, fit_intercept=False)

    def peer() -> Any:
        b = cp.Variable(p)
        cp.Problem(cp.Minimize(cp.sum_squares(X @ b - y) / 2 / n), [b >= 0, cp.sum(b) == 1]).solve()
        return b.value

    row, ours = both_ways(fit, X, y)
    seconds, theirs = timed(peer)
    difference = (np.sum((y - X @ ours.coef) ** 2) - np.sum((y - X @ theirs) ** 2)) / np.sum(y**2)
    return row | {"Peer": "cvxpy", "Its time": seconds, "Difference": difference}


def fused_path(scale: float) -> Row:
    import cvxpy as cp

    n, p, rng = round(200 * scale), round(1000 * scale), np.random.default_rng(0)
    X, line = rng.normal(size=(n, p)), differences(p)
    y = X @ rng.normal(size=10)[np.arange(p) * 10 // p] + 3 * rng.normal(size=n)
    row, path = both_ways(partial(jaxreg.fit_path, penalty=Fused(line), n_lams=30), X, y)

    def peer() -> list[float]:
        """One problem with a parameter, so that each lam starts from the one before."""
        b, b0, lam = cp.Variable(p), cp.Variable(), cp.Parameter(nonneg=True)
        loss = cp.sum_squares(X @ b + b0 - y) / 2 / n
        posed, values = cp.Problem(cp.Minimize(loss + lam * cp.norm1(line @ b))), []
        for lam.value in path.lam:
            posed.solve()
            values.append(objective(b.value, b0.value, lam.value))
        return values

    def objective(coef: Any, intercept: Any, lam: Any) -> float:
        return np.mean((y - X @ coef - intercept) ** 2) / 2 + lam * np.abs(np.diff(coef)).sum()

    seconds, theirs = timed(peer)
    ours = np.array(list(map(objective, path.coef, path.intercept, path.lam)))
    difference = np.max(ours - theirs) / (y.var() / 2)
    return row | {"Peer": "cvxpy", "Its time": seconds, "Difference": difference}


def denoising(scale: float) -> Row:
    """scikit-image treats the border otherwise, so it levels off above the minimum. It runs until
    it is within twice that distance, and jaxreg gets the loosest ``tol`` that does as well."""
    from skimage.restoration import denoise_tv_bregman
    from sklearn.datasets import load_sample_image

    side, strength = min(round(256 * scale), 320), 0.06
    photo = load_sample_image("china.jpg")[100 : 100 + side, 100 : 100 + side].mean(axis=2) / 255
    noisy = photo + np.random.default_rng(0).normal(0, 0.1, photo.shape)
    pixels, grid = scipy.sparse.eye_array(photo.size), differences(photo.shape)

    def fit(y: Array, tol: float) -> jaxreg.Fit:
        lam = strength / photo.size
        return jaxreg.fit(pixels, y, lam, penalty=Fused(grid), fit_intercept=False, tol=tol)

    def objective(image: Any) -> float:
        total = np.sum((image.ravel() - noisy.ravel()) ** 2) / 2
        return (total + strength * np.abs(grid @ image.ravel()).sum()) / (np.sum(noisy**2) / 2)

    def peer(steps: int) -> Any:
        return denoise_tv_bregman(noisy, 1 / strength, steps, eps=0, isotropic=False)

    # The null objective counts the image's mean too, so these are smaller shares than they seem.
    tols = [10.0**-k for k in range(2, 8)]
    first, rough = timed(partial(fit, noisy.ravel(), tols[0]))
    default, exact = timed(partial(fit, noisy.ravel(), 1e-8))
    least = objective(exact.coef)
    excess = {steps: objective(peer(steps)) - least for steps in (5, 10, 20, 40, 80, 160, 320)}
    steps = next(steps for steps, above in excess.items() if above <= 2 * min(excess.values()))
    for tol in tols:
        if tol < tols[0]:
            first, rough = timed(partial(fit, noisy.ravel(), tol))
        if objective(rough.coef) - least <= excess[steps]:
            break
    with jax.enable_x64(True):
        compiled = later(partial(jax.jit(fit), jnp.asarray(noisy.ravel()), tol))
    return {
        "First call": first,
        "Later, compiled": compiled,
        "Peer": "scikit-image",
        "Its time": later(partial(peer, steps)),
        "Difference": objective(rough.coef) - least - excess[steps],
        "Note": f"tol {tol:g} and {steps} of its steps; the default tol takes {default:.1f} s",
    }


def _blurred(spikes: Any, kernel: Any) -> Any:
    return jnp.convolve(spikes, kernel, "same")


def deconvolution(scale: float) -> Row:
    """In float32. FISTA is told its step size, and the fewest steps that match the objective."""
    p, rng = round(10**6 * scale), np.random.default_rng(0)
    kernel, lam = np.exp(-(np.arange(-10, 11) ** 2) / 8).astype("f4"), 0.3 / p
    spikes = rng.normal(size=p) * (rng.random(p) < 0.02)
    y = (np.convolve(spikes, kernel, "same") + 0.05 * rng.normal(size=p)).astype("f4")

    @jax.jit
    def fit(y: Any, kernel: Any) -> jaxreg.Fit:
        return jaxreg.lasso(jaxreg.Operator(_blurred, (p, p), kernel), y, lam, fit_intercept=False)

    @jax.jit
    def fista(y: Any, kernel: Any, n_steps: int) -> Any:
        size = 1 / jnp.sum(kernel) ** 2

        def step(count: Any, state: tuple) -> tuple:
            coef, ahead = state
            moved = ahead - size * _blurred(_blurred(ahead, kernel) - y, kernel[::-1])
            new = jnp.sign(moved) * jnp.maximum(jnp.abs(moved) - size * lam * p, 0)
            return new, new + count / (count + 3) * (new - coef)

        return jax.lax.fori_loop(0, n_steps, step, (0 * y, 0 * y))[0]

    def objective(coef: Any) -> float:
        coef = np.asarray(coef, float)
        loss = np.mean((np.convolve(coef, kernel, "same") - y) ** 2) / 2
        return (loss + lam * np.abs(coef).sum()) / np.mean(y**2 / 2, dtype=float)

    arrays = jax.device_put((y, kernel))
    found, n_steps = fit(*arrays), 25
    while (difference := objective(found.coef) - objective(fista(*arrays, n_steps))) < -_SAME:
        n_steps = round(1.25 * n_steps)
    memory: Any = fit.lower(*arrays).compile().memory_analysis()
    vectors = (memory.temp_size_in_bytes + memory.output_size_in_bytes) / y.nbytes
    return {
        "Later, compiled": later(partial(fit, *arrays), 1),
        "Peer": "FISTA by hand",
        "Its time": later(partial(fista, *arrays, n_steps), 1),
        "Difference": difference,
        "Note": f"{found.n_iter} steps and {vectors:.0f} vectors; FISTA takes {n_steps} steps",
    }


def kernel(scale: float) -> Row:
    """In float32, by 5 folds."""
    from himalaya.kernel_ridge import KernelRidgeCV

    n, n_targets, rng = round(4000 * scale), round(1000 * scale), np.random.default_rng(0)
    X = rng.normal(size=(n, 50))
    K = np.exp(X @ X.T / 50 - np.add.outer(*[np.sum(X**2, axis=1) / 100] * 2)).astype("f4")
    Y = (np.sin(X @ rng.normal(size=(50, n_targets)) / 7) + rng.normal(size=(n, n_targets))).astype(
        "f4"
    )
    lams = np.logspace(-4, 0, 20)
    options: Any = {"folds": 5, "shuffle": False, "fit_intercept": False}
    first, ours = timed(partial(jaxreg.kernel_ridge, K, Y, lams, **options))
    seconds, theirs = timed(partial(KernelRidgeCV(n * lams, "precomputed", cv=5).fit, K, Y))

    def residual(coef: Any, lam: Any) -> float:
        """That of the fits' linear equations, in float64 and as a share of the largest target."""
        return np.abs(K.astype(float) @ coef + n * lam * coef - Y).max() / np.abs(Y).max()

    both = (ours.fit.coef, ours.lam_min), (theirs.dual_coef_, theirs.best_alphas_ / n)
    note = "the residuals are {:.0e} and {:.0e}".format(*(residual(*fit) for fit in both))
    return {"First call": first, "Peer": "himalaya", "Its time": seconds, "Note": note}


JOBS = {job.__name__: job for job in (simplex, fused_path, denoising, deconvolution, kernel)}


def _rows(names: list[str], scale: float) -> Iterator[Row]:
    return ({"Job": name} | JOBS[name](scale) for name in names)


def run(options: Options) -> Rows:
    for name in options.chosen_jobs(JOBS):  # Each gets a process of its own.
        yield from rows_apart(TABLE, _rows, [name], options)
