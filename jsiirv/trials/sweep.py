"""Trials over a grid of targets, learners and sample sizes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from jsiirv import _input, _precision
from jsiirv.distances import tv
from jsiirv.laws.base import Law
from jsiirv.learners.base import Afresh, AnyLearner, Learner, as_learner
from jsiirv.trials.checkpoint import Checkpoint
from jsiirv.trials.experiment import Design, Metric, as_design, as_single_target
from jsiirv.trials.grid import Sweep
from jsiirv.trials.identity import identity
from jsiirv.trials.results import Trials
from jsiirv.trials.workers import Workers, as_workers, check_results, progress_bar


def sweep(
    key: Array,
    targets: Mapping[Any, Law],
    learners: Mapping[Any, AnyLearner],
    *,
    samples: Sequence[int],
    trials: int,
    checkpoint: str | os.PathLike[str] | None = None,
    metric: Metric = tv,
    chunk: int | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Sweep:
    """`run_trials` for every target, learner and sample size. The dicts' keys, as text, label the results.

    All learners see the same histograms, and one compiled program serves all the sample sizes. With a `checkpoint`
    path, progress is saved there as it goes, and the same call resumes from it, to identical results. A file from
    other settings, or a damaged one, is refused and left as it is.

    >>> import jax, jsiirv as js
    >>> targets, learners = {"coins": js.poisson_binomial([0.5] * 10)}, {"histogram": js.learners.Empirical()}
    >>> result = js.sweep(jax.random.key(0), targets, learners, samples=[100, 10_000], trials=100)
    >>> [round(record["mean"], 1) for record in result.records()]
    [0.1, 0.0]
    """
    key, trials, workers = _input.as_key(key), _input.as_size("trials", trials), as_workers(chunk, devices)
    laws = {label: as_single_target(f"targets[{label!r}]", law) for label, law in _labelled("targets", targets).items()}
    methods = {label: _read_afresh(as_learner(learner)) for label, learner in _labelled("learners", learners).items()}
    sizes = _as_sizes(samples)
    check_results(len(laws) * len(methods) * len(sizes) * trials)
    if _input.is_traced(jax.random.fold_in(key, 0)):
        raise TypeError("sweep runs on the host; under jit, vmap or grad use js.run_trials")
    metric = metric if metric is tv or not callable(metric) else _read_afresh(metric)
    designs = {
        (target, label): design._replace(learner=learner)
        for target, law in laws.items()
        for design in [as_design(law, next(iter(methods.values())), max(sizes), metric)]
        for label, learner in methods.items()
    }
    settings = {"targets": list(laws), "learners": list(methods), "samples": sizes, "trials": trials}
    result = Sweep._blank(settings, _precision.float_type())
    errors, status = result.errors.reshape(-1), result.status.reshape(-1)

    store, done = None, 0
    if checkpoint is not None and not (workers.span_hosts and jax.process_index()):
        store = Checkpoint(checkpoint, settings | identity(key, laws, designs))
        done = store.resume(errors, status)
    if workers.span_hosts:
        stored, errors[:], status[:] = multihost_utils.broadcast_one_to_all((np.int32(done), errors, status))
        done = int(stored)
    resumed = done
    try:
        with progress_bar(len(errors), done) as bar:
            for part in _parts(key, list(designs.values()), sizes, trials, workers, done):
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


def _parts(
    key: Array, designs: list[Design], sizes: list[int], trials: int, workers: Workers, done: int
) -> Iterator[Trials]:
    for cell in range(done // trials, len(designs) * len(sizes)):
        experiment = designs[cell // len(sizes)].experiment(key, samples=sizes[cell % len(sizes)])
        yield from workers.sized_for(experiment, trials).stream(experiment, max(done - cell * trials, 0), trials)


def _labelled(name: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not given:
        raise TypeError(f"{name} must be a dict with at least one entry, whose keys label the results")
    labelled = {str(label): item for label, item in given.items()}
    if len(labelled) < len(given):
        raise ValueError(f"{name} has two keys that are the same as text; rename one")
    return labelled


def _as_sizes(samples: Any) -> list[int]:
    listed = np.atleast_1d(_input.as_concrete_integers("samples", samples, counting=True))
    if listed.ndim > 1 or not listed.size or len(np.unique(listed)) < listed.size:
        raise ValueError(f"samples must be a list of distinct sample sizes, but is {listed.tolist()}")
    _input.check(listed > 0, "samples", listed, "it must be at least 1")
    return listed.tolist()


def _read_afresh(function: Any) -> Any:
    """So that a kept program cannot disagree with what a checkpoint says of it."""
    return function if isinstance(function, Learner) else Afresh(function)
