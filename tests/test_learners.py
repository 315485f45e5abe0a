"""One conformance suite, run on every learner."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx, pick

import jsiirv as js
from jsiirv import learners

FREE = [
    learners.Auto(),
    learners.Empirical(),
    learners.Sparse(60, 0.005),
    learners.FlatDecomposition(3, 0.2),
    learners.Heavy(1, 0.1),
    learners.SparseOrHeavy(3, 0.1),
    learners.Fourier(3),
    learners.PoissonBinomial(),
    learners.Monotone(),
    learners.Unimodal(),
]
# These are told where the values lie.
BOUNDED = [learners.Birge(0.1, -7, 10**9), learners.UnimodalBuckets(0.4, -7, 10**9), learners.PoissonBinomial(400)]


def each(listed):
    return pytest.mark.parametrize("learner", listed, ids=lambda learner: type(learner).__name__)


# Falling, so also unimodal, and nearly a sum of 0/1 terms: every learner can fit it.
VALUES, COUNTS = np.arange(6), np.array([4966, 3476, 1217, 284, 50, 7])
PROBE = np.arange(-4, 28)


def masses(learner, values, counts, shift=0):
    return learner(KEY, js.histogram(values + shift, counts)).law.pmf(PROBE + shift)


@each(FREE + BOUNDED)
def test_one_value_is_learnt_as_an_atom(learner):
    low, high = learner.domain()
    # Birgé's buckets are single values only near the start.
    far = 10**9 if low is None else low + 3
    for samples in ([-7 if high is None else low], [far] * 50):
        fit = js.learn(samples, learner)
        assert fit.status == js.Status.OK
        # `Auto` keeps up to a third of a sample for what has not been seen.
        spare = 1 / 3 / len(samples) if isinstance(learner, learners.Auto) else 0
        assert fit.law.pmf(samples[0]) == approx(1, rel=spare or pick(2e-7, 1e-15))


@each(FREE + BOUNDED)
def test_empty_cells_change_nothing(learner):
    shift = learner.domain()[0] or 0
    plain = masses(learner, VALUES, COUNTS, shift)
    assert np.abs(plain[VALUES + 4] - COUNTS / COUNTS.sum()).sum() < 0.1
    padded = masses(learner, np.r_[VALUES, -500, 9, 10**6], np.r_[COUNTS, 0, 0, 0], shift)
    np.testing.assert_allclose(padded, plain, atol=pick(1e-6, 1e-12))


@each(FREE)
def test_a_shift_changes_nothing(learner):
    # Away from 0, where a fit to counts is cut.
    plain = masses(learner, VALUES, COUNTS, 1000)
    for shift in (-30, pick(2 * 10**9, 2**60)):
        np.testing.assert_array_equal(masses(learner, VALUES, COUNTS, shift), plain)


def counts_near_zero():
    """One sample to 3,000, of narrow and wide laws on lattices, with empty cells at negative values."""
    rng, x, rows = np.random.default_rng(0), np.arange(-16, 112), []
    for samples in [1, 2, 5, 30, 200, 3000] * 16:
        stride = rng.choice([1, 1, 2, 3, 5, 12])
        turns = rng.negative_binomial(size := rng.choice([1, 3, 50]), size / (size + rng.choice([0.2, 1, 6])), samples)
        drawn = stride * turns + rng.choice(rng.integers(stride, size=2), samples, p=[0.8, 0.2])
        rows.append(np.bincount(drawn % 112 + 16, minlength=len(x)))
    return js.histogram(x, rows)


@each([*FREE, learners.Monotone(increasing=True), learners.Birge(0.1, 0, 200), learners.UnimodalBuckets(0.4, 0, 200)])
def test_counts_give_no_negative_value(learner):
    fit = js.learn(counts_near_zero(), learner)
    # `Sparse` refuses the widest.
    law = fit[np.flatnonzero(fit.status != js.Status.TOO_WIDE)].law
    np.testing.assert_array_equal(law.cdf(-1), 0)
    assert law.support()[0].min() >= 0
    np.testing.assert_allclose(law.pmf(np.arange(3000)[:, None]).sum(axis=0), 1, rtol=pick(1e-5, 1e-12))


def test_a_negative_low_allows_negative_values():
    assert js.learn([0, 0, 0], learners.Monotone(-2)).law.cdf(-1) == approx(2 / 3)


@each(FREE + BOUNDED[:2])
def test_a_stray_outlier_changes_little(learner):
    shift = learner.domain()[0] or 0
    spoilt = masses(learner, np.r_[VALUES, 10**9], np.r_[COUNTS, 1], shift)
    assert np.abs(spoilt - masses(learner, VALUES, COUNTS, shift)).sum() < 0.05


@each(BOUNDED)
def test_a_sample_out_of_range_is_named(learner):
    with pytest.raises(ValueError, match="hold -8"):
        js.learn([0, 1, -8], learner)


@each(FREE + BOUNDED)
def test_under_jit_and_vmap_bad_data_spoil_only_their_own_fit(learner):
    def fit(values, counts):
        return js.learn(js.histogram(values, counts), learner, key=KEY)

    counts = np.array([COUNTS, 0 * COUNTS, -COUNTS, COUNTS])
    fits = jax.jit(jax.vmap(fit))(np.array([VALUES] * 3 + [VALUES - 9]), counts)
    last = js.Status.OUT_OF_RANGE if learner in BOUNDED else js.Status.OK
    assert fits.status.tolist() == [js.Status.OK, js.Status.BAD_DATA, js.Status.BAD_DATA, last]
    found = fits.law.pmf(PROBE[:, None])
    # A search by many steps takes a slightly different path when it is compiled differently.
    np.testing.assert_allclose(
        found[:, 0], fit(VALUES, COUNTS).law.pmf(PROBE), atol=1e-3 if learner is BOUNDED[2] else 1e-6
    )
    assert np.isnan(found[:, 1:3]).all()


def test_a_user_function_is_a_learner():
    def moments(key, data):
        mean = jnp.sum(data.values * data.counts) / data.total
        return js.discretized_normal(mean, jnp.sum((data.values - mean) ** 2 * data.counts) / data.total)

    fit = js.learn([[0, 10, 20], [5, 15, 25]], moments)
    np.testing.assert_allclose(fit.law.mean(), [10, 15], rtol=1e-6)
