"""Birgé's learner of a monotone law, on buckets that do not depend on the data."""

import dataclasses
import functools
import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv.histogram import Histogram
from jsiirv.laws.families.flat import Flat
from jsiirv.learners.base import Learner
from jsiirv.learners.order_statistics import flattened

_MOST_BUCKETS = 2**20


@functools.lru_cache(maxsize=32)
def bucket_ends(eps: float, points: int) -> np.ndarray:
    """0, then the last point of each bucket of 1..points. Each end is 1 + eps times the one before, rounded up."""
    if min(points, (1 + math.log1p(eps * points)) / eps) > _MOST_BUCKETS:
        raise ValueError(f"eps is too small: {points:,} points would need over {_MOST_BUCKETS:,} buckets; raise it")
    # As the decimal that was written, since in floats 1.1 * 170 rounds up to 188.
    ratio, ends = 1 + Fraction(str(eps)), [0, 1]
    while ends[-1] < points:
        ends.append(min(points, -(-ends[-1] * ratio.numerator // ratio.denominator)))
    return np.array(ends, np.uint64)


def samples_for_histogram(cells: int, eps: float, delta: float) -> int:
    """Enough to learn a law on `cells` values within `eps`, with probability 1 - `delta`.

    The mean error is at most `sqrt(cells / m) / 2`, and McDiarmid's inequality bounds the excess over it.
    """
    return math.ceil((math.sqrt(cells) / 2 + math.sqrt(math.log(1 / delta) / 2)) ** 2 / eps**2)


@dataclasses.dataclass(frozen=True)
class Birge(Learner):
    """Learn a law that falls on `low..high`, ends included, to within `eps` in total variation.

    From Birgé, "Estimating a Density under Order Restrictions: Nonasymptotic Minimax Risk". The result is the
    empirical law, made flat on buckets that grow by a factor 1 + `eps`. That costs at most `eps / 2`, and there are
    about `log(eps * points) / eps` of them. It need not itself be monotone; that of `Monotone` is.

    Args:
        eps: the error to aim for in total variation, a plain number strictly between 0 and 1.
        low: the least possible value, a plain integer.
        high: the greatest possible value, a plain integer.
        increasing: whether the law rises instead; by default False.

    Raises:
        ValueError: if `eps` is out of range, `low` is above `high`, or there would be over 2**20 buckets.

    Example:
        >>> import jsiirv as js
        >>> fit = js.learn([0, 0, 1, 2], js.learners.Birge(eps=0.5, low=0, high=4))
        >>> print(fit.law.pmf([0, 1]))
        [0.5  0.25]
    """

    eps: float
    low: int
    high: int
    increasing: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        low, high = _input.as_domain(self.low, self.high, open_ended=False)
        increasing = _input.as_flag("increasing", self.increasing)
        self._settle(eps=_input.as_fraction("eps", self.eps), low=low, high=high, increasing=increasing)
        self._ends()

    def domain(self) -> tuple[int, int]:
        return self.low, self.high

    def _ends(self) -> np.ndarray:
        return bucket_ends(self.eps, self.high - self.low + 1)

    def samples_needed(self, delta: float = 0.1) -> int:
        """Samples that provably give an error of at most `eps` with probability 1 - `delta`.

        Args:
            delta: the probability of failure, a plain number strictly between 0 and 1; by default 0.1.

        Returns:
            The number of samples, as a plain integer.

        Raises:
            ValueError: if `delta` is out of range.

        Example:
            >>> import jsiirv as js
            >>> js.learners.Birge(0.1, 1, 10**9).samples_needed()
            26531
        """
        return samples_for_histogram(len(self._ends()) - 1, self.eps / 2, _input.as_fraction("delta", delta))

    def fit_histogram(self, key: Array, data: Histogram) -> Flat:
        ends = self._ends().astype(np.int64)
        edges = self.high + 1 - ends[::-1] if self.increasing else self.low + ends
        return flattened(data, jnp.asarray(edges, data.values.dtype))
