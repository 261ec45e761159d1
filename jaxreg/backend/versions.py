"""What JAX spells differently before 0.10."""

import jax
import jax.extend.core

_IS_OLD = jax.__version_info__ < (0, 10)

trace_state = (jax.core if _IS_OLD else jax.extend.core).get_opaque_trace_state


def dropped(*names: str) -> list:
    """For ``register_dataclass``, which used to take each item as a list of names."""
    return [names] if _IS_OLD else list(names)
