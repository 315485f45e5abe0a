"""Masses, tails and expected excesses of a sum, to relative accuracy anywhere in its support.

Queries are answered in bands, one tilted table each. A band answers every query at which its table stands
clear of the noise. What no tilt can answer goes to exact convolution, which runs only if it is needed.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _devices, _precision
from jsiirv._input import nan_unless
from jsiirv.numerics.derivatives import is_differentiated
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.floats import as_float, difference, with_value
from jsiirv.numerics.scaled import Depth, Quantity, Scaled
from jsiirv.numerics.sides import both_excesses, both_tails
from jsiirv.sums.exact_convolution import in_floats
from jsiirv.sums.exact_derivative import with_exponents
from jsiirv.sums.plan import WIDE_TERM
from jsiirv.sums.terms import Terms
from jsiirv.sums.tilting import Band, Tilt, band, tilt_towards

# Exact convolution's work is copies * k * cells. Up to this much, it answers every query and no tilt is tried.
_LITTLE_WORK, _LITTLE_WORK_WITH_HOLES = 2**16, 2**22
# Beyond this much it is not run at all, and a query that needs it gives NaN.
_MOST_WORK = 2**35
# A query within this many cells of an end is first tried by convolving those cells alone.
_NEAR_END_CELLS = 4096
# In place of a band's number: the query needs no band, or no band could answer it.
_NO_BAND, _UNANSWERED = -1, -2


class _Queries(NamedTuple):
    y: Array  # The first cell that counts.
    upper: Array  # Whether the cells above it count too, or those below.
    impossible: Array  # Whether the answer is known to be 0. Its derivatives still need a band.
    mean: Array


def masses(terms: Terms, x: Array, *, depth: Depth) -> Scaled:
    """P(S = x)."""
    return _answer(terms, x, Quantity.MASS, depth).take(0)


def tails(terms: Terms, x: Array, *, depth: Depth) -> tuple[Scaled, Scaled]:
    """P(S <= x) and P(S > x)."""
    sides = _answer(terms, x, Quantity.TAILS, depth)
    return sides.take(0), sides.take(1)


def excesses(terms: Terms, x: Array) -> tuple[Array, Array]:
    """E max(x - S, 0) and E max(S - x, 0)."""
    below, above = _answer(terms, x, Quantity.EXCESSES, Depth.FLOAT).value()
    return both_excesses(terms.moments(), x, lambda upper: jnp.where(upper, above, below))


def _work(terms: Terms, cells: int) -> float:
    """Of exact convolution up to this many cells; infinite if it would not fit in memory."""
    k = len(terms.mantissas)
    return terms.layout.plan.copies * k * cells if min(k, WIDE_TERM) * cells <= 2 * _precision.max_cells() else math.inf


def _answer(terms: Terms, x: Array, quantity: Quantity, depth: Depth) -> Scaled:
    """`[2, queries]`: the lower and upper side. Of excesses, only the side away from the mean need be right."""
    plan = terms.layout.plan
    cells = plan.extent.span + 1
    x = jnp.clip(x, -2, terms.layout.span + 2)
    if _work(terms, cells) <= (_LITTLE_WORK_WITH_HOLES if plan.holes else _LITTLE_WORK):
        return _by_convolution(terms, x, quantity, depth)
    queries = _queries(lax.stop_gradient(terms), x, quantity)
    outward, answered, differentiable = _by_tilting(terms, queries, quantity, depth)
    sides = Scaled.stack(both_tails(queries.upper, outward) if quantity == Quantity.TAILS else [outward, outward])
    if not plan.holes:
        return sides
    pending = ~answered | (~differentiable & (is_differentiated(terms.mantissas) > 0))
    near = max(_NEAR_END_CELLS, 8 * plan.widest)
    if quantity == Quantity.MASS and 16 * near < cells and _work(terms, near) <= _MOST_WORK:
        # Most holes lie near an end, and are reached without convolving the rest.
        low, high = pending & (x < near), pending & (terms.layout.span - x < near)
        # Pass 0 serves the low end and pass 1 the high end. Each gives 0 for the other's queries.
        found = _in_passes(functools.partial(_near_an_end, near, depth), jnp.where(high.any(), 2, low.any()), terms, x)
        sides, pending = Scaled.where(low | high, found, sides), pending & ~low & ~high
    if _work(terms, cells) > _MOST_WORK:
        return Scaled(*(nan_unless(~pending, part) for part in sides))
    found = _in_passes(lambda _, terms, x: _by_convolution(terms, x, quantity, depth), pending.any(), terms, x)
    return Scaled.where(pending, found, sides)


def _in_passes(one_pass: Callable[[Array, Terms, Array], Scaled], passes: Array, terms: Terms, x: Array) -> Scaled:
    """Run a traced number of passes, perhaps none. Each query may have an answer in only one of them."""
    return Scaled(*dynamic_sum(lambda number, given: jnp.stack(one_pass(number, *given)), passes, (terms, x)))


def _exactly(
    terms: Terms, values: Array | None, cells: int, places: Array, quantity: Quantity, depth: Depth, wanted: Array
) -> Scaled:
    """By exact convolution. Only the answers that are `wanted` may be other than 0.

    Plain floats are many times quicker, and their higher derivatives cannot overflow a cell's scale. So exponents are
    used only if a wanted answer is near underflow.
    """
    plain = in_floats(terms, values, cells, places, quantity)
    if depth == Depth.FLOAT:
        return plain

    def with_scales(_: Array, given: tuple[Terms, Array | None, Array]) -> Array:
        # A derivative works these out again, and rounding could then give another split into mantissa and exponent.
        # With a mantissa of 1 there is only one.
        mantissa, scale = with_exponents(given[0], given[1], cells, given[2], quantity)
        size = lax.stop_gradient(jnp.where(mantissa > 0, mantissa, 1))
        return jnp.stack([mantissa / size, scale + jnp.log(size)])

    small = wanted & (plain.mantissa < jnp.finfo(plain.mantissa.dtype).tiny / _precision.epsilon())
    deep = Scaled(*dynamic_sum(with_scales, small.any(), (terms, values, places)))
    return Scaled.where(small & (deep.mantissa > 0), deep, plain)


def _first_cells(x: Array, quantity: Quantity) -> tuple[Array, Array]:
    """The cell nearest to x that counts towards the lower side of a tail or an excess, and towards the upper."""
    return x - 1 if quantity == Quantity.EXCESSES else x, x + 1


def _by_convolution(terms: Terms, x: Array, quantity: Quantity, depth: Depth) -> Scaled:
    last = terms.layout.plan.extent.span
    below, above = _first_cells(x, quantity)
    places = x[None] if quantity == Quantity.MASS else jnp.minimum(jnp.stack([below, last - above]), last)
    low, high = lax.stop_gradient(terms).support()
    possible = (x >= low) & (x <= high) if quantity == Quantity.MASS else jnp.stack([below >= low, above <= high])
    values = None if terms.layout.values is None else terms.values()
    return _exactly(terms, values, last + 1, places, quantity, depth, possible)


def _near_an_end(cells: int, depth: Depth, from_top: Array, terms: Terms, x: Array) -> Scaled:
    values, cell = terms.values(), jnp.where(from_top, terms.layout.span - x, x)
    values = jnp.where(from_top, values.max(axis=0) - values, values)
    return _exactly(terms, values, cells, cell[None], Quantity.MASS, depth, (cell >= 0) & (cell < cells))


def _queries(terms: Terms, x: Array, quantity: Quantity) -> _Queries:
    anchor, shift, _ = terms.moments()
    low, high = terms.support()
    # The two tails part at x + 1/2.
    upper = difference(x, anchor) - shift > (-0.5 if quantity == Quantity.TAILS else 0)
    below, above = _first_cells(x, quantity)
    y = x if quantity == Quantity.MASS else jnp.where(upper, above, below)
    impossible = (y < low) | (y > high)
    if quantity == Quantity.MASS and terms.layout.plan.holes:
        impossible |= terms.off_lattice(y)
    return _Queries(y, upper, impossible, as_float(anchor) + shift)


def _tilt_for(terms: Terms, queries: _Queries, pivot: Array | int, quantity: Quantity) -> Tilt:
    theta, spread = tilt_towards(terms, queries.y[pivot])
    if quantity != Quantity.MASS:
        theta = jnp.where(queries.upper[pivot], jnp.maximum(theta, 0), jnp.minimum(theta, 0))
    return Tilt(theta, spread)


def _band(terms: Terms, queries: _Queries, tilt: Tilt, upper: Array, quantity: Quantity) -> Band:
    found = band(terms, tilt, queries.y, quantity, upper)
    mantissa, scale = found.answers
    return found._replace(answers=Scaled(with_value(jnp.where(queries.impossible, 0, mantissa), mantissa), scale))


def _by_tilting(terms: Terms, queries: _Queries, quantity: Quantity, depth: Depth) -> Band:
    if len(queries.y) > 1:
        (mantissa, scale), differentiable, bands = _in_bands(quantity, depth, terms, queries)
        return Band(Scaled(mantissa, lax.stop_gradient(scale)), bands.of_query != _UNANSWERED, differentiable > 0)
    found = _band(terms, queries, _tilt_for(terms, queries, 0, quantity), queries.upper[0], quantity)
    return found._replace(accurate=found.accurate | queries.impossible)


class _Bands(NamedTuple):
    """The bands that were used, of which there is at most one for each query."""

    of_query: Array  # The number of the band that answered each query.
    thetas: Array  # Each band's tilt.
    uppers: Array  # 1 if the band sums upwards.


class _Banded(NamedTuple):
    """Flags and band numbers are floats here, so that the custom derivative can give them ordinary zeros."""

    answers: Scaled
    differentiable: Array
    bands: _Bands


class _Search(NamedTuple):
    number: Array  # Of the next band.
    pending: Array  # Which queries are neither answered nor given up.
    found: _Banded


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _in_bands(quantity: Quantity, depth: Depth, terms: Terms, queries: _Queries) -> _Banded:
    """Tilt towards the pivot, which is the pending query nearest the mean; take what that answers; and repeat."""
    y, (low, high) = queries.y, terms.support()
    underflow = Depth.FLOAT.floor() - 2 * math.log(terms.layout.plan.extent.span + 1)

    def add_band(search: _Search) -> _Search:
        number, pending, (answers, differentiable, bands) = search
        pivot = jnp.argmin(jnp.where(pending, jnp.nan_to_num(abs(as_float(y) - queries.mean)), jnp.inf))
        tilt, upper = _tilt_for(terms, queries, pivot, quantity), queries.upper[pivot]
        new = _band(terms, queries, tilt, upper, quantity)
        served = pending & ((queries.upper == upper) | (quantity == Quantity.MASS))
        inside = jnp.clip(y, low, high)
        central = abs(difference(inside, inside[pivot])) <= 2 * tilt.spread
        is_pivot = jnp.arange(len(y)) == pivot
        # Without holes the law is log-concave, so a table is always accurate at its own mean.
        accurate = new.accurate | ((queries.impossible & central) | (is_pivot & (not terms.layout.plan.holes)))
        # An answer's scale is Chernoff's bound on it. If even that underflows, a float of 0 is right.
        taken = served & (accurate | ((new.answers.scale < underflow) & (depth == Depth.FLOAT)))
        # If this tilt cannot answer its own pivot, no other will answer the pivot's neighbours.
        abandoned = served & ~taken & ~taken[pivot] & central | is_pivot & ~taken
        bands = _Bands(
            jnp.select([taken, abandoned], [as_float(number), _UNANSWERED], bands.of_query),
            bands.thetas.at[number].set(tilt.theta),
            bands.uppers.at[number].set(as_float(upper)),
        )
        answers = Scaled.where(taken, new.answers, answers)
        differentiable = jnp.where(taken, new.differentiable, differentiable)
        return _Search(number + 1, pending & ~taken & ~abandoned, _Banded(answers, differentiable, bands))

    zeros = jnp.zeros(len(y), _precision.float_type())
    pending = (y >= 0) & (y <= terms.layout.span) & ~jnp.isnan(queries.mean)
    nothing = _Banded(Scaled(zeros, zeros), zeros + 1, _Bands(zeros + _NO_BAND, zeros, zeros))
    return lax.while_loop(lambda search: search.pending.any(), add_band, _Search(jnp.int32(0), pending, nothing)).found


@_in_bands.defjvp
@_devices.in_own_settings
def _in_bands_jvp(
    quantity: Quantity, depth: Depth, primals: tuple[Terms, _Queries], tangents: tuple[Terms, _Queries]
) -> tuple[_Banded, _Banded]:
    # The search for bands has no derivative. Once they are known, the answers are a sum over them.
    terms, queries = primals
    found = _in_bands(quantity, depth, terms, queries)
    bands = lax.stop_gradient(found.bands)

    def one_band(number: Array, given: tuple[Terms, _Queries, _Bands]) -> Array:
        terms, queries, bands = given
        tilt = Tilt(bands.thetas[number], jnp.ones(()))
        answers = _band(terms, queries, tilt, bands.uppers[number] > 0, quantity).answers
        return jnp.where(bands.of_query == number, answers.mantissa, 0)

    def mantissas(of_terms: Array) -> Array:
        return dynamic_sum(one_band, bands.of_query.max() + 1, (terms._replace(mantissas=of_terms), queries, bands))

    slope = jax.jvp(mantissas, (terms.mantissas,), (tangents[0].mantissas,))[1]
    unchanged = jax.tree.map(jnp.zeros_like, found)
    return found, unchanged._replace(answers=unchanged.answers._replace(mantissa=slope))
