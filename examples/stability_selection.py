"""Stability selection: how often each feature enters the lasso, over 500 halves of the rows.

A resample is a vector of weights, so all 500 paths share X and run as one compiled call.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg

N_ROWS, N_FEATURES, N_RESAMPLES = 200, 60, 500
TRUE_FEATURES = [3, 17, 28, 41, 55]

rng = np.random.default_rng(0)
X = rng.standard_normal((N_ROWS, N_FEATURES))
y = X[:, TRUE_FEATURES].sum(axis=1) + 2 * rng.standard_normal(N_ROWS)
lams = jaxreg.lam_max(X, y, standardize=True) * jnp.geomspace(1, 0.4, 8)


def select(key):
    half = jax.random.permutation(key, N_ROWS) < N_ROWS // 2
    path = jaxreg.lasso_path(X, y, lams, weights=half, standardize=True)
    return path.coef != 0, path.converged


keys = jax.random.split(jax.random.key(0), N_RESAMPLES)
selected, converged = jax.jit(jax.vmap(select))(keys)
frequency = np.asarray(selected).mean(axis=0).max(axis=0)
stable = np.flatnonzero(frequency >= 0.8)

print(f"{converged.sum()} of {converged.size} fits converged")
for feature in np.argsort(-frequency)[:8]:
    print(f"feature {feature:2}: chosen in {frequency[feature]:4.0%} of resamples")
print(f"stable: {stable.tolist()}, true: {TRUE_FEATURES}")
