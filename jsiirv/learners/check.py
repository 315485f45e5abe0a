"""Testing a fit against its own data."""

import dataclasses
import functools
import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jsiirv import _input, _precision
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._programs import kernel
from jsiirv._trees import is_own, map_batch, member_of, pytree, reshape_batch
from jsiirv._xla.dividing import share
from jsiirv._xla.fusion import any_member
from jsiirv._xla.indexing import rank
from jsiirv.distances import kolmogorov, tv
from jsiirv.histogram import Histogram, as_histogram
from jsiirv.laws.families.flat import Flat
from jsiirv.laws.law import Law
from jsiirv.learners.base import AnyLearner, Fit, Fitter, Learner, as_learner, fitter, histogram_shapes, with_status
from jsiirv.learners.learn import learn
from jsiirv.learners.on_host import OnHost, host_step, require_host
from jsiirv.numerics.floats import as_float, distance
from jsiirv.sampling import Drawer, Sampling, count_points, plan_sampling, trimmed
from jsiirv.simulation.run import Run
from jsiirv.simulation.workers import Workers
from jsiirv.status import Status

# A traced histogram does not reveal its sample size. A draw from its fit gets `_ROOM` cells for each of the
# histogram's own, and for `_SPARE_CELLS` more.
_ROOM, _SPARE_CELLS = 16, 16
_MOST_DRAWS = 2**20
# Distances within this many machine epsilons count as equal, so that rounding breaks no tie.
_TIE = 8


@pytree
class FitCheck:
    """The `fit`, the `pvalue` of the data under it, and upper confidence bounds on its distance from the truth.

    Each bound holds with probability `confidence`, for any true law and any learner.

    Attributes:
        fit: the `Fit`, with the batch shape `[...]` of the data. One that could not be checked has a status other than
            `OK`.
        pvalue: `[...]`. It is small if the learner's family does not explain the data.
        bound: `[...]`, the bound on the Kolmogorov distance.
        tv_bound: `[...]`, the bound on total variation. It is near 1 unless most values repeat.
        confidence: `[...]`, as given to `check_fit`.
        distance: "Kolmogorov", the name of the distance that `bound` is on.

    Example:
        >>> import jax, jsiirv as js
        >>> data = js.histogram([0, 1], [900, 100])
        >>> check = js.check_fit(jax.random.key(0), lambda key, data: js.table([0.5, 0.5]), data, draws=99)
        >>> print(f"{check.bound:.2f} {check.tv_bound:.2f}")
        0.44 0.57
    """

    fit: Fit
    pvalue: Array
    bound: Array
    tv_bound: Array
    confidence: Array

    distance: ClassVar[str] = "Kolmogorov"

    def __repr__(self) -> str:
        if not _input.can_show(self, self.pvalue.shape):
            return f"FitCheck(batch {self.pvalue.shape})"
        if self.fit.status:
            return f"FitCheck({self.fit!r})"
        return (
            f"FitCheck(p = {self.pvalue:.3g}; with {100 * self.confidence:.4g}% confidence the {self.distance} "
            f"distance is at most {self.bound:.3g}, and total variation at most {self.tv_bound:.3g})"
        )


def check_fit(
    key: Array, learner: AnyLearner, data: ArrayLike | Histogram, *, draws: int = 999, confidence: float = 0.95
) -> FitCheck:
    """Fit `data`, and ask if they are farther from the fit than `draws` samples of the fit are from their own refits.

    Farther means in the Kolmogorov distance or in total variation, whichever is the more unusual: the first sees a
    wrong shape, the second a wrong lattice. The p-value is at least `1 / (draws + 1)`. It is calibrated for a
    learner that fits a few parameters. For `Monotone` and `Unimodal` the draws are from the flat law on about the
    fit's range, the least favourable one, so it is conservative. A learner that can follow any data is seldom rejected.

    Args:
        key: one random key.
        learner: an object from `js.learners`, or a pure function `(key, histogram) -> law or Fit` that JAX can trace.
        data: integer samples `[..., samples]`, or a `Histogram` with batch shape `[...]`.
        draws: how many samples of the fit to refit, a plain integer from 1 to 2**20; by default 999.
        confidence: that of the bounds, a plain number strictly between 0 and 1; by default 0.95.

    Returns:
        A `FitCheck` with batch shape `[...]`.

    Raises:
        ValueError: if `draws` or `confidence` is out of range, or where `learn` would.

    Example:
        >>> import jax, jsiirv as js
        >>> data = js.histogram([0, 1], [900, 100])
        >>> check = js.check_fit(jax.random.key(0), lambda key, data: js.table([0.5, 0.5]), data, draws=99)
        >>> print(check.pvalue < 0.02)
        True
    """
    key, learner, histogram = _input.as_key(key), as_learner(learner), as_histogram("data", data)
    draws, confidence = _input.as_size("draws", draws, most=_MOST_DRAWS), _input.as_fraction("confidence", confidence)
    fit_key, draw_key = jax.random.split(key)
    fit = learn(histogram, learner, key=fit_key)
    law = fit.law
    if isinstance(learner, Learner) and learner.fits_a_shape:
        law = _flat_laws(law, histogram.total, learner.domain())
    room = _ROOM * (histogram.counts.shape[-1] + _SPARE_CELLS)
    routes = _routes(_tabled_if_bounded(law, learner, room), _most_samples(data, histogram), room)
    sources, samplings = zip(*routes, strict=True)
    study, host = _Refits(draw_key, histogram.total, sources, samplings), None
    if isinstance(learner, OnHost):
        require_host(jax.random.fold_in(key, 0))
        host = host_step(learner, lambda _: Partial(_from_own_fit), None, histogram_shapes(samplings[0].cells))
    else:
        are_gapless = all(sampling.is_gapless for sampling in samplings)
        study = dataclasses.replace(study, fit=fitter(learner, key, samplings[0].cells, are_gapless=are_gapless))
    refits = Run(study, math.prod(histogram.batch_shape), draws, Workers(), host).results()
    distances, pvalue = _pvalues(fit.law, histogram, refits, draws)
    return FitCheck(_marked(fit, pvalue), pvalue, *_bounds(distances, histogram, confidence, 1 - confidence))


def _most_samples(given: ArrayLike | Histogram, data: Histogram) -> int | None:
    """The largest sample size in the batch, if it is known before the program runs."""
    if not isinstance(given, Histogram):
        return _input.as_numbers("data", given).shape[-1]
    with _input.kept_concrete(data):
        return None if _input.is_traced(data) else int(np.max(jax.device_get(data.total), initial=1))


def _tabled_if_bounded(law: Law, learner: AnyLearner, room: int) -> Law:
    """A traced fit does not reveal its width either. But a built-in learner's lies within the learner's domain."""
    low, high = learner.domain() if isinstance(learner, Learner) and is_own(learner) else (None, None)
    if low is None or high is None or high - low >= room or not _input.is_traced(law) or count_points(law) is not None:
        return law
    return law.table(high - low + 1)


class _Route(NamedTuple):
    source: Law
    sampling: Sampling


def _routes(law: Law, samples: int | None, room: int) -> list[_Route]:
    """One way to draw from `law`; or one for up to `room` samples and one for more, if no single way is sure to do."""
    if samples is None and count_points(law) is None:
        table = law.table(room)
        return [_Route(law, plan_sampling(law, room)), _Route(table, plan_sampling(table, _precision.largest_count()))]
    most = samples or _precision.largest_count()
    source = trimmed(law, most)
    return [_Route(source, plan_sampling(source, most))]


@kernel(2)
def _flat_laws(fits: Law, samples: Array, domain: tuple[int | None, int | None]) -> Flat:
    return map_batch(functools.partial(_flat_law, domain=domain), (fits, samples.shape), (samples, samples.shape))


def _flat_law(fit: Law, samples: Array, domain: tuple[int | None, int | None]) -> Flat:
    """The flat law on the fit's range, widened at each end by the mean gap between samples.

    Without that its draws would span less than the data do, and so lie nearer to their own fits.
    """
    (low, high), largest = fit.member_ends(), _precision.largest_value()
    least, most = (
        jnp.asarray(end if end is not None else limit) for end, limit in zip(domain, (-largest, largest), strict=True)
    )
    gap = distance(high, low) // jnp.maximum(samples - 1, 1).astype(_precision.word_type())
    below, above = (jnp.minimum(gap, room).astype(low.dtype) for room in (distance(low, least), distance(most, high)))
    return Flat.of(jnp.stack([low - below, high + above + 1]), nan_unless(fit.member_is_valid(), jnp.ones(1)))


def _distances(law: Law, data: Histogram) -> Array:
    return jnp.stack([metric(law.tabulated(), data.law()) for metric in (kolmogorov, tv)])


@pytree
class _Refits:
    """A study whose members are the fits, and whose trials draw from one, fit the draw, and measure their distances."""

    key: Array
    totals: Array  # The sample sizes, with the batch shape of the data.
    sources: tuple[Law, ...]
    samplings: tuple[Sampling, ...]
    fit: Fitter | None = None  # None if the host fits the draws.

    def prepared(self, member: Array) -> tuple[Array, Array, list[Drawer]]:
        keys = jax.random.split(self.key, self.totals.shape) if self.totals.shape else self.key
        key, total, sources = member_of((keys, self.totals, self.sources), self.totals.shape, member)
        drawers = [
            dataclasses.replace(sampling, samples=jnp.maximum(total, 0)).drawer(source.tabulated())
            for source, sampling in zip(sources, self.samplings, strict=True)
        ]
        return key, total > self.samplings[0].samples, drawers

    def trial(self, prepared: tuple[Array, Array, list[Drawer]], index: Array) -> object:
        key, is_large, drawers = prepared
        draw_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
        drawn = drawers[0](draw_key) if len(drawers) == 1 else _by_either(is_large, drawers, draw_key)
        return (None, drawn) if self.fit is None else _from_own_fit(None, drawn, self.fit(learn_key, drawn))


def _by_either(is_second: Array, drawers: list[Drawer], key: Array) -> Histogram:
    """Under `vmap`, `lax.cond` would draw both ways. This takes a way only if some member needs it."""

    def if_needed(is_needed: Array, drawer: Drawer) -> Histogram:
        blank = jnp.zeros(drawer.cells, _precision.int_type())
        return lax.cond(any_member(is_needed), drawer.__call__, lambda _: Histogram(blank, blank), key)

    second, first = if_needed(is_second, drawers[1]), if_needed(~is_second, drawers[0])
    return jax.tree.map(functools.partial(jnp.where, is_second), second, first)


def _from_own_fit(_: None, drawn: Histogram, fit: Fit) -> tuple[Array, Array]:
    """The distances, and whether there was a draw. A failed refit counts as far, which can only raise the p-value."""
    return jnp.where(fit.status == Status.OK, _distances(fit.law, drawn), jnp.inf), drawn.total > 0


@kernel(3)
def _pvalues(fits: Law, data: Histogram, refits: tuple[Array, Array], draws: int) -> tuple[Array, Array]:
    """Each fit's distances from its data, and its p-value."""

    def one(law: Law, data: Histogram, of_refits: Array, was_drawn: Array) -> tuple[Array, Array]:
        own = _distances(law, data)
        rows = jnp.vstack([own, of_refits])
        # Ranked together, so that the data and the draws are treated alike.
        tie = _TIE * jnp.finfo(rows.dtype).eps
        closer = jax.vmap(lambda column: rank(jnp.sort(column), column - tie, inclusive=False))(rows.T).max(axis=0)
        pvalue = share(as_float(jnp.sum(closer >= closer[0])), as_float(draws + 1))
        return own, nan_unless(was_drawn.all() & ~jnp.isnan(own).any(), pvalue)

    batch = data.batch_shape
    return map_batch_in_chunks(one, (fits, data, *reshape_batch(refits, (0,), (*batch, draws))), batch)


@kernel()
def _bounds(distances: Array, data: Histogram, confidence: float, risk: float) -> tuple[Array, Array, Array]:
    """The fit's distances from the data, plus bounds on the data's from the truth; and their confidence."""
    total = as_float(data.total)
    # Dvoretzky, Kiefer and Wolfowitz, with Massart's constant.
    margin = jnp.sqrt(jnp.log(2 / risk) / (2 * total))
    # Twice the empirical Rademacher complexity of all sets, and McDiarmid's inequality twice over.
    scatter = jnp.sqrt(as_float(data.counts)).sum(axis=-1) / total + 3 * margin
    bound, tv_bound = jnp.minimum(distances[..., 0] + margin, 1), jnp.minimum(distances[..., 1] + scatter, 1)
    return bound, tv_bound, jnp.full_like(bound, confidence)


@jax.jit
def _marked(fit: Fit, pvalue: Array) -> Fit:
    """A fit that could not be checked does not count as sound."""
    return with_status(fit, jnp.where((fit.status == Status.OK) & jnp.isnan(pvalue), Status.NOT_A_NUMBER, fit.status))
