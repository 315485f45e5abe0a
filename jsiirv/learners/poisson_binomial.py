"""Learning a sum of 0/1 terms."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv import _input
from jsiirv._input import nan_unless
from jsiirv._xla.fusion import cpu_barrier
from jsiirv.histogram import Histogram
from jsiirv.laws.combinators.mixture import Mixture
from jsiirv.laws.comparing import masses_at, not_negative
from jsiirv.laws.families.floored_poisson import FlooredPoisson
from jsiirv.laws.families.poisson import TranslatedPoisson, translated_poisson
from jsiirv.learners.base import Fit, Learner, halves
from jsiirv.learners.bounds import possible_range
from jsiirv.learners.order_statistics import packed
from jsiirv.learners.smoothing.chances import fit_chances, group_sizes
from jsiirv.learners.smoothing.core import core_of
from jsiirv.numerics.floats import as_float
from jsiirv.selection.rules import MinimumDistance, choose
from jsiirv.selection.scores import score_on_cells
from jsiirv.status import Status
from jsiirv.sums.assembling import check_terms
from jsiirv.sums.building import poisson_binomial

_FAMILIES = ("the histogram", "a translated Poisson law")
# A sample this near the median is never a stray: a sum of rare events may put one there when most others are equal.
_SLACK = 16


def _poisson(data: Histogram) -> TranslatedPoisson:
    core = core_of(data, _SLACK)
    # Fitted about 0 and then moved, so that a large mean loses no digit.
    law = translated_poisson(core.shift, core.variance)
    return dataclasses.replace(law, least=law.least + core.median)


@dataclasses.dataclass(frozen=True)
class PoissonBinomial(Learner):
    """Learn a sum of any number of independent 0/1 terms.

    From Daskalakis, Diakonikolas and Servedio, "Learning Poisson Binomial Distributions". The candidates are the
    histogram and the translated Poisson law with the samples' mean and variance. Half of the samples make them,
    the other half pick one, and the winner is fitted again to all. It needs about `1 / eps**3` samples. Where the
    variance exceeds the mean, that law starts below 0; unless a sample is negative, its mass there moves to 0.

    With `terms`, the samples must lie in 0..terms, and the result is itself a sum of that many 0/1 terms, with the
    mean of the samples that are not far outliers. It starts from their first three moments, and its probabilities are
    then fitted to their characteristic function. Many sets of probabilities give nearly one law, so they say
    little about the true ones.

    Args:
        terms: the number of terms, a plain integer from 1 up; by default unknown.

    Raises:
        ValueError: if `terms` is below 1, or more than a sum may have in this precision.

    Example:
        >>> import jsiirv as js
        >>> fit = js.learn(js.histogram(range(4), [125, 375, 375, 125]), js.learners.PoissonBinomial(terms=3))
        >>> print(fit.law.support()[1], f"{fit.law.pmf(3):.3f}")
        3 0.125
    """

    terms: int | None = None

    def __post_init__(self) -> None:
        if self.terms is not None:
            self._settle(terms=_input.as_size("terms", self.terms))
            check_terms(self.terms)

    def domain(self) -> tuple[int | None, int | None]:
        return (None, None) if self.terms is None else (0, self.terms)

    def fit_histogram(self, key: Array, data: Histogram) -> Fit:
        if self.terms is not None:
            sizes = group_sizes(self.terms)
            # Empty cells among the others would change how the sums over cells round, and the search magnifies that.
            core = core_of(packed(data), _SLACK)
            logits = fit_chances(core, sizes)
            parameters = {"p": jax.nn.sigmoid(logits), "counts": jnp.asarray(sizes)}
            return Fit(poisson_binomial(logits=logits, counts=sizes), jnp.asarray(Status.OK), parameters=parameters)
        training, held_out = halves(key, data)
        seen, rival = training.law().member_form(), _poisson(training)
        masses = nan_unless(rival.member_is_valid(), cpu_barrier(masses_at(rival, seen)))
        elsewhere = jnp.stack([0, not_negative(jnp.sum(seen.masses - masses))])
        scores = score_on_cells(jnp.stack([seen.masses, masses]), held_out.law().probs, elsewhere)
        index, status = choose(MinimumDistance(), scores)
        poisson = _poisson(data)
        # Data far wider than any such sum have no translated Poisson law, and a NaN would spoil the mixture.
        index *= poisson.member_is_valid()
        poisson = dataclasses.replace(poisson, fraction=jnp.nan_to_num(poisson.fraction))
        low, _ = possible_range(data, *self.domain())
        law = Mixture.of(as_float(jnp.arange(2) == index), (data.law(), FlooredPoisson.of(poisson, low)))
        moments = poisson.member_moments()
        parameters = {"mean": moments.mean(), "rate": moments.variance, "shift": poisson.least}
        return Fit(law, status, choice=index, families=_FAMILIES, parameters=parameters)
