"""Passes over a range of integers whose length is traced, in bounded memory."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jsiirv._input import nan_unless
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.floats import as_float, difference

_CHUNK = 4096
# A longer range is refused, since a pass over it would take too long.
MOST_POINTS = 2**29


def extent(low: Array, high: Array) -> tuple[Array, Array]:
    """Whether the range is short enough, and its number of points, or 0 if it is not."""
    length = difference(high, low)
    return length < MOST_POINTS, jnp.where((length >= 0) & (length < MOST_POINTS), high - low + 1, 0)


def sum_over(summand: Callable[[Any, Array, Array], Array], operands: object, low: Array, high: Array) -> Array:
    """Add `summand(operands, x, weight)` over chunks x that cover low..high; `weight` is 0 on any padding.

    `summand` must close over no tracer. A range of more than `MOST_POINTS` gives NaN.
    """

    def part(chunk: Array, arguments: tuple[Any, Array, Array]) -> Array:
        operands, low, points = arguments
        index = chunk * _CHUNK + jnp.arange(_CHUNK)
        return summand(operands, low + jnp.minimum(index, points - 1), as_float(index < points))

    fits, points = extent(low, high)
    return nan_unless(fits, dynamic_sum(part, -(-points // _CHUNK), (operands, low, points)))


def argmax_over(function: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """Where in low..high `function` is largest, and whether the range was short enough to search."""
    fits, points = extent(low, high)

    def better(chunk: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        place, most = best
        x = low + jnp.minimum(chunk * _CHUNK + jnp.arange(_CHUNK), points - 1)
        values = function(x)
        return jnp.where(values.max() > most, x[values.argmax()], place), jnp.maximum(values.max(), most)

    return lax.fori_loop(0, -(-points // _CHUNK), better, (low, as_float(jnp.asarray(-jnp.inf))))[0], fits
