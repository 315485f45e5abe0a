"""Four questions about a method, each answered by simulating it."""

import jax
import jax.numpy as jnp

import jsiirv as js

KEY = jax.random.key(0)


def two_sample_test(chance, trials=2000):
    """How often Pearson's statistic, with a bootstrap p-value, tells 200 totals of 20 coins from 200 at this chance."""
    fair, other = js.poisson_binomial(jnp.full(20, 0.5)), js.poisson_binomial(jnp.full(20, chance))

    def pearson(a, b):
        return jnp.sum((a - b) ** 2 / jnp.maximum(a + b, 1), axis=-1)

    def rejects(key):
        first, second, again = jax.random.split(key, 3)
        a, b = js.draw_histogram(first, fair, 200).dense(0, 21), js.draw_histogram(second, other, 200).dense(0, 21)
        pooled = js.draw_histogram(again, js.table((a + b) / 400), 200, (2, 99)).counts
        return jnp.sum(pearson(*pooled) >= pearson(a, b)) < 5

    return js.estimate(js.simulate(KEY, rejects, trials=trials))


def coverage_of_bound(trials=1000):
    """How often the 95% bound of `check_fit` holds, and how often its test rejects a true model at the 5% level."""
    learner = js.learners.Birge(0.2, 0, 63)
    truth = js.learn(js.histogram(jnp.arange(64), jnp.arange(64, 0, -1)), learner).law

    def outcome(key):
        data_key, check_key = jax.random.split(key)
        check = js.check_fit(check_key, learner, js.draw_histogram(data_key, truth, 1000), draws=99)
        return js.kolmogorov(check.fit.law, truth) <= check.bound, check.pvalue <= 0.05

    return tuple(map(js.estimate, js.simulate(KEY, outcome, trials=trials)))


def bootstrap_of_quantile(data, trials=1000):
    """A 95% interval for the 90th percentile of a falling law, from fits to resamples of the data."""

    def refitted(key):
        again = js.draw_histogram(key, data.law(), data.total)
        return js.learn(again, js.learners.Monotone(0)).law.ppf(0.9)

    return jnp.quantile(js.simulate(KEY, refitted, trials=trials), jnp.array([0.025, 0.975]), method="nearest")


def squared_errors_on_a_die(samples=10_000, trials=20_000):
    """Jankowski and Wellner, "Estimation of a discrete monotone distribution", give the limits 0.833 and 0.242."""

    def scaled(law, target):
        return samples * jnp.sum((law.pmf(jnp.arange(6)) - 1 / 6) ** 2)

    learners = {"histogram": js.learners.Empirical(), "Grenander": js.learners.Monotone(0)}
    grid = js.sweep(KEY, {"die": js.table([1 / 6] * 6)}, learners, samples=[samples], trials=trials, metric=scaled)
    return {name: js.estimate(grid["die", name, samples].errors) for name in learners}


if __name__ == "__main__":
    print(f"The two-sample test has size {two_sample_test(0.5)}")
    print(f"Against a chance of 0.55 it has power {two_sample_test(0.55)}")
    print("The bound has coverage {}\nThe test of fit has size {}".format(*coverage_of_bound()))
    truth = js.table(jnp.arange(200, 0, -1) / 20_100)
    low, high = bootstrap_of_quantile(js.histogram(truth.sample(KEY, 2000)))
    print(f"The 90th percentile is truly {truth.ppf(0.9)}; the interval runs from {low:.0f} to {high:.0f}")
    for name, found in squared_errors_on_a_die().items():
        print(f"Samples times squared error, {name}: {found}")
