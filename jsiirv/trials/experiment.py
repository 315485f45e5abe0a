"""One trial: draw a histogram, learn a law and score it."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jsiirv import _input
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._programs import kernel
from jsiirv._staging import is_settled, staged
from jsiirv._trees import map_leaves, pytree, reshape_batch
from jsiirv.distances import hellinger, kl, kolmogorov, tv
from jsiirv.histogram import Histogram
from jsiirv.laws.law import Law, as_law
from jsiirv.learners.base import AnyLearner, as_learner, fit_one, histogram_shapes
from jsiirv.sampling import Drawer, Sampling, plan_sampling, trimmed
from jsiirv.status import Status
from jsiirv.trials.results import Trials

Metric = Callable[[Law, Law], Array]
# Fits and scores one trial, given the learner's key, the histogram and the target. It is a pytree, so that a jitted
# function can take it as an argument.
Outcome = Callable[[Array, Histogram, Law], Trials]

# Trials fold their numbers into the key. This is larger than any of those, so the keys made from it are not theirs.
_STREAMS = 2**31 - 1


@pytree
class Experiment:
    """Everything that the trials of one target share."""

    key: Array
    draw: Drawer
    target: Law
    scoring: Outcome

    def drawn(self, index: Array) -> tuple[Array, Histogram]:
        """Trial number `index`'s key for the learner, and its histogram."""
        draw_key, learn_key = jax.random.split(jax.random.fold_in(self.key, index))
        return learn_key, self.draw(draw_key)

    def outcome(self, key: Array, data: Histogram) -> Trials:
        return self.scoring(key, data, self.target)


def _outcome(learner: AnyLearner, metric: Metric, key: Array, data: Histogram, target: Law) -> Trials:
    fit = fit_one(learner, key, data)
    error = jnp.asarray(_input.as_floats("the metric's result", metric(fit.law, target)))
    if error.shape:
        raise ValueError(f"metric must give one number for two laws, but gave shape {error.shape}")
    status = jnp.where((fit.status == Status.OK) & jnp.isnan(error), Status.NOT_A_NUMBER, fit.status)
    status = jnp.where(target.member_is_valid(), status, Status.BAD_TARGET).astype(jnp.int32)
    return Trials(nan_unless(status == Status.OK, error), status)


@kernel()
def trial(experiment: Experiment, index: Array) -> Trials:
    return experiment.outcome(*experiment.drawn(index))


class Design(NamedTuple):
    """Checked arguments, from which the experiment of any member of the target follows, at any smaller sample size."""

    source: Law  # The law that is drawn from: the target, trimmed to its bulk.
    scored: Law | None  # The law that the metric is given, or None for the source.
    sampling: Sampling
    scoring: Outcome

    def experiment(
        self, key: Array, member: Array | int = 0, samples: int | None = None, *, stream: Array | int = 0
    ) -> Experiment:
        """Experiments with different numbers `stream` draw independently. Number 0 draws from `key` itself."""
        sampling = self.sampling
        if samples is not None:
            sampling = dataclasses.replace(sampling, samples=jnp.full_like(sampling.samples, samples))
        draw, target = _prepared(self.source, self.scored, sampling, member)
        own_key = key if isinstance(stream, int) and not stream else _key_of(key, stream)
        return Experiment(own_key, draw, target, self.scoring)


@kernel()
def _key_of(key: Array, stream: Array) -> Array:
    return jax.lax.select(stream == 0, key, jax.random.fold_in(jax.random.fold_in(key, _STREAMS), stream))


@kernel()
def _prepared(source: Law, scored: Law | None, sampling: Sampling, member: Array) -> tuple[Drawer, Law]:
    batch = source.batch_shape
    laws = reshape_batch((source, scored), batch, (math.prod(batch),))
    # JAX refuses to index an empty axis, even in a loop of no steps. A sum over it gives a stand-in of the right shape.
    source, scored = map_leaves(lambda leaf: leaf[member] if len(leaf) else leaf.sum(0, leaf.dtype), laws)
    source = source.tabulated()
    return sampling.drawer(source), source if scored is None else scored


def as_designs(
    key: Array, target: Law, learners: Iterable[AnyLearner], samples: ArrayLike, metric: Metric
) -> list[Design]:
    """A design for each learner. Users' functions are traced now, with the present values of their free variables."""
    target, learners = as_law("target", target), [*map(as_learner, learners)]
    if not callable(metric):
        raise TypeError(f"metric must be a function of two laws, such as js.tv, not {metric!r}")
    source = trimmed(target, samples)
    # TV needs only the bulk, which is already at hand. Another metric may want the target as it was given.
    shared = source, None if metric is tv else target, plan_sampling(source, samples)

    def scoring(learner: AnyLearner) -> Outcome:
        bound = Partial(_outcome, learner, Partial(metric))
        if is_settled(learner) and any(metric is own for own in (tv, kolmogorov, hellinger, kl)):
            return bound
        member = jax.eval_shape(_prepared, *shared, 0)[1]
        return staged(bound, key, histogram_shapes(shared[2].cells), member, differentiable=_input.is_traced(target))

    return [Design(*shared, scoring(learner)) for learner in learners]


def require_host(key: Array, message: str) -> None:
    """Raise TypeError under a transformation. Under `jit`, work on even a concrete key gives a traced one."""
    _input.require_concrete(jax.random.fold_in(key, 0), message, TypeError)


def as_single_target(name: str, target: Law) -> Law:
    """One concrete law without batch axes, as `sweep` and `sample_complexity` need."""
    message = f"{name} is traced, but this runs on the host; call it outside jit, vmap and grad"
    _input.require_concrete(as_law(name, target), message, TypeError)
    if target.batch_shape:
        raise ValueError(f"{name} has batch shape {target.batch_shape}; give its members one by one")
    return target
