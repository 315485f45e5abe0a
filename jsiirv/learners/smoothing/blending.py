"""How much of the samples a smooth fit leaves to the histogram."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv._chunks import sum_in_blocks
from jsiirv.learners.smoothing.candidates import TINY
from jsiirv.numerics.floats import as_float

# A spike holds over this many times the count that the curve expects, or the second number times its neighbours'.
# Tuned.
_SPIKE_RATIO, _LONE_SPIKE_RATIO = 1.5, 4
# By Chernoff's bound, samples of the curve itself show a spike with probability at most exp(-this): 1 in 400.
_SPIKE_EVIDENCE = 6.0

# The histogram's possible weights are 0 and those with these log odds, which run from 0.007 to 0.9999.
_LOG_ODDS = np.linspace(-5, 9, 15)
# The log prior of the weight 0 over each of the others, and its growth with the log of the number of cells. Tuned.
_PRIOR_OF_NONE, _PRIOR_PER_LOG_CELLS = 1.5, 0.7
# What each spike after the first adds to the log prior of the weight 1. Tuned.
_PRIOR_PER_SPIKE = 3.0
# A floor that leaves room in float32 for a numerator as large as any count.
_TINY_UNDER_A_COUNT = 1e-20

# With this many cells, in effect, half of Stein's weight counts; with many more, none of it. Tuned.
_FEW_CELLS = 10.0
# Each of the curve's degrees of freedom is taken to hide the noise of this many cells. Tuned.
_CELLS_PER_FREEDOM = 1.25

# Rules of thumb for scattered atoms. Over one sample in this many is lone, since a few lone values in the tails of
# dense data say nothing of the rest.
_SAMPLES_PER_LONE = 20
# Fewer values are lone than this for each that is seen twice. A lone value's expected count is then over 1/2.
_LONE_PER_PAIR = 4
# The lone values outweigh the curve by this factor, and by this many samples more, which takes at least four pairs.
_SCATTER_RATIO, _SCATTER_MARGIN = 4, 6
# The histogram's weight for such atoms.
_NEARLY_ALL = 0.97


def in_spikes(values: Array, counts: Array, expected: Array, may_hide: Array) -> Array:
    """How many samples of each cell are more than the curve can explain.

    A free-form curve `may_hide` a spike by following it, at the cost of its smoothness. Then the neighbours are asked.
    """
    seen, is_next = as_float(counts), values[1:] - 1 == values[:-1]
    below, above = jnp.pad(seen[:-1] * is_next, (1, 0)), jnp.pad(seen[1:] * is_next, (0, 1))
    stands_out = may_hide & (seen > _LONE_SPIKE_RATIO * (jnp.maximum(below, above) + 1))
    level = jnp.maximum(jnp.where(stands_out, jnp.maximum(below, above) + 1, expected), TINY)
    # A count this high has probability at most exp(-surprise). Each cell gets its share of the risk.
    surprise = seen * (jnp.log(jnp.maximum(seen, 1)) - jnp.log(level)) - (seen - level)
    is_spike = (seen > _SPIKE_RATIO * level) & (surprise > jnp.log(seen.sum()) - jnp.log(level) + _SPIKE_EVIDENCE)
    left = jnp.round(jnp.where(stands_out, (below + above) / 2, expected))
    return jnp.where(is_spike, counts - left.astype(counts.dtype), 0)


def histogram_weight(counts: Array, expected: Array, freedom: Array, spikes: Array) -> Array:
    """Its weight beside a curve that predicts these counts, with so many degrees of freedom and of spikes set aside."""
    weight = jnp.maximum(_by_prediction(counts, expected, freedom, spikes), _by_steins_rule(counts, expected, freedom))
    return jnp.maximum(weight, _NEARLY_ALL * _is_scattered(counts, expected))


def _by_prediction(counts: Array, expected: Array, freedom: Array, spikes: Array) -> Array:
    """The posterior mean, by how well each blend predicts every sample from the others."""
    total = counts.sum()
    # As in Akaike's criterion, a fit without a sample gives it about freedom / total nats less.
    by_curve = expected * jnp.exp(-freedom / total)
    by_histogram = (counts - 1) * total / jnp.maximum(total - 1, 1)
    weights = as_float(jnp.asarray(np.append(0, 1 / (1 + np.exp(-_LOG_ODDS)))))
    gap = jnp.where(counts > 0, by_histogram / jnp.maximum(by_curve, _TINY_UNDER_A_COUNT) - 1, 0)
    prior = _PRIOR_OF_NONE + _PRIOR_PER_LOG_CELLS * jnp.log(jnp.sum(counts > 0))
    gains = sum_in_blocks(lambda counts, gap: jnp.sum(counts * jnp.log1p(weights[1:, None] * gap), axis=1), counts, gap)
    # Where several values have spikes, as round numbers do, others likely have some too small to show one by one.
    gains += _PRIOR_PER_SPIKE * jnp.maximum(spikes - 1, 0) * weights[1:]
    chances = jax.nn.softmax(jnp.append(prior, gains))
    # The curve stands alone if that is likelier than all the blends together.
    return jnp.where(chances[0] > 0.5, 0, jnp.sum(chances * weights))


def _by_steins_rule(counts: Array, expected: Array, freedom: Array) -> Array:
    """The share of the curve's misfit that noise does not explain, with the cells weighed as in total variation.

    On a few cells a curve has little to gain, and one that is wrong by too little to be caught would lose more.
    """
    cells, roots = jnp.sum(jnp.sqrt(counts / counts.sum())) ** 2, jnp.sqrt(jnp.maximum(counts + expected, 1))
    noise = jnp.sum(counts / roots) * jnp.maximum(1 - _CELLS_PER_FREEDOM * (freedom + 1) / cells, 0.1)
    misfit = jnp.maximum(jnp.sum((counts - expected) ** 2 / roots), noise)
    # Few samples, each alone, are no sign of few cells.
    repeated = 1 - jnp.sum(counts == 1) / counts.sum()
    return repeated * (1 - noise / misfit) / (1 + (cells / _FEW_CELLS) ** 4)


def _is_scattered(counts: Array, expected: Array) -> Array:
    """Whether even the values seen once are atoms: by Good and Turing's estimate, far heavier than the curve says.

    Likelihood would still keep the curve for the atoms not yet seen, but in total variation that mass is wasted.
    """
    once, twice = jnp.sum(counts == 1), jnp.sum(counts == 2)
    # Good and Turing's estimate of the expected count of all the lone values together is 2 * twice.
    is_heavy = 2 * twice > _SCATTER_RATIO * jnp.sum(expected, where=counts == 1) + _SCATTER_MARGIN
    return is_heavy & (once > counts.sum() / _SAMPLES_PER_LONE) & (once < _LONE_PER_PAIR * twice)
