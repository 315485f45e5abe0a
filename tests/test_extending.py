"""Laws, learners and rules from outside the package."""

import pickle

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

    class Undecorated(Geometric):
        pass

    with pytest.raises(TypeError, match="pytree above"):
        Undecorated(0.5).mean()
    with pytest.raises(ValueError, match="formulas of Geometric give NaN"):
        Geometric(-0.5).pmf(0)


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


@js.extend.pytree
class Point(js.Law):
    at: jax.Array

    def member_log_mass(self, x):
        return jnp.zeros(x.shape)

    def member_support(self):
        return self.at, self.at

    def member_bulk(self):
        return self.at + 0.0, self.at + 0.0


@js.extend.pytree
class ZeroInflated(js.Law):
    share: jax.Array
    law: js.Law
    total: float = js.extend.static(default=1.0)

    def member_log_mass(self, x):
        return jnp.log(self.total * (self.share * (x == 0) + (1 - self.share) * jnp.exp(self.law.member_log_mass(x))))

    def member_support(self):
        return 0, self.law.member_support()[1]


def test_a_law_that_holds_a_law_and_one_whose_masses_miss_1():
    coin = js.table([0.5, 0.5], 1)
    assert ZeroInflated(0.25, coin).mean() == approx(1.125)
    short = ZeroInflated(0.25, coin, total=0.9)
    for call in (short.var, lambda: short.cdf(1), lambda: short.sample(KEY)):
        with pytest.raises(ValueError, match=r"masses of ZeroInflated add to 0.[89]"):
            call()
    assert np.isnan(jax.jit(lambda share: ZeroInflated(share, coin, total=0.9).mean())(0.25))


def test_parameters_as_users_hold_them():
    for p in ([0.25, 0.5], np.array([0.25, 0.5]), np.array([0.25, 0.5], np.float32)):
        np.testing.assert_allclose(
            jax.jit((2 * Geometric(p)).__add__)(1).pmf(3), [0.1875, 0.25], rtol=pick(1e-6, 1e-14)
        )
    stored = pickle.dumps(Point(7))
    assert pickle.loads(stored).table().offset == 7
    with jax.enable_x64(not jax.config.jax_enable_x64), pytest.raises(ValueError, match="jax_enable_x64"):
        pickle.loads(stored)


def test_a_law_with_no_float_is_still_marked_by_bad_traced_input():
    np.testing.assert_array_equal(jax.jit(lambda shift: (Point(3) + shift).mean())(np.array([1, 1.5])), [4, np.nan])


def test_a_default_that_is_too_costly_is_refused_beside_overrides():
    @js.extend.pytree
    class WithTails(Geometric):
        def member_tails(self, depth):
            def tails(x):
                above = js.extend.Scaled.from_log(jnp.maximum(x + 1, 0) * jnp.log1p(-self.p))
                return js.extend.Scaled.plain(1 - above.value()), above

            return tails

    assert WithTails(5e-6).sf(200_000) == approx(np.exp(-1), rel=1e-5)
    with pytest.raises(ValueError, match="coarser unit"):
        WithTails(5e-6).stop_loss(10)


@pytest.mark.only("float32")
def test_a_rule_must_give_one_answer_for_each_candidate():
    class Careless(js.rules.Rule):
        def eligible(self, scores):
            return scores.gaps() < 0.1

    with pytest.raises(ValueError, match="one boolean for each"):
        js.select(js.table([[1, 0], [0, 1]]), [0], Careless())
