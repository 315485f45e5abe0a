"""The Cornish-Fisher series that turns a normal draw into a Poisson or a fair binomial one.

A law on the integers has, at the points halfway between them, the distribution function of a smooth law whose
cumulants carry Sheppard's corrections (Kolassa and McCullagh, "Edgeworth Series for Lattice Distributions"). So
rounding that smooth law's quantile gives a draw, and with enough terms it is exact to a rounding.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

# The j-th cumulant over the variance.
Cumulants = Callable[[int], float]


@functools.cache
def _bernoulli(n: int) -> Fraction:
    return -sum((math.comb(n + 1, j) * _bernoulli(j) for j in range(n)), Fraction()) / (n + 1) if n else Fraction(1)


def of_poisson(j: int) -> float:
    return 1


def of_fair_coins(j: int) -> float:
    return float(4 * (2**j - 1) * _bernoulli(j) / j)


@functools.cache
def series(cumulants: Cumulants, order: int) -> tuple[tuple[float, ...], ...]:
    """Entry [k][d] multiplies w**d / std**k in the standardised quantile at the normal quantile w."""
    degrees = 3 * order + 3

    def times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.array([sum(np.convolve(a[i], b[k - i])[:degrees] for i in range(k + 1)) for k in range(order + 1)])

    def derivative(a: np.ndarray, normals: int) -> np.ndarray:
        """Of the polynomials times this power of the normal density, over that power."""
        return np.roll(a * np.arange(degrees), -1, axis=-1) - normals * np.roll(a, 1, axis=-1)

    # The log of the moment generating function, less the normal's, and then its exponential, less 1.
    log = np.zeros((order + 1, degrees))
    for j in range(2, order + 3):
        log[j - 2, j] += cumulants(j) / math.factorial(j) * (j > 2)
        log[j : j + 1, j] -= float(_bernoulli(j)) / j / math.factorial(j)
    power, edgeworth = log, log
    for r in range(2, order + 1):
        power = times(power, log) / r
        edgeworth = edgeworth + power
    # The distribution function is the normal one less the normal density times `gap`.
    hermite = [np.eye(degrees)[0]]
    while len(hermite) < degrees - 1:
        hermite.append(-derivative(hermite[-1], 1))
    gap = edgeworth[:, 1:] @ np.array(hermite)
    # Hill and Davis, "Generalized Asymptotic Expansions of Cornish-Fisher Type", invert it by Lagrange's formula.
    power, quantile = gap, gap.copy()
    for r in range(2, order + 1):
        term = power = times(power, gap) / r
        for normals in reversed(range(1, r)):
            term = derivative(term, normals)
        quantile += term
    quantile[0, 1] = 1
    # The higher degrees cancel.
    return tuple(tuple(row[: k + 2].tolist()) for k, row in enumerate(quantile))
