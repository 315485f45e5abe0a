"""One trial: draw a histogram, learn a law and score it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv import _input
from jsiirv._pytree import for_kernel, map_leaves, pytree, reshape_batch, static
from jsiirv.distances import tv
from jsiirv.histogram import Histogram
from jsiirv.kernels.numerics import nan_unless
from jsiirv.laws.base import Law, as_law
from jsiirv.learners.base import AnyLearner, as_learner, cacheable, fit_one
from jsiirv.sampling import Drawer, Sampling, plan_sampling, trimmed
from jsiirv.status import Status
from jsiirv.trials.results import Trials

Metric = Callable[[Law, Law], Array]


@pytree
class Experiment:
    """Everything that the trials of one target share."""

    key: Array
    draw: Drawer
    target: Law
    learner: AnyLearner = static()
    metric: Metric = static()

    def drawn(self, index: Array) -> tuple[Array, Histogram]:
        """Trial number `index`'s key for the learner, and its histogram."""
        draw_key, learn_key = jax.random.split(jax.random.fold_in(self.key, index))
        return learn_key, self.draw(draw_key)

    def outcome(self, key: Array, data: Histogram) -> Trials:
        fit = fit_one(self.learner, key, data)
        error = jnp.asarray(_input.as_floats("the metric's result", self.metric(fit.law, self.target)))
        if error.shape:
            raise ValueError(f"metric must give one number for two laws, but gave shape {error.shape}")
        status = jnp.where((fit.status == Status.OK) & jnp.isnan(error), Status.NOT_A_NUMBER, fit.status)
        status = jnp.where(self.target._valid(), status, Status.BAD_TARGET).astype(jnp.int32)
        return Trials(nan_unless(status == Status.OK, error), status)


@jax.jit
def trial(experiment: Experiment, index: Array) -> Trials:
    return experiment.outcome(*experiment.drawn(index))


class Design(NamedTuple):
    """Checked arguments, from which the experiment of any member of the target follows, at any smaller sample size."""

    source: Law
    scored: Law | None  # None for the source itself.
    sampling: Sampling
    learner: AnyLearner
    metric: Metric

    def experiment(self, key: Array, member: Array | int = 0, samples: int | None = None) -> Experiment:
        sampling = self.sampling
        if samples is not None:
            sampling = dataclasses.replace(sampling, samples=jnp.full_like(sampling.samples, samples))
        draw, target = _prepared(self.source, self.scored, sampling, member)
        return Experiment(key, draw, target, self.learner, self.metric)


@jax.jit
def _prepared(source: Law, scored: Law | None, sampling: Sampling, member: Array) -> tuple[Drawer, Law]:
    batch = source.batch_shape
    laws = reshape_batch((source, scored), batch, (math.prod(batch),))
    # An empty batch cannot be indexed, even in a trace that will not run.
    source, scored = map_leaves(lambda leaf: leaf[member] if len(leaf) else leaf.sum(0, leaf.dtype), laws)
    source = source._tabulated()
    return sampling.drawer(source), source if scored is None else scored


def as_design(target: Any, learner: Any, samples: Any, metric: Any) -> Design:
    target, learner = as_law("target", target), as_learner(learner)
    if not callable(metric):
        raise TypeError(f"metric must be a function of two laws, such as js.tv, not {metric!r}")
    source = trimmed(target, samples)
    sampling = plan_sampling(source, samples)
    # TV needs only the bulk, which is already at hand. Another metric may want the target as it was given.
    scored = None if metric is tv else for_kernel(target)
    return Design(for_kernel(source), scored, sampling, cacheable(learner), cacheable(metric))


def as_single_target(name: str, target: Any) -> Law:
    """For the drivers that run on the host."""
    if _input.is_traced(as_law(name, target)):
        raise TypeError(f"{name} is traced, but this runs on the host; call it outside jit, vmap and grad")
    if target.batch_shape:
        raise ValueError(f"{name} has batch shape {target.batch_shape}; give its members one by one")
    return target
