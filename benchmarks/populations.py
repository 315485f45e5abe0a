"""The laws on which the learners' accuracy is measured. A name that ends in * had no part in any tuning."""

import functools
from pathlib import Path

import numpy as np
from scipy import stats

import jsiirv as js

X = np.arange(2048)


def trimmed(masses):
    """From 0 up, without a negligible upper tail."""
    masses = np.where(masses > 1e-13 * masses.sum(), masses, 0)
    return np.trim_zeros(masses, "b") / masses.sum()


def counts():
    laws = {
        "Poisson(0.4)": stats.poisson(0.4),
        "Poisson(3)": stats.poisson(3),
        "Poisson(12) *": stats.poisson(12),
        "Poisson(80)": stats.poisson(80),
        "Binomial(10, 0.3)": stats.binom(10, 0.3),
        "Binomial(40, 0.9)": stats.binom(40, 0.9),
        "Binomial(1000, 0.003)": stats.binom(1000, 0.003),
        "Binomial(200, 0.2) *": stats.binom(200, 0.2),
        "NB(0.5, 0.1)": stats.nbinom(0.5, 0.1),
        "NB(2, 0.03)": stats.nbinom(2, 0.03),
        "NB(5, 0.4)": stats.nbinom(5, 0.4),
        "NB(1, 0.2) *": stats.nbinom(1, 0.2),
        "NB(20, 0.25) *": stats.nbinom(20, 0.25),
    }
    return {name: trimmed(law.pmf(X)) for name, law in laws.items()}


def smooth():
    def humps(*parts):
        return sum(weight * stats.norm.pdf(X, mean, spread) for weight, mean, spread in parts)

    laws = {
        "two humps apart": humps((1, 100, 20), (1, 350, 40)),
        "two humps that touch": humps((1, 200, 30), (1, 290, 30)),
        "two small humps": humps((2, 15, 3), (1, 30, 4)),
        "a hump with a shoulder *": humps((3, 200, 40), (1, 260, 14)),
        "three humps": humps((1, 100, 15), (2, 170, 18), (1, 260, 22)),
        "a small far hump": humps((9, 150, 25), (1, 330, 12)),
        "two skewed humps *": stats.gamma.pdf(X, 4, 20, 10) + 0.4 * stats.gamma.pdf(X, 9, 120, 8),
        "Gumbel *": stats.gumbel_r.pdf(X, 200, 25),
        "log-logistic *": stats.fisk.pdf(X, 4, scale=50),
        "lognormal": stats.lognorm.pdf(X, 0.6, scale=60),
        "skew normal": stats.skewnorm.pdf(X, 6, 100, 60),
        "shifted gamma *": stats.gamma.pdf(X, 3, 100, 15),
        "Student's t, 3 degrees": stats.t.pdf(X, 3, 1000, 15),
        "logistic": stats.logistic.pdf(X, 400, 12),
        "Laplace": stats.laplace.pdf(X, 500, 20),
        "Cauchy *": stats.cauchy.pdf(X, 1000, 10),
        "beta": stats.beta.pdf(X, 2.5, 4, 50, 300),
        "triangle": stats.triang.pdf(X, 0.5, 50, 200),
        "uniform": 1.0 * (abs(X - 200) < 120),
        "half normal": stats.norm.pdf(X, 0, 80),
        "power law": (X + 1.0) ** -1.5,
    }
    return {name: trimmed(masses) for name, masses in laws.items()}


def long_strides():
    def on_lattice(stride, turns, offsets):
        spread = np.zeros(stride * len(turns))
        spread[::stride] = turns
        return trimmed(np.convolve(spread, offsets))

    coins, events = trimmed(stats.binom.pmf(X, 200, 0.5)), trimmed(stats.poisson.pmf(X, 25))
    return {
        "13 x 200 coins": on_lattice(13, coins, [1]),
        "17 x Poisson(25), 3 terms off it": on_lattice(17, events, stats.binom.pmf(range(4), 3, 0.4)),
        "24 x 200 coins, 20 terms off it *": on_lattice(24, coins, stats.binom.pmf(range(21), 20, 0.3)),
        "37 x Poisson(25) *": on_lattice(37, events, [1]),
        "50 x 200 coins, a die off it": on_lattice(50, coins, np.ones(6)),
        "64 x 200 coins, 1 term off it": on_lattice(64, coins, [0.7, 0.3]),
    }


@functools.cache
def sums():
    """Each with its k."""
    cases = js.theory.named_sums()
    held_out = set(list(cases)[2::3]) - {"30 terms, k = 10"}
    tables = {name: case.law.table() for name, case in cases.items()}
    return {
        name + " *" * (name in held_out): (trimmed(np.pad(table.probs, (int(table.offset), 0))), cases[name].k)
        for name, table in tables.items()
    }


def real_tables(folder: Path):
    """From files sample_*.csv, with a value and a count in each row."""
    found = {}
    for path in sorted(folder.glob("sample_*.csv")):
        name = path.stem.removeprefix("sample_").replace("_", " ")
        masses = np.bincount(*np.loadtxt(path, delimiter=",", skiprows=1, dtype=int).T)
        found[name + " *" * (name in ("doctor visits", "weldon dice"))] = trimmed(masses)
    return found
