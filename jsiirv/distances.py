"""Distances between laws of any kinds."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _input, _precision
from jsiirv._chunks import map_broadcast
from jsiirv._programs import kernel
from jsiirv._pytree import for_kernel
from jsiirv.kernels.derivatives import slope_only
from jsiirv.kernels.numerics import at_most, nan_unless, with_value
from jsiirv.kernels.refinement import Knots, Steps, refine, refine_lines
from jsiirv.kernels.running import running_total
from jsiirv.kernels.scaled import Depth, Scaled
from jsiirv.kernels.sizes import divisible
from jsiirv.kernels.streaming import MOST_POINTS, argmax_over, sum_over
from jsiirv.laws.base import Law, as_law, has_nan
from jsiirv.laws.stretched import Affine
from jsiirv.laws.sums import Sum
from jsiirv.laws.table import Table

# Up to this range, `kl` visits every value of a sum, and not only its bulk.
_WIDEST_WHOLE_SUM = 4096

# Adds up terms over some points.
Total = Callable[[Array], Array]
# Takes both laws' masses at the points, and gives one or more totals of terms. Doubling both must double them.
Term = Callable[[Array, Array, Total], Array]


def sum_over_pair(term: Term, a: Law, b: Law, *, linear: bool = True) -> Array:
    """The totals of `term` over all integers, for two tabulated laws without batch axes.

    Where one law has no mass, the term is proportional to the other's, so all such points count as one.
    A `linear` term is linear in both masses on each side of a tie.
    """
    a_points, b_points = a._points(), b._points()
    if b_points is not None and (a_points is None or len(b_points[0]) < len(a_points[0])):
        return _over_points(lambda of_b, of_a, total: term(of_a, of_b, total), b_points, a)
    if a_points is not None:
        return _over_points(term, a_points, b)
    if (steps := _common_steps(a, b)) is not None:
        of_a, of_b, points = refine(*steps)
    elif linear and (knots := _common_knots(a, b)) is not None:
        of_a, of_b, points = refine_lines(knots, lambda x: jnp.stack([a._pmf(x), b._pmf(x)]))
    else:
        return _over_common_bulk(term, a, b)
    return term(of_a, of_b, lambda terms: jnp.sum(points * terms))


def _common_knots(a: Law, b: Law) -> Knots | None:
    first, second = a._knots(), b._knots()
    both = first and second and first.joined(second)
    return both if both and 4 * len(both.edges) * both.longest <= _precision.max_cells() else None


def _common_steps(a: Law, b: Law) -> tuple[Steps, Steps] | None:
    """Both laws as flat pieces, if they have that form and their refinement is not too large."""
    first, second = a._steps(), b._steps()
    if first is None or second is None:
        return None
    size = (len(first.edges) + len(second.edges)) * len(first.residues) * len(second.residues)
    return (first, second) if size <= _precision.max_cells() else None


def _common_bulk(a: Law, b: Law) -> tuple[Array, Array]:
    (a_low, a_high), (b_low, b_high) = a._bulk(), b._bulk()
    return jnp.maximum(a_low, b_low), jnp.minimum(a_high, b_high)


def _repeats(values: Array) -> Array:
    return jnp.pad(values[1:] == values[:-1], (1, 0))


def _over_points(term: Term, points: tuple[Array, Array], other: Law) -> Array:
    values, own = points
    others = lax.optimization_barrier(jnp.where(_repeats(values), 0, other._pmf(values)))
    # Both laws add to 1, and this form of the remainder is exactly 0 when they are equal.
    elsewhere = jnp.sum(own - others)
    return term(own, others, jnp.sum) + term(jnp.zeros(()), with_value(jnp.maximum(elsewhere, 0), elsewhere), jnp.sum)


def _over_common_bulk(term: Term, a: Law, b: Law) -> Array:
    def summand(laws: tuple[Law, Law], x: Array, weight: Array) -> Array:
        masses = jnp.stack([weight * law._pmf(x) for law in laws])
        return jnp.concatenate([masses.sum(axis=-1), term(masses[0], masses[1], jnp.sum).reshape(-1)])

    sums = sum_over(summand, (a, b), *_common_bulk(a, b))
    elsewhere, zero = with_value(jnp.maximum(1 - sums[:2], 0), 1 - sums[:2]), jnp.zeros(())
    outside = term(elsewhere[0], zero, jnp.sum) + term(zero, elsewhere[1], jnp.sum)
    return outside + sums[2:].reshape(outside.shape)


@jax.custom_jvp
def _half_gap(a: Array, b: Array) -> Array:
    return abs(a - b) / 2


@_half_gap.defjvp
def _half_gap_jvp(masses: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    # A sign of 0 at a tie gives equal laws a gradient of 0. But from a tie at 0, a mass can only rise.
    (a, b), empty = masses, (masses[0] == 0) & (masses[1] == 0)
    return _half_gap(a, b), ((jnp.sign(a - b) + empty) * changes[0] + (jnp.sign(b - a) + empty) * changes[1]) / 2


def _root(x: Array) -> Array:
    """The square root, with a derivative of 0 in place of its infinite one at 0."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0 * x)


def _half_square_gap(a: Array, b: Array) -> Array:
    return jnp.where((a > 0) & (b > 0), (_root(a) - _root(b)) ** 2, a + b) / 2


def _tv(a: Law, b: Law) -> Array:
    found = sum_over_pair(lambda a, b, total: total(_half_gap(a, b)), a, b)
    # Between equal laws every mass is at a tie, so the slope so far counts only what moves to values that had no
    # mass. Just as much leaves the others.
    return at_most(1, found * (1 + (found == 0)))


def _hellinger(a: Law, b: Law) -> Array:
    return _root(at_most(1, sum_over_pair(lambda a, b, total: total(_half_square_gap(a, b)), a, b, linear=False)))


def _kolmogorov(a: Law, b: Law) -> Array:
    found = _largest_gap(a, b)
    # Between equal laws the gap is 0 everywhere. From there it grows as fast as mass moves past an end of the support.
    low, high = lax.stop_gradient(a)._support()
    beyond = [law._tails(Depth.FLOAT)(jnp.stack([low - 1, high])) for law in (a, b)]
    escaped = sum(below.value()[0] + above.value()[1] for below, above in beyond)
    return jnp.where(found == 0, slope_only(escaped), found)


def _largest_gap(a: Law, b: Law) -> Array:
    def gap(a: Law, b: Law, x: Array) -> Array:
        return 2 * _half_gap(*(law._tails(Depth.FLOAT)(x)[0].value() for law in (a, b)))

    if isinstance(a, Table) and isinstance(b, Table):
        return _kolmogorov_of_tables(*sorted((a, b), key=lambda law: len(law.probs)))
    fixed = lax.stop_gradient((a, b))
    places, searched = _places_of_extremes(*fixed), jnp.asarray(True)
    if places is None:
        low, high = _common_bulk(*fixed)
        # Outside the common bulk one of the two functions is constant, so the gap is monotone.
        best, searched = argmax_over(functools.partial(gap, *fixed), jnp.minimum(low, high + 1) - 1, high)
        places = best[None]
    return nan_unless(searched, at_most(1, gap(a, b, places[jnp.argmax(gap(*fixed, places))][None])[0]))


def _kolmogorov_of_tables(short: Table, other: Table) -> Array:
    """In one pass. On each side of the shorter table, the gap is widest next to it."""
    before = jnp.sum(other.probs, where=other._values() < short.offset)
    gaps = running_total(other._pmf(short._values()) - short.probs) + before
    gap = jnp.where(gaps.max() >= -gaps.min(), gaps.max(), gaps.min())
    # A sign of 0 gives equal laws a gradient of 0.
    return at_most(1, jnp.where(before > abs(gap), before, jnp.sign(gap) * gap))


def _places_of_extremes(a: Law, b: Law) -> Array | None:
    """A static number of integers, at one of which the two distribution functions differ most."""
    points = [found[0] for found in (a._points(), b._points()) if found is not None]
    if points:
        values = min(points, key=len)
        return jnp.concatenate([values - 1, values])
    steps = _common_steps(a, b)
    if steps is None:
        return None
    # Between edges the gap changes by the same amount in every period, so it peaks in the first or the last.
    period = len(steps[0].residues) * len(steps[1].residues)
    edges, largest = jnp.concatenate([steps[0].edges, steps[1].edges]), _precision.largest_value()
    return (jnp.clip(edges[:, None], period - largest, largest - period) + jnp.arange(-period - 1, period)).reshape(-1)


def _divergence_terms(a: Scaled, b: Scaled) -> Array:
    """a log(a / b) - a + b, which is never negative, so that nothing cancels in the sum."""
    both = (a.mantissa > 0) & (b.mantissa > 0)
    one = Scaled.plain(jnp.ones(()))
    log_ratio = Scaled.where(both, b, one).log() - Scaled.where(both, a, one).log()
    near = both & (log_ratio < 1)
    terms = jnp.where(
        near,
        a.value() * (jnp.expm1(jnp.where(near, log_ratio, 0)) - log_ratio),
        b.value() - a.value() * (1 + log_ratio),
    )
    return jnp.where((a.mantissa > 0) & (b.mantissa == 0), jnp.inf, terms)


def _kl(a: Law, b: Law) -> Array:
    def sums(laws: tuple[Law, Law], x: Array, weight: Array) -> Array:
        asked = jnp.where(weight > 0, x, -_precision.largest_value() - 1)
        of_a, of_b = (law._mass(asked, Depth.LOG).only(weight > 0) for law in laws)
        return totals(of_a, of_b)

    def totals(of_a: Scaled, of_b: Scaled) -> Array:
        # Fused with the lookups, the logs would not be vectorised.
        of_a, of_b = (side._replace(mantissa=lax.optimization_barrier(side.mantissa)) for side in (of_a, of_b))
        return jnp.stack([_divergence_terms(of_a, of_b).sum(), jnp.sum(of_a.value() - of_b.value())])

    def of_masses(of_a: Array, of_b: Array) -> Array:
        return _divergence_terms(Scaled.plain(of_a), Scaled.plain(of_b))

    def finished(found: Array) -> Array:
        # Where a has no mass, the terms are b's own masses.
        return found[0] + with_value(jnp.maximum(found[1], 0), found[1])

    if isinstance(a, Table):
        a = jax.tree.map(lambda leaf: divisible(leaf, edge=False) if leaf.ndim else leaf, a)
        return finished(totals(a._masses(), b._mass(a._values(), Depth.LOG)))
    bulk = lax.stop_gradient(a)._tabulated()
    points = bulk._points()
    if isinstance(a, Sum) and (span := a.layout.content.plan.extent.span) <= _WIDEST_WHOLE_SUM:
        found = sums((a, b), a.offset + a._step() * jnp.arange(span + 1), jnp.arange(span + 1) <= a.layout.content.span)
    elif points is not None:
        # A sum's window may reach far past where its masses underflow, and each log there would cost a table.
        kept = ~_repeats(points[0]) & (lax.stop_gradient(a)._pmf(points[0]) > 0 if a._holds_sum() else True)
        found = sums((a, b), points[0], kept)
    elif (steps := _common_steps(a, b)) is not None:
        of_a, of_b, counts = refine(*steps)
        found = jnp.stack([jnp.sum(counts * of_masses(of_a, jnp.where(counts > 0, of_b, 1))), 0])
    else:
        found = sum_over(sums, (a, b), *bulk._bulk())
    (a_low, a_high), (b_low, b_high) = a._support(), b._support()
    return jnp.where((a_low < b_low) | (a_high > b_high), jnp.inf, finished(found))


@kernel(0, 3)
def _over_batch(distance: Callable[[Law, Law], Array], a: Law, b: Law, bulk: bool) -> Array:
    def one(a: Law, b: Law) -> Array:
        return nan_unless(a._valid() & b._valid(), distance(a, b))

    return map_broadcast(one, *((law._tabulated() if bulk else law, law.batch_shape) for law in (a, b)))


def _between(distance: Callable[[Law, Law], Array], a: Law, b: Law, *, bulk: bool = True) -> Array:
    a, b = as_law("a", a), as_law("b", b)
    _input.broadcast_batches(a=a.batch_shape, b=b.batch_shape)
    result = _over_batch(distance, for_kernel(a), for_kernel(b), bulk)
    check_compared(result, (a, b))
    return result


def check_compared(result: Array, laws: tuple[Law, ...]) -> None:
    """Name the cause if valid concrete laws gave NaN."""
    if not _input.is_traced(result) and has_nan(result) and not has_nan(laws):
        raise ValueError(
            f"laws of these kinds are compared value by value, and there are more than {MOST_POINTS:,} values, or "
            "some lie in a valley of a very large sum; use a coarser unit, or the sums' tables"
        )


def tv(a: Law, b: Law) -> Array:
    """The total variation distance: half the sum of |a.pmf(x) - b.pmf(x)|. Batch axes broadcast.

    If either law is a sum or a table, the cost follows its cells. Flat laws, their lattices and learnt curves are
    compared piece by piece, however wide. Others are compared value by value where they overlap, in bounded memory.
    The other distances cost the same, except that they compare curves value by value.

    >>> import jsiirv as js
    >>> print(js.tv(js.flat([0, 2**20], [1.0]), js.flat([0, 2**22], [1.0])))
    0.75
    """
    return _between(_tv, a, b)


def kolmogorov(a: Law, b: Law) -> Array:
    """The Kolmogorov distance: the largest |a.cdf(x) - b.cdf(x)|.

    >>> import jsiirv as js
    >>> print(js.kolmogorov(js.table([0.5, 0, 0.5]), js.table([0, 1])))
    0.5
    """
    return _between(_kolmogorov, a, b)


def hellinger(a: Law, b: Law) -> Array:
    """The Hellinger distance, in 0..1: the root of half the sum of (sqrt(a.pmf(x)) - sqrt(b.pmf(x)))**2.

    >>> import jsiirv as js
    >>> print(f"{js.hellinger(js.table([1, 0]), js.table([0.25, 0.75])) ** 2:.3f}")
    0.500
    """
    return _between(_hellinger, a, b)


def kl(a: Law, b: Law) -> Array:
    """The Kullback-Leibler divergence of a from b, in nats: the mean under a of log(a.pmf / b.pmf).

    It uses the accurate logs, so it is finite wherever b can give a's values, however far in b's tail.

    >>> import jsiirv as js
    >>> print(f"{js.kl(js.table([1.0], offset=2000), js.poisson_binomial([0.5] * 2000)):.1f}")
    1386.3
    """
    return _between(_kl, a, b, bulk=False)


def shift_distance(a: Law) -> Array:
    """The total variation distance between S and S + 1 (Definition 2.4 of the paper).

    >>> import jsiirv as js
    >>> print(js.shift_distance(js.table([0.25, 0.5, 0.25])))
    0.5
    """
    return _between(_from_shifted, a, a)


def _from_shifted(a: Law, _: Law) -> Array:
    return _tv(a, Affine(a, jnp.ones((), _precision.int_type()), 1))
