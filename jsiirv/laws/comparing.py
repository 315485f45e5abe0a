"""Adding up a function of two laws' masses over all integers, by the cheapest route that their forms allow."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _input, _precision
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.indexing import IN_BOUNDS, rank_along
from jsiirv.laws.families.table import Table
from jsiirv.laws.forms import Consecutive, FlatPieces, Form, LinearPieces, PointMasses, as_lines, refine, refine_lines
from jsiirv.laws.law import Law
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.floats import with_value
from jsiirv.numerics.streaming import MOST_POINTS, sum_over

_RESIDUES_TOGETHER = 4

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
    if points := fewest_points(first, second):
        if points is first:
            return _over_points(term, points, b)
        return _over_points(lambda of_b, of_a, total: term(of_a, of_b, total), points, a)
    if steps := flat_pair(first, second):
        return _over_parts(term, *refine(*steps)[:3])
    if linear and (lines := _common_lines(first, second)):
        return _over_lines(term, lines, a, b)
    return _over_common_bulk(term, a, b)


def _over_parts(term: Term, of_a: Array, of_b: Array, counts: Array) -> Array:
    return term(of_a, of_b, lambda terms: jnp.sum(counts * terms))


def _over_lines(term: Term, lines: LinearPieces, a: Law, b: Law) -> Array:
    """A few residues at a time, so that the work follows the stride and not the bound on it."""
    together = min(lines.longest, _RESIDUES_TOGETHER)

    def of_block(block: Array, given: tuple[Array, Array, Law, Law]) -> Array:
        edges, period, *laws = given
        residues = block * together + jnp.arange(together)
        return _over_parts(
            term, *refine_lines(edges, period, residues, lambda x: jnp.stack([law.member_pmf(x) for law in laws]))
        )

    return dynamic_sum(of_block, -(-lines.stride // together), (jnp.sort(lines.edges), lines.stride, a, b))


def fewest_points(*forms: Form | None) -> PointMasses | None:
    """The shortest of those forms that are point masses, if any is."""
    return min(
        (form for form in forms if isinstance(form, PointMasses)), key=lambda form: len(form.values), default=None
    )


def _common_lines(first: Form | None, second: Form | None) -> LinearPieces | None:
    both = as_lines(first).joined(as_lines(second)) if first and second else None
    return (
        both if both and 4 * len(both.edges) * min(both.longest, _RESIDUES_TOGETHER) <= _precision.max_cells() else None
    )


def flat_pair(first: Form | None, second: Form | None) -> tuple[FlatPieces, FlatPieces] | None:
    """Both forms, if they are flat pieces whose refinement is not too large."""
    if not (isinstance(first, FlatPieces) and isinstance(second, FlatPieces)):
        return None
    size = (len(first.edges) + len(second.edges)) * len(first.residues) * len(second.residues)
    return (first, second) if size <= _precision.max_cells() else None


def common_bulk(a: Law, b: Law) -> tuple[Array, Array]:
    """The ends of the range where the two bulks overlap."""
    (a_low, a_high), (b_low, b_high) = a.member_bulk(), b.member_bulk()
    return jnp.maximum(a_low, b_low), jnp.minimum(a_high, b_high)


def repeats(values: Array) -> Array:
    """Which of these sorted values equal the one before."""
    return jnp.pad(values[1:] == values[:-1], (1, 0))


def not_negative(mass: Array) -> Array:
    """A mass that rounding may have taken below 0, raised to 0 with its derivative kept."""
    return with_value(jnp.maximum(mass, 0), mass)


def masses_at(law: Law, points: PointMasses) -> Array:
    """The law's masses at these points; and 0 at a repeat."""
    if isinstance(points, Consecutive):
        return masses_along(law, points.values)
    return jnp.where(repeats(points.values), 0, law.member_pmf(points.values))


def masses_along(law: Law, values: Array) -> Array:
    """At consecutive values. Flat pieces are laid along them, not searched."""
    if not isinstance(form := law.member_form(), FlatPieces):
        return law.member_pmf(values)
    # A height of 0 on each side serves the values outside the edges.
    heights = cpu_barrier(jnp.pad(form.heights, 1)).at[rank_along(form.edges, values)].get(**IN_BOUNDS)
    if len(form.residues) == 1:
        return heights * form.residues
    steps = (values[0] % form.stride).astype(jnp.int32) + jnp.arange(len(values), dtype=jnp.int32)
    return heights * form.residues.at[lax.rem(steps, form.stride.astype(jnp.int32))].get(**IN_BOUNDS)


def common_cells(*laws: Law) -> range | None:
    """The values that these laws list between them, if all are tables whose offsets the host has at hand."""
    tables = [law for law in laws if isinstance(law, Table) and law.offset.size and not _input.is_off_host(law.offset)]
    if len(tables) < len(laws):
        return None
    ends = [(np.asarray(law.offset), law.probs.shape[-1]) for law in tables]
    return range(min(int(first.min()) for first, _ in ends), max(int(first.max()) + size for first, size in ends))


def _over_points(term: Term, points: PointMasses, other: Law) -> Array:
    own, others = points.masses, cpu_barrier(masses_at(other, points))
    # The other law's mass off these points. Unlike 1 - sum(others), this is exactly 0 when the laws are equal.
    elsewhere = jnp.sum(own - others)
    return term(own, others, jnp.sum) + term(jnp.zeros(()), not_negative(elsewhere), jnp.sum)


def _over_common_bulk(term: Term, a: Law, b: Law) -> Array:
    def summand(laws: tuple[Law, Law], x: Array, weight: Array) -> Array:
        masses = jnp.stack([weight * law.member_pmf(x) for law in laws])
        return jnp.concatenate([masses.sum(axis=-1), term(masses[0], masses[1], jnp.sum).reshape(-1)])

    sums = sum_over(summand, (a, b), *common_bulk(a, b))
    elsewhere, zero = not_negative(1 - sums[:2]), jnp.zeros(())
    outside = term(elsewhere[0], zero, jnp.sum) + term(zero, elsewhere[1], jnp.sum)
    return outside + sums[2:].reshape(outside.shape)


def check_compared(result: Array, laws: tuple[Law, ...]) -> None:
    """Name the cause if valid concrete laws gave NaN."""
    if _input.is_concrete_nan(result) and not _input.is_concrete_nan(laws):
        raise ValueError(
            f"laws of these kinds are compared value by value, and there are more than {MOST_POINTS:,} values, or "
            "some lie in a valley of a very large sum, or a compound law's table() is refused; use a coarser unit, or "
            "the sums' tables"
        )
