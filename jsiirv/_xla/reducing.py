"""Reducing a short axis."""

import functools
from typing import Any

from jax import Array

# Up to this many values of a term are written out one by one.
MOST_UNROLLED_VALUES = 8


def over_values(ufunc: Any, array: Array) -> Array:
    """Reduce the first axis. Over a short one, XLA's own reduction is many times slower."""
    return functools.reduce(ufunc, array) if len(array) <= MOST_UNROLLED_VALUES else ufunc.reduce(array, axis=0)
