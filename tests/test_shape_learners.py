"""Monotone and unimodal laws."""

import numpy as np
import pytest
from oracles import KEY, approx, pick
from scipy import optimize

import jsiirv as js
from jsiirv.learners import Birge, Monotone, Unimodal, UnimodalBuckets
from jsiirv.learners.birge import bucket_ends

X = np.arange(200)


def random_counts():
    """Noise, trends both ways, sparse rows, and a spike at the end that pools one cell at a time."""
    rng = np.random.default_rng(0)
    rates = rng.choice([0.05, 1, 1e5], (60, 1)) * np.exp(rng.normal(0, 0.02, (60, 1)) * (X - 100))
    counts = rng.poisson(rates) + (X == 77)
    counts[0], counts[1] = np.r_[199 - X[:-1], 10**5], 12_345
    return counts


def fitted(counts, learner):
    return np.asarray(js.learn(js.histogram(X, counts), learner).law.pmf(X[:, None])).T


@pytest.mark.parametrize("learner", [Monotone(0), Monotone(increasing=True, high=199)], ids=repr)
def test_monotone_is_isotonic_regression(learner):
    counts = random_counts()
    expected = [optimize.isotonic_regression(row / row.sum(), increasing=learner.increasing).x for row in counts]
    np.testing.assert_allclose(fitted(counts, learner), expected, rtol=pick(1e-5, 1e-12))


def test_unimodal_has_the_shape_on_any_data():
    for row in fitted(random_counts(), Unimodal()):
        steps = np.diff(row) / row.max()
        assert steps[: row.argmax()].min(initial=0) > -1e-6
        assert steps[row.argmax() :].max(initial=0) < 1e-6
        assert row.sum() == approx(1)


def test_unimodal_has_no_spike_on_sparse_data():
    samples = np.random.default_rng(1).normal(0, 1e8, (100, 300)).round()
    law = js.learn(samples, Unimodal()).law
    peaks = np.max(law.masses / np.maximum(np.diff(law.edges), 1), axis=1) * 1e8 * np.sqrt(2 * np.pi)
    assert np.median(peaks) < 1.3
    assert np.mean(peaks < 2.5) >= 0.95


def test_the_buckets_are_those_of_the_notes():
    assert bucket_ends(0.5, 100).tolist() == [0, 1, 2, 3, 5, 8, 12, 18, 27, 41, 62, 93, 100]
    assert [len(bucket_ends(eps, 10**6)) - 1 for eps in (0.1, 0.01)] == [127, 984]
    assert {170, 187} <= set(bucket_ends(0.1, 1000).tolist())


def test_birge_meets_its_error_on_a_billion_points():
    # Even mass on every scale is the hardest to learn, and a short flat law the hardest to flatten.
    edges = np.r_[0, 2 ** np.arange(30)]
    targets = js.flat([edges, np.minimum(edges, 1000)], [np.full(30, 1 / 30), np.diff(np.minimum(edges, 1000)) / 1000])
    for learner, target in [
        (Birge(0.2, 0, 10**9), targets),
        (Birge(0.2, -(10**9), 0, increasing=True), js.flat([-777, 1], [1])),
    ]:
        errors = js.run_trials(KEY, target, learner, samples=learner.samples_needed(), trials=32).errors
        assert errors.max() < 0.2


def test_unimodal_buckets_meet_their_error_and_keep_an_atom():
    learner = UnimodalBuckets(0.4, 0, 3000)
    masses = np.exp(-(((np.arange(3001) - 1234) / 200) ** 2))
    target = js.table(masses / masses.sum() / 2 + (np.arange(3001) == 1234) / 2)
    fit = js.learn(js.draw_histogram(KEY, target, learner.samples_needed(), 8), learner)
    assert js.tv(fit.law, target).max() < 0.1
    np.testing.assert_allclose(fit.law.pmf(1234), target.pmf(1234), atol=0.01)


def test_one_close_pair_is_no_mode():
    law = js.learn(np.r_[np.arange(199) * 500_000, 50_000_010], Unimodal()).law
    assert law.pmf(50_000_005) < 2e-8


@pytest.mark.only("float32")
def test_check_fit_keeps_its_level_for_a_shape():
    rng = np.random.default_rng(2)
    samples = np.vstack([rng.integers(0, 1000, (2000, 60)), rng.binomial(999, 0.5, 60)])
    pvalues = js.check_fit(KEY, Monotone(0), samples, draws=39).pvalue
    assert np.mean(pvalues[:-1] <= 0.101) < 0.115
    assert pvalues[-1] < 0.06


@pytest.mark.parametrize("increasing", [False, True])
def test_monotone_fits_to_very_long_histograms(increasing):
    rng, x, way = np.random.default_rng(0), np.arange(300_001), -1 if increasing else 1
    # Noise, a sparse row with empty ends, and a row whose tail is all corners.
    counts = np.stack([rng.poisson(30 - x / 2e4), rng.poisson(0.2 - x / 2e6), np.maximum(3000 - x, 0)])
    counts[1, :50] = counts[1, -9000:] = 0
    learner = Monotone(increasing=True, high=10**9) if increasing else Monotone(10**9)
    fit = js.learn(js.histogram(10**9 + way * x, counts), learner)
    expected = [optimize.isotonic_regression(row / row.sum(), increasing=False).x for row in counts]
    np.testing.assert_allclose(fit.law.pmf(10**9 + way * x[:, None]).T, expected, rtol=pick(1e-3, 1e-9))
