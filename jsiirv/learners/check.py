"""Testing a fit against its own data."""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv import _input, _precision
from jsiirv._chunks import map_batch_in_chunks, map_in_chunks
from jsiirv._pytree import for_kernel, pytree
from jsiirv.distances import kolmogorov, tv
from jsiirv.histogram import Histogram, as_histogram
from jsiirv.kernels.numerics import as_float, distance, nan_unless
from jsiirv.laws.base import Law
from jsiirv.laws.flat import Flat
from jsiirv.learners.base import AnyLearner, Fit, Learner, as_learner, cacheable, fit_one
from jsiirv.learners.learn import learn
from jsiirv.sampling import Sampling, count_points, plan_sampling, trimmed
from jsiirv.status import Status

# A traced fit is drawn from on this many cells for each that its data have.
_ROOM = 16


@pytree
class FitCheck:
    """The `fit`, the `pvalue` of the data under it, and upper confidence bounds on its distance from the truth.

    `bound` is on the Kolmogorov distance, as `distance` says, and `tv_bound` is on total variation. Each holds with
    probability `confidence`, for any true law and any learner. The second is near 1 unless most values repeat.
    """

    fit: Fit
    pvalue: Array
    bound: Array
    tv_bound: Array
    confidence: Array

    distance: ClassVar[str] = "Kolmogorov"

    def __repr__(self) -> str:
        if self.pvalue.shape or _input.is_traced(self):
            return f"FitCheck(batch {self.pvalue.shape})"
        if self.fit.status:
            return f"FitCheck({self.fit!r})"
        return (
            f"FitCheck(p = {self.pvalue:.3g}; with {100 * self.confidence:.4g}% confidence the {self.distance} "
            f"distance is at most {self.bound:.3g}, and total variation at most {self.tv_bound:.3g})"
        )


def check_fit(key: Array, learner: AnyLearner, data: Any, *, draws: int = 999, confidence: float = 0.95) -> FitCheck:
    """Fit `data`, and ask if they are farther from the fit than `draws` samples of the fit are from their own refits.

    Farther means in the Kolmogorov distance or in total variation, whichever is the more unusual: the first sees a
    wrong shape, the second a wrong lattice. The p-value is at least `1 / (draws + 1)`. It is calibrated for a
    learner that fits a few parameters. For `Monotone` and `Unimodal` the draws are from the flat law on about the
    fit's range, the least favourable one, so it is conservative. A learner that can follow any data is seldom rejected.

    >>> import jax, jsiirv as js
    >>> humps = js.histogram(range(5), [300, 100, 50, 100, 300])
    >>> print(js.check_fit(jax.random.key(0), js.learners.PoissonBinomial(terms=4), humps, draws=99).pvalue < 0.02)
    True
    """
    key, learner, histogram = _input.as_key(key), cacheable(as_learner(learner)), as_histogram("data", data)
    draws, confidence = _input.as_size("draws", draws, most=2**20), _input.as_fraction("confidence", confidence)
    fit_key, draw_key = jax.random.split(key)
    fit, batch = learn(histogram, learner, key=fit_key), histogram.batch_shape
    raw_samples = None if isinstance(data, Histogram) else _input.as_numbers("data", data).shape[-1]

    check = _check_batch if batch else _check_one
    return check(learner, draws, confidence, raw_samples, draw_key, fit, histogram)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _check_batch(
    learner: AnyLearner, draws: int, confidence: float, raw_samples: int | None, key: Array, fit: Fit, data: Histogram
) -> FitCheck:
    one = functools.partial(_check_one, learner, draws, confidence, raw_samples)
    return map_batch_in_chunks(one, (jax.random.split(key, data.batch_shape), fit, data), data.batch_shape, 1)


def _check_one(
    learner: AnyLearner, draws: int, confidence: float, raw_samples: int | None, key: Array, fit: Fit, data: Histogram
) -> FitCheck:
    law, samples = fit.law, raw_samples or data.total
    if isinstance(learner, Learner) and learner._fits_a_shape:
        law = _flat_law(law, data.total, learner._domain())
    if not _input.is_traced(samples):
        samples = max(int(samples), 1)
    if _input.is_traced(law) and _input.is_traced(samples) and count_points(law) is None:
        law = law.table(_ROOM * (data.counts.shape[-1] + 16))
    source = trimmed(law, samples)
    sampling = plan_sampling(source, samples)
    distances, pvalue = _pvalue(key, for_kernel(fit.law), data, for_kernel(source), sampling, learner, draws)
    bound, tv_bound = _bounds(distances, data, 1 - confidence)
    return FitCheck(fit, pvalue, bound, tv_bound, jnp.full_like(bound, confidence))


@functools.partial(jax.jit, static_argnums=2)
def _flat_law(fit: Law, samples: Array, domain: tuple[int | None, int | None]) -> Flat:
    """It reaches one mean gap beyond the fit. Else its draws would span less than the data do, and be nearer."""
    (low, high), largest = fit._support(), _precision.largest_value()
    least, most = (
        jnp.asarray(end if end is not None else limit) for end, limit in zip(domain, (-largest, largest), strict=True)
    )
    gap = distance(high, low) // jnp.maximum(samples - 1, 1).astype(_precision.word_type())
    below, above = (jnp.minimum(gap, room).astype(low.dtype) for room in (distance(low, least), distance(most, high)))
    return Flat.of(jnp.stack([low - below, high + above + 1]), nan_unless(fit._valid(), jnp.ones(1)))


def _distances(law: Law, data: Histogram) -> Array:
    return jnp.stack([metric(law._tabulated(), data._law()) for metric in (kolmogorov, tv)])


@functools.partial(jax.jit, static_argnums=(5, 6))
def _pvalue(
    key: Array, law: Law, data: Histogram, source: Law, sampling: Sampling, learner: AnyLearner, draws: int
) -> tuple[Array, Array]:
    draw = sampling.drawer(source._tabulated())

    def of_refit(index: Array) -> Array:
        draw_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
        drawn = draw(draw_key)
        fit = fit_one(learner, learn_key, drawn)
        # A refit that fails counts as far, which can only raise the p-value.
        return jnp.where(fit.status == Status.OK, _distances(fit.law, drawn), jnp.inf)

    own = _distances(law, data)
    rows = jnp.vstack([own, map_in_chunks(of_refit, draws)])
    # Ranked together, so that the data and the draws are treated alike. Rounding must not break a tie.
    tie = 8 * jnp.finfo(rows.dtype).eps
    closer = jax.vmap(lambda column: jnp.searchsorted(jnp.sort(column), column - tie))(rows.T).max(axis=0)
    return own, nan_unless(source._valid() & ~jnp.isnan(own).any(), jnp.mean(closer >= closer[0]))


@jax.jit
def _bounds(distances: Array, data: Histogram, risk: float) -> tuple[Array, Array]:
    """The fit's distance from the data, plus a bound on the data's from the truth."""
    total = as_float(data.total)
    # Dvoretzky, Kiefer and Wolfowitz, with Massart's constant.
    margin = jnp.sqrt(jnp.log(2 / risk) / (2 * total))
    # Twice the empirical Rademacher complexity of all sets, and McDiarmid's inequality twice over.
    scatter = jnp.sqrt(as_float(data.counts)).sum() / total + 3 * margin
    return jnp.minimum(distances[0] + margin, 1), jnp.minimum(distances[1] + scatter, 1)
