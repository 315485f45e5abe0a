"""Pooling adjacent violators, as the least concave majorant of a distribution function."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.indexing import IN_BOUNDS
from jsiirv._xla.running import running_max
from jsiirv.numerics.floats import as_float, difference, distance

# A point must clear its chord by this many machine epsilons, so that rounding makes no corner.
_ROUNDING = 4
# A point is first held against the chords that reach this far each way. Of noisy points, few are above them all.
_REACHES = (1, 3, 9, 27)
# `thinned` samples this many points. Each pass drops those under the chord between their neighbours.
_SAMPLED_POINTS, _PASSES = 8192, 24
_ROUNDINGS_IN_CHORD = 16

Points = tuple[Array, Array]


def last_corners(x: Array, y: Array) -> Array:
    """For each of the integer points (x, y), with both rising, the last corner of their concave majorant up to it.

    The first and last point always are corners.
    """
    # A CPU is quick at many small steps, and an accelerator at a few large ones.
    corner = lax.platform_dependent(x, y, cpu=_by_links, default=_by_rounds)
    return running_max(jnp.where(corner, jnp.arange(len(x)), 0))


def thinned(values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fewer cells on the host whose majorant has the same corners. The values may rise or fall.

    A point under any chord is no corner, so its samples can join the next cell's.
    """
    below = counts.cumsum(dtype=np.int64)
    # Bad data are left as they are.
    if counts.min() < 0 or not below[-1]:
        return values, counts
    # The first and the last sample are always kept, so the empty cells beyond them go first.
    held = slice(below.searchsorted(0, "right"), below.searchsorted(below[-1]) + 1)
    values, below = values[held], below[held]
    step = 1 + len(values) // _SAMPLED_POINTS
    x, y = values[::step].astype(float), below[::step].astype(float)
    ends = np.arange(len(x))
    for _ in range(_PASSES):
        runs, rises = abs(np.diff(x[ends])), np.diff(y[ends])
        ends = np.delete(ends, 1 + np.flatnonzero(rises[:-1] * runs[1:] <= rises[1:] * runs[:-1]))
    # Each block of points between two sampled ones is held against the chord that passes over it. It is lowered by
    # what rounding could add. Equal values, which pad a histogram, give a chord of no length.
    runs, rises = np.diff(x[ends]), np.diff(y[ends])
    slopes = np.repeat(np.divide(rises, runs, out=np.zeros(len(runs)), where=runs != 0), np.diff(ends))
    first, blocks = np.repeat(ends[:-1], np.diff(ends)), len(x) - 1
    rounding = _ROUNDINGS_IN_CHORD * np.finfo(float).eps * (y[-1] + abs(slopes) * abs(x).max())
    chords = values[: blocks * step].reshape(blocks, step) * slopes[:, None]
    chords += (y[first] - slopes * x[first] - rounding)[:, None]
    kept = np.append(np.flatnonzero(below[: chords.size] >= chords.ravel()), np.arange(chords.size, len(values)))
    return values[kept], np.diff(below[kept], prepend=0)


def _turn(before: Points, point: Points, after: Points) -> Array:
    """Positive if the point lies above the chord between the other two, and negative if under it."""
    run, rise, next_run, next_rise = (
        as_float(distance(end, start))
        for pair in ((point, before), (after, point))
        for end, start in zip(*pair, strict=True)
    )
    return rise * next_run - next_rise * run


def _by_links(x: Array, y: Array) -> Array:
    """Most points are ruled out by their neighbours, all at once, and the rest go through `_linked`."""
    size, far = len(x), max(_REACHES)
    padded = cpu_barrier([jnp.pad(axis, far, mode="edge") for axis in (x, y)])

    def moved(by: int) -> Points:
        return padded[0][far + by :][:size], padded[1][far + by :][:size]

    # Of equal points, the last stands for all.
    may_turn = (x != moved(1)[0]) | (y != moved(1)[1])
    for reach in _REACHES:
        may_turn &= _turn(moved(-reach), (x, y), moved(reach)) >= 0
    return _linked(x, y, cpu_barrier(may_turn | (jnp.arange(size) == 0) | (jnp.arange(size) == size - 1)))


@jax.custom_batching.custom_vmap
def _linked(x: Array, y: Array, may_turn: Array) -> Array:
    """Each point that may be a corner links to the corner before it, passing over those under the chord to it.

    The members of a batch lie end to end, so that one loop serves them all. A member's first point links to itself.
    """
    shape, last = x.shape, jnp.int32(x.size - 1)
    x, y, points = x.reshape(-1), y.reshape(-1), jnp.arange(x.size, dtype=jnp.int32)
    if not x.size:
        return may_turn
    following = -running_max(-jnp.where(may_turn.reshape(-1), points, last), reverse=True)

    def at(array: Array, place: Array) -> Array:
        return array.at[place].get(**IN_BOUNDS)

    def add_point(state: tuple[Array, Array]) -> tuple[Array, Array]:
        previous, links = state
        point = at(following, previous + 1)

        def is_under(corner: Array) -> Array:
            three = ((at(x, place), at(y, place)) for place in (at(links, corner), corner, point))
            return (at(links, corner) != corner) & (_turn(*three) <= 0)

        start = jnp.where(lax.rem(point, jnp.int32(shape[-1])) == 0, point, previous)
        link = lax.while_loop(is_under, lambda corner: at(links, corner), start)
        return point, links.at[point].set(link, **IN_BOUNDS)

    def follow(state: tuple[Array, Array]) -> tuple[Array, Array]:
        corner, is_corner = state
        return jnp.minimum(at(links, corner), corner - 1), is_corner.at[corner].set(True, **IN_BOUNDS)

    links = lax.while_loop(lambda state: state[0] < last, add_point, (jnp.int32(0), points))[1]
    return lax.while_loop(lambda state: state[0] >= 0, follow, (last, jnp.zeros(len(x), bool)))[1].reshape(shape)


@_linked.def_vmap
def _end_to_end(members: int, batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
    whole = (
        array if is_batched else jnp.broadcast_to(array, (members, *array.shape))
        for array, is_batched in zip(arrays, batched, strict=True)
    )
    return _linked(*whole), True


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
