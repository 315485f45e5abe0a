"""Distances between laws of any kinds."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._pytree import for_kernel, map_batch
from jsiirv.kernels.numerics import nan_unless, with_value
from jsiirv.kernels.refinement import refine
from jsiirv.kernels.streaming import MOST_POINTS, sum_over
from jsiirv.laws.base import Law, as_law

# Takes both laws' masses at some points, and gives one or more rows of terms. Doubling both must double them.
Term = Callable[[Array, Array], Array]


def sum_over_pair(term: Term, a: Law, b: Law) -> Array:
    """The sum over all integers x of `term(a.pmf(x), b.pmf(x))`, for two tabulated laws without batch axes.

    Where one law has no mass, the term is proportional to the other's, so all such points count as one.
    """
    a_points, b_points = a._points(), b._points()
    if b_points is not None and (a_points is None or len(b_points[0]) < len(a_points[0])):
        return _over_points(lambda of_b, of_a: term(of_a, of_b), b_points, a)
    if a_points is not None:
        return _over_points(term, a_points, b)
    a_steps, b_steps = a._steps(), b._steps()
    if a_steps is not None and b_steps is not None:
        size = (len(a_steps.edges) + len(b_steps.edges)) * len(a_steps.residues) * len(b_steps.residues)
        if size <= _precision.max_cells():
            of_a, of_b, points = refine(a_steps, b_steps)
            return jnp.sum(points * term(of_a, of_b), axis=(-2, -1))
    return _over_common_bulk(term, a, b)


def _over_points(term: Term, points: tuple[Array, Array], other: Law) -> Array:
    values, own = points
    others = jnp.where(jnp.pad(values[1:] == values[:-1], (1, 0)), 0, other._pmf(values))
    # Both laws add to 1, and this form of the remainder is exactly 0 when they are equal.
    elsewhere = jnp.sum(own - others)
    return term(own, others).sum(axis=-1) + term(
        jnp.zeros(()), with_value(jnp.maximum(elsewhere, 0), elsewhere)
    )


def _over_common_bulk(term: Term, a: Law, b: Law) -> Array:
    def summand(laws: tuple[Law, Law], x: Array, weight: Array) -> Array:
        masses = jnp.stack([weight * law._pmf(x) for law in laws])
        return jnp.concatenate([masses.sum(axis=-1), term(*masses).sum(axis=-1).reshape(-1)])

    (a_low, a_high), (b_low, b_high) = a._bulk(), b._bulk()
    sums = sum_over(summand, (a, b), jnp.maximum(a_low, b_low), jnp.minimum(a_high, b_high))
    elsewhere, zero = with_value(jnp.maximum(1 - sums[:2], 0), 1 - sums[:2]), jnp.zeros(())
    outside = term(elsewhere[0], zero) + term(zero, elsewhere[1])
    return outside + sums[2:].reshape(outside.shape)


def _half_gap(a: Array, b: Array) -> Array:
    # A sign of 0 at a tie gives equal laws a gradient of 0.
    return jnp.sign(a - b) * (a - b) / 2


@functools.partial(jax.jit, static_argnums=0)
def _distance(term: Term, a: Law, b: Law) -> Array:
    def one(a: Law, b: Law) -> Array:
        total = sum_over_pair(term, a, b)
        return nan_unless(a._valid() & b._valid(), with_value(jnp.minimum(total, 1), total))

    return map_batch(one, (a._tabulated(), a.batch_shape), (b._tabulated(), b.batch_shape))


def check_overlap(result: Array, a: Law, b: Law) -> Array:
    """Name the cause if concrete laws gave NaN because they overlap too widely to be compared."""
    if not _input.is_traced(result) and np.isnan(np.asarray(result)).any():
        (a_low, a_high), (b_low, b_high) = a._concrete_bulk(), b._concrete_bulk()
        width = np.max(np.minimum(a_high, b_high) - np.maximum(a_low, b_low))
        if width >= MOST_POINTS:
            raise ValueError(
                f"the laws overlap on {width:,} values, and laws of these kinds are compared value by value, "
                f"on at most {MOST_POINTS:,}; use a coarser unit"
            )
    return result


def tv(a: Law, b: Law) -> Array:
    """The total variation distance: half the sum of |a.pmf(x) - b.pmf(x)|. Batch axes broadcast.

    If either law is a sum or a table, the cost follows its cells. Flat laws and their lattices are compared
    piece by piece, however wide. Others are compared value by value where they overlap, in bounded memory.

    >>> import jsiirv as js
    >>> print(js.tv(js.flat([0, 2**20], [1.0]), js.flat([0, 2**22], [1.0])))
    0.75
    """
    a, b = as_law("a", a), as_law("b", b)
    _input.broadcast_batches(a=a.batch_shape, b=b.batch_shape)
    return check_overlap(_distance(_half_gap, for_kernel(a), for_kernel(b)), a, b)
