"""Counting samples, however users hold them."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracles import pick

import jsiirv as js

SAMPLES = [9, 2, 2, 0, 100, 9, 2]


def counted(data):
    pairs = zip(data.values.tolist(), data.counts.tolist(), strict=True)
    return [(value, count) for value, count in pairs if count]


def test_every_container_gives_one_result():
    kinds = [np.int8, np.uint8, np.uint32, np.uint64, np.float16, np.float64, object]
    forms = [SAMPLES, tuple(SAMPLES), pd.Series(SAMPLES), pd.Series(SAMPLES, dtype="Int64"), jnp.array(SAMPLES)]
    for form in [*forms, *(np.array(SAMPLES, kind) for kind in kinds)]:
        assert counted(js.histogram(form)) == [(0, 1), (2, 3), (9, 2), (100, 1)]


@pytest.mark.parametrize("count", [js.histogram, jax.jit(js.histogram)], ids=["plain", "jit"])
def test_nothing_is_merged_or_dropped(count):
    values = [-(2**31) + 2**17, -3, -1, 0, *range(2**24, 2**24 + 4), 2**31 - 2**17]
    assert counted(count(np.array(values[::-1]))) == [(value, 1) for value in values]
    assert counted(count(np.array([5, 1, 5, 7]), np.array([2, 0, 3, 1]))) == [(5, 5), (7, 1)]


@pytest.mark.parametrize("count", [js.histogram, jax.jit(js.histogram)], ids=["plain", "jit"])
def test_batches(count):
    samples = np.random.default_rng(0).integers(-4, 9, (2, 3, 12))
    data = count(samples)
    assert data.batch_shape == (2, 3)
    for index in np.ndindex(2, 3):
        assert counted(data[index]) == list(zip(*np.unique(samples[index], return_counts=True), strict=True))


def test_bad_traced_samples_spoil_only_their_own_row():
    data = jax.jit(js.histogram)(jnp.array([[1.0, 2.0], [1.5, 2.0], [jnp.nan, 2.0]]))
    assert js.learn(data).status.tolist() == [js.Status.OK, js.Status.BAD_DATA, js.Status.BAD_DATA]


def test_a_large_sample_value_is_kept_or_refused(precision):
    if precision == "float64":
        assert counted(js.histogram([2**40 + 7])) == [(2**40 + 7, 1)]
    else:
        with pytest.raises(ValueError, match="x64"):
            js.histogram([2**40 + 7])


def test_a_histogram_put_together_by_hand_is_sorted():
    for convert in (list, jnp.array):
        fit = js.learn(js.Histogram(convert([5, 1, 3]), convert([1, 2, 1])), js.learners.Empirical())
        assert fit.law.pmf([1, 3, 5]).tolist() == [0.5, 0.25, 0.25]


def test_the_total_may_reach_the_largest_integer_and_no_more(precision):
    largest = np.iinfo(precision.replace("float", "int")).max
    assert jax.jit(js.histogram)(np.arange(2), np.array([largest - 1, 1])).total == largest
    with pytest.raises(ValueError, match="total must be at most"):
        js.histogram([1, 2], [largest - 1, 2])


@pytest.mark.only("float64")
def test_a_list_of_mixed_types_keeps_every_digit():
    assert counted(js.histogram([2**53 + 1, np.uint64(5), 1.0])) == [(1, 1), (5, 1), (2**53 + 1, 1)]


def test_an_assembled_histogram_whose_total_overflows_is_refused():
    data = js.Histogram(jnp.arange(5), jnp.full(5, int(pick(2**30, 2**62))))
    with pytest.raises(ValueError, match="the total must be at most"):
        js.learn(data, js.learners.Empirical())
