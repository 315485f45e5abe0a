"""Running sums and maxima."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision

T = TypeVar("T")

# In a longer float32 loop, even the sum of the rounding errors would drift, so XLA's tree of additions is used.
_LONGEST_RUN_IN_SINGLE = 2**12


def _running(
    step: Callable[[T, Array], tuple[T, Array]], start: T, built_in: Callable[..., Array], array: Array, reverse: bool
) -> Array:
    """Along the first axis. On a CPU, a plain loop takes a third of the time of the `built_in`."""
    if not len(array):
        return array
    return lax.platform_dependent(
        array,
        cpu=lambda array: lax.scan(step, start, array, reverse=reverse)[1],
        default=lambda array: built_in(array, reverse=reverse),
    )


@functools.partial(jax.jit, static_argnames="reverse")
def running_total(array: Array, *, reverse: bool = False) -> Array:
    """The cumulative sums of finite numbers along the first axis."""
    zero = jnp.zeros(array.shape[1:], array.dtype)
    if jnp.issubdtype(array.dtype, jnp.integer):
        return _running(lambda total, entry: (total + entry,) * 2, zero, lax.cumsum, array, reverse)
    if _precision.is_single() and len(array) > _LONGEST_RUN_IN_SINGLE:
        return lax.cumsum(array, reverse=reverse)

    def add(state: tuple[Array, Array], entry: Array) -> tuple[tuple[Array, Array], Array]:
        # What each addition rounds off is kept apart, or a long run would drift.
        before, lost = state
        total = before + entry
        lost = lost + (entry - (total - before))
        return (total, lost), total + lost

    return _running(add, (zero, zero), lax.cumsum, array, reverse)


@functools.partial(jax.jit, static_argnames="reverse")
def running_max(array: Array, *, reverse: bool = False) -> Array:
    start = array[-1 if reverse else 0]
    return _running(lambda most, entry: (jnp.maximum(most, entry),) * 2, start, lax.cummax, array, reverse)
