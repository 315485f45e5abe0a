"""Steering which steps XLA puts in one kernel. A CPU wants many small kernels, and an accelerator few large ones."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _devices
from jsiirv._xla.primitives import define_identity

_barrier_p = define_identity("cpu_barrier", on_cpu=lax.optimization_barrier)


def cpu_barrier[T](arrays: T) -> T:
    """`lax.optimization_barrier`, for speed on a CPU. An accelerator goes without, which saves a launch."""
    return jax.tree.map(_barrier_p.bind, arrays)


@jax.custom_batching.custom_vmap
def any_member(condition: Array) -> Array:
    """Whether any entry is true, in this or any other member of an enclosing `vmap`."""
    return jnp.any(condition)


any_member.def_vmap(lambda _size, _batched, condition: (any_member(condition), False))


def repeat_while[T](is_needed: Callable[[T], Array], step: Callable[[T], T], state: T, most: int | None = None) -> T:
    """`lax.while_loop`, for a `step` that changes no result once it is not needed, and is needed `most` times at most.

    Under `vmap`, JAX's own loop copies the whole state in each pass, to protect the members that are done. And an
    accelerator waits for the host in each pass, so there all of `most` passes are taken, which can share one kernel.
    """
    if most is None or _devices.on_cpu():
        return lax.while_loop(lambda state: any_member(is_needed(state)), step, state)
    return lax.fori_loop(0, most, lambda _, state: step(state), state, unroll=True)
