"""Named sums, which the tests, examples and benchmarks share."""

from typing import NamedTuple

import numpy as np

from jsiirv import _input
from jsiirv.sums.building import siirv
from jsiirv.sums.law import Sum


def figure_1(terms: int = 50) -> Sum:
    """The sum in Figure 1 of Daskalakis et al.: all terms but one are uniform on {0, 2}, and the last is 1 with
    probability 1/3, else 0.

    Its even values are twice as likely as its odd ones, so it is far from every normal law.

    Args:
        terms: how many in all; concrete, and by default 50.

    Returns:
        A `Sum`.

    Raises:
        ValueError: if `terms` is below 1.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(f"{3 * js.theory.figure_1().mean():.1f}")
        148.0
    """
    return siirv([[0.5, 0, 0.5], [2 / 3, 1 / 3, 0]], counts=[_input.as_size("terms", terms) - 1, 1])


class NamedSum(NamedTuple):
    """One of the sums of `named_sums`.

    Attributes:
        law: the sum.
        k: its terms take values in 0..k-1.
        has_lattice: whether most of its terms were chosen to lie on multiples of a stride above 1.

    Example:
        >>> import jsiirv as js
        >>> case = js.theory.named_sums()["Figure 1"]
        >>> case.k, case.has_lattice
        (3, True)
    """

    law: Sum
    k: int
    has_lattice: bool


def _coin(value: int, chance: float = 0.5) -> np.ndarray:
    return np.bincount([0, value], [1 - chance, chance])


def _generic(seed: int, k: int, terms: int, sharpness: float = 1.0) -> tuple[list[np.ndarray], list[int]]:
    return list(np.random.default_rng(seed).dirichlet(np.full(k, sharpness), terms)), [1] * terms


def _rare(k: int, chance: float) -> np.ndarray:
    return np.append(1 - chance, np.full(k - 1, chance / (k - 1)))


def named_sums() -> dict[str, NamedSum]:
    """The 24 sums of the accuracy benchmark: few terms, rare events, generic, one lattice and mixed lattices.

    Returns:
        A dict from a short description to a `NamedSum`. Every call gives the same sums.

    Example:
        >>> import jsiirv as js
        >>> list(js.theory.named_sums())[:2]
        ['5 terms, k = 2', '3 terms, k = 6']
    """
    cases = [
        ("5 terms, k = 2", False, *_generic(1, 2, 5)),
        ("3 terms, k = 6", False, *_generic(2, 6, 3)),
        ("4 terms, k = 10", False, *_generic(3, 10, 4, 0.5)),
        ("3 rare events in 1e4, k = 2", False, [_rare(2, 3e-4)], [10_000]),
        ("2 rare events in 1,000, k = 8", False, [_rare(8, 2e-3)], [1000]),
        ("10 rare events in 1e5, k = 4", False, [_rare(4, 1e-4)], [100_000]),
        ("100 terms, k = 2", False, *_generic(4, 2, 100)),
        ("1,000 terms, k = 5", False, *_generic(5, 5, 1000)),
        ("30 terms, k = 10", False, *_generic(6, 10, 30)),
        ("1e5 fair coins", False, [_coin(1)], [100_000]),
        ("400 coins of chance 0.1", False, [_coin(1, 0.1)], [400]),
        ("5,000 terms, k = 3", False, *_generic(7, 3, 5000)),
        ("Figure 1", True, [_coin(2), _coin(1, 1 / 3)], [49, 1]),
        ("Figure 1 with 1e4 terms", True, [_coin(2), _coin(1, 1 / 3)], [9999, 1]),
        ("stride 3, 500 terms, 2 off it", True, [_coin(3, 0.3), _coin(1, 0.2)], [500, 2]),
        ("stride 5, 2,000 terms", True, [_coin(5, 0.4)], [2000]),
        ("stride 9, 300 terms, 3 off it", True, [_coin(9), _coin(1, 0.3), _coin(4, 0.1)], [300, 2, 1]),
        ("stride 7, 1e4 terms, 10 off it", True, [_coin(7, 0.2), _coin(1)], [10_000, 10]),
        ("stride 4, 40 rare events", True, [_coin(4, 0.004), _coin(1, 0.1)], [10_000, 1]),
        ("strides 6 and 2", True, [_coin(6), _coin(2, 0.3), _coin(1, 0.2)], [1000, 3, 1]),
        ("strides 8 and 4", True, [_coin(8, 0.6), _coin(4), _coin(3, 0.25)], [3000, 50, 1]),
        ("strides 2 and 3", True, [_coin(2), _coin(3, 0.1)], [2000, 4]),
        ("strides 6 and 9", True, [_coin(6, 0.4), _coin(9, 0.3), _coin(1, 0.15)], [150, 100, 2]),
        ("strides 5 and 3", True, [_coin(5, 0.7), _coin(3, 0.5)], [400, 2]),
    ]
    return {
        name: NamedSum(siirv(rows, counts=counts), max(map(len, rows)), has_lattice)
        for name, has_lattice, rows, counts in cases
    }
