"""Dictionary learning: a lasso is a layer of the model, inside a jitted training step."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg

SIZE, N_ATOMS, BATCH, STEPS, LAM = 20, 40, 64, 800, 0.02

rng = np.random.default_rng(0)


def unit_columns(matrix):
    return matrix / jnp.linalg.norm(matrix, axis=0, keepdims=True)


true_atoms = unit_columns(rng.standard_normal((SIZE, N_ATOMS)))


def draw_signals():
    """Each column mixes about three atoms."""
    shape = N_ATOMS, BATCH
    return true_atoms @ (rng.standard_normal(shape) * (rng.random(shape) < 3 / N_ATOMS))


def loss(atoms, signals):
    """The lasso codes every signal. The gradient passes through its solution."""
    atoms = unit_columns(atoms)
    codes = jaxreg.lasso(atoms, signals, LAM, fit_intercept=False)
    return jnp.mean((signals - codes.predict(atoms)) ** 2), codes.converged.all()


optimizer = optax.adam(optax.cosine_decay_schedule(0.1, STEPS))


@jax.jit
def train_step(atoms, state, signals):
    (error, converged), slope = jax.value_and_grad(loss, has_aux=True)(atoms, signals)
    updates, state = optimizer.update(slope, state)
    return optax.apply_updates(atoms, updates), state, error, converged


def recovered(atoms):
    """How many true atoms have a close match, up to sign."""
    return int(jnp.sum(jnp.abs(true_atoms.T @ unit_columns(atoms)).max(axis=1) > 0.95))


atoms = unit_columns(rng.standard_normal((SIZE, N_ATOMS)))
state, all_converged = optimizer.init(atoms), True
for step in range(STEPS + 1):
    atoms, state, error, converged = train_step(atoms, state, draw_signals())
    all_converged &= bool(converged)
    if step % 200 == 0:
        print(f"step {step:3}: error {error:.4f}, {recovered(atoms)} of {N_ATOMS} atoms recovered")
print(f"every fit converged: {all_converged}")
