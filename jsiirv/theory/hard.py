"""Random laws that no learner can learn from few samples."""

import math

import jax
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv.laws.families.flat import Flat, flat
from jsiirv.sums.assembling import check_terms
from jsiirv.sums.building import poisson_binomial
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

    Args:
        key: a concrete random key, which picks the law.
        size: the largest value that a term may take; a concrete multiple of 4, up to 2**20.
        moment: which absolute moment is bounded; a concrete whole number, by default 1.

    Returns:
        A `Sum`.

    Raises:
        ValueError: if `size` is no multiple of 4 or is out of range, or there would be more terms than a sum can have.
        TypeError: if the key is traced.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jax, jsiirv as js
        >>> law = js.theory.hard_moment_sum(jax.random.key(0), 8)
        >>> sorted(js.theory.b_weights(law).values())
        [0.125, 0.125, 7.75]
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

    A random half of the terms past the middle are on, each so rarely that one is nonzero on average. Section 1.3 of the
    paper below discusses such sums.

    Args:
        key: a concrete random key, which picks the law.
        terms: how many; concrete, from 4 to 2**20.

    Returns:
        A `Sum`.

    Raises:
        ValueError: if `terms` is out of range.
        TypeError: if the key is traced.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jax, jsiirv as js
        >>> law = js.theory.hard_two_point_sum(jax.random.key(0), 8)
        >>> set(js.theory.b_weights(law)) <= {0, 5, 6, 7, 8}
        True
    """
    terms = _input.as_size("terms", terms, least=4, most=_MOST_CHOICES)
    is_on = _coins(key, terms) * (np.arange(terms) >= terms // 2)
    return poisson_binomial(is_on / max(is_on.sum(), 2), weights=np.arange(1, terms + 1))


def hard_monotone_law(key: Array, points: int, eps: float) -> Flat:
    """A falling law on 1..points, which no learner gets within `eps` without about `monotone_samples_rate` samples.

    It has equal mass on buckets of growing width. In a random half of them the left half is heavier than the right, by
    a share `8 * eps`, and each must be found out by itself. `eps` must be below 1/8.

    Args:
        key: a concrete random key, which picks the law.
        points: the number of values in the range; concrete, and at least 2. Values past the last whole bucket get no
            mass.
        eps: the error that is hard to reach; concrete, and strictly between 0 and 1/8.

    Returns:
        A `Flat` law.

    Raises:
        ValueError: if `points` or `eps` is out of range, or there would be over 2**20 buckets.
        TypeError: if the key is traced.

    Example:
        >>> import jax, jsiirv as js
        >>> masses = js.theory.hard_monotone_law(jax.random.key(0), 100, 0.05).pmf([1, 10, 100])
        >>> print(masses[0] > masses[1] > masses[2])
        True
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
