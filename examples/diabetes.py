"""A lasso on scikit-learn's diabetes data: 442 patients, 10 measurements each."""

from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes

import jaxreg
from jaxreg import plot
from jaxreg.tables import summary

data = load_diabetes(scaled=False)
X, y, names = data.data, data.target, data.feature_names

path = jaxreg.lasso_path(X, y, standardize=True)
print(f"Disease progression against {len(names)} measurements of {len(y)} patients\n")
print(summary(path, names))

cv = jaxreg.cross_validate(X, y, folds=10, standardize=True)
print(f"\nBy 10-fold cross-validation\n\n{summary(cv, names)}")

figure = Figure(figsize=(10, 3.8), layout="constrained")
left, right = figure.subplots(1, 2)
plot.path(path, names, scale=X.std(axis=0), ax=left)
plot.cv_curve(cv, ax=right)
figure.savefig("diabetes.png", dpi=100)
print("\nSaved the path and the cross-validation curve to diabetes.png")
