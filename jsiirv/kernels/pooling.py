"""Pooling adjacent violators, as the least concave majorant of a distribution function."""

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv.kernels.numerics import difference


def majorant(x: Array, y: Array) -> Array:
    """Which of the integer points (x, y), with both rising, are corners of their concave majorant.

    The first and last point always are. Each round adds the point farthest above every chord at once. The area
    left above a chord shrinks fourfold each time, so the rounds are logarithmic in the range, whatever the data.
    """
    index = jnp.arange(len(x))

    def add_corners(state: tuple[Array, Array]) -> tuple[Array, Array]:
        left, right = neighbours(state[0])
        rise, run = difference(y[right], y[left]), jnp.maximum(difference(x[right], x[left]), 1)
        # From the nearer end in y, so that what is subtracted is as small as it can be.
        near = jnp.where(y - y[left] <= y[right] - y, left, right)
        actual, on_chord = difference(y, y[near]), rise * (difference(x, x[near]) / run)
        clear = actual - on_chord > 4 * _precision.epsilon() * abs(on_chord)
        height = jnp.where(clear, actual - on_chord, 0)
        found = (height > 0) & (height == jnp.zeros_like(height).at[left].max(height, indices_are_sorted=True)[left])
        return state[0] | found, found.any()

    start = ((index == 0) | (index == len(x) - 1), jnp.asarray(True))
    return lax.while_loop(lambda state: state[1], add_corners, start)[0]


def neighbours(corner: Array) -> tuple[Array, Array]:
    """For each point, the nearest corner at or before it, and at or after it."""
    index = jnp.arange(len(corner))
    return lax.cummax(jnp.where(corner, index, 0)), lax.cummin(jnp.where(corner, index, len(corner) - 1), reverse=True)
