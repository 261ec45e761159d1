"""Draws the figures of docs/statistics.md, into the folder given or the current one."""

import sys
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxreg
from jaxreg import stats

BLUE, ORANGE, GREEN, GREY = "#0072b2", "#e69f00", "#009e73", "#999999"


def correlated_columns(n, p, correlation, rng):
    shared = np.sqrt(correlation) * rng.normal(size=(n, 1))
    return shared + np.sqrt(1 - correlation) * rng.normal(size=(n, p))


def unstable_least_squares(figure, rng):
    X, truth = correlated_columns(30, 2, 0.99, rng), np.ones(2)
    targets = (X @ truth)[:, None] + rng.normal(size=(30, 300))
    plain, ridge = np.asarray(jaxreg.ridge_path(X, targets, [0.0, 0.1]).coef)
    axes = figure.subplots()
    axes.scatter(*plain, s=8, color=ORANGE, label="least squares")
    axes.scatter(*ridge, s=8, color=BLUE, label="ridge, lam = 0.1")
    axes.plot(*truth, "k+", markersize=12, label="truth")
    axes.set(xlabel="first coefficient", ylabel="second coefficient")
    axes.legend(frameon=False)
    return {"least squares sd": plain[0].std(), "ridge sd": ridge[0].std()}


def bias_and_variance(figure, rng):
    X, truth = correlated_columns(40, 20, 0.5, rng), 0.4 * rng.normal(size=20)
    lams = np.geomspace(1e-3, 30, 100)
    risk, plain = stats.ridge_risk(X, truth, 2.0, lams), stats.ridge_risk(X, truth, 2.0, 0.0).mse
    axes = figure.subplots()
    axes.plot(lams, risk.mse, color="black", label="mean squared error")
    axes.plot(lams, risk.bias_squared, color=BLUE, label="bias²")
    axes.plot(lams, risk.variance, color=ORANGE, label="variance")
    axes.axhline(plain, color=GREY, linestyle="--", label="least squares")
    axes.set(xscale="log", xlabel="lam", ylabel="error of the coefficients", ylim=(0, 1.1 * plain))
    figure.legend(frameon=False, loc="outside upper center", ncols=4, columnspacing=1)
    return {"least squares mse": plain, "least ridge mse": risk.mse.min()}


def diamond_and_disc(figure, rng):
    X = correlated_columns(50, 2, 0.3, rng)
    y = X @ [2.0, 0.5] + 0.3 * rng.normal(size=50)
    centre, covariance = np.asarray(stats.ols(X, y).coef), np.cov(X.T)
    # The penalties |b|_1 <= 1 and |b|^2 / 2 <= 1/2.
    fits = jax.vmap(lambda bound, ratio: jaxreg.constrained(X, y, bound, l1_ratio=ratio))(
        np.array([1.0, 0.5]), np.array([1.0, 0.0])
    )
    angles = np.linspace(0, 2 * np.pi, 401)
    circle = np.array([np.cos(angles), np.sin(angles)])
    oval = np.linalg.solve(np.linalg.cholesky(covariance).T, circle)
    balls = {"lasso": circle / np.abs(circle).sum(axis=0), "ridge": circle}
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (name, ball), coef in zip(panels, balls.items(), np.asarray(fits.coef), strict=True):
        reach = np.sqrt((coef - centre) @ covariance @ (coef - centre))
        axes.fill(*ball, color=BLUE, alpha=0.3)
        for share in (1 / 3, 2 / 3, 1):
            axes.plot(*(centre[:, None] + share * reach * oval), color=ORANGE)
        axes.plot(*centre, "k+")
        axes.plot(*coef, "ko")
        axes.axhline(0, color=GREY, linewidth=0.5)
        axes.axvline(0, color=GREY, linewidth=0.5)
        axes.set(title=f"{name}: ({coef[0]:.2f}, {coef[1]:.2f})", aspect="equal")
    return {"lasso's second": fits.coef[0, 1], "ridge's second": fits.coef[1, 1]}


def grouping_effect(figure, rng):
    hidden = rng.normal(size=(100, 2))
    X = np.repeat(hidden, 3, axis=1) + 0.05 * rng.normal(size=(100, 6))
    y = hidden @ [3.0, -1.5] + rng.normal(size=100)
    panels, spreads = figure.subplots(1, 2, sharey=True), {}
    for axes, (name, ratio) in zip(panels, {"lasso": 1.0, "elastic net": 0.5}.items(), strict=True):
        path = jaxreg.elastic_net_path(X, y, np.geomspace(8, 0.03, 60), ratio)
        axes.plot(path.lam, path.coef[:, :3], color=BLUE)
        axes.plot(path.lam, path.coef[:, 3:], color=GREEN)
        axes.set(title=name, xscale="log", xlabel="lam")
        spreads[f"{name}'s range"] = np.ptp(np.asarray(path.coef)[30, :3])
    panels[0].set(ylabel="coefficient")
    return spreads


def draw(folder):
    """Save each figure, and return the numbers behind them."""
    facts = {}
    for panel in (unstable_least_squares, bias_and_variance, diamond_and_disc, grouping_effect):
        figure = Figure(figsize=(6.4, 3.2), layout="constrained")
        facts |= panel(figure, np.random.default_rng(0))
        figure.savefig(Path(folder, panel.__name__.replace("_", "-") + ".png"), dpi=90)
    return facts


if __name__ == "__main__":
    for name, value in draw(sys.argv[1] if len(sys.argv) > 1 else ".").items():
        print(f"{name}: {value:.3g}")
