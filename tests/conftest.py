import jax

# Tests run in float64 unless they pass float32 arrays, which also shows that nothing is promoted.
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
