"""Scratch memory and the number of compiled programs stay bounded."""

import functools
import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx, chi_square_pvalue, compilations, pick
from scipy import stats

import jsiirv as js
from jsiirv import _chunks, _cores, _programs

MEANS = np.linspace(-50, 50, 1000)


def normals(means):
    return js.mixture(np.full(len(means), 1 / len(means)), js.discretized_normal(means, 25))


def scratch(function, *shapes):
    arguments = (jax.ShapeDtypeStruct(shape, "float32") for shape in shapes)
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


JOBS = {
    "tails of a mixture": (lambda means, x: normals(means).cdf(x), [1000], [10**6]),
    "their gradient": (jax.grad(lambda means, x: normals(means).logpmf(x).sum()), [1000], [10**6]),
    "draws from a mixture": (lambda means: normals(means).sample(KEY, 10**6), [1000]),
    "a mixture's entropy": (lambda means: normals(means).entropy(), [1000]),
    "a mixture against a table": (lambda means, probs: js.tv(normals(means), js.table(probs)), [1000], [10**6]),
    "all pairs of tables": (lambda a, b: js.tv(js.table(a), js.table(b)), [1000, 1, 1000], [1000, 1000]),
    "a batch of normals": (lambda means: js.tv(js.discretized_normal(means, 9), js.discretized_normal(0, 9)), [10**5]),
    "draws given the sum": (
        lambda p: js.mixture(np.full(200, 0.005), js.poisson_binomial(p)).given_sum(50).sample(KEY, 10**5),
        [200, 100],
    ),
}


@pytest.mark.only("float32")
@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_scratch_memory_is_bounded(job):
    assert scratch(*job) < 4e8


def test_work_in_blocks_gives_the_same_answers(monkeypatch):
    monkeypatch.setattr(_chunks, "MOST_SCRATCH", 2**12)
    law, x = normals(MEANS[::10]), np.arange(-70, 71)
    np.testing.assert_allclose(law.cdf(x), stats.norm.cdf(x[:, None] + 0.5, MEANS[::10], 5).mean(axis=1), rtol=1e-4)
    a, b = np.random.default_rng(0).dirichlet(np.ones(50), (2, 30))
    found = js.tv(js.table(a[:, None]), js.table(b))
    np.testing.assert_allclose(found, abs(a[:, None] - b).sum(axis=-1) / 2, rtol=pick(1e-5, 1e-12))


def test_draws_from_many_components_follow_the_law_and_are_the_same_under_jit():
    weights = np.random.default_rng(1).dirichlet(np.full(101, 0.3))
    law = js.mixture(weights, [*js.table([0.25, 0.75], 2 * np.arange(100)), js.flat([200, 202], [1.0])])
    draws = np.asarray(law.sample(KEY, 50_000))
    masses = weights[:, None] * np.array([[0.25, 0.75]] * 100 + [[0.5, 0.5]])
    assert chi_square_pvalue(np.bincount(draws, minlength=202), masses) > 1e-4
    np.testing.assert_array_equal(jax.jit(lambda key: law.sample(key, 50_000))(KEY), draws)
    # Draws from one component must not repeat a pattern from block to block.
    likeliest = draws[draws // 2 == weights[:100].argmax()] % 2 - 0.75
    echoes = np.correlate(likeliest, likeliest, "full")[len(likeliest) :] / (likeliest @ likeliest)
    assert abs(echoes).max() < 0.15


@pytest.mark.only("float32")
@pytest.mark.parametrize("sizes", [range(2, 32), range(100, 3100, 100)], ids=["short", "long"])
def test_thirty_lengths_compile_at_most_eight_programs(sizes):
    coins, wide = js.poisson_binomial([0.5, 0.5]), js.flat([0, 10**9], [1.0])
    given = coins.given_sum(1)
    js.draw_histogram(KEY, wide, 1), js.draw_histogram(KEY, coins, 5)
    calls = [
        lambda n: np.asarray(js.poisson_binomial(np.full(n, 0.3)).pmf(np.arange(n + 1))).sum(),
        lambda n: np.asarray(wide.cdf(np.full((n, 2), 10**9))).mean(),
        lambda n: len(wide.sample(KEY, n)) / n,
        lambda n: np.asarray(given.sample(KEY, n)).sum() / n,
        lambda n: np.asarray(js.draw_histogram(KEY, wide, n).counts).sum() / n,
        lambda n: np.asarray(js.draw_histogram(KEY, coins, 5, n).counts).sum() / 5 / n,
    ]
    for call in calls:
        with compilations() as compiled:
            np.testing.assert_allclose([call(n) for n in sizes], 1, rtol=1e-4)
        assert len(compiled) <= 8


@pytest.mark.only("float32")
def test_a_loop_over_shapes_lets_old_programs_go(monkeypatch):
    def programs():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    monkeypatch.setattr(_programs, "_program", functools.lru_cache(8)(_programs._program.__wrapped__))
    before = programs()
    for cells in range(1, 41):
        assert js.table(np.full(cells, 1 / cells)).cdf(0) == approx(1 / cells)
    assert programs() <= before + 8


def test_padded_queries_keep_their_places():
    p, x = np.array([[[0.1], [0.2]], [[0.3], [0.4]], [[0.5], [0.6]]]), np.arange(24).reshape(2, 3, 1, 4) % 5
    found = js.poisson_binomial(p[..., None] + jnp.zeros(4)).pmf(x)
    np.testing.assert_allclose(found, stats.binom.pmf(x, 4, p), rtol=1e-5)


def test_a_large_batch_is_answered_in_parts_that_share_a_program(monkeypatch):
    monkeypatch.setattr(_cores, "_PART_ENTRIES", 200)
    p, x = np.linspace(0.1, 0.9, 38).reshape(19, 2), np.arange(57).reshape(3, 19, 1) % 7
    law = js.poisson_binomial(np.repeat(p[..., None], 6, axis=-1)) + np.arange(19)[:, None] % 2
    assert 1 < _cores.members_in_a_part(law) < 9
    expected = stats.binom(6, p, loc=np.arange(19)[:, None] % 2)
    for points in (x, x[:, :1], x[0], 3):
        np.testing.assert_allclose(law.cdf(points), expected.cdf(points), rtol=pick(1e-5, 1e-12))
    np.testing.assert_allclose(law.mean(), expected.mean(), rtol=pick(1e-6, 1e-14))
    tables = js.table(np.tile(np.stack([1 - p, p], axis=-1), 10) / 10)
    with jax.default_matmul_precision("highest"), compilations() as compiled:
        np.testing.assert_allclose(tables.pmf(1), p / 10, rtol=pick(1e-6, 1e-14))
    assert len(compiled) == 1
    mixed = js.mixture(np.full((19, 2), 0.5), law)
    np.testing.assert_allclose(mixed.mean(), expected.mean().mean(axis=1), rtol=pick(1e-6, 1e-14))
    fewer = law[:17]
    with compilations() as compiled:
        np.testing.assert_allclose(fewer.cdf(3), expected.cdf(3)[:17], rtol=pick(1e-5, 1e-12))
    assert not compiled


def test_points_that_mostly_repeat_are_answered_once_each():
    x = 2 * np.random.default_rng(0).integers(-3, 40, (50, 100))
    law = js.poisson(30.0)
    np.testing.assert_allclose(law.sf(x), stats.poisson.sf(x, 30), rtol=pick(1e-4, 1e-12))
    with compilations() as compiled:
        for more in (np.tile(x, 9).astype(float), x.T + 1):
            np.testing.assert_allclose(law.sf(more), stats.poisson.sf(more, 30), rtol=pick(1e-4, 1e-12))
    assert not compiled
    np.testing.assert_allclose(jax.jit(lambda: law.sf(x))(), law.sf(x), rtol=pick(1e-5, 1e-13))
