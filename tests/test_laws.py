"""One conformance suite, run on every kind of law."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx, assert_logs_close, chi_square_pvalue, log_of, masses_at, pick, table_tolerance, tv_from
from scipy import special
from zoo import CASES, GRID

import jsiirv as js

T = 0.3
ODD_POINTS = np.array([-np.inf, -1e30, 2.5, -0.5, 2.0**40, np.inf])
X = np.r_[GRID, ODD_POINTS]
THRESHOLDS = np.array([-(2.0**40), -200, -20.5, -5, 0, 1.25, 13, 19.75, 57, 200, 2.0**40])
LEVELS = np.array([1e-4, 0.031, 0.41, 0.773, 0.999])

every_law = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def smooth_answers(law):
    return {
        "pmf": law.pmf(X),
        "cdf": law.cdf(X),
        "sf": law.sf(X),
        "stop_loss": law.stop_loss(THRESHOLDS),
        "deficit": law.deficit(THRESHOLDS),
        "tail_mean": law.tail_mean(LEVELS),
        "mean": law.mean(),
        "var": law.var(),
        "entropy": law.entropy(),
    }


def smooth_truth(masses):
    mean = masses @ GRID
    return {
        "pmf": (X[:, None] == GRID) @ masses,
        "cdf": (X[:, None] >= GRID) @ masses,
        "sf": (X[:, None] < GRID) @ masses,
        "stop_loss": np.maximum(GRID - THRESHOLDS[:, None], 0) @ masses,
        "deficit": np.maximum(THRESHOLDS[:, None] - GRID, 0) @ masses,
        "tail_mean": np.diff(np.minimum(np.r_[0, masses[::-1].cumsum()], 1 - LEVELS[:, None]))
        @ GRID[::-1]
        / (1 - LEVELS),
        "mean": mean,
        "var": masses @ (GRID - mean) ** 2,
        "entropy": special.entr(masses).sum(),
    }


def assert_close(found, expected, **tolerance):
    for name, value in found.items():
        np.testing.assert_allclose(value, expected[name], err_msg=name, **tolerance)


@every_law
def test_plain_calls(case):
    law, masses = case.build(T), case.masses(T)
    found = smooth_answers(law)
    assert_close(found, smooth_truth(masses), rtol=pick(1e-5, 1e-12), atol=pick(1e-6, 1e-14))
    assert not found["pmf"][: len(GRID)][masses == 0].any()
    assert (np.diff(found["cdf"][: len(GRID)]) >= 0).all()
    assert (np.diff(found["sf"][: len(GRID)]) <= 0).all()
    assert (found["cdf"][-1], found["sf"][-1]) == (1, 0)
    truth = smooth_truth(masses)
    # The oracle's grid cuts an unbounded law short.
    seen = slice(None) if case.bounded else np.flatnonzero(abs(X) <= 30)
    for name in ("pmf", "cdf", "sf"):
        assert_logs_close(getattr(law, f"log{name}")(X)[seen], log_of(truth[name])[seen], name)
    assert law.std() == approx(found["var"] ** 0.5)
    assert tv_from(law.table(), lambda x: masses_at(x, GRID[0], masses)) < table_tolerance()


@every_law
def test_quantiles(case):
    law, masses = case.build(T), case.masses(T)
    possible = GRID[masses > 0]
    ends = [possible[0], possible[-1]] if case.bounded else list(map(int, law.support()))
    levels = np.r_[LEVELS, 0, 1]
    assert law.ppf(levels).tolist() == [*GRID[np.searchsorted(masses.cumsum(), LEVELS)], *ends]
    assert law.isf(levels).tolist() == [*GRID[np.searchsorted(masses.cumsum(), 1 - LEVELS)], *ends[::-1]]
    assert list(law.support()) == ends
    likely = np.resize(GRID[masses > 1e-3], len(levels))
    where = likely - GRID[0]
    assert law.ppf(law.cdf(X)[where]).tolist() == law.isf(law.sf(X)[where]).tolist() == likely.tolist()


@every_law
def test_draws(case):
    masses = case.masses(T)
    observed = np.bincount(case.build(T).sample(KEY, (200, 500)).ravel() - GRID[0], minlength=len(GRID))
    assert not observed[masses == 0].any()
    assert chi_square_pvalue(observed, masses) > 1e-4


@every_law
def test_jit_vmap_and_derivatives_with_one_bad_member(case):
    def answers(t):
        return jax.jvp(lambda t: smooth_answers(case.build(t)), (t,), (jnp.ones_like(t),))

    values, slopes = jax.jit(jax.vmap(answers))(jnp.array([T, -0.5]))
    step = 1e-6
    below, at, above = (smooth_truth(case.masses(t)) for t in (T - step, T, T + step))
    assert_close(jax.tree.map(lambda leaf: leaf[0], values), at, rtol=pick(1e-5, 1e-12), atol=pick(1e-6, 1e-14))
    expected = {name: (above[name] - below[name]) / (2 * step) for name in at}
    # So far out a finite difference has no digits left, but the excess is just the distance to the mean.
    expected["stop_loss"][0], expected["deficit"][-1] = expected["mean"], -expected["mean"]
    assert_close(jax.tree.map(lambda leaf: leaf[0], slopes), expected, rtol=pick(1e-3, 1e-6), atol=pick(1e-4, 1e-7))
    assert all(np.isnan(leaf[1]).all() for leaf in jax.tree.leaves(values))


@every_law
def test_batch_axes_broadcast_as_in_scipy(case):
    t = np.array([[0.2], [0.6]])
    laws = jax.jit(jax.vmap(jax.vmap(case.build)))(t)
    assert laws.batch_shape == (2, 1)
    x = np.array([-4, 4, 15]) + np.zeros((4, 1, 1), int)
    expected = [case.masses(one)[x[0, 0] - GRID[0]] for one in t[:, 0]]
    np.testing.assert_allclose(laws.pmf(x), np.broadcast_to(expected, (4, 2, 3)), atol=pick(1e-6, 1e-14))
    assert laws[1].batch_shape == (1,)
    assert laws[..., 0][1].mean() == approx(case.masses(0.6) @ GRID, rel=1e-5)
    with pytest.raises(IndexError):
        laws[2]


def test_a_bad_traced_law_gives_the_least_integer():
    def integers(p):
        law = js.table(p)
        return jnp.stack([law.ppf(0.5), law.sample(KEY), *law.support(), js.draw_histogram(KEY, law, 1000).total])

    found = jax.jit(integers)(jnp.array([0.2, 0.3]))
    assert (found == np.iinfo(found.dtype).min).all()


def test_a_table_of_traced_width_is_whole_or_nan():
    tables = jax.jit(jax.vmap(lambda variance: js.discretized_normal(0, variance).table(size=64)))(
        jnp.array([4.0, 400])
    )
    assert tables.probs[0].sum() == approx(1)
    assert np.isnan(tables.probs[1]).all()
    with pytest.raises(ValueError, match="size="):
        jax.jit(lambda variance: js.discretized_normal(0, variance).table())(1.0)


def test_a_normal_of_no_variance_is_an_atom():
    law = js.discretized_normal(2.5, 0)
    assert law.pmf([2, 3]).tolist() == law.cdf([2, 3]).tolist() == [0, 1]
    assert (law.mean(), law.var(), law.sample(KEY)) == (3, 0, 3)


def test_far_from_zero_no_digit_is_lost():
    far = 2**30 + 1
    law = js.discretized_normal(far + 0.25, 1)
    assert law.pmf(float(far)) == approx(special.ndtr(0.25) - special.ndtr(-0.75), rel=1e-6)
    assert js.table([0.5, 0.5], offset=far).var() == 0.25
    wide = js.flat([-2 * 10**9, 2 * 10**9], [1.0])
    assert wide.cdf(10**9) == approx(0.75)
    assert wide.sf(2 * 10**9 - 2) == approx(2.5e-10, rel=1e-6)


def test_a_law_keeps_its_own_copy_of_the_input():
    p = np.array([0.25, 0.75])
    laws = js.table(p), js.poisson_binomial(p)
    p[:] = 0
    assert [law.mean() for law in laws] == [0.75, 1]


def test_many_quantiles_of_a_short_table():
    levels = np.r_[0, np.linspace(0.01, 0.99, 30), 0.25, 0.5, 1]
    law = js.table([0, 0.25, 0, 0.25, 0.5, 0], offset=3)
    assert law.ppf(levels).tolist() == np.select([levels <= 0.25, levels <= 0.5], [4, 6], 7).tolist()
    assert law.isf(levels).tolist() == np.select([levels >= 0.75, levels >= 0.5], [4, 6], 7).tolist()
