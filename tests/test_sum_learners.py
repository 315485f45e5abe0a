"""The accuracy of `Auto`, `Fourier` and `PoissonBinomial`, against estimates written in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx, convolved, pick
from scipy import special, stats

import jsiirv as js
from jsiirv.laws.families.curve import Curve
from jsiirv.laws.families.floored_poisson import FlooredPoisson
from jsiirv.learners import Auto, Fourier, PoissonBinomial

X = np.arange(512)


def drawn(weights, samples):
    probs = np.pad(weights, (0, len(X) - len(weights))) / np.sum(weights)
    return probs, np.random.default_rng(0).multinomial(samples, probs, 48)


def error(estimates, probs):
    return np.mean(abs(estimates - probs).sum(axis=1) + abs(1 - estimates.sum(axis=1))) / 2


def learnt(counts, learner):
    fit = js.learn(js.histogram(X, counts), learner)
    return fit, np.asarray(fit.law.pmf(X[:, None]), float).T


def over_the_histogram(weights, samples, learner):
    probs, counts = drawn(weights, samples)
    return error(learnt(counts, learner)[1], probs) / error(counts / samples, probs)


LATTICE = convolved([[0.5, 0.5], [0.7, 0.3]], [[0, 5], [0, 2]], [100, 2])[1]


def test_auto_finds_the_stride_and_says_so():
    probs, counts = drawn(LATTICE, 10_000)
    fit, masses = learnt(counts, Auto())
    assert (fit.stride == 5).all()
    # Only the floor, a tenth of a sample, is off the lattice.
    assert masses[:, np.isin(X % 5, [1, 3])].sum(axis=1).max() < 0.1 / 10_000
    assert error(masses, probs) < 0.35 * error(counts / 10_000, probs)
    assert repr(fit[0]).startswith("Fit(a normal curve")
    assert ", stride 5, mean 25" in repr(fit[0])


def test_auto_is_nearly_as_good_as_the_normal_fit_to_a_normal():
    probs, counts = drawn(stats.norm.pdf(X, 250, 30), 5000)
    mean = counts @ X[:, None] / 5000
    spread = np.sqrt(np.sum(counts * (X - mean) ** 2, axis=1, keepdims=True) / 5000)
    assert error(learnt(counts, Auto())[1], probs) < 1.15 * error(stats.norm.pdf(X, mean, spread), probs)


NOT_SUMS = {
    "over-dispersed": (stats.nbinom.pmf(X, 2, 0.03), 0.5),
    "two humps": (stats.norm.pdf(X, 100, 20) + stats.norm.pdf(X, 350, 40), 0.5),
    "heavy tail": (1 / (X + 1), 0.4),
    "a spike": (stats.norm.pdf(X, 250, 50) + 0.1 * (X == 260), 0.4),
    "a comb of no stride": (stats.norm.pdf(X, 250, 50) * np.random.default_rng(1).exponential(size=512), 1.05),
    "a stride too long": (stats.norm.pdf(X, 250, 50) * (X % 67 == 0), 1.05),
}


@pytest.mark.parametrize(("weights", "most"), NOT_SUMS.values(), ids=NOT_SUMS)
def test_auto_is_consistent_on_what_is_no_sum(weights, most):
    assert over_the_histogram(weights, 3000, Auto()) < most
    assert over_the_histogram(weights, 10**9, Auto()) < 1.05


def test_auto_learns_a_huge_sum_as_well_as_a_small_one():
    terms = pick(10**8, 10**14)
    rng = np.random.default_rng(2)
    samples = 3 * rng.binomial(terms, 0.5, 10_000) + rng.binomial(1, 0.2, 10_000)
    fit = js.learn(np.r_[samples, -(10**9)])
    x = (3 * (terms // 2 + np.linspace(-6, 6, 1001) * np.sqrt(terms) / 2).round()).astype(int)[:, None] + np.arange(3)
    truth = stats.binom.pmf(x // 3, terms, 0.5) * [0.8, 0.2, 0]
    assert np.abs(fit.law.pmf(x) - truth).sum() / truth.sum() / 2 < 0.015
    assert fit.law.pmf(-(10**9)) == approx(1 / 10_001, rel=1e-3)


def test_a_learnt_curve_is_compared_exactly_however_wide():
    fit = js.learn(np.random.default_rng(3).integers(0, 2 * 10**9, 60) // 2 * 2)
    target = js.lattice(js.flat([0, 10**9], [1.0]), [1, 0])
    x = np.arange(0, 2 * 10**9, 10**4)
    sampled = 1 - np.minimum(np.asarray(fit.law.pmf(x), float), 1e-9).sum() * 10**4 / 2
    assert js.tv(fit.law, target) == approx(sampled, abs=1e-3)


def test_the_entropy_of_a_fit_with_an_outlier():
    law = js.learn(np.r_[np.random.default_rng(4).binomial(40, 0.5, 999), 2 * 10**9]).law
    assert law.entropy() == approx(special.entr(np.asarray(law.pmf(np.r_[: 2**18, 2 * 10**9]), float)).sum(), rel=1e-5)


def test_fourier_beats_the_histogram_on_a_lattice():
    assert over_the_histogram(LATTICE, 10_000, Fourier(6)) < 0.7


def test_fourier_fits_a_few_samples_of_which_some_lie_outside_its_window():
    # In float32 the first value is the least that a law may take, and no whole turn of the lattice holds it.
    fit = js.learn(js.histogram([-2147418111, 15, 69], [3, 4, 1]), Fourier(13))
    assert fit.status == js.Status.OK
    assert 0 < fit.law.cdf(0) < 1


def test_poisson_binomial_takes_the_better_of_its_two_candidates():
    learner = PoissonBinomial()
    assert over_the_histogram(stats.binom.pmf(X, 10**4, 0.02), 1000, learner) < 0.3
    assert over_the_histogram(stats.binom.pmf(X, 6, 0.5), 10**5, learner) == approx(1, rel=1e-3)


@pytest.mark.parametrize(
    "p",
    [[0.3] * 400, [0.005, 0.995] * 200, [0.02] * 5 + [0.9] * 3 + [1, 0] * 196],
    ids=["binomial", "two-sided", "narrow"],
)
def test_the_proper_fit_is_a_consistent_sum_of_that_many_terms(p):
    probs, counts = drawn(convolved(np.column_stack([1 - np.array(p), p]))[1], 10**6)
    fit, masses = learnt(counts, PoissonBinomial(400))
    assert repr(fit.law[0]) == "Sum(400 terms)"
    assert error(masses, probs) < 1.2 * error(counts / 10**6, probs)
    np.testing.assert_allclose(fit.law.mean(), counts @ X / 10**6, rtol=1e-5)


@pytest.mark.only("float32")
def test_check_fit_rejects_the_saxony_families():
    # Geissler (1889): boys in 6,115 families of 12.
    boys = js.histogram(range(13), [3, 24, 104, 286, 670, 1033, 1343, 1112, 829, 478, 181, 45, 7])
    check = js.check_fit(KEY, PoissonBinomial(12), boys, draws=199)
    assert check.pvalue == approx(1 / 200)
    assert "Kolmogorov" in repr(check)


def binomial_fit(key, data):
    chance = (data.values * data.counts).sum() / data.total / 12
    return js.table(special.comb(12, X[:13]) * chance ** X[:13] * (1 - chance) ** (12 - X[:13]))


@pytest.mark.only("float32")
def test_check_fit_is_calibrated_and_its_bounds_hold():
    truths = stats.binom.pmf(X[:13], 12, 0.4), stats.betabinom.pmf(X[:13], 12, 4, 6)
    counts = np.random.default_rng(5).multinomial(300, np.array(truths)[:, None], (2, 400))
    check = js.check_fit(KEY, binomial_fit, js.histogram(X[:13], counts), draws=99, confidence=0.8)
    for level in (0.05, 0.2, 0.5):
        assert stats.binomtest(int(np.sum(check.pvalue[0] <= level + 1e-6)), 400, level).pvalue > 0.005
    assert np.mean(check.pvalue[1] <= 0.05) > 0.9
    gaps = np.asarray(check.fit.law.probs) - np.array(truths)[:, None]
    assert np.mean(abs(gaps.cumsum(axis=-1)).max(axis=-1) <= check.bound) > 0.8
    assert (abs(gaps).sum(axis=-1) / 2 <= check.tv_bound).all()
    assert check.bound[0].max() < 0.15


def test_auto_keeps_improving_on_humps_far_apart():
    target = js.mixture([0.5, 0.5], js.discretized_normal([0, 10**9], 10**6))
    rng = np.random.default_rng(6)
    law = js.learn(rng.normal(10**9 * rng.integers(2, size=10**5), 1000).round()).law
    x = np.add.outer([0, 10**9], np.arange(-6000, 6000)).ravel()
    assert 1 - np.minimum(law.pmf(x), target.pmf(x)).sum() < 0.02


def test_auto_takes_the_histogram_for_scattered_atoms():
    assert over_the_histogram(np.isin(X, np.random.default_rng(7).choice(512, 40)) * 1.0, 60, Auto()) < 1.15


def test_a_fit_stays_within_the_integers():
    largest = pick(2**31, 2**63) - 2**16 - 1
    law = js.learn(js.histogram([-largest, 0, largest], [300, 1, 300])).law
    assert [int(end) for end in law.support()] == [-largest, largest]


def normal_fit(key, data):
    shares = data.counts / data.total
    mean = (shares * (data.values - data.values[0])).sum()
    return js.discretized_normal(mean, (shares * (data.values - data.values[0] - mean) ** 2).sum()) + data.values[0]


def test_check_fit_on_histograms_that_are_sparse_beside_their_fit():
    def check(data):
        return js.check_fit(KEY, normal_fit, data, draws=99)

    x = np.random.default_rng(8).binomial(10**5, 0.5, (2, 50))
    x[1, ::2] += 3000
    for found in (check(js.histogram(x)), jax.jit(check)(js.histogram(x))):
        assert (found.fit.status == js.Status.OK).all()
        assert found.pvalue[0] > 0.05
        assert found.pvalue[1] < 0.05
    # Many samples of a wide fit, when neither their number nor its width is known beforehand.
    beyond = js.histogram([[0, 10**6], [0, 1]], [500, 500])
    assert (check(beyond).pvalue[0] < 0.05) & (check(beyond).fit.status == js.Status.OK).all()
    found = jax.jit(check)(beyond)
    assert found.fit.status.tolist() == [js.Status.NOT_A_NUMBER, js.Status.OK]
    assert np.isnan(found.pvalue).tolist() == [True, False]


SKEWED = [34, 68, 61, 21, 8, 4, 2, 1, 1]


@pytest.mark.parametrize("learner", [Fourier(6), PoissonBinomial()], ids=repr)
def test_the_cut_at_0_takes_mass_from_no_possible_value(learner):
    cut, moved, signed = (js.learn(js.histogram(X[:9] + shift, SKEWED), learner).law for shift in (0, 1000, -1))
    assert cut.cdf(-1) == 0
    assert (cut.pmf(X) >= moved.pmf(X + 1000) * (1 - pick(1e-5, 1e-12))).all()
    # One negative value shows that the data are no counts.
    np.testing.assert_array_equal(signed.pmf(X - 100), moved.pmf(X + 901))


def test_auto_moves_with_its_bounds():
    plain = js.learn(js.histogram(X[:9], SKEWED)).law
    moved = js.learn(js.histogram(X[:9] - 1000, SKEWED), Auto(low=-1000)).law
    assert plain.cdf(-1) == moved.cdf(-1001) == 0
    np.testing.assert_allclose(moved.pmf(X[:20] - 1000), plain.pmf(X[:20]), rtol=pick(1e-4, 1e-10))


def test_a_heap_at_0_is_the_least_quantile():
    # Like cigarettes a day: most smoke none, and the others name a round number.
    weights = 0.1 * stats.nbinom.pmf(X, 2, 0.1) + 0.6 * (X == 0)
    weights[[10, 15, 20, 30, 40]] += [0.04, 0.03, 0.13, 0.05, 0.05]
    np.testing.assert_array_equal(learnt(drawn(weights, 200)[1], Auto())[0].law.ppf(0.01), 0)


def test_trials_fit_no_negative_value_where_the_target_lists_some():
    target = js.table(np.r_[np.zeros(8), SKEWED] / 200) - 8
    result = js.run_trials(KEY, target, Auto(), samples=30, trials=16, metric=lambda law, _: law.cdf(-1))
    np.testing.assert_array_equal(result.errors, 0)


@pytest.mark.parametrize(("low", "high"), [(-99, 99), (-19, 17), (-12, 3), (-5, -3), (2, 2), (0, 99), (17, 18)])
def test_a_curve_within_a_range_is_conditioned_on_it(low, high):
    rng, x = np.random.default_rng(8), X - 99
    masses = rng.random((5, 4)) * np.outer([1, 0, 1, 1, 0], [1, 1, 1, 0])
    edges, tilts = jnp.array([-20, -5, -5, 16, 19, 19]), jnp.array(rng.uniform(-1, 1, (5, 4)))
    curve = Curve(edges, jnp.array(masses / masses.sum()), tilts, jnp.array(3))
    kept = np.asarray(curve.pmf(x), float) * (x >= low) * (x <= high)
    cut = curve.within(jnp.array(low), jnp.array(high))
    np.testing.assert_allclose(cut.pmf(x), kept / kept.sum(), rtol=pick(1e-5, 1e-13))
    assert cut.support() == tuple(x[kept > 0][[0, -1]])


@pytest.mark.parametrize("low", [-99, -6, 0, 2])
def test_a_floored_poisson_law_heaps_its_lower_tail(low):
    law, x = FlooredPoisson.of(js.translated_poisson(2.5, 9.5), jnp.array(low)), X[:50] - 10
    values, probs = np.maximum(X - 7, low), stats.poisson.pmf(X, 9.5)
    gaps, mean = x[:, None] - values, probs @ values
    for found, expected in [
        (law.pmf(x), (gaps == 0) @ probs),
        (law.cdf(x), (gaps >= 0) @ probs),
        (law.sf(x), (gaps < 0) @ probs),
        (law.member_excesses(jnp.array(x)), [np.maximum(gaps, 0) @ probs, np.maximum(-gaps, 0) @ probs]),
        ([law.mean(), law.var()], [mean, probs @ (values - mean) ** 2]),
    ]:
        np.testing.assert_allclose(found, expected, rtol=pick(3e-5, 1e-11))
    assert law.ppf(0) == law.support()[0] == values[0]
    assert law.sample(KEY, 10_000).mean() == approx(mean, abs=0.12)
