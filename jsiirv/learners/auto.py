"""The default learner."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv import _input
from jsiirv._programs import kernel
from jsiirv._staging import is_settled
from jsiirv._xla.dividing import normalised
from jsiirv._xla.fusion import repeat_while
from jsiirv.histogram import Histogram, in_bucket
from jsiirv.laws.combinators.mixture import Mixture
from jsiirv.laws.families.atoms import Atoms
from jsiirv.learners.base import LARGEST_K, Fit, Learner, fit_one, longest_stride
from jsiirv.learners.bounds import possible_range
from jsiirv.learners.smoothing.blending import histogram_weight, in_spikes
from jsiirv.learners.smoothing.candidates import FAMILY_NAMES, Family
from jsiirv.learners.smoothing.curve import Smooth, smooth_fit
from jsiirv.learners.smoothing.floor import floor_law
from jsiirv.numerics.floats import as_float
from jsiirv.status import Status

_LONGEST_BY_DEFAULT = 64
# Setting spikes aside may uncover smaller ones. Each pass costs a whole fit.
_MOST_PASSES = 3
# With more than this share of the samples in spikes, the histogram will get the weight anyway. Then only a spike that
# holds that share alone is set aside, as that of inflated zeros may hide a lattice.
_MOST_IN_SPIKES = 0.8
# The floor weighs as much as this many samples.
_FLOOR = 0.1
# One fit to so few cells takes milliseconds even if it is not optimised, and optimising it would take seconds.
_MOST_LIGHT_CELLS = 2**12


class _Refit(NamedTuple):
    passes: Array
    found_spikes: Array
    smooth: Smooth
    counts: Array  # Without the spikes found so far.


@dataclasses.dataclass(frozen=True)
class Auto(Learner):
    """The most accurate learner here, with nothing to tune.

    It finds the stride, and fits several curves on that lattice: a normal one; the Poisson, binomial and negative
    binomial laws; and free-form ones. It averages them by penalised likelihood, and blends in as much of the histogram
    as predicts left-out samples best. Outliers and spikes stay as atoms. So on a sum its error is near that of a fit
    with a few parameters, however many terms there are, and on any law it tends to 0.

    The result mixes the curve, the histogram, and a floor that weighs a tenth of one sample. The floor has mass on
    every value in `low..high`, so `logpmf` is finite there. `fit.shares` says how much of each family the fit holds.

    Args:
        k: each term lies on k consecutive values, so the stride is below k. A plain integer from 1 to 64. By default
            strides up to 64 are tried.
        low: the least possible value, a plain integer. By default it is 0, unless a sample is negative.
        high: the greatest possible value, a plain integer. By default there is none.

    Raises:
        ValueError: if `k` is out of range, or `low` is above `high`.

    Example:
        >>> import jax, jsiirv as js
        >>> target = js.siirv([[0.5, 0, 0, 0.5], [0.8, 0.2, 0, 0]], counts=[100_000, 1])
        >>> fit = js.learn(target.sample(jax.random.key(0), 10_000))
        >>> print(fit.stride, js.tv(fit.law, target) < 0.03)
        3 True
    """

    k: int | None = None
    low: int | None = dataclasses.field(default=None, kw_only=True)
    high: int | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        low, high = _input.as_domain(self.low, self.high)
        self._settle(k=None if self.k is None else _input.as_size("k", self.k, most=LARGEST_K), low=low, high=high)

    def domain(self) -> tuple[int | None, int | None]:
        return self.low, self.high

    def _fit_batch(self, key: Array, data: Histogram) -> Fit:
        is_small = not data.batch_shape and data.counts.size <= _MOST_LIGHT_CELLS
        if is_small and is_settled(self) and _input.is_plain_call():
            return _light_fit(self, key, in_bucket(data))
        return super()._fit_batch(key, data)

    def fit_histogram(self, key: Array, data: Histogram) -> Fit:
        longest = _LONGEST_BY_DEFAULT if self.k is None else longest_stride(self.k)
        bounds = possible_range(data, *self.domain())
        smooth = _without_spikes(data, *bounds, longest, self.high is not None)
        kept = as_float(smooth.counts)
        spikes = as_float(jnp.sum(data.counts > smooth.counts + 1))
        weight = histogram_weight(kept, smooth.expected, smooth.freedom, spikes)
        atoms = as_float(data.counts - smooth.counts) + weight * kept
        weights = normalised(jnp.stack([(1 - weight) * kept.sum(), atoms.sum(), _FLOOR]))
        atoms = jnp.where(weights[1] > 0, atoms, as_float(data.counts))
        floor = floor_law(data, smooth.ends, smooth.scales, *bounds)
        law = Mixture.of(weights, (smooth.curve, Atoms(data.values, normalised(atoms)), floor))
        shares = normalised((weights[0] * smooth.shares).at[Family.HISTOGRAM].set(weights[1]))
        status, stride = jnp.asarray(Status.OK), smooth.curve.stride
        return Fit(law, status, stride, jnp.argmax(shares), FAMILY_NAMES, smooth.parameters, shares)


@kernel(is_light=True)
def _light_fit(learner: Auto, key: Array, data: Histogram) -> Fit:
    return fit_one(learner, key, data)


def _without_spikes(data: Histogram, low: Array, high: Array, longest: int, has_high: bool) -> Smooth:
    """The curve for the samples that are left once those that it cannot explain are set aside."""

    def refit(state: _Refit) -> _Refit:
        smooth = smooth_fit(dataclasses.replace(data, counts=state.counts), low, high, longest, has_high)
        may_hide = (smooth.shares[Family.FREE_FORM] > 0.5) & (smooth.curve.stride == 1)
        spikes, total = in_spikes(data.values, smooth.counts, smooth.expected, may_hide), as_float(smooth.counts.sum())
        is_main = as_float(spikes) > _MOST_IN_SPIKES * total
        spikes *= ((as_float(spikes.sum()) <= _MOST_IN_SPIKES * total) | is_main) & (state.passes + 1 < _MOST_PASSES)
        # The next fit needs at least one sample.
        spikes *= spikes.sum() < smooth.counts.sum()
        return _Refit(state.passes + 1, spikes.any(), smooth, state.counts - spikes)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: smooth_fit(data, low, high, longest, has_high)))
    start = _Refit(jnp.int32(0), jnp.asarray(True), blank, data.counts)
    # Where no spike was found, another pass gives the same fit.
    return repeat_while(lambda state: state.found_spikes, refit, start).smooth
