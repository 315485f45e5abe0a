"""Running sums and maxima."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive

from jsiirv._devices import in_own_settings
from jsiirv._xla.primitives import define_linear

# In a longer float32 loop, even the sum of the rounding errors would drift, so XLA's tree of additions is used.
_LONGEST_RUN_IN_SINGLE = 2**12
# An accelerator adds up this many floats afresh for each entry, and more in blocks of the second number.
_LONGEST_IN_ONE_BLOCK, _BLOCK = 96, 32


def running_total(array: Array, *, reverse: bool = False) -> Array:
    """The cumulative sums of finite numbers along the first axis. They round alike in every run."""
    return jnp.moveaxis(_total_p.bind(jnp.moveaxis(array, 0, -1), reverse=reverse), -1, 0) if len(array) else array


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def rising_total(masses: Array, reverse: bool = False) -> Array:
    """`running_total` of masses. Not even rounding makes it fall, or rise over a mass of 0."""

    def in_order(sums: Array, masses: Array) -> Array:
        return running_max(jnp.where(masses > 0, sums, 0), reverse=reverse)

    # The sums of a CPU's loop are in order already.
    on_cpu = in_order if _is_too_long(masses.dtype, len(masses)) else lambda sums, masses: sums
    return lax.platform_dependent(running_total(masses, reverse=reverse), masses, cpu=on_cpu, default=in_order)


@rising_total.defjvp
@in_own_settings
def _rising_total_jvp(reverse: bool, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return rising_total(*primals, reverse), running_total(*tangents, reverse=reverse)


def _is_too_long(kind: np.dtype[np.generic], length: int) -> bool:
    return kind == jnp.float32 and length > _LONGEST_RUN_IN_SINGLE


def _total_in_a_loop(array: Array, *, reverse: bool) -> Array:
    """On a CPU, a plain loop takes a third of the time of `lax.cumsum`."""
    zero, is_whole = jnp.zeros(array.shape[:-1], array.dtype), jnp.issubdtype(array.dtype, jnp.integer)
    if _is_too_long(array.dtype, array.shape[-1]):
        return lax.cumsum(array, array.ndim - 1, reverse=reverse)

    def add(state: tuple[Array, Array], entry: Array) -> tuple[tuple[Array, Array], Array]:
        # What each addition rounds off is kept apart, or a long run would drift.
        before, lost = state
        total = before + entry
        lost = lost if is_whole else lost + (entry - (total - before))
        return (total, lost), total if is_whole else total + lost

    return jnp.moveaxis(lax.scan(add, (zero, zero), jnp.moveaxis(array, -1, 0), reverse=reverse)[1], 0, -1)


def total_in_blocks(array: Array, *, reverse: bool) -> Array:
    """On a GPU, `lax.cumsum` adds floats in an order that varies from run to run. This order is fixed."""
    *batch, size = array.shape
    if jnp.issubdtype(array.dtype, jnp.integer):
        return lax.cumsum(array, len(batch), reverse=reverse)
    if reverse:
        return total_in_blocks(array[..., ::-1], reverse=False)[..., ::-1]
    if size <= _LONGEST_IN_ONE_BLOCK:
        return jnp.where(jnp.tri(size, dtype=bool), array[..., None, :], 0).sum(axis=-1)
    unpadded = [(0, 0)] * len(batch)
    blocks = jnp.pad(array, [*unpadded, (0, -size % _BLOCK)]).reshape(*batch, -(-size // _BLOCK), _BLOCK)
    within = total_in_blocks(blocks, reverse=False)
    before = jnp.pad(total_in_blocks(within[..., :-1, -1], reverse=False), [*unpadded, (1, 0)])
    return lax.collapse(within + before[..., None], len(batch))[..., :size]


_total_p: Primitive = define_linear(
    "running_total",
    total_in_blocks,
    on_cpu=_total_in_a_loop,
    shape=lambda array, reverse: array,
    transpose=lambda cotangent, _, reverse: _total_p.bind(cotangent, reverse=not reverse),
)


@functools.partial(jax.jit, static_argnames="reverse")
def running_max(array: Array, *, reverse: bool = False) -> Array:
    def in_a_loop(array: Array) -> Array:
        start = array[-1 if reverse else 0]
        return lax.scan(lambda most, entry: (jnp.maximum(most, entry),) * 2, start, array, reverse=reverse)[1]

    return lax.platform_dependent(array, cpu=in_a_loop, default=functools.partial(lax.cummax, reverse=reverse))
