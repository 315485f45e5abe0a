"""A histogram read as the sorted list of its samples."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from jsiirv.histogram import Histogram
from jsiirv.kernels.numerics import rank


class OrderStatistics(NamedTuple):
    values: Array
    before: Array  # The samples in earlier cells, then all of them.

    @classmethod
    def of(cls, data: Histogram) -> Self:
        return cls(data.values, jnp.pad(lax.cumsum(data.counts), (1, 0)))

    @property
    def total(self) -> Array:
        return self.before[-1]

    def value_at(self, position: Array) -> Array:
        """The samples at these positions, counted from 0."""
        return self.values[rank(self.before, position, inclusive=True) - 1]

    def count_below(self, x: Array) -> Array:
        return self.before[rank(self.values, x, inclusive=False)]
