"""`maximum`, `minimum`, `clip`, `//` and `map`, against enumeration in logs. The zoo has each class's conformance."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import approx, pick
from scipy import special, stats

import jsiirv as js
from jsiirv.laws import batched, queries

COUNTS = np.arange(6001)
# Too many values for the sum to list, so that moments come from its tails.
CLAIMS_LOGS = stats.binom.logpmf(COUNTS, 6000, 1 / 16)
POISSON_LOGS = stats.poisson.logpmf(COUNTS, 40.5)


def claims():
    return js.poisson_binomial([1 / 16], counts=[6000])


def poisson(rate=40.5):
    return js.translated_poisson(rate, rate)


def die():
    return js.table(np.full(6, 1 / 6), offset=1)


def assert_logs(found, counted, logs):
    """`counted[i]` says which outcomes the i-th answer adds up."""
    expected = special.logsumexp(np.where(counted, logs, -np.inf), axis=1)
    assert_allclose(found, expected, rtol=pick(1e-4, 1e-10), atol=pick(1e-4, 1e-10))


def moments(values, masses):
    mean = masses @ values
    return [mean, masses @ (values - mean) ** 2]


def test_a_layer_far_in_the_tail_of_a_sum_keeps_its_digits():
    layer, paid, x = (claims() - 550).clip(0, 200), np.clip(COUNTS - 550, 0, 200), np.array([-1, 0, 1, 199, 200, 201])
    assert_logs(layer.logpmf(x), paid == x[:, None], CLAIMS_LOGS)
    found, expected = batched.of_members(layer, queries.moments), moments(paid, np.exp(CLAIMS_LOGS))
    assert expected[0] < 1e-17
    assert_allclose([found.mean(), found.variance], expected, rtol=pick(1e-3, 1e-9))


def test_half_of_eight_dice():
    dice = js.siirv([np.full(6, 1 / 6)], values=[np.arange(1, 7)], counts=[8])
    assert (dice // 2).mean() == approx(13.75, rel=pick(1e-6, 1e-13))


def test_a_quotient_rounds_as_python_does_far_into_both_tails():
    x = np.array([1, 0, -1, -2, -3, -40, -200])
    assert_logs((poisson() // -20).logpmf(x), x[:, None] == COUNTS // -20, POISSON_LOGS)


@pytest.mark.only("float32")
def test_masses_too_small_for_a_difference_of_tails_are_added():
    law, x = js.discretized_normal(0, 1e12) // 20, np.array([-3, 0, 10**5])
    edges = (20 * x + np.array([[-0.5], [19.5]])) / 1e6
    assert_allclose(law.pmf(x), -np.diff(stats.norm.sf(edges), axis=0)[0], rtol=1e-5)


@pytest.mark.only("float64")
def test_a_narrow_layer_of_a_wide_law_keeps_its_digits():
    tails = stats.norm.sf((np.arange(5, 8) + 0.5) / 1e9)
    assert js.discretized_normal(0, 1e18).clip(5, 8).mean() == approx(5 + tails.sum(), rel=1e-13)


@pytest.mark.only("float64")
def test_flat_laws_cost_nothing_for_their_width():
    n = 10**15
    wide = js.flat([0, n], [1.0])
    assert (wide // 10**8).pmf([5, 10**7]).tolist() == [approx(1e-7, rel=1e-13), 0]
    assert wide.clip(n // 2).var() == approx(5 * n**2 / 192, rel=1e-12)
    assert js.maximum(wide, wide).mean() == approx(2 * n / 3, rel=1e-12)


def test_a_minimum_keeps_both_tails():
    values, x = np.array([-5, 30, 2000]), np.array([-6, -5, 0, 30, 31, 1999, 2000, 2001])
    law = js.minimum(poisson(), js.atoms(values, [1e-200, 0.25, 0.75]))
    least, logs = np.minimum.outer(COUNTS, values).ravel(), np.add.outer(POISSON_LOGS, np.log([1e-200, 0.25, 0.75]))
    assert_logs(law.logpmf(x), least == x[:, None], logs.ravel())
    assert_logs(law.logsf(x), least > x[:, None], logs.ravel())


@pytest.mark.only("float64")
def test_second_derivatives_pass_through_summed_tails_and_masses_of_0():
    def found(t):
        return js.maximum(js.discretized_normal(t, 4), js.table([1 - t, t], offset=40)).var()

    # The normal law never reaches 40, so the variance is t (1 - t).
    assert_allclose(jax.jit(lambda t: jax.jvp(jax.grad(found), (t,), (1.0,)))(0.0), [1, -2], rtol=1e-12)


def test_ends_may_be_batched_traced_infinite_or_bad():
    low, high = jnp.array([2, -np.inf, 3, 2.5, 5]), jnp.array([4, np.inf, 3, 4, 3])
    means = jax.jit(lambda low, high: die().clip(low, high).mean())(low, high)
    assert_allclose(means, [19 / 6, 3.5, 3, np.nan, np.nan], rtol=1e-6)
    assert_array_equal([js.maximum(3, die()).support(), js.minimum(die(), 3).support()], [[3, 6], [1, 3]])


def test_a_map_keeps_masses_that_underflow():
    law, x = poisson().map(lambda x: np.where(x > 400, 1, -(x % 3))), np.array([-2, 0, 1, 2])
    assert_logs(law.logpmf(x), np.where(COUNTS > 400, 1, -(COUNTS % 3)) == x[:, None], POISSON_LOGS)
    assert law.values.tolist() == [-2, -1, 0, 1]


@pytest.mark.only("float32")
def test_a_map_asks_afresh_and_only_at_possible_values():
    law, tops = js.table([0.5, 0, 0.5], offset=-1), [6]

    def function(x):
        return np.array([tops[-1] // int(value) for value in x])

    assert law.map(function).values.tolist() == [-6, 6]
    tops.append(7)
    assert law.map(function).values.tolist() == [-7, 7]


@pytest.mark.only("float32")
def test_a_traced_map_is_whole_or_nan():
    def mean_square(t):
        return js.discretized_normal(t, t).map(jnp.square, size=200).mean()

    means, slopes = jax.jit(jax.vmap(jax.value_and_grad(mean_square)))(jnp.array([2.0, 100]))
    assert_allclose([means, slopes], [[6 + 1 / 12, np.nan], [5, np.nan]], rtol=1e-5)


@pytest.mark.only("float32")
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: die().clip(3, 2), ValueError, "above high"),
        (lambda: die().clip(0.5), ValueError, "whole"),
        (lambda: die().clip(die()), TypeError, "js.maximum"),
        (lambda: die() // 0, ZeroDivisionError, "by 0"),
        (lambda: die() // [2, 3], TypeError, "one integer"),
        (lambda: js.maximum(1, 2), TypeError, "must be a law"),
        (lambda: die().map(lambda x: x / 2), ValueError, "whole"),
        (lambda: die().map(lambda x: x * 10**9), ValueError, "x64"),
        (lambda: die().map(lambda x: x[:2]), ValueError, "one integer for each"),
        (lambda: poisson().map(abs, size=100), ValueError, "larger size"),
        (lambda: js.flat([0, 10**9], [1.0]).map(abs), ValueError, "clip the law"),
        (lambda: jax.jit(lambda rate: poisson(rate).map(abs))(1.5), ValueError, "size="),
        (lambda: jax.jit(lambda law: law.map(np.abs))(die()), TypeError, "jax.numpy"),
    ],
)
def test_bad_input_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()
