"""Slow, plain ways to the same answers, which share no code with the library."""

import contextlib

import jax
import numpy as np
import pytest
from scipy import stats

KEY = jax.random.key(20130403)


def pick(single, double):
    return double if jax.config.jax_enable_x64 else single


def approx(expected, *, rel=None, abs=0):
    """As pytest's, less its unasked absolute tolerance of 1e-12, which lets any small enough number pass."""
    expected = jax.tree.map(lambda leaf: np.asarray(leaf)[()], expected)
    return pytest.approx(expected, rel=1e-6 if rel is None and not abs else rel, abs=abs)  # noqa: TID251


def table_tolerance():
    return pick(1e-4, 1e-10)


def convolved(probs, values=None, counts=None):
    """The least value and the masses from it on, one term at a time."""
    probs = np.asarray(probs, float)
    values = np.broadcast_to(np.arange(probs.shape[1]) if values is None else values, probs.shape)
    masses, offset = np.ones(1), 0
    for row, listed, count in zip(probs, values, np.ones(len(probs), int) if counts is None else counts, strict=True):
        for _ in range(count):
            grown = np.zeros(len(masses) + np.ptp(listed))
            for prob, shift in zip(row / row.sum(), listed - listed.min(), strict=True):
                grown[shift : shift + len(masses)] += prob * masses
            masses, offset = grown, offset + int(listed.min())
    return offset, masses


def log_convolved(logs, values=None, counts=None):
    """As `convolved`, from and to logs, in extended precision."""
    logs = np.asarray(logs, np.longdouble)
    values = np.broadcast_to(np.arange(logs.shape[1]) if values is None else values, logs.shape)
    result, offset = np.zeros(1, np.longdouble), 0
    for row in np.repeat(np.arange(len(logs)), 1 if counts is None else counts):
        grown = np.full(len(result) + np.ptp(values[row]), -np.inf, np.longdouble)
        for log, shift in zip(logs[row], values[row] - values[row].min(), strict=True):
            cells = slice(shift, shift + len(result))
            grown[cells] = np.logaddexp(grown[cells], log + result)
        result, offset = grown, offset + int(values[row].min())
    return offset, result


def log_of(probs):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(probs, float))


def assert_logs_close(found, expected, message=""):
    """The promise for point queries. An impossible value must be exactly -inf."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    possible = np.isfinite(expected)
    np.testing.assert_array_equal(found[~possible], expected[~possible], err_msg=message)
    error = np.abs(found[possible] - expected[possible]) / np.maximum(1, np.abs(expected[possible]))
    assert error.max(initial=0) < pick(1e-3, 1e-9), message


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


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for each program that XLA compiles."""
    found = []

    def listener(name, *_, **__):
        found.extend([name] * ("backend_compile" in name))

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
