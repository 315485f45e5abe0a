"""Learn-Unknown-Decomposition: a flat law on pieces that the data choose."""

import dataclasses
import math

import jax.numpy as jnp
from jax import Array

from jsiirv import _input, _precision
from jsiirv._xla.running import running_max
from jsiirv.histogram import Histogram
from jsiirv.laws.families.flat import Flat
from jsiirv.learners.base import Learner
from jsiirv.learners.order_statistics import OrderStatistics, flat_between
from jsiirv.numerics.floats import as_float


def flatten_quotients(data: Histogram, stride: Array | int, parts: int) -> Flat:
    """The empirical law of x // stride, flattened on pieces that each are one point or hold at most 1 / parts.

    The cited routine grows such pieces one by one. Isolating `parts + 1` evenly spaced order statistics, the
    least and greatest among them, gives the same two properties and about as many pieces, with no loop.
    """
    ordered = OrderStatistics.of(data)
    last = ordered.total - 1
    mark = jnp.arange(parts + 1)
    position = mark * (last // parts) + jnp.floor(as_float(mark) * (as_float(last % parts) / parts)).astype(mark.dtype)
    isolated = ordered.value_at(jnp.minimum(position, last).at[-1].set(last)) // stride
    edges = running_max((isolated[:, None] + jnp.arange(2)).reshape(-1))
    return flat_between(edges, ordered.count_below(stride * edges))


def checked_parts(parts: float, settings: str) -> int:
    if 2 * parts > _precision.max_cells():
        raise ValueError(f"{settings} would give {2 * parts:.3g} pieces, over {_precision.max_cells():,}; raise eps")
    return math.ceil(parts)


@dataclasses.dataclass(frozen=True)
class FlatDecomposition(Learner):
    """For laws that are close to flat on `pieces` unknown intervals.

    From Chan, Diakonikolas, Servedio and Sun, "Learning Mixtures of Structured Distributions over Discrete
    Domains". The samples' range is cut into about `8 * pieces / eps` intervals, each one point or holding at
    most `eps / (4 * pieces)` of them. If the truth is within d of such a flat law, the mean error is at most
    `2 * d + eps` once there are about `8 * pieces / eps**3` samples.

    Args:
        pieces: the number of intervals, a plain integer from 1 up.
        eps: the error to aim for in total variation, a plain number strictly between 0 and 1.

    Raises:
        ValueError: if a setting is out of range, or the result would have over 2**26 pieces.

    Example:
        >>> import jsiirv as js
        >>> print(js.learn([3, 3, 3, 8], js.learners.FlatDecomposition(pieces=1, eps=0.5)).law.pmf([3, 8]))
        [0.75 0.25]
    """

    pieces: int
    eps: float

    def __post_init__(self) -> None:
        self._settle(pieces=_input.as_size("pieces", self.pieces), eps=_input.as_fraction("eps", self.eps))
        self._parts()

    def _parts(self) -> int:
        return checked_parts(4 * self.pieces / self.eps, repr(self))

    def fit_histogram(self, key: Array, data: Histogram) -> Flat:
        return flatten_quotients(data, 1, self._parts())
