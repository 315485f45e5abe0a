"""Slow, plain ways to the same answers, which share no code with the library."""

import jax
import numpy as np
from scipy import stats

KEY = jax.random.key(20130403)


def pick(single, double):
    return double if jax.config.jax_enable_x64 else single


def table_tolerance():
    return pick(1e-4, 1e-10)


def convolved(probs, values=None, counts=None):
    """The least value and the masses from it on, one term at a time."""
    probs = np.asarray(probs, float)
    values = np.broadcast_to(np.arange(probs.shape[1]) if values is None else values, probs.shape)
    masses, offset = np.ones(1), 0
    for row, listed, count in zip(
        probs, values, np.ones(len(probs), int) if counts is None else counts, strict=True
    ):
        for _ in range(count):
            grown = np.zeros(len(masses) + np.ptp(listed))
            for prob, shift in zip(row / row.sum(), listed - listed.min(), strict=True):
                grown[shift : shift + len(masses)] += prob * masses
            masses, offset = grown, offset + int(listed.min())
    return offset, masses


def bernoulli_rows(p):
    return np.stack([1 - np.asarray(p), p], axis=-1)


def cells_of(table):
    probs = np.asarray(table.probs, float)
    return int(table.offset) + np.arange(len(probs)), probs


def masses_at(x, offset, masses):
    inside = (x >= offset) & (x < offset + len(masses))
    return np.where(inside, masses[np.clip(x - offset, 0, len(masses) - 1)], 0)


def tv_from(table, truth):
    """`truth` gives the true masses at the table's cells; what they lack of 1 lies outside."""
    x, probs = cells_of(table)
    true = truth(x)
    return (np.abs(probs - true).sum() + abs(1 - true.sum())) / 2


def chi_square_pvalue(observed, probs):
    """Cells that expect fewer than 10 are pooled."""
    observed, expected = np.ravel(observed), np.ravel(probs) * np.sum(observed)
    large = expected >= 10
    rest = observed.sum() - expected[large].sum()
    statistic = np.sum((observed[large] - expected[large]) ** 2 / expected[large])
    statistic += (observed[~large].sum() - rest) ** 2 / max(rest, 10)
    return stats.chi2.sf(statistic, large.sum())


def fit_pvalue(draws, scipy_law):
    """A chi-square test on up to 100 bins of about equal mass."""
    ends = np.unique(scipy_law.ppf(np.linspace(0, 1, 101)[1:-1]))
    observed = np.bincount(np.searchsorted(ends, np.asarray(draws, float).ravel()), minlength=len(ends) + 1)
    return chi_square_pvalue(observed, np.diff(scipy_law.cdf(ends), prepend=0, append=1))
