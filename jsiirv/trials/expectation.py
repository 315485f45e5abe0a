"""The expected error of a learner, with an unbiased gradient."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.tree_util import Partial

from jsiirv import _input, _precision
from jsiirv._chunks import map_batch_in_chunks, map_in_chunks
from jsiirv._programs import kernel
from jsiirv._xla.dividing import is_zero
from jsiirv._xla.fusion import any_member
from jsiirv._xla.indexing import rank
from jsiirv.distances import tv
from jsiirv.histogram import Histogram
from jsiirv.laws.contract import points_of
from jsiirv.laws.law import Law
from jsiirv.learners.base import AnyLearner
from jsiirv.numerics.derivatives import refusing_derivatives, slope_only
from jsiirv.numerics.floats import as_float
from jsiirv.numerics.runs import count_runs
from jsiirv.random.stream import uniform_below
from jsiirv.sampling import SingleDraws
from jsiirv.simulation.collecting import check_results
from jsiirv.simulation.workers import as_workers
from jsiirv.trials.experiment import Design, Experiment, Setup
from jsiirv.trials.scoring import Measures, Metric
from jsiirv.trials.targets import AnyTarget, as_targets

# Up to this many cells, each trial is repeated with one sample moved to every cell in turn.
_MOST_MOVES = 32
# Moves are used while their estimated variance is at most this many times that of the score function.
_MOVES_ALLOWANCE = 4
# Folded into the learner's key to pick the moves. It is far from any number that a learner would fold in itself.
_OWN_STREAM = 2**31 - 99
_FIRST_ORDER_ONLY = (
    "expected_error is unbiased only in its first derivatives, once the target is one of the variables; take "
    "differences of its gradient, with one key"
)


class _Sensitivities(NamedTuple):
    """One trial's estimates of the drift. The first three are linear in the masses of the law that is drawn from."""

    score: Array  # Its derivative is the score function.
    moved: Array  # The effect of moving one sample to each cell that has mass.
    moved_to_empty: Array  # The same for the cells of mass 0.
    noise: Array  # The mean square effect of a move, or infinity if some cells were not tried.


def expected_error(
    key: Array,
    target: AnyTarget,
    learner: AnyLearner,
    *,
    samples: int,
    trials: int,
    metric: Metric = tv,
    paired: bool = False,
    chunk: int | None = None,
) -> Array:
    """The mean error of `run_trials`, whose first derivatives are unbiased for those of the expected error.

    That holds in the target's parameters, which also move the draws, and in any that `learner` or `metric` close over,
    if the error is continuous in those.

    Args:
        key: a random key, used as in `run_trials`.
        target: any law, with any batch shape; or a pure function `key -> law`, which gives each trial a fresh target.
            For each key, that law must change continuously with the parameters that the function reads.
        learner: an object from `js.learners`, or a pure function `(key, histogram) -> law or Fit`.
        samples: the concrete sample size of each trial.
        trials: how many to average; concrete, and at least 2.
        metric: a function of the learnt law and the target that gives one number; by default `js.tv`.
        paired: whether the members of a batched target share their random numbers; by default not.
        chunk: how many trials a device runs at once, which bounds the memory. By default it suits the device and the
            learner.

    Returns:
        The mean error, with the target's batch shape. It is NaN if a trial fails.

    Raises:
        ValueError: if `trials` is below 2, or there are over 2**28 trials in all.
        TypeError: on a second derivative that involves the target, which would be biased.

    Example:
        >>> import jax, jsiirv as js
        >>> key, learner = jax.random.key(0), js.learners.Empirical()
        >>> error = lambda p: js.expected_error(key, js.table([1 - p, p]), learner, samples=1, trials=9999)
        >>> print(f"{jax.grad(error)(0.25):.1f}")  # of 2 p (1 - p)
        1.0
    """
    # Each trial's baseline comes from the others.
    trials = _input.as_size("trials", trials, least=2)
    key, workers, measures = _input.as_key(key), as_workers(chunk), Measures.of(metric)
    targets = as_targets("target", target, key, samples, keeps_law=measures.need_law)
    setup = Setup.of(key, target, targets, learner, measures).drawing(streams=(0, not _input.as_flag("paired", paired)))
    if not _input.is_traced(targets):
        return setup.results(trials, workers).errors.mean(-1)
    check_results(setup.members * trials)
    return _mean_errors(setup.design, trials, workers.chunk)


@jax.custom_jvp
def _with_drift(error: Array, drift: Array) -> Array:
    """`error`, with the derivative of `drift` added to its own. If no derivative is taken, XLA drops `drift`."""
    return error


@functools.partial(_with_drift.defjvp, symbolic_zeros=True)
def _with_drift_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    moving = [tangent for tangent in tangents if not isinstance(tangent, SymbolicZero)]
    # The drift depends on the target alone. If the target is moving, any further derivative would be biased.
    guarded = primals[1:] if isinstance(tangents[1], SymbolicZero) else primals
    guards = [refusing_derivatives(_FIRST_ORDER_ONLY, primal) for primal in guarded]
    return _with_drift(*primals), sum(moving[1:], moving[0]) * math.prod(1 + slope_only(guard) for guard in guards)


@kernel(1, 2)
def _mean_errors(design: Design, trials: int, chunk: int | None) -> Array:
    batch = design.targets.batch
    members = jnp.arange(math.prod(batch), dtype=jnp.int32).reshape(batch)
    return map_batch_in_chunks(
        Partial(functools.partial(_mean_error, trials, chunk), design), (members,), batch, 1 if chunk else None
    )


def _mean_error(trials: int, chunk: int | None, design: Design, member: Array) -> Array:
    """The mean error, with a derivative that allows for the change in the draws, which is called the drift.

    With m samples, the drift in a cell's mass is m times the expected error when one sample is put in that cell. The
    score function estimates that from the counts alone. Really moving a sample costs a refit for each cell, but for a
    learner that responds smoothly it has about m times less variance, and it alone works at a mass of 0.
    """
    prepared = design.prepared(member)

    def of_trial(index: Array) -> tuple[Array, _Sensitivities]:
        experiment = design.experiment(prepared, index)
        data = experiment.drawn()
        return experiment.outcome(data).error, _sensitivities(experiment, data)

    errors, found = map_in_chunks(of_trial, trials, chunk)
    fixed, samples = lax.stop_gradient(errors), as_float(design.targets.sampling.samples)
    # The baseline and the choice of estimator come from the other trials, so neither adds a bias.
    gaps = (fixed - fixed.mean()) * trials / (trials - 1)
    odd = jnp.arange(trials) % 2 == 1
    calm = [found.noise.mean(where=half) <= _MOVES_ALLOWANCE * samples * fixed.var(where=half) for half in (odd, ~odd)]
    use_moves = jnp.where(odd, calm[1], calm[0])
    drift = jnp.where(use_moves, found.moved, gaps * found.score)
    return _with_drift(errors.mean(), jnp.mean(drift + found.moved_to_empty))


def _sensitivities(experiment: Experiment, data: Histogram) -> _Sensitivities:
    source, experiment = experiment.target.bulk, lax.stop_gradient(experiment)
    points = None if isinstance(experiment.target.draw, SingleDraws) else points_of(source)
    masses = source.member_pmf(data.values) if points is None else points.masses
    held, zero = lax.stop_gradient(masses), jnp.zeros(())
    score = jnp.sum(as_float(data.counts) * masses / jnp.where(is_zero(held), 1, held))
    sample_key, cell_key = jax.random.split(jax.random.fold_in(experiment.key, _OWN_STREAM))
    if points is None:
        moved_to_empty = _move_to_any_empty_value(experiment, source, data, _one_of(sample_key, data.counts), cell_key)
        return _Sensitivities(score, zero, moved_to_empty, zero + jnp.inf)

    if len(held) > _MOST_MOVES:

        def to_one_empty_cell() -> tuple[Array, Array]:
            cells = _one_of(cell_key, held == 0)[None]
            return cells[0], _effects_of_moves(experiment, data, sample_key, cells, held)[0]

        nothing = jnp.zeros((), _precision.int_type()), zero
        cell, effect = lax.cond(any_member(held == 0), to_one_empty_cell, lambda: nothing)
        return _Sensitivities(score, zero, as_float(jnp.sum(held == 0)) * effect * masses[cell], zero + jnp.inf)

    effects = _effects_of_moves(experiment, data, sample_key, jnp.arange(len(held)), held)
    terms, noise = effects * masses, jnp.sum(held * effects**2) / jnp.sum(held > 0)
    return _Sensitivities(score, jnp.sum(terms, where=held > 0), jnp.sum(terms, where=held == 0), noise)


def _effects_of_moves(experiment: Experiment, data: Histogram, key: Array, cells: Array, masses: Array) -> Array:
    """The sample size times the change in the error, when one random sample is moved to each of these cells."""
    taken = _one_of(key, data.counts)

    def error_after_move(cell: Array) -> Array:
        return experiment.outcome(Histogram(data.values, data.counts.at[taken].add(-1).at[cell].add(1))).error

    errors = jax.vmap(error_after_move)(jnp.append(cells, taken))
    effects = lax.stop_gradient(as_float(experiment.target.draw.samples) * (errors[:-1] - errors[-1]))
    # A value of mass 0 may be one that the learner refuses, which must not spoil the other derivatives.
    return jnp.where(jnp.isfinite(effects) | (masses[cells] > 0), effects, 0)


def _move_to_any_empty_value(
    experiment: Experiment, source: Law, data: Histogram, taken: Array, value_key: Array
) -> Array:
    """`moved_to_empty` for single draws, whose histogram has no cell for a value of mass 0. One is drawn at random."""
    proposal = lax.stop_gradient(source).member_opened()
    value = proposal.member_sample(value_key, 1)
    counts = data.counts.at[taken].add(-1)
    # Empty cells merge with the new value, which leaves room for it.
    values, counts = count_runs(jnp.append(jnp.where(counts > 0, data.values, value), value), jnp.append(counts, 1))
    both = jax.tree.map(lambda *pair: jnp.stack(pair), Histogram(values[:-1], counts[:-1]), data)
    after, before = jax.vmap(lambda drawn: experiment.outcome(drawn).error)(both)
    weight = as_float(experiment.target.draw.samples) * (after - before) / proposal.member_pmf(value)[0]
    (mass,) = source.member_pmf(value)
    return lax.stop_gradient(jnp.where((mass == 0) & jnp.isfinite(weight), weight, 0)) * mass


def _one_of(key: Array, counts: Array) -> Array:
    """A random cell, drawn in proportion to its whole count."""
    ends = lax.cumsum(counts.astype(_precision.int_type()))
    place = uniform_below(key, jnp.maximum(ends[-1], 1).astype(_precision.word_type())).astype(ends.dtype)
    return jnp.minimum(rank(ends, place, inclusive=True), len(counts) - 1)
