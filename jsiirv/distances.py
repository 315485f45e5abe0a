"""Distances between laws of any kinds."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _devices, _input, _precision
from jsiirv._chunks import map_broadcast
from jsiirv._input import nan_unless
from jsiirv._programs import kernel
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.padding import divisible
from jsiirv._xla.running import running_total
from jsiirv.laws.combinators.affine import Affine
from jsiirv.laws.comparing import (
    Total,
    check_compared,
    common_bulk,
    common_cells,
    fewest_points,
    flat_pair,
    masses_at,
    not_negative,
    repeats,
    sum_over_pair,
)
from jsiirv.laws.contract import points_of
from jsiirv.laws.families.table import Table
from jsiirv.laws.forms import Consecutive, Form, PointMasses, refine
from jsiirv.laws.law import Law, as_law
from jsiirv.numerics.floats import at_most
from jsiirv.numerics.scaled import Depth, Scaled, bounded_exp
from jsiirv.numerics.streaming import argmax_over, sum_over


@jax.custom_jvp
def _half_gap(a: Array, b: Array) -> Array:
    return abs(a - b) / 2


@_half_gap.defjvp
@_devices.in_own_settings
def _half_gap_jvp(masses: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    # |a - b| has a kink at a tie. Taking its slope there as 0 gives equal laws a gradient of 0. But where both masses
    # are 0 either can only rise, which widens the gap, so there the slope in each is 1.
    (a, b), empty = masses, (masses[0] == 0) & (masses[1] == 0)
    return _half_gap(a, b), ((jnp.sign(a - b) + empty) * changes[0] + (jnp.sign(b - a) + empty) * changes[1]) / 2


def _root(x: Array) -> Array:
    """The square root, with a derivative of 0 in place of its infinite one at 0."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0 * x)


def _half_square_gaps(a: Array, b: Array, total: Total) -> Array:
    return total(jnp.where((a > 0) & (b > 0), (_root(a) - _root(b)) ** 2, a + b) / 2)


def _tv(a: Law, b: Law) -> Array:
    found = sum_over_pair(lambda a, b, total: total(_half_gap(a, b)), a, b)
    # Between equal laws the derivative of `found` counts only the mass that arrives at values that had none. As much
    # leaves the other values, where ties hide it. Doubling a distance of 0 restores that half of the derivative.
    return at_most(1, found * (1 + (found == 0)))


def _from_shifted(a: Law, _: Law) -> Array:
    return _tv(a, Affine(a, jnp.ones((), _precision.int_type()), 1))


def _hellinger(a: Law, b: Law) -> Array:
    return _root(at_most(1, sum_over_pair(_half_square_gaps, a, b, linear=False)))


def _kolmogorov(a: Law, b: Law) -> Array:
    found = _largest_gap(a, b)
    # Between equal laws the gap is 0 everywhere. From there it grows as fast as mass moves past an end of the support.
    low, high = lax.stop_gradient(a).member_ends()
    beyond = [law.member_tails(Depth.FLOAT)(jnp.stack([low - 1, high])) for law in (a, b)]
    escaped = sum(below.value()[0] + above.value()[1] for below, above in beyond)
    return _rising_from_zero(found, escaped)


@jax.custom_jvp
def _rising_from_zero(gap: Array, growth: Array) -> Array:
    """`gap`, which where it is 0 has the derivative of `growth`. If none is taken, the compiler drops that."""
    return gap


@_rising_from_zero.defjvp
def _rising_from_zero_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return _rising_from_zero(*primals), lax.select(primals[0] == 0, tangents[1], tangents[0])


def _largest_gap(a: Law, b: Law) -> Array:
    def gap(a: Law, b: Law, x: Array) -> Array:
        return 2 * _half_gap(*(law.member_tails(Depth.FLOAT)(x)[0].value() for law in (a, b)))

    first, second = a.member_form(), b.member_form()
    if isinstance(first, Consecutive) and isinstance(second, Consecutive):
        if len(first.values) <= len(second.values):
            return _kolmogorov_of_tables(first, second, b)
        return _kolmogorov_of_tables(second, first, a)
    if points := fewest_points(first, second):
        return _kolmogorov_of_points(points, b if points is first else a)
    fixed = lax.stop_gradient((a, b))
    places, searched = _places_of_extremes(first, second), jnp.asarray(True)
    if places is None:
        low, high = common_bulk(*fixed)
        # Outside the common bulk one of the two functions is constant, so the gap is monotone.
        best, searched = argmax_over(functools.partial(gap, *fixed), jnp.minimum(low, high + 1) - 1, high)
        places = best[None]
    return nan_unless(searched, at_most(1, gap(a, b, places[jnp.argmax(gap(*fixed, places))][None])[0]))


def _kolmogorov_of_points(points: PointMasses, other: Law) -> Array:
    """One distribution function is constant between the points, so the gap is widest at one of them or just below."""
    values, masses, _ = points
    up_to, theirs = running_total(masses), other.member_tails(Depth.FLOAT)(values)[0].value()
    # Just below a repeated value, the first copy speaks for all.
    below = jnp.where(repeats(values), 0, _half_gap(up_to - masses, theirs - masses_at(other, points)))
    return at_most(1, 2 * cpu_barrier(jnp.maximum(below, _half_gap(up_to, theirs))).max())


def _kolmogorov_of_tables(short: Consecutive, long: Consecutive, other: Law) -> Array:
    """In one pass over the shorter table. `other` is the law whose form is `long`.

    Outside the shorter table one distribution function is constant, so there the gap is widest next to that table.
    """
    before = jnp.sum(long.masses, where=long.values < short.values[0])
    gaps = running_total(other.member_pmf(short.values) - short.masses) + before
    gap = jnp.where(gaps.max() >= -gaps.min(), gaps.max(), gaps.min())
    # Unlike abs(gap), sign(gap) * gap has a derivative of 0 at 0, as equal laws should.
    return at_most(1, jnp.where(before > abs(gap), before, jnp.sign(gap) * gap))


def _places_of_extremes(first: Form | None, second: Form | None) -> Array | None:
    """A static number of integers, at one of which the two distribution functions differ most."""
    steps = flat_pair(first, second)
    if steps is None:
        return None
    # Between edges the gap changes by the same amount in every period, so it peaks in the first or the last.
    period = len(steps[0].residues) * len(steps[1].residues)
    edges, largest = jnp.concatenate([steps[0].edges, steps[1].edges]), _precision.largest_value()
    return (jnp.clip(edges[:, None], period - largest, largest - period) + jnp.arange(-period - 1, period)).reshape(-1)


@jax.custom_jvp
def _divergence_terms(a: Scaled, b: Scaled) -> Array:
    """a log(a / b) - a + b, which is never negative, so that nothing cancels in the sum."""
    both = (a.mantissa > 0) & (b.mantissa > 0)
    of_mantissas, shift = jnp.where(both, b.mantissa / jnp.where(both, a.mantissa, 1), 1), b.scale - a.scale
    ratio = of_mantissas * bounded_exp(shift)
    # Near 1, the log must be that of the ratio as it was rounded, or the two would not cancel.
    near = both & (abs(ratio - 1) < 0.5)
    log_ratio = jnp.log(jnp.where(near, ratio, of_mantissas)) + jnp.where(both & ~near, shift, 0)
    terms = jnp.where(near, a.value() * (ratio - 1 - log_ratio), b.value() - a.value() * (1 + log_ratio))
    return jnp.where((a.mantissa > 0) & (b.mantissa == 0), jnp.inf, terms)


@_divergence_terms.defjvp
@_devices.in_own_settings
def _divergence_terms_jvp(primals: tuple[Scaled, Scaled], tangents: tuple[Scaled, Scaled]) -> tuple[Array, Array]:
    # The derivative of a ratio of tiny mantissas would overflow, where those of their logs do not.
    def by_logs(a: Scaled, b: Scaled) -> Array:
        both, one = (a.mantissa > 0) & (b.mantissa > 0), Scaled.plain(jnp.ones(()))
        log_ratio = Scaled.where(both, b, one).log() - Scaled.where(both, a, one).log()
        terms = b.value() - a.value() * (1 + log_ratio)
        return jnp.where((a.mantissa > 0) & (b.mantissa == 0), 0, terms)

    return _divergence_terms(*primals), jax.jvp(by_logs, primals, tangents)[1]


def _kl(a: Law, b: Law) -> Array:
    def sums(laws: tuple[Law, Law], x: Array, weight: Array) -> Array:
        asked = jnp.where(weight > 0, x, -_precision.largest_value() - 1)
        of_a, of_b = (law.member_mass(asked, Depth.LOG).only(weight > 0) for law in laws)
        return totals(of_a, of_b, weight)

    def totals(of_a: Scaled, of_b: Scaled, weight: Array | int = 1) -> Array:
        # XLA would fuse the logs with the lookups of the masses, into a loop that it cannot vectorise. The barrier
        # keeps them apart.
        of_a, of_b = (side._replace(mantissa=cpu_barrier(side.mantissa)) for side in (of_a, of_b))
        return jnp.stack(
            [jnp.sum(weight * part) for part in (_divergence_terms(of_a, of_b), of_a.value() - of_b.value())]
        )

    bulk = lax.stop_gradient(a).tabulated()
    if isinstance(form := a.member_form(), Consecutive):
        padded = functools.partial(divisible, edge=False)
        own = Scaled.plain(padded(form.masses)) if form.scaled is None else jax.tree.map(padded, form.scaled)
        found = totals(own, b.member_mass(form.values[0] + jnp.arange(len(own.mantissa)), Depth.LOG))
    elif (values := a.member_values()) is not None:
        found = sums((a, b), values, ~repeats(values))
    elif points := points_of(bulk):
        # A sum's window may reach far past where its masses underflow, and each log there would cost a table.
        found = sums(
            (a, b), points.values, ~repeats(points.values) & (lax.stop_gradient(a).member_pmf(points.values) > 0)
        )
    elif steps := flat_pair(form, b.member_form()):
        # The pieces' heights may underflow, so the laws are asked instead.
        counts, firsts = (part.reshape(-1) for part in refine(*steps)[2:])
        found = sums((a, b), firsts, counts)
    else:
        found = sum_over(sums, (a, b), *bulk.member_bulk())
    # Where a has no mass, each term is b's mass. Both laws add to 1, so those terms add to the sum of a - b elsewhere.
    total = found[0] + not_negative(found[1])
    if isinstance(form, Consecutive):
        # Every value of a has had its term.
        return total
    (a_low, a_high), (b_low, b_high) = a.member_ends(), b.member_ends()
    return jnp.where((a_low < b_low) | (a_high > b_high), jnp.inf, total)


@kernel(0, 3)
def _over_batch(distance: Callable[[Law, Law], Array], a: Law, b: Law, bulk: bool) -> Array:
    def one(a: Law, b: Law) -> Array:
        return nan_unless(a.member_is_valid() & b.member_is_valid(), distance(a, b))

    return map_broadcast(one, *((law.tabulated() if bulk else law, law.batch_shape) for law in (a, b)))


def _kolmogorov_of_cells(a: Array, b: Array) -> Array:
    gaps = running_total(a - b)
    return abs(gaps).max() + 0 * gaps[-1]


# For two rows of masses on the same values. Each reads every cell, so a NaN shows without being looked for.
_OF_CELLS: dict[Callable[[Law, Law], Array], Callable[[Array, Array], Array]] = {
    _tv: lambda a, b: jnp.sum(abs(a - b)) / 2,
    _hellinger: lambda a, b: jnp.sqrt(jnp.sum(jnp.square(jnp.sqrt(a) - jnp.sqrt(b))) / 2),
    _kolmogorov: _kolmogorov_of_cells,
}


def _have_the_same_cells(a: Any, b: Any) -> bool:
    """False for traced tables, whose derivatives need the care that the general route takes at ties and at zeros."""
    window = None if _input.is_traced(a, b) else common_cells(a, b)
    return window is not None and window.stop - window.start == a.probs.shape[-1] == b.probs.shape[-1]


@kernel(0)
def _cell_by_cell(distance: Callable[[Array, Array], Array], a: Table, b: Table) -> Array:
    return jnp.minimum(map_broadcast(distance, *((law.probs, law.batch_shape) for law in (a, b))), 1)


def _between(distance: Callable[[Law, Law], Array], a: Law, b: Law, *, bulk: bool = True) -> Array:
    a, b = as_law("a", a), as_law("b", b)
    _input.broadcast_batches(a=a.batch_shape, b=b.batch_shape)
    if distance in _OF_CELLS and _have_the_same_cells(a, b):
        return _cell_by_cell(_OF_CELLS[distance], a, b)
    result = _over_batch(distance, a, b, bulk)
    check_compared(result, (a, b))
    return result


def tv(a: Law, b: Law) -> Array:
    """The total variation distance: half the sum of |a.pmf(x) - b.pmf(x)|. Batch axes broadcast.

    If either law is a sum or a table, the cost follows its cells. Flat laws, their lattices and learnt curves are
    compared piece by piece, however wide. Others are compared value by value where they overlap, in bounded memory.
    Sums are replaced by their tables, so the error is absolute.

    Between equal laws, the derivative is the rate at which mass moves to values that had none.

    Args:
        a: a law of any kind.
        b: another, whose batch shape broadcasts against that of `a`.

    Returns:
        Distances in 0..1, of the two batch shapes broadcast.

    Raises:
        TypeError: an argument is not a law.
        ValueError: the batch shapes do not broadcast, or the laws must be compared value by value and that is too
            costly.

    Example:
        >>> import jsiirv as js
        >>> print(js.tv(js.flat([0, 2**20], [1.0]), js.flat([0, 2**22], [1.0])))
        0.75
    """
    return _between(_tv, a, b)


def kolmogorov(a: Law, b: Law) -> Array:
    """The Kolmogorov distance: the largest |a.cdf(x) - b.cdf(x)|.

    It costs the same as `tv`, except that learnt curves are compared value by value. Its error is absolute.

    Between equal laws, the derivative is the rate at which mass moves past an end of the support.

    Args:
        a: a law of any kind.
        b: another, whose batch shape broadcasts against that of `a`.

    Returns:
        Distances in 0..1, of the two batch shapes broadcast.

    Raises:
        TypeError: an argument is not a law.
        ValueError: the batch shapes do not broadcast, or the laws must be compared value by value and that is too
            costly.

    Example:
        >>> import jsiirv as js
        >>> print(js.kolmogorov(js.table([0.5, 0, 0.5]), js.table([0, 1])))
        0.5
    """
    return _between(_kolmogorov, a, b)


def hellinger(a: Law, b: Law) -> Array:
    """The Hellinger distance, in 0..1: the root of half the sum of (sqrt(a.pmf(x)) - sqrt(b.pmf(x)))**2.

    It costs the same as `tv`, except that learnt curves are compared value by value. Its error is absolute.

    Args:
        a: a law of any kind.
        b: another, whose batch shape broadcasts against that of `a`.

    Returns:
        Distances in 0..1, of the two batch shapes broadcast.

    Raises:
        TypeError: an argument is not a law.
        ValueError: the batch shapes do not broadcast, or the laws must be compared value by value and that is too
            costly.

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.hellinger(js.table([1, 0]), js.table([0.25, 0.75])) ** 2:.3f}")
        0.500
    """
    return _between(_hellinger, a, b)


def kl(a: Law, b: Law) -> Array:
    """The Kullback-Leibler divergence of a from b, in nats: the mean under a of log(a.pmf / b.pmf).

    It uses the accurate logs, so it is finite wherever b can give a's values, however far in b's tail. It is infinite
    if b lacks an end of a's support, or a value in a's bulk.

    The cost follows the values that a lists, or else its bulk. Two flat laws, or their lattices, are compared piece by
    piece.

    Args:
        a: a law of any kind.
        b: another, whose batch shape broadcasts against that of `a`.

    Returns:
        Divergences in 0..inf, of the two batch shapes broadcast.

    Raises:
        TypeError: an argument is not a law.
        ValueError: the batch shapes do not broadcast, or the laws must be compared value by value and that is too
            costly.

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.kl(js.table([1.0], offset=2000), js.poisson_binomial([0.5] * 2000)):.1f}")
        1386.3
    """
    return _between(_kl, a, b, bulk=False)


def shift_distance(a: Law) -> Array:
    """The total variation distance between S and S + 1 (Definition 2.4 of the paper).

    The paper is Daskalakis, Diakonikolas, O'Donnell, Servedio and Tan, "Learning Sums of Independent Integer Random
    Variables".

    Args:
        a: the law of S, of any kind.

    Returns:
        Distances in 0..1, of shape `a.batch_shape`.

    Raises:
        TypeError: `a` is not a law.
        ValueError: the law must be compared value by value, and that is too costly.

    Example:
        >>> import jsiirv as js
        >>> print(js.shift_distance(js.table([0.25, 0.5, 0.25])))
        0.5
    """
    return _between(_from_shifted, a, a)
