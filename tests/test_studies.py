"""`simulate`, `estimate`, records, replay, random targets, comparisons, and estimators on the host."""

import json
import logging
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracles import KEY, approx, pick
from scipy import stats

import jsiirv as js
from jsiirv.simulation import collecting

EMPIRICAL = js.learners.Empirical()
PROBS = np.array([0.1, 0.2, 0.3, 0.4])
single = pytest.mark.only("float32")


def anything(key):
    chance = jax.random.uniform(key)
    return {
        "law": js.table([1 - chance, chance]),
        "pair": (jnp.arange(3) * chance, 7),
        "key": key,
        "small": chance.astype("bfloat16"),
    }


def test_simulate_stacks_any_pytree_from_the_documented_keys():
    found = js.simulate(KEY, anything, trials=11, chunk=4)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(KEY, jnp.arange(11))
    chances = jax.vmap(jax.random.uniform)(keys)
    assert (found["key"] == keys).all()
    np.testing.assert_allclose(found["law"].mean(), chances, rtol=1e-6)
    np.testing.assert_allclose(found["pair"][0], chances[:, None] * np.arange(3), rtol=1e-6)
    assert found["pair"][1].tolist() == [7] * 11


@single
def test_simulate_under_jit_vmap_and_grad():
    def mean(key, scale):
        return js.simulate(key, lambda key: (scale * jax.random.normal(key)) ** 2, trials=1001, chunk=100).mean()

    keys = jax.random.split(KEY)
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(mean, 1), (0, None)))(keys, 3.0)
    assert values == approx([mean(key, 3.0) for key in keys], rel=1e-5)
    assert slopes == approx(2 * values / 3, rel=1e-5)


class Interrupted(BaseException):
    pass


def stopping_after(updates, monkeypatch):
    """Interrupt a run when its progress bar has moved this often. Gives the list of its moves."""
    moves = []

    def update(bar, count=1):
        moves.append(count)
        if len(moves) == updates:
            raise Interrupted

    monkeypatch.setattr(collecting.tqdm, "update", update)
    return moves


@single
def test_a_simulation_resumes_and_refuses_another_function(tmp_path, monkeypatch):
    def run(function=anything, **options):
        return js.simulate(KEY, function, trials=50, checkpoint=tmp_path / "run", **options)

    moves = stopping_after(3, monkeypatch)
    with pytest.raises(Interrupted):
        run(chunk=7)
    assert len(np.load(tmp_path / "run")["result-0"]) == 21
    resumed = run(chunk=4)
    assert sum(moves) == 50
    assert jax.tree.all(
        jax.tree.map(lambda a, b: (a == b).all(), resumed, js.simulate(KEY, anything, trials=50, chunk=4))
    )
    with pytest.raises(ValueError, match="the function changed"):
        run(lambda key: anything(key) | {"pair": (jnp.arange(3.0), 7)})
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(run)()


@single
@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (3, TypeError, "function of one key"),
        (lambda key: None, TypeError, "no array"),
        (lambda key: jnp.zeros(10**5), ValueError, "numbers to keep"),
    ],
)
def test_simulate_refuses(function, error, words):
    with pytest.raises(error, match=words):
        js.simulate(KEY, function, trials=10**5)


@pytest.mark.parametrize("trials", [2, 3, 30, 10**6])
def test_the_estimate_of_numbers_is_students(trials):
    values = 5 + np.random.default_rng(0).normal(size=(2, trials))
    expected = [
        values.mean(axis=1),
        *stats.ttest_1samp(values, 0, axis=1).confidence_interval(0.999),
        stats.sem(values, axis=1),
    ]
    for found in (js.estimate(values, 0.999), jax.jit(js.estimate, static_argnums=1)(values, 0.999)):
        np.testing.assert_allclose(jax.tree.leaves(found), expected, rtol=pick(1e-4, 1e-9))


def test_the_estimate_of_booleans_is_exact_and_a_nan_stays_in_its_row():
    found = js.estimate(pd.Series([True] * 3 + [False] * 17))
    assert [found.low, found.high] == approx(list(stats.binomtest(3, 20).proportion_ci()), rel=1e-5)
    assert found.standard_error == approx((0.15 * 0.85 / 20) ** 0.5)
    np.testing.assert_array_equal(js.estimate([[1, 3], [1, np.nan]]).estimate, [2, np.nan])
    assert js.estimate([[1, 10], [3, 30]], axis=0).estimate.tolist() == [2, 20]
    assert np.isnan(js.estimate(jax.jit(js.table)(jnp.array([[2.0], [1.0]])).ppf(0.5)).estimate)
    large = js.estimate(10**9 + np.arange(4))
    assert float(large.low) < 10**9 + 1.5 < float(large.high)
    with pytest.raises(ValueError, match="at least 2"):
        js.estimate([1.0])


def sample_mean_and_more(trial):
    return {
        "mean": trial.fit.law.mean(),
        "counts": trial.data.dense(0, 4),
        "tail": trial.target.logsf(2),
        "stride": trial.fit.stride,
    }


def test_records_cost_no_further_fit_and_any_trial_replays():
    traces = []

    def jittered(key, data):
        traces.append(key)
        return js.atoms(data.values, data.counts + jax.random.uniform(key, data.counts.shape))

    targets = js.poisson_binomial([[0.5] * 3, [0.1] * 3, [0.9] * 3])
    result = js.run_trials(KEY, targets, jittered, samples=30, trials=5, record=sample_mean_and_more)
    assert (len(traces), list(result.recorded), result.recorded["counts"].shape) == (
        1,
        ["mean", "counts", "tail"],
        (3, 5, 4),
    )
    np.testing.assert_allclose(result.recorded["tail"][:, 0], 3 * np.log([0.5, 0.1, 0.9]), rtol=1e-5)
    for index, place in [(result.errors.argmax(), np.unravel_index(result.errors.argmax(), (3, 5))), ((2, -1), (2, 4))]:
        trial = result.replay(index)
        assert trial.data.dense(0, 4).tolist() == result.recorded["counts"][place].tolist()
        assert js.tv(trial.fit.law, trial.target) == approx(result.errors[place], rel=1e-5) == trial.error
        assert js.learn(trial.data, jittered, key=trial.key).law.mean() == approx(result.recorded["mean"][place])
    with pytest.raises(IndexError):
        result.replay(15)
    with pytest.raises(ValueError, match="only its arrays"):
        pickle.loads(pickle.dumps(result)).replay(0)


@single
def test_a_batch_of_targets_gives_the_same_trials_in_any_blocks():
    targets = js.table(np.random.default_rng(0).dirichlet(np.ones(4), (7, 3)))
    whole, *others = (
        js.run_trials(KEY, targets, EMPIRICAL, samples=30, trials=5, chunk=chunk).errors for chunk in (None, 22, 2)
    )
    assert len(np.unique(whole)) > 80
    np.testing.assert_allclose(others, [whole] * 2, atol=1e-6)


def random_coin(key, top=1.0):
    chance = top * jax.random.uniform(key)
    return js.table([1 - chance, chance])


def test_random_targets_are_fresh_in_every_trial_and_replay():
    result = js.run_trials(
        KEY, random_coin, EMPIRICAL, samples=1, trials=4000, record=lambda trial: {"p": trial.target.mean()}
    )
    assert stats.kstest(np.asarray(result.recorded["p"], float), "uniform").pvalue > 1e-4
    # The mean of 2 p (1 - p).
    assert stats.ttest_1samp(np.asarray(result.errors, float), 1 / 3).pvalue > 1e-4
    assert result.replay(17).target.mean() == approx(result.recorded["p"][17])


@single
def test_the_average_case_has_a_gradient_and_a_sample_complexity():
    def error(top, driver=js.expected_error):
        return driver(KEY, lambda key: random_coin(key, top), EMPIRICAL, samples=1, trials=20_000)

    # The mean error is top - 2 top**2 / 3.
    assert jax.value_and_grad(error)(0.3) == approx((0.24, 0.6), abs=0.01)
    with pytest.raises(TypeError, match="expected_error"):
        jax.grad(lambda top: error(top, js.run_trials).errors.mean())(0.3)
    found = js.sample_complexity(KEY, random_coin, EMPIRICAL, eps=0.03, delta=0.1)
    spreads = np.sqrt((chances := np.linspace(0, 1, 1001)[1:-1]) * (1 - chances))
    short, enough = (np.mean(2 * stats.norm.sf(0.03 * size**0.5 / spreads)) for size in (found.low, found.high))
    assert enough < 0.1 < short


def add_one(key, data):
    return js.atoms(jnp.arange(4), data.dense(0, 4) + 1)


def add_one_on_host(values, counts):
    assert type(values) is type(counts) is np.ndarray and counts.all()
    return [3, 2, 1, 0], np.bincount(values, counts, 4)[::-1] + 1


def with_stride(key, data):
    return js.Fit(data.law(), status=jnp.where(data.dense(0, 1)[0] == 1, js.Status.TOO_WIDE, 0), stride=jnp.array(2))


def study(**options):
    targets = {"a": js.table([PROBS, PROBS[::-1], PROBS]), "b": lambda key: random_coin(key) * 3}
    learners = {"add one": add_one, "host": js.learners.OnHost(add_one_on_host), "own": with_stride}
    return js.sweep(KEY, targets, learners, samples=[5, 40], trials=6, record=sample_mean_and_more, **options)


@single
def test_a_whole_study_its_table_its_comparisons_and_its_checkpoint(tmp_path, monkeypatch):
    grid = study()
    assert grid.targets == ("a[0]", "a[1]", "a[2]", "b")
    np.testing.assert_allclose(grid.errors[:, 0], grid.errors[:, 1], atol=1e-6)
    np.testing.assert_allclose(
        np.exp(grid.recorded["tail"][:3]),
        np.array([0.4, 0.1, 0.4])[:, None, None, None] + np.zeros((3, 2, 6)),
        rtol=1e-6,
    )
    assert (grid.recorded["counts"].sum(axis=-1) == np.array([[5], [40]])).all()
    assert not np.array_equal(grid.errors[0], grid.errors[2], equal_nan=True)

    table = pd.DataFrame(grid.columns())
    np.testing.assert_array_equal(table["stride"], np.where(table["learner"] == "own", 2, np.nan))
    assert (table["counts[0]"].isna() == (table["status"] != 0)).all()
    for target, learner in (("a[1]", "host"), ("b", "add one")):
        (row,) = table.query("target == @target and learner == @learner and samples == 5 and trial == 4").to_dict(
            "records"
        )
        trial = grid[target, learner, 5].replay(4)
        assert [row[f"counts[{value}]"] for value in range(4)] == trial.data.dense(0, 4).tolist()
        assert js.tv(trial.fit.law, trial.target) == approx(row["error"], rel=1e-5)

    pairs = table.pivot(index=["target", "samples", "trial"], columns="learner", values="error")
    gaps = (pairs["add one"] - pairs["own"]).astype(float).groupby(["target", "samples"])
    compared = pd.DataFrame(rows := grid.compare("add one", "own"))
    assert json.loads(json.dumps(rows)) == rows and compared["failed"].sum() == np.count_nonzero(grid.status) > 0
    np.testing.assert_allclose(
        compared[["difference", "standard_error"]].astype(float), gaps.agg(["mean", "sem"]), atol=1e-6
    )
    ax = js.plot.differences(grid, "add one", "own", measure="mean")
    assert ax.lines[1].get_ydata() == approx(
        [row["difference"] for row in grid.compare("add one", "own", measure="mean")[:2]]
    )

    stopping_after(4, monkeypatch)
    with pytest.raises(Interrupted):
        study(checkpoint=tmp_path / "run", chunk=4)
    partial = js.Sweep.load(tmp_path / "run")
    ran = partial.status != js.Status.NOT_RUN
    assert ran.sum() == sum(record["trials"] - record["failed"] for record in partial.records(0.1)) == 12
    np.testing.assert_array_equal(partial.recorded["counts"][ran], grid.recorded["counts"][ran])
    for whole in (study(checkpoint=tmp_path / "run"), js.Sweep.load(tmp_path / "run")):
        pd.testing.assert_frame_equal(pd.DataFrame(whole.columns()), table, atol=1e-6)


@single
def test_a_checkpoint_of_version_2_opens_whole():
    grid = js.Sweep.load(Path(__file__).with_name("sweep-version-2.zip"))
    assert (grid.targets, grid.learners, grid.samples) == (("sure[0]", "sure[1]"), ("histogram",), (1, 2))
    assert grid.recorded["counts"][:, 0, :, 0].tolist() == [[[1, 0], [2, 0]], [[0, 1], [0, 2]]]
    assert not grid.errors.any() and not grid.status.any()


@single
def test_an_exception_on_the_host_fails_that_trial_alone(caplog):
    def fussy(values, counts):
        return values, counts * {0: -1, 1: 1}[counts[0] % 3]

    with caplog.at_level(logging.WARNING, "jsiirv"):
        result = js.run_trials(
            KEY,
            js.table([0.5, 0.5]),
            js.learners.OnHost(fussy),
            samples=50,
            trials=200,
            record=lambda trial: {"first": trial.data.counts[0]},
        )
    assert sorted(type(entry.exc_info[1]).__name__ for entry in caplog.records) == ["KeyError", "ValueError"]
    good = np.asarray(result.recorded["first"]) % 3 == 1
    assert result.status.tolist() == np.where(good, js.Status.OK, js.Status.LEARNER_RAISED).tolist()
    np.testing.assert_allclose(
        result.errors, np.where(good, abs(result.recorded["first"] / 50 - 0.5), np.nan), atol=1e-6
    )


@single
def test_an_estimator_on_the_host_serves_every_driver():
    host, data = js.learners.OnHost(add_one_on_host), js.histogram(range(4), [[10, 20, 30, 40], [0, 0, 0, 9]])
    np.testing.assert_allclose(js.learn(data, host).law.pmf(3), [41 / 104, 10 / 13], rtol=1e-6)
    ours, theirs = (js.check_fit(KEY, learner, data, draws=999) for learner in (add_one, host))
    np.testing.assert_allclose(ours.bound, theirs.bound, rtol=1e-6)
    np.testing.assert_allclose(ours.pvalue, theirs.pvalue, atol=0.07)
    ours, theirs = (
        js.sample_complexity(KEY, js.table(PROBS), learner, eps=0.2001, delta=0.4).probes for learner in (add_one, host)
    )
    assert ours == theirs
    tiny = js.learners.OnHost(lambda values, counts: (np.arange(300), stats.norm.pdf(np.arange(300), 0, 10)))
    assert js.learn([0], tiny).law.logpmf(299) - js.learn([0], tiny).law.logpmf(0) == approx(-(29.9**2) / 2)


@single
def test_a_change_on_the_host_is_seen_by_a_checkpoint_and_by_a_replay(tmp_path, caplog):
    def run():
        learners = {"l": js.learners.OnHost(lambda values, counts: (values, counts + extra * (counts.sum() < 10)))}
        return js.sweep(KEY, {"t": js.table(PROBS)}, learners, samples=[5, 40], trials=6, checkpoint=tmp_path / "run")

    extra = 0
    before, extra = run()["t", "l", 5], 100
    with pytest.raises(ValueError, match="learner l changed"):
        run()
    trial = before.replay(0)
    assert trial.error == approx(js.tv(trial.fit.law, trial.target)) != before.errors[0]
    assert "has changed" in caplog.text


@single
def test_numpy_without_on_host_and_on_host_under_jit_are_named():
    def run(learner):
        return js.run_trials(KEY, js.table(PROBS), learner, samples=5, trials=2)

    with pytest.raises(TypeError, match="OnHost"):
        run(lambda key, data: js.table(np.asarray(data.counts) / 5))
    with pytest.raises(TypeError, match="OnHost needs plain numbers"):
        jax.jit(lambda: run(js.learners.OnHost(add_one_on_host)))()


def test_dense_counts_serve_a_learner_on_a_lattice_and_with_few_samples():
    def smoothed(key, data):
        return js.atoms(jnp.arange(301), data.dense(0, 301) + 1)

    target, rng = js.poisson_binomial([0.5], weights=[3], counts=[100]), np.random.default_rng(0)
    probs = stats.binom.pmf(np.arange(301) / 3, 100, 0.5)
    for samples in (2, 3000):
        expected = abs((rng.multinomial(samples, probs, 2000) + 1) / (samples + 301) - probs).sum(axis=1) / 2
        assert js.run_trials(KEY, target, smoothed, samples=samples, trials=2000).errors.mean() == approx(
            expected.mean(), rel=0.01
        )
    far = js.histogram([[-2 * 10**9, 5, 5], [6, 2 * 10**9, 4]])
    assert far.dense([4, 5], 2).tolist() == [[0, 2], [0, 1]]


@single
@pytest.mark.parametrize(
    ("values", "masses", "words"),
    [
        ([0, 1], [1], "one mass for each"),
        ([0.5], [1], "whole"),
        ([0, 1], [1, -1], r"masses\[1\]"),
        ([0], [0], "must have mass"),
        ([], [], "one mass"),
    ],
)
def test_atoms_refuses(values, masses, words):
    with pytest.raises(ValueError, match=words):
        js.atoms(values, masses)
