"""The routes that serve smooth sums alone, and what happens just where they stop serving."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import (
    assert_logs_close,
    bernoulli_rows,
    cells_of,
    convolved,
    log_of,
    masses_at,
    pick,
    table_tolerance,
    tv_from,
)
from scipy import stats

import jsiirv as js
from jsiirv.sums.sparse_spectrum import by_sparse_spectrum, may_be_sparse

RNG = np.random.default_rng(0)
TERMS = 400
CHANCES = RNG.random(TERMS)
# Nearly all are multiples of 10, so frequencies near each tenth of a turn matter, and most residues are impossible.
WEIGHTS = np.r_[3, 7, 10 * RNG.integers(1, 31, TERMS - 2)]
# The first two are smooth, and the others are not.
MEMBERS = np.stack([CHANCES, np.where(CHANCES < 0.1, CHANCES < 0.05, 0.5), CHANCES / 50, CHANCES * (WEIGHTS == 100)])


def truth(p, weights=WEIGHTS):
    return convolved(bernoulli_rows(p), weights[:, None] * [0, 1])[1]


def test_the_sparse_spectrum_bounds_its_errors_and_knows_when_it_fails():
    law = js.poisson_binomial(MEMBERS, weights=WEIGHTS)
    plan = law.layout.content.plan
    assert may_be_sparse(plan, 2)
    found = jax.jit(jax.vmap(lambda member: by_sparse_spectrum(member.terms(), plan.bulk)))(law)
    masses, starts, is_accurate, bounds = jax.device_get(found)
    assert is_accurate.tolist() == [True, True, False, False]
    for p, own, start, bound in zip(MEMBERS[:2], masses, starts, bounds, strict=False):
        expected = masses_at(start + np.arange(len(own)), 0, truth(p))
        assert abs(own - expected).max() < bound < pick(1e-4, 1e-11) * expected.max()
        assert not own[expected == 0].any()


def test_tables_of_smooth_and_lumpy_members_in_one_batch():
    for table, p in zip(js.poisson_binomial(MEMBERS, weights=WEIGHTS).table(), MEMBERS, strict=True):
        assert tv_from(table, lambda x, p=p: masses_at(x, 0, truth(p))) < table_tolerance()


def test_terms_of_several_values_with_two_heavy_ones():
    probs, values = RNG.dirichlet(np.ones(3), 200), RNG.integers(-40, 90, (200, 3))
    values[:2] *= 200
    law = js.siirv(probs, values=values)
    assert may_be_sparse(law.layout.content.plan, 3) and law.layout.content.plan.heavy_span
    assert tv_from(law.table(), lambda x: masses_at(x, *convolved(probs, values))) < table_tolerance()


def test_tails_and_excesses_at_many_points_keep_their_digits():
    law, masses = js.poisson_binomial(CHANCES, weights=WEIGHTS), truth(CHANCES)
    x = RNG.integers(15_000, 45_000, 300)
    assert_logs_close(law.logcdf(x), log_of(masses.cumsum()[x]))
    deficits = masses.cumsum().cumsum()[x - 1]
    np.testing.assert_allclose(law.deficit(x), deficits, rtol=pick(1e-3, 1e-9), atol=1e-30)


@pytest.mark.only("float64")
def test_derivatives_of_a_sparse_table_at_a_chance_of_0_and_at_a_factor_of_0():
    # With the odd weights fair, their factors are 0 at half a turn, where the other terms' are all 1.
    p = np.r_[0.5, 0.5, 0, CHANCES[3:]]

    def table(first):
        return js.poisson_binomial(jnp.asarray(p).at[:3].set(first), weights=WEIGHTS).table()

    def slope(first):
        return jax.jvp(lambda first: table(first).probs, (first,), (jnp.array([1.0, 0, 1]),))[1]

    slopes, bends = jax.jit(lambda first: jax.jvp(slope, (first,), (jnp.array([0.0, 1, 0]),)))(p[:3])
    x = cells_of(jax.jit(table)(p[:3]))[0]

    def exact_slope(second):
        # The masses are linear in each chance, so differences are exact.
        ends = ([1, second, 0], [0, second, 0], [0.5, second, 1], [0.5, second, 0])
        return np.array([1, -1, 1, -1]) @ [masses_at(x, 0, truth(np.r_[first, p[3:]])) for first in ends]

    np.testing.assert_allclose(slopes, exact_slope(0.5), atol=1e-14)
    np.testing.assert_allclose(bends, exact_slope(1) - exact_slope(0), atol=1e-14)


def test_a_plain_call_goes_on_to_the_routes_that_a_hasty_one_lacks():
    # A lattice is too rough for power sums.
    rows = np.tile([0.5, 0, 0.5], (3000, 1))
    lattice = js.siirv(rows)
    assert np.isnan(jax.jit(js.Sum.tabulated)(lattice.hasty()).probs).all()
    assert tv_from(lattice.table(), lambda x: stats.binom.pmf(x / 2, 3000, 0.5)) < table_tolerance()

    # Just one tail underflows, and the other would hide that if it were not marked too.
    ends = np.r_[np.full(20, 1e-18), np.full(44, 0.5)]
    steep = js.poisson_binomial(ends)
    assert steep.hasty() is not steep
    assert_logs_close(steep.logsf(63), np.log(ends).sum())


def test_traced_points_on_a_concrete_sum_get_the_routes_that_a_hasty_call_lacks():
    short = js.poisson_binomial([1e-9] * 40 + [0.5] * 20)
    assert short.hasty() is not short
    assert_logs_close(jax.vmap(short.logpmf)(jnp.array([60])), [40 * np.log(1e-9) + 20 * np.log(0.5)])

    weights = np.repeat([1, 100, 99], [5, 150, 50])
    lumpy, masses = js.poisson_binomial(0.5, weights=weights), truth(np.full(205, 0.5), weights)
    found = jax.value_and_grad(lumpy.stop_loss)(10_000.5)
    expected = masses[10_001:] @ (np.arange(len(masses) - 10_001) + 0.5), -masses[10_001:].sum()
    np.testing.assert_allclose(found, expected, rtol=pick(1e-3, 1e-9))


def test_the_gradient_of_a_tail_of_many_wide_terms():
    slopes = jax.grad(lambda p: js.poisson_binomial(p, weights=WEIGHTS).logsf(36_000))(jnp.asarray(CHANCES))
    # A tail is linear in each chance.
    with_it, without, whole = (truth(np.r_[CHANCES[:-1], last])[36_001:].sum() for last in (1, 0, CHANCES[-1]))
    np.testing.assert_allclose(slopes[-1], (with_it - without) / whole, rtol=pick(1e-3, 1e-8))
