"""Scheffé scores against dense sums, and the rules on the cases that break the printed one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx, pick
from zoo import CASES, GRID

import jsiirv as js

MIXED = [("flat", 0.3), ("flat", 0.8), ("lattice", 0.4), ("table", 0.5), ("normal", 0.6)]


def test_scores_of_mixed_kinds():
    samples = np.random.default_rng(0).integers(-25, 65, 500)
    scores = js.scheffe_scores([CASES[kind].build(t) for kind, t in MIXED], samples)
    dense = np.array([CASES[kind].masses(t) for kind, t in MIXED])
    larger = dense[:, None] > dense[None]
    tolerance = pick(1e-6, 1e-13)
    np.testing.assert_allclose(scores.first, (larger * dense[:, None]).sum(axis=-1), atol=tolerance)
    np.testing.assert_allclose(scores.second, (larger * dense[None]).sum(axis=-1), atol=tolerance)
    # In float32 the normal's far tail underflows, and then ties with a mass of 0.
    held = slice(pick(4, 5))
    np.testing.assert_allclose(
        scores.data[held, held], larger[held, held][..., samples - GRID[0]].mean(axis=-1), atol=tolerance
    )


@pytest.mark.parametrize("apart", [3, 300])
def test_scores_of_tables_that_lie_close_together_or_far_apart(apart):
    rng, top = np.random.default_rng(0), int(pick(2**31, 2**63)) - 2**16 - 1
    rows, places = [rng.dirichlet(np.ones(size)) for size in (9, 9, 20)], [0, apart, 1]
    rows[1][2:4], dense = (0, rows[1][2:4].sum()), np.zeros((3, apart + 20))
    for masses, row, place in zip(dense, rows, places, strict=True):
        masses[place : place + len(row)] = row
    # The cells end at the last value that a law may take, and some samples lie outside them all.
    low, samples = top + 1 - max(apart + 9, 21), rng.integers(-4, 21, (2, 200))
    scores = js.scheffe_scores(
        [js.table(row, low + place) for row, place in zip(rows, places, strict=True)], low + samples
    )
    larger = dense[:, None] > dense
    seen = (larger[..., samples] & (samples >= 0)).mean(axis=-1).transpose(2, 0, 1)
    expected = [(larger * dense[:, None]).sum(axis=-1), (larger * dense).sum(axis=-1)]
    np.testing.assert_allclose([scores.first[1], scores.second[1]], expected, atol=pick(1e-6, 1e-14))
    np.testing.assert_allclose(scores.data, seen, atol=pick(1e-6, 1e-14))


def test_scores_of_lattices_with_traced_strides():
    rng = np.random.default_rng(1)
    strides, edges = np.array([1, 4, 6, 5]), np.sort(rng.integers(-12, 18, (4, 6)), axis=1) + np.arange(6)
    masses = rng.dirichlet(np.ones(5), 4)
    residues = np.array([np.pad(rng.dirichlet(np.ones(c)), (0, 6 - c)) for c in strides])
    scores = jax.jit(lambda c: js.scheffe_scores(js.lattice(js.flat(edges, masses), residues, c), [0]))(strides)
    x = np.arange(-100, 200)
    dense = np.array(
        [
            np.r_[0, w / np.diff(e), 0][np.searchsorted(e, x // c, side="right")] * r[x % c]
            for e, w, r, c in zip(edges, masses, residues, strides, strict=True)
        ]
    )
    expected = ((dense[:, None] > dense[None]) * dense[:, None]).sum(axis=-1)
    np.testing.assert_allclose(scores.first, expected, atol=pick(1e-6, 1e-13))


def test_the_winner_of_mixed_kinds_plain_and_traced():
    candidates = [CASES[kind].build(t) for kind, t in MIXED[1:4]]
    samples = candidates[1].sample(KEY, 2000)
    assert js.select(candidates, samples).law is candidates[1]
    traced = jax.jit(lambda samples: js.select(candidates, samples))(samples)
    assert (traced.index, traced.status) == (1, js.Status.OK)
    np.testing.assert_allclose(traced.law.pmf(GRID), CASES["lattice"].masses(0.4), atol=1e-7)


def tournament(truth, candidates):
    data = js.draw_histogram(KEY, js.table(truth), 3000, 500)
    return js.select(js.table(candidates), data, js.rules.Tournament(0.05))


def test_close_candidates_draw():
    assert (tournament([0.5, 0.5], [[0.5, 0.5], [0.51, 0.49]]).status == js.Status.OK).all()


def test_the_margin_leaves_room_for_noise():
    assert (tournament([0.95, 0.05], [[0, 1], [1, 0]]).index == 1).all()


def test_a_tournament_without_a_winner_says_so():
    # Each candidate is the one before, turned by a cell, so it is larger than the next only where that has its 0.
    # There they differ by 0.265, over 5 * eps, and the uniform data's 0.2 is within 1.5 * eps of the larger:
    # each beats the next, round a circle. Noise breaks some of the circles, and the order of play is shuffled.
    eps, cases, rng = 0.048, 1000, np.random.default_rng(2)
    circle = np.array([np.roll([0, 0.265, 0.255, 0.245, 0.235], turn) for turn in range(5)])
    noise = rng.uniform(0, 0.05, (cases, 1, 1))
    candidates = (1 - noise) * circle[rng.random((cases, 5)).argsort()] + noise * rng.dirichlet(np.ones(5), (cases, 5))
    data = js.histogram(np.arange(5), [1] * 5)
    result = jax.vmap(lambda rows: js.select(js.table(rows), data, js.rules.Tournament(eps)))(candidates)
    lost = np.zeros((cases, 5), bool)
    for i, j in zip(*np.triu_indices(5, 1), strict=True):
        larger = candidates[:, i] > candidates[:, j]
        first, second, share = ((candidates[:, i] * larger).sum(1), (candidates[:, j] * larger).sum(1), larger.mean(1))
        lost[:, j] |= (first - second > 5 * eps) & (share > first - 1.5 * eps)
        lost[:, i] |= (first - second > 5 * eps) & (share < second + 1.5 * eps)
    failed = np.asarray(result.status) == js.Status.NO_WINNER
    assert 0.2 < failed.mean() < 0.8
    assert (failed == lost.all(axis=1)).all()
    assert not lost[~failed, result.index[~failed]].any()
    assert (result.index[failed] < 0).all()
    assert np.isnan(result.law.probs[failed]).all()


def test_minimum_distance_is_within_three_times_the_best():
    rng = np.random.default_rng(3)
    candidates, counts = rng.dirichlet(np.ones(6), (500, 7)), rng.integers(1, 50, (500, 6))
    index = jax.vmap(lambda rows, counts: js.select(js.table(rows), js.histogram(np.arange(6), counts)).index)(
        candidates, counts
    )
    errors = np.abs(candidates - (counts / counts.sum(axis=1, keepdims=True))[:, None]).sum(axis=-1)
    assert (errors[np.arange(500), index] <= 3 * errors.min(axis=1)).all()
    assert np.mean(index == errors.argmin(axis=1)) > 0.6


@pytest.mark.parametrize("rule", [js.rules.MinimumDistance(), js.rules.Tournament(0.05), js.rules.Scheffe()], ids=repr)
def test_a_broken_candidate_never_wins(rule):
    choose = jax.jit(lambda rows: js.select(js.table(rows), [0, 0, 0, 1], rule))
    assert choose(jnp.array([[jnp.nan, 1], [0.1, 0.9], [0.7, 0.3]])).index == 2
    assert choose(jnp.full((3, 2), 0.9)).status == js.Status.NOT_A_NUMBER


def test_a_broken_sum_that_loses_leaves_the_winner_whole():
    def distance(p):
        return js.tv(js.select([js.poisson_binomial(p), js.table([0.5, 0.5])], [0, 1]).law, js.table([0.5, 0.5]))

    assert jax.jit(distance)(jnp.array([2.0, 0.5])) == 0


def test_kinds_with_like_fields_are_told_apart():
    laws = [js.discretized_normal(3, 3), js.translated_poisson(3, 3)]
    assert jax.tree.structure(laws[0]) != jax.tree.structure(laws[1])
    assert js.mixture([0.5, 0.5], laws).pmf(-1) == approx(laws[0].pmf(-1) / 2)


def test_the_scheffe_rule_takes_most_wins_and_is_within_nine_times_the_best():
    rng = np.random.default_rng(4)
    candidates, counts = rng.dirichlet(np.ones(6), (500, 7)), rng.integers(1, 50, (500, 6))
    shares, wins = counts / counts.sum(axis=1, keepdims=True), np.zeros((500, 7), int)
    for i, j in zip(*np.triu_indices(7, 1), strict=True):
        larger = candidates[:, i] > candidates[:, j]
        first, second = (abs(((candidates[:, one] - shares) * larger).sum(axis=1)) for one in (i, j))
        wins[np.arange(500), np.where(first <= second, i, j)] += 1

    def choose(rows, counts):
        return js.select(js.table(rows), js.histogram(np.arange(6), counts), js.rules.Scheffe()).index

    chosen = np.arange(500), jax.vmap(choose)(candidates, counts)
    assert (wins[chosen] == wins.max(axis=1)).all()
    errors = np.abs(candidates - shares[:, None]).sum(axis=-1)
    assert (errors[chosen] <= 9 * errors.min(axis=1)).all()


@pytest.mark.only("float32")
def test_the_papers_learner_follows_its_rule_and_names_the_family():
    class Last(js.rules.Rule):
        def eligible(self, scores):
            return jnp.arange(len(scores.first)) == len(scores.first) - 1

    data = js.histogram([0, 1, 5], [4000, 1000, 5000])
    free = js.learn(data, js.learners.SparseOrHeavy(3, 0.3), key=KEY)
    bound = js.learn(data, js.learners.SparseOrHeavy(3, 0.3, rule=Last()), key=KEY)
    assert (free.stride, free.family) == (1, "the trimmed histogram")
    assert (bound.stride, bound.family) == (2, "a flat law on a lattice")


@pytest.mark.only("float32")
def test_every_status_has_its_own_advice():
    assert len({status.advice for status in js.Status}) == len(js.Status)
    assert "MinimumDistance" in js.Status.NO_WINNER.advice


def test_the_gaps_of_a_batch_are_those_of_its_members():
    coins, data = [js.table([0.75, 0.25]), js.table([0.25, 0.75])], [[0, 0, 0, 1], [0, 1, 1, 1], [1, 1, 1, 1]]
    singly = [js.scheffe_scores(coins, row).gaps() for row in data]
    np.testing.assert_array_equal(js.scheffe_scores(coins, data).gaps(), singly)


def test_a_tie_goes_to_the_first_candidate_however_it_is_rounded():
    rng, jitted = np.random.default_rng(0), jax.jit(lambda laws, data: js.select(laws, data).index)
    for masses, half in zip(rng.dirichlet(np.ones(40), 30), rng.integers(0, 40, (30, 20)), strict=True):
        laws, data = js.table([masses, masses[::-1]]), np.r_[half, 39 - half]
        assert js.select(laws, data).index == jitted(laws, data) == 0
