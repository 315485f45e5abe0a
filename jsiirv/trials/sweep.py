"""Trials over a grid of targets, learners and sample sizes."""

import collections
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv._staging import digest
from jsiirv._trees import Shape, for_kernel
from jsiirv.distances import tv
from jsiirv.laws.law import Law
from jsiirv.learners.base import AnyLearner
from jsiirv.simulation.checkpoint import Checkpoint
from jsiirv.simulation.collecting import blank_results, check_results, fill
from jsiirv.simulation.identity import program_digest, results_digest, study_digest, surroundings
from jsiirv.simulation.workers import as_workers
from jsiirv.trials.experiment import Setup, require_plain_call
from jsiirv.trials.grid import COLUMNS, Sweep, as_grid
from jsiirv.trials.results import Trial
from jsiirv.trials.scoring import Measures, Metric, Outcome, Record
from jsiirv.trials.targets import AnyTarget, as_targets


def sweep(
    key: Array,
    targets: Mapping[Any, AnyTarget],
    learners: Mapping[Any, AnyLearner],
    *,
    samples: Sequence[int],
    trials: int,
    checkpoint: str | os.PathLike[str] | None = None,
    metric: Metric = tv,
    record: Record | None = None,
    paired: bool = False,
    chunk: int | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Sweep:
    """`run_trials` for every target, learner and sample size. The dicts' keys, as text, label the results.

    All learners see the same histograms. Other cells draw independently, unless `paired` gives them all the same random
    numbers. One compiled program serves all the sample sizes. With a `checkpoint` path, progress is saved there as it
    goes, and the same call resumes from it, to identical results. A file from other settings, or a damaged one, is
    refused and left as it is.

    Args:
        key: a concrete random key.
        targets: a dict of concrete laws, or of pure functions `key -> law`, which give each trial a fresh target. The
            members of a batched law are labelled as `"name[0]"`, `"name[1]"` and so on.
        learners: a dict of learners, each as `run_trials` takes it.
        samples: distinct positive sample sizes, `[sizes]`.
        trials: how many to run in each cell.
        checkpoint: a file in a folder that exists; by default nothing is saved.
        metric: a function of the learnt law and the target that gives one number; by default `js.tv`.
        record: a pure function from a `Trial` to a dict of arrays, which come back in `.recorded`. It costs no further
            fit. A value of None, such as the stride of a learner that has none, becomes NaN.
        paired: whether all cells share their random numbers; by default not.
        chunk: how many trials a device runs at once, which bounds the memory. By default it suits the device and the
            learner.
        devices: those that share the trials, such as `jax.devices()`; by default, where the key and the
            targets lie.

    Returns:
        A `Sweep`, whose arrays have shape `[targets, learners, sizes, trials]`.

    Raises:
        ValueError: if two labels or sample sizes are the same, there are over 2**28 trials in all, `record` gives
            shapes that differ between cells, or the checkpoint is refused.
        TypeError: if `targets` or `learners` is not a dict with an entry, under `jit`, or if the key or a target is
            traced.

    Example:
        >>> import jax, jsiirv as js
        >>> key, targets = jax.random.key(0), {"coin": js.table([0.5, 0.5])}
        >>> learners = {"histogram": js.learners.Empirical()}
        >>> result = js.sweep(key, targets, learners, samples=[1, 10_000], trials=100)
        >>> [round(record["mean"], 1) for record in result.records()]
        [0.5, 0.0]
    """
    key, trials, workers = _input.as_key(key), _input.as_size("trials", trials), as_workers(chunk, devices)
    given, methods, sizes = _labelled("targets", targets), _labelled("learners", learners), _as_sizes(samples)
    measures, paired = Measures.of(metric, record), _input.as_flag("paired", paired)
    require_plain_call("sweep", key, given)
    batches = [law.batch_shape if isinstance(law, Law) else () for law in given.values()]
    members = [math.prod(batch) for batch in batches]
    check_results(total := sum(members) * len(methods) * len(sizes) * trials)
    settings: dict[str, Any] = {
        "targets": _member_labels(list(given), batches),
        "learners": list(methods),
        "samples": sizes,
    }
    settings |= {"trials": trials, "members": members}
    setups = []
    for label, law in given.items():
        ready = as_targets(f"targets[{label!r}]", law, key, max(sizes), keeps_law=measures.need_law)
        setups.append([Setup.of(key, law, ready, learner, measures) for learner in methods.values()])
    require_plain_call("sweep", [setup.design for row in setups for setup in row])

    def cell(entry: int, learner: int, size: int) -> Setup:
        # The first target at the largest size has stream 0, and so draws as `run_trials` does.
        stream = sum(members[:entry]) * len(sizes) + sum(other > sizes[size] for other in sizes)
        return setups[entry][learner].drawing(streams=(0, 0) if paired else (stream, len(sizes)), samples=sizes[size])

    runs = [setup.run(trials, workers) for row in setups for setup in row]
    recorded = _recorded_shapes([run.shapes for run in runs])
    check_results(total, shapes := [runs[0].shapes.error, runs[0].shapes.status, *recorded.values()])
    settings |= {"recorded": list(recorded)}
    store = None
    if checkpoint is not None:
        identity = (
            {"paired": paired} | surroundings(key, runs[0].is_cpu) | _digests(list(given), list(methods), sizes, setups)
        )
        files = ["errors", "status", *(f"recorded-{number}" for number in range(len(recorded)))]
        store = Checkpoint(checkpoint, "sweep", settings | identity, files)

    def parts_after(done: int) -> Iterator[list[Any]]:
        for place in np.ndindex(len(given), len(methods), len(sizes)):
            if done < (count := members[place[0]] * trials):
                for part in cell(*place).run(trials, workers).parts(done):
                    yield [part.error, part.status, *(part.recorded.get(name, np.nan) for name in recorded)]
            done = max(done - count, 0)

    def replay(target: int, learner: int, size: int, _: Array, index: Array, error: Array) -> Trial:
        entry = int(np.searchsorted(np.cumsum(members), target, side="right"))
        return cell(entry, learner, size).replay(np.int32(target - sum(members[:entry])), index, error)

    fill(arrays := blank_results(total, shapes), parts_after, store, runs[0].spans_hosts)
    return as_grid(settings, arrays, replay)


def _member_labels(labels: list[str], batches: list[Shape]) -> list[str]:
    found = [
        _input.place_of(label, index)
        for label, batch in zip(labels, batches, strict=True)
        for index in np.ndindex(batch)
    ]
    if len(set(found)) < len(found) or not found:
        raise ValueError("targets must have at least one member, and no key may be the label of another's member")
    return found


def _recorded_shapes(outcomes: list[Outcome]) -> dict[str, np.ndarray]:
    """For each name, an array of a shape and a type that hold what every cell records under it."""
    found = {}
    for name in dict.fromkeys(name for outcome in outcomes for name in outcome.recorded):
        given = [outcome.recorded[name] for outcome in outcomes if name in outcome.recorded]
        if len(shapes := {own.shape for own in given}) > 1:
            raise ValueError(f"record gives {name!r} the shapes {sorted(shapes)} in different cells; give it one shape")
        # What some cells lack is NaN there, so it takes floats, and wide ones, which round no 32-bit integer.
        kind = np.result_type(*(own.dtype for own in given), *([np.float64] if len(given) < len(outcomes) else []))
        found[name] = np.empty(shapes.pop(), kind)
    columns = [_input.place_of(name, index) for name, own in found.items() for index in np.ndindex(own.shape)]
    if clashes := [name for name, uses in collections.Counter([*COLUMNS, *columns]).items() if uses > 1]:
        raise ValueError(
            f"record returned {clashes[0]!r}, which is the name of another of the sweep's columns; rename it"
        )
    return found


def _digests(targets: list[str], learners: list[str], sizes: list[int], setups: list[list[Setup]]) -> dict[str, object]:
    """Its keys are the words with which a checkpoint names a difference."""

    def of_target(setup: Setup) -> str | None:
        if isinstance(setup.given, Law):
            return digest(repr(setup.given), *jax.tree.leaves(for_kernel(setup.given)))
        return program_digest(lambda function, key: function(key), setup.design.targets.random, setup.design.key)

    def of_setup(setup: Setup) -> str:
        cells = (setup.drawing(samples=size) for size in sizes)
        known = None if setup.design.fit is None else study_digest(setup.design)
        return known or digest(*(results_digest(cell.design, cell.members, cell.host()) for cell in cells))

    def of_learner(column: Sequence[Setup]) -> str:
        return digest(*map(of_setup, column))

    return {
        "the target": {label: of_target(row[0]) for label, row in zip(targets, setups, strict=True)},
        "the metric, the record, or the learner": dict(
            zip(learners, map(of_learner, zip(*setups, strict=True)), strict=True)
        ),
    }


def _labelled[Item](name: str, given: Mapping[Any, Item]) -> dict[str, Item]:
    if not isinstance(given, Mapping) or not given:
        raise TypeError(f"{name} must be a dict with at least one entry, whose keys label the results")
    labelled = {str(label): item for label, item in given.items()}
    if len(labelled) < len(given):
        raise ValueError(f"{name} has two keys that are the same as text; rename one")
    return labelled


def _as_sizes(samples: Sequence[int]) -> list[int]:
    listed = np.atleast_1d(_input.as_concrete_integers("samples", samples, counting=True))
    if listed.ndim > 1 or not listed.size or len(np.unique(listed)) < listed.size:
        raise ValueError(f"samples must be a list of distinct sample sizes, but is {listed.tolist()}")
    _input.check(listed > 0, "samples", listed, "it must be at least 1")
    return listed.tolist()
