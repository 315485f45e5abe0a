"""The normalised histogram."""

import dataclasses

from jax import Array

from jsiirv.histogram import Histogram
from jsiirv.laws.law import Law
from jsiirv.learners.base import Learner


@dataclasses.dataclass(frozen=True)
class Empirical(Learner):
    """Each value's share of the samples.

    It assumes nothing, and its mean error from m samples of a law on w values is at most `sqrt(w / m) / 2`.
    On a sum, w grows like the square root of the number of terms.

    Example:
        >>> import jsiirv as js
        >>> print(js.learn([3, 3, 3, 8], js.learners.Empirical()).law.pmf([3, 8]))
        [0.75 0.25]
    """

    def fit_histogram(self, key: Array, data: Histogram) -> Law:
        return data.law()
