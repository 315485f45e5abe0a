"""The learner of Theorem 1.1, and its parts."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx, pick

import jsiirv as js
from jsiirv.histogram import Gapless
from jsiirv.learners import FlatDecomposition, Heavy, Sparse, SparseOrHeavy, sparse_or_heavy
from jsiirv.learners.heavy import fit_stride


def test_sparse_cuts_twice_eps_from_each_end():
    fit = js.learn(np.arange(100), Sparse(width=79, eps=0.05))
    assert fit.law.support() == (10, 89)
    assert fit.law.pmf(10) == approx(1 / 80)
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
@pytest.mark.only("float32")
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


def test_a_gapless_histogram_gives_the_scores_that_searching_does():
    # The range starts and ends within a turn, so that the lattices reach beyond it.
    values = jnp.arange(-7, 30)
    counts = jnp.asarray(np.random.default_rng(0).poisson([9, 0, 4] * 12 + [5], (2, 37)))

    @functools.partial(jax.jit, static_argnums=0)
    def scores(kind):
        training, held_out = (kind(values, own) for own in counts)
        heavy = jax.vmap(lambda stride: fit_stride(training, stride, 4, 5))(jnp.arange(1, 5))
        return sparse_or_heavy._scores(Sparse(40, 0.02).fit_histogram(KEY, training).law, heavy, held_out)

    indexed, searched = (jax.tree.leaves(scores(kind)) for kind in (Gapless, js.Histogram))
    assert np.ptp(searched[0]) > 0.5
    np.testing.assert_allclose(indexed, searched, atol=pick(1e-6, 1e-14))
