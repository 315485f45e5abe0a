"""The tables of sums, against direct convolution and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import approx, bernoulli_rows, cells_of, convolved, masses_at, pick, table_tolerance, tv_from
from scipy import stats

import jsiirv as js


def assert_matches(table, probs, values=None, counts=None):
    offset, masses = convolved(probs, values, counts)
    assert tv_from(table, lambda x: masses_at(x, offset, masses)) < table_tolerance()
    x, found = cells_of(table)
    assert found.min() >= 0
    assert not found[masses_at(x, *convolved(np.asarray(probs) > 0, values, counts)) == 0].any()


@pytest.mark.parametrize("terms", [0, 1, 2, 17, 100, 1023, 4099])
def test_bernoulli_terms_of_awkward_sizes(terms):
    p = np.random.default_rng(terms).random(terms)
    table = js.poisson_binomial(p).table()
    assert len(table.probs) <= terms + 1
    assert tv_from(table, lambda x: masses_at(x, *convolved(bernoulli_rows(p)))) < table_tolerance()


@pytest.mark.parametrize(("terms", "k"), [(5, 1), (301, 3), (97, 17), (130, 64)])
def test_terms_of_many_values(terms, k):
    probs = np.random.default_rng(k).dirichlet(np.full(k, 0.5), terms)
    assert_matches(js.siirv(probs).table(), probs)


def test_negative_unsorted_and_repeated_values_with_counts():
    rng = np.random.default_rng(0)
    probs, values = rng.dirichlet(np.ones(4), 23), rng.integers(-30, 12, (23, 4))
    values[0] = [5, 5, -2, 5]
    counts = rng.integers(0, 6, 23)
    assert_matches(js.siirv(probs, values=values, counts=counts).table(), probs, values, counts)


def test_probabilities_of_zero_and_one():
    p = np.random.default_rng(1).choice([0, 1, 0.3], 100, p=[0.45, 0.45, 0.1])
    assert_matches(js.poisson_binomial(p).table(), bernoulli_rows(p))
    assert js.poisson_binomial(np.ones(100)).pmf([0, 99, 100]).tolist() == [0, 0, 1]


@pytest.mark.parametrize("counted", [False, True])
def test_empty_residues_have_no_mass(counted):
    probs, counts = np.array([[0.3, 0, 0, 0, 0, 0.7], [0.6, 0.4, 0, 0, 0, 0]]), [1500, 1]
    law = js.siirv(probs, counts=counts) if counted else js.siirv(np.repeat(probs, counts, axis=0))
    x, found = cells_of(law.table())
    assert not found[x % 5 > 1].any()
    assert tv_from(law.table(), lambda x: masses_at(x, *convolved(probs, None, counts))) < table_tolerance()


def test_weights_of_very_different_sizes_leave_a_gap():
    weights, p = np.r_[np.ones(300, int), 2000, -7], np.full(302, 0.5)
    assert_matches(js.poisson_binomial(p, weights=weights).table(), bernoulli_rows(p), weights[:, None] * [0, 1])


def test_rare_losses_of_many_sizes():
    rng = np.random.default_rng(2)
    p, weights = rng.uniform(0, 2e-3, 1200), rng.integers(1, 200, 1200)
    offset, masses = convolved(bernoulli_rows(p), weights[:, None] * [0, 1])
    table = js.poisson_binomial(p, weights=weights).table()
    assert tv_from(table, lambda x: masses_at(x, offset, masses)) < table_tolerance()


def test_a_common_factor_costs_nothing():
    law = js.poisson_binomial([0.5, 0.25], weights=[10**8, 3 * 10**8])
    np.testing.assert_allclose(law.pmf([0, 1, 10**8, 4 * 10**8]), [0.375, 0, 0.375, 0.125], rtol=1e-6)
    with pytest.raises(ValueError, match="coarser unit"):
        law.table()
    assert_matches(
        js.poisson_binomial([0.5, 0.25], weights=[6, -9]).table(), [[0.5, 0.5], [0.75, 0.25]], [[0, 6], [0, -9]]
    )


@pytest.mark.parametrize("counted", [False, True])
def test_a_million_equal_terms(counted):
    # Equal terms are the hard case: their rounding errors add up, and do not cancel.
    n = 2**20
    for p in [0.3, 0.5, 0.01, 2.0**-10, 2.0**-20, 1 - 1e-6]:
        law = js.poisson_binomial([p], counts=[n]) if counted else js.poisson_binomial(np.full(n, p))
        assert tv_from(law.table(), stats.binom(n, p).pmf) < table_tolerance(), p


def test_a_rare_residue_survives_many_terms():
    n, rare = 2**16, 2e-8
    x, found = cells_of(js.siirv(np.tile([0.4, rare, 0, 0.6 - rare], (n, 1))).table())
    assert found[x % 3 == 1].sum() == approx(stats.binom.pmf(1, n, rare), rel=pick(1e-3, 1e-9))


@pytest.mark.only("float64")
def test_a_billion_copies():
    n = 10**9
    for p in [0.3, 1e-9]:
        assert tv_from(js.poisson_binomial([p], counts=[n]).table(), stats.binom(n, p).pmf) < 1e-10


def test_many_rows_with_large_counts():
    p, counts = np.array([0.1, 0.45, 0.999, 0.5]), np.array([3000, 1100, 2000, 3])
    table = js.poisson_binomial(p, weights=[1, 2, 3, 40], counts=counts).table()
    offset, masses = convolved(bernoulli_rows(p), np.array([1, 2, 3, 40])[:, None] * [0, 1], counts)
    assert tv_from(table, lambda x: masses_at(x, offset, masses)) < table_tolerance()


def test_a_batch_larger_than_one_chunk():
    p = np.random.default_rng(3).random((3, 201, 120))
    tables = js.poisson_binomial(p).table()
    assert tables.batch_shape == (3, 201)
    for index in [(0, 0), (1, 100), (2, 200)]:
        offset, masses = convolved(bernoulli_rows(p[index]))
        np.testing.assert_allclose(tables[index].pmf(offset + np.arange(121)), masses, atol=pick(1e-6, 1e-14))


def test_the_gradient_is_true_at_zero_and_one():
    p = np.r_[0, 1, np.random.default_rng(4).random(98)]
    gradient = jax.grad(lambda p: js.poisson_binomial(p).table().pmf(50))(jnp.asarray(p))
    for i in range(3):
        _, rest = convolved(bernoulli_rows(np.delete(p, i)))
        assert gradient[i] == approx(rest[49] - rest[50], abs=pick(1e-6, 1e-13))


def test_the_gradient_of_a_power_at_a_half():
    gradient = jax.grad(lambda p: js.poisson_binomial(p, counts=[5000]).table().pmf(2530))(jnp.array([0.5]))
    expected = 5000 * (stats.binom.pmf(2529, 4999, 0.5) - stats.binom.pmf(2530, 4999, 0.5))
    assert gradient[0] == approx(expected, rel=pick(1e-3, 1e-9))


def test_sums_of_different_sizes_share_their_programs(caplog):
    js.poisson_binomial(np.full(600, 0.5)).table()
    with jax.log_compiles():
        for terms in range(601, 1000, 37):
            js.poisson_binomial(np.full(terms, 0.5)).table()
        assert not caplog.records
        jax.jit(lambda x: -x)(1)
    assert caplog.records, "a compilation would have been seen"


def test_the_capacity_of_the_ieee_reliability_test_system():
    # IEEE Reliability Test System, 1979.
    outage = np.array([0.02, 0.1, 0.01, 0.02, 0.04, 0.04, 0.05, 0.08, 0.12])
    capacity = js.poisson_binomial(
        1 - outage, weights=[12, 20, 50, 76, 100, 155, 197, 350, 400], counts=[5, 4, 6, 4, 3, 4, 3, 1, 2]
    )
    assert capacity.cdf(2849) == approx(0.08457806, abs=pick(1e-6, 1e-8))
