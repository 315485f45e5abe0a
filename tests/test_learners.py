"""One conformance suite, run on every learner; then what is particular to each."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, pick

import jsiirv as js
from jsiirv.learners import Empirical, FlatDecomposition, Heavy, Sparse, SparseOrHeavy

LEARNERS = [Empirical(), Sparse(60, 0.005), FlatDecomposition(3, 0.2), Heavy(2, 0.1), SparseOrHeavy(3, 0.1)]
every_learner = pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)

VALUES = np.arange(0, 24, 2)
COUNTS = np.array([10, 80, 400, 1200, 2600, 3700, 3700, 2600, 1200, 400, 80, 10])
PROBE = np.arange(-4, 28)


@every_learner
def test_one_value_is_learnt_as_an_atom(learner):
    for samples in ([-7], [10**9] * 50):
        fit = js.learn(samples, learner)
        assert fit.status == js.Status.OK
        assert fit.law.pmf(samples[0]) == 1


@every_learner
def test_a_shift_an_outlier_and_empty_cells_change_nothing(learner):
    def masses(values, counts, shift=0):
        return learner(KEY, js.histogram(values + shift, counts)).law.pmf(PROBE + shift)

    plain = masses(VALUES, COUNTS)
    assert np.abs(plain[VALUES + 4] - COUNTS / COUNTS.sum()).sum() < 0.1
    for shift in (-30, pick(2 * 10**9, 2**60)):
        np.testing.assert_array_equal(masses(VALUES, COUNTS, shift), plain)
    np.testing.assert_array_equal(masses(np.r_[VALUES, -500, 3, 10**6], np.r_[COUNTS, 0, 0, 0]), plain)
    assert np.abs(masses(np.r_[VALUES, 10**9], np.r_[COUNTS, 1]) - plain).sum() < 0.05


@every_learner
def test_under_jit_and_vmap_bad_data_spoil_only_their_own_fit(learner):
    def fit(counts):
        return js.learn(js.histogram(VALUES, counts), learner, key=KEY)

    fits = jax.jit(jax.vmap(fit))(np.array([COUNTS, 0 * COUNTS, -COUNTS]))
    assert fits.status.tolist() == [js.Status.OK, js.Status.BAD_DATA, js.Status.BAD_DATA]
    masses = fits.law.pmf(PROBE[:, None])
    np.testing.assert_allclose(masses[:, 0], fit(COUNTS).law.pmf(PROBE), rtol=1e-6)
    assert np.isnan(masses[:, 1:]).all()


def test_sparse_cuts_twice_eps_from_each_end():
    fit = js.learn(np.arange(100), Sparse(width=79, eps=0.05))
    assert fit.law.support() == (10, 89)
    assert fit.law.pmf(10) == pytest.approx(1 / 80)
    too_wide = js.learn(np.arange(100), Sparse(width=78, eps=0.05))
    assert too_wide.status == js.Status.TOO_WIDE
    assert np.isnan(too_wide.law.pmf(50))
    assert "raise it" in repr(too_wide)


def test_each_piece_is_one_point_or_light():
    samples = np.r_[np.random.default_rng(0).integers(0, 10**6, 7000), np.full(3000, 1234)]
    law = js.learn(samples, FlatDecomposition(pieces=2, eps=0.2)).law
    edges, masses = np.asarray(law.edges), np.asarray(law.masses)
    assert ((np.diff(edges) == 1) | (masses <= 0.2 / 8 + 1e-7)).all()
    np.testing.assert_allclose(masses, np.diff(np.searchsorted(np.sort(samples), edges)) / 10_000, rtol=1e-6)
    assert law.support() == (samples.min(), samples.max())


def test_flat_decomposition_meets_its_bound_on_a_billion_points():
    target = js.flat([0, 1, 1000, 10**9], [0.3, 0.3, 0.4])
    result = js.run_trials(KEY, target, FlatDecomposition(3, 0.2), samples=3000, trials=32)
    assert result.errors.max() < 0.2


def test_heavy_learns_the_residues_of_negative_values():
    target = js.lattice(js.discretized_normal(-(10**5), 10**6), [0.6, 0, 0.1, 0.3, 0])
    fit = js.learn(js.draw_histogram(KEY, target, 50_000), Heavy(5, 0.1))
    np.testing.assert_allclose(fit.law.residues, target.residues, atol=0.01)
    assert js.tv(fit.law, target) < 0.1


def theorem_targets(k, n):
    """Sparse, lattice and near-normal sums, as one batch."""
    top, one, zero = np.eye(k)[[-1, 1, 0]]
    many = [zero * (1 - 3 / n) + (top + one) * 1.5 / n, (zero + top) / 2, np.full(k, 1 / k)]
    return js.siirv([[row, (2 * zero + one) / 3] for row in many], counts=[n - 1, 1])


@pytest.mark.parametrize(("k", "n"), [(2, 10**4), (3, 50), (5, 10**5)])
def test_theorem_1_1(k, n):
    learner = SparseOrHeavy(k, 0.1)
    assert learner.samples_needed() <= 200_000
    result = js.run_trials(KEY, theorem_targets(k, n), learner, samples=learner.samples_needed(), trials=50)
    assert (result.success_rate(0.1).low > 0.9).all()


@pytest.mark.only("float64")
def test_a_billion_terms_need_no_more_samples():
    learner = SparseOrHeavy(3, 0.1)
    result = js.run_trials(KEY, theorem_targets(3, 10**9), learner, samples=learner.samples_needed(), trials=40)
    assert (result.success_rate(0.1).low > 0.9).all()


def test_a_user_function_is_a_learner():
    def moments(key, data):
        mean = jnp.sum(data.values * data.counts) / data.total
        return js.discretized_normal(mean, jnp.sum((data.values - mean) ** 2 * data.counts) / data.total)

    fit = js.learn([[0, 10, 20], [5, 15, 25]], moments)
    np.testing.assert_allclose(fit.law.mean(), [10, 15], rtol=1e-6)
