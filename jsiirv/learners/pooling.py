"""Pooling adjacent violators, as the least concave majorant of a distribution function."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.running import running_max
from jsiirv.numerics.floats import as_float, difference, distance

# A point must clear its chord by this many machine epsilons, so that rounding makes no corner.
_ROUNDING = 4


class _Walk(NamedTuple):
    point: Array  # The next one to look at.
    top: Array  # The place of the last corner in `stack`.
    earlier: Array  # The corner before the last.
    last: Array
    stack: Array  # The corners so far.


def last_corners(x: Array, y: Array) -> Array:
    """For each of the integer points (x, y), with both rising, the last corner of their concave majorant up to it.

    The first and last point always are corners.
    """
    # A CPU is quick at many small steps, and an accelerator at a few large ones.
    corner = lax.platform_dependent(x, y, cpu=jax.custom_batching.sequential_vmap(_by_stack), default=_by_rounds)
    return running_max(jnp.where(corner, jnp.arange(len(x)), 0))


def _by_stack(x: Array, y: Array) -> Array:
    """Each step either takes the next point as a corner, or drops the last one, which lies under the chord to it."""

    def step(state: _Walk) -> _Walk:
        point, top, earlier, last, stack = state
        rise, run, next_rise, next_run = (
            as_float(distance(axis[end], axis[start]))
            for start, end in ((earlier, last), (last, point))
            for axis in (y, x)
        )
        dropped = (top > 0) & (rise * next_run <= next_rise * run)
        # Read only after the write, so that XLA updates the stack in place.
        stack, top = stack.at[top + 1].set(point), jnp.where(dropped, top - 1, top + 1)
        return _Walk(point + ~dropped, top, stack[jnp.maximum(top - 1, 0)], stack[top], stack)

    zero = jnp.uint32(0)
    start = _Walk(zero + 1, jnp.int32(0), zero, zero, jnp.zeros(len(x), zero.dtype))
    end = lax.while_loop(lambda state: state.point < len(x), step, start)
    return jnp.zeros(len(x), bool).at[jnp.where(jnp.arange(len(x)) <= end.top, end.stack, 0)].set(True)


def _by_rounds(x: Array, y: Array) -> Array:
    """Each round adds the point farthest above every chord at once.

    The area left above a chord shrinks fourfold each time, so the rounds are logarithmic in the range.
    """
    index = jnp.arange(len(x))

    def add_corners(state: tuple[Array, Array]) -> tuple[Array, Array]:
        is_corner, _ = state
        left = lax.cummax(jnp.where(is_corner, index, 0))
        right = lax.cummin(jnp.where(is_corner, index, len(x) - 1), reverse=True)
        rise, run = difference(y[right], y[left]), jnp.maximum(difference(x[right], x[left]), 1)
        # From the nearer end in y, so that what is subtracted is as small as it can be.
        near = jnp.where(y - y[left] <= y[right] - y, left, right)
        actual, on_chord = difference(y, y[near]), rise * (difference(x, x[near]) / run)
        clear = actual - on_chord > _ROUNDING * _precision.epsilon() * abs(on_chord)
        height = jnp.where(clear, actual - on_chord, 0)
        found = (height > 0) & (height == jnp.zeros_like(height).at[left].max(height, indices_are_sorted=True)[left])
        return is_corner | found, found.any()

    start = ((index == 0) | (index == len(x) - 1), jnp.asarray(True))
    return lax.while_loop(lambda state: state[1], add_corners, start)[0]
