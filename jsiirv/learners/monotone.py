"""Grenander's estimator of a monotone law."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jsiirv import _input
from jsiirv.histogram import Histogram
from jsiirv.laws.families.flat import Flat
from jsiirv.learners.base import Learner
from jsiirv.learners.order_statistics import OrderStatistics, flat_between
from jsiirv.learners.pooling import last_corners


def mirrored(data: Histogram) -> Histogram:
    return type(data)(-data.values[::-1], data.counts[::-1])


def falling_edges(data: Histogram, low: Array, first_end: Array) -> tuple[Array, Array]:
    """The edges of the falling fit from `low` on, whose first piece reaches `first_end`; and the samples below each."""
    ordered = OrderStatistics.of(data)
    ends = jnp.append(low, jnp.clip(data.values + 1, first_end, ordered.ends()[1] + 1))
    first, second = ordered.count_below(jnp.stack([low, first_end]))
    below = jnp.append(first, jnp.maximum(ordered.before[1:], second))
    corner = last_corners(ends, below)
    return ends[corner], below[corner]


@dataclasses.dataclass(frozen=True)
class Monotone(Learner):
    """The most likely law that falls from `low` on: Grenander's estimator. It has nothing to tune.

    Give the end where the law is highest if you know it: on sparse data, a fit from the extreme sample has a small
    spike there. The result is flat on pieces, and its cost follows the distinct samples, not the range.

    Args:
        low: the least possible value, a plain integer. By default a falling law starts at the least sample.
        increasing: whether the law rises up to `high` instead; by default False.
        high: the greatest possible value, a plain integer. By default a rising law ends at the greatest sample.

    Raises:
        ValueError: if `low` is above `high`.

    Example:
        >>> import jsiirv as js
        >>> fit = js.learn(js.histogram([0, 1, 2], [3, 5, 2]), js.learners.Monotone())
        >>> print(fit.law.pmf([0, 1, 2]))
        [0.4 0.4 0.2]
    """

    low: int | None = None
    increasing: bool = dataclasses.field(default=False, kw_only=True)
    high: int | None = dataclasses.field(default=None, kw_only=True)

    fits_a_shape = True

    def __post_init__(self) -> None:
        low, high = _input.as_domain(self.low, self.high)
        self._settle(low=low, high=high, increasing=_input.as_flag("increasing", self.increasing))

    def domain(self) -> tuple[int | None, int | None]:
        return self.low, self.high

    def fit_histogram(self, key: Array, data: Histogram) -> Flat:
        falling, start = (mirrored(data), self.high and -self.high) if self.increasing else (data, self.low)
        low = OrderStatistics.of(falling).ends()[0] if start is None else jnp.asarray(start, data.values.dtype)
        edges, below = falling_edges(falling, low, low + 1)
        if self.increasing:
            edges, below = 1 - edges[::-1], below[-1] - below[::-1]
        return flat_between(edges, below)
