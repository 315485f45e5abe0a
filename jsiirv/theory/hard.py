"""Random laws that no learner can learn from few samples."""

import math

import jax
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv.laws.families.flat import Flat, flat
from jsiirv.sums.building import check_terms, poisson_binomial
from jsiirv.sums.law import Sum

# A bound on the coins tossed for one law, and so on its size.
_MOST_CHOICES = 2**20


def _coins(key: Array, count: int) -> np.ndarray:
    message = "key is traced, but the law's size depends on it; build the law outside jit and vmap"
    _input.require_concrete(key, message, TypeError)
    with _input.kept_concrete(key):
        return np.asarray(jax.random.bernoulli(_input.as_key(key), shape=(count,)), int)


def hard_moment_sum(key: Array, size: int, moment: int = 1) -> Sum:
    """Observation 1.3: a sum of `size**moment` terms, each with E|X|**moment at most 1, that is hard to learn.

    From each pair of neighbours in size/2 + 1..size one is picked, and some terms take that value, rarely. An error
    below 1/41 needs `size / 10` samples. `size` must be a multiple of 4.
    """
    size, moment = _input.as_size("size", size, most=_MOST_CHOICES), _input.as_size("moment", moment, most=64)
    if size % 4:
        raise ValueError(f"size is {size}; it must be a multiple of 4, so that the values pair off")
    pairs, terms = size // 4, size**moment
    # The cap keeps a huge power within the range of a float, and is still far too many terms.
    check_terms(float(min(terms, 2**99)))
    values = size // 2 + 2 * np.arange(pairs) + 1 + _coins(key, pairs)
    counts = [terms // size] * pairs + [3 * terms // 4]
    return poisson_binomial([1 / terms] * pairs + [0], weights=np.append(values, 0), counts=counts)


def hard_two_point_sum(key: Array, terms: int) -> Sum:
    """A sum in which term i is 0 or i, for i in 1..terms, that needs a number of samples in proportion to `terms`.

    A random half of the terms past the middle are on, each so rarely that one is nonzero on average.
    """
    terms = _input.as_size("terms", terms, least=4, most=_MOST_CHOICES)
    is_on = _coins(key, terms) * (np.arange(terms) >= terms // 2)
    return poisson_binomial(is_on / max(is_on.sum(), 2), weights=np.arange(1, terms + 1))


def hard_monotone_law(key: Array, points: int, eps: float) -> Flat:
    """A falling law on 1..points, which no learner gets within `eps` without about `monotone_samples_rate` samples.

    It has equal mass on buckets of growing width. In a random half of them the left half is heavier than the right,
    by a share `8 * eps`, and each must be found out by itself. `eps` must be below 1/8.
    """
    points, step = _input.as_size("points", points, least=2), 8 * _input.as_fraction("eps", eps, below=0.125)
    # Widths grow so fast that no value of a bucket outweighs one of the bucket before, whichever of them are tilted.
    halves, used = [1], 2
    while used + 2 * (half := math.floor(halves[-1] * (1 + step) / (1 - step)) + 1) <= points:
        if len(halves) == _MOST_CHOICES:
            raise ValueError(f"eps is too small: there would be over {_MOST_CHOICES:,} buckets; raise it")
        halves.append(half)
        used += 2 * half
    masses = 1 + step * _coins(key, len(halves))[:, None] * np.array([1, -1])
    return flat(np.cumsum([1, *np.repeat(halves, 2)]), masses.ravel() / masses.sum())
