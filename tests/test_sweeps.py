"""Sweeps and their checkpoints."""

import json
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx
from scipy import stats

import jsiirv as js

EMPIRICAL = js.learners.Empirical()
PROBS = np.array([0.1, 0.2, 0.3, 0.4])


def small_sweep(path=None, key=KEY, probs=PROBS, learner=EMPIRICAL, **options):
    options = {"samples": [5, 3000], "trials": 40} | options
    return js.sweep(key, {"=é$_": js.table(probs)}, {7: learner}, checkpoint=path, **options)


def test_every_size_is_drawn_right_by_one_program_and_shared_by_the_learners():
    traces = []

    def own(key, data):
        traces.append(data)
        return js.table(data.counts / data.total)

    sizes = [1, 7, 20, 400, 50_000]
    result = js.sweep(KEY, {"t": js.table(PROBS)}, {"ours": EMPIRICAL, "own": own}, samples=sizes, trials=4000)
    assert len(traces) == 1
    np.testing.assert_allclose(result.errors[0, 0], result.errors[0, 1], atol=1e-6)
    for samples, record in zip(sizes, result.records(), strict=False):
        count = np.arange(samples + 1)[:, None]
        expected = np.sum(stats.binom.pmf(count, samples, PROBS) * abs(count / samples - PROBS)) / 2
        assert abs(record["mean"] - expected) < 4 * record["standard_error"]


def test_a_target_too_wide_for_a_table_gets_each_sample_size():
    def size(law, target):
        return 1 / law.probs.max()

    result = js.sweep(
        KEY, {"wide": js.flat([0, 2 * 10**9], [1])}, {"e": EMPIRICAL}, samples=[1, 9, 30], trials=5, metric=size
    )
    assert [record["mean"] for record in result.records()] == approx([1, 9, 30])


def test_records_are_plain_and_count_failures():
    result = small_sweep(learner=js.learners.Sparse(2, 0.01))
    few, many = records = result.records(eps=1)
    assert json.loads(json.dumps(records)) == records
    assert (many["target"], many["learner"], many["failed"], many["mean"], many["median"]) == (
        "=é$_",
        "7",
        40,
        None,
        np.inf,
    )
    assert 0 < few["failed"] == round(40 * (1 - few["success_rate"])) == np.count_nonzero(result["=é$_", 7, 5].status)
    assert repr(result).splitlines()[2].split()[:6] == ["=é$_", "7", "3,000", "40", "40", "-"]


def smoother(weights):
    def learner(key, data):
        return js.table((data.counts + weights) / (data.total + weights.sum()))

    return learner


def test_a_checkpoint_of_other_settings_is_refused_and_left_alone(tmp_path):
    path, same = tmp_path / "run", {"learner": smoother(jnp.ones(4))}
    first = small_sweep(path, **same)
    stored = path.read_bytes()
    assert (
        small_sweep(path, learner=smoother(jnp.ones(4))).records() == first.records() == js.Sweep.load(path).records()
    )
    changes = {
        "key was": {"key": jax.random.key(1)},
        "trials was 40": {"trials": 41},
        "samples was": {"samples": [3000, 5]},
        "target =é": {"probs": PROBS[::-1]},
        "learner 7": {"learner": smoother(jnp.full(4, 2.0))},
        "paired was False": {"paired": True},
        "metric": {"metric": js.hellinger},
    }
    for cause, change in changes.items():
        with pytest.raises(ValueError, match=cause):
            small_sweep(path, **same | change)
    with jax.enable_x64(not jax.config.jax_enable_x64), pytest.raises(ValueError, match="precision"):
        small_sweep(path)
    assert path.read_bytes() == stored
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.only("float32")
def test_damage_is_refused_or_harmless(tmp_path):
    path = tmp_path / "run"
    whole, stored = small_sweep(path).records(), path.read_bytes()
    for place in range(0, len(stored), 3):
        path.write_bytes(stored[:place] + bytes([stored[place] ^ 0x10]) + stored[place + 1 :])
        try:
            assert js.Sweep.load(path).records() == whole
        except ValueError as error:
            assert "damaged" in str(error)
    for content in (b"", stored[:-30], b"my thesis"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            small_sweep(path)
        assert path.read_bytes() == content


@pytest.mark.only("float32")
def test_a_file_of_format_version_1_opens_whole_and_a_later_one_is_named(tmp_path):
    result = js.Sweep.load(Path(__file__).with_name("sweep-version-1.zip"))
    assert (result.targets, result.learners, result.samples) == (("coin",), ("histogram",), (1, 2))
    np.testing.assert_array_equal(result.errors.ravel(), [0.5, 0.5, 0.5, 0.25, np.nan, np.nan])
    assert result.status.ravel().tolist() == [0, 0, 0, 0, js.Status.NOT_RUN, js.Status.NOT_RUN]
    with zipfile.ZipFile(tmp_path / "later", "w") as archive:
        archive.writestr("settings.json", json.dumps({"format": "jsiirv sweep", "version": 99}))
    with pytest.raises(ValueError, match="upgrade"):
        js.Sweep.load(tmp_path / "later")


def with_large_table(entry):
    table = np.ones(5000)
    table[1] = entry
    weights = jax.jit(lambda values: jnp.asarray(table)[values])
    return lambda key, data: smoother(weights(data.values))(key, data)


def with_callback(entry):
    def learner(key, data):
        weights = jax.pure_callback(
            lambda counts: 0 * counts + entry, data.counts, data.counts, vmap_method="expand_dims"
        )
        return smoother(weights)(key, data)

    return learner


@pytest.mark.only("float32")
@pytest.mark.parametrize("make", [with_large_table, with_callback])
def test_a_change_that_a_programs_text_hides_is_seen(tmp_path, make):
    assert (
        small_sweep(tmp_path / "run", learner=make(1)).records()
        == small_sweep(tmp_path / "run", learner=make(1)).records()
    )
    with pytest.raises(ValueError, match="learner 7"):
        small_sweep(tmp_path / "run", learner=make(50))


@pytest.mark.only("float32")
def test_cells_draw_independently_unless_paired():
    def correlations(**options):
        targets = dict.fromkeys("ab", js.table(PROBS))
        errors = js.sweep(KEY, targets, {"e": EMPIRICAL}, samples=[50, 51], trials=2000, **options).errors
        return np.corrcoef(errors.reshape(4, -1))[np.triu_indices(4, 1)]

    assert abs(correlations()).max() < 0.1
    assert correlations(paired=True).min() > 0.8
