"""Histograms, single fits and selection."""

from functools import partial

import jax
import numpy as np
import peers
from case import RNG, Case, bell, close, same_mean
from scipy import optimize

import jsiirv as js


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


def many_histograms():
    samples = RNG.normal(0, 30, (1000, 5000)).round().astype(int)

    def check(ours, theirs):
        close(np.max(ours.counts, axis=1), [counts.max() for _, counts in theirs])

    return Case(
        partial(js.histogram, samples),
        lambda: [np.unique(row, return_counts=True) for row in samples],
        "`numpy.unique` in a loop",
        check,
    )


CASES = {
    "`histogram`, 1,000 of 5,000 samples": many_histograms,
    "`draw_histogram`, 8,192 of 256 cells": drawn_histograms,
    "`learn`, 1e7 samples, standard deviation 100": partial(raw_samples, 100),
    "`learn`, 1e7 samples, standard deviation 1e7": partial(raw_samples, 10**7),
    "`Monotone`, 1e6 cells": partial(monotone, 1, 10**6),
    "`Monotone`, 2,000 histograms of 100 cells": partial(monotone, 2000, 100),
    "`select`, 50 tables of 2,000 cells": selection,
}
