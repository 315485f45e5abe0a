"""Finding where a rising function crosses 0, for many functions at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.fusion import repeat_while
from jsiirv.numerics.floats import as_float, distance


def bisect(is_too_high: Callable[[Array], Array], low: Array, high: Array, halvings: int = 60) -> tuple[Array, Array]:
    """Halve the bracket of floats low..high round the point where `is_too_high` turns true. Gives the last bracket."""

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        too_high = is_too_high(middle)
        return jnp.where(too_high, low, middle), jnp.where(too_high, middle, high)

    return lax.fori_loop(0, halvings, halve, (low, high))


class Hint(NamedTuple):
    """For a function that answers at many nearby points for the price of one."""

    guess: Array
    reach: Array  # How far from each other points still count as nearby.
    probes: int  # Points to ask on each side of a centre.


class _Search(NamedTuple):
    passes: Array
    low: Array
    high: Array
    known: Array  # False once a search has failed.

    def is_open(self) -> Array:
        return self.known & (self.low < self.high)


def rising_search(
    margin: Callable[[Array], Array], low: Array, high: Array, hint: Hint | None = None
) -> tuple[Array, Array]:
    """The least integer in low..high at which `margin` is not negative, or else `high`; and whether it was found.

    `margin` takes `[points, searches]`. Where it gives only NaN, the search fails.
    """

    def probes(passes: Array, low: Array, high: Array) -> Array:
        middle = low + (distance(high, low) >> 1).astype(low.dtype)
        if hint is None:
            return middle[None]
        # First each value next to the guess, then its wider neighbourhood, then the middle of what is left.
        spread = jnp.minimum(as_float(distance(high, low)) / 2, hint.reach) / (hint.probes + 1)
        spacing = jnp.where(passes == 0, 1, jnp.ceil(spread)).astype(low.dtype)
        offsets = jnp.arange(-hint.probes, hint.probes + 1)[:, None] * spacing
        return jnp.clip(jnp.where(passes < 2, hint.guess, middle) + offsets, low, high - 1)

    def narrow(search: _Search) -> _Search:
        passes, low, high, known = search
        is_open, x = search.is_open(), probes(passes, low, high)
        # A search that has ended asks about a value outside every support, which costs a law nothing.
        found = margin(jnp.where(is_open, x, -_precision.largest_value() - 1))
        high = jnp.where(is_open & (found >= 0), x, high).min(axis=0)
        low = jnp.minimum(jnp.where(is_open & (found < 0), x + 1, low).max(axis=0), high)
        return _Search(passes + 1, low, high, known & ~(is_open & jnp.isnan(found).all(axis=0)))

    start = _Search(jnp.int32(0), low, high, jnp.ones(low.shape, bool))
    end = repeat_while(_Search.is_open, narrow, start)
    return end.high, end.known
