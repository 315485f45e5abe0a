"""Trials over a grid of targets, learners and sample sizes."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from jsiirv import _input, _precision
from jsiirv.distances import tv
from jsiirv.laws.law import Law
from jsiirv.learners.base import AnyLearner
from jsiirv.trials.checkpoint import Checkpoint
from jsiirv.trials.experiment import Design, Metric, as_designs, as_single_target, require_host
from jsiirv.trials.grid import Sweep
from jsiirv.trials.identity import identity
from jsiirv.trials.results import Trials
from jsiirv.trials.workers import Workers, as_workers, check_results, progress_bar

Item = TypeVar("Item")


class _Cell(NamedTuple):
    """One target and learner at one sample size. Cells with the same `stream` share their random numbers."""

    design: Design
    samples: int
    stream: int


def sweep(
    key: Array,
    targets: Mapping[Any, Law],
    learners: Mapping[Any, AnyLearner],
    *,
    samples: Sequence[int],
    trials: int,
    checkpoint: str | os.PathLike[str] | None = None,
    metric: Metric = tv,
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
        targets: a dict of concrete laws without batch axes.
        learners: a dict of learners, each as `run_trials` takes it.
        samples: distinct positive sample sizes, `[sizes]`.
        trials: how many to run in each cell.
        checkpoint: a file in a folder that exists; by default nothing is saved.
        metric: a function of the learnt law and the target that gives one number; by default `js.tv`.
        paired: whether all cells share their random numbers; by default not.
        chunk: how many trials a device runs at once, which bounds the memory. By default it suits the device and the
            learner.
        devices: those that share the trials, such as `jax.devices()`; by default JAX's default device.

    Returns:
        A `Sweep`, whose arrays have shape `[targets, learners, sizes, trials]`.

    Raises:
        ValueError: if a target is batched, two labels or sample sizes are the same, there are over 2**28 trials in all,
            or the checkpoint is refused.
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
    laws = {label: as_single_target(f"targets[{label!r}]", law) for label, law in _labelled("targets", targets).items()}
    methods, sizes, paired = _labelled("learners", learners), _as_sizes(samples), _input.as_flag("paired", paired)
    check_results(len(laws) * len(methods) * len(sizes) * trials)
    require_host(key, "sweep runs on the host; under jit, vmap or grad use js.run_trials")
    designs = {
        (target, label): design
        for target, law in laws.items()
        for label, design in zip(methods, as_designs(key, law, methods.values(), max(sizes), metric), strict=True)
    }
    settings = {"targets": list(laws), "learners": list(methods), "samples": sizes, "trials": trials}
    result = Sweep.blank(settings, _precision.float_type())
    errors, status = result.errors.reshape(-1), result.status.reshape(-1)

    store, done = None, 0
    # Of several hosts, the first alone reads and writes the file, and tells the others what it held.
    if checkpoint is not None and not (workers.span_hosts and jax.process_index()):
        store = Checkpoint(checkpoint, settings | {"paired": paired} | identity(key, laws, designs))
        done = store.resume(errors, status)
    if workers.span_hosts:
        stored, errors[:], status[:] = multihost_utils.broadcast_one_to_all((np.int32(done), errors, status))
        done = int(stored)
    # The first target at the largest size has stream 0, and so draws as `run_trials` does.
    streams = {cell: number for number, cell in enumerate(itertools.product(laws, sorted(sizes, reverse=True)))}
    cells = [
        _Cell(design, size, 0 if paired else streams[target, size])
        for (target, _), design in designs.items()
        for size in sizes
    ]
    resumed = done
    try:
        with progress_bar(len(errors), done) as bar:
            for part in _parts(key, cells, trials, workers, done):
                span = slice(done, done + len(part.errors))
                errors[span], status[span] = part.errors, part.status
                done = span.stop
                bar.update(len(part.errors))
                if store:
                    store.write_if_due(errors[:done], status[:done])
    finally:
        if store and done > resumed:
            store.write(errors[:done], status[:done])
    return result


def _parts(key: Array, cells: list[_Cell], trials: int, workers: Workers, done: int) -> Iterator[Trials]:
    """The trials after the first `done`."""
    for cell in range(done // trials, len(cells)):
        design, samples, stream = cells[cell]
        experiment = design.experiment(key, samples=samples, stream=stream)
        yield from workers.sized_for(experiment, trials).stream(experiment, max(done - cell * trials, 0), trials)


def _labelled(name: str, given: Mapping[Any, Item]) -> dict[str, Item]:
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
