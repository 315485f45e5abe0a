"""The expected error of a learner, with an unbiased gradient."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _input, _precision
from jsiirv._chunks import map_in_chunks
from jsiirv.distances import tv
from jsiirv.histogram import Histogram
from jsiirv.kernels.indexing import rank
from jsiirv.kernels.numerics import as_float
from jsiirv.kernels.uniform import uniform_below
from jsiirv.laws.base import Law
from jsiirv.learners.base import AnyLearner
from jsiirv.trials.experiment import Experiment, Metric, as_design, trial
from jsiirv.trials.run import run_trials
from jsiirv.trials.workers import check_results

# Up to this many cells, each trial is repeated with one sample moved to every cell in turn.
_MOST_MOVES = 32
# Far from any number that a learner would fold into its key.
_OWN_STREAM = 2**31 - 99


def expected_error(
    key: Array,
    target: Law,
    learner: AnyLearner,
    *,
    samples: int,
    trials: int,
    metric: Metric = tv,
    chunk: int | None = None,
) -> Array:
    """The mean error of `run_trials`, whose first derivatives are unbiased for those of the expected error.

    That holds in the target's parameters, which also move the draws, and in any that `learner` or `metric` close
    over, if the error is continuous in those. The result has the target's batch shape, and is NaN if a trial fails.

    >>> import jax, jsiirv as js
    >>> key, learner = jax.random.key(0), js.learners.Empirical()
    >>> error = lambda p: js.expected_error(key, js.table([1 - p, p]), learner, samples=1, trials=9999)
    >>> print(f"{jax.grad(error)(0.25):.1f}")  # of 2 p (1 - p)
    1.0
    """
    # Each trial's baseline comes from the others.
    trials = _input.as_size("trials", trials, least=2)
    if not _input.is_traced(target):
        return run_trials(key, target, learner, samples=samples, trials=trials, metric=metric, chunk=chunk).errors.mean(
            -1
        )
    key, design = _input.as_key(key), as_design(target, learner, samples, metric)
    chunk, batch = None if chunk is None else _input.as_size("chunk", chunk), target.batch_shape
    check_results(math.prod(batch) * trials)

    def of_member(member: Array) -> Array:
        source = design._replace(scored=None).experiment(key, member).target
        return _mean_error(design.experiment(key, member), source, trials, chunk)

    return lax.map(of_member, jnp.arange(math.prod(batch))).reshape(batch) if batch else of_member(jnp.asarray(0))


@jax.custom_jvp
def _slope_only(x: Array) -> Array:
    """0, with the derivative of x. Where none is taken, the compiler drops the work behind x."""
    return jnp.zeros_like(x)


_slope_only.defjvp(lambda primals, tangents: (jnp.zeros_like(primals[0]), tangents[0]))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _mean_error(experiment: Experiment, source: Law, trials: int, chunk: int | None) -> Array:
    """The draws' share of the derivative in a cell's mass is m times the expected error with one sample put there.

    The score function estimates that from the counts alone. Really moving a sample costs a refit for each cell, but
    for a learner that responds smoothly it has about m times less variance, and it alone works at a mass of 0.
    """
    errors = map_in_chunks(lambda index: trial(experiment, index).errors, trials, chunk)
    sensitivities = functools.partial(_sensitivities, lax.stop_gradient(experiment), source)
    score, moved, moved_to_empty, noise = map_in_chunks(sensitivities, trials, chunk)
    fixed, samples = lax.stop_gradient(errors), as_float(experiment.draw.samples)
    # The baseline and the choice of estimator come from the other trials, so neither adds a bias.
    gaps = (fixed - fixed.mean()) * trials / (trials - 1)
    odd = jnp.arange(trials) % 2 == 1
    calm = [noise.mean(where=half) <= 4 * samples * fixed.var(where=half) for half in (odd, ~odd)]
    use_moves = jnp.where(odd, calm[1], calm[0])
    drift = jnp.where(use_moves, moved, gaps * score)
    return errors.mean() + _slope_only(jnp.mean(drift + moved_to_empty))


def _sensitivities(experiment: Experiment, source: Law, index: Array) -> tuple[Array, Array, Array, Array]:
    """Linear in the source's masses: the score, and the effects of a move to the cells with mass and without.

    Last comes the mean square effect of a move, for each cell, which is infinite if they were not all tried. For the
    score that is m times the errors' variance.
    """
    key, data = experiment.drawn(index)
    masses = source._pmf(data.values) if isinstance(experiment.draw.source, Law) else source._points()[1]  # type: ignore[index]
    held, zero = lax.stop_gradient(masses), jnp.zeros(())
    score = jnp.sum(as_float(data.counts) * masses / jnp.where(held > 0, held, 1))
    if isinstance(experiment.draw.source, Law):
        return score, zero, zero, zero + jnp.inf
    sample_key, cell_key = jax.random.split(jax.random.fold_in(key, _OWN_STREAM))
    all_tried, empty = len(held) <= _MOST_MOVES, as_float(jnp.sum(held == 0))
    cells = jnp.arange(len(held)) if all_tried else _one_of(cell_key, held == 0)[None]
    taken = _one_of(sample_key, data.counts)

    def error_after_move(cell: Array) -> Array:
        return experiment.outcome(key, Histogram(data.values, data.counts.at[taken].add(-1).at[cell].add(1))).errors

    errors = jax.vmap(error_after_move)(jnp.append(cells, taken))
    effects = lax.stop_gradient(as_float(experiment.draw.samples) * (errors[:-1] - errors[-1]))
    # A value of mass 0 may be one that the learner refuses, which must not spoil the other derivatives.
    effects = jnp.where(jnp.isfinite(effects) | (held[cells] > 0), effects, 0)
    terms = effects * masses[cells]
    if not all_tried:
        return score, zero, empty * terms[0], zero + jnp.inf
    return (
        score,
        jnp.sum(terms, where=held > 0),
        jnp.sum(terms, where=held == 0),
        jnp.sum(held * effects**2) / jnp.sum(held > 0),
    )


def _one_of(key: Array, counts: Array) -> Array:
    """A cell, in proportion to whole counts."""
    ends = lax.cumsum(counts.astype(_precision.int_type()))
    place = uniform_below(key, jnp.maximum(ends[-1], 1).astype(_precision.word_type())).astype(ends.dtype)
    return jnp.minimum(rank(ends, place, inclusive=True), len(counts) - 1)
