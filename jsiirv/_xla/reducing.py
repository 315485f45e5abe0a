"""Reducing a short axis."""

import functools
from typing import Protocol

from jax import Array

# Up to this many values of a term are written out one by one.
MOST_UNROLLED_VALUES = 8


class _Ufunc(Protocol):
    """Such as `jnp.add` or `jnp.maximum`."""

    def __call__(self, a: Array, b: Array, /) -> Array: ...

    def reduce(self, array: Array, /, *, axis: int) -> Array: ...


def over_values(ufunc: _Ufunc, array: Array) -> Array:
    """Reduce the first axis. Over a short one, XLA's own reduction is many times slower."""
    return functools.reduce(ufunc, array) if len(array) <= MOST_UNROLLED_VALUES else ufunc.reduce(array, axis=0)
