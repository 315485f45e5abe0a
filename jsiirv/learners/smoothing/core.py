"""The samples that lie with the rest, and their mean and spread, which no stray sample moves."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jsiirv.histogram import Histogram
from jsiirv.learners.order_statistics import OrderStatistics
from jsiirv.numerics.floats import as_float, difference

# In distances between the first and last deciles, so nearly 8 standard deviations of a normal law.
_REACH = 3


class Core(NamedTuple):
    """The mean is `median + shift`."""

    median: Array
    shift: Array
    variance: Array
    deviations: Array  # Of each cell from the mean; 0 for a stray.
    counts: Array  # As floats; 0 for a stray.

    @property
    def total(self) -> Array:
        return self.counts.sum()


def core_of(data: Histogram, slack: int) -> Core:
    """A sample within `slack` of the median is never a stray, however alike the others are."""
    low, median, high = OrderStatistics.of(data).quantiles(jnp.array([0.1, 0.5, 0.9]))
    steps = difference(data.values, median)
    inside = (abs(steps) <= _REACH * difference(high, low) + slack) & (data.counts > 0)
    counts, steps = jnp.where(inside, as_float(data.counts), 0), jnp.where(inside, steps, 0)
    shift = jnp.sum(counts * steps) / counts.sum()
    deviations = jnp.where(inside, steps - shift, 0)
    variance = jnp.sum(counts * deviations**2) / jnp.maximum(counts.sum() - 1, 1)
    return Core(median, shift, variance, deviations, counts)
