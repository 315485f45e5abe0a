"""The mean and variance of the samples without the strays, which are those far from all the rest."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jsiirv.histogram import Histogram
from jsiirv.learners.order_statistics import OrderStatistics
from jsiirv.numerics.floats import as_float, difference

_DECILES_AND_MEDIAN = (0.1, 0.5, 0.9)
# A stray is farther from the median than this many times the distance between the first and last deciles. For a
# normal law that is 7.7 standard deviations, which one sample in 7e13 exceeds.
_REACH = 3
# No curve should be stretched to reach a few samples that are farther than this many times that distance, and this many
# values more.
_FAR_REACH, _FAR_SLACK = 10, 64
# The last few samples of a heavy tail can rule the mean, and a curve through them would raise it. Among many samples,
# leaving these as atoms costs next to nothing.
_OUTERMOST, _MANY = 4, 2000


class Core(NamedTuple):
    """The samples that are not strays. Their mean is `median + shift`, in two parts so that it loses no digit."""

    median: Array
    shift: Array
    variance: Array
    deviations: Array  # Of each cell from the mean; 0 for a stray.
    counts: Array  # As floats; 0 for a stray.

    @property
    def total(self) -> Array:
        return self.counts.sum()


def core_of(data: Histogram, slack: float) -> Core:
    """A sample within `slack` of the median is never a stray, however alike the others are."""
    low, median, high = OrderStatistics.of(data).quantiles(jnp.array(_DECILES_AND_MEDIAN))
    steps = difference(data.values, median)
    inside = (abs(steps) <= _REACH * difference(high, low) + slack) & (data.counts > 0)
    counts, steps = jnp.where(inside, as_float(data.counts), 0), jnp.where(inside, steps, 0)
    shift = jnp.sum(counts * steps) / counts.sum()
    deviations = jnp.where(inside, steps - shift, 0)
    variance = jnp.sum(counts * deviations**2) / jnp.maximum(counts.sum() - 1, 1)
    return Core(median, shift, variance, deviations, counts)


def far_from_the_rest(data: Histogram) -> Array:
    """Which cells lie beyond `_FAR_REACH`. If as atoms they would cost as much as a parameter, only the outermost."""
    ordered = OrderStatistics.of(data)
    low, median, high = ordered.quantiles(jnp.array(_DECILES_AND_MEDIAN))
    is_far = abs(difference(data.values, median)) > _FAR_REACH * difference(high, low) + _FAR_SLACK
    are_few = as_float(jnp.sum(data.counts, where=is_far)) <= jnp.sqrt(as_float(ordered.total)) / 2
    is_outermost = (ordered.before[1:] <= _OUTERMOST) | (ordered.total - ordered.before[:-1] <= _OUTERMOST)
    return is_far & (are_few | is_outermost & (ordered.total > _MANY))
