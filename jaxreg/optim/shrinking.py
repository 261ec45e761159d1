"""A proximal step after any optax optimiser."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.core import Tracer

from jaxreg.faults import nan_where
from jaxreg.penalties.elastic_net import shrink

_SKIPPING = optax.MultiStepsState, optax.ApplyIfFiniteState, optax.contrib.SAMState
"""The states of the wrappers that skip steps and record whether they did."""

_REFUSED = {
    optax.ApplyEvery: "optax.apply_every",
    optax.ConditionallyMaskState: "optax.conditionally_mask",
    optax.LookaheadState: "optax.lookahead",
}
"""Wrappers that are refused: after them, the right proximal step is not one learning rate long."""


class ProximalState(NamedTuple):
    steps: Array


def proximal(
    optimizer: optax.GradientTransformation,
    lam: optax.ScalarOrSchedule,
    *,
    learning_rate: optax.ScalarOrSchedule,
    l1_ratio: optax.ScalarOrSchedule = 1.0,
    mask: Any | Callable[[Any], Any] | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Follow each update of ``optimizer`` by the elastic net's proximal step. Zeros are exact.

    With ``optax.sgd(learning_rate)`` this is proximal gradient descent on::

        loss + lam * sum(l1_ratio * |b| + (1 - l1_ratio) * b^2 / 2)

    so leave the penalty out of the loss. An adaptive optimiser such as Adam rescales the
    gradient but not the penalty, and so minimises something else: see docs/jax.md.

    No parameter shrinks on a step that ``optimizer`` skips. A leaf that ``optimizer`` freezes never
    shrinks.

    Args:
        optimizer: Its updates must be final, learning rate included. In an ``optax.chain`` the
            result of this function comes last.
        lam: The penalty's strength, a number or a schedule.
        learning_rate: The number or schedule that ``optimizer`` was given.
        l1_ratio: From 0 (ridge) to 1 (lasso), a number or a schedule.
        mask: The leaves to penalise, as for ``optax.masked``: a pytree of booleans, a prefix of
            one, or a function of the parameters that returns one. By default, all.
    """
    settings = {"lam": lam, "learning_rate": learning_rate, "l1_ratio": l1_ratio}
    for name, value in settings.items():
        if not callable(value) and not isinstance(value, Tracer):
            with jax.ensure_compile_time_eval():
                if jnp.ndim(value) or not _allowed(name, value):
                    limits = "from 0 to 1" if name == "l1_ratio" else "finite and not negative"
                    raise ValueError(f"{name} must be a schedule or a number, {limits}")

    def update(updates: Any, state: ProximalState, params: Any = None) -> tuple[Any, ProximalState]:
        if params is None:
            raise ValueError("proximal needs the parameters: call update(grads, state, params)")
        now = {name: v(state.steps) if callable(v) else v for name, v in settings.items()}
        invalid = ~jnp.all(jnp.array([_allowed(*setting) for setting in now.items()]))
        strength, ratio = now["lam"] * now["learning_rate"], now["l1_ratio"]

        def shrunk(step: Array | None, value: Array) -> Array | None:
            if step is None:
                return None
            if jnp.iscomplexobj(value):
                raise ValueError("proximal penalises real parameters only: mask the complex ones")
            change = shrink(value + step, strength * ratio, strength * (1 - ratio)) - value
            return (change * nan_where(invalid, change)).astype(jnp.result_type(value, step))

        updates = jax.tree.map(shrunk, updates, params, is_leaf=lambda leaf: leaf is None)
        return updates, ProximalState(optax.safe_increment(state.steps))

    step = optax.GradientTransformation(lambda params: ProximalState(jnp.int32(0)), update)
    return _after_each_update(optimizer, step if mask is None else optax.masked(step, mask))


def _after_each_update(
    optimizer: optax.GradientTransformation, step: optax.GradientTransformation
) -> optax.GradientTransformationExtraArgs:
    """Like ``optax.chain``, but ``step`` is left out where ``optimizer`` skips or freezes."""
    optimizer = optax.with_extra_args_support(optimizer)

    def init(params: Any) -> tuple:
        inner = optimizer.init(params)
        _check_wrappers(inner)
        return inner, step.init(params)

    def update(grads: Any, state: tuple, params: Any = None, **extra: Any) -> tuple[Any, tuple]:
        updates, inner = optimizer.update(grads, state[0], params, **extra)
        shrunk, counter = step.update(updates, state[1], params)
        if any(_states(inner, optax.MaskedState)):
            # A frozen parameter and one with a zero gradient both have an update of 0. To tell them
            # apart, try a gradient of ones: only the frozen one still has an update of 0.
            trial, _ = optimizer.update(
                jax.tree.map(jnp.ones_like, grads), state[0], params, **extra
            )
            shrunk = jax.tree.map(_unless_frozen, shrunk, updates, trial)
        stepped = shrunk, counter
        for old, new in zip(_states(state[0], _SKIPPING), _states(inner, _SKIPPING), strict=True):
            if_updated = partial(jnp.where, _has_updated(old, new, updates))
            stepped = jax.tree.map(if_updated, stepped, (updates, state[1]))
        return stepped[0], (inner, stepped[1])

    return optax.GradientTransformationExtraArgs(init, update)


def _states(tree: Any, kinds: type | tuple[type, ...]) -> Iterator[Any]:
    """The states of those kinds within an optimiser's state, however deeply they are nested."""
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kinds)):
        if isinstance(node, kinds):
            yield node
            yield from _states(tuple(node), kinds)  # type: ignore[arg-type]


def _check_wrappers(state: Any) -> None:
    for kind, name in _REFUSED.items():
        if any(_states(state, kind)):
            raise ValueError(
                f"proximal cannot follow the steps that {name} skips: put proximal inside that "
                "wrapper, or accumulate gradients with optax.MultiSteps"
            )
    if any(_states(list(_states(state, optax.MaskedState)), _SKIPPING)):
        raise ValueError(
            "proximal cannot follow an optimiser that skips steps for only some parameters: "
            "put proximal inside each part of the partition or mask"
        )


def _has_updated(old: Any, new: Any, updates: Any) -> Array:
    """Whether a wrapper let its optimiser take this step, from its state before and after."""
    if isinstance(new, optax.MultiStepsState):
        return jnp.not_equal(new.gradient_step, old.gradient_step)
    if isinstance(new, optax.ApplyIfFiniteState):
        # After too many bad gradients in a row, this wrapper gives up and applies them.
        moved = [jnp.any(leaf != 0) for leaf in jax.tree.leaves(updates)]
        return jnp.any(jnp.array([new.last_finite, *moved]))
    return new.steps_since_sync == 0


def _unless_frozen(shrunk: Array, update: Array, trial: Array) -> Array:
    return jnp.where((update == 0) & (trial == 0), 0, shrunk)


def _allowed(name: str, value: Any) -> Array:
    return jnp.isfinite(value) & (value >= 0) & (value <= (1 if name == "l1_ratio" else jnp.inf))
