"""Padding a long axis to a length that XLA vectorises, and placing arrays where XLA need not copy them."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _precision
from jsiirv._xla.fusion import cpu_barrier

# 2**5 * 3 * 5, which most numbers of threads divide.
MANY_DIVISORS = 480
# XLA reads an argument without copying it if it starts at a multiple of this many bytes.
_ALIGNMENT = 64


def to_divisible(size: int) -> int:
    """How many entries to add to a long axis so that its length has many divisors. A short one gets none.

    XLA does not vectorise a loop that its threads cannot share evenly, which costs up to five times.
    """
    return -size % MANY_DIVISORS if 16 * MANY_DIVISORS < size < _precision.MOST_ENTRIES - MANY_DIVISORS else 0


def divisible(array: Array, *, edge: bool = True) -> Array:
    """With its last axis padded to such a length, by its last entry or by zeros."""
    if not (extra := to_divisible(array.shape[-1])):
        return array
    fill = array[..., -1:] if edge else jnp.zeros_like(array[..., -1:])
    return cpu_barrier(jnp.concatenate([array, jnp.repeat(fill, extra, axis=-1)], axis=-1))


def aligned_zeros(shape: tuple[int, ...], kind: np.dtype[np.generic]) -> np.ndarray:
    """`np.zeros`, but a large array starts where XLA can read it in place."""
    size = math.prod(shape)
    if size < _precision.CACHE_CELLS:
        return np.zeros(shape, kind)
    spare = np.zeros(size + _ALIGNMENT // kind.itemsize, kind)
    return spare[-spare.ctypes.data % _ALIGNMENT // kind.itemsize :][:size].reshape(shape)
