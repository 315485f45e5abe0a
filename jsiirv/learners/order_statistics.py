"""A histogram read as the sorted list of its samples."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jsiirv._input import ArrayLike
from jsiirv._trees import pytree, static
from jsiirv._xla.dividing import normalised
from jsiirv._xla.indexing import IN_BOUNDS, rank, rank_along
from jsiirv._xla.running import running_total
from jsiirv.histogram import Gapless, Histogram
from jsiirv.laws.families.flat import Flat
from jsiirv.numerics.floats import as_float


@pytree
class OrderStatistics:
    values: Array
    before: Array  # The samples in earlier cells, then all of them.
    is_gapless: bool = static()

    @classmethod
    def of(cls, data: Histogram) -> Self:
        return cls(data.values, jnp.pad(running_total(data.counts), (1, 0)), isinstance(data, Gapless))

    @property
    def total(self) -> Array:
        return self.before[-1]

    def value_at(self, position: Array) -> Array:
        """The samples at these positions, counted from 0."""
        cell = rank(self.before, position, inclusive=True) - 1
        return self.values[0] + cell if self.is_gapless else self.values[cell]

    def quantiles(self, levels: ArrayLike) -> Array:
        """The samples nearest these shares of the way from the least to the greatest."""
        last, levels = self.total - 1, jnp.asarray(levels)
        places = jnp.clip(jnp.round(levels * as_float(last)).astype(last.dtype), 0, last)
        # A large count may round down as a float.
        return self.value_at(jnp.where(levels < 1, places, last))

    def ends(self) -> tuple[Array, Array]:
        low, high = self.value_at(jnp.stack([0, self.total - 1]))
        return low, high

    def count_below(self, x: Array) -> Array:
        if self.is_gapless:
            first = self.values[0]
            return self.before.at[(jnp.clip(x, first, self.values[-1] + 1) - first).astype(jnp.int32)].get(**IN_BOUNDS)
        return self.before[rank(self.values, x, inclusive=False)]


def piece_of_each_cell(data: Histogram, edges: Array) -> Array:
    """Counted from 0; or -1 below the first edge."""
    if isinstance(data, Gapless):
        return rank_along(edges, data.values) - 1
    return rank(edges, data.values, inclusive=True) - 1


def packed(data: Histogram) -> Histogram:
    """The same samples, with all the empty cells at the end."""
    cells = len(data.counts)
    order = jnp.nonzero(data.counts, size=cells, fill_value=cells - 1)[0]
    return Histogram(data.values[order], data.counts[order] * (jnp.arange(cells) < jnp.count_nonzero(data.counts)))


def flat_between(edges: Array, below: Array) -> Flat:
    """The empirical law, made flat between these edges, from the samples below each."""
    return Flat.of(edges, normalised(jnp.diff(below)))


def flattened(data: Histogram, edges: Array) -> Flat:
    return flat_between(edges, OrderStatistics.of(data).count_below(edges))
