"""Point queries on sums, anywhere in the support, against log-space convolution and closed forms."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from oracles import approx, assert_logs_close, bernoulli_rows, log_convolved, log_of, pick
from scipy import special, stats

import jsiirv as js


def assert_right_everywhere(law, logs, values=None, counts=None, *, excesses=True):
    offset, truth = log_convolved(logs, values, counts)
    truth = np.r_[-np.inf, truth, -np.inf]
    x = offset - 1 + np.arange(len(truth))
    below, above = (np.logaddexp.accumulate(truth), np.r_[np.logaddexp.accumulate(truth[::-1])[-2::-1], -np.inf])
    assert_logs_close(law.logpmf(x), truth, "logpmf")
    found = law.logsf(x)
    assert_logs_close(found, above, "logsf")
    assert (found[1:] <= found[:-1]).all()
    # The complement is accurate too, so that the log of a probability near 1 is not just 0.
    held = (below > pick(-80, -700)) & (below < -1)
    assert_logs_close(log_of(-np.expm1(np.asarray(found, float)[held])), below[held], "cdf from logsf")
    if excesses:
        expected = np.logaddexp.accumulate(above[::-1])[::-1]
        held = expected > pick(-75, -690)
        assert_logs_close(log_of(law.stop_loss(x))[held], expected[held], "stop_loss")


def random_bernoulli_logits(seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(rng.choice([0, -8, 5]), rng.choice([0, 1, 10, 1000]), 500)
    logits[rng.random(500) < rng.choice([0, 0.3])] = rng.choice([-np.inf, np.inf])
    return logits


def test_random_bernoulli_sums():
    for seed in range(10):
        logits = random_bernoulli_logits(seed)
        logs = np.stack([special.log_expit(-logits), special.log_expit(logits)], axis=1)
        assert_right_everywhere(js.poisson_binomial(logits=logits), logs)


def test_random_sums_with_holes_and_rare_residues():
    # Large enough to be tried by tilting first.
    for seed in range(6):
        rng = np.random.default_rng(seed)
        logits = rng.normal(0, rng.choice([1, 8]), (512, 6))
        logits[:, rng.random(6) < 0.5] -= rng.choice([np.inf, 20, 100])
        logits[:, 0] = 0
        logits[0] = rng.normal(size=6) if seed % 2 else logits[0]
        logs = logits - special.logsumexp(logits, axis=1, keepdims=True)
        assert_right_everywhere(js.siirv(logits=logits), logs, excesses=False)


def test_the_valley_between_two_humps():
    law = js.poisson_binomial([0.5, 0.5], weights=[1, 2000], counts=[1000, 1])
    assert_right_everywhere(law, log_of([[0.5, 0.5]] * 2), [[0, 1], [0, 2000]], [1000, 1])


def test_a_portfolio_of_rare_losses():
    rng = np.random.default_rng(0)
    p, weights = rng.uniform(0, 0.01, 300), rng.integers(20, 600, 300)
    law = js.poisson_binomial(p, weights=weights)
    _, truth = log_convolved(log_of(bernoulli_rows(p)), weights[:, None] * [0, 1])
    x = np.r_[0:60, 5000, 30_000, len(truth) - 30 : len(truth)]
    assert_logs_close(law.logpmf(x), truth[x])


def binomial_log_tail(n, p, x):
    """log P(S > x) for x above the mean."""
    with mpmath.workdps(40):
        p, x = mpmath.mpf(p), x + 1
        first = mpmath.log(mpmath.binomial(n, x)) + x * mpmath.log(p) + (n - x) * mpmath.log1p(-p)
    later = x + np.arange(min(n - x, 12 * int(np.sqrt(n))))
    ratios = np.cumsum(np.log((n - later) / (later + 1) * np.longdouble(p / (1 - p)), dtype=np.longdouble))
    return float(first), float(first) + float(np.log1p(np.exp(ratios).sum()))


@pytest.mark.parametrize("counted", [False, True])
def test_one_query_on_a_million_terms(counted):
    n = 2**20
    for p, x in [(0.3, 314_800), (0.3, 330_000), (0.3, n - 2), (1e-6, 30)]:
        law = js.poisson_binomial([p], counts=[n]) if counted else js.poisson_binomial(np.full(n, p))
        assert_logs_close([law.logpmf(x + 1), law.logsf(x)], binomial_log_tail(n, p, x))


@pytest.mark.only("float64")
def test_a_trillion_terms():
    n = 10**12
    law = js.poisson_binomial([0.25], counts=[n])
    assert_logs_close([law.logsf(n // 4 + 10**7)], binomial_log_tail(n, 0.25, n // 4 + 10**7)[1:])


def test_empty_residues_of_a_sum_too_large_to_convolve():
    n = 10**6
    law = js.siirv([[0.5, 0, 0, 0, 0, 0.5], [0.75, 0.25, 0, 0, 0, 0]], counts=[n, 1])
    heads = stats.binom.logpmf(510_000, n, 0.5)
    assert_logs_close(law.logpmf(5 * 510_000 + np.arange(5)), heads + log_of([0.75, 0.25, 0, 0, 0]))
    rare = js.siirv([[0.5, 0, 0, 0, 0, 0.5], [1, 1e-15, 0, 0, 0, 0]], counts=[n, 1])
    with pytest.raises(ValueError, match="hole or a valley"):
        rare.logpmf(5 * 510_000 + np.arange(5))


def test_quantiles_far_in_both_tails():
    law, levels = js.poisson_binomial([0.3] * 2000), np.array([0, 1e-300, 1e-20, 1e-5, 0.5, 1])
    below = np.logaddexp.accumulate(stats.binom.logpmf(np.arange(2001), 2000, 0.3))
    above = np.logaddexp.accumulate(stats.binom.logpmf(np.arange(2000, 0, -1), 2000, 0.3))
    inner = np.log(levels[1:-1])
    assert law.ppf(levels).tolist() == [0, *np.searchsorted(below, inner), 2000]
    assert law.isf(levels).tolist() == [2000, *(2000 - np.searchsorted(above, inner)), 0]


def test_cases_that_break_other_tools():
    def equal(n, p):
        return js.poisson_binomial([p] * n)

    close = {"rel": pick(1e-4, 1e-7)}
    assert equal(50, 0.1).sf(40) == approx(9.9425353e-33, **close)
    assert equal(200, 0.01).logpmf(200) == approx(-921.0340372, **close)
    assert equal(3000, 0.5).pmf(1200) == approx(8.6691864e-29, **close)
    assert js.poisson_binomial([0.5, 0.2, 0.7]).logsf(3) == -np.inf
    ranks = js.poisson_binomial([0.5] * 100, weights=range(1, 101))
    assert 2 * ranks.cdf(366) == approx(8.12511917099255e-17, rel=pick(1e-4, 1e-12))
    assert equal(100, 0.3).ppf(0.5) == 30
    assert equal(100, 0.3).entropy() == approx(2.940540474, **close)
    assert js.poisson_binomial([]).logpmf(0) == js.siirv([]).logpmf(0) == 0


def test_wilcoxon_critical_values():
    # From the standard tables of the signed-rank test: the largest w with P(W <= w) at most 0.005, 0.025 and 0.05.
    for n, critical in {10: [3, 8, 10], 20: [37, 52, 60], 30: [109, 137, 151]}.items():
        ranks = js.poisson_binomial([0.5] * n, weights=range(1, n + 1))
        assert (ranks.ppf([0.005, 0.025, 0.05]) - 1).tolist() == critical


def test_masses_too_small_for_the_float_type_keep_their_logs():
    assert_logs_close(js.poisson_binomial([1e-60, 1e-310]).logpmf([1, 2]), np.log([1e-60, 1e-310]).cumsum())
    tiny = js.table([1e-310, 1, 1e-200, 1e-60])
    assert_logs_close(tiny.logsf([1, 2, 3]), log_of([1e-60, 1e-60, 0]))
    assert tiny.support() == (0, 3)
    assert_logs_close(js.poisson_binomial(logits=[-1e6, 1e6]).logpmf([0, 1, 2]), [-1e6, 0, -1e6])


def test_the_far_tails_of_the_limit_laws():
    with mpmath.workdps(60):
        for variance, x in [(0.01, 100), (9, 4000), (1e12, 10**6), (1e12, 10**9)]:
            tail = [mpmath.ncdf(-(x + half) / mpmath.sqrt(variance)) for half in (-0.5, 0.5)]
            law = js.discretized_normal(0, variance)
            assert_logs_close([law.logpmf(x), law.logsf(x)], [mpmath.log(tail[0] - tail[1]), mpmath.log(tail[1])])
        for rate, x in [(0.001, 0), (0.5, 100_000), (30, 2), (30, 30), (10**5, 100_300), (10**5, 90_000), (10**5, 0)]:
            law, lower = js.translated_poisson(rate, rate), mpmath.gammainc(x + 1, rate, regularized=True)
            upper = mpmath.gammainc(x + 1, 0, rate, regularized=True) if lower > 0.99 else 1 - lower
            assert_logs_close([law.logcdf(x), law.logsf(x)], [mpmath.log(lower), mpmath.log(upper)], f"{rate} {x}")


def test_the_stop_loss_of_a_wide_normal():
    t = np.array([-300, 0, 40, 300, 550])
    expected = [stats.norm.sf(np.arange(one, 3000) + 0.5, 0.25, 50).sum() for one in t]
    assert_logs_close(log_of(js.discretized_normal(0.25, 2500).stop_loss(t)), np.log(expected))


def test_ragged_rows():
    law = js.siirv([[0.5, 0.5], [1.0], [0.25, 0.25, 0.5]], values=[[0, 10], [-3], [0, 1, 2]])
    np.testing.assert_allclose(law.pmf([-3, -1, 8, 0]), [0.125, 0.25, 0.125, 0])
    slope = jax.grad(lambda t: js.siirv(logits=[[0.0, t], [0.0, 0.0, 0.0]]).mean())(jnp.zeros(()))
    assert slope == approx(0.25)


def test_a_poisson_law_of_a_tiny_rate():
    rate = pick(1e-35, 1e-250)
    law = js.translated_poisson(rate, rate)
    np.testing.assert_allclose([law.logpmf(1), law.logsf(0)], np.log(rate), rtol=1e-6)
    assert (law.ppf(0.5), law.cdf(10**9)) == (0, 1)
    assert jax.hessian(lambda rate: js.translated_poisson(rate, rate).cdf(0))(1e-15) == approx(1, rel=1e-3)
    if pick(True, False):
        with pytest.raises(ValueError, match="x64"):
            js.translated_poisson(1e-60, 1e-60)
