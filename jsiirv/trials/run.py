"""Many independent trials of one learner."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv.distances import tv
from jsiirv.laws.base import Law
from jsiirv.learners.base import AnyLearner
from jsiirv.trials.experiment import Metric, as_design, trial
from jsiirv.trials.results import Trials
from jsiirv.trials.workers import as_workers, check_results, progress_bar


def run_trials(
    key: Array,
    target: Law,
    learner: AnyLearner,
    *,
    samples: int,
    trials: int,
    metric: Metric = tv,
    chunk: int | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Trials:
    """Run independent trials: draw `samples` from `target`, learn a law, and measure `metric(law, target)`.

    Args:
        key: trial i draws from this key folded with i, whatever `trials`, `chunk` and `devices` are.
        target: any law. Its batch axes lead the results; its members share their random numbers.
        learner: an object from `js.learners`, or a pure function `(key, histogram) -> law or Fit`. The
            histogram's empty cells reveal the target's range, so a fair learner ignores them.
        samples: the sample size of each trial. A trial costs time in the target's width, not in this.
        trials: how many to run.
        metric: a function of the learnt law and the target that gives one number.
        chunk: how many trials a device runs at once, which bounds the memory. By default it suits the device
            and the learner.
        devices: those that share the trials, such as `jax.devices()`; by default JAX's default device.

    >>> import jax, jsiirv as js
    >>> coins = js.poisson_binomial([0.5] * 10)
    >>> result = js.run_trials(jax.random.key(0), coins, js.learners.Empirical(), samples=10_000, trials=100)
    >>> print(result.success_rate(0.05).estimate)
    1.0
    """
    key, trials, workers = _input.as_key(key), _input.as_size("trials", trials), as_workers(chunk, devices)
    design = as_design(target, learner, samples, metric)
    members, shape = math.prod(target.batch_shape), (*target.batch_shape, trials)
    check_results(members * trials)
    first = design.experiment(key)
    workers = workers.sized_for(first, trials)
    # The learner or the metric may close over a tracer too.
    if _input.is_traced(first, jax.make_jaxpr(trial)(first, np.int32(0)).consts):
        result = jax.lax.map(lambda member: workers.staged(design.experiment(key, member), trials), jnp.arange(members))
        return jax.tree.map(lambda leaf: leaf.reshape(shape), result)
    errors, status, done = np.empty(members * trials, _precision.float_type()), np.empty(members * trials, np.int32), 0
    with progress_bar(members * trials) as bar:
        for member in range(members):
            for part in workers.stream(design.experiment(key, member) if member else first, 0, trials):
                span = slice(done, done := done + len(part.errors))
                errors[span], status[span] = part.errors, part.status
                bar.update(len(part.errors))
    return Trials(jnp.asarray(errors.reshape(shape)), jnp.asarray(status.reshape(shape)))
