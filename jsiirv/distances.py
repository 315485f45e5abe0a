"""Distances between laws of any kinds."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _input, _precision
from jsiirv._chunks import map_broadcast
from jsiirv._input import nan_unless
from jsiirv._programs import kernel
from jsiirv._xla.padding import divisible
from jsiirv._xla.running import running_total
from jsiirv.laws.combinators.affine import Affine
from jsiirv.laws.contract import points_of
from jsiirv.laws.forms import Consecutive, FlatPieces, Form, LinearPieces, PointMasses, as_lines, refine, refine_lines
from jsiirv.laws.law import Law, as_law
from jsiirv.numerics.derivatives import slope_only
from jsiirv.numerics.floats import at_most, with_value
from jsiirv.numerics.scaled import Depth, Scaled
from jsiirv.numerics.streaming import MOST_POINTS, argmax_over, sum_over

# Adds up terms over some points.
Total = Callable[[Array], Array]
# Takes both laws' masses at the points, and gives one or more totals of terms. Doubling both must double them.
Term = Callable[[Array, Array, Total], Array]


def sum_over_pair(term: Term, a: Law, b: Law, *, linear: bool = True) -> Array:
    """The totals of `term` over all integers, for two tabulated laws without batch axes.

    Where one law has no mass, the term is proportional to the other's, so all such points count as one.
    A `linear` term is linear in both masses on each side of a tie.
    """
    first, second = a.member_form(), b.member_form()
    if points := _fewest_points(first, second):
        if points is first:
            return _over_points(term, points, b)
        return _over_points(lambda of_b, of_a, total: term(of_a, of_b, total), points, a)
    if steps := _flat_pair(first, second):
        of_a, of_b, counts = refine(*steps)
    elif linear and (lines := _common_lines(first, second)):
        of_a, of_b, counts = refine_lines(lines, lambda x: jnp.stack([a.member_pmf(x), b.member_pmf(x)]))
    else:
        return _over_common_bulk(term, a, b)
    return term(of_a, of_b, lambda terms: jnp.sum(counts * terms))


def _fewest_points(*forms: Form | None) -> PointMasses | None:
    return min(
        (form for form in forms if isinstance(form, PointMasses)), key=lambda form: len(form.values), default=None
    )


def _common_lines(first: Form | None, second: Form | None) -> LinearPieces | None:
    both = as_lines(first).joined(as_lines(second)) if first and second else None
    return both if both and 4 * len(both.edges) * both.longest <= _precision.max_cells() else None


def _flat_pair(first: Form | None, second: Form | None) -> tuple[FlatPieces, FlatPieces] | None:
    """Both forms, if they are flat pieces whose refinement is not too large."""
    if not (isinstance(first, FlatPieces) and isinstance(second, FlatPieces)):
        return None
    size = (len(first.edges) + len(second.edges)) * len(first.residues) * len(second.residues)
    return (first, second) if size <= _precision.max_cells() else None


def _common_bulk(a: Law, b: Law) -> tuple[Array, Array]:
    (a_low, a_high), (b_low, b_high) = a.member_bulk(), b.member_bulk()
    return jnp.maximum(a_low, b_low), jnp.minimum(a_high, b_high)


def _repeats(values: Array) -> Array:
    return jnp.pad(values[1:] == values[:-1], (1, 0))


def _over_points(term: Term, points: PointMasses, other: Law) -> Array:
    values, own = points
    others = lax.optimization_barrier(jnp.where(_repeats(values), 0, other.member_pmf(values)))
    # Both laws add to 1, and this form of the remainder is exactly 0 when they are equal.
    elsewhere = jnp.sum(own - others)
    return term(own, others, jnp.sum) + term(jnp.zeros(()), with_value(jnp.maximum(elsewhere, 0), elsewhere), jnp.sum)


def _over_common_bulk(term: Term, a: Law, b: Law) -> Array:
    def summand(laws: tuple[Law, Law], x: Array, weight: Array) -> Array:
        masses = jnp.stack([weight * law.member_pmf(x) for law in laws])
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
    low, high = lax.stop_gradient(a).member_ends()
    beyond = [law.member_tails(Depth.FLOAT)(jnp.stack([low - 1, high])) for law in (a, b)]
    escaped = sum(below.value()[0] + above.value()[1] for below, above in beyond)
    return jnp.where(found == 0, slope_only(escaped), found)


def _largest_gap(a: Law, b: Law) -> Array:
    def gap(a: Law, b: Law, x: Array) -> Array:
        return 2 * _half_gap(*(law.member_tails(Depth.FLOAT)(x)[0].value() for law in (a, b)))

    first, second = a.member_form(), b.member_form()
    if isinstance(first, Consecutive) and isinstance(second, Consecutive):
        return (
            _kolmogorov_of_tables(first, second, b)
            if len(first.values) <= len(second.values)
            else _kolmogorov_of_tables(second, first, a)
        )
    fixed = lax.stop_gradient((a, b))
    places, searched = _places_of_extremes(first, second), jnp.asarray(True)
    if places is None:
        low, high = _common_bulk(*fixed)
        # Outside the common bulk one of the two functions is constant, so the gap is monotone.
        best, searched = argmax_over(functools.partial(gap, *fixed), jnp.minimum(low, high + 1) - 1, high)
        places = best[None]
    return nan_unless(searched, at_most(1, gap(a, b, places[jnp.argmax(gap(*fixed, places))][None])[0]))


def _kolmogorov_of_tables(short: Consecutive, long: Consecutive, other: Law) -> Array:
    """In one pass. On each side of the shorter table, the gap is widest next to it."""
    before = jnp.sum(long.masses, where=long.values < short.values[0])
    gaps = running_total(other.member_pmf(short.values) - short.masses) + before
    gap = jnp.where(gaps.max() >= -gaps.min(), gaps.max(), gaps.min())
    # A sign of 0 gives equal laws a gradient of 0.
    return at_most(1, jnp.where(before > abs(gap), before, jnp.sign(gap) * gap))


def _places_of_extremes(first: Form | None, second: Form | None) -> Array | None:
    """A static number of integers, at one of which the two distribution functions differ most."""
    if points := _fewest_points(first, second):
        return jnp.concatenate([points.values - 1, points.values])
    steps = _flat_pair(first, second)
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
        of_a, of_b = (law.member_mass(asked, Depth.LOG).only(weight > 0) for law in laws)
        # Fused with the lookups, the logs would not be vectorised.
        of_a, of_b = (side._replace(mantissa=lax.optimization_barrier(side.mantissa)) for side in (of_a, of_b))
        return jnp.stack([_divergence_terms(of_a, of_b).sum(), jnp.sum(of_a.value() - of_b.value())])

    def of_masses(of_a: Array, of_b: Array) -> Array:
        return _divergence_terms(Scaled.plain(of_a), Scaled.plain(of_b))

    bulk = lax.stop_gradient(a).tabulated()
    if (values := a.member_values()) is not None:
        found = sums((a, b), divisible(values), ~_repeats(divisible(values)))
    elif points := points_of(bulk):
        # A sum's window may reach far past where its masses underflow, and each log there would cost a table.
        found = sums(
            (a, b), points.values, ~_repeats(points.values) & (lax.stop_gradient(a).member_pmf(points.values) > 0)
        )
    elif steps := _flat_pair(a.member_form(), b.member_form()):
        of_a, of_b, counts = refine(*steps)
        found = jnp.stack([jnp.sum(counts * of_masses(of_a, jnp.where(counts > 0, of_b, 1))), 0])
    else:
        found = sum_over(sums, (a, b), *bulk.member_bulk())
    (a_low, a_high), (b_low, b_high) = a.member_ends(), b.member_ends()
    # Where a has no mass, the terms are b's own masses.
    total = found[0] + with_value(jnp.maximum(found[1], 0), found[1])
    return jnp.where((a_low < b_low) | (a_high > b_high), jnp.inf, total)


@kernel(0, 3)
def _over_batch(distance: Callable[[Law, Law], Array], a: Law, b: Law, bulk: bool) -> Array:
    def one(a: Law, b: Law) -> Array:
        return nan_unless(a.member_is_valid() & b.member_is_valid(), distance(a, b))

    return map_broadcast(one, *((law.tabulated() if bulk else law, law.batch_shape) for law in (a, b)))


def _between(distance: Callable[[Law, Law], Array], a: Law, b: Law, *, bulk: bool = True) -> Array:
    a, b = as_law("a", a), as_law("b", b)
    _input.broadcast_batches(a=a.batch_shape, b=b.batch_shape)
    result = _over_batch(distance, a, b, bulk)
    check_compared(result, (a, b))
    return result


def check_compared(result: Array, laws: tuple[Law, ...]) -> None:
    """Name the cause if valid concrete laws gave NaN."""
    if _input.is_concrete_nan(result) and not _input.is_concrete_nan(laws):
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
