"""A neural network that drops the inputs it does not need, by proximal gradient descent."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg

N_INPUTS, N_HIDDEN, STEPS = 30, 16, 3000

rng = np.random.default_rng(0)


def draw(n_rows):
    """Only the first three inputs matter."""
    X = rng.standard_normal((n_rows, N_INPUTS))
    return X, np.tanh(2 * X[:, 0]) + np.abs(X[:, 1]) - X[:, 2] + 0.1 * rng.standard_normal(n_rows)


def loss(params, X, y):
    hidden = jax.nn.relu(X @ params["inner"] + params["inner_bias"])
    return jnp.mean((y - hidden @ params["outer"] - params["outer_bias"]) ** 2) / 2


train, test = draw(10_000), draw(2000)
params = {
    "inner": rng.standard_normal((N_INPUTS, N_HIDDEN)) / np.sqrt(N_INPUTS),
    "inner_bias": np.zeros((1, N_HIDDEN)),
    "outer": rng.standard_normal(N_HIDDEN) / np.sqrt(N_HIDDEN),
    "outer_bias": np.zeros(()),
}
# ReLU has kinks, about which a constant step would keep hopping.
learning_rate = optax.cosine_decay_schedule(0.1, STEPS)
optimizer = jaxreg.optim.proximal(
    optax.sgd(learning_rate),
    lam=0.012,
    learning_rate=learning_rate,
    mask={name: not name.endswith("bias") for name in params},
)


@jax.jit
def train_step(params, state):
    updates, state = optimizer.update(jax.grad(loss)(params, *train), state, params)
    return optax.apply_updates(params, updates), state


state = optimizer.init(params)
for _ in range(STEPS):
    params, state = train_step(params, state)

used_inputs = np.flatnonzero(params["inner"].any(axis=1))
explained = 1 - 2 * loss(params, *test) / test[1].var()
print(f"{np.mean(params['inner'] == 0):.0%} of the first layer's weights are exactly 0")
print(f"inputs in use: {used_inputs.tolist()}; test R^2 {explained:.3f}")
