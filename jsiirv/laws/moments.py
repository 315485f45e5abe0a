"""A law's mean and variance, held so that a large mean loses no digit."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jsiirv.numerics.floats import as_float, difference


class Moments(NamedTuple):
    """The mean is `anchor + shift`: an integer near it, and a float that is small enough to be accurate."""

    anchor: Array
    shift: Array
    variance: Array

    def mean(self) -> Array:
        return as_float(self.anchor) + self.shift


def weighted_moments(weights: Array, parts: Moments) -> Moments:
    """The moments of a mixture of parts."""
    anchor = parts.anchor[jnp.argmax(weights)]
    means = difference(parts.anchor, anchor) + parts.shift
    shift = jnp.sum(weights * means)
    return Moments(anchor, shift, jnp.sum(weights * (parts.variance + (means - shift) ** 2)))
