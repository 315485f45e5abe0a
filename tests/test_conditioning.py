"""The terms given their sum, posteriors and leave-one-out laws, against enumeration."""

import itertools

import jax
import numpy as np
import pytest
from oracles import (
    KEY,
    approx,
    assert_logs_close,
    bernoulli_rows,
    chi_square_pvalue,
    convolved,
    fit_pvalue,
    log_convolved,
    log_of,
    masses_at,
    pick,
)
from scipy import stats

import jsiirv as js

PROBS = np.random.default_rng(0).dirichlet(np.ones(3), (2, 3)) * [[1, 1, 1], [1, 1, 0], [1, 1, 1]]
PROBS /= PROBS.sum(axis=-1, keepdims=True)
VALUES, COUNTS, WEIGHTS = np.array([[0, 2, 4], [-2, 6, 0], [1, 3, 7]]), [2, 1, 1], [0.3, 0.7]
ROWS = [0, 0, 1, 2]
CHOICES = np.array(list(itertools.product(range(3), repeat=4)))
DRAWN = VALUES[ROWS, CHOICES]


def built(mixed):
    sums = js.siirv(PROBS, values=VALUES, counts=COUNTS)
    chances = PROBS[:, ROWS, CHOICES].prod(axis=-1)
    return (js.mixture(WEIGHTS, sums), WEIGHTS @ chances) if mixed else (sums[0], chances[0])


@pytest.mark.parametrize(
    ("mixed", "at_least", "s"), [(False, False, 9), (False, True, 3.5), (True, False, 9), (True, True, 14)]
)
def test_marginals_and_draws(mixed, at_least, s):
    law, chances = built(mixed)
    chances = chances * (DRAWN.sum(axis=1) >= s if at_least else DRAWN.sum(axis=1) == s)
    chances /= chances.sum()
    given = law.given_sum(s, at_least=at_least)
    expected = [np.bincount(CHOICES[:, copy], chances) for copy in (0, 2, 3)]
    np.testing.assert_allclose(given.marginals(), expected, atol=pick(1e-6, 1e-14))
    totals = np.column_stack([DRAWN[:, :2].sum(axis=1), DRAWN[:, 2:]])
    outcomes, which = np.unique(totals, axis=0, return_inverse=True)
    observed = (np.asarray(given.sample(KEY, 20_000))[:, None] == outcomes).all(axis=-1).sum(axis=0)
    chances = np.bincount(which.ravel(), chances)
    assert observed[chances > 0].sum() == 20_000
    assert chi_square_pvalue(observed, chances) > 1e-4


def test_far_in_the_tail_of_a_large_sum():
    # Two groups of equal terms: the first group's total is noncentral hypergeometric.
    law, first = (
        js.poisson_binomial([0.1] * 300 + [0.3] * 400),
        stats.nchypergeom_fisher(700, 300, 600, (1 / 9) / (3 / 7)),
    )
    given = jax.jit(law.given_sum)(600)
    assert given.marginals()[0, 1] == approx(first.mean() / 300, rel=pick(1e-5, 1e-10))
    draws = np.asarray(given.sample(KEY, 3000))
    assert (draws.sum(axis=1) == 600).all()
    assert fit_pvalue(draws[:, :300].sum(axis=1), first) > 1e-4


def test_an_impossible_condition():
    law = js.poisson_binomial([0.5, 0.5], weights=[2, 3])
    with pytest.raises(ValueError, match=r"s\[1\] is 4; it has probability 0"):
        law.given_sum([2, 4])
    marginals, draws = jax.jit(lambda s: (law.given_sum(s).marginals(), law.given_sum(s).sample(KEY)))(np.array([2, 4]))
    assert draws[0].tolist() == [2, 0]
    assert marginals[0].tolist() == [[0, 1], [1, 0]]
    assert np.isnan(marginals[1]).all()
    assert (draws[1] == np.iinfo(draws.dtype).min).all()


def test_a_posterior_where_every_likelihood_underflows():
    law = js.mixture([0.25, 0.75, 0], js.poisson_binomial([[0.01], [0.01001], [0.5]], counts=[1000]))
    logs = log_of([0.25, 0.75, 0]) + stats.binom.logpmf(900, 1000, [0.01, 0.01001, 0.5])
    np.testing.assert_allclose(law.posterior(900), np.exp(logs - np.logaddexp.reduce(logs)), atol=pick(1e-3, 1e-11))
    assert law.posterior([[1], [2]]).shape == (2, 1, 3)


@pytest.mark.parametrize("mixed", [False, True])
def test_leave_one_out(mixed):
    law, chances = built(mixed)
    x = np.arange(-4, 22)
    expected = [((DRAWN.sum(axis=1) - DRAWN[:, copy]) == x[:, None]) @ chances for copy in (0, 2, 3)]
    np.testing.assert_allclose(law.leave_one_out().pmf(x[:, None]).T, expected, atol=pick(1e-6, 1e-14))


def test_leave_one_out_where_division_would_fail():
    p = np.r_[0, 1, 0.5, 1e-12, 1 - 1e-9, np.random.default_rng(1).random(295)]
    found = js.poisson_binomial(p).leave_one_out()[:5].logpmf(np.arange(300)[:, None])
    for row in range(5):
        assert_logs_close(found[:, row], log_convolved(log_of(bernoulli_rows(np.delete(p, row))))[1])


def test_leave_one_out_of_a_sum_with_a_large_count():
    p, counts = np.linspace(0.1, 0.9, 1025), np.r_[30_000, np.ones(1024, int)]
    laws = js.poisson_binomial(p, counts=counts).leave_one_out()
    for row, copies, singles in ((0, 29_999, p[1:]), (-1, 30_000, p[1:-1])):
        truth = np.convolve(stats.binom.pmf(np.arange(4000), copies, 0.1), convolved(bernoulli_rows(singles))[1])
        x = np.arange(3000, 4000)
        assert np.abs(laws[row].table().pmf(x) - masses_at(x, 0, truth)).sum() < pick(1e-4, 1e-10)


def test_leave_one_out_keeps_the_tails_of_large_sums():
    found = js.poisson_binomial([0.5] * 4097).leave_one_out().logpmf(2400)
    assert_logs_close(found, np.full(4097, stats.binom.logpmf(2400, 4096, 0.5)))
    rng = np.random.default_rng(2)
    p, weights = rng.uniform(0.1, 0.5, 300), rng.integers(1, 501, 300)
    laws, x = js.poisson_binomial(p, weights=weights).leave_one_out(terms=[299, 7]), 60_000
    rests = [(np.delete(p, row), np.delete(weights, row)) for row in (299, 7)]
    truth = [convolved(bernoulli_rows(p), weights[:, None] * [0, 1])[1][x] for p, weights in rests]
    assert_logs_close(laws.logpmf(x), np.log(truth))
    assert max(truth) < 1e-50


def test_leave_one_out_past_its_limit_names_the_remedy():
    law = js.poisson_binomial(np.full(20_000, 0.5))
    with pytest.raises(ValueError, match="terms="):
        law.leave_one_out()
    assert law.leave_one_out([5]).mean().tolist() == [9999.5]
    with pytest.raises(ValueError, match=r"terms\[0\] is 20000"):
        law.leave_one_out([20_000])
    with pytest.raises(TypeError, match="flatnonzero"):
        law.leave_one_out([True, False])


def test_the_slopes_of_marginals_at_zero_and_one():
    def marginals(p):
        return js.poisson_binomial(p).given_sum(1).marginals()[:, 1]

    # Each term's share is its odds over the sum of all the odds.
    slopes = jax.jit(jax.jacrev(marginals))
    np.testing.assert_allclose(slopes(np.array([0, 0.5, 0.5]))[:, 0], [0.5, -0.25, -0.25], atol=1e-6)
    np.testing.assert_allclose(slopes(np.array([1, 0.5, 0.5]))[:, 0], [2, -1, -1], atol=1e-6)


def test_draws_from_many_components_given_the_sum():
    p = np.random.default_rng(3).uniform(0.05, 0.95, (40, 3))
    outcomes = np.eye(3)
    chances = np.where(outcomes[:, None], p, 1 - p).prod(axis=-1).sum(axis=1)
    draws = js.mixture(np.full(40, 1 / 40), js.poisson_binomial(p)).given_sum(1).sample(KEY, 30_000)
    assert (draws.sum(axis=1) == 1).all()
    assert chi_square_pvalue(draws.sum(axis=0), chances / chances.sum()) > 1e-4


def test_the_gradient_of_leave_one_out_at_a_probability_of_zero():
    p = np.r_[0, np.full(249, 0.97)]
    slopes = jax.jit(jax.grad(lambda p: js.poisson_binomial(p).leave_one_out().pmf(246)[-1]))(p)
    assert slopes[0] == approx(-np.diff(stats.binom.pmf([245, 246], 248, 0.97))[0], rel=pick(1e-4, 1e-10))
