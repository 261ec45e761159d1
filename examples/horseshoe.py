"""A prior with no closed form: the linear model's log-likelihood, handed to NumPyro's NUTS.

It needs `pip install numpyro`. The lasso and least squares give the chain a place to start.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions, infer

import jaxreg

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 20))
truth = np.concatenate([[2.0, -1.5, 1.0], np.zeros(17)])
y = X @ truth + 1 + rng.normal(size=80)


def log_likelihood(coef, intercept, sigma):
    """`-n / sigma^2` times jaxreg's loss, plus the normal density's constant."""
    loss = jnp.mean((y - X @ coef - intercept) ** 2) / 2
    return -len(y) * (loss / sigma**2 + jnp.log(2 * jnp.pi * sigma**2) / 2)


def model():
    overall = numpyro.sample("overall", distributions.HalfCauchy(0.1))
    with numpyro.plate("features", X.shape[1]):
        local = numpyro.sample("local", distributions.HalfCauchy(1.0))
        unit = numpyro.sample("unit", distributions.Normal())
    coef = numpyro.deterministic("coef", overall * local * unit)
    intercept = numpyro.sample("intercept", distributions.Normal(0.0, 10.0))
    sigma = numpyro.sample("sigma", distributions.HalfNormal(5.0))
    numpyro.factor("y", log_likelihood(coef, intercept, sigma))


lasso, plain = jaxreg.lasso(X, y, 0.15), jaxreg.stats.ols(X, y)
start = {"overall": 1.0, "local": jnp.ones(20), "unit": lasso.coef}
start |= {"intercept": lasso.intercept, "sigma": plain.sigma}
kernel = infer.NUTS(model, init_strategy=infer.init_to_value(values=start), target_accept_prob=0.99)
sampler = infer.MCMC(kernel, num_warmup=500, num_samples=1000, progress_bar=False)
sampler.run(jax.random.key(0))

estimates = {
    "least squares": plain.coef,
    "lasso": lasso.coef,
    "horseshoe mean": sampler.get_samples()["coef"].mean(axis=0),
}
errors = {name: float(np.sum((coef - truth) ** 2)) for name, coef in estimates.items()}
for name, error in errors.items():
    print(f"{name:>15}: squared error {error:.3f}")
print(f"{sampler.get_extra_fields()['diverging'].sum()} of 1000 transitions diverged")
