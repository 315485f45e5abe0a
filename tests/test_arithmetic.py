"""Shifts, multiples, sums and residues of laws."""

import jax
import numpy as np
import pytest
from oracles import approx, assert_logs_close, masses_at, pick
from scipy import stats
from zoo import CASES, GRID

import jsiirv as js


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=pick(1e-6, 1e-13))


@pytest.mark.parametrize(
    ("first", "second"), [("siirv", "poisson_binomial"), ("mixture", "atoms"), ("affine", "normal")]
)
def test_the_difference_of_two_laws(first, second):
    a, b = CASES[first], CASES[second]
    expected = np.convolve(a.masses(0.3), b.masses(0.6)[::-1])
    close((a.build(0.3) - b.build(0.6)).pmf(GRID), masses_at(GRID, GRID[0] - GRID[-1], expected))


def test_a_match_result_is_a_sum_with_true_gradients():
    def margin(p):
        return js.poisson_binomial(p) - js.poisson_binomial(logits=[0.0] * 3) + 1

    assert margin([0.5, 1.0]).given_sum(3).marginals()[:, 1].tolist() == [1, 1, 0, 0, 0]
    close(jax.jit(jax.grad(lambda p: margin(p).sf(1)))(np.array([0.0, 1.0])), [0.375, 0.125])


def test_a_sum_of_normals_is_right_far_in_its_tail():
    x = np.arange(-100, 400)
    logs = stats.norm.logsf(abs(x) - 0.5, 0, 2) + np.log1p(
        -np.exp(np.diff(stats.norm.logsf([abs(x) - 0.5, abs(x) + 0.5], 0, 2), axis=0)[0])
    )
    total = js.discretized_normal(0, 4) + js.discretized_normal(0, 4)
    assert_logs_close([total.logpmf(299)], [np.logaddexp.reduce(logs + logs[::-1])])


@pytest.mark.parametrize("kind", ["siirv", "table", "lattice", "mixture", "normal"])
def test_multiples_shifts_and_residues(kind):
    law, masses = CASES[kind].build(0.3), CASES[kind].masses(0.3)
    close((np.int8(7) + -3 * law).pmf(7 - 3 * GRID), masses)
    close((law % 4).probs, np.bincount(GRID % 4, masses))


def test_a_traced_shift_and_a_batch_of_shifts():
    close(jax.jit(lambda by: (js.poisson_binomial([0.25]) - by).mean())(np.array([0, 5])), [0.25, -4.75])
    assert (0 * js.discretized_normal(5, 5)).pmf(0) == 1


def test_a_rare_residue_of_a_large_sum():
    residues = js.siirv([[0.5, 1e-30, 0.5]], counts=[10**6]) % 2
    assert residues.probs[1] == approx(1e-24, rel=pick(1e-4, 1e-12))


def test_what_would_overflow_is_refused():
    largest = pick(2**31, 2**63) - 2**17
    for call in [lambda law: law + largest + largest, lambda law: largest * law]:
        for law in (js.table([0.5, 0, 0.5]), js.poisson_binomial([0.5] * 2)):
            with pytest.raises(ValueError, match="coarser unit"):
                call(law)
    with pytest.raises(ValueError, match="whole"):
        js.table([1.0]) + 0.5


def test_a_sum_of_many_terms_plus_a_wide_law():
    x = np.arange(-99, 100)
    expected = stats.binom.pmf(1500 - x, 5000, 0.3) @ np.diff(stats.norm.cdf([x - 0.5, x + 0.5], 0, 10), axis=0)[0]
    close((js.poisson_binomial([0.3] * 5000) + js.discretized_normal(0, 100)).table().pmf(1500), expected)


def test_the_valleys_of_a_sum_of_two_wide_tables():
    masses = np.exp(-(((np.arange(6000) - 5000) / 300) ** 2) / 2) + 300 * (np.arange(6000) == 0)
    masses /= masses.sum()
    x = np.array([0, 2500, 5000, 7500, 10_000])
    np.testing.assert_allclose((js.table(masses) + js.table(masses)).pmf(x), np.convolve(masses, masses)[x], rtol=1e-3)


def test_a_concrete_table_is_added_under_jit():
    for offset in (0, 3):
        other = js.table([0.25, 0.75], offset)
        mean = jax.jit(lambda probs, other=other: (js.table(probs) + other).mean())(np.array([0.5, 0.5]))
        assert mean == approx(1.25 + offset)


def normal_logs(x, std):
    outer, inner = stats.norm.logsf([abs(x) + 0.5, abs(x) - 0.5], 0, std)
    return inner + np.log1p(-np.exp(outer - inner))


def test_a_wide_normal_plus_a_coin_far_in_its_tail():
    def log_tail(variance):
        return (js.discretized_normal(0.0, variance) + js.poisson_binomial([0.5])).logsf(np.array([50_000, 10**7]))

    expected = np.logaddexp(*stats.norm.logsf(np.add.outer([0.5, -0.5], [50_000, 10**7]), 0, 1000)) - np.log(2)
    assert expected[0] == approx(-1254.83, abs=0.01)
    for found in (log_tail(1e6), jax.jit(log_tail)(1e6)):
        assert_logs_close(found, expected)


def test_normals_beyond_their_listed_values():
    total, y = js.discretized_normal(0, 4) + js.discretized_normal(0, 4), np.arange(-100, 30_100)
    expected = [np.logaddexp.reduce(normal_logs(y, 2) + normal_logs(x - y, 2)) for x in (0, 30_000, 30_000)]
    assert_logs_close(total.logpmf([0, 30_000, 30_000]), expected)
    assert (2 * js.discretized_normal(0, 4) + 2 * js.discretized_normal(0, 9)).logpmf(1) == -np.inf


def test_a_long_chain_of_unbounded_laws_refuses_what_it_has_cut():
    total = sum([js.translated_poisson(1, 1)] * 5)
    assert_logs_close([total.logpmf(300)], [stats.poisson.logpmf(300, 5)])
    with pytest.raises(ValueError, match="so far out"):
        total.logpmf(10**6)


def test_a_difference_of_poisson_laws_of_traced_rates():
    def log_mass(rate, x):
        return (js.translated_poisson(rate, rate) - js.translated_poisson(2, 2)).logpmf(x)

    rates, x = np.array([3, 3, 0.0]), np.array([70, 1, 0])
    logs, slopes = jax.jit(jax.vmap(jax.value_and_grad(log_mass)))(rates, x)
    assert_logs_close(logs, [*stats.skellam.logpmf(x[:2], 3, 2), -2])
    ratios = stats.skellam.pmf(x[:2] - 1, 3, 2) / stats.skellam.pmf(x[:2], 3, 2)
    np.testing.assert_allclose(slopes, [*ratios - 1, 1], rtol=pick(1e-4, 1e-10))
    assert (logs[0], slopes[1]) == approx((-158.4517, -0.08360386), rel=1e-5)


def test_the_slope_in_a_distant_value_of_mass_zero():
    def tail(t):
        far = js.flat([0, 1, 5000, 5001], [1 - t, 0, t])
        return (far + js.discretized_normal(0, 4 + 0 * t)).sf(np.array([3, 4999]))

    np.testing.assert_allclose(jax.jit(jax.jacfwd(tail))(0.0), stats.norm.cdf([1.75, 0.25]), rtol=1e-5)


def test_the_table_of_a_sum_of_traced_widths():
    table = jax.jit(lambda rate: (js.translated_poisson(rate, rate) + js.translated_poisson(2, 2)).table(128))(3.0)
    close(table.pmf(np.arange(40)), stats.poisson.pmf(np.arange(40), 5))


def test_a_law_is_not_compared_with_a_number():
    law = js.table([0.5, 0.5])
    for compare in (lambda: law == 3, lambda: law != 3.0, lambda: np.arange(2) == law):
        with pytest.raises(TypeError, match=r"law\.pmf"):
            compare()
    assert law in [None, law] and {law: 1}[law]


def test_a_member_that_is_nan_spoils_no_other():
    laws = jax.jit(lambda variance: js.discretized_normal(0, variance))(np.array([4.0, -1.0]))
    for result, x in ((laws + 3, 3), (2 * laws, 0), (laws + js.table([1.0]), 0)):
        np.testing.assert_allclose(result.cdf(x), [stats.norm.cdf(0.25), np.nan], rtol=1e-5)


def test_a_value_off_the_lattice_of_a_sum_of_wide_laws_is_impossible():
    even, normal = 2 * js.discretized_normal(0, 4), js.discretized_normal(0, 4)
    at_zero = np.logaddexp.reduce(2 * normal_logs(np.arange(-50, 51), 2))
    for total in (even + js.lattice(normal, [1.0, 0]), even + js.poisson_binomial([0.0], weights=[2]) + even):
        assert_logs_close(total.logpmf([0, 1]), [at_zero, -np.inf])
