"""The study that the drivers run: in each trial, draw a histogram, learn a law and score it."""

import dataclasses
import logging
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jsiirv import _input, _precision
from jsiirv._input import Numbers
from jsiirv._programs import kernel
from jsiirv._trees import index_batch, pytree
from jsiirv.histogram import Histogram
from jsiirv.laws.law import Law
from jsiirv.learners.base import AnyLearner, Fit, Fitter, as_learner, compiled_fit, fit_one, fitter, histogram_shapes
from jsiirv.learners.on_host import OnHost, host_step, require_host
from jsiirv.simulation.run import Run
from jsiirv.simulation.study import HostStep
from jsiirv.simulation.workers import Workers
from jsiirv.trials.results import Trial, Trials
from jsiirv.trials.scoring import Measures, Outcome, Scorer
from jsiirv.trials.targets import AnyTarget, Ready, Targets

# Trials fold their numbers into a key. This is larger than any of those, so the keys made from it are not theirs.
_APART = 2**31 - 1
# Errors that differ by less than this share are taken to differ by rounding.
_SAME_ERROR = 1e-3


class Prepared(NamedTuple):
    member: Array
    key: Array
    target: Ready | None


@pytree
class Experiment:
    """One trial, before anything is drawn."""

    draw_key: Array
    key: Array  # The learner's.
    target: Ready
    fit: Fitter
    score: Scorer

    def drawn(self) -> Histogram:
        return self.target.draw(self.draw_key)

    def outcome(self, data: Histogram, fit: Fit | None = None) -> Outcome:
        fit = compiled_fit(self.fit, self.key, data) if fit is None else fit
        return self.score(self.key, data, fit, self.target.bulk, self.target.law)


@pytree
class Design:
    """A `Study` whose members are targets. Member m draws from stream number `streams[0] + m * streams[1]`.

    Different streams are independent, and number 0 draws from `key` itself.
    """

    key: Array
    streams: Array
    targets: Targets
    fit: Any  # A `Fitter`, or None if the host fits the draws.
    score: Any  # A `Scorer`, likewise.

    def prepared(self, member: Array) -> Prepared:
        stream = self.streams[0] + member * self.streams[1]
        key = jax.lax.select(stream == 0, self.key, jax.random.fold_in(jax.random.fold_in(self.key, _APART), stream))
        return Prepared(member, key, self.targets.shared(member))

    def experiment(self, prepared: Prepared, index: Array) -> Experiment:
        key = jax.random.fold_in(prepared.key, index)
        target = self.targets.of_trial(prepared.target, jax.random.fold_in(key, _APART))
        draw_key, learn_key = jax.random.split(key)
        return Experiment(draw_key, learn_key, target, self.fit, self.score)

    def trial(self, prepared: Prepared, index: Array) -> Outcome | tuple[tuple[Array, Array], Histogram]:
        experiment = self.experiment(prepared, index)
        data = experiment.drawn()
        return ((prepared.member, index), data) if self.fit is None else experiment.outcome(data)


class Setup(NamedTuple):
    """One learner on one batch of targets: all that a driver needs to run its trials, and to replay any."""

    design: Design
    given: AnyTarget
    learner: AnyLearner
    measures: Measures
    scorers: dict[int, Scorer]  # For fits from the host, by their number of values.

    @staticmethod
    def of(key: Array, given: AnyTarget, targets: Targets, learner: AnyLearner, measures: Measures) -> Setup:
        design = Design(key, np.array([0, 1], np.int32), targets, None, None)  # type: ignore[arg-type]
        if isinstance(learner := as_learner(learner), OnHost):
            require_host(jax.random.fold_in(key, 0), targets)
            return Setup(design, given, learner, measures, {})
        data = histogram_shapes(targets.sampling.cells)
        fit = fitter(learner, key, targets.sampling.cells, are_gapless=targets.sampling.is_gapless)

        def shapes() -> tuple[object, ...]:
            return key, data, compiled_fit.trace(fit, key, data).out_info, *targets.shapes()

        score = measures.scorer(shapes, _input.is_traced(targets, fit))
        return Setup(dataclasses.replace(design, fit=fit, score=score), given, learner, measures, {})

    def drawing(
        self, *, key: Array | None = None, streams: tuple[int, int] = (0, 1), samples: int | None = None
    ) -> Setup:
        """With other random numbers, or a smaller sample size. Neither compiles anything."""
        targets = self.design.targets
        if samples is not None:
            sampling = dataclasses.replace(targets.sampling, samples=_input.narrowed(np.array(samples)))
            targets = dataclasses.replace(targets, sampling=sampling)
        changes: dict[str, Any] = {"streams": np.array(streams, np.int32), "targets": targets}
        return self._replace(
            design=dataclasses.replace(self.design, key=self.design.key if key is None else key, **changes)
        )

    @property
    def members(self) -> int:
        return math.prod(self.design.targets.batch)

    def host(self) -> HostStep | None:
        if not isinstance(self.learner, OnHost):
            return None
        design = self.design
        data = histogram_shapes(design.targets.sampling.cells)

        def score_for(fit: Fit) -> Any:
            width = jax.tree.leaves(fit)[0].shape[0]
            if width not in self.scorers:
                self.scorers[width] = self.measures.scorer(
                    lambda: (design.key, data, fit, *design.targets.shapes()), False
                )
            return Partial(_scored, dataclasses.replace(design, score=self.scorers[width]))

        return host_step(self.learner, score_for, (np.int32(0), np.int32(0)), data)

    def run(self, trials: int, workers: Workers, step: int | None = None) -> Run:
        return Run(self.design, self.members, trials, workers, self.host(), step)

    def results(self, trials: int, workers: Workers) -> Trials:
        outcomes, shape = self.run(trials, workers).results(), (*self.design.targets.batch, trials)
        errors, status, recorded = jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), outcomes)
        return Trials(errors, status, dict(recorded)).with_replay(self.replay)

    def replay(self, member: Numbers, index: Array, error: Array) -> Trial:
        key, data, fit, target = _replayed(self.design, member, index)
        if isinstance(self.given, Law):
            batch = self.given.batch_shape
            target = (
                index_batch(self.given.as_one_batch(), batch, _input.namespace(member).unravel_index(member, batch))
                if batch
                else self.given
            )
        if fit is None:
            fit, first_error = fit_one(self.learner, key, data), error
            error = self.measures.error(fit, target)
            if not np.isclose(error, first_error, rtol=_SAME_ERROR, atol=_precision.table_error(), equal_nan=True):
                message = (
                    "This trial's error was %g, and is now %g: the function on the host is random, or has changed."
                )
                logging.getLogger("jsiirv").warning(message, first_error, error)
        return Trial(target, data, fit, key, error)


def _scored(design: Design, place: tuple[Array, Array], data: Histogram, fit: Fit) -> Outcome:
    return design.experiment(design.prepared(place[0]), place[1]).outcome(data, fit)


@kernel()
def _replayed(design: Design, member: Array, index: Array) -> tuple[Array, Histogram, Any, Any]:
    """The learner's key, the data, the fit unless the host makes it, and the target if it is random."""
    experiment = design.experiment(design.prepared(member), index)
    data = experiment.drawn()
    fit = None if design.fit is None else compiled_fit(design.fit, experiment.key, data)
    return experiment.key, data, fit, None if design.targets.random is None else experiment.target.law


def require_plain_call(driver: str, *given: object) -> None:
    if _input.is_staging(given):
        raise TypeError(
            f"{driver} runs on the host, and nothing in it may be traced; under jit, vmap or grad use js.run_trials"
        )
