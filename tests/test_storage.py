"""Pickles: round trips, the files of every version, and what a new pickle may name."""

import copy
import dataclasses
import functools
import inspect
import io
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import stored
from oracles import approx, bernoulli_rows, convolved
from stored import CHANCES, COUNTS, ROWS, VALUES, assert_same
from zoo import CASES, GRID, on_grid

import jsiirv as js
from jsiirv import storage
from jsiirv._trees import for_kernel
from jsiirv.sums import planning

TESTS = Path(__file__).parent
VERSIONS = range(1, storage.VERSION + 1)


@js.extend.pytree
class Die(js.Law):
    faces: jax.Array

    def member_log_mass(self, x):
        return jnp.broadcast_to(-jnp.log(self.faces), x.shape)

    def member_support(self):
        return 1, self.faces


@functools.cache
def examples(precision):
    return stored.examples(storage.VERSION)


def round_trip(thing, protocol=None):
    return pickle.loads(pickle.dumps(thing, protocol))


def opened(version, precision):
    return pickle.loads(stored.path_of(version, precision).read_bytes())


def records(content):
    """The arguments of each call of `load` in a pickle."""
    calls = []

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            return (lambda *call: calls.append(call)) if name == "load" else super().find_class(module, name)

    Reader(io.BytesIO(content)).load()
    return calls


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_every_kind_comes_back_exactly(precision, protocol):
    for name, thing in examples(precision).items():
        assert_same(round_trip(thing, protocol), thing, name)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_files_of_every_version_hold_what_was_put_in(precision, version):
    found = opened(version, precision)
    assert len(found) >= 50
    for name, thing in found.items():
        assert_same(thing, examples(precision)[name], name)
    assert isinstance(found["table"].probs, jax.Array)
    assert isinstance(found["sweep"].errors, np.ndarray)


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_laws_give_the_known_answers(precision, version):
    found = opened(version, precision)
    np.testing.assert_allclose(found["sum"].pmf(GRID), on_grid(*convolved(ROWS, VALUES, COUNTS)), atol=1e-6)
    masses = on_grid(-7, convolved(bernoulli_rows(CHANCES[1]))[1])
    np.testing.assert_allclose(found["shifted sums"][1].pmf(GRID), masses, atol=1e-6)
    assert found["weighted sum"].mean() == approx(6.75, rel=1e-6)
    assert found["sum of logits"].logpmf(2) == approx(-2000 - np.log(2), rel=1e-6)
    assert found["tiny table"].logpmf(0) == approx(-310 * np.log(10), rel=1e-6)
    np.testing.assert_array_equal(found["empty sums, one of them NaN"].mean(), [1, np.nan])
    assert found["fits, one of them failed"].status.tolist() == [js.Status.OK, js.Status.TOO_WIDE]


@pytest.mark.only("float32")
def test_the_earliest_file_still_opens():
    found = pickle.loads((TESTS / "laws-0.1.0.pickle").read_bytes())
    for name in found.keys() - {"fit"}:
        np.testing.assert_allclose(found[name].pmf(GRID), CASES[name].masses(0.3), atol=1e-6)
    assert len(found) == 12
    assert (found["fit"].stride, found["fit"].law.mean()) == (2, approx(148 / 3, abs=0.1))


@pytest.mark.only("float32")
def test_version_1_opens_in_a_process_that_has_not_imported_the_library():
    script = """
import pickle, sys, jax
for path, x64 in zip(sys.argv[1:], (False, True)):
    with jax.enable_x64(x64), open(path, "rb") as file:
        found = pickle.load(file)
        print(found["table"].probs.dtype, found["table"].probs.tolist(), found["shifted sums"].offset.tolist())
"""
    paths = [stored.path_of(1, precision) for precision in ("float32", "float64")]
    command = [sys.executable, "-c", script, *paths]
    lines = subprocess.run(command, check=True, cwd=TESTS.parent, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    assert lines == ["float32 [0.25, 0.0, 0.75] [5, -7]", "float64 [0.25, 0.0, 0.75] [5, -7]"]


def test_a_new_pickle_names_nothing_of_ours_but_load(precision):
    # Protocol 2 spells out each name in one instruction.
    instructions = pickletools.genops(pickle.dumps(examples(precision), protocol=2))
    names = {argument for instruction, argument, _ in instructions if instruction.name == "GLOBAL"}
    foreign = {name for name in names if not name.startswith(("numpy", "_codecs ", "__builtin__ "))}
    assert foreign == {"jsiirv.storage load"}


def test_the_frozen_file_has_every_kind_with_the_parts_that_are_written_now(precision):
    def outline(content):
        return {(kind, precision, *sorted(parts)) for _, kind, precision, parts in records(content)}

    frozen = outline(stored.path_of(storage.VERSION, precision).read_bytes())
    written = outline(pickle.dumps(examples(precision)))
    assert frozen <= written, "the format has changed, which takes a new version; see docs/storage.md"
    assert {kind for kind, *_ in written} == storage.KINDS.keys(), "add an example of each kind to tests/stored.py"


@pytest.mark.only("float32")
def test_every_public_class_has_a_kind():
    modules = (js, js.learners, js.rules, js.theory, js.extend)
    public = [getattr(module, name) for module in modules for name in module.__all__]
    classes = {cls for cls in public if inspect.isclass(cls) and not inspect.isabstract(cls)}
    for base in (js.Law, js.learners.Learner, js.rules.Rule):
        classes |= {cls for cls in stored.subclasses(base) if dataclasses.is_dataclass(cls)}
    own = {cls for cls in classes if cls.__module__.startswith("jsiirv.") and not cls.__name__.startswith("_")}
    assert own <= {kind.cls for kind in storage.KINDS.values()}


def test_a_sum_is_stored_without_padding_and_planned_afresh(precision, monkeypatch):
    law = examples(precision)["sum"]
    content = pickle.dumps(law)
    [(*_, parts)] = records(content)
    assert (parts["mantissas"].tolist(), parts["values"].tolist(), parts["counts"].tolist()) == (ROWS, VALUES, COUNTS)
    monkeypatch.setattr(planning, "bucket", lambda size, **_: 256)
    assert pickle.loads(content).mantissas.shape[-1] == 256 != law.mantissas.shape[-1]


def test_derived_sums_come_back_exactly(precision):
    law, largest = examples(precision)["sum"], np.iinfo(np.int32).max - 2**17
    far = js.siirv([[1]], values=[-largest]) + largest + largest
    for name, derived in {"left out": law.leave_one_out([0, 2]), "turned": 3 - 2 * law, "far": far}.items():
        assert_same(round_trip(derived), derived, name)


def test_a_batch_too_large_to_tabulate_comes_back():
    law = js.poisson_binomial([0.25, 0.5], weights=[1, 10**6]) + np.arange(3 * 1001).reshape(3, 1001)
    assert_same(round_trip(law), law, "batch")


@pytest.mark.only("float32")
def test_a_pair_keeps_its_nan_members_and_its_listing():
    pair = js.discretized_normal([0.5, 2], 1) + js.table([0.25, 0.75])
    assert_same(round_trip(pair), pair, "pair")
    assert pair.listed is not None
    broken = jax.tree.map(lambda leaf: jnp.asarray(leaf).at[1].set(np.nan) if leaf.dtype.kind == "f" else leaf, pair)
    found = round_trip(broken)
    assert_same((found.first, found.second), (broken.first, broken.second), "operands")
    np.testing.assert_array_equal(found.mean(), [1.25, np.nan])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_are_exact_even_of_traced_objects(precision, duplicate):
    for name, thing in examples(precision).items():
        assert_same(duplicate(thing), thing, name)
    trees = [examples(precision)[name] for name in ("sum", "pair", "tiny table", "given sum", "two stage draws")]
    for tree in map(for_kernel, trees):
        assert jax.tree.all(jax.tree.map(np.array_equal, jax.jit(duplicate)(tree), tree))


def test_only_a_deep_copy_has_arrays_of_its_own(precision):
    law = examples(precision)["sum"]
    assert copy.copy(law).mantissas is law.mantissas
    assert not np.shares_memory(copy.deepcopy(law).mantissas, law.mantissas)


def test_the_other_precision_is_refused_where_it_would_change_numbers(precision):
    found, is_double = examples(precision), precision == "float64"
    with jax.enable_x64(not is_double):
        for name in ("sum", "table", "histogram", "trials", "two stage draws"):
            with pytest.raises(ValueError, match=f"set jax_enable_x64 to {is_double}"):
                round_trip(found[name])
        for version in VERSIONS:
            with pytest.raises(ValueError, match=f"set jax_enable_x64 to {is_double}"):
                opened(version, precision)
        for name in ("sweep", "sample complexity", "status", "SparseOrHeavy"):
            assert_same(round_trip(found[name]), found[name], name)


@pytest.mark.only("float32")
@pytest.mark.parametrize(("version", "kind"), [(storage.VERSION + 1, "status"), (storage.VERSION, "zeta")])
def test_a_later_version_or_an_unknown_kind_is_refused(version, kind):
    with pytest.raises(ValueError, match="upgrade jsiirv"):
        storage.load(version, kind, None, {"value": 0})


def test_a_users_law_pickles_in_the_usual_way(precision):
    die = Die(jnp.array(6))
    assert b"jsiirv" not in pickle.dumps(die)
    fit = js.Fit(die, jnp.array(0, jnp.int32))
    assert_same(round_trip(fit), fit, "fit")


def test_a_numpyro_distribution_keeps_its_law(precision):
    pytest.importorskip("numpyro")
    law = examples(precision)["batch of sums"]
    found = round_trip(js.numpyro.LawDistribution(law))
    assert found.batch_shape == (2,)
    assert_same(found.law, law, "law")
