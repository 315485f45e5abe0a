"""The proofs' thresholds and sample sizes. A function named for a rate leaves out a constant that no text gives."""

import math
from typing import NamedTuple

from jsiirv import _input
from jsiirv.learners.birge import bucket_ends, samples_for_histogram


class ProofConstants(NamedTuple):
    """A value is heavy above weight `threshold`, and cZ + Y applies from `variance` on.

    Below that the sum is sparse on about `width` values, and learning it takes about `samples`. These two are rates.
    """

    threshold: float
    variance: float
    width: float
    samples: float


def _accuracy(eps: float, delta: float = 0.1) -> tuple[float, float]:
    eps = _input.as_fraction("eps", eps)
    _input.check(eps >= 1e-30, "eps", eps, "it must be at least 1e-30, or the size would overflow")
    return eps, _input.as_fraction("delta", delta)


def proof_constants(k: int, eps: float) -> ProofConstants:
    """Those of Corollaries 4.5 and 4.8 and Theorem 1.1, which are far too large to run.

    >>> import jsiirv as js
    >>> print(f"{js.theory.proof_constants(3, 0.1).samples:.1e}")
    2.0e+10
    """
    size, inverse = float(_input.as_size("k", k, most=2**16)), 1 / _input.as_fraction("eps", eps)
    # A product of floats overflows to infinity, where Python's power would raise OverflowError.
    width = math.prod([size**9] + [inverse] * 4)
    variance = 15 * size**9 * width * inverse * inverse * math.log(inverse) ** 2
    return ProofConstants(size**7 * inverse * inverse, variance, width, width * inverse * inverse)


def histogram_samples(values: int, eps: float, delta: float = 0.1) -> int:
    """Samples with which the histogram of any law on that many values is within `eps`, but with chance `delta`."""
    return samples_for_histogram(_input.as_size("values", values), *_accuracy(eps, delta))


def sparse_samples(width: int, eps: float, delta: float = 0.1) -> int:
    """For Lemma 5.1: the samples that find the window, and those inside it that learn it, for an error of `6 * eps`."""
    eps, delta = _accuracy(eps, delta)
    inside = max(_input.as_size("width", width) + 1, 2 * math.log(4 / delta))
    return math.ceil(32 * math.log(8 / delta) / eps**2) + math.ceil(inside / eps**2)


def tournament_samples(candidates: int, eps: float, delta: float = 0.1) -> int:
    """For Lemma 5.4, repaired: the samples with which `js.rules.Tournament(eps)` is within `6 * eps`."""
    eps, delta = _accuracy(eps, delta)
    return math.ceil(2 * math.log(2 * _input.as_size("candidates", candidates) / delta) / eps**2)


def monotone_samples(points: int, eps: float, delta: float = 0.1) -> int:
    """Samples with which the notes' learner of a monotone law on that many points is within `eps`."""
    eps, delta = _accuracy(eps, delta)
    return samples_for_histogram(len(bucket_ends(eps, _input.as_size("points", points))) - 1, eps / 2, delta)


def heavy_samples_rate(stride: int, eps: float, delta: float = 0.1) -> float:
    """The rate of Lemma 5.2's sample size, without its logarithms of `eps`."""
    eps, delta = _accuracy(eps, delta)
    return eps**-4 + (_input.as_size("stride", stride) - math.log(delta)) / eps**2


def monotone_samples_rate(points: int, eps: float) -> float:
    """The rate of the samples that are needed, and suffice, for a monotone or unimodal law, if `eps * points` > 1."""
    eps, _ = _accuracy(eps)
    return math.log1p(eps * _input.as_size("points", points)) / eps**3


def unimodal_samples_rate(points: int, eps: float) -> float:
    """The rate of the sample size of the notes' unimodal learner."""
    return math.log(_input.as_size("points", points)) / _accuracy(eps)[0] ** 4


def normal_error_rate(k: int, threshold: float) -> float:
    """The rate of Theorem 3.1: the distance to the normal law, if every value that occurs weighs `threshold`."""
    return _input.as_size("k", k) ** 3.5 / math.sqrt(_input.as_fraction("threshold", threshold, below=math.inf))


def structure_error_rate(k: int, threshold: float, delta: float, std: float) -> float:
    """The rate of Theorem 4.3: the distance to Y + cZ of a sum with this standard deviation."""
    heavy, delta = normal_error_rate(k, threshold), _input.as_fraction("delta", delta, below=0.1)
    light = -(k**2) * math.log(delta) * threshold / _input.as_fraction("std", std, below=math.inf)
    return delta + 2 * k * math.exp(-threshold / 8) + heavy + light
