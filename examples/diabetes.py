"""A lasso path on scikit-learn's diabetes data: 442 patients, 10 measurements each."""

import numpy as np
from sklearn.datasets import load_diabetes

import jaxreg

data = load_diabetes(scaled=False)
X, y, names = data.data, data.target, np.array(data.feature_names)

path = jaxreg.lasso_path(X, y, standardize=True)
print(f"Disease progression against {len(names)} measurements of {len(y)} patients\n{path}\n")

coef = np.asarray(path.coef)
explained = 1 - np.mean((np.asarray(path.predict(X)) - y) ** 2, axis=1) / y.var()
print(f"{'lam':>8} {'R^2':>6} {'gap':>8}  change in the model")
for index in range(1, len(path)):
    before, after = coef[index - 1] != 0, coef[index] != 0
    changes = [f"+{name}" for name in names[after & ~before]]
    changes += [f"-{name}" for name in names[before & ~after]]
    if changes:
        fit = path[index]
        print(f"{fit.lam:8.3f} {explained[index]:6.3f} {fit.gap:8.1e}  {' '.join(changes)}")

print(
    f"\nEach gap bounds the distance from the optimum; the objective starts at {y.var() / 2:.0f}."
)
