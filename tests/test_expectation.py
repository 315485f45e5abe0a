"""Gradients of the expected error, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx
from scipy import stats

import jsiirv as js

pytestmark = pytest.mark.only("float32")
EMPIRICAL = js.learners.Empirical()


def histogram_error(probs, samples):
    count = np.arange(samples + 1)[:, None]
    return np.sum(stats.binom.pmf(count, samples, probs) * abs(count / samples - probs)) / 2


def slopes(error, at, repeats=24):
    """Independent estimates of the derivative."""
    return np.asarray(jax.jit(jax.vmap(jax.grad(error, 1), (0, None)))(jax.random.split(KEY, repeats), at), float)


def assert_unbiased(estimates, truth, *, noise):
    assert abs(estimates.mean() - truth) < 3.5 * estimates.std() / len(estimates) ** 0.5 + 1e-5 * abs(truth)
    assert estimates.std() < noise * abs(truth)


@pytest.mark.parametrize(("terms", "noise"), [(5, 0.1), (60, 1.5)], ids=["moves", "score"])
def test_the_gradient_in_a_sums_probability(terms, noise):
    def error(key, p):
        return js.expected_error(key, js.poisson_binomial(jnp.full(terms, p)), EMPIRICAL, samples=200, trials=3000)

    def exact(p):
        return histogram_error(stats.binom.pmf(np.arange(terms + 1), terms, p), 200)

    assert_unbiased(slopes(error, 0.11), (exact(0.11 + 1e-7) - exact(0.11 - 1e-7)) / 2e-7, noise=noise)


@pytest.mark.parametrize("cells", [3, 40])
def test_the_gradient_at_a_probability_of_zero(cells):
    def probs(t):
        return np.r_[np.full(cells - 1, (1 - t) / (cells - 1)), t]

    def error(key, t):
        target = js.table(jnp.append(jnp.full(cells - 1, (1 - t) / (cells - 1)), t))
        return js.expected_error(key, target, EMPIRICAL, samples=9, trials=2000)

    truth = (histogram_error(probs(1e-8), 9) - histogram_error(probs(0), 9)) / 1e-8
    assert_unbiased(slopes(error, 0.0), truth, noise=0.2)


def test_gradients_in_the_learner_and_in_a_law_without_a_table():
    def error(key, both):
        def shrunken_mean(key, data):
            return js.discretized_normal(both[0] * jnp.sum(data.values * data.counts) / data.total, 100)

        def squared(law, target):
            return (law.mean() - target.mean()) ** 2

        target = js.discretized_normal(both[1], 400)
        return js.expected_error(key, target, shrunken_mean, samples=4, trials=20_000, metric=squared)

    # The error is s**2 * variance / 4 + (1 - s)**2 * mean**2.
    estimates = slopes(error, jnp.array([0.5, 30]))
    assert_unbiased(estimates[:, 0], (400 + 1 / 12) / 4 - 900, noise=0.1)
    assert_unbiased(estimates[:, 1], 15, noise=0.2)


@pytest.mark.only("float64")
def test_a_plain_gradient_in_a_learner_matches_differences():
    def error(weight):
        def learner(key, data):
            return js.table((data.counts + weight) / (data.total + 2 * weight))

        def squared(law, target):
            return (law.pmf(1) - 0.3) ** 2

        return js.expected_error(KEY, js.table([0.7, 0.3]), learner, samples=10, trials=500, metric=squared, chunk=64)

    assert jax.grad(error)(0.5) == approx(float(error(0.51) - error(0.49)) / 0.02, rel=2e-3)


def test_the_gradient_at_ten_coins_that_never_fall():
    def error(p):
        return js.expected_error(KEY, js.poisson_binomial(jnp.full(10, p)), EMPIRICAL, samples=100, trials=50)

    assert jax.grad(error)(0.0) == approx(20, rel=1e-5)


def test_the_gradient_at_a_mass_of_zero_where_samples_are_drawn_singly():
    def error(key, t):
        target = js.flat([0, 1, 1000, 3000], [1 - t, 0, t])
        return js.expected_error(key, target, EMPIRICAL, samples=4, trials=2000, metric=lambda law, _: law.mean())

    assert_unbiased(slopes(error, 0.0), 1999.5, noise=0.1)


def test_derivatives_that_would_be_biased_are_refused():
    def run(driver, p):
        return driver(KEY, js.table([1 - p, p]), EMPIRICAL, samples=10, trials=4)

    for transform in (jax.grad, lambda function: jax.jacfwd(jax.jit(function))):
        with pytest.raises(TypeError, match="expected_error"):
            transform(lambda p: run(js.run_trials, p).errors.mean())(0.1)
    with pytest.raises(TypeError, match="only in its first"):
        jax.hessian(lambda p: run(js.expected_error, p))(0.1)
    assert jax.grad(lambda p: p * run(js.run_trials, jax.lax.stop_gradient(p)).errors.size)(0.1) == 4
