"""A learner of a unimodal law that lays Birgé's buckets outwards from every possible mode."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._xla.running import running_max
from jsiirv.histogram import Histogram
from jsiirv.laws.families.flat import Flat
from jsiirv.learners.base import Learner, halves
from jsiirv.learners.birge import bucket_ends, samples_for_histogram
from jsiirv.learners.decomposition import checked_parts
from jsiirv.learners.order_statistics import OrderStatistics, flattened
from jsiirv.numerics.floats import distance


@dataclasses.dataclass(frozen=True)
class UnimodalBuckets(Learner):
    """Learn a law that rises and then falls on `low..high`, ends included, to within `eps` in total variation.

    A random half of the samples gives about `5 / eps` evenly spaced quantiles, the pilots. The mode is one of them,
    or lies in a light gap between two. Each pilot gets a cell of its own, and Birgé's buckets on both sides. The
    result is the other half's empirical law, made flat on the common refinement: about `20 * log(eps * points) /
    eps**2` cells. It need not itself be unimodal; that of `Unimodal` is, and needs far fewer samples.

    Args:
        eps: the error to aim for in total variation, a plain number strictly between 0 and 1.
        low: the least possible value, a plain integer.
        high: the greatest possible value, a plain integer.

    Raises:
        ValueError: if `eps` is out of range, `low` is above `high`, or there would be too many buckets.

    Example:
        >>> import jsiirv as js
        >>> data = js.histogram(range(3), [2500, 5000, 2500])
        >>> print(f"{js.learn(data, js.learners.UnimodalBuckets(eps=0.5, low=0, high=2)).law.pmf(1):.1f}")
        0.5
    """

    eps: float
    low: int
    high: int

    def __post_init__(self) -> None:
        low, high = _input.as_domain(self.low, self.high, open_ended=False)
        self._settle(eps=_input.as_fraction("eps", self.eps), low=low, high=high)
        checked_parts(self._pilots() * len(self._ends()), repr(self))

    def domain(self) -> tuple[int, int]:
        return self.low, self.high

    def _pilots(self) -> int:
        return math.ceil(5 / self.eps) + 1

    def _ends(self) -> np.ndarray:
        return bucket_ends(self.eps / 2, self.high - self.low + 1)

    def samples_needed(self, delta: float = 0.1) -> int:
        """Samples that provably give an error of at most `eps` with probability 1 - `delta`.

        The mode's gap costs at most `eps / 4`, the buckets as much, and learning the cells' masses the rest.

        Args:
            delta: the probability of failure, a plain number strictly between 0 and 1; by default 0.1.

        Returns:
            The number of samples, as a plain integer.

        Raises:
            ValueError: if `delta` is out of range.

        Example:
            >>> import jsiirv as js
            >>> js.learners.UnimodalBuckets(0.1, 1, 1000).samples_needed() < 10**6
            True
        """
        delta, cells = _input.as_fraction("delta", delta), 2 * self._pilots() * len(self._ends())
        # By the Dvoretzky-Kiefer-Wolfowitz inequality, no gap's mass is then eps / 20 above its share.
        for_pilots = math.log(6 / delta) / 2 / (self.eps / 40) ** 2
        each = max(for_pilots, samples_for_histogram(min(cells, self.high - self.low + 1), self.eps / 2, delta / 3))
        # The two halves are unequal by chance.
        return math.ceil(2 * (each + math.sqrt(2 * each * math.log(6 / delta))))

    def fit_histogram(self, key: Array, data: Histogram) -> Flat:
        first, second = halves(key, data)
        pilots = OrderStatistics.of(first).quantiles(np.linspace(0, 1, self._pilots()))[:, None]
        ends, end = self._ends().astype(_precision.word_type()), jnp.asarray(self.high + 1, pilots.dtype)
        rightwards = pilots + 1 + jnp.minimum(ends, distance(end, pilots + 1)).astype(pilots.dtype)
        leftwards = pilots - jnp.minimum(ends, distance(pilots, jnp.asarray(self.low))).astype(pilots.dtype)
        edges, points = jnp.concatenate([leftwards, rightwards]).reshape(-1), self.high - self.low + 1
        if points >= len(edges):
            return flattened(second, jnp.sort(edges))
        # On a small domain most edges repeat, and marking them is cheaper than sorting them.
        marked = jnp.zeros(points + 1, pilots.dtype).at[edges - self.low].set(edges - self.low)
        return flattened(second, self.low + running_max(marked))
