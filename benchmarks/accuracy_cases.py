"""The sums of the accuracy benchmark. Every third was kept out of all tuning."""

from typing import NamedTuple

import numpy as np

import jsiirv as js


class Case(NamedTuple):
    name: str
    has_lattice: bool
    k: int
    rows: list
    counts: list

    def law(self):
        return js.siirv(np.array([np.pad(row, (0, self.k - len(row))) for row in self.rows]), counts=self.counts)


def coin(value, chance=0.5):
    """0, or `value` with this chance."""
    return np.bincount([0, value], [1 - chance, chance])


def generic(seed, k, terms, sharpness=1.0):
    return list(np.random.default_rng(seed).dirichlet(np.full(k, sharpness), terms)), [1] * terms


def rare(k, chance):
    return np.r_[1 - chance, np.full(k - 1, chance / (k - 1))]


CASES = [
    Case("5 terms, k = 2", False, 2, *generic(1, 2, 5)),
    Case("3 terms, k = 6", False, 6, *generic(2, 6, 3)),
    Case("4 terms, k = 10", False, 10, *generic(3, 10, 4, 0.5)),
    Case("3 rare events in 1e4, k = 2", False, 2, [rare(2, 3e-4)], [10_000]),
    Case("2 rare events in 1,000, k = 8", False, 8, [rare(8, 2e-3)], [1000]),
    Case("10 rare events in 1e5, k = 4", False, 4, [rare(4, 1e-4)], [100_000]),
    Case("100 terms, k = 2", False, 2, *generic(4, 2, 100)),
    Case("1,000 terms, k = 5", False, 5, *generic(5, 5, 1000)),
    Case("30 terms, k = 10", False, 10, *generic(6, 10, 30)),
    Case("1e5 fair coins", False, 2, [coin(1)], [100_000]),
    Case("400 coins of chance 0.1", False, 2, [coin(1, 0.1)], [400]),
    Case("5,000 terms, k = 3", False, 3, *generic(7, 3, 5000)),
    Case("Figure 1", True, 3, [coin(2), coin(1, 1 / 3)], [49, 1]),
    Case("Figure 1 with 1e4 terms", True, 3, [coin(2), coin(1, 1 / 3)], [9999, 1]),
    Case("stride 3, 500 terms, 2 off it", True, 4, [coin(3, 0.3), coin(1, 0.2)], [500, 2]),
    Case("stride 5, 2,000 terms", True, 6, [coin(5, 0.4)], [2000]),
    Case("stride 9, 300 terms, 3 off it", True, 10, [coin(9), coin(1, 0.3), coin(4, 0.1)], [300, 2, 1]),
    Case("stride 7, 1e4 terms, 10 off it", True, 8, [coin(7, 0.2), coin(1)], [10_000, 10]),
    Case("stride 4, 40 rare events", True, 5, [coin(4, 0.004), coin(1, 0.1)], [10_000, 1]),
    Case("strides 6 and 2", True, 7, [coin(6), coin(2, 0.3), coin(1, 0.2)], [1000, 3, 1]),
    Case("strides 8 and 4", True, 9, [coin(8, 0.6), coin(4), coin(3, 0.25)], [3000, 50, 1]),
    Case("strides 2 and 3", True, 4, [coin(2), coin(3, 0.1)], [2000, 4]),
    Case("strides 6 and 9", True, 10, [coin(6, 0.4), coin(9, 0.3), coin(1, 0.15)], [150, 100, 2]),
    Case("strides 5 and 3", True, 6, [coin(5, 0.7), coin(3, 0.5)], [400, 2]),
]
HELD_OUT = CASES[2::3]
