"""Learn one penalty factor for each of 200 features, by gradient descent on validation error.

No grid could search 200 dimensions. The test rows take no part in the tuning.
"""

import numpy as np

import jaxreg

N_FEATURES, N_TRUE = 200, 10

rng = np.random.default_rng(0)
true_coef = np.where(np.arange(N_FEATURES) < N_TRUE, 1.0, 0.0)


def draw(n_rows):
    X = rng.standard_normal((n_rows, N_FEATURES))
    return X, X @ true_coef + rng.standard_normal(n_rows)


(X, y), validation, (X_test, y_test) = draw(100), draw(400), draw(2000)


def error_on_test_rows(fit):
    return np.mean((np.asarray(fit.predict(X_test)) - y_test) ** 2)


plain = jaxreg.optim.tune(X, y, 0.5, validation=validation, steps=60)
tuned = jaxreg.optim.tune(X, y, plain.lam, learn="penalty_factor", validation=validation, steps=60)

for name, result in [("one lam", plain), ("200 factors", tuned)]:
    print(
        f"{name:>11}: validation error {result.error:.2f}, "
        f"test error {error_on_test_rows(result.fit):.2f}, "
        f"{np.count_nonzero(result.fit.coef)} features"
    )
factors = np.asarray(tuned.penalty_factor)
print(
    f"The noise alone gives 1. Median factor of a true feature: {np.median(factors[:N_TRUE]):.2f}"
)
