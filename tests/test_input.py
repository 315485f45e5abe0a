"""Bad input gets an error that names the argument, the place and the remedy."""

import collections
import math
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracles import KEY, approx

import jsiirv as js


def coin():
    return js.table([0.5, 0.5])


EMPIRICAL = js.learners.Empirical()
TINY = Fraction(1, 10**20)

BAD_VALUES = {
    r"p\[1\] is 1.5; .*percentages": lambda: js.poisson_binomial([0.5, 1.5]),
    r"p\[0, 1\] is nan": lambda: js.poisson_binomial([[0.5, np.nan]]),
    r"p\[1\] is masked": lambda: js.poisson_binomial(np.ma.array([0.5, 0.1], mask=[0, 1])),
    r"p has shape \(\)": lambda: js.poisson_binomial(0.5),
    r"probs\[1\] adds to 0.9; .*divide": lambda: js.siirv([[0.5, 0.5], [0.5, 0.4]]),
    r"probs\[0, 0\] is -0.1": lambda: js.siirv([[-0.1, 0.6, 0.5]]),
    r"probs has shape \(2,\).*poisson_binomial": lambda: js.siirv([0.5, 0.5]),
    r"weights\[1\] is 90.5; .*whole.*doubling": lambda: js.poisson_binomial([0.5, 0.5], weights=[1, 90.5]),
    r"counts\[0\] is 0.5; .*not a share": lambda: js.histogram([1, 2], [0.5, 0.5]),
    r"probs\[0, 1\] is nan; .*pivot with probability 0": lambda: js.siirv(pd.DataFrame([[1, np.nan], [0.5, 0.5]])),
    r"logits\[1\] is nan; .*logit -inf": lambda: js.poisson_binomial(logits=[0, np.nan]),
    r"logits\[0, 1\] is nan; .*logit -inf": lambda: js.siirv(logits=[[0, np.nan]]),
    r"samples\[0\] is nan; .*drop a missing sample": lambda: js.histogram([np.nan]),
    r"p\[0\] is 1.0000000000000002": lambda: js.poisson_binomial([1 + TINY]),
    r"weights\[0\] is 2.9999": lambda: js.poisson_binomial([0.5], weights=[3 - TINY]),
    r"too large even for a float": lambda: js.poisson_binomial([Fraction(10**400, 3)]),
    r"p and weights have the same labels.*stale": lambda: js.poisson_binomial(
        pd.DataFrame({"a": [0.1], "b": [0.2]}), weights=pd.Series({"b": 5, "a": 1})
    ),
    r"probs is labelled with values, but in another order": lambda: js.siirv(
        pd.DataFrame({2: [0.1], 1: [0.9]}), values=[1, 2]
    ),
    r"weights has shape \(3,\)": lambda: js.poisson_binomial([0.5, 0.5], weights=[1, 2, 3]),
    r"values has shape \(3,\)": lambda: js.siirv([[0.5, 0.5]], values=[1, 2, 3]),
    r"counts\[0\] is -1": lambda: js.poisson_binomial([0.5], counts=[-1]),
    r"cells, above the limit.*coarser unit": lambda: js.poisson_binomial([0.5] * 2, weights=[1, 10**9]).table(),
    r"probs adds to 0.0": lambda: js.table([]),
    r"offset is 0.5": lambda: js.table([1.0], 0.5),
    r"batch shapes of probs \(2,\) and offset \(3,\)": lambda: js.table([[1.0], [1.0]], [1, 2, 3]),
    r"edges\[1\] is 5; .*sort": lambda: js.flat([0, 5, 3], [0.5, 0.5]),
    r"masses\[0\] is 0.5; .*empty.*x and x \+ 1": lambda: js.flat([0, 0, 3], [0.5, 0.5]),
    r"one more edge": lambda: js.flat([0, 3], [0.5, 0.5]),
    r"table would have 1,000,000,000 cells": lambda: js.flat([0, 10**9], [1.0]).table(),
    r"residues\[2\] is 0.5; .*stride": lambda: js.lattice(coin(), [0.5, 0, 0.5], stride=2),
    r"stride is 0": lambda: js.lattice(coin(), [1.0], stride=0),
    r"variance is -1": lambda: js.discretized_normal(0, -1),
    r"mean is inf": lambda: js.discretized_normal(np.inf, 1),
    r"q is 1.5": lambda: coin().ppf(1.5),
    r"samples\[1\] is 0.5; .*whole": lambda: js.histogram([1, 0.5]),
    r"samples\[0\] is inf": lambda: js.histogram([np.inf]),
    r"samples\[0\] is 18446744073709551615": lambda: js.histogram(np.array([2**64 - 1], np.uint64)),
    r"samples has rows of unequal length": lambda: js.histogram([[1, 2], [3]]),
    r"data\[1\] is nan": lambda: js.learn(pd.Series([1, None])),
    r"data is empty": lambda: js.learn([]),
    r"counts adds to 0": lambda: js.histogram([1, 2], [0, 0]),
    r"one count a value": lambda: js.histogram([1, 2], [3]),
    r"samples is 0; .*at least 1": lambda: js.draw_histogram(KEY, coin(), 0),
    r"trials is 2.5": lambda: js.run_trials(KEY, coin(), EMPIRICAL, samples=5, trials=2.5),
    r"eps is 0.3; .*0.25": lambda: js.learners.Sparse(10, 0.3),
    r"k is 0": lambda: js.learners.SparseOrHeavy(0, 0.1),
    r"delta is 1": lambda: js.learners.SparseOrHeavy(3, 0.1).samples_needed(1),
    r"compared value by value": lambda: js.select([js.discretized_normal(0, 1e16), js.flat([0, 10**9], [1.0])], [5]),
    r"p\[1, 0\] is masked": lambda: js.poisson_binomial([[0.5], np.ma.array([0.5], mask=True)]),
    r"p and weights have the same labels": lambda: js.poisson_binomial(
        pd.Series([0.1, 1]), weights=pd.Series([5, 1], [1, 0])
    ),
    r"x\[1\] is nan": lambda: coin().cdf([0, np.nan]),
    r"low is 5, above high": lambda: js.learners.Birge(0.1, 5, 1),
    r"folder that exists": lambda: js.sweep(
        KEY, {"": coin()}, {"": EMPIRICAL}, samples=1, trials=1, checkpoint="no/where"
    ),
    r"candidates is empty": lambda: js.select([], [1]),
}

BAD_TYPES = {
    r"p must hold real numbers": lambda: js.poisson_binomial(["0.5"]),
    r"samples\[1\] is None": lambda: js.histogram([1, None]),
    r"weights .*cannot be traced": lambda: jax.jit(lambda w: js.poisson_binomial([0.5], weights=w))(np.ones(1)),
    r"key must be one JAX random key": lambda: coin().sample(0),
    r"b must be a law, but is a Fit; pass its .law": lambda: js.tv(coin(), js.learn([1], EMPIRICAL)),
    r"data is a data frame": lambda: js.learn(pd.DataFrame({"total": [3, 4]})),
    r"value_counts": lambda: js.learn(pd.Series([1, 1, 2]).value_counts()),
    r"targets must be a dict": lambda: js.sweep(KEY, [coin()], [EMPIRICAL], samples=[1], trials=1),
    r"distinct JAX devices": lambda: js.run_trials(KEY, coin(), EMPIRICAL, samples=1, trials=1, devices=2),
    r"call it first": lambda: js.learn([1], js.learners.Empirical),
    r"learner returned a str": lambda: js.learn([1], lambda key, data: "law"),
    r"rule must be": lambda: js.select([coin()], [1], "best"),
}


@pytest.mark.parametrize(("error", "cases"), [(ValueError, BAD_VALUES), (TypeError, BAD_TYPES)], ids=["value", "type"])
def test_bad_input_is_named(error, cases):
    for message, call in cases.items():
        with pytest.raises(error, match=message):
            call()


@pytest.mark.only("float32")
def test_what_float32_cannot_hold_is_refused_naming_x64():
    for call in [
        lambda: js.poisson_binomial([0.5], counts=[10**9]),
        lambda: js.poisson_binomial([0.5] * 3, weights=[10**9] * 3),
        lambda: js.table([1.0], offset=2**40),
        lambda: js.lattice(js.table([1.0], offset=10**9), [1, 0, 0]),
        lambda: js.histogram([1, 2], [2**30, 2**30]),
        lambda: js.draw_histogram(KEY, coin(), 2**31),
    ]:
        with pytest.raises(ValueError, match="x64"):
            call()


def test_a_complement_is_taken_before_narrowing():
    assert js.poisson_binomial([1 - 1e-9]).pmf(0) == approx(1e-9, rel=1e-6)
    assert js.table([1 - 1e-8, 0.99e-8, 1e-10]).ppf(1 - 1e-9) == 1


@pytest.mark.parametrize("digits", [20, 400])
def test_fractions_keep_their_digits(digits):
    tiny, log = Fraction(1, 10**digits), -digits * math.log(10)
    for sure in (1 - tiny, Decimal("0." + "9" * digits)):
        found = js.poisson_binomial([sure, 0.5, 0.5]).logpmf(0)
        assert found == approx(log + math.log(0.25), rel=1e-5)
    assert js.poisson_binomial([tiny, 0.5, 0.5]).logpmf(3) == approx(log + math.log(0.25), rel=1e-5)
    for other in ([0.5, 0.5], [0.5, 0.25, 0.25]):
        assert js.siirv([[tiny, 1 - tiny], other]).logpmf(0) == approx(log + math.log(0.5), rel=1e-5)
    law = js.table([1 - 4 * tiny, 3 * tiny, tiny])
    assert law.logpmf(2) == approx(log, rel=1e-5)
    assert law.ppf([1 - 5 * tiny, 1 - 2 * tiny, 1 - tiny / 2]).tolist() == [0, 1, 2]
    assert law.isf(2 * tiny) == 1
    assert js.table([tiny, 3 * tiny, 1 - 4 * tiny]).isf(1 - 2 * tiny) == 1
    assert coin().cdf(1 - tiny) == 0.5


def test_a_tail_mean_at_a_level_that_no_float_holds():
    assert js.table([1 - 4 * TINY, 3 * TINY, TINY]).tail_mean(1 - 2 * TINY) == approx(1.5, rel=1e-4)


@pytest.mark.parametrize("kind", [jnp.bfloat16, jnp.float16])
def test_a_softmax_in_16_bits_is_a_distribution(kind):
    logits = jnp.asarray(0.1 * np.random.default_rng(0).normal(size=(8, 64)), kind)
    rows = jnp.concatenate([jax.nn.softmax(logits), jnp.exp(jax.nn.log_softmax(logits))])
    wide = np.asarray(rows, float)
    assert abs(wide.sum(axis=1) - 1).max() > 1.001e-3
    means = wide @ np.arange(64) / wide.sum(axis=1)
    for build, wanted in [
        (js.table, means),
        (js.siirv, means.sum()),
        (lambda rows: js.siirv([rows[worst], [1.0]]), means[worst := abs(wide.sum(axis=1) - 1).argmax()]),
    ]:
        for call in (build, jax.jit(build)):
            np.testing.assert_allclose(call(rows).mean(), wanted, rtol=1e-4, atol=1e-6)
    short = jnp.array([0.5, 0.45], kind)
    assert np.isnan(jax.jit(js.table)(short).mean())
    for row in (short, np.array([0.5, 0.498], np.float32)):
        with pytest.raises(ValueError, match="adds to"):
            js.table(row)


FRAME = pd.DataFrame({"x": [52, 49, 52, 50, 52, 49], "p": [0.1, 0.2, 0.3, 0.1, 0.2, 0.1]})
SIZES = FRAME.groupby("x").size()


@pytest.mark.parametrize(
    "tally",
    [
        FRAME.x.value_counts().sort_index(),
        FRAME.x.rename(None).value_counts().sort_index(),
        FRAME.x.rename(None).value_counts().reindex(range(45, 55), fill_value=0),
        FRAME.x.astype("category").value_counts(sort=False),
        FRAME.x.astype("Int64").value_counts(ascending=True),
        FRAME.groupby("x").x.count(),
        SIZES,
    ],
)
def test_a_tally_is_neither_samples_nor_masses_in_order(tally):
    for call in [
        js.histogram,
        js.learn,
        lambda data: js.histogram([data, data]),
        lambda data: js.select([coin()], data),
        lambda data: js.check_fit(KEY, EMPIRICAL, data),
    ]:
        with pytest.raises(TypeError, match=r"js.histogram\(tally.index, tally\).*to_numpy"):
            call(tally)
    data, shares = js.histogram(tally.index, tally), tally / tally.sum()
    assert data.values @ data.counts == FRAME.x.sum()
    with pytest.raises(TypeError, match=r"reindex\(range\(low, high \+ 1\), fill_value=0\), low\).*to_numpy"):
        js.table(shares)
    with pytest.raises(TypeError, match=r"reindex\(range\(stride\)"):
        js.lattice(coin(), shares)
    with pytest.raises(TypeError, match="values="):
        js.siirv([shares])
    assert js.table(shares.reindex(range(49, 53), fill_value=0), 49).mean() == approx(FRAME.x.mean())


def test_other_forms_whose_labels_would_be_lost():
    shares, column = FRAME.x.value_counts(normalize=True), FRAME[["p"]]
    for message, call in [
        (r"list\(tally.values", lambda: js.learn(collections.Counter(FRAME.x))),
        (r"frame\[values\], frame\[counts\]", lambda: js.learn(SIZES.reset_index())),
        ("value_counts", lambda: js.learn(FRAME.groupby(["x", "p"]).size())),
        ("value_counts", lambda: js.learn(FRAME.x.value_counts(bins=2, sort=False))),
        (r"probs.get\(x, 0\)", lambda: js.table(shares.to_dict())),
        ("its keys", lambda: js.siirv([shares.to_dict()])),
        ("reindex", lambda: js.table(pd.Series({3: 0.5, 7: 0.5}))),
        ("reindex", lambda: js.table(shares.sort_index(), 49)),
        ("reindex", lambda: js.table(pd.Series([0, 1, None]).value_counts(normalize=True, dropna=False).sort_index())),
        (r"reindex\(columns=", lambda: js.table(pd.crosstab(FRAME.p, FRAME.x, normalize="index"))),
        ("values=", lambda: js.siirv(pd.crosstab(FRAME.p, FRAME.x, normalize="index"))),
        ("sort_index", lambda: js.mixture(shares, [coin()] * 3)),
        ("sort_index", lambda: js.flat([49, 50, 52, 53], shares)),
        (r"frame\['p'\]", lambda: js.poisson_binomial(column)),
        (r"frame\['p'\]", lambda: js.poisson_binomial(logits=column)),
        (r"poisson_binomial\(logits=frame\['p'\]", lambda: js.siirv(logits=column)),
        (r"frame\['p'\]", lambda: js.table(column)),
        (r"frame\['p'\]", lambda: js.lattice(coin(), column)),
        (r"frame\['p'\]", lambda: js.flat([0, 1], column)),
        (r"frame\['p'\]", lambda: js.mixture(column, [coin()])),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


def test_labels_that_only_name_rows_change_nothing():
    dates, ids = pd.date_range("2020", periods=6, name="day"), pd.Index([9, 4, 7, 1, 3, 8], name="id")
    frames = [FRAME.iloc[[4, 0, 3, 1, 5, 2]], FRAME.set_axis([2, 3, 5, 8, 9, 11]), FRAME.set_axis(dates)]
    frames += [FRAME.set_axis(list("abcdef")), FRAME.set_axis([1, 1, 2, 2, 3, 3])]
    others = [FRAME.set_axis(ids).x, FRAME.x.rename("count"), FRAME.x.rename("count").set_axis(dates)]
    for samples in [*others, *(frame.x.rename(name) for frame in frames for name in ("x", None))]:
        assert js.histogram(samples).counts.tolist() == [2, 1, 3]
    for frame in frames:
        np.testing.assert_allclose(js.table(frame.p, 3).probs, frame.p, rtol=1e-6)
    assert js.poisson_binomial(FRAME.set_axis(ids).p.rename(None)).mean() == approx(1)
    assert js.table((FRAME.x > 49).value_counts(normalize=True).sort_index()).mean() == approx(2 / 3)
    assert js.mixture(SIZES / 6, js.table([1.0], SIZES.index)).mean() == approx(FRAME.x.mean())


def test_rows_near_one_are_divided_by_their_sums():
    assert js.siirv([[0.333, 0.333, 0.333]]).mean() == approx(1)


def test_an_old_style_key_is_the_same_key():
    assert (coin().sample(jax.random.PRNGKey(7), 50) == coin().sample(jax.random.key(7), 50)).all()


def test_past_a_limit_the_refusal_comes_before_any_large_array():
    huge = (10**5, 10**5)
    calls = [
        lambda: coin().sample(KEY, huge),
        lambda: js.draw_histogram(KEY, coin(), 5, huge),
        lambda: js.histogram(range(10**12)),
        lambda: js.poisson_binomial(np.broadcast_to(0.5, 10**10)),
        lambda: js.poisson_binomial([0.5], counts=[10**15]),
        lambda: js.poisson_binomial([0.5] * 1000, weights=10**5 * np.arange(1000) + 1).table(),
        lambda: js.poisson_binomial([0.5] * 1000, weights=10**5 * np.arange(1000) + 1).cdf(10**9),
        lambda: js.poisson_binomial([0.5]).given_sum(1).sample(KEY, huge),
        lambda: js.table(np.ones((10**5, 1, 1))).pmf(np.arange(10**5)),
        lambda: js.run_trials(KEY, coin(), EMPIRICAL, samples=5, trials=10**9),
        lambda: js.run_trials(KEY, js.flat([0, 10**9], [1]), EMPIRICAL, samples=10**8, trials=1),
        lambda: js.learners.UnimodalBuckets(1e-4, 0, 10**9),
    ]
    tracemalloc.start()
    for call in calls:
        with pytest.raises(ValueError, match=r"coarser unit|in parts|fewer|raise eps|discretized_normal"):
            call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e7


def test_a_law_of_the_other_precision_is_refused():
    law = coin()
    with jax.enable_x64(not jax.config.jax_enable_x64), pytest.raises(ValueError, match="other precision"):
        law.mean()
