"""Draw, learn and score many independent trials in one compiled program."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv import _input
from jsiirv._chunks import map_batch_in_chunks, map_in_chunks
from jsiirv._pytree import for_kernel
from jsiirv.distances import tv
from jsiirv.kernels.numerics import nan_unless
from jsiirv.laws.base import Law, as_law
from jsiirv.learners.base import AnyLearner, as_learner, cacheable, fit_one
from jsiirv.sampling import Sampling, plan_sampling, trimmed
from jsiirv.status import Status
from jsiirv.trials.results import Trials

Metric = Callable[[Law, Law], Array]

_MOST_TRIALS = 2**31 - 1


def run_trials(
    key: Array,
    target: Law,
    learner: AnyLearner,
    *,
    samples: int,
    trials: int,
    metric: Metric = tv,
    chunk: int | None = None,
) -> Trials:
    """Run independent trials: draw `samples` from `target`, learn a law, and measure `metric(law, target)`.

    Args:
        key: trial i draws from this key folded with i, whatever `chunk` and `trials` are.
        target: any law. Its batch axes lead the results; its members share their random numbers.
        learner: an object from `js.learners`, or a pure function `(key, histogram) -> law or Fit`. The
            histogram's empty cells reveal the target's range, so a fair learner ignores them.
        samples: the sample size of each trial. A trial costs time in the target's width, not in this.
        trials: how many to run.
        metric: a function of the learnt law and the target that gives one number.
        chunk: how many trials run at once, which bounds the memory. By default it suits the device and the learner.

    >>> import jax, jsiirv as js
    >>> coins = js.poisson_binomial([0.5] * 10)
    >>> result = js.run_trials(jax.random.key(0), coins, js.learners.Empirical(), samples=10_000, trials=100)
    >>> print(result.success_rate(0.05).estimate)
    1.0
    """
    key, target, learner = _input.as_key(key), as_law("target", target), as_learner(learner)
    trials = _input.as_size("trials", trials, most=_MOST_TRIALS)
    if not callable(metric):
        raise TypeError(f"metric must be a function of two laws, such as js.tv, not {metric!r}")
    source, largest_mass = trimmed(target, samples)
    # The route must not depend on `trials`, or a longer run would not extend a shorter one.
    sampling = plan_sampling(source, samples, draws=math.inf, largest_mass=largest_mass)
    chunk = None if chunk is None else _input.as_size("chunk", chunk)
    # TV needs only the bulk, which is already at hand. Another metric may want the target as it was given.
    scored = None if metric is tv else for_kernel(target)
    return _run(key, for_kernel(source), scored, sampling, cacheable(learner), cacheable(metric), trials, chunk)


@functools.partial(jax.jit, static_argnums=(4, 5, 6, 7))
def _run(
    key: Array,
    source: Law,
    scored: Law | None,
    sampling: Sampling,
    learner: AnyLearner,
    metric: Metric,
    trials: int,
    chunk: int | None,
) -> Trials:
    def of_target(source: Law, target: Law) -> Trials:
        draw = sampling.drawer(source)

        def one_trial(index: Array) -> Trials:
            draw_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
            fit = fit_one(learner, learn_key, draw(draw_key))
            error = jnp.asarray(_input.as_floats("the metric's result", metric(fit.law, target)))
            if error.shape:
                raise ValueError(f"metric must give one number for two laws, but gave shape {error.shape}")
            status = jnp.where((fit.status == Status.OK) & jnp.isnan(error), Status.NOT_A_NUMBER, fit.status)
            status = jnp.where(source._valid(), status, Status.BAD_TARGET).astype(jnp.int32)
            return Trials(nan_unless(status == Status.OK, error), status)

        return map_in_chunks(one_trial, trials, chunk)

    source = source._tabulated()
    # One target at a time, so that the chunk bounds the memory.
    return map_batch_in_chunks(of_target, (source, source if scored is None else scored), source.batch_shape, 1)
