"""Draws the figure of docs/penalties.md, as penalties.png."""

import numpy as np
from matplotlib.figure import Figure

import jaxreg
from jaxreg.penalties import MCP, SCAD, Group, Lq, SparseGroup

figure = Figure(figsize=(10, 3.6), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=[2, 3])

least_squares = np.linspace(0, 4.5, 200)
orthogonal = np.sqrt(200) * np.eye(200)
left.plot(least_squares, least_squares, ":", color="grey")
for name, penalty in {"lasso": None, "MCP": MCP(), "SCAD": SCAD(), "Lq(0.5)": Lq(0.5)}.items():
    y = orthogonal @ least_squares
    fit = jaxreg.fit(orthogonal, y, 1.0, penalty=penalty, fit_intercept=False)
    left.plot(least_squares, fit.coef, label=name)
left.set(xlabel="least-squares coefficient", ylabel="fitted coefficient, at lam = 1")
left.legend(frameon=False)

rng = np.random.default_rng(0)
groups, truth = np.arange(40) // 5, np.zeros(40)
truth[5:10], truth[25:30] = [1, -1, 0.4, -0.4, 0.3], [1.5, 0, 0, -1, 0]
X = rng.normal(size=(60, 40))
y = X @ truth + rng.normal(size=60)
choices = {"lasso": None, "Group": Group(groups), "SparseGroup": SparseGroup(groups), "MCP": MCP()}
rows = {"truth": truth}
for name, penalty in choices.items():
    rows[name] = jaxreg.cross_validate(X, y, penalty=penalty, n_lams=30).fit_1se.coef
coefs = np.ma.masked_equal(list(rows.values()), 0)
image = right.imshow(coefs, cmap="coolwarm", vmin=-1.5, vmax=1.5, aspect="auto")
right.vlines(np.arange(5, 40, 5) - 0.5, -0.5, len(rows) - 0.5, color="black", linewidth=0.5)
right.set(xlabel="feature, in groups of 5", yticks=range(len(rows)), yticklabels=list(rows))
figure.colorbar(image, label="coefficient; white is 0")
figure.savefig("penalties.png", dpi=90)
