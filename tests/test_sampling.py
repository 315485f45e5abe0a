"""The exact samplers, against SciPy's laws."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from oracles import KEY, chi_square_pvalue, fit_pvalue, pick
from scipy import stats

import jsiirv as js
from jsiirv.numerics.log_masses import poisson_log_mass
from jsiirv.random import alias, counts
from jsiirv.random.stream import Stream

LEVEL = 1e-4


def test_poisson_draws_at_every_rate():
    rates = np.array([1e-3, 0.7, 19.99, 191.99, 192, 3200.5, 1e4, 3e6, 1e9], np.float32)
    draws = np.asarray(
        counts.poisson(Stream.of(KEY), rates.astype(int), rates.astype(float) % 1, (100_000, len(rates)))
    )
    for rate, column in zip(rates.astype(float), draws.T, strict=True):
        assert fit_pvalue(column, stats.poisson(rate)) > LEVEL, rate
    assert chi_square_pvalue(np.bincount(draws[:, -1] % 1024), np.full(1024, 1 / 1024)) > LEVEL


def test_halving_is_binomial():
    sizes = np.array([0, 1, 3, 4, 34, 767, 768, 50_001, 10**9 + 1])
    draws = np.asarray(jax.jit(counts.halve)(KEY, jnp.tile(sizes, 50_000))).reshape(-1, len(sizes))
    assert not draws[:, 0].any()
    for size, column in zip(sizes[1:], draws.T[1:], strict=True):
        assert fit_pvalue(column, stats.binom(size, 0.5)) > LEVEL, size


def test_the_stream_is_splitmix64():
    """The first outputs of the reference code from this seed."""
    seed = jnp.array(pick([0, 1234567], [1234567]), pick(jnp.uint32, jnp.uint64))
    words = np.array(Stream(tuple(seed)).filling((3,)).state).astype(object)
    found = pick(words[0] * 2**32 + words[-1], words[0])
    assert found.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def held_masses(words):
    """What a row of an alias table stands for."""
    own = (words // len(words)) / 2.0 ** pick(31, 63)
    return own + np.bincount((words % len(words)).astype(int), 1 / len(words) - own, minlength=len(words))


@pytest.mark.parametrize("digits", [[7], [191], [128, 1], [128, 47], [128, 48], [191, 191], [128, 128, 48]])
def test_the_digits_tables_add_up_to_the_law_to_a_rounding(digits):
    variance = sum(digit * 64**place for place, digit in enumerate(digits))
    # Each mass over the one before, at a distance from the mean.
    for family, ratio in [
        (counts._of_poisson, lambda x: np.divide(variance, np.maximum(variance + x, 1e-30))),
        (counts._of_fair_coins, lambda x: np.maximum(2 * variance + 1 - x, 0) / np.maximum(2 * variance + x, 1e-30)),
    ]:
        found, first = np.ones(1), 0
        for place, digit in enumerate(digits):
            excess = np.asarray(counts._excess(place, digit, jnp.arange(256)))
            masses = held_masses(counts._tables(family, pick(5, 11))[192 * place + digit])
            found, first = np.convolve(found, np.bincount(excess - excess[0], masses)), first + excess[0]
        x = np.arange(len(found), dtype=np.longdouble) + first
        truth = np.r_[np.cumprod(1 / ratio(x[-first:0:-1]))[::-1], 1, np.cumprod(ratio(x[1 - first :]))]
        assert np.abs(found - truth / truth.sum()).sum() / 2 < pick(1e-6, 3e-15)


def test_poisson_log_masses():
    cases = [(0, 3.0), (1, 2.0**-20), (15, 9.5), (16, 9.5), (900, 1000.0), (10**9 + 40_000, 1e9), (7, 4096.0)]
    count, rate = map(np.array, zip(*cases, strict=True))
    with mpmath.workdps(40):
        expected = [float(x * mpmath.log(r) - r - mpmath.loggamma(x + 1)) for x, r in cases]
    found = poisson_log_mass(*map(jnp.asarray, (count, rate, count - rate)))
    np.testing.assert_allclose(found, expected, rtol=pick(3e-6, 1e-13))


def test_alias_tables_hold_their_masses_exactly():
    rng = np.random.default_rng(0)
    rows = np.r_[rng.dirichlet(np.full(64, 0.2), 20) * (rng.random((20, 64)) < 0.7), np.ones((1, 64)), np.eye(64)[:2]]
    rows /= rows.sum(axis=1, keepdims=True)
    for masses, words in zip(rows, np.asarray(jax.vmap(alias.alias_row)(jnp.asarray(rows))), strict=True):
        held = held_masses(words)
        np.testing.assert_allclose(held, masses, atol=pick(3e-7, 1e-15))
        assert not held[masses == 0].any()


@pytest.mark.parametrize("samples", [1, 7, 300, 20_000, 10**6, 10**8, 10**9])
def test_counts_are_multinomial(samples):
    probs = np.array([0.25, 0, 0.25, 0.5 - 2.0**-12, 2.0**-12, 0])
    drawn = np.asarray(js.draw_histogram(KEY, js.table(probs), samples, 20_000).counts, np.int64)
    assert (drawn.sum(axis=1) == samples).all()
    assert not drawn[:, probs == 0].any()
    # The sum of two cells tests their dependence too.
    for cells in ([0], [3], [4], [0, 2]):
        assert fit_pvalue(drawn[:, cells].sum(axis=1), stats.binom(samples, probs[cells].sum())) > LEVEL
    if samples > 100:
        assert stats.binomtest(int((drawn[:, 0] % 2).sum()), len(drawn)).pvalue > LEVEL


def test_the_joint_law_of_a_small_histogram():
    probs = [0.5, 0.125, 0.375]
    drawn = np.asarray(js.draw_histogram(KEY, js.table(probs), 150, 100_000).counts)
    first, second = np.indices((151, 151))
    outcomes = np.stack([first, second, np.maximum(150 - first - second, 0)], axis=-1)
    observed = np.bincount(drawn[:, 0] * 151 + drawn[:, 1], minlength=151**2)
    assert chi_square_pvalue(observed, stats.multinomial(150, probs).pmf(outcomes)) > LEVEL


def test_the_largest_sample_size_and_a_traced_one():
    draw = jax.jit(lambda samples: js.draw_histogram(KEY, js.table([0.25, 0.75]), samples, 4000).counts)
    for samples in [1, 5000, pick(2**31 - 1, 10**17)]:
        drawn = np.asarray(draw(samples), np.int64)
        assert (drawn.sum(axis=1) == samples).all()
        assert stats.norm.sf(abs((drawn[:, 0] - samples / 4).mean()) / np.sqrt(samples * 3 / 16 / 4000)) > LEVEL
    assert (draw(-3) < 0).all()


def test_a_rare_cell_comes_at_its_rate():
    drawn = js.draw_histogram(KEY, js.table([1 - 1e-9, 1e-9]), 10**9, 20_000)
    assert fit_pvalue(drawn.counts[:, 1], stats.poisson(1)) > LEVEL


def test_draws_from_a_wide_table():
    probs = np.random.default_rng(1).random(5000) * (np.arange(5000) % 3 > 0)
    probs /= probs.sum()
    observed = np.bincount(js.table(probs).sample(KEY, 500_000), minlength=5000)
    assert not observed[probs == 0].any()
    assert chi_square_pvalue(observed, probs) > LEVEL


def test_few_samples_of_a_wide_law_are_sorted_draws():
    drawn = js.draw_histogram(KEY, js.flat([-(10**9), 2 * 10**9], [1.0]), 1000, 50)
    assert drawn.counts.shape == (50, 1000)
    assert (drawn.total == 1000).all()
    assert (np.diff(np.asarray(drawn.values, np.int64)) >= 0).all()
    draws = np.repeat(np.ravel(drawn.values), np.ravel(drawn.counts))
    assert fit_pvalue(draws, stats.uniform(-1e9, 3e9)) > LEVEL


def test_a_wide_normal_reaches_every_integer_evenly():
    draws = np.asarray(js.discretized_normal(3, 1e16).sample(KEY, 200_000))
    assert fit_pvalue(draws, stats.norm(3, 1e8)) > LEVEL
    assert chi_square_pvalue(np.bincount(draws % 64), np.full(64, 1 / 64)) > LEVEL


def test_members_of_a_batch_are_drawn_independently():
    drawn = js.draw_histogram(KEY, js.table([[0.5, 0.5]] * 2, offset=[0, 10]), 1000, (40, 50))
    assert drawn.values[0, 0].tolist() == [[0, 1], [10, 11]]
    assert stats.pearsonr(*np.asarray(drawn.counts[..., 0], float).reshape(-1, 2).T).pvalue > LEVEL


def test_the_far_tail_of_a_small_rate():
    rates, levels = np.meshgrid(np.geomspace(1e-3, 0.999, 200), [1e-5, 1e-7, 1e-9, 1e-13])
    drawn = np.asarray(jax.jit(counts._rare_events)(levels, rates))
    assert (stats.poisson.sf(drawn, rates) < 1.1 * levels).all()
    assert (stats.poisson.sf(drawn - 1, rates) > levels / 1.1).all()
