"""Batched trials and their intervals."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx, compilations, pick
from scipy import stats

import jsiirv as js
from jsiirv._xla.thread_pool import waits_in_pool

EMPIRICAL = js.learners.Empirical()
PROBS = np.random.default_rng(0).dirichlet(np.ones(40))


@pytest.mark.parametrize("samples", [3, 2000])
def test_the_mean_error_is_that_of_binomial_counts(samples):
    errors = js.run_trials(KEY, js.table(PROBS, -5), EMPIRICAL, samples=samples, trials=20_000).errors
    count = np.arange(samples + 1)[:, None]
    expected = np.sum(stats.binom.pmf(count, samples, PROBS) * abs(count / samples - PROBS)) / 2
    assert stats.ttest_1samp(np.asarray(errors, float), expected).pvalue > 1e-4


def test_draws_depend_on_neither_the_chunk_nor_the_number_of_trials():
    def run(**options):
        return js.run_trials(KEY, js.table(PROBS), EMPIRICAL, samples=2000, **options).errors

    whole = run(trials=101)
    assert len(np.unique(whole)) > 95
    np.testing.assert_allclose(run(trials=50, chunk=7), whole[:50], rtol=pick(1e-5, 1e-12))


def test_traced_targets_with_one_bad_member():
    def run(p):
        return js.run_trials(KEY, js.poisson_binomial(p), EMPIRICAL, samples=50, trials=64)

    result = jax.jit(run)(jnp.array([[0.5, 0.5], [1.5, 0.5], [1, 1]]))
    assert result.errors.shape == (3, 64)
    assert result.status[:, 0].tolist() == [js.Status.OK, js.Status.BAD_TARGET, js.Status.OK]
    assert result.success_rate(0.5).estimate.tolist() == [1, 0, 1]
    # A sure target is learnt exactly, but for one rounding: the compiler may multiply by 1 / 50 and fuse it.
    assert (result.errors[2] < np.finfo(result.errors.dtype).eps).all()


def test_a_failed_trial_is_counted_and_spoils_no_other():
    def fails_on_odd_counts(key, data):
        return js.table(jnp.where(data.counts[0] % 2, -1.0, data.counts / data.total))

    result = js.run_trials(KEY, js.table([0.5, 0.5]), fails_on_odd_counts, samples=40, trials=1000)
    failed = np.asarray(result.status) == js.Status.NOT_A_NUMBER
    assert 400 < failed.sum() < 600
    assert (np.isnan(result.errors) == failed).all()
    assert result.success_rate(1).estimate == approx(1 - failed.mean())


def test_another_metric():
    def mean_gap(law, target):
        return law.mean() - target.mean()

    result = js.run_trials(KEY, js.discretized_normal(5, 100), EMPIRICAL, samples=400, trials=2000, metric=mean_gap)
    assert stats.kstest(np.asarray(result.errors, float), stats.norm(0, np.sqrt(100.08 / 400)).cdf).pvalue > 1e-4


@pytest.mark.parametrize("trials", [1, 20, 10**6])
def test_the_interval_is_clopper_and_pearsons(trials):
    result = js.Trials(jnp.arange(trials) + 0.5, jnp.zeros(trials, int))
    successes = np.unique([0, 1, trials // 3, trials - 1, trials])
    rate = result.success_rate(successes, confidence=0.99)
    low, high = (
        stats.beta.ppf(0.005, successes, trials - successes + 1),
        stats.beta.isf(0.005, successes + 1, trials - successes),
    )
    expected = np.column_stack([np.nan_to_num(low, nan=0), np.nan_to_num(high, nan=1)])
    np.testing.assert_allclose(rate.estimate, successes / trials, rtol=1e-6)
    np.testing.assert_allclose(np.stack([rate.low, rate.high], axis=1), expected, rtol=pick(1e-5, 1e-9))


def test_a_learner_object_is_read_afresh():
    @dataclasses.dataclass
    class Guess:
        heads: float

        def __call__(self, key, data):
            return js.table([1 - self.heads, self.heads])

    learner = Guess(0.5)
    for heads in (0.5, 0.75):
        learner.heads = heads
        errors = js.run_trials(KEY, js.table([0.5, 0.5]), learner, samples=10, trials=2).errors
        assert errors.tolist() == [learner.heads - 0.5] * 2


@pytest.mark.only("float32")
def test_the_default_chunk_allows_for_the_learners_own_arrays():
    def run(key):
        return js.run_trials(key, js.table(PROBS), js.learners.SparseOrHeavy(16, 0.1), samples=100, trials=512)

    assert jax.jit(run).lower(KEY).compile().memory_analysis().temp_size_in_bytes < 1e8


def test_an_empty_batch_of_targets():
    assert js.run_trials(KEY, js.table(np.ones((0, 1))), EMPIRICAL, samples=5, trials=3).errors.shape == (0, 3)


@pytest.mark.only("float32")
def test_programs_that_wait_inside_the_thread_pool_run_one_at_a_time():
    for function, waits in ((jnp.fft.rfft, True), (jnp.linalg.inv, True), (jnp.linalg.eigh, True), (jnp.sort, False)):
        assert waits_in_pool(jax.make_jaxpr(jax.jit(function))(jnp.eye(4)).jaxpr) == waits


def test_a_function_is_read_afresh_and_compiled_once():
    def learner(key, data):
        return js.table(jnp.stack([1 - heads, heads]) + 0 * data.counts)

    def errors():
        def metric(law, target):
            return factors[0] * jax.nn.relu(js.tv(law, target))

        coin = js.table([0.5, 0.5])
        grid = js.sweep(KEY, {"t": coin}, {"l": learner}, samples=[10], trials=2, metric=metric)
        result = js.run_trials(KEY, coin, learner, samples=10, trials=2, metric=metric)
        return np.append(result.errors, grid.errors).tolist()

    heads, factors = 0.5, np.ones(2)
    assert errors() == [0] * 4
    with compilations() as compiled:
        for heads in (0.75, 1.0):
            factors[0] += 1
            assert errors() == [factors[0] * (heads - 0.5)] * 4
    assert not compiled


def test_a_number_inside_a_loop_or_a_derivative_rule_is_read_afresh():
    def error(weight):
        @jax.custom_jvp
        def sloped(x):
            return x

        sloped.defjvp(lambda primals, tangents: (primals[0], slope * tangents[0]))

        def metric(law, target):
            return jax.lax.fori_loop(0, 2, lambda _, total: total + step, sloped(weight))

        return js.run_trials(KEY, js.table([1.0]), EMPIRICAL, samples=1, trials=1, metric=metric).errors[0]

    for step, slope in ((1.0, 3.0), (1.0, 4.0), (2.0, 4.0)):
        assert (error(0.0), jax.grad(error)(0.0)) == (2 * step, slope)


@pytest.mark.only("float32")
def test_check_fit_and_a_batch_of_fits_read_a_function_afresh():
    def learner(key, data):
        return js.table(jnp.stack([1 - heads, heads]) + 0 * data.total)

    data = js.histogram([0, 1], [[50, 50], [90, 10]])
    for heads, likely in ((0.5, [True, False]), (0.1, [False, True])):
        check = js.check_fit(KEY, learner, data, draws=99)
        assert (check.pvalue > 0.05).tolist() == likely
        np.testing.assert_allclose(check.fit.law.mean(), heads, rtol=1e-6)


@pytest.mark.only("float32")
@pytest.mark.parametrize("wrap", [lambda call: call, jax.jit], ids=["plain", "jit"])
def test_the_members_of_a_target_draw_independently_unless_paired(wrap):
    def run(probs, paired=False):
        return js.run_trials(KEY, js.table(probs), EMPIRICAL, samples=200, trials=100, paired=paired).errors

    members = np.tile(PROBS, (60, 1))
    errors = np.asarray(wrap(run)(members), float)
    # If the members are independent, their mean in each trial varies 60 times less than one of them does.
    assert 0.6 < 60 * errors.mean(axis=0).var() / errors.var() < 1.5
    paired = wrap(functools.partial(run, paired=True))(members)
    np.testing.assert_array_equal(paired, np.broadcast_to(errors[0], paired.shape))
