"""Whole simulation studies, beside the same study in vectorised NumPy. Three are the examples' own functions."""

import runpy
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpy_learners
import peers
from case import RNG, Case, bell, same_mean
from scipy import special, stats
from trial_cases import PEER, same_mean_error

import jsiirv as js
from jsiirv.learners.birge import bucket_ends

INFERENCE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "inference.py"))
KEY = jax.random.key


def same_rate(ours, theirs):
    np.testing.assert_allclose(ours.estimate, np.mean(theirs), atol=5 * 2**0.5 * float(ours.standard_error) + 1e-3)


def two_sample_test():
    fair, other = (stats.binom.pmf(np.arange(21), 20, chance) for chance in (0.5, 0.55))

    def pearson(a, b):
        return np.sum((a - b) ** 2 / np.maximum(a + b, 1), axis=-1)

    def chunk(seed):
        rng = np.random.default_rng(seed)
        a, b = rng.multinomial(200, fair, 50), rng.multinomial(200, other, 50)
        pooled = rng.multinomial(200, (a + b) / 400, (2, 99, 50))
        return np.sum(pearson(*pooled) >= pearson(a, b), axis=0) < 5

    return Case(
        partial(INFERENCE["two_sample_test"], 0.55), partial(peers.in_threads, chunk, range(40)), PEER, same_rate
    )


def coverage_of_bound():
    refit = partial(numpy_learners.birge, bucket_ends(0.2, 64).astype(int), None)
    (truth,) = refit(np.arange(64, 0, -1)[None])

    def distances(counts):
        gaps = refit(counts) - counts / 1000
        return np.stack([abs(gaps.cumsum(axis=1)).max(axis=1), abs(gaps).sum(axis=1) / 2])

    def chunk(seed):
        rng = np.random.default_rng(seed)
        counts = rng.multinomial(1000, truth, 10)
        fits = refit(counts)
        drawn = rng.multinomial(1000, fits, (99, 10))
        rows = distances(np.concatenate([counts[None], drawn]).reshape(-1, 64)).reshape(2, 100, 10)
        closer = rows.argsort(axis=1).argsort(axis=1).max(axis=0)
        holds = abs((fits - truth).cumsum(axis=1)).max(axis=1) <= rows[0, 0] + np.sqrt(np.log(40) / 2000)
        return np.column_stack([holds, np.mean(closer >= closer[0], axis=0) <= 0.05])

    def check(ours, theirs):
        for rate, outcomes in zip(ours, theirs.T, strict=True):
            same_rate(rate, outcomes)

    return Case(INFERENCE["coverage_of_bound"], partial(peers.in_threads, chunk, range(100)), PEER, check)


def bootstrap_of_quantile():
    counts = RNG.multinomial(2000, np.arange(200, 0, -1) / 20_100)

    def chunk(seed):
        fits = numpy_learners.monotone(None, np.random.default_rng(seed).multinomial(2000, counts / 2000, 250))
        return np.sum(fits.cumsum(axis=1) < 0.9, axis=1)

    def peer():
        return np.quantile(peers.in_threads(chunk, range(40)), [0.025, 0.975])

    ours = partial(INFERENCE["bootstrap_of_quantile"], js.histogram(np.arange(200), counts), 10_000)
    return Case(ours, peer, PEER, partial(np.testing.assert_allclose, atol=1))


def five_measures():
    """The study of examples/study.py, less the estimator that runs on the host, which both sides would share."""
    target = js.poisson_binomial([0.05, 0.05], weights=[1, 3], counts=[270, 30]).table()
    probs, sizes, x = np.asarray(target.pmf(np.arange(80)), float), [100, 1000, 10_000], np.arange(80)
    probs = probs / probs.sum()

    def normal_fit(key, data):
        return js.discretized_normal(data.law().mean(), data.law().var())

    def measures(trial):
        fitted, true = (law.cdf(jnp.arange(80)) for law in (trial.fit.law, trial.target))
        found = abs(fitted - true).max(), trial.fit.law.mean(), fitted[30], jnp.sum(fitted < 0.9)
        return dict(zip("abcd", found, strict=True))

    def ours():
        learners = {"histogram": js.learners.Empirical(), "normal": normal_fit, "Auto": js.learners.Auto()}
        return js.sweep(KEY(0), {"t": target}, learners, samples=sizes, trials=1000, record=measures).errors

    def by_moments(rng, counts):
        mean, variance = numpy_learners.moments(counts)
        return np.diff(special.ndtr((np.arange(81) - 0.5 - mean) / np.sqrt(variance)))

    def chunk(job):
        counts, rows = np.random.default_rng(job).multinomial(job[0], probs, 125), []
        for learner in (numpy_learners.shares, by_moments, numpy_learners.auto):
            fitted = (masses := learner(None, counts)).cumsum(axis=1)
            tv, kolmogorov = np.maximum(probs - masses, 0).sum(axis=1), abs(fitted - probs.cumsum()).max(axis=1)
            rows.append([tv, kolmogorov, masses @ x, fitted[:, 30], np.sum(fitted < 0.9, axis=1)])
        return np.transpose(rows, (2, 0, 1))

    def check(ours, theirs):
        np.testing.assert_allclose(ours.mean(axis=-1)[0].T, theirs[..., 0].reshape(3, -1, 3).mean(axis=1), rtol=0.1)

    return Case(
        ours, partial(peers.in_threads, chunk, [(size, part) for size in sizes for part in range(8)]), PEER, check
    )


def many_targets(wrap):
    probs = RNG.dirichlet(20 * 64 * bell(64) + 1, 500)
    ours = wrap(lambda probs: js.run_trials(KEY(0), js.table(probs), js.learners.Empirical(), samples=1000, trials=100))

    def chunk(first):
        rows = probs[first : first + 10]
        return abs(np.random.default_rng(first).multinomial(1000, rows, (100, 10)) / 1000 - rows).sum(axis=-1) / 2

    return Case(
        lambda: ours(probs).errors, partial(peers.in_threads, chunk, range(0, 500, 10)), PEER, same_mean_error(0.01)
    )


def random_targets():
    def target(key):
        weights = jax.random.exponential(key, (64,))
        return js.table(weights / weights.sum())

    def chunk(seed):
        rng = np.random.default_rng(seed)
        weights = rng.standard_exponential((512, 64))
        probs = weights / weights.sum(axis=1, keepdims=True)
        return abs(rng.multinomial(1000, probs) / 1000 - probs).sum(axis=1) / 2

    ours = partial(js.run_trials, KEY(0), target, js.learners.Empirical(), samples=1000, trials=32_768)
    return Case(lambda: ours().errors, partial(peers.in_threads, chunk, range(64)), PEER, same_mean)


CASES = {
    "Study: three learners, five measures, three sizes": five_measures,
    "Study: power of a two-sample test": two_sample_test,
    "Study: coverage and size of `check_fit`": coverage_of_bound,
    "Study: bootstrap of a fitted quantile": bootstrap_of_quantile,
    "Study: 500 targets, 100 trials each": partial(many_targets, lambda call: call),
    "Study: 500 targets, 100 trials each, `jit`": partial(many_targets, jax.jit),
    "Study: a random target in each trial": random_targets,
}
