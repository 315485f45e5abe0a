"""Bad input gets an error that names the argument, the place and the remedy."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from oracles import KEY

import jsiirv as js


def coin():
    return js.table([0.5, 0.5])


EMPIRICAL = js.learners.Empirical()

BAD_VALUES = {
    r"p\[1\] is 1.5; .*percentages": lambda: js.poisson_binomial([0.5, 1.5]),
    r"p\[0, 1\] is nan": lambda: js.poisson_binomial([[0.5, np.nan]]),
    r"p\[1\] is masked": lambda: js.poisson_binomial(np.ma.array([0.5, 0.1], mask=[0, 1])),
    r"p has shape \(\)": lambda: js.poisson_binomial(0.5),
    r"probs\[1\] adds to 0.9; .*divide": lambda: js.siirv([[0.5, 0.5], [0.5, 0.4]]),
    r"probs\[0, 0\] is -0.1": lambda: js.siirv([[-0.1, 0.6, 0.5]]),
    r"probs has shape \(2,\).*poisson_binomial": lambda: js.siirv([0.5, 0.5]),
    r"weights\[1\] is 2.5; .*whole": lambda: js.poisson_binomial([0.5, 0.5], weights=[1, 2.5]),
    r"weights has shape \(3,\)": lambda: js.poisson_binomial([0.5, 0.5], weights=[1, 2, 3]),
    r"values has shape \(3,\)": lambda: js.siirv([[0.5, 0.5]], values=[1, 2, 3]),
    r"counts\[0\] is -1": lambda: js.poisson_binomial([0.5], counts=[-1]),
    r"cells, above the limit.*coarser unit": lambda: js.poisson_binomial([0.5] * 2, weights=[1, 10**9]),
    r"probs adds to 0.0": lambda: js.table([]),
    r"offset is 0.5": lambda: js.table([1.0], 0.5),
    r"batch shapes of probs \(2,\) and offset \(3,\)": lambda: js.table([[1.0], [1.0]], [1, 2, 3]),
    r"edges\[1\] is 5; .*sort": lambda: js.flat([0, 5, 3], [0.5, 0.5]),
    r"masses\[0\] is 0.5; .*empty": lambda: js.flat([0, 0, 3], [0.5, 0.5]),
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
    assert js.poisson_binomial([1 - 1e-9]).pmf(0) == pytest.approx(1e-9, rel=1e-6)
    assert js.table([1 - 1e-8, 0.99e-8, 1e-10]).ppf(1 - 1e-9) == 1


def test_rows_near_one_are_divided_by_their_sums():
    assert js.siirv([[0.333, 0.333, 0.333]]).mean() == pytest.approx(1)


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
        lambda: js.poisson_binomial([0.5] * 1000, weights=10**5 * np.arange(1000) + 1),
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
