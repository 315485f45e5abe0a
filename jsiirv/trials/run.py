"""Many independent trials of one learner."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._trees import map_leaves
from jsiirv.distances import tv
from jsiirv.laws.law import Law, as_law
from jsiirv.learners.base import AnyLearner
from jsiirv.numerics.derivatives import refusing_derivatives
from jsiirv.trials.experiment import Metric, as_designs
from jsiirv.trials.results import Trials
from jsiirv.trials.workers import as_workers, check_results, progress_bar

_MOVES_THE_DRAWS = (
    "the target's parameters also move the draws, which a derivative of run_trials would miss; differentiate "
    "js.expected_error instead, or put jax.lax.stop_gradient round the target"
)


def run_trials(
    key: Array,
    target: Law,
    learner: AnyLearner,
    *,
    samples: int,
    trials: int,
    metric: Metric = tv,
    paired: bool = False,
    chunk: int | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Trials:
    """Run independent trials: draw `samples` from `target`, learn a law, and measure `metric(law, target)`.

    A derivative holds the draws fixed. That is right for what the learner or the metric closes over. It would be wrong
    for the target, which also moves the draws, so there it raises TypeError: use `expected_error`.

    Args:
        key: trial i draws from this key folded with i, whatever `trials`, `chunk` and `devices` are.
        target: any law. Its batch axes lead the results; its members draw independently.
        learner: an object from `js.learners`, or a pure function `(key, histogram) -> law or Fit`. The histogram's
            empty cells reveal the target's range, so a fair learner ignores them.
        samples: the concrete sample size of each trial. A trial costs time in the target's width, not in this.
        trials: how many to run; concrete.
        metric: a function of the learnt law and the target that gives one number; by default `js.tv`.
        paired: whether the members of a batched target share their random numbers; by default not. Sharing sharpens a
            comparison of like members, but their errors are then not independent.
        chunk: how many trials a device runs at once, which bounds the memory. By default it suits the device and the
            learner.
        devices: those that share the trials, such as `jax.devices()`; by default JAX's default device.

    Returns:
        `Trials` whose arrays have shape `[*target.batch_shape, trials]`. A trial that fails raises nothing: it has a
        NaN error, and a status that says why.

    Raises:
        ValueError: if there are over 2**28 trials in all, or the metric gives more than one number.
        TypeError: if the learner or the metric is not a function, or a derivative is taken in the target.

    Example:
        >>> import jax, jsiirv as js
        >>> key, coin, learner = jax.random.key(0), js.table([0.5, 0.5]), js.learners.Empirical()
        >>> result = js.run_trials(key, coin, learner, samples=10_000, trials=100)
        >>> print(result.success_rate(0.05).estimate)
        1.0
    """
    key, trials, workers = _input.as_key(key), _input.as_size("trials", trials), as_workers(chunk, devices)
    target, unpaired = as_law("target", target), int(not _input.as_flag("paired", paired))
    if _input.is_traced(target):
        target = map_leaves(
            lambda leaf: refusing_derivatives(_MOVES_THE_DRAWS, leaf) if _input.is_traced(leaf) else leaf, target
        )
    (design,) = as_designs(key, target, [learner], samples, metric)
    members, shape = math.prod(target.batch_shape), (*target.batch_shape, trials)
    check_results(members * trials)
    first = design.experiment(key)
    workers = workers.sized_for(first, trials)
    if _input.is_traced(first):

        def of_member(member: Array) -> Trials:
            return workers.staged(design.experiment(key, member, stream=unpaired * member), trials)

        result = jax.lax.map(of_member, jnp.arange(members))
        return jax.tree.map(lambda leaf: leaf.reshape(shape), result)
    errors, status, done = np.empty(members * trials, _precision.float_type()), np.empty(members * trials, np.int32), 0
    with progress_bar(members * trials) as bar:
        for member in range(members):
            experiment = design.experiment(key, member, stream=unpaired * member) if member else first
            for part in workers.stream(experiment, 0, trials):
                span = slice(done, done := done + len(part.errors))
                errors[span], status[span] = part.errors, part.status
                bar.update(len(part.errors))
    return Trials(jnp.asarray(errors.reshape(shape)), jnp.asarray(status.reshape(shape)))
