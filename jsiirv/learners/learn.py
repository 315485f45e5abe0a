"""Learning a law from data."""

import jax
from jax import Array

from jsiirv import _input
from jsiirv._input import ArrayLike
from jsiirv.histogram import Histogram, as_histogram
from jsiirv.learners.auto import Auto
from jsiirv.learners.base import AnyLearner, Fit, as_learner, checked_fit


def learn(data: ArrayLike | Histogram, learner: AnyLearner = Auto(), *, key: Array | None = None) -> Fit:
    """Learn a law from integer samples along the last axis, or from a `Histogram`.

    Args:
        data: integer samples `[..., samples]`, or a `Histogram` with batch shape `[...]`. Each member is fitted alone.
        learner: an object from `js.learners`, or any pure function `(key, histogram) -> law or Fit`. The default is
            `Auto()`.
        key: one random key, for a learner that draws. Without a key, a fixed one is used.

    Returns:
        A `Fit` with batch shape `[...]`.

    Raises:
        TypeError: if `learner` is a class or cannot be called, or returns neither a law nor a `Fit`.
        ValueError: if the data are empty, fractional or outside the learner's domain, or the learner returns a batch
            of laws for one histogram. Traced data get the status `BAD_DATA` or `OUT_OF_RANGE`.

    Example:
        >>> import jsiirv as js
        >>> print(js.learn([3, 3, 3, 8], js.learners.Empirical()).law.pmf([3, 8]))
        [0.75 0.25]
    """
    learner, histogram = as_learner(learner), as_histogram("data", data)
    key = _input.as_key(jax.random.key(0) if key is None else key)
    return checked_fit(learner, key, histogram)
