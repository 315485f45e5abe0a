"""Keeping a smooth fit to the values that can occur.

Learners cut their result last. That only moves mass from impossible values to possible ones, so it cannot raise
the error in total variation.
"""

import jax.numpy as jnp
from jax import Array

from jsiirv import _precision
from jsiirv.histogram import Histogram


def possible_range(data: Histogram, low: int | None, high: int | None) -> tuple[Array, Array]:
    """The least and greatest value that a fit may take. Without `low`, data with no negative value are counts."""
    largest, signed = _precision.largest_value(), jnp.any((data.values < 0) & (data.counts > 0))
    least = jnp.where(signed, -largest, 0) if low is None else low
    return jnp.asarray(least, data.values.dtype), jnp.asarray(largest if high is None else high, data.values.dtype)
