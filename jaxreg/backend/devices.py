"""What changes when the rows are spread over a mesh of devices.

XLA's partitioner places the work. The engine only has to avoid what would make it gather X,
which is slicing rows at a position that is not known while compiling.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial, wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jaxreg.backend.way import axes_of, device_of, or_at_once, tracing_for, under_transform, varying

F = TypeVar("F", bound=Callable)


def compiled(*static: str, places: bool = True) -> Callable[[F], F]:
    """``jax.jit`` for a program whose inputs may lie on any mesh. If it ``places`` its results,
    every device gets them."""

    def decorate(program: F) -> F:
        def placed(*arguments: Any, **named: Any) -> Any:
            if not places or (mesh := _mesh_of(arguments)) is None:
                return program(*arguments, **named)
            everywhere = NamedSharding(mesh, PartitionSpec())
            if not mesh.explicit_axes:
                return lax.with_sharding_constraint(program(*arguments, **named), everywhere)
            with jax.sharding.use_abstract_mesh(mesh):
                return jax.sharding.auto_axes(
                    partial(program, **named), axes=mesh.explicit_axes, out_sharding=everywhere
                )(*arguments)

        def for_device(*arguments: Any, device: str, **named: Any) -> Any:
            with tracing_for(device, axes_of(arguments)):
                return placed(*varying(arguments), **named)

        for_device.__name__ = program.__name__
        jit = partial(jax.jit, for_device, static_argnames=("device", *static))
        anywhere, on_gpu = jit(), cache(lambda: jit(compiler_options=gpu_options()))

        @wraps(program)
        def run(*arguments: Any, **named: Any) -> Any:
            device = device_of(jax.tree.leaves(arguments)[0])
            # Only the outermost program may have options.
            jitted = on_gpu() if device == "gpu" and not under_transform() else anywhere
            with _allowing_options(arguments):
                return jitted(*arguments, device=device, **named)

        return cast(F, run)

    return decorate


def _allowing_options(arguments: tuple) -> AbstractContextManager:
    """A transfer guard should refuse an X or a y on the host, but not the options and their
    defaults, which reading the arguments has put there."""
    is_data_on_host = not all(isinstance(leaf, Array) for leaf in jax.tree.leaves(arguments)[:2])
    return nullcontext() if is_data_on_host else jax.transfer_guard_host_to_device("allow")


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


def on_mesh(tree: Any) -> bool:
    return _mesh_of(tree) is not None


def is_spread(*arrays: Array) -> bool:
    return row_parts(*arrays) > 1


def row_parts(*arrays: Array) -> int:
    """A number of equal runs of rows, none of which can straddle two devices."""
    mesh = _mesh_of(arrays)
    if mesh is None:
        return 1
    return math.gcd(len(arrays[0]), math.prod(mesh.shape[axis] for axis in mesh.auto_axes))


def row_at(values: Array, index: Array) -> Array:
    """``values[index]``. On a mesh each part offers a row of its own, and one is taken."""
    if (count := row_parts(values)) == 1:
        return values[index]
    parts = values.reshape(count, -1, *values.shape[1:])
    part, row = jnp.divmod(index, parts.shape[1])
    chosen = jnp.expand_dims(jnp.arange(count) == part, range(1, values.ndim))
    return jnp.sum(jnp.where(chosen, parts[:, row], 0), axis=0)


@or_at_once(lambda tree: None)
def _mesh_of(tree: Any) -> AbstractMesh | None:
    """None also inside a ``shard_map``, where each device works alone."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree))
    return next((mesh for mesh in meshes if mesh.auto_axes or mesh.explicit_axes), None)
