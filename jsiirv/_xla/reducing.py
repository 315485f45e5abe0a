"""Reducing a short axis, and taking many sums in one pass."""

import functools
import math
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

# Up to this many values of a term are written out one by one.
MOST_UNROLLED_VALUES = 8
# `partial_sums` fills vector registers with up to this many sums, each of up to this many entries.
_SIDE_BY_SIDE = _DEEPEST = 64


class _Ufunc(Protocol):
    """Such as `jnp.add` or `jnp.maximum`."""

    def __call__(self, a: Array, b: Array, /) -> Array: ...

    def reduce(self, array: Array, /, *, axis: int) -> Array: ...


def over_values(ufunc: _Ufunc, array: Array) -> Array:
    """Reduce the first axis. Over a short one, XLA's own reduction is many times slower."""
    return functools.reduce(ufunc, array) if len(array) <= MOST_UNROLLED_VALUES else ufunc.reduce(array, axis=0)


def in_stacks(array: Array) -> Array:
    """With its last axis as three, for `partial_sums`."""
    *others, length = array.shape
    side = math.gcd(length, _SIDE_BY_SIDE)
    depth = max(depth for depth in range(1, _DEEPEST + 1) if length // side % depth == 0)
    return array.reshape(*others, -1, depth, side)


@jax.custom_jvp
def partial_sums(arrays: list[Array]) -> list[Array]:
    """Floats of one shape, as from `in_stacks`, each added along its last axis but one.

    XLA would store each array and then add it up. Reduced together, they are worked out and added in one pass.
    """
    zeros = [jnp.zeros((), array.dtype) for array in arrays]
    return list(lax.reduce(arrays, zeros, lambda a, b: [*map(jnp.add, a, b, strict=True)], (arrays[0].ndim - 2,)))


partial_sums.defjvp(lambda given, changes: (partial_sums(*given), [part.sum(axis=-2) for part in changes[0]]))
