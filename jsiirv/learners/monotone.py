"""Grenander's estimator of a monotone law."""

import dataclasses
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._trees import is_own
from jsiirv.histogram import Histogram
from jsiirv.laws.families.flat import Flat
from jsiirv.learners.base import Fit, Learner
from jsiirv.learners.order_statistics import OrderStatistics, flat_between
from jsiirv.learners.pooling import last_corners, thinned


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


def _thinned(data: Histogram, way: int) -> Histogram:
    """With fewer cells, and the same fit. That falls if `way` is 1, and rises if it is -1."""
    rows = (np.asarray(part).reshape(-1, part.shape[-1])[:, ::way] for part in (data.values, data.counts))
    thin = [[part[::way] for part in thinned(*row)] for row in zip(*rows, strict=True)]
    cells = max((len(values) for values, _ in thin), default=1)

    def joined(part: int, mode: Literal["edge", "constant"]) -> Array:
        padded = [np.pad(row[part], (0, cells - len(row[part])), mode) for row in thin]
        return _input.on_device(np.array(padded, np.int64).reshape(*data.batch_shape, cells))

    return Histogram(joined(0, "edge"), joined(1, "constant"))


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

    def _fit_batch(self, key: Array, data: Histogram) -> Fit:
        is_long = data.counts.shape[-1] > _precision.CACHE_CELLS and is_own(self) and not _input.is_off_host(data)
        return super()._fit_batch(key, _thinned(data, -1 if self.increasing else 1) if is_long else data)

    def fit_histogram(self, key: Array, data: Histogram) -> Flat:
        falling, start = (mirrored(data), self.high and -self.high) if self.increasing else (data, self.low)
        low = OrderStatistics.of(falling).ends()[0] if start is None else jnp.asarray(start, data.values.dtype)
        edges, below = falling_edges(falling, low, low + 1)
        if self.increasing:
            edges, below = 1 - edges[::-1], below[-1] - below[::-1]
        return flat_between(edges, below)
