"""Compound laws, against Panjer's recursion in extended precision and against mixtures of direct convolutions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx, assert_logs_close, convolved, log_of, masses_at, pick, table_tolerance, tv_from
from scipy import stats

import jsiirv as js

UNIFORM = np.r_[0, np.full(100, 0.01)]
HEAVY = np.r_[0, np.arange(1.0, 101) ** -3] / np.sum(np.arange(1.0, 101) ** -3)


def panjer(a, b, first, claims, cells):
    """For counts with P(n) = (a + b / n) P(n - 1). `first` is the mass at 0."""
    claims, masses = np.asarray(claims, np.longdouble), np.zeros(cells, np.longdouble)
    masses[0], sizes = first, np.arange(1, len(claims))
    for x in range(1, cells):
        masses[x] = ((a + b * sizes[:x] / np.longdouble(x)) * claims[1 : x + 1]) @ masses[x - 1 :: -1][: len(sizes)]
        masses[x] /= 1 - a * claims[0]
    return masses


def of_poisson(rate, claims, cells):
    return panjer(0, rate, np.exp(np.longdouble(rate * (claims[0] - 1))), claims, cells)


def logs_of(masses):
    with np.errstate(divide="ignore"):
        return np.log(masses), np.log(np.append(masses[:0:-1].cumsum()[::-1], 0))


@pytest.mark.only("float32")
def test_poisson_counts_from_rare_to_many_far_into_both_tails():
    members = [(1e-4, UNIFORM), (3, UNIFORM), (100, UNIFORM), (3, HEAVY), (3000, HEAVY)]
    rates, claims = map(np.array, zip(*members, strict=True))
    law, x = js.compound(js.poisson(rates), js.table(claims)), np.array([0, 1, 39, 45, 81, 101, 150, 500, 4000])
    truths = [of_poisson(*member, 12_000) for member in members]
    expected = np.array([[side[x] for side in logs_of(truth)] for truth in truths]).T
    assert_logs_close(law.logpmf(x[:, None]), expected[:, 0])
    assert_logs_close(law.logsf(x[:, None]), expected[:, 1])
    assert np.exp(expected[7, 1, 1]) == approx(0.0030864255, rel=1e-7)
    for table, truth in zip(law.table(), truths, strict=True):
        assert tv_from(table, lambda x, truth=truth: masses_at(x, 0, truth.astype(float))) < table_tolerance()


def test_holes_and_valleys_are_convolved_claim_by_claim():
    claims, x = np.bincount([0, 5, 6, 7], [0.2, 0.4, 1e-20, 0.4]), np.arange(24)
    law = js.compound(js.binomial(3, 0.5), js.table(claims))
    sums = [masses_at(x, *convolved([claims], None, [n])) for n in range(4)]
    assert_logs_close(law.logpmf(x), logs_of(np.array([1, 3, 3, 1]) / 8 @ sums)[0])


@pytest.mark.only("float64")
def test_sectors_of_a_credit_portfolio_add_to_one_compound_law():
    total = js.compound(js.negative_binomial(0.3, 0.2), js.table(UNIFORM))
    total += js.compound(js.poisson(2), js.atoms([10, 25], [1, 1])) + 3 * js.poisson(1.5)
    assert isinstance(total, js.Compound)
    others = of_poisson(3.5, np.bincount([10, 25, 3], [1, 1, 1.5]) / 3.5, 2000)
    truth = np.convolve(panjer(0.8, -0.7 * 0.8, 0.2**0.3, UNIFORM, 30_000), others)[:30_000]
    x = np.array([0, 2, 100, 1000, 10_000])
    assert_logs_close(total.logsf(x), logs_of(truth)[1][x])
    assert tv_from(total.table(), lambda x: masses_at(x, 0, truth.astype(float))) < table_tolerance()


def test_a_table_of_many_claims():
    table = js.compound(js.poisson(1e5), js.table([0, 0.5, 0.5])).table()
    twos = np.arange(48_000, 52_000)
    truth = np.convolve(np.bincount(2 * (twos - twos[0]), stats.poisson.pmf(twos, 5e4)), stats.poisson.pmf(twos, 5e4))
    # SciPy's masses have nine digits at this rate.
    assert tv_from(table, lambda x: masses_at(x, 3 * twos[0], truth)) < max(table_tolerance(), 1e-9)


def test_counts_from_a_table_and_whole_numbers_of_copies():
    counts, sizes, x = np.arange(9, 0, -1) / 45, [0.5, 0, 0.25, 0.25], np.arange(-9, 18)
    sums = [masses_at(x, *convolved([sizes], np.arange(-1, 3), [n])) for n in range(9)]
    copies = js.compound(np.arange(9), js.table(sizes, -1))
    assert isinstance(copies, js.Sum)
    np.testing.assert_allclose(copies.table().pmf(x[:, None]).T, sums, atol=pick(1e-6, 1e-14))
    for law in (js.compound(js.table(counts), js.table(sizes, -1)), js.mixture(counts, copies)):
        np.testing.assert_allclose(law.pmf(x), counts @ sums, rtol=pick(1e-4, 1e-11))
        assert law.support() == (-8, 16)


def test_counts_from_a_table_that_is_long_enough_to_be_tilted():
    counts, sizes, x = np.arange(40, 0, -1) / 820, [0.5, 0, 0.25, 0.25], np.arange(-41, 81)
    sums = [masses_at(x, *convolved([sizes], np.arange(-1, 3), [n])) for n in range(40)]
    assert_logs_close(js.compound(js.table(counts), js.table(sizes, -1)).logpmf(x), log_of(counts @ sums))


@pytest.mark.only("float64")
def test_the_gradient_of_a_far_tail_and_at_a_rate_of_zero():
    def tail(rate, x):
        return js.compound(js.poisson(rate), js.table(UNIFORM)).sf(x)

    slopes = jax.jit(jax.vmap(jax.grad(tail)))(jnp.array([3.0, 0.0]), jnp.array([3000, 40]))
    # One more claim is added at that rate.
    tails = np.exp(logs_of(of_poisson(3, UNIFORM, 6000))[1])
    assert slopes.tolist() == approx([float(tails[3000:2899:-1] @ UNIFORM - tails[3000]), 0.6], rel=1e-9)


def test_bad_counts_and_traced_ranges_are_refused():
    with pytest.raises(ValueError, match="count can be -1"):
        js.compound(js.table([0.5, 0.5], -1), js.table([0.5, 0.5]))
    with pytest.raises(ValueError, match="size="):
        jax.eval_shape(lambda rate: js.compound(js.poisson(rate), js.table([0, 1])).table(), 1.0)
    with pytest.raises(ValueError, match="size="):
        jax.eval_shape(lambda rate: js.compound(js.poisson(1), js.poisson(rate)).mean(), 1.0)


@pytest.mark.only("float32")
def test_a_table_that_cannot_be_made_misleads_no_quantile_and_no_draw():
    assert js.compound(js.poisson(100), js.table([0, 0.5, 0.5]), size=16).table().mean() == approx(150, rel=1e-5)
    law = js.compound(js.poisson(1000), js.atoms([1, 100], [0.001, 0.999]))
    for call in (law.table, lambda: law.sample(KEY, 4)):
        with pytest.raises(ValueError, match="table"):
            call()
    assert law.ppf(0.1) // 100 == stats.poisson.ppf(0.1, 999)


def test_a_count_that_is_never_zero():
    table = js.compound(js.table([0, 0, 0, 0, 0, 1]), js.table([0.5, 0, 0.5], -1)).table()
    np.testing.assert_allclose(table.pmf(np.arange(-5, 6, 2)), stats.binom.pmf(range(6), 5, 0.5), rtol=1e-5)


def test_tables_of_many_smooth_claims_from_their_low_frequencies():
    claims = np.r_[0, np.arange(1.0, 200) * np.exp(-np.arange(1, 200) / 25)]
    claims /= claims.sum()
    truth = of_poisson(300, claims, 30_000)
    for law, expected, first in (
        (js.compound(js.poisson(300), js.table(claims)), truth, 0),
        (js.compound(js.poisson(300), js.table(claims[::-1], offset=-199)), truth[::-1], -29_999),
    ):
        assert law.frequencies
        found = np.asarray(law.table().pmf(first + np.arange(30_000)))
        assert abs(found - expected).sum() / 2 < table_tolerance()
    # A comb has high frequencies too.
    assert not js.compound(js.poisson(300), js.table(np.r_[0, 1e-3, 0.999 * np.tile([0.01, 0], 100)])).frequencies
