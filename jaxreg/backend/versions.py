"""What differs between versions of JAX."""

from functools import cache

import jax
import jax.extend.core

_IS_OLD = jax.__version_info__ < (0, 10)

_trace_state = (jax.core if _IS_OLD else jax.extend.core).get_opaque_trace_state


def dropped(*names: str) -> list:
    """For ``register_dataclass``, which used to take each item as a list of names."""
    return [names] if _IS_OLD else list(names)


@cache
def gpu_options() -> dict[str, bool]:
    """XLA compiles each small kernel several ways to pick one, which is slow.

    Products are still tuned. The option is experimental, and XLA refuses one that it has dropped.
    """
    options = {"xla_gpu_experimental_enable_fusion_autotuner": False}
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def under_transform() -> bool:
    now = _trace_state()
    with jax.core.eval_context():
        return now != _trace_state()
