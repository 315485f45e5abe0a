"""Histograms, learners, selection and trials."""

from functools import partial

import jax
import numpy as np
import numpy_learners
import peers
from case import RNG, Case, close, same_mean
from scipy import optimize, stats

import jsiirv as js
from jsiirv.learners.birge import bucket_ends


def bell(cells):
    """The middle of a binomial law, four standard deviations each way."""
    probs = stats.binom.pmf(np.arange(cells) + cells**2 // 32 - cells // 2, cells**2 // 16, 0.5)
    return probs / probs.sum()


def trials(learner, peer, probs, samples, count, at_once=peers.TRIALS_PER_CHUNK):
    def ours():
        return js.run_trials(jax.random.key(0), js.table(probs), learner, samples=samples, trials=count).errors

    def check(ours, theirs):
        np.testing.assert_allclose(ours.mean(), theirs.mean(), rtol=0.01 if peer is numpy_learners.shares else 0.05)

    return Case(ours, partial(peers.trials, peer, probs, samples, count, at_once), "NumPy, 2 threads", check)


def empirical_trials(cells, samples):
    probs = RNG.dirichlet([5] * cells) if cells == 300 else bell(cells)
    count = 2**22 // 2 ** int(np.log2(cells))
    return trials(js.learners.Empirical(), numpy_learners.shares, probs, samples, count, count // 64)


def lattice_trials(learner, peer, at_once):
    probs = np.outer(bell(128), [2 / 3, 1 / 3]).ravel()
    return trials(learner, peer, probs, 10_000, 2048, at_once)


def birge_trials():
    probs, peer = 1 / np.arange(1, 4097), partial(numpy_learners.birge, bucket_ends(0.1, 4096).astype(int))
    return trials(js.learners.Birge(0.1, 0, 4095), peer, probs / probs.sum(), 10_000, 2048, 32)


def raw_samples(spread):
    samples = RNG.normal(0, spread, 10**7).round().astype(int)

    def check(fit, counted):
        np.testing.assert_allclose(fit.law.std(), np.sqrt(counted[0] ** 2 @ (counted[1] / 1e7)), rtol=1e-3)

    return Case(
        partial(js.learn, samples), partial(np.unique, samples, return_counts=True), "`numpy.unique` alone", check
    )


def drawn_histograms():
    probs = bell(256)

    def peer():
        return peers.in_threads(lambda seed: np.random.default_rng(seed).multinomial(5000, probs, 4096), range(2))

    return Case(
        lambda: js.draw_histogram(jax.random.key(0), js.table(probs), 5000, 8192).counts,
        peer,
        "NumPy, 2 threads",
        same_mean,
    )


def monotone(rows, cells):
    counts = RNG.poisson(np.linspace(30, 10, cells), (rows, cells))
    data = js.histogram(np.arange(cells), counts)

    def check(fit, expected):
        close(fit.law.pmf(np.arange(cells)[:, None]).T, expected)

    def peer():
        return [optimize.isotonic_regression(row / row.sum(), increasing=False).x for row in counts]

    return Case(partial(js.learn, data, js.learners.Monotone()), peer, "SciPy", check)


def selection():
    candidates, counts = RNG.dirichlet(np.ones(2000), 50), RNG.integers(1, 9, 2000)
    laws, data = js.table(candidates), js.histogram(np.arange(2000), counts)
    peer = partial(peers.minimum_distance, candidates, counts / counts.sum())
    return Case(lambda: js.select(laws, data).index, peer, "NumPy", close)


def power(number):
    return f"1e{round(np.log10(number))}"


GRID = [(cells, samples) for cells in (64, 256, 4096) for samples in (10**3, 10**4, 10**6, 10**8)]
CASES = {
    f"`Empirical` trials, {cells:,} cells, {power(samples)} samples": partial(empirical_trials, cells, samples)
    for cells, samples in [*GRID, (300, 10**5)]
} | {
    "`SparseOrHeavy(3, 0.1)` trials, 256 cells, 1e4 samples": partial(
        lattice_trials, js.learners.SparseOrHeavy(3, 0.1), partial(numpy_learners.sparse_or_heavy, 3, 0.1), 128
    ),
    "`Auto` trials, 256 cells, 1e4 samples": partial(lattice_trials, js.learners.Auto(), numpy_learners.auto, 64),
    "`Birge` trials, 4,096 cells, 1e4 samples": birge_trials,
    "`learn`, 1e7 samples, standard deviation 100": partial(raw_samples, 100),
    "`learn`, 1e7 samples, standard deviation 1e7": partial(raw_samples, 10**7),
    "`draw_histogram`, 8,192 of 256 cells": drawn_histograms,
    "`Monotone`, 1e6 cells": partial(monotone, 1, 10**6),
    "`Monotone`, 2,000 histograms of 100 cells": partial(monotone, 2000, 100),
    "`select`, 50 tables of 2,000 cells": selection,
}
