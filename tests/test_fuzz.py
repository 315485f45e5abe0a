"""Whatever comes in, a right answer or a clear error comes out. Sizes are few, so that little is compiled."""

import contextlib
from collections import Counter

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import KEY, assert_logs_close, log_convolved, log_of, pick

import jsiirv as js
from jsiirv import learners

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, report_multiple_bugs=False, max_examples=120
)
settings.load_profile("seeded")

CHANCES = st.one_of(st.sampled_from([0, 1, 0.5, 1e-300, 1 - 1e-12]), st.floats(0, 1, allow_subnormal=False))
# A lattice may round a sample outwards by less than its stride.
LARGEST = 2**31 - 2**16 - 16
INTEGERS = st.one_of(st.integers(-5, 5), st.integers(-LARGEST, LARGEST), st.sampled_from([-LARGEST, LARGEST]))
JUNK = st.recursive(
    st.one_of(
        st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=2), st.decimals(), st.just(1j), CHANCES
    ),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)
HOLDERS = [list, tuple, np.array, pd.Series, lambda x: np.array(x, object), lambda x: pd.Series(x).convert_dtypes()]


def three(strategy):
    return st.lists(strategy, min_size=3, max_size=3)


@contextlib.contextmanager
def refusing_clearly():
    """An error must be one of ours, raised on purpose."""
    try:
        yield
    except (ValueError, TypeError) as error:
        trace = error.__traceback__
        while trace.tb_next:
            trace = trace.tb_next
        assert trace.tb_frame.f_globals["__name__"].startswith("jsiirv"), error


def coin():
    return js.table([0.5, 0.5])


ENTRY_POINTS = {
    "siirv": lambda a, b: js.siirv(a, values=b),
    "siirv's values": lambda a, b: js.siirv([[0.5, 0.5], [1]], values=a, counts=b),
    "logits": lambda a, b: js.siirv(logits=a),
    "poisson_binomial": lambda a, b: js.poisson_binomial([0.5], weights=a, counts=b),
    "p": lambda a, b: js.poisson_binomial(a),
    "table": lambda a, b: js.table(a, b),
    "flat": lambda a, b: js.flat(a, b),
    "lattice": lambda a, b: js.lattice(coin(), [1], a),
    "normal": js.discretized_normal,
    "poisson": js.translated_poisson,
    "mixture": lambda a, b: js.mixture(a, [coin()]),
    "histogram": js.histogram,
    "queries": lambda a, b: (coin().cdf(a), coin().ppf(b)),
    "arithmetic": lambda a, b: coin() * a + b,
    "whole settings": lambda a, b: (learners.Auto(a), learners.Monotone(b), learners.Birge(0.5, a, b)),
    "width and eps": learners.Sparse,
    "bounds": lambda a, b: (js.theory.normal_shift_bound(a, b), js.theory.bezout_vector(a)),
}
# Two pieces of junk are hardly ever both accepted, so each is also tried beside a sound argument.
SOUND = {
    "siirv": ([[0.5, 0.5]], [0, 3]),
    "siirv's values": ([[0, 1], [2]], [1, 2]),
    "logits": ([[0, 1]], None),
    "poisson_binomial": ([2], [3]),
    "p": ([0.5], None),
    "table": ([0.5, 0.5], 3),
    "flat": ([0, 5], [1]),
    "lattice": (1, None),
    "normal": (0, 1),
    "poisson": (2, 1),
    "mixture": ([1], None),
    "histogram": ([4], [2]),
    "queries": (0, 0.5),
    "arithmetic": (2, 1),
    "whole settings": (3, 9),
    "width and eps": (3, 0.1),
    "bounds": ([2, 3], 1),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
@given(JUNK, JUNK)
def test_junk_is_refused_clearly_or_gives_a_valid_law(name, a, b):
    call, (sound_a, sound_b) = ENTRY_POINTS[name], SOUND[name]
    results = [call(sound_a, sound_b)]
    for arguments in [(a, b), (a, sound_b), (sound_a, b)]:
        with refusing_clearly():
            results.append(call(*arguments))
    assert not any(js._input.is_concrete_nan(result) for result in results if isinstance(result, js.Law))


def test_a_bad_mean_is_refused_beside_an_empty_batch():
    with pytest.raises(ValueError, match="mean"):
        js.translated_poisson(np.inf, [])


@pytest.mark.only("float32")
def test_a_bound_refuses_a_size_that_would_overflow():
    with pytest.raises(ValueError, match="must fit the float type"):
        js.theory.normal_shift_bound(1e39, 1e39)


@given(three(CHANCES), st.permutations([-2, 1, 5]), st.sampled_from(HOLDERS))
def test_a_sum_is_right_however_its_numbers_are_held(p, weights, hold):
    law = js.poisson_binomial(hold(p), weights=hold(weights), counts=hold([2, 2, 2]))
    least, logs = log_convolved(log_of(np.c_[1 - np.array(p), p]), np.outer(weights, [0, 1]), [2, 2, 2])
    x = least + np.arange(len(logs))
    assert_logs_close(law.logpmf(hold(x.tolist())), logs)
    assert_logs_close(law.logcdf(x), np.logaddexp.accumulate(logs))
    assert law.ppf([0, 1]).tolist() == x[logs > -np.inf][[0, -1]].tolist()


@given(
    st.lists(INTEGERS, min_size=1, max_size=20), st.sampled_from([*HOLDERS, jnp.array, lambda x: np.array(x, float)])
)
def test_samples_are_counted_however_they_are_held(samples, hold):
    data = js.histogram(hold(samples))
    assert dict(zip(data.values.tolist(), data.counts.tolist(), strict=True)) == Counter(samples)


FUZZED = [
    learners.Auto(),
    learners.Fourier(3),
    learners.PoissonBinomial(),
    learners.SparseOrHeavy(3, 0.1),
    learners.Monotone(),
    learners.Unimodal(),
]


@pytest.mark.parametrize("learner", FUZZED, ids=lambda learner: type(learner).__name__)
@given(st.dictionaries(INTEGERS, st.sampled_from([1, 2, 7, 1000, 10**8]), min_size=1, max_size=20))
def test_any_data_give_a_law(learner, tally):
    fit = learner(KEY, js.histogram(list(tally), list(tally.values())))
    assert fit.status == js.Status.OK
    x = np.linspace(-LARGEST - 16, LARGEST + 15, 32).round()
    # With 64-bit integers a fit has room to reach beyond the data.
    x[[0, -1]] *= pick(1, 2**10)
    masses, rising = fit.law.pmf(np.resize(list(tally), 32)), np.asarray(fit.law.cdf(x))
    assert 0 <= masses.min() <= masses[: len(tally)].sum() <= 1 + 1e-5
    assert (np.diff(rising) >= 0).all()
    # `Auto` leaves a trace of mass even on the least value.
    assert 0 <= rising[0] <= (1e-40 if isinstance(learner, learners.Auto) else 0)
    assert rising[-1] == 1
