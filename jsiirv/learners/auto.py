"""The default learner."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _input
from jsiirv._chunks import sum_in_blocks
from jsiirv.histogram import Histogram
from jsiirv.laws.combinators.mixture import Mixture
from jsiirv.laws.families.atoms import Atoms
from jsiirv.laws.families.curve import Curve
from jsiirv.learners.base import LARGEST_K, Fit, Learner
from jsiirv.learners.bounds import possible_range
from jsiirv.learners.smoothing.core import core_of
from jsiirv.learners.smoothing.hermite import fit_hermite
from jsiirv.learners.smoothing.segments import fit_segments
from jsiirv.learners.smoothing.stride import find_comb
from jsiirv.numerics.floats import as_float
from jsiirv.status import Status

_FAMILIES = ("a normal curve", "a normal curve with corrections", "a free-form curve", "the histogram")
_LONGEST_BY_DEFAULT = 12
# In nats: about the most that a lone sample counts against the normal curve; the lead that the free form needs to
# win; and what each of its degrees of freedom adds to that.
_MOST_PER_SAMPLE, _LEAD, _LEAD_PER_FREEDOM = 4.0, 2.5, 1.7
# The histogram's possible weights are 0 and these log odds. The prior favours 0, and more so if it has many cells.
_LOG_ODDS, _PRIOR_OF_NONE, _PRIOR_PER_LOG_CELLS = np.linspace(-5, 9, 15), 0.5, 0.7
# Chance gives a sample one spike in about exp(_SPIKE) tries.
_SPIKE = 6.0
_MOST_PASSES = 3


class _Smooth(NamedTuple):
    curve: Curve
    expected: Array  # The count that it predicts in each cell.
    freedom: Array
    family: Array


@dataclasses.dataclass(frozen=True)
class Auto(Learner):
    """The most accurate learner here, with nothing to tune.

    It finds the stride, below `k` or up to 12, and fits two curves on that lattice: a normal one with Hermite
    corrections, and a free-form one. It keeps the better by penalised likelihood, and blends in as much of the
    histogram as predicts left-out samples best. Outliers and spikes stay as atoms. So on a sum its error is near
    that of a fit with a few parameters, however many terms there are, and on any law it tends to 0.

    The result mixes a curve of 130 pieces with the histogram. It has no mass far beyond the samples, and none
    below 0 unless a sample is negative.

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
        longest = _LONGEST_BY_DEFAULT if self.k is None else max(self.k - 1, 1)
        smooth, kept = _without_spikes(data, longest)
        weight = jnp.where(_is_scattered(data.counts, smooth.expected), 1, _histogram_weight(as_float(kept), smooth))
        atoms = as_float(data.counts - kept) + weight * as_float(kept)
        weights = jnp.stack([(1 - weight) * as_float(kept.sum()), atoms.sum()])
        atoms = jnp.where(weights[1] > 0, atoms, as_float(data.counts))
        curve = smooth.curve.within(*possible_range(data, *self.domain()))
        law = Mixture.of(weights / weights.sum(), (curve, Atoms(data.values, atoms / atoms.sum())))
        family = jnp.where(weights[1] > weights[0], len(_FAMILIES) - 1, smooth.family)
        return Fit(law, jnp.asarray(Status.OK), curve.stride, family, _FAMILIES)


# Jitted, so that finding its shapes and running it share one trace.
@functools.partial(jax.jit, static_argnums=1)
def _best_curve(data: Histogram, longest: int) -> _Smooth:
    core = core_of(data, longest)
    comb = find_comb(data, core.median, longest)
    counts, total = as_float(data.counts), comb.counts.sum()
    normal, corrections = fit_hermite(core, comb, comb.counts / total)
    free, freedom = fit_segments(data, comb, comb.counts / total)
    curves = jax.tree.map(lambda *pair: jnp.stack(pair), normal, free.padded(len(normal.masses)))
    of_normal, of_free = total * jax.vmap(lambda curve: curve.member_pmf(data.values))(curves)
    ratio = jnp.log(jnp.where(core.counts > 0, of_free * total / (of_normal * core.total + 1e-30), 1))
    # Strays would stay as atoms, at the cost in likelihood of a smooth error as large as their mass.
    strays = jnp.sum(counts - core.counts)
    lead = jnp.sum(core.counts * jnp.minimum(ratio, _MOST_PER_SAMPLE + jnp.log1p(counts) ** 2)) + 3 * strays**2 / total
    is_free = lead + 2 + corrections > _LEAD + _LEAD_PER_FREEDOM * freedom
    return _Smooth(
        jax.tree.map(lambda pair: jnp.where(is_free, pair[1], pair[0]), curves),
        jnp.where(is_free, of_free, of_normal * (core.counts > 0)),
        jnp.where(is_free, freedom, 2 + corrections) + jnp.sum(comb.counts > 0) - 1,
        jnp.where(is_free, 2, corrections > 0.5),
    )


def _without_spikes(data: Histogram, longest: int) -> tuple[_Smooth, Array]:
    """The best curve, and the counts that it stands for, once those that it cannot explain are set aside."""

    def refit(state: tuple[Array, Array, _Smooth, Array]) -> tuple[Array, Array, _Smooth, Array]:
        passes, _, _, counts = state
        smooth = _best_curve(Histogram(data.values, counts), longest)
        seen, total, expected = as_float(counts), as_float(counts.sum()), jnp.maximum(smooth.expected, 1e-30)
        deviance = seen * jnp.log(jnp.maximum(seen, 1) / expected) - (seen - expected)
        spike = (seen > 1.5 * expected) & (deviance > jnp.log(total / expected) + _SPIKE) | (smooth.expected == 0)
        # Where much is unexplained, the histogram will take over anyway.
        removed = jnp.where(spike, counts - jnp.round(expected).astype(counts.dtype), 0)
        removed *= removed.sum() <= counts.sum() // 2
        smooth = smooth._replace(expected=smooth.expected * (1 - as_float(removed.sum()) / total))
        return passes + 1, removed.any(), smooth, counts - removed

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: _best_curve(data, longest)))
    start = (jnp.int32(0), jnp.asarray(True), blank, data.counts)
    return lax.while_loop(lambda state: state[1] & (state[0] < _MOST_PASSES), refit, start)[2:]


def _histogram_weight(counts: Array, smooth: _Smooth) -> Array:
    """Its posterior mean, by how well each blend predicts every sample from the others."""
    total = counts.sum()
    # Left out, a sample would have moved the curve away from itself by about this much.
    by_curve = smooth.expected * jnp.exp(-smooth.freedom / total)
    by_histogram = (counts - 1) * total / jnp.maximum(total - 1, 1)
    weights = as_float(jnp.asarray(np.append(0, 1 / (1 + np.exp(-_LOG_ODDS)))))
    gap = jnp.where(counts > 0, by_histogram / jnp.maximum(by_curve, 1e-20) - 1, 0)
    prior = _PRIOR_OF_NONE + _PRIOR_PER_LOG_CELLS * jnp.log(jnp.sum(counts > 0))
    gains = sum_in_blocks(lambda counts, gap: jnp.sum(counts * jnp.log1p(weights[1:, None] * gap), axis=1), counts, gap)
    chances = jax.nn.softmax(jnp.append(prior, gains))
    # Near either end the other part could gain next to nothing, so the result is one family alone.
    weight = jnp.sum(chances * weights)
    return jnp.select([chances[0] > 0.5, weight > 0.99], [0.0, 1.0], weight)


def _is_scattered(counts: Array, expected: Array) -> Array:
    """Whether even the values seen once are atoms: by Good and Turing's estimate, far heavier than the curve says.

    Likelihood would still keep the curve for the atoms not yet seen, but in total variation that mass is wasted.
    """
    once, twice = jnp.sum(counts == 1), jnp.sum(counts == 2)
    # A few lone values in the tails of dense data say nothing of the rest.
    sparse = once > counts.sum() // 20
    return sparse & (twice >= 3) & (4 * twice > once) & (2 * twice > 4 * jnp.sum(expected, where=counts == 1) + 6)
