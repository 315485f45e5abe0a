"""Sums as real jobs have them: ragged, counted by member, lumpy, rare, or of a few huge terms."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from oracles import (
    KEY,
    approx,
    assert_logs_close,
    bernoulli_rows,
    chi_square_pvalue,
    convolved,
    log_of,
    masses_at,
    pick,
    table_tolerance,
    tv_from,
)
from scipy import stats

import jsiirv as js
from jsiirv.sums.ragged import Ragged


def weighted(p, weights):
    offset, masses = convolved(bernoulli_rows(p), np.asarray(weights)[:, None] * [0, 1])
    return offset + np.arange(len(masses)), masses


def test_groups_are_sums_in_sorted_order():
    frame = pd.DataFrame({"site": ["b", "a", "b", "c", "b"], "p": [0.5, 0.25, 0.125, 1, 0.75], "w": [1, 2, -3, 4, 5]})
    law, x = js.poisson_binomial(frame.p, weights=frame.w, groups=frame.site), np.arange(-4, 8)
    truths = [weighted(own.p.to_numpy(), own.w) for _, own in frame.groupby("site")]
    expected = [masses_at(x, values[0], masses) for values, masses in truths]
    lists = js.poisson_binomial([[0.25], [0.5, 0.125, 0.75], [1]], weights=[[2], [1, -3, 5], [4]])
    for found in (law, lists):
        np.testing.assert_allclose(found.pmf(x[:, None]).T, expected, atol=1e-7)
    assert js.poisson_binomial(frame.groupby("site").p.agg(list)).mean().tolist() == [0.25, 1.375, 1]
    assert js.poisson_binomial(0.5, weights=[[3], [4, 7]]).mean().tolist() == [1.5, 5.5]
    assert js.poisson_binomial([[0.5, 0.5], []]).mean().tolist() == [1, 0]
    for labels, error in [([1, np.nan], "missing"), (["a", None], "missing"), ([1, "a"], "sorted"), ([1], "one label")]:
        with pytest.raises((ValueError, TypeError), match=error):
            js.poisson_binomial([0.5, 0.5], groups=labels)


def test_sites_of_very_different_depths_are_not_padded_to_the_deepest():
    rng = np.random.default_rng(0)
    depths, errors = rng.permutation(np.r_[rng.integers(0, 16, 300) + 1, 3000, 4000]), rng.uniform(0.001, 0.2, 302)
    site = rng.permutation(np.repeat(np.arange(302), depths))
    law, x = js.poisson_binomial(errors[site], groups=site), depths // 2
    assert isinstance(law, Ragged)
    assert sum(leaf.size for leaf in jax.tree.leaves(law)) < 5 * depths.sum()
    assert_logs_close(law.logsf(x), far_tails(depths, errors, x))
    chosen = [depths.argmax(), 0]
    np.testing.assert_allclose((law[chosen] + 1).mean(), (depths * errors)[chosen] + 1, rtol=1e-5)
    slopes = jax.jit(jax.grad(lambda p: js.poisson_binomial(p, groups=site).var().sum()))(errors[site])
    np.testing.assert_allclose(slopes, 1 - 2 * errors[site], atol=1e-5)


def far_tails(n, p, x):
    return np.array(
        [
            np.logaddexp.reduce(stats.binom.logpmf(np.arange(c + 1, a + 1), a, b))
            for a, b, c in zip(n, p, x, strict=True)
        ]
    )


def test_counts_that_differ_from_member_to_member():
    p, counts = np.array([0.001, 0.3, 0.5]), np.array([[50_000, 0, 0], [0, 7, 0], [0, 0, 900], [20, 3, 17]])
    law, x = js.poisson_binomial(p, counts=counts), np.array([200, 5, 700, 30])
    mixed = convolved(bernoulli_rows(p), None, counts[3])[1]
    assert_logs_close(law.logsf(x), [*far_tails(counts[:3].sum(axis=1), p, x[:3]), np.log(mixed[31:].sum())])
    truths = [
        *(stats.binom(n, chance).pmf for n, chance in zip(counts.diagonal(), p, strict=True)),
        lambda x: masses_at(x, 0, mixed),
    ]
    for table, truth in zip(law.table(), truths, strict=True):
        assert tv_from(table, truth) < table_tolerance()
    np.testing.assert_allclose((2 * law + law).mean(), 3 * counts @ p, rtol=1e-5)
    assert js.poisson_binomial(0.25, weights=[1, 2], counts=[4, 8]).mean() == 5
    np.testing.assert_allclose(law[3:].leave_one_out().mean(), [counts[3] @ p - p], rtol=1e-5)


def test_a_list_of_terms_with_batch_axes():
    items = [np.random.default_rng(k).dirichlet(np.ones(k), 49) for k in (2, 3, 5)]
    law = js.siirv(items, terms_first=True)
    np.testing.assert_allclose(law.mean(), sum(item @ np.arange(item.shape[1]) for item in items), rtol=1e-5)
    with pytest.raises(ValueError, match="terms_first=True"):
        js.siirv(items)


def test_a_few_terms_are_exact_whatever_their_weights():
    two = js.poisson_binomial([0.3, 0.1], weights=[1, 5_000_000])
    assert (two.sf(0), two.mean()) == approx((0.37, 500_000.3))
    rng = np.random.default_rng(1)
    p, loans = rng.uniform(0.01, 0.2, 25), rng.integers(300_000, 20_000_000, 25)
    values, masses = np.zeros(1, np.int32), np.ones(1)
    for chance, loan in zip(p, loans, strict=True):
        values, masses = np.append(values, values + np.int32(loan)), np.append(masses * (1 - chance), masses * chance)
    law, x = js.poisson_binomial(p, weights=loans), np.array([0, 10**8, loans.sum() - 1])
    assert_logs_close(law.logsf(x), np.log([masses[values > one].sum() for one in x]))
    quantile = int(law.ppf(0.999))
    # A level that is met but for a rounding of the sum counts as met.
    assert masses[values < quantile].sum() < 0.999 <= masses[values <= quantile].sum() + pick(2e-7, 0)


def test_a_few_huge_terms_given_their_sum():
    p, weights = np.array([0.5, 0.25, 0.75, 0.125]), np.array([10**8, 10**8 + 1, 1, 10**8])
    choices = np.array(list(itertools.product(range(2), repeat=4)))
    chances, law = np.where(choices, p, 1 - p).prod(axis=1), js.poisson_binomial(p, weights=weights)
    values, which = np.unique(choices @ weights, return_inverse=True)
    assert chi_square_pvalue((law.sample(KEY, 5000)[:, None] == values).sum(axis=0), np.bincount(which, chances)) > 1e-4
    given, chances = law.given_sum(10**8 + 1), chances * (choices @ weights == 10**8 + 1)
    np.testing.assert_allclose(given.marginals()[:, 1], chances @ choices / chances.sum(), atol=1e-6)
    seen = (given.sample(KEY, 5000)[:, None] == choices * weights).all(axis=-1).sum(axis=0)
    assert seen[chances > 0].sum() == 5000
    assert chi_square_pvalue(seen, chances / chances.sum()) > 1e-4


def test_a_window_follows_the_mass_and_building_is_never_refused_for_width():
    rng = np.random.default_rng(2)
    p, weights = rng.uniform(0, 1e-4, 3000), rng.integers(1, 30, 3000)
    table, (values, masses) = js.poisson_binomial(p, weights=weights).table(), weighted(p, weights)
    assert len(table.probs) <= 1024
    assert tv_from(table, lambda x: masses_at(x, values[0], masses)) < table_tolerance()
    weights = rng.integers(10**6, 10**7, 100)
    wide = js.poisson_binomial(0.5, weights=weights)
    assert wide.mean() == approx(weights.sum() / 2, rel=1e-6)
    for query in (wide.table, lambda: wide.sf(0)):
        with pytest.raises(ValueError, match="coarser unit"):
            query()


def test_a_long_sum_by_power_sums_and_one_beside_it_that_they_cannot_serve():
    probs = np.random.default_rng(3).dirichlet(np.ones(3), (2, 3000))
    probs[1] = [0.5, 0, 0.5]
    for table, rows in zip(js.siirv(probs).table(), probs, strict=True):
        assert tv_from(table, lambda x, rows=rows: masses_at(x, *convolved(rows))) < table_tolerance()


def test_power_sums_on_a_transform_whose_last_angle_rounds_beyond_pi():
    table = js.poisson_binomial(np.full(400, 0.25)).table()
    assert tv_from(table, stats.binom(400, 0.25).pmf) < table_tolerance()


@pytest.mark.only("float64")
def test_a_lumpy_portfolio_and_each_name_s_share():
    rng = np.random.default_rng(4)
    weights, exposure = np.array([0.9, 0.0999, 1e-4]), np.r_[2000, 3100, 1500, rng.integers(1, 21, 500)]
    p = rng.uniform(0.2, 1, 503) * np.array([[1e-3], [0.02], [0.3]])
    law, masses = (
        js.mixture(weights, js.poisson_binomial(p, weights=exposure)),
        weights @ [weighted(row, exposure)[1] for row in p],
    )
    tails, quantile = masses[::-1].cumsum()[::-1], np.searchsorted(masses.cumsum(), 0.999)
    # The last is so far out that no table can tell it from 0.
    x = np.array([0, 1000, quantile, 9000, 11_000])
    assert_logs_close(law.logsf(x), log_of(tails[x + 1]))
    assert law.tail_mean(0.999) == approx(quantile + tails[quantile + 1 :].sum() / 0.001, rel=1e-9)
    for name, share in zip(
        (0, 9), law.given_sum(quantile, at_least=True).marginals()[np.array([0, 9]), 1], strict=True
    ):
        rests = [
            weighted(np.delete(row, name), np.delete(exposure, name))[1][quantile - exposure[name] :].sum() for row in p
        ]
        assert share == approx(weights * p[:, name] @ rests / tails[quantile], rel=1e-9)


def test_gerber_s_policies():
    # Gerber, "An Introduction to Mathematical Risk Theory": 31 policies, by claim probability and amount.
    counts = np.array([[2, 3, 1, 2, 0], [0, 1, 2, 2, 1], [0, 2, 4, 2, 2], [0, 2, 2, 2, 1]])
    p, amounts = np.repeat([0.03, 0.04, 0.05, 0.06], 5), np.tile(np.arange(1, 6), 4)
    law = js.poisson_binomial(p, weights=amounts, counts=counts.ravel())
    assert (law.mean(), law.var()) == approx((4.49, 15.3003), rel=1e-5)
    truth = convolved(bernoulli_rows(p), amounts[:, None] * [0, 1], counts.ravel())[1]
    assert_logs_close(law.logpmf(np.arange(98)), log_of(truth))
    np.testing.assert_allclose(law.pmf([0, 1, 2, 3]), [0.23819, 0.01473, 0.08773, 0.11318], atol=6e-6)
