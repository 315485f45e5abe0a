"""Array sizes that compile seldom and run well."""

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision

_MANY_DIVISORS = 480


def next_power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def bucket(size: int, *, coarse_below: int = 4096) -> int:
    """Round a size up to one of a few: powers of two while padding is cheap, then four to an octave."""
    if size <= coarse_below:
        return next_power_of_two(size)
    unit = max(next_power_of_two(size) // 8, 1)
    return -(-size // unit) * unit


def to_divisible(size: int) -> int:
    """What a long axis lacks of a length that has many divisors.

    XLA does not vectorise a loop that its threads cannot share evenly, which costs up to five times.
    """
    return -size % _MANY_DIVISORS if 16 * _MANY_DIVISORS < size < _precision.MOST_ENTRIES - _MANY_DIVISORS else 0


def divisible(array: Array, *, edge: bool = True) -> Array:
    """With its last axis padded to such a length, by its last entry or by zeros."""
    if not (extra := to_divisible(array.shape[-1])):
        return array
    fill = array[..., -1:] if edge else jnp.zeros_like(array[..., -1:])
    return lax.optimization_barrier(jnp.concatenate([array, jnp.repeat(fill, extra, axis=-1)], axis=-1))
