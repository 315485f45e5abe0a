"""Learn-Sparse (Lemma 5.1 of the paper)."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jsiirv import _input, _precision
from jsiirv._xla.dividing import normalised
from jsiirv.histogram import Histogram
from jsiirv.laws.families.table import Table
from jsiirv.learners.base import Fit, Learner
from jsiirv.learners.order_statistics import OrderStatistics
from jsiirv.numerics.floats import as_float, distance
from jsiirv.status import Status


@dataclasses.dataclass(frozen=True)
class Sparse(Learner):
    """The empirical law of the middle of the data, for laws whose bulk is narrow.

    A share `2 * eps` of the samples is cut from each end, keeping ties. If the ends a and b of the rest have
    `b - a <= width`, the result is a table of `width + 1` cells from a; if not, the status is `TOO_WIDE`.
    With about `width / eps**2` samples the error is at most `6 * eps`.

    Args:
        width: the greatest distance between the ends of the bulk, a plain integer from 0 up.
        eps: half the share to cut from each end, a plain number strictly between 0 and 1/4.

    Raises:
        ValueError: if a setting is out of range, or the table would have over 2**26 cells.

    Example:
        >>> import jsiirv as js
        >>> fit = js.learn(js.histogram([3, 8, 1000], [75, 25, 1]), js.learners.Sparse(width=10, eps=0.01))
        >>> print(fit.law.pmf([3, 8, 1000]))
        [0.75 0.25 0.  ]
    """

    width: int
    eps: float

    def __post_init__(self) -> None:
        width = _input.as_size("width", self.width, least=0, most=_precision.max_cells() - 1)
        self._settle(width=width, eps=_input.as_fraction("eps", self.eps, below=0.25))

    def fit_histogram(self, key: Array, data: Histogram) -> Fit:
        ordered = OrderStatistics.of(data)
        # Cutting only eps would often leave the window outside the one that the lemma promises.
        cut = jnp.floor(2 * self.eps * as_float(ordered.total)).astype(ordered.total.dtype)
        low, high = ordered.value_at(jnp.stack([cut, ordered.total - 1 - cut]))
        first = jnp.minimum(low, _precision.largest_value() - self.width)
        counts = jnp.diff(ordered.count_below(jnp.clip(first + jnp.arange(self.width + 2), low, high + 1)))
        status = jnp.where(distance(high, low) <= self.width, Status.OK, Status.TOO_WIDE)
        return Fit(Table(normalised(counts), first), status, parameters={"low": low, "high": high})
