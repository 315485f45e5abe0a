"""Passes over a range of integers whose length is traced, in bounded memory."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _devices
from jsiirv._input import nan_unless
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.floats import as_float, difference

# The points of one pass on a CPU. An accelerator waits for the host between passes, so there a pass takes its share of
# the working memory, for a summand that holds this many arrays at once.
_CHUNK, _ARRAYS_AT_ONCE = 2**12, 32
# A longer range is refused, since a pass over it would take too long.
MOST_POINTS = 2**29


def _chunk() -> int:
    return _CHUNK if _devices.on_cpu() else _devices.working_cells() // _ARRAYS_AT_ONCE


def extent(low: Array, high: Array) -> tuple[Array, Array]:
    """Whether the range is short enough, and its number of points, or 0 if it is not."""
    length = difference(high, low)
    return length < MOST_POINTS, jnp.where((length >= 0) & (length < MOST_POINTS), high - low + 1, 0)


def sum_over(summand: Callable[[Any, Array, Array], Array], operands: object, low: Array, high: Array) -> Array:
    """Add `summand(operands, x, weight)` over chunks x that cover low..high; `weight` is 0 on any padding.

    `summand` must close over no tracer. A range of more than `MOST_POINTS` gives NaN.
    """
    (fits, points), size = extent(low, high), _chunk()

    def part(chunk: Array, arguments: tuple[Any, Array, Array]) -> Array:
        operands, low, points = arguments
        index = chunk * size + jnp.arange(size)
        return summand(operands, low + jnp.minimum(index, points - 1), as_float(index < points))

    return nan_unless(fits, dynamic_sum(part, -(-points // size), (operands, low, points)))


def argmax_over(function: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """Where in low..high `function` is largest, and whether the range was short enough to search."""
    (fits, points), size = extent(low, high), _chunk()

    def better(chunk: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        place, most = best
        x = low + jnp.minimum(chunk * size + jnp.arange(size), points - 1)
        values = function(x)
        return jnp.where(values.max() > most, x[values.argmax()], place), jnp.maximum(values.max(), most)

    return lax.fori_loop(0, -(-points // size), better, (low, as_float(jnp.asarray(-jnp.inf))))[0], fits
