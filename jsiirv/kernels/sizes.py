"""Array sizes that compile seldom and run well."""

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision

_MANY_DIVISORS = 480
# A call on so few entries takes no longer than one on a single entry, and one on this many well under a millisecond.
LEAST_LENGTH, _CHEAP_LENGTH = 256, 2**16


def next_power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def bucket(size: int, *, coarse_below: int = 4096) -> int:
    """Round a size up to one of a few: powers of two while padding is cheap, then four to an octave."""
    if size <= coarse_below:
        return next_power_of_two(size)
    unit = max(next_power_of_two(size) // 8, 1)
    return -(-size // unit) * unit


def bucket_length(length: int, each: int, *, traced: bool = False) -> int:
    """The padded number of queries or draws, where each costs as much as this many entries.

    A traced call has a program of its own anyway, so it is padded only to a length that has many divisors.
    """
    if length > _CHEAP_LENGTH:
        unit = _MANY_DIVISORS * next_power_of_two(length) // 2**13
        return min(-(-length // unit) * unit, _precision.MOST_ENTRIES)
    if traced or length <= 1:
        return bucket(length) if to_divisible(length) else length
    return bucket(max(length, LEAST_LENGTH // max(each, 1)), coarse_below=_CHEAP_LENGTH // max(each, 1))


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
