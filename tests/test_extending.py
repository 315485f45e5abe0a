"""Laws, learners and rules from outside the package."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx, assert_logs_close, fit_pvalue, pick
from scipy import special, stats
from zoo import Geometric

import jsiirv as js


@js.extend.pytree
class TwoHumps(js.Law):
    """Far from 0, on every third value, with no end on either side."""

    gap: jax.Array

    def member_log_mass(self, x):
        logs = jnp.logaddexp(*(jax.scipy.stats.norm.logpdf(x - 30_000, mean, 900) for mean in (0, self.gap)))
        return jnp.where(x % 3 == 0, logs + np.log(1.5), -jnp.inf)

    def member_support(self):
        return -jnp.inf, jnp.inf


@js.extend.pytree
class Zeta(js.Law):
    power: jax.Array

    def member_log_mass(self, x):
        return -self.power * jnp.log(x) - jnp.log(jax.scipy.special.zeta(self.power, 1))

    def member_support(self):
        return 1, jnp.inf


def test_distances_sums_and_mixtures_of_an_outside_law():
    a, b, x = Geometric(0.2), Geometric(0.3), np.arange(400)
    p, q = stats.nbinom.pmf(x, 1, [[0.2], [0.3]])
    found = [js.tv(a, b), js.kolmogorov(a, b), js.kl(a, b)]
    expected = [abs(p - q).sum() / 2, abs((p - q).cumsum()).max(), special.rel_entr(p, q).sum()]
    np.testing.assert_allclose(found, expected, rtol=pick(1e-5, 1e-11))
    np.testing.assert_allclose((a % 2).probs, [1 / 1.8, 0.8 / 1.8], rtol=pick(1e-5, 1e-12))
    assert js.mixture([0.5, 0.5], [a, b]).pmf(3) == approx((p[3] + q[3]) / 2)
    traced_sum = jax.jit(lambda p: (Geometric(p) + Geometric(p)).logpmf(300))(0.2)
    assert_logs_close([traced_sum], [stats.nbinom.logpmf(300, 2, 0.2)])


def test_the_defaults_find_mass_that_is_far_away_and_on_a_lattice():
    law = TwoHumps(20_000.0)
    assert (law.mean(), law.var()) == approx((40_000, 1e8 + 900**2), rel=pick(1e-5, 1e-11))
    x = np.arange(15_000, 65_001, 3)
    logs = np.logaddexp(*stats.norm.logpdf(x, [[30_000], [50_000]], 900)) + np.log(1.5)
    assert_logs_close(law.logsf([40_000, 60_000]), [special.logsumexp(logs[x > at]) for at in (40_000, 60_000)])
    assert fit_pvalue(law.sample(KEY, 50_000), stats.rv_discrete(values=(x, special.softmax(logs)))) > 1e-4


def test_a_tail_too_heavy_to_add_up_is_refused_and_not_cut():
    law = Zeta(1.5)
    assert law.pmf(2) == approx(stats.zipf.pmf(2, 1.5), rel=1e-5)
    for call in (law.mean, law.table, lambda: law.sample(KEY)):
        with pytest.raises(ValueError, match="coarser unit"):
            call()


@pytest.mark.only("float32")
def test_a_law_that_lacks_a_part_is_told_so():
    @js.extend.pytree
    class Unfinished(js.Law):
        n: jax.Array
        p: jax.Array

        def member_support(self):
            return 0, self.n

    with pytest.raises(TypeError, match="broadcast them"):
        Unfinished(3, jnp.ones(2)).mean()
    with pytest.raises(NotImplementedError, match="member_log_mass"):
        Unfinished(3, 0.5).pmf(0)


@pytest.mark.only("float32")
def test_the_suite_fails_a_wrong_law():
    suite = js.testing.Conformance(lambda t: js.table([1 - 1.05 * t, 1.05 * t]), lambda t: [1 - t, t], range(2))
    for check in (suite.check_plain_calls, suite.check_draws, suite.check_transformations, suite.check_batches):
        with pytest.raises(AssertionError):
            check()
    with pytest.raises(AssertionError, match="support"):
        js.testing.Conformance(
            lambda t: js.table([1 - t, t, 1e-9]), lambda t: [1 - t, t, 0], range(3)
        ).check_quantiles()


@pytest.mark.only("float32")
def test_learners_and_rules_from_outside_are_read_afresh():
    class Guess(js.learners.Learner):
        def fit_histogram(self, key, data):
            return js.table(jnp.stack([1 - self.heads, self.heads]))

        def domain(self):
            return 0, 1

    class Named(js.rules.Rule):
        def eligible(self, scores):
            return jnp.arange(2) == self.index

    learner, rule, coins = Guess(), Named(), js.table([[0.5, 0.5], [0.25, 0.75]])
    for learner.heads, rule.index in ((0.5, 0), (0.75, 1)):
        assert js.learn([0, 1], learner).law.mean() == learner.heads
        assert js.run_trials(KEY, coins[0], learner, samples=5, trials=1).errors[0] == learner.heads - 0.5
        assert js.select(coins, [0, 1], rule).index == rule.index
        fit = js.learn(range(4), js.learners.SparseOrHeavy(2, 0.5, rule=rule))
        assert fit.choice == rule.index
    with pytest.raises(ValueError, match="hold 2"):
        js.learn([2], learner)
