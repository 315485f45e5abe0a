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
from jsiirv._input import nan_unless
from jsiirv.numerics.derivatives import is_differentiated
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.floats import as_float, difference, with_value
from jsiirv.numerics.scaled import Depth, Scaled
from jsiirv.numerics.sides import both_excesses, both_tails
from jsiirv.sums.exact_convolution import Binary, add_terms, both_sides, short_sum
from jsiirv.sums.exact_derivative import convolved
from jsiirv.sums.plan import WIDE_TERM
from jsiirv.sums.terms import Terms
from jsiirv.sums.tilting import Band, Tilt, band, tilt_towards

# Exact convolution's work is copies * k * cells. Up to these it is used alone, by whether there may be holes.
_LITTLE_WORK = {True: 2**22, False: 2**16}
MOST_WORK = 2**35
_NEAR_END_CELLS = 4096
_WIDEST_SHORT_SUM = 129
_NO_BAND, _UNANSWERED = -1, -2


class _Queries(NamedTuple):
    y: Array  # The first cell that counts.
    upper: Array  # Whether the cells above it count too, or those below.
    impossible: Array  # Whether the answer is known to be 0. Its derivatives still need a band.
    mean: Array


def masses(terms: Terms, x: Array, *, depth: Depth) -> Scaled:
    """P(S = x)."""
    return _answer(terms, x, 0, depth)[0]


def tails(terms: Terms, x: Array, *, depth: Depth) -> tuple[Scaled, Scaled]:
    """P(S <= x) and P(S > x)."""
    return _answer(terms, x, 1, depth)


def excesses(terms: Terms, x: Array) -> tuple[Array, Array]:
    """E max(x - S, 0) and E max(S - x, 0)."""
    below, above = (side.value() for side in _answer(terms, x, 2, Depth.FLOAT))
    return both_excesses(terms.moments(), x, lambda upper: jnp.where(upper, above, below))


def _work(terms: Terms, cells: int) -> float:
    k = len(terms.mantissas)
    return terms.layout.plan.copies * k * cells if min(k, WIDE_TERM) * cells <= 2 * _precision.max_cells() else math.inf


def _answer(terms: Terms, x: Array, order: int, depth: Depth) -> tuple[Scaled, Scaled]:
    """The lower and upper side. For order 2, only the side away from the mean need be right."""
    plan = terms.layout.plan
    cells = plan.extent.span + 1
    x = jnp.clip(x, -2, terms.layout.span + 2)
    if _work(terms, cells) <= _LITTLE_WORK[plan.holes]:
        return _unpacked(_by_convolution(terms, x, order, depth))
    queries = _queries(lax.stop_gradient(terms), x, order)
    own, answered, differentiable = _by_tilting(terms, queries, order, depth)
    packed = jnp.array(both_tails(queries.upper, own) if order == 1 else [own, own])
    if not plan.holes:
        return _unpacked(packed)
    left = ~answered | (~differentiable & (is_differentiated(terms.mantissas) > 0))
    near = max(_NEAR_END_CELLS, 8 * plan.widest)
    if order == 0 and 16 * near < cells and _work(terms, near) <= MOST_WORK:
        # Most holes lie near an end, and are reached without convolving the rest.
        low, high = left & (x < near), left & (terms.layout.span - x < near)
        ends = jnp.where(high.any(), 2, low.any())
        found = dynamic_sum(functools.partial(_near_an_end, near, depth), ends, (terms, x))
        packed, left = jnp.where(low | high, found, packed), left & ~low & ~high
    if _work(terms, cells) > MOST_WORK:
        return _unpacked(nan_unless(~left, packed))
    found = dynamic_sum(lambda _, given: _by_convolution(given[0], given[1], order, depth), left.any(), (terms, x))
    return _unpacked(jnp.where(left, found, packed))


def _unpacked(packed: Array) -> tuple[Scaled, Scaled]:
    return Scaled(*packed[0]), Scaled(*packed[1])


def _exactly(terms: Terms, values: Array | None, cells: int, places: Array, order: int, depth: Depth) -> Array:
    """Convolve the terms on these values, up to this many cells, and read `places[2, queries]` of `both_sides`."""
    rows = terms.row_of_each_copy()

    def each_copy(masses: Binary) -> tuple[Binary, Array | None]:
        return jax.tree.map(lambda leaf: leaf.T[rows], (masses, values))

    def read(sides: Binary) -> Array:
        if order == 0:
            return jnp.array([_read(sides.take(0), places[0])] * 2)
        return jnp.stack(jax.vmap(_read)(sides, places), axis=1)

    def by_floats() -> Array:
        if values is None and terms.layout.counts is None and cells <= _WIDEST_SHORT_SUM:
            return read(both_sides(short_sum(terms.probs()), order))
        return read(
            both_sides(add_terms(Binary.surely_zero(cells, plain=True), *each_copy(Binary(terms.probs()))), order)
        )

    if not depth:
        return by_floats()
    scaled = read(convolved(*each_copy(Binary.of(terms.masses())), cells, order))
    if not terms.layout.plan.holes:
        return scaled
    # Only first derivatives have exponents of their own. A second one in a heavy term of probability 0 can overflow
    # the scale of the cells that it passes through. Plain floats cannot, so they serve wherever they do not underflow.
    plain = by_floats()
    return jnp.where((plain[:, :1] > 1e6 * jnp.finfo(plain.dtype).tiny) | (scaled[:, :1] == 0), plain, scaled)


def _read(law: Binary, cell: Array) -> Scaled:
    last = len(law.mantissa) - 1
    return law.scaled().take(jnp.clip(cell, 0, last)).only((cell >= 0) & (cell <= last))


def _by_convolution(terms: Terms, x: Array, order: int, depth: Depth) -> Array:
    last = terms.layout.plan.extent.span
    places = jnp.minimum(jnp.stack([x - (order - 1), last - (x + 1)]), last) if order else x[None]
    return _exactly(terms, None if terms.layout.values is None else terms.values(), last + 1, places, order, depth)


def _near_an_end(cells: int, depth: Depth, from_top: Array, given: tuple[Terms, Array]) -> Array:
    terms, x = given
    values, cell = terms.values(), jnp.where(from_top, terms.layout.span - x, x)
    return _exactly(terms, jnp.where(from_top, values.max(axis=0) - values, values), cells, cell[None], 0, depth)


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


def _band(terms: Terms, queries: _Queries, tilt: Tilt, upper: Array, order: int) -> Band:
    found = band(terms, tilt, queries.y, order, upper)
    mantissa, scale = found.answers
    return found._replace(answers=Scaled(with_value(jnp.where(queries.impossible, 0, mantissa), mantissa), scale))


def _by_tilting(terms: Terms, queries: _Queries, order: int, depth: Depth) -> Band:
    if len(queries.y) > 1:
        mantissa, (scale, differentiable, numbers, *_) = _in_bands(order, depth, terms, queries)
        return Band(Scaled(mantissa, lax.stop_gradient(scale)), numbers != _UNANSWERED, differentiable > 0)
    found = _band(terms, queries, _tilt_for(terms, queries, 0, order), queries.upper[0], order)
    return found._replace(accurate=found.accurate | queries.impossible)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _in_bands(order: int, depth: Depth, terms: Terms, queries: _Queries) -> tuple[Array, tuple[Array, ...]]:
    """The mantissas; then as floats their scales, `differentiable` and band numbers, and each band's theta and side."""
    y, (low, high) = queries.y, terms.support()
    underflow = math.log(jnp.finfo(_precision.float_type()).tiny) - 2 * math.log(terms.layout.plan.extent.span + 1)

    def add_band(state: tuple[Any, ...]) -> tuple[Any, ...]:
        number, pending, answers, differentiable, numbers, thetas, sides = state
        pivot = jnp.argmin(jnp.where(pending, jnp.nan_to_num(abs(as_float(y) - queries.mean)), jnp.inf))
        tilt, upper = _tilt_for(terms, queries, pivot, order), queries.upper[pivot]
        found, accurate, smooth = _band(terms, queries, tilt, upper, order)
        served = pending & ((queries.upper == upper) | (order == 0))
        inside = jnp.clip(y, low, high)
        central = abs(difference(inside, inside[pivot])) <= 2 * tilt.spread
        is_pivot = jnp.arange(len(y)) == pivot
        # Without holes the law is log-concave, so a table is always accurate at its own mean.
        accurate |= (queries.impossible & central) | (is_pivot & (not terms.layout.plan.holes))
        # The scale is Chernoff's bound.
        taken = served & (accurate | ((found.scale < underflow) & (not depth)))
        # If this tilt cannot answer its own pivot, no other will answer the pivot's neighbours.
        abandoned = served & ~taken & ~taken[pivot] & central | is_pivot & ~taken
        numbers = jnp.select([taken, abandoned], [as_float(number), _UNANSWERED], numbers)
        recorded = thetas.at[number].set(tilt.theta), sides.at[number].set(as_float(upper))
        answers, differentiable = Scaled.where(taken, found, answers), jnp.where(taken, smooth, differentiable)
        return number + 1, pending & ~taken & ~abandoned, answers, differentiable, numbers, *recorded

    zeros = jnp.zeros(len(y), _precision.float_type())
    pending = (y >= 0) & (y <= terms.layout.span) & ~jnp.isnan(queries.mean)
    start = (jnp.int32(0), pending, Scaled(zeros, zeros), zeros + 1, zeros + _NO_BAND, zeros, zeros)
    _, _, answers, *plan = lax.while_loop(lambda state: state[1].any(), add_band, start)
    return answers.mantissa, (answers.scale, *plan)


@_in_bands.defjvp
def _in_bands_jvp(order: int, depth: Depth, primals: Any, tangents: Any) -> Any:
    # The search for bands has no derivative. Once they are known, the answers are a sum over them.
    terms, queries = primals
    mantissa, found = _in_bands(order, depth, terms, queries)
    numbers, thetas, sides = lax.stop_gradient(found[2:])

    def one_band(number: Array, given: tuple[Any, ...]) -> Array:
        terms, queries, numbers, thetas, sides = given
        tilt = Tilt(thetas[number], jnp.ones(()))
        answers = _band(terms, queries, tilt, sides[number] > 0, order).answers
        return jnp.where(numbers == number, answers.mantissa, 0)

    def mantissas(of_terms: Array) -> Array:
        given = (terms._replace(mantissas=of_terms), queries, numbers, thetas, sides)
        return dynamic_sum(one_band, numbers.max() + 1, given)

    slope = jax.jvp(mantissas, (terms.mantissas,), (tangents[0].mantissas,))[1]
    return (mantissa, found), (slope, jax.tree.map(jnp.zeros_like, found))
