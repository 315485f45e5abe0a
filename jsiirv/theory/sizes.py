"""The proofs' thresholds and sample sizes. A function named for a rate leaves out a constant that no text gives."""

import math
from typing import NamedTuple

from jsiirv import _input
from jsiirv.learners.birge import bucket_ends, samples_for_histogram


class ProofConstants(NamedTuple):
    """The thresholds and sizes that `proof_constants` gives. `width` and `samples` are rates, without their constant
    factors.

    Attributes:
        threshold: the weight above which a value is heavy.
        variance: the variance from which the sum is close to cZ + Y.
        width: below that variance, the sum is sparse on about this many values.
        samples: learning the sparse sum takes about this many.

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.proof_constants(3, 0.1).threshold:,.0f}")
        218,700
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
    """The constants of Corollaries 4.5 and 4.8 and Theorem 1.1, which are far too large to run.

    Args:
        k: each term takes values in 0..k-1; from 1 to 2**16.
        eps: the accuracy, in total variation; strictly between 0 and 1.

    Returns:
        `ProofConstants` of Python floats, which are infinite where they overflow.

    Raises:
        ValueError: if an argument is out of range. All must be concrete.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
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
    """Samples with which the histogram of any law on that many values is within `eps`, but with chance `delta`.

    Args:
        values: the number of values that the law can take.
        eps: the accuracy, in total variation; at least 1e-30, and below 1.
        delta: the allowed probability of failure, strictly between 0 and 1; by default 0.1.

    Returns:
        The sample size, a Python integer.

    Raises:
        ValueError: if an argument is out of range. All must be concrete.

    Example:
        >>> import jsiirv as js
        >>> js.theory.histogram_samples(100, 0.1)
        3689
    """
    return samples_for_histogram(_input.as_size("values", values), *_accuracy(eps, delta))


def sparse_samples(width: int, eps: float, delta: float = 0.1) -> int:
    """For Lemma 5.1: the samples that find the window, and those inside it that learn it, for an error of `6 * eps`.

    Args:
        width: the lemma's L, the greatest width of the window that holds the law's bulk.
        eps: the accuracy, in total variation; at least 1e-30, and below 1.
        delta: the allowed probability of failure, strictly between 0 and 1; by default 0.1.

    Returns:
        The sample size, a Python integer.

    Raises:
        ValueError: if an argument is out of range. All must be concrete.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> js.theory.sparse_samples(100, 0.1)
        24123
    """
    eps, delta = _accuracy(eps, delta)
    inside = max(_input.as_size("width", width) + 1, 2 * math.log(4 / delta))
    return math.ceil(32 * math.log(8 / delta) / eps**2) + math.ceil(inside / eps**2)


def tournament_samples(candidates: int, eps: float, delta: float = 0.1) -> int:
    """For Lemma 5.4, repaired: the samples with which `js.rules.Tournament(eps)` is within `6 * eps`.

    Args:
        candidates: how many laws compete. One of them must be within `eps` of the target.
        eps: the accuracy, in total variation; at least 1e-30, and below 1.
        delta: the allowed probability of failure, strictly between 0 and 1; by default 0.1.

    Returns:
        The sample size, a Python integer.

    Raises:
        ValueError: if an argument is out of range. All must be concrete.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> js.theory.tournament_samples(10, 0.1)
        1060
    """
    eps, delta = _accuracy(eps, delta)
    return math.ceil(2 * math.log(2 * _input.as_size("candidates", candidates) / delta) / eps**2)


def monotone_samples(points: int, eps: float, delta: float = 0.1) -> int:
    """Samples with which `js.learners.Birge` is within `eps` of any monotone law on that many points.

    That learner is the histogram on buckets that grow geometrically. Half of `eps` is allowed for flattening the law on
    the buckets, and half for learning their masses.

    Args:
        points: the number of values in the law's range.
        eps: the accuracy, in total variation; at least 1e-30, and below 1.
        delta: the allowed probability of failure, strictly between 0 and 1; by default 0.1.

    Returns:
        The sample size, a Python integer.

    Raises:
        ValueError: if an argument is out of range. All must be concrete.

    Example:
        >>> import jsiirv as js
        >>> js.theory.monotone_samples(1000, 0.1)
        9144
    """
    eps, delta = _accuracy(eps, delta)
    return samples_for_histogram(len(bucket_ends(eps, _input.as_size("points", points))) - 1, eps / 2, delta)


def heavy_samples_rate(stride: int, eps: float, delta: float = 0.1) -> float:
    """The rate of Lemma 5.2's sample size, without its logarithms of `eps`.

    Args:
        stride: the c of the law cZ + Y that is to be learnt.
        eps: the accuracy, in total variation; at least 1e-30, and below 1.
        delta: the allowed probability of failure, strictly between 0 and 1; by default 0.1.

    Returns:
        A Python float. It is a rate: it leaves out a constant factor that the source does not give.

    Raises:
        ValueError: if an argument is out of range. All must be concrete.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.heavy_samples_rate(2, 0.1):,.0f}")
        10,430
    """
    eps, delta = _accuracy(eps, delta)
    return eps**-4 + (_input.as_size("stride", stride) - math.log(delta)) / eps**2


def monotone_samples_rate(points: int, eps: float) -> float:
    """The rate of the samples that are needed, and suffice, for a monotone or unimodal law, if `eps * points` > 1.

    Args:
        points: the number of values in the law's range.
        eps: the accuracy, in total variation; at least 1e-30, and below 1.

    Returns:
        `log(1 + eps * points) / eps**3`, a Python float. As a rate, it leaves out a constant factor.

    Raises:
        ValueError: if an argument is out of range. All must be concrete.

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.monotone_samples_rate(1000, 0.1):,.0f}")
        4,615
    """
    eps, _ = _accuracy(eps)
    return math.log1p(eps * _input.as_size("points", points)) / eps**3


def unimodal_samples_rate(points: int, eps: float) -> float:
    """The rate of the sample size of `js.learners.UnimodalBuckets`, which learns any unimodal law on that many points.

    Args:
        points: the number of values in the law's range.
        eps: the accuracy, in total variation; at least 1e-30, and below 1.

    Returns:
        `log(points) / eps**4`, a Python float. As a rate, it leaves out a constant factor.

    Raises:
        ValueError: if an argument is out of range. All must be concrete.

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.unimodal_samples_rate(1000, 0.1):,.0f}")
        69,078
    """
    return math.log(_input.as_size("points", points)) / _accuracy(eps)[0] ** 4


def normal_error_rate(k: int, threshold: float) -> float:
    """The rate of Theorem 3.1: the distance to the normal law, if every value that occurs weighs `threshold`.

    The weight of a value is the expected number of terms that take it. The values that occur must have no common
    factor.

    Args:
        k: the values of the zero-moded terms are below this in size.
        threshold: the least weight of a nonzero value that occurs; positive.

    Returns:
        A Python float. It is a rate: it leaves out a constant factor that the source does not give.

    Raises:
        ValueError: if an argument is out of range. All must be concrete.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.normal_error_rate(2, 10_000):.3f}")
        0.113
    """
    return _input.as_size("k", k) ** 3.5 / math.sqrt(_input.as_fraction("threshold", threshold, below=math.inf))


def structure_error_rate(k: int, threshold: float, delta: float, std: float) -> float:
    """The rate of Theorem 4.3: the distance to Y + cZ of a sum with this standard deviation.

    Args:
        k: the values of the zero-moded terms are below this in size.
        threshold: the weight above which a value is heavy; positive.
        delta: the theorem's allowance for untypical light terms, strictly between 0 and 0.1.
        std: the sum's standard deviation; positive.

    Returns:
        A Python float. It is a rate: it leaves out a constant factor that the source does not give.

    Raises:
        ValueError: if an argument is out of range. All must be concrete.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.structure_error_rate(2, 10_000, 0.01, 1e7):.2f}")
        0.14
    """
    heavy, delta = normal_error_rate(k, threshold), _input.as_fraction("delta", delta, below=0.1)
    light = -(k**2) * math.log(delta) * threshold / _input.as_fraction("std", std, below=math.inf)
    return delta + 2 * k * math.exp(-threshold / 8) + heavy + light
