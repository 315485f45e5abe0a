"""The default learner."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv._chunks import sum_in_blocks
from jsiirv._xla.dividing import normalised
from jsiirv._xla.fusion import repeat_while
from jsiirv.histogram import Histogram
from jsiirv.laws.combinators.mixture import Mixture
from jsiirv.laws.families.atoms import Atoms
from jsiirv.laws.families.curve import Curve
from jsiirv.learners.base import LARGEST_K, Fit, Learner, longest_stride
from jsiirv.learners.bounds import possible_range
from jsiirv.learners.smoothing.core import core_of
from jsiirv.learners.smoothing.hermite import fit_hermite
from jsiirv.learners.smoothing.segments import fit_segments
from jsiirv.learners.smoothing.stride import find_comb
from jsiirv.numerics.floats import as_float
from jsiirv.status import Status

_FAMILIES = ("a normal curve", "a normal curve with corrections", "a free-form curve", "the histogram")
_NORMAL, _CORRECTED, _FREE_FORM, _HISTOGRAM = range(len(_FAMILIES))
_LONGEST_BY_DEFAULT = 12
# Floors that keep a quotient finite in float32. The second leaves room for a numerator as large as any count.
_TINY, _TINY_UNDER_A_COUNT = 1e-30, 1e-20

# Scores are log likelihoods, in nats. A number that is called tuned has no derivation: it was tuned on the sums of
# benchmarks/accuracy.py.

# The normal curve's mean and variance.
_NORMAL_FREEDOM = 2
# The free form must lead the normal curve by this much, and by this much more for each degree of freedom. Tuned.
_LEAD, _LEAD_PER_FREEDOM = 2.5, 1.7
# About the most that a lone sample adds to that lead, so that one far sample cannot decide it. Tuned.
_MOST_PER_SAMPLE = 4.0
# An error of t in total variation costs about this times t**2 for each sample. The factor is at least 2, by Pinsker's
# inequality, and is pi for a small shift of a normal law.
_COST_OF_ERROR = 3

# A spike holds over this many times the count that the curve expects. Tuned.
_SPIKE_RATIO = 1.5
# By Chernoff's bound, samples of the curve itself show a spike with probability at most exp(-this): 1 in 400.
_SPIKE_EVIDENCE = 6.0
# Setting spikes aside may uncover smaller ones. Each pass costs a whole fit.
_MOST_PASSES = 3

# The histogram's possible weights are 0 and those with these log odds, which run from 0.007 to 0.9999.
_LOG_ODDS = np.linspace(-5, 9, 15)
# The log prior of the weight 0 over each of the others, and its growth with the log of the number of cells. Tuned.
_PRIOR_OF_NONE, _PRIOR_PER_LOG_CELLS = 0.5, 0.7
# Above this weight the curve is dropped, which moves the fit by less than 0.01 in total variation.
_NEARLY_ALL = 0.99

# Rules of thumb for scattered atoms. Over one sample in this many is lone, since a few lone values in the tails of
# dense data say nothing of the rest.
_SAMPLES_PER_LONE = 20
# Fewer values are lone than this for each that is seen twice. A lone value's expected count is then over 1/2.
_LONE_PER_PAIR = 4
# The lone values outweigh the curve by this factor, and by this many samples more, which takes at least four pairs.
_SCATTER_RATIO, _SCATTER_MARGIN = 4, 6


class _Smooth(NamedTuple):
    curve: Curve
    expected: Array  # The count that it predicts in each cell.
    freedom: Array  # Its degrees of freedom.
    family: Array  # An index into `_FAMILIES`.


class _Refit(NamedTuple):
    passes: Array
    found_spikes: Array
    smooth: _Smooth
    counts: Array  # Without the spikes found so far.


@dataclasses.dataclass(frozen=True)
class Auto(Learner):
    """The most accurate learner here, with nothing to tune.

    It finds the stride, below `k` or up to 12, and fits two curves on that lattice: a normal one with Hermite
    corrections, and a free-form one. It keeps the better by penalised likelihood, and blends in as much of the
    histogram as predicts left-out samples best. Outliers and spikes stay as atoms. So on a sum its error is near
    that of a fit with a few parameters, however many terms there are, and on any law it tends to 0.

    The result mixes a curve of 130 pieces with the histogram. It has no mass far beyond the samples, and none
    below 0 unless a sample is negative.

    Args:
        k: each term lies on k consecutive values. A plain integer from 1 to 64. By default strides up to 12 are tried.

    Raises:
        ValueError: if `k` is out of range.

    Example:
        >>> import jax, jsiirv as js
        >>> target = js.siirv([[0.5, 0, 0, 0.5], [0.8, 0.2, 0, 0]], counts=[100_000, 1])
        >>> fit = js.learn(target.sample(jax.random.key(0), 10_000))
        >>> print(fit.stride, js.tv(fit.law, target) < 0.03)
        3 True
    """

    k: int | None = None

    def __post_init__(self) -> None:
        self._settle(k=None if self.k is None else _input.as_size("k", self.k, most=LARGEST_K))

    def fit_histogram(self, key: Array, data: Histogram) -> Fit:
        longest = _LONGEST_BY_DEFAULT if self.k is None else longest_stride(self.k)
        smooth, kept = _without_spikes(data, longest)
        weight = jnp.where(_is_scattered(data.counts, smooth.expected), 1, _histogram_weight(as_float(kept), smooth))
        atoms = as_float(data.counts - kept) + weight * as_float(kept)
        weights = jnp.stack([(1 - weight) * as_float(kept.sum()), atoms.sum()])
        atoms = jnp.where(weights[1] > 0, atoms, as_float(data.counts))
        curve = smooth.curve.within(*possible_range(data, *self.domain()))
        law = Mixture.of(normalised(weights), (curve, Atoms(data.values, normalised(atoms))))
        family = jnp.where(weights[1] > weights[0], _HISTOGRAM, smooth.family)
        return Fit(law, jnp.asarray(Status.OK), curve.stride, family, _FAMILIES)


# Jitted, so that finding its shapes and running it share one trace.
@functools.partial(jax.jit, static_argnums=1)
def _best_curve(data: Histogram, longest: int) -> _Smooth:
    """The normal curve or the free-form one, whichever has the higher penalised likelihood."""
    core = core_of(data, longest)
    comb = find_comb(data, core.median, longest)
    counts, total = as_float(data.counts), comb.counts.sum()
    shares = comb.counts / total
    normal, corrections = fit_hermite(core, comb, shares)
    free, freedom = fit_segments(data, comb, shares)
    curves = jax.tree.map(lambda *pair: jnp.stack(pair), normal, free.padded(len(normal.masses)))
    of_normal, of_free = total * jax.vmap(lambda curve: curve.member_pmf(data.values))(curves)
    log_ratio = jnp.log(jnp.where(core.counts > 0, of_free * total / (of_normal * core.total + _TINY), 1))
    lead = jnp.sum(core.counts * jnp.minimum(log_ratio, _MOST_PER_SAMPLE + jnp.log1p(counts) ** 2))
    # The normal curve leaves the strays as atoms. It is charged as for an error as large as their share.
    strays = jnp.sum(counts - core.counts)
    lead += _COST_OF_ERROR * strays**2 / total
    is_free = lead + _NORMAL_FREEDOM + corrections > _LEAD + _LEAD_PER_FREEDOM * freedom
    return _Smooth(
        curve=jax.tree.map(lambda pair: jnp.where(is_free, pair[1], pair[0]), curves),
        expected=jnp.where(is_free, of_free, of_normal * (core.counts > 0)),
        freedom=jnp.where(is_free, freedom, _NORMAL_FREEDOM + corrections) + jnp.sum(comb.counts > 0) - 1,
        family=jnp.where(is_free, _FREE_FORM, jnp.where(jnp.round(corrections) > 0, _CORRECTED, _NORMAL)),
    )


def _without_spikes(data: Histogram, longest: int) -> tuple[_Smooth, Array]:
    """The best curve, and the counts that it stands for, once those that it cannot explain are set aside."""

    def refit(state: _Refit) -> _Refit:
        counts = state.counts
        smooth = _best_curve(Histogram(data.values, counts), longest)
        seen, total, expected = as_float(counts), as_float(counts.sum()), jnp.maximum(smooth.expected, _TINY)
        # A count this high has probability at most exp(-surprise). Each cell gets its share of the risk.
        surprise = seen * jnp.log(jnp.maximum(seen, 1) / expected) - (seen - expected)
        is_spike = (seen > _SPIKE_RATIO * expected) & (surprise > jnp.log(total / expected) + _SPIKE_EVIDENCE)
        removed = jnp.where(is_spike | (smooth.expected == 0), counts - jnp.round(expected).astype(counts.dtype), 0)
        # If most samples are in spikes, none is set aside: the histogram will get the weight anyway.
        removed *= removed.sum() <= counts.sum() // 2
        smooth = smooth._replace(expected=smooth.expected * (1 - as_float(removed.sum()) / total))
        return _Refit(state.passes + 1, removed.any(), smooth, counts - removed)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: _best_curve(data, longest)))
    start = _Refit(jnp.int32(0), jnp.asarray(True), blank, data.counts)
    # Where no spike was found, another pass gives the same fit.
    last = repeat_while(lambda state: state.found_spikes & (state.passes < _MOST_PASSES), refit, start)
    return last.smooth, last.counts


def _histogram_weight(counts: Array, smooth: _Smooth) -> Array:
    """The posterior mean of the histogram's weight, by how well each blend predicts every sample from the others."""
    total = counts.sum()
    # As in Akaike's criterion, a fit without a sample gives it about freedom / total nats less.
    by_curve = smooth.expected * jnp.exp(-smooth.freedom / total)
    by_histogram = (counts - 1) * total / jnp.maximum(total - 1, 1)
    weights = as_float(jnp.asarray(np.append(0, 1 / (1 + np.exp(-_LOG_ODDS)))))
    gap = jnp.where(counts > 0, by_histogram / jnp.maximum(by_curve, _TINY_UNDER_A_COUNT) - 1, 0)
    prior = _PRIOR_OF_NONE + _PRIOR_PER_LOG_CELLS * jnp.log(jnp.sum(counts > 0))
    gains = sum_in_blocks(lambda counts, gap: jnp.sum(counts * jnp.log1p(weights[1:, None] * gap), axis=1), counts, gap)
    chances = jax.nn.softmax(jnp.append(prior, gains))
    weight = jnp.sum(chances * weights)
    # The curve stands alone if that is likelier than all the blends together.
    return jnp.select([chances[0] > 0.5, weight > _NEARLY_ALL], [0.0, 1.0], weight)


def _is_scattered(counts: Array, expected: Array) -> Array:
    """Whether even the values seen once are atoms: by Good and Turing's estimate, far heavier than the curve says.

    Likelihood would still keep the curve for the atoms not yet seen, but in total variation that mass is wasted.
    """
    once, twice = jnp.sum(counts == 1), jnp.sum(counts == 2)
    # Good and Turing's estimate of the expected count of all the lone values together is 2 * twice.
    is_heavy = 2 * twice > _SCATTER_RATIO * jnp.sum(expected, where=counts == 1) + _SCATTER_MARGIN
    return is_heavy & (once > counts.sum() // _SAMPLES_PER_LONE) & (once < _LONE_PER_PAIR * twice)
