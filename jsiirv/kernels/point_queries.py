"""Masses, tails and expected excesses of a sum, to relative accuracy anywhere in its support.

Queries are answered in bands, one tilted table each. A band answers every query at which its table stands
clear of the noise. What no tilt can answer goes to exact convolution, which runs only if it is needed.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv.kernels.dynamic_sum import dynamic_sum
from jsiirv.kernels.exact_convolution import Binary, add_terms, running_sums
from jsiirv.kernels.numerics import as_float, difference, nan_unless, with_value
from jsiirv.kernels.scaled import Scaled
from jsiirv.kernels.terms import Terms
from jsiirv.kernels.tilting import Tilt, band, tilt_towards

# Exact convolution's work is copies * k * cells. Up to these it is used alone, by whether there may be holes.
_LITTLE_WORK = {True: 2**22, False: 2**16}
MOST_WORK = 2**35
_NEAR_END_CELLS = 4096
_NO_BAND, _UNANSWERED = -1, -2


class _Queries(NamedTuple):
    y: Array  # The first cell that counts.
    upper: Array  # Whether the cells above it count too, or those below.
    impossible: Array  # Whether the answer is known to be 0. Its derivatives still need a band.
    mean: Array


def masses(terms: Terms, x: Array, *, deep: bool) -> Scaled:
    """P(S = x). Unless `deep`, what would underflow a float may be given as 0."""
    return _answer(terms, x, 0, deep)[0]


def tails(terms: Terms, x: Array, *, deep: bool) -> tuple[Scaled, Scaled]:
    """P(S <= x) and P(S > x)."""
    return _answer(terms, x, 1, deep)


def excesses(terms: Terms, x: Array) -> tuple[Array, Array]:
    """E max(x - S, 0) and E max(S - x, 0)."""
    anchor, shift, _ = terms.moments()
    above_mean = difference(x, anchor) - shift
    lower, upper = (side.value() for side in _answer(terms, x, 2, False))
    return jnp.where(above_mean > 0, upper + above_mean, lower), jnp.where(above_mean > 0, upper, lower - above_mean)


def _work(terms: Terms, cells: int) -> float:
    k = len(terms.mantissas)
    return terms.layout.plan.copies * k * cells if k * cells <= 2 * _precision.max_cells() else math.inf


def _answer(terms: Terms, x: Array, order: int, deep: bool) -> tuple[Scaled, Scaled]:
    """The lower and upper side. For order 2, only the side away from the mean need be right."""
    plan = terms.layout.plan
    cells = plan.extent.span + 1
    x = jnp.clip(x, -2, terms.layout.span + 2)
    if _work(terms, cells) <= _LITTLE_WORK[plan.holes]:
        return _unpacked(_by_convolution(terms, x, order))
    queries = _queries(lax.stop_gradient(terms), x, order)
    mantissa, (scale, answered) = _by_tilting(terms, queries, order, deep)
    own = Scaled(mantissa, lax.stop_gradient(scale))
    other = Scaled.plain(1 - own.value()) if order == 1 else own
    packed = jnp.array([Scaled.where(queries.upper, other, own), Scaled.where(queries.upper, own, other)])
    left = answered == 0
    if not plan.holes:
        return _unpacked(packed)
    near = max(_NEAR_END_CELLS, 8 * plan.widest)
    if order == 0 and 16 * near < cells and _work(terms, near) <= MOST_WORK:
        # Most holes lie near an end, and are reached without convolving the rest.
        low, high = left & (x < near), left & (terms.layout.span - x < near)
        found = dynamic_sum(functools.partial(_near_an_end, near), jnp.where(high.any(), 2, low.any()), (terms, x))
        packed, left = jnp.where(low | high, found, packed), left & ~low & ~high
    if _work(terms, cells) > MOST_WORK:
        return _unpacked(nan_unless(~left, packed))
    found = dynamic_sum(lambda _, given: _by_convolution(given[0], given[1], order), left.any(), (terms, x))
    return _unpacked(jnp.where(left, found, packed))


def _unpacked(packed: Array) -> tuple[Scaled, Scaled]:
    return Scaled(*packed[0]), Scaled(*packed[1])


def _convolved(terms: Terms, values: Array, cells: int) -> Binary:
    rows = terms.row_of_each_copy()
    of_copies = jax.tree.map(lambda leaf: leaf.T[rows], (Binary.of(terms.masses()), values))
    return add_terms(Binary.surely_zero(cells), *of_copies)


def _read(law: Binary, cell: Array) -> Scaled:
    last = len(law.mantissa) - 1
    return law.scaled().take(jnp.clip(cell, 0, last)).only((cell >= 0) & (cell <= last))


def _by_convolution(terms: Terms, x: Array, order: int) -> Array:
    last = terms.layout.plan.extent.span
    law = _convolved(terms, terms.values(), last + 1)
    if order == 0:
        return jnp.array([_read(law, x)] * 2)
    sides = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf[::-1]]), law)
    for _ in range(order):
        sides = jax.vmap(running_sums)(sides)
    cells = jnp.minimum(jnp.stack([x - (order - 1), last - (x + 1)]), last)
    return jnp.stack(jax.vmap(_read)(sides, cells), axis=1)


def _near_an_end(cells: int, from_top: Array, given: tuple[Terms, Array]) -> Array:
    terms, x = given
    values = terms.values()
    law = _convolved(terms, jnp.where(from_top, values.max(axis=0) - values, values), cells)
    return jnp.array([_read(law, jnp.where(from_top, terms.layout.span - x, x))] * 2)


def _queries(terms: Terms, x: Array, order: int) -> _Queries:
    anchor, shift, _ = terms.moments()
    low, high = terms.support()
    upper = difference(x, anchor) - shift > (-0.5 if order == 1 else 0)
    y = jnp.where(upper, x + 1, x - (order - 1)) if order else x
    impossible = (y < low) | (y > high)
    if order == 0 and terms.layout.plan.holes:
        impossible |= terms.off_lattice(y)
    return _Queries(y, upper, impossible, as_float(anchor) + shift)


def _tilt_for(terms: Terms, queries: _Queries, pivot: Array | int, order: int) -> Tilt:
    theta, spread = tilt_towards(terms, queries.y[pivot])
    if order:
        theta = jnp.where(queries.upper[pivot], jnp.maximum(theta, 0), jnp.minimum(theta, 0))
    return Tilt(theta, spread)


def _band_answers(terms: Terms, queries: _Queries, tilt: Tilt, upper: Array, order: int) -> tuple[Scaled, Array]:
    (mantissa, scale), accurate = band(terms, tilt, queries.y, order, upper)
    return Scaled(with_value(jnp.where(queries.impossible, 0, mantissa), mantissa), scale), accurate


def _by_tilting(terms: Terms, queries: _Queries, order: int, deep: bool) -> tuple[Array, tuple[Array, Array]]:
    """The mantissas, then the scales and a flag of 1 for each query that was answered."""
    if len(queries.y) > 1:
        mantissa, (scale, numbers, *_) = _in_bands(order, deep, terms, queries)
        return mantissa, (scale, numbers != _UNANSWERED)
    tilt = _tilt_for(terms, queries, 0, order)
    answers, accurate = _band_answers(terms, queries, tilt, queries.upper[0], order)
    return answers.mantissa, (answers.scale, accurate | queries.impossible)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _in_bands(order: int, deep: bool, terms: Terms, queries: _Queries) -> tuple[Array, tuple[Array, ...]]:
    """The mantissas; then, as floats, their scales, their bands' numbers, and each band's theta and side."""
    y, (low, high) = queries.y, terms.support()
    underflow = math.log(jnp.finfo(_precision.float_type()).tiny) - 2 * math.log(terms.layout.plan.extent.span + 1)

    def add_band(state: tuple[Any, ...]) -> tuple[Any, ...]:
        number, pending, answers, numbers, thetas, sides = state
        pivot = jnp.argmin(jnp.where(pending, jnp.nan_to_num(abs(as_float(y) - queries.mean)), jnp.inf))
        tilt, upper = _tilt_for(terms, queries, pivot, order), queries.upper[pivot]
        found, accurate = _band_answers(terms, queries, tilt, upper, order)
        served = pending & ((queries.upper == upper) | (order == 0))
        inside = jnp.clip(y, low, high)
        central = abs(difference(inside, inside[pivot])) <= 2 * tilt.spread
        is_pivot = jnp.arange(len(y)) == pivot
        # Without holes the law is log-concave, so a table is always accurate at its own mean.
        accurate |= (queries.impossible & central) | (is_pivot & (not terms.layout.plan.holes))
        # The scale is Chernoff's bound.
        taken = served & (accurate | ((found.scale < underflow) & (not deep)))
        # If this tilt cannot answer its own pivot, no other will answer the pivot's neighbours.
        abandoned = served & ~taken & ~taken[pivot] & central | is_pivot & ~taken
        numbers = jnp.select([taken, abandoned], [as_float(number), _UNANSWERED], numbers)
        recorded = thetas.at[number].set(tilt.theta), sides.at[number].set(as_float(upper))
        return (
            number + 1,
            pending & ~taken & ~abandoned,
            Scaled.where(taken, found, answers),
            numbers,
            *recorded,
        )

    zeros = jnp.zeros(len(y), _precision.float_type())
    pending = (y >= 0) & (y <= terms.layout.span) & ~jnp.isnan(queries.mean)
    start = (jnp.int32(0), pending, Scaled(zeros, zeros), zeros + _NO_BAND, zeros, zeros)
    _, _, answers, *plan = lax.while_loop(lambda state: state[1].any(), add_band, start)
    return answers.mantissa, (answers.scale, *plan)


@_in_bands.defjvp
def _in_bands_jvp(order: int, deep: bool, primals: Any, tangents: Any) -> Any:
    # The search for bands has no derivative. Once they are known, the answers are a sum over them.
    terms, queries = primals
    mantissa, found = _in_bands(order, deep, terms, queries)
    _, numbers, thetas, sides = lax.stop_gradient(found)

    def one_band(number: Array, given: tuple[Any, ...]) -> Array:
        terms, queries, numbers, thetas, sides = given
        tilt = Tilt(thetas[number], jnp.ones(()))
        answers, _ = _band_answers(terms, queries, tilt, sides[number] > 0, order)
        return jnp.where(numbers == number, answers.mantissa, 0)

    def mantissas(of_terms: Array) -> Array:
        given = (terms._replace(mantissas=of_terms), queries, numbers, thetas, sides)
        return dynamic_sum(one_band, numbers.max() + 1, given)

    slope = jax.jvp(mantissas, (terms.mantissas,), (tangents[0].mantissas,))[1]
    return (mantissa, found), (slope, jax.tree.map(jnp.zeros_like, found))
