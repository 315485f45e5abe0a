"""Uniform draws that are quicker, finer, or more nearly exact than JAX's own."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _precision
from jsiirv.numerics.floats import as_float

# 64 bits: one word, or without x64 two, the higher first.
_Wide = tuple[Array, ...]


def word_bits() -> int:
    return 8 * _precision.word_type().itemsize


def _times(x: _Wide, factor: int) -> _Wide:
    if len(x) == 1:
        return (x[0] * np.uint64(factor),)
    high, low = map(np.uint32, divmod(factor, 2**32))
    # The upper word of x[1] * low, from halves, whose products fit a word.
    (a, b), (c, d) = ((word >> 16, word & 0xFFFF) for word in (x[1], low))
    middle = a * d + (b * d >> 16)
    carried = a * c + (middle >> 16) + (b * c + (middle & 0xFFFF) >> 16)
    return carried + x[1] * high + x[0] * low, x[1] * low


def _plus(x: _Wide, y: _Wide) -> _Wide:
    low = x[-1] + y[-1]
    return (low,) if len(x) == 1 else (x[0] + y[0] + (low < y[1]), low)


def _folded(x: _Wide, bits: int) -> _Wide:
    """x ^ (x >> bits)."""
    high = x[0] ^ (x[0] >> bits)
    return (high,) if len(x) == 1 else (high, x[1] ^ (x[1] >> bits | x[0] << 32 - bits))


class Stream(NamedTuple):
    """64 random bits for each entry, to be used as they are or to seed further streams.

    A JAX key gives the first. The rest are SplitMix64, from Steele, Lea and Flood, "Fast Splittable Pseudorandom
    Number Generators". JAX's generator takes five times as long on a CPU, and a loop of its own for each use.
    """

    state: _Wide

    @staticmethod
    def of(key: Array) -> Stream:
        return Stream(tuple(jax.random.bits(key, (64 // word_bits(),), _precision.word_type())))

    def at(self, place: Array | int) -> Stream:
        """The generator's outputs at these places, from this seed."""
        word = _precision.word_type()
        steps = (jnp.zeros((), word), jnp.asarray(place).astype(word) + 1)[-len(self.state) :]
        # The constants and shifts are SplitMix64's.
        state = _plus(self.state, _times(steps, 0x9E3779B97F4A7C15))
        state = _times(_folded(state, 30), 0xBF58476D1CE4E5B9)
        return Stream(_folded(_times(_folded(state, 27), 0x94D049BB133111EB), 31))

    def filling(self, shape: tuple[int, ...]) -> Stream:
        """The first outputs, as an array of this shape."""
        return self.at(jnp.arange(math.prod(shape)).reshape(shape))

    def words(self) -> Array:
        return self.state[0]

    def uniform(self) -> Array:
        """Floats in (0, 1] from all 64 bits, so that an event of probability 1e-15 comes at its rate."""
        below: Array | float = 0.5
        for word in reversed(self.state):
            below = (as_float(word) + below) * 2.0 ** -word_bits()
        return jnp.asarray(below)


def fine_uniform(key: Array, shape: tuple[int, ...]) -> Array:
    return Stream.of(key).filling(shape).uniform()


def uniform_below(key: Array, bound: Array) -> Array:
    """Words uniform on 0..bound-1. `jax.random.randint` favours some once the bound passes 2**16."""
    stream, last = Stream.of(key), jnp.maximum(bound, 1) - 1
    mask = jnp.where(last == 0, 0, ~jnp.zeros_like(last) >> lax.clz(last | 1))

    def redraw(state: tuple[Array, Array]) -> tuple[Array, Array]:
        attempt, draws = state
        return attempt + 1, jnp.where(draws > last, stream.at(attempt).filling(bound.shape).words() & mask, draws)

    return lax.while_loop(lambda state: jnp.any(state[1] > last), redraw, (jnp.int32(0), last + 1))[1]
