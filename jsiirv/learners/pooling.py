"""Pooling adjacent violators, as the least concave majorant of a distribution function."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.indexing import IN_BOUNDS
from jsiirv._xla.running import running_max
from jsiirv.numerics.floats import as_float, difference, distance

# A point must clear its chord by this many machine epsilons, so that rounding makes no corner.
_ROUNDING = 4


def last_corners(x: Array, y: Array) -> Array:
    """For each of the integer points (x, y), with both rising, the last corner of their concave majorant up to it.

    The first and last point always are corners.
    """
    # A CPU is quick at many small steps, and an accelerator at a few large ones.
    corner = lax.platform_dependent(x, y, cpu=jax.custom_batching.sequential_vmap(_by_links), default=_by_rounds)
    return running_max(jnp.where(corner, jnp.arange(len(x)), 0))


def _by_links(x: Array, y: Array) -> Array:
    """Each point in turn links to the corner before it, passing over those that lie under the chord to it."""

    def at(array: Array, place: Array) -> Array:
        return array.at[place].get(**IN_BOUNDS)

    def add_point(point: Array, links: Array) -> Array:
        def is_under(last: Array) -> Array:
            rise, run, next_rise, next_run = (
                as_float(distance(at(axis, end), at(axis, start)))
                for start, end in ((at(links, last), last), (last, point))
                for axis in (y, x)
            )
            return (last > 0) & (rise * next_run <= next_rise * run)

        return links.at[point].set(lax.while_loop(is_under, lambda last: at(links, last), point - 1), **IN_BOUNDS)

    def follow(corner: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
        point, link = given
        return jnp.where(point == corner, link, corner), point == corner

    points = jnp.arange(len(x), dtype=jnp.int32)
    links = lax.fori_loop(jnp.int32(1), jnp.int32(len(x)), add_point, jnp.zeros_like(points))
    return lax.scan(follow, points[-1], (points, links), reverse=True)[1]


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
